#pragma once

// Linear algebra, transforms, searches and random draws.

#include "sampler.hpp"

namespace samples {

inline at::ScalarType lapack_dtype(Sampler& s) { return s.pick({at::kFloat, at::kDouble}); }

// Well-conditioned matrices, in any layout.
inline at::Tensor square_matrices(Sampler& s, const Sizes& batch, Int order, at::ScalarType dtype) {
  const at::Tensor matrices = at::empty_like(s.tensor(batch + Sizes{order, order}, dtype));
  return matrices.copy_(at::eye(order, dtype) * 2);
}

inline Arguments linear_system(Sampler& s) {
  const at::ScalarType dtype = lapack_dtype(s);
  // The real matrix_exp cannot flatten every batch.
  const Sizes batch = s.ints(s.between(0, s.named("exp") ? 1 : 2), 1, 3);
  const Int order = s.between(1, 4);
  const bool left = !s.has("left") || s.one_in(2);
  const Sizes sides = left ? Sizes{order, s.between(1, 3)} : Sizes{s.between(1, 3), order};
  if (s.has("A"))
    return {{"self", s.tensor(batch + sides, dtype)}, {"A", square_matrices(s, batch, order, dtype)}, {"upper", false}};
  return {{"self", square_matrices(s, s.has("B") ? s.broadcastable(batch) : batch, order, dtype)},
          {"B", s.tensor(batch + sides, dtype)},
          {"upper", s.one_in(2)},
          {"left", left}};
}

inline Arguments reflectors(Sampler& s) {
  const at::ScalarType dtype = lapack_dtype(s);
  const Sizes batch = s.ints(s.between(0, 2), 1, 3);
  const Int columns = s.between(1, 3);
  const Int rows = columns + s.between(0, 2);
  const at::Tensor matrices = s.tensor(batch + Sizes{rows, columns}, dtype);
  const at::Tensor tau = s.tensor(batch + Sizes{columns}, dtype);
  return {{"self", matrices},
          {"input", matrices},
          {"tau", tau},
          {"input2", tau},
          {"input3", s.tensor(batch + Sizes{rows, s.between(1, 3)}, dtype)}};
}

inline Arguments distances(Sampler& s) {
  const Sizes batch = s.named("cdist") ? s.ints(s.between(0, 2), 1, 3) : Sizes{};
  const Int size = s.between(1, 3);
  const at::Tensor first = at::ones(batch + Sizes{s.between(1, 4), size});
  Arguments arguments{
      {"self", first}, {"x1", first}, {"x2", at::ones(batch + Sizes{s.between(1, 4), size})}, {"p", 3.0}};
  if (!s.named("backward")) return arguments;
  const at::Tensor result = run(s.forward_name() + "_forward", arguments)[0];
  arguments.insert({{"grad", result}, {"grad_output", result}, {"cdist", result}, {"pdist", result}});
  return arguments;
}

inline Arguments fourier(Sampler& s) {
  const Sizes sizes = s.ints(s.between(1, 4), 2, 5);
  Sizes dims = s.permutation(std::ssize(sizes));
  dims.resize(static_cast<std::size_t>(s.between(1, std::ssize(sizes))));
  const at::ScalarType real = lapack_dtype(s);
  // With equal strides, the order of the dimensions is the standard library's choice.
  const at::Tensor self = at::empty_like(s.tensor(sizes, s.named("r2c") ? real : c10::toComplexType(real))).zero_();
  return {{"self", self},
          {"dim", dims},
          {"normalization", 0},
          {"forward", true},
          {"onesided", s.one_in(2)},
          {"last_dim_size", (2 * (self.size(dims.back()) - 1)) + s.between(0, 1)}};
}

inline Arguments sorted_search(Sampler& s) {
  const Sizes batch = s.named("searchsorted") && s.one_in(2) ? s.ints(1, 1, 3) : Sizes{};
  const at::Tensor sequence = s.tensor(batch + Sizes{s.between(1, 4)}, at::kFloat);
  return {{"self", s.operand("self", batch + s.ints(s.between(1, 2), 1, 3), at::kFloat)},
          {"sorted_sequence", sequence},
          {"boundaries", sequence},
          {"out_int32", s.one_in(2)}};
}

inline Arguments membership(Sampler& s) {
  const at::ScalarType dtype = s.pick({at::kFloat, at::kLong, at::kLong, at::kBool});
  return {{"elements", s.tensor(s.sizes(), dtype)},
          {"test_elements", s.tensor(s.sizes(0, 2), dtype).contiguous()},  // the kernel views it as flat
          {"test_element", s.number()},
          {"invert", s.one_in(2)}};
}

// No element is repeated, so that the rule's bound is reached.
inline Arguments distinct(Sampler& s) {
  const Sizes sizes = s.ints(s.between(1, 3), 1, 4);
  const at::Tensor self = at::arange(c10::multiply_integers(sizes), at::kFloat).view(sizes);
  return {{"self", self},
          {"dim", s.named("dim") ? c10::IValue(0) : s.maybe(0)},
          {"return_inverse", s.one_in(2)},
          {"return_counts", s.one_in(2)}};
}

inline Arguments counted(Sampler& s) {
  const Int count = s.between(1, 4);
  return {{"self", s.tensor(s.ints(s.between(1, 2), 1, 4), lapack_dtype(s))},
          {"bins", s.between(0, 5)},
          {"num_samples", s.between(0, 3)},
          {"replacement", s.one_in(2)},
          {"size", count},
          {"repeats", s.tensor({count}, at::kLong, 2)},
          {"output_size", 2 * count},
          {"n", s.size()},
          {"row", s.size()},
          {"col", s.size()},
          {"offset", s.between(-6, 6)},
          {"info", at::zeros({}, at::kInt)},
          {"api_name", "linalg.inv"},
          {"is_matrix", true}};
}

inline Arguments complex_parts(Sampler& s) {
  const Sizes sizes = s.ints(s.between(1, 3), 1, 3);
  const at::ScalarType dtype = s.pick({at::kFloat, at::kDouble, at::kLong});
  const at::Tensor first = s.tensor(sizes, dtype);
  const at::Tensor second = s.tensor(s.one_in(3) ? Sizes{sizes.back()} : sizes, s.one_in(5) ? at::kFloat : dtype);
  return {{"real", first},
          {"imag", second},
          {"abs", first},
          {"angle", second},
          {"self", s.tensor(sizes, at::kComplexFloat)}};
}

// The largest value is as the rule takes it.
inline Arguments bins(Sampler& s) {
  const Int count = s.between(0, 5);
  const Int minlength = s.pick({0, 0, 7});
  return {{"self", at::arange(count, s.pick({at::kLong, at::kInt, at::kByte, at::kFloat}))},
          {"weights", s.maybe(at::ones({count}, s.pick({at::kFloat, at::kDouble, at::kLong})))},
          {"minlength", minlength}};
}

inline std::vector<Recipe> numeric_recipes() {
  return {
      {"cholesky cholesky_inverse _cholesky_solve_helper linalg_solve_triangular linalg_matrix_exp linalg_eig "
       "_linalg_eigvals",
       linear_system},
      {"geqrf linalg_householder_product ormqr", reflectors},
      {"_cdist_forward _cdist_backward _pdist_forward _pdist_backward", distances},
      {"_fft_c2c _fft_r2c _fft_c2r", fourier},
      {"bucketize searchsorted", sorted_search},
      {"isin", membership},
      {"bincount", bins},
      {"complex polar _conj_physical", complex_parts},
      {"_unique _unique2 unique_dim unique_consecutive", distinct},
      {"histc multinomial poisson _standard_gamma nonzero_static repeat_interleave randperm tril_indices triu_indices "
       "_linalg_check_errors",
       counted},
  };
}

}  // namespace samples
