#pragma once

// Ops that change some elements of a tensor, which an index or a mask picks.

#include <metafx/ops/copy.hpp>
#include <metafx/ops/gather.hpp>

namespace metafx::ops {

/// The settings of ops that combine what they write with what is there.
struct ReducingScatter {
  static constexpr Work work = Work::Reduction;
  Int dim = 0;
  FixedString reduce = "sum";
  bool include_self = true;
  static constexpr auto attributes =
      fields(Field{"dim", &ReducingScatter::dim}, Field{"reduce", &ReducingScatter::reduce},
             Field{"include_self", &ReducingScatter::include_self});
};

/// `torch.scatter_reduce`.
struct ScatterReduce : ReducingScatter {
  static constexpr auto name = "scatter_reduce";
  static constexpr auto overloads = "two";
  static constexpr auto operands = ScatterAdd::operands;

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& index,
                                           const MetaTensor& src) const {
    return ScatterAdd{dim}.infer(self, index, src);
  }
};

/// `torch.index_reduce`.
struct IndexReduce : ReducingScatter {
  static constexpr auto name = "index_reduce";
  static constexpr auto operands = IndexAdd::operands;

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& index,
                                           const MetaTensor& source) const {
    return IndexAdd{dim}.infer(self, index, source);
  }
};

/// `torch.index_copy`.
struct IndexCopy {
  static constexpr auto name = "index_copy";
  static constexpr auto operands = IndexAdd::operands;
  static constexpr Work work = Work::Copy;
  Int dim = 0;
  static constexpr auto attributes = fields(Field{"dim", &IndexCopy::dim});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& index,
                                           const MetaTensor& source) const {
    detail::require_same_dtype(self, source);
    detail::require_index_dtype(index);
    require(source.numel() == index.numel() || (self.dim() > 0 && source.dim() > 0), source,
            " does not match the index ", index);
    return self.dim() == 0 || source.dim() == 0 ? self.new_empty(self.sizes) : IndexAdd{dim}.infer(self, index, source);
  }
};

/// `Tensor.index_fill_`.
struct IndexFillInto : Overwriting {
  static constexpr auto name = "index_fill_";
  static constexpr auto overloads = "int_Scalar int_Tensor";
  static constexpr auto operands = "self index value";
  Int dim = 0;
  static constexpr auto attributes = fields(Field{"dim", &IndexFillInto::dim});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& index,
                                           const MetaTensor& value) const {
    static_cast<void>(wrap_dim(dim, self.dim()));
    require(index.dtype == DType::Int64 && index.dim() <= 1, "the index must be a vector of int64, not ", index);
    detail::require_rank(value, 0, "the value");
    return self;
  }
};

/// `Tensor.masked_scatter_`.
struct MaskedScatterInto : Overwriting {
  static constexpr auto name = "masked_scatter_";
  static constexpr auto operands = "self mask source";
  static constexpr Work work = Work::Copy;

  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& mask, const MetaTensor& source) {
    require(mask.dtype == DType::Bool, "the mask must be bool, not ", mask);
    detail::require_expandable(mask, self.sizes, "the mask");
    detail::require_same_dtype(self, source);
    detail::require_writable(self);
    return self;
  }
};

/// The gradient of `masked_scatter` for its source.
struct MaskedScatterBackward {
  static constexpr auto name = "masked_scatter_backward";
  static constexpr auto operands = "grad_output mask";
  static constexpr Work work = Work::Copy;
  Dims sizes{};
  static constexpr auto attributes = fields(Field{"sizes", &MaskedScatterBackward::sizes});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& grad_output, const MetaTensor& /*mask*/) const {
    return grad_output.new_empty(sizes);
  }
};

/// `Tensor.put_`.
struct PutInto : Overwriting {
  static constexpr auto name = "put_";
  static constexpr auto operands = "self index source";
  static constexpr Work work = Work::Copy;
  bool accumulate = false;
  static constexpr auto attributes = fields(Field{"accumulate", &PutInto::accumulate});

  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& index, const MetaTensor& source) {
    require(index.numel() == source.numel(), index, " and ", source, " must have as many elements");
    detail::require_same_dtype(self, source);
    detail::require_writable(self);
    return self;
  }
};

/// The kernel that gives the rows that `embedding` reads a largest norm.
struct EmbeddingRenorm : Overwriting {
  static constexpr auto name = "embedding_renorm_";
  static constexpr auto operands = "self indices";
  static constexpr Work work = Work::Reduction;
  double max_norm = 1;
  double norm_type = 2;
  static constexpr auto attributes =
      fields(Field{"max_norm", &EmbeddingRenorm::max_norm}, Field{"norm_type", &EmbeddingRenorm::norm_type});

  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& indices) {
    static_cast<void>(Embedding::infer(self, indices));
    return self;
  }
};

}  // namespace metafx::ops

namespace metafx::detail {

using ScatterOps = WithInPlace<ops::ScatterReduce, ops::IndexReduce, ops::IndexCopy>::With<
    ops::IndexFillInto, ops::MaskedScatterInto, ops::MaskedScatterBackward, ops::PutInto, ops::EmbeddingRenorm>;

}  // namespace metafx::detail
