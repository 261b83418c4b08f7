#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <metafx/repeats/repeats.hpp>

namespace metafx::detail {

// The kernels of a shortened graph pass its three blocks twice, and in backward the last comes first. This tells which
// zone each position is in, and where it would be with the middle block repeated.
class JointZones {
 public:
  JointZones(const NodeSequence& kernels, const Repeats& repeats) : left_out_(repeats.left_out()) {
    std::size_t forward = 0;
    std::size_t backward = 0;
    for (std::size_t position = 0; position < kernels.size(); ++position) {
      const AnyNode kernel = kernels[position];
      if (!kernel.is<Output>() && kernel.origin() == NodeId::None) continue;
      const auto zone = kernel.is<Output>() ? 0 : static_cast<std::size_t>(repeats.zone_of(kernel.origin()));
      const bool has_turned = kernel.is<Output>() || kernel.phase() != Phase::Forward;
      while (forward < (has_turned ? edges : zone)) forward_[forward++] = position;
      while (has_turned && backward < edges - zone) backward_[backward++] = position;
    }
  }

  // The position at which the middle block begins in one direction, and its kernels there.
  [[nodiscard]] std::size_t middle(bool in_backward) const { return (in_backward ? backward_ : forward_)[1]; }
  [[nodiscard]] std::size_t period(bool in_backward) const {
    return (in_backward ? backward_ : forward_)[2] - middle(in_backward);
  }

  [[nodiscard]] bool are_equally_long() const {
    return std::ranges::all_of(std::array{forward_, backward_}, [](const Edges& at) {
      return at[1] - at[0] == at[2] - at[1] && at[2] - at[1] == at[3] - at[2];
    });
  }

  [[nodiscard]] bool is_in_backward(std::size_t position) const { return position >= backward_[0]; }

  [[nodiscard]] Zone zone_of(std::size_t position) const {
    const auto passed = [&](const Edges& at) { return std::ranges::upper_bound(at, position) - at.begin(); };
    return static_cast<Zone>(passed(forward_) - passed(backward_));
  }

  // The positions of its twins in the blocks before and after its own.
  [[nodiscard]] std::size_t in_block_before(std::size_t position) const {
    return is_in_backward(position) ? position + period(true) : position - period(false);
  }
  [[nodiscard]] std::size_t in_block_after(std::size_t position) const {
    return is_in_backward(position) ? position - period(true) : position + period(false);
  }

  // Its position among all kernels, if so many of the repeated `blocks` come before its own in forward.
  [[nodiscard]] std::size_t unrolled(std::size_t position, std::size_t blocks) const {
    if (!is_in_backward(position)) return position + (blocks * period(false));
    return position + (left_out_ * period(false)) + ((left_out_ - blocks) * period(true));
  }

 private:
  static constexpr std::size_t edges = 4;
  using Edges = std::array<std::size_t, edges>;

  std::size_t left_out_;
  Edges forward_{};
  Edges backward_{};
};

}  // namespace metafx::detail
