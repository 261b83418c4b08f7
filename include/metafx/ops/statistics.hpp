#pragma once

// Ops that rank, count or search the elements of a tensor.

#include <metafx/ops/reduction.hpp>

namespace metafx::ops {

/// `torch.nansum`.
struct Nansum : Reduction {
  static constexpr auto name = "nansum";
  std::optional<Dims> dim{};
  bool keepdim = false;
  std::optional<DType> dtype{};
  static constexpr auto attributes =
      fields(Field{"dim", &Nansum::dim}, Field{"keepdim", &Nansum::keepdim}, Field{"dtype", &Nansum::dtype});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    return Sum{{}, dim, keepdim, dtype}.infer(self);
  }
};

/// `torch.trace`.
struct Trace : Reduction {
  static constexpr auto name = "trace";

  static constexpr MetaTensor infer(const MetaTensor& self) {
    detail::require_rank(self, 2, "input");
    detail::require_not_bool(self.dtype);
    return Sum{}.infer(self);
  }
};

/// `torch.count_nonzero`.
struct CountNonzero : Reduction {
  static constexpr auto name = "count_nonzero";
  static constexpr auto overloads = "dim_IntList";
  Dims dim{};
  static constexpr auto attributes = fields(Field{"dim", &CountNonzero::dim});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    return detail::reduced(self, dim, false, DType::Int64);
  }
};

/// `torch.aminmax`.
struct Aminmax : Reduction {
  static constexpr auto name = "aminmax";
  static constexpr GradientFlow gradient_flow{.outputs = 2};
  std::optional<Int> dim{};
  bool keepdim = false;
  static constexpr auto attributes = fields(Field{"dim", &Aminmax::dim}, Field{"keepdim", &Aminmax::keepdim});

  [[nodiscard]] constexpr std::array<MetaTensor, 2> infer(const MetaTensor& self) const {
    const MetaTensor extreme = detail::reduced_extreme(self, detail::as_dims(dim), keepdim, self.dtype);
    return {extreme, extreme};
  }
};

/// `torch.median` or, if `SkipsNan`, `torch.nanmedian` of a whole tensor.
template <bool SkipsNan>
struct OverallMedian : Reduction {
  static constexpr auto name = SkipsNan ? "nanmedian" : "median";

  static constexpr MetaTensor infer(const MetaTensor& self) {
    detail::require_not_bool(self.dtype);
    return self.new_empty({});
  }
};

/// The family of ops that pick one element along a dimension: values and indices.
struct OrderStatistic : Reduction {
  Int dim = -1;
  bool keepdim = false;
  std::optional<Int> k{};
  static constexpr auto attributes = fields(Field{"dim", &OrderStatistic::dim},
                                            Field{"keepdim", &OrderStatistic::keepdim}, Field{"k", &OrderStatistic::k});

  [[nodiscard]] constexpr std::array<MetaTensor, 2> infer(const MetaTensor& self) const {
    if (self.dim() > 0 || !k) detail::require_not_bool(self.dtype);
    require(k.value_or(1) >= 1 && k.value_or(1) <= detail::size_or_one(self, dim), "dimension ", dim, " of ", self,
            " has no element of rank ", k.value_or(1));
    return MinDim{{}, dim, keepdim}.infer(self);
  }
};

/// `torch.median` or, if `SkipsNan`, `torch.nanmedian` along a dimension.
template <bool SkipsNan>
struct MedianDim : OrderStatistic {
  static constexpr auto name = OverallMedian<SkipsNan>::name;
  static constexpr auto overloads = "dim";
};

/// `torch.kthvalue`.
struct Kthvalue : OrderStatistic {
  static constexpr auto name = "kthvalue";
};

/// `torch.mode`.
struct MostFrequent : OrderStatistic {
  static constexpr auto name = "mode";

  [[nodiscard]] constexpr std::array<MetaTensor, 2> infer(const MetaTensor& self) const {
    return MinDim{{}, dim, keepdim}.infer(self);
  }
};

/// `torch.cummin` or, if `Largest`, `torch.cummax`: values and indices.
template <bool Largest>
struct RunningExtreme : Reduction {
  static constexpr auto name = Largest ? "cummax" : "cummin";
  Int dim = 0;
  static constexpr auto attributes = fields(Field{"dim", &RunningExtreme::dim});

  [[nodiscard]] constexpr std::array<MetaTensor, 2> infer(const MetaTensor& self) const {
    return {Cumsum{{}, dim, self.dtype}.infer(self), self.new_empty(self.sizes, DType::Int64)};
  }
};

/// `torch.logcumsumexp`.
struct Logcumsumexp : Reduction {
  static constexpr auto name = "logcumsumexp";
  Int dim = 0;
  static constexpr auto attributes = fields(Field{"dim", &Logcumsumexp::dim});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    detail::require_inexact(self.dtype);
    return Cumsum{{}, dim}.infer(self);
  }
};

/// `torch.histc`.
struct Histc : Reduction {
  static constexpr auto name = "histc";
  static constexpr GradientFlow gradient_flow{.outputs = 0};
  Int bins = 100;
  Scalar min = 0;
  Scalar max = 0;
  static constexpr auto attributes =
      fields(Field{"bins", &Histc::bins}, Field{"min", &Histc::min}, Field{"max", &Histc::max});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    require(bins > 0, "needs at least one bin, not ", bins);
    return self.new_empty({bins});
  }
};

