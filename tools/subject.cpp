#include "subject.hpp"

#include <torch/csrc/jit/serialization/import.h>
#include <torch/utils.h>

#include <algorithm>
#include <filesystem>
#include <metafx/io/saved/load.hpp>
#include <metafx/libtorch/aten/random_tensors.hpp>
#include <metafx/libtorch/dataless/no_data_guard.hpp>
#include <metafx/libtorch/measure/kernel_step.hpp>
#include <metafx/libtorch/measure/run_step.hpp>
#include <metafx/libtorch/module/plan.hpp>
#include <metafx/libtorch/module/tracer.hpp>
#include <metafx/libtorch/pt2/archive.hpp>
#include <metafx/libtorch/pt2/load_module.hpp>
#include <metafx/libtorch/pt2/load_program.hpp>
#include <metafx/libtorch/search/own_errors.hpp>
#include <metafx/support/output_kind.hpp>
#include <sstream>
#include <string_view>
#include <system_error>
#include <vector>

#include "builtin.hpp"
#include "clocks.hpp"
#include "loaded_model.hpp"
#include "nearest_name.hpp"
#include "terminal.hpp"

namespace metafx::cli {
namespace {

// A model whose inputs' dtypes are its own accepts a dtype only as a check.
Graph<> with_checked_dtypes(Graph<> graph, const SubjectOptions& options) {
  for (const AnyNode input : placeholders(graph)) {
    const auto given = options.dtypes.find(input.target());
    if (given == options.dtypes.end()) continue;
    require<Error>(given->second == input.output().dtype, "input ", given->first, " is ", input.output().dtype,
                   ", and cannot be ", given->second);
  }
  return graph;
}

bool needs_gradient(const SubjectOptions& options, std::string_view input) {
  const auto given = options.sizes.requires_grad.find(input);
  return given != options.sizes.requires_grad.end() && given->second;
}

void require_forward(const AnyGraph& graph) {
  const auto is_forward = [](AnyNode node) { return node.phase() == Phase::Forward; };
  require<Error>(std::ranges::all_of(graph.nodes(), is_forward),
                 "the graph is a joint one, and a step needs a forward graph");
}

class BuiltinSubject final : public Subject {
 public:
  BuiltinSubject(const SubjectOptions& options, const Builtin& builtin) : Subject(options), builtin_(&builtin) {
    const MetaArg& usual = builtin.input;
    Dims sizes = usual.tensor.sizes;
    sizes[0] = options.sizes.batch.value_or(sizes[0]);
    for (const auto& [name, given] : options.sizes.inputs) {
      require<Error>(name == usual.name.view(), builtin.name, " has no input '", name, "': its input is ", usual.name);
      sizes = given;
    }
    input_ = meta_arg(usual.name, sizes, options.dtypes.empty() ? usual.tensor.dtype : options.dtypes.begin()->second);
    input_.tensor = input_.tensor.with_grad(needs_gradient(options, usual.name));
  }

  [[nodiscard]] Graph<> graph() const override { return Tracer().trace(weightless(), input_); }
  [[nodiscard]] Step<> step() const override { return capture_step(weightless(), options().step, input_); }

  [[nodiscard]] LoadedModel load(std::uint64_t seed) const override {
    torch::manual_seed(seed);
    return {symbolic_trace(make(), input_)};
  }

 private:
  [[nodiscard]] BuiltinModule make() const { return builtin_->make(builtin_->weights, !options().step.inference); }

  [[nodiscard]] BuiltinModule weightless() const {
    const NoDataGuard no_data;
    return make();
  }

  const Builtin* builtin_;
  MetaArg input_;
};

class ExportedSubject final : public Subject {
 public:
  ExportedSubject(const SubjectOptions& options, std::ostream& warnings)
      : Subject(options), program_(load_program(seekable(options.model))), warnings_(&warnings) {}

  [[nodiscard]] bool has_guards() const override { return true; }

  [[nodiscard]] Graph<> graph_for(const InputSizes& sizes) const override {
    return with_checked_dtypes(import_graph(program_, sizes), options());
  }

  [[nodiscard]] Graph<> graph() const override {
    Graph imported = graph_for(options().sizes);
    if (const std::vector<std::string>& ops = imported.annotations().ops_without_rule; !ops.empty()) {
      print_warning(*warnings_,
                    "no rule for " + detail::join(ops) +
                        ", whose cost is left out: add an op to the set with DefaultOps::With (docs/graphs.md)");
    }
    return imported;
  }

