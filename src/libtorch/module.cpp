// Graphs as modules, and their real steps.

#include <metafx/libtorch/measure/kernel_step.ipp>
#include <metafx/libtorch/measure/run_step.ipp>
#include <metafx/libtorch/module/any_graph_module.ipp>
#include <metafx/libtorch/module/plan.ipp>
#include <metafx/libtorch/module/prepared_joint.ipp>
#include <metafx/libtorch/module/tracer.ipp>
