#pragma once

#include <algorithm>
#include <initializer_list>
#include <metafx/device/device_description.hpp>
#include <metafx/io/saved/document.hpp>
#include <metafx/io/saved/read_values.hpp>
#include <string_view>
#include <vector>

namespace metafx::detail::saved {

inline double real(Json value) { return as<double>(value, "a number"); }

// A misspelt key must not pass for a missing one.
inline void require_known_keys(Json object, const std::vector<std::string_view>& known) {
  for (const auto [key, value] : members(object)) {
    if (std::ranges::find(known, key) == known.end())
      fail_at(object, "the key '", key, "' is not known: there are ", join(known));
  }
}

class JsonDescription {
 public:
  explicit JsonDescription(Json object) : object_(object) {}

  void require_known_keys(const std::vector<std::string_view>& known) const {
    saved::require_known_keys(object_, known);
  }
  [[nodiscard]] bool has(std::string_view key) const { return optional_member(object_, key).has_value(); }
  [[nodiscard]] JsonDescription mapping(std::string_view key) const { return JsonDescription(member(object_, key)); }
  [[nodiscard]] std::string_view text(std::string_view key) const { return json::text(member(object_, key)); }
  [[nodiscard]] Device kind(std::string_view key) const { return read_key<Device>(key, named<Device, 2>); }

  template <class T>
  T figure(std::string_view key, T (*read)(Figure)) const {
    return read_key<T>(
        key, [&](Json value) { return read(value.is_string() ? Figure(json::text(value)) : Figure(real(value))); });
  }

 private:
  // Any error is about the value of `key`.
  template <class T, class Read>
  [[nodiscard]] T read_key(std::string_view key, const Read& read) const {
    const Json value = member(object_, key);
    try {
      return read(value);
    } catch (const ValueError&) {
      throw;
    } catch (const Error& error) {
      fail_at(value, error.what());
    }
  }

  Json object_;
};

// As `write_device` wrote it.
inline AnyDevice device(Json source) {
  require_known_keys(source, device_keys());
  AnyDevice read;
  read.name = text(member(source, "name"));
  read.kind = named<Device, 2>(member(source, "kind"));
  read.bandwidth = real(member(source, "bandwidth"));
  const auto rate = [&](std::string_view key) { return real(member(member(source, "flops"), key)); };
  read.flops = {rate("float64"), rate("float32"), rate("tf32"), rate("float16"), rate("float8")};
  if (const auto given = optional_member(source, "memory_bytes")) read.memory_bytes = integer(*given);
  read.context_bytes = integer(member(source, "context_bytes"));
  read.compute_capability = static_cast<int>(position(member(source, "compute_capability")));
  read_details(JsonDescription(source), read);
  return read;
}

}  // namespace metafx::detail::saved
