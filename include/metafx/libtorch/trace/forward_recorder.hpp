#pragma once

// Records the calls that a model makes, with their modules and regions.

#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <metafx/ir/input_shapes.hpp>
#include <metafx/libtorch/aten/inventory.hpp>
#include <metafx/libtorch/aten/mode.hpp>
#include <metafx/libtorch/aten/nested.hpp>
#include <metafx/libtorch/dataless/session.hpp>
#include <metafx/libtorch/trace/graph_builder.hpp>
#include <metafx/libtorch/trace/literals.hpp>
#include <metafx/libtorch/trace/script_paths.hpp>
#include <metafx/trace/module_paths.hpp>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace metafx::detail {

class ForwardRecorder {
 public:
  ForwardRecorder(Session& session, Inventory inventory) : session_(&session), inventory_(std::move(inventory)) {
    std::erase_if(inventory_.state, [&](const StateTensor& state) { return !state.tensor.defined(); });
    for (const StateTensor& state : inventory_.state) {
      declared_.try_emplace(state.tensor.unsafeGetTensorImpl(), &state);  // one that has two paths keeps the first
      session.twins().protect(state.tensor);
    }
    graph().annotations().modules = inventory_.modules;
  }

  // The id that the next node will have.
  NodeId next_id() { return static_cast<NodeId>(graph().id_limit()); }
  [[nodiscard]] const NamedTensors& attributes() const { return attributes_; }

  std::string input_name(std::string_view given) {
    if (!given.empty()) return std::string(given);
    return unnamed_inputs_++ == 0 ? "input" : concat("input_", unnamed_inputs_ - 1);
  }

  void add_input(std::string_view name, const at::Tensor& tensor) {
    builder_.add(Placeholder{name}, {}, {}, {&tensor, 1});
  }

  StateTensor add_attribute(const at::Tensor& original, const at::Tensor& twin) {
    const auto found = declared_.find(original.unsafeGetTensorImpl());
    const StateTensor state = found != declared_.end() ? *found->second : anonymous_state(original);
    const std::string_view module = before_last(state.path, ".");
    builder_.add(GetAttr{state.path, state.role}, {}, {}, {&twin, 1}, {.module = module});
    if (!module.empty()) owners_.try_emplace(dataless_storage(twin)->id(), module);
    attributes_.emplace(state.path, state.role == Role::Constant ? lasting(original) : original);
    if (state.role == Role::Parameter) dataless_storage(twin)->forget_values();
    return state;
  }

  // `proceed` is given the id of the call's node, or none if it gets no node.
  void record(const DispatchedCall& call, c10::function_ref<void(NodeId)> proceed) {
    const std::string_view owner = owner_among(call.arguments());
    const std::string scope = inventory_.is_script ? script_paths_.current(owner) : scopes_.back();
    const bool is_owned = !owner.empty() && !inventory_.is_script && is_within(owner, scope);
    const std::string_view module = is_owned ? owner : scope;
    const auto place = [&] { return place_of(module, short_name(call.schema), short_name(call.schema)); };
    try {
      if ((!call.facts.returns_tensors && !call.schema.is_mutable()) || literals_.absorbs(call))
        return proceed(NodeId::None);
      const NodeId id = add_call(call, proceed, {.module = module, .mode = current_mode(), .region = regions_.back()});
      if (!is_owned && !inventory_.is_script) unplaced_.insert(unplaced_.end(), id);
    } catch (Error& error) {
      error.prepend(place());
      throw;
    } catch (const c10::Error& error) {
      fail(place(), ": ", first_line_of(error));
    }
  }

  // A module that is not part of the model changes nothing.
  void enter_module(const void* module, std::string_view name) {
    const auto found = inventory_.paths.find(module);
    std::string path = found != inventory_.paths.end() ? found->second : scopes_.back();
    if (!name.empty()) path = child_path(path, name);
    if (!name.empty() && !scoped_.contains(path)) graph().annotations().modules.push_back({path, ""});
    scoped_.insert(path);
    scopes_.push_back(std::move(path));
  }
  void leave_module() { scopes_.pop_back(); }

