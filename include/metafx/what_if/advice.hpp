#pragma once

#include <functional>
#include <metafx/step/step.hpp>
#include <metafx/what_if/what_if.hpp>
#include <optional>
#include <string>
#include <vector>

namespace metafx {

/// One change, with the step that it leads to.
struct Suggestion {
  /// What is changed, in words, such as `"checkpoint each block"`.
  std::string change{};
  /// How to make it in PyTorch.
  std::string code{};
  /// Training then computes other numbers, by more than the order of a sum.
  bool changes_numbers = false;
  Int peak_bytes = 0;
  /// The modelled time of the step.
  double seconds = 0;
  /// As `MemoryProfile::fits`.
  std::optional<bool> fits{};
};

/// What could be done about a step's memory. Print it with `<<`.
struct Advice {
  /// The step as it is. Its `change` names the loss, which is the same for all.
  Suggestion unchanged{};
  /// The changes that lower the peak or make the step fit.
  std::vector<Suggestion> suggestions{};
};

namespace detail {

using StepCapture = std::function<AnyStep(AnyGraph forward, const StepOptions& options)>;

// `forward` and `options` are without the changes that are `given`.
Advice advise(const AnyGraph& forward, const StepOptions& options, const WhatIf& given, const StepCapture& capture);

}  // namespace detail
}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/what_if/advice.ipp>
#endif
