#pragma once

// What the models of the kernels' time and scratch space share.

#include <cmath>
#include <cstddef>
#include <initializer_list>
#include <metafx/analysis/cost.hpp>
#include <metafx/device/device_model.hpp>
#include <metafx/support/text.hpp>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace metafx::detail {

// The name of an op, which its in-place form shares.
constexpr std::string_view kernel_name(const AnyOp& op) {
  std::string_view name = op.is_typed() ? info_of(op).name : "";
  if (name.ends_with('_')) name.remove_suffix(1);
  return name;
}

// One kernel on one device.
struct KernelCall {
  const AnyOp& op;
  MetaTensors operands;
  MetaTensors results;
  const AnyDevice& device;
  // Float32 matrix products may run in TF32.
  bool tf32 = false;

  // A saved graph brings its own results, and a damaged one may have too few.
  [[nodiscard]] const MetaTensor& result(std::size_t index) const {
    require(index < results.size(), kernel_name(op), " lacks its result ", index);
    return results[index];
  }
  [[nodiscard]] bool is_on_gpu() const { return device.kind == Device::CUDA; }
  [[nodiscard]] const KernelConstants& constants() const { return device.kernels; }
};

// Values by the names of kernels. That spares a model the headers of all the ops that it treats alike.
template <class T>
class KernelTable {
 public:
  // The names of one entry are separated by spaces.
  KernelTable(std::initializer_list<std::pair<std::string_view, T>> entries) {
    for (auto [names, value] : entries) {
      while (!names.empty()) by_name_.emplace(take_until(names, " "), value);
    }
  }

  // `T{}` for an op that is not listed.
  T operator[](const AnyOp& op) const {
    const auto found = by_name_.find(kernel_name(op));
    return found != by_name_.end() ? found->second : T{};
  }

  [[nodiscard]] const std::unordered_map<std::string_view, T>& entries() const { return by_name_; }

 private:
  std::unordered_map<std::string_view, T> by_name_;
};

constexpr double real(Count count) { return static_cast<double>(count); }

constexpr double stored_bytes(const MetaTensor& tensor) { return real(bytes_of({&tensor, 1})); }

// Those of all processors together.
inline double cycles_per_second(const AnyDevice& device) {
  return device.flops.float32 / flops_per_cycle(device.kind, device.compute_capability);
}

// The time of two things that run side by side. They hide each other well unless they are about equally long.
inline double overlapped(double first, double second) {
  const auto fourth_power = [](double seconds) { return seconds * seconds * seconds * seconds; };
  return std::sqrt(std::sqrt(fourth_power(first) + fourth_power(second)));
}

// BLAS takes a matrix whose rows or columns are dense and do not overlap.
constexpr bool suits_blas(const MetaTensor& matrix) {
  const auto is_dense_along = [&](Int inner, Int outer) {
    return (matrix.stride(inner) == 1 || matrix.size(inner) == 1) &&
           (matrix.stride(outer) >= matrix.size(inner) || matrix.size(outer) == 1);
  };
  return matrix.dim() < 2 || is_dense_along(-1, -2) || is_dense_along(-2, -1);
}

inline constexpr std::string_view plain_products = "mm bmm mv dot vdot _int_mm _scaled_mm";
inline constexpr std::string_view added_products = "addmm baddbmm addbmm addmv _addmm_activation";

inline bool runs_in_cublas(const AnyOp& op) {
  static const KernelTable<bool> products{{plain_products, true}, {added_products, true}};
  return op.work() == Work::Contraction && products[op];
}

// The two factors of one of those.
constexpr MetaTensors factors_of(const KernelCall& call) {
  return call.operands.subspan(kernel_name(call.op).find("add") != std::string_view::npos ? 1 : 0, 2);
}

}  // namespace metafx::detail
