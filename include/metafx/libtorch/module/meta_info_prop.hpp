#pragma once

#include <metafx/libtorch/capture/capture.hpp>
#include <metafx/libtorch/module/graph_module.hpp>
#include <metafx/passes/split.hpp>
#include <metafx/profile/meta_info.hpp>
#include <set>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace metafx {

/// Tells what each node of a `GraphModule` gives and costs in a training step:
/// `MetaInfoProp(gm).run(x)[node].fwd_flop`. To see or change each answer, derive `Mine` from `MetaInfoProp<Mine>` and
/// hide the handlers that you want.
template <class Derived = void, class Ops = DefaultOps>
class MetaInfoProp {
 public:
  /// With a `layout`, each node also gets its `sharding_spec`.
  // NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): it is also used without deriving
  explicit MetaInfoProp(GraphModule<Ops>& module, const Layout& layout = {}) : module_(&module), layout_(layout) {}

  /// Takes inputs as `symbolic_trace` does, or none for those that the graph has. The graph gets their shapes.
  template <class... Args>
  MetaInfo run(const Args&... args) {
    module_->propagate_shapes(args...);
    MetaInfo infos = detail::meta_info(capture_step(module_->graph(), {.loss = Loss::Sum, .parallel = layout_}));
    auto& self = static_cast<std::conditional_t<std::is_void_v<Derived>, MetaInfoProp, Derived>&>(*this);
    for (const Node<Ops> node : module_->graph().nodes()) {
      NodeInfo& info = infos[node];
      std::visit(
          detail::Overloaded{
              [&](Placeholder) { self.placeholder(node, info); }, [&](GetAttr) { self.get_attr(node, info); },
              [&](CallFunction) { self.call_function(node, info); }, [&](CallMethod) { self.call_method(node, info); },
              [&](CallModule) { self.call_module(node, info); }, [&](Output) { self.output(node, info); }},
          node.kind());
    }
    return infos;
  }

  /// The same as `run`.
  template <class... Args>
  MetaInfo propagate(const Args&... args) {
    return run(args...);
  }

  /// The handler of a `Placeholder`. Each kind of node has one, and they are called in the graph's order.
  void placeholder(Node<Ops> /*node*/, NodeInfo& /*info*/) {}
  void get_attr(Node<Ops> /*node*/, NodeInfo& /*info*/) {}
  void call_function(Node<Ops> /*node*/, NodeInfo& /*info*/) {}
  void call_method(Node<Ops> /*node*/, NodeInfo& /*info*/) {}
  void call_module(Node<Ops> /*node*/, NodeInfo& /*info*/) {}
  void output(Node<Ops> /*node*/, NodeInfo& /*info*/) {}

 private:
  GraphModule<Ops>* module_;
  Layout layout_;
};

/// Without a derived class, the op set is that of the module.
template <class Ops>
MetaInfoProp(GraphModule<Ops>&) -> MetaInfoProp<void, Ops>;

/// Under a layout too, the op set is that of the module.
template <class Ops>
MetaInfoProp(GraphModule<Ops>&, const Layout&) -> MetaInfoProp<void, Ops>;

/// Cuts the graph of `module` into `count` stages, even in the FLOPs of a training step, or in parameters and what is
/// kept for backward. `GraphModule(module, stage.graph)` makes a module of each.
template <class Ops>
std::vector<Stage<Ops>> split_module(GraphModule<Ops>& module, std::size_t count, Balance balance = Balance::Flops) {
  const MetaInfo infos = MetaInfoProp(module).run();
  const Graph<Ops>& graph = module.graph();
  std::set<StorageId> seen;
  return split_module(graph, count, [&](AnyNode node) -> Count {
    const NodeInfo& info = infos[node];
    require<Error>(balance != Balance::Flops || info.uncounted_kernels == 0, "the cost of node ", node.name(),
                   " is unknown: pass a weight");
    if (balance == Balance::Flops) return info.fwd_flop + info.bwd_flop;
    Count bytes = info.node_size();
    for (const Operand& operand : node.operands()) {
      const MetaTensor tensor = graph.metadata(operand);
      const bool is_attribute = operand.value() && graph.node(operand.value()->node).template is<GetAttr>();
      if (is_attribute && seen.insert(tensor.storage).second) bytes += tensor.storage_bytes;
    }
    return bytes;
  });
}

}  // namespace metafx
