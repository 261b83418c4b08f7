#pragma once

#include <algorithm>
#include <cstdint>
#include <metafx/meta/device.hpp>
#include <metafx/meta/dims.hpp>
#include <metafx/meta/dtype.hpp>
#include <metafx/meta/scalar.hpp>
#include <metafx/meta/strides.hpp>
#include <optional>
#include <ostream>
#include <span>

namespace metafx {

/// Identifies a block of memory within one graph. Tensors with the same id alias each other.
enum class StorageId : std::uint32_t {
  New = 0,  ///< Not yet placed in a graph. In a rule's result: memory that the op allocates.
};

/// All that a tensor is except its data. The default one is undefined, and stands for an absent argument.
struct MetaTensor {
  Dims sizes{};
  /// In elements, as in PyTorch.
  Dims strides{};
  /// The elements of the storage before the tensor's first.
  Int storage_offset = 0;
  /// The size of the whole storage, which a view keeps alive.
  Int storage_bytes = 0;
  /// A new result has `StorageId::New`, and a view has the id of its operand.
  StorageId storage = StorageId::New;
  DType dtype = DType::Undefined;
  Device device = Device::CPU;
  bool requires_grad = false;
  /// Set where a plain number stands for a tensor, as in `x * 2`: it promotes more weakly.
  std::optional<Scalar> number{};

  /// False for the default tensor, which stands for an absent argument.
  [[nodiscard]] constexpr bool defined() const { return dtype != DType::Undefined; }
  [[nodiscard]] constexpr Int dim() const { return sizes.size(); }
  [[nodiscard]] constexpr Int numel() const { return metafx::numel(sizes); }
  /// The bytes of the elements, whatever the strides.
  [[nodiscard]] constexpr Int nbytes() const { return detail::checked_mul(numel(), itemsize(dtype)); }

  /// The size of dimension `index`, which counts from the end if negative.
  [[nodiscard]] constexpr Int size(Int index) const { return sizes[position_of(index)]; }
  /// The stride of dimension `index`, which counts from the end if negative.
  [[nodiscard]] constexpr Int stride(Int index) const { return strides[position_of(index)]; }

  /// The bytes from the start of the storage to the end of the last element.
  [[nodiscard]] constexpr Int extent_bytes() const {
    if (sizes.contains(0)) return 0;
    Int last = storage_offset;
    for (Int d = 0; d < dim(); ++d) last = detail::checked_add(last, detail::checked_mul(sizes[d] - 1, strides[d]));
    return detail::checked_mul(detail::checked_add(last, 1), itemsize(dtype));
  }

  [[nodiscard]] constexpr bool is_contiguous(MemoryFormat format = MemoryFormat::Contiguous) const {
    if (format == MemoryFormat::ChannelsLast || format == MemoryFormat::ChannelsLast3d) {
      const Dims order = detail::order_of(format);
      return dim() == order.size() && detail::is_dense_in_order(sizes, strides, order);
    }
    Int step = 1;
    for (Int d = dim() - 1; d >= 0; --d) {
      if (sizes[d] != 1 && strides[d] != step) return sizes.contains(0);
      step *= sizes[d];
    }
    return true;
  }

  /// Whether some permutation of the dimensions is contiguous.
  [[nodiscard]] constexpr bool is_non_overlapping_and_dense() const {
    if (is_contiguous()) return true;
    const Dims order =
        detail::result_order(dim(), [&](Int inner, Int outer) { return strides[inner] > strides[outer] ? 1 : -1; });
    return detail::is_dense_in_order(sizes, strides, order);
  }

  /// The format that kernels give their result for this input.
  [[nodiscard]] constexpr MemoryFormat suggest_memory_format() const {
    const auto format = dim() == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d;
    return detail::rises_in_order(sizes, strides, detail::order_of(format)) ? format : MemoryFormat::Contiguous;
  }

  /// The same tensor, as one that needs a gradient: `meta({8, 512}).with_grad()`.
  [[nodiscard]] constexpr MetaTensor with_grad(bool needed = true) const {
    require<Error>(!needed || is_inexact(dtype), "a tensor of dtype ", dtype, " cannot have a gradient");
    MetaTensor tensor = *this;
    tensor.requires_grad = needed;
    return tensor;
  }

  /// A view of the same storage.
  [[nodiscard]] constexpr MetaTensor as_strided(const Dims& new_sizes, const Dims& new_strides) const {
    MetaTensor view = *this;
    view.sizes = new_sizes;
    view.strides = new_strides;
    return view;
  }

