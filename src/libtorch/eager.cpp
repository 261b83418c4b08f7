// Eager programs without data.

#include <metafx/libtorch/eager/simulation.ipp>
