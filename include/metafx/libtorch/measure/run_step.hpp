#pragma once

#include <metafx/libtorch/module/graph_module.hpp>
#include <metafx/measure/measurement.hpp>
#include <metafx/step/step_options.hpp>
#include <vector>

namespace metafx {

/// Runs the step that `profile` predicts, and measures it. The module and the inputs must be on the kind of device that
/// `options` name. It replaces the parameters' gradients, and leaves their values. With an optimizer, or for a device
/// other than the default one, it takes further steps. On the CPU, it is the process's allocator while it runs.
Measurement run_step(detail::AnyGraphModule& module, const std::vector<at::Tensor>& inputs,
                     const StepOptions& options = {});

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/libtorch/measure/run_step.ipp>
#endif
