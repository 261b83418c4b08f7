#pragma once

#include <metafx/ops/reduction.hpp>
#include <optional>

namespace metafx {
namespace detail {

constexpr MetaTensor softmax_result(const MetaTensor& self, Int dim, DType dtype) {
  static_cast<void>(wrap_dim(dim, self.dim()));
  const MetaTensor result = self.new_empty(self.sizes, dtype);
  require_floating(result);
  return result;
}

}  // namespace detail

namespace ops {

/// `torch.softmax` or, if `Log`, `torch.log_softmax`.
template <bool Log>
struct SoftmaxCall : Reduction {
  static constexpr auto name = Log ? "log_softmax" : "softmax";
  static constexpr auto overloads = "int";

  Int dim = -1;
  std::optional<DType> dtype{};
  static constexpr auto attributes = fields(Field{"dim", &SoftmaxCall::dim}, Field{"dtype", &SoftmaxCall::dtype});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    return detail::softmax_result(self, dim, dtype.value_or(self.dtype));
  }
};

using Softmax = SoftmaxCall<false>;    ///< `torch.softmax`.
using LogSoftmax = SoftmaxCall<true>;  ///< `torch.log_softmax`.

/// The softmax of attention, which gives zeros for a row that is wholly masked.
struct SafeSoftmax : Reduction {
  static constexpr auto name = "_safe_softmax";

  Int dim = -1;
  std::optional<DType> dtype{};
  static constexpr auto attributes = fields(Field{"dim", &SafeSoftmax::dim}, Field{"dtype", &SafeSoftmax::dtype});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    return detail::softmax_result(self, dim, dtype.value_or(self.dtype));
  }
};

/// The kernel of `softmax` or, if `Log`, of `log_softmax`.
template <bool Log>
struct SoftmaxKernel : Reduction {
  static constexpr auto name = Log ? "_log_softmax" : "_softmax";

  Int dim = -1;
  bool half_to_float = false;
  static constexpr auto attributes =
      fields(Field{"dim", &SoftmaxKernel::dim}, Field{"half_to_float", &SoftmaxKernel::half_to_float});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    return detail::softmax_result(self, dim, half_to_float ? DType::Float32 : self.dtype);
  }
};

/// The gradient of `SoftmaxKernel`.
template <bool Log>
struct SoftmaxBackward : Reduction {
  static constexpr auto name = FixedString(SoftmaxKernel<Log>::name) + "_backward_data";
  static constexpr auto operands = "grad_output output";

  Int dim = -1;
  DType input_dtype = default_dtype;
  static constexpr auto attributes =
      fields(Field{"dim", &SoftmaxBackward::dim}, Field{"input_dtype", &SoftmaxBackward::input_dtype});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& grad_output, const MetaTensor& output) const {
    detail::require_sizes(grad_output, output.sizes, "the gradient");
    const bool back_to_half = grad_output.dtype == DType::Float32 && input_dtype == DType::Float16;
    return detail::softmax_result(grad_output, dim, back_to_half ? input_dtype : grad_output.dtype);
  }
};

}  // namespace ops

namespace detail {

using SoftmaxOps = OpSet<ops::Softmax, ops::LogSoftmax, ops::SafeSoftmax, ops::SoftmaxKernel<false>,
                         ops::SoftmaxKernel<true>, ops::SoftmaxBackward<false>, ops::SoftmaxBackward<true>>;

}  // namespace detail
}  // namespace metafx
