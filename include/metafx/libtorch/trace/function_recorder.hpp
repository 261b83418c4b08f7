#pragma once

// Keeps a custom autograd function in a trace as one call, whose body has the calls of its forward and of its backward.
// The dispatcher sees only calls without gradients. What tells of the function is the history that their result has
// been given by the next call.

#include <ATen/SequenceNumber.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <metafx/libtorch/aten/model.hpp>
#include <metafx/libtorch/run/tape.hpp>
#include <metafx/libtorch/trace/forward_recorder.hpp>
#include <metafx/libtorch/trace/function_body.hpp>
#include <metafx/ops/copy.hpp>
#include <optional>
#include <ranges>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace metafx::detail {

class FunctionRecorder {
 public:
  FunctionRecorder(Session& session, ForwardRecorder& forward) : session_(&session), forward_(&forward) {}

  // Records one of the program's own calls.
  void record(const DispatchedCall& call, c10::function_ref<void()> proceed) {
    if (is_in_backward_) {
      require<Error>(!at::GradMode::is_enabled(), "it turns gradients on");
    } else {
      close();
      note_start();
    }
    if (!starts_.empty()) {
      for (const at::Tensor& operand : tensors_among(call.arguments())) note_tensor(operand);
    }
    forward_->record(call, [&](NodeId /*id*/) { proceed(); });
    if (is_in_backward_) return;
    for (const at::Tensor& result : tensors_among(call.results())) {
      if (!starts_.empty()) note_tensor(result);
      if (starts_.empty() && history_of(result) != nullptr) note_history(result);
    }
    sequence_number_ = at::sequence_number::peek();
  }

  // Makes one node of the latest calls, if they were a function's.
  void close() {
    const auto is_function = [&](const Seen& seen) { return is_new(history_of(seen.tensor)); };
    const auto output = std::ranges::find_if(seen_, is_function);
    if (output != seen_.end()) {
      const AutogradEdge held{history_of(output->tensor), 0};
      merge(*held.function);
    } else if (std::ranges::any_of(seen_, [&](const Seen& seen) { return has_new_base(seen.tensor); })) {
      lose_gradients("a custom autograd function writes to a view");
    } else {
      return;
    }
    forget();
  }

 private:
  struct Start {
    std::uint64_t sequence_number;
    NodeId first;
  };

  // A tensor that calls without gradients have read or made, and the value that it was at first.
  struct Seen {
    at::Tensor tensor;
    std::optional<Value> value;
  };

  AnyGraph& graph() { return forward_->builder().graph(); }

  static decltype(AutogradEdge::function) history_of(const at::Tensor& tensor) {
    const auto* meta = tensor.defined() ? torch::autograd::impl::get_autograd_meta(tensor) : nullptr;
    return meta != nullptr ? meta->grad_fn_ : nullptr;
  }

  static AutogradEdge edge_of(const at::Tensor& tensor) {
    return {history_of(tensor), static_cast<std::uint32_t>(tensor.output_nr())};
  }

  [[nodiscard]] bool is_new(const decltype(AutogradEdge::function)& node) const {
    return node && node->sequence_nr() + 1 >= starts_.front().sequence_number &&
           node->name().find("CppNode") != std::string::npos;
  }

  [[nodiscard]] bool has_new_base(const at::Tensor& tensor) const {
    const auto history = tensor.is_view() ? history_of(at::Tensor(tensor._base())) : nullptr;
    return history && history->sequence_nr() >= starts_.back().sequence_number &&
           history->name().ends_with("CopySlices");
  }

  void forget() {
    starts_.clear();
    seen_.clear();
  }

  // A function takes a sequence number before it turns gradients off.
  void note_start() {
    if (at::GradMode::is_enabled()) return forget();
    if (at::sequence_number::peek() != sequence_number_)
      starts_.push_back({at::sequence_number::peek(), forward_->next_id()});
  }

  void note_tensor(const at::Tensor& tensor) {
    const auto is_it = [&](const Seen& seen) { return seen.tensor.is_same(tensor); };
    if (is_dataless(tensor) && std::ranges::none_of(seen_, is_it))
      seen_.push_back({tensor, forward_->builder().latest_value_of(tensor)});
  }

