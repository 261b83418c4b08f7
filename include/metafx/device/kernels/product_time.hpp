#pragma once

// A matrix product is cut into tiles of its result, and each processor computes one tile at a time.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <metafx/device/kernels/kernel_call.hpp>
#include <metafx/device/roofline.hpp>
#include <utility>

namespace metafx::detail {

// `batch` products of [rows, inner] by [inner, columns].
struct ProductShape {
  double batch = 1;
  double rows = 1;
  double columns = 1;
  double inner = 1;
};

// What a device can do for the tiles of one product.
class TileModel {
 public:
  // `slowdown` is that of a kernel other than the library's best.
  TileModel(const AnyDevice& device, DType dtype, bool tf32, double slowdown = 1)
      : device_(&device), element_bytes_(real(itemsize(dtype))) {
    const KernelConstants& constants = device.kernels;
    const double rate = flop_rate(device, dtype, tf32) / (is_complex(dtype) ? 4 : 1);
    const bool has_tensor_cores = rate > device.flops.float32;
    const double processors = real(device.processors) * slowdown;
    flop_rate_ = rate * (has_tensor_cores ? constants.tensor_share : constants.float_share) / processors;
    feed_rate_ =
        cycles_per_second(device) * (has_tensor_cores ? constants.tensor_feed : constants.float_feed) / processors;
    ramp_ = has_tensor_cores ? constants.tensor_ramp : constants.float_ramp;
  }

  // The library is taken to pick the best tile, and to split the inner dimension where processors would be idle.
  [[nodiscard]] double seconds(const ProductShape& shape) const {
    double best = std::numeric_limits<double>::infinity();
    for (const auto& [rows, columns] : tiles) {
      const double count = shape.batch * std::ceil(shape.rows / rows) * std::ceil(shape.columns / columns);
      const double step = overlapped(2 * rows * columns / flop_rate_, (rows + columns) * element_bytes_ / feed_rate_);
      for (const double parts : {1.0, 4.0, 16.0, 64.0}) {
        const double waves = std::ceil(count * parts / real(device_->processors));
        best = std::min(best, (waves * ((shape.inner / parts) + ramp_) * step) + adding_seconds(shape, parts));
      }
    }
    return best;
  }

 private:
  static constexpr auto tiles = std::to_array<std::pair<double, double>>({{256, 128},
                                                                          {128, 256},
                                                                          {128, 128},
                                                                          {128, 64},
                                                                          {64, 128},
                                                                          {64, 64},
                                                                          {64, 32},
                                                                          {32, 64},
                                                                          {64, 16},
                                                                          {16, 64},
                                                                          {128, 4},
                                                                          {4, 128}});

  // Each part is written and read in float32.
  [[nodiscard]] double adding_seconds(const ProductShape& shape, double parts) const {
    if (parts == 1) return 0;
    const double bytes = 2 * 4 * parts * shape.batch * shape.rows * shape.columns;
    return device_->kernels.split_seconds + (bytes / (device_->bandwidth * device_->kernels.product_stream_share));
  }

  const AnyDevice* device_;
  double element_bytes_;
  // Of one processor.
  double flop_rate_;
  double feed_rate_;
  double ramp_;
};

inline double with_operands_streaming(double computing_seconds, double bytes, const AnyDevice& device) {
  return overlapped(computing_seconds, bytes / (device.bandwidth * device.kernels.product_stream_share));
}

// Tensor cores are fed 16 bytes at a time. Rows that start anywhere else are loaded in smaller pieces, by older
// kernels.
inline double misalignment_slowdown(const KernelCall& call) {
  const DType dtype = factors_of(call)[0].dtype;
  if (!call.is_on_gpu() || flop_rate(call.device, dtype, call.tf32) <= call.device.flops.float32) return 1;
  Int alignment = 16;
  for (const MetaTensor& matrix : {factors_of(call)[0], factors_of(call)[1], call.result(0)}) {
    if (matrix.dim() < 2 || matrix.size(-1) == 1 || matrix.size(-2) == 1) continue;
    const Int leading = suits_blas(matrix) ? std::max(matrix.stride(-1), matrix.stride(-2)) : matrix.size(-1);
    while ((leading % 16) * itemsize(dtype) % alignment != 0) alignment /= 2;
  }
  if (alignment == 16) return 1;
  // Each halving of the pieces is estimated to cost a half more: 3.4 times in all for an odd size in 16 bits.
  return std::pow(1.5, std::log2(16 / real(alignment))) / share_of_older_kernels(call.device.compute_capability);
}

inline double product_seconds(const KernelCall& call) {
  const MetaTensor& left = factors_of(call)[0];
  const MetaTensor& right = factors_of(call)[1];
  const ProductShape shape{.batch = left.dim() > 2 ? real(left.size(0)) : 1,
                           .rows = left.dim() > 1 ? real(left.size(-2)) : 1,
                           .columns = right.dim() > 1 ? real(right.size(-1)) : 1,
                           .inner = real(left.size(-1))};
  const TileModel tiles(call.device, left.dtype, call.tf32, misalignment_slowdown(call));
  // A product with a vector has kernels of its own, which only stream.
  const double computing = right.dim() > 1 ? tiles.seconds(shape) : 0;
  return with_operands_streaming(computing, real(bytes_of(call.operands) + bytes_of(call.results)), call.device);
}

// A kernel that has FLOPs and no model of its own is taken for one square product.
inline double square_product_seconds(const KernelCall& call, const Cost& cost) {
  const double side = std::cbrt(real(cost.flops) / 2);
  const TileModel tiles(call.device, call.operands.empty() ? DType::Float32 : call.operands[0].dtype, call.tf32);
  return with_operands_streaming(tiles.seconds({1, side, side, side}), real(cost.bytes_moved), call.device);
}

}  // namespace metafx::detail
