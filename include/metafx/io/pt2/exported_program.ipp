#pragma once

#ifdef METAFX_COMPILED
#include <metafx/io/pt2/exported_program.hpp>
#endif

#include <cstring>
#include <memory>
#include <metafx/io/pt2/program_reader.hpp>
#include <metafx/support/compiled.hpp>
#include <set>
#include <string>

namespace metafx {

namespace detail::pt2 {

struct ParsedProgram {
  ParsedProgram(const AnyArchive& archive, const std::string& name) {
    check_archive_version(archive);
    const std::string model = "models/" + name + ".json";
    root = parse(owner, archive.read(model), model);
    naming_keys(root, [&] { check_version(); });
    for (const std::string kind : {"weights", "constants"}) {
      const std::string folder = "data/" + kind + '/';
      read_payloads(archive, folder, concat(name, '_', kind, "_config.json"));
      if (archive.size_of(folder + name + ".pt") > 0 && !naming_keys(root, [&] { return is_on_meta_device(); }))
        state_dicts.push_back(folder + name + ".pt");
    }
  }

  simdjson::dom::parser owner;
  Json root;
  Payloads payloads;
  Constants constants;
  std::vector<std::string> state_dicts;
  std::set<std::string, std::less<>> pickled;

 private:
  // An archive from before that record has version 0.
  static void check_archive_version(const AnyArchive& archive) {
    const std::string version = archive.size_of("archive_version") ? archive.read("archive_version") : "0";
    require<Error>(trimmed(version) == "0", "it has version ", trimmed(version).substr(0, 20),
                   " of the archive's layout, and metafx reads version 0: update metafx");
  }

  [[nodiscard]] bool is_on_meta_device() const {
    const JsonObject tensors = members(member(member(member(root, "graph_module"), "graph"), "tensor_values"));
    return tensors.size() > 0 && device_type(tensors.begin().value()) == "meta";
  }

  void check_version() const {
    const Int major = integer(member(member(root, "schema_version"), "major"));
    require<Error>(major == schema_major, "it has version ", major, " of the export schema, and metafx reads version ",
                   schema_major, major > schema_major ? ": update metafx" : ": export it again with a newer PyTorch");
  }

  // Without weights the records are empty, and unrelated tensors name the same one.
  void read_payloads(const AnyArchive& archive, const std::string& folder, const std::string& config) {
    if (!archive.size_of(folder + config)) return;
    simdjson::dom::parser parser;
    const Json entries = parse(parser, archive.read(folder + config), config);
    naming_keys(entries, [&] {
      for (const auto [path, entry] : members(member(entries, "config"))) read_payload(archive, folder, path, entry);
    });
  }

  void read_payload(const AnyArchive& archive, const std::string& folder, std::string_view path, Json entry) {
    if (boolean(member(entry, "use_pickle"))) {
      pickled.emplace(path);
      return;
    }
    std::string record = folder + std::string(text(member(entry, "path_name")));
    const Int bytes = archive.size_of(record).value_or(0);
    const Json meta = member(entry, "tensor_meta");
    if (bytes == 0 || device_type(meta) == "meta") return;
    // A loop's counter may start from it.
    if (folder == "data/constants/" && bytes == itemsize(dtype(member(meta, "dtype")))) {
      if (const auto value = number_in(archive.read(record), dtype(member(meta, "dtype"))))
        constants.emplace(path, *value);
    }
    payloads.emplace(path, Payload{std::move(record), bytes});
  }

  static std::optional<Scalar> number_in(const std::string& bytes, DType type) {
    const auto read_as = [&](auto number) {
      std::memcpy(&number, bytes.data(), std::min(sizeof number, bytes.size()));
      return Scalar(number);
    };
    switch (type) {
      case DType::Bool:
      case DType::Int64: return read_as(Int{});
      case DType::Int32: return read_as(std::int32_t{});
      case DType::Float32: return read_as(float{});
      case DType::Float64: return read_as(double{});
      default: return std::nullopt;
    }
  }
};

METAFX_INLINE std::shared_ptr<const ParsedProgram> parse_program(const AnyArchive& archive, const std::string& name) {
  return std::make_shared<const ParsedProgram>(archive, name);
}

}  // namespace detail::pt2

METAFX_INLINE AnyGraph ExportedProgram::read(const InputSizes& sizes, const detail::pt2::ImportOptions& options) const {
  using namespace detail::pt2;
  const auto read_case = [&](Course& course) {
    Context context{{options}};
    context.constants = &parsed_->constants;
    context.course = &course;
    return ProgramReader(parsed_->root, parsed_->payloads).read(sizes, std::move(context));
  };
  return naming_keys(parsed_->root, [&] { return CaseSearch(read_case, options).run(); });
}

METAFX_INLINE std::optional<std::string> ExportedProgram::record_of(std::string_view path) const {
  require<Error>(!parsed_->pickled.contains(path), path, " is stored as a pickle, which metafx does not load");
  const auto found = parsed_->payloads.find(path);
  if (found != parsed_->payloads.end()) return found->second.record;
  return parsed_->state_dicts.empty() ? std::nullopt : std::optional(parsed_->state_dicts.front());
}

METAFX_INLINE const std::vector<std::string>& ExportedProgram::state_dict_records() const {
  return parsed_->state_dicts;
}

METAFX_INLINE std::vector<std::string> ExportedProgram::guards() const {
  return detail::json::texts(parsed_->root, "guards_code");
}

}  // namespace metafx