  [[nodiscard]] LoadedModel load(std::uint64_t seed) const override {
    GraphModule module = load_module(seekable(options().model), {options().sizes, seed});
    with_checked_dtypes(module.graph(), options());
    const bool has_own_weights = std::ranges::all_of(module.tensors(), [&](const auto& entry) {
      return entry.second.numel() == 0 || program_.record_of(entry.first);
    });
    return {std::move(module), load_sample_inputs(seekable(options().model)).value_or(detail::Tensors()),
            has_own_weights};
  }

 private:
  ExportedProgram program_;

  std::ostream* warnings_;
};

class ScriptSubject final : public Subject {
 public:
  explicit ScriptSubject(const SubjectOptions& options)
      : Subject(options), script_(load_script(seekable(options.model))) {
    require<Error>(!options.sizes.batch,
                   "a TorchScript file has no sizes for --batch to change: give them all with --input");
    const std::vector<std::string> names = detail::argument_names(script_);
    for (const auto& [name, sizes] : options.sizes.inputs) {
      require<Error>(std::ranges::find(names, name) != names.end(), "there is no input '", name, "': the inputs are ",
                     detail::join(names));
    }
    const std::vector<c10::Argument>& formals = script_.get_method("forward").function().getSchema().arguments();
    for (const c10::Argument& formal : std::span(formals).subspan(1)) {
      if (inputs_.size() == options.sizes.inputs.size() && formal.default_value()) break;
      require<Error>(detail::is_tensor_type(*formal.type()), "argument '", formal.name(),
                     "' of forward is no tensor: pass it through the library");
      const auto sizes = options.sizes.inputs.find(formal.name());
      require<Error>(sizes != options.sizes.inputs.end(), "a TorchScript file does not record its inputs: add --input ",
                     formal.name(), "=4,128 or, for another dtype than float32, ", formal.name(), "=4,128:int64");
      const auto dtype = options.dtypes.find(formal.name());
      inputs_.push_back(
          meta_arg(formal.name(), sizes->second, dtype != options.dtypes.end() ? dtype->second : DType::Float32));
      inputs_.back().tensor = inputs_.back().tensor.with_grad(needs_gradient(options, formal.name()));
    }
  }

  [[nodiscard]] Graph<> graph() const override { return traced({.data_dependent_sizes = true}).graph(); }

  [[nodiscard]] LoadedModel load(std::uint64_t /*seed*/) const override { return {traced({}), {}, true}; }

 private:
  static torch::jit::Module load_script(const std::string& file) {
    detail::with_archive(file, [](detail::ZipArchive& archive) { archive.check_all(); });
    try {
      return torch::jit::load(file, at::kCPU);
    } catch (const std::exception& error) {
      std::string_view cause = error.what();
      cause.remove_prefix(std::min(cause.find_first_not_of('\n'), cause.size()));
      detail::fail(file, ": LibTorch cannot load this TorchScript file: ", detail::take_until(cause, "\n"));
    }
  }

  [[nodiscard]] GraphModule<> traced(TraceOptions trace) const {
    GraphModule module = symbolic_trace(script_, trace);
    module.propagate_shapes(inputs_);
    return module;
  }

  torch::jit::Module script_;
  std::vector<MetaArg> inputs_;
};

class SavedSubject final : public Subject {
 public:
  // `step` is that of a saved step, if the call asks for no other.
  SavedSubject(const SubjectOptions& options, Graph<> graph, std::optional<Step<>> step = {})
      : Subject(options), graph_(std::move(graph)), step_(std::move(step)) {
    require<Error>(!options.sizes.batch && options.sizes.inputs.empty(),
                   "the sizes of a saved graph cannot be changed");
  }

  [[nodiscard]] Graph<> graph() const override { return graph_; }
  [[nodiscard]] Step<> step() const override { return step_ ? *step_ : Subject::step(); }

  [[nodiscard]] LoadedModel load(std::uint64_t seed) const override {
    detail::RandomTensors random(seed);
    NamedTensors tensors;
    for (const AnyNode node : graph_.all_nodes()) {
      if (node.is<GetAttr>())
        tensors[node.target()] =
            random.make(node.output(), *node.role()).set_requires_grad(node.output().requires_grad);
    }
    for (const auto& [path, idle, role] : graph_.annotations().idle_state) tensors[path] = random.make(idle, role);
    return {GraphModule(name(), graph_, std::move(tensors))};
  }

