#include <iostream>
#include <metafx/io/saved/write_plan.hpp>
#include <metafx/plan/make_plan.hpp>
#include <metafx/profile/summarize.hpp>
#include <metafx/report/decisions/cost_report.hpp>
#include <metafx/report/html.hpp>
#include <metafx/report/plan_text.hpp>
#include <metafx/report/profile_csv.hpp>
#include <metafx/search/size_limits.hpp>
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

// Lengths are tried in these steps.
constexpr Int length_step = 128;

// The limits of the batch or of the length, in the numbers that a user would type.
struct Limits : SizeLimits {
  bool is_length = false;
  Int unit = 1;

  [[nodiscard]] std::string name() const { return is_length ? "length" : "batch"; }
};

Limits limits_of(const Subject& subject, Int budget, const PlanCommand& command) {
  const SubjectOptions& options = subject.options();
  const Graph own = subject.graph();
  // A file may refuse a size and take a larger one, which is quick to find out.
  ModelAtSizes model{[&](Int batch) { return subject.graph_for(with_batch(options.sizes, batch)); },
                     std::max<Int>(first_size(own), 1), subject.has_guards() ? 128 : 1};
  if (command.max_length) {
    require<Error>(!options.changes.kv_cache, "with --kv-cache a step has the length 1");
    model = {[&](Int steps) { return subject.graph_for(sizes_like(own, options.sizes, {}, steps * length_step)); }};
  }
  const auto problem_for = [&](const AnyGraph& graph) { return problem_of(graph, options.step, budget); };
  return {with_planner(command.planner, [&](const auto& planner) { return size_limits(model, problem_for, planner); }),
          command.max_length, command.max_length ? length_step : parts_of_batch(options.step)};
}

void write_limits(detail::JsonWriter& json, const Limits& limits) {
  json.key("max_" + limits.name()).value(limits.largest * limits.unit);
  json.key("unplanned_max_" + limits.name()).value(limits.largest_unplanned * limits.unit);
  if (limits.is_length) return;
  json.key("fastest_batch").value(limits.fastest * limits.unit);
  json.key("fastest_batch_seconds").value(limits.fastest_seconds);
}

void print_limits(const Limits& limits, std::ostream& out) {
  out << "The largest " << limits.name() << " is " << limits.largest * limits.unit;
  if (!limits.plan.options.inference) {
    out << " with recomputation, and "
        << (limits.largest_unplanned == 0 ? "none fits" : std::to_string(limits.largest_unplanned * limits.unit))
        << " without";
  }
  out << ".\n";
  if (!limits.refusal.empty()) out << "The model takes no larger one: " << detail::printable(limits.refusal) << ".\n";
  if (!limits.is_length) {
    const auto rate = [&](Int batch, double seconds) {
      const double samples = static_cast<double>(batch * limits.unit * limits.plan.options.accumulation) / seconds;
      return detail::fixed(samples, detail::decimals_for(samples));
    };
    out << "The fastest batch is " << limits.fastest * limits.unit << ", with "
        << rate(limits.fastest, limits.fastest_seconds) << " samples a second"
        << (limits.fastest > limits.largest_unplanned ? " and recomputation" : "") << '.';
    if (limits.fastest != limits.largest)
      out << " The largest gives " << rate(limits.largest, limits.plan.seconds) << '.';
    out << '\n';
  }
  out << '\n';
}

}  // namespace

bool PlanCommand::operator()(const Subject& subject, std::ostream& out) const {
  if (search) return search_layouts(subject, out);
  const StepOptions& options = subject.options().step;
  const Int bytes = budget ? *budget : options.device.memory_bytes.value();
  Plan plan;
  std::optional<Limits> limits;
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
      if (limits) write_limits(writer, *limits);
      detail::write_plan_members(writer, plan);
      if (cost) detail::write_cost(writer.key("training"), *cost);
    });
    out << '\n';
  } else {
    if (limits) print_limits(*limits, out);
    out << plan;
    if (cost) out << '\n' << *cost;
    if (report) print_profile(profile, out << '\n', table);
  }
  return writes.succeeded();
}

}  // namespace metafx::cli
