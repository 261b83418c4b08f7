#pragma once

#include <metafx/plan/plan.hpp>
#include <metafx/report/options_text.hpp>
#include <ostream>

namespace metafx {

namespace detail {

Summary summary_of(const Plan& plan);

}  // namespace detail

/// Says what to recompute, by module, and what that costs.
std::ostream& operator<<(std::ostream& out, const Plan& plan);

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/report/plan_text.ipp>
#endif
