#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <map>
#include <metafx/libtorch/capture/recording.hpp>
#include <metafx/libtorch/distributed/rank_draws.hpp>
#include <metafx/libtorch/distributed/rank_state.hpp>
#include <metafx/libtorch/distributed/stage_runner.hpp>
#include <metafx/libtorch/module/any_graph_module.hpp>
#include <metafx/parallel/pipeline_order.hpp>
#include <metafx/parallel/stages.hpp>
#include <metafx/plan/rematerialize.hpp>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

namespace metafx::detail {

// One rank of a real job: its pieces of the model, and the stages that it runs on them.
class Rank {
 public:
  // One micro-batch on its way through a stage.
  struct Pass {
    StageRunner* stage;
    StageRunner::Pass run;
    Draw draw;
    // On the last stage: the model's outputs or, if the graph has the loss, that.
    Tensors results{};
  };

  // With a loss in `options`, the graph has that, and otherwise backward is given the outputs' gradients.
  Rank(AnyGraphModule& module, const StepOptions& options, ProcessGroups groups)
      : options_(options_to_run(module, options)),
        layout_(layout_of(options_)),
        groups_(checked(std::move(groups), layout_)),
        device_(device_of(module)),
        forward_(module.plan() ? planned_forward(module.graph(), *module.plan()) : module.graph()),
        state_(forward_, layout_, groups_) {
    RecordedJoint joint = record(module);
    const DeviceMesh mesh(layout_);
    for (const auto& [path, tensor] : module.tensors()) take_from_first_rank(tensor, mesh, groups_);
    at::Tensor seed;
    with_generator(at::kCPU,
                   [&](at::Generator& /*generator*/) { seed = at::randint(INT64_MAX, {1}, at::kLong).to(device_); });
    take_from_first_rank(seed, mesh, groups_);
    draws_.emplace(forward_, joint.graph, layout_, seed.item<Int>());

    const StageChoice own{groups_.index_on("pp"), !has_loss()};
    for (StageProgram& program : stage_programs({forward_, joint.graph, options_}, own))
      bind_state(stages_.emplace_back(std::move(program), groups_, device_), module.tensors(), joint);
  }

  [[nodiscard]] const StepOptions& options() const { return options_; }
  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] const ProcessGroups& groups() const { return groups_; }
  [[nodiscard]] at::Device device() const { return device_; }
  [[nodiscard]] const RankState& state() const { return state_; }
  [[nodiscard]] const AnyGraph& forward() const { return forward_; }
  std::deque<StageRunner>& stages() { return stages_; }
  RankDraws& draws() { return *draws_; }
  // The tensors that are there between steps, besides gradients.
  [[nodiscard]] const Tensors& resident() const { return resident_; }
  [[nodiscard]] Int data_index() const { return (groups_.index_on("dp") * layout_.fsdp) + groups_.index_on("fsdp"); }
  [[nodiscard]] bool has_loss() const { return options_.loss == Loss::Sum || options_.loss == Loss::CrossEntropy; }
  // By output, where the graph has no loss.
  [[nodiscard]] const std::vector<char>& needs_gradient() const { return output_gradients_.needs_gradient; }

  // What the gradient of a loss in the graph starts from.
  double loss_scale = 1;

  // `inputs` are the rank's whole batch, and then the target if the graph reads one.
  Pass run_forward(Int stage, Int number, const Tensors& inputs) {
    StageRunner& runner = stages_[to_index(stage / layout_.pp)];
    const Int micro_batch = number % layout_.micro_batches;
    const RankAmong rows{(data_index() * layout_.micro_batches) + micro_batch,
                         layout_.data_ranks() * layout_.micro_batches};
    Pass pass{&runner,
              runner.begin(number, passes_of(options_)),
              {batches_ + (number / layout_.micro_batches), rows, {groups_.index_on("tp"), layout_.tp}}};
    bind_inputs(pass, micro_batch, inputs);
    run(Section::Forward, pass);
    return pass;
  }

  // `gradients` are for the outputs that need one.
  void run_backward(Pass& pass, Tensors gradients = {}) {
    auto gradient = gradients.begin();
    for (const AnyNode source : placeholders(pass.stage->graph())) {
      if (source.role() != Role::Gradient || source.target() != "gradient") continue;
      const at::Tensor given = std::move(*gradient++);
      pass.stage->bind(source.id(), given.defined() ? given.contiguous() : zeros_like(source.output()), pass.run);
    }
    run(Section::Backward, pass);
  }

