#pragma once

// The options of each subcommand.

#include <CLI/CLI.hpp>
#include <functional>
#include <metafx/report/search/sweep_report.hpp>
#include <metafx/support/output_kind.hpp>
#include <metafx/support/parse_bytes.hpp>
#include <optional>
#include <string>

#include "arguments.hpp"
#include "commands.hpp"
#include "what_if_options.hpp"

namespace metafx::cli {

inline constexpr auto output_group = "Files to write";

// Null for an option that writes no file.
inline const detail::OutputKind* output_kind_of(const CLI::App& app, const CLI::Option& option) {
  if (option.check_lname("html")) return &detail::html_output;
  if (option.check_lname("csv")) return app.get_name() == "sweep" ? &detail::sweep_output : &detail::csv_output;
  if (option.check_lname("output"))
    return app.get_name() == "calibrate" ? &detail::device_output : &detail::plan_output;
  return option.check_lname("trace") ? &detail::timeline_output : nullptr;
}

inline CLI::Option* add_output(CLI::App& app, const std::string& name, std::optional<std::string>& file,
                               const std::string& purpose) {
  const auto read = [&file](const std::string& text) {
    require<Error>(!text.empty() && !text.starts_with('-'), "the name of a file is missing");
    file = text;
  };
  return add_text(app, name, "FILE", purpose, read)->group(output_group);
}

inline void add_exports(CLI::App& app, Exports& exports) {
  add_output(app, "--html", exports.html_file, "A report with charts, as one page that works offline");
  const auto read = [&exports](const std::string& text) {
    exports.prints_csv = text.empty() || text == "-";
    if (!exports.prints_csv) exports.csv_file = text;
  };
  add_text(app, "--csv", "[FILE]", "The table with exact figures; without FILE, on standard output", read)
      ->expected(0, 1)
      ->group(output_group);
}

// `report` gives the options to change.
inline void add_table_options(CLI::App& app, const std::function<ReportOptions&()>& report) {
  add_text(app, "--by", "module|op|node", "The rows of the table (default: module)", [report](const std::string& text) {
    report().by = choose<GroupBy>(text, {{"module", GroupBy::Module}, {"op", GroupBy::Op}, {"node", GroupBy::Node}});
  });
  add_text(app, "--depth", "N", "The levels of modules to show (default: what fits a screen)",
           [report](const std::string& text) { report().depth = parse_count("--depth", text, 0); });
  add_text(app, "--tensors", "N", "List the N largest tensors at the peak", [report](const std::string& text) {
    report().tensors = detail::to_index(parse_count("--tensors", text, 1));
  });
}

inline void add_options(CLI::App& app, ProfileCommand& command) {
  add_table_options(app, [&]() -> ReportOptions& { return command.report; });
  app.add_flag("--json", command.json, "Print every figure exactly, as JSON");
  add_exports(app, command.exports);
  add_text(app, "--budget", "80GB", "End with status 3 if the step needs more",
           [&](const std::string& text) { command.budget = parse_bytes(text); });
  app.add_flag("--advice,!--no-advice", command.advises,
               "Try what could lower the peak (default: if the step does not fit)");
  add_training_options(app, command.training);
  add_output(app, "--trace", command.trace_file, "The predicted time of each kernel, as a trace for Perfetto");
  app.footer(
      "Examples:\n  metafx profile resnet50 --batch 32 --html report.html\n  metafx profile llama.pt2 --device h100 "
      "--optimizer adamw\n"
      "  metafx profile llama2-7b --device h100 --parallel fsdp=8,tp=2,pp=2 --micro-batches 8\n"
      "  metafx profile *.pt2 --csv\n  metafx profile scripted.pt --input ids=4,128:int64 --json");
}

inline void add_options(CLI::App& app, DiffCommand& command) {
  app.get_option("FILE")->expected(2)->description("Two models, or reports that profile --json has written");
  add_text(app, "--fail-above", "5%", "End with status 3 if the peak, the FLOPs or the time grow by more",
           [&](const std::string& text) { command.allowed_growth = parse_amount(text, {{"%", 0.01}}, "5%"); });
  app.add_flag("--json", command.json, "Print every figure, as JSON");
  app.footer(
      "Examples:\n  metafx diff old.pt2 new.pt2 --device h100\n  metafx diff baseline.json model.pt2 --fail-above 5%");
}

inline void add_search_options(CLI::App& app, PlanCommand& command) {
  const auto search = [&]() -> SearchOptions& { return command.search ? *command.search : command.search.emplace(); };
  app.option_defaults()->group("Search");
  CLI::Option* gpus = add_text(
      app, "--gpus", "N|min", "Find the quickest layout on N GPUs, or on the fewest that fit",
      [search](const std::string& text) {
        search().gpus = usual_spelling(text) == "min" ? std::nullopt : std::optional(parse_count("--gpus", text, 1));
      });
  for (const char* chosen : {"--max-batch", "--max-length", "--kv-cache", "--planner", "--inference", "--accumulate",
                             "--parallel", "--micro-batches", "--sequence-parallel", "--schedule",
                             "--checkpoint-blocks", "--offload-activations", "--offload-optimizer", "--zero"})
    gpus->excludes(chosen);
  add_count(app, "--global-batch", command.global_batch, 1, "The samples of one update, on all GPUs")
      ->needs(gpus)
      ->excludes("--batch");
  add_text(app, "--best", "N", "How many layouts to show (default: 3)", [search](const std::string& text) {
    search().count = detail::to_index(parse_count("--best", text, 1));
  })->needs(gpus);
  app.add_flag_callback("--no-offload", [search] { search().offload = false; }, "Use no host memory")->needs(gpus);
  app.add_flag_callback(
         "--thorough", [search] { search().effort = SIZE_MAX; }, "Simulate every setup that could be among the best")
      ->needs(gpus);
  app.option_defaults()->group("Options");
}

inline void add_options(CLI::App& app, SweepCommand& command) {
  for (const char* single : {"--batch", "--device"}) app.remove_option(app.get_option(single));
  const auto add_counts = [&](const std::string& name, std::vector<Int>& counts, const std::string& purpose) {
    add_text(app, name, "1,2,4|1..64[:8|:x2]", purpose,
             [name, &counts](const std::string& text) { counts = parse_counts(name, text); });
  };
  add_counts("--batch", command.axes.batches, "The batches (default: the model's own)");
  add_counts("--length", command.axes.lengths, "The second dimensions of the inputs (default: the model's own)");
  command.axes.devices.resize(1);
  add_text(app, "--device", "NAME|FILE,...", "The devices that are modelled (default: cpu)",
           [&](const std::string& text) {
             command.axes.devices.clear();
             for (std::string_view rest = text; command.axes.devices.empty() || !rest.empty();)
               command.axes.devices.push_back(open_device(std::string(detail::trimmed(detail::take_until(rest, ",")))));
           });
  app.add_flag("--json", command.json, "Print every figure exactly, as JSON");
  add_exports(app, command.exports);
  app.footer(
      "Example:\n  metafx sweep llama2-7b --device a100,h100 --batch 1..64:x2 --length 1024,4096 --html sweep.html");
}

inline void add_options(CLI::App& app, PlanCommand& command) {
  add_text(app, "--budget", "80GB", "The memory to fit (default: the device's)",
           [&](const std::string& text) { command.budget = parse_bytes(text); });
  add_choice<const char*>(app, "--planner", command.planner,
                          {{"min-cut", "min-cut"}, {"chen", "chen"}, {"rotor", "rotor"}},
                          "Who decides (default: min-cut)");
  app.add_flag("--max-batch", command.max_batch, "Find the largest batch that fits, and the fastest")
      ->excludes("--batch");
  app.add_flag("--max-length", command.max_length, "Find the largest length that fits, in steps of 128")
      ->excludes("--max-batch");
  add_training_options(app, command.training);
  add_search_options(app, command);
  add_output(app, "-o,--output", command.output, "The plan, to run or to load later");
  add_table_options(app,
                    [&]() -> ReportOptions& { return command.report ? *command.report : command.report.emplace(); });
  app.add_flag("--json", command.json, "Print the plan as JSON");
  add_exports(app, command.exports);
  app.footer(
      "Examples:\n  metafx plan llama.pt2 --optimizer adamw --budget 80GB -o plan.json\n"
      "  metafx plan resnet50 --device h100 --max-batch\n"
      "  metafx plan llama3_70b.pt2 --device h100 --gpus 64 --global-batch 512");
}

inline void add_options(CLI::App& app, GraphCommand& command) {
  app.add_flag("--joint", command.joint, "The kernels of forward and backward");
  app.add_flag("--split-bias", command.split_bias, "Give each bias an add node of its own");
  CLI::Option* dot = app.add_flag("--dot", command.dot, "Print it for Graphviz");
  CLI::Option* json = app.add_flag("--json", command.json, "Print it as a saved graph")->excludes(dot);
  app.add_flag("--code", command.code, "Print it as C++ for LibTorch")->excludes(dot)->excludes(json);
  app.footer("Examples:\n  metafx graph resnet50 --joint\n  metafx graph model.pt2 --dot | dot -Tsvg > model.svg");
}

inline void add_options(CLI::App& app, RunCommand& command) {
  add_count(app, "--seed", command.seed, 0,
            "For dropout, and for the weights and inputs that the file lacks (default: 0)");
  add_text(app, "--plan", "FILE", "Follow a saved plan, with its sizes and options",
           [&](const std::string& text) { command.plan_file = text; });
  add_count(app, "--timeout", command.timeout_seconds, 1,
            "The seconds that a rank waits for others (default: 60, and more for a long step)");
  add_output(app, "--trace", command.trace_file, "The time of each kernel, as a trace for Perfetto");
  app.add_flag("--json", command.json, "Print the figures exactly, as JSON");
  app.footer(
      "Examples:\n  metafx run model.pt2 --batch 8\n  metafx run model.pt2 --plan plan.json\n  metafx run gpt2 "
      "--parallel tp=2");
}

inline void add_seconds(CLI::App& app, double& seconds) {
  app.add_option("--seconds", seconds, "The time to spend on each kernel (default: 0.1)")
      ->check(CLI::Range(0.0, 3600.0).description(""))
      ->type_name("S");
}

inline void add_options(CLI::App& app, BenchCommand& command) {
  add_seconds(app, command.seconds);
  add_text(app, "--memory", "8GB", "Skip kernels that need more (default: most of what is free)",
           [&](const std::string& text) { command.memory_bytes = parse_bytes(text); });
  app.add_flag("--json", command.json, "Print every figure exactly, as JSON");
  app.footer("Example:\n  metafx bench llama.pt2 --device cuda --autocast bf16");
}

inline void add_options(CLI::App& app, DevicesCommand& command) {
  app.add_option("DEVICE", "Names or files (default: all that ship)")
      ->type_name("")
      ->expected(0, -1)
      ->allow_extra_args()
      ->each([&](const std::string& text) { command.chosen.push_back(open_device(text)); });
  app.add_flag("--json", command.json, "Print their whole descriptions, as JSON");
  app.footer("Examples:\n  metafx devices\n  metafx devices h100 --json > mine.json");
}

inline void add_options(CLI::App& app, CalibrateCommand& command) {
  add_choice<Device>(app, "--device", command.kind, {{"cpu", Device::CPU}, {"cuda", Device::CUDA}},
                     "Where the kernels run (default: cpu)");
  add_text(app, "--name", "NAME", "What reports call the device",
           [&](const std::string& text) { command.name = text; });
  add_seconds(app, command.seconds);
  app.add_flag("--json", command.json, "Print the description");
  add_output(app, "-o,--output", command.output, "The description, for --device");
  app.footer("Example:\n  metafx calibrate -o cpu.json\n  metafx run resnet50 --device cpu.json");
}

}  // namespace metafx::cli
