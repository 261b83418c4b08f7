#pragma once

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <metafx/libtorch/aten/aten_call.hpp>
#include <metafx/libtorch/aten/gpu.hpp>
#include <metafx/measure/kernel_timing.hpp>
#include <metafx/support/units.hpp>
#include <optional>
#include <utility>
#include <vector>

namespace metafx {

/// How kernels are timed on their own.
struct BenchmarkOptions {
  /// Its kind is where they run, and its roofline what they are compared with.
  AnyDevice device{};
  /// The operands rotate through copies that together have this size, so that no call finds its own in a cache.
  Int rotation_bytes = Int{256} << 20U;
  /// A kernel that would need more is skipped.
  std::optional<Int> memory_bytes{};
  /// The time to spend on each kernel's samples. There are at least three, unless one call takes ten times as long.
  double seconds = 0.1;
  /// Called before each kernel, with its number and the count of all.
  std::function<void(std::size_t, std::size_t, const KernelCase&)> on_progress{};
};

/// One kernel, ready to run on random tensors: `BENCHMARK(kernel.name()) { return runner(); };`. Floats are from 0.5 to
/// 1.5, masks are half true, and integers are one in arithmetic and otherwise zero, which is a valid index.
class KernelRunner {
 public:
  explicit KernelRunner(const KernelCase& kernel, const BenchmarkOptions& options = {})
      : device_(detail::real_device(options.device.kind)),
        call_(prepared(kernel)),
        written_(kernel.op.effects().writes) {
    const std::size_t copies = copies_within(kernel, options);
    at::Generator generator = at::detail::createCPUGenerator(0);
    for (const MetaTensor& operand : kernel.operands)
      first_values_.push_back(random_storage(operand, valid_integer(kernel.op), generator));
    // Without writes, the first values can be one of the copies.
    for (std::size_t copy = 0; copy < copies; ++copy) {
      Operands& operands = rotation_.emplace_back();
      for (std::size_t place = 0; place < first_values_.size(); ++place) {
        const at::Tensor& values = first_values_[place];
        const MetaTensor& wanted = kernel.operands[place];
        const at::Tensor& storage = operands.storages.emplace_back(
            !values.defined() || (copy == 0 && !is_written(place)) ? values : values.clone());
        operands.boxed.push_back(
            storage.defined() ? storage.as_strided(detail::to_aten(wanted.sizes), detail::to_aten(wanted.strides))
                              : c10::IValue());
      }
    }
  }

  /// Runs the kernel on the next copy of its operands, and returns the results. On a GPU it only launches it.
  std::vector<c10::IValue> operator()() {
    std::vector<c10::IValue> results;
    call_.run(rotation_[calls_++ % rotation_.size()].boxed, device_, results);
    return results;
  }

  /// Gives operands that were written their first values again. Many calls of `mul_` would end in denormals, which are
  /// slow.
  void restore() {
    for (restored_ = std::max(restored_, calls_ - std::min(calls_, copies())); restored_ < calls_; ++restored_) {
      const std::vector<at::Tensor>& storages = rotation_[restored_ % copies()].storages;
      for (std::size_t place = 0; place < storages.size(); ++place) {
        if (storages[place].defined() && is_written(place)) storages[place].copy_(first_values_[place]);
      }
    }
  }

  /// How many copies of the operands there are.
  [[nodiscard]] std::size_t copies() const { return rotation_.size(); }

 private:
  struct Operands {
    std::vector<at::Tensor> storages;
    std::vector<c10::IValue> boxed;
  };

  static constexpr Int most_copies = 1024;

  static detail::PreparedCall prepared(const KernelCase& kernel) {
    std::vector<Operand> kinds;
    for (const MetaTensor& operand : kernel.operands) {
      kinds.push_back(operand.defined() ? Operand(Value{NodeId{0}}) : Operand());
      if (operand.number) kinds.back() = *operand.number;
    }
    return detail::prepare_call(kernel.op, kinds);
  }

  static Int bytes_of(MetaTensor tensor) {
    tensor.storage_offset = 0;
    return tensor.number ? 0 : tensor.extent_bytes();
  }

  [[nodiscard]] bool is_written(std::size_t place) const {
    return ((written_ >> std::min<std::size_t>(place, 31)) & 1U) != 0;
  }

