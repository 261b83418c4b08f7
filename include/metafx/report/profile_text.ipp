#pragma once

#ifdef METAFX_COMPILED
#include <metafx/report/profile_text.hpp>
#endif

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <metafx/profile/profile.hpp>
#include <metafx/profile/throughput.hpp>
#include <metafx/report/decisions/tensors_text.hpp>
#include <metafx/report/module_outline.hpp>
#include <metafx/report/options_text.hpp>
#include <metafx/report/ranks_text.hpp>
#include <metafx/step/open_questions.hpp>
#include <metafx/support/compiled.hpp>
#include <metafx/support/text_table.hpp>
#include <metafx/support/units.hpp>
#include <optional>
#include <ostream>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

namespace metafx {

namespace detail {

inline constexpr std::size_t default_tree_rows = 20;

METAFX_INLINE std::string first_few(MetaTensors tensors) {
  std::vector<std::string> texts;
  for (const MetaTensor& tensor : tensors) texts.push_back(concat(tensor));
  return first_few(std::move(texts));
}

inline std::string time_text(const Profile& profile) {
  const StepTime& time = profile.time;
  std::vector<std::string> parts;
  for (const auto& [seconds, part] : {std::pair(time.forward, " forward"), std::pair(time.backward, " backward"),
                                      std::pair(time.recompute, " recomputing")}) {
    if (seconds > 0) parts.push_back(format_seconds(seconds) + part);
  }
  std::string sum = join(parts, " + ");
  if (const Int passes = passes_of(profile.options); passes > 1) sum = concat(passes, " x (", sum, ')');
  if (time.optimizer > 0) sum += concat(" + ", format_seconds(time.optimizer), " optimizer");
  if (time.bubble > 0) sum += concat(" + ", format_seconds(time.bubble), " bubble");
  return concat(format_seconds(time.total), " modelled", parts.size() > 1 ? " = " + sum : "");
}

inline std::string speed_text(const Throughput& speed) {
  const auto rate = [](double count) {
    return count < 1000 ? fixed(count, decimals_for(count)) : format_count(std::llround(count));
  };
  std::vector<std::string> parts;
  if (speed.tokens_per_second) {
    parts.push_back(rate(*speed.tokens_per_second) + " tokens a second");
  } else if (speed.samples_per_second) {
    parts.push_back(rate(*speed.samples_per_second) + " samples a second");
  }
  parts.push_back(fixed(100 * speed.share_of_peak_flops, speed.share_of_peak_flops < 0.1 ? 1 : 0) +
                  "% of the peak FLOP/s");
  return join(parts);
}

inline void add_time_rows(const Profile& profile, Summary& rows) {
  const bool is_complete = profile.uncounted_ops.empty();
  rows.emplace_back("time", (is_complete ? "" : "at least ") + time_text(profile));
  const bool is_one_of_several = profile.job && profile.job->ranks > 1;
  if (is_complete)
    rows.emplace_back("speed", speed_text(throughput_of(profile)) + (is_one_of_several ? ", on this rank" : ""));
  if (profile.time.is_bound_by_host())
    rows.emplace_back("bound by", concat("the host: the GPU waits ", format_seconds(profile.time.idle),
                                         " for its kernels to be issued"));
}

inline std::string loss_text(const Profile& profile) {
  const std::optional<CrossEntropyMemory>& other = profile.memory.cross_entropy;
  if (!other) return "the sum of the outputs";
  return concat("the sum of the outputs; with cross-entropy the peak is ", format_bytes(other->peak_bytes));
}

inline bool lacks_loss(const Profile& profile) {
  return !profile.options.inference && profile.options.loss == Loss::Unstated &&
         std::ranges::none_of(profile.outputs, could_be_loss);
}

inline std::string verdict_text(const Profile& profile, Int capacity) {
  const MemoryProfile& memory = profile.memory;
  if (!memory.fits) return concat("no verdict: ", profile.eager ? how_to_state_an_eager_mode : how_to_state_the_mode);
  const std::string device = concat("the device has ", format_bytes(capacity));
  const std::optional<CrossEntropyMemory>& other = memory.cross_entropy;
  if (*memory.fits && (frees_cache(memory) || (other && frees_cache(*other))))
    return concat("barely: ", device, ", and the allocator frees its cache in every step, which takes more time");
  if (*memory.fits) return concat(other ? "yes, with either loss: " : "yes: ", device);
  const bool is_due_to_loss = other && other->fits == false && memory.allocated_bytes < capacity;
  return concat(is_due_to_loss ? "no, not with cross-entropy: " : "no: ", device);
}

inline std::string job_text(const Job& job) {
  if (job.serving) return concat("the last request, of ", job.serving->decode.passes + 1, " passes");
  std::vector<std::string> parts = job.optimizers;
  if (job.ranks > 1) parts.push_back(concat("the first of ", job.ranks, " ranks"));
  if (job.steps > 1) parts.push_back(concat("the last of ", job.steps, " steps"));
  if (job.forward_passes > 1 || job.backward_passes > 1)
    parts.push_back(
        concat("the sum of ", job.forward_passes, " forward and ", job.backward_passes, " backward passes"));
  return join(parts);
}

inline std::string stage_text(const ServingStage& stage, const AnyDevice& device) {
  std::string text = format_flops(stage.flops);
  if (device != AnyDevice()) text += " in " + format_seconds(stage.seconds);
  if (stage.passes > 1) text += concat(" for ", stage.passes, " passes");
  return concat(text, "; peak ", format_bytes(stage.peak_bytes), ", KV cache ", format_bytes(stage.kv_cache_bytes));
}

inline void add_job_rows(const Profile& profile, const Job& job, Summary& rows) {
  if (job.serving) {
    rows.emplace_back("prefill", stage_text(job.serving->prefill, profile.options.device));
    rows.emplace_back("decode", stage_text(job.serving->decode, profile.options.device));
  }
  if (job.peak_bytes - (job.peak_bytes / 100) > profile.memory.peak_bytes)
    rows.emplace_back("whole job", concat("its peak is higher, outside this step: ", format_bytes(job.peak_bytes)));
}

METAFX_INLINE std::string title_of(const Profile& profile) {
  return concat(step_title(profile.options, profile.eval_mode), profile.compile_ignored ? " without torch.compile" : "",
                ", ", profile.kernels, " kernels");
}

METAFX_INLINE Summary summary_of(const Profile& profile) {
  const MemoryProfile& memory = profile.memory;
  const std::string at_least = profile.uncounted_ops.empty() ? "" : "at least ";
  Summary rows;
  // A loop in C++ does not tell what it gives its model.
  if (!profile.job || !profile.inputs.empty() || !profile.outputs.empty()) {
    rows.emplace_back("inputs", first_few(profile.inputs));
    rows.emplace_back("outputs", first_few(profile.outputs));
  }
  const std::string settings = profile.job ? job_text(*profile.job) : step_settings(profile.options);
  if (!settings.empty()) rows.emplace_back("step", settings);
  if (!profile.ranks.empty()) rows.emplace_back("ranks", ranks_text(profile));
  if (lacks_loss(profile)) rows.emplace_back("loss", loss_text(profile));
  rows.emplace_back("parameters", format_count(profile.parameters));
  if (!profile.options.inference && profile.trainable_parameters < profile.parameters)
    rows.back().second += concat(", of which ", format_count(profile.trainable_parameters), " are trained");
  if (profile.options.inference) {
    rows.emplace_back("FLOPs", at_least + format_flops(profile.flops.forward));
  } else {
    rows.emplace_back("FLOPs",
                      concat(at_least, format_flops(profile.flops.total()), " = ", format_flops(profile.flops.forward),
                             " forward + ", format_flops(profile.flops.backward), " backward"));
    if (profile.recompute_flops > 0) rows.emplace_back("recomputed", format_flops(profile.recompute_flops) + " more");
    rows.emplace_back("saved", format_bytes(memory.saved_bytes) + " of activations are kept for backward");
  }
  if (profile.optimizer_flops > 0) rows.emplace_back("update", format_flops(profile.optimizer_flops) + " more");
  if (profile.job) add_job_rows(profile, *profile.job, rows);
  if (profile.options.device != AnyDevice()) add_time_rows(profile, rows);
  add_communication_rows(profile, rows);
  if (memory.cuda) rows.emplace_back("GPU memory", cuda_memory_text(*memory.cuda));
  if (const auto capacity = profile.options.device.memory_bytes) {
    rows.emplace_back("fits", verdict_text(profile, *capacity));
  }
  if (!memory.cuda && format_bytes(memory.allocated_bytes) != format_bytes(memory.peak_bytes))
    rows.emplace_back("allocated", format_bytes(memory.allocated_bytes) + " with the kernels' scratch space");
  rows.emplace_back("peak memory", concat(format_bytes(memory.peak_bytes), " in ", name_of(memory.peak_phase), ", at ",
                                          place_of(memory.peak_module, memory.peak_node, memory.peak_op)));
  return rows;
}

inline void print_peak(const MemoryProfile& memory, std::ostream& out) {
  const MemoryBreakdown& alive = memory.at_peak;
  TextTable table({TextTable::Align::Left, TextTable::Align::Right, TextTable::Align::Right});
  for (const auto& [label, bytes] :
       {std::pair("parameters", alive.parameters), std::pair("gradients", alive.gradients),
        std::pair("optimizer state", alive.optimizer_state), std::pair("saved activations", alive.saved_activations),
        std::pair("KV cache", alive.kv_cache), std::pair("temporaries", alive.temporaries),
        std::pair("inputs and buffers", alive.inputs + alive.buffers)}) {
    if (bytes == 0 && (label == std::string_view("optimizer state") || label == std::string_view("KV cache"))) continue;
    table.add_row({concat("  ", label), format_bytes(bytes), percent(bytes, memory.peak_bytes)});
  }
  out << table;
}

// A table whose rows start with labels and end with the same figures.
class FigureTable {
 public:
  FigureTable(const Profile& profile, std::vector<std::string> labels)
      : profile_(&profile), table_(alignments(labels.size())) {
    add(std::move(labels), {"params", "forward", "share", "backward", "saved"}, "time");
    table_.add_rule();
  }

