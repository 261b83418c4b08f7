#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <initializer_list>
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
  /// For float32 convolutions, which PyTorch runs in TF32 by default.
  double tf32 = 0;
  /// For float16 and bfloat16.
  double float16 = 0;
  double float8 = 0;

  friend constexpr bool operator==(const FlopRates&, const FlopRates&) = default;
};

/// A policy that describes a device. Derive it from `CpuDevice` or `CudaDevice`, and add a `name`, `flops`, the
/// `bandwidth` in bytes per second and, if you like, `memory_bytes`.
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

/// NVIDIA's A100 SXM with 80 GB.
struct A100 : CudaDevice {
  static constexpr auto name = "a100";
  static constexpr Int memory_bytes = Int{81'050} << 20U;
  static constexpr FlopRates flops{.float64 = 19.5e12, .float32 = 19.5e12, .tf32 = 156e12, .float16 = 312e12};
  static constexpr double bandwidth = 2039e9;
};

/// A GPU with the speed of an H100, and no limit to its memory.
struct Cuda : CudaDevice {
  static constexpr auto name = "cuda";
  static constexpr int compute_capability = 90;
  static constexpr FlopRates flops{
      .float64 = 66.9e12, .float32 = 66.9e12, .tf32 = 494.7e12, .float16 = 989.4e12, .float8 = 1978.9e12};
  static constexpr double bandwidth = 3350e9;
};

/// NVIDIA's H100 SXM with 80 GB.
struct H100 : Cuda {
  static constexpr auto name = "h100";
  static constexpr Int memory_bytes = Int{81'079} << 20U;
};

/// NVIDIA's H200 SXM.
struct H200 : Cuda {
  static constexpr auto name = "h200";
  static constexpr Int memory_bytes = Int{143'156} << 20U;
  static constexpr double bandwidth = 4800e9;
};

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
        context_bytes(model.context_bytes) {}

  std::string name;
  Device kind;
  FlopRates flops;
  double bandwidth;
  std::optional<Int> memory_bytes;
  int compute_capability;
  Int context_bytes;

  friend bool operator==(const AnyDevice&, const AnyDevice&) = default;
};

/// The model that ships under `name`, if there is one: cpu, cuda, a100, h100 or h200.
inline std::optional<AnyDevice> device_named(std::string_view name) {
  for (const AnyDevice& device : std::initializer_list<AnyDevice>{Cpu{}, Cuda{}, A100{}, H100{}, H200{}}) {
    if (device.name == name) return device;
  }
  return std::nullopt;
}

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
}

}  // namespace detail

}  // namespace metafx
