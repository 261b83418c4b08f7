// The metafx command: it parses the arguments, calls the library and prints the result.

#include <CLI/CLI.hpp>
#include <charconv>
#include <exception>
#include <functional>
#include <iostream>
#include <map>
#include <metafx/version.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "commands.hpp"

namespace metafx::cli {
namespace {

constexpr int cannot_analyse = 1;
constexpr int wrong_call = 2;

// Decimal only: CLI11's own conversion would read 010 as eight.
Int parse_count(const std::string& option, std::string_view text, Int least) {
  Int count = 0;
  const char* const last = std::to_address(text.end());
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), last, count);
  if (error != std::errc() || end != last || count < least) {
    throw CLI::ValidationError(option, detail::concat('\'', text, "' is not a whole number of at least ", least));
  }
  return count;
}

void parse_input(const std::string& text, SubjectOptions& subject) {
  std::string_view rest = text;
  const std::string name(detail::take_until(rest, "="));
  if (const std::size_t colon = rest.find(':'); colon != std::string_view::npos) {
    const std::optional<DType> dtype = dtype_named(rest.substr(colon + 1));
    if (!dtype)
      throw CLI::ValidationError(
          "--input", detail::concat('\'', rest.substr(colon + 1), "' is no dtype, as float32 and int64 are"));
    subject.dtypes[name] = *dtype;
    rest = rest.substr(0, colon);
  }
  if (name.empty() || rest.empty() || rest.ends_with(',')) {
    throw CLI::ValidationError("--input", "'" + text + "' is not of the form NAME=4,2048");
  }
  const auto [entry, is_new] = subject.sizes.inputs.try_emplace(name);
  if (!is_new) throw CLI::ValidationError("--input", name + " is given twice");
  while (!rest.empty()) {
    if (entry->second.size() == max_rank)
      throw CLI::ValidationError("--input", detail::concat("more than ", max_rank, " sizes"));
    entry->second.push_back(parse_count("--input", detail::take_until(rest, ","), 0));
  }
}

void add_subject_options(CLI::App& app, SubjectOptions& subject) {
  app.add_option("FILE", subject.model,
                 "A .pt2 file, a TorchScript file, a saved graph, or a built-in model: " + builtin_model_names())
      ->required()
      ->type_name("");
  app.add_option_function<std::string>(
         "--batch", [&](const std::string& text) { subject.sizes.batch = parse_count("--batch", text, 1); },
         "The first dimension of every input in which that is dynamic")
      ->type_name("N");
  app.add_option("--input", "The sizes of one input; may be repeated")
      ->type_name("NAME=4,2048[:int64]")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->each([&](const std::string& text) { parse_input(text, subject); });
  app.add_flag("--inference", subject.step.inference, "Forward only, without gradients");
  app.add_option("--device", "The device whose kernels are modelled (default: cpu)")
      ->check(CLI::IsMember({"cpu"}).description(""))
      ->type_name("cpu");
}

void add_options(CLI::App& app, ProfileCommand& command) {
  static const std::map<std::string, GroupBy> groupings{
      {"module", GroupBy::Module}, {"op", GroupBy::Op}, {"node", GroupBy::Node}};
  app.add_option_function<std::string>(
         "--by", [&](const std::string& text) { command.report.by = groupings.at(text); },
         "The rows of the table (default: module)")
      ->check(CLI::IsMember(groupings).description(""))
      ->type_name("module|op|node");
  app.add_option_function<std::string>(
         "--depth", [&](const std::string& text) { command.report.depth = parse_count("--depth", text, 0); },
         "The levels of modules to show (default: what fits a screen)")
      ->type_name("N");
  app.add_flag("--json", command.json, "Print every figure exactly, as JSON");
  app.footer(
      "Examples:\n  metafx profile resnet50 --batch 32\n  metafx profile llama.pt2 --input input_ids=4,2048 --json\n"
      "  metafx profile scripted.pt --input ids=4,128:int64");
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
  app.add_option_function<std::string>(
         "--seed",
         [&](const std::string& text) { command.seed = static_cast<std::uint64_t>(parse_count("--seed", text, 0)); },
         "For dropout, and for the weights and inputs that the file lacks (default: 0)")
      ->type_name("N");
  app.add_flag("--json", command.json, "Print the figures exactly, as JSON");
  app.footer("Example:\n  metafx run model.pt2 --batch 8");
}

int run(int argc, char** argv) {
  CLI::App app("Tells a model's shapes, FLOPs and memory without running it.", "metafx");
  app.set_version_flag("--version", detail::concat("metafx ", version));
  app.require_subcommand(1);

  SubjectOptions subject;
  std::function<void(const Subject&, std::ostream&)> chosen;
  const auto add = [&](const char* name, const char* purpose, auto& command) {
    CLI::App& subcommand = *app.add_subcommand(name, purpose);
    add_subject_options(subcommand, subject);
    add_options(subcommand, command);
    subcommand.callback([&] { chosen = command; });
  };
  ProfileCommand profile;
  GraphCommand graph;
  RunCommand real_run;
  add("profile", "Profile one step of a model", profile);
  add("graph", "Print a model's graph", graph);
  add("run", "Run one real step, and measure it", real_run);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : wrong_call;
  }
  chosen(*open_subject(subject, std::cerr), std::cout);
  require<Error>(std::cout.flush().good(), "the report could not be written");
  return 0;
}

}  // namespace
}  // namespace metafx::cli

int main(int argc, char** argv) {
  try {
    return metafx::cli::run(argc, argv);
  } catch (const std::exception& error) {
    // LibTorch's own errors go on with a backtrace.
    std::string_view message = error.what();
    const bool is_ours = dynamic_cast<const metafx::Error*>(&error) != nullptr;
    std::cerr << "metafx: " << metafx::detail::printable(is_ours ? message : metafx::detail::take_until(message, "\n"))
              << '\n';
    return metafx::cli::cannot_analyse;
  }
}
