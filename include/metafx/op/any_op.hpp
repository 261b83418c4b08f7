#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <metafx/op/op_info.hpp>
#include <metafx/op/opaque.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace metafx {

class AnyOp;

namespace detail {
constexpr const OpInfo& info_of(const AnyOp& op);
inline AnyOp typed_op(const OpInfo& info, std::string_view overload, Words words);
constexpr const Words& words_of(const AnyOp& op);
constexpr Words& words_of(AnyOp& op);
}  // namespace detail

/// An op of any type with its attributes: a variant that stays cheap to compile for hundreds of alternatives.
class AnyOp {
 public:
  /// The op of a node that calls nothing.
  constexpr AnyOp() = default;

  template <Op T>
  constexpr AnyOp(const T& op) : info_(&detail::op_info<T>), words_(detail::pack(op)), state_(State::Typed) {}

  AnyOp(const Opaque& call) : words_(detail::pack_opaque(call)), state_(State::Opaque) {}

  /// Whether this is a `T`, which is an op or `Opaque`.
  template <class T>
  [[nodiscard]] constexpr bool is() const {
    if constexpr (std::is_same_v<T, Opaque>) {
      return state_ == State::Opaque;
    } else {
      return id() == detail::op_id<T>;
    }
  }

  /// The op as a `T`, if it is one.
  template <class T>
  [[nodiscard]] constexpr std::optional<T> as() const {
    if (!is<T>()) return std::nullopt;
    return get<T>();
  }

  /// The op as a `T`, which it must be.
  template <class T>
  [[nodiscard]] constexpr T get() const {
    require<Error>(is<T>(), "the op is of another type");
    if constexpr (std::is_same_v<T, Opaque>) {
      return detail::unpack_opaque(words_);
    } else {
      return detail::unpack<T>(words_);
    }
  }

  /// Whether the op has rules, unlike an opaque or an empty one.
  [[nodiscard]] constexpr bool is_typed() const { return state_ == State::Typed; }

  /// ATen's name, such as `"add_"` or `"mylib::rope"`.
  [[nodiscard]] std::string name() const {
    if (is<Opaque>()) return detail::WordReader(words_).read_text();
    return std::string(is_typed() ? info_->name : "");
  }

  /// The overloads that could run this op, separated by spaces: one, if the op was captured or imported.
  [[nodiscard]] std::string overloads() const {
    if (is<Opaque>()) return get<Opaque>().overload;
    return std::string(overload_.empty() && is_typed() ? info_->overloads : overload_);
  }

  /// How the op is costed. That of an opaque op is unknown.
  [[nodiscard]] constexpr Work work() const { return is_typed() ? info_->work : Work::Unknown; }

  /// What the op may do besides computing. Of an opaque op, the worst is assumed.
  [[nodiscard]] constexpr Effects effects() const {
    if (is<Opaque>()) return {.writes = UINT32_MAX, .may_alias = true, .random = true};
    if (!is_typed()) return {};
    const Effects own = info_->effects != nullptr ? info_->effects(words_, {}) : Effects{};
    if (info_->write_back == nullptr) return own;
    // After a list, the last operand could be at any position.
    const std::uint32_t last = info_->signature->has_list() ? UINT32_MAX : 1U << (info_->signature->size() - 1);
    return {.writes = own.writes | (info_->writes_last_operand ? last : 1U),
            .may_alias = true,
            .random = own.random,
            .ordered = own.ordered};
  }

  /// Whether a call may have `count` operands.
  [[nodiscard]] constexpr bool accepts(std::size_t count) const {
    return !is_typed() || info_->signature->accepts(count);
  }

  /// `count`, or more if optional operands were left off the end.
  [[nodiscard]] constexpr std::size_t padded_count(std::size_t count) const {
    if (!is_typed() || accepts(count) || count > info_->signature->size()) return count;
    const detail::Signature& signature = *info_->signature;
    const bool optional =
        std::all_of(signature.begin() + count, signature.end(), [](auto& spec) { return spec.optional; });
    return optional ? signature.size() : count;
  }

  /// Replaces `results` by what the shape rule gives for `operands`.
  constexpr void infer(MetaTensors operands, std::vector<MetaTensor>& results, bool grad_enabled = true) const {
    check(operands);
    results.clear();
    info_->infer(words_, read_among(operands), results);
    if (info_->write_back != nullptr) {
      results[0] = info_->write_back(info_->writes_last_operand ? operands.back() : operands.front(), results[0]);
    }

    const auto [sources, outputs] = info_->gradient_flow;
    const auto differentiable = operands.first(std::min(sources, operands.size()));
    if (!grad_enabled || std::ranges::none_of(differentiable, &MetaTensor::requires_grad)) return;
    for (std::size_t i = 0; i < std::min(outputs, results.size()); ++i) {
      results[i].requires_grad = is_inexact(results[i].dtype);
    }
  }

