#pragma once

#include <metafx/ir/any_graph.hpp>
#include <string>
#include <string_view>

namespace metafx {

/// C++ for LibTorch that does what `graph` does: a struct, named `name` and "Graph", that takes the graph's tensors by
/// path.
std::string generate_code(const AnyGraph& graph, std::string_view name);

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/libtorch/codegen/code.ipp>
#endif
