#pragma once

#include <initializer_list>
#include <metafx/device/device_description.hpp>
#include <metafx/io/saved/read_options.hpp>
#include <string_view>

namespace metafx::detail::saved {

class JsonDescription {
 public:
  explicit JsonDescription(Json object) : object_(object) {}

  void require_known_keys(std::initializer_list<std::string_view> known) const {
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

}  // namespace metafx::detail::saved
