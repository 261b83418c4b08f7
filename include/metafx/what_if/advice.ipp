#pragma once

#ifdef METAFX_COMPILED
#include <metafx/what_if/advice.hpp>
#endif

#include <algorithm>
#include <functional>
#include <metafx/ir/input_shapes.hpp>
#include <metafx/profile/summarize.hpp>
#include <metafx/sharding/shard.hpp>
#include <metafx/step/open_questions.hpp>
#include <metafx/support/compiled.hpp>
#include <metafx/what_if/editing.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail {

// A step with all that advice may change.
struct Variant {
  WhatIf changes;
  StepOptions options;
  Int batch_parts = 1;

  friend bool operator==(const Variant&, const Variant&) = default;
};

struct Remedy {
  std::string change;
  std::string code;
  bool changes_numbers;
  std::function<void(Variant&)> apply;
};

inline Int batch_of(const AnyGraph& forward) {
  const std::vector<AnyNode> inputs = placeholders(forward);
  return !inputs.empty() && inputs[0].output().dim() > 0 ? inputs[0].output().size(0) : 1;
}

// Adapters on the last layer of a convolutional net would only freeze all the rest.
inline bool is_mostly_linear(const AnyGraph& forward) {
  Count all = 0;
  Count linear = 0;
  for (const AnyNode node : forward.all_nodes()) {
    if (node.role() == Role::Parameter) all += node.output().numel();
    if (const std::optional<Projection> layer = projection_at(forward, node))
      linear += forward.metadata(layer->weight).numel();
  }
  return linear * 3 > all;
}

inline std::vector<Remedy> remedies_for(const AnyGraph& forward, const Variant& given, Int passes) {
  const StepOptions& step = given.options;
  const bool trains = !given.changes.applied_to(step).inference;
  const bool is_gpu = step.device.kind == Device::CUDA;
  const bool has_adam = step.optimizer == Optimizer::Adam || step.optimizer == Optimizer::AdamW;
  const bool has_linear_layers = is_mostly_linear(forward);
  const auto is_float32_weight = [](AnyNode node) {
    return node.role() == Role::Parameter && node.output().dtype == DType::Float32;
  };
  const auto is_batch_norm = [](AnyNode node) { return node.op().name().find("batch_norm") != std::string::npos; };
  const bool has_float32 = !given.changes.weights && std::ranges::any_of(forward.all_nodes(), is_float32_weight);
  const bool is_quantized = given.changes.weights.value_or(Weights::BFloat16) != Weights::BFloat16;

  std::vector<Remedy> remedies;
  const auto offer = [&](bool applies, Remedy remedy) {
    if (applies) remedies.push_back(std::move(remedy));
  };
  offer(trains, {"checkpoint each block", "checkpoint(block, x, use_reentrant=False)", false,
                 [](Variant& to) { to.options.parallel.checkpoint_blocks = true; }});
  offer(trains && passes > 1,
        {concat(passes, " passes of ", batch_of(forward) / passes),
         concat("for part in batch.chunk(", passes, "): loss_of(part).backward()"),
         std::ranges::any_of(forward.nodes(), is_batch_norm), [passes](Variant& to) { to.batch_parts = passes; }});
  offer(step.loss == Loss::CrossEntropy,
        {"the loss in 8 chunks", "sum(checkpoint(head_and_loss, *part, use_reentrant=False) for part in chunks)", false,
         [](Variant& to) { to.changes.loss_chunks = to.changes.loss_chunks.value_or(8); }});
  offer(has_adam, {"a fused optimizer", "AdamW(parameters, fused=True)", false, [](Variant& to) {
                     to.options.foreach = false;
                     to.options.fused = true;
                   }});
  offer(is_gpu, {"expandable segments", "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True", false,
                 [](Variant& to) { to.options.allocator.expandable_segments = true; }});
  offer(!given.changes.kv_cache,
        {"causal attention", "scaled_dot_product_attention(q, k, v, is_causal=True)  # if no row is padded", true,
         [](Variant& to) { to.changes.causal = true; }});
  offer(has_float32 && !step.autocast,
        {"autocast to bfloat16", concat("with torch.autocast(\"", step.device.kind, "\", torch.bfloat16):"), true,
         [](Variant& to) { to.options.autocast = DType::BFloat16; }});
  offer(has_float32, {"weights in bfloat16", "model.to(torch.bfloat16)", true,
                      [](Variant& to) { to.changes.weights = Weights::BFloat16; }});
  offer(has_adam, {"8-bit Adam", "bitsandbytes.optim.AdamW8bit(parameters)", true,
                   [](Variant& to) { to.options.optimizer = Optimizer::AdamW8bit; }});
  offer(trains && has_linear_layers && !given.changes.lora,
        {"LoRA of rank 16", R"(get_peft_model(model, LoraConfig(r=16, target_modules="all-linear")))", true,
         [](Variant& to) { to.changes.lora = Lora{}; }});
  offer(has_linear_layers && !is_quantized, {trains ? "LoRA on 4-bit weights" : "4-bit weights",
                                             "BitsAndBytesConfig(load_in_4bit=True)", true, [trains](Variant& to) {
                                               to.changes.weights = Weights::Int4;
                                               if (trains && !to.changes.lora) to.changes.lora = Lora{};
                                             }});
  return remedies;
}

