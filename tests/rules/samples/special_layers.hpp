#pragma once

// Fused layers, products in low precision, and the rarer losses, poolings and scatters.

#include "sampler.hpp"

namespace samples {

inline Arguments low_precision_product(Sampler& s) {
  const Int rows = s.between(1, 4);
  const Int columns = 16 * s.between(1, 2);
  const Int inner = 32 * s.between(1, 2);
  if (s.named("int_mm"))
    return {{"self", at::ones({rows, inner}, at::kChar)}, {"mat2", at::ones({inner, columns}, at::kChar)}};
  if (s.named("scaled")) {
    const auto matrix = [](const Sizes& sizes) { return at::ones(sizes).to(at::kFloat8_e4m3fn); };
    return {{"self", matrix({rows, inner})},
            {"mat2", matrix({columns, inner}).t()},
            {"scale_a", at::ones({})},
            {"scale_b", at::ones({})},
            {"out_dtype", at::kFloat}};
  }
  const at::Tensor packed =
      s.named("int8") ? at::ones({columns, inner}, at::kChar) : at::ones({columns, inner / 2}, at::kByte);
  return {{"self", at::ones({rows, inner})},
          {"mat2", packed},
          {"scales", at::ones({columns})},
          {"qGroupSize", 32},
          {"qScaleAndZeros", at::ones({inner / 32, columns, 2})}};
}

inline Arguments grouped_product(Sampler& s) {
  const Int groups = s.between(1, 2);
  const auto factor = [&](const Sizes& matrix) { return at::ones(s.one_in(2) ? matrix : Sizes{groups} + matrix); };
  const at::Tensor left = factor({8, 8});
  const at::Tensor right = factor({8 * s.between(1, 2), 8}).transpose(-1, -2);
  const Int divided = left.dim() == 3 ? right.size(-1) : 8;
  const at::Tensor offsets = at::arange(1, groups + 1, at::kInt) * (divided / groups);
  return {
      {"self", left}, {"mat2", right}, {"offs", left.dim() + right.dim() < 6 ? c10::IValue(offsets) : c10::IValue()}};
}

inline Arguments three_factors(Sampler& s) {
  const Sizes n = s.ints(4, 1, 4);
  const at::ScalarType dtype = s.pick({at::kFloat, at::kDouble});
  return {{"i1", s.tensor({n[0], n[2]}, dtype)},
          {"i2", s.tensor({n[1], n[2], n[3]}, dtype)},
          {"i3", s.tensor({n[0], n[3]}, dtype)},
          {"expand1", Sizes{1, 3}},
          {"expand2", Sizes{0}},
          {"expand3", Sizes{1, 2}},
          {"sumdim", Sizes{2, 3}},
          {"self", s.operand("self", {n[0], n[1]}, dtype)},
          {"vec1", s.tensor({n[0]}, dtype)},
          {"vec2", s.tensor({n[1]}, dtype)}};
}

inline Arguments lstm_layer(Sampler& s) {
  const Int hidden = s.pick({3, 16, 17, 64});
  const Int batch = s.between(1, 9);
  const at::Tensor input = at::zeros({s.between(1, 9), batch, s.pick({2, 33, 256})});
  const at::Tensor state = at::zeros({batch, hidden});
  const std::array weights{at::zeros({4 * hidden, input.size(2)}), at::zeros({4 * hidden, hidden}),
                           at::zeros({4 * hidden}), at::zeros({4 * hidden})};
  const auto with_weights = [&](std::size_t first) {
    Arguments arguments{{"input", input},     {"hx_", state},           {"cx_", state},
                        {"cx_tmp", state},    {"reverse", false},       {"batch_sizes", Sizes{}},
                        {"mode", 2},          {"hidden_size", hidden},  {"num_layers", 1},
                        {"has_biases", true}, {"bidirectional", false}, {"batch_first", false},
                        {"train", true}};
    for (std::size_t i = 0; i < weights.size(); ++i) arguments["weight" + std::to_string(first + i)] = weights.at(i);
    return arguments;
  };
  if (!s.named("backward")) return with_weights(0);
  const auto results = run(s.forward_name(), with_weights(0));
  Arguments arguments = with_weights(1);
  arguments.insert({{"output", results[0]},
                    {"hy_", results[1]},
                    {"cy_", results[2]},
                    {"workspace", results[3]},
                    {"grad_output", results[0]}});
  return arguments;
}

inline Arguments transformer_layer(Sampler& s) {
  const Int width = 4 * s.between(1, 2);
  const Int hidden = s.between(1, 5);
  const at::Tensor input = at::ones({s.between(1, 3), s.between(1, 4), width});
  Arguments arguments{{"embed_dim", width},
                      {"num_head", 2},
                      {"num_heads", 2},
                      {"use_gelu", false},
                      {"norm_first", s.one_in(2)},
                      {"eps", 1e-5},
                      {"need_weights", s.one_in(2)},
                      {"average_attn_weights", s.one_in(2)},
                      {"qkv_weight", at::ones({3 * width, width})},
                      {"qkv_bias", at::ones({3 * width})},
                      {"proj_weight", at::ones({width, width})},
                      {"ffn_weight_1", at::ones({hidden, width})},
                      {"ffn_bias_1", at::ones({hidden})},
                      {"ffn_weight_2", at::ones({width, hidden})}};
  for (const char* name : {"src", "query", "key", "value"}) arguments[name] = input;
  for (const char* name : {"proj_bias", "norm_weight_1", "norm_bias_1", "norm_weight_2", "norm_bias_2", "ffn_bias_2"})
    arguments[name] = at::ones({width});
  return arguments;
}

inline Arguments embedding_bag(Sampler& s) {
  const at::Tensor weight = s.tensor({5, s.between(2, 4)}, s.pick({at::kFloat, at::kFloat, at::kDouble}));
  const Int mode = s.named("per_sample") ? 0 : s.between(0, 2);
  const bool has_last = s.one_in(2);
  const at::Tensor indices = at::zeros({4}, at::kLong);
  Arguments arguments{{"weight", weight},
                      {"indices", indices},
                      {"offsets", at::arange(0, has_last ? 5 : 4, 2, at::kLong)},
                      {"mode", mode},
                      {"include_last_offset", has_last},
                      {"padding_idx", s.pick({-1, -1, 2})},
                      {"scale_grad_by_freq", false},
                      {"sparse", false},
                      {"num_weights", 5}};
  if (mode == 0 && s.one_in(2)) arguments["per_sample_weights"] = s.tensor({4}, weight.scalar_type());
  if (!s.named("backward")) return arguments;
  const auto results = run("_embedding_bag", arguments);
  arguments.insert(
      {{"grad", results[0]}, {"offset2bag", results[1]}, {"bag_size", results[2]}, {"maximum_indices", results[3]}});
  return arguments;
}

inline Arguments elementwise_loss(Sampler& s) {
  const at::Tensor self = s.tensor(s.sizes(), s.pick({at::kFloat, at::kDouble}));
  Arguments arguments{
      {"self", self}, {"target", s.like(self)}, {"reduction", s.between(0, 2)}, {"beta", 1.0}, {"delta", 1.0}};
  if (s.named("backward")) arguments["grad_output"] = s.like(run(s.forward_name(), arguments)[0]);
  return arguments;
}

inline Arguments margin_loss(Sampler& s) {
  const bool is_multilabel = s.named("multilabel");
  const Sizes batch = s.ints(s.between(0, 1), 1, 3);
  const Sizes sizes = batch + Sizes{s.between(1, 4)};
  Arguments arguments{{"self", s.tensor(sizes, at::kFloat)},
                      {"target", s.indices(is_multilabel ? sizes : batch)},
                      {"reduction", s.between(0, 2)},
                      {"p", 1},
                      {"margin", 1}};
  if (!s.named("backward")) return arguments;
  const auto results = run(is_multilabel ? "multilabel_margin_loss_forward" : "multi_margin_loss", arguments);
  arguments.insert({{"grad_output", results[0]}, {"is_target", results.back()}});
  return arguments;
}

inline Arguments ctc_loss(Sampler& s) {
  const Int batch = s.between(1, 3);
  Arguments arguments{{"log_probs", s.tensor({5, batch, 3}, at::kFloat, -1)},
                      {"targets", at::ones({batch, 2}, at::kLong)},
                      {"input_lengths", s.ints(batch, 4, 5)},
                      {"target_lengths", s.ints(batch, 1, 2)},
                      {"blank", 0}};
  const auto results = run("_ctc_loss", arguments);
  arguments.insert({{"grad", results[0]}, {"neg_log_likelihood", results[0]}, {"log_alpha", results[1]}});
  return arguments;
}

inline Arguments irregular_pooling(Sampler& s) {
  const Int rank = s.spatial_rank();
  const Sizes lead = s.ints(s.between(1, 2), 1, 3);
  const at::Tensor self = s.tensor(lead + s.ints(rank, 4, 6), at::kFloat);
  Arguments arguments{{"self", self},
                      {"output_size", s.ints(rank, 1, 2)},
                      {"kernel_size", s.ints(rank, 1, 2)},
                      {"stride", s.ints(rank, 1, 2)},
                      {"padding", s.ints(rank, 0, 0)},
                      {"indices", s.indices(self.sizes().vec())},
                      {"random_samples", at::zeros({lead.size() == 2 ? lead[0] : 1, lead.back(), rank})}};
  if (!s.named("backward")) return arguments;
  const auto results = run(s.forward_name(), arguments);
  arguments["indices"] = results[1];
  arguments["grad_output"] = s.like(results[0]);
  return arguments;
}

inline Arguments some_elements(Sampler& s) {
  const at::Tensor sampled =
      s.tensor(s.ints(s.named("embedding") ? 2 : s.between(1, 4), 1, 4), s.pick({at::kFloat, at::kDouble}));
  // Of an expanded tensor, some of these kernels only warn.
  const at::Tensor self = s.name().ends_with('_') ? sampled.clone() : sampled;
  const at::Tensor index = s.indices(s.sizes(0, s.named("fill") ? 1 : 2));
  return {{"self", self},
          {"grad_output", self},
          {"noise", at::empty_like(self, at::MemoryFormat::Contiguous)},
          {"training", s.one_in(2)},
          {"groups", s.between(1, 2)},
          {"dim", s.dim(self.dim())},
          {"index", index},
          {"indices", index},
          {"value", s.operand("value", {}, at::kFloat)},
          {"mask", s.operand("mask", self.sizes().vec(), at::kBool)},
          {"source", s.tensor(s.named("put") ? index.sizes().vec() : Sizes{300}, self.scalar_type())},
          {"sizes", Sizes{20, 20}},
          {"max_norm", 1.0},
          {"norm_type", 2.0}};
}

inline std::vector<Recipe> special_layer_recipes() {
  return {
      {"_int_mm _scaled_mm _weight_int8pack_mm _weight_int4pack_mm_for_cpu", low_precision_product},
      {"_grouped_mm", grouped_product},
      {"_trilinear addr", three_factors},
      {"mkldnn_rnn_layer mkldnn_rnn_layer_backward", lstm_layer},
      {"_native_multi_head_attention _transformer_encoder_layer_fwd", transformer_layer},
      {"_embedding_bag _embedding_bag_forward_only _embedding_bag_backward _embedding_bag_per_sample_weights_backward",
       embedding_bag},
      {"smooth_l1_loss smooth_l1_loss_backward huber_loss huber_loss_backward binary_cross_entropy "
       "binary_cross_entropy_backward",
       elementwise_loss},
      {"multi_margin_loss multi_margin_loss_backward multilabel_margin_loss_forward multilabel_margin_loss_backward",
       margin_loss},
      {"_ctc_loss _ctc_loss_backward", ctc_loss},
      {"max_unpool#d fractional_max_pool#d fractional_max_pool#d_backward", irregular_pooling},
      {"take put index_fill masked_scatter masked_scatter_backward embedding_renorm rrelu_with_noise channel_shuffle",
       some_elements},
  };
}

}  // namespace samples
