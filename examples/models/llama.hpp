#pragma once

// Llama (Touvron et al., 2023): RMS norm, rotary positions, grouped-query attention and a gated MLP.

#include <torch/torch.h>

#include <cstdint>
#include <optional>

namespace models {

// The default is Llama-2-7B.
struct LlamaConfig {
  std::int64_t vocabulary = 32000;
  std::int64_t width = 4096;
  std::int64_t hidden = 11008;
  std::int64_t layers = 32;
  std::int64_t heads = 32;
  std::int64_t key_value_heads = 32;
  double rotary_base = 10000;

  [[nodiscard]] std::int64_t head_size() const { return width / heads; }
};

inline torch::nn::Linear projection(std::int64_t in, std::int64_t out) {
  return torch::nn::Linear(torch::nn::LinearOptions(in, out).bias(false));
}

// Turns each pair of features by an angle that grows with the position.
class Rotary {
 public:
  Rotary(const LlamaConfig& config, std::int64_t length, const torch::TensorOptions& options) {
    const auto exact = options.dtype(torch::kFloat32);
    const torch::Tensor frequencies =
        torch::pow(config.rotary_base, torch::arange(0, config.head_size(), 2, exact) / -config.head_size());
    const torch::Tensor angles = torch::outer(torch::arange(length, exact), frequencies).repeat({1, 2});
    cos_ = angles.cos().to(options);
    sin_ = angles.sin().to(options);
  }

  torch::Tensor operator()(const torch::Tensor& x) const {
    const auto halves = x.chunk(2, -1);
    return (x * cos_) + (torch::cat({-halves[1], halves[0]}, -1) * sin_);
  }

 private:
  torch::Tensor cos_;
  torch::Tensor sin_;
};

class RmsNormImpl : public torch::nn::Module {
 public:
  explicit RmsNormImpl(std::int64_t width) : weight_(register_parameter("weight", torch::ones({width}))) {}

  torch::Tensor forward(const torch::Tensor& x) {
    const torch::Tensor exact = x.to(torch::kFloat32);
    return weight_ * (exact * torch::rsqrt(exact.pow(2).mean(-1, /*keepdim=*/true) + 1e-5)).to(x.dtype());
  }

 private:
  torch::Tensor weight_;
};
TORCH_MODULE(RmsNorm);

class LlamaAttentionImpl : public torch::nn::Module {
 public:
  explicit LlamaAttentionImpl(const LlamaConfig& config)
      : head_size_(config.head_size()),
        query_(register_module("q_proj", projection(config.width, config.width))),
        key_(register_module("k_proj", projection(config.width, config.key_value_heads * head_size_))),
        value_(register_module("v_proj", projection(config.width, config.key_value_heads * head_size_))),
        output_(register_module("o_proj", projection(config.width, config.width))) {}

  torch::Tensor forward(const torch::Tensor& x, const Rotary& rotary) {
    const auto by_head = [&](const torch::Tensor& part) { return part.unflatten(2, {-1, head_size_}).transpose(1, 2); };
    const torch::Tensor query = rotary(by_head(query_(x)));
    const torch::Tensor key = rotary(by_head(key_(x)));
    const torch::Tensor mixed =
        torch::scaled_dot_product_attention(query, key, by_head(value_(x)), std::nullopt, 0,
                                            /*is_causal=*/true, std::nullopt, /*enable_gqa=*/true);
    return output_(mixed.transpose(1, 2).flatten(2));
  }

 private:
  std::int64_t head_size_;
  torch::nn::Linear query_;
  torch::nn::Linear key_;
  torch::nn::Linear value_;
  torch::nn::Linear output_;
};
TORCH_MODULE(LlamaAttention);

class LlamaMlpImpl : public torch::nn::Module {
 public:
  explicit LlamaMlpImpl(const LlamaConfig& config)
      : gate_(register_module("gate_proj", projection(config.width, config.hidden))),
        up_(register_module("up_proj", projection(config.width, config.hidden))),
        down_(register_module("down_proj", projection(config.hidden, config.width))) {}

  torch::Tensor forward(const torch::Tensor& x) {
    const torch::Tensor gate = torch::silu(gate_(x));
    return down_(gate * up_(x));
  }

 private:
  torch::nn::Linear gate_;
  torch::nn::Linear up_;
  torch::nn::Linear down_;
};
TORCH_MODULE(LlamaMlp);

class LlamaLayerImpl : public torch::nn::Module {
 public:
  explicit LlamaLayerImpl(const LlamaConfig& config)
      : attention_norm_(register_module("input_layernorm", RmsNorm(config.width))),
        attention_(register_module("self_attn", LlamaAttention(config))),
        mlp_norm_(register_module("post_attention_layernorm", RmsNorm(config.width))),
        mlp_(register_module("mlp", LlamaMlp(config))) {}

  torch::Tensor forward(torch::Tensor x, const Rotary& rotary) {
    x = x + attention_(attention_norm_(x), rotary);
    return x + mlp_(mlp_norm_(x));
  }

 private:
  RmsNorm attention_norm_;
  LlamaAttention attention_;
  RmsNorm mlp_norm_;
  LlamaMlp mlp_;
};
TORCH_MODULE(LlamaLayer);

class LlamaImpl : public torch::nn::Module {
 public:
  explicit LlamaImpl(const LlamaConfig& config = {})
      : config_(config),
        tokens_(register_module("embed_tokens", torch::nn::Embedding(config.vocabulary, config.width))),
        layers_(register_module("layers", torch::nn::ModuleList())),
        norm_(register_module("norm", RmsNorm(config.width))),
        head_(register_module("lm_head", projection(config.width, config.vocabulary))) {
    for (std::int64_t layer = 0; layer < config.layers; ++layer) layers_->push_back(LlamaLayer(config));
  }

  // Token ids [batch, length] to logits [batch, length, vocabulary].
  torch::Tensor forward(const torch::Tensor& ids) {
    TORCH_CHECK(ids.dim() == 2, "Llama takes rows of tokens, not ", ids.sizes());
    torch::Tensor x = tokens_(ids);
    const Rotary rotary(config_, ids.size(1), x.options());
    for (const auto& layer : *layers_) x = layer->as<LlamaLayer>()->forward(x, rotary);
    return head_(norm_(x));
  }

 private:
  LlamaConfig config_;
  torch::nn::Embedding tokens_;
  torch::nn::ModuleList layers_;
  RmsNorm norm_;
  torch::nn::Linear head_;
};
TORCH_MODULE(Llama);

}  // namespace models
