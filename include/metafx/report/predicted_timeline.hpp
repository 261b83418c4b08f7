#pragma once

#include <algorithm>
#include <metafx/analysis/liveness.hpp>
#include <metafx/measure/concrete_info.hpp>
#include <metafx/step/schedule.hpp>
#include <metafx/step/scratch_space.hpp>
#include <metafx/step/step.hpp>
#include <vector>

namespace metafx {

/// When each kernel of a step is predicted to run, and what is alive then. `save_timeline` writes it for Perfetto.
inline Timeline predicted_timeline(detail::StepView step) {
  const AnyGraph& joint = *step.joint;
  const StepOptions& options = *step.options;
  detail::Schedule schedule = detail::schedule_of(joint, options, [&](AnyNode kernel, MetaTensors operands) {
    return kernel_seconds(kernel.op(), operands, kernel.outputs(), options.device, options.tf32);
  });
  schedule.run();
  detail::NodeTable<Int> scratch(joint);
  for (const detail::KernelScratch& of : detail::scratch_space(joint, options.device))
    scratch[joint.node(of.kernel)] = of.bytes();

  const Liveness liveness(joint, options.zero);
  Timeline timeline{joint};
  for (const detail::Schedule::Kernel& kernel : schedule.kernels()) {
    if (kernel.seconds > 0) timeline.times.push_back({kernel.node, kernel.start, kernel.seconds});
    const Int live = liveness.live_bytes(joint.node(kernel.node));
    const Int before = timeline.memory.empty() ? live : std::min(timeline.memory.back().after, live);
    timeline.memory.push_back({kernel.node, before, live, live + scratch[joint.node(kernel.node)]});
  }
  return timeline;
}

}  // namespace metafx
