#pragma once

// The splits of `tp` as styles for PyTorch's `parallelize_module`.

#include <algorithm>
#include <map>
#include <metafx/analysis/module_patterns.hpp>
#include <metafx/ops/matmul.hpp>
#include <metafx/sharding/model_blocks.hpp>
#include <metafx/sharding/tensor_plan.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx::detail {

// As a literal in Python. It stays on one line, and has nothing that a terminal would act on.
inline std::string python_text(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string literal = "\"";
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (code < 0x20 || code == 0x7f || letter == '"' || letter == '\\') {
      literal += concat("\\x", digits[code / 16U], digits[code % 16U]);
    } else {
      literal += letter;
    }
  }
  return printable(literal + '"');
}

class TensorStyles {
 public:
  struct Style {
    std::string name;
    std::string arguments{};

    friend bool operator==(const Style&, const Style&) = default;
  };

  TensorStyles(const AnyGraph& forward, const Layout& layout) : forward_(&forward), plan_(forward, layout) {
    for (const AnyNode call : forward.nodes()) {
      for (const Operand& operand : call.operands()) {
        if (!call.is_call() || !operand.value() || forward.node(operand.value()->node).role() != Role::Parameter)
          continue;
        add_module(call, std::string(before_last(forward.node(operand.value()->node).target(), ".")), operand);
      }
    }
    for (const Entry& entry : by_path_) {
      const auto& [path, style] = entry;
      const auto is_unlike = [&](const Entry& other) {
        return pattern_of(other.first) == pattern_of(entry.first) && other.second != entry.second;
      };
      const std::string pattern = is_uniform(pattern_of(path), is_unlike) ? pattern_of(path) : path;
      if (std::ranges::find(styles_, pattern, &Entry::first) == styles_.end()) styles_.emplace_back(pattern, style);
    }
  }

  using Entry = std::pair<std::string, Style>;

  // By a pattern of the modules' paths, in the order in which they run.
  [[nodiscard]] const std::vector<Entry>& styles() const { return styles_; }
  // The norms whose result is gathered once for all that read it.
  [[nodiscard]] const std::vector<Entry>& gathers() const { return gathers_; }
  // The modules whose weights are divided in another way, such as a fused one for query, key and value.
  [[nodiscard]] const std::set<std::string>& without_style() const { return without_style_; }

 private:
  bool is_uniform(const std::string& pattern, const auto& is_unlike) {
    const auto [found, is_new] = is_uniform_.try_emplace(pattern);
    if (is_new) found->second = std::ranges::none_of(by_path_, is_unlike);
    return found->second;
  }

  [[nodiscard]] const Shard* shard_of(const Operand& operand) const {
    return std::get_if<Shard>(&plan_.placements()[operand]);
  }

  void add_module(AnyNode call, std::string path, const Operand& parameter) {
    if (!seen_.insert(path).second) return;
    const Shard* weight = shard_of(parameter);
    if (weight == nullptr) {
      // As a norm between two splits does, it works on a part of the sequence.
      if (shard_of(call.value()) != nullptr && shard_of(call.value())->dim == call.output().dim() - 2 &&
          forward_->metadata(parameter).dim() == 1)
        by_path_.emplace_back(std::move(path), Style{"SequenceParallel"});
    } else if (const std::optional<Style> style = weight->parts.empty() ? style_of(call, *weight) : std::nullopt) {
      by_path_.emplace_back(std::move(path), *style);
    } else {
      without_style_.insert(pattern_of(path));
    }
  }

  [[nodiscard]] std::optional<Style> style_of(AnyNode call, const Shard& weight) {
    const Shard* result = shard_of(call.value());
    // As a DTensor, a part of the sequence still tells the model its whole length.
    const std::string divided_output =
        result != nullptr ? concat("output_layouts=Shard(", result->dim, "), use_local_output=False") : "";
    if (call.is<ops::Embedding>() && weight.dim == 0)
      return Style{"RowwiseParallel",
                   concat("input_layouts=Replicate()", result != nullptr ? ", " : "", divided_output)};
    if (!call.is<ops::Linear>()) return std::nullopt;
    if (weight.dim == 1) return Style{"RowwiseParallel", divided_output};
    std::vector<std::string> arguments;
    const Operand& input = call.operands().front();
    if (const Shard* shard = shard_of(input); shard != nullptr && !gather_after_norm(*input.value(), *shard))
      arguments.push_back(concat("input_layouts=Shard(", shard->dim, ')'));
    if (result == nullptr) arguments.emplace_back("output_layouts=Replicate()");
    return Style{"ColwiseParallel", join(arguments)};
  }

  // Returns whether it is a norm's result.
  bool gather_after_norm(Value value, const Shard& shard) {
    const std::string_view module = forward_->node(value.node).module();
    const auto norm = std::ranges::find(by_path_.rbegin(), by_path_.rend(), module, &Entry::first);
    if (norm == by_path_.rend() || norm->second.name != "SequenceParallel") return false;
    const Entry gather{
        pattern_of(module),
        {"PrepareModuleOutput",
         concat("output_layouts=Shard(", shard.dim, "), desired_output_layouts=Replicate(), use_local_output=False")}};
    if (std::ranges::find(gathers_, gather) == gathers_.end()) gathers_.push_back(gather);
    return true;
  }

  const AnyGraph* forward_;
  TensorPlan plan_;
  std::set<std::string> seen_;
  std::vector<Entry> by_path_;
  std::map<std::string, bool> is_uniform_;
  std::vector<Entry> styles_;
  std::vector<Entry> gathers_;
  std::set<std::string> without_style_;
};

}  // namespace metafx::detail