  void add_row(std::vector<std::string> labels, const Totals& totals) {
    const auto or_dash = [](Count count, auto format) { return count == 0 ? "-" : format(count); };
    // A figure that leaves out a kernel of unknown cost is marked, and is never shown as nothing.
    const auto flops = [&](Count count) {
      if (totals.uncounted_kernels == 0) return or_dash(count, format_flops);
      return count == 0 ? "?" : format_flops(count) + " + ?";
    };
    const std::string share = totals.flops.forward == 0 ? "" : percent(totals.flops.forward, profile_->flops.forward);
    add(std::move(labels),
        {or_dash(totals.parameters, format_count), flops(totals.flops.forward), share, flops(totals.flops.backward),
         or_dash(totals.saved_bytes, format_bytes)},
        format_seconds(totals.seconds) + (totals.uncounted_kernels > 0 ? " + ?" : ""));
  }

  friend std::ostream& operator<<(std::ostream& out, const FigureTable& figures) { return out << figures.table_; }

 private:
  static constexpr std::size_t training_columns = 2;

  [[nodiscard]] std::vector<TextTable::Align> alignments(std::size_t labels) const {
    std::vector columns(labels, TextTable::Align::Left);
    columns.resize(labels + 3 + (profile_->options.inference ? 0 : training_columns) + (shows_time() ? 1 : 0),
                   TextTable::Align::Right);
    return columns;
  }

