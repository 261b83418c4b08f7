#pragma once

// Finds what autograd saves during one call. LibTorch has no hook for that which a library may set, but a
// saved argument gains a reference to itself, and a saved result one to its storage.

#include <algorithm>
#include <cstddef>
#include <metafx/libtorch/dataless/session.hpp>
#include <metafx/libtorch/dataless/tensor.hpp>
#include <vector>

namespace metafx::detail {

class SaveProbe {
 public:
  static bool could_save(const DispatchedCall& call) {
    if (call.facts.is_composite || !call.facts.returns_tensors || !at::GradMode::is_enabled()) return false;
    const c10::AliasInfo* alias = call.schema.returns()[0].alias_info();
    if (alias != nullptr && !alias->isWrite()) return false;  // a view refers to its base, but saves nothing
    bool needs_gradient = false;
    for (const c10::IValue& argument : call.arguments()) {
      for_each_tensor(argument,
                      [&](const at::Tensor& tensor) { needs_gradient = needs_gradient || tensor.requires_grad(); });
    }
    return needs_gradient;
  }

  explicit SaveProbe(c10::ArrayRef<c10::IValue> arguments) : arguments_(arguments.vec()) {
    watched_.reserve(arguments.size());
    for (const c10::IValue& argument : arguments_) {
      for_each_tensor(argument, [&](const at::Tensor& tensor) {
        if (!is_dataless(tensor)) return;
        watched_.push_back({&tensor, references_beyond(arguments, tensor), tensor.storage().use_count()});
      });
    }
  }

  template <class Report>
  void report_saved(c10::ArrayRef<c10::IValue> results, Report report) const {
    for (const Watched& watched : watched_) {
      const at::Tensor& tensor = *watched.tensor;
      const bool saved_as_result =
          occurrences(results, tensor) > 0 && tensor.storage().use_count() > watched.storage_references;
      if (saved_as_result || references_beyond(results, tensor) > watched.references) report(tensor);
    }
    for (const c10::IValue& result : results) {
      for_each_tensor(result, [&](const at::Tensor& tensor) {
        const auto aliases = [&](const Watched& watched) { return shares_storage(*watched.tensor, tensor); };
        if (tensor.storage().use_count() > 1 && std::ranges::none_of(watched_, aliases)) report(tensor);
      });
    }
  }

 private:
  struct Watched {
    const at::Tensor* tensor;
    std::size_t references;
    std::size_t storage_references;
  };

  static std::size_t occurrences(c10::ArrayRef<c10::IValue> values, const at::Tensor& tensor) {
    const auto is_it = [&](const c10::IValue& value) { return value.isTensor() && value.toTensor().is_same(tensor); };
    return static_cast<std::size_t>(std::ranges::count_if(values, is_it));
  }

  static std::size_t references_beyond(c10::ArrayRef<c10::IValue> stack, const at::Tensor& tensor) {
    return tensor.use_count() - occurrences(stack, tensor);
  }

  Stack arguments_;
  std::vector<Watched> watched_;
};

}  // namespace metafx::detail
