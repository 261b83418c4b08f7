#include "commands.hpp"

#include <cmath>
#include <filesystem>
#include <metafx/analysis/summarize.hpp>
#include <metafx/passes/bias.hpp>
#include <metafx/report/graph_dot.hpp>
#include <metafx/report/graph_json.hpp>
#include <metafx/report/profile_json.hpp>
#include <optional>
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
Prediction predict(const Subject& subject) {
  try {
    const Profile profile = summarize(step_of(subject.graph(), subject.options().step));
    return {profile.memory.peak_bytes, profile.upper_bound};
  } catch (const ShapeError&) {
    throw;
  } catch (const Error& error) {
    return {.obstacle = error.what()};
  }
}

void write_number(detail::JsonWriter& json, std::optional<double> number) {
  json.literal(number && std::isfinite(*number) ? detail::float_text(*number) : "null");
}

void write_run_json(const Subject& subject, const RealRun& run, const Prediction& prediction, std::ostream& out) {
  detail::JsonWriter json(out);
  json.object([&] {
    json.key("name").value(subject.name());
    json.key("inference").value(subject.options().step.inference);
    json.key("weights").value(run.has_own_weights ? "file" : "random");
    json.key("inputs").value(run.has_own_inputs ? "file" : "random");
    write_number(json.key("loss"), run.measured.loss);
    write_number(json.key("gradient_norm"), run.measured.gradient_norm);
    json.key("memory").object([&] {
      json.key("peak_bytes").value(run.measured.peak_bytes);
      json.key("predicted_peak_bytes").literal(prediction.peak_bytes ? std::to_string(*prediction.peak_bytes) : "null");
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

void RunCommand::operator()(const Subject& subject, std::ostream& out) const {
  const Prediction prediction = predict(subject);
  const std::optional<Int> available = available_memory();
  if (prediction.peak_bytes && available && *prediction.peak_bytes > *available) {
    detail::fail("the step is predicted to need ", format_bytes(*prediction.peak_bytes), ", and this machine has ",
                 format_bytes(*available), " available: try a smaller --batch, or metafx profile");
  }
  const RealRun run = subject.run(seed);
  json ? write_run_json(subject, run, prediction, out) : print_run(subject, run, prediction, out);
}

}  // namespace metafx::cli
