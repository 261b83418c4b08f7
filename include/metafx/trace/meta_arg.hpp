#pragma once

#include <concepts>
#include <cstddef>
#include <metafx/meta/meta_tensor.hpp>
#include <metafx/support/fixed_string.hpp>
#include <string_view>

namespace metafx {

namespace detail {

// The most inputs that a callable is tried with when a trace is given none.
inline constexpr std::size_t most_deduced_inputs = 8;

}  // namespace detail

/// An input of a trace: its name, and the tensor that stands for it.
struct MetaArg {
  FixedString name{};
  /// Undefined while the sizes are not known.
  MetaTensor tensor{};
  /// The dimensions that `dynamic` has declared.
  Dims dynamic_dims{};

  /// Declares that `dims` may have other sizes when the graph runs. Dynamic dimensions of several inputs that have
  /// the same position and size are tied, as a batch is.
  [[nodiscard]] constexpr MetaArg dynamic(const Dims& dims) const {
    require<Error>(tensor.defined(), "input ", name, " needs sizes before one can be dynamic");
    return {name, tensor, wrap_dims(dims, tensor.dim())};
  }
};

/// A named input: `meta_arg("ids", {4, 128}, DType::Int64)`.
constexpr MetaArg meta_arg(std::string_view name, const Dims& sizes, DType dtype = DType::Float32) {
  return {name, meta(sizes, dtype)};
}

/// A named input with any metadata, such as strides or `requires_grad`.
constexpr MetaArg meta_arg(std::string_view name, const std::same_as<MetaTensor> auto& tensor) {
  return {name, tensor};
}

/// A named input whose sizes come later.
constexpr MetaArg meta_arg(std::string_view name) { return {name}; }

}  // namespace metafx
