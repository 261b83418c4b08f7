#pragma once

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <metafx/analysis/cost.hpp>
#include <metafx/device/cuda_choice.hpp>
#include <metafx/device/kernels/kernel_call.hpp>
#include <metafx/device/kernels/kernel_model.hpp>
#include <metafx/libtorch/aten/inventory.hpp>
#include <metafx/libtorch/aten/mode.hpp>
#include <metafx/libtorch/capture/assumptions.hpp>
#include <metafx/libtorch/capture/attribution.hpp>
#include <metafx/libtorch/eager/eager_log.hpp>
#include <metafx/libtorch/eager/eager_session.hpp>
#include <metafx/libtorch/eager/frontend.hpp>
#include <metafx/ops/copy.hpp>
#include <metafx/support/hash.hpp>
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

// Listens to an eager program, which says nothing of its phases: they are read from autograd and from its modules.
class EagerRecorder final : EagerListener {
 public:
  EagerRecorder(const OpTable& table, const AnyDevice& device, Frontend frontend, Leftovers& leftovers)
      : device_(device), frontend_(std::move(frontend)), session_(table, *this, device, frontend_, leftovers) {
    log_.emplace(session_.ledger(), StorageLabels());
  }

  EagerSession& session() { return session_; }
  EagerLog& log() { return *log_; }
  [[nodiscard]] const Frontend& frontend() const { return frontend_; }
  [[nodiscard]] const AnyDevice& device() const { return device_; }
  // Those of the whole program.
  std::vector<std::string>& assumptions() { return assumptions_; }
  // Whether autograd has recorded anything since the log began.
  [[nodiscard]] bool has_history() const { return at::sequence_number::peek() != first_sequence_number_; }
  [[nodiscard]] bool is_in_model() const { return forward_depth_ > 0 || is_in_backward(); }

  // The program's calls are in this phase, whatever else it seems, until that is set again.
  void set_phase(std::optional<Phase> phase) { given_phase_ = phase; }
  // The calls get no nodes, as if a driver made them.
  void set_anonymous(bool is_anonymous) { is_anonymous_ = is_anonymous; }
  void set_updating(bool is_updating) { is_updating_ = is_updating; }

  void add_modules(const Inventory& inventory) {
    for (const ModuleInfo& module : inventory.modules) {
      const auto [position, is_new] = module_positions_.try_emplace(module.path, modules_.size());
      if (is_new) modules_.emplace_back();
      modules_[position->second] = module;
    }
    for (const auto& [module, path] : inventory.paths) paths_.insert_or_assign(module, path);
  }

  // A module without a path is taken for a part of the one that calls it.
  void push_module(std::optional<std::string_view> path) {
    const bool in_forward = forward_depth_ > 0 || !is_in_backward();
    scopes_.push_back({std::string(path.value_or(module())), in_forward});
    if (in_forward && forward_depth_++ == 0) ++forward_count_;
  }

  void pop_module() {
    if (scopes_.empty()) return;
    if (scopes_.back().in_forward && --forward_depth_ == 0) latest_ = Phase::Forward;
    scopes_.pop_back();
  }

  [[nodiscard]] NodeOptions kernel_options() {
    const bool has_origin = log_->calls().contains(origin_);
    return {.module = has_origin ? log_->calls().node(origin_).module() : caller_,
            .mode = {.grad_enabled = false},
            .phase = phase_,
            .origin = origin_};
  }

  // Ends the log, and begins another.
  AnyStep cut(std::span<const at::Tensor> results, const StepOptions& options) {
    AnyStep step = log_->finish(results, options);
    step.forward.annotations().modules = modules_;
    if (!frontend_.reports_modules) infer_modules(step);
    begin_log();
    return step;
  }

  // The same, where what has been logged is of no interest.
  void begin_log() {
    log_.emplace(session_.ledger(), log_->hand_over());
    session_.borrowed().sweep();
    autograd_ = {};
    first_calls_.clear();
    unplaced_.clear();
    origin_ = NodeId::None;
    latest_.reset();
    first_sequence_number_ = at::sequence_number::peek();
  }

 private:
  struct Scope {
    std::string path;
    bool in_forward;
  };

  // The flags that one line has read since a model was last called.
  struct Reads {
    std::size_t forward = 0;
    std::size_t count = 0;
  };

  static constexpr std::size_t most_equal_answers = 1000;

