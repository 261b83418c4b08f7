#pragma once

// Tensors that a step on a GPU has in the host's memory.

#include <metafx/device/device_model.hpp>
#include <metafx/meta/meta_tensor.hpp>

namespace metafx::detail {

// A joint graph tells such a tensor by its storage, which takes none of the device's memory.
constexpr bool is_on_host(const MetaTensor& tensor) { return !tensor.number && tensor.storage_bytes == 0; }

constexpr MetaTensor on_host(const MetaTensor& tensor) {
  MetaTensor copy = empty_like(tensor);
  copy.storage_bytes = 0;
  return copy;
}

// Pinned memory reaches about four fifths of the sixteen lanes of PCIe 3, 4 or 5.
inline double host_link_bandwidth(const AnyDevice& device) {
  if (device.compute_capability < 80) return 12.5e9;
  return device.compute_capability < 90 ? 25e9 : 50e9;
}

}  // namespace metafx::detail
