#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <metafx/ir/any_graph.hpp>
#include <metafx/ops/binary.hpp>
#include <metafx/trace/proxy_tracer.hpp>
#include <optional>
#include <span>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace metafx {

/// What a pattern has found: its calls, and the operands that it has captured.
class Match {
 public:
  explicit Match(const AnyGraph& graph) : graph_(&graph) {}

  [[nodiscard]] const AnyGraph& graph() const { return *graph_; }
  /// The matched calls, the last one to run first.
  [[nodiscard]] std::span<const NodeId> calls() const { return calls_; }
  /// The matched call that runs last, whose results a replacement stands for.
  [[nodiscard]] AnyNode root() const { return graph_->node(calls_.at(0)); }

  /// The operand that was captured as `name`.
  [[nodiscard]] Operand operand(std::string_view name) const {
    const auto found = std::ranges::find(captures_, name, &Captured::first);
    require<Error>(found != captures_.end(), "the pattern has no capture '", name, "'");
    return found->second;
  }
  /// The node that makes it.
  [[nodiscard]] AnyNode node(std::string_view name) const {
    const auto value = operand(name).value();
    require<Error>(value.has_value(), "the capture '", name, "' is no tensor");
    return graph_->node(value->node);
  }
  /// The same as a proxy, while a replacement is being built.
  [[nodiscard]] Proxy operator[](std::string_view name) const {
    require<Error>(tracer_ != nullptr, "a capture is a proxy only in a rule's replacement: use operand()");
    return tracer_->proxy(operand(name));
  }

  /// A copy whose captures are proxies of `tracer`.
  [[nodiscard]] Match traced_by(ProxyTracer& tracer) const {
    Match traced = *this;
    traced.tracer_ = &tracer;
    return traced;
  }

  /// For patterns: captures `operand` and tries `rest`. One name captures one operand. On failure nothing is kept.
  bool with_capture(std::string_view name, const Operand& operand, const auto& rest) {
    const auto found = std::ranges::find(captures_, name, &Captured::first);
    if (found != captures_.end()) return found->second == operand && rest();
    return with(captures_, Captured(name, operand), rest);
  }
  /// For patterns: notes a matched call and tries `rest`.
  bool with_call(NodeId call, const auto& rest) { return with(calls_, call, rest); }

 private:
  using Captured = std::pair<std::string_view, Operand>;

  template <class T>
  static bool with(std::vector<T>& items, const T& item, const auto& rest) {
    items.push_back(item);
    if (rest()) return true;
    items.pop_back();
    return false;
  }

  const AnyGraph* graph_;
  ProxyTracer* tracer_ = nullptr;
  std::vector<NodeId> calls_;
  std::vector<Captured> captures_;
};

namespace detail {

// `match` says whether an operand fits and `rest()` then holds. That lets it try another way when `rest` fails.
template <class P>
concept Pattern = requires(const P& pattern, Operand operand, Match match, bool (*rest)()) {
  { pattern.match(operand, match, rest) } -> std::same_as<bool>;
};

struct Always {
  constexpr bool operator()(const auto&... /*anything*/) const { return true; }
};

// Whether the order of a call's two operands makes no difference to its values.
inline bool commutes(AnyNode node) {
  const bool is_symmetric =
      node.op() == ops::Add{} || node.is<ops::Mul>() || node.is<ops::Maximum>() || node.is<ops::Minimum>();
  return is_symmetric && node.operands()[0].value() && node.operands()[1].value();
}

template <class Predicate>
struct CapturePattern {
  std::string_view name;
  Predicate predicate{};

  /// Also asks `test(operand, graph)`.
  template <std::predicate<const Operand&, const AnyGraph&> Test>
  [[nodiscard]] constexpr CapturePattern<Test> where(Test test) const
    requires std::same_as<Predicate, Always>
  {
    return {name, std::move(test)};
  }