 private:
  Graph<> graph_;
  std::optional<Step<>> step_;
};

// A saved step brings its options, unless the call has some.
std::unique_ptr<Subject> open_saved(SubjectOptions options) {
  const std::string file = seekable(options.model);
  if (!detail::has_mark(detail::read_head(file, detail::head_bytes), detail::step_output))
    return std::make_unique<SavedSubject>(options, load_graph(file));
  Step step = load_step(file);
  if (options.step != StepOptions{} && options.step != step.options)
    return std::make_unique<SavedSubject>(options, std::move(step.forward));
  options.step = step.options;
  Graph forward = step.forward;
  return std::make_unique<SavedSubject>(options, std::move(forward), std::move(step));
}

detail::FileKind kind_of(const std::filesystem::path& file) {
  try {
    return detail::file_kind(file);
  } catch (const Error& error) {
    detail::fail(file.string(), ": ", error.what());
  }
}

// They are about how the model was written, as that an operator is deprecated, and would bury our own message.
struct SilentWarnings : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

}  // namespace

std::string Subject::name() const { return std::filesystem::path(options_.model).filename().string(); }

Graph<> Subject::graph_for(const InputSizes& sizes) const {
  SubjectOptions resized = options_;
  resized.sizes = sizes;
  std::ostringstream warnings;
  return detail::with_own_errors([&] { return open_model(resized, warnings)->graph(); });
}

std::string size_options(const InputSizes& sizes) {
  std::vector<std::string> typed;
  if (sizes.batch) typed.push_back(detail::concat("--batch ", *sizes.batch));
  for (const auto& [name, given] : sizes.inputs)
    typed.push_back(detail::concat("--input ", name, '=', detail::join(given, ",")));
  return detail::join(typed, " with ");
}

Step<> Subject::step() const { return step_of(graph(), options_.step); }

RealRun Subject::run(const RunSettings& settings) const {
  const StepOptions& step = options_.step;
  LoadedModel loaded = load(settings.seed);
  GraphModule<>& module = loaded.module;
  const std::vector<MetaTensor> wanted = detail::input_metadata(module.graph());
  detail::Tensors inputs = loaded.inputs_like(wanted, settings.seed);
  if (step.device.kind != Device::CPU) {
    const at::Device device = detail::real_device(step.device.kind);
    module.to(device);
    for (at::Tensor& input : inputs) input = input.to(device);
  }
  for (std::size_t i = 0; i < inputs.size(); ++i)
    inputs[i] = inputs[i].detach().set_requires_grad(wanted[i].requires_grad);
  if (settings.plan) module.apply_plan(*settings.plan);
  torch::manual_seed(settings.seed);
  RealRun run{.measured = run_step(module, inputs, step),
              .has_own_weights = loaded.has_own_weights,
              .has_own_inputs = loaded.has_samples_like(wanted)};
  if (!settings.with_timeline) return run;
  module.zero_grad(true);
  const KernelStep kernels(module, inputs, step);
  run.timeline = with_clock(step.device.kind, [&](auto clock) { return kernels.timeline(std::move(clock)); });
  return run;
}

std::unique_ptr<Subject> open_model(const SubjectOptions& options, std::ostream& warnings) {
  static SilentWarnings silence;
  c10::WarningUtils::set_warning_handler(&silence);
  if (const Builtin* builtin = find_builtin(options.model)) return std::make_unique<BuiltinSubject>(options, *builtin);
  const std::string file = seekable(options.model);
  std::error_code error;
  require<Error>(std::filesystem::exists(file, error) || error, options.model,
                 ": there is no such file, and the built-in models are ", detail::join(builtin_model_names()),
                 suggestion(options.model, builtin_model_names()));
  if (kind_of(file) == detail::FileKind::Json) return open_saved(options);
  const auto is_script = [](detail::ZipArchive& archive) { return archive.size_of("constants.pkl").has_value(); };
  if (detail::with_archive(file, is_script)) return std::make_unique<ScriptSubject>(options);
  return std::make_unique<ExportedSubject>(options, warnings);
}

bool names_a_model(const std::string& text) {
  const std::filesystem::path file(text);
  if (find_builtin(text) != nullptr || file.extension() == ".pt2" || file.extension() == ".pt") return true;
  if (!detail::OutputTarget(file).replaces_file()) return false;
  return detail::could_be_a_model(detail::read_head(file, detail::head_bytes));
}

Step<> step_of(Graph<> forward, const StepOptions& options) {
  require_forward(forward);
  return capture_step(std::move(forward), options);
}

Step<> step_of(Graph<> forward, const Plan& plan) { return capture_step(std::move(forward), plan); }

detail::AnyStep any_step_of(AnyGraph forward, const StepOptions& options) {
  require_forward(forward);
  return detail::record_graph_step(std::move(forward), OpTable::of(), options);
}

AnyGraph joint_of(const AnyGraph& forward, const StepOptions& options) {
  require_forward(forward);
  return detail::record_kernels(forward, OpTable::of(), options);
}

}  // namespace metafx::cli
