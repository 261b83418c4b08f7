// Every typed op's shape rule against LibTorch's real CPU kernel, on seeded random arguments.

#include <algorithm>
#include <cstdlib>
#include <metafx/libtorch/aten/aten_call.hpp>
#include <metafx/libtorch/dataless/kernel.hpp>
#include <metafx/ops/default_ops.hpp>
#include <optional>
#include <string>
#include <vector>

#include "checks.hpp"
#include "samples/layers.hpp"
#include "samples/movement.hpp"
#include "samples/numerics.hpp"
#include "samples/pointwise.hpp"
#include "samples/special_layers.hpp"

namespace metafx {
namespace {

bool matches(std::string_view pattern, std::string_view name) {
  return std::ranges::equal(pattern, name, [](char p, char c) { return p == c || (p == '#' && detail::is_digit(c)); });
}

std::optional<samples::Recipe> recipe_for(std::string_view name, std::string_view overload) {
  const std::string_view functional =
      name.ends_with('_') && !name.ends_with("__") ? name.substr(0, name.size() - 1) : name;
  for (const auto& recipes : {samples::pointwise_recipes(), samples::movement_recipes(), samples::layer_recipes(),
                              samples::numeric_recipes(), samples::special_layer_recipes()}) {
    for (const samples::Recipe& recipe : recipes) {
      for (std::string_view rest = recipe.names; !rest.empty();) {
        const std::string_view pattern = detail::take_until(rest, " ");
        if (matches(pattern, functional) || pattern == detail::concat(name, '.', overload)) return recipe;
      }
    }
  }
  return std::nullopt;
}

std::string described(const MetaTensor& tensor) {
  if (tensor.number) return detail::concat(*tensor.number);
  return tensor.defined() ? detail::concat(tensor, " strides ", tensor.strides) : "none";
}

// The stride of a dimension of size 1 addresses nothing. It matters only through the format that it suggests.
std::string facts_of(const MetaTensor& tensor) {
  if (!tensor.defined()) return "none";
  const std::string alias =
      tensor.storage == StorageId::New ? "" : detail::concat(" in operand ", static_cast<int>(tensor.storage) - 1);
  if (tensor.numel() == 0) return detail::concat(tensor, alias);
  Dims strides = tensor.strides;
  for (Int dim = 0; dim < tensor.dim(); ++dim) strides[dim] = tensor.sizes[dim] == 1 ? 0 : strides[dim];
  return detail::concat(tensor, " strides ", strides, " offset ", tensor.storage_offset, " of ", tensor.storage_bytes,
                        " bytes", alias);
}

struct Outcome {
  std::vector<std::string> results{};
  std::optional<std::string> error{};
  bool is_empty = false;

  [[nodiscard]] std::string text() const { return error ? "throws: " + *error : detail::join(results, "; "); }
};

Outcome by_rule(const AnyOp& op, MetaTensors operands) {
  Outcome outcome;
  try {
    std::vector<MetaTensor> results;
    op.infer(operands, results);
    for (const MetaTensor& result : results) outcome.results.push_back(facts_of(result));
  } catch (const ShapeError& error) {
    outcome.error = error.what();
  }
  return outcome;
}

// The kernel is reached through our own binding, so that is tested too.
Outcome by_kernel(const detail::BoundCall& call) {
  std::vector<c10::IValue> operands;
  std::vector<std::size_t> storage_sizes;
  for (const detail::CallOperand& given : call.operands) {
    operands.emplace_back();
    if (given.number) operands.back() = detail::to_aten(*given.number);
    if (given.tensor.defined()) operands.back() = given.tensor;
    storage_sizes.push_back(given.tensor.defined() ? given.tensor.storage().nbytes() : 0);
  }
  Outcome outcome;
  try {
    for (const at::Tensor& tensor : detail::tensors_among(detail::call_aten(call.op, operands))) {
      MetaTensor result = meta_of(tensor);
      outcome.is_empty = outcome.is_empty || result.sizes.contains(0);
      for (std::size_t i = operands.size(); tensor.defined() && i-- > 0;) {
        const at::Tensor& operand = call.operands[i].tensor;
        const bool shares = operand.defined() && detail::shares_storage(operand, tensor) &&
                            tensor.storage().nbytes() == storage_sizes[i];
        if (shares) result.storage = static_cast<StorageId>(i + 1);
      }
      outcome.results.push_back(facts_of(result));
    }
  } catch (const std::exception& error) {
    outcome.error = error.what();
  }
  return outcome;
}

std::string call_text(const AnyOp& op, MetaTensors operands) {
  std::vector<std::string> parts;
  for (const MetaTensor& operand : operands) parts.push_back(described(operand));
  for (const auto& [name, value] : op.spelled(operands.size()).arguments) {
    if (!std::holds_alternative<OperandRange>(value)) parts.push_back(name + '=' + detail::to_string(value));
  }
  return detail::join(parts);
}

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
  const Outcome rule = by_rule(call.op, operands);
  const Outcome kernel = by_kernel(call);
  if (!rule.error && !kernel.error) ++tally.accepted;
  if (rule.error.has_value() == kernel.error.has_value() && rule.results == kernel.results) return;
  // CallOperand no elements, many kernels return before they have checked their arguments. A rule checks them still.
  const bool is_empty =
      std::ranges::any_of(operands, [](const MetaTensor& operand) { return operand.sizes.contains(0); });
  if (rule.error && (is_empty || kernel.is_empty)) return;
  // A GPU has the 16-bit kernels that the CPU lacks.
  for (const char* lack : {"not implemented for 'Half'", "not implemented for 'BFloat16'"}) {
    if (kernel.error && kernel.error->ends_with(lack)) return;
  }
  // In 2.11 this kernel does not check the dtype of what it adds.
  if (TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 13 && rule.error && schema.name() == "aten::addmv") return;
  tally.disagreements.push_back(
      detail::concat(call_text(call.op, operands), "\n  rule:   ", rule.text(), "\n  kernel: ", kernel.text()));
}

int samples_per_overload() {
  const char* const asked = std::getenv("METAFX_SAMPLES");
  return asked != nullptr ? std::stoi(asked) : 200;
}

bool runs_only_on_cuda(std::string_view name) {
  static const auto listed = OpTable::of<detail::CudaOps>().overloads();
  return std::ranges::any_of(listed, [&](const auto& entry) { return entry.first == name; });
}

// Its rule still serves older releases, and their files.
bool is_removed(std::string_view name) {
  return name == "cholesky" && !c10::Dispatcher::singleton().findSchema({"aten::cholesky", ""});
}

// Other libraries' ops are held to real steps by the command's tests.
bool is_not_libtorchs(std::string_view name) { return name.find("::") != std::string_view::npos; }

struct QuietWarnings : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

TEST_CASE("every typed op's rule agrees with its real kernel") {
  QuietWarnings quiet;
  const c10::WarningUtils::WarningHandlerGuard no_warnings(&quiet);
  for (const auto& [name, overload] : OpTable::of<>().overloads()) {
    INFO(name << '.' << overload);
    if (runs_only_on_cuda(name) || is_removed(name) || is_not_libtorchs(name)) continue;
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
