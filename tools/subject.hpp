#pragma once

// What the command can be asked about. Only the files behind this header include LibTorch.

#include <cstdint>
#include <map>
#include <memory>
#include <metafx/analysis/measurement.hpp>
#include <metafx/analysis/profile.hpp>
#include <metafx/analysis/step.hpp>
#include <metafx/io/input_sizes.hpp>
#include <metafx/ops/default_ops.hpp>
#include <ostream>
#include <string>

namespace metafx::cli {

struct SubjectOptions {
  // A file, or the name of a built-in model.
  std::string model;
  InputSizes sizes;
  std::map<std::string, DType, std::less<>> dtypes;
  StepOptions step;
};

struct RealRun {
  Measurement measured;
  bool has_own_weights = false;
  bool has_own_inputs = false;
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
  [[nodiscard]] virtual RealRun run(std::uint64_t seed) const = 0;

 private:
  SubjectOptions options_;
};

std::unique_ptr<Subject> open_subject(const SubjectOptions& options, std::ostream& warnings);

Step<> step_of(Graph<> forward, StepOptions options);
void renew_shapes(Graph<>& graph);
std::string code_of(const Graph<>& graph, const std::string& name);

// "resnet50, gpt2, ...".
std::string builtin_model_names();

}  // namespace metafx::cli
