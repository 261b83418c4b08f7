#pragma once

// The description of a device, as people write it.

#include <charconv>
#include <cmath>
#include <metafx/device/device_names.hpp>
#include <metafx/support/parse_bytes.hpp>
#include <metafx/support/text.hpp>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace metafx::detail {

// A description without a version is read as one of the first.
inline constexpr Int device_format_version = 1;

// A number, or a text with its unit.
using Figure = std::variant<double, std::string_view>;

// Removes the number that `text` starts with, and returns it.
inline double take_number(std::string_view& text) {
  text = trimmed(text);
  double number = 0;
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), std::to_address(text.end()), number);
  require<Error>(error == std::errc(), '\'', text, "' does not start with a number");
  text = trimmed({end, std::to_address(text.end())});
  return number;
}

inline Int described_bytes(Figure value) {
  const auto* text = std::get_if<std::string_view>(&value);
  return text != nullptr ? parse_bytes(*text) : floor_to_int(std::get<double>(value));
}

// A number that is too small has most often lost its unit.
inline double plausible(double rate, std::string_view unit, std::string_view example) {
  require<Error>(rate >= 1e7 && rate <= 1e20, "no device has ", rate, ' ', unit, ": write the unit, as in \"", example,
                 '"');
  return rate;
}

inline double described_bandwidth(Figure value) {
  constexpr std::string_view example = "1008 GB/s";
  if (const auto* number = std::get_if<double>(&value)) return plausible(*number, "bytes a second", example);
  const std::string_view given = trimmed(std::get<std::string_view>(value));
  require<Error>(given.ends_with("/s") || given.ends_with("ps"), '\'', given, "' is no bandwidth, as \"", example,
                 "\" is");
  return plausible(static_cast<double>(parse_bytes(given.substr(0, given.size() - 2))), "bytes a second", example);
}

// Zero stands for a rate that is not stated.
inline double described_flop_rate(Figure value) {
  constexpr std::string_view example = "82.6 TFLOPS";
  if (const auto* number = std::get_if<double>(&value)) return *number == 0 ? 0 : plausible(*number, "FLOP/s", example);
  const std::string_view given = std::get<std::string_view>(value);
  std::string_view rest = given;
  const double number = take_number(rest);
  const std::string unit = lower_case(rest);
  constexpr std::string_view prefixes = " kmgtp";
  for (std::size_t power = 0; power < prefixes.size(); ++power) {
    for (const std::string_view name : {"flops", "flop/s", "flops/s"}) {
      if (unit == concat(trimmed(prefixes.substr(power, 1)), name))
        return plausible(number * std::pow(1000, power), "FLOP/s", example);
    }
  }
  fail('\'', given, "' is no rate, as \"", example, "\" is");
}

// 8.9 and 89 are the same, as are 9 and 90.
inline int described_capability(Figure value) {
  const auto* text = std::get_if<std::string_view>(&value);
  std::string_view rest = text != nullptr ? *text : "";
  if (rest.starts_with("sm_")) rest.remove_prefix(3);
  const double given = text != nullptr ? take_number(rest) : std::get<double>(value);
  const double tenths = given < 30 ? given * 10 : given;
  const bool exists = given == 0 || (tenths >= 30 && tenths < 300 && std::abs(tenths - std::round(tenths)) < 1e-6);
  require<Error>(exists && rest.empty(), "no GPU has this compute capability: write it as 8.9 or 89");
  return static_cast<int>(std::round(tenths));
}

inline double described_number(Figure value) {
  require<Error>(std::holds_alternative<double>(value), "it must be a number");
  return std::get<double>(value);
}

inline Int described_count(Figure value) {
  const double number = described_number(value);
  require<Error>(number >= 1 && number == std::floor(number), "it must be a whole number from 1 on, not ", number);
  return floor_to_int(number);
}

// Sets what `source` says beyond the data sheet, which `device` has.
void read_details(const auto& source, AnyDevice& device) {
  device = with_usual_details(std::move(device));
  if (source.has("processors")) device.processors = source.figure("processors", described_count);
  if (source.has("cache_bytes")) device.cache_bytes = source.figure("cache_bytes", described_bytes);
  if (source.has("fitted_on")) device.fitted_on = source.text("fitted_on");
  if (!source.has("kernels")) return;
  const auto constants = source.mapping("kernels");
  std::vector<std::string_view> names;
  names.reserve(kernel_constants.size());
  for (const KernelConstant& constant : kernel_constants) names.push_back(constant.name);
  constants.require_known_keys(names);
  for (const auto& [name, member] : kernel_constants) {
    if (constants.has(name)) device.kernels.*member = constants.figure(name, described_number);
  }
}

inline const std::vector<std::string_view>& device_keys() {
  static const std::vector<std::string_view> keys{"format",        "version",    "name",        "kind",
                                                  "memory_bytes",  "bandwidth",  "flops",       "compute_capability",
                                                  "context_bytes", "processors", "cache_bytes", "fitted_on",
                                                  "kernels"};
  return keys;
}

// `source` is a mapping, such as a JSON object. Its `figure(key, read)` returns `read` of a member, and says where an
// error is.
AnyDevice described_device(const auto& source) {
  const Int version = source.has("version") ? source.figure("version", described_count) : device_format_version;
  require<Error>(version <= device_format_version, "the description has version ", version,
                 ", and this metafx reads up to version ", device_format_version, ": use a newer one");
  source.require_known_keys(device_keys());
  AnyDevice read = source.kind("kind") == Device::CUDA ? AnyDevice(A100{}) : AnyDevice();
  read.name = source.text("name");
  read.bandwidth = source.figure("bandwidth", described_bandwidth);
  const auto rates = source.mapping("flops");
  rates.require_known_keys({"float64", "float32", "tf32", "float16", "float8"});
  const auto rate = [&](std::string_view key) { return rates.has(key) ? rates.figure(key, described_flop_rate) : 0; };
  read.flops = {rate("float64"), rate("float32"), rate("tf32"), rate("float16"), rate("float8")};
  read.memory_bytes.reset();
  if (source.has("memory_bytes")) read.memory_bytes = source.figure("memory_bytes", described_bytes);
  if (source.has("context_bytes")) read.context_bytes = source.figure("context_bytes", described_bytes);
  if (source.has("compute_capability"))
    read.compute_capability = source.figure("compute_capability", described_capability);
  require<Error>(read.kind != Device::CUDA || read.compute_capability > 0, "'compute_capability': a GPU cannot have 0");
  read_details(source, read);
  check_device(read);
  return read;
}

}  // namespace metafx::detail