  // After the last pass of each stage.
  void run_update(std::span<Pass> last_passes) {
    wait_for_all();
    for (Pass& pass : last_passes) {
      run(Section::Update, pass);
      pass.stage->communicator().wait_for_all();
      for (const Gradient& made : pass.stage->graph().annotations().gradients) {
        const at::Tensor gradient = pass.stage->tensor_of(made.value, pass.run);
        at::Tensor& held = pass.stage->tensor_of({made.of}, pass.run).mutable_grad();
        held = held.defined() ? held.add_(gradient) : gradient.detach();  // `zero_grad` takes no view
        pass.stage->release(gradient);
      }
      pass.run.frame.clear();
    }
  }

  void wait_for_all() {
    for (StageRunner& stage : stages_) stage.communicator().wait_for_all();
  }

  // The next step draws other random numbers.
  void count_step() { batches_ += options_.accumulation; }

  // `finish` is called on the last stage with each pass's results, and returns the gradients for backward.
  void run_step(const Tensors& inputs, c10::function_ref<Tensors(Tensors results, Int micro_batch)> finish) {
    std::map<std::pair<Int, Int>, Pass> under_way;
    std::map<Int, Tensors> gradients;
    std::vector<Pass> last_passes;
    const Int passes = passes_of(options_);
    for (const auto& [stage, section, number] : actions_of(layout_, groups_.index_on("pp"), passes)) {
      const bool is_last = stage + 1 == layout_.stages();
      if (section == Section::Forward) {
        Pass& pass = under_way.emplace(std::pair(stage, number), run_forward(stage, number, inputs)).first->second;
        if (is_last) gradients[number] = finish(std::move(pass.results), number % layout_.micro_batches);
      } else if (section == Section::Backward) {
        Pass pass = std::move(under_way.extract({stage, number}).mapped());
        run_backward(pass, is_last ? std::move(gradients.extract(number).mapped()) : Tensors());
        if (number + 1 == passes) last_passes.insert(last_passes.begin(), std::move(pass));
      }
    }
    run_update(last_passes);
    count_step();
  }

 private:
  // The optimizer is the caller's, and the kernels are those of the device that the module is on.
  static StepOptions options_to_run(AnyGraphModule& module, const StepOptions& options) {
    check_options(options);
    module.specialize();
    const Device kind = device_of(module).is_cuda() ? Device::CUDA : Device::CPU;
    require<Error>(options.device.kind == kind, "the module is on ", kind, ", and the options are for ",
                   options.device.name);
    if (module.plan()) check_plan_kernels(module.plan()->options, kind, options.autocast);
    require<Error>(!options.master_weights,
                   "master weights are modelled, and cannot be run: with fsdp, give a dtype for the parameters");
    require<Error>(!options.parallel.offloads(),
                   "the offload of a layout is modelled, and cannot be run: give the graph offload regions");
    return without_optimizer(options);
  }

  static ProcessGroups checked(ProcessGroups groups, const Layout& layout) {
    for (const MeshAxis& axis : DeviceMesh(layout).axes()) {
      const Int size = groups[axis.name] ? groups[axis.name]->getSize() : 1;
      require<Error>(size == axis.size, "the layout has ", axis.name, '=', axis.size, ", and its group has ", size,
                     size == 1 ? " rank" : " ranks");
    }
    return groups;
  }

  static at::Device device_of(const AnyGraphModule& module) {
    for (const auto& [path, tensor] : module.tensors()) {
      if (!tensor.is_cpu()) return tensor.device();
    }
    return at::kCPU;
  }

  // The stages add up the passes themselves.
  RecordedJoint record(const AnyGraphModule& module) {
    const AutocastScope as_the_options_say(at::kCPU, std::nullopt);
    StepOptions one_pass = options_;
    one_pass.accumulation = 1;
    RecordedJoint joint = record_joint(forward_, module.op_table(), one_pass, has_loss() ? nullptr : &output_gradients_,
                                       groups_.index_on("tp"));
    if (const auto* dropped = module.plan() ? std::get_if<DroppedResults>(&module.plan()->recomputation) : nullptr)
      joint.graph = rematerialize(forward_, Activations(joint.graph), *dropped);
    require<Error>(runs_kernel_by_kernel(joint.graph),
                   "the step cannot be divided among ranks: it depends on data, has an LSTM, or has an operator that "
                   "works behind the dispatcher");
    return joint;
  }