  /// Two per multiply-add of matrix products, convolutions and attention, or nothing if unknown.
  [[nodiscard]] constexpr std::optional<Count> flops(MetaTensors operands) const {
    if (work() == Work::Unknown) return std::nullopt;
    if (work() != Work::Contraction) return Count(0);
    check(operands);
    return info_->flops(words_, read_among(operands));
  }

  /// The bytes of the operands that the call never touches.
  [[nodiscard]] constexpr Count unread_bytes(MetaTensors operands) const {
    if (!is_typed() || info_->unread_bytes == nullptr) return 0;
    check(operands);
    return info_->unread_bytes(words_, read_among(operands));
  }

  /// Whether the true sizes of the results depend on data, so that `infer` gives the largest possible.
  [[nodiscard]] constexpr bool is_upper_bound(MetaTensors operands) const {
    if (!is_typed() || info_->is_upper_bound == nullptr) return false;
    check(operands);
    return info_->is_upper_bound(words_, read_among(operands));
  }

  /// The op by name, in a call with `operand_count` operands. Operands come first, then every attribute.
  [[nodiscard]] Opaque spelled(std::size_t operand_count) const {
    if (is<Opaque>()) return get<Opaque>();
    require<Error>(is_typed() && accepts(operand_count), name(), " cannot have ", operand_count, " operands");
    Opaque call{.name = name(), .overload = overloads()};
    std::size_t first = 0;
    for (const detail::OperandSpec& spec : *info_->signature) {
      const std::size_t count = info_->signature->share_of(spec, operand_count);
      call.arguments.push_back({std::string(spec.name()), OperandRange{first, count, spec.is_list}});
      first += count;
    }
    detail::WordReader reader(words_);
    for (const detail::AttributeSpec& attribute : info_->attributes) {
      call.arguments.push_back({std::string(attribute.name), reader.read_attribute()});
    }
    return call;
  }

  /// Equal for ops that compare equal.
  [[nodiscard]] constexpr std::uint64_t hash() const {
    std::uint64_t mixed = id();
    for (const Int word : words_) mixed = detail::hash_mix(mixed, static_cast<std::uint64_t>(word));
    return mixed;
  }

  /// Compares type and attributes.
  friend constexpr bool operator==(const AnyOp& a, const AnyOp& b) { return a.id() == b.id() && a.words_ == b.words_; }

 private:
  friend AnyOp detail::typed_op(const detail::OpInfo& info, std::string_view overload, detail::Words words);
  friend constexpr const detail::OpInfo& detail::info_of(const AnyOp& op);
  friend constexpr const detail::Words& detail::words_of(const AnyOp& op);
  friend constexpr detail::Words& detail::words_of(AnyOp& op);

  enum class State : std::uint8_t { Empty, Typed, Opaque };

  AnyOp(const detail::OpInfo& info, std::string_view overload, detail::Words words)
      : info_(&info), overload_(overload), words_(std::move(words)), state_(State::Typed) {}

  [[nodiscard]] constexpr std::uint64_t id() const { return is_typed() ? info_->id : 0; }

  [[nodiscard]] constexpr MetaTensors read_among(MetaTensors operands) const {
    return operands.first(operands.size() - std::size_t{info_->writes_last_operand});
  }

  constexpr void check(MetaTensors operands) const {
    require(is_typed(), "the op is not in the op set, so it has no shape rule");
    const detail::Signature& signature = *info_->signature;
    require(signature.accepts(operands.size()), "takes ", signature.size(), " operands, not ", operands.size());
    if (std::ranges::all_of(operands, [](const MetaTensor& operand) { return operand.defined(); })) return;
    std::size_t next = 0;
    for (const detail::OperandSpec& spec : signature) {
      for (const std::size_t end = next + signature.share_of(spec, operands.size()); next < end; ++next) {
        require(spec.optional || operands[next].defined(), "operand '", spec.names, "' is missing");
      }
    }
  }

  const detail::OpInfo* info_ = nullptr;
  std::string_view overload_;
  detail::Words words_;
  State state_ = State::Empty;
};

constexpr const detail::OpInfo& detail::info_of(const AnyOp& op) {
  require<Error>(op.is_typed(), "the op has no descriptor");
  return *op.info_;
}

constexpr const detail::Words& detail::words_of(const AnyOp& op) { return op.words_; }
constexpr detail::Words& detail::words_of(AnyOp& op) { return op.words_; }

inline AnyOp detail::typed_op(const OpInfo& info, std::string_view overload, Words words) {
  return {info, overload, std::move(words)};
}

namespace detail {

// Whether it has rules, and is not one of ATen's.
constexpr bool is_foreign(const AnyOp& op) {
  return op.is_typed() && info_of(op).name.find(':') != std::string_view::npos;
}

}  // namespace detail

/// The results of `op` for `operands`. Optional operands may be left off the end.
constexpr std::vector<MetaTensor> infer(const AnyOp& op, std::vector<MetaTensor> operands) {
  operands.resize(op.padded_count(operands.size()));
  std::vector<MetaTensor> results;
  op.infer(operands, results);
  return results;
}

}  // namespace metafx
