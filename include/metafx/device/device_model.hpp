#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <metafx/device/gpu_constants.hpp>
#include <metafx/meta/device.hpp>
#include <metafx/meta/dtype.hpp>
#include <metafx/support/arithmetic.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace metafx {

/// The most FLOP/s of dense matrix products, by dtype. A rate that is left at zero is that of the next wider dtype.
struct FlopRates {
  double float64 = 0;
  double float32 = 0;
  /// For float32 convolutions, which PyTorch runs in TF32 by default, and for products where that is allowed.
  double tf32 = 0;
  /// For float16 and, from compute capability 8.0 on, for bfloat16.
  double float16 = 0;
  double float8 = 0;

  friend constexpr bool operator==(const FlopRates&, const FlopRates&) = default;
};

/// A policy that describes a device. Derive it from `CpuDevice` or `CudaDevice`, and add a `name`, `flops`, the
/// `bandwidth` in bytes per second and, if you like, `memory_bytes` and the other members of `AnyDevice`.
template <class D>
concept DeviceModel = requires(const D& device) {
  { device.name } -> std::convertible_to<std::string_view>;
  { device.kind } -> std::convertible_to<Device>;
  { device.flops } -> std::convertible_to<FlopRates>;
  { device.bandwidth } -> std::convertible_to<double>;
  { device.memory_bytes } -> std::convertible_to<std::optional<Int>>;
  { device.compute_capability } -> std::convertible_to<int>;
  { device.context_bytes } -> std::convertible_to<Int>;
};

/// The base of a model that runs the CPU's kernels.
struct CpuDevice {
  static constexpr Device kind = Device::CPU;
  static constexpr std::optional<Int> memory_bytes{};
  static constexpr int compute_capability = 0;
  static constexpr Int context_bytes = 0;
};

/// The base of a model that runs CUDA's kernels, on PyTorch's caching allocator.
struct CudaDevice : CpuDevice {
  static constexpr Device kind = Device::CUDA;
  /// 80 stands for sm_80.
  static constexpr int compute_capability = 80;
  /// An allowance for the CUDA context and the libraries' code, which no allocator counts.
  static constexpr Int context_bytes = Int{768} << 20U;
};

/// A server of some 16 cores. Its rates are round numbers, which serve to compare kernels with each other.
struct Cpu : CpuDevice {
  static constexpr auto name = "cpu";
  static constexpr FlopRates flops{.float64 = 0.5e12, .float32 = 1e12};
  static constexpr double bandwidth = 100e9;
};

namespace detail {

// The float32 FLOPs of one processor in a cycle. A CPU's are those of AVX2.
constexpr double flops_per_cycle(Device kind, int capability) {
  if (kind == Device::CPU) return 32;
  return capability <= 80 ? 128 : 256;
}

}  // namespace detail

/// Any `DeviceModel` as a value, so that it can be chosen at run time and saved.
struct AnyDevice {
  AnyDevice() : AnyDevice(Cpu{}) {}

  template <DeviceModel D>
  AnyDevice(const D& model)
      : name(model.name),
        kind(model.kind),
        flops(model.flops),
        bandwidth(model.bandwidth),
        memory_bytes(model.memory_bytes),
        compute_capability(model.compute_capability),
        context_bytes(model.context_bytes) {
    estimate_details();
    if constexpr (requires { model.processors; }) processors = model.processors;
    if constexpr (requires { model.cache_bytes; }) cache_bytes = model.cache_bytes;
    if constexpr (requires { model.kernels; }) kernels = model.kernels;
    if constexpr (requires { model.fitted_on; }) fitted_on = model.fitted_on;
  }

  /// Sets the last four members from the others, as for a model that does not state them.
  void estimate_details() {
    constexpr double usual_clock = 1.9e9;
    const bool is_gpu = kind == Device::CUDA;
    const double count = flops.float32 / detail::flops_per_cycle(kind, compute_capability) / usual_clock;
    processors = count >= 1 ? static_cast<Int>(std::min(count, 1e6)) : 1;
    cache_bytes = Int{32} << 20U;
    kernels = is_gpu ? detail::constants_of_relative(compute_capability) : KernelConstants{};
    fitted_on.clear();
    if (is_gpu) fitted_on = detail::is_related_to_h100(compute_capability) ? "h100" : "a100";
  }

  std::string name;
  /// Whose kernels it runs: the CPU's or CUDA's.
  Device kind;
  FlopRates flops;
  /// The bytes a second that its memory moves.
  double bandwidth;
  /// Nothing if it is not stated. A profile then does not say whether a step fits.
  std::optional<Int> memory_bytes;
  /// 80 stands for sm_80. A CPU has 0.
  int compute_capability;
  /// An allowance for the CUDA context and the libraries' code, which no allocator counts.
  Int context_bytes;
  /// A GPU's multiprocessors, or the threads of a CPU.
  Int processors = 1;
  /// The size of the last level of cache.
  Int cache_bytes = 0;
  /// How near its kernels come to these rates.
  KernelConstants kernels;
  /// The name of the device whose measurements `kernels` are from. It is empty if they are round numbers.
  std::string fitted_on;

  friend bool operator==(const AnyDevice&, const AnyDevice&) = default;
};

namespace detail {

inline void check_device(const AnyDevice& device) {
  const auto is_rate = [](double rate) { return std::isfinite(rate) && rate >= 0; };
  for (const double rate : {device.flops.float64, device.flops.float32, device.flops.tf32, device.flops.float16,
                            device.flops.float8, device.bandwidth}) {
    require<Error>(is_rate(rate), "device ", device.name, " cannot have the rate ", rate);
  }
  require<Error>(device.flops.float32 > 0 && device.bandwidth > 0, "device ", device.name,
                 " needs its bandwidth and its FLOP/s in float32");
  require<Error>(device.context_bytes >= 0 && device.memory_bytes.value_or(INT64_MAX) > device.context_bytes, "device ",
                 device.name, " has no memory beside its context of ", device.context_bytes, " bytes");
  require<Error>(device.processors > 0 && device.cache_bytes > 0, "device ", device.name,
                 " needs at least one processor, and a cache");
  for (const auto& [name, member] : kernel_constants) {
    const double value = device.kernels.*member;
    const bool divides = name.ends_with("_share") || name.ends_with("_feed") || name.ends_with("_speed");
    require<Error>(is_rate(value) && (value > 0 || !divides), "device ", device.name, " cannot have ", value,
                   " for its ", name);
  }
}

}  // namespace detail

}  // namespace metafx
