#pragma once

// The words for a step's options and for its memory on a GPU, which profiles and plans share.

#include <cmath>
#include <metafx/device/cuda_memory.hpp>
#include <metafx/ir/annotations.hpp>
#include <metafx/step/step_options.hpp>
#include <metafx/support/text_table.hpp>
#include <metafx/support/units.hpp>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail {

// Labelled figures, in words.
using Summary = std::vector<std::pair<std::string, std::string>>;

inline TextTable table_of(const Summary& summary) {
  TextTable table({TextTable::Align::Left, TextTable::Align::Left});
  for (const auto& [label, text] : summary) table.add_row({label, text});
  return table;
}

inline std::string percent(Count part, Count whole) {
  if (whole == 0) return "-";
  const long rounded = std::lround(100 * static_cast<double>(part) / static_cast<double>(whole));
  return rounded == 0 && part > 0 ? "<1%" : concat(rounded, '%');
}

inline std::string first_few(std::vector<std::string> items, std::size_t shown = 3) {
  if (items.size() <= shown) return items.empty() ? "none" : join(items);
  const std::size_t more = items.size() - shown;
  items.resize(shown);
  return concat(join(items), " and ", more, " more");
}

inline std::string first_few(const std::vector<NamedTensor>& tensors) {
  std::vector<std::string> texts;
  texts.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) texts.push_back(concat(name, ' ', tensor));
  return first_few(std::move(texts));
}

// "one training step on the CPU".
inline std::string step_title(const StepOptions& options, bool is_in_eval_mode = false) {
  const std::string place = options.device == AnyDevice() ? "the CPU" : "a modelled " + printable(options.device.name);
  return concat("one ", options.inference ? "inference" : "training", " step",
                is_in_eval_mode ? " in evaluation mode" : "", " on ", place);
}

// "fsdp=8,tp=2", as the command takes it. It may be empty.
inline std::string degrees_text(const Layout& layout) {
  std::vector<std::string> degrees;
  for (const auto& [name, degree] :
       {std::pair("dp", layout.dp), {"fsdp", layout.fsdp}, {"tp", layout.tp}, {"pp", layout.pp}}) {
    if (degree > 1) degrees.push_back(concat(name, '=', degree));
  }
  return join(degrees, ",");
}

inline void add_layout_settings(const StepOptions& options, std::vector<std::string>& settings) {
  const Layout& layout = options.parallel;
  if (layout.ranks() > 1) settings.push_back(degrees_text(layout));
  if (options.zero.stage > 0) {
    settings.push_back(concat("one of ", layout_of(options).fsdp, " ranks under ZeRO stage ", options.zero.stage));
  }
  if (layout.sequence_parallel) settings.emplace_back("sequence parallel");
  if (layout.micro_batches > 1) settings.push_back(concat(layout.micro_batches, " micro-batches"));
  if (layout.pp > 1) settings.emplace_back(name_of(layout.schedule));
  if (layout.param_dtype) settings.push_back(concat("parameters gathered in ", *layout.param_dtype));
  if (layout.reduce_dtype) settings.push_back(concat("gradients reduced in ", *layout.reduce_dtype));
  if (layout.checkpoint_blocks) settings.emplace_back("blocks checkpointed");
  if (layout.offload_activations) settings.emplace_back("activations offloaded");
  if (layout.offload_optimizer) settings.emplace_back("optimizer state offloaded");
}

// What sets the step apart from the default one. It may be empty.
inline std::string step_settings(const StepOptions& options) {
  std::vector<std::string> settings;
  if (options.autocast) settings.push_back(concat("autocast to ", *options.autocast));
  if (options.loss == Loss::CrossEntropy) settings.emplace_back(name_of(options.loss));
  if (options.loss == Loss::Own) settings.emplace_back("its own loss");
  if (options.keep_outputs) settings.emplace_back("outputs kept");
  if (options.accumulation > 1)
    settings.push_back(concat("the last of ", options.accumulation, " accumulated batches"));
  if (options.optimizer != Optimizer::None) {
    settings.push_back(concat(name_of(options.optimizer),
                              options.foreach && options.optimizer != Optimizer::AdamW8bit ? " (foreach)" : "",
                              options.fused ? " (fused)" : ""));
  }
  if (options.tf32) settings.emplace_back("TF32");
  if (options.allocator != AllocatorSettings{}) settings.push_back(concat(options.allocator));
  if (options.eval_mode) settings.emplace_back("evaluation mode allowed");
  if (options.master_weights) settings.emplace_back("float32 master weights");
  add_layout_settings(options, settings);
  return join(settings);
}

inline std::string cuda_memory_text(const CudaMemory& memory) {
  return concat(format_bytes(memory.allocated_bytes), " allocated, ", format_bytes(memory.reserved_bytes),
                " reserved, and ", format_bytes(memory.context_bytes), " allowed for the context");
}

// Where the constants of the device's kernels come from.
inline std::string time_basis(const AnyDevice& device) {
  if (device.fitted_on.empty()) return "modelled with round numbers";
  if (device.fitted_on == device.name) return "modelled with constants fitted to measured kernels";
  return "modelled with constants scaled from the " + device.fitted_on;
}

// `figures` is a profile or a plan.
void print_step_notes(const auto& figures, std::ostream& out, bool is_whole_job = false) {
  const StepOptions& options = figures.options;
  out << "Memory: the peak is the most alive between two kernels, without their scratch space"
      << (options.optimizer == Optimizer::None && !is_whole_job ? " or an optimizer.\n" : ".\n");
  if (options.device != AnyDevice()) out << "Time: " << printable(time_basis(options.device)) << ".\n";
  if (figures.upper_bound)
    out << "Upper bound: some sizes or branches depend on data, and each total is the largest that they allow.\n";
  for (const std::string& assumption : figures.assumptions) out << "Assumed: " << printable(assumption) << '\n';
  if (!figures.uncounted_ops.empty())
    out << printable("Cost unknown, and not counted: " + join(figures.uncounted_ops)) << ".\n";
}

}  // namespace metafx::detail
