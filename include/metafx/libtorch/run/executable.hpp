#pragma once

#include <functional>
#include <memory>
#include <metafx/ir/any_graph.hpp>
#include <metafx/libtorch/aten/aten_domain.hpp>
#include <span>

namespace metafx::detail {

// A graph made ready to run on LibTorch's tensors, with or without data.
class Executable {
 public:
  // Makes a call in LibTorch's place, and returns its results.
  using StandIn = std::function<Tensors(AnyNode, std::span<const c10::IValue>)>;

  // `stand_in` is for the ops that LibTorch cannot run. With `modelled`, the tensors stand for those of that device.
  explicit Executable(const AnyGraph& graph, StandIn stand_in = {}, Device modelled = Device::CPU);

  // The nodes that `attributes` and `observer` are given have as their origins those of the graph.
  [[nodiscard]] Tensors run(const Tensors& inputs, at::Device device, AtenDomain::Attributes attributes,
                            AnyObserver observer = {}) const;

 private:
  struct Function;
  struct Prepared;
  struct Run;

  // It is shared, since a checkpoint runs its part again after the graph may have been edited or destroyed.
  std::shared_ptr<const Prepared> prepared_;
};

}  // namespace metafx::detail

#ifndef METAFX_COMPILED
#include <metafx/libtorch/run/executable.ipp>
#endif
