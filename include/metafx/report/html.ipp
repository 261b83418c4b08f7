#pragma once

#ifdef METAFX_COMPILED
#include <metafx/report/html.hpp>
#endif

#include <algorithm>
#include <filesystem>
#include <metafx/profile/summarize.hpp>
#include <metafx/report/html/page_assets.hpp>
#include <metafx/report/html/page_data.hpp>
#include <metafx/report/plan_text.hpp>
#include <metafx/support/compiled.hpp>
#include <metafx/support/output_kind.hpp>
#include <ostream>
#include <string>
#include <string_view>

namespace metafx {

namespace detail::html {

// Names from the model occur only in the data, where no '<' is left to end the element.
inline void write_page(const Page& page, std::ostream& out) {
  const std::string data = page_data(page);
  for (const std::string_view piece : page_before_data) out << piece;
  for (std::string_view rest = data; !rest.empty();) {
    out << take_until(rest, "<");
    if (!rest.empty()) out << "\\u003c";
  }
  for (const std::string_view piece : page_after_data) out << piece;
}

// The plan's rows, in the place of the profile's that have the same labels.
inline Summary planned_summary(const Profile& profile, const Plan& plan) {
  Summary rows = summary_of(profile);
  for (auto& [label, text] : summary_of(plan)) {
    const auto same = std::ranges::find(rows, label, &Summary::value_type::first);
    (same != rows.end() ? *same : rows.emplace_back(label, "")).second = std::move(text);
  }
  return rows;
}

METAFX_INLINE void write_step_page(const Profile& profile, StepView step, std::ostream& out,
                                   const std::vector<Plot>& plots) {
  write_page({&profile,
              step.forward,
              summary_of(profile),
              {{"", step.joint}},
              "device",
              step.options->device.memory_bytes,
              plots},
             out);
}

METAFX_INLINE void write_plan_page(const Profile& profile, const Plan& plan, StepView unplanned, StepView planned,
                                   std::ostream& out) {
  write_page({&profile,
              planned.forward,
              planned_summary(profile, plan),
              {{"Without the plan", unplanned.joint}, {"With the plan", planned.joint}},
              "budget",
              plan.budget_bytes},
             out);
}

}  // namespace detail::html

METAFX_INLINE void write_html(detail::StepView step, std::ostream& out, std::string_view name) {
  Profile profile = summarize(step);
  if (!name.empty()) profile.name = name;
  detail::html::write_step_page(profile, step, out);
}

METAFX_INLINE void write_html(const Plan& plan, detail::StepView unplanned, detail::StepView planned,
                              std::ostream& out) {
  Profile profile = summarize(planned);
  profile.name = plan.name;
  detail::html::write_plan_page(profile, plan, unplanned, planned, out);
}

METAFX_INLINE void save_html(detail::StepView step, const std::filesystem::path& file, std::string_view name) {
  detail::save_output(file, detail::html_output, [&](std::ostream& out) { write_html(step, out, name); });
}

METAFX_INLINE void save_html(const Plan& plan, detail::StepView unplanned, detail::StepView planned,
                             const std::filesystem::path& file) {
  detail::save_output(file, detail::html_output, [&](std::ostream& out) { write_html(plan, unplanned, planned, out); });
}

}  // namespace metafx
