#include <c10/util/ScopeExit.h>
#include <unistd.h>

#include <cstdio>
#include <iostream>
#include <metafx/libtorch/measure/benchmark.hpp>
#include <metafx/libtorch/measure/calibrate.hpp>
#include <metafx/libtorch/measure/tensor_gauge.hpp>
#include <metafx/report/benchmark_report.hpp>
#include <metafx/report/device_table.hpp>
#include <optional>
#include <span>
#include <vector>

#include "clocks.hpp"
#include "commands.hpp"
#include "machine.hpp"
#include "progress.hpp"

namespace metafx::cli {
namespace {

// Calls `measure` with the device's clock. A terminal shows which kernel is running.
auto with_progress(BenchmarkOptions& options, const auto& measure) {
  Progress progress(std::chrono::seconds(0));
  options.on_progress = [&](std::size_t done, std::size_t all, const KernelCase& kernel) {
    progress.show(detail::concat(done + 1, '/', all, ' ', kernel.name().substr(0, 60)));
  };
  const auto forget_progress = c10::make_scope_exit([&] { options.on_progress = nullptr; });
  return with_clock(options.device.kind, measure);
}

// A tenth is left to the rest of the process.
std::optional<Int> room_on(Device kind) {
  const at::Device device = detail::real_device(kind);
  const std::optional<Int> unused =
      device.is_cpu() ? available_memory()
                      : static_cast<Int>(at::getDeviceAllocator(device.type())->getMemoryInfo(device.index()).first);
  return unused ? std::optional(*unused / 10 * 9) : std::nullopt;
}

}  // namespace

void require_device(Device kind) { static_cast<void>(detail::real_device(kind)); }

void BenchCommand::operator()(const Subject& subject, std::ostream& out) const {
  const AnyDevice& device = subject.options().step.device;
  require_device(device.kind);
  BenchmarkOptions options{
      .device = device, .memory_bytes = memory_bytes ? memory_bytes : room_on(device.kind), .seconds = seconds};
  const Step step = subject.step();
  Benchmark result =
      with_progress(options, [&](auto clock) { return benchmark(step.joint, options, std::move(clock)); });
  result.name = subject.name();
  if (json) return write_json(result, out);
  out << result;
}

void DevicesCommand::operator()(std::ostream& out) const {
  const std::vector<AnyDevice>& devices = chosen.empty() ? shipped_devices() : chosen;
  if (json && devices.size() == 1) return write_json(devices.front(), out);
  if (json) return write_json(std::span(devices), out);
  print_devices(devices, out);
}

bool CalibrateCommand::operator()(std::ostream& out) const {
  require_device(kind);
  BenchmarkOptions options{.device = device_at_hand(kind), .memory_bytes = room_on(kind), .seconds = seconds};
  options.device.name = name.value_or(kind == Device::CPU ? "this-cpu" : options.device.name);
  const Calibration found = with_progress(options, [&](auto clock) { return calibrate(options, std::move(clock)); });
  const AnyDevice& device = found.device;
  FileWrites writes;
  writes.attempt(output, [&](const std::string& file) { save_device(device, file); });
  // A description that could not be saved is not lost.
  if (json || !writes.succeeded()) {
    write_json(device, out);
    return writes.succeeded();
  }
  print_devices({&device, 1}, out);
  out << "It explains the times of " << found.errors.count << " kernels with a median error of "
      << detail::fixed(100 * found.errors.median, 0) << "%.\n";
  return true;
}

}  // namespace metafx::cli
