#pragma once

// Changes to a model that are tried on its graph.

#include <metafx/ir/graph.hpp>
#include <metafx/what_if/changes.hpp>
#include <utility>

namespace metafx {

namespace detail {

AnyGraph changed(AnyGraph forward, const WhatIf& changes);

}  // namespace detail

/// `forward` with those changes, to be profiled or planned. A change that finds nothing to change is an error.
template <class Ops>
Graph<Ops> what_if(Graph<Ops> forward, const WhatIf& changes) {
  return Graph<Ops>(detail::changed(std::move(forward), changes));
}

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/what_if/what_if.ipp>
#endif
