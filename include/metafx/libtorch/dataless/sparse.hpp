#pragma once

// Sparse gradients, as `Embedding(sparse=True)` has them.

#include <ATen/SparseTensorImpl.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/index_select.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <array>
#include <metafx/libtorch/aten/convert.hpp>
#include <metafx/libtorch/aten/hooks.hpp>
#include <string_view>

namespace metafx::detail {

// LibTorch's own sparse tensor, around indices and values without data. An entry may occur several times.
inline at::Tensor make_sparse(at::IntArrayRef sizes, const at::Tensor& indices, const at::Tensor& values) {
  const Untraced untraced;
  at::Tensor tensor =
      at::detail::make_tensor<at::SparseTensorImpl>(c10::DispatchKeySet(c10::DispatchKey::SparseCPU), values.dtype());
  auto& parts = static_cast<at::SparseTensorImpl&>(*tensor.unsafeGetTensorImpl());
  parts.raw_resize_(indices.size(0), values.dim() - 1, sizes);
  parts.set_indices_and_values_unsafe(indices, values);
  return tensor;
}

inline const at::SparseTensorImpl& parts_of(const at::Tensor& sparse) {
  return static_cast<const at::SparseTensorImpl&>(*sparse.unsafeGetTensorImpl());
}

// Runs the calls with which autograd makes and adds up a sparse gradient, as dense calls on its parts.
class SparseCall {
 public:
  // Replaces the call's arguments by its results, or returns false if it is about no sparse tensor.
  static bool run(const c10::OperatorHandle& op, c10::DispatchKeySet keys, bool makes_sparse, Stack& stack) {
    if (!keys.has(c10::DispatchKey::Sparse) && !makes_sparse) return false;
    const std::string_view name = short_name(op.schema());
    if (std::ranges::find(queries, name) != queries.end()) {
      const Untraced untraced;
      op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::SparseCPU), &stack);
      // Autograd takes a gradient over without a copy only if it is given the sole reference to each part.
      if (name == "_indices" || name == "_values") stack.back() = stack.back().toTensor().tensor_data();
      return true;
    }
    const std::size_t count = op.schema().arguments().size();
    at::Tensor result = SparseCall(op.schema(), torch::jit::last(stack, count)).result(name);
    if (!result.defined()) return false;
    torch::jit::drop(stack, count);
    stack.emplace_back(std::move(result));
    return true;
  }

 private:
  // Their kernels read no data.
  static constexpr auto queries = std::to_array<std::string_view>(
      {"_coalesced_", "_indices", "_nnz", "_values", "dense_dim", "is_coalesced", "sparse_dim"});

  SparseCall(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments)
      : schema_(&schema), arguments_(arguments) {}

  const c10::IValue& operator[](std::string_view name) const {
    return arguments_[to_index(schema_->argumentIndexWithName(name).value())];
  }

  [[nodiscard]] at::Tensor result(std::string_view name) const {
    const SparseCall& given = *this;
    if (name == "_sparse_coo_tensor_unsafe" || name == "_sparse_coo_tensor_with_dims_and_tensors") {
      return make_sparse(given["size"].toIntVector(), given["indices"].toTensor().tensor_data(),
                         given["values"].toTensor().tensor_data());
    }
    if (name == "_embedding_bag_backward") return given["sparse"].toBool() ? rows_of_bags() : at::Tensor();

    const bool is_known = name == "detach" || name == "clone" ||
                          ((name == "add" || name == "add_") && schema_->overload_name() == "Tensor");
    require<Error>(is_known, "only gradients may be sparse, and ", name, " was given a sparse tensor");
    const at::Tensor& self = given["self"].toTensor();
    if (name == "detach") return self.tensor_data();
    if (name == "clone")
      return make_sparse(self.sizes(), parts_of(self).indices().clone(), parts_of(self).values().clone());
    return name == "add_" ? add_to(self, given["other"].toTensor()) : sum(self, given["other"].toTensor());
  }

  // A row for each index. Which one makes no difference.
  [[nodiscard]] at::Tensor rows_of_bags() const {
    const at::Tensor& gradient = (*this)["grad"].toTensor();
    const at::Tensor& indices = (*this)["indices"].toTensor();
    return make_sparse({(*this)["num_weights"].toInt(), gradient.size(1)}, indices.reshape({1, -1}).to(at::kLong),
                       gradient.index_select(0, indices));
  }

  static at::Tensor sum(const at::Tensor& a, const at::Tensor& b) {
    if (a.is_sparse() != b.is_sparse()) return a.is_sparse() ? add_to(b.clone(), a) : add_to(a.clone(), b);
    return make_sparse(a.sizes(), at::cat({parts_of(a).indices(), parts_of(b).indices()}, 1),
                       at::cat({parts_of(a).values(), parts_of(b).values()}));
  }

  static at::Tensor add_to(const at::Tensor& self, const at::Tensor& sparse) {
    if (self.is_sparse()) {
      const at::Tensor total = sum(self, sparse);
      static_cast<at::SparseTensorImpl&>(*self.unsafeGetTensorImpl())
          .set_indices_and_values_unsafe(parts_of(total).indices(), parts_of(total).values());
      return self;
    }
    const at::Tensor rows = self.flatten(0, parts_of(sparse).sparse_dim() - 1);
    rows.index_add_(0, parts_of(sparse).indices().select(0, 0), parts_of(sparse).values());
    return self;
  }

  const c10::FunctionSchema* schema_;
  c10::ArrayRef<c10::IValue> arguments_;
};

}  // namespace metafx::detail
