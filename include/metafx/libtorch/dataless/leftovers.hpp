#pragma once

// A model may store a tensor while it runs without data, as in a cache, and C++ has no way to reach that member. So
// each tensor that outlives the run is itself made real: a constant gets its values, and new state those of the old.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <metafx/libtorch/aten/inventory.hpp>
#include <metafx/libtorch/dataless/deferred_storage.hpp>
#include <metafx/libtorch/dataless/known_values.hpp>
#include <metafx/libtorch/dataless/leftovers_reach.hpp>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

namespace metafx::detail {

class Leftovers {
 public:
  using Reach = LeftoversReach;

  explicit Leftovers(Reach reach, const Inventory& inventory = {}) : reach_(reach) {
    for (const StateTensor& state : inventory.state) {
      if (state.role == Role::Parameter && (is_dataless(state.tensor) || state.tensor.is_meta()))
        has_real_model_ = false;
      if (state.role == Role::Buffer && state.tensor.defined())
        references_.emplace(state.tensor.unsafeGetTensorImpl(), state.tensor.use_count());
    }
  }

  // `twin` stands for `real` in the run.
  void note_source(const at::Tensor& real, const at::Tensor& twin) {
    if (reach_ == Reach::KnownValues || !has_real_model_ || is_dataless(real) || real.is_meta()) return;
    if (!real.is_cpu()) device_ = real.device();
    Lineage& lineage = dataless_storage(twin)->lineage;
    if (lineage.contents == nullptr) lineage.contents = std::make_shared<DeferredStorage>(real.storage());
    if (reach_ != Reach::State || real.requires_grad()) return;
    sources_.push_back({WeakTensor(real.getIntrusivePtr()), real.unsafeGetTensorImpl(), real.tensor_data()});
    add_ancestors(lineage, {.ancestors = {{{static_cast<std::uint32_t>(sources_.size()), 0}}}});
  }

  // What the kernel's results will come from. It is asked before the kernel, which may change its operands.
  struct Inheritance {
    std::shared_ptr<const DeferredCall> call{};
    Lineage lineage{};
  };

  [[nodiscard]] Inheritance before_kernel(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) const {
    Inheritance inherited;
    if (reach_ == Reach::KnownValues || !has_real_model_) return inherited;
    bool is_constant = !op.hasTag(at::Tag::nondeterministic_seeded);
    for (const c10::IValue& argument : arguments) {
      for_each_tensor(argument, [&](const at::Tensor& tensor) {
        if (is_wrapped_number(tensor)) return;
        const DatalessStorage* storage = dataless_storage(tensor);
        is_constant = is_constant && storage != nullptr && can_be_deferred(tensor, *storage);
        if (storage != nullptr) add_ancestors(inherited.lineage, storage->lineage);
      });
    }
    if (is_constant && !is_view(op.schema())) inherited.call = deferred_call(op, arguments);
    return inherited;
  }

