#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <metafx/ops/checks.hpp>
#include <optional>

namespace metafx {
namespace detail {

// What a factory fills its result with.
enum class Filling : std::uint8_t { Empty, Zeros, Ones, Full, Rand, Randn };

constexpr FixedString factory_name(Filling filling, std::string_view prefix, std::string_view suffix) {
  constexpr std::array names{"empty", "zeros", "ones", "full", "rand", "randn"};
  return FixedString(prefix) + names[static_cast<std::size_t>(filling)] + suffix;
}

constexpr MetaTensor on_device(std::optional<Device> device, MetaTensor tensor) {
  tensor.device = device.value_or(tensor.device);
  return tensor;
}

}  // namespace detail

namespace ops {

/// The family of ops that make a tensor out of no other tensor's data.
struct Factory {
  static constexpr auto operands = "";
  static constexpr Work work = Work::Fill;
  static constexpr GradientFlow gradient_flow{.outputs = 0};
};

/// What `zeros`, `zeros_like`, `new_zeros` and their kin have in common.
template <detail::Filling F>
struct FilledFactory : Factory {
  static constexpr Work work = F == detail::Filling::Empty ? Work::None : Work::Fill;

  static constexpr Effects effects() { return {.random = F >= detail::Filling::Rand}; }

 protected:
  static constexpr DType checked(DType dtype) {
    if (effects().random) detail::require_inexact(dtype);
    return dtype;
  }
};

/// A factory that is given sizes.
template <detail::Filling F>
struct SizedFactory : FilledFactory<F> {
  static constexpr auto name = detail::factory_name(F, "", "");
  static constexpr auto overloads = F == detail::Filling::Empty ? "memory_format" : "default";

  Dims size{};
  std::optional<Scalar> fill_value{};
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  std::optional<MemoryFormat> memory_format{};
  static constexpr auto attributes =
      fields(Field{"size", &SizedFactory::size}, Field{"fill_value", &SizedFactory::fill_value},
             Field{"dtype", &SizedFactory::dtype}, Field{"device", &SizedFactory::device},
             Field{"memory_format", &SizedFactory::memory_format});

  [[nodiscard]] constexpr MetaTensor infer() const {
    const DType natural = fill_value ? detail::dtype_of_number(*fill_value) : default_dtype;
    const MemoryFormat format = memory_format.value_or(MemoryFormat::Contiguous);
    return detail::on_device(device, meta(size, this->checked(dtype.value_or(natural)), format));
  }
};

/// A factory that takes sizes, layout, dtype and device from a tensor.
template <detail::Filling F>
struct LikeFactory : FilledFactory<F> {
  static constexpr auto name = detail::factory_name(F, "", "_like");
  static constexpr auto operands = "self";

  std::optional<Scalar> fill_value{};
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  std::optional<MemoryFormat> memory_format{};
  static constexpr auto attributes =
      fields(Field{"fill_value", &LikeFactory::fill_value}, Field{"dtype", &LikeFactory::dtype},
             Field{"device", &LikeFactory::device}, Field{"memory_format", &LikeFactory::memory_format});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    const MemoryFormat format = memory_format.value_or(MemoryFormat::Preserve);
    return detail::on_device(device, empty_like(self, this->checked(dtype.value_or(self.dtype)), format));
  }
};

/// A factory that is given sizes, and takes dtype and device from a tensor.
template <detail::Filling F>
struct NewFactory : FilledFactory<F> {
  static constexpr auto name = detail::factory_name(F, "new_", "");
  static constexpr auto operands = "self";

  Dims size{};
  std::optional<Scalar> fill_value{};
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  static constexpr auto attributes =
      fields(Field{"size", &NewFactory::size}, Field{"fill_value", &NewFactory::fill_value},
             Field{"dtype", &NewFactory::dtype}, Field{"device", &NewFactory::device});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    return detail::on_device(device, self.new_empty(size, dtype.value_or(self.dtype)));
  }
};

using Empty = SizedFactory<detail::Filling::Empty>;  ///< `torch.empty`.
using Zeros = SizedFactory<detail::Filling::Zeros>;  ///< `torch.zeros`.
using Ones = SizedFactory<detail::Filling::Ones>;    ///< `torch.ones`.
using Full = SizedFactory<detail::Filling::Full>;    ///< `torch.full`.
using Rand = SizedFactory<detail::Filling::Rand>;    ///< `torch.rand`.
using Randn = SizedFactory<detail::Filling::Randn>;  ///< `torch.randn`.

