#pragma once

#include <metafx/device/device_model.hpp>
#include <metafx/io/json/write_device.hpp>
#include <metafx/support/text_table.hpp>
#include <metafx/support/units.hpp>
#include <ostream>
#include <span>
#include <string>

namespace metafx {

/// Prints a row for each device, with where the constants of its kernels come from.
inline void print_devices(std::span<const AnyDevice> devices, std::ostream& out) {
  using enum detail::TextTable::Align;
  detail::TextTable table({Left, Right, Right, Right, Right, Right, Right, Left});
  table.add_row({"device", "capability", "memory", "bandwidth", "float32", "TF32", "16 bits", "kernel times"});
  table.add_rule();
  const auto rate = [](double flops) {
    return flops > 0 ? detail::fixed(flops / 1e12, detail::decimals_for(flops / 1e12)) : "-";
  };
  for (const AnyDevice& device : devices) {
    std::string basis = device.fitted_on == device.name ? "fitted" : "scaled from " + device.fitted_on;
    if (device.fitted_on.empty()) basis = "round numbers";
    table.add_row({device.name, device.kind == Device::CUDA ? detail::fixed(device.compute_capability / 10.0, 1) : "-",
                   device.memory_bytes ? format_bytes(*device.memory_bytes) : "-",
                   format_bytes(detail::floor_to_int(device.bandwidth)) + "/s", rate(device.flops.float32),
                   rate(device.flops.tf32), rate(device.flops.float16), basis});
  }
  out << table << "\nThe rates are in TFLOP/s.\n";
}

/// Writes a list of their descriptions.
inline void write_json(std::span<const AnyDevice> devices, std::ostream& out) {
  detail::JsonWriter json(out);
  json.array(devices, [&](const AnyDevice& device) { detail::write_description(json, device); });
  out << '\n';
}

}  // namespace metafx
