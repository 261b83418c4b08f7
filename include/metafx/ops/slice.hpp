#pragma once

// Views of a part of a tensor, and their gradients.

#include <algorithm>
#include <metafx/ops/view.hpp>
#include <optional>
#include <vector>

namespace metafx {
namespace detail {

// The most tensors that one op may split a tensor into.
inline constexpr Int max_pieces = Int{1} << 20;

// For a `dim`, `start` and `length` that are known to be in range.
constexpr MetaTensor narrowed(const MetaTensor& self, Int dim, Int start, Int length) {
  MetaTensor view = self;
  view.sizes[dim] = length;
  view.storage_offset = checked_add(self.storage_offset, checked_mul(start, self.strides[dim]));
  return view;
}

constexpr std::vector<MetaTensor> split_into(const MetaTensor& self, Int dim, Int count, Int piece_size) {
  require(count <= max_pieces, count, " pieces are more than the limit of ", max_pieces);
  const Int at = wrap_dim(dim, self.dim());
  std::vector<MetaTensor> pieces;
  pieces.reserve(to_index(count));
  for (Int i = 0; i < count; ++i) {
    pieces.push_back(narrowed(self, at, i * piece_size, std::min(piece_size, self.sizes[at] - (i * piece_size))));
  }
  return pieces;
}

}  // namespace detail

namespace ops {

/// `self[..., start:end:step]`.
struct Slice : Aliasing {
  static constexpr auto name = "slice";
  static constexpr auto overloads = "Tensor";

  Int dim = 0;
  std::optional<Int> start{};
  std::optional<Int> end{};
  Int step = 1;
  static constexpr auto attributes = fields(Field{"dim", &Slice::dim}, Field{"start", &Slice::start},
                                            Field{"end", &Slice::end}, Field{"step", &Slice::step});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    require(step > 0, "the step must be positive, not ", step);
    const Int size = self.size(dim);
    const auto position = [&](Int index) { return std::clamp<Int>(index < 0 ? index + size : index, 0, size); };
    const Int first = position(start.value_or(0));
    const Int length = std::max<Int>(position(end.value_or(size)) - first, 0);
    const Int at = wrap_dim(dim, self.dim());
    MetaTensor view = detail::narrowed(self, at, first, detail::ceil_div(length, step));
    view.strides[at] = detail::checked_mul(view.strides[at], step);
    return view;
  }
};

/// `torch.narrow`.
struct Narrow : Aliasing {
  static constexpr auto name = "narrow";

  Int dim = 0;
  Int start = 0;
  Int length = 0;
  static constexpr auto attributes =
      fields(Field{"dim", &Narrow::dim}, Field{"start", &Narrow::start}, Field{"length", &Narrow::length});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    const Int size = self.size(dim);
    const Int first = start < 0 ? start + size : start;
    require(first >= 0 && length >= 0 && length <= size - first, length, " elements from ", start,
            " do not fit dimension ", dim, " of ", self);
    return detail::narrowed(self, wrap_dim(dim, self.dim()), first, length);
  }
};

/// `torch.select`.
struct Select : Aliasing {
  static constexpr auto name = "select";
  static constexpr auto overloads = "int";

  Int dim = 0;
  Int index = 0;
  static constexpr auto attributes = fields(Field{"dim", &Select::dim}, Field{"index", &Select::index});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    const Int size = self.size(dim);
    require(index >= -size && index < size, "index ", index, " is out of range for dimension ", dim, " of ", self);
    const Int at = wrap_dim(dim, self.dim());
    return Squeeze{{}, Dims{at}}.infer(detail::narrowed(self, at, index < 0 ? index + size : index, 1));
  }
};

/// `torch.split` into pieces of one size.
struct Split : Aliasing {
  static constexpr auto name = "split";
  static constexpr auto overloads = "Tensor";

  Int split_size = 1;
  Int dim = 0;
  static constexpr auto attributes = fields(Field{"split_size", &Split::split_size}, Field{"dim", &Split::dim});

  [[nodiscard]] constexpr std::vector<MetaTensor> infer(const MetaTensor& self) const {
    const Int size = self.size(dim);
    require(split_size > 0 || (split_size == 0 && size == 0), "cannot split ", self, " into pieces of ", split_size);
    return detail::split_into(self, dim, size == 0 ? 1 : detail::ceil_div(size, split_size), split_size);
  }
};

/// A split that autograd treats as new tensors.
struct UnsafeSplit : Split {
  static constexpr auto name = "unsafe_split";
};

/// `torch.split` into pieces of the given sizes.
struct SplitWithSizes : Aliasing {
  static constexpr auto name = "split_with_sizes";

  std::vector<Int> split_sizes{};
  Int dim = 0;
  static constexpr auto attributes =
      fields(Field{"split_sizes", &SplitWithSizes::split_sizes}, Field{"dim", &SplitWithSizes::dim});

  [[nodiscard]] constexpr std::vector<MetaTensor> infer(const MetaTensor& self) const {
    std::vector<MetaTensor> pieces;
    Int start = 0;
    for (const Int length : split_sizes) {
      pieces.push_back(Narrow{{}, dim, start, length}.infer(self));
      start += length;
    }
    require(start == self.size(dim), "the pieces add up to ", start, ", not to dimension ", dim, " of ", self);
    return pieces;
  }
};

