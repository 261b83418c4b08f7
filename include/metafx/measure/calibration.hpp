#pragma once

// The layers that a device is calibrated on, and the description that follows from the times of their kernels.

#include <algorithm>
#include <metafx/ir/any_graph.hpp>
#include <metafx/measure/fit.hpp>
#include <metafx/measure/kernel_timing.hpp>
#include <metafx/ops/activation.hpp>
#include <metafx/ops/attention.hpp>
#include <metafx/ops/binary.hpp>
#include <metafx/ops/convolution.hpp>
#include <metafx/ops/copy.hpp>
#include <metafx/ops/normalization.hpp>
#include <metafx/ops/pooling.hpp>
#include <metafx/ops/random.hpp>
#include <metafx/ops/reduction.hpp>
#include <metafx/ops/softmax.hpp>
#include <string>
#include <utility>
#include <vector>

namespace metafx {

/// A device's description, with how well it explains the kernels that it was fitted to.
struct Calibration {
  AnyDevice device{};
  /// The errors of the modelled times, as shares of the measured ones.
  Samples errors{};
};

namespace detail {

// A forward graph of unconnected layers. Its step has the kernels that the device really picks, in both directions.
class CalibrationLayers {
 public:
  explicit CalibrationLayers(const AnyDevice& device)
      : is_gpu_(device.kind == Device::CUDA),
        batch_(is_gpu_ ? 32 : 2),
        half_(is_gpu_ && device.compute_capability < 80 ? DType::Float16 : DType::BFloat16) {
    add_products();
    add_attention();
    add_convolutions();
    add_streams();
    graph_.output(std::move(results_));
  }

  AnyGraph take() && { return std::move(graph_); }

 private:
  Value input(const MetaTensor& tensor) { return graph_.placeholder(concat("input", graph_.size()), tensor); }

  // The product with another input gives the layer a dense gradient, as in a model.
  void add(AnyOp op, const std::vector<MetaTensor>& tensors) {
    std::vector<Operand> operands;
    operands.reserve(tensors.size());
    for (const MetaTensor& tensor : tensors) operands.emplace_back(input(tensor.with_grad()));
    const Value result = graph_.call(CallFunction{}, std::move(op), std::move(operands));
    const Value scale = input(empty_like(graph_.metadata(result)));
    results_.emplace_back(graph_.call(CallFunction{}, ops::Mul{}, {result, scale}));
  }

