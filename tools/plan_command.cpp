#include <iostream>
#include <metafx/io/saved/write_plan.hpp>
#include <metafx/plan/make_plan.hpp>
#include <metafx/profile/summarize.hpp>
#include <metafx/report/decisions/cost_report.hpp>
#include <metafx/report/decisions/limits_report.hpp>
#include <metafx/report/html.hpp>
#include <metafx/report/plan_text.hpp>
#include <metafx/report/profile_csv.hpp>
#include <metafx/support/output_kind.hpp>
#include <optional>
#include <sstream>
#include <string>
#include <utility>

#include "commands.hpp"

namespace metafx::cli {
namespace {

PlanProblem problem_of(const AnyGraph& forward, const StepOptions& options, Int budget) {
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

detail::NamedLimits limits_of(const Subject& subject, Int budget, const PlanCommand& command) {
  const SubjectOptions& options = subject.options();
  const Graph own = subject.graph();
  // A file may refuse a size and take a larger one, which is quick to find out.
  ModelAtSizes model{[&](Int batch) { return subject.graph_for(with_batch(options.sizes, batch)); },
                     std::max<Int>(first_size(own), 1), subject.has_guards() ? 128 : 1};
  if (command.max_length) {
    require<Error>(!options.changes.kv_cache, "with --kv-cache a step has the length 1");
    model = {
        [&](Int steps) { return subject.graph_for(sizes_like(own, options.sizes, {}, steps * detail::length_step)); }};
  }
  const auto problem_for = [&](const AnyGraph& graph) { return problem_of(graph, options.step, budget); };
  return {with_planner(command.planner, [&](const auto& planner) { return size_limits(model, problem_for, planner); }),
          command.max_length, command.max_length ? detail::length_step : parts_of_batch(options.step)};
}

}  // namespace

bool PlanCommand::operator()(const Subject& subject, std::ostream& out) const {
  if (search) return search_layouts(subject, out);
  const StepOptions& options = subject.options().step;
  const Int bytes = budget ? *budget : options.device.memory_bytes.value();
  Plan plan;
  std::optional<detail::NamedLimits> limits;
  Graph graph;
  if (max_batch || max_length) {
    plan = limits.emplace(limits_of(subject, bytes, *this)).plan;
    graph = Graph<>(std::move(limits->graph));
  } else {
    graph = subject.graph();
    plan = solve(problem_of(graph, options, bytes), planner);
  }
  plan.name = subject.name();
  FileWrites writes;
  writes.attempt(output, [&](const std::string& file) { save_plan(plan, file); });

  const ReportOptions table = report.value_or(ReportOptions{});
  Profile profile;
  if (report || exports.html_file || exports.has_csv() || training.tokens) {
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

  const std::optional<TrainingCost> cost = training.cost_at(throughput_of(profile), detail::layout_of(options).ranks());
  if (exports.prints_csv) {
    write_csv(profile, out, table.by);
  } else if (json) {
    detail::JsonWriter writer(out);
    writer.object([&] {
      if (limits) detail::write_limits(writer, *limits);
      detail::write_plan_members(writer, plan);
      if (cost) detail::write_cost(writer.key("training"), *cost);
    });
    out << '\n';
  } else {
    if (limits) detail::print_limits(*limits, out);
    out << (limits ? "\n" : "") << plan;
    if (cost) out << '\n' << *cost;
    if (report) print_profile(profile, out << '\n', table);
  }
  return writes.succeeded();
}

}  // namespace metafx::cli
