#pragma once

// Solvers, factorizations and distances that have no meta kernel. Their work is no matrix product and no single pass
// over a tensor, so their cost is unknown.

#include <metafx/ops/checks.hpp>
#include <metafx/ops/view.hpp>

namespace metafx {

namespace detail {

constexpr Dims batch_of(const MetaTensor& matrices) {
  require_inexact(matrices.dtype);
  require(matrices.dim() >= 2, "needs matrices, not ", matrices);
  return matrices.sizes.first(matrices.dim() - 2);
}

constexpr void require_square(const MetaTensor& matrices) {
  static_cast<void>(batch_of(matrices));
  require(matrices.size(-1) == matrices.size(-2), "needs square matrices, not ", matrices);
}

// LAPACK stores matrices by columns.
constexpr MetaTensor column_major(const MetaTensor& like, const Dims& batch, const Dims& matrix, DType dtype) {
  return ops::Transpose{{}, -1, -2}.infer(like.new_empty(batch + Dims{matrix[1], matrix[0]}, dtype));
}

constexpr MetaTensor column_major_like(const MetaTensor& matrices) {
  const Dims batch = batch_of(matrices);
  return column_major(matrices, batch, matrices.sizes.last(2), matrices.dtype);
}

}  // namespace detail

namespace ops {

/// A kernel that turns square matrices, of which it reads one triangle, into others.
struct TriangularKernel {
  static constexpr auto operands = "self";
  bool upper = false;
  static constexpr auto attributes = fields(Field{"upper", &TriangularKernel::upper});

  static constexpr MetaTensor infer(const MetaTensor& self) {
    detail::require_square(self);
    return detail::column_major_like(self);
  }
};

/// The older `torch.cholesky`.
struct Cholesky : TriangularKernel {
  static constexpr auto name = "cholesky";
};

/// `torch.cholesky_inverse`.
struct CholeskyInverse : TriangularKernel {
  static constexpr auto name = "cholesky_inverse";
};

/// The kernel of `torch.cholesky_solve`.
struct CholeskySolve : TriangularKernel {
  static constexpr auto name = "_cholesky_solve_helper";
  static constexpr auto operands = "self A";

  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& /*factor*/) {
    return detail::column_major_like(self);
  }
};

/// `torch.linalg.solve_triangular`.
struct SolveTriangular {
  static constexpr auto name = "linalg_solve_triangular";
  static constexpr auto operands = "self B";
  bool upper = false;
  bool left = true;
  bool unitriangular = false;
  static constexpr auto attributes =
      fields(Field{"upper", &SolveTriangular::upper}, Field{"left", &SolveTriangular::left},
             Field{"unitriangular", &SolveTriangular::unitriangular});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& b) const {
    detail::require_square(self);
    const Dims batch = broadcast_sizes(detail::batch_of(self), detail::batch_of(b));
    require(b.size(left ? -2 : -1) == self.size(-1), self, " and ", b, " make no system of equations");
    return detail::column_major(self, batch, b.sizes.last(2), self.dtype);
  }
};

/// `torch.linalg.matrix_exp`.
struct MatrixExp {
  static constexpr auto name = "linalg_matrix_exp";
  static constexpr auto operands = "self";

  static constexpr MetaTensor infer(const MetaTensor& self) {
    detail::require_square(self);
    return self.size(-1) > 1 ? self.new_empty(self.sizes) : elementwise(self.dtype, self);
  }
};

/// `torch.linalg.eig`: values and vectors.
struct Eig {
  static constexpr auto name = "linalg_eig";
  static constexpr auto operands = "self";
  static constexpr GradientFlow gradient_flow{.outputs = 2};

  static constexpr std::array<MetaTensor, 2> infer(const MetaTensor& self) {
    detail::require_square(self);
    const DType dtype = detail::complex_dtype(self.dtype);
    return {self.new_empty(self.sizes.first(self.dim() - 1), dtype),
            detail::column_major(self, detail::batch_of(self), self.sizes.last(2), dtype)};
  }
};

/// The kernel of `torch.linalg.eigvals`.
struct Eigvals {
  static constexpr auto name = "_linalg_eigvals";
  static constexpr auto operands = "self";

  static constexpr MetaTensor infer(const MetaTensor& self) { return Eig::infer(self)[0]; }
};

/// `torch.geqrf`: reflectors and their factors.
struct Geqrf {
  static constexpr auto name = "geqrf";
  static constexpr auto operands = "self";

