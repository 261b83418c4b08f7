#pragma once

// The quickest way to train a model on so many GPUs.

#include <metafx/plan/problem.hpp>
#include <metafx/search/trials.hpp>

namespace metafx {

namespace detail {

Search search_layouts(const GraphAtBatch& graph_for, const JointCapture& capture, const StepOptions& step,
                      const SearchOptions& options);

}  // namespace detail
}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/search/search.ipp>
#endif