using EmptyLike = LikeFactory<detail::Filling::Empty>;  ///< `torch.empty_like`.
using ZerosLike = LikeFactory<detail::Filling::Zeros>;  ///< `torch.zeros_like`.
using OnesLike = LikeFactory<detail::Filling::Ones>;    ///< `torch.ones_like`.
using FullLike = LikeFactory<detail::Filling::Full>;    ///< `torch.full_like`.
using RandLike = LikeFactory<detail::Filling::Rand>;    ///< `torch.rand_like`.
using RandnLike = LikeFactory<detail::Filling::Randn>;  ///< `torch.randn_like`.

using NewEmpty = NewFactory<detail::Filling::Empty>;  ///< `Tensor.new_empty`.
using NewZeros = NewFactory<detail::Filling::Zeros>;  ///< `Tensor.new_zeros`.
using NewOnes = NewFactory<detail::Filling::Ones>;    ///< `Tensor.new_ones`.
using NewFull = NewFactory<detail::Filling::Full>;    ///< `Tensor.new_full`.

/// `torch.empty_strided`.
struct EmptyStrided : Factory {
  static constexpr auto name = "empty_strided";
  static constexpr Work work = Work::None;

  Dims size{};
  Dims stride{};
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  static constexpr auto attributes =
      fields(Field{"size", &EmptyStrided::size}, Field{"stride", &EmptyStrided::stride},
             Field{"dtype", &EmptyStrided::dtype}, Field{"device", &EmptyStrided::device});

  [[nodiscard]] constexpr MetaTensor infer() const {
    return detail::on_device(device, MetaTensor{}.new_empty_strided(size, stride, dtype.value_or(default_dtype)));
  }
};

/// `Tensor.new_empty_strided`.
struct NewEmptyStrided : Factory {
  static constexpr auto name = "new_empty_strided";
  static constexpr auto operands = "self";
  static constexpr Work work = Work::None;

  Dims size{};
  Dims stride{};
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  static constexpr auto attributes =
      fields(Field{"size", &NewEmptyStrided::size}, Field{"stride", &NewEmptyStrided::stride},
             Field{"dtype", &NewEmptyStrided::dtype}, Field{"device", &NewEmptyStrided::device});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    return detail::on_device(device, self.new_empty_strided(size, stride, dtype.value_or(self.dtype)));
  }
};

/// `torch.scalar_tensor`.
struct ScalarTensor : Factory {
  static constexpr auto name = "scalar_tensor";

  Scalar s{};
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  static constexpr auto attributes = fields(Field{"s", &ScalarTensor::s}, Field{"dtype", &ScalarTensor::dtype},
                                            Field{"device", &ScalarTensor::device});

  [[nodiscard]] constexpr MetaTensor infer() const {
    return detail::on_device(device, meta({}, dtype.value_or(default_dtype)));
  }
};

/// `torch.arange`.
struct Arange : Factory {
  static constexpr auto name = "arange";
  static constexpr auto overloads = "start_step start default";

  Scalar start = 0;
  Scalar end = 0;
  Scalar step = 1;
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  static constexpr auto attributes =
      fields(Field{"start", &Arange::start}, Field{"end", &Arange::end}, Field{"step", &Arange::step},
             Field{"dtype", &Arange::dtype}, Field{"device", &Arange::device});

  [[nodiscard]] constexpr MetaTensor infer() const {
    const bool integers = !start.is_floating_point() && !end.is_floating_point() && !step.is_floating_point();
    const DType result = dtype.value_or(integers ? DType::Int64 : default_dtype);
    detail::require_not_bool(result);
    const double span = end.to_double() - start.to_double();
    require(step.to_double() != 0 && span * step.to_double() >= 0, "steps of ", step, " do not lead from ", start,
            " to ", end);
    // Before 2.14, the kernel truncates bounds that are fractions.
    const Int count = result == DType::Int64 && (integers || detail::libtorch_is_before(2, 14))
                          ? detail::ceil_div(detail::checked_sub(end.to_int(), start.to_int()), step.to_int())
                          : detail::ceil_to_int(span / step.to_double());
    return detail::on_device(device, meta({count}, result));
  }
};

/// `torch.linspace`.
struct Linspace : Factory {
  static constexpr auto name = "linspace";