  static constexpr std::array<MetaTensor, 2> infer(const MetaTensor& self) {
    return {detail::column_major_like(self),
            self.new_empty(detail::batch_of(self) + Dims{std::min(self.size(-1), self.size(-2))})};
  }
};

/// `torch.linalg.householder_product`.
struct HouseholderProduct {
  static constexpr auto name = "linalg_householder_product";
  static constexpr auto operands = "input tau";

  static constexpr MetaTensor infer(const MetaTensor& input, const MetaTensor& /*tau*/) {
    return detail::column_major_like(input);
  }
};

/// `torch.ormqr`.
struct Ormqr {
  static constexpr auto name = "ormqr";
  static constexpr auto operands = "self input2 input3";
  bool left = true;
  bool transpose = false;
  static constexpr auto attributes = fields(Field{"left", &Ormqr::left}, Field{"transpose", &Ormqr::transpose});

  static constexpr MetaTensor infer(const MetaTensor& /*self*/, const MetaTensor& /*tau*/, const MetaTensor& other) {
    return detail::column_major_like(other);
  }
};

/// The check that a factorization has succeeded. Without data, it is taken to pass.
struct LinalgCheckErrors {
  static constexpr auto name = "_linalg_check_errors";
  static constexpr auto operands = "info";
  static constexpr Work work = Work::None;
  FixedString api_name{};
  bool is_matrix = true;
  static constexpr auto attributes =
      fields(Field{"api_name", &LinalgCheckErrors::api_name}, Field{"is_matrix", &LinalgCheckErrors::is_matrix});

  static constexpr void infer(const MetaTensor& /*info*/) {}
};

/// The family of kernels that measure distances in a p-norm.
struct Distance {
  double p = 2;
  std::optional<Int> compute_mode{};
  static constexpr auto attributes = fields(Field{"p", &Distance::p}, Field{"compute_mode", &Distance::compute_mode});
};

/// The kernel of `torch.cdist`, where that does not use a matrix product.
struct Cdist : Distance {
  static constexpr auto name = "_cdist_forward";
  static constexpr auto operands = "x1 x2";

  static constexpr MetaTensor infer(const MetaTensor& x1, const MetaTensor& x2) {
    const Dims batch = broadcast_sizes(detail::batch_of(x1), detail::batch_of(x2));
    require(x1.size(-1) == x2.size(-1), "the points of ", x1, " and ", x2, " have different sizes");
    return x1.new_empty(batch + Dims{x1.size(-2), x2.size(-2)});
  }
};

/// The gradient of `Cdist` for its first operand.
struct CdistBackward : Distance {
  static constexpr auto name = "_cdist_backward";
  static constexpr auto operands = "grad|grad_output x1 x2 cdist";

  static constexpr MetaTensor infer(const MetaTensor& /*grad*/, const MetaTensor& x1, const MetaTensor& x2,
                                    const MetaTensor& /*cdist*/) {
    const Dims batch = broadcast_sizes(detail::batch_of(x1), detail::batch_of(x2));
    return x1.new_empty(batch + x1.sizes.last(2));
  }
};

/// The kernel of `torch.pdist`.
struct Pdist : Distance {
  static constexpr auto name = "_pdist_forward";
  static constexpr auto operands = "self";

  static constexpr MetaTensor infer(const MetaTensor& self) {
    detail::require_rank(self, 2, "input");
    return self.new_empty({detail::checked_mul(self.size(0), self.size(0) - 1) / 2});
  }
};

/// The gradient of `Pdist`.
struct PdistBackward : Distance {
  static constexpr auto name = "_pdist_backward";
  static constexpr auto operands = "grad|grad_output self pdist";

  static constexpr MetaTensor infer(const MetaTensor& /*grad*/, const MetaTensor& self, const MetaTensor& /*pdist*/) {
    return self.new_empty(self.sizes);
  }
};

}  // namespace ops

namespace detail {

using LinalgOps = OpSet<ops::Cholesky, ops::CholeskyInverse, ops::CholeskySolve, ops::SolveTriangular, ops::MatrixExp,
                        ops::Eig, ops::Eigvals, ops::Geqrf, ops::HouseholderProduct, ops::Ormqr, ops::LinalgCheckErrors,
                        ops::Cdist, ops::CdistBackward, ops::Pdist, ops::PdistBackward>;

}  // namespace detail

}  // namespace metafx
