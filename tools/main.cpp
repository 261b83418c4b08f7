// The metafx command: it parses the arguments, calls the library and prints the result.

#include <CLI/CLI.hpp>
#include <charconv>
#include <exception>
#include <iostream>
#include <limits>
#include <map>
#include <metafx/report/profile_json.hpp>
#include <metafx/report/profile_text.hpp>
#include <metafx/version.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "subject.hpp"

namespace metafx::cli {
namespace {

constexpr int cannot_analyse = 1;
constexpr int wrong_call = 2;

struct ProfileCommand {
  Subject subject;
  ReportOptions report;
  bool json = false;
};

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

void parse_input(const std::string& text, InputSizes& sizes) {
  std::string_view rest = text;
  const std::string name(detail::take_until(rest, "="));
  if (name.empty() || rest.empty() || rest.ends_with(',')) {
    throw CLI::ValidationError("--input", "'" + text + "' is not of the form NAME=4,2048");
  }
  const auto [entry, is_new] = sizes.inputs.try_emplace(name);
  if (!is_new) throw CLI::ValidationError("--input", name + " is given twice");
  while (!rest.empty()) {
    if (entry->second.size() == max_rank)
      throw CLI::ValidationError("--input", detail::concat("more than ", max_rank, " sizes"));
    entry->second.push_back(parse_count("--input", detail::take_until(rest, ","), 0));
  }
}

void add_subject_options(CLI::App& app, Subject& subject) {
  app.add_option("FILE", subject.model,
                 "A .pt2 file from torch.export.save, or a built-in model: " + builtin_model_names())
      ->required()
      ->type_name("");
  app.add_option_function<std::string>(
         "--batch", [&](const std::string& text) { subject.sizes.batch = parse_count("--batch", text, 1); },
         "The first dimension of every input in which that is dynamic")
      ->type_name("N");
  app.add_option("--input", "The sizes of one input; may be repeated")
      ->type_name("NAME=4,2048")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->each([&](const std::string& text) { parse_input(text, subject.sizes); });
  app.add_flag("--inference", subject.step.inference, "Forward only, without gradients");
  app.add_option("--device", "The device whose kernels are modelled (default: cpu)")
      ->check(CLI::IsMember({"cpu"}).description(""))
      ->type_name("cpu");
}

void add_report_options(CLI::App& app, ProfileCommand& command) {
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
}

void run(const ProfileCommand& command) {
  const Profile profile = profile_subject(command.subject, std::cerr);
  command.json ? write_json(profile, std::cout) : print_profile(profile, std::cout, command.report);
  require<Error>(std::cout.flush().good(), "the report could not be written");
}

int run(int argc, char** argv) {
  CLI::App app("Tells a model's shapes, FLOPs and memory without running it.", "metafx");
  app.set_version_flag("--version", detail::concat("metafx ", version));
  app.require_subcommand(1);

  ProfileCommand command;
  CLI::App& profile = *app.add_subcommand("profile", "Profile one step of a model");
  add_subject_options(profile, command.subject);
  add_report_options(profile, command);
  profile.footer(
      "Examples:\n  metafx profile resnet50 --batch 32\n  metafx profile llama.pt2 --input input_ids=4,2048 --json");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : wrong_call;
  }
  run(command);
  return 0;
}

}  // namespace
}  // namespace metafx::cli

int main(int argc, char** argv) {
  try {
    return metafx::cli::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "metafx: " << metafx::detail::printable(error.what()) << '\n';
    return metafx::cli::cannot_analyse;
  }
}
