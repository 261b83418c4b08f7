// Stored graphs, steps, plans and devices, and their reports, without LibTorch.

#include <filesystem>
#include <metafx/io.hpp>

#include "expect.hpp"

namespace compat::files {
namespace {

using namespace metafx;

std::filesystem::path fixture(const char* name) {
  return std::filesystem::path(METAFX_SOURCE_DIR) / "tests/fixtures" / name;
}

void reports() {
  const Step step = load_step(fixture("step_v1.json"));
  const Profile profile = summarize(step);
  expect(profile.flops.total() + profile.recompute_flops == total_cost(step.joint).flops && profile.flops.backward > 0,
         "summarize");
  expect(profile.modules.front().saved_bytes == profile.memory.saved_bytes, "Profile::modules");
  expect(has(written([&](auto& out) { print_profile(profile, out, {.by = GroupBy::Op, .depth = 1}); }),
             format_bytes(profile.memory.peak_bytes)),
         "print_profile");
  expect(has(written([&](auto& out) { write_json(profile, out); }), "\"peak_bytes\""), "write_json");
  expect(written([&](auto& out) { write_csv(profile, out, GroupBy::Op); }).starts_with("op,calls,parameters,"),
         "write_csv");
  expect(has(written([&](auto& out) { write_html(step, out, "my model"); }), "my model"), "write_html");
}

// It writes into the working folder.
void stores() {
  save_graph(load_graph(fixture("graph_v1.json")), "graph.json");
  expect(fingerprint(load_graph("graph.json")) == fingerprint(load_graph(fixture("graph_v1.json"))), "save_graph");
  const Step step = load_step(fixture("step_v1.json"));
  save_step(step, "step.json");
  expect(fingerprint(load_step("step.json").joint) == fingerprint(step.joint), "save_step");
  save_html(step, "report.html");
  save_csv(summarize(step), "table.csv");
  expect(std::filesystem::file_size("report.html") > std::filesystem::file_size("table.csv"), "save_html and save_csv");
  save_plan(load_plan(fixture("plan_v1.json")), "plan.json");
  expect(load_plan("plan.json").peak_bytes <= load_plan("plan.json").budget_bytes, "save_plan");
  expect(throws<Error>([] { return parse_plan("{}"); }), "parse_plan");
}

void devices() {
  expect(load_device(fixture("device.json")).kind == Device::CUDA, "load_device");
  expect(device_named("h100") == AnyDevice(H100{}), "device_named");
  expect(parse_bytes("2GiB") == Int{2} << 30, "parse_bytes");
  expect(largest_batch([](Int batch) { return batch <= 37; }) == 37, "largest_batch");
}

}  // namespace
}  // namespace compat::files

int main() {
  using namespace compat::files;
  return compat::run(reports, stores, devices);
}
