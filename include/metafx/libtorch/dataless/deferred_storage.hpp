#pragma once

// The real contents of a data-less storage that depends on no input. They are computed only if they are asked for.

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <metafx/libtorch/aten/boxed.hpp>
#include <utility>
#include <vector>

namespace metafx::detail {

class DeferredStorage;

struct DeferredTensor {
  MetaTensor geometry;
  std::shared_ptr<DeferredStorage> storage;
  bool is_written = false;
};

inline at::Tensor tensor_in(const c10::Storage& storage, const MetaTensor& geometry) {
  return at::empty({0}, at::dtype(to_scalar_type(geometry.dtype)).device(storage.device()))
      .set_(storage, geometry.storage_offset, to_aten(geometry.sizes), to_aten(geometry.strides));
}

inline c10::Storage copy_to(const c10::Storage& storage, at::Device device) {
  return tensor_in(storage, meta({static_cast<Int>(storage.nbytes())}, DType::UInt8))
      .to(device, at::kByte, false, true)
      .storage();
}

// A call of a kernel. Each tensor among its arguments is a marker for the next of its operands.
struct DeferredCall {
  c10::OperatorHandle op;
  Stack arguments;
  std::vector<DeferredTensor> operands;
};

class DeferredStorage {
 public:
  explicit DeferredStorage(c10::Storage real) : real_(std::move(real)) {}

  // `position` counts the call's operands and then its results.
  DeferredStorage(std::shared_ptr<const DeferredCall> call, std::size_t position, const MetaTensor& geometry)
      : call_(std::move(call)), position_(position), geometry_(geometry) {
    for (const DeferredTensor& operand : call_->operands) depth_ = std::max(depth_, operand.storage->depth_ + 1);
  }

  // The longest chain of calls behind it.
  [[nodiscard]] std::size_t depth() const { return depth_; }
  [[nodiscard]] bool is_computed() const { return call_ == nullptr; }

  // The new tensors of its calls are made on `device`.
  const c10::Storage& on(at::Device device) {
    if (const std::shared_ptr<const DeferredCall> call = call_) real_ = run(*call, device);
    call_.reset();
    return real_;
  }

 private:
  [[nodiscard]] c10::Storage run(const DeferredCall& call, at::Device device) const {
    Tensors tensors;
    Stack stack = call.arguments;
    for (c10::IValue& argument : stack) {
      if (argument.isDevice()) argument = device;
      replace_tensors(argument, [&](const at::Tensor& marker) {
        if (is_wrapped_number(marker)) return marker;
        const auto& [geometry, storage, is_written] = call.operands[tensors.size()];
        const c10::Storage& real = storage->on(device);
        return tensors.emplace_back(
            tensor_in(is_written || real.device() != device ? copy_to(real, device) : real, geometry));
      });
    }
    call.op.callBoxed(stack);
    if (position_ < tensors.size()) return tensors[position_].storage();
    // The kernel of another device than the modelled one may choose other strides.
    const at::Tensor bytes = at::empty({geometry_.storage_bytes}, at::dtype(at::kByte).device(device));
    return tensor_in(bytes.storage(), geometry_).copy_(tensors_among(stack).at(position_ - tensors.size())).storage();
  }

  c10::Storage real_;
  std::shared_ptr<const DeferredCall> call_;
  std::size_t position_ = 0;
  MetaTensor geometry_;
  std::size_t depth_ = 0;
};

}  // namespace metafx::detail
