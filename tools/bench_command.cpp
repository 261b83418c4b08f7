#include <c10/util/ScopeExit.h>
#include <unistd.h>

#include <cstdio>
#include <iostream>
#include <metafx/libtorch/measure/benchmark.hpp>
#include <metafx/libtorch/measure/tensor_gauge.hpp>
#include <metafx/report/benchmark_report.hpp>
#include <optional>

#include "clocks.hpp"
#include "commands.hpp"
#include "machine.hpp"
#include "terminal.hpp"

namespace metafx::cli {
namespace {

constexpr auto clear_line = "\r\x1b[K";

void show_progress(std::size_t done, std::size_t all, const KernelCase& kernel) {
  std::cerr << clear_line << done + 1 << '/' << all << ' ' << detail::printable(kernel.name().substr(0, 60))
            << std::flush;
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
  Benchmark result;
  {
    if (is_terminal(STDERR_FILENO)) options.on_progress = &show_progress;
    const auto erase_progress = c10::make_scope_exit([&] { std::cerr << (options.on_progress ? clear_line : ""); });
    result = with_clock(device.kind, [&](auto clock) { return benchmark(step.joint, options, std::move(clock)); });
  }
  result.name = subject.name();
  if (json) return write_json(result, out);
  out << result;
}

}  // namespace metafx::cli