  bool match(const Operand& operand, Match& match, const auto& rest) const {
    return predicate(operand, match.graph()) && (name.empty() ? rest() : match.with_capture(name, operand, rest));
  }
};

// A number, or the absence of an operand.
struct Literal {
  Operand wanted;

  bool match(const Operand& operand, Match& /*match*/, const auto& rest) const {
    const auto a = operand.number();
    const auto b = wanted.number();
    return (a && b ? a->equals(*b) : operand == wanted) && rest();
  }
};

template <class T>
constexpr auto as_pattern(T operand) {
  if constexpr (Pattern<T>) {
    return operand;
  } else {
    return Literal{operand};
  }
}

template <Op T, class Predicate, Pattern... Operands>
struct CallPattern {
  std::tuple<Operands...> operands;
  Predicate predicate{};
  std::string_view name{};

  /// Also asks `test(op)` or `test(op, node)`.
  template <class Test>
  [[nodiscard]] constexpr CallPattern<T, Test, Operands...> where(Test test) const
    requires std::same_as<Predicate, Always>
  {
    return {operands, std::move(test), name};
  }

  /// Also captures the call's result.
  [[nodiscard]] constexpr CallPattern as(std::string_view capture_name) const {
    return {operands, predicate, capture_name};
  }

  bool match(const Operand& operand, Match& match, const auto& rest) const {
    const auto value = operand.value();
    if (!value || value->index != 0) return false;
    const AnyNode node = match.graph().node(value->node);
    if (!node.is<T>() || !accepts(node)) return false;
    const auto named_rest = [&] { return name.empty() ? rest() : match.with_capture(name, operand, rest); };
    return match.with_call(node.id(), [&] {
      const std::span<const Operand> given = node.op_operands();
      return match_from<0>(given, match, named_rest) ||
             (commutes(node) && match_from<0>(std::vector{given[1], given[0]}, match, named_rest));
    });
  }

 private:
  [[nodiscard]] bool accepts(AnyNode node) const {
    if constexpr (std::invocable<const Predicate&, T, AnyNode>) {
      return predicate(node.op().get<T>(), node);
    } else {
      return predicate(node.op().get<T>());
    }
  }

  // Operands that the pattern leaves off must be absent.
  template <std::size_t Position>
  bool match_from(std::span<const Operand> given, Match& match, const auto& rest) const {
    if constexpr (Position == sizeof...(Operands)) {
      return std::ranges::all_of(given, [](const Operand& operand) { return operand == Operand(); }) && rest();
    } else {
      return !given.empty() && std::get<Position>(operands).match(given.front(), match, [&] {
        return match_from<Position + 1>(given.subspan(1), match, rest);
      });
    }
  }
};

}  // namespace detail

/// Matches any operand, also a number or an absent one, and keeps it as `name`. Without a name it is not kept. Its
/// `where(test)` matches only if `test(operand, graph)` holds.
constexpr detail::CapturePattern<detail::Always> capture(std::string_view name = {}) { return {name}; }

/// Matches a call of `T`, of any kind and with any attributes, whose operands match: patterns, numbers, or
/// `std::nullopt`. `add`, `mul`, `maximum` and `minimum` of two tensors are tried both ways round. Its `where(test)`
/// matches only if `test(op)` or `test(op, node)` holds, and its `as(name)` captures the call's result.
template <Op T, class... Operands>
constexpr auto pattern(Operands... operands) {
  return detail::CallPattern<T, detail::Always, decltype(detail::as_pattern(operands))...>{
      {detail::as_pattern(operands)...}};
}

/// The match of `wanted` that ends in `node`, if there is one.
template <detail::Pattern P>
std::optional<Match> match(const P& wanted, const AnyGraph& graph, AnyNode node) {
  Match found(graph);
  const bool is_found = node.is_call() && wanted.match(node.value(), found, [] { return true; });
  return is_found ? std::optional(std::move(found)) : std::nullopt;
}

}  // namespace metafx
