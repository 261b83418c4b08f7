#pragma once

#include <ATen/autocast_mode.h>
#include <ATen/core/grad_mode.h>

#include <metafx/ir/node_kind.hpp>
#include <metafx/libtorch/aten/convert.hpp>
#include <optional>

namespace metafx {
namespace detail {

// The lower precision, if autocast is on for that kind of device.
inline std::optional<DType> current_autocast(at::DeviceType device) {
  if (!at::autocast::is_autocast_available(device) || !at::autocast::is_autocast_enabled(device)) return std::nullopt;
  return to_dtype(at::autocast::get_autocast_dtype(device));
}

inline Mode current_mode() {
  return {.grad_enabled = at::GradMode::is_enabled(), .autocast = current_autocast(at::kCPU)};
}

// Turns autocast on or off for one scope. Casts are not cached, as in an exported program.
class AutocastScope {
 public:
  AutocastScope(at::DeviceType device, std::optional<DType> dtype) : device_(device) {
    at::autocast::set_autocast_enabled(device, dtype.has_value());
    if (dtype) at::autocast::set_autocast_dtype(device, to_scalar_type(*dtype));
    at::autocast::set_autocast_cache_enabled(false);
  }
  ~AutocastScope() {
    at::autocast::set_autocast_enabled(device_, was_enabled_);
    at::autocast::set_autocast_dtype(device_, outer_dtype_);
    at::autocast::set_autocast_cache_enabled(was_caching_);
  }

  AutocastScope(const AutocastScope&) = delete;
  AutocastScope& operator=(const AutocastScope&) = delete;

 private:
  at::DeviceType device_;
  bool was_enabled_ = at::autocast::is_autocast_enabled(device_);
  bool was_caching_ = at::autocast::is_autocast_cache_enabled();
  at::ScalarType outer_dtype_ = at::autocast::get_autocast_dtype(device_);
};

// Autocast around a step's forward and loss. As in a user's loop, a weight is cast once, and that is held until the
// end.
class StepAutocast {
 public:
  StepAutocast(at::DeviceType device, DType dtype) : scope_(device, dtype) {
    at::autocast::set_autocast_cache_enabled(true);
  }
  ~StepAutocast() { at::autocast::clear_cache(); }
  StepAutocast(const StepAutocast&) = delete;
  StepAutocast& operator=(const StepAutocast&) = delete;

 private:
  AutocastScope scope_;
};

}  // namespace detail

/// Calls `body` under a node's mode. That can turn gradients off and set autocast, and leaves the rest to the caller.
template <class Body>
auto in_mode(Mode mode, at::Device device, const Body& body) {
  mode = mode.on(device.is_cuda() ? Device::CUDA : Device::CPU);
  std::optional<at::NoGradGuard> no_grad;
  if (!mode.grad_enabled) no_grad.emplace();
  std::optional<detail::AutocastScope> autocast;
  if (mode.autocast || (mode.autocast_disabled && detail::current_autocast(device.type())))
    autocast.emplace(device.type(), mode.autocast);
  return body();
}

}  // namespace metafx
