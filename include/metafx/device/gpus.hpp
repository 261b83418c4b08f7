#pragma once

// The rates are those of the makers' data sheets, for dense matrices and with sums in float32. The memory is what CUDA
// reports as the total.

#include <metafx/device/device_model.hpp>

namespace metafx {

/// NVIDIA's T4.
struct T4 : CudaDevice {
  static constexpr auto name = "t4";
  static constexpr int compute_capability = 75;
  static constexpr Int memory_bytes = Int{14'930} << 20U;
  static constexpr FlopRates flops{.float64 = 0.25e12, .float32 = 8.1e12, .float16 = 65e12};
  static constexpr double bandwidth = 320e9;
  static constexpr Int processors = 40;
  static constexpr Int cache_bytes = Int{4} << 20U;
};

/// NVIDIA's V100 SXM2 with 16 GB.
struct V100 : CudaDevice {
  static constexpr auto name = "v100";
  static constexpr int compute_capability = 70;
  static constexpr Int memory_bytes = Int{16'151} << 20U;
  static constexpr FlopRates flops{.float64 = 7.8e12, .float32 = 15.7e12, .float16 = 125e12};
  static constexpr double bandwidth = 900e9;
  static constexpr Int processors = 80;
  static constexpr Int cache_bytes = Int{6} << 20U;
};

/// NVIDIA's V100 SXM2 with 32 GB.
struct V100With32GB : V100 {
  static constexpr auto name = "v100-32gb";
  static constexpr Int memory_bytes = Int{32'500} << 20U;
};

/// NVIDIA's L4.
struct L4 : CudaDevice {
  static constexpr auto name = "l4";
  static constexpr int compute_capability = 89;
  static constexpr Int memory_bytes = Int{22'478} << 20U;
  static constexpr FlopRates flops{
      .float64 = 0.47e12, .float32 = 30.3e12, .tf32 = 60e12, .float16 = 121e12, .float8 = 242e12};
  static constexpr double bandwidth = 300e9;
  static constexpr Int processors = 58;
  static constexpr Int cache_bytes = Int{48} << 20U;
};

/// NVIDIA's L40S.
struct L40S : CudaDevice {
  static constexpr auto name = "l40s";
  static constexpr int compute_capability = 89;
  static constexpr Int memory_bytes = Int{45'373} << 20U;
  static constexpr FlopRates flops{
      .float64 = 1.4e12, .float32 = 91.6e12, .tf32 = 183e12, .float16 = 362e12, .float8 = 733e12};
  static constexpr double bandwidth = 864e9;
  static constexpr Int processors = 142;
  static constexpr Int cache_bytes = Int{96} << 20U;
};

/// NVIDIA's A10G.
struct A10G : CudaDevice {
  static constexpr auto name = "a10g";
  static constexpr int compute_capability = 86;
  static constexpr Int memory_bytes = Int{22'503} << 20U;
  static constexpr FlopRates flops{.float64 = 0.55e12, .float32 = 35e12, .tf32 = 35e12, .float16 = 70e12};
  static constexpr double bandwidth = 600e9;
  static constexpr Int processors = 80;
  static constexpr Int cache_bytes = Int{6} << 20U;
};

/// NVIDIA's A100 SXM with 80 GB.
struct A100 : CudaDevice {
  static constexpr auto name = "a100";
  static constexpr Int memory_bytes = Int{81'050} << 20U;
  static constexpr FlopRates flops{.float64 = 19.5e12, .float32 = 19.5e12, .tf32 = 156e12, .float16 = 312e12};
  static constexpr double bandwidth = 2039e9;
  static constexpr Int processors = 108;
  static constexpr Int cache_bytes = Int{40} << 20U;
};

/// NVIDIA's A100 SXM with 40 GB.
struct A100With40GB : A100 {
  static constexpr auto name = "a100-40gb";
  static constexpr Int memory_bytes = Int{40'326} << 20U;
  static constexpr double bandwidth = 1555e9;
};

/// NVIDIA's A100 PCIe with 80 GB.
struct A100PCIe : A100 {
  static constexpr auto name = "a100-pcie";
  static constexpr double bandwidth = 1935e9;
};

/// A GPU with the speed of an H100, and no limit to its memory.
struct Cuda : CudaDevice {
  static constexpr auto name = "cuda";
  static constexpr int compute_capability = 90;
  static constexpr FlopRates flops{
      .float64 = 66.9e12, .float32 = 66.9e12, .tf32 = 494.7e12, .float16 = 989.4e12, .float8 = 1978.9e12};
  static constexpr double bandwidth = 3350e9;
  static constexpr Int processors = 132;
  static constexpr Int cache_bytes = Int{50} << 20U;
};

/// NVIDIA's H100 SXM with 80 GB.
struct H100 : Cuda {
  static constexpr auto name = "h100";
  static constexpr Int memory_bytes = Int{81'079} << 20U;
};

/// NVIDIA's H100 PCIe.
struct H100PCIe : Cuda {
  static constexpr auto name = "h100-pcie";
  static constexpr Int memory_bytes = Int{81'008} << 20U;
  static constexpr FlopRates flops{
      .float64 = 51.2e12, .float32 = 51.2e12, .tf32 = 378e12, .float16 = 756e12, .float8 = 1513e12};
  static constexpr double bandwidth = 2000e9;
  static constexpr Int processors = 114;
};

/// NVIDIA's H200 SXM.
struct H200 : Cuda {
  static constexpr auto name = "h200";
  static constexpr Int memory_bytes = Int{143'156} << 20U;
  static constexpr double bandwidth = 4800e9;
  static constexpr KernelConstants kernels = detail::h200_constants;
  static constexpr auto fitted_on = "h200";
};

/// NVIDIA's B200, as in an HGX system.
struct B200 : CudaDevice {
  static constexpr auto name = "b200";
  static constexpr int compute_capability = 100;
  static constexpr Int memory_bytes = Int{182'632} << 20U;
  static constexpr FlopRates flops{
      .float64 = 37e12, .float32 = 75e12, .tf32 = 1100e12, .float16 = 2250e12, .float8 = 4500e12};
  static constexpr double bandwidth = 7700e9;
  static constexpr Int processors = 148;
  static constexpr Int cache_bytes = Int{126} << 20U;
};

/// NVIDIA's GeForce RTX 3090.
struct RTX3090 : CudaDevice {
  static constexpr auto name = "rtx3090";
  static constexpr int compute_capability = 86;
  static constexpr Int memory_bytes = Int{24'253} << 20U;
  static constexpr FlopRates flops{.float64 = 0.56e12, .float32 = 35.6e12, .tf32 = 35.6e12, .float16 = 71e12};
  static constexpr double bandwidth = 936e9;
  static constexpr Int processors = 82;
  static constexpr Int cache_bytes = Int{6} << 20U;
};

/// NVIDIA's GeForce RTX 4090.
struct RTX4090 : CudaDevice {
  static constexpr auto name = "rtx4090";
  static constexpr int compute_capability = 89;
  static constexpr Int memory_bytes = Int{24'210} << 20U;
  static constexpr FlopRates flops{
      .float64 = 1.3e12, .float32 = 82.6e12, .tf32 = 82.6e12, .float16 = 165.2e12, .float8 = 330.3e12};
  static constexpr double bandwidth = 1008e9;
  static constexpr Int processors = 128;
  static constexpr Int cache_bytes = Int{72} << 20U;
};

/// NVIDIA's GeForce RTX 5090.
struct RTX5090 : CudaDevice {
  static constexpr auto name = "rtx5090";
  static constexpr int compute_capability = 120;
  static constexpr Int memory_bytes = Int{32'110} << 20U;
  static constexpr FlopRates flops{
      .float64 = 1.6e12, .float32 = 104.8e12, .tf32 = 104.8e12, .float16 = 209.5e12, .float8 = 419e12};
  static constexpr double bandwidth = 1792e9;
  static constexpr Int processors = 170;
  static constexpr Int cache_bytes = Int{96} << 20U;
};

}  // namespace metafx