/// `torch.chunk`.
struct Chunk : Aliasing {
  static constexpr auto name = "chunk";

  Int chunks = 1;
  Int dim = 0;
  static constexpr auto attributes = fields(Field{"chunks", &Chunk::chunks}, Field{"dim", &Chunk::dim});

  [[nodiscard]] constexpr std::vector<MetaTensor> infer(const MetaTensor& self) const {
    require(chunks > 0, "needs at least one chunk, not ", chunks);
    if (self.size(dim) == 0) return detail::split_into(self, dim, chunks, 0);
    return Split{{}, detail::ceil_div(self.size(dim), chunks), dim}.infer(self);
  }
};

/// `torch.unbind`.
struct Unbind : Aliasing {
  static constexpr auto name = "unbind";
  static constexpr auto overloads = "int";

  Int dim = 0;
  static constexpr auto attributes = fields(Field{"dim", &Unbind::dim});

  [[nodiscard]] constexpr std::vector<MetaTensor> infer(const MetaTensor& self) const {
    std::vector<MetaTensor> pieces = detail::split_into(self, dim, self.size(dim), 1);
    for (MetaTensor& piece : pieces) piece = Squeeze{{}, Dims{dim}}.infer(piece);
    return pieces;
  }
};

/// `Tensor.unfold`.
struct Unfold : Aliasing {
  static constexpr auto name = "unfold";

  Int dimension = 0;
  Int size = 1;
  Int step = 1;
  static constexpr auto attributes =
      fields(Field{"dimension", &Unfold::dimension}, Field{"size", &Unfold::size}, Field{"step", &Unfold::step});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& self) const {
    const Int length = detail::size_or_one(self, dimension);
    require(size >= 0 && size <= length && step > 0, "windows of ", size, " every ", step, " do not fit ", self);
    if (self.dim() == 0) return self.as_strided({size}, {1});
    const Int at = wrap_dim(dimension, self.dim());
    MetaTensor view = self.as_strided(self.sizes + Dims{size}, self.strides + Dims{self.strides[at]});
    view.sizes[at] = ((length - size) / step) + 1;
    view.strides[at] = detail::checked_mul(view.strides[at], step);
    return view;
  }
};

/// The family of kernels that scatter the gradient of a view into zeros with the sizes of its base.
struct ViewBackward {
  static constexpr auto operands = "grad_output";
  static constexpr Work work = Work::Copy;
};

/// The gradient of `slice`.
struct SliceBackward : ViewBackward {
  static constexpr auto name = "slice_backward";

  Dims input_sizes{};
  Int dim = 0;
  Int start = 0;
  Int end = 0;
  Int step = 1;
  static constexpr auto attributes = fields(Field{"input_sizes", &SliceBackward::input_sizes},
                                            Field{"dim", &SliceBackward::dim}, Field{"start", &SliceBackward::start},
                                            Field{"end", &SliceBackward::end}, Field{"step", &SliceBackward::step});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& grad_output) const {
    const MetaTensor gradient = grad_output.new_empty(input_sizes);
    detail::require_expandable(grad_output, Slice{{}, dim, start, end, step}.infer(gradient).sizes, "the gradient");
    return gradient;
  }
};

/// The gradient of `select`.
struct SelectBackward : ViewBackward {
  static constexpr auto name = "select_backward";

  Dims input_sizes{};
  Int dim = 0;
  Int index = 0;
  static constexpr auto attributes = fields(Field{"input_sizes", &SelectBackward::input_sizes},
                                            Field{"dim", &SelectBackward::dim}, Field{"index", &SelectBackward::index});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& grad_output) const {
    const MetaTensor gradient = grad_output.new_empty(input_sizes);
    detail::require_expandable(grad_output, Select{{}, dim, index}.infer(gradient).sizes, "the gradient");
    return gradient;
  }
};

/// The gradient of `unfold`.
struct UnfoldBackward : ViewBackward {
  static constexpr auto name = "unfold_backward";
  static constexpr auto operands = "grad_in";

  Dims input_sizes{};
  Int dim = 0;
  Int size = 1;
  Int step = 1;
  static constexpr auto attributes =
      fields(Field{"input_sizes", &UnfoldBackward::input_sizes}, Field{"dim", &UnfoldBackward::dim},
             Field{"size", &UnfoldBackward::size}, Field{"step", &UnfoldBackward::step});

  [[nodiscard]] constexpr MetaTensor infer(const MetaTensor& grad_in) const { return grad_in.new_empty(input_sizes); }
};

}  // namespace ops

namespace detail {

using SliceOps =
    OpSet<ops::Slice, ops::Narrow, ops::Select, ops::Split, ops::UnsafeSplit, ops::SplitWithSizes, ops::Chunk,
          ops::Unbind, ops::Unfold, ops::SliceBackward, ops::SelectBackward, ops::UnfoldBackward>;

}  // namespace detail
}  // namespace metafx