  // The results count twice, for the scratch space that a kernel may take.
  [[nodiscard]] std::size_t copies_within(const KernelCase& kernel, const BenchmarkOptions& options) const {
    Int each = 1;
    Int besides = 0;
    for (std::size_t place = 0; place < kernel.operands.size(); ++place) {
      each = detail::checked_add(each, bytes_of(kernel.operands[place]));
      besides = detail::checked_add(besides, is_written(place) ? bytes_of(kernel.operands[place]) : 0);
    }
    for (const MetaTensor& result : kernel.results)
      besides = detail::checked_add(besides, detail::checked_mul(2, bytes_of(result)));
    const Int room = options.memory_bytes.value_or(INT64_MAX);
    require<Error>(each <= room - besides, "it needs ", format_bytes(Count(each) + besides), ", and there are ",
                   format_bytes(room));
    return detail::to_index(std::clamp<Int>(
        std::min(detail::ceil_div(options.rotation_bytes, each), (room - besides) / each), 1, most_copies));
  }

  // Zero is no divisor and no count. The targets of a loss are indices.
  static Int valid_integer(const AnyOp& op) {
    const bool is_arithmetic = op.work() == Work::Pointwise && !op.name().starts_with("nll_loss");
    return is_arithmetic || op.name() == "repeat_interleave" ? 1 : 0;
  }

  // Drawing billions of numbers would take longer than the kernel, so a few of them are repeated.
  [[nodiscard]] at::Tensor random_storage(const MetaTensor& wanted, Int integer, at::Generator& generator) const {
    if (!wanted.defined() || wanted.number) return {};
    const Int count = bytes_of(wanted) / itemsize(wanted.dtype);
    const at::TensorOptions placed = at::TensorOptions(device_).dtype(to_scalar_type(wanted.dtype));
    if (count == 0 || (wanted.dtype != DType::Bool && !is_inexact(wanted.dtype)))
      return at::full({count}, integer, placed);
    const Int length = std::min<Int>(count, 65'521);
    const at::Tensor drawn = at::rand({length}, generator, at::kFloat) + 0.5;
    const at::Tensor pattern = (wanted.dtype == DType::Bool ? drawn > 1 : drawn).to(placed);
    return pattern.repeat({detail::ceil_div(count, length)});
  }

  at::Device device_;
  detail::PreparedCall call_;
  std::uint32_t written_;
  std::vector<at::Tensor> first_values_;
  std::vector<Operands> rotation_;
  std::size_t calls_ = 0;
  std::size_t restored_ = 0;
};

namespace detail {

template <Clock C>
double seconds_per_call(KernelRunner& runner, std::size_t calls, C& clock) {
  runner.restore();
  const auto start = clock.mark();
  for (std::size_t call = 0; call < calls; ++call) runner();
  const double seconds = clock.seconds_between(start, clock.mark());
  clock.reset();
  return seconds / static_cast<double>(calls);
}

// The first call only warms up. A sample of a quick kernel is several calls, so that the clock's own cost is small.
template <Clock C>
Samples sample(KernelRunner& runner, double budget, C& clock) {
  constexpr double shortest_sample = 2e-4;
  constexpr std::size_t most_samples = 200;
  seconds_per_call(runner, 1, clock);
  const double first = seconds_per_call(runner, 1, clock);
  const auto calls = static_cast<std::size_t>(
      std::clamp(shortest_sample / std::max(first, 1e-9), 1.0, static_cast<double>(runner.copies())));
  std::vector<double> samples(calls == 1 ? 1 : 0, first);
  const std::size_t fewest = first > 10 * budget ? 1 : 3;
  for (double spent = first; samples.size() < fewest || (spent < budget && samples.size() < most_samples);) {
    spent += static_cast<double>(calls) * samples.emplace_back(seconds_per_call(runner, calls, clock));
  }
  return Samples::of(std::move(samples));
}

template <Clock C>
Benchmark time_kernels(const AnyGraph& graph, const BenchmarkOptions& options, C& clock) {
  require<Error>(C::device == options.device.kind, "a clock for ", C::device, " cannot time kernels on ",
                 options.device.kind);
  static_cast<void>(real_device(options.device.kind));
  Benchmark result{.device = options.device};
  const std::vector<KernelCase> cases = kernel_cases(graph);
  for (const KernelCase& kernel : cases) {
    if (options.on_progress) options.on_progress(result.kernels.size(), cases.size(), kernel);
    KernelTiming& timing = result.kernels.emplace_back(KernelTiming{kernel});
    try {
      KernelRunner runner(kernel, options);
      timing.seconds = sample(runner, options.seconds, clock);
    } catch (const std::exception& error) {
      std::string_view cause = error.what();
      timing.skipped = take_until(cause, "\n");
    }
  }
  return result;
}

}  // namespace detail

/// Times each distinct kernel of `graph` on its own, so there need be no room for the model. One that does not fit, or
/// fails, is skipped with the cause. For a GPU, capture the graph for one, and pass a `CudaEventClock<TorchStream>`.
template <Clock C = HostClock>
Benchmark benchmark(const AnyGraph& graph, const BenchmarkOptions& options = {}, C clock = {}) {
  return detail::time_kernels(graph, options, clock);
}

}  // namespace metafx
