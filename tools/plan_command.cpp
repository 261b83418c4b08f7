#include <iostream>
#include <metafx/io/saved/write_plan.hpp>
#include <metafx/plan/largest_batch.hpp>
#include <metafx/plan/make_plan.hpp>
#include <metafx/report/html.hpp>
#include <metafx/report/plan_text.hpp>
#include <metafx/report/profile_csv.hpp>
#include <metafx/step/summarize.hpp>
#include <metafx/support/output_kind.hpp>
#include <optional>
#include <sstream>
#include <string>
#include <utility>

#include "commands.hpp"

namespace metafx::cli {
namespace {

PlanProblem problem_of(const Graph<>& forward, const StepOptions& options, Int budget) {
  return {forward, options, budget, [options](const AnyGraph& graph) { return joint_of(graph, options); }};
}

Plan solve(const PlanProblem& problem, std::string_view planner) {
  if (planner == Chen::name) return make_plan(problem, Chen{});
  return planner == Rotor::name ? make_plan(problem, Rotor{}) : make_plan(problem);
}

// As the plan's own figures are, it is without the graph's regions.
Step<> unplanned_step(const Graph<>& forward, Plan plan) {
  plan.recomputation = Checkpoints{};
  return step_of(forward, plan);
}

// The model at every batch size.
class Batches {
 public:
  // A file may not allow a batch of 1, though it allows the one that it was exported with.
  explicit Batches(const Subject& subject) : options_(subject.options()) {
    const std::vector<MetaTensor> inputs = detail::input_metadata(subject.graph());
    require<Error>(!inputs.empty() && inputs[0].dim() > 0, "the model has no input with a batch dimension");
    if (graph_for(1)) return;
    least_ = inputs[0].size(0);
    require<Error>(graph_for(least_).has_value(), refusal_);
  }

  [[nodiscard]] Int least() const { return least_; }

  // Nothing, if the model refuses that size.
  std::optional<Graph<>> graph_for(Int batch) {
    SubjectOptions options = options_;
    if (options.sizes.inputs.empty()) options.sizes.batch = batch;
    for (auto& [name, sizes] : options.sizes.inputs) sizes[0] = batch;
    try {
      std::ostringstream warnings;
      return open_subject(options, warnings)->graph();
    } catch (const Error& error) {
      refusal_ = error.what();
      return std::nullopt;
    }
  }

  [[nodiscard]] const std::string& refusal() const { return refusal_; }

 private:
  SubjectOptions options_;
  Int least_ = 1;
  std::string refusal_;
};

struct LargestBatches {
  Int planned = 0;
  // Zero if none fits.
  Int unplanned = 0;
  // Why the model takes no larger batch, if that is the limit.
  std::string refusal{};
};

std::pair<Plan, LargestBatches> plan_largest_batch(const Subject& subject, Int budget, std::string_view planner) {
  Batches batches(subject);
  const StepOptions& options = subject.options().step;
  const Int unplanned = largest_batch(
      [&](Int batch) {
        const std::optional<Graph<>> graph = batches.graph_for(batch);
        return graph && problem_of(*graph, options, budget).fits_unplanned();
      },
      batches.least());
  const Int first = std::max(unplanned, batches.least());
  Plan plan = solve(problem_of(batches.graph_for(first).value(), options, budget), planner);
  const Int planned = largest_batch(
      [&](Int batch) {
        const std::optional<Graph<>> graph = batches.graph_for(batch);
        try {
          if (graph) plan = solve(problem_of(*graph, options, budget), planner);
          return graph.has_value();
        } catch (const BudgetError&) {
          return false;
        }
      },
      first + 1);
  LargestBatches found{planned, unplanned < batches.least() ? 0 : unplanned};
  if (!batches.graph_for(planned + 1)) found.refusal = batches.refusal();
  return {std::move(plan), std::move(found)};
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

void PlanCommand::operator()(const Subject& subject, std::ostream& out) const {
  const StepOptions& options = subject.options().step;
  const Int bytes = budget ? *budget : options.device.memory_bytes.value();
  Plan plan;
  std::optional<LargestBatches> batches;
  Graph graph;
  if (max_batch) {
    std::tie(plan, batches) = plan_largest_batch(subject, bytes, planner);
  } else {
    graph = subject.graph();
    plan = solve(problem_of(graph, options, bytes), planner);
  }
  plan.name = subject.name();
  if (output) save_plan(plan, *output);

  const ReportOptions table = report.value_or(ReportOptions{});
  Profile profile;
  if (report || exports.html_file || exports.has_csv()) {
    if (batches) graph = Batches(subject).graph_for(batches->planned).value();
    const Step planned = step_of(graph, plan);
    profile = summarize(planned);
    profile.name = plan.name;
    if (exports.html_file) {
      const Step unplanned = unplanned_step(graph, plan);
      detail::save_output(*exports.html_file, detail::html_output, [&](std::ostream& page) {
        detail::html::write_plan_page(profile, plan, unplanned, planned, page);
      });
    }
    if (exports.csv_file) save_csv(profile, *exports.csv_file, table.by);
  }
  if (exports.prints_csv) return write_csv(profile, out, table.by);
  if (json) return write_plan(plan, batches, out);
  if (batches) print_largest(*batches, out);
  out << plan;
  if (report) print_profile(profile, out << '\n', table);
}

}  // namespace metafx::cli
