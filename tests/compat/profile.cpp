// LibTorch's models: profiles, traces, plans and measurements.

#include <torch/torch.h>

#include <functional>
#include <metafx/libtorch.hpp>

#include "expect.hpp"

namespace compat::modules {
namespace {

namespace nn = torch::nn;

constexpr metafx::Int product = 2 * 256 * 16 * 16;

nn::Sequential blocks() {
  nn::Sequential model;
  for (int i = 0; i < 4; ++i) model->extend(*nn::Sequential(nn::Linear(16, 16), nn::GELU()));
  return model;
}

void profiles() {
  const metafx::MetaTensor x = metafx::meta({256, 16});
  const metafx::Profile profile = metafx::profile(blocks(), x);
  expect(profile.flops.forward == 4 * product && profile.flops.backward == 7 * product, "profile");
  expect(profile.parameters == 4 * 17 * 16 && profile.memory.saved_bytes == 7 * x.nbytes(), "its memory");
  expect(profile.uncounted_ops.empty() && !profile.upper_bound, "its caveats");
  const metafx::StepOptions options{.device = metafx::H100{}, .optimizer = metafx::Optimizer::AdamW};
  expect(metafx::summarize(metafx::capture_step(blocks(), options, x)).memory.fits == true, "StepOptions");
  expect(metafx::profile(metafx::without_data<nn::Linear>(16, 16), {.inference = true}, x).flops.total() == product,
         "without_data");
  expect(metafx::total_cost(metafx::meta_trace(blocks(), x)).flops == 11 * product, "meta_trace");

  const char* const file = METAFX_SOURCE_DIR "/tests/fixtures/cnn.pt2";
  const metafx::ExportedProgram program = metafx::load_program(file);
  expect(metafx::profile(program, {.batch = 6}).flops.forward ==
             metafx::profile(metafx::import_graph(program, {.batch = 3})).flops.forward * 2,
         "load_program");
  expect(metafx::load_module(file, {.seed = 0}).has_graph(), "load_module");
}

void traces() {
  nn::Sequential model = blocks();
  const torch::Tensor x = torch::randn({256, 16});
  auto gm = metafx::symbolic_trace(model, {.bias_addition_split = true}, metafx::meta_arg("x", {256, 16}).dynamic({0}));
  expect(gm.apply_pass(metafx::fuse_bias) && gm(x).allclose(model->forward(x), 1e-4, 1e-5), "symbolic_trace");
  expect(has(gm.code(), "forward("), "GraphModule::code");
  const metafx::MetaInfo info = metafx::MetaInfoProp(gm).run(x);
  metafx::Count flops = 0;
  for (const auto& node : gm.graph().nodes()) flops += info[node].fwd_flop;
  expect(flops == 4 * product, "MetaInfoProp");
  expect(metafx::checkpoint([&](const torch::Tensor& y) { return model->forward(y); }, x).equal(model->forward(x)),
         "checkpoint");
}

void plans_and_measures() {
  const torch::Tensor x = torch::randn({256, 16});
  auto gm = metafx::symbolic_trace(blocks(), x);
  const metafx::Int peak = metafx::profile(gm).memory.peak_bytes;
  const metafx::Plan plan = metafx::make_plan(gm, peak / 10 * 9);
  expect(plan.peak_bytes <= plan.budget_bytes && plan.unplanned_peak_bytes == peak, "make_plan");
  expect(throws<metafx::BudgetError>([&] { return metafx::make_plan(gm, 1, {}, metafx::Chen{}); }), "BudgetError");
  const auto page = [&](auto& out) {
    metafx::write_html(plan, metafx::capture_step(gm.graph(), plan.options), metafx::capture_step(gm.graph(), plan),
                       out);
  };
  expect(has(written(page), "With the plan"), "a plan's page");
  gm.apply_plan(plan);
  expect(metafx::run_step(gm, {x}).peak_bytes < peak, "run_step");

  metafx::HostTimer timer;
  metafx::TensorMemory memory;
  const metafx::KernelStep step(gm, {x});
  step.run(memory, timer);
  expect(!timer.take().empty() && !memory.take().empty(), "observers");
  const metafx::Benchmark timed = metafx::benchmark(step.joint(), {.rotation_bytes = 1, .seconds = 0});
  expect(timed.kernels.size() == metafx::kernel_cases(step.joint()).size(), "benchmark");
}

}  // namespace
}  // namespace compat::modules

int main() {
  using namespace compat::modules;
  return compat::run(profiles, traces, plans_and_measures);
}
