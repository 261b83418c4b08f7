#pragma once

#include <nvtx3/nvToolsExt.h>

#include <metafx/ir/node.hpp>
#include <string>
#include <utility>

namespace metafx {

/// An observer that gives each call an NVTX range, such as `layer1.0.conv1: convolution_3`, for Nsight to show. It
/// records nothing itself.
class NvtxRanges {
 public:
  NvtxRanges() = default;
  NvtxRanges(NvtxRanges&& other) noexcept : is_open_(std::exchange(other.is_open_, false)) {}
  NvtxRanges& operator=(NvtxRanges&&) = delete;
  ~NvtxRanges() { close(); }

  void before(AnyNode node) {
    close();  // that of a call which threw
    if (!node.is_call()) return;
    nvtxRangePushA(label_of(node).c_str());
    is_open_ = true;
  }

  void after(AnyNode /*node*/, const auto& /*results*/) { close(); }

  /// The name of the node's range.
  static std::string label_of(AnyNode node) {
    return std::string(node.module()).append(node.module().empty() ? "" : ": ").append(node.name());
  }

 private:
  // NVTX returns a depth and no status: it is negative whenever no tool listens.
  void close() {
    if (std::exchange(is_open_, false)) nvtxRangePop();
  }

  bool is_open_ = false;
};

}  // namespace metafx
