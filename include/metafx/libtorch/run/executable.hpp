#pragma once

// A graph made ready to run on LibTorch's tensors, with or without data.

#include <cstddef>
#include <functional>
#include <memory>
#include <metafx/interpret/interpreter.hpp>
#include <metafx/ir/lowered_graph.hpp>
#include <metafx/libtorch/aten/aten_call.hpp>
#include <metafx/libtorch/aten/mode.hpp>
#include <metafx/libtorch/run/checkpoint.hpp>
#include <metafx/libtorch/run/offload.hpp>
#include <metafx/ops/copy.hpp>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace metafx::detail {

// It is shared, since a checkpoint runs its part again after the graph may have been edited or destroyed.
class Executable {
 public:
  // Gives the tensor for an attribute of the graph, when it is first read.
  using Attributes = std::function<at::Tensor(AnyNode)>;

  // Makes a call in LibTorch's place, and returns its results.
  using StandIn = std::function<Tensors(AnyNode, std::span<const c10::IValue>)>;

  // `stand_in` is for the graph's ops without a rule.
  explicit Executable(const AnyGraph& graph, StandIn stand_in = {})
      : lowered_(lower(graph)),
        main_(lowered_, prepared_,
              stand_in ? std::span(graph.annotations().ops_without_rule) : std::span<const std::string>()),
        stand_in_(std::move(stand_in)),
        lost_gradients_(graph.annotations().lost_gradients) {}

  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  ~Executable() = default;

  // The nodes that `attributes` and the observers are given have as their origins those of the graph.
  template <Observer<c10::IValue>... Observers>
  static Tensors run(std::shared_ptr<const Executable> executable, const Tensors& inputs, at::Device device,
                     Attributes attributes, Observers... observers) {
    if (at::GradMode::is_enabled() && !executable->lost_gradients_.empty()) {
      fail(executable->lost_gradients_.front(),
           ", which a graph cannot hold: run it without gradients, or register that code as an operator");
    }
    const Function& main = executable->main_;
    return Run<Observers...>{std::move(executable), device, std::move(attributes), {std::move(observers)...}}(main,
                                                                                                              inputs);
  }

 private:
  struct Function {
    Function(const LoweredGraph& source, PreparedCalls& prepared, std::span<const std::string> left_out)
        : lowered(&source), calls(source.graph.id_limit()) {
      for (const LoweredGraph& region : source.regions) regions.emplace_back(region, prepared, left_out);
      for (const AnyNode node : source.graph.nodes()) {
        if (!node.is_call() || source.callees.contains(node.id())) continue;
        if (!left_out.empty() && std::ranges::find(left_out, node.op().name()) != left_out.end()) continue;
        try {
          calls[to_index(node.id())] = &prepared[node];
        } catch (const Error& error) {
          fail(node.place(), ": ", error.what());
        }
      }
    }

    const LoweredGraph* lowered;
    std::vector<const PreparedCall*> calls;
    std::vector<Function> regions;
  };

  template <class... Observers>
  struct Run {
    std::shared_ptr<const Executable> owner;
    at::Device device;
    Attributes attributes;
    std::tuple<Observers...> observers;

    Tensors operator()(const Function& function, const Tensors& inputs) const {
      const auto interpret = [&](const Observers&... each) {
        const std::vector<c10::IValue> boxed(inputs.begin(), inputs.end());
        return Interpreter(PreparedDomain<Run>{this, &function}, each...).run(function.lowered->graph, boxed);
      };
      return tensors_among(std::apply(interpret, observers));
    }

    [[nodiscard]] Tensors call_region(const Function& region, const Tensors& inputs) const {
      const auto body = [run = *this, &region, inputs] { return run(region, inputs); };
      return region.lowered->kind == RegionKind::Checkpoint ? run_checkpointed(body, body, inputs)
                                                            : run_offloaded(body);
    }
  };

  template <class Context>
  struct PreparedDomain {
    using Tensor = c10::IValue;

    static Tensor placeholder(AnyNode /*node*/, const Tensor& input) { return input; }
    static Tensor number(Scalar /*value*/) { return {}; }  // the prepared call has it
    [[nodiscard]] Tensor get_attr(AnyNode node) const { return context->attributes(node); }

    void call(AnyNode node, std::span<const Tensor> operands, std::vector<Tensor>& results) {
      const PreparedCall* const prepared = function->calls[to_index(node.id())];
      if (prepared == nullptr) {
        for (at::Tensor& result : call_unprepared(node, operands)) results.emplace_back(std::move(result));
        return;
      }
      // A file asserts the dtypes that it was exported with, and autocast changes them.
      if (node.is<ops::AssertTensorMetadata>() && runs_under_autocast) return;
      in_mode(node.mode(), context->device, [&] { prepared->run_flat(operands, context->device, results); });
    }

    [[nodiscard]] Tensors call_unprepared(AnyNode node, std::span<const Tensor> operands) const {
      const auto callee = function->lowered->callees.find(node.id());
      if (callee == function->lowered->callees.end())
        return in_mode(node.mode(), context->device, [&] { return context->owner->stand_in_(node, operands); });
      return context->call_region(function->regions[callee->second],
                                  tensors_among(c10::ArrayRef(operands.data(), operands.size())));
    }

    const Context* context;
    const Function* function;
    bool runs_under_autocast = current_autocast(context->device.type()).has_value();
  };

  LoweredGraph lowered_;
  PreparedCalls prepared_;
  Function main_;
  StandIn stand_in_;
  std::vector<std::string> lost_gradients_;
};

}  // namespace metafx::detail
