#pragma once

// Seeded values for inputs and weights that have none.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <metafx/ir/node_kind.hpp>
#include <metafx/libtorch/aten/convert.hpp>

namespace metafx::detail {

inline at::Tensor tensor_on(const c10::Storage& storage, const MetaTensor& meta) {
  return at::zeros({0}, to_scalar_type(meta.dtype))
      .set_(storage, meta.storage_offset, to_aten(meta.sizes), to_aten(meta.strides));
}

class RandomTensors {
 public:
  explicit RandomTensors(std::uint64_t seed) : generator_(at::detail::createCPUGenerator(seed)) {}

  // Zero is a valid index, and a full mask takes the most memory. Weights keep activations near 1, and those of one
  // dimension are positive, since some are variances.
  at::Tensor make(const MetaTensor& meta, Role role) {
    const at::Tensor flat = at::zeros({std::max(meta.storage_bytes, meta.extent_bytes()) / itemsize(meta.dtype)},
                                      to_scalar_type(meta.dtype));
    if (meta.dtype == DType::Bool) {
      flat.fill_(true);
    } else if (is_inexact(meta.dtype) && role == Role::Input) {
      flat.normal_(0, 1, generator_);
    } else if (is_inexact(meta.dtype) && meta.dim() < 2) {
      flat.uniform_(0.25, 0.75, generator_);
    } else if (is_inexact(meta.dtype) && meta.numel() > 0) {
      const double bound = 1 / std::sqrt(static_cast<double>(numel(meta.sizes.last(meta.dim() - 1))));
      flat.uniform_(-bound, bound, generator_);
    }
    return tensor_on(flat.storage(), meta);
  }

 private:
  at::Generator generator_;
};

}  // namespace metafx::detail
