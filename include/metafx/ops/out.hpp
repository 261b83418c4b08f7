#pragma once

#include <metafx/ops/binary.hpp>
#include <metafx/ops/matmul.hpp>
#include <metafx/ops/rearrange.hpp>

namespace metafx {

namespace detail {

// A tensor of other sizes is resized, and then laid out as the result would be.
constexpr MetaTensor write_out(const MetaTensor& out, const MetaTensor& result) {
  if (out.sizes == result.sizes) return write_result<false>(out, result);
  require(can_cast(result.dtype, out.dtype), "cannot write a ", result.dtype, " result into ", out);
  return resized(out, result.sizes, result.strides);
}

}  // namespace detail

namespace ops {

/// The form of `Functional` that writes its result into a last operand: `Out<Mm>` is `torch.mm(a, b, out=c)`.
template <Op Functional>
struct Out {
  static constexpr auto name = Functional::name;
  static constexpr auto overloads = detail::overloads_of<Functional>() == "dtype" ? "dtype_out" : "out";
  static constexpr FixedString operands = FixedString(Functional::operands) + " out";
  static constexpr auto write_back = &detail::write_out;
  static constexpr bool writes_last_operand = true;

  Functional functional{};
};

}  // namespace ops

namespace detail {

template <class... Ops>
using OutFormsOf = OpSet<ops::Out<Ops>...>;

// Those that contract, and those that LibTorch's own composite kernels use most.
using OutOps = OutFormsOf<ops::Dot, ops::Vdot, ops::Mv, ops::Mm, ops::Bmm, ops::Addmv, ops::Addmm, ops::Baddbmm,
                          ops::Addbmm, ops::Add, ops::Sub, ops::Mul, ops::Div, ops::Neg, ops::Abs, ops::Exp, ops::Cat>;

}  // namespace detail

}  // namespace metafx
