// The metafx command: it parses the arguments, calls the library and prints the result.

#include <CLI/CLI.hpp>
#include <concepts>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <functional>
#include <iostream>
#include <metafx/version.hpp>
#include <sstream>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "command_options.hpp"
#include "ranks/layout_options.hpp"
#include "terminal.hpp"

namespace metafx::cli {
namespace {

constexpr int cannot_analyse = static_cast<int>(Status::Failed);
constexpr int wrong_call = static_cast<int>(Status::WrongCall);

void take_pythons_optimizer(const CLI::App& app, StepOptions& step) {
  if (app.count("--foreach") == 0 && !step.fused)
    step.foreach = step.device.kind == Device::CUDA && step.optimizer != Optimizer::None;
}

void take_allocator_from_environment(const CLI::App& app, StepOptions& step) {
  if (app.count("--allocator") > 0 || step.device.kind != Device::CUDA) return;
  try {
    step.allocator = allocator_settings_from_environment();
  } catch (const Error& error) {
    throw CLI::ValidationError(error.what());
  }
}

// Nobody trains without an optimizer, and its state decides which layouts fit.
void complete_search(PlanCommand& command, SubjectOptions& subject) {
  if (!command.search) return;
  if (subject.step.optimizer == Optimizer::None) subject.step.optimizer = Optimizer::AdamW;
  if (subject.sizes.batch) command.global_batch = std::exchange(subject.sizes.batch, std::nullopt);
}

// A step then fits its device if it fits the budget.
void take_budget(std::optional<Int> budget, AnyDevice& device) {
  if (budget) device.memory_bytes = std::min(*budget, device.memory_bytes.value_or(*budget));
}

// `--csv *.pt2` puts the first model where the table's name would be.
void take_model_from_csv(CLI::App& app, ProfileCommand& command) {
  std::optional<std::string>& file = command.exports.csv_file;
  if (!file || !names_a_model(*file)) return;
  command.models.insert(command.models.begin(), *std::exchange(file, std::nullopt));
  command.exports.prints_csv = true;
  app.get_option("--csv")->clear();
}

// No file that the call writes may be one that it reads or writes already. What would keep one from being written is
// found now, and not after the work.
void check_outputs(const CLI::App& app) {
  std::error_code unresolved;
  const auto resolved = [&](const std::string& file) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(file, unresolved), unresolved);
  };
  std::vector<std::filesystem::path> taken;
  for (const char* name : {"FILE", "--device", "--plan"}) {
    const CLI::Option* option = app.get_option_no_throw(name);
    if (option == nullptr) continue;
    for (const std::string& input : option->results()) {
      if (std::filesystem::exists(input, unresolved)) taken.push_back(resolved(input));
    }
  }
  for (const CLI::Option* option : app.get_options()) {
    const detail::OutputKind* kind = output_kind_of(app, *option);
    if (kind == nullptr || option->empty()) continue;
    const std::string& given = option->results()[0];
    if (given.empty() || given == "-" || detail::OutputTarget(given).is_stream()) continue;
    require<Error>(std::ranges::find(taken, resolved(given)) == taken.end(), option->get_name(), " would replace ",
                   given, ", which this call also uses");
    detail::check_output(given, *kind);
    taken.push_back(resolved(given));
  }
}

template <class Command>
void check_call(const CLI::App& app, const SubjectOptions& subject, [[maybe_unused]] const Command& command) {
  try {
    StepOptions step = subject.step;
    // A search takes the dtypes for those of its layouts that have fsdp.
    if constexpr (std::same_as<Command, PlanCommand>) step.parallel.fsdp *= command.search ? 2 : 1;
    detail::check_options(step);
    check_outputs(app);
    if constexpr (requires { command.exports; }) {
      require<Error>(!command.json || !command.exports.prints_csv,
                     "--json and --csv would both print: give --csv a file");
    }
    if constexpr (std::same_as<Command, ProfileCommand>) {
      for (const char* name : {"--html", "--trace", "--by", "--depth", "--tensors", "--advice", "--tokens"}) {
        require<Error>(command.models.size() == 1 || app.count(name) == 0, name, " is for one model, and ",
                       command.models.size(), " were given");
      }
    }
    if constexpr (std::same_as<Command, CalibrateCommand>) {
      require<Error>(command.output || command.json,
                     "give --output a file for the description, or print it with --json");
    }
    if constexpr (std::same_as<Command, PlanCommand>) {
      require<Error>(command.budget || subject.step.device.memory_bytes, "--budget is required, as the memory of ",
                     subject.step.device.name, " is not stated");
    }
  } catch (const Error& error) {
    throw CLI::ValidationError(error.what());
  }
}