  [[nodiscard]] std::string_view module() const { return scopes_.empty() ? std::string_view() : scopes_.back().path; }
  [[nodiscard]] std::string_view source_line() const { return frontend_.source_line ? frontend_.source_line() : ""; }

  void infer_modules(AnyStep& step) {
    ModulePlacer::place(step.forward, std::move(unplaced_), scoped_);
    for (const AnyNode kernel : step.joint.nodes()) {
      if (step.forward.contains(kernel.origin()))
        step.joint.set_module(kernel.id(), step.forward.node(kernel.origin()).module());
    }
  }

  // The module whose weight the call reads, if that is to tell.
  std::string_view owner_among(c10::ArrayRef<c10::IValue> arguments) {
    std::string_view owner;
    if (frontend_.reports_modules) return owner;
    for (const at::Tensor& tensor : tensors_among(arguments)) {
      const std::string_view path = log_->owner_of(tensor);
      if (!path.empty() && is_within(path, module())) owner = path;
    }
    return owner;
  }

  Phase phase_now() {
    if (given_phase_) return *given_phase_;
    if (forward_depth_ > 0) return Phase::Forward;
    if (is_in_backward()) {
      if (latest_ != Phase::Backward) creates_graph_ = at::GradMode::is_enabled();
      latest_ = Phase::Backward;
      const bool repeats_forward = !scopes_.empty() || (at::GradMode::is_enabled() && !creates_graph_);
      return repeats_forward ? Phase::Recompute : Phase::Backward;
    }
    if (latest_ == Phase::Backward) latest_ = Phase::Optimizer;
    if (!at::GradMode::is_enabled() && (is_updating_ || latest_ == Phase::Optimizer)) return Phase::Optimizer;
    return latest_ ? Phase::Loss : Phase::Forward;
  }

  // For a `ModuleScope`.
  void enter_module(const void* object, std::string_view name) override {
    const auto found = paths_.find(object);
    std::string path = found != paths_.end() ? found->second : std::string(module());
    if (!name.empty()) path = child_path(path, name);
    if (!name.empty() && !module_positions_.contains(path)) add_modules({.modules = {{path, ""}}});
    push_module(*scoped_.insert(std::move(path)).first);
  }

  void leave_module() override { pop_module(); }

  void on_twin(const at::Tensor& /*original*/, const at::Tensor& /*twin*/) override {}

  void on_call(const DispatchedCall& call, c10::function_ref<void()> proceed) override {
    note_assumptions(call, device_.kind, log_->annotations());
    if (!call.facts.is_builtin && frontend_.flops) stated_flops_ = frontend_.flops(call.schema, call.arguments());
    if (!call.is_outermost) return watch_saves(call, proceed);
    try {
      on_program_call(call, proceed);
    } catch (Error& error) {
      error.prepend(place_of(module(), short_name(call.schema), short_name(call.schema)));
      throw;
    }
  }

  void on_program_call(const DispatchedCall& call, c10::function_ref<void()> proceed) {
    if (is_replaying_) return proceed();
    phase_ = phase_now();
    caller_ = module();
    if (phase_ == Phase::Optimizer && runs_on_all_tensors(short_name(call.schema)))
      log_->annotations().is_update_batched = true;
    if (phase_ == Phase::Backward) {
      origin_ = autograd_.current().value_or(origin_);
      return proceed();
    }
    origin_ = phase_ == Phase::Recompute ? first_call_of(call) : NodeId::None;
    const bool is_in_forward = phase_ == Phase::Forward || phase_ == Phase::Loss;
    if (is_in_forward && !is_anonymous_ && call.facts.returns_tensors && !stays_on_host(call) &&
        !call.schema.name().starts_with("c10d::")) {
      const std::string owner(owner_among(call.arguments()));
      if (!owner.empty()) caller_ = owner;
      const NodeOptions options{.module = caller_, .mode = current_mode(), .phase = phase_, .source = source_line()};
      const auto run = [&](NodeId id) {
        origin_ = id;
        watch_saves(call, proceed);
      };
      const NodeId id = log_->add_call(call, run, options);
      first_calls_.insert_or_assign(key_of(call, options.module, options.source), id);
      if (!frontend_.reports_modules && owner.empty()) unplaced_.insert(unplaced_.end(), id);
    } else {
      watch_saves(call, proceed);
    }
    if (phase_ != Phase::Optimizer) autograd_.claim(origin_);
  }