  [[nodiscard]] at::Tensor zeros_like(const MetaTensor& tensor) const {
    return at::zeros(to_aten(tensor.sizes), at::TensorOptions(device_).dtype(to_scalar_type(tensor.dtype)));
  }

  void bind_state(StageRunner& stage, const NamedTensors& tensors, const RecordedJoint& joint) {
    const std::vector<std::string>& second_copies = stage.program().second_copies;
    for (const AnyNode source : placeholders(stage.graph())) {
      const std::string path = source.target();
      const auto is_this = [&](const auto& constant) {
        return joint.graph.node(constant.first).name() == source.name();
      };
      at::Tensor tensor;
      if (const auto constant = std::ranges::find_if(joint.constants, is_this); constant != joint.constants.end()) {
        tensor = constant->second;
      } else if (source.role() == Role::Gradient) {
        if (path != "gradient") tensor = zeros_like(source.output());
      } else if (source.role() != Role::Input && tensors.contains(path)) {
        tensor = state_.add(source, tensors.at(path), std::ranges::find(second_copies, path) != second_copies.end());
      }
      if (tensor.defined()) stage.bind(source.id(), resident_.emplace_back(tensor));
    }
  }

  void bind_inputs(Pass& pass, Int micro_batch, const Tensors& inputs) const {
    const std::vector<AnyNode> formals = placeholders(forward_);
    require<Error>(inputs.size() >= formals.size(), "the model takes ", formals.size(), " inputs, not ", inputs.size());
    for (const AnyNode source : placeholders(pass.stage->graph())) {
      if (source.role() != Role::Input) continue;
      const MetaTensor& wanted = source.output();
      at::Tensor given =
          inputs.at(to_index(std::ranges::find(formals, source.origin(), &AnyNode::id) - formals.begin())).detach();
      const bool has_rows =
          wanted.dim() > 0 && (source.origin() == NodeId::None || has_batch(wanted, formals.front().output()));
      Dims sizes = wanted.sizes;
      if (has_rows) sizes[0] *= layout_.micro_batches;
      require<Error>(given.sizes() == to_aten(sizes), source.target(), " is ", meta_of(given), ", and the rank takes ",
                     has_rows ? layout_.micro_batches : 1, " x ", wanted);
      if (has_rows) given = given.narrow(0, micro_batch * wanted.size(0), wanted.size(0));
      if (given.is_floating_point() && layout_.param_dtype) given = given.to(to_scalar_type(wanted.dtype));
      // A kernel's `as_strided` counts from the start of the storage.
      const auto is_absolute = [&](Use use) { return pass.stage->graph().node(use.user).is<ops::AsStrided>(); };
      if (given.strides() != to_aten(wanted.strides) || std::ranges::any_of(source.uses(), is_absolute))
        given = given.new_empty_strided(given.sizes(), to_aten(wanted.strides)).copy_(given);
      pass.stage->bind(source.id(), given, pass.run);
    }
  }

  void run(Section section, Pass& pass) {
    const AnyGraph& graph = pass.stage->graph();
    std::vector<Value> wanted = graph.annotations().model_outputs;
    if (has_loss() && !options_.inference && !wanted.empty()) wanted = {*graph.results().front().value()};
    if (section == Section::Forward) pass.results.resize(wanted.size());
    pass.stage->run(
        section, pass.run, [&](AnyNode kernel, std::span<const c10::IValue> operands, Stack& results, auto run_kernel) {
          if (detail::draws(kernel)) {
            draws_->run(kernel, pass.draw, device_, operands, results, run_kernel);
          } else {
            run_kernel();
          }
          const bool is_seed = has_loss() && section == Section::Backward && !wanted.empty() &&
                               kernel.is<ops::OnesLike>() && kernel.operands().front() == Operand(wanted.front());
          if (is_seed) results.front().toTensor().fill_(loss_scale);
          for (std::size_t i = 0; section == Section::Forward && i < wanted.size(); ++i) {
            if (wanted[i].node == kernel.id()) pass.results[i] = results[wanted[i].index].toTensor();
          }
        });
  }

  StepOptions options_;
  Layout layout_;
  ProcessGroups groups_;
  at::Device device_;
  AnyGraph forward_;
  RankState state_;
  OutputGradients output_gradients_{.likely_loss = Loss::CrossEntropy};
  std::optional<RankDraws> draws_;
  std::deque<StageRunner> stages_;
  Tensors resident_;
  Int batches_ = 0;
};

}  // namespace metafx::detail
