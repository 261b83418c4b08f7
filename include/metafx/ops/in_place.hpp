#pragma once

#include <metafx/op/op_info.hpp>
#include <metafx/ops/checks.hpp>

namespace metafx::detail {

template <class Functional>
constexpr std::string_view in_place_overloads_of() {
  if constexpr (requires { Functional::in_place_overloads; }) {
    return Functional::in_place_overloads;
  } else {
    return overloads_of<Functional>();
  }
}

template <bool MayBeExpanded>
constexpr MetaTensor write_result(const MetaTensor& self, const MetaTensor& result) {
  require(result.sizes == self.sizes, "cannot write a result of sizes ", result.sizes, " into ", self);
  require(can_cast(result.dtype, self.dtype), "cannot write a ", result.dtype, " result into ", self);
  if (!MayBeExpanded) require_writable(self);
  return self;
}

constexpr MetaTensor become_view(const MetaTensor& /*self*/, const MetaTensor& view) { return view; }

}  // namespace metafx::detail

namespace metafx::ops {

/// The form of `Functional` that writes its result into its first operand: `InPlace<Relu>` is `relu_`.
/// It does not derive from `Functional`, so a handler written for the pure op never receives it.
template <Op Functional>
struct InPlace {
  static constexpr FixedString name = FixedString(Functional::name) + "_";
  static constexpr auto operands = Functional::operands;
  static constexpr std::string_view overloads = detail::in_place_overloads_of<Functional>();
  static constexpr auto write_back = &detail::write_result<requires { Functional::writes_to_expanded; }>;

  Functional functional{};
};

}  // namespace metafx::ops

namespace metafx::detail {

template <class... Ops>
using WithInPlace = OpSet<Ops..., ops::InPlace<Ops>...>;

}  // namespace metafx::detail
