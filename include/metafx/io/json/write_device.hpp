#pragma once

#include <filesystem>
#include <metafx/device/device_description.hpp>
#include <metafx/io/json/writer.hpp>
#include <metafx/support/output_kind.hpp>
#include <ostream>

namespace metafx {
namespace detail {

inline void write_data_sheet(JsonWriter& json, const AnyDevice& device) {
  json.key("name").value(device.name);
  json.key("kind").value(concat(device.kind));
  json.key("memory_bytes").value(device.memory_bytes);
  json.key("bandwidth").value(device.bandwidth);
  json.key("flops").object([&] {
    json.key("float64").value(device.flops.float64);
    json.key("float32").value(device.flops.float32);
    json.key("tf32").value(device.flops.tf32);
    json.key("float16").value(device.flops.float16);
    json.key("float8").value(device.flops.float8);
  });
  json.key("compute_capability").value(device.compute_capability);
  json.key("context_bytes").value(device.context_bytes);
}

inline void write_details(JsonWriter& json, const AnyDevice& device) {
  json.key("processors").value(device.processors);
  json.key("cache_bytes").value(device.cache_bytes);
  json.key("fitted_on").value(device.fitted_on);
  json.key("kernels").object([&] {
    for (const auto& [name, member] : kernel_constants) json.key(name).value(device.kernels.*member);
  });
}

// For a step's options. Usual details are left out, so that a saved step gains from a better fit.
inline void write_device(JsonWriter& json, const AnyDevice& device) {
  json.object([&] {
    write_data_sheet(json, device);
    if (device != with_usual_details(device)) write_details(json, device);
  });
}

inline void write_description(JsonWriter& json, const AnyDevice& device) {
  json.object([&] {
    json.key("format").value("metafx-device");
    json.key("version").value(device_format_version);
    write_data_sheet(json, device);
    write_details(json, device);
  });
}

}  // namespace detail

/// Writes the whole description of a device, which `load_device` reads.
inline void write_json(const AnyDevice& device, std::ostream& out) {
  detail::JsonWriter json(out);
  detail::write_description(json, device);
  out << '\n';
}

/// Saves that description. If that fails, `file` is as it was.
inline void save_device(const AnyDevice& device, const std::filesystem::path& file) {
  detail::save_output(file, detail::device_output, [&](std::ostream& out) { write_json(device, out); });
}

}  // namespace metafx
