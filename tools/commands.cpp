#include "commands.hpp"

#include <filesystem>
#include <metafx/analysis/summarize.hpp>
#include <metafx/io/saved_plan.hpp>
#include <metafx/passes/bias.hpp>
#include <metafx/report/graph_dot.hpp>
#include <metafx/report/graph_json.hpp>
#include <metafx/report/profile_json.hpp>
#include <optional>
#include <sstream>
#include <string>

#include "machine.hpp"

namespace metafx::cli {
namespace {

struct Prediction {
  std::optional<Int> peak_bytes{};
  bool is_upper_bound = false;
  // Why there is none.
  std::string obstacle{};
};

// Sizes that the model rejects would fail in the run too, after its weights had been allocated.
Prediction predict(const Subject& subject, const std::optional<Plan>& plan) {
  if (plan) return {summarize(step_of(subject.graph(), *plan)).memory.peak_bytes, plan->upper_bound};
  try {
    const Profile profile = summarize(step_of(subject.graph(), subject.options().step));
    return {profile.memory.peak_bytes, profile.upper_bound};
  } catch (const ShapeError&) {
    throw;
  } catch (const Error& error) {
    return {.obstacle = error.what()};
  }
}

void write_run_json(const Subject& subject, const RealRun& run, const Prediction& prediction, std::ostream& out) {
  detail::JsonWriter json(out);
  json.object([&] {
    json.key("name").value(subject.name());
    json.key("inference").value(subject.options().step.inference);
    json.key("weights").value(run.has_own_weights ? "file" : "random");
    json.key("inputs").value(run.has_own_inputs ? "file" : "random");
    json.key("loss").value(run.measured.loss);
    json.key("gradient_norm").value(run.measured.gradient_norm);
    json.key("memory").object([&] {
      json.key("peak_bytes").value(run.measured.peak_bytes);
      json.key("predicted_peak_bytes").value(prediction.peak_bytes);
    });
    json.key("upper_bound").value(prediction.is_upper_bound);
  });
  out << '\n';
}

void print_run(const Subject& subject, const RealRun& run, const Prediction& prediction, std::ostream& out) {
  const Measurement& measured = run.measured;
  out << detail::printable(subject.name()) << ": one real "
      << (subject.options().step.inference ? "inference" : "training") << " step on the CPU, with "
      << (run.has_own_weights ? "its own" : "random") << " weights and "
      << (run.has_own_inputs ? "its sample" : "random") << " inputs\n\n";
  detail::TextTable table(std::vector(2, detail::TextTable::Align::Left));
  if (const std::string settings = detail::step_settings(subject.options().step); !settings.empty())
    table.add_row({"step", settings});
  table.add_row({"loss", detail::concat(measured.loss)});
  if (measured.gradient_norm) table.add_row({"gradient norm", detail::concat(*measured.gradient_norm)});
  const std::string predicted = prediction.peak_bytes
                                    ? detail::concat(prediction.is_upper_bound ? "at most " : "",
                                                     format_bytes(*prediction.peak_bytes), " predicted")
                                    : "no prediction (" + prediction.obstacle + ')';
  table.add_row({"peak memory", format_bytes(measured.peak_bytes) + " measured, " + predicted});
  out << table;
}

}  // namespace

AnyDevice open_device(const std::string& name) {
  if (const auto known = device_named(name)) return *known;
  std::error_code error;
  require<Error>(std::filesystem::exists(name, error), '\'', name,
                 "' is none of cpu, cuda, a100, h100, h200, and no file");
  return load_device(name);
}

void ProfileCommand::operator()(const Subject& subject, std::ostream& out) const {
  Profile profile = summarize(subject.step());
  profile.name = subject.name();
  json ? write_json(profile, out) : print_profile(profile, out, report);
}

void GraphCommand::operator()(const Subject& subject, std::ostream& out) const {
  Graph graph = subject.graph();
  if (split_bias && metafx::split_bias(graph) && !graph.has_metadata()) renew_shapes(graph);
  if (joint) graph = step_of(std::move(graph), subject.options().step).joint;
  if (json) return write_json(graph, out);
  if (dot) return write_dot(graph, out);
  if (!code) return graph.print_tabular(out);
  out << code_of(graph, std::filesystem::path(subject.name()).stem().string());
}

SubjectOptions RunCommand::read_plan(SubjectOptions options) {
  if (!plan_file) return options;
  plan = load_plan(*plan_file);
  require<Error>(options.step == StepOptions{} || options.step == plan->options, "the plan is for another step (",
                 detail::step_title(plan->options), detail::step_settings(plan->options).empty() ? "" : ", with ",
                 detail::step_settings(plan->options), "): give all of its options, or none");
  options.step = plan->options;
  if (options.sizes.batch || !options.sizes.inputs.empty()) return options;
  SubjectOptions sized = options;
  for (const auto& [name, tensor] : plan->inputs) {
    sized.sizes.inputs[name] = tensor.sizes;
    sized.dtypes[name] = tensor.dtype;
  }
  // If the model cannot take them, the plan's own check says best what differs.
  try {
    std::ostringstream warnings;
    static_cast<void>(open_subject(sized, warnings)->graph());
    return sized;
  } catch (const Error&) {
    return options;
  }
}

void RunCommand::operator()(const Subject& subject, std::ostream& out) const {
  const Prediction prediction = predict(subject, plan);
  const std::optional<Int> available = available_memory();
  if (prediction.peak_bytes && available && *prediction.peak_bytes > *available) {
    detail::fail("the step is predicted to need ", format_bytes(*prediction.peak_bytes), ", and this machine has ",
                 format_bytes(*available), " available: try a smaller --batch, or metafx profile");
  }
  const RealRun run = subject.run({seed, plan});
  json ? write_run_json(subject, run, prediction, out) : print_run(subject, run, prediction, out);
}

}  // namespace metafx::cli
