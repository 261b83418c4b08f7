#pragma once

#include <concepts>
#include <memory>
#include <metafx/io/pt2/file_kind.hpp>
#include <metafx/io/pt2/program_reader.hpp>
#include <metafx/ir/graph.hpp>
#include <metafx/ops/default_ops.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx {

/// The records of a .pt2 file, by their paths below its top folder, such as `"models/model.json"`.
/// If it also lists them, as `records()`, the program may have any name.
template <class A>
concept Archive = requires(A& archive, const std::string& record) {
  { archive.size_of(record) } -> std::same_as<std::optional<Int>>;
  { archive.read(record) } -> std::convertible_to<std::string>;
};

/// A program that `torch.export.save` wrote, parsed once and good for any sizes in its ranges.
/// It reads no weights, and runs nothing from the file.
class ExportedProgram {
 public:
  template <Archive A>
  explicit ExportedProgram(A&& archive) {
    const std::string name = detail::pt2::program_in(archive);
    const std::string model = "models/" + name + ".json";
    program_ = detail::json::parse(*parser_, archive.read(model), model);
    check_version();
    read_payloads(archive, "data/weights/", name + "_weights_config.json");
    read_payloads(archive, "data/constants/", name + "_constants_config.json");
  }

  /// The forward graph for `sizes`. Results come from their ops' rules or from `fallback`. Only where that throws
  /// `MissingRuleError` are they those that the file records, and the graph's annotations then list the op.
  template <class Ops = DefaultOps, FallbackRule Fallback = NoFallback>
  [[nodiscard]] Graph<Ops> graph(const InputSizes& sizes = {}, const Fallback& fallback = {}) const {
    return Graph<Ops>(read(sizes, OpTable::of<Ops>(), fallback, false));
  }

  /// The same for a graph that is to run. Any opaque op may take the results that the file records. A size or a
  /// branch that depends on data is refused.
  template <class Ops = DefaultOps, FallbackRule Fallback = NoFallback>
  [[nodiscard]] Graph<Ops> graph_to_run(const InputSizes& sizes = {}, const Fallback& fallback = {}) const {
    return Graph<Ops>(read(sizes, OpTable::of<Ops>(), fallback, true));
  }

  /// The record that holds the storage of the tensor at `path`, or nothing if the file has no values for it.
  [[nodiscard]] std::optional<std::string> record_of(std::string_view path) const {
    require<Error>(!pickled_.contains(path), path, " is stored as a pickle, which metafx does not load");
    const auto found = payloads_.find(path);
    return found != payloads_.end() ? std::optional(found->second.record) : std::nullopt;
  }

  /// The conditions on sizes that export recorded as Python code. `graph` checks ranges, but not these.
  [[nodiscard]] std::vector<std::string> guards() const { return detail::json::texts(program_, "guards_code"); }

 private:
  using Json = detail::pt2::Json;

  template <class Fallback>
  [[nodiscard]] AnyGraph read(const InputSizes& sizes, const OpTable& table, const Fallback& fallback,
                              bool is_to_run) const {
    detail::pt2::Context context{{.table = &table, .fallback = fallback, .is_to_run = is_to_run}};
    if constexpr (requires { &Fallback::cost_of_branch; }) {
      context.cost_of_branch = std::bind_front(&Fallback::cost_of_branch, &fallback);
    }
    return detail::pt2::ProgramReader(program_, payloads_).read(sizes, std::move(context));
  }

  void check_version() const {
    namespace pt2 = detail::pt2;
    const Int major = pt2::integer(pt2::member(pt2::member(program_, "schema_version"), "major"));
    require<Error>(major == pt2::schema_major, "it has version ", major,
                   " of the export schema, and metafx reads version ", pt2::schema_major,
                   major > pt2::schema_major ? ": update metafx" : ": export it again with a newer PyTorch");
  }

  // Without weights the records are empty, and unrelated tensors name the same one.
  template <class A>
  void read_payloads(A& archive, const std::string& folder, const std::string& config) {
    namespace pt2 = detail::pt2;
    if (!archive.size_of(folder + config)) return;
    simdjson::dom::parser parser;
    for (const auto [path, entry] :
         pt2::members(pt2::member(pt2::parse(parser, archive.read(folder + config), config), "config"))) {
      if (pt2::boolean(pt2::member(entry, "use_pickle"))) {
        pickled_.emplace(path);
        continue;
      }
      std::string record = folder + std::string(pt2::text(pt2::member(entry, "path_name")));
      const Int bytes = archive.size_of(record).value_or(0);
      if (bytes == 0 || pt2::device_type(pt2::member(entry, "tensor_meta")) == "meta") continue;
      payloads_.emplace(path, pt2::Payload{std::move(record), bytes});
    }
  }

  std::shared_ptr<simdjson::dom::parser> parser_ = std::make_shared<simdjson::dom::parser>();

  Json program_;
  detail::pt2::Payloads payloads_;
  std::set<std::string, std::less<>> pickled_;
};

}  // namespace metafx
