#pragma once

// Keeps a GraphModule's graph in step with its source, and keeps a trace for each of the sizes that it has met.

#include <algorithm>
#include <cstdint>
#include <deque>
#include <memory>
#include <metafx/analysis/training_mode.hpp>
#include <metafx/ir/fingerprint.hpp>
#include <metafx/ir/input_shapes.hpp>
#include <metafx/libtorch/module/bound_graph.hpp>
#include <metafx/libtorch/module/graph_source.hpp>
#include <metafx/trace/resize.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail {

// `graph` is always the one that the user sees and edits, which the GraphModule holds.
class TraceCache {
 public:
  TraceCache() = default;
  explicit TraceCache(GraphSource source) : source_(std::move(source)) {}

  NamedTensors& tensors() { return tensors_; }
  [[nodiscard]] const NamedTensors& tensors() const { return tensors_; }
  [[nodiscard]] bool has_graph() const { return traced_ != nullptr; }
  [[nodiscard]] bool is_compiled(const AnyGraph& graph) const { return compiled_revision_ == graph.revision(); }

  void adopt(AnyGraph& graph, Capture capture, bool is_training) {
    for (auto& [path, tensor] : capture.attributes) tensors_[path] = std::move(tensor);
    graph = capture.graph;
    traced_ = std::make_shared<const AnyGraph>(std::move(capture.graph));
    if (source_.input_shapes && allowed_.empty()) allowed_ = source_.input_shapes(graph);
    modes_ = source_.modes ? source_.modes() : std::vector{is_training};
    compiled_revision_.reset();
  }

  void capture_first(AnyGraph& graph, MetaTensors inputs, bool is_training) {
    if (!has_graph()) adopt(graph, source_.capture(inputs), is_training);
  }

  void train_source(bool on) const {
    if (source_.train) source_.train(on);
  }

  [[nodiscard]] bool can_follow_mode(const AnyGraph& graph) const {
    return has_graph() && source_.modes && !is_edited(graph);
  }

  // A graph has its mode baked in. One that cannot be traced again refuses to run in another.
  void follow_mode(AnyGraph& graph, bool is_training) {
    if (source_.modes ? source_.modes() == modes_ : is_training == modes_.front()) return;
    if (!source_.modes) {
      if (source_.is_callable && !is_edited(graph)) return follow_callable(graph, is_training);
      require<Error>(
          !source_.is_callable || is_training || !draws_random_numbers(graph),
          "the graph draws random numbers, and was edited in training mode: set the mode, and then trace and edit");
      require<Error>(mode_of_calls(graph).value_or(is_training) == is_training,
                     "the graph's dropout or batch norm is not in ", is_training ? "training" : "evaluation",
                     " mode, and a graph cannot change its mode: trace or export the model in that mode");
      modes_ = {is_training};
      return;
    }
    require<Error>(!is_edited(graph),
                   "the graph was edited in another mode of training or evaluation than the model is in now: "
                   "set the mode, and then trace and edit");
    const std::vector<bool> modes = source_.modes();
    require<Error>(!source_.is_copy || modes.size() == 1 || std::ranges::count(modes, modes.front()) > 1,
                   "the model's mode has changed, and the GraphModule has only a copy of its root: call train() or "
                   "eval() on the GraphModule");
    adopt(graph, source_.capture(input_metadata(*traced_)), is_training);
  }

  void compile(const AnyGraph& graph) {
    bound_.clear();
    compiled_revision_.reset();
    compiled_ = std::make_shared<const BoundGraph>(graph, tensors_, std::vector<MetaTensor>());
    compiled_revision_ = graph.revision();
  }

  std::shared_ptr<const BoundGraph> bound_for(const AnyGraph& graph, MetaTensors inputs) {
    const auto known = std::ranges::find_if(bound_, [&](const auto& bound) { return bound->takes(inputs); });
    if (known != bound_.end()) return *known;
    if (bound_.size() == most_bound) bound_.pop_front();
    std::optional<Capture> fresh = recapture(graph, inputs);
    if (!fresh) return bound_.emplace_back(std::make_shared<const BoundGraph>(compiled_->with_inputs(inputs)));
    const AnyGraph resized = is_edited(graph) ? resize(graph, *fresh) : fresh->graph;
    fresh->attributes.insert(tensors_.begin(), tensors_.end());
    return bound_.emplace_back(
        std::make_shared<const BoundGraph>(resized, fresh->attributes, std::vector(inputs.begin(), inputs.end())));
  }

