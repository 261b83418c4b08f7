#pragma once

// A model with the arguments of its trace, whatever their types, kept so that it can be traced at any time.

#include <ATen/EmptyTensor.h>
#include <c10/util/Type.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <metafx/libtorch/aten/arguments.hpp>
#include <metafx/libtorch/module/module_state.hpp>
#include <metafx/libtorch/module/symbol_name.hpp>
#include <metafx/trace/meta_arg.hpp>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace metafx {

/// A callable with a name for its `GraphModule`, which C++ cannot find for a lambda.
template <class F>
struct NamedFunction {
  std::string name;
  mutable F function;

  template <class... Args>
  auto operator()(Args&&... args) const -> std::invoke_result_t<F&, Args...> {
    return std::invoke(function, std::forward<Args>(args)...);
  }
};

/// `NamedFunction{"name", f}` holds a copy of `f`.
template <class F>
NamedFunction(std::string, F) -> NamedFunction<F>;

namespace detail {

struct TracedRoot {
  std::string name{};
  std::vector<MetaArg> inputs{};
  // No arguments were given, so the first inputs tell how many there are.
  bool takes_any_count = false;
  bool is_copy = false;
  // For inputs that have none of their own.
  std::vector<std::string> default_names{};
  std::shared_ptr<torch::nn::Module> module{};
  std::function<Inventory()> inventory{};
  std::function<Flattened(const std::vector<at::Tensor>&)> call{};
  std::function<std::vector<bool>()> modes{};
  std::function<void(const std::vector<bool>&)> set_modes{};
  std::function<void(bool)> train{};