  static bool runs_on_all_tensors(std::string_view op) {
    return op.starts_with("_foreach_") || op.starts_with("_fused_");
  }

  void watch_saves(const DispatchedCall& call, c10::function_ref<void()> proceed) {
    if (!at::GradMode::is_enabled() || (phase_ != Phase::Forward && phase_ != Phase::Loss)) return proceed();
    log_->saves().watch(call, origin_, proceed);
  }

  [[nodiscard]] bool stays_on_host(const DispatchedCall& call) const {
    bool stays = session_.ledger().opens_on_host();
    for (const c10::IValue& argument : call.arguments())
      for_each_tensor(argument, [&](const at::Tensor& tensor) { stays = stays && !is_on_device(tensor); });
    return stays;
  }

  static std::uint64_t key_of(const DispatchedCall& call, std::string_view module, std::string_view source) {
    return hash_text(call.schema.name(), hash_text(module, hash_text(source)));
  }

  // The call of forward that a checkpoint is repeating.
  NodeId first_call_of(const DispatchedCall& call) {
    const NodeId waiting = autograd_.current().value_or(NodeId::None);
    const bool is_known = log_->calls().contains(waiting);
    const std::string_view path = scopes_.empty() && is_known ? log_->calls().node(waiting).module() : module();
    const auto found = first_calls_.find(key_of(call, path, source_line()));
    return found != first_calls_.end() ? found->second : waiting;
  }

  void on_kernel(BoundCall call, const Tensors& results) override {
    const bool has_values = note_values(call, results);
    const auto touches_device = [](const CallOperand& operand) { return is_on_device(operand.tensor); };
    if (std::ranges::none_of(call.operands, touches_device) && std::ranges::none_of(results, is_on_device)) {
      if (call.op.work() == Work::Contraction && forward_depth_ > 0)
        add_once(assumptions_, "A part of the model runs on the host, and is not counted.");
      return;
    }
    if (!has_values) note_unknown_sizes(call);
    if (call.op.is<ops::Receive>())
      add_once(assumptions_,
               "What the rank receives has been sent already, so no time is spent waiting for other stages.");
    if (stated_flops_ && call.op.is<Opaque>()) {
      auto opaque = call.op.get<Opaque>();
      opaque.arguments.push_back({stated_flops_argument, Scalar(*std::exchange(stated_flops_, std::nullopt))});
      call.op = opaque;
    }
    if (device_.kind == Device::CUDA) take_gpu_memory(call, results);
    const bool waits = is_blocking_transfer(call, results);
    log_->add_kernel(std::move(call), results, kernel_options());
    if (const int stream = session_.ledger().memory().stream(); stream != 0)
      log_->annotations().side_kernels.push_back({session_.ledger().latest_kernel(), stream});
    if (waits) on_wait();
  }

  void on_wait() override { log_->note_wait(); }

  static bool is_blocking_transfer(const BoundCall& call, const Tensors& results) {
    if (!call.op.is<ops::ToCopy>() && !call.op.is<ops::CopyInto>()) return false;
    const at::Tensor& source = call.operands.back().tensor;
    return source.defined() && is_on_device(source) != is_on_device(results.front()) &&
           number_argument(call.op.spelled(call.operands.size()), "non_blocking").value_or(0).to_double() == 0;
  }

  // Returns whether the results have values.
  static bool note_values(const BoundCall& call, const Tensors& results) {
    bool have_values = true;
    for (const at::Tensor& result : results) {
      DatalessStorage* storage = dataless_storage(result);
      if (storage == nullptr) continue;
      have_values = have_values && storage->has_values();
      if (!storage->has_values() && call.op.work() != Work::None) {
        storage->stand_in = StandInRule(call.op.is_typed() ? info_of(call.op).name : "")(call.operands, result);
      }
    }
    return have_values;
  }

  void note_unknown_sizes(const BoundCall& call) {
    note_assumptions(call.op, log_->annotations());
    if (!call.op.is_typed() || info_of(call.op).is_upper_bound == nullptr) return;
    if (call.op.is_upper_bound(positional_metadata(call.operands))) on_largest_size();
  }

