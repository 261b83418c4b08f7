#pragma once

#ifdef METAFX_COMPILED
#include <metafx/plan/problem.hpp>
#endif

#include <memory>
#include <metafx/device/roofline.hpp>
#include <metafx/plan/checkpoints.hpp>
#include <metafx/plan/rematerialize.hpp>
#include <metafx/step/footprint.hpp>
#include <metafx/support/compiled.hpp>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

namespace metafx {

// The analyses point into the graph, so it stays where it is when the problem is copied.
struct PlanProblem::Unplanned {
  Unplanned(AnyGraph graph, const PlanProblem& problem)
      : joint(std::move(graph)), footprint(problem.footprint(joint)), activations(joint) {}

  AnyGraph joint;
  detail::Footprint footprint;
  detail::Activations activations;
};

METAFX_INLINE PlanProblem::PlanProblem(AnyGraph forward, StepOptions options, Int budget_bytes,
                                       detail::JointCapture capture, KernelTimeModel times)
    : forward_(detail::with_checkpoints(std::move(forward), {})),
      options_(std::move(options)),
      budget_bytes_(budget_bytes),
      capture_(std::move(capture)),
      times_(std::move(times)),
      unplanned_(std::make_shared<const Unplanned>(capture_(forward_), *this)) {}

METAFX_INLINE const AnyGraph& PlanProblem::joint() const { return unplanned_->joint; }
METAFX_INLINE const detail::Footprint& PlanProblem::unplanned_footprint() const { return unplanned_->footprint; }
METAFX_INLINE const detail::Activations& PlanProblem::activations() const { return unplanned_->activations; }
METAFX_INLINE bool PlanProblem::fits_unplanned() const { return unplanned_footprint().fits(budget_bytes_); }

METAFX_INLINE double PlanProblem::seconds(const AnyGraph& joint, AnyNode kernel) const {
  if (!kernel.is_call()) return 0;
  std::vector<MetaTensor> operands;
  joint.gather_metadata(kernel.operands(), operands);
  std::optional<double> known = times_ ? times_(kernel.op(), operands, kernel.outputs()) : std::nullopt;
  if (!known) known = detail::roofline_seconds(kernel.op(), operands, kernel.outputs(), options_.device);
  if (known) return *known;
  const Count bytes = detail::bytes_of(operands) + detail::bytes_of(kernel.outputs());
  return static_cast<double>(bytes) / options_.device.bandwidth;
}

METAFX_INLINE detail::Footprint PlanProblem::footprint(const AnyGraph& joint) const {
  return {joint, Liveness(joint, options_.zero), options_.device};
}

METAFX_INLINE Candidate PlanProblem::evaluate(Recomputation recomputation) const {
  AnyGraph joint = joint_for(recomputation);
  const detail::Footprint memory = footprint(joint);
  double added = 0;
  for (const AnyNode kernel : joint.nodes()) {
    if (kernel.phase() == Phase::Recompute) added += seconds(joint, kernel);
  }
  return {std::move(recomputation), std::move(joint), memory.peak_bytes(), memory.fits(budget_bytes_), added};
}

METAFX_INLINE AnyGraph PlanProblem::joint_for(const Recomputation& recomputation) const {
  if (const auto* dropped = std::get_if<DroppedResults>(&recomputation))
    return detail::rematerialize(forward_, activations(), *dropped);
  const auto& checkpoints = std::get<Checkpoints>(recomputation);
  return checkpoints.regions.empty() ? joint() : capture_(detail::with_checkpoints(forward_, checkpoints));
}

}  // namespace metafx