  [[nodiscard]] FixedString input_name(std::size_t position) const {
    if (position < inputs.size() && !inputs[position].name.view().empty()) return inputs[position].name;
    return position < default_names.size() ? FixedString(default_names[position]) : FixedString();
  }
};

inline std::string function_name(std::uintptr_t address) {
  const std::optional<std::string> symbol = symbol_at(address);
  if (!symbol) return "function";
  const std::string full = c10::demangle(symbol->c_str());
  std::string_view name = full;
  constexpr std::string_view unnamed = "(anonymous namespace)::";
  while (name.find(unnamed) != std::string_view::npos && name.find(unnamed) == name.find('('))
    take_until(name, unnamed);
  return class_name(name.substr(0, name.find_first_of("([")));
}

template <class F>
inline constexpr bool is_named_function = false;
template <class F>
inline constexpr bool is_named_function<NamedFunction<F>> = true;

template <class F>
std::string callable_name(const F& callable) {
  if constexpr (is_named_function<F>) {
    return callable.name;
  } else if constexpr (std::is_function_v<std::remove_pointer_t<F>>) {
    return function_name(reinterpret_cast<std::uintptr_t>(callable));
  } else {
    const std::string full = c10::demangle(typeid(F).name());
    const bool is_lambda = full.ends_with('}') || after_last(full, "::").starts_with('$') || full.ends_with(')');
    return is_lambda ? "lambda" : class_name(full);
  }
}

// A holder is shared. Anything else is copied, which for a module shares its tensors and children; and what cannot be
// copied is referred to.
template <class M>
auto keep_model(M&& model) {
  using Plain = std::decay_t<M>;
  if constexpr (ModulePointer<Plain>) {
    using Kept = std::remove_reference_t<decltype(unwrap_model(model))>;
    if constexpr (std::is_constructible_v<Plain, M>) {
      const auto holder = std::make_shared<Plain>(std::forward<M>(model));
      return std::shared_ptr<Kept>(holder, &unwrap_model(*holder));
    } else {
      return std::shared_ptr<Kept>(std::shared_ptr<void>(), &unwrap_model(model));
    }
  } else if constexpr (std::is_constructible_v<Plain, M>) {
    return std::make_shared<Plain>(std::forward<M>(model));
  } else {
    return std::shared_ptr<Plain>(std::shared_ptr<void>(), &model);
  }
}

// Calls `model` with as many tensors as there are.
template <class M, class... Given>
Flattened call_with_all(M& model, const std::vector<at::Tensor>& inputs, const Given&... given) {
  if constexpr (ScriptModule<M>) {
    return flatten_tensors(run_script(model, {inputs.begin(), inputs.end()}));
  } else {
    if constexpr (sizeof...(Given) > 0 && CallableWith<M, Given...>) {
      if (inputs.size() == sizeof...(Given))
        return call_with_inputs(model, [](const at::Tensor& input) { return input; }, given...);
    }
    if constexpr (sizeof...(Given) < most_deduced_inputs) {
      if (inputs.size() > sizeof...(Given)) return call_with_all(model, inputs, given..., inputs[sizeof...(Given)]);
    }
    fail("the model cannot be called with ", inputs.size(), " tensors: pass its arguments to symbolic_trace");
  }
}

template <class M>
void describe_model(TracedRoot& root, const std::shared_ptr<M>& model) {
  root.inventory = [model] { return inventory_of(*model); };
  if constexpr (is_with_forward<M>) {
    describe_model(root, model->module);
  } else if constexpr (ModuleObject<M>) {
    root.name = class_name(model->name());
    root.module = model;
    root.modes = [model] { return modes_of(*model); };
    root.set_modes = [model](const std::vector<bool>& modes) { set_modes(*model, modes); };
    root.train = [model](bool on) { model->train(on); };
  } else if constexpr (ScriptModule<M>) {
    root.name = inventory_of(*model).modules.front().type;
    root.default_names = argument_names(*model);
    if (!model->hasattr("training")) return;  // it is frozen
    root.modes = [model] {
      std::vector<bool> modes;
      for (const torch::jit::Module& module : model->modules()) modes.push_back(module.is_training());
      return modes;
    };
    root.set_modes = [model](const std::vector<bool>& modes) {
      auto mode = modes.begin();
      for (auto module : model->modules()) module.train(*mode++);
    };
    root.train = [model](bool on) { model->train(on); };
  } else {
    root.name = callable_name(*model);
  }
}

// Of an example, only its place among the arguments is kept.
inline at::Tensor without_example(const at::Tensor& example) {
  return example.defined() ? at::Tensor(at::detail::empty_meta({}, at::kFloat)) : example;
}
inline MetaArg without_example(const MetaArg& input) { return input; }
inline MetaArg without_example(const MetaTensor& input) { return as_meta_arg(input); }

template <class Kept, class... Args>
TracedRoot root_in_place(const std::shared_ptr<Kept>& model, Args&&... args) {
  TracedRoot root{.inputs = inputs_among(args...)};
  describe_model(root, model);
  constexpr bool is_variadic = ScriptModule<Kept> || std::same_as<Kept, torch::nn::SequentialImpl>;
  if constexpr (sizeof...(Args) == 0 && (is_variadic || !CallableWith<Kept>)) {
    root.takes_any_count = true;
    root.call = [model](const std::vector<at::Tensor>& inputs) { return call_with_all(*model, inputs); };
  } else {
    [[maybe_unused]] auto forget = [](const auto& example) { return without_example(example); };
    using Arguments = std::tuple<std::decay_t<decltype(with_inputs(std::forward<Args>(args), forget))>...>;
    const auto kept = std::make_shared<Arguments>(with_inputs(std::forward<Args>(args), forget)...);
    root.call = [model, kept](const std::vector<at::Tensor>& inputs) {
      auto next = inputs.begin();
      const auto take = [&](const auto& given) { return is_input(as_meta_arg(given)) ? *next++ : at::Tensor(); };
      return std::apply([&](auto&... each) { return call_with_inputs(*model, take, each...); }, *kept);
    };
  }
  return root;
}

template <class M, class... Args>
TracedRoot traced_root(M&& given, Args&&... args) {
  const auto model = keep_model(std::forward<M>(given));
  TracedRoot root = root_in_place(model, std::forward<Args>(args)...);
  root.is_copy = ModuleObject<M> && std::is_lvalue_reference_v<M> && model.use_count() > 0;
  return root;
}

}  // namespace detail
}  // namespace metafx
