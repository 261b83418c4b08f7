// The metafx command: it parses the arguments, calls the library and prints the result.

#include <CLI/CLI.hpp>
#include <concepts>
#include <cstdlib>
#include <exception>
#include <functional>
#include <iostream>
#include <map>
#include <metafx/support/parse_bytes.hpp>
#include <metafx/version.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "arguments.hpp"
#include "commands.hpp"

namespace metafx::cli {
namespace {

constexpr int cannot_analyse = 1;
constexpr int wrong_call = 2;

// `report` gives the options to change.
void add_table_options(CLI::App& app, const std::function<ReportOptions&()>& report) {
  add_text(app, "--by", "module|op|node", "The rows of the table (default: module)", [report](const std::string& text) {
    static const std::map<std::string, GroupBy> groupings{
        {"module", GroupBy::Module}, {"op", GroupBy::Op}, {"node", GroupBy::Node}};
    require<Error>(groupings.contains(text), '\'', text, "' is none of module, op, node");
    report().by = groupings.at(text);
  });
  add_text(app, "--depth", "N", "The levels of modules to show (default: what fits a screen)",
           [report](const std::string& text) { report().depth = parse_count("--depth", text, 0); });
}

void add_options(CLI::App& app, ProfileCommand& command) {
  add_table_options(app, [&]() -> ReportOptions& { return command.report; });
  app.add_flag("--json", command.json, "Print every figure exactly, as JSON");
  app.footer(
      "Examples:\n  metafx profile resnet50 --batch 32\n  metafx profile llama.pt2 --device h100 --optimizer adamw\n"
      "  metafx profile scripted.pt --input ids=4,128:int64 --json");
}

void add_options(CLI::App& app, PlanCommand& command) {
  add_text(app, "--budget", "80GB", "The memory to fit (default: the device's)",
           [&](const std::string& text) { command.budget = parse_bytes(text); });
  add_choice<const char*>(app, "--planner", command.planner,
                          {{"min-cut", "min-cut"}, {"chen", "chen"}, {"rotor", "rotor"}},
                          "Who decides (default: min-cut)");
  app.add_flag("--max-batch", command.max_batch, "Find the largest batch that fits")->excludes("--batch");
  app.add_option("-o,--output", command.output, "Save the plan")->type_name("FILE");
  add_table_options(app,
                    [&]() -> ReportOptions& { return command.report ? *command.report : command.report.emplace(); });
  app.add_flag("--json", command.json, "Print the plan as JSON");
  app.footer(
      "Examples:\n  metafx plan llama.pt2 --optimizer adamw --budget 80GB -o plan.json\n"
      "  metafx plan resnet50 --device h100 --max-batch");
}

void add_options(CLI::App& app, GraphCommand& command) {
  app.add_flag("--joint", command.joint, "The kernels of forward and backward");
  app.add_flag("--split-bias", command.split_bias, "Give each bias an add node of its own");
  CLI::Option* dot = app.add_flag("--dot", command.dot, "Print it for Graphviz");
  CLI::Option* json = app.add_flag("--json", command.json, "Print it as a saved graph")->excludes(dot);
  app.add_flag("--code", command.code, "Print it as C++ for LibTorch")->excludes(dot)->excludes(json);
  app.footer("Examples:\n  metafx graph resnet50 --joint\n  metafx graph model.pt2 --dot | dot -Tsvg > model.svg");
}

void add_options(CLI::App& app, RunCommand& command) {
  add_count(app, "--seed", command.seed, 0,
            "For dropout, and for the weights and inputs that the file lacks (default: 0)");
  add_text(app, "--plan", "FILE", "Follow a saved plan, with its sizes and options",
           [&](const std::string& text) { command.plan_file = text; });
  add_text(app, "--trace", "FILE", "Also time each kernel, and write a trace for Perfetto",
           [&](const std::string& text) { command.trace_file = text; });
  app.add_flag("--json", command.json, "Print the figures exactly, as JSON");
  app.footer("Examples:\n  metafx run model.pt2 --batch 8\n  metafx run model.pt2 --plan plan.json");
}

void add_options(CLI::App& app, BenchCommand& command) {
  app.add_option("--seconds", command.seconds, "The time to spend on each kernel (default: 0.1)")
      ->check(CLI::Range(0.0, 3600.0).description(""))
      ->type_name("S");
  add_text(app, "--memory", "8GB", "Skip kernels that need more (default: most of what is free)",
           [&](const std::string& text) { command.memory_bytes = parse_bytes(text); });
  app.add_flag("--json", command.json, "Print every figure exactly, as JSON");
  app.footer("Example:\n  metafx bench llama.pt2 --device cuda --autocast bf16");
}

template <class Command>
void check_call(const SubjectOptions& subject, [[maybe_unused]] const Command& command) {
  try {
    detail::check_options(subject.step);
    if constexpr (std::same_as<Command, PlanCommand>) {
      require<Error>(command.budget || subject.step.device.memory_bytes, "--budget is required, as the memory of ",
                     subject.step.device.name, " is not stated");
    }
  } catch (const Error& error) {
    throw CLI::ValidationError(error.what());
  }
}

SubjectOptions completed(const SubjectOptions& subject, const auto& /*command*/) { return subject; }
SubjectOptions completed(const SubjectOptions& subject, RunCommand& command) { return command.read_plan(subject); }

int run(int argc, char** argv) {
  CLI::App app("Tells a model's shapes, FLOPs and memory without running it.", "metafx");
  app.set_version_flag("--version", detail::concat("metafx ", version));
  app.require_subcommand(1);

  SubjectOptions subject;
  std::function<void()> chosen;
  const auto add = [&](const char* name, const char* purpose, auto& command) {
    CLI::App& subcommand = *app.add_subcommand(name, purpose);
    add_subject_options(subcommand, subject);
    add_options(subcommand, command);
    subcommand.callback([&] {
      check_call(subject, command);
      chosen = [&] { command(*open_subject(completed(subject, command), std::cerr), std::cout); };
    });
  };
  ProfileCommand profile;
  PlanCommand plan;
  GraphCommand graph;
  RunCommand real_run;
  BenchCommand bench;
  add("profile", "Profile one step of a model", profile);
  add("plan", "Plan what to recompute, so that a step fits a budget", plan);
  add("graph", "Print a model's graph", graph);
  add("run", "Run one real step, and measure it", real_run);
  add("bench", "Time each distinct kernel of a step on its own", bench);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : wrong_call;
  }
  chosen();
  require<Error>(std::cout.flush().good(), "the report could not be written");
  return 0;
}

}  // namespace
}  // namespace metafx::cli

int main(int argc, char** argv) {
  try {
    const int status = metafx::cli::run(argc, argv);
    // An ordinary exit would spend a fifth of the command's time on taking LibTorch's operators off their tables.
    std::cout.flush();
    std::quick_exit(status);
  } catch (const std::exception& error) {
    // LibTorch's own errors go on with a backtrace.
    std::string_view message = error.what();
    const bool is_ours = dynamic_cast<const metafx::Error*>(&error) != nullptr;
    std::cerr << "metafx: " << metafx::detail::printable(is_ours ? message : metafx::detail::take_until(message, "\n"))
              << '\n';
    return metafx::cli::cannot_analyse;
  }
}
