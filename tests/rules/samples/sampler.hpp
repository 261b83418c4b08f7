#pragma once

// Seeded random arguments for one overload of an operator.

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <metafx/libtorch/aten/bind_call.hpp>
#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace samples {

using metafx::Int;
using Sizes = std::vector<Int>;

// By name. Those that the overload lacks are ignored, and those that are missing take their defaults.
using Arguments = std::map<std::string, c10::IValue>;

inline Sizes operator+(Sizes head, const Sizes& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

class Sampler {
 public:
  Sampler(const c10::FunctionSchema& schema, std::uint64_t seed) : schema_(&schema), engine_(seed) {}

  [[nodiscard]] std::string name() const { return std::string(metafx::detail::short_name(*schema_)); }
  [[nodiscard]] bool named(std::string_view part) const { return name().find(part) != std::string::npos; }

  // The name without its "_backward".
  [[nodiscard]] std::string forward_name() const { return name().substr(0, name().rfind('_')); }

  // The 2 of "conv2d".
  [[nodiscard]] Int spatial_rank() const { return name().at(name().find_first_of("123")) - '0'; }

  [[nodiscard]] bool has(const std::string& argument) const {
    return schema_->argumentIndexWithName(argument).has_value();
  }

  [[nodiscard]] c10::TypeKind kind_of(const std::string& argument) const {
    const auto index = schema_->argumentIndexWithName(argument);
    if (!index) return c10::TypeKind::NoneType;
    return metafx::detail::without_optional(*schema_->arguments()[static_cast<std::size_t>(*index)].type()).kind();
  }

  // Not a standard distribution, whose values differ between libraries.
  Int between(Int least, Int most) {
    return least + static_cast<Int>(engine_() % static_cast<std::uint64_t>(most - least + 1));
  }
  bool one_in(Int count) { return between(1, count) == 1; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  Sizes ints(Int count, Int least, Int most) {
    Sizes values(static_cast<std::size_t>(count));
    for (Int& value : values) value = between(least, most);
    return values;
  }

  Int size() { return one_in(25) ? 0 : between(1, 4); }

  Sizes sizes(Int least_rank = 0, Int most_rank = 5) {
    Sizes values(static_cast<std::size_t>(between(least_rank, most_rank)));
    for (Int& value : values) value = size();
    return values;
  }

  // Sizes that broadcast to `target`.
  Sizes broadcastable(Sizes target) {
    if (one_in(2)) return target;
    target.erase(target.begin(), target.begin() + (one_in(2) ? 0 : between(0, std::ssize(target))));
    for (Int& value : target) value = one_in(3) ? 1 : value;
    return target;
  }

  Sizes permutation(Int count) {
    Sizes order;
    for (Int next = 0; next < count; ++next) order.insert(order.begin() + between(0, next), next);
    return order;
  }

  // Counted from either end, and now and then out of range.
  Int dim(Int rank) { return one_in(20) ? rank + 1 : between(-std::max<Int>(rank, 1), std::max<Int>(rank, 1) - 1); }

  Sizes dims(Int rank) {
    Sizes chosen = permutation(rank);
    chosen.resize(static_cast<std::size_t>(between(0, rank)));
    if (one_in(6)) chosen.push_back(dim(rank));
    return chosen;
  }

  at::ScalarType float_dtype() { return pick({at::kFloat, at::kFloat, at::kDouble, at::kBFloat16, at::kHalf}); }
  at::ScalarType any_dtype() { return one_in(2) ? float_dtype() : pick({at::kLong, at::kInt, at::kByte, at::kBool}); }
  at::Scalar number() { return pick<at::Scalar>({2, 1, 1.5, true}); }

  template <class T>
  c10::IValue maybe(const T& value) {
    return one_in(2) ? c10::IValue(value) : c10::IValue();
  }

  c10::IValue memory_format() {
    using enum at::MemoryFormat;
    return maybe(pick({Contiguous, Preserve, ChannelsLast, ChannelsLast3d}));
  }

  // Filled with `value`, and contiguous, channels-last, permuted, sliced or expanded.
  at::Tensor tensor(const Sizes& shape, at::ScalarType dtype, Int value = 1) {
    const Int rank = std::ssize(shape);
    const auto filled = [&](const Sizes& sizes) { return at::full(sizes, value, dtype); };
    const Int layout = rank == 0 ? 0 : between(0, 7);
    if (layout <= 2) return filled(shape);
    if (layout <= 4 && (rank == 4 || rank == 5)) {
      return at::empty(shape, dtype, rank == 4 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::ChannelsLast3d)
          .fill_(value);
    }
    const Int dim = between(0, rank - 1);
    Sizes other = shape;
    Int& changed = other[static_cast<std::size_t>(dim)];
    if (layout == 7) {
      changed = 1;
      return filled(other).expand(shape);
    }
    if (layout == 6) changed = (2 * changed) + 1;
    const at::Tensor permuted = at::empty_permuted(other, permutation(rank), dtype).fill_(value);
    return layout == 6 ? permuted.slice(dim, 1, std::nullopt, 2) : permuted;
  }

  at::Tensor any_tensor(Int least_rank = 0, Int most_rank = 5) {
    const Sizes shape = sizes(least_rank, most_rank);
    return tensor(shape, any_dtype());
  }
  at::Tensor float_tensor(const Sizes& shape) { return tensor(shape, float_dtype()); }
  at::Tensor like(const at::Tensor& other) { return tensor(other.sizes().vec(), other.scalar_type()); }
  at::Tensor indices(const Sizes& shape) { return tensor(shape, at::kLong, 0); }

  // A tensor that broadcasts to `shape`, or a number where the overload takes one.
  c10::IValue operand(const std::string& argument, const Sizes& shape, at::ScalarType dtype) {
    if (kind_of(argument) != c10::TypeKind::TensorType) return number();
    return tensor(broadcastable(shape), dtype);
  }

  // Now and then spoils a tensor's sizes or dtype, for kernels that check their arguments.
  Arguments spoiled(Arguments arguments) {
    auto victim = std::next(arguments.begin(), between(0, std::ssize(arguments) - 1));
    if (!one_in(3) || !victim->second.isTensor() || !victim->second.toTensor().defined()) return arguments;
    const at::Tensor old = victim->second.toTensor();
    Sizes shape = old.sizes().vec();
    const Int damage = between(0, 2);
    if (damage == 0 && !shape.empty()) shape[static_cast<std::size_t>(between(0, old.dim() - 1))] += 1;
    if (damage == 1) shape.push_back(2);
    const at::ScalarType other_float = old.scalar_type() == at::kDouble ? at::kFloat : at::kDouble;
    victim->second = tensor(shape, damage == 2 ? other_float : old.scalar_type(), old.is_floating_point() ? 1 : 0);
    return arguments;
  }

 private:
  const c10::FunctionSchema* schema_;
  std::mt19937_64 engine_;
};

// `names` are separated by spaces. In them `#` stands for a digit, and an in-place form needs no mention.
struct Recipe {
  std::string_view names;
  Arguments (*make)(Sampler&);
};

inline metafx::detail::Stack stack_for(const c10::FunctionSchema& schema, const Arguments& arguments) {
  metafx::detail::Stack stack;
  for (const c10::Argument& formal : schema.arguments()) {
    const auto given = arguments.find(formal.name());
    const bool is_optional = formal.type()->kind() == c10::TypeKind::OptionalType;
    const bool is_given = given != arguments.end() && (is_optional || !given->second.isNone());
    stack.push_back(is_given ? given->second : formal.default_value().value_or(c10::IValue()));
  }
  return stack;
}

// The results of the operator `name`, for recipes that need a forward result to make a backward sample.
inline std::vector<at::Tensor> run(const std::string& name, const Arguments& arguments, const char* overload = "") {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(("aten::" + name).c_str(), overload);
  metafx::detail::Stack stack = stack_for(op.schema(), arguments);
  op.callBoxed(stack);
  return metafx::detail::tensors_among(stack);
}

}  // namespace samples
