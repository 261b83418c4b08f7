#pragma once

// Calls one of our ops through LibTorch's dispatcher.

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <cstddef>
#include <metafx/ir/fingerprint.hpp>
#include <metafx/ir/value.hpp>
#include <metafx/libtorch/aten/boxed.hpp>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

namespace metafx::detail {

// An overload of an operator with all its arguments but the tensors, so that running it looks nothing up.
struct PreparedCall {
  // Where tensors go.
  struct Slot {
    std::size_t position;
    OperandRange range;
  };

  c10::OperatorHandle handle;
  Stack arguments{};
  std::vector<Slot> slots{};
  // The arguments that name the device of the trace, which stands for that of the run.
  std::vector<std::size_t> devices{};

  // Leaves the boxed results in `stack`.
  void run(std::span<const c10::IValue> operands, at::Device device, Stack& stack) const {
    stack.clear();
    for (const c10::IValue& argument : arguments) stack.push_back(argument);
    for (const std::size_t position : devices) stack[position] = device;
    for (const auto& [position, range] : slots) {
      if (!range.is_list) {
        stack[position] = operands[range.first];
        continue;
      }
      const c10::impl::GenericList list(
          without_optional(*handle.schema().arguments()[position].type()).containedType(0));
      list.reserve(range.count);
      for (const c10::IValue& item : operands.subspan(range.first, range.count)) list.push_back(item);
      stack[position] = list;
    }
    try {
      handle.callBoxed(stack);
    } catch (const c10::Error& error) {
      fail(first_line_of(error));
    }
  }

  // The same, with a result for each tensor.
  void run_flat(std::span<const c10::IValue> operands, at::Device device, Stack& results) const {
    run(operands, device, results);
    if (results.size() == 1 && results[0].isTensor()) return;
    const std::vector<at::Tensor> flat = tensors_among(results);
    results.assign(flat.begin(), flat.end());
  }
};

// The dispatcher's spelling of an operator.
c10::OperatorName qualified_name(const std::string& name, std::string_view overload);

c10::OperatorHandle find_operator(const std::string& name, std::string_view overload);

// The first overload of `op` that can take its attributes and operands.
PreparedCall prepare_call(const AnyOp& op, std::span<const Operand> operands);

// Prepares each distinct call of a graph once: a model's layers repeat.
class PreparedCalls {
 public:
  // The result lasts as long as this does.
  const PreparedCall& operator[](AnyNode node) {
    Key key{node.op(), node.op().overloads(), {node.operands().begin(), node.operands().end()}};
    for (Operand& operand : key.operands) operand = operand.value() ? Value{NodeId{0}} : operand;
    const auto found = calls_.find(key);
    return found != calls_.end() ? found->second
                                 : calls_.emplace(key, prepare_call(key.op, key.operands)).first->second;
  }

 private:
  struct Key {
    AnyOp op;
    std::string overloads;
    std::vector<Operand> operands;

    friend bool operator==(const Key&, const Key&) = default;
  };

  struct Hash {
    std::size_t operator()(const Key& key) const {
      return hash_call(key.op, {}, key.operands, [](NodeId /*id*/) { return 0U; });
    }
  };

  std::unordered_map<Key, PreparedCall, Hash> calls_;
};

// Runs `op` on tensors, numbers and Nones, and returns the boxed results.
Stack call_aten(const AnyOp& op, std::span<const c10::IValue> operands);

}  // namespace metafx::detail

#ifndef METAFX_COMPILED
#include <metafx/libtorch/aten/aten_call.ipp>
#endif
