#pragma once

// A graph with its tensors and a plan: it runs only what the plan was made for.

#include <cstddef>
#include <functional>
#include <memory>
#include <metafx/libtorch/module/bound_graph.hpp>
#include <metafx/libtorch/module/kernel_program.hpp>
#include <metafx/plan/checkpoints.hpp>
#include <metafx/plan/plan.hpp>
#include <utility>
#include <variant>
#include <vector>

namespace metafx::detail {

class PlannedProgram {
 public:
  PlannedProgram(const AnyGraph& graph, const NamedTensors& tensors, const OpTable& table, Plan plan)
      : plan_(checked(std::move(plan), graph)),
        forward_(planned_forward(graph, plan_)),
        program_(forward_, tensors, input_metadata(graph)) {
    if (const auto* dropped = std::get_if<DroppedResults>(&plan_.recomputation)) {
      kernels_ = std::bind_front(&KernelProgram::run,
                                 std::make_shared<const KernelProgram>(forward_, table, plan_.options, *dropped));
    }
  }

  [[nodiscard]] const BoundGraph& program() const { return program_; }

  [[nodiscard]] Tensors run(const Tensors& inputs, MetaTensors given) const {
    check_plan_inputs(plan_, given);
    require<Error>(program_.takes(given), "the plan is for inputs with other strides, or another need of gradients");
    const at::Device device = program_.device_for(inputs);
    require<Error>(device.is_cuda() == (plan_.options.device.kind == Device::CUDA), "the plan is for the kernels of ",
                   plan_.options.device.name, ", and the module runs on ", device);
    const std::optional<DType> autocast = current_autocast(device.type());
    require<Error>(autocast == plan_.options.autocast, "the plan is for ", autocast_text(plan_.options.autocast),
                   ", and the module runs with ", autocast_text(autocast));
    const Tensors sources = sources_for(inputs);
    return kernels_ ? with_absent_results(kernels_(sources, device)) : program_.run_flat(inputs);
  }

 private:
  static Plan checked(Plan plan, const AnyGraph& graph) {
    require<Error>(!plan.options.inference, "the plan is for inference, which needs none");
    check_plan(plan, graph);
    return plan;
  }

  static std::string autocast_text(std::optional<DType> dtype) {
    return dtype ? concat("autocast to ", *dtype) : "no autocast";
  }

  [[nodiscard]] Tensors sources_for(const Tensors& inputs) const {
    Tensors sources = program_.attributes();
    auto input = inputs.begin();
    for (const AnyNode node : forward_.all_nodes()) {
      at::Tensor& source = sources[to_index(node.id())];
      if (node.is<Placeholder>()) source = *input++;
      if (!node.is<GetAttr>() || !source.defined()) continue;
      const MetaTensor now = meta_of(source);
      require<Error>(are_alike({&now, 1}, node.outputs()) && are_used_alike({&now, 1}, node.outputs()),
                     "the plan is for another graph: ", node.target(), " has been frozen, thawed or converted since");
    }
    return sources;
  }

  [[nodiscard]] Tensors with_absent_results(Tensors outputs) const {
    for (std::size_t i = 0; i < forward_.results().size(); ++i) {
      const MetaTensor result = forward_.metadata(forward_.results()[i]);
      if (!result.defined() || result.number) outputs.emplace(outputs.begin() + static_cast<std::ptrdiff_t>(i));
    }
    return outputs;
  }

  Plan plan_;
  AnyGraph forward_;
  BoundGraph program_;
  // A program that applies no plan then compiles none of it.
  std::function<Tensors(std::span<const at::Tensor>, at::Device)> kernels_;
};

}  // namespace metafx::detail
