#pragma once

#include <cstdint>
#include <ostream>

namespace metafx {

/// The kind of device that a tensor is on.
enum class Device : std::uint8_t { CPU, CUDA };

/// Prints the kind in lower case.
inline std::ostream& operator<<(std::ostream& out, Device device) {
  return out << (device == Device::CPU ? "cpu" : "cuda");
}

}  // namespace metafx
