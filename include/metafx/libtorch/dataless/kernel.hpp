#pragma once

// Stands in for a CPU kernel: it makes the results that the kernel would, without data.

#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <metafx/libtorch/aten/bind_call.hpp>
#include <metafx/libtorch/dataless/tensor.hpp>
#include <metafx/ops/cuda.hpp>
#include <metafx/ops/fused_layers.hpp>
#include <metafx/ops/zero_tensor.hpp>
#include <span>
#include <utility>
#include <vector>

namespace metafx::detail {

// In these metadata a storage id is one more than the position of its operand.
inline std::vector<MetaTensor> positional_metadata(std::span<const CallOperand> operands, Device device = Device::CPU) {
  std::vector<MetaTensor> metas;
  metas.reserve(operands.size());
  for (const CallOperand& operand : operands) {
    MetaTensor& meta = metas.emplace_back(operand.number ? wrapped_number(*operand.number) : meta_of(operand.tensor));
    if (!operand.tensor.defined()) continue;
    meta.storage = static_cast<StorageId>(metas.size());
    meta.device = device;
  }
  return metas;
}

inline void resize_dataless(const at::Tensor& tensor, const MetaTensor& meta, const std::shared_ptr<Ledger>& ledger) {
  const MetaTensor before = meta_of(tensor);
  if (meta.extent_bytes() > before.storage_bytes) dataless_storage(tensor)->reallocate(meta.extent_bytes(), ledger);
  if (!same_geometry(meta, before)) set_geometry(tensor, meta);
}

inline bool returns_written_argument(const c10::FunctionSchema& schema) {
  if (schema.returns().empty()) return false;
  const c10::AliasInfo* alias = schema.returns()[0].alias_info();
  return alias != nullptr && alias->isWrite();
}

// The rules take the default dtype for float32. A result that has that from no operand or argument has the default.
inline void follow_default_dtype(const BoundCall& call, std::vector<MetaTensor>& results) {
  const DType usual = to_dtype(c10::get_default_dtype_as_scalartype());
  const auto is_floating = [](const CallOperand& operand) {
    return operand.tensor.defined() && is_inexact(to_dtype(operand.tensor.scalar_type()));
  };
  if (usual == default_dtype || std::ranges::any_of(call.operands, is_floating)) return;
  const Opaque spelled = call.op.spelled(call.operands.size());
  if (std::get_if<DType>(spelled.find("dtype")) != nullptr) return;
  for (MetaTensor& result : results) {
    if (result.dtype == default_dtype) result = result.new_empty_strided(result.sizes, result.strides, usual);
  }
}

// The boxed results of a typed op, from its own rule.
inline Stack results_by_rule(const c10::FunctionSchema& schema, const BoundCall& call, Device device,
                             const std::shared_ptr<Ledger>& ledger) {
  std::vector<MetaTensor> metas;
  call.op.infer(positional_metadata(call.operands, device), metas);
  follow_default_dtype(call, metas);
  // The kernel asks the thread whether to make its workspace.
  if (call.op.is<ops::LstmLayer>() && !at::GradMode::is_enabled()) metas.back() = {};
  const auto materialize = [&](const MetaTensor& meta) -> at::Tensor {
    if (!meta.defined()) return {};
    if (meta.storage == StorageId::New) {
      const auto lazy =
          call.op.is<ops::ZeroTensor>() ? c10::DispatchKeySet(c10::DispatchKey::ZeroTensor) : c10::DispatchKeySet();
      return make_dataless(meta, make_storage(std::max(meta.storage_bytes, meta.extent_bytes()), ledger), lazy);
    }
    const at::Tensor& base = call.operands.at(static_cast<std::size_t>(meta.storage) - 1).tensor;
    return make_view(meta, base);
  };

  if (!schema.returns().empty() && is_tensor_list_type(*schema.returns().back().type())) {
    Stack results;
    const c10::List<at::Tensor> list;
    for (const MetaTensor& meta : metas) {
      if (results.size() + 1 < schema.returns().size()) {
        results.emplace_back(materialize(meta));
      } else {
        list.push_back(materialize(meta));
      }
    }
    results.emplace_back(list);
    return results;
  }
  const bool has_lengths = returns_lengths(call.op);
  require<Error>(metas.size() + (has_lengths ? 2 : 0) == schema.returns().size(), "its rule gives ", metas.size(),
                 " results, but its schema has ", schema.returns().size());
  Stack results;
  if (returns_written_argument(schema)) {
    const at::Tensor& written =
        (info_of(call.op).writes_last_operand ? call.operands.back() : call.operands.at(0)).tensor;
    resize_dataless(written, metas[0], ledger);
    results.emplace_back(written);
  }
  for (const MetaTensor& meta : std::span(metas).subspan(results.size())) results.emplace_back(materialize(meta));

  if (has_lengths)
    results.insert(results.begin() + position_of_lengths,
                   {call.operands[0].tensor.size(2), call.operands[1].tensor.size(2)});
  return results;
}

// The kernels for zero tensors work out their results on the meta device. Makes such a copy, or returns false if the
// call is none.
inline bool copy_to_meta_device(const c10::FunctionSchema& schema, Stack& stack) {
  if (schema.name() != "aten::to" && schema.name() != "aten::_to_copy") return false;
  const auto arguments = torch::jit::last(stack, schema.arguments().size());
  if (std::ranges::none_of(arguments,
                           [](const c10::IValue& value) { return value.isDevice() && value.toDevice().is_meta(); }))
    return false;
  const at::Tensor self = arguments.front().toTensor();
  torch::jit::drop(stack, arguments.size());
  stack.emplace_back(at::Tensor(at::detail::empty_strided_meta(self.sizes(), self.strides(), self.scalar_type())));
  return true;
}

// Runs LibTorch's own meta kernel, on a tensor of the meta device for each data-less one.
class MetaKernelCall {
 public:
  explicit MetaKernelCall(std::shared_ptr<Ledger> ledger) : ledger_(std::move(ledger)) {}