  void enter_region() { regions_.push_back(graph().add_region({RegionKind::Checkpoint, regions_.back()})); }
  void leave_region() { regions_.pop_back(); }

  // As `SessionListener::origin_of`.
  std::string origin_of(StorageId storage) {
    const std::optional<Value> value = builder_.first_value_in(storage);
    if (!value || !graph().contains(value->node)) return "";
    AnyGraph placed = graph();
    if (!inventory_.is_script) ModulePlacer::place(placed, unplaced_, scoped_);
    const AnyNode maker = placed.node(value->node);
    if (!maker.is_call()) return concat(". The tensor is the ", name_of(*maker.role()), ' ', maker.target());
    std::string sentence = concat(". The tensor comes from ", maker.op().name());
    if (!maker.module().empty()) sentence += concat(" in ", maker.module());
    // Its module has not ended yet, so only the last layer that ran can tell which that is.
    for (NodeId id = maker.previous(); unplaced_.contains(maker.id()) && id != NodeId::None;
         id = placed.node(id).previous()) {
      const AnyNode earlier = placed.node(id);
      if (earlier.is_call() && earlier.module().size() > maker.module().size())
        return concat(sentence, ", after ", earlier.module());
    }
    return sentence;
  }

  // The program can change a tensor's values, and its place in autograd, without a call that the dispatcher sees.
  Operand operand_for(const at::Tensor& tensor, const NodeOptions& options) {
    if (!tensor.defined()) return {};
    literals_.catch_up(tensor, options, [&](at::Tensor values) {
      return attributes_.emplace(unused_path("constant_", constants_), std::move(values)).first->first;
    });
    const Operand operand = builder_.operand_for(tensor, options);
    if (const char* code = own_backward_of(tensor, graph().node(operand.value()->node).mode())) {
      graph().annotations().lost_gradients.push_back(
          concat("the gradient of ", graph().node(operand.value()->node).place(), " goes through ", code));
    }
    if (tensor.requires_grad() || !graph().node(operand.value()->node).output(operand.value()->index).requires_grad)
      return operand;
    return Value{builder_.add(CallFunction{}, ops::Detach{}, {operand}, {&tensor, 1}, options)};
  }

  // One of the model's own, or of the trace's, for which `wanted` holds. Undefined if there is none.
  [[nodiscard]] at::Tensor find_tensor(c10::function_ref<bool(const at::Tensor&)> wanted) const {
    for (const StateTensor& state : inventory_.state) {
      if (wanted(state.tensor)) return state.tensor;
    }
    for (const auto& [path, tensor] : attributes_) {
      if (wanted(tensor)) return tensor;
    }
    return builder_.find_tensor(wanted);
  }

  GraphBuilder& builder() { return builder_; }

  // The node for the calls `merged` is in the module of the first that has a sure one.
  void place_like(NodeId node, std::span<const NodeId> merged, std::span<const std::string> modules) {
    const auto sure = std::ranges::find_if(merged, [&](NodeId id) { return !unplaced_.contains(id); });
    graph().set_module(node, modules[sure != merged.end() ? to_index(sure - merged.begin()) : 0]);
    if (sure == merged.end()) unplaced_.insert(node);
  }

  AnyGraph finish(Flattened& results) {
    std::vector<Operand> operands;
    for (at::Tensor& result : results.tensors) {
      result = session_->adopt(result);
      operands.push_back(operand_for(result, {}));
    }
    graph().output(std::move(operands));
    graph().annotations().result_paths = results.paths;
    note_unread_state();
    fix_input_shapes(graph());
    if (!inventory_.is_script) ModulePlacer::place(graph(), std::move(unplaced_), scoped_);
    return std::move(graph());
  }

 private:
  AnyGraph& graph() { return builder_.graph(); }

