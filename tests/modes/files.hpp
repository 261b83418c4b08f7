#pragma once

#include <ostream>

namespace modes {

// Reports on a .pt2 file and on a saved step.
void report_files(std::ostream& out);

}  // namespace modes