  void take_gpu_memory(const BoundCall& call, const Tensors& results) {
    LiveMemory& memory = session_.ledger().memory();
    // Backward has a thread of its own on a GPU, and each thread a workspace.
    bool& has_workspace = is_in_backward() ? backward_has_workspace_ : forward_has_workspace_;
    if (runs_in_cublas(call.op) && !std::exchange(has_workspace, true))
      memory.take_block(cublas_workspace_bytes(device_.compute_capability));
    if (!may_take_scratch(call.op, Device::CUDA)) return;
    std::vector<MetaTensor> made;
    for (const at::Tensor& result : results) made.push_back(meta_of(result));
    memory.use_scratch(scratch_blocks(call.op, positional_metadata(call.operands), made, device_));
  }

  void on_largest_size() override { log_->annotations().upper_bound = true; }

  bool assumes_ordinary_data(Peculiarity question) override {
    // The program's own `nonzero` has a largest size.
    const auto node = torch::autograd::get_current_node();
    const bool in_derivative = node && has_formula_for_special_data(node->name());
    return assume_ordinary_data(question, in_derivative, log_->annotations());
  }

  double stand_in_for(const at::Tensor& tensor, double suggested) override {
    const auto [reads, is_new] = stand_ins_by_line_.try_emplace(place_of_program());
    if (is_new)
      assumptions_.push_back(
          concat(reads->first, " reads a tensor that has no data, and is given the stand-in ", suggested, '.'));
    // A loop that waits for its data to change, as rejection sampling does, would never end.
    if (reads->second.forward != forward_count_) reads->second = {.forward = forward_count_};
    const bool is_stuck = tensor.scalar_type() == at::kBool && ++reads->second.count % most_equal_answers == 0;
    return is_stuck ? static_cast<double>(suggested == 0) : suggested;
  }

  void on_random_answer() override {
    if (forward_depth_ > 0)
      add_once(assumptions_, place_of_program() + " reads a random number, and one draw is followed.");
  }

  [[nodiscard]] std::string place_of_program() const {
    const std::string_view line = source_line();
    return std::string(line.empty() ? "The program" : line);
  }

  [[nodiscard]] bool runs_backward() const override { return true; }
  std::size_t enter_checkpoint() override { return latest_call(); }
  void leave_checkpoint(std::size_t /*checkpoint*/, std::span<const at::Tensor> /*kept*/) override {}
  [[nodiscard]] std::size_t latest_call() const override { return to_index(origin_); }

  [[nodiscard]] bool can_replay_kernels() const override { return true; }
  void replay_kernel(std::size_t call, c10::function_ref<void()> replay) override {
    const auto leave = c10::make_scope_exit([this, phase = phase_, origin = origin_, outer = is_replaying_] {
      phase_ = phase;
      origin_ = origin;
      is_replaying_ = outer;
    });
    phase_ = is_in_backward() ? Phase::Recompute : phase_;
    origin_ = static_cast<NodeId>(call);
    is_replaying_ = true;
    replay();
  }

  AnyDevice device_;
  Frontend frontend_;
  std::vector<ModuleInfo> modules_;
  std::unordered_map<std::string, std::size_t> module_positions_;
  std::unordered_map<const void*, std::string> paths_;
  // For modules that are inferred.
  ModulePlacer::Paths scoped_;
  std::set<NodeId> unplaced_;
  std::vector<Scope> scopes_;
  std::size_t forward_depth_ = 0;
  std::vector<std::string> assumptions_;
  std::map<std::string, Reads> stand_ins_by_line_;
  std::size_t forward_count_ = 0;

  // Of the call that is running.
  Phase phase_ = Phase::Forward;
  NodeId origin_ = NodeId::None;
  std::string caller_;
  std::optional<Int> stated_flops_;

  // The last of forward, backward and update that the program has been seen in.
  std::optional<Phase> latest_;
  std::optional<Phase> given_phase_;
  bool creates_graph_ = false;
  bool is_anonymous_ = false;
  bool is_updating_ = false;
  bool is_replaying_ = false;
  bool forward_has_workspace_ = false;
  bool backward_has_workspace_ = false;
  AutogradOrigins autograd_;
  // By module, line and op.
  std::unordered_map<std::uint64_t, NodeId> first_calls_;
  std::uint64_t first_sequence_number_ = at::sequence_number::peek();

  EagerSession session_;
  std::optional<EagerLog> log_;
};

}  // namespace metafx::detail
