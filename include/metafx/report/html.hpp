#pragma once

#include <filesystem>
#include <metafx/plan/plan.hpp>
#include <metafx/profile/profile.hpp>
#include <metafx/report/html/plot.hpp>
#include <metafx/step/step.hpp>
#include <ostream>
#include <string_view>
#include <vector>

namespace metafx {

namespace detail::html {

// For a caller that has the `profile` already: that of `step`, or of `planned`.
void write_step_page(const Profile& profile, StepView step, std::ostream& out, const std::vector<Plot>& plots = {});
void write_plan_page(const Profile& profile, const Plan& plan, StepView unplanned, StepView planned, std::ostream& out);

}  // namespace detail::html

/// Writes the report of a step as one HTML page that needs no other file. `name` replaces the root module's type.
void write_html(detail::StepView step, std::ostream& out, std::string_view name = {});

/// The report of a plan, from its step without and with it: `capture_step(graph, plan.options)` and
/// `capture_step(graph, plan)`.
void write_html(const Plan& plan, detail::StepView unplanned, detail::StepView planned, std::ostream& out);

/// The report of a step into a file, which is replaced whole or not at all.
void save_html(detail::StepView step, const std::filesystem::path& file, std::string_view name = {});

/// The report of a plan into a file.
void save_html(const Plan& plan, detail::StepView unplanned, detail::StepView planned,
               const std::filesystem::path& file);

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/report/html.ipp>
#endif
