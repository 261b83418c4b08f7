#pragma once

#include <functional>
#include <memory>
#include <metafx/libtorch/aten/model.hpp>
#include <metafx/libtorch/aten/nested.hpp>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

namespace metafx {

namespace detail {

// `first` is the first run of `again`. `inputs` are the tensors that `again` holds.
Tensors run_checkpointed(const std::function<Tensors()>& first, std::function<Tensors()> again, Tensors inputs);

}  // namespace detail

/// Returns `function(args...)` and keeps none of its activations: backward runs it again, with the same random numbers,
/// autocast and buffers. `function` is a callable or a module holder, and is copied, as are `args`. What it refers to
/// must live until backward.
template <class F, class... Args>
auto checkpoint(F function, Args... args) {
  detail::Tensors inputs = detail::flatten_tensors(std::tie(args...)).tensors;
  const auto held =
      std::make_shared<std::pair<F, std::tuple<Args...>>>(std::move(function), std::tuple<Args...>(std::move(args)...));
  // Each run has its own copy of the arguments, since the function may assign to them.
  const auto run = [held] {
    std::tuple<Args...> copies = held->second;
    return std::apply([&](auto&... each) { return detail::call_model(detail::unwrap_model(held->first), each...); },
                      copies);
  };
  using Result = decltype(run());
  static_assert(detail::Nested<Result>,
                "the function must return tensors, alone or in plain structs, tuples, vectors, maps and optionals");

  std::optional<Result> result;
  std::vector<at::Tensor*> places;
  const auto first = [&] {
    detail::ResultPath path;
    detail::for_each_leaf(result.emplace(run()), path,
                          [&](at::Tensor& tensor, const detail::ResultPath&) { places.push_back(&tensor); });
    detail::Tensors taken;
    for (at::Tensor* place : places) taken.push_back(std::move(*place));
    return taken;
  };
  detail::Tensors results =
      detail::run_checkpointed(first, [run] { return detail::flatten_tensors(run()).tensors; }, std::move(inputs));
  for (std::size_t i = 0; i < places.size(); ++i) *places[i] = std::move(results[i]);
  return std::move(*result);
}

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/libtorch/run/checkpoint.ipp>
#endif
