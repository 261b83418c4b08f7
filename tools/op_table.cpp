// Compiles the rules of the default ops once, for the command and the tests.

#include <metafx/ops/default_ops.hpp>

template const metafx::OpTable& metafx::OpTable::of<metafx::DefaultOps>();
