#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/function_hook.h>

#include <functional>
#include <memory>
#include <metafx/libtorch/capture/kernel_log.hpp>
#include <metafx/libtorch/dataless/sparse.hpp>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx::detail {

// The tensors that are there before a step, and the gradients that it leaves them.
class StepSources {
 public:
  // `earlier_batches` have left their gradients already.
  StepSources(KernelLog& log, std::shared_ptr<Ledger> ledger, Int earlier_batches)
      : log_(&log), ledger_(std::move(ledger)), earlier_batches_(earlier_batches) {}
  StepSources(const StepSources&) = delete;
  StepSources& operator=(const StepSources&) = delete;
  ~StepSources() = default;

  // Made at the first use, the accumulator's reference to the tensor would look like a save.
  void hold_accumulator(const at::Tensor& tensor) {
    if (tensor.requires_grad()) accumulators_.push_back(torch::autograd::impl::gradient_edge(tensor));
  }

  NodeId add(std::string_view name, const at::Tensor& tensor, Role role, NodeId origin) {
    Source& source = sources_.emplace_back(Source{tensor, log_->add_source(name, tensor, role, origin)});
    if (earlier_batches_ == 0 || role != Role::Parameter || !tensor.requires_grad()) return source.node;
    tensor.mutable_grad() = make_leaf(empty_like(meta_of(tensor)), ledger_);
    source.earlier_gradient = log_->add_source(concat(name, ".grad"), tensor.grad(), Role::Gradient, NodeId::None);

    // Only backward shows whether the gradient is sparse, and so whether the earlier ones were.
    hold_accumulator(tensor);
    const auto adapt = [this, position = sources_.size() - 1](const at::Tensor& gradient) {
      if (gradient.defined() && gradient.is_sparse()) add_earlier_rows(sources_[position], parts_of(gradient));
    };
    accumulators_.back().function->add_pre_hook(std::make_unique<BeforeAccumulating>(adapt));
    return source.node;
  }

  // Notes the gradients that backward has left, and appends them to `results`.
  void collect_gradients(Tensors& results, const NodeOptions& options) {
    Annotations& annotations = log_->annotations();
    for (const auto& [source, node, earlier_gradient] : sources_) {
      if (!source.is_leaf() || !source.grad().defined()) continue;
      const bool is_untouched = earlier_gradient != NodeId::None && log_->graph().node(earlier_gradient).uses().empty();
      if (is_untouched) log_->graph().erase(earlier_gradient);
      if (source.grad().is_sparse()) {
        const at::SparseTensorImpl& rows = parts_of(source.grad());
        results.insert(results.end(), {rows.values(), rows.indices()});
        annotations.gradients.push_back(
            {log_->value_of(rows.values(), options), node, log_->value_of(rows.indices(), options)});
        add_once(annotations.lost_gradients, "a gradient is sparse");
      } else if (!is_untouched) {  // otherwise no earlier batch gave it a gradient either
        results.push_back(source.grad());
        annotations.gradients.push_back({log_->value_of(source.grad(), options), node});
      }
    }
  }

 private:
  struct Source {
    at::Tensor tensor;
    NodeId node;
    NodeId earlier_gradient = NodeId::None;
  };

  struct BeforeAccumulating final : torch::autograd::FunctionPreHook {
    explicit BeforeAccumulating(std::function<void(const at::Tensor&)> given) : action(std::move(given)) {}

    Tensors operator()(const Tensors& gradients) override {
      action(gradients.front());
      return gradients;
    }

    std::function<void(const at::Tensor&)> action;
  };

  void add_earlier_rows(const Source& source, const at::SparseTensorImpl& rows) {
    if (source.tensor.grad().is_sparse()) return;
    const auto earlier = [&](const at::Tensor& part, Int dim, const char* suffix) {
      Dims sizes = meta_of(part).sizes;
      sizes[dim] = checked_mul(sizes[dim], earlier_batches_);
      at::Tensor made = make_leaf(meta_of(part).new_empty(sizes), ledger_);
      log_->add_source(log_->graph().node(source.node).target() + suffix, made, Role::Gradient, NodeId::None);
      return made;
    };
    const at::Tensor indices = earlier(rows.indices(), 1, ".grad.indices");
    source.tensor.mutable_grad() =
        make_sparse(source.tensor.sizes(), indices, earlier(rows.values(), 0, ".grad.values"));
  }

  KernelLog* log_;
  std::shared_ptr<Ledger> ledger_;
  Int earlier_batches_;
  std::vector<Source> sources_;
  std::vector<torch::autograd::Edge> accumulators_;
};

}  // namespace metafx::detail
