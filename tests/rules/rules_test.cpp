// Every typed op's shape rule against LibTorch's real CPU kernel, on seeded random arguments.

#include <algorithm>
#include <cstdlib>
#include <metafx/libtorch/aten/aten_call.hpp>
#include <metafx/libtorch/dataless/check_op.hpp>
#include <metafx/libtorch/dataless/kernel.hpp>
#include <metafx/ops/default_ops.hpp>
#include <optional>
#include <string>
#include <vector>

#include "checks.hpp"
#include "recipes.hpp"

namespace metafx {
namespace {

struct Tally {
  int accepted = 0;
  std::vector<std::string> disagreements{};
};

// Where to write the result of an `out=` form: a tensor with its dtype, and either its sizes or no elements.
at::Tensor out_for(const c10::FunctionSchema& schema, detail::Stack stack, samples::Sampler& sampler) {
  stack.back() = at::empty({0});
  const detail::BoundCall call = detail::bind_call(detail::map_schema(OpTable::of<>(), schema), schema, stack);
  std::vector<MetaTensor> results;
  std::vector<MetaTensor> operands = detail::positional_metadata(call.operands);
  operands.pop_back();
  const detail::OpInfo& info = detail::info_of(call.op);
  detail::Words attributes;
  for (const Argument& argument : call.op.spelled(call.operands.size()).arguments) {
    if (!std::holds_alternative<OperandRange>(argument.value))
      detail::WordWriter(attributes).write_attribute(argument.value);
  }
  info.infer(attributes, operands, results);
  const samples::Sizes sizes(results[0].sizes.begin(), results[0].sizes.end());
  const at::ScalarType dtype = to_scalar_type(results[0].dtype);
  return sampler.one_in(2) ? at::empty({0}, dtype)
                           : at::empty_permuted(sizes, sampler.permutation(std::ssize(sizes)), dtype);
}

void compare_once(const c10::FunctionSchema& schema, const samples::Recipe& recipe, std::uint64_t seed, Tally& tally) {
  samples::Sampler sampler(schema, seed);
  detail::Stack stack;
  try {
    stack = samples::stack_for(schema, recipe.make(sampler));
    if (schema.arguments().back().is_out()) stack.back() = out_for(schema, stack, sampler);
  } catch (const std::exception&) {
    return;  // the forward call behind a backward sample was invalid
  }
  const detail::BoundCall call = detail::bind_call(detail::map_schema(OpTable::of<>(), schema), schema, stack);
  if (!call.op.is_typed()) {
    tally.disagreements.emplace_back("the names of its schema's arguments");
    return;
  }

  const std::vector<MetaTensor> operands = detail::positional_metadata(call.operands);
  const detail::RuleComparison compared = detail::compare_with_kernel(call);
  const auto& [text, rule, kernel] = compared;
  if (!rule.error && !kernel.error) ++tally.accepted;
  if (compared.agrees()) return;
  // Given no elements, many kernels return before they have checked their arguments. A rule checks them still.
  const bool is_empty =
      std::ranges::any_of(operands, [](const MetaTensor& operand) { return operand.sizes.contains(0); });
  if (rule.error && (is_empty || kernel.is_empty)) return;
  // A GPU has the 16-bit kernels that the CPU lacks.
  for (const char* lack : {"not implemented for 'Half'", "not implemented for 'BFloat16'"}) {
    if (kernel.error && kernel.error->ends_with(lack)) return;
  }
  // In 2.11 this kernel does not check the dtype of what it adds.
  if (TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 13 && rule.error && schema.name() == "aten::addmv") return;
  tally.disagreements.push_back(compared.text());
}

int samples_per_overload() {
  const char* const asked = std::getenv("METAFX_SAMPLES");
  return asked != nullptr ? std::stoi(asked) : 200;
}

bool runs_only_on_cuda(std::string_view name, std::string_view overload) {
  static const auto listed =
      OpTable::of<detail::Joined<detail::CudaOps, detail::CudnnRnnOps, detail::WideningProductOps>>().overloads();
  return std::ranges::find(listed, std::pair(name, overload)) != listed.end();
}

// Its rule still serves older releases, and their files.
bool is_removed(std::string_view name) {
  return name == "cholesky" && !c10::Dispatcher::singleton().findSchema({"aten::cholesky", ""});
}

// Other libraries' ops are held to real steps by the command's tests.
bool is_not_libtorchs(std::string_view name) { return name.find("::") != std::string_view::npos; }

TEST_CASE("every typed op's rule agrees with its real kernel") {
  QuietWarnings quiet;
  const c10::WarningUtils::WarningHandlerGuard no_warnings(&quiet);
  for (const auto& [name, overload] : OpTable::of<>().overloads()) {
    INFO(name << '.' << overload);
    if (runs_only_on_cuda(name, overload) || is_removed(name) || is_not_libtorchs(name)) continue;
    const std::optional<samples::Recipe> recipe = recipe_for(name, overload);
    if (!recipe) {
      FAIL_CHECK("the op has no samples: add it to a recipe in tests/rules/samples");
      continue;
    }
    const c10::OperatorHandle handle = detail::find_operator(std::string(name), overload);
    Tally tally;
    for (int sample = 0; sample < samples_per_overload(); ++sample) {
      const std::uint64_t seed =
          detail::hash_text(name, detail::hash_text(overload)) + static_cast<std::uint64_t>(sample);
      compare_once(handle.schema(), *recipe, seed, tally);
    }
    CHECK(tally.accepted >= samples_per_overload() / 20);
    if (tally.disagreements.empty()) continue;
    const auto shortest = std::ranges::min_element(tally.disagreements, {}, &std::string::size);
    FAIL_CHECK(tally.disagreements.size() << " disagreements, such as on " << *shortest);
  }
}

}  // namespace
}  // namespace metafx
