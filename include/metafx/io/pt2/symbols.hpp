#pragma once

// Gives the symbols of an exported program the values that make its inputs the sizes asked for.

#include <algorithm>
#include <functional>
#include <map>
#include <metafx/io/pt2/input_sizes.hpp>
#include <metafx/io/pt2/records.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace metafx::detail::pt2 {

struct InputRecord {
  std::string_view name;
  std::vector<Json> sizes;
};

class Symbols {
 public:
  Symbols(std::span<const InputRecord> inputs, Json ranges, const InputSizes& wanted) : ranges_(ranges) {
    std::vector<Demand> demands = demands_of(inputs, wanted);
    // What was asked for comes first, so that the sizes tied to it follow it and not their hints.
    const auto hints = std::ranges::stable_partition(demands, &Demand::is_asked_for);
    for (const Demand& demand : demands) solve(demand);
    for (const Demand& demand : std::span(demands.begin(), hints.begin())) check(demand);
    is_resized_ = std::ranges::any_of(
        demands, [](const Demand& demand) { return demand.size != exported_size(demand.recorded); });
  }

  // Whether some size is not as it was exported.
  [[nodiscard]] bool is_resized() const { return is_resized_; }

  [[nodiscard]] SymbolValues values() const {
    return [this](std::string_view symbol) {
      const auto found = values_.find(symbol);
      require<Error>(found != values_.end(), "the size ", symbol, " is not determined by the inputs' sizes");
      return found->second;
    };
  }

 private:
  struct Demand {
    std::string_view input;
    Int dim;
    Json recorded;
    Int size;
    bool is_asked_for;
  };

  static constexpr const char* how_to_make_dynamic =
      ": export it with dynamic_shapes, such as {0: torch.export.Dim.AUTO} for a batch";

  static bool is_dynamic(Json recorded) { return alternative(recorded).kind != "as_int"; }

  static Int exported_size(Json recorded) {
    const Json value = alternative(recorded).value;
    return integer(is_dynamic(recorded) ? alternative(member(value, "hint")).value : value);
  }

  static void check_names(std::span<const InputRecord> inputs, const InputSizes& wanted) {
    std::vector<std::string_view> names;
    for (const InputRecord& input : inputs) names.push_back(input.name);
    for (const auto& asked : wanted.inputs) {
      require<Error>(std::ranges::count(names, asked.first) > 0, "the program has no input '", asked.first,
                     "': its inputs are ", join(names));
    }
  }

  static std::vector<Demand> demands_of(std::span<const InputRecord> inputs, const InputSizes& wanted) {
    check_names(inputs, wanted);
    std::vector<Demand> demands;
    bool has_batch = false;
    for (const auto& [name, sizes] : inputs) {
      const auto given = wanted.inputs.find(name);
      const bool is_given = given != wanted.inputs.end();
      if (is_given && given->second.size() != std::ssize(sizes)) {
        fail("input ", name, " has ", sizes.size(), " dimensions, so it cannot have the sizes ", given->second);
      }
      for (Int dim = 0; dim < std::ssize(sizes); ++dim) {
        const Json recorded = sizes[to_index(dim)];
        const bool is_batch =
            dim == 0 && wanted.batch && (is_dynamic(recorded) || exported_size(recorded) == wanted.batch);
        has_batch = has_batch || is_batch;
        const Int unless_given = is_batch ? *wanted.batch : exported_size(recorded);
        demands.push_back({name, dim, recorded, is_given ? given->second[dim] : unless_given, is_given || is_batch});
      }
    }
    require<Error>(!wanted.batch || has_batch, "the program has a fixed batch size", how_to_make_dynamic);
    return demands;
  }

  // torch.export allows an input's size to be linear in one symbol, so two points determine it.
  void solve(const Demand& demand) {
    std::optional<std::string_view> unknown;
    const auto size_at = [&](Int trial) {
      return size(demand.recorded, [&](std::string_view symbol) {
        if (const auto found = values_.find(symbol); found != values_.end()) return found->second;
        unknown = symbol;
        return trial;
      });
    };
    const Int at_two = size_at(2);
    if (!unknown) return;
    const Int slope = checked_sub(size_at(3), at_two);
    require<Error>(slope != 0, "cannot solve for the size ", *unknown, " of input ", demand.input);
    const Int value = checked_add(2, floor_div(checked_sub(demand.size, at_two), slope));
    check_range(demand, *unknown, value, [&](Int bound) { return size_at(bound); });
    values_.emplace(*unknown, value);
  }

  // PyTorch traces as if sizes were at least 2, and then accepts smaller ones too.
  void check_range(const Demand& demand, std::string_view symbol, Int value,
                   const std::function<Int(Int)>& size_at) const {
    const std::optional<Json> range = optional_member(ranges_, symbol);
    const auto bound = [&](std::string_view key) {
      const std::optional<Json> recorded = range ? optional_member(*range, key) : std::nullopt;
      return recorded ? std::optional(integer(*recorded)) : std::nullopt;
    };
    const Int recorded_least = bound("min_val").value_or(0);
    const Int least = recorded_least == 2 ? 1 : recorded_least;
    const std::optional<Int> most = bound("max_val");
    if (value >= least && value <= most.value_or(value)) return;
    fail("dimension ", demand.dim, " of input ", demand.input, " cannot be ", demand.size, ": it was exported for ",
         size_at(least), most ? concat(" to ", size_at(*most)) : " or more");
  }

  void check(const Demand& demand) const {
    const Int actual = size(demand.recorded, values());
    if (actual == demand.size) return;
    const std::string problem =
        concat("dimension ", demand.dim, " of input ", demand.input, " cannot be ", demand.size);
    require<Error>(is_dynamic(demand.recorded), problem, ", as it is fixed at ", actual, how_to_make_dynamic);
    fail(problem, ": the program ties it to other sizes, which make it ", actual);
  }

  Json ranges_;
  bool is_resized_ = false;
  std::map<std::string_view, Int> values_;
};

}  // namespace metafx::detail::pt2
