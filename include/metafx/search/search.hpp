#pragma once

// The quickest way to train a model on so many GPUs.

#include <metafx/plan/problem.hpp>
#include <metafx/search/trials.hpp>

namespace metafx::detail {

Search search_layouts(const GraphAtBatch& graph_for, const JointCapture& capture, const StepOptions& step,
                      const SearchOptions& options);

}  // namespace metafx::detail

#ifndef METAFX_COMPILED
#include <metafx/search/search.ipp>
#endif
