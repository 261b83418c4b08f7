#pragma once

#ifdef METAFX_COMPILED
#include <metafx/libtorch/run/traced_function.hpp>
#endif

#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <iterator>
#include <metafx/support/compiled.hpp>
#include <utility>

namespace metafx {

namespace detail {

struct TracedFunction : torch::autograd::Function<TracedFunction> {
  struct Derivative : torch::CustomClassHolder {
    CustomFunction counts;
    std::function<Tensors(const Tensors&)> run;
  };

  static Tensors forward(torch::autograd::AutogradContext* context, at::TensorList inputs,
                         const std::function<Tensors()>& run, c10::intrusive_ptr<Derivative> derivative) {
    const CustomFunction counts = derivative->counts;
    Tensors results = run();
    const auto outputs_end = results.begin() + static_cast<std::ptrdiff_t>(counts.outputs);
    const auto results_end = results.begin() + static_cast<std::ptrdiff_t>(counts.results);
    // An input that was returned unchanged is in the trace as a view of itself.
    Tensors written;
    std::copy_if(results.begin(), outputs_end, std::back_inserter(written), [&](const at::Tensor& output) {
      return std::ranges::any_of(inputs, [&](const at::Tensor& input) { return input.is_same(output); });
    });
    context->mark_dirty(written);
    context->mark_non_differentiable({outputs_end, results_end});
    context->save_for_backward({results_end, results.end()});
    context->saved_data["derivative"] = c10::IValue::make_capsule(std::move(derivative));
    results.resize(counts.results);
    return results;
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& gradients) {
    const auto derivative =
        c10::static_intrusive_pointer_cast<Derivative>(context->saved_data["derivative"].toCapsule());
    Tensors given = context->get_saved_variables();
    std::copy_n(gradients.begin(), derivative->counts.outputs, std::back_inserter(given));
    Tensors results = derivative->run(given);
    results.resize(derivative->counts.inputs + 2);  // forward's last two arguments have none
    return results;
  }
};

}  // namespace detail

METAFX_INLINE std::vector<at::Tensor> with_derivative(
    detail::CustomFunction counts, const std::function<detail::Tensors(const detail::Tensors&)>& forward,
    std::function<detail::Tensors(const detail::Tensors&)> backward, const detail::Tensors& operands) {
  auto derivative = c10::make_intrusive<detail::TracedFunction::Derivative>();
  derivative->counts = counts;
  derivative->run = std::move(backward);
  const std::function<detail::Tensors()> run = [&] { return forward(operands); };
  return detail::TracedFunction::apply(at::TensorList(operands.data(), counts.inputs), run, std::move(derivative));
}

}  // namespace metafx
