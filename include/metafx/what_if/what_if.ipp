#pragma once

#ifdef METAFX_COMPILED
#include <metafx/what_if/what_if.hpp>
#endif

#include <algorithm>
#include <cstddef>
#include <metafx/sharding/shard.hpp>
#include <metafx/support/compiled.hpp>
#include <metafx/what_if/adapters.hpp>
#include <metafx/what_if/attention.hpp>
#include <metafx/what_if/chunked_loss.hpp>
#include <metafx/what_if/named_modules.hpp>
#include <metafx/what_if/quantized.hpp>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail {

// Each change leaves a sentence among the graph's assumptions.
class ModelChanger {
 public:
  explicit ModelChanger(AnyGraph& graph) : graph_(&graph) {}

  void apply(const WhatIf& changes) {
    if (changes.weights) use_16_bits(*changes.weights);
    if (changes.causal) {
      const std::size_t count = make_causal(*graph_);
      require<Error>(count > 0, "the model has no scaled_dot_product_attention with a square mask to make causal");
      note("The masks of ", count, " attention calls are replaced by is_causal=True.");
    }
    if (changes.kv_cache) {
      require<Error>(add_kv_cache(*graph_, *changes.kv_cache) > 0,
                     "a KV cache needs a model that calls scaled_dot_product_attention");
      note("This is one step of decoding with a full cache of ", *changes.kv_cache,
           " tokens a row. A prompt's own pass is not counted.");
    }
    if (!changes.freeze.empty()) freeze(changes.freeze);
    const bool quantizes = changes.weights.value_or(Weights::BFloat16) != Weights::BFloat16;
    if (quantizes || changes.lora) change_layers(quantizes ? changes.weights : std::nullopt, changes.lora);
    if (changes.loss_chunks) {
      chunk_loss(*graph_, *changes.loss_chunks);
      note("The loss is cross-entropy in ", *changes.loss_chunks, " checkpointed chunks.");
    }
    if (!changes.checkpoint.empty()) checkpoint(changes.checkpoint);
    renew_results(*graph_);
  }

 private:
  template <class... Parts>
  void note(const Parts&... parts) {
    add_once(graph_->annotations().assumptions, concat(parts...));
  }

  // A quantized model that is in float16 stays so.
  void use_16_bits(Weights weights) {
    const auto is_other = [&](AnyNode node) {
      const DType dtype = node.role() == Role::Parameter ? node.output().dtype : DType::BFloat16;
      return is_floating_point(dtype) && dtype != DType::BFloat16 &&
             (weights == Weights::BFloat16 || dtype != DType::Float16);
    };
    if (std::ranges::none_of(graph_->all_nodes(), is_other)) return;
    *graph_ = rank_forward(*graph_, {.param_dtype = DType::BFloat16}, 0);
    renew_results(*graph_);
    note("The weights and inputs are cast to bfloat16.");
  }

  void freeze_if(const auto& is_frozen) {
    renew_results(*graph_, [&](AnyNode source, MetaTensor& tensor) {
      if (source.role() == Role::Parameter && is_frozen(source)) tensor.requires_grad = false;
    });
  }

  void freeze(const std::vector<std::string>& patterns) {
    NamedModules frozen(*graph_, patterns);
    freeze_if([&](AnyNode parameter) { return frozen.around(parameter.target()).has_value(); });
    frozen.require_all_found("parameters");
    note("These modules are frozen: ", join(patterns), '.');
  }

  void change_layers(std::optional<Weights> bits, const std::optional<Lora>& lora) {
    require<Error>(!lora || lora->rank >= 1, "LoRA needs a rank of at least 1");
    const std::vector<Projection> inner = projections_of(*graph_, false);
    std::vector<Projection> layers = projections_of(*graph_, true);
    std::set<NodeId> biases;
    for (const Projection& layer : inner) biases.insert(layer.bias.value().value_or(Value{}).node);
    freeze_if([&](AnyNode parameter) { return lora || biases.contains(parameter.id()); });
    NamedModules chosen(*graph_, lora ? lora->modules : std::vector<std::string>());
    std::size_t adapted = 0;
    for (std::size_t number = 0; number < layers.size(); ++number) {
      // An earlier change may have given it another input.
      Projection layer = projection_at(*graph_, graph_->node(layers[number].call)).value();
      if (bits && number < inner.size()) layer.call = quantize(*graph_, layer, *bits);
      if (!lora || !(lora->modules.empty() ? number < inner.size()
                                           : chosen.around(graph_->node(layer.call).module()).has_value()))
        continue;
      add_adapter(*graph_, layer, lora->rank);
      ++adapted;
    }
    chosen.require_all_found("a linear layer");
    if (bits == Weights::Int8) note(inner.size(), " linear layers have 8-bit weights.");
    if (bits == Weights::Int4)
      note(inner.size(), " linear layers have 4-bit weights, of which two count as one parameter.");
    if (lora) note(adapted, " linear layers have LoRA of rank ", lora->rank, ", and all else is frozen.");
  }

  // A module that is in a region already keeps to that.
  void checkpoint(const std::vector<std::string>& patterns) {
    NamedModules chosen(*graph_, patterns);
    std::vector<std::pair<AnyNode, AnyNode>> runs;
    std::optional<std::string_view> latest;
    for (const AnyNode node : graph_->nodes()) {
      if (!node.is_call()) continue;
      const std::optional<std::string_view> module = chosen.around(node.module());
      if (module && module != latest) runs.emplace_back(node, node);
      if (module) runs.back().second = node;
      latest = module;
    }
    chosen.require_all_found("calls");
    for (const auto& [first, last] : runs) {
      if (first.region() == RegionId::None && last.region() == RegionId::None) enclose(*graph_, first.id(), last.id());
    }
    note("These modules are checkpointed: ", join(patterns), '.');
  }

  AnyGraph* graph_;
};

METAFX_INLINE AnyGraph changed(AnyGraph forward, const WhatIf& changes) {
  if (changes == WhatIf{}) return forward;
  require_metadata(forward);
  std::vector<AnyGraph> others = std::exchange(forward.other_cases(), {});
  ModelChanger(forward).apply(changes);
  for (AnyGraph& other : others) forward.other_cases().push_back(changed(std::move(other), changes));
  return forward;
}

}  // namespace metafx::detail