  void after_kernel(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments, const Tensors& results,
                    const Inheritance& inherited) {
    if (reach_ != Reach::KnownValues && has_real_model_ && !is_view(schema)) {
      std::size_t position = 0;
      const auto pass_on = [&](const at::Tensor& tensor) {
        DatalessStorage* storage = dataless_storage(tensor);
        if (storage == nullptr) return;
        storage->lineage = inherited.lineage;
        if (inherited.call != nullptr && !storage->has_values())
          storage->lineage.contents = std::make_shared<DeferredStorage>(inherited.call, position, meta_of(tensor));
      };
      std::vector<const DatalessStorage*> given;
      for (std::size_t i = 0; i < arguments.size(); ++i) {
        for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
          if (is_wrapped_number(tensor)) return;
          given.push_back(dataless_storage(tensor));
          if (may_write(schema, i, arguments)) pass_on(tensor);
          ++position;
        });
      }
      for (const at::Tensor& result : results) {
        if (std::ranges::find(given, dataless_storage(result)) == given.end()) pass_on(result);
        ++position;
      }
    }
    for (const at::Tensor& result : results) note_tensor(result);
  }

  // Call it once nothing of the run holds a tensor but `held`, once each. Returns whether the model kept a constant.
  bool settle(const NamedTensors& held = {}) {
    if (!has_real_model_) return false;
    const Untraced untraced;
    const at::AutoGradMode no_history(false);
    if (reach_ == Reach::State) restore_state(held);
    bool has_kept_constant = false;
    for (const WeakTensor& weak : std::exchange(tensors_, {})) {
      const at::Tensor tensor = tensor_or_none(weak);
      try {
        if (is_dataless(tensor) && !is_lazy(tensor) && make_real(tensor)) has_kept_constant = true;
      } catch (const std::exception&) {
        continue;  // this machine lacks a kernel of the modelled device, and a use of the tensor will say so
      }
    }
    return has_kept_constant;
  }

 private:
  struct Source {
    WeakTensor tensor;
    const c10::TensorImpl* address;
    at::Tensor data;
  };

  static constexpr std::size_t deepest_constant = 64;
  // A mask for a context that this machine could never run is left without data.
  static constexpr Int most_constant_bytes = Int{1} << 30U;

  static bool is_view(const c10::FunctionSchema& schema) { return schema.hasAnyAliasInfo() && !schema.is_mutable(); }

  static bool can_be_deferred(const at::Tensor& tensor, const DatalessStorage& storage) {
    if (is_lazy(tensor) || (tensor.requires_grad() && at::GradMode::is_enabled())) return false;
    const std::shared_ptr<DeferredStorage>& contents = storage.lineage.contents;
    return storage.has_values() || (contents != nullptr && contents->depth() < deepest_constant);
  }

  static void add_ancestors(Lineage& lineage, const Lineage& parent) {
    for (const auto [source, distance] : parent.ancestors) {
      if (source == 0) return;
      auto& known = lineage.ancestors;
      auto* const same = std::ranges::find(known, source, &Lineage::Ancestor::source);
      Lineage::Ancestor& place = same != known.end() ? *same : known.back();
      if (distance + 1 >= place.distance) continue;
      place = {source, distance + 1};
      std::ranges::sort(known, {}, [](Lineage::Ancestor each) { return std::pair(each.distance, each.source); });
    }
  }

  static std::shared_ptr<const DeferredCall> deferred_call(const c10::OperatorHandle& op,
                                                           c10::ArrayRef<c10::IValue> arguments) {
    const Untraced untraced;
    auto call = std::make_shared<DeferredCall>(DeferredCall{op, arguments.vec(), {}});
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      replace_tensors(call->arguments[i], [&](const at::Tensor& tensor) {
        if (is_wrapped_number(tensor)) return tensor;
        const DatalessStorage& storage = *dataless_storage(tensor);
        call->operands.push_back({meta_of(tensor),
                                  storage.has_values() ? std::make_shared<DeferredStorage>(storage.copy_of_values())
                                                       : storage.lineage.contents,
                                  may_write(op.schema(), i, arguments)});
        return vacancy();
      });
    }
    return call;
  }

  void note_tensor(const at::Tensor& tensor) {
    const DatalessStorage* storage = dataless_storage(tensor);
    if (storage == nullptr) return;
    const bool can_be_real =
        storage->has_values() || storage->lineage.contents != nullptr || storage->lineage.ancestors.front().source != 0;
    if (!can_be_real) return;
    if (tensors_.size() >= next_sweep_) {
      std::erase_if(tensors_, [](const WeakTensor& weak) { return weak.expired(); });
      next_sweep_ = (2 * tensors_.size()) + 64;
    }
    tensors_.emplace_back(tensor.getIntrusivePtr());
  }

  // A tensor with a history would lose its gradient.
  bool make_real(const at::Tensor& tensor) {
    const DatalessStorage& storage = *dataless_storage(tensor);
    if (tensor.requires_grad() && (reach_ == Reach::KnownValues || !tensor.is_leaf())) return false;
    const c10::InferenceMode same_kind(tensor.is_inference());
    const std::shared_ptr<DeferredStorage> contents = storage.lineage.contents;
    if (contents != nullptr && !contents->is_computed()) constant_bytes_ += meta_of(tensor).storage_bytes;
    if (contents != nullptr && (contents->is_computed() || constant_bytes_ <= most_constant_bytes)) {
      replace_data(tensor, tensor_in(contents->on(device_), meta_of(tensor)));
      return true;
    }
    if (!storage.has_values()) return false;
    replace_data(tensor, device_.is_cpu() ? real_view(tensor) : real_view(tensor).to(device_));
    return true;
  }

  // A registered buffer lives on in its module, and only has one reference less.
  [[nodiscard]] bool was_let_go(const Source& source, const NamedTensors& held) const {
    const auto is_it = [&](const auto& entry) { return entry.second.unsafeGetTensorImpl() == source.address; };
    const std::size_t references = source.tensor.use_count() - to_index(std::ranges::count_if(held, is_it));
    const auto before = references_.find(source.address);
    return before != references_.end() ? references < before->second : references == 0;
  }

  // The successor of a tensor that the model has let go of is the nearest that was computed from it.
  void restore_state(const NamedTensors& held) {
    std::vector<char> is_let_go;
    is_let_go.reserve(sources_.size());
    for (const Source& source : sources_) is_let_go.push_back(was_let_go(source, held) ? 1 : 0);
    if (std::ranges::count(is_let_go, 1) == 0) return;
    forget_histories();
    std::vector<std::tuple<std::uint32_t, std::uint32_t, std::size_t>> pairs;
    for (std::size_t position = 0; position < tensors_.size(); ++position) {
      const DatalessStorage* storage = dataless_storage(tensor_or_none(tensors_[position]));
      if (storage == nullptr) continue;
      for (const auto [source, distance] : storage->lineage.ancestors) {
        if (source != 0) pairs.emplace_back(distance, source - 1, position);
      }
    }
    std::ranges::sort(pairs);
    for (const auto& [distance, source, position] : pairs) {
      const at::Tensor successor = tensor_or_none(tensors_[position]);
      const at::Tensor& data = sources_[source].data;
      if (is_let_go[source] == 0 || !is_dataless(successor) || (data.numel() > 0 && data.dim() != successor.dim()))
        continue;
      successor.unsafeGetTensorImpl()->set_autograd_meta(nullptr);
      replace_data(successor, data);
      is_let_go[source] = 0;
    }
  }

  // What autograd has saved must not pass for what the model has kept.
  void forget_histories() {
    for (const WeakTensor& weak : tensors_) {
      const at::Tensor tensor = tensor_or_none(weak);
      if (!is_dataless(tensor) || !tensor.requires_grad() || tensor.is_leaf()) continue;
      dataless_storage(tensor)->lineage.contents.reset();
      tensor.unsafeGetTensorImpl()->set_autograd_meta(nullptr);
    }
  }

  Reach reach_;
  // One without data will never run.
  bool has_real_model_ = true;
  at::Device device_ = at::kCPU;
  // Of the registered buffers, before the run.
  std::unordered_map<const c10::TensorImpl*, std::size_t> references_;
  std::vector<Source> sources_;
  std::vector<WeakTensor> tensors_;
  std::size_t next_sweep_ = 0;
  Int constant_bytes_ = 0;
};

}  // namespace metafx::detail
