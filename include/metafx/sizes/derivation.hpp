#pragma once

// Derives a joint graph's tensors at other sizes. Most of them are equal at every size, and so are most kernels: each
// distinct kernel runs its shape rule once, with formulas for those of its attributes that change.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <metafx/analysis/cost.hpp>
#include <metafx/sizes/flat_graph.hpp>
#include <metafx/sizes/size_formula.hpp>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace metafx::detail {

class Derivation {
 public:
  // `joints` have one structure, and `sizes` says what each was captured at. Nothing, if the rules and formulas do not
  // give them all back.
  static std::optional<Derivation> of(std::span<const AnyGraph* const> joints, std::span<const Dims> sizes,
                                      Device device) {
    Derivation derivation(*joints.front(), device);
    if (!derivation.learn(joints, sizes)) return std::nullopt;
    for (std::size_t capture = 0; capture < joints.size(); ++capture) {
      if (!derivation.derive(sizes[capture]) || !derivation.gives(*joints[capture])) return std::nullopt;
    }
    return derivation;
  }

  // Returns false if a guard fails: a rule refuses its operands, a size comes down to 1, or tensors that were equal
  // differ.
  bool derive(const Dims& sizes) {
    values_.clear();
    for (const Int symbol : symbols_) values_.push_back(sizes[symbol]);
    try {
      return std::ranges::all_of(varying_, [&](std::size_t rule) { return apply(rules_[rule]); });
    } catch (const ShapeError&) {
      return false;
    }
  }

  // The rest is for the sizes that were last derived.
  [[nodiscard]] std::span<const Int> values() const { return values_; }
  SizeVariables& variables() { return variables_; }
  [[nodiscard]] std::size_t tensor_number(Value value) const { return rule_of(value.node).results[value.index]; }
  [[nodiscard]] const MetaTensor& tensor(std::size_t number) const { return tensors_[number]; }
  [[nodiscard]] std::size_t rule_number(NodeId kernel) const { return rule_numbers_[to_index(kernel)]; }
  [[nodiscard]] Count flops(std::size_t rule) const { return rules_[rule].flops; }

  // `joint` is one of those that were captured.
  void resize(AnyGraph& joint) const {
    for (const AnyNode node : joint.all_nodes()) {
      const Rule& rule = rule_of(node.id());
      if (node.is_call() && rule.arguments.varies()) joint.set_op(node.id(), rule.op);
      for (std::uint32_t place = 0; place < rule.operands.size(); ++place) {
        const std::optional<Scalar> number = tensors_[rule.operands[place]].number;
        if (number && node.operands()[place].number()) joint.set_operand({node.id(), place}, *number);
      }
    }
    std::vector<MetaTensor> results;
    joint.set_metadata([&](AnyNode node) -> MetaTensors {
      results.assign(node.outputs().begin(), node.outputs().end());
      for (std::uint32_t index = 0; index < results.size(); ++index)
        take_geometry(results[index], tensor(tensor_number(node.value(index))));
      return results;
    });
  }

 private:
  // A distinct kernel. Without an op it is a placeholder or a number, whose `arguments` are its tensor's.
  struct Rule {
    AnyOp op{};
    SizedList arguments{};
    std::vector<std::size_t> operands{};
    std::vector<std::size_t> results{};
    // The tensors from this number on are new with it.
    std::size_t first_new = 0;
    // The sizes that become variables: a tensor and its dimension.
    std::vector<std::pair<std::size_t, Int>> new_variables{};
    Count flops{};
  };
  using Lists = std::vector<std::vector<Int>>;

  Derivation(const AnyGraph& joint, Device device) : device_(device), rule_numbers_(joint.id_limit()) {}

  [[nodiscard]] const Rule& rule_of(NodeId node) const { return rules_[rule_number(node)]; }

  static void take_geometry(MetaTensor& tensor, const MetaTensor& from) {
    tensor.sizes = from.sizes;
    tensor.strides = from.strides;
    tensor.storage_offset = from.storage_offset;
    tensor.storage_bytes = from.storage_bytes;
  }

  static bool have_same_geometry(const MetaTensor& a, const MetaTensor& b) {
    return a.sizes == b.sizes && a.strides == b.strides && a.storage_offset == b.storage_offset &&
           a.storage_bytes == b.storage_bytes;
  }

  bool apply(Rule& rule) {
    if (rule.op.is_typed()) {
      if (rule.arguments.varies()) words_of(rule.op) = rule.arguments(values_);
      operands_.clear();
      for (const std::size_t operand : rule.operands) operands_.push_back(tensors_[operand]);
      rule.op.infer(operands_, results_, false);
      if (rule.op.work() == Work::Contraction) rule.flops = rule.op.flops(operands_).value_or(0);
    } else {
      results_.assign(1, tensors_[rule.results.front()]);
      resize_tensor(results_.front(), rule.arguments(values_));
      tensors_[rule.results.front()].number = results_.front().number;
    }
    if (results_.size() != rule.results.size()) return false;
    for (std::size_t index = 0, unset = rule.first_new; index < results_.size(); ++index) {
      MetaTensor& known = tensors_[rule.results[index]];
      const auto up_to_two = [](Int size) { return std::min<Int>(size, 2); };
      if (rule.results[index] < unset) {
        if (!have_same_geometry(known, results_[index])) return false;
      } else {
        if (!std::ranges::equal(known.sizes, results_[index].sizes, {}, up_to_two, up_to_two)) return false;
        take_geometry(known, results_[index]);
        ++unset;
      }
    }
    for (const auto& [number, dim] : rule.new_variables) values_.push_back(tensors_[number].sizes[dim]);
    return true;
  }