  void note_unread_state() {
    std::set<const c10::StorageImpl*> counted;
    for (const StateTensor& state : inventory_.state) {
      const bool is_first_name = declared_.at(state.tensor.unsafeGetTensorImpl()) == &state;
      if (!is_first_name || session_->twins().has_twin(state.tensor)) continue;
      if (state.role == Role::Parameter)
        graph().annotations().unread_parameters.push_back({state.path, meta_of(state.tensor)});
      if (!state.tensor.has_storage() || session_->twins().has_twin_storage(state.tensor)) continue;
      if (counted.insert(state.tensor.storage().unsafeGetStorageImpl()).second)
        graph().annotations().idle_state.push_back({state.path, meta_of(state.tensor), state.role});
    }
  }

  // When the graph runs, memory from from_blob may be gone, and a constant from an earlier trace needs its data.
  static at::Tensor lasting(const at::Tensor& constant) {
    const Untraced untraced;
    const DatalessStorage* storage = dataless_storage(constant);
    if (storage != nullptr) return storage->has_values() ? real_view(constant).clone() : constant;
    return constant.storage().allocator() == nullptr ? constant.clone() : constant;
  }

  // A tensor that a callable captured, or that a module holds without registering it.
  StateTensor anonymous_state(const at::Tensor& tensor) {
    if (tensor.requires_grad()) return {unused_path("parameter_", anonymous_parameters_), tensor, Role::Parameter};
    return {unused_path("constant_", constants_), tensor, Role::Constant};
  }

  std::string unused_path(std::string_view stem, std::size_t& count) const {
    std::string path = concat(stem, count++);
    const bool is_taken = std::ranges::find(inventory_.state, path, &StateTensor::path) != inventory_.state.end();
    return is_taken ? unused_path(stem, count) : path;
  }

  // C++ modules have no hooks, so a call is placed by the parameters and buffers that it is given.
  [[nodiscard]] std::string_view owner_among(c10::ArrayRef<c10::IValue> arguments) const {
    std::string_view owner;
    for (const c10::IValue& argument : arguments) {
      for_each_tensor(argument, [&](const at::Tensor& tensor) {
        const DatalessStorage* storage = dataless_storage(tensor);
        const auto found = storage != nullptr ? owners_.find(storage->id()) : owners_.end();
        if (found != owners_.end()) owner = found->second;
      });
    }
    return owner;
  }

  // A custom function runs its calls without gradients, and then gives their result a history of its own.
  static const char* own_backward_of(const at::Tensor& tensor, Mode made_in) {
    const torch::autograd::AutogradMeta* history = torch::autograd::impl::get_autograd_meta(tensor);
    if (history == nullptr) return nullptr;
    if (history->cpp_hooks_list_ && !history->cpp_hooks_list_->empty()) return "a hook";
    const bool is_custom =
        !made_in.grad_enabled && history->grad_fn_ && history->grad_fn_->name().find("CppNode") != std::string::npos;
    return is_custom ? "a custom autograd function" : nullptr;
  }

  NodeId add_call(const DispatchedCall& call, c10::function_ref<void(NodeId)> proceed, const NodeOptions& options) {
    BoundCall bound = bind_call(call.facts.arguments, call.schema, call.arguments());
    std::vector<Operand> operands = operands_of(std::exchange(bound.operands, {}),
                                                [&](const at::Tensor& tensor) { return operand_for(tensor, options); });

    proceed(next_id());
    const NodeId id =
        builder_.add(CallFunction{}, std::move(bound.op), std::move(operands), tensors_among(call.results()), options);
    literals_.note(call, id);
    return id;
  }

  Session* session_;
  Inventory inventory_;
  ScriptPaths script_paths_{inventory_.modules};
  GraphBuilder builder_;
  NamedTensors attributes_;
  std::unordered_map<const c10::TensorImpl*, const StateTensor*> declared_;
  std::unordered_map<StorageId, std::string> owners_;
  std::vector<std::string> scopes_{""};
  ModulePlacer::Paths scoped_;
  std::set<NodeId> unplaced_;
  std::vector<RegionId> regions_{RegionId::None};
  Literals literals_{builder_, *session_->ledger()};
  std::size_t unnamed_inputs_ = 0;
  std::size_t constants_ = 0;
  std::size_t anonymous_parameters_ = 0;
};

}  // namespace metafx::detail
