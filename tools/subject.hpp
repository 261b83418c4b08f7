#pragma once

// What the command can be asked about. Only the files behind this header include LibTorch.

#include <cstdint>
#include <iostream>
#include <map>
#include <memory>
#include <metafx/io/pt2/input_sizes.hpp>
#include <metafx/ir/graph.hpp>
#include <metafx/measure/concrete_info.hpp>
#include <metafx/measure/measurement.hpp>
#include <metafx/ops/default_table.hpp>
#include <metafx/plan/plan.hpp>
#include <metafx/profile/profile.hpp>
#include <metafx/step/step.hpp>
#include <metafx/what_if/what_if.hpp>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "piped_input.hpp"

namespace metafx::cli {

struct SubjectOptions {
  // A file, or the name of a built-in model.
  std::string model;
  InputSizes sizes;
  std::map<std::string, DType, std::less<>> dtypes;
  StepOptions step;
  WhatIf changes{};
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
  // Under a layout. `measured` then has the largest figures of memory.
  std::vector<Measurement> ranks{};
};

struct LoadedModel;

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
  // The graph at other sizes, with no warnings.
  [[nodiscard]] virtual Graph<> graph_for(const InputSizes& sizes) const;
  // Whether it may refuse a size and take a larger one, which is then quick to find out.
  [[nodiscard]] virtual bool has_guards() const { return false; }
  // Before the changes of its options.
  [[nodiscard]] virtual Graph<> unchanged_graph() const { return graph(); }
  // By default, that of the graph.
  [[nodiscard]] virtual Step<> step() const;
  // It allocates the weights.
  [[nodiscard]] virtual LoadedModel load(std::uint64_t seed) const = 0;
  [[nodiscard]] RealRun run(const RunSettings& settings) const;

 private:
  SubjectOptions options_;
};

// At the sizes that the options give.
std::unique_ptr<Subject> open_model(const SubjectOptions& options, std::ostream& warnings);

// The sizes are those of the whole batch, and the subject is for one micro-batch of one rank.
std::unique_ptr<Subject> open_subject(const SubjectOptions& options, std::ostream& warnings);

// The same with the options' changes.
std::unique_ptr<Subject> open_changed(const SubjectOptions& options, std::ostream& warnings);

// Into how many micro-batches of single ranks the batch that is given goes.
inline Int parts_of_batch(const StepOptions& step) { return step.parallel.data_ranks() * step.parallel.micro_batches; }

// The batch of a graph.
inline Int first_size(const AnyGraph& graph) {
  const std::vector<MetaTensor> inputs = detail::input_metadata(graph);
  require<Error>(!inputs.empty() && inputs[0].dim() > 0, "the model has no input with a batch dimension");
  return inputs[0].size(0);
}

inline InputSizes with_batch(InputSizes sizes, Int batch) {
  if (sizes.batch || sizes.inputs.empty()) sizes.batch = batch;
  for (auto& [name, given] : sizes.inputs) {
    if (!given.empty()) given[0] = batch;
  }
  return sizes;
}

// Those of `graph`, where each input that has the batch or the length of the first one follows it.
InputSizes sizes_like(const AnyGraph& graph, const InputSizes& given, std::optional<Int> batch,
                      std::optional<Int> length);

// The options that set sizes, as they were typed. It may be empty.
std::string size_options(const InputSizes& sizes);

// Returns `use(subject)`. An error speaks of what the user typed.
auto with_subject(const SubjectOptions& options, const auto& use) {
  try {
    return use(*open_changed(options, std::cerr));
  } catch (detail::OverflowError& error) {
    if (const std::string cause = size_options(options.sizes); !cause.empty()) error.prepend(cause + " is too large");
    throw;
  } catch (const Error& error) {
    detail::fail(with_typed_name(error.what(), options.model));
  }
}

// Whether `text` is a built-in model, or a file that has the name or the first bytes of one.
bool names_a_model(const std::string& text);

// The model of a device that ships, or of one in a file.
AnyDevice open_device(const std::string& name);

Step<> step_of(Graph<> forward, const StepOptions& options);
Step<> step_of(Graph<> forward, const Plan& plan);
detail::AnyStep any_step_of(AnyGraph forward, const StepOptions& options);
AnyGraph joint_of(const AnyGraph& forward, const StepOptions& options);

std::vector<std::string_view> builtin_model_names();

}  // namespace metafx::cli