Status write_report(const auto& command, const SubjectOptions& subject, std::ostream& out) {
  return with_subject(subject, [&](const Subject& opened) {
    if constexpr (std::is_void_v<decltype(command(opened, out))>) {
      command(opened, out);
      return Status::Done;
    } else {
      return status_of(command(opened, out));
    }
  });
}

Status write_report(RunCommand& command, const SubjectOptions& subject, std::ostream& out) {
  const auto report = [&](std::ostream& own) {
    return write_report(std::as_const(command), command.follow_plan(subject), own);
  };
  const Layout layout = detail::layout_of(command.read_plan(subject.step));
  if (layout == Layout{}) return report(out);
  // What is piped can be read only once.
  seekable(subject.model);
  out << run_ranks(layout.ranks(), [&](const RankPlace& place) {
    std::ostringstream own;
    command.place = place;
    report(own);
    return std::move(own).str();
  });
  return Status::Done;
}

Status write_report(ProfileCommand& command, SubjectOptions subject, std::ostream& out) {
  if (command.models.size() > 1) return command.compare(subject, out);
  subject.model = command.models.front();
  return write_report(std::as_const(command), subject, out);
}

Status write_report(const DiffCommand& command, const SubjectOptions& subject, std::ostream& out) {
  return command(subject, out);
}

template <class Command>
bool prints_text(const Command& command) {
  if constexpr (requires { command.exports; }) return !command.json && !command.exports.prints_csv;
  if constexpr (requires { command.dot; }) return !command.json && !command.dot && !command.code;
  return !command.json;
}

Status write_report(const DevicesCommand& command, const SubjectOptions& /*subject*/, std::ostream& out) {
  command(out);
  return Status::Done;
}

Status write_report(const CalibrateCommand& command, const SubjectOptions& /*subject*/, std::ostream& out) {
  return status_of(command(out));
}

// The output is made whole first, so that an error leaves none of it.
template <class Command>
int execute(Command& command, const SubjectOptions& subject) {
  std::ostringstream out;
  const Status status = write_report(command, subject, out);
  print_output(prints_text(command) && has_colour(STDOUT_FILENO) ? with_bold_heads(out.view()) : std::move(out).str());
  return static_cast<int>(status);
}

// CLI11 would complain of what an unknown word leaves missing, and name no word that is near it.
std::string explanation(const CLI::App& app, const CLI::ParseError& error) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  const CLI::App& innermost = chosen.empty() ? app : *chosen.front();
  std::vector<std::string> known;
  for (const CLI::App* subcommand : innermost.get_subcommands({})) known.push_back(subcommand->get_name());
  for (const CLI::Option* option : innermost.get_options()) known.push_back(option->get_name());
  const std::string help = detail::concat("; see metafx ", chosen.empty() ? "" : innermost.get_name() + ' ', "--help");
  for (const std::string& word : app.remaining(true)) {
    const bool is_option = word.starts_with('-');
    if (word == "--" || (!is_option && !chosen.empty())) continue;
    const std::string name = word.substr(0, word.find('='));
    return detail::concat("there is no ", is_option ? "option " : "subcommand ", name,
                          suggestion(name, {known.begin(), known.end()}), help);
  }
  return error.what() + help;
}

// Newer versions of CLI11 would wrap the examples like prose.
void keep_footers(auto& formatter) {
  if constexpr (requires { formatter.enable_footer_formatting(false); }) formatter.enable_footer_formatting(false);
}

