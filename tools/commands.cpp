#include "commands.hpp"

#include <filesystem>
#include <iostream>
#include <metafx/analysis/shapes.hpp>
#include <metafx/io/saved/load.hpp>
#include <metafx/io/saved/write_graph.hpp>
#include <metafx/libtorch/codegen/code.hpp>
#include <metafx/libtorch/dataless/dataless_rule.hpp>
#include <metafx/parallel/stages.hpp>
#include <metafx/passes/bias.hpp>
#include <metafx/profile/summarize.hpp>
#include <metafx/report/decisions/advice_report.hpp>
#include <metafx/report/decisions/cost_report.hpp>
#include <metafx/report/decisions/diff_report.hpp>
#include <metafx/report/graph_dot.hpp>
#include <metafx/report/html.hpp>
#include <metafx/report/predicted_timeline.hpp>
#include <metafx/report/profile_csv.hpp>
#include <metafx/report/profile_json.hpp>
#include <metafx/report/timeline_json.hpp>
#include <metafx/step/open_questions.hpp>
#include <metafx/support/output_kind.hpp>
#include <optional>
#include <string>

#include "nearest_name.hpp"
#include "piped_input.hpp"
#include "terminal.hpp"

namespace metafx::cli {

AnyDevice open_device(const std::string& name) {
  if (const std::optional<AnyDevice> known = device_named(name)) return *known;
  std::error_code error;
  const std::vector<std::string_view> names = detail::shipped_device_names();
  require<Error>(std::filesystem::exists(name, error), '\'', name, "' is none of ", detail::join(names),
                 ", and no file", suggestion(name, names));
  return load_device(name);
}

void FileWrites::attempt(const std::optional<std::string>& file, const std::function<void(const std::string&)>& save) {
  try {
    if (file) save(*file);
  } catch (const Error& error) {
    print_error(error.what());
    succeeded_ = false;
  }
}

namespace {

// The budget has become the memory of the step's device.
bool is_within_budget(const Profile& profile) {
  require<Error>(profile.memory.fits.has_value(),
                 "all dropout and batch norm of the model are in evaluation mode: ", detail::how_to_state_the_mode);
  if (!*profile.memory.fits)
    print_error(detail::concat(profile.name, " does not fit the budget of ",
                               format_bytes(profile.options.device.memory_bytes.value())));
  return *profile.memory.fits;
}

bool is_report(const std::string& file) {
  std::error_code missing;
  if (!std::filesystem::is_regular_file(file, missing)) return false;
  const std::string head = detail::read_head(file, detail::head_bytes);
  return !detail::could_be_a_model(head) && head.find('{') != std::string::npos;
}

}  // namespace

Status ProfileCommand::operator()(const Subject& subject, std::ostream& out) const {
  const Step step = subject.step();
  Profile profile = summarize(step);
  profile.name = subject.name();
  FileWrites writes;
  writes.attempt(exports.html_file, [&](const std::string& file) {
    detail::save_output(file, detail::html_output,
                        [&](std::ostream& page) { detail::html::write_step_page(profile, step, page); });
  });
  writes.attempt(exports.csv_file, [&](const std::string& file) { save_csv(profile, file, report.by); });
  writes.attempt(trace_file, [&](const std::string& file) { save_timeline(predicted_timeline(step), file); });
  const Int ranks = detail::layout_of(profile.options).ranks();
  const bool needs_help = profile.memory.fits == false && !json && !exports.prints_csv && !budget && ranks == 1;
  std::optional<Advice> advice;
  if (advises.value_or(needs_help))
    advice = detail::advise(subject.unchanged_graph(), subject.options().step, subject.options().changes, &any_step_of);
  const std::optional<TrainingCost> cost = training.cost_at(throughput_of(profile), ranks);
  if (exports.prints_csv) {
    write_csv(profile, out, report.by);
  } else if (json) {
    detail::JsonWriter writer(out);
    writer.object([&] {
      detail::write_profile_members(writer, profile);
      if (advice) detail::write_advice(writer.key("advice"), *advice);
      if (cost) detail::write_cost(writer.key("training"), *cost);
    });
    out << '\n';
  } else {
    ReportOptions table = report;
    if (table.tensors == 0 && profile.memory.fits == false) table.tensors = 5;
    print_profile(profile, out, table);
    if (advice) out << '\n' << *advice;
    if (cost) out << '\n' << *cost;
  }
  return budget && !is_within_budget(profile) ? Status::OverLimit : status_of(writes.succeeded());
}

Status DiffCommand::operator()(SubjectOptions options, std::ostream& out) const {
  const auto profile_of = [&](const std::string& model) {
    if (const std::string file = seekable(model); is_report(file)) return load_report(file);
    options.model = model;
    return with_subject(options, [](const Subject& subject) { return summarize(subject.step()); });
  };
  const Profile before = profile_of(models.front());
  const ProfileDiff changes = diff(before, profile_of(models.back()));
  if (json) {
    write_json(changes, out);
  } else {
    out << detail::printable(models.front()) << " to " << detail::printable(models.back()) << "\n\n" << changes;
  }
  const std::vector<std::string> grown =
      allowed_growth ? changes.grown_above(*allowed_growth) : std::vector<std::string>();
  if (grown.empty()) return Status::Done;
  print_error(detail::concat("more than ", 100 * allowed_growth.value_or(0), "% of growth in ", detail::join(grown)));
  return Status::OverLimit;
}

Status ProfileCommand::compare(SubjectOptions options, std::ostream& out) const {
  std::vector<Profile> profiles;
  for (const std::string& model : models) {
    options.model = model;
    try {
      profiles.push_back(with_subject(options, [](const Subject& subject) { return summarize(subject.step()); }));
      profiles.back().name = model;
    } catch (const Error& error) {
      const std::string_view cause = error.what();
      print_error(cause.starts_with(model) ? std::string(cause) : detail::concat(model, ": ", cause));
    }
  }
  if (profiles.empty()) return Status::Failed;
  const auto write_table = [&](std::ostream& table) { write_csv(profiles, table); };
  FileWrites writes;
  writes.attempt(exports.csv_file,
                 [&](const std::string& file) { detail::save_output(file, detail::csv_output, write_table); });
  if (exports.prints_csv) {
    write_table(out);
  } else if (json) {
    write_json(profiles, out);
  } else {
    print_profiles(profiles, out);
  }
  if (!writes.succeeded() || profiles.size() < models.size()) return Status::Failed;
  const bool all_fit = !budget || std::ranges::count_if(profiles, &is_within_budget) == std::ssize(profiles);
  return all_fit ? Status::Done : Status::OverLimit;
}

void GraphCommand::operator()(const Subject& subject, std::ostream& out) const {
  Graph graph = subject.graph();
  if (split_bias && metafx::split_bias(graph) && !graph.has_metadata())
    propagate_shapes(graph, DatalessRule(OpTable::of()));
  if (const StepOptions& options = subject.options().step; joint) {
    AnyGraph kernels = joint_of(graph, options);
    if (detail::is_divided(options))
      kernels = std::move(detail::stage_programs({graph, kernels, options}).front().graph);
    graph = Graph<>(std::move(kernels));
  }
  if (json) return write_json(graph, out);
  if (dot) return write_dot(graph, out);
  if (!code) return graph.print_tabular(out);
  out << generate_code(graph, std::filesystem::path(subject.name()).stem().string());
}

}  // namespace metafx::cli
