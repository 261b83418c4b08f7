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
#include <metafx/libtorch/module/module_state.hpp>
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
    frozen_ = source_.modes && depends_on_frozen(graph) ? frozen_tensors() : std::vector<std::string>();
    compiled_revision_.reset();
  }

  // From now on the tensors and modes are this one's own.
  void become_clone(TensorClones clones) {
    for (auto& entry : tensors_) entry.second = clones.add(entry.second);
    source_ = for_clone(source_, std::move(clones));
    compiled_revision_.reset();
    compiled_.reset();
    bound_.clear();
  }

  void capture_first(AnyGraph& graph, MetaTensors inputs, bool is_training) {
    if (!has_graph()) adopt(graph, source_.capture(inputs), is_training);
  }

  void train_source(bool on) const {
    if (source_.train) source_.train(on);
  }

  [[nodiscard]] bool knows_modes() const { return has_graph() && source_.modes; }

  [[nodiscard]] bool is_edited(const AnyGraph& graph) const {
    return graph.revision() != traced_->revision() && fingerprint(graph) != fingerprint(*traced_);
  }

  void outdate() { modes_.flip(); }

  // Whether the model is in another mode than the graph, or has thawed a weight whose gradient the graph would lose.
  [[nodiscard]] bool is_outdated(bool is_training) const {
    const auto is_thawed = [&](const std::string& path) { return tensors_.at(path).requires_grad(); };
    if (std::ranges::any_of(frozen_, is_thawed)) return true;
    return source_.modes ? source_.modes() != modes_ : is_training != modes_.front();
  }

  // A graph has its mode baked in, and one that cannot be traced again refuses to run in another. Returns the new
  // trace, unless the graph serves as it is. `is_reproducible` says that its edits can be made again.
  std::optional<Capture> follow_mode(const AnyGraph& graph, bool is_training, bool is_reproducible) {
    if (!source_.modes) {
      if (source_.is_callable && is_reproducible) return follow_callable(is_training);
      require<Error>(!source_.is_callable || is_training || !draws_random_numbers(graph),
                     "the graph draws random numbers, and was edited in training mode", how_to_edit);
      require<Error>(mode_of_calls(graph).value_or(is_training) == is_training,
                     "the graph's dropout or batch norm is not in ", is_training ? "training" : "evaluation",
                     " mode, and a graph cannot change its mode: trace or export the model in that mode");
      modes_ = {is_training};
      return std::nullopt;
    }
    const std::vector<bool> modes = source_.modes();
    require<Error>(is_reproducible,
                   modes != modes_
                       ? "the graph was edited in another mode of training or evaluation than the model is in now"
                       : "the graph was edited while a weight was frozen that needs a gradient now",
                   how_to_edit);
    require<Error>(
        !source_.is_copy || modes == modes_ || modes.size() == 1 || std::ranges::count(modes, modes.front()) > 1,
        "the model's mode has changed, and the GraphModule has only a copy of its root: call train() or "
        "eval() on the GraphModule");
    return source_.capture(input_metadata(*traced_));
  }

  void compile(const AnyGraph& graph) {
    bound_.clear();
    compiled_revision_.reset();
    compiled_ = std::make_shared<const BoundGraph>(graph, tensors_, std::vector<MetaTensor>());
    compiled_revision_ = graph.revision();
  }

  // With `at_any_size`, a model is traced again also for sizes that were not declared dynamic.
  std::shared_ptr<const BoundGraph> bound_for(const AnyGraph& graph, MetaTensors inputs, bool at_any_size) {
    const auto known = std::ranges::find_if(bound_, [&](const auto& bound) { return bound->takes(inputs); });
    if (known != bound_.end()) return *known;
    if (bound_.size() == most_bound) bound_.pop_front();
    const std::optional<Capture> resized = resized_for(graph, inputs, at_any_size);
    if (!resized) return bound_.emplace_back(std::make_shared<const BoundGraph>(compiled_->with_inputs(inputs)));
    return bound_.emplace_back(std::make_shared<const BoundGraph>(resized->graph, resized->attributes,
                                                                  std::vector(inputs.begin(), inputs.end())));
  }

  // `graph` with its edits, and perhaps stale metadata, for `inputs`. Nothing, if `graph` itself is right for them.
  [[nodiscard]] std::optional<Capture> resized_for(const AnyGraph& graph, MetaTensors inputs, bool at_any_size) const {
    std::optional<Capture> fresh = recapture(graph, inputs, at_any_size);
    if (!fresh) return std::nullopt;
    if (is_edited(graph)) fresh->graph = resize(graph, *fresh);
    fresh->attributes.insert(tensors_.begin(), tensors_.end());
    return fresh;
  }

  // Makes `graph` the one for `inputs`. Its metadata may then be stale.
  void specialize(AnyGraph& graph, MetaTensors inputs, bool is_training) {
    std::optional<Capture> fresh = recapture(graph, inputs, false);
    if (!fresh) return;
    std::optional<AnyGraph> edited;
    if (is_edited(graph)) edited = resize(graph, *fresh);
    adopt(graph, std::move(*fresh), is_training);
    if (edited) graph = std::move(*edited);
  }

 private:
  static constexpr std::size_t most_bound = 32;

  static constexpr const char* how_to_edit = ": edit it through apply_pass, whose passes follow it into each mode";

  // A custom function has no derivative for an input that needed no gradient when it was traced.
  static bool depends_on_frozen(const AnyGraph& graph) {
    return std::ranges::any_of(graph.nodes(), [](AnyNode node) {
      return node.is_call() && (!node.mode().grad_enabled || (node.body() != nullptr && node.body()->has_derivative()));
    });
  }

  [[nodiscard]] std::vector<std::string> frozen_tensors() const {
    std::vector<std::string> paths;
    for (const AnyNode node : traced_->all_nodes()) {
      if (node.role() == Role::Parameter && !tensors_.at(node.target()).requires_grad()) paths.push_back(node.target());
    }
    return paths;
  }

  static bool draws_random_numbers(const AnyGraph& graph) {
    return std::ranges::any_of(graph.nodes(),
                               [](AnyNode node) { return node.op().is_typed() && node.op().effects().random; });
  }

  // A callable's modules are out of reach, so their user sets their mode. If the trace stays as it was though it
  // depends on the mode, or could, that was forgotten.
  [[nodiscard]] Capture follow_callable(bool is_training) const {
    Capture fresh = source_.capture(input_metadata(*traced_));
    const bool is_unchanged = fingerprint(fresh.graph) == fingerprint(*traced_);
    const std::optional<bool> trains = mode_of_calls(fresh.graph);
    const bool may_sample_in_training = !trains && !is_training && is_unchanged && draws_random_numbers(fresh.graph);
    require<Error>(trains.value_or(is_training) == is_training && !may_sample_in_training,
                   "the callable does not run in ", is_training ? "training" : "evaluation",
                   " mode, and a GraphModule cannot reach the modules that a callable calls: call ",
                   is_training ? "train()" : "eval()", " on them too, or trace with_forward(module, callable)");
    return fresh;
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
  [[nodiscard]] std::optional<Capture> recapture(const AnyGraph& graph, MetaTensors inputs, bool at_any_size) const {
    const bool is_traceable = source_.capture && placeholders(graph).size() == placeholders(*traced_).size();
    if (!is_traceable || !at_any_size)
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
  // The weights that needed no gradient, if the graph depends on that.
  std::vector<std::string> frozen_;
  std::optional<std::uint64_t> compiled_revision_;
  std::shared_ptr<const BoundGraph> compiled_;
  std::deque<std::shared_ptr<const BoundGraph>> bound_;
};

}  // namespace metafx::detail
