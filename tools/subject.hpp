#pragma once

// What the command can be asked about. Only the files behind this header include LibTorch.

#include <cstdint>
#include <map>
#include <memory>
#include <metafx/io/pt2/input_sizes.hpp>
#include <metafx/ir/graph.hpp>
#include <metafx/measure/concrete_info.hpp>
#include <metafx/measure/measurement.hpp>
#include <metafx/ops/default_table.hpp>
#include <metafx/plan/plan.hpp>
#include <metafx/step/profile.hpp>
#include <metafx/step/step.hpp>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

namespace metafx::cli {

struct SubjectOptions {
  // A file, or the name of a built-in model.
  std::string model;
  InputSizes sizes;
  std::map<std::string, DType, std::less<>> dtypes;
  StepOptions step;
};

struct RunSettings {
  std::uint64_t seed = 0;
  std::optional<Plan> plan;
  bool with_timeline = false;
};

struct RealRun {
  Measurement measured;
  bool has_own_weights = false;
  bool has_own_inputs = false;
  std::optional<Timeline> timeline{};
};

// A model of any kind, at the sizes that were asked for.
class Subject {
 public:
  explicit Subject(SubjectOptions options) : options_(std::move(options)) {}
  Subject(const Subject&) = delete;
  Subject& operator=(const Subject&) = delete;
  virtual ~Subject() = default;

  [[nodiscard]] const SubjectOptions& options() const { return options_; }
  [[nodiscard]] std::string name() const;

  [[nodiscard]] virtual Graph<> graph() const = 0;
  // By default, that of the graph.
  [[nodiscard]] virtual Step<> step() const;
  // It allocates the weights.
  [[nodiscard]] virtual RealRun run(const RunSettings& settings) const = 0;

 private:
  SubjectOptions options_;
};

std::unique_ptr<Subject> open_subject(const SubjectOptions& options, std::ostream& warnings);

// Whether `text` is a built-in model, or a file that has the name or the first bytes of one.
bool names_a_model(const std::string& text);

// The model of a device in a file.
AnyDevice open_device(const std::string& name);

Step<> step_of(Graph<> forward, const StepOptions& options);
Step<> step_of(Graph<> forward, const Plan& plan);
AnyGraph joint_of(const AnyGraph& forward, const StepOptions& options);

std::vector<std::string_view> builtin_model_names();

}  // namespace metafx::cli
