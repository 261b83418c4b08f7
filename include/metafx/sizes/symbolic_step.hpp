#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <metafx/profile/profile.hpp>
#include <metafx/sizes/size_range.hpp>
#include <metafx/step/step.hpp>
#include <vector>

namespace metafx {

/// A step whose sizes are symbols. It is captured at a few sizes, and derived for the others without LibTorch. Where a
/// size leads to other kernels, a guard fails and it is captured again. `symbolic_step` makes one.
class SymbolicStep {
 public:
  /// Gives the forward graph for one value of each symbol.
  using GraphAtSizes = std::function<AnyGraph(const Dims& sizes)>;
  using Capture = std::function<detail::AnyStep(AnyGraph forward, const StepOptions& options)>;

  SymbolicStep(GraphAtSizes graph_for, Capture capture, StepOptions options, std::vector<SizeRange> ranges);

  /// The main figures for one value of each symbol. It takes microseconds, and does not ask the model again. So it
  /// misses a model that refuses single sizes within the ranges, or treats them in a way of their own. The step must be
  /// for one rank and one micro-batch.
  StepFigures figures_at(const Dims& sizes);

  /// The whole step, for `summarize`, until the next call. This one asks for the forward graph, and so misses nothing.
  /// Its calls keep the dtypes and strides that they have there.
  detail::StepView step_at(const Dims& sizes);

  /// How often the step has been captured so far.
  [[nodiscard]] std::size_t captures() const { return captures_; }

 private:
  struct Derived;

  // Null if the step has to be captured for these very sizes.
  Derived* derived_for(const Dims& sizes);
  std::shared_ptr<Derived> learn(const Dims& sizes);
  detail::AnyStep capture(AnyGraph forward);

  GraphAtSizes graph_for_;
  Capture capture_;
  StepOptions options_;
  std::vector<SizeRange> ranges_;
  std::vector<std::shared_ptr<Derived>> derived_;
  detail::AnyStep latest_;
  std::size_t captures_ = 0;
  // The sizes in a row around which nothing could be derived.
  int failures_ = 0;
};

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/sizes/symbolic_step.ipp>
#endif