  // A function's input may be gone, and have been read by no call, when its edge is looked at.
  void note_history(const at::Tensor& tensor) {
    if (const std::optional<Value> value = forward_->builder().latest_value_of(tensor))
      histories_.try_emplace(edge_of(tensor), *value);
  }

  [[nodiscard]] bool is_outside(std::optional<Value> value, NodeId first) {
    return value && graph().contains(value->node) && (value->node < first || !graph().node(value->node).is_call());
  }

  Value input_at(const AutogradEdge& edge, NodeId first) {
    const auto is_its_leaf = [&](const at::Tensor& tensor) {
      return tensor.requires_grad() && torch::autograd::impl::try_get_grad_accumulator(tensor) == edge.function;
    };
    if (edge.function->next_edges().empty()) {
      const at::Tensor twin = session_->adopt(forward_->find_tensor(is_its_leaf));
      require<Error>(twin.defined(), "one of its inputs is not in the trace");
      const auto seen = std::ranges::find_if(seen_, [&](const Seen& each) { return each.tensor.is_same(twin); });
      return seen != seen_.end() ? seen->value.value() : forward_->operand_for(twin, {}).value().value();
    }
    for (const Seen& seen : seen_) {
      if (is_outside(seen.value, first) && edge_of(seen.tensor) == edge) return *seen.value;
    }
    const auto found = histories_.find(edge);
    require<Error>(found != histories_.end(), "one of its inputs is not in the trace");
    return found->second;
  }

  void lose_gradients(std::string reason) { graph().annotations().lost_gradients.push_back(std::move(reason)); }

  std::vector<NodeId> calls_from(NodeId first) {
    std::vector<NodeId> calls;
    for (std::size_t index = to_index(first); index < graph().id_limit(); ++index) {
      const auto id = static_cast<NodeId>(index);
      if (graph().contains(id) && graph().node(id).is_call()) calls.push_back(id);
    }
    return calls;
  }

  // Takes the calls from `first` on out of the graph. The tensors from before are again the values that they were.
  void erase_from(NodeId first) {
    const std::vector<NodeId> calls = calls_from(first);
    for (const NodeId id : calls | std::views::reverse) graph().erase(id);
    for (const auto& [tensor, value] : seen_) {
      if (is_outside(value, first)) forward_->builder().remember(tensor, *value);
    }
  }

  void merge(AutogradNode& node) {
    const std::string full_name = node.name();
    const std::string name =
        class_name(full_name.substr(full_name.find('<') + 1, full_name.size() - full_name.find('<') - 2));
    const auto start = std::ranges::upper_bound(starts_, node.sequence_nr(), {}, &Start::sequence_number);
    const NodeId first = start != starts_.end() ? start->first : starts_.back().first;
    const std::size_t lost = graph().annotations().lost_gradients.size();
    Tensors outputs;
    for (const Seen& seen : seen_) {
      if (history_of(seen.tensor).get() == &node) outputs.push_back(seen.tensor);
    }
    std::ranges::sort(outputs, {}, [](const at::Tensor& output) { return output.output_nr(); });
    try {
      FunctionCalls function{.name = name};
      for (const AutogradEdge& edge : node.next_edges()) {
        if (edge.is_valid()) function.inputs.push_back(input_at(edge, first));
      }
      for (const at::Tensor& output : outputs) function.results.push_back(forward_->operand_for(output, no_grad));
      function.outputs = outputs.size();
      add_function(std::move(function), node, std::move(outputs), first);
      graph().annotations().lost_gradients.resize(lost);
    } catch (const std::exception& error) {
      std::string_view cause = error.what();
      graph().annotations().lost_gradients.resize(lost);
      lose_gradients(concat("the backward of ", name, " cannot be traced (", take_until(cause, "\n"), ')'));
    }
  }

