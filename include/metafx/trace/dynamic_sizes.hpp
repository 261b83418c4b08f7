#pragma once

// Tests the claim that a model does the same whatever the size of a dimension.

#include <algorithm>
#include <exception>
#include <metafx/trace/meta_arg.hpp>
#include <metafx/trace/resize.hpp>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail {

// As `Annotations::input_shapes`.
inline std::vector<Dims> dynamic_shapes(std::span<const MetaArg> inputs) {
  std::vector<std::pair<Int, Int>> symbols;
  std::vector<Dims> shapes;
  for (const MetaArg& input : inputs) {
    Dims& shape = shapes.emplace_back(input.tensor.sizes);
    for (const Int dim : input.dynamic_dims) {
      const std::pair symbol(dim, shape[dim]);
      if (std::ranges::find(symbols, symbol) == symbols.end()) symbols.push_back(symbol);
      shape[dim] = -1 - (std::ranges::find(symbols, symbol) - symbols.begin());
    }
  }
  return shapes;
}

inline std::vector<MetaTensor> resized_inputs(std::span<const MetaArg> inputs, std::span<const Dims> shapes, Int symbol,
                                              Int size) {
  std::vector<MetaTensor> resized;
  for (const MetaArg& input : inputs) {
    Dims sizes = input.tensor.sizes;
    for (const Int dim : input.dynamic_dims) sizes[dim] = shapes[resized.size()][dim] == symbol ? size : sizes[dim];
    resized.push_back(input.tensor.new_empty(sizes, input.tensor.suggest_memory_format()));
    resized.back().requires_grad = input.tensor.requires_grad;
  }
  return resized;
}

// `retrace` gives the graph for other inputs. The model may refuse some sizes, as one beyond its positions, but not
// all.
template <class Retrace>
void check_dynamic_sizes(const AnyGraph& traced, std::span<const MetaArg> inputs, const Retrace& retrace) {
  const std::vector<Dims> shapes = dynamic_shapes(inputs);
  std::set<Int> checked;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    for (const Int dim : inputs[i].dynamic_dims) {
      if (!checked.insert(shapes[i][dim]).second) continue;
      const Int size = inputs[i].tensor.size(dim);
      const std::string claim = concat("dimension ", dim, " of ", inputs[i].name, " is not dynamic: at size ");
      std::optional<std::string> refusal;
      bool is_confirmed = false;
      for (const Int other : std::set<Int>{1, 2, (size + 1) / 2, size + 1, checked_mul(size, 2)}) {
        if (other == size || other == 0) continue;
        std::optional<std::string> divergence;
        try {
          divergence = first_divergence(traced, retrace(resized_inputs(inputs, shapes, shapes[i][dim], other)));
          is_confirmed = true;
        } catch (const std::exception& error) {
          std::string_view cause = error.what();
          refusal = concat(other, ", ", take_until(cause, "\n"));
        }
        if (divergence) fail(claim, other, " the model ", *divergence);
      }
      if (!is_confirmed) fail(claim, refusal.value_or(""));
    }
  }
}

}  // namespace metafx::detail
