#pragma once

#ifdef METAFX_COMPILED
#include <metafx/libtorch/codegen/code.hpp>
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <metafx/ir/input_shapes.hpp>
#include <metafx/ir/lowered_graph.hpp>
#include <metafx/libtorch/codegen/code_call.hpp>
#include <metafx/support/compiled.hpp>
#include <optional>
#include <set>
#include <span>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx {

namespace detail {

class FunctionCode {
 public:
  FunctionCode(const LoweredGraph& lowered, const std::map<std::string, std::string>& members, Identifiers names)
      : lowered_(&lowered), members_(&members), names_(std::move(names)) {}

  void write(std::ostream& out) && {
    const AnyGraph& graph = lowered_->graph;
    for (const AnyNode node : graph.nodes()) {
      for (const Operand& operand : node.operands()) {
        if (const auto value = operand.value()) ++reads_left_[key_of(*value)];
      }
    }
    std::vector<std::string> parameters;
    for (const AnyNode node : graph.nodes()) {
      if (node.is<GetAttr>()) texts_[key_of(node.value())] = members_->at(node.target());
      if (node.is<Placeholder>()) {
        parameters.push_back((node.uses().empty() ? "[[maybe_unused]] at::Tensor " : "at::Tensor ") +
                             name(node.value(), node.name()));
      }
      if (node.is_call()) write_call(node);
    }
    std::vector<std::string> results = texts_of(graph.results());
    std::ranges::replace(results, std::string(), std::string("at::Tensor()"));
    const bool is_single = results.size() == 1;
    out << "\n  " << (is_single ? "at::Tensor " : "std::vector<at::Tensor> ") << lowered_->name << '('
        << join(parameters) << ") {\n"
        << body_.str() << "    return " << (is_single ? results[0] : '{' + join(results) + '}') << ";\n  }\n";
  }

 private:
  using Key = std::pair<NodeId, std::uint32_t>;
  static Key key_of(Value value) { return {value.node, value.index}; }

  const std::string& name(Value value, std::string_view wanted) { return texts_[key_of(value)] = names_.claim(wanted); }

  [[nodiscard]] std::vector<std::string> texts_of(std::span<const Operand> operands) const {
    std::vector<std::string> texts;
    for (const Operand& operand : operands) texts.push_back(operand.value() ? texts_.at(key_of(*operand.value())) : "");
    return texts;
  }

  static std::string in_its_mode(AnyNode node, const std::string& call) {
    const Mode mode = node.mode();
    if (mode == Mode{}) return call;
    std::vector<std::string> settings;
    if (!mode.grad_enabled) settings.emplace_back(".grad_enabled = false");
    if (mode.autocast)
      settings.push_back(".autocast = metafx::to_dtype(" + dtype_code(to_scalar_type(*mode.autocast)) + ')');
    if (mode.autocast_disabled) settings.emplace_back(".autocast_disabled = true");
    if (mode.cuda_autocast)
      settings.push_back(".cuda_autocast = metafx::to_dtype(" + dtype_code(to_scalar_type(*mode.cuda_autocast)) + ')');
    return concat("metafx::in_mode({", join(settings), "}, device, [&] { return ", call, "; })");
  }

  // A lambda that takes and returns vectors.
  static std::string on_lists(const LoweredGraph& function) {
    std::vector<std::string> arguments;
    while (arguments.size() < placeholders(function.graph).size())
      arguments.push_back(concat("Given[", arguments.size(), ']'));
    return concat("[this](const auto& Given) { return std::vector<at::Tensor>{", function.name, '(', join(arguments),
                  ")}; }");
  }

  void write_call(AnyNode node) {
    const std::vector<std::string> operands = texts_of(node.operands());
    const LoweredGraph* const callee = lowered_->callee_of(node);
    if (callee != nullptr && callee->function) {
      const auto [inputs, outputs, results] = *callee->function;
      const std::string call =
          concat("metafx::with_derivative({", inputs, ", ", outputs, ", ", results, "}, ", on_lists(*callee), ", ",
                 on_lists(callee->regions.front()), ", {", join(operands), "})");
      define(node, in_its_mode(node, call), std::nullopt);
    } else if (callee != nullptr) {
      std::vector<std::string> arguments{"[this](auto... inputs) { return " + callee->name + "(inputs...); }"};
      arguments.insert(arguments.end(), operands.begin(), operands.end());
      const std::string call = concat("metafx::", name_of(callee->kind), '(', join(arguments), ')');
      define(node, call, callee->graph.results().size() == 1 ? std::optional<std::size_t>(1) : std::nullopt);
    } else {
      const PreparedCall prepared = prepare_call(node.op(), node.operands());
      const CallCode code(prepared, operands);
      const std::vector<c10::Argument>& returns = prepared.handle.schema().returns();
      const bool is_list = code.is_boxed() || (returns.size() == 1 && is_tensor_list_type(*returns[0].type()));
      define(node, in_its_mode(node, code.text(node.is<CallMethod>())),
             is_list ? std::nullopt : std::optional(returns.size()));
    }
    for (const Operand& operand : node.operands()) {
      const auto value = operand.value();
      if (!value || --reads_left_[key_of(*value)] > 0 || lowered_->graph.node(value->node).is<GetAttr>()) continue;
      body_ << "    " << texts_.at(key_of(*value)) << ".reset();\n";
    }
  }

