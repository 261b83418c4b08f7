#pragma once

// `self[indices]` and `self[indices] = values`, with tensors of indices or masks.

#include <algorithm>
#include <metafx/ops/reshape.hpp>
#include <vector>

namespace metafx {
namespace detail {

constexpr bool is_mask(const MetaTensor& index) { return index.dtype == DType::Bool || index.dtype == DType::UInt8; }

// One index tensor per indexed dimension, all broadcast to one shape. A mask stands for an index per dimension
// that it covers, as long as the mask could make it.
class IndexPlan {
 public:
  constexpr IndexPlan(const MetaTensor& self, MetaTensors indices) : self_(self) {
    Int most_selected = 0;
    for (const MetaTensor& index : indices) {
      if (is_mask(index)) {
        most_selected = std::max(most_selected, index.numel());
      } else if (index.defined()) {
        require_index_dtype(index);
        shape_ = broadcast_sizes(shape_, index.sizes);
      }
    }
    // A mask must select as many elements as the other indices have, unless those broadcast.
    if (!shape_.empty() && shape_.back() != 1) most_selected = shape_.back();

    Int dim = 0;
    for (const MetaTensor& index : indices)
      dim = is_mask(index) ? add_mask(dim, index, most_selected) : add_index(dim, index);
    require(!dims_.empty(), "needs at least one tensor of indices");
  }

  // The result is laid out as if by a pointwise kernel over the source and the indices.
  [[nodiscard]] constexpr MetaTensor result() const {
    const bool adjacent = dims_.back() - dims_[0] + 1 == dims_.size();
    const Int before = adjacent ? dims_[0] : 0;
    MetaTensor rest = self_;
    for (Int i = dims_.size() - 1; i >= 0; --i) {
      require(rest.sizes[dims_[i]] > 0 || shape_.contains(0), "cannot index an empty dimension of ", self_);
      rest.sizes.erase(dims_[i]);
      rest.strides.erase(dims_[i]);
    }
    const Int after = rest.dim() - before;
    std::vector operands{
        rest.as_strided(rest.sizes.first(before) + shape_ + rest.sizes.last(after),
                        rest.strides.first(before) + Dims::filled(shape_.size(), 0) + rest.strides.last(after))};
    const Dims index_sizes = Dims::filled(before, 1) + shape_ + Dims::filled(after, 1);
    for (const MetaTensor& index : indices_) {
      operands.push_back(reshaped(ops::Expand{{}, shape_}.infer(cast(index, DType::Int64)), index_sizes));
    }
    InlineVector<const MetaTensor*, max_rank + 1> references;
    for (const MetaTensor& operand : operands) references.push_back(&operand);
    return elementwise_of(self_.dtype, references);
  }

 private:
  constexpr Int add_index(Int dim, const MetaTensor& index) {
    require(dim < self_.dim(), "too many indices for ", self_);
    if (index.defined()) {
      dims_.push_back(dim);
      indices_.push_back(index);
    }
    return dim + 1;
  }

  constexpr Int add_mask(Int dim, const MetaTensor& mask, Int selected) {
    shape_ = broadcast_sizes(shape_, {selected});
    for (const Int size : mask.sizes) {
      require(dim < self_.dim() && self_.sizes[dim] == size, "the mask ", mask, " does not match ", self_);
      dim = add_index(dim, mask.new_empty({selected}, DType::Int64));
    }
    return dim;
  }

  MetaTensor self_;
  Dims shape_;
  Dims dims_;
  std::vector<MetaTensor> indices_;
};

}  // namespace detail

namespace ops {

/// `self[indices]`. An absent index keeps its dimension, and a mask is taken to select everything.
struct Index {
  static constexpr auto name = "index";
  static constexpr auto overloads = "Tensor";
  static constexpr auto operands = "self indices?[]";
  static constexpr Work work = Work::Gather;

  static constexpr MetaTensor infer(const MetaTensor& self, MetaTensors indices) {
    return detail::IndexPlan(self, indices).result();
  }

  static constexpr bool is_upper_bound(const MetaTensor& /*self*/, MetaTensors indices) {
    return std::ranges::any_of(indices, detail::is_mask);
  }
};

/// A copy of `self` after `self[indices] = values`, or `+=` if `accumulate`.
struct IndexPut {
  static constexpr auto name = "index_put";
  static constexpr auto operands = "self indices?[] values";
  static constexpr Work work = Work::Copy;
  static constexpr bool writes_to_expanded = true;

  bool accumulate = false;
  static constexpr auto attributes = fields(Field{"accumulate", &IndexPut::accumulate});

  static constexpr MetaTensor infer(const MetaTensor& self, MetaTensors indices, const MetaTensor& values) {
    const Dims target = Index::infer(self, indices).sizes;
    // With a mask, the number of values depends on its data.
    if (!Index::is_upper_bound(self, indices)) {
      detail::require_expandable(values, target, "values");
      detail::require_same_dtype(self, values);
    }
    return empty_like(self);
  }
};

/// The kernel under `index_put_`, which the gradient of `index` also calls.
struct IndexPutImpl {
  static constexpr auto name = "_index_put_impl_";
  static constexpr auto operands = "self indices?[] values";
  static constexpr Work work = Work::Copy;

  bool accumulate = false;
  bool unsafe = false;
  static constexpr auto attributes =
      fields(Field{"accumulate", &IndexPutImpl::accumulate}, Field{"unsafe", &IndexPutImpl::unsafe});

  static constexpr Effects effects() { return {.writes = 1, .may_alias = true}; }

  static constexpr MetaTensor infer(const MetaTensor& self, MetaTensors indices, const MetaTensor& values) {
    static_cast<void>(IndexPut::infer(self, indices, values));
    return self;
  }
};

/// `torch.nonzero`, as if no element were zero.
struct Nonzero {
  static constexpr auto name = "nonzero";
  static constexpr auto operands = "self";
  static constexpr Work work = Work::Reduction;

  static constexpr MetaTensor infer(const MetaTensor& self) {
    return T::infer(self.new_empty({self.dim(), self.numel()}, DType::Int64));
  }

  static constexpr bool is_upper_bound(const MetaTensor& /*self*/) { return true; }
};

/// `torch.masked_select`, as if the mask selected everything.
struct MaskedSelect {
  static constexpr auto name = "masked_select";
  static constexpr auto operands = "self mask";
  static constexpr Work work = Work::Copy;

  static constexpr MetaTensor infer(const MetaTensor& self, const MetaTensor& mask) {
    require(mask.dtype == DType::Bool, "the mask must be bool, not ", mask);
    return self.new_empty({numel(broadcast_sizes(self.sizes, mask.sizes))});
  }

  static constexpr bool is_upper_bound(const MetaTensor& /*self*/, const MetaTensor& /*mask*/) { return true; }
};

/// `torch.nonzero_static`.
struct NonzeroStatic {
  static constexpr auto name = "nonzero_static";
  static constexpr auto operands = "self";
  static constexpr Work work = Work::Reduction;
  Int size = 0;
  Int fill_value = -1;
  static constexpr auto attributes =
      fields(Field{"size", &NonzeroStatic::size}, Field{"fill_value", &NonzeroStatic::fill_value});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    return self.new_empty({size, self.dim()}, DType::Int64);
  }
};

}  // namespace ops

namespace detail {

using IndexingOps = WithInPlace<ops::IndexPut>::With<ops::Index, ops::IndexPutImpl, ops::Nonzero, ops::NonzeroStatic,
                                                     ops::MaskedSelect>;

}  // namespace detail
}  // namespace metafx
