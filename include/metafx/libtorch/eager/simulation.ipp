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

struct EagerSimulation::State {
  State(const OpTable& table, const AnyDevice& device, Frontend frontend, Leftovers& leftovers)
      : recorder(table, device, std::move(frontend), leftovers) {}

  EagerRecorder recorder;
  JobTracker job{recorder};
  // Of `run_step`.
  Tensors leaves;
  // Any one, for a message.
  std::string trained_part;
  bool compile_ignored = false;
  Int ranks = 1;
};

METAFX_INLINE EagerSimulation::EagerSimulation(const OpTable& table, const AnyDevice& device, Frontend frontend,
                                               const Inventory& model) {
  check_device(device);
  require<Error>(current_hooks().session == nullptr, "a simulation or a trace is running on this thread already");
  leftovers_ = std::make_unique<Leftovers>(frontend.leftovers, model);
  state_ = std::make_unique<State>(table, device, std::move(frontend), *leftovers_);
}

METAFX_INLINE EagerSimulation::~EagerSimulation() {
  state_.reset();
  leftovers_->settle();
}

METAFX_INLINE void EagerSimulation::declare(const Inventory& inventory, bool on_device) {
  EagerRecorder& recorder = state_->recorder;
  EagerSession& session = recorder.session();
  if (on_device) session.adopt_meta_device();
  recorder.add_modules(inventory);
  if (!inventory.trained_parts.empty()) state_->trained_part = *inventory.trained_parts.begin();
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
    recorder.log().declare(path, tensor, role, inventory.trained_parts.contains(path));
    if (on_device) state_->leaves.push_back(tensor);
  }
}

METAFX_INLINE void EagerSimulation::give_address(const at::Tensor& tensor) { detail::give_address(tensor); }

METAFX_INLINE void EagerSimulation::forget_values(const at::Tensor& weight) {
  // A real weight is left alone until it is used.
  if (DatalessStorage* storage = dataless_storage(weight)) storage->discard_values();
}

METAFX_INLINE bool EagerSimulation::is_parameter(const at::Tensor& tensor) {
  return state_->recorder.log().is_parameter(tensor);
}

METAFX_INLINE void EagerSimulation::put_all_on_device() { state_->recorder.session().put_all_on_device(); }

METAFX_INLINE void EagerSimulation::begin_forward(const void* model, const Inventory& inventory) {
  EagerSession& session = state_->recorder.session();
  state_->job.begin_forward(model);
  declare(inventory);
  // Where any device is taken for the GPU, a sampler's indices may be there though the model is not.
  const bool has_moved = state_->recorder.frontend().shows_devices ? session.ledger().memory().peak_bytes() > 0
                                                                   : state_->recorder.log().has_parameter_on_device();
  if (session.has_host() && !has_moved) {
    put_all_on_device();
    assume("The program moves nothing to the GPU, so all its tensors are taken to be there.");
  }
  std::vector<NamedTensor> named;
  for (const StateTensor& input : inventory.state) {
    if (input.role == Role::Input && has_plain_storage(input.tensor))
      named.push_back({input.path, meta_of(input.tensor)});
  }
  state_->job.set_inputs(std::move(named));
}

METAFX_INLINE void EagerSimulation::end_forward(const Tensors& outputs) { state_->job.end_forward(outputs); }
METAFX_INLINE void EagerSimulation::enter_module(std::optional<std::string_view> path) {
  state_->recorder.push_module(path);
}
METAFX_INLINE void EagerSimulation::leave_module() { state_->recorder.pop_module(); }
METAFX_INLINE bool EagerSimulation::is_in_model() const { return state_->recorder.is_in_model(); }
METAFX_INLINE void EagerSimulation::begin_update() { state_->recorder.set_updating(true); }

METAFX_INLINE void EagerSimulation::end_update(const void* optimizer, std::string name) {
  state_->recorder.set_updating(false);
  state_->job.end_update(optimizer, std::move(name));
}

METAFX_INLINE void EagerSimulation::ignore_compile() { state_->compile_ignored = true; }
METAFX_INLINE void EagerSimulation::assume(std::string sentence) {
  add_once(state_->recorder.assumptions(), std::move(sentence));
}
METAFX_INLINE bool EagerSimulation::pause(bool is_paused) { return state_->recorder.session().pause(is_paused); }
METAFX_INLINE bool EagerSimulation::is_paused() const { return state_->recorder.session().is_paused(); }
METAFX_INLINE void EagerSimulation::synchronize() { state_->recorder.session().synchronize(); }

METAFX_INLINE at::Tensor EagerSimulation::copy_to_host(const at::Tensor& tensor) {
  return state_->recorder.session().copy_to_host(tensor);
}
METAFX_INLINE at::Tensor EagerSimulation::readable(const at::Tensor& tensor) {
  return state_->recorder.session().readable(tensor);
}

METAFX_INLINE bool EagerSimulation::shows_on_gpu(const at::Tensor& tensor) const {
  // What `vmap` and `grad` wrap is most often there.
  const bool is_wrapped = !tensor.has_storage() && tensor.key_set().has(kernel_key);
  return state_->recorder.session().has_host() && (is_on_device(tensor) || is_wrapped);
}

METAFX_INLINE CachingAllocator& EagerSimulation::allocator() {
  return state_->recorder.session().ledger().memory().allocator();
}
METAFX_INLINE bool EagerSimulation::enter_library(bool is_in_library) {
  return state_->recorder.session().enter_library(is_in_library);
}

// FSDP frees a parameter by emptying its storage, and fills that again.
METAFX_INLINE bool EagerSimulation::resize(const c10::Storage& storage, Int bytes) {
  const bool was_empty = storage.nbytes() == 0;
  const DatalessStorage* resized = state_->recorder.session().resize(storage, bytes);
  if (resized != nullptr && was_empty) state_->recorder.log().set_role(resized->id(), Role::Parameter);
  return resized != nullptr;
}

METAFX_INLINE void EagerSimulation::set_stream(int stream) {
  state_->recorder.session().ledger().memory().set_stream(stream);
}
METAFX_INLINE void EagerSimulation::set_ranks(Int ranks) { state_->ranks = ranks; }
METAFX_INLINE std::size_t EagerSimulation::steps() const { return state_->job.steps(); }

METAFX_INLINE std::optional<ProfiledStep> EagerSimulation::last_step() {
  std::optional<ProfiledStep> step = state_->job.last_step();
  if (!step) return std::nullopt;

  step->profile.compile_ignored = state_->compile_ignored;
  step->profile.job.value().ranks = state_->ranks;
  for (const std::string& assumption : state_->recorder.assumptions()) add_once(step->profile.assumptions, assumption);
  return step;
}

METAFX_INLINE AnyStep EagerSimulation::run_step(const StepOptions& options, const EagerStep& step) {
  require<Error>(state_->trained_part.empty() || options.optimizer == Optimizer::None, state_->trained_part,
                 " is trained inside a tensor subclass, and only that class knows its optimizer's state: run your own "
                 "optimizer under simulate");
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