  void add_function(FunctionCalls function, AutogradNode& node, Tensors results, NodeId first) {
    // What the program could still read is a result too. It is known only once the function has let go of its own.
    std::vector<std::pair<WeakTensor, Operand>> made;
    for (const Seen& seen : seen_) {
      if (!is_outside(seen.value, first) && history_of(seen.tensor).get() != &node)
        made.emplace_back(seen.tensor.getIntrusivePtr(), forward_->operand_for(seen.tensor, no_grad));
    }
    function.forward = calls_from(first);
    // Calls that make a gradient contiguous are recorded only if it is not, and a backward may also count on it.
    try {
      trace_backward(function, node, results, false);
    } catch (const std::exception&) {
      trace_backward(function, node, results, true);
    }
    node.release_variables();
    std::erase_if(seen_, [&](const Seen& seen) { return !is_outside(seen.value, first); });
    // A view holds its base.
    const auto is_base = [&](const at::Tensor& tensor) {
      return std::ranges::any_of(
          results, [&](const at::Tensor& each) { return each.is_view() && each._base().is_same(tensor); });
    };
    for (const auto& [weak, value] : made) {
      const at::Tensor tensor = tensor_or_none(weak);
      if (!tensor.defined() || (is_base(tensor) && tensor.use_count() == 2)) continue;
      results.push_back(tensor);
      function.results.push_back(value);
    }

    const MergedCall merged = merged_call(graph(), function);
    std::vector<std::string> modules;
    modules.reserve(function.forward.size());
    for (const NodeId id : function.forward) modules.emplace_back(graph().node(id).module());
    const RegionId region = graph().node(function.forward.front()).region();
    erase_from(first);
    const NodeId id = forward_->builder().add(CallFunction{}, merged.op, merged.operands, results,
                                              {.region = region, .body = &merged.body});
    forward_->place_like(id, function.forward, modules);
    for (const at::Tensor& output : std::span(results).first(function.outputs)) note_history(output);
  }

  // Leaves the calls in the graph, unless it throws.
  void trace_backward(FunctionCalls& function, AutogradNode& node, const Tensors& outputs, bool is_contiguous) {
    const c10::impl::ForceDispatchKeyGuard as_in_the_program(keys_);
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const at::NoGradGuard as_in_backward;
    const NodeId first = forward_->next_id();
    Tensors sources;
    for (const at::Tensor& output : outputs) {
      MetaTensor layout = meta(meta_of(output).sizes, to_dtype(output.scalar_type()));
      if (!is_contiguous) {
        for (Int& stride : layout.strides) stride *= 2;
      }
      sources.push_back(make_leaf(layout, session_->ledger()));
    }
    function.gradient_source = forward_->builder().add(CallFunction{}, Opaque{"gradients"}, {}, sources);
    Tensors given(node.num_inputs());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      given[to_index(outputs[i].output_nr())] = sources[i];
      if (is_contiguous)
        forward_->builder().add(CallMethod{}, ops::Contiguous{}, {Value{first, static_cast<std::uint32_t>(i)}},
                                {&sources[i], 1});
    }
    const auto leave = c10::make_scope_exit([&] { is_in_backward_ = false; });
    is_in_backward_ = true;
    try {
      const Tensors gradients = node(std::move(given));
      function.gradients.clear();
      for (std::size_t i = 0; i < node.num_outputs(); ++i) {
        if (node.next_edge(i).is_valid())
          function.gradients.push_back(forward_->operand_for(session_->adopt(gradients.at(i)), no_grad));
      }
      function.backward = calls_from(static_cast<NodeId>(to_index(first) + 1));
    } catch (...) {
      erase_from(first);
      throw;
    }
  }

  static constexpr NodeOptions no_grad{.mode = {.grad_enabled = false}};

  Session* session_;
  ForwardRecorder* forward_;
  c10::impl::LocalDispatchKeySet keys_ = c10::impl::tls_local_dispatch_key_set();
  // After the latest call.
  std::uint64_t sequence_number_ = at::sequence_number::peek();
  // Where a function may have begun, since the last call with gradients.
  std::vector<Start> starts_;
  std::vector<Seen> seen_;
  std::unordered_map<AutogradEdge, Value> histories_;
  bool is_in_backward_ = false;
};

}  // namespace metafx::detail
