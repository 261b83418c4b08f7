#pragma once

// What each subcommand does, once its arguments are parsed.

#include <cstdint>
#include <functional>
#include <metafx/profile/training_cost.hpp>
#include <metafx/report/profile_text.hpp>
#include <metafx/search/search.hpp>
#include <metafx/search/sweep.hpp>
#include <ostream>

#include "ranks/launch.hpp"
#include "subject.hpp"

namespace metafx::cli {

// The command's exit status.
enum class Status : std::uint8_t { Done, Failed, WrongCall, OverLimit };

constexpr Status status_of(bool has_succeeded) { return has_succeeded ? Status::Done : Status::Failed; }
constexpr Status status_of(Status status) { return status; }

// --tokens and --price.
struct TrainingRun {
  std::optional<double> tokens;
  std::optional<double> price;

  [[nodiscard]] std::optional<TrainingCost> cost_at(const Throughput& speed, Int gpus) const {
    return tokens ? std::optional(training_cost(speed, gpus, *tokens, price)) : std::nullopt;
  }
};

// A file that cannot be written is named on standard error, and the result is printed all the same: it may have taken
// long.
class FileWrites {
 public:
  void attempt(const std::optional<std::string>& file, const std::function<void(const std::string&)>& save);
  [[nodiscard]] bool succeeded() const { return succeeded_; }

 private:
  bool succeeded_ = true;
};

// The forms of a profile besides text and JSON.
struct Exports {
  std::optional<std::string> html_file;
  std::optional<std::string> csv_file;
  // In the place of the text.
  bool prints_csv = false;

  [[nodiscard]] bool has_csv() const { return csv_file || prints_csv; }
};

struct ProfileCommand {
  // If there are several, each gets a row.
  std::vector<std::string> models;
  ReportOptions report;
  Exports exports;
  std::optional<std::string> trace_file;
  bool json = false;
  std::optional<Int> budget;
  // By default, for a step on one device that does not fit.
  std::optional<bool> advises;
  TrainingRun training;

  Status operator()(const Subject& subject, std::ostream& out) const;
  // A model that cannot be analysed is named on standard error.
  Status compare(SubjectOptions options, std::ostream& out) const;
};

struct DiffCommand {
  // Two models or reports.
  std::vector<std::string> models;
  std::optional<double> allowed_growth;
  bool json = false;

  Status operator()(SubjectOptions options, std::ostream& out) const;
};

struct GraphCommand {
  bool joint = false;
  bool split_bias = false;
  bool dot = false;
  bool json = false;
  bool code = false;

  void operator()(const Subject& subject, std::ostream& out) const;
};

struct PlanCommand {
  std::optional<Int> budget;
  std::string planner = "min-cut";
  bool max_batch = false;
  bool max_length = false;
  TrainingRun training;
  // With --gpus.
  std::optional<SearchOptions> search;
  std::optional<Int> global_batch;
  std::optional<std::string> output;
  // If it is asked for, the planned step's profile follows the plan.
  std::optional<ReportOptions> report;
  Exports exports;
  bool json = false;

  // Returns whether each file was written.
  bool operator()(const Subject& subject, std::ostream& out) const;
  bool search_layouts(const Subject& subject, std::ostream& out) const;
};

struct SweepCommand {
  // With no batch, the model keeps its own.
  SweepAxes axes;
  // What the call leaves unsaid depends on the device.
  std::function<StepOptions(const AnyDevice&)> options_on;
  Exports exports;
  bool json = false;

  // Returns whether each file was written.
  bool operator()(const Subject& subject, std::ostream& out) const;
};

struct RunCommand {
  std::uint64_t seed = 0;
  std::optional<std::string> plan_file;
  std::optional<Plan> plan;
  std::optional<std::string> trace_file;
  bool json = false;
  std::optional<Int> timeout_seconds;
  // Of this process, under a layout.
  std::optional<RankPlace> place;

  // Returns the options of the step.
  StepOptions read_plan(const StepOptions& given);
  // What the call leaves unsaid is as the plan has it.
  SubjectOptions follow_plan(SubjectOptions options);
  // Returns whether the trace was written.
  bool operator()(const Subject& subject, std::ostream& out) const;
};

struct BenchCommand {
  double seconds = 0.1;
  std::optional<Int> memory_bytes;
  bool json = false;

  void operator()(const Subject& subject, std::ostream& out) const;
};

struct DevicesCommand {
  std::vector<AnyDevice> chosen;
  bool json = false;

  void operator()(std::ostream& out) const;
};

struct CalibrateCommand {
  Device kind = Device::CPU;
  std::optional<std::string> name;
  std::optional<std::string> output;
  double seconds = 0.1;
  bool json = false;

  // Returns whether the description was written.
  bool operator()(std::ostream& out) const;
};

// Throws unless LibTorch can run there.
void require_device(Device kind);

}  // namespace metafx::cli