int run(int argc, char** argv) {
  CLI::App app("Tells a model's shapes, FLOPs and memory without running it.", "metafx");
  keep_footers(*app.get_formatter());
  app.set_version_flag("--version", detail::concat("metafx ", version));
  app.require_subcommand(1);

  SubjectOptions subject;
  detail::ClusterDescription cluster;
  std::function<int()> chosen;
  const auto add = [&]<class Command>(const char* name, const char* purpose, Command& command) {
    constexpr bool is_profile = std::same_as<Command, ProfileCommand>;
    constexpr bool takes_model = !std::invocable<Command, std::ostream&>;
    CLI::App& subcommand = *app.add_subcommand(name, purpose);
    if constexpr (requires { command.models; }) {
      add_subject_options(subcommand, subject, command.models);
    } else if constexpr (takes_model) {
      add_subject_options(subcommand, subject, subject.model);
    }
    if constexpr (takes_model) add_layout_options(subcommand, subject.step, cluster);
    constexpr bool runs_kernels = std::same_as<Command, RunCommand> || std::same_as<Command, BenchCommand>;
    if constexpr (takes_model && !runs_kernels) add_what_if_options(subcommand, subject.changes);
    add_options(subcommand, command);
    subcommand.callback([&] {
      if constexpr (is_profile) take_model_from_csv(subcommand, command);
      if constexpr (std::same_as<Command, PlanCommand>) complete_search(command, subject);
      subject.step = subject.changes.applied_to(subject.step);
      if constexpr (is_profile) take_budget(command.budget, subject.step.device);
      if constexpr (takes_model) {
        const auto options_on = [&, given = subject.step](const AnyDevice& device) {
          StepOptions step = given;
          step.device = device;
          // A real step uses torch::optim, which updates one tensor at a time.
          if constexpr (!std::same_as<Command, RunCommand>) take_pythons_optimizer(subcommand, step);
          take_allocator_from_environment(subcommand, step);
          complete_layout(subcommand, step, cluster);
          return step;
        };
        if constexpr (std::same_as<Command, SweepCommand>) {
          command.options_on = options_on;
          subject.step.device = command.axes.devices.front();
        }
        subject.step = options_on(subject.step.device);
      }
      check_call(subcommand, subject, command);
      chosen = [&] { return execute(command, subject); };
    });
  };
  ProfileCommand profile;
  PlanCommand plan;
  SweepCommand sweeping;
  DiffCommand difference;
  GraphCommand graph;
  RunCommand real_run;
  BenchCommand bench;
  DevicesCommand devices;
  CalibrateCommand calibration;
  add("profile", "Profile one step of a model, or compare several", profile);
  add("plan", "Plan what to recompute, or find the quickest layout, within a budget", plan);
  add("sweep", "Profile a model at many sizes and on several devices", sweeping);
  add("diff", "Compare two models or reports, by module", difference);
  add("graph", "Print a model's graph", graph);
  add("run", "Run one real step, and measure it", real_run);
  add("bench", "Time each distinct kernel of a step on its own", bench);
  add("devices", "List the devices that can be modelled", devices);
  add("calibrate", "Time kernels on the device at hand, and describe it", calibration);
  app.footer(
      "Examples:\n  metafx profile resnet50\n  metafx profile model.pt2 --html report.html\n"
      "  metafx plan model.pt2 --device h100 --optimizer adamw\n  metafx plan --help");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    std::ostringstream help;
    app.exit(request, help);
    print_output(help.view());
    return 0;
  } catch (const CLI::ParseError& error) {
    if (argc > 1) {
      print_error(explanation(app, error));
    } else {
      std::cerr << app.help();
    }
    return wrong_call;
  }
  return chosen();
}

}  // namespace
}  // namespace metafx::cli

int main(int argc, char** argv) {
  // A failed write then has an error code, and its temporary file is removed.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    // An ordinary exit would spend a fifth of the command's time on taking LibTorch's operators off their tables.
    std::quick_exit(metafx::cli::run(argc, argv));
  } catch (const std::exception& error) {
    metafx::cli::print_error(metafx::cli::message_of(error));
    return metafx::cli::cannot_analyse;
  }
}
