#pragma once

#include <array>
#include <cstdint>
#include <metafx/ops/pooling.hpp>
#include <optional>

namespace metafx {

/// How `torch.nn.functional.interpolate` computes a new position.
enum class Interpolation : std::uint8_t { Nearest, NearestExact, Linear, Cubic, AntialiasedLinear, AntialiasedCubic };

namespace detail {

constexpr FixedString upsample_name(Interpolation mode, Int rank, std::string_view suffix = "") {
  constexpr std::array linear{"upsample_linear", "upsample_bilinear", "upsample_trilinear"};
  switch (mode) {
    case Interpolation::Nearest: return with_rank("upsample_nearest", rank, suffix);
    case Interpolation::NearestExact: return with_rank("_upsample_nearest_exact", rank, suffix);
    case Interpolation::Linear: return with_rank(linear[to_index(rank - 1)], rank, suffix);
    case Interpolation::AntialiasedLinear: return with_rank("_upsample_bilinear", rank, "_aa") + suffix;
    case Interpolation::AntialiasedCubic: return with_rank("_upsample_bicubic", rank, "_aa") + suffix;
    default: return with_rank("upsample_bicubic", rank, suffix);
  }
}

constexpr MetaTensor upsampled(const MetaTensor& self, const Dims& image, Int rank) {
  require_rank(self, rank + 2, "input");
  require(image.size() == rank && !image.contains(0), "cannot resize ", self, " to ", image);
  require(is_floating_point(self.dtype) || self.dtype == DType::UInt8, "cannot interpolate ", self);
  return resampled(self, image);
}

}  // namespace detail

namespace ops {

/// `torch.nn.functional.interpolate`, to `output_size` or by `scale_factors`.
template <Interpolation Mode, Int Rank>
struct Upsample {
  static constexpr auto name = detail::upsample_name(Mode, Rank);
  static constexpr auto overloads = "vec default";
  static constexpr auto operands = "self|input";
  static constexpr Work work = Work::Pointwise;

  std::optional<Dims> output_size{};
  std::optional<detail::InlineVector<double, 3>> scale_factors{};
  std::optional<bool> align_corners{};
  std::optional<double> scales{};
  std::optional<double> scales_d{};
  std::optional<double> scales_h{};
  std::optional<double> scales_w{};
  static constexpr auto attributes =
      fields(Field{"output_size", &Upsample::output_size}, Field{"scale_factors", &Upsample::scale_factors},
             Field{"align_corners", &Upsample::align_corners}, Field{"scales", &Upsample::scales},
             Field{"scales_d", &Upsample::scales_d}, Field{"scales_h", &Upsample::scales_h},
             Field{"scales_w", &Upsample::scales_w});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    require(output_size.has_value() != scale_factors.has_value(), "needs either output_size or scale_factors");
    Dims image = output_size.value_or(Dims{});
    for (Int i = 0; scale_factors && i < scale_factors->size(); ++i) {
      image.push_back(detail::floor_to_int(static_cast<double>(self.size(i + 2)) * (*scale_factors)[i]));
    }
    return detail::upsampled(self, image, Rank);
  }
};

/// The gradient of `Upsample`.
template <Interpolation Mode, Int Rank>
struct UpsampleBackward {
  static constexpr auto name = detail::upsample_name(Mode, Rank, "_backward");
  static constexpr auto operands = "grad_output";
  static constexpr Work work = Work::Reduction;

  Dims output_size{};
  Dims input_size{};
  std::optional<bool> align_corners{};
  std::optional<double> scales{};
  std::optional<double> scales_d{};
  std::optional<double> scales_h{};
  std::optional<double> scales_w{};
  static constexpr auto attributes =
      fields(Field{"output_size", &UpsampleBackward::output_size}, Field{"input_size", &UpsampleBackward::input_size},
             Field{"align_corners", &UpsampleBackward::align_corners}, Field{"scales", &UpsampleBackward::scales},
             Field{"scales_d", &UpsampleBackward::scales_d}, Field{"scales_h", &UpsampleBackward::scales_h},
             Field{"scales_w", &UpsampleBackward::scales_w});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& grad_output) const {
    require(input_size.size() == Rank + 2, "input_size ", input_size, " must have ", Rank + 2, " values");
    detail::require_sizes(grad_output, input_size.first(2) + output_size, "the gradient");
    const MetaTensor gradient = detail::upsampled(grad_output, input_size.last(Rank), Rank);
    const bool keeps_format = Mode == Interpolation::Linear || Mode == Interpolation::AntialiasedLinear ||
                              (Rank == 2 && Mode < Interpolation::Cubic);
    return keeps_format ? gradient : gradient.new_empty(gradient.sizes);
  }
};

}  // namespace ops

namespace detail {

template <Interpolation Mode, Int... Ranks>
using UpsamplesBy = OpSet<ops::Upsample<Mode, Ranks>..., ops::UpsampleBackward<Mode, Ranks>...>;

using UpsampleOps =
    Joined<UpsamplesBy<Interpolation::Nearest, 1, 2, 3>, UpsamplesBy<Interpolation::NearestExact, 1, 2, 3>,
           UpsamplesBy<Interpolation::Linear, 1, 2, 3>, UpsamplesBy<Interpolation::Cubic, 2>,
           UpsamplesBy<Interpolation::AntialiasedLinear, 2>, UpsamplesBy<Interpolation::AntialiasedCubic, 2>>;

}  // namespace detail
}  // namespace metafx