  // `count` is the size of the tuple that `call` returns, or nothing if it returns a vector.
  void define(AnyNode node, const std::string& call, std::optional<std::size_t> count) {
    std::set<std::uint32_t> used;
    for (const Use use : node.uses()) used.insert(lowered_->graph.value_at(use).index);
    if (used.empty()) {
      body_ << "    " << call << ";\n";
    } else if (count == 1) {
      body_ << "    at::Tensor " << name(node.value(), node.name()) << " = " << call << ";\n";
    } else {
      const std::string all = names_.claim(node.name());
      body_ << "    auto " << all << " = " << call << ";\n";
      for (const std::uint32_t index : used) {
        body_ << "    at::Tensor " << name(node.value(index), concat(node.name(), '_', index)) << " = "
              << (count ? concat("std::get<", index, ">(", all, ')') : concat(all, ".at(", index, ')')) << ";\n";
      }
      body_ << "    " << all << (count ? " = {};\n" : ".clear();\n");
    }
  }

  const LoweredGraph* lowered_;
  const std::map<std::string, std::string>* members_;
  Identifiers names_;
  std::map<Key, std::string> texts_;
  std::map<Key, std::size_t> reads_left_;
  std::ostringstream body_;
};

inline void for_each_lowered(const LoweredGraph& lowered, const auto& action) {
  action(lowered);
  for (const LoweredGraph& region : lowered.regions) for_each_lowered(region, action);
}

// It ends in "Graph" and has no underscore, so it is no keyword, macro or member.
inline std::string struct_name(std::string_view wanted) {
  std::string name;
  for (const char c : wanted) {
    if (is_word_character(c) && c != '_' && (!name.empty() || !is_digit(c)))
      name += name.empty() && c >= 'a' ? static_cast<char>(c - 'a' + 'A') : c;
  }
  return name + "Graph";
}

}  // namespace detail

METAFX_INLINE std::string generate_code(const AnyGraph& graph, std::string_view name) {
  const detail::LoweredGraph main = detail::lower(graph);
  detail::Identifiers names;
  std::map<std::string, std::string> members;
  std::ostringstream declarations;
  std::ostringstream initializers;
  detail::for_each_lowered(main, [&](const detail::LoweredGraph& lowered) {
    for (const AnyNode node : lowered.graph.nodes()) {
      if (!node.is<GetAttr>() || members.contains(node.target())) continue;
      const std::string& member = members[node.target()] = names.claim(node.target());
      declarations << "  at::Tensor " << member << ";\n";
      initializers << ",\n        " << member << "(tensors.at(" << detail::string_code(node.target()) << "))";
    }
  });

  std::ostringstream out;
  out << "#include <torch/torch.h>\n\n#include <metafx/libtorch/runtime.hpp>\n\n";
  if (const std::vector<Dims>& shapes = graph.annotations().input_shapes; !shapes.empty()) {
    std::vector<std::string> patterns(shapes.size());
    std::ranges::transform(shapes, patterns.begin(), &detail::shape_pattern);
    out << "// For inputs of the sizes " << detail::join(patterns) << ".\n";
  }
  const std::string type = detail::struct_name(name);
  out << "struct " << type << " {\n  at::Device device;\n"
      << declarations.str() << "\n  explicit " << type << '(' << (members.empty() ? "[[maybe_unused]] " : "")
      << "const metafx::NamedTensors& tensors, at::Device run_on = at::kCPU)\n      : device(run_on)"
      << initializers.str() << " {}\n";
  detail::for_each_lowered(
      main, [&](const detail::LoweredGraph& lowered) { detail::FunctionCode(lowered, members, names).write(out); });
  out << "};\n";
  return std::move(out).str();
}

}  // namespace metafx