  void add_products() {
    const auto linear = [&](Int rows, Int inputs, Int outputs, DType dtype) {
      add(ops::Linear{}, {meta({rows, inputs}, dtype), meta({outputs, inputs}, dtype)});
    };
    const Int widest = is_gpu_ ? 4096 : 1024;
    for (const DType dtype : {DType::Float32, half_}) {
      linear(256 * batch_, widest, widest, dtype);
      linear(128 * batch_, 768, 3072, dtype);
      linear(1536 * batch_, 96, 384, dtype);
      linear(4, widest, widest, dtype);
      add(ops::Matmul{}, {meta({8 * batch_, 128, 64}, dtype), meta({8 * batch_, 64, 128}, dtype)});
    }
    linear(64, 512, 2048, DType::Float32);
    linear(1024 * batch_, 512, 512, DType::Float32);
    linear(32 * batch_, 512, 32'768, DType::Float32);
    linear(widest, widest, widest, DType::Float64);
  }

  // A GPU picks another kernel for each of dropout and float32.
  void add_attention() {
    for (const auto& [length, head] : {std::pair<Int, Int>(128, 64), {512, 128}, {1024, 64}}) {
      const MetaTensor heads = meta({batch_, 8, length, head}, is_gpu_ ? half_ : DType::Float32);
      add(ops::ScaledDotProductAttention{{}, 0, head == 128}, {heads, heads, heads});
      if (!is_gpu_) continue;
      add(ops::ScaledDotProductAttention{{}, 0.1}, {heads, heads, heads});
      add(ops::ScaledDotProductAttention{}, std::vector(3, cast(heads, DType::Float32)));
    }
  }

  void add_convolutions() {
    const auto convolve = [&](Int side, Int inputs, Int outputs, Int window, Int stride = 1, Int groups = 1) {
      add(ops::Conv2d{{}, {stride}, {window / 2}, {1}, groups},
          {meta({2 * batch_, inputs, side, side}), meta({outputs, inputs / groups, window, window})});
    };
    convolve(56, 64, 64, 3);
    convolve(28, 128, 256, 3, 2);
    convolve(14, 256, 256, 3);
    convolve(56, 64, 256, 1);
    convolve(14, 1024, 256, 1);
    convolve(28, 192, 192, 3, 1, 192);
    convolve(56, 96, 96, 3, 2, 96);
    convolve(28, 192, 192, 5, 1, 192);
    convolve(14, 384, 384, 7, 1, 384);
  }

  void add_streams() {
    for (const Int rows : {Int{1}, 128 * batch_, 1024 * batch_, 4608 * batch_}) add(ops::Relu{}, {meta({rows, 1024})});
    for (const Int width : {256, 2048}) {
      const MetaTensor rows = meta({256 * batch_, width});
      const MetaTensor row = meta({width});
      add(ops::Gelu{}, {rows});
      add(ops::Silu{}, {rows});
      add(ops::Mul{}, {rows, row});
      add(ops::Dropout{{}, 0.1}, {rows});
      add(ops::Softmax{}, {rows});
      add(ops::LayerNorm{{}, row.sizes}, {rows, row, row});
      add(ops::Contiguous{}, {ops::Transpose{{}, 0, 1}.infer(rows)});
      const MetaTensor images = meta({2 * batch_, width / 8, 28, 28});
      const MetaTensor channels = meta({width / 8});
      add(ops::BatchNorm{{}, true}, {images, channels, channels});
      add(ops::MaxPool2d{{}, {3}, {2}}, {images});
      add(ops::AvgPool2d{{}, {2}}, {images});
    }
    add(ops::Sort{}, {meta({8 * batch_, 8192})});
  }

  bool is_gpu_;
  Int batch_;
  DType half_;
  AnyGraph graph_;
  std::vector<Operand> results_;
};

// Each kernel with the spread of its medians in several benchmarks of the same graph.
inline Benchmark across_rounds(const std::vector<Benchmark>& rounds) {
  Benchmark all = rounds.front();
  for (std::size_t kernel = 0; kernel < all.kernels.size(); ++kernel) {
    std::vector<double> medians;
    for (const Benchmark& round : rounds) {
      const KernelTiming& timing = round.kernels[kernel];
      if (!timing.seconds) fail("the kernel ", timing.kernel.name(), " could not be timed: ", timing.skipped);
      medians.push_back(timing.seconds->median);
    }
    all.kernels[kernel].seconds = Samples::of(std::move(medians));
  }
  return all;
}

// For a device without a data sheet. Its rates are put a tenth above the best that a kernel reached.
inline void take_best_rates(AnyDevice& device, const Benchmark& measured) {
  constexpr double headroom = 1.1;
  // Smaller tensors could come from a cache.
  constexpr Int least_streamed = Int{8} << 20U;
  device.flops = {};
  device.bandwidth = 0;
  const auto raise = [](double& rate, std::optional<double> reached) {
    rate = std::max(rate, headroom * reached.value_or(0));
  };
  for (const KernelTiming& timing : measured.kernels) {
    if (timing.cost().value_or(Cost{}).bytes_moved >= least_streamed)
      raise(device.bandwidth, timing.bytes_per_second());
    const Int item = timing.kernel.operands.empty() ? 0 : itemsize(timing.kernel.operands[0].dtype);
    if (timing.kernel.op.is<ops::Convolution>())
      raise(device.kind == Device::CUDA && device.compute_capability >= 80 ? device.flops.tf32 : device.flops.float32,
            timing.flops_per_second());
    if (!timing.kernel.op.is<ops::Mm>()) continue;
    if (item == 2) raise(device.flops.float16, timing.flops_per_second());
    if (item == 4) raise(device.flops.float32, timing.flops_per_second());
    if (item == 8) raise(device.flops.float64, timing.flops_per_second());
  }
}

// `device` with its constants fitted to the kernels that were timed, and with their rates if it has no data sheet.
inline Calibration calibrated(AnyDevice device, const std::vector<Benchmark>& rounds) {
  const Benchmark measured = across_rounds(rounds);
  std::vector<TimedKernels> samples;
  for (const KernelTiming& timing : measured.kernels) {
    samples.push_back({{timing.kernel}, timing.seconds.value().median, Issuing::Beside});
    samples.back().kernels[0].calls = 1;
  }
  if (device.fitted_on.empty()) take_best_rates(device, measured);
  // A constant of zero would stay so.
  if (device.kind == Device::CPU && device.kernels.fresh_byte_seconds == 0) device.kernels.fresh_byte_seconds = 2e-10;
  std::vector<KernelMember> members;
  members.reserve(kernel_constants.size());
  for (const KernelConstant& constant : kernel_constants) members.push_back(constant.member);
  fit(device, samples, members);
  device.fitted_on = device.name;
  check_device(device);

  std::vector<double> errors;
  errors.reserve(samples.size());
  for (const TimedKernels& sample : samples) errors.push_back(std::abs(sample.error(device)));
  return {std::move(device), Samples::of(std::move(errors))};
}

}  // namespace detail
}  // namespace metafx
