#pragma once

// A decoder written for proxies. It needs no LibTorch, and can be traced at compile time.

#include <metafx/trace/trace.hpp>
#include <string_view>

namespace models {

struct Transformer {
  using Int = metafx::Int;
  using Proxy = metafx::Proxy;
  using Tracer = metafx::ProxyTracer;

  Int vocabulary;
  Int width;
  Int heads;
  unsigned layers;

  constexpr Proxy operator()(Tracer& t, Proxy ids) const {
    const Proxy table = t.parameter("embedding", {vocabulary, width});
    Proxy x = embedding(table, ids);
    for (unsigned i = 0; i < layers; ++i) x = t.module("layers", i, [&] { return layer(t, x); });
    return linear(norm(t, "norm", x), table);
  }

  constexpr Proxy layer(Tracer& t, Proxy x) const {
    x = x + dense(t, "out", attention(dense(t, "qkv", norm(t, "norm1", x), 3 * width)), width);
    return x + dense(t, "down", gelu(dense(t, "up", norm(t, "norm2", x), 4 * width)), width);
  }

  [[nodiscard]] constexpr Proxy attention(Proxy qkv) const {
    const Proxy parts = qkv.view({qkv.size(0), qkv.size(1), 3, heads, -1}).permute({2, 0, 3, 1, 4});
    const Proxy query = parts.select(0, 0);
    const Proxy key = parts.select(0, 1);
    return scaled_dot_product_attention(query, key, parts.select(0, 2), {}, 0, true).transpose(1, 2).flatten(2);
  }

  static constexpr Proxy dense(Tracer& t, std::string_view name, Proxy x, Int features) {
    return t.module(name, [&] {
      const Proxy weight = t.parameter("weight", {features, x.size(-1)});
      return linear(x, weight, t.parameter("bias", {features}));
    });
  }

  constexpr Proxy norm(Tracer& t, std::string_view name, Proxy x) const {
    return t.module(name, [&] {
      const Proxy weight = t.parameter("weight", {width});
      return layer_norm(x, {width}, weight, t.parameter("bias", {width}));
    });
  }
};

}  // namespace models