  /// A new tensor of this dtype on this device.
  [[nodiscard]] constexpr MetaTensor new_empty(const Dims& new_sizes,
                                               MemoryFormat format = MemoryFormat::Contiguous) const {
    return new_empty(new_sizes, dtype, format);
  }
  /// A new tensor on this device.
  [[nodiscard, gnu::noinline]] constexpr MetaTensor new_empty(const Dims& new_sizes, DType new_dtype,
                                                              MemoryFormat format = MemoryFormat::Contiguous) const {
    if (format != MemoryFormat::Contiguous)
      return new_empty_strided(new_sizes, detail::dense_strides(new_sizes, format), new_dtype);
    return new_contiguous(new_sizes, new_dtype);
  }
  /// A new tensor on this device, with a storage just large enough.
  [[nodiscard]] constexpr MetaTensor new_empty_strided(const Dims& new_sizes, const Dims& new_strides,
                                                       DType new_dtype) const {
    MetaTensor result{.sizes = new_sizes, .strides = new_strides, .dtype = new_dtype, .device = device};
    result.check_geometry();
    result.storage_bytes = result.extent_bytes();
    return result;
  }

  /// Throws unless sizes, strides and offset could belong to a tensor.
  constexpr void check_geometry() const {
    require(sizes.size() == strides.size(), "sizes ", sizes, " and strides ", strides, " differ in length");
    require(storage_offset >= 0, "the storage offset ", storage_offset, " is negative");
    Int elements = 1;
    for (Int d = 0; d < dim(); ++d) {
      require(sizes[d] >= 0, "sizes ", sizes, " have a negative entry");
      require(strides[d] >= 0, "strides ", strides, " have a negative entry");
      elements = detail::checked_mul(elements, std::max<Int>(sizes[d], 1));
    }
  }

  friend constexpr bool operator==(const MetaTensor&, const MetaTensor&) = default;

  /// Prints `float32[4, 1000]`.
  friend std::ostream& operator<<(std::ostream& out, const MetaTensor& tensor) {
    if (!tensor.defined()) return out << "none";
    return out << tensor.dtype << tensor.sizes;
  }

 private:
  // Most results are made here, so it checks the sizes and finds strides and bytes in one pass.
  [[nodiscard]] constexpr MetaTensor new_contiguous(const Dims& new_sizes, DType new_dtype) const {
    MetaTensor result = *this;
    result.sizes = result.strides = new_sizes;
    Int step = 1;
    bool is_empty = false;
    for (Int d = new_sizes.size() - 1; d >= 0; --d) {
      require(new_sizes[d] >= 0, "sizes ", new_sizes, " have a negative entry");
      is_empty = is_empty || new_sizes[d] == 0;
      result.strides[d] = std::exchange(step, detail::checked_mul(step, std::max<Int>(new_sizes[d], 1)));
    }
    result.storage_offset = 0;
    result.storage_bytes = is_empty ? 0 : detail::checked_mul(step, itemsize(new_dtype));
    result.storage = StorageId::New;
    result.dtype = new_dtype;
    result.requires_grad = false;
    result.number = std::optional<Scalar>();
    return result;
  }

  [[nodiscard]] constexpr Int position_of(Int index) const {
    if (index >= -dim() && index < dim()) return index < 0 ? index + dim() : index;
    require(dim() > 0, "a 0-dim tensor has no dimension ", index);
    return wrap_dim(index, dim());
  }
};

/// The operands of a list argument, or of a whole call.
using MetaTensors = std::span<const MetaTensor>;

/// A new tensor: `meta({32, 3, 224, 224})`, `meta({4, 2048}, DType::Int64)`.
constexpr MetaTensor meta(const Dims& sizes, DType dtype = DType::Float32,
                          MemoryFormat format = MemoryFormat::Contiguous) {
  return MetaTensor{}.new_empty(sizes, dtype, format);
}

/// A plain number in the place of a tensor. That is how a rule is given the 2 of `x * 2`.
constexpr MetaTensor wrapped_number(Scalar value) { return {.dtype = value.dtype(), .number = value}; }

/// A new tensor with the sizes of `self`, laid out as `torch.empty_like` would.
constexpr MetaTensor empty_like(const MetaTensor& self, DType dtype, MemoryFormat format = MemoryFormat::Preserve) {
  if (format != MemoryFormat::Preserve) return self.new_empty(self.sizes, dtype, format);
  if (self.is_non_overlapping_and_dense()) return self.new_empty_strided(self.sizes, self.strides, dtype);
  const Dims order = detail::result_order(self.dim(), [&](Int inner, Int outer) {
    return detail::compare_placement(self.sizes, self.strides, inner, outer);
  });
  return self.new_empty_strided(self.sizes, detail::strides_in_order(self.sizes, order), dtype);
}

/// A new tensor with the sizes and dtype of `self`.
constexpr MetaTensor empty_like(const MetaTensor& self, MemoryFormat format = MemoryFormat::Preserve) {
  return empty_like(self, self.dtype, format);
}

/// `self` if it is contiguous in `format`, and otherwise a copy that is.
constexpr MetaTensor contiguous(const MetaTensor& self, MemoryFormat format = MemoryFormat::Contiguous) {
  return self.is_contiguous(format) ? self : empty_like(self, format);
}

/// `self` if it has `dtype`, and otherwise a copy that has.
constexpr MetaTensor cast(const MetaTensor& self, DType dtype) {
  return self.dtype == dtype ? self : empty_like(self, dtype);
}

}  // namespace metafx
