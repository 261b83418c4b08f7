#pragma once

#include <c10/util/FunctionRef.h>
#include <torch/optim/optimizer.h>

#include <concepts>
#include <cstddef>
#include <memory>
#include <metafx/libtorch/aten/model.hpp>
#include <metafx/ops/default_table.hpp>
#include <metafx/profile/profile.hpp>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace metafx {

namespace detail {

class LoopObserver;

// What a loop uses that was made before it.
struct LoopState {
  std::vector<torch::nn::Module*> models{};
  std::vector<torch::optim::Optimizer*> optimizers{};

  template <class T>
  void add(T& used) {
    if constexpr (TupleLike<std::remove_const_t<T>>) {
      std::apply([this](auto&... each) { (this->add(each), ...); }, used);
    } else if constexpr (std::derived_from<T, torch::optim::Optimizer>) {
      optimizers.push_back(&used);
    } else if constexpr (ModuleObject<T> || ModulePointer<T>) {
      models.push_back(&unwrap_model(used));
    } else {
      static_assert(requires { *used; }, "simulate takes modules and optimizers, alone or in a std::tie");
      add(*used);
    }
  }
};

}  // namespace detail

/// Where a loop is simulated, and for how long.
struct SimulationOptions {
  AnyDevice device{};
  /// The loop is left after this many updates of its optimizer. Without it, the loop runs to its end.
  std::optional<std::size_t> steps{};
};

/// What `simulate` gives a loop that takes an argument.
class Simulation {
 public:
  explicit Simulation(detail::LoopObserver& observer) : observer_(&observer) {}

  /// Gives the report the paths of a model that the loop has built.
  template <class M>
  void name(const M& model) {
    add(detail::inventory_of(detail::unwrap_model(model)));
  }

 private:
  void add(detail::Inventory inventory);

  detail::LoopObserver* observer_;
};

namespace detail {

// A ModuleHolder cannot be asked what it takes: with other arguments than forward's, its call does not compile.
template <class F>
concept Loop = !ModulePointer<F> && (std::invocable<F&> || std::invocable<F&, Simulation&>);

Profile simulate_loop(const OpTable& table, const LoopState& state, const SimulationOptions& options,
                      c10::function_ref<void(Simulation&)> loop);

}  // namespace detail

/// Runs `loop` without data, and profiles its last whole step. `used` is the model, or a `std::tie` of the models and
/// optimizers, that it takes from outside: they are left as they were. It runs on a thread that can replace no file.
template <class Ops = DefaultOps, class Used, detail::Loop Loop>
Profile simulate(Used&& used, Loop loop, const SimulationOptions& options = {}) {
  detail::LoopState state;
  state.add(used);
  return detail::simulate_loop(OpTable::of<Ops>(), state, options, [&]([[maybe_unused]] Simulation& simulation) {
    if constexpr (std::invocable<Loop&>) {
      loop();
    } else {
      loop(simulation);
    }
  });
}

/// The same for a loop that builds its own model, which then takes no memory.
template <class Ops = DefaultOps, detail::Loop Loop>
Profile simulate(Loop loop, const SimulationOptions& options = {}) {
  return simulate<Ops>(std::tuple(), std::move(loop), options);
}

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/libtorch/eager/simulate.ipp>
#endif
