#pragma once

// Records the calls that a model makes, with their modules and regions.

#include <torch/csrc/jit/runtime/interpreter.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <metafx/ir/input_shapes.hpp>
#include <metafx/libtorch/graph_builder.hpp>
#include <metafx/libtorch/mode.hpp>
#include <metafx/libtorch/model.hpp>
#include <metafx/libtorch/session.hpp>
#include <metafx/ops/copy.hpp>
#include <metafx/trace/module_paths.hpp>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace metafx::detail {

// The interpreter lists its frames with dots between, a method's as "fc(Linear)::forward". "TOP" and "SELF" name no
// child.
inline std::string script_module_path() {
  std::string path;
  for (const std::string& frames : torch::jit::currentModuleHierarchy()) {
    for (std::string_view rest = frames; !rest.empty();) {
      const std::string_view frame = take_until(rest, ".");
      const std::string_view name = frame.substr(0, frame.find('('));
      if (name != frame && name != "TOP" && name != "SELF") path = child_path(path, name);
    }
  }
  return path;
}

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
    if (!module.empty()) owners_.try_emplace(traced_meta(twin).storage, module);
    attributes_.emplace(state.path, original);
    if (state.role == Role::Parameter) dataless_storage(twin)->forget_values();
    return state;
  }

  // `proceed` is given the id of the call's node, or none if it gets no node.
  void record(const DispatchedCall& call, c10::function_ref<void(NodeId)> proceed) {
    const std::string scope = inventory_.is_script ? script_module_path() : scopes_.back();
    const std::string_view owner = owner_among(call.arguments());
    const bool is_owned = !owner.empty() && !inventory_.is_script && is_within(owner, scope);
    const std::string_view module = is_owned ? owner : scope;
    const auto place = [&] { return place_of(module, short_name(call.schema), short_name(call.schema)); };
    try {
      if ((!call.facts.returns_tensors && !call.schema.is_mutable()) || fills_literal(call))
        return proceed(NodeId::None);
      const NodeId id = add_call(call, proceed, {.module = module, .mode = current_mode(), .region = regions_.back()});
      if (!is_owned && !inventory_.is_script) unplaced_.insert(id);
    } catch (const ShapeError& error) {
      fail<ShapeError>(place(), ": ", error.what());
    } catch (const Error& error) {
      fail(place(), ": ", error.what());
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

  AnyGraph finish(Flattened& results) {
    std::vector<Operand> operands;
    for (at::Tensor& result : results.tensors) {
      result = session_->adopt(result);
      catch_up(result, {});
      operands.push_back(builder_.operand_for(result));
    }
    graph().output(std::move(operands));
    graph().annotations().result_paths = results.paths;
    for (const StateTensor& state : inventory_.state) {
      const bool is_first_name = declared_.at(state.tensor.unsafeGetTensorImpl()) == &state;
      if (state.role != Role::Parameter || !is_first_name || session_->twins().has_twin(state.tensor)) continue;
      graph().annotations().unread_parameters.push_back({state.path, meta_of(state.tensor)});
    }
    fix_input_shapes(graph());
    if (!inventory_.is_script) ModulePlacer::place(graph(), std::move(unplaced_), scoped_);
    return std::move(graph());
  }

 private:
  AnyGraph& graph() { return builder_.graph(); }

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

  NodeId add_call(const DispatchedCall& call, c10::function_ref<void(NodeId)> proceed, const NodeOptions& options) {
    BoundCall bound = bind_call(session_->table(), call.schema, call.arguments());
    for (const Given& given : bound.operands) catch_up(given.tensor, options);
    std::vector<Operand> operands = builder_.operands_for(std::exchange(bound.operands, {}), options);
    const bool is_literal = call.schema.name() == "aten::empty" && is_in_torch_tensor();
    proceed(next_id());
    const NodeId id =
        builder_.add(CallFunction{}, std::move(bound.op), std::move(operands), tensors_among(call.results()), options);
    if (is_literal) blank_literals_.insert(id);
    return id;
  }

  // torch::tensor makes its tensor below autograd alone, while torch::empty goes below view tracking too.
  static bool is_in_torch_tensor() {
    using c10::impl::tls_is_dispatch_key_excluded;
    return tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradCPU) &&
           !tls_is_dispatch_key_excluded(c10::DispatchKey::ADInplaceOrView);
  }

  // Whether torch::tensor made the storage, and no node has read it yet.
  bool is_blank_literal(const DatalessStorage& storage) {
    const std::optional<Value> base = builder_.first_value_in(storage.id());
    return base && blank_literals_.contains(base->node) && graph().node(base->node).uses().empty();
  }

  // torch::tensor({...}) fills an empty tensor element by element. Those calls are left out, and it becomes a constant.
  bool fills_literal(const DispatchedCall& call) {
    const bool is_fill = call.schema.name() == "aten::fill_" && call.arguments()[1].isScalar();
    if (!is_fill && call.schema.name() != "aten::select") return false;
    const DatalessStorage* storage = dataless_storage(call.arguments()[0].toTensor());
    if (storage == nullptr || !storage->has_values() || !is_blank_literal(*storage)) return false;
    if (is_fill) literals_.insert(storage->id());
    return true;
  }

  // Adds to the graph what the program has written to `tensor` without a recorded call.
  void catch_up(const at::Tensor& tensor, const NodeOptions& options) {
    DatalessStorage* storage = dataless_storage(tensor);
    if (storage == nullptr || !storage->has_values()) return;
    if (literals_.erase(storage->id()) == 0 && !storage->was_written_directly()) return;
    const std::optional<Value> base = builder_.first_value_in(storage->id());
    if (!base) return;
    storage->account_for_values();

    const MetaTensor meta = graph().metadata(*base);
    const std::string path = unused_path("constant_", constants_);
    const at::Tensor& values = attributes_[path] = copy_of_values(tensor, meta);
    // The ids of this graph's storages are those of the ledger.
    MetaTensor constant_meta = meta_of(values);
    constant_meta.storage = session_->ledger()->open();
    session_->ledger()->close(constant_meta.storage);
    const Value constant = graph().get_attr(path, constant_meta, Role::Constant);
    if (is_blank_literal(*storage)) {
      builder_.replace_unread(
          *base, {graph().add(CallFunction{}, ops::LiftFreshCopy{}, {constant}, std::vector{meta}, options)});
    } else {
      graph().add(CallFunction{}, ops::CopyInto{}, {*base, constant}, std::vector{meta}, options);
    }
  }

  static at::Tensor copy_of_values(const at::Tensor& tensor, const MetaTensor& geometry) {
    const Untraced untraced;
    const at::Tensor view = real_view(tensor);
    set_geometry(view, geometry);
    return view.clone();
  }

  Session* session_;
  Inventory inventory_;
  GraphBuilder builder_;
  NamedTensors attributes_;
  std::unordered_map<const c10::TensorImpl*, const StateTensor*> declared_;
  std::unordered_map<StorageId, std::string> owners_;
  std::vector<std::string> scopes_{""};
  ModulePlacer::Paths scoped_;
  std::set<NodeId> unplaced_;
  std::vector<RegionId> regions_{RegionId::None};
  std::set<NodeId> blank_literals_;
  std::set<StorageId> literals_;
  std::size_t unnamed_inputs_ = 0;
  std::size_t constants_ = 0;
  std::size_t anonymous_parameters_ = 0;
};

}  // namespace metafx::detail
