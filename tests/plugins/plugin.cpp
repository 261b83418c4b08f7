// A shared library with a copy of metafx of its own. It is built twice.

#include <ATen/ATen.h>

#include <metafx/libtorch/dataless/no_data_guard.hpp>
#include <metafx/libtorch/profile.hpp>

extern "C" {

// A weight of `size` by `size` without data. It is never freed.
[[gnu::visibility("default")]] const at::Tensor* plugin_weight(std::int64_t size) {
  const metafx::NoDataGuard guard;
  return new at::Tensor(at::ones({size, size}).requires_grad_());
}

using PluginLayer = void(at::Tensor* x, const at::Tensor* weight);

[[gnu::visibility("default")]] void plugin_layer(at::Tensor* x, const at::Tensor* weight) {
  const metafx::ModuleScope scope("layer");
  *x = metafx::checkpoint([weight](const at::Tensor& y) { return y.mm(*weight).tanh(); }, *x);
}

// The FLOPs, recomputed ones included, of the module "layer" on three rows. Its code may be another library's.
[[gnu::visibility("default")]] double plugin_flops(PluginLayer* layer, const at::Tensor* weight) {
  const auto model = [&](at::Tensor x) {
    layer(&x, weight);
    return x;
  };
  const metafx::ModuleProfile module = metafx::profile(model, metafx::meta({3, weight->size(0)})).modules.at(1);
  return static_cast<double>(module.flops.total() + module.recompute_flops);
}
}
