#include <metafx/io.hpp>
#include <sstream>
#include <string>

#include "checks.hpp"

namespace metafx {
namespace {

std::string json_of(const Plan& plan) {
  std::ostringstream out;
  write_json(plan, out);
  return out.str();
}

TEST_CASE("a plan is read back whole") {
  Plan plan{.name = R"(a "12345678901234567890123" \)",
            .planner = "rotor",
            .signature = UINT64_MAX,
            .inputs = {{"x", meta({2, 3, 4, 5}, DType::Float16, MemoryFormat::ChannelsLast)}},
            .options = {.device = H200{},
                        .autocast = DType::Float16,
                        .loss = Loss::CrossEntropy,
                        .keep_outputs = true,
                        .accumulation = 4,
                        .optimizer = Optimizer::Adam,
                        .foreach = true,
                        .master_weights = true,
                        .zero = {2, 8}},
            .budget_bytes = 100,
            .cuda = CudaMemory{1, 2, 3, 4},
            .forward_flops = Count(UINT64_MAX) * 1000,
            .seconds = 1.2345678901234567e-5,
            .uncounted_ops = {"mine::op"},
            .modules = {{"a.b", {"mul"}, 5, 6, 0.5}}};
  for (const Recomputation& decided : {Recomputation{Checkpoints{{{0, 5}, {1, 2}}}}, Recomputation{DroppedResults{}},
                                       Recomputation{DroppedResults{{{3, "mm", 1, 2}}}}}) {
    plan.recomputation = decided;
    const Plan read = parse_plan(json_of(plan));
    CHECK((read.recomputation == decided && read.options == plan.options && read.forward_flops == plan.forward_flops));
    CHECK(json_of(read) == json_of(plan));
  }
}

TEST_CASE("a wrong plan is refused with the cause") {
  const auto with = [](const std::string& from, const std::string& to) {
    std::string json = json_of(Plan{});
    return parse_plan(json.replace(json.find(from), from.size(), to));
  };
  CHECK_THROWS_WITH(with(R"("version": 1)", R"("version": 2)"), says("update metafx"));
  CHECK_THROWS_WITH(with("metafx-plan", "metafx-graph"), says("not a metafx-plan file"));
  CHECK_THROWS_WITH(with("checkpoints", "checkpoint"), says("'checkpoints' is missing"));
  CHECK_THROWS_WITH(with(R"("accumulation": 1)", R"("accumulation": 0)"), says("over 0 batches"));
  CHECK_THROWS_WITH(with("bandwidth", "bandwith"), says("'bandwith' is not known"));
  CHECK_THROWS_WITH(parse_plan("{}"), says("not a saved plan"));
}

}  // namespace
}  // namespace metafx
