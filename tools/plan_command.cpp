#include <iostream>
#include <metafx/io/saved/write_plan.hpp>
#include <metafx/plan/make_plan.hpp>
#include <metafx/profile/summarize.hpp>
#include <metafx/report/html.hpp>
#include <metafx/report/plan_text.hpp>
#include <metafx/report/profile_csv.hpp>
#include <metafx/support/output_kind.hpp>
#include <optional>
#include <sstream>
#include <string>
#include <utility>

#include "batches.hpp"
#include "commands.hpp"

namespace metafx::cli {
namespace {

PlanProblem problem_of(const Graph<>& forward, const StepOptions& options, Int budget) {
  return {forward, options, budget, &joint_of};
}

auto with_planner(std::string_view name, const auto& use) {
  if (name == Chen::name) return use(Chen{});
  return name == Rotor::name ? use(Rotor{}) : use(MinCut{});
}

Plan solve(const PlanProblem& problem, std::string_view planner) {
  return with_planner(planner, [&](const auto& chosen) { return make_plan(problem, chosen); });
}

// As the plan's own figures are, it is without the graph's regions.
Step<> unplanned_step(const Graph<>& forward, Plan plan) {
  plan.recomputation = Checkpoints{};
  return step_of(forward, plan);
}

struct LargestBatches {
  Int planned = 0;
  // Zero if none fits.
  Int unplanned = 0;
  // Why the model takes no larger batch, if that is the limit.
  std::string refusal{};
  Graph<> graph{};
};

std::pair<Plan, LargestBatches> plan_largest_batch(const Subject& subject, Int budget, std::string_view planner) {
  Batches batches(subject);
  const StepOptions& options = subject.options().step;
  LargestBatches found;
  found.unplanned = batches.largest_after(
      0, [&](const Graph<>& graph) { return problem_of(graph, options, budget).fits_unplanned(); });
  const Int first = batches.next_allowed(std::max<Int>(found.unplanned, 1)).value();
  const Int sure = batches.largest_within(first + 1, budget, [&](const Graph<>& graph) {
    return with_planner(
        planner, [&](const auto& chosen) { return smallest_budget(problem_of(graph, options, budget), chosen); });
  });
  // A plan that keeps more may still leave the allocator fewer gaps.
  std::optional<Plan> plan;
  found.planned = batches.largest_after(sure, [&](const Graph<>& graph) {
    try {
      plan = solve(problem_of(graph, options, budget), planner);
      return true;
    } catch (const BudgetError&) {
      return false;
    }
  });
  if (!plan) plan = solve(problem_of(batches.graph_for(found.planned).value(), options, budget), planner);
  if (!batches.next_allowed(found.planned + 1) && !batches.graph_for(found.planned + 1))
    found.refusal = batches.refusal();
  found.graph = batches.graph_for(found.planned).value();
  found.planned *= parts_of_batch(options);
  found.unplanned *= parts_of_batch(options);
  return {*std::move(plan), std::move(found)};
}

void write_plan(const Plan& plan, const std::optional<LargestBatches>& batches, std::ostream& out) {
  detail::JsonWriter json(out);
  json.object([&] {
    if (batches) json.key("max_batch").value(batches->planned);
    if (batches) json.key("unplanned_max_batch").value(batches->unplanned);
    detail::write_plan_members(json, plan);
  });
  out << '\n';
}

void print_largest(const LargestBatches& batches, std::ostream& out) {
  out << "The largest batch is " << batches.planned << " with recomputation, and "
      << (batches.unplanned == 0 ? "none fits" : std::to_string(batches.unplanned)) << " without.\n";
  if (!batches.refusal.empty()) out << "The model takes no larger one: " << detail::printable(batches.refusal) << ".\n";
  out << '\n';
}

}  // namespace

bool PlanCommand::operator()(const Subject& subject, std::ostream& out) const {
  if (search) return search_layouts(subject, out);
  const StepOptions& options = subject.options().step;
  const Int bytes = budget ? *budget : options.device.memory_bytes.value();
  Plan plan;
  std::optional<LargestBatches> batches;
  Graph graph;
  if (max_batch) {
    std::tie(plan, batches) = plan_largest_batch(subject, bytes, planner);
    graph = std::move(batches->graph);
  } else {
    graph = subject.graph();
    plan = solve(problem_of(graph, options, bytes), planner);
  }
  plan.name = subject.name();
  FileWrites writes;
  writes.attempt(output, [&](const std::string& file) { save_plan(plan, file); });

  const ReportOptions table = report.value_or(ReportOptions{});
  Profile profile;
  if (report || exports.html_file || exports.has_csv()) {
    const Step planned = step_of(graph, plan);
    profile = summarize(planned);
    profile.name = plan.name;
    writes.attempt(exports.html_file, [&](const std::string& file) {
      const Step unplanned = unplanned_step(graph, plan);
      detail::save_output(file, detail::html_output, [&](std::ostream& page) {
        detail::html::write_plan_page(profile, plan, unplanned, planned, page);
      });
    });
    writes.attempt(exports.csv_file, [&](const std::string& file) { save_csv(profile, file, table.by); });
  }

  if (exports.prints_csv) {
    write_csv(profile, out, table.by);
  } else if (json) {
    write_plan(plan, batches, out);
  } else {
    if (batches) print_largest(*batches, out);
    out << plan;
    if (report) print_profile(profile, out << '\n', table);
  }
  return writes.succeeded();
}

}  // namespace metafx::cli