  // Makes `graph` the one for `inputs`. Its metadata may then be stale.
  void specialize(AnyGraph& graph, MetaTensors inputs, bool is_training) {
    std::optional<Capture> fresh = recapture(graph, inputs);
    if (!fresh) return;
    std::optional<AnyGraph> edited;
    if (is_edited(graph)) edited = resize(graph, *fresh);
    adopt(graph, std::move(*fresh), is_training);
    if (edited) graph = std::move(*edited);
  }

 private:
  static constexpr std::size_t most_bound = 32;

  [[nodiscard]] bool is_edited(const AnyGraph& graph) const {
    return graph.revision() != traced_->revision() && fingerprint(graph) != fingerprint(*traced_);
  }

  static bool draws_random_numbers(const AnyGraph& graph) {
    return std::ranges::any_of(graph.nodes(),
                               [](AnyNode node) { return node.op().is_typed() && node.op().effects().random; });
  }

  // A callable's modules are out of reach, so their user sets their mode. If the trace stays as it was though it
  // depends on the mode, or could, that was forgotten.
  void follow_callable(AnyGraph& graph, bool is_training) {
    Capture fresh = source_.capture(input_metadata(*traced_));
    const bool is_unchanged = fingerprint(fresh.graph) == fingerprint(*traced_);
    const std::optional<bool> trains = mode_of_calls(fresh.graph);
    const bool may_sample_in_training = !trains && !is_training && is_unchanged && draws_random_numbers(fresh.graph);
    require<Error>(trains.value_or(is_training) == is_training && !may_sample_in_training,
                   "the callable does not run in ", is_training ? "training" : "evaluation",
                   " mode, and a GraphModule cannot reach the modules that a callable calls: call ",
                   is_training ? "train()" : "eval()", " on them too, or trace with_forward(module, callable)");
    adopt(graph, std::move(fresh), is_training);
  }

  static void check_dtypes(const AnyGraph& graph, MetaTensors inputs) {
    const MetaTensor* input = inputs.data();
    for (const AnyNode node : placeholders(graph)) {
      const DType given = input++->dtype;
      if (!node.has_metadata() || graph.annotations().input_shapes.empty()) continue;
      require(given == node.output().dtype, "input ", node.name(), " is ", given, ", but the graph is for ",
              node.output().dtype);
    }
  }

  // Nothing, if `graph` itself is right for `inputs`.
  [[nodiscard]] std::optional<Capture> recapture(const AnyGraph& graph, MetaTensors inputs) const {
    const bool is_traceable = source_.capture && placeholders(graph).size() == placeholders(*traced_).size();
    check_input_shapes(graph, is_traceable ? allowed_ : graph.annotations().input_shapes, inputs);
    const std::vector<MetaTensor> traced = is_traceable ? input_metadata(*traced_) : std::vector<MetaTensor>();
    if (is_traceable && (!are_alike(inputs, traced) || (!are_used_alike(inputs, traced) && !is_edited(graph)))) {
      Capture fresh = source_.capture(inputs);
      check_dtypes(fresh.graph, inputs);
      return fresh;
    }
    check_dtypes(graph, inputs);
    return std::nullopt;
  }

  // An edit may have folded a constant, so constants must not differ.
  [[nodiscard]] AnyGraph resize(const AnyGraph& graph, const Capture& fresh) const {
    for (const auto& attribute : fresh.attributes) {
      const std::string& path = attribute.first;
      const bool is_same = tensors_.contains(path) && have_same_values(tensors_.at(path), attribute.second);
      const auto is_reader = [&](AnyNode node) {
        return node.is<GetAttr>() && node.target() == path && !node.uses().empty();
      };
      require<Error>(
          is_same || std::ranges::any_of(graph.all_nodes(), is_reader), path,
          " depends on the inputs' sizes, and has been edited: trace and edit the model again for these sizes");
    }
    return with_sizes_of(graph, *traced_, fresh.graph);
  }

  GraphSource source_;
  NamedTensors tensors_;
  // The graph as it was before any edit.
  std::shared_ptr<const AnyGraph> traced_;
  std::vector<Dims> allowed_;
  std::vector<bool> modes_;
  std::optional<std::uint64_t> compiled_revision_;
  std::shared_ptr<const BoundGraph> compiled_;
  std::deque<std::shared_ptr<const BoundGraph>> bound_;
};

}  // namespace metafx::detail
