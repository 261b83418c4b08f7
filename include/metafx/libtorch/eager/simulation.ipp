#pragma once

#ifdef METAFX_COMPILED
#include <metafx/libtorch/eager/simulation.hpp>
#endif

#include <algorithm>
#include <memory>
#include <metafx/libtorch/eager/eager_driver.hpp>
#include <metafx/libtorch/eager/job_tracker.hpp>
#include <metafx/support/compiled.hpp>
#include <utility>
#include <vector>

namespace metafx::detail {

struct Simulation::State {
  State(const OpTable& table, const AnyDevice& device, Frontend frontend)
      : recorder(table, device, std::move(frontend)) {}

  EagerRecorder recorder;
  JobTracker job{recorder};
  // Of `run_step`.
  Tensors leaves;
  bool compile_ignored = false;
};

METAFX_INLINE Simulation::Simulation(const OpTable& table, const AnyDevice& device, Frontend frontend) {
  check_device(device);
  require<Error>(current_hooks().session == nullptr, "a simulation or a trace is running on this thread already");
  state_ = std::make_unique<State>(table, device, std::move(frontend));
}

METAFX_INLINE Simulation::~Simulation() = default;

METAFX_INLINE void Simulation::declare(const Inventory& inventory, bool on_device) {
  EagerRecorder& recorder = state_->recorder;
  EagerSession& session = recorder.session();
  if (on_device) session.adopt_meta_device();
  for (const ModuleInfo& module : inventory.modules) recorder.add_module(module);
  for (const auto& [path, tensor, role] : inventory.state) {
    // In a program's own loop, an input comes and goes as any other tensor does.
    if (role == Role::Input && !on_device) continue;
    if (tensor.is_meta()) session.adopt_meta_device();
    const bool is_placed = on_device || tensor.is_meta();
    if (!session.adopt(tensor)) continue;
    // Only the batch is copied to a GPU, and not the whole data set that it is a part of.
    if (role == Role::Input && session.has_host() && tensor.storage().nbytes() > tensor.nbytes())
      tensor.set_data(tensor.detach().clone());
    if (is_placed) session.ledger().move_to_device(storage_id(tensor));
    if (role == Role::Parameter) forget_values(tensor);
    recorder.log().declare(path, tensor, role);
    if (on_device) state_->leaves.push_back(tensor);
  }
}

METAFX_INLINE void Simulation::forget_values(const at::Tensor& weight) {
  // A real weight is left alone until it is used.
  if (DatalessStorage* storage = dataless_storage(weight)) storage->discard_values();
}

METAFX_INLINE void Simulation::begin_forward(const void* model, const Inventory& inventory) {
  EagerSession& session = state_->recorder.session();
  state_->job.begin_forward(model);
  declare(inventory);
  if (session.has_host() && session.ledger().memory().peak_bytes() == 0) {
    session.put_all_on_device();
    for (std::size_t id = 0; id < session.ledger().size(); ++id)
      session.ledger().move_to_device(static_cast<StorageId>(id));
    add_once(state_->recorder.assumptions(),
             "The program moves nothing to the GPU, so all its tensors are taken to be there.");
  }
  std::vector<NamedTensor> named;
  for (const StateTensor& input : inventory.state) {
    if (input.role == Role::Input && has_plain_storage(input.tensor))
      named.push_back({input.path, meta_of(input.tensor)});
  }
  state_->job.set_inputs(std::move(named));
}

METAFX_INLINE void Simulation::end_forward(const Tensors& outputs) { state_->job.end_forward(outputs); }
METAFX_INLINE void Simulation::enter_module(std::optional<std::string_view> path) {
  state_->recorder.enter_module(path);
}
METAFX_INLINE void Simulation::leave_module() { state_->recorder.leave_module(); }
METAFX_INLINE bool Simulation::is_in_model() const { return state_->recorder.is_in_model(); }
METAFX_INLINE void Simulation::begin_update() { state_->recorder.set_updating(true); }

METAFX_INLINE void Simulation::end_update(const void* optimizer, std::string name) {
  state_->recorder.set_updating(false);
  state_->job.end_update(optimizer, std::move(name));
}

METAFX_INLINE void Simulation::ignore_compile() { state_->compile_ignored = true; }
METAFX_INLINE void Simulation::assume(std::string sentence) {
  add_once(state_->recorder.assumptions(), std::move(sentence));
}
METAFX_INLINE bool Simulation::pause(bool is_paused) { return state_->recorder.session().pause(is_paused); }
METAFX_INLINE bool Simulation::is_paused() const { return state_->recorder.session().is_paused(); }
METAFX_INLINE at::Tensor Simulation::copy_to_host(const at::Tensor& tensor) {
  return state_->recorder.session().copy_to_host(tensor);
}
METAFX_INLINE at::Tensor Simulation::readable(const at::Tensor& tensor) {
  return state_->recorder.session().readable(tensor);
}

METAFX_INLINE bool Simulation::shows_on_gpu(const at::Tensor& tensor) const {
  // What `vmap` and `grad` wrap is most often there.
  const bool is_wrapped = !tensor.has_storage() && tensor.key_set().has(kernel_key);
  return state_->recorder.session().has_host() && (is_on_device(tensor) || is_wrapped);
}

METAFX_INLINE CachingAllocator& Simulation::allocator() {
  return state_->recorder.session().ledger().memory().allocator();
}
METAFX_INLINE std::size_t Simulation::steps() const { return state_->job.steps(); }

METAFX_INLINE std::optional<ProfiledStep> Simulation::last_step() {
  std::optional<ProfiledStep> step = state_->job.last_step();
  if (!step) return std::nullopt;

  step->profile.compile_ignored = state_->compile_ignored;
  for (const std::string& assumption : state_->recorder.assumptions()) add_once(step->profile.assumptions, assumption);
  return step;
}

METAFX_INLINE AnyStep Simulation::run_step(const StepOptions& options, const EagerStep& step) {
  AnyStep ran = EagerDriver(state_->recorder, options, step, state_->leaves).run();
  ran.forward.annotations().assumptions = state_->recorder.assumptions();
  ran.forward.annotations().compile_ignored = state_->compile_ignored;
  return ran;
}

METAFX_INLINE bool is_simulated(const at::Tensor& tensor) { return is_dataless(tensor); }

METAFX_INLINE bool lacks_values(const at::Tensor& tensor) {
  const DatalessStorage* storage = dataless_storage(tensor);
  return storage != nullptr && !storage->has_values();
}

}  // namespace metafx::detail
