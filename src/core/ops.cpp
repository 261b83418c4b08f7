// The rules of the default ops.

#include <metafx/ops/default_ops.hpp>

template const metafx::OpTable& metafx::OpTable::of<metafx::DefaultOps>();
