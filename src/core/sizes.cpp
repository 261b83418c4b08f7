// Steps at other sizes.

#include <metafx/sizes/symbolic_step.ipp>