class Adviser {
 public:
  Adviser(const AnyGraph& forward, Variant given, const StepCapture& capture)
      : forward_(&forward), given_(std::move(given)), capture_(&capture) {
    // The loss that needs more decides whether a step fits, and one capture is then enough.
    const bool has_logits = could_take_cross_entropy(forward, given_.changes.applied_to(given_.options));
    given_.options = has_logits ? with_loss(given_.options, Loss::CrossEntropy) : with_stated_loss(given_.options);
  }

  Advice run() {
    const bool has_cross_entropy = given_.options.loss == Loss::CrossEntropy;
    Advice advice{simulate(given_, {has_cross_entropy ? "as it is, with cross-entropy" : "as it is"})};
    std::vector<Remedy> possible;
    for (const Remedy& remedy : remedies_for(*forward_, given_, fewest_passes())) {
      const std::optional<Suggestion> tried = try_out({remedy}, {remedy.change, remedy.code, remedy.changes_numbers});
      if (!tried) continue;
      // What gains nothing at this peak may gain at the next.
      possible.push_back(remedy);
      if (is_gain(*tried, advice.unchanged)) advice.suggestions.push_back(*tried);
    }
    add_together(possible, false, advice);
    add_together(possible, true, advice);
    std::ranges::stable_sort(advice.suggestions, {}, &Suggestion::changes_numbers);
    return advice;
  }

 private:
  static bool is_gain(const Suggestion& tried, const Suggestion& unchanged) {
    return tried.peak_bytes < unchanged.peak_bytes - (unchanged.peak_bytes / 100) ||
           (tried.fits == true && unchanged.fits == false);
  }

  // Those that make the step fit, or else one for each sample. Their number at least doubles from one try to the next.
  [[nodiscard]] Int fewest_passes() const {
    const Int batch = given_.changes.applied_to(given_.options).inference ? 1 : batch_of(*forward_);
    for (Int passes = 2; passes < batch; ++passes) {
      if (batch % passes != 0) continue;
      const Remedy split{"", "", false, [passes](Variant& to) { to.batch_parts = passes; }};
      if (const std::optional<Suggestion> tried = try_out({split}, {}); !tried || tried->fits != false) return passes;
      passes = (2 * passes) - 1;
    }
    return batch;
  }

  // It is left out if a row that changes no more fits, or is as low.
  void add_together(std::vector<Remedy> remedies, bool changes_numbers, Advice& advice) const {
    const auto changes_more = [&](const auto& other) { return other.changes_numbers && !changes_numbers; };
    std::erase_if(remedies, changes_more);
    Suggestion lowest = advice.unchanged;
    for (const Suggestion& other : advice.suggestions) {
      if (changes_more(other)) continue;
      if (other.fits == true) return;
      if (other.peak_bytes < lowest.peak_bytes) lowest = other;
    }
    std::vector<std::string> names;
    names.reserve(remedies.size());
    for (const Remedy& remedy : remedies) names.push_back(remedy.change);
    const std::optional<Suggestion> tried = try_out(remedies, {"together", join(names, "; "), changes_numbers});
    if (tried && is_gain(*tried, lowest)) advice.suggestions.push_back(*tried);
  }

  [[nodiscard]] Suggestion simulate(const Variant& variant, Suggestion named) const {
    StepOptions options = variant.changes.applied_to(variant.options);
    options.accumulation = checked_mul(options.accumulation, variant.batch_parts);
    AnyGraph forward = variant.batch_parts > 1 ? split_batch(*forward_, variant.batch_parts) : *forward_;
    const Profile profile = summarize((*capture_)(changed(std::move(forward), variant.changes), options));
    named.peak_bytes = profile.memory.peak_bytes;
    named.seconds = profile.time.total;
    named.fits = profile.memory.fits;
    return named;
  }

  // Nothing, if they change nothing or do not apply to the model.
  [[nodiscard]] std::optional<Suggestion> try_out(const std::vector<Remedy>& remedies, Suggestion named) const {
    Variant variant = given_;
    for (const Remedy& remedy : remedies) remedy.apply(variant);
    if (variant == given_) return std::nullopt;
    try {
      return simulate(variant, std::move(named));
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  const AnyGraph* forward_;
  Variant given_;
  const StepCapture* capture_;
};

METAFX_INLINE Advice advise(const AnyGraph& forward, const StepOptions& options, const WhatIf& given,
                            const StepCapture& capture) {
  return Adviser(forward, {given, options}, capture).run();
}

}  // namespace metafx::detail
