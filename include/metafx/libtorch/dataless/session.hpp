#pragma once

// While a session lasts, LibTorch's dispatcher runs the calls of its thread without data.

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <metafx/device/device_model.hpp>
#include <metafx/libtorch/aten/hooks.hpp>
#include <metafx/libtorch/cuda_calls/autocast.hpp>
#include <metafx/libtorch/cuda_calls/lowering.hpp>
#include <metafx/libtorch/cuda_calls/recurrent.hpp>
#include <metafx/libtorch/dataless/kernel.hpp>
#include <metafx/libtorch/dataless/known_values.hpp>
#include <metafx/libtorch/dataless/leftovers.hpp>
#include <metafx/libtorch/dataless/operator_facts.hpp>
#include <metafx/libtorch/dataless/sparse.hpp>
#include <metafx/libtorch/dataless/twins.hpp>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace metafx::detail {

// The program has asked for the values of a tensor that has none.
class DataError : public MissingRuleError {
 public:
  using MissingRuleError::MissingRuleError;
};

// One call as a listener sees it. The arguments, and later the results, are at the top of the stack.
struct DispatchedCall {
  const c10::FunctionSchema& schema;
  const OperatorFacts& facts;
  const Stack& stack;
  // Made by the program itself, not by another operator.
  bool is_outermost;

  [[nodiscard]] c10::ArrayRef<c10::IValue> arguments() const {
    return torch::jit::last(stack, schema.arguments().size());
  }
  [[nodiscard]] c10::ArrayRef<c10::IValue> results() const { return torch::jit::last(stack, schema.returns().size()); }
};

// Hears what a session does. It is virtual because the dispatcher's hooks are registered once per process.
class SessionListener : public TraceEvents {
 public:
  virtual void on_twin(const at::Tensor& original, const at::Tensor& twin) = 0;
  // Must call `proceed` once.
  virtual void on_call(const DispatchedCall& call, c10::function_ref<void()> proceed) = 0;
  virtual void on_kernel(BoundCall call, const std::vector<at::Tensor>& results) = 0;
  // A size depends on data, and the largest was taken.
  virtual void on_largest_size() {}
  // Whether random kernels are to run for real, on small tensors. The program is then given what they drew.
  [[nodiscard]] virtual bool follows_draws() const { return false; }
  virtual void on_random_answer() {}
  // A sentence on the call that made the storage, or nothing.
  virtual std::string origin_of(StorageId /*storage*/) { return ""; }
  // Whether a question about data may be given the answer for data without zeros, NaNs or repeats.
  virtual bool assumes_ordinary_data(Peculiarity question) { return question == Peculiarity::Equality; }
};

class Session final : Interceptor {
 public:
  explicit Session(const OpTable& table, SessionListener* listener = nullptr, const AnyDevice& device = {},
                   Leftovers* leftovers = nullptr)
      : table_(&table),
        listener_(listener),
        leftovers_(leftovers),
        device_(device.kind),
        capability_(device.compute_capability),
        hooks_({.session = this, .events = listener}) {}

  Interceptor& as_interceptor() { return *this; }
  [[nodiscard]] const OpTable& table() const { return *table_; }
  [[nodiscard]] const std::shared_ptr<Ledger>& ledger() const { return ledger_; }
  Twins& twins() { return twins_; }
  // Whether an operator is running, as opposed to the program's own code.
  [[nodiscard]] bool in_call() const { return context_.in_call; }

  // The thread's autocast settings for `device` stand for those of the modelled GPU. At first they are the CPU's.
  void take_autocast_from(at::DeviceType device) { autocast_device_ = device; }

  // For a whole program, which may seed them and look at them.
  void draw_from_real_generators() { draws_.reset(); }

  // Whether the session may use `tensor` as it is. One that records nothing may use any data-less tensor.
  [[nodiscard]] bool owns(const at::Tensor& tensor) const {
    const DatalessStorage* storage = dataless_storage(tensor);
    return storage != nullptr && (listener_ == nullptr || storage->belongs_to(ledger_));
  }

