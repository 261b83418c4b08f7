#pragma once

// GPT-2 (Radford et al., 2019), with its output layer tied to the token embedding.

#include <torch/torch.h>

#include <cstdint>
#include <optional>

namespace models {

// The default is the model of 124 million parameters.
struct Gpt2Config {
  std::int64_t vocabulary = 50257;
  std::int64_t context = 1024;
  std::int64_t width = 768;
  std::int64_t layers = 12;
  std::int64_t heads = 12;
  double dropout = 0.1;
};

class Gpt2AttentionImpl : public torch::nn::Module {
 public:
  explicit Gpt2AttentionImpl(const Gpt2Config& config)
      : config_(config),
        qkv_(register_module("c_attn", torch::nn::Linear(config.width, 3 * config.width))),
        projection_(register_module("c_proj", torch::nn::Linear(config.width, config.width))) {}

  torch::Tensor forward(const torch::Tensor& x) {
    const auto by_head = [&](const torch::Tensor& part) {
      return part.unflatten(2, {config_.heads, -1}).transpose(1, 2);
    };
    const auto qkv = qkv_(x).split(config_.width, 2);
    const torch::Tensor mixed =
        torch::scaled_dot_product_attention(by_head(qkv[0]), by_head(qkv[1]), by_head(qkv[2]), std::nullopt,
                                            is_training() ? config_.dropout : 0, /*is_causal=*/true);
    return torch::dropout(projection_(mixed.transpose(1, 2).flatten(2)), config_.dropout, is_training());
  }

 private:
  Gpt2Config config_;
  torch::nn::Linear qkv_;
  torch::nn::Linear projection_;
};
TORCH_MODULE(Gpt2Attention);

class Gpt2MlpImpl : public torch::nn::Module {
 public:
  explicit Gpt2MlpImpl(const Gpt2Config& config)
      : dropout_(config.dropout),
        up_(register_module("c_fc", torch::nn::Linear(config.width, 4 * config.width))),
        down_(register_module("c_proj", torch::nn::Linear(4 * config.width, config.width))) {}

  torch::Tensor forward(const torch::Tensor& x) {
    return torch::dropout(down_(torch::gelu(up_(x), "tanh")), dropout_, is_training());
  }

 private:
  double dropout_;
  torch::nn::Linear up_;
  torch::nn::Linear down_;
};
TORCH_MODULE(Gpt2Mlp);

class Gpt2BlockImpl : public torch::nn::Module {
 public:
  explicit Gpt2BlockImpl(const Gpt2Config& config)
      : attention_norm_(register_module("ln_1", torch::nn::LayerNorm(torch::nn::LayerNormOptions({config.width})))),
        attention_(register_module("attn", Gpt2Attention(config))),
        mlp_norm_(register_module("ln_2", torch::nn::LayerNorm(torch::nn::LayerNormOptions({config.width})))),
        mlp_(register_module("mlp", Gpt2Mlp(config))) {}

  torch::Tensor forward(torch::Tensor x) {
    x = x + attention_(attention_norm_(x));
    return x + mlp_(mlp_norm_(x));
  }

 private:
  torch::nn::LayerNorm attention_norm_;
  Gpt2Attention attention_;
  torch::nn::LayerNorm mlp_norm_;
  Gpt2Mlp mlp_;
};
TORCH_MODULE(Gpt2Block);

class Gpt2Impl : public torch::nn::Module {
 public:
  explicit Gpt2Impl(const Gpt2Config& config = {})
      : config_(config),
        tokens_(register_module("wte", torch::nn::Embedding(config.vocabulary, config.width))),
        positions_(register_module("wpe", torch::nn::Embedding(config.context, config.width))),
        blocks_(register_module("h", torch::nn::Sequential())),
        norm_(register_module("ln_f", torch::nn::LayerNorm(torch::nn::LayerNormOptions({config.width})))) {
    for (std::int64_t layer = 0; layer < config.layers; ++layer) blocks_->push_back(Gpt2Block(config));
  }

  // Token ids [batch, length] to logits [batch, length, vocabulary].
  torch::Tensor forward(const torch::Tensor& ids) {
    TORCH_CHECK(ids.dim() == 2 && ids.size(1) <= config_.context, "GPT-2 takes rows of at most ", config_.context,
                " tokens, not ", ids.sizes());
    torch::Tensor x = tokens_(ids);
    x = x + positions_(torch::arange(ids.size(1), ids.options()));
    x = blocks_->forward(torch::dropout(x, config_.dropout, is_training()));
    return torch::linear(norm_(x), tokens_->weight);
  }

 private:
  Gpt2Config config_;
  torch::nn::Embedding tokens_;
  torch::nn::Embedding positions_;
  torch::nn::Sequential blocks_;
  torch::nn::LayerNorm norm_;
};
TORCH_MODULE(Gpt2);

}  // namespace models