  Scalar start = 0;
  Scalar end = 1;
  Int steps = 0;
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  static constexpr auto attributes =
      fields(Field{"start", &Linspace::start}, Field{"end", &Linspace::end}, Field{"steps", &Linspace::steps},
             Field{"dtype", &Linspace::dtype}, Field{"device", &Linspace::device});

  [[nodiscard]] constexpr MetaTensor infer() const {
    return detail::on_device(device, meta({steps}, dtype.value_or(default_dtype)));
  }
};

/// `torch.eye`.
struct Eye : Factory {
  static constexpr auto name = "eye";
  static constexpr auto overloads = "default m";

  Int n = 0;
  std::optional<Int> m{};
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  static constexpr auto attributes =
      fields(Field{"n", &Eye::n}, Field{"m", &Eye::m}, Field{"dtype", &Eye::dtype}, Field{"device", &Eye::device});

  [[nodiscard]] constexpr MetaTensor infer() const {
    return detail::on_device(device, meta({n, m.value_or(n)}, dtype.value_or(default_dtype)));
  }
};

/// `torch.randint`.
struct Randint : Factory {
  static constexpr auto name = "randint";
  static constexpr auto overloads = "low default";

  Int low = 0;
  Int high = 1;
  Dims size{};
  std::optional<DType> dtype = DType::Int64;
  std::optional<Device> device{};
  static constexpr auto attributes =
      fields(Field{"low", &Randint::low}, Field{"high", &Randint::high}, Field{"size", &Randint::size},
             Field{"dtype", &Randint::dtype}, Field{"device", &Randint::device});

  static constexpr Effects effects() { return {.random = true}; }

  [[nodiscard]] constexpr MetaTensor infer() const {
    require(low < high, "the range from ", low, " to ", high, " is empty");
    return detail::on_device(device, meta(size, dtype.value_or(default_dtype)));
  }
};

/// `torch.randperm`.
struct Randperm : Factory {
  static constexpr auto name = "randperm";
  Int n = 0;
  std::optional<DType> dtype = DType::Int64;
  std::optional<Device> device{};
  static constexpr auto attributes =
      fields(Field{"n", &Randperm::n}, Field{"dtype", &Randperm::dtype}, Field{"device", &Randperm::device});

  static constexpr Effects effects() { return {.random = true}; }

  [[nodiscard]] constexpr MetaTensor infer() const {
    return detail::on_device(device, meta({n}, dtype.value_or(DType::Int64)));
  }
};

/// `torch.tril_indices` or, if `Upper`, `torch.triu_indices`.
template <bool Upper>
struct TriangleIndices : Factory {
  static constexpr auto name = Upper ? "triu_indices" : "tril_indices";
  Int row = 0;
  Int col = 0;
  Int offset = 0;
  std::optional<DType> dtype = DType::Int64;
  std::optional<Device> device{};
  static constexpr auto attributes =
      fields(Field{"row", &TriangleIndices::row}, Field{"col", &TriangleIndices::col},
             Field{"offset", &TriangleIndices::offset}, Field{"dtype", &TriangleIndices::dtype},
             Field{"device", &TriangleIndices::device});

  [[nodiscard]] constexpr MetaTensor infer() const {
    const Int all = meta({row, col}, DType::Bool).numel();
    // Row i of the lower triangle has i + shift elements, as far as the columns go.
    const Int shift = detail::checked_add(std::clamp(offset, -row, col), Int{!Upper});
    const auto up_to = [](Int end) { return end > 0 ? detail::checked_mul(end, end - 1) / 2 : 0; };
    const auto rows_from = [&](Int first) { return up_to(detail::checked_add(first, row)) - up_to(first); };
    const Int lower = rows_from(shift) - rows_from(shift - col);
    return detail::on_device(device, meta({2, Upper ? all - lower : lower}, dtype.value_or(DType::Int64)));
  }
};

}  // namespace ops

namespace detail {

using FactoryOps =
    OpSet<ops::Empty, ops::Zeros, ops::Ones, ops::Full, ops::Rand, ops::Randn, ops::EmptyLike, ops::ZerosLike,
          ops::OnesLike, ops::FullLike, ops::RandLike, ops::RandnLike, ops::NewEmpty, ops::NewZeros, ops::NewOnes,
          ops::NewFull, ops::EmptyStrided, ops::NewEmptyStrided, ops::ScalarTensor, ops::Arange, ops::Linspace,
          ops::Eye, ops::Randint, ops::Randperm, ops::TriangleIndices<false>, ops::TriangleIndices<true>>;

}  // namespace detail
}  // namespace metafx
