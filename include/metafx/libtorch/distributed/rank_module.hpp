#pragma once

#include <torch/nn/module.h>

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <metafx/libtorch/distributed/process_groups.hpp>
#include <metafx/libtorch/module/any_graph_module.hpp>
#include <metafx/step/step_options.hpp>
#include <vector>

namespace metafx {

namespace detail {
class Rank;
}  // namespace detail

/// One rank's share of a `GraphModule`. Its `parameters()` are the rank's pieces, cut from the first rank's weights,
/// and suit any optimizer. Buffers stay each rank's own.
class RankModule : public torch::nn::Module {
 public:
  /// The loss of a micro-batch, from the model's first output and the target.
  using LossFunction = std::function<at::Tensor(const at::Tensor& output, const at::Tensor& target)>;

  /// Every rank must make one, of a module whose graph is for one micro-batch. They all take the first rank's weights.
  /// `options` give the layout, autocast and inference. The module's plan is followed, and the module may then be
  /// dropped.
  RankModule(detail::AnyGraphModule& module, const StepOptions& options, ProcessGroups groups);

  /// The model's first output. Its `backward` leaves each parameter the mean of the data-parallel ranks' gradients. It
  /// is for a layout without a pipeline or micro-batches.
  template <std::convertible_to<at::Tensor>... Inputs>
  at::Tensor forward(const Inputs&... inputs) {
    return forward_flat({inputs...}).front();
  }

  template <std::convertible_to<at::Tensor>... Inputs>
  at::Tensor operator()(const Inputs&... inputs) {
    return forward(inputs...);
  }

  /// The same with all outputs.
  std::vector<at::Tensor> forward_flat(const std::vector<at::Tensor>& inputs);

  /// Runs forward and backward for each micro-batch of the rank's batch, and adds the mean of their gradients to those
  /// of the parameters. Returns the mean loss on the last stage, and nothing on the others. Without `loss`, the first
  /// output is the loss. In inference it returns the first output for the whole batch.
  at::Tensor step(const std::vector<at::Tensor>& inputs, const at::Tensor& target = {}, const LossFunction& loss = {});

  /// The 2-norm of the whole model's gradient, for clipping. Every rank must ask for it.
  [[nodiscard]] double gradient_norm() const;

  /// Copies of the whole parameters and buffers of the rank's stages, by path, for saving. Every rank must ask for
  /// them.
  [[nodiscard]] NamedTensors whole_tensors() const;

  /// The joint graph of one of the rank's stages, with its collectives.
  [[nodiscard]] const AnyGraph& graph(std::size_t stage = 0) const;

  /// The mode is that of the graph, and another is an error.
  void train(bool on = true) override;

  detail::Rank& rank() { return *rank_; }

 private:
  // Autograd's nodes share it.
  std::shared_ptr<detail::Rank> rank_;
};

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/libtorch/distributed/rank_module.ipp>
#endif
