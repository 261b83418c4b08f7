// Whole programs without data, and plans for their own forward.

#include <metafx/libtorch/eager/simulate.ipp>
#include <metafx/libtorch/eager/simulation.ipp>
#include <metafx/libtorch/plan/planned_module.ipp>