  // `tensor`, or its twin if the session does not own it.
  at::Tensor adopt(const at::Tensor& tensor) {
    if (!tensor.defined() || owns(tensor)) return tensor;
    const auto [twin, is_new] = twins_.twin_of(tensor);
    if (is_new) copy_values(tensor, twin);
    seal(twin);
    if (is_new && leftovers_ != nullptr) leftovers_->note_source(tensor, twin);
    if (is_new && listener_ != nullptr) listener_->on_twin(tensor, twin);
    return twin;
  }

 private:
  // What holds for the running calls.
  struct Context {
    bool in_call = false;
    bool has_zero_operand = false;
    bool checks_arguments = false;
  };

  [[nodiscard]] Device device() const { return ledger_->opens_on_host() ? Device::CPU : device_; }

  void give_lengths(const c10::FunctionSchema& schema, std::size_t position, std::span<c10::IValue> arguments) {
    if (!assume_full_length(schema, position, arguments)) return;
    arguments[position] = adopt(arguments[position].toTensor());
    if (listener_ != nullptr) listener_->on_largest_size();
  }

  // Makes the call if the device decides how, and otherwise leaves in `keys` those that are still to see it.
  bool call_for_device(const c10::OperatorHandle& op, const OperatorFacts& facts, c10::DispatchKeySet& keys,
                       Stack& stack) const {
    if (facts.peculiarity == Peculiarity::OneHot) return run_one_hot(stack);
    if (device() == Device::CPU) {
      if (facts.peculiarity != Peculiarity::FusedOnlyOnCuda) return false;
      op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, stack);
      return true;
    }
    const bool is_autocast = at::autocast::is_autocast_enabled(autocast_device_);
    if (is_autocast && run_under_cuda_autocast(op, stack, autocast_device_)) return true;
    if (facts.peculiarity == Peculiarity::Recurrent && run_in_cudnn(op.schema(), stack, capability_, is_autocast))
      return true;
    keys = keys.remove(c10::DispatchKey::AutocastCPU);
    return CudaLowering::run(op.schema(), stack, capability_);
  }

  // As a GPU does, without the checks of its range.
  static bool run_one_hot(Stack& stack) {
    const at::Tensor classes = stack.end()[-2].toTensor();
    const Int count = stack.back().toInt();
    if (count < 1 || classes.scalar_type() != at::kLong) return false;
    const at::Tensor result = at::zeros(to_aten(meta_of(classes).sizes + Dims{count}), classes.options());
    torch::jit::drop(stack, 2);
    stack.emplace_back(result.scatter_(-1, classes.unsqueeze(-1), 1));
    return true;
  }

  const OperatorFacts& facts_of(const c10::OperatorHandle& op) {
    if (latest_ == nullptr || latest_->first != &op.schema()) {
      const auto found = facts_.find(&op.schema());
      latest_ =
          &*(found != facts_.end() ? found : facts_.emplace(&op.schema(), register_and_describe(op, *table_)).first);
    }
    return latest_->second;
  }

  at::Generator generator() override {
    return draws_ ? draws_->usual() : at::globalContext().defaultGenerator(at::kCPU);
  }

  bool is_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys) override {
    const OperatorFacts& facts = facts_of(op);
    if (facts.is_composite) return false;
    if (device_ == Device::CPU)
      return facts.peculiarity != Peculiarity::FusedOnlyOnCuda && !keys.has(c10::DispatchKey::AutocastCPU);
    return !at::autocast::is_autocast_enabled(autocast_device_) || !cuda_cast_policy(op.schema());
  }

  void call(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack& stack) override {
    // vmap and jvp turn the call into others, which come here once they have left all transforms.
    if (keys.has(c10::DispatchKey::FuncTorchDynamicLayerBackMode))
      return op.redispatchBoxed(below_call_key(keys), &stack);
    const OperatorFacts& facts = facts_of(op);
    if (SparseCall::run(op, keys, facts.peculiarity == Peculiarity::MakesSparse, stack)) return;
    if (context_.has_zero_operand && copy_to_meta_device(op.schema(), stack)) return;
    const auto arguments = std::span(stack).last(op.schema().arguments().size());
    bool has_dataless = false;
    bool has_foreign = false;
    for (const c10::IValue& argument : arguments) {
      for_each_tensor(argument, [&](const at::Tensor& tensor) {
        if (is_wrapped_number(tensor)) return;
        if (owns(tensor)) {
          has_dataless = true;
        } else {
          has_foreign = true;
        }
      });
    }
    if (has_foreign) return call_with_twins(op, stack);

    // The copy with which a kernel resolves a lazy conjugation is its scratch space.
    keys = keys.remove(c10::DispatchKey::Conjugate).remove(c10::DispatchKey::Negative);
    const DispatchedCall call{op.schema(), facts, stack, !context_.in_call};
    const auto run = [&] {
      for (const std::size_t position : facts.positions_of_lengths) give_lengths(op.schema(), position, arguments);
      if (has_dataless && call_for_device(op, facts, keys, stack)) return;
      if (has_dataless ? reads_data_itself(call) : facts.returns_tensors && !facts.is_composite) {
        kernel(op, stack);  // no argument would lead the dispatcher to our kernel
      } else if (has_dataless || facts.is_composite) {
        op.redispatchBoxed(below_call_key(keys), &stack);
      } else {
        const Untraced untraced;
        op.redispatchBoxed(below_call_key(keys), &stack);
      }
    };
    const auto proceed = [&] {
      const auto leave = c10::make_scope_exit([this, outer = context_] { context_ = outer; });
      context_.in_call = true;
      context_.has_zero_operand |= keys.has(c10::DispatchKey::ZeroTensor);
      context_.checks_arguments |= facts.peculiarity == Peculiarity::ChecksArguments;
      run_watched(call.is_outermost ? current_hooks().watcher : nullptr, op.schema(), stack, run);
    };
    if (listener_ != nullptr) {
      listener_->on_call(call, proceed);
    } else {
      proceed();
    }
  }

  // A call that only returns its operand, as `to` may, returns the program's own tensor: that may be stored again.
  void call_with_twins(const c10::OperatorHandle& op, Stack& stack) {
    std::vector<std::pair<at::Tensor, at::Tensor>> originals;
    for (c10::IValue& argument : std::span(stack).last(op.schema().arguments().size())) {
      replace_tensors(argument, [&](const at::Tensor& tensor) {
        if (is_wrapped_number(tensor) || owns(tensor)) return tensor;
        return originals.emplace_back(adopt(tensor), tensor).first;
      });
    }
    op.callBoxed(stack);  // the dispatcher must work out the keys again
    if (context_.in_call || leftovers_ == nullptr) return;
    for (c10::IValue& result : std::span(stack).last(op.schema().returns().size())) {
      for (const auto& [twin, original] : originals) {
        if (result.isTensor() && result.toTensor().is_same(twin)) result = original;
      }
    }
  }

  static bool reads_data_itself(const DispatchedCall& call) {
    return call.facts.peculiarity == Peculiarity::DirectKernel &&
           !(at::GradMode::is_enabled() && call.arguments()[0].toTensor().requires_grad());
  }

  void kernel(const c10::OperatorHandle& op, Stack& stack) override {
    const c10::FunctionSchema& schema = op.schema();
    const OperatorFacts& facts = facts_of(op);
    const auto arguments = torch::jit::last(stack, schema.arguments().size());
    KnownValues values(op, arguments, ledger_->is_simulating(), listener_ != nullptr && listener_->follows_draws(),
                       draws_ ? &*draws_ : nullptr);
    if (values.are_all_known() && !facts.returns_tensors && !schema.returns().empty()) {
      if (values.are_drawn() && listener_ != nullptr) listener_->on_random_answer();
      return values.answer(stack);
    }
    if (facts.peculiarity != Peculiarity::None && guess(facts.peculiarity, arguments.size(), stack)) return;
    BoundCall call = bind_call(facts.arguments, schema, arguments);
    if (!call.op.is_typed() && facts.has_composite_kernel && (facts.is_builtin || !facts.has_meta_kernel)) {
      const at::AutoDispatchBelowADInplaceOrView below_autograd;
      op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
      // What the kernel wrote through a pointer is its result, and no constant of the program.
      for (const at::Tensor& result : tensors_among(torch::jit::last(stack, schema.returns().size()))) {
        if (DatalessStorage* storage = dataless_storage(result)) storage->account_for_values();
      }
      return;
    }
    const auto inherited = leftovers_ != nullptr ? leftovers_->before_kernel(op, arguments) : Leftovers::Inheritance();
    Stack results;
    if (ledger_->is_simulating() && values.are_all_known() && !schema.hasAnyAliasInfo() &&
        (!call.op.is_typed() || op.hasTag(at::Tag::dynamic_output_shape))) {
      results = values.results_from_data(ledger_);
    } else {
      if (!call.op.is_typed()) require_meta_kernel(schema, facts, arguments);
      results = call.op.is_typed() ? results_by_rule(schema, call, device(), ledger_)
                                   : MetaKernelCall(ledger_).run(op, arguments.vec());
      values.leave_unknown_if_costly(call);
      values.pass_on(results);
    }
    for (const c10::IValue& result : results) for_each_tensor(result, seal);
    const Tensors tensors = tensors_among(results);
    if (leftovers_ != nullptr) leftovers_->after_kernel(schema, arguments, tensors, inherited);
    if (listener_ != nullptr) listener_->on_kernel(std::move(call), tensors);
    torch::jit::drop(stack, arguments.size());
    for (c10::IValue& result : results) stack.push_back(std::move(result));
  }

  // Answers a question about data, if it has a usual answer.
  bool guess(Peculiarity question, std::size_t argument_count, Stack& stack) {
    const Stack given(stack.end() - static_cast<std::ptrdiff_t>(argument_count), stack.end());
    const auto is_usual = [&] {
      return listener_ != nullptr ? listener_->assumes_ordinary_data(question) : question == Peculiarity::Equality;
    };
    const auto answer = [&](const auto&... result) {
      torch::jit::drop(stack, argument_count);
      (stack.emplace_back(result), ...);
      return true;
    };
    switch (question) {
      case Peculiarity::Assertion: return answer();
      case Peculiarity::Number: return is_usual() && answer(0);
      case Peculiarity::Positions: return is_usual() && answer(at::empty({0, given[0].toTensor().dim()}, at::kLong));
      case Peculiarity::Equality: break;
      default: return false;
    }
    if (context_.checks_arguments) return answer(true);
    // MultiheadAttention asks this to learn whether it can fuse its projections.
    const MetaTensor first = meta_of(given[0].toTensor());
    const MetaTensor second = meta_of(given[1].toTensor());
    if (first.sizes != second.sizes) return answer(false);
    if (shares_storage(given[0].toTensor(), given[1].toTensor()) && same_geometry(first, second)) return answer(true);
    // That is how LibTorch reads a flag, which has no usual value in forward.
    const bool is_flag = first.dim() == 0 && first.dtype == DType::Bool && !torch::autograd::get_current_node();
    return !is_flag && is_usual() && answer(false);
  }

  void require_meta_kernel(const c10::FunctionSchema& schema, const OperatorFacts& facts,
                           c10::ArrayRef<c10::IValue> arguments) const {
    require<MissingRuleError>(
        facts.has_meta_kernel || !ledger_->is_simulating(), schema.operator_name(),
        " has no fake kernel, which tells its results without data: give it one with torch.library.register_fake");
    if (!facts.returns_tensors && !schema.returns().empty()) {
      const Tensors read = tensors_among(arguments);
      fail<DataError>(
          "it needs the data of a tensor (in ", short_name(schema),
          "), and a trace has none: branch on sizes, use torch::where, or pass the value as a plain argument",
          listener_ != nullptr && !read.empty() ? listener_->origin_of(storage_id(read.front())) : "");
    }
    require<MissingRuleError>(
        facts.has_meta_kernel, "the kernel ", schema.operator_name(),
        " has no shape rule in the op set and no meta kernel in LibTorch: add an op for it to the set");
  }

  const OpTable* table_;
  SessionListener* listener_;
  Leftovers* leftovers_;
  // Whose kernels are chosen. The tensors are on the CPU all the same.
  Device device_;
  int capability_;
  at::DeviceType autocast_device_ = at::kCPU;
  std::shared_ptr<Ledger> ledger_ = std::make_shared<Ledger>();
  Twins twins_{ledger_};
  std::unordered_map<const c10::FunctionSchema*, OperatorFacts> facts_;
  // A kernel is most often that of the latest call.
  const std::pair<const c10::FunctionSchema* const, OperatorFacts>* latest_ = nullptr;
  Context context_;
  std::optional<PrivateDraws> draws_{std::in_place};
  HookScope hooks_;
};

}  // namespace metafx::detail
