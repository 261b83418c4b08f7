#include <c10/util/ScopeExit.h>

#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <map>
#include <metafx/libtorch.hpp>
#include <metafx/libtorch/measure/training_loop.hpp>
#include <models/gpt2.hpp>
#include <models/llama.hpp>
#include <models/resnet.hpp>
#include <string>

#include "checks.hpp"
#include "libtorch/real_step.hpp"

namespace metafx {
namespace {

models::Gpt2 little_gpt2() {
  return models::Gpt2(models::Gpt2Config{.vocabulary = 200, .context = 32, .width = 32, .layers = 2, .heads = 2});
}

TEST_CASE("the whole step has the peak of a real one, with torch::optim") {
  using enum Optimizer;
  const std::vector<StepOptions> steps{{.optimizer = Sgd},
                                       {.optimizer = Momentum},
                                       {.optimizer = Adam},
                                       {.loss = Loss::CrossEntropy, .optimizer = AdamW},
                                       {.keep_outputs = true},
                                       {.accumulation = 3, .optimizer = AdamW},
                                       {.autocast = DType::BFloat16, .loss = Loss::CrossEntropy},
                                       {.inference = true, .autocast = DType::Float16}};
  // With one token the peak is the optimizer's, and with many it is backward's.
  for (const Int length : {1, 24}) {
    const at::Tensor ids = at::randint(200, {3, length}, at::kLong);
    const models::LlamaConfig untied{
        .vocabulary = 200, .width = 32, .hidden = 48, .layers = 2, .heads = 4, .key_value_heads = 2};
    GraphModule module = length == 1 ? symbolic_trace(models::Llama(untied), ids) : symbolic_trace(little_gpt2(), ids);
    for (const StepOptions& options : steps) {
      CAPTURE(length, detail::step_settings(options));
      const Profile predicted = profile(module, options);
      // What differs is the plain numbers that LibTorch wraps in tensors.
      CHECK_THAT(static_cast<double>(run_step(module, {ids}, options).peak_bytes),
                 Catch::Matchers::WithinAbs(static_cast<double>(predicted.memory.peak_bytes), 128));
      if (length == 1 && options.optimizer == Adam) CHECK(predicted.memory.peak_phase == Phase::Optimizer);
    }
  }
}

TEST_CASE("the optimizer's kernels are those of torch::optim") {
  torch::nn::Linear layer(4, 3);
  for (const Optimizer kind : {Optimizer::Sgd, Optimizer::Momentum, Optimizer::Adam, Optimizer::AdamW}) {
    const auto optimizer = detail::make_optimizer(layer->parameters(), kind);
    layer(at::ones({2, 4})).sum().backward();
    optimizer->step();
    std::vector<std::string> real = testing::measure([&] { optimizer->step(); }).kernels;
    std::erase(real, "detach");
    std::vector<std::string> predicted;
    for (const Step step = capture_step(layer, {.optimizer = kind}, meta({2, 4}));
         const auto kernel : step.joint.nodes()) {
      if (kernel.phase() == Phase::Optimizer) predicted.push_back(kernel.op().name());
    }
    CHECK(predicted == real);
  }
}

TEST_CASE("state is only for parameters that get a gradient, and the model is left as it was") {
  torch::nn::Sequential model(torch::nn::Linear(4, 8), torch::nn::Linear(8, 2));
  for (const at::Tensor& frozen : model[0]->parameters()) frozen.set_requires_grad(false);
  const Profile result = profile(model, {.accumulation = 2, .optimizer = Optimizer::Adam}, meta({100, 4}));
  CHECK(result.memory.at_peak.optimizer_state == 2 * 4 * 18);
  CHECK(result.memory.at_peak.gradients == 4 * 18);
  CHECK(result.time.total == (2 * (result.time.forward + result.time.backward)) + result.time.optimizer);
  CHECK_FALSE(model->parameters().back().grad().defined());
  CHECK_THROWS_WITH(profile(model, {.inference = true, .optimizer = Optimizer::Sgd}, meta({1, 4})),
                    says("inference has no"));
  CHECK_THROWS_WITH(profile(model, {.autocast = DType::Int8}, meta({1, 4})), says("not int8"));
  CHECK_FALSE(at::autocast::is_autocast_enabled(at::kCPU));
}

TEST_CASE("a trace follows the default dtype") {
  const auto restore = c10::make_scope_exit([usual = c10::get_default_dtype()] { c10::set_default_dtype(usual); });
  c10::set_default_dtype(c10::scalarTypeToTypeMeta(at::kDouble));
  const auto function = [](const at::Tensor& x) {
    return std::vector{at::ones({2}), x / (x + 1), at::arange(2), at::ones({2}, at::kFloat), x.to(at::kFloat)};
  };
  const at::Tensor x = at::ones({2}, at::kLong);
  CHECK(std::ranges::equal(profile(function, x).outputs, function(x), {}, &MetaTensor::dtype,
                           [](const at::Tensor& real) { return to_dtype(real.scalar_type()); }));
}

TEST_CASE("under autocast a file's assertions are skipped, and its outputs have the lower precision") {
  const ExportedProgram program = load_program(METAFX_SOURCE_DIR "/tests/fixtures/decoder.pt2");
  Graph graph = import_graph(program);
  const Value logits = graph.results()[0].value().value();
  graph.call_function(ops::AssertTensorMetadata{.dtype = DType::Float32}, {logits});
  const Profile mixed = profile(graph, {.autocast = DType::BFloat16});
  CHECK(mixed.outputs[0].dtype == DType::BFloat16);
  CHECK(mixed.flops == profile(graph).flops);
}

template <class... Args>
std::map<std::string, int> kernels_on_a_gpu(StepOptions options, Args&&... model_and_inputs) {
  options.device = H100{};
  std::map<std::string, int> counts;
  const auto capture = [&](auto&& model, auto&&... inputs) { return capture_step(model, options, inputs...); };
  for (const Step step = capture(std::forward<Args>(model_and_inputs)...); const auto kernel : step.joint.nodes()) {
    CHECK_FALSE(kernel.template is<Opaque>());
    ++counts[kernel.op().name()];
  }
  return counts;
}

MetaTensor trainable(const Dims& sizes, DType dtype = DType::Float32) {
  MetaTensor tensor = meta(sizes, dtype);
  tensor.requires_grad = true;
  return tensor;
}

TEST_CASE("a GPU runs fused attention, fused dropout and cuDNN's batch norm") {
  const MetaTensor ids = meta({3, 20}, DType::Int64);
  auto kernels = kernels_on_a_gpu({}, little_gpt2(), ids);
  CHECK(kernels["_scaled_dot_product_efficient_attention_backward"] == 2);
  CHECK((kernels["native_dropout"] == 5 && kernels["bernoulli_"] == 0));
  kernels = kernels_on_a_gpu({.autocast = DType::BFloat16}, little_gpt2(), ids);
  // Later releases keep cuDNN from a dropout of 0.1.
  const bool takes_cudnn = detail::libtorch_is_before(2, 12);
  CHECK(kernels[takes_cudnn ? ops::CudnnAttentionBackward::name : ops::FlashAttentionBackward::name] == 2);
  CHECK(profile(little_gpt2(), {.device = H100{}}, ids).flops == profile(little_gpt2(), ids).flops);

  const models::ResNet resnet(models::ResNetConfig{.blocks_per_stage = {1}, .width = 4, .classes = 10});
  CHECK(kernels_on_a_gpu({.autocast = DType::Float16}, resnet, meta({2, 3, 16, 16}))["cudnn_batch_norm_backward"] == 5);
  CHECK(kernels_on_a_gpu({.autocast = DType::BFloat16}, resnet, meta({2, 3, 16, 16}))["native_batch_norm_backward"] ==
        5);
}

TEST_CASE("a GPU's kernels save what their derivatives name") {
  const auto saved = [](const auto& function, const StepOptions& options, const auto&... inputs) {
    return profile(function, options, inputs...).memory.saved_bytes;
  };
  const StepOptions gpu{.device = A100{}};
  const MetaTensor rows = trainable({10, 16}, DType::BFloat16);
  CHECK(saved([](const at::Tensor& x) { return at::dropout(x, 0.5, true); }, gpu, rows) == 160);
  CHECK(saved([](const at::Tensor& x) { return at::layer_norm(x, {16}); }, gpu, rows) == 2 * 10 * 4);

  const auto rms_norm = [](const at::Tensor& x) { return at::rms_norm(x, {16}); };
  CHECK(saved(rms_norm, gpu, rows) == 10 * 4);
  CHECK(saved(rms_norm, {}, rows) >= 160 * 4);

  const auto attend = [](const at::Tensor& x) { return at::scaled_dot_product_attention(x, x, x); };
  const auto attend_masked = [](const at::Tensor& x, const at::Tensor& mask) {
    return at::scaled_dot_product_attention(x, x, x, mask);
  };
  // The result, the log-sum-exp and the random state; then also three operands padded to 16.
  CHECK(saved(attend, gpu, trainable({1, 2, 10, 16}, DType::Float16)) == (320 * 2) + (20 * 4) + 24);
  CHECK(saved(attend, gpu, trainable({1, 2, 10, 12}, DType::Float16)) == (4 * 320 * 2) + (20 * 4) + 24);
  // The log-sum-exp has rows of 32, and the mask rows of 16.
  CHECK(saved(attend_masked, gpu, trainable({1, 2, 10, 16}), meta({10, 10}, DType::Bool)) ==
        (320 * 4) + (64 * 4) + 16 + (160 * 4));
}

TEST_CASE("autocast on a GPU has its own lists") {
  const auto dtypes = [](const AnyDevice& device) {
    const auto function = [](const at::Tensor& x) {
      const at::Tensor product = x.mm(x);
      return std::vector{
          product, product.softmax(1), product.exp(), product.sum(), at::addcmul(product, x, product), product.relu()};
    };
    std::vector<DType> found;
    for (const MetaTensor& output :
         profile(function, {.device = device, .autocast = DType::Float16}, meta({4, 4})).outputs)
      found.push_back(output.dtype);
    return found;
  };
  using enum DType;
  CHECK(dtypes(H100{}) == std::vector{Float16, Float32, Float32, Float32, Float32, Float16});
  CHECK(dtypes(Cpu{}) == std::vector{Float16, Float16, Float16, Float16, Float32, Float16});
}

TEST_CASE("an H100 takes grouped heads with a mask in cuDNN, whose result is laid out like the query") {
  const auto attend = [](const at::Tensor& query, const at::Tensor& key, const at::Tensor& mask) {
    return at::scaled_dot_product_attention(query.transpose(1, 2), key, key, mask, 0, false, std::nullopt, true);
  };
  const auto on = [&](const AnyDevice& device) {
    return profile(attend, {.device = device, .loss = Loss::Sum}, trainable({1, 1001, 8, 64}, DType::BFloat16),
                   trainable({1, 2, 1001, 64}, DType::BFloat16), meta({1001, 1001}, DType::Bool));
  };
  // The result, the log-sum-exp, the random state, and the mask without padding.
  CHECK(on(H100{}).memory.saved_bytes == (8 * 1001 * ((64 * 2) + 4)) + 16 + (1001 * 1001 * 2));
  CHECK(on(H100{}).outputs[0].strides == Dims{1001 * 512, 64, 512, 1});
  CHECK(on(H100{}).flops == on(Cpu{}).flops);
  CHECK(on(A100{}).memory.saved_bytes > 8 * 1001 * 1001 * 4);
}

TEST_CASE("a GPU runs a whole recurrent layer in cuDNN, with the FLOPs of its products") {
  namespace nn = torch::nn;
  const MetaTensor x = trainable({6, 5, 8});
  const nn::LSTM lstm(nn::LSTMOptions(8, 16).num_layers(2).bidirectional(true).batch_first(true).proj_size(4));
  const nn::GRU gru(8, 16);
  CHECK(kernels_on_a_gpu({}, lstm, x)["_cudnn_rnn_backward"] == 1);
  CHECK(kernels_on_a_gpu({}, nn::RNN(8, 16), x)["_cudnn_rnn"] == 1);
  for (const auto& [gpu, cpu] : {std::pair(profile(lstm, {.device = H100{}}, x), profile(lstm, x)),
                                 std::pair(profile(gru, {.device = H100{}}, x), profile(gru, x))}) {
    CHECK(gpu.flops.forward == cpu.flops.forward);
    CHECK(gpu.flops.backward == gpu.flops.forward * 2);
    CHECK(std::ranges::equal(gpu.outputs, cpu.outputs, {}, &MetaTensor::sizes, &MetaTensor::sizes));
    CHECK(gpu.uncounted_ops.empty());
  }
  CHECK(profile(gru, {.device = H100{}, .autocast = DType::BFloat16}, x).outputs[0].dtype == DType::Float16);
}

TEST_CASE("a GPU refuses BCELoss under autocast, widens a norm without a copy, and has no float64 channels last") {
  const StepOptions mixed{.device = A100{}, .autocast = DType::Float16, .loss = Loss::Sum};
  const auto bce = [](const at::Tensor& x) { return at::binary_cross_entropy(x.sigmoid(), x.detach()); };
  CHECK_THROWS_WITH(profile(bce, mixed, trainable({4, 4})), says("BCEWithLogitsLoss"));

  const auto norm = [](const at::Tensor& x) { return at::norm(x, 2, {1}) + at::norm(x); };
  const Profile widened = profile(norm, mixed, trainable({100, 100}, DType::Float16));
  CHECK(widened.outputs[0].dtype == DType::Float32);
  CHECK(widened.memory.saved_bytes < 1000);

  const auto format_of = [](DType dtype) {
    const auto convolve = [](const at::Tensor& x, const at::Tensor& weight) { return at::conv2d(x, weight); };
    return profile(convolve, {.inference = true, .device = A100{}},
                   meta({2, 4, 8, 8}, dtype, MemoryFormat::ChannelsLast), meta({4, 4, 3, 3}, dtype))
        .outputs[0]
        .suggest_memory_format();
  };
  CHECK(format_of(DType::Float32) == MemoryFormat::ChannelsLast);
  CHECK(format_of(DType::Float64) == MemoryFormat::Contiguous);
}

TEST_CASE("a GPU has a cuBLAS workspace for each direction") {
  const auto memory = [](const StepOptions& options) {
    return profile(torch::nn::Linear(8, 8), options, meta({8, 8})).memory;
  };
  CHECK(memory({.device = H100{}}).cuda.value().workspace_bytes == Int{64} << 20U);
  CHECK(memory({.inference = true, .device = A100{}}).cuda.value().allocated_bytes == 8'519'680 + (4 * 512));
  CHECK(memory({.device = H100{}}).fits == true);
  CHECK_FALSE(memory({}).cuda.has_value());
}

}  // namespace
}  // namespace metafx
