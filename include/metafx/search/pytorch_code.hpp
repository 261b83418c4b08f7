#pragma once

// A setup as the calls that a user of PyTorch would write.

#include <algorithm>
#include <map>
#include <metafx/search/tensor_styles.hpp>
#include <metafx/search/trials.hpp>
#include <metafx/sharding/mesh.hpp>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail {

class PyTorchCode {
 public:
  // `stage_starts` has the first block of each stage of a pipeline.
  static std::string of(const AnyGraph& forward, const Setup& setup, const StepOptions& options,
                        const std::vector<std::string>& stage_starts) {
    PyTorchCode code(setup);
    const ModelBlocks blocks(forward);
    code.add_mesh(options.device.kind);
    if (code.layout_.tp > 1) code.add_tensor_parallel(forward);
    if (code.layout_.checkpoint_blocks || code.layout_.fsdp > 1) code.add_blocks(blocks.paths());
    if (code.layout_.checkpoint_blocks) code.add_checkpoints();
    code.add_data_parallel();
    if (code.layout_.pp > 1) code.add_pipeline(stage_starts);
    code.add_notes(setup.micro_batch);
    return code.text();
  }

 private:
  explicit PyTorchCode(const Setup& setup)
      : layout_(setup.layout), zero_stage_(zero_stage_of(setup.layout, setup.zero_stage)) {}

  template <class... Parts>
  void line(const Parts&... parts) {
    body_ += concat(parts..., '\n');
  }

  std::string use(const std::string& module, std::string name) {
    imports_["torch.distributed." + module].insert(name);
    return name;
  }

  [[nodiscard]] std::string text() const {
    std::string head = layout_.param_dtype || layout_.reduce_dtype ? "import torch\n" : "";
    for (const auto& [module, names] : imports_)
      head += concat("from ", module, " import ", join(std::vector(names.begin(), names.end())), '\n');
    return head.empty() ? body_ : concat(head, '\n', body_);
  }

  void add_mesh(Device kind) {
    std::vector<Int> sizes;
    std::vector<std::string> names;
    for (const MeshAxis& axis : DeviceMesh(layout_).axes()) {
      if (axis.size == 1) continue;
      sizes.push_back(axis.size);
      names.push_back(python_text(axis.name));
    }
    const char* end = sizes.size() == 1 ? ",)" : ")";
    if (!sizes.empty())
      line("mesh = ", use("device_mesh", "init_device_mesh"), "(\"", kind, "\", (", join(sizes), end,
           ", mesh_dim_names=(", join(names), end, ')');
  }

  void add_styles(const std::vector<TensorStyles::Entry>& styles) {
    if (styles.empty()) return;
    line(use("tensor.parallel", "parallelize_module"), "(model, mesh[\"tp\"], {");
    for (const auto& [pattern, style] : styles) {
      line("    ", python_text(pattern), ": ", use("tensor.parallel", style.name), '(', style.arguments, "),");
      for (const char* placement : {"Replicate", "Shard"}) {
        if (style.arguments.find(placement) != std::string::npos) use("tensor", placement);
      }
    }
    line("})");
  }

  void add_tensor_parallel(const AnyGraph& forward) {
    const TensorStyles styles(forward, layout_);
    add_styles(styles.styles());
    add_styles(styles.gathers());
    for (const std::string& pattern : styles.without_style())
      line("# ", python_text(pattern), " is divided too, and PyTorch has no style for it.");
  }

  void add_blocks(const std::vector<std::string>& paths) {
    const std::string_view holder = paths.empty() ? "" : before_last(paths.front(), ".");
    const auto path_of = [&](const std::string& number) {
      return holder.empty() ? number : concat(holder, '.', number);
    };
    std::vector<std::string> texts;
    bool are_counted = !paths.empty();
    for (const std::string& path : paths) {
      are_counted = are_counted && path == path_of(std::to_string(texts.size()));
      texts.push_back(python_text(path));
    }
    if (are_counted) {
      line("blocks = [", holder.empty() ? "" : python_text(path_of("")) + " + ", "str(i) for i in range(", paths.size(),
           ")]");
    } else {
      line("blocks = [", join(texts), ']');
    }
  }

  void add_checkpoints() {
    line("for path in blocks:");
    line("    model.set_submodule(path, ", use("algorithms._checkpoint.checkpoint_wrapper", "checkpoint_wrapper"),
         "(model.get_submodule(path)))");
  }

  void add_data_parallel() {
    if (layout_.fsdp == 1) {
      if (layout_.dp > 1) line(use("_composable.replicate", "replicate"), "(model, device_mesh=mesh[\"dp\"])");
      return;
    }
    std::string arguments = layout_.dp > 1 ? R"(mesh=mesh["dp", "fsdp"])" : R"(mesh=mesh["fsdp"])";
    if (zero_stage_ < 3) arguments += ", reshard_after_forward=False";
    if (layout_.param_dtype || layout_.reduce_dtype) {
      const auto dtype_text = [](std::optional<DType> dtype) { return dtype ? concat("torch.", *dtype) : "None"; };
      line("precision = ", use("fsdp", "MixedPrecisionPolicy"), '(', dtype_text(layout_.param_dtype), ", ",
           dtype_text(layout_.reduce_dtype.value_or(DType::Float32)), ')');
      arguments += ", mp_policy=precision";
    }
    line("for unit in [*map(model.get_submodule, blocks), model]:");
    line("    ", use("fsdp", "fully_shard"), "(unit, ", arguments, ')');
  }

  void add_pipeline(const std::vector<std::string>& stage_starts) {
    std::vector<std::string> texts(stage_starts.size() - 1);
    std::transform(stage_starts.begin() + 1, stage_starts.end(), texts.begin(), &python_text);
    const bool interleaves = layout_.schedule == PipelineSchedule::Interleaved;
    line("# Keep only the modules of this rank's ", interleaves ? "stages" : "stage",
         " in `model` before the calls above. Later stages begin at:");
    line("stage_starts = [", join(texts), ']');
    line("# Run ", interleaves ? "them with ScheduleInterleaved1F1B" : "it with Schedule1F1B",
         "(n_microbatches=", layout_.micro_batches, "), from torch.distributed.pipelining.");
  }

  void add_notes(Int micro_batch) {
    if (layout_.pp == 1) {
      line("# Each update adds up ", layout_.micro_batches, layout_.micro_batches == 1 ? " pass" : " passes", " of ",
           micro_batch, micro_batch == 1 ? " sample" : " samples", " on each rank.");
    }
    if (layout_.pp == 1 && layout_.micro_batches > 1 && layout_.data_ranks() > 1) {
      const bool is_sharded = layout_.fsdp > 1;
      if (is_sharded && zero_stage_ < 3) line("# Before each, call model.set_reshard_after_backward(is_last_pass).");
      if (!is_sharded || zero_stage_ == 1) {
        line("# Before each, call model.set_requires_gradient_sync(is_last_pass).");
      } else if (layout_.dp > 1) {
        line("# Before each, call model.set_requires_all_reduce(is_last_pass).");
      }
    }
    if (layout_.offload_activations) line("# Run forward under OffloadActivations(use_streams=True), from torchtune.");
    if (layout_.offload_optimizer)
      line("# Keep the optimizer's state in pinned memory, and move each parameter's to the GPU for its own step().");
  }

  Layout layout_;
  int zero_stage_;
  std::map<std::string, std::set<std::string>> imports_;
  std::string body_;
};

}  // namespace metafx::detail