  // The default device's times only compare kernels with each other.
  [[nodiscard]] bool shows_time() const { return profile_->options.device != AnyDevice(); }

  void add(std::vector<std::string> labels, std::vector<std::string> figures, std::string time) {
    if (profile_->options.inference) figures.resize(figures.size() - training_columns);
    if (shows_time()) figures.push_back(std::move(time));
    labels.insert(labels.end(), figures.begin(), figures.end());
    table_.add_row(std::move(labels));
  }

  const Profile* profile_;
  TextTable table_;
};

inline FigureTable module_table(const Profile& profile, std::optional<std::size_t> depth) {
  ModuleOutline outline(profile.modules);
  std::vector<OutlineRow> rows = depth ? outline.to_depth(*depth) : outline.within(default_tree_rows);
  if (!depth && rows.size() > default_tree_rows) {  // the root alone has too many children
    OutlineRow& rest = rows[default_tree_rows - 1];
    for (const OutlineRow& row : std::span(rows).subspan(default_tree_rows)) rest.totals += row.totals;
    rest = {1, concat('(', rows.size() + 1 - default_tree_rows, " more)"), "", 1, rest.totals};
    rows.resize(default_tree_rows);
  }
  FigureTable table(profile, {"module", "type"});
  for (const OutlineRow& row : rows) {
    table.add_row(
        {std::string(2 * row.depth, ' ') + row.label, row.count > 1 ? concat(row.count, " x ", row.type) : row.type},
        row.totals);
  }
  return table;
}

inline FigureTable op_table(const Profile& profile) {
  FigureTable table(profile, {"op", "calls"});
  for (const OpProfile& op : profile.ops) table.add_row({op.op, std::to_string(op.calls)}, op);
  return table;
}

inline FigureTable node_table(const Profile& profile) {
  const bool has_lines =
      std::ranges::any_of(profile.nodes, [](const NodeProfile& node) { return !node.source.empty(); });
  const auto labels = [&](std::vector<std::string> common, const std::string& source) {
    if (has_lines) common.push_back(source);
    return common;
  };
  FigureTable table(profile, labels({"node", "op", "module", "results"}, "line"));
  for (const NodeProfile& node : profile.nodes)
    table.add_row(labels({node.name, node.op, node.module, first_few(node.outputs)}, node.source), node);
  return table;
}

inline const char* yes_or_no(std::optional<bool> answer) {
  if (!answer) return "?";
  return *answer ? "yes" : "no";
}

inline TextTable comparison_table(std::span<const Profile> profiles) {
  const AnyDevice& device = profiles.front().options.device;
  const bool shows_time = device != AnyDevice();
  std::vector<std::string> row{"model", "inputs", "params", "FLOPs", "saved", "peak"};
  const bool shows_loss =
      std::ranges::any_of(profiles, [](const Profile& one) { return one.memory.cross_entropy.has_value(); });
  if (shows_loss) row.emplace_back("with cross-entropy");
  if (shows_time) row.emplace_back("time");
  if (device.memory_bytes) row.emplace_back("fits");
  std::vector columns(2, TextTable::Align::Left);
  columns.resize(row.size(), TextTable::Align::Right);
  TextTable table(std::move(columns));
  table.add_row(row);
  table.add_rule();
  for (const Profile& profile : profiles) {
    const char* const unknown = profile.uncounted_kernels > 0 ? " + ?" : "";
    row = {profile.name,
           first_few(profile.inputs),
           format_count(profile.parameters),
           format_flops(profile.flops.total()) + unknown,
           format_bytes(profile.memory.saved_bytes),
           format_bytes(profile.memory.peak_bytes)};
    const std::optional<CrossEntropyMemory>& other = profile.memory.cross_entropy;
    if (shows_loss) row.push_back(other ? format_bytes(other->peak_bytes) : "-");
    if (shows_time) row.push_back(format_seconds(profile.time.total) + unknown);
    if (device.memory_bytes) row.emplace_back(yes_or_no(profile.memory.fits));
    table.add_row(row);
  }
  return table;
}

METAFX_INLINE void print_notes(const Profile& profile, std::ostream& out) {
  out << "FLOPs: 2 per multiply-add of matrix products, convolutions and attention, without bias.\n";
  print_step_notes(profile, out, profile.job.has_value());
  if (!profile.unread_parameters.empty()) {
    out << printable("Unused or tied, and not among the parameters: " + first_few(profile.unread_parameters)) << ".\n";
  }
}

}  // namespace detail

METAFX_INLINE void print_profile(const Profile& profile, std::ostream& out, const ReportOptions& options) {
  out << (profile.name.empty() ? "model" : detail::printable(profile.name)) << ": " << detail::title_of(profile)
      << "\n\n";
  out << detail::table_of(detail::summary_of(profile));
  detail::print_peak(profile.memory, out);
  out << '\n';
  if (options.tensors > 0) out << detail::tensor_table(profile.memory, options.tensors) << '\n';
  if (profile.ranks.size() > 1) out << detail::rank_table(profile) << '\n';
  switch (options.by) {
    case GroupBy::Module: out << detail::module_table(profile, options.depth); break;
    case GroupBy::Op: out << detail::op_table(profile); break;
    case GroupBy::Node: out << detail::node_table(profile); break;
  }
  out << '\n';
  detail::print_notes(profile, out);
}

METAFX_INLINE void print_profiles(std::span<const Profile> profiles, std::ostream& out) {
  if (profiles.empty()) return;
  const StepOptions& options = profiles.front().options;
  out << profiles.size() << " models: " << detail::step_title(options) << '\n';
  if (const std::string settings = detail::step_settings(options); !settings.empty())
    out << "With " << settings << ".\n";
  out << '\n' << detail::comparison_table(profiles);
  // Models with the same notes share them.
  std::vector<std::pair<std::string, std::vector<std::string>>> names_by_notes;
  for (const Profile& profile : profiles) {
    std::ostringstream notes;
    if (profile.eval_mode && !options.eval_mode)
      notes << "In evaluation mode: " << detail::how_to_state_the_mode << ".\n";
    detail::print_step_notes(profile, notes);
    auto found = std::ranges::find_if(names_by_notes, [&](const auto& known) { return known.first == notes.view(); });
    if (found == names_by_notes.end()) found = names_by_notes.insert(found, {notes.str(), {}});
    found->second.push_back(detail::printable(profile.name));
  }
  for (const auto& [notes, names] : names_by_notes)
    out << '\n' << (names_by_notes.size() > 1 ? detail::join(names) + ":\n" : "") << notes;
}

METAFX_INLINE std::ostream& operator<<(std::ostream& out, const Profile& profile) {
  print_profile(profile, out);
  return out;
}

}  // namespace metafx
