#pragma once

// Fourier transforms, laid out as MKL and cuFFT leave them.

#include <algorithm>
#include <metafx/ops/reduction.hpp>

namespace metafx {

namespace detail {

// Sorts the first `count` of `dims` from the outermost in memory inwards.
constexpr Dims outermost_first(const MetaTensor& self, Dims dims, Int count) {
  for (Int next = 1; next < count; ++next) {
    for (Int at = next; at > 0 && self.strides[dims[at - 1]] < self.strides[dims[at]]; --at)
      std::swap(dims[at - 1], dims[at]);
  }
  return dims;
}

// The transformed dimensions are innermost, in their order.
constexpr MetaTensor transformed(const MetaTensor& self, const Dims& dims, const Dims& sizes, DType dtype) {
  Dims batch;
  for (const Int dim : all_dims(self.dim())) {
    if (!dims.contains(dim)) batch.push_back(dim);
  }
  Dims order = outermost_first(self, batch, batch.size()) + dims;
  std::ranges::reverse(order);
  return self.new_empty_strided(sizes, strides_in_order(sizes, order), dtype);
}

}  // namespace detail

namespace ops {

/// The family of Fourier transforms. Like sorting, they count one operation per element.
struct Fft : Reduction {
  Dims dim{};
  Int normalization = 0;
  std::optional<bool> forward{};
  std::optional<bool> onesided{};
  std::optional<Int> last_dim_size{};
  static constexpr auto attributes =
      fields(Field{"dim", &Fft::dim}, Field{"normalization", &Fft::normalization}, Field{"forward", &Fft::forward},
             Field{"onesided", &Fft::onesided}, Field{"last_dim_size", &Fft::last_dim_size});

 protected:
  [[nodiscard]] constexpr Dims dims_of(const MetaTensor& self, bool takes_complex) const {
    require(takes_complex ? is_complex(self.dtype) : is_floating_point(self.dtype), "cannot transform ", self);
    require(self.dim() > 0 && !dim.empty(), "needs a dimension of ", self, " to transform");
    return wrap_dims(dim, self.dim());
  }

  static constexpr MetaTensor complex_to_complex(const MetaTensor& self, const Dims& dims) {
    return detail::transformed(self, detail::outermost_first(self, dims, dims.size()), self.sizes, self.dtype);
  }
};

/// From complex numbers to complex numbers.
struct FftC2c : Fft {
  static constexpr auto name = "_fft_c2c";

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    return dim.empty() ? empty_like(self) : complex_to_complex(self, dims_of(self, true));
  }
};

/// From real numbers to a spectrum, or to half of it.
struct FftR2c : Fft {
  static constexpr auto name = "_fft_r2c";

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    const Dims dims = dims_of(self, false);
    Dims sizes = self.sizes;
    if (onesided.value_or(true)) sizes[dims.back()] = (sizes[dims.back()] / 2) + 1;
    return detail::transformed(self, detail::outermost_first(self, dims, dims.size() - 1), sizes,
                               detail::complex_dtype(self.dtype));
  }
};

/// From half a spectrum to real numbers.
struct FftC2r : Fft {
  static constexpr auto name = "_fft_c2r";

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    const Dims dims = dims_of(self, true);
    const MetaTensor input = dims.size() > 1 ? complex_to_complex(self, dims.first(dims.size() - 1)) : self;
    Dims sizes = self.sizes;
    sizes[dims.back()] = last_dim_size.value_or(0);
    return detail::transformed(input, dims.last(1), sizes, detail::real_dtype(self.dtype));
  }
};

}  // namespace ops

namespace detail {

using FftOps = OpSet<ops::FftC2c, ops::FftR2c, ops::FftC2r>;

}  // namespace detail

}  // namespace metafx