  [[nodiscard]] bool gives(const AnyGraph& joint) const {
    return std::ranges::all_of(joint.all_nodes(), [&](AnyNode node) {
      return std::ranges::equal(node.outputs(), rule_of(node.id()).results, &have_same_geometry, {},
                                [&](std::size_t number) -> const MetaTensor& { return tensors_[number]; });
    });
  }

  bool learn(std::span<const AnyGraph* const> joints, std::span<const Dims> sizes) {
    Series series(sizes.size());
    for (Int symbol = 0; symbol < sizes.front().size(); ++symbol) {
      std::ranges::transform(sizes, series.begin(), [&](const Dims& at) { return at[symbol]; });
      if (variables_.add(series)) symbols_.push_back(symbol);
    }
    Learning learning{joints};
    return std::ranges::all_of(joints.front()->all_nodes(), [&](AnyNode node) { return learn_node(learning, node); });
  }

  struct Learning {
    std::span<const AnyGraph* const> joints;
    // By what they are in all captures.
    std::map<std::vector<Int>, std::size_t> tensors{};
    std::map<std::vector<Int>, std::size_t> rules{};
    // By tensor.
    std::vector<Lists> lists{};
    std::vector<bool> varies{};
  };

  std::size_t learn_tensor(Learning& learning, const Operand& operand, const auto& tensor_in) {
    std::vector<Int> key;
    for (const AnyGraph* joint : learning.joints) append_tensor(key, tensor_in(*joint));
    const auto [found, is_new] = learning.tensors.try_emplace(std::move(key), tensors_.size());
    if (!is_new) return found->second;
    Lists& lists = learning.lists.emplace_back();
    for (const AnyGraph* joint : learning.joints) append_tensor(lists.emplace_back(), tensor_in(*joint));
    learning.varies.push_back(std::ranges::adjacent_find(lists, std::not_equal_to()) != lists.end());
    MetaTensor& added = tensors_.emplace_back(tensor_in(*learning.joints.front()));
    // A joint graph has all its tensors on the CPU, and some rules depend on the device.
    if (operand.value()) added.device = device_;
    return found->second;
  }

  // Returns whether it can be derived.
  bool add_rule(Learning& learning, Rule rule, const Lists& arguments) {
    std::optional<SizedList> list = variables_.list_for(arguments);
    if (!list) return false;
    rule.arguments = *std::move(list);
    for (std::size_t number = rule.first_new; number < tensors_.size(); ++number) {
      for (Int dim = 0; dim < tensors_[number].dim(); ++dim) {
        Series series;
        for (const std::vector<Int>& captured : learning.lists[number]) series.push_back(captured[to_index(dim)]);
        if (variables_.add(series)) rule.new_variables.emplace_back(number, dim);
      }
    }
    const auto varies = [&](std::size_t number) { return learning.varies[number]; };
    if (rule.arguments.varies() || std::ranges::any_of(rule.operands, varies) ||
        std::ranges::any_of(rule.results, varies)) {
      if (rule.op.is<Opaque>()) return false;
      varying_.push_back(rules_.size());
    }
    rules_.push_back(std::move(rule));
    return true;
  }

  bool learn_node(Learning& learning, AnyNode node) {
    Rule rule{.op = node.op()};
    for (std::size_t place = 0; node.is_call() && place < node.operands().size(); ++place) {
      const Operand& operand = node.operands()[place];
      if (const auto value = operand.value()) {
        rule.operands.push_back(tensor_number(*value));
        continue;
      }
      const std::size_t count = tensors_.size();
      rule.operands.push_back(learn_tensor(learning, operand, [&](const AnyGraph& joint) {
        return joint.metadata(joint.node(node.id()).operands()[place]);
      }));
      if (count < tensors_.size() &&
          !add_rule(learning, {.results = {count}, .first_new = count}, learning.lists[count]))
        return false;
    }
    rule.first_new = tensors_.size();
    for (std::uint32_t index = 0; index < node.outputs().size(); ++index) {
      rule.results.push_back(learn_tensor(learning, node.value(index), [&](const AnyGraph& joint) -> const MetaTensor& {
        return joint.node(node.id()).output(index);
      }));
    }
    std::vector<Int> key;
    for (const AnyGraph* joint : learning.joints) append_all(key, joint->node(node.id()).op().hash());
    for (const auto* numbers : {&rule.operands, &rule.results}) {
      append_all(key, numbers->size());
      for (const std::size_t number : *numbers) append_all(key, number);
    }
    const auto [found, is_new] = learning.rules.try_emplace(std::move(key), rules_.size());
    rule_numbers_[to_index(node.id())] = found->second;
    if (!is_new) return true;
    Lists arguments;
    for (const AnyGraph* joint : learning.joints) arguments.push_back(words_of(joint->node(node.id()).op()));
    if (node.role()) arguments = learning.lists[rule.results.front()];
    learning.joints.front()->gather_metadata(node.operands(), operands_);
    if (node.is_call()) rule.flops = cost_of(node.op(), operands_, node.outputs()).value_or(Cost{}).flops;
    return add_rule(learning, std::move(rule), arguments);
  }

  Device device_;
  SizeVariables variables_;
  // Those of the caller's sizes that are variables.
  std::vector<Int> symbols_;
  std::vector<Int> values_;
  std::vector<MetaTensor> tensors_;
  std::vector<Rule> rules_;
  std::vector<std::size_t> varying_;
  // By node.
  std::vector<std::size_t> rule_numbers_;
  std::vector<MetaTensor> operands_;
  std::vector<MetaTensor> results_;
};

}  // namespace metafx::detail
