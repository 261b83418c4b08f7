#pragma once

#ifdef METAFX_COMPILED
#include <metafx/libtorch/eager/simulate.hpp>
#endif

#include <ATen/ThreadLocalState.h>
#include <c10/util/Type.h>

#include <cstddef>
#include <deque>
#include <exception>
#include <future>
#include <memory>
#include <metafx/libtorch/eager/loop_observer.hpp>
#include <metafx/support/compiled.hpp>
#include <metafx/support/read_only_thread.hpp>
#include <optional>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

namespace metafx {

METAFX_INLINE void Simulation::add(detail::Inventory inventory) { observer_->add_model(std::move(inventory)); }

namespace detail {

// The simulation itself gives back the tensors.
class ModeGuard {
 public:
  explicit ModeGuard(torch::nn::Module& model) : model_(&model), modes_(modes_of(model)) {}
  ~ModeGuard() { set_modes(*model_, modes_); }
  ModeGuard(const ModeGuard&) = delete;
  ModeGuard& operator=(const ModeGuard&) = delete;

 private:
  torch::nn::Module* model_;
  std::vector<bool> modes_;
};

// While it lives, the optimizer works on a copy of its state and options.
class OptimizerGuard {
 public:
  explicit OptimizerGuard(torch::optim::Optimizer& optimizer) : optimizer_(&optimizer) {
    for (const auto& [weight, state] : optimizer.state()) state_.emplace(weight, state->clone());
    state_.swap(optimizer.state());
    for (const auto& group : optimizer.param_groups()) options_.push_back(group.options().clone());
  }

  ~OptimizerGuard() {
    state_.swap(optimizer_->state());
    auto& groups = optimizer_->param_groups();
    while (groups.size() > options_.size()) groups.pop_back();
    for (std::size_t i = 0; i < groups.size(); ++i) groups[i].set_options(std::move(options_[i]));
  }

  OptimizerGuard(const OptimizerGuard&) = delete;
  OptimizerGuard& operator=(const OptimizerGuard&) = delete;

 private:
  torch::optim::Optimizer* optimizer_;
  std::remove_reference_t<decltype(optimizer_->state())> state_;
  std::vector<std::unique_ptr<torch::optim::OptimizerOptions>> options_;
};

inline bool is_refused_write(const std::exception& error) {
  const std::string_view message = error.what();
  return message.find("Read-only file system") != std::string_view::npos;
}

inline void run_loop(EagerSimulation& simulation, LoopObserver& observer, c10::function_ref<void(Simulation&)> loop) {
  try {
    Simulation shown(observer);
    loop(shown);
  } catch (const EnoughSteps&) {
    return;
  } catch (const std::exception& error) {
    if (!is_refused_write(error)) throw;
    simulation.assume("The program was stopped where it first tried to save or remove a file.");
  }
  observer.finish();
}

inline Profile simulate_here(const OpTable& table, const LoopState& state, const SimulationOptions& options,
                             c10::function_ref<void(Simulation&)> loop) {
  std::deque<ModeGuard> modes;
  std::deque<OptimizerGuard> optimizers;
  for (torch::nn::Module* model : state.models) modes.emplace_back(*model);
  for (torch::optim::Optimizer* optimizer : state.optimizers) optimizers.emplace_back(*optimizer);

  std::optional<LoopObserver> observer;
  const auto before_call = [&](const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments) {
    observer->before_call(schema, arguments);
  };
  EagerSimulation simulation(table, options.device,
                             {.before_call = before_call,
                              .reports_modules = false,
                              .shows_devices = false,
                              .leftovers = LeftoversReach::Constants});
  observer.emplace(simulation, options.steps);
  for (const torch::nn::Module* model : state.models) observer->add_model(inventory_of(*model));
  for (const torch::optim::Optimizer* optimizer : state.optimizers) {
    for (const auto& group : optimizer->param_groups())
      observer->name_optimizer(group.params(), class_name(c10::demangle(typeid(*optimizer).name())));
  }
  run_loop(simulation, *observer, loop);
  std::optional<ProfiledStep> last = simulation.last_step();
  require<Error>(last.has_value(), "the simulation has run nothing on the device");
  return std::move(last->profile);
}

// torch::save empties its file before it finds that a tensor has no data, and has no hook.
METAFX_INLINE Profile simulate_loop(const OpTable& table, const LoopState& state, const SimulationOptions& options,
                                    c10::function_ref<void(Simulation&)> loop) {
  require<Error>(options.steps != 0, "a simulation cannot stop after 0 steps");
  const auto on_its_thread = [&, settings = at::ThreadLocalState()] {
    keep_thread_from_replacing_files();
    const at::ThreadLocalStateGuard as_on_the_callers(settings);
    return simulate_here(table, state, options, loop);
  };
  return std::async(std::launch::async, on_its_thread).get();
}

}  // namespace detail
}  // namespace metafx