  Stack run(const c10::OperatorHandle& op, Stack stack) {
    const c10::impl::ExcludeDispatchKeyGuard untraced(c10::autograd_dispatch_keyset_with_ADInplaceOrView.add(call_key));
    for (std::size_t i = 0; i < stack.size(); ++i) {
      replace_tensors(stack[i], [&](const at::Tensor& tensor) { return stand_in_for(tensor); });
      const c10::Type& type = without_optional(*op.schema().arguments()[i].type());
      if (type.kind() == c10::TypeKind::DeviceObjType) stack[i] = at::Device(at::kMeta);
    }
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::Meta), &stack);
    for (c10::IValue& result : stack)
      replace_tensors(result, [&](const at::Tensor& tensor) { return result_for(tensor); });
    return stack;
  }

 private:
  struct Pair {
    at::Tensor stand_in;
    at::Tensor dataless;
  };

  at::Tensor stand_in_for(const at::Tensor& tensor) {
    if (!is_dataless(tensor)) return tensor;
    at::Tensor stand_in = at::detail::empty_strided_meta(tensor.sizes(), tensor.strides(), tensor.scalar_type());
    return pairs_.emplace_back(Pair{std::move(stand_in), tensor}).stand_in;
  }

  [[nodiscard]] at::Tensor result_for(const at::Tensor& result) const {
    MetaTensor meta = meta_of(result);
    for (const auto& [stand_in, dataless] : pairs_) {
      if (!shares_storage(stand_in, result)) continue;
      meta.storage_offset += dataless.storage_offset();
      if (!stand_in.is_same(result)) return make_view(meta, dataless);
      resize_dataless(dataless, meta, ledger_);
      return dataless;
    }
    return make_dataless(meta, make_storage(meta.storage_bytes, ledger_));
  }

  std::shared_ptr<Ledger> ledger_;
  std::vector<Pair> pairs_;
};

}  // namespace metafx::detail
