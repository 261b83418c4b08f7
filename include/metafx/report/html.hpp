#pragma once

#include <algorithm>
#include <filesystem>
#include <metafx/report/html/page_assets.hpp>
#include <metafx/report/html/page_data.hpp>
#include <metafx/report/plan_text.hpp>
#include <metafx/step/summarize.hpp>
#include <metafx/support/file.hpp>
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

}  // namespace detail::html

/// Writes the report of a step as one HTML page that needs no other file. `name` replaces the root module's type.
template <class Ops>
void write_html(const Step<Ops>& step, std::ostream& out, std::string_view name = {}) {
  Profile profile = summarize(step);
  if (!name.empty()) profile.name = name;
  detail::html::write_page({&profile,
                            &step.forward,
                            detail::summary_of(profile),
                            {{"", &step.joint}},
                            "device",
                            step.options.device.memory_bytes},
                           out);
}

/// The report of a plan, from its step without and with it: `capture_step(graph, plan.options)` and
/// `capture_step(graph, plan)`.
template <class Ops>
void write_html(const Plan& plan, const Step<Ops>& unplanned, const Step<Ops>& planned, std::ostream& out) {
  Profile profile = summarize(planned);
  profile.name = plan.name;
  detail::html::write_page({&profile,
                            &planned.forward,
                            detail::html::planned_summary(profile, plan),
                            {{"Without the plan", &unplanned.joint}, {"With the plan", &planned.joint}},
                            "budget",
                            plan.budget_bytes},
                           out);
}

/// The report of a step into a file, which is replaced whole or not at all.
template <class Ops>
void save_html(const Step<Ops>& step, const std::filesystem::path& file, std::string_view name = {}) {
  detail::write_atomically(file, [&](std::ostream& out) { write_html(step, out, name); });
}

/// The report of a plan into a file.
template <class Ops>
void save_html(const Plan& plan, const Step<Ops>& unplanned, const Step<Ops>& planned,
               const std::filesystem::path& file) {
  detail::write_atomically(file, [&](std::ostream& out) { write_html(plan, unplanned, planned, out); });
}

}  // namespace metafx
