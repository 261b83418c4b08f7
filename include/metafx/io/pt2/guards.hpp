#pragma once

// The conditions on its inputs' sizes that a program was traced under.

#include <algorithm>
#include <metafx/io/pt2/scope.hpp>
#include <metafx/symbolic/python_expression.hpp>
#include <span>
#include <string>
#include <vector>

namespace metafx::detail::pt2 {

class Guards {
 public:
  // `inputs` are the names of the user's inputs, in order.
  Guards(std::span<const std::string_view> inputs, Records& records, const SymbolValues& symbols)
      : inputs_(inputs), records_(&records), symbols_(&symbols) {}

  void check(std::string_view guard) const {
    bool holds = false;
    try {
      holds = size_arithmetic::truth(
          PythonExpression::evaluate(guard, [this](const FrameValue& value) { return read(value); }));
    } catch (Error& error) {
      error.prepend(concat("the program holds only where ", guard, ", which cannot be checked"));
      throw;
    }
    require(holds, "the program does not allow these sizes: it was exported for ", guard);
  }

 private:
  [[nodiscard]] Int read(const FrameValue& value) const {
    const std::string_view input = input_at(value.keys);
    if (value.method.empty()) return size(records_->integer(input), *symbols_);
    const MetaTensor meta = tensor(records_->tensor(input), *symbols_);
    return query_size(concat("sym_", value.method), meta, value.dim);
  }

  // Export names an input by its keys, without that of `**kwargs`. A strict export numbers them.
  [[nodiscard]] std::string_view input_at(std::span<const std::string_view> keys) const {
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (keys.size() == 2 && keys[0] == "flat_args" && keys[1] == std::to_string(i)) return inputs_[i];
    }
    for (const std::string& name : {name_for(keys), name_for(keys.subspan(1)), name_for(keys) + "_1"}) {
      if (const auto found = std::ranges::find(inputs_, name); found != inputs_.end()) return *found;
    }
    fail("it has no input '", name_for(keys), '\'');
  }

  static std::string name_for(std::span<const std::string_view> keys) {
    std::string name = lower_case(join(keys, "_"));
    std::ranges::replace_if(name, [](char c) { return !is_word_character(c); }, '_');
    return name;
  }

  std::span<const std::string_view> inputs_;
  Records* records_;
  const SymbolValues* symbols_;
};

}  // namespace metafx::detail::pt2
