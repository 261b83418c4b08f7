#pragma once

#ifdef METAFX_COMPILED
#include <metafx/io/pt2/exported_program.hpp>
#endif

#include <memory>
#include <metafx/io/pt2/program_reader.hpp>
#include <metafx/support/compiled.hpp>
#include <set>
#include <string>

namespace metafx {

namespace detail::pt2 {

struct ParsedProgram {
  ParsedProgram(const AnyArchive& archive, const std::string& name) {
    const std::string model = "models/" + name + ".json";
    root = parse(owner, archive.read(model), model);
    check_version();
    read_payloads(archive, "data/weights/", name + "_weights_config.json");
    read_payloads(archive, "data/constants/", name + "_constants_config.json");
  }

  simdjson::dom::parser owner;
  Json root;
  Payloads payloads;
  std::set<std::string, std::less<>> pickled;

 private:
  void check_version() const {
    const Int major = integer(member(member(root, "schema_version"), "major"));
    require<Error>(major == schema_major, "it has version ", major, " of the export schema, and metafx reads version ",
                   schema_major, major > schema_major ? ": update metafx" : ": export it again with a newer PyTorch");
  }

  // Without weights the records are empty, and unrelated tensors name the same one.
  void read_payloads(const AnyArchive& archive, const std::string& folder, const std::string& config) {
    if (!archive.size_of(folder + config)) return;
    simdjson::dom::parser parser;
    for (const auto [path, entry] : members(member(parse(parser, archive.read(folder + config), config), "config"))) {
      if (boolean(member(entry, "use_pickle"))) {
        pickled.emplace(path);
        continue;
      }
      std::string record = folder + std::string(text(member(entry, "path_name")));
      const Int bytes = archive.size_of(record).value_or(0);
      if (bytes == 0 || device_type(member(entry, "tensor_meta")) == "meta") continue;
      payloads.emplace(path, Payload{std::move(record), bytes});
    }
  }
};

METAFX_INLINE std::shared_ptr<const ParsedProgram> parse_program(const AnyArchive& archive, const std::string& name) {
  return std::make_shared<const ParsedProgram>(archive, name);
}

}  // namespace detail::pt2

METAFX_INLINE AnyGraph ExportedProgram::read(const InputSizes& sizes, const detail::pt2::ImportOptions& options) const {
  return detail::pt2::ProgramReader(parsed_->root, parsed_->payloads).read(sizes, {{options}});
}

METAFX_INLINE std::optional<std::string> ExportedProgram::record_of(std::string_view path) const {
  require<Error>(!parsed_->pickled.contains(path), path, " is stored as a pickle, which metafx does not load");
  const auto found = parsed_->payloads.find(path);
  return found != parsed_->payloads.end() ? std::optional(found->second.record) : std::nullopt;
}

METAFX_INLINE std::vector<std::string> ExportedProgram::guards() const {
  return detail::json::texts(parsed_->root, "guards_code");
}

}  // namespace metafx
