#pragma once

// Reads the description of a device, as people write it.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <metafx/io/saved/read_options.hpp>
#include <metafx/support/parse_bytes.hpp>
#include <string>
#include <string_view>

namespace metafx::detail::saved {

// `read` of the member `key`. Any error is about that value.
auto read_key(Json object, std::string_view key, const auto& read) {
  const Json value = member(object, key);
  try {
    return read(value);
  } catch (const ValueError&) {
    throw;
  } catch (const Error& error) {
    fail_at(value, error.what());
  }
}

// Removes the number that `text` starts with, and returns it.
inline double take_number(std::string_view& text) {
  text = trimmed(text);
  double number = 0;
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), std::to_address(text.end()), number);
  require<Error>(error == std::errc(), '\'', text, "' does not start with a number");
  text = trimmed({end, std::to_address(text.end())});
  return number;
}

inline Int amount(Json value) {
  if (value.is_string()) return parse_bytes(text(value));
  return value.is_int64() ? integer(value) : floor_to_int(real(value));
}

// A number that is too small has most often lost its unit.
inline double plausible(double rate, std::string_view unit, std::string_view example) {
  require<Error>(rate >= 1e7 && rate <= 1e20, "no device has ", rate, ' ', unit, ": write the unit, as in \"", example,
                 '"');
  return rate;
}

inline double bandwidth(Json value) {
  constexpr std::string_view example = "1008 GB/s";
  if (!value.is_string()) return plausible(real(value), "bytes a second", example);
  const std::string_view given = trimmed(text(value));
  require<Error>(given.ends_with("/s") || given.ends_with("ps"), '\'', given, "' is no bandwidth, as \"", example,
                 "\" is");
  return plausible(static_cast<double>(parse_bytes(given.substr(0, given.size() - 2))), "bytes a second", example);
}

// Zero stands for a rate that is not stated.
inline double flop_rate(Json value) {
  constexpr std::string_view example = "82.6 TFLOPS";
  if (!value.is_string()) return real(value) == 0 ? 0 : plausible(real(value), "FLOP/s", example);
  std::string_view rest = text(value);
  const double number = take_number(rest);
  const std::string unit = lower_case(rest);
  constexpr std::string_view prefixes = " kmgtp";
  for (std::size_t power = 0; power < prefixes.size(); ++power) {
    for (const std::string_view name : {"flops", "flop/s", "flops/s"}) {
      if (unit == concat(trimmed(prefixes.substr(power, 1)), name))
        return plausible(number * std::pow(1000, power), "FLOP/s", example);
    }
  }
  fail('\'', text(value), "' is no rate, as \"", example, "\" is");
}

// 8.9 and 89 are the same, as are 9 and 90.
inline int compute_capability(Json value) {
  std::string_view rest = value.is_string() ? text(value) : "";
  if (rest.starts_with("sm_")) rest.remove_prefix(3);
  const double given = value.is_string() ? take_number(rest) : real(value);
  const double tenths = given < 30 ? given * 10 : given;
  const bool exists = given == 0 || (tenths >= 30 && tenths < 300 && std::abs(tenths - std::round(tenths)) < 1e-6);
  require<Error>(exists && rest.empty(), "no GPU has this compute capability: write it as 8.9 or 89");
  return static_cast<int>(std::round(tenths));
}

inline FlopRates flop_rates(Json source) {
  require_known_keys(source, {"float64", "float32", "tf32", "float16", "float8"});
  const auto rate = [&](std::string_view key) {
    return optional_member(source, key) ? read_key(source, key, flop_rate) : 0;
  };
  return {rate("float64"), rate("float32"), rate("tf32"), rate("float16"), rate("float8")};
}

inline AnyDevice described_device(Json source) {
  require_device_keys(source);
  AnyDevice read = read_key(source, "kind", named<Device, 2>) == Device::CUDA ? AnyDevice(A100{}) : AnyDevice();
  read.name = read_key(source, "name", text);
  read.bandwidth = read_key(source, "bandwidth", bandwidth);
  read.flops = read_key(source, "flops", flop_rates);
  read.memory_bytes.reset();
  if (optional_member(source, "memory_bytes")) read.memory_bytes = read_key(source, "memory_bytes", amount);
  if (optional_member(source, "context_bytes")) read.context_bytes = read_key(source, "context_bytes", amount);
  if (optional_member(source, "compute_capability"))
    read.compute_capability = read_key(source, "compute_capability", compute_capability);
  require<Error>(read.kind != Device::CUDA || read.compute_capability > 0, "'compute_capability': a GPU cannot have 0");
  check_device(read);
  return read;
}

}  // namespace metafx::detail::saved
