#include <torch/library.h>
#include <torch/torch.h>

#include <metafx/libtorch.hpp>

#include "checks.hpp"
#include "libtorch/modules.hpp"
#include "libtorch/real_step.hpp"

namespace metafx {
namespace {

namespace nn = torch::nn;

TORCH_LIBRARY(metafx_checked, library) {
  library.def("row_sums(Tensor matrix, float scale=1.0) -> Tensor");
  library.impl("row_sums", c10::DispatchKey::CPU,
               [](const at::Tensor& matrix, double scale) { return matrix.sum(1) * scale; });
  library.def("doubled(Tensor matrix) -> Tensor");
  library.impl("doubled", c10::DispatchKey::CPU, [](const at::Tensor& matrix) { return matrix * 2; });
  library.def("negated(Tensor matrix) -> Tensor");
  library.impl("negated", c10::DispatchKey::CPU, [](const at::Tensor& matrix) { return matrix.neg_().clone(); });
}

struct WithoutScale {
  static constexpr auto name = "metafx_checked::row_sums";
  static constexpr auto operands = "matrix";
  static constexpr Work work = Work::Reduction;

  static constexpr MetaTensor infer(const MetaTensor& matrix) { return matrix.new_empty({matrix.size(0)}); }
};

struct RowSums : WithoutScale {
  double scale = 1;
  static constexpr auto attributes = fields(Field{"scale", &RowSums::scale});
};

struct Misnamed : RowSums {
  static constexpr auto operands = "x";
};

struct ColumnSums : RowSums {
  static constexpr MetaTensor infer(const MetaTensor& matrix) { return matrix.new_empty({matrix.size(1)}); }
};

struct AlwaysContiguous : WithoutScale {
  static constexpr auto name = "metafx_checked::doubled";
  static constexpr MetaTensor infer(const MetaTensor& matrix) { return matrix.new_empty(matrix.sizes); }
};

struct HidesItsWrite : AlwaysContiguous {
  static constexpr auto name = "metafx_checked::negated";
};

at::Tensor row_sums(const at::Tensor& x) { return call_operator("metafx_checked::row_sums", "", {x, 2.0})[0]; }

TEST_CASE("check_op holds a rule against its kernel") {
  const at::Tensor x = torch::randn({3, 5});
  const at::Tensor before = x.clone();
  CHECK_NOTHROW(check_op(RowSums{}, x));
  CHECK_NOTHROW(check_op(ops::Cat{}, std::vector{x, x}));
  CHECK_NOTHROW(check_op(ops::Clamp{}, x, std::nullopt, 0.5));
  CHECK_NOTHROW(check_op(ops::Mm{}, x, x));
  CHECK_THROWS_WITH(check_op(ColumnSums{}, x), says("rule:   float32[5]") && says("kernel: float32[3]"));
  CHECK_THROWS_WITH(check_op(Misnamed{}, x), says("has the operand 'x'") && says("it has matrix, scale"));
  CHECK_THROWS_WITH(check_op(WithoutScale{}, x), says("has the argument 'scale'"));
  CHECK_THROWS_WITH(check_op(AlwaysContiguous{}, x), says("kernel: float32[3, 5] strides [1, 3]"));
  CHECK_THROWS_WITH(check_op(HidesItsWrite{}, x), says("writes to operand 0"));
  CHECK(x.equal(before));
}

TEST_CASE("a mistake in an op is named where the op is first used") {
  const at::Tensor x = torch::randn({3, 5});
  CHECK_THROWS_WITH(profile<OpSet<Misnamed>>(row_sums, x), says("has the operand 'x'"));
  CHECK_THROWS_WITH(profile<OpSet<WithoutScale>>(row_sums, x), says("has the argument 'scale'"));
  CHECK_THROWS_WITH(symbolic_trace<OpSet<ColumnSums>>(row_sums, x)(x),
                    says("its kernel gave float32[3], and the infer of its op gives float32[5]"));

  GraphModule gm = symbolic_trace([](const at::Tensor& y) { return y.sum(1); }, x);
  const auto use_ours = rule(pattern<ops::Sum>(capture("x")), [](const Match& m) { return call(RowSums{}, m["x"]); });
  CHECK_THROWS_WITH(gm.apply_pass(use_ours),
                    says("calls metafx_checked::row_sums, and the graph's op set lacks that op"));
  CHECK(gm(x).equal(x.sum(1)));
}

}  // namespace
}  // namespace metafx
