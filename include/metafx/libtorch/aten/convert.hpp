#pragma once

// Between LibTorch's small types and ours.

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <metafx/libtorch/aten/version_check.hpp>
#include <metafx/meta/meta_tensor.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace metafx {
namespace detail {

using Tensors = std::vector<at::Tensor>;

// In the order of DType.
inline constexpr std::array scalar_types{at::ScalarType::Undefined,
                                         at::kBool,
                                         at::kByte,
                                         at::kChar,
                                         at::kShort,
                                         at::kInt,
                                         at::kLong,
                                         at::kHalf,
                                         at::kBFloat16,
                                         at::kFloat,
                                         at::kDouble,
                                         at::kComplexHalf,
                                         at::kComplexFloat,
                                         at::kComplexDouble,
                                         at::kUInt16,
                                         at::kUInt32,
                                         at::kUInt64,
                                         at::kFloat8_e4m3fn,
                                         at::kFloat8_e5m2,
                                         at::kFloat8_e4m3fnuz,
                                         at::kFloat8_e5m2fnuz,
                                         at::kFloat8_e8m0fnu};
static_assert(scalar_types.size() == dtype_facts.size());

static_assert(static_cast<int>(MemoryFormat::Preserve) == static_cast<int>(at::MemoryFormat::Preserve) &&
              static_cast<int>(MemoryFormat::ChannelsLast) == static_cast<int>(at::MemoryFormat::ChannelsLast) &&
              static_cast<int>(MemoryFormat::ChannelsLast3d) == static_cast<int>(at::MemoryFormat::ChannelsLast3d));

inline at::IntArrayRef to_aten(const Dims& dims) { return {dims.begin(), dims.end()}; }

inline at::Scalar to_aten(Scalar number) {
  if (number.is_complex()) return c10::complex<double>(number.to_double(), number.imaginary());
  if (number.is_floating_point()) return number.to_double();
  return number.dtype() == DType::Bool ? at::Scalar(number.to_int() != 0) : at::Scalar(number.to_int());
}

inline Scalar scalar_of(const at::Scalar& number) {
  if (number.isComplex()) return Scalar::complex(number.toComplexDouble().real(), number.toComplexDouble().imag());
  if (number.isFloatingPoint()) return number.toDouble();
  return number.isBoolean() ? Scalar(number.toBool()) : Scalar(number.toLong());
}

inline bool is_wrapped_number(const at::Tensor& tensor) { return tensor.unsafeGetTensorImpl()->is_wrapped_number(); }

// Reads the memory itself: item() would go through the dispatcher, and so through a trace.
inline Scalar unwrap_number(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kDouble: return *tensor.const_data_ptr<double>();
    case at::kComplexDouble: return scalar_of(*tensor.const_data_ptr<c10::complex<double>>());
    case at::kLong: return *tensor.const_data_ptr<std::int64_t>();
    case at::kBool: return *tensor.const_data_ptr<bool>();
    default: fail(tensor.scalar_type(), " numbers as arguments are not supported");
  }
}

// It is dense, and neither wraps other tensors nor is a number.
inline bool has_plain_storage(const at::Tensor& tensor) {
  return tensor.defined() && tensor.has_storage() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
         !tensor.key_set().has(c10::DispatchKey::Python) && !is_wrapped_number(tensor);
}

// Tensor::is_alias_of looks at the data, which a traced tensor does not have.
inline bool shares_storage(const at::Tensor& a, const at::Tensor& b) {
  return a.storage().unsafeGetStorageImpl() == b.storage().unsafeGetStorageImpl();
}

// LibTorch's message without its advice and backtrace.
inline std::string first_line_of(const c10::Error& error) {
  const std::string_view text = error.what_without_backtrace();
  return std::string(text.substr(0, text.find('\n')));
}

}  // namespace detail

/// LibTorch's name for `dtype`.
inline at::ScalarType to_scalar_type(DType dtype) { return detail::scalar_types[static_cast<std::size_t>(dtype)]; }

/// Our name for `type`. Quantized and sub-byte types throw.
inline DType to_dtype(at::ScalarType type) {
  const auto* found = std::ranges::find(detail::scalar_types, type);
  require<Error>(found != detail::scalar_types.end(), "tensors of dtype ", type, " are not supported");
  return static_cast<DType>(found - detail::scalar_types.begin());
}

/// The metadata of a LibTorch tensor. Its storage id is `StorageId::New`.
inline MetaTensor meta_of(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  require<Error>(tensor.layout() == at::kStrided && !tensor.is_nested(),
                 "only dense tensors are supported, not sparse or nested ones");
  MetaTensor meta{.storage_offset = tensor.storage_offset(),
                  .storage_bytes = static_cast<Int>(tensor.storage().nbytes()),
                  .dtype = to_dtype(tensor.scalar_type()),
                  .device = tensor.is_cuda() ? Device::CUDA : Device::CPU,
                  .requires_grad = tensor.requires_grad()};
  for (const Int size : tensor.sizes()) meta.sizes.push_back(size);
  for (const Int stride : tensor.strides()) meta.strides.push_back(stride);
  return meta;
}

}  // namespace metafx
