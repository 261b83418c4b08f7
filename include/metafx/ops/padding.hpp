#pragma once

#include <algorithm>
#include <metafx/ops/rearrange.hpp>
#include <optional>

namespace metafx {
namespace detail {

// `pad` has the amounts before and after each dimension, from the last dimension backwards.
constexpr Dims padded_sizes(const MetaTensor& self, const Dims& pad) {
  require(pad.size() % 2 == 0 && pad.size() / 2 <= self.dim(), "padding ", pad, " does not fit ", self);
  Dims sizes = self.sizes;
  for (Int i = 0; i < pad.size(); ++i) {
    Int& size = sizes[self.dim() - 1 - (i / 2)];
    size = checked_add(size, pad[i]);
  }
  return sizes;
}

// The rule of the modes that copy from the input, which need a batch of images or one image.
constexpr MetaTensor edge_padded(const MetaTensor& self, const Dims& pad, bool reflect) {
  const Int rank = pad.size() / 2;
  require(rank >= 1 && rank <= 3 && (self.dim() == rank + 1 || self.dim() == rank + 2), "padding ", pad,
          " does not fit ", self);
  require_not_bool(self.dtype);
  require(!self.sizes.last(rank + 1).contains(0), "only the batch of ", self, " may be empty");
  for (Int i = 0; reflect && i < pad.size(); ++i) {
    require(pad[i] < self.size(-1 - (i / 2)), "cannot reflect ", self, " by as much as ", pad);
  }
  const bool keeps_format = rank > 1;
  return self.new_empty(padded_sizes(self, pad),
                        keeps_format ? self.suggest_memory_format() : MemoryFormat::Contiguous);
}

}  // namespace detail

namespace ops {

/// The kernel that pads with a constant, or crops where the padding is negative.
struct ConstantPadNd : Rearranging {
  static constexpr auto name = "constant_pad_nd";

  Dims pad{};
  Scalar value = 0;
  static constexpr auto attributes = fields(Field{"pad", &ConstantPadNd::pad}, Field{"value", &ConstantPadNd::value});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    const Dims sizes = detail::padded_sizes(self, pad);
    Dims crop = pad;
    for (Int& amount : crop) amount = std::min<Int>(amount, 0);
    const MetaTensor cropped = self.as_strided(detail::padded_sizes(self, crop), self.strides);
    cropped.check_geometry();
    return crop == pad ? empty_like(cropped) : self.new_empty(sizes, self.suggest_memory_format());
  }
};

/// `torch.nn.functional.pad`.
struct Pad : Rearranging {
  static constexpr auto name = "pad";

  Dims pad{};
  FixedString mode = "constant";
  std::optional<double> value{};
  static constexpr auto attributes =
      fields(Field{"pad", &Pad::pad}, Field{"mode", &Pad::mode}, Field{"value", &Pad::value});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    if (mode == "constant") return ConstantPadNd{{}, pad}.infer(self);
    require(value.value_or(0) == 0, "mode '", mode, "' takes no value");
    if (mode == "reflect" || mode == "replicate") return detail::edge_padded(self, pad, mode == "reflect");
    require(mode == "circular", "unknown mode '", mode, "'");
    const Int others = self.dim() - (pad.size() / 2);
    require(others == 1 || others == 2, "padding ", pad, " does not fit ", self);
    for (Int i = 0; i < pad.size(); ++i)
      require(pad[i] <= self.size(-1 - (i / 2)), "padding ", pad, " wraps around ", self);
    return self.new_empty(detail::padded_sizes(self, pad));
  }
};

/// The kernel that pads `Rank` dimensions by reflection or, if not `Reflect`, by repeating the edge.
template <Int Rank, bool Reflect>
struct EdgePad : Rearranging {
  static constexpr auto name = detail::with_rank(Reflect ? "reflection_pad" : "replication_pad", Rank);

  Dims padding{};
  static constexpr auto attributes = fields(Field{"padding", &EdgePad::padding});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    require(padding.size() == 2 * Rank, "needs ", 2 * Rank, " amounts of padding, not ", padding);
    return detail::edge_padded(self, padding, Reflect);
  }
};

/// The gradient of `EdgePad`.
template <Int Rank, bool Reflect>
struct EdgePadBackward {
  static constexpr auto name = EdgePad<Rank, Reflect>::name + "_backward";
  static constexpr auto operands = "grad_output self";
  static constexpr Work work = Work::Reduction;

  Dims padding{};
  static constexpr auto attributes = fields(Field{"padding", &EdgePadBackward::padding});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& grad_output, const MetaTensor& self) const {
    detail::require_sizes(grad_output, detail::padded_sizes(self, padding), "the gradient");
    return EdgePad<Rank, Reflect>{{}, Dims::filled(2 * Rank, 0)}.infer(self);
  }
};

}  // namespace ops

namespace detail {

template <Int Rank>
using EdgePadOps = OpSet<ops::EdgePad<Rank, true>, ops::EdgePad<Rank, false>, ops::EdgePadBackward<Rank, true>,
                         ops::EdgePadBackward<Rank, false>>;

using PaddingOps = Joined<OpSet<ops::ConstantPadNd, ops::Pad>, EdgePadOps<1>, EdgePadOps<2>, EdgePadOps<3>>;

}  // namespace detail
}  // namespace metafx
