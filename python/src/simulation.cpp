// The simulation, apart from the bindings so that the two compile side by side.

#include <metafx/libtorch/eager/simulation.ipp>
