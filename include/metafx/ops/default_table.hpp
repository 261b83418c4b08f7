#pragma once

// For code that needs `OpTable::of<DefaultOps>()` and names no op. In the compiled mode, an edit of a rule then leaves
// it as it is.

#include <metafx/op/op_table.hpp>

#ifndef METAFX_COMPILED
#include <metafx/ops/default_ops.hpp>
#endif
