#pragma once

#include <metafx/ops/checks.hpp>
#include <optional>

namespace metafx::ops {

/// A tensor of zeros whose storage is never allocated. Forward-mode AD takes one for a tangent that is missing.
struct ZeroTensor {
  static constexpr auto name = "_efficientzerotensor";
  static constexpr auto operands = "";
  static constexpr Work work = Work::None;

  Dims size{};
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  static constexpr auto attributes = fields(Field{"size", &ZeroTensor::size}, Field{"dtype", &ZeroTensor::dtype},
                                            Field{"device", &ZeroTensor::device});

  [[nodiscard]] constexpr MetaTensor infer() const {
    return MetaTensor{.device = device.value_or(Device::CPU)}.new_empty(size, dtype.value_or(default_dtype));
  }
};

}  // namespace metafx::ops
