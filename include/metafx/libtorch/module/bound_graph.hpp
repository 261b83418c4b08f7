#pragma once

#include <algorithm>
#include <memory>
#include <metafx/libtorch/aten/inventory.hpp>
#include <metafx/libtorch/aten/nested.hpp>
#include <metafx/libtorch/run/executable.hpp>
#include <utility>
#include <vector>

namespace metafx::detail {

inline bool are_alike(MetaTensors a, MetaTensors b) {
  return std::ranges::equal(
      a, b, [](const MetaTensor& x, const MetaTensor& y) { return x.sizes == y.sizes && x.dtype == y.dtype; });
}

// A model may also make other calls for these, as `contiguous()` does.
inline bool are_used_alike(MetaTensors a, MetaTensors b) {
  return std::ranges::equal(a, b, [](const MetaTensor& x, const MetaTensor& y) {
    return x.requires_grad == y.requires_grad && (x.strides == y.strides || (x.is_contiguous() && y.is_contiguous()));
  });
}

// A graph with its tensors, for inputs of certain sizes.
class BoundGraph {
 public:
  BoundGraph(const AnyGraph& graph, const NamedTensors& tensors, std::vector<MetaTensor> inputs)
      : executable_(graph), inputs_(std::move(inputs)), paths_(graph.annotations().result_paths) {
    auto attributes = std::make_shared<Tensors>(graph.id_limit());
    for (const AnyNode node : graph.all_nodes()) {
      if (!node.is<GetAttr>() || node.uses().empty()) continue;
      const auto found = tensors.find(node.target());
      require<Error>(found != tensors.end(), "the graph reads '", node.target(),
                     "', and the module has no such tensor");
      (*attributes)[to_index(node.id())] = found->second;
    }
    attributes_ = std::move(attributes);
    for (const auto& entry : tensors) state_.push_back(entry.second);
    // An edit may have changed the results.
    if (paths_.size() != graph.results().size()) paths_.clear();
    while (paths_.size() < graph.results().size()) paths_.push_back({concat(paths_.size())});
  }

  // The same, for inputs that the graph is right for too.
  [[nodiscard]] BoundGraph with_inputs(MetaTensors inputs) const {
    BoundGraph other = *this;
    other.inputs_.assign(inputs.begin(), inputs.end());
    return other;
  }

  [[nodiscard]] bool takes(MetaTensors inputs) const {
    return are_alike(inputs, inputs_) && are_used_alike(inputs, inputs_);
  }

  // By node.
  [[nodiscard]] const Tensors& attributes() const { return *attributes_; }

  [[nodiscard]] const std::vector<ResultPath>& result_paths() const { return paths_; }

  [[nodiscard]] Flattened run(const Tensors& inputs) const {
    const auto attribute = [attributes = attributes_](AnyNode node) { return (*attributes)[to_index(node.origin())]; };
    return {executable_.run(inputs, device_for(inputs), attribute), paths_};
  }

  // A trace is on the CPU, which stands for wherever the run's tensors are.
  [[nodiscard]] at::Device device_for(const Tensors& inputs) const {
    for (const Tensors* tensors : {&inputs, &state_}) {
      for (const at::Tensor& tensor : *tensors) {
        if (tensor.defined() && !tensor.is_cpu()) return tensor.device();
      }
    }
    return at::kCPU;
  }

 private:
  Executable executable_;
  std::shared_ptr<const Tensors> attributes_;
  // All the module's tensors, also those that the graph does not read.
  Tensors state_;
  std::vector<MetaTensor> inputs_;
  std::vector<ResultPath> paths_;
};

}  // namespace metafx::detail
