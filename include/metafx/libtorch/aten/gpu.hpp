#pragma once

// LibTorch's GPU, through interfaces that a build without CUDA has too.

#include <ATen/Context.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <metafx/meta/device.hpp>
#include <metafx/support/error.hpp>
#include <optional>
#include <string>

namespace metafx {

namespace detail {

// Whether the program lets a GPU run float32 matrix products in TF32.
inline bool allows_tf32() {
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
         at::Float32Precision::TF32;
}

inline void allow_tf32(bool allowed) {
  if (allowed != allows_tf32()) at::globalContext().setAllowTF32CuBLAS(allowed);
}

// Why LibTorch cannot run on a GPU here, if it cannot.
inline std::optional<std::string> why_no_gpu() {
  if (!at::detail::getCUDAHooks().isBuilt())
    return "this LibTorch has no CUDA: build against one that has, and link torch_cuda";
  if (!at::hasCUDA()) return "no GPU was found: there is none, or it has no driver that is new enough";
  return std::nullopt;
}

// The CPU, or the current GPU.
inline at::Device real_device(Device kind) {
  if (kind == Device::CPU) return at::kCPU;
  if (const auto cause = why_no_gpu()) fail("nothing can run on CUDA, as ", *cause);
  at::globalContext().lazyInitDevice(at::kCUDA);
  return c10::impl::VirtualGuardImpl(at::kCUDA).getDevice();
}

inline void wait_for(at::Device device) {
  if (device.is_cuda()) c10::impl::VirtualGuardImpl(at::kCUDA).synchronizeDevice(device.index());
}

}  // namespace detail

/// The `StreamSource` of the stream on which LibTorch launches this thread's kernels.
struct TorchStream {
  void* operator()() const {
    const c10::impl::VirtualGuardImpl cuda(at::kCUDA);
    return cuda.getStream(cuda.getDevice()).native_handle();
  }
};

}  // namespace metafx
