// Steps at other sizes.

#include <metafx/sizes/symbolic_step.hpp>
#include <metafx/sizes/symbolic_step.ipp>