/// `torch.bincount`. It has a bin for each value up to the largest, which is taken to be below `minlength` or, without
/// that, below the number of elements.
struct Bincount : Reduction {
  static constexpr auto name = "bincount";
  static constexpr auto operands = "self weights?";
  static constexpr GradientFlow gradient_flow{.outputs = 0};
  Int minlength = 0;
  static constexpr auto attributes = fields(Field{"minlength", &Bincount::minlength});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& weights) const {
    require(self.dim() == 1 && !is_inexact(self.dtype) && self.dtype != DType::Bool, "needs a vector of integers, not ",
            self);
    const Dims bins{minlength != 0 ? minlength : self.numel()};
    if (!weights.defined() || self.numel() == 0) return self.new_empty(bins, DType::Int64);
    detail::require_sizes(weights, self.sizes, "the weights");
    return self.new_empty(bins, weights.dtype == DType::Float32 ? DType::Float32 : DType::Float64);
  }
  static constexpr bool is_upper_bound(const MetaTensor& self, const MetaTensor& /*weights*/) {
    return self.numel() > 0;
  }
};

/// `torch.bucketize` or, if `SequenceFirst`, `torch.searchsorted`.
template <bool SequenceFirst>
struct SortedSearch : Reduction {
  static constexpr auto name = SequenceFirst ? "searchsorted" : "bucketize";
  static constexpr auto overloads = "Tensor Scalar";
  static constexpr auto operands = "self sorted_sequence|boundaries sorter?";
  bool out_int32 = false;
  bool right = false;
  std::optional<FixedString> side{};
  static constexpr auto attributes = fields(Field{"out_int32", &SortedSearch::out_int32},
                                            Field{"right", &SortedSearch::right}, Field{"side", &SortedSearch::side});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& sequence,
                                           const MetaTensor& /*sorter*/) const {
    const bool is_batch = SequenceFirst && sequence.dim() > 1 && sequence.dim() == self.dim() &&
                          sequence.sizes.first(self.dim() - 1) == self.sizes.first(self.dim() - 1);
    require(sequence.dim() == 1 || is_batch, "cannot look up ", self, " in ", sequence);
    return sequence.new_empty(self.sizes, out_int32 ? DType::Int32 : DType::Int64);
  }
};

/// `torch.isin`.
struct Isin : Reduction {
  static constexpr auto name = "isin";
  static constexpr auto overloads = "Tensor_Tensor Tensor_Scalar";
  static constexpr auto operands = "elements test_elements|test_element";
  bool assume_unique = false;
  bool invert = false;
  static constexpr auto attributes =
      fields(Field{"assume_unique", &Isin::assume_unique}, Field{"invert", &Isin::invert});

  static constexpr MetaTensor infer(const MetaTensor& elements, const MetaTensor& test_elements) {
    detail::require_not_bool(elements.dtype);
    detail::require_not_bool(test_elements.dtype);
    return elements.new_empty(elements.sizes, DType::Bool);
  }
};

/// The family of kernels of `torch.unique`, as if no element were repeated: the values, their places and their counts.
struct UniqueKernel : Reduction {
  bool sorted = true;
  bool return_inverse = false;
  bool return_counts = false;
  std::optional<Int> dim{};
  static constexpr auto attributes =
      fields(Field{"sorted", &UniqueKernel::sorted}, Field{"return_inverse", &UniqueKernel::return_inverse},
             Field{"return_counts", &UniqueKernel::return_counts}, Field{"dim", &UniqueKernel::dim});

  [[nodiscard]] constexpr std::array<MetaTensor, 3> infer(const MetaTensor& self) const {
    const auto integers = [&](bool is_wanted, const Dims& sizes) {
      return self.new_empty(is_wanted ? sizes : Dims{0}, DType::Int64);
    };
    if (!dim)
      return {self.new_empty({self.numel()}), integers(return_inverse, self.sizes),
              integers(return_counts, {self.numel()})};
    const MetaTensor places = integers(true, {self.size(*dim)});
    return {self.new_empty(self.sizes), places, places};
  }

  static constexpr bool is_upper_bound(const MetaTensor& /*self*/) { return true; }
};

/// `torch.unique` of all elements.
struct Unique : UniqueKernel {
  static constexpr auto name = "_unique2";
};

/// `torch.unique` along a dimension.
struct UniqueDim : UniqueKernel {
  static constexpr auto name = "unique_dim";
};

/// `torch.unique_consecutive`.
struct UniqueConsecutive : UniqueKernel {
  static constexpr auto name = "unique_consecutive";

  [[nodiscard]] constexpr std::array<MetaTensor, 3> infer(const MetaTensor& self) const {
    UniqueKernel kernel = *this;
    if (self.dim() == 1 && dim == 0) kernel.dim.reset();
    return kernel.infer(self);
  }
};

/// The older kernel, without counts, that some derivatives call.
struct UniqueWithoutCounts : UniqueKernel {
  static constexpr auto name = "_unique";

  [[nodiscard]] constexpr std::array<MetaTensor, 2> infer(const MetaTensor& self) const {
    const std::array<MetaTensor, 3> results = UniqueKernel::infer(self);
    return {results[0], results[1]};
  }
};

}  // namespace metafx::ops

namespace metafx::detail {

using StatisticsOps =
    OpSet<ops::Nansum, ops::Trace, ops::CountNonzero, ops::Aminmax, ops::OverallMedian<false>, ops::OverallMedian<true>,
          ops::MedianDim<false>, ops::MedianDim<true>, ops::Kthvalue, ops::MostFrequent, ops::RunningExtreme<false>,
          ops::RunningExtreme<true>, ops::Logcumsumexp, ops::Histc, ops::Bincount, ops::Isin, ops::SortedSearch<false>,
          ops::SortedSearch<true>, ops::Unique, ops::UniqueDim, ops::UniqueConsecutive, ops::UniqueWithoutCounts>;

}  // namespace metafx::detail
