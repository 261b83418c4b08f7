#pragma once

#include <algorithm>
#include <array>
#include <metafx/device/gpus.hpp>
#include <metafx/support/spellings.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx {

/// The device models that ship.
inline const std::vector<AnyDevice>& shipped_devices() {
  static const std::vector<AnyDevice> devices{Cpu{},      Cuda{}, T4{},   V100{},         V100With32GB{}, L4{},
                                              L40S{},     A10G{}, A100{}, A100With40GB{}, A100PCIe{},     H100{},
                                              H100PCIe{}, H200{}, B200{}, RTX3090{},      RTX4090{},      RTX5090{}};
  return devices;
}

namespace detail {

// "NVIDIA GeForce RTX 4090" becomes "rtx4090".
inline std::string bare_device_name(std::string_view given) {
  std::string name = usual_spelling(given);
  std::erase_if(name, [](char c) { return c == ' ' || c == '-' || c == '_'; });
  for (const std::string_view brand : {"nvidia", "geforce", "tesla"}) {
    if (name.starts_with(brand)) name.erase(0, brand.size());
  }
  return name;
}

// As nvidia-smi, the data sheets and the clouds have them.
inline constexpr auto other_device_names = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"v100sxm2 v10016gb v100sxm216gb", V100::name},
    {"v100sxm232gb", V100With32GB::name},
    {"a100sxm a100sxm4 a10080gb a100sxm80gb a100sxm480gb", A100::name},
    {"a100sxm40gb a100sxm440gb a100pcie40gb a10040gbpcie", A100With40GB::name},
    {"a10080gbpcie a100pcie80gb", A100PCIe::name},
    {"h100sxm h100sxm5 h10080gb h100sxm80gb h100sxm580gb h10080gbhbm3", H100::name},
    {"h100pcie80gb h10080gbpcie", H100PCIe::name},
    {"h200sxm h200141gb", H200::name},
    {"3090", RTX3090::name},
    {"4090", RTX4090::name},
    {"5090", RTX5090::name},
});

inline std::vector<std::string_view> shipped_device_names() {
  std::vector<std::string_view> names;
  for (const AnyDevice& device : shipped_devices()) names.emplace_back(device.name);
  return names;
}

}  // namespace detail

/// The model that ships under `name`, if there is one. That may be ours, such as `"h100"`, or what `nvidia-smi` prints.
inline std::optional<AnyDevice> device_named(std::string_view name) {
  std::string wanted = detail::bare_device_name(name);
  for (auto [others, usual] : detail::other_device_names) {
    while (!others.empty()) {
      if (detail::take_until(others, " ") == wanted) wanted = detail::bare_device_name(usual);
    }
  }
  for (const AnyDevice& device : shipped_devices()) {
    if (detail::bare_device_name(device.name) == wanted) return device;
  }
  return std::nullopt;
}

namespace detail {

// What a description means that leaves out the details: those of the GPU that ships with its name and speed, or else
// estimates.
inline AnyDevice with_usual_details(AnyDevice device) {
  device.estimate_details();
  const std::optional<AnyDevice> known = device_named(device.name);
  if (!known || known->kind != device.kind || known->flops.float32 != device.flops.float32) return device;
  device.processors = known->processors;
  device.cache_bytes = known->cache_bytes;
  device.kernels = known->kernels;
  device.fitted_on = known->fitted_on;
  return device;
}

}  // namespace detail
}  // namespace metafx
