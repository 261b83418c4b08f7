#pragma once

#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>
#include <cstddef>
#include <metafx/libtorch/capture/assumptions.hpp>
#include <metafx/libtorch/dataless/session.hpp>
#include <metafx/libtorch/eager/borrowed_tensors.hpp>
#include <metafx/libtorch/eager/frontend.hpp>
#include <metafx/libtorch/eager/lowered_kernels.hpp>
#include <metafx/libtorch/eager/simulated_collective.hpp>
#include <metafx/libtorch/eager/stand_ins.hpp>
#include <metafx/libtorch/run/effect_log.hpp>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>

namespace metafx::detail {

// Hears, besides, what the program itself learns of its data.
class EagerListener : public SessionListener {
 public:
  // Returns the number to give the program, which is as a rule the suggested one.
  virtual double stand_in_for(const at::Tensor& tensor, double suggested) = 0;
  // The host waits until the device has run all its kernels.
  virtual void on_wait() = 0;
  [[nodiscard]] bool follows_draws() const final { return true; }
};

inline bool is_in_backward() { return torch::autograd::get_current_graph_task_id() != -1; }

inline bool is_on_device(const at::Tensor& tensor) {
  const DatalessStorage* storage = dataless_storage(tensor);
  return storage != nullptr && !storage->is_on_host();
}

// Stands in front of a `Session`, for a whole program and not one model: one that loads data, moves tensors between the
// host and a GPU, and reads numbers from them.
class EagerSession final : Interceptor {
 public:
  EagerSession(const OpTable& table, EagerListener& listener, const AnyDevice& device, const Frontend& frontend,
               Leftovers& leftovers)
      : listener_(&listener),
        frontend_(&frontend),
        session_(table, &listener, device, &leftovers),
        borrowed_(session_.ledger(), leftovers),
        models_gpu_(device.kind == Device::CUDA),
        has_host_(models_gpu_) {
    ledger().simulate();
    if (frontend.is_whole_program) {
      if (models_gpu_) ledger().memory().follow_gpu(device);
      random_state_.emplace();
      session_.draw_from_real_generators();
    }
    ledger().open_on_host(has_host_);
    if (has_host_) session_.take_autocast_from(at::kCUDA);
  }

  ~EagerSession() override { at::autocast::clear_cache(); }

  EagerSession(const EagerSession&) = delete;
  EagerSession& operator=(const EagerSession&) = delete;

  [[nodiscard]] Ledger& ledger() const { return *session_.ledger(); }
  [[nodiscard]] const std::shared_ptr<Ledger>& shared_ledger() const { return session_.ledger(); }
  BorrowedTensors& borrowed() { return borrowed_; }
  [[nodiscard]] bool has_host() const { return has_host_; }
  [[nodiscard]] bool in_call() const { return session_.in_call(); }

  // While it is paused, calls on the host run for real. A tensor that has no values is then all zeros.
  bool pause(bool is_paused) { return std::exchange(is_paused_, is_paused); }
  [[nodiscard]] bool is_paused() const { return is_paused_; }

  // While it is set, LibTorch's own code makes the calls. That sees every tensor on the CPU, and so names the CPU
  // where it means the device. Its buffers get addresses.
  bool enter_library(bool is_in_library) { return std::exchange(is_in_library_, is_in_library); }

  // From now on, tensors of the meta device are taken for those of the modelled one.
  void adopt_meta_device() { adopts_meta_device_ = true; }

  // For a program that never moves its model: there is no host from now on.
  void put_all_on_device() {
    has_host_ = false;
    ledger().open_on_host(false);
    session_.take_autocast_from(at::kCPU);
    for (std::size_t id = 0; id < ledger().size(); ++id) ledger().move_to_device(static_cast<StorageId>(id));
  }

  // Makes `tensor` one of the session's, where it is. Returns false if it has no storage of its own.
  bool adopt(const at::Tensor& tensor) {
    if (!has_plain_storage(tensor)) return false;
    if (session_.owns(tensor)) return true;
    const Placement placement(ledger(), has_host_ && !tensor.is_cuda() && !is_on_device(tensor));
    borrowed_.borrow(tensor);
    return true;
  }

  // As `UntypedStorage.resize_`. Returns the storage if it is one of the session's.
  DatalessStorage* resize(const c10::Storage& given, Int bytes) {
    auto* storage = dataless_storage(given);
    if (storage == nullptr || !storage->belongs_to(session_.ledger())) return nullptr;
    const Placement placement(ledger(), storage->is_on_host());
    storage->reallocate(bytes, session_.ledger());
    return storage;
  }

  // As `torch.cuda.synchronize`.
  void synchronize() { listener_->on_wait(); }

  // The dispatcher cannot tell `to("cpu")` from the device that LibTorch sees in every tensor.
  at::Tensor copy_to_host(const at::Tensor& tensor) {
    const auto leave =
        c10::make_scope_exit([this, outer = std::exchange(moves_to_host_, true)] { moves_to_host_ = outer; });
    return at::_to_copy(tensor);
  }

  // A real tensor for the program to read: the values, or stand-ins for them.
  at::Tensor readable(const at::Tensor& tensor) {
    const DatalessStorage* storage = dataless_storage(tensor);
    if (storage == nullptr) return tensor;
    if (!is_paused_ && is_on_device(tensor)) listener_->on_wait();
    const Untraced untraced;
    // The program may write through the array that it gets, which must not reach a real tensor.
    if (storage->has_values())
      return storage->is_read_only() && !is_paused_ ? real_view(tensor).clone() : real_view(tensor);
    const bool is_asked = !is_paused_ && tensor.numel() > 0;
    const double answer = is_asked ? listener_->stand_in_for(tensor, storage->stand_in.value_or(usual_stand_in)) : 0;
    return at::scalar_tensor(answer, at::kDouble).to(tensor.scalar_type()).expand(tensor.sizes());
  }

 private:
  // Where new storages are, for one scope.
  class Placement {
   public:
    Placement(Ledger& ledger, bool on_host) : ledger_(&ledger), outer_(ledger.opens_on_host()) {
      ledger.open_on_host(on_host);
    }
    ~Placement() { ledger_->open_on_host(outer_); }
    Placement(const Placement&) = delete;
    Placement& operator=(const Placement&) = delete;

   private:
    Ledger* ledger_;
    bool outer_;
  };

  // What the arguments of a call say of where it runs.
  struct Survey {
    std::optional<at::Device> asked{};
    bool has_tensors = false;
    bool has_foreign = false;
    bool has_subclass = false;
    bool has_device_tensor = false;
    bool has_only_meta = true;
  };

  struct Facts {
    LoweredKernel::Lowering lowering;
    std::optional<int> pin_memory;
    bool moves;
    bool sets_storage;
    bool is_like;
    bool is_empty;
    bool reads_number;
    bool pins;
    // Its last result is on the host, wherever its operands are.
    bool returns_lengths;
    bool communicates;
    // Its kernel only calls others, such as one that communicates.
    bool delegates;
  };

  const Facts& facts_of(const c10::FunctionSchema& schema) {
    if (const auto found = facts_.find(&schema); found != facts_.end()) return found->second;
    const std::string_view name = short_name(schema);
    return facts_
        .emplace(&schema, Facts{.lowering = LoweredKernel::find(schema),
                                .pin_memory = schema.argumentIndexWithName("pin_memory"),
                                .moves = name == "to" || name == "type_as",
                                .sets_storage = name == "set_",
                                .is_like = name.ends_with("_like"),
                                .is_empty = name == "empty",
                                .reads_number = name == "_local_scalar_dense",
                                .pins = name == "pin_memory",
                                .returns_lengths = name == "_pack_padded_sequence" || name == "_pad_packed_sequence",
                                .communicates = name.starts_with("c10d::"),
                                .delegates = name.starts_with("_c10d_functional::") || name.starts_with("fsdp::")})
        .first->second;
  }

  Survey survey(std::span<const c10::IValue> arguments) {
    Survey found;
    for (const c10::IValue& argument : arguments) {
      if (argument.isDevice()) found.asked = argument.toDevice();
      if (random_state_) random_state_->note(argument);
      for_each_tensor(argument, [&](const at::Tensor& tensor) {
        if (is_wrapped_number(tensor)) return;
        found.has_tensors = true;
        found.has_only_meta = found.has_only_meta && tensor.is_meta();
        found.has_subclass = found.has_subclass || tensor.key_set().has(c10::DispatchKey::Python);
        found.has_foreign = found.has_foreign || (has_plain_storage(tensor) && !session_.owns(tensor));
        found.has_device_tensor = found.has_device_tensor || tensor.is_cuda() || is_on_device(tensor);
      });
    }
    return found;
  }

  [[nodiscard]] bool runs_on_host(const Survey& given, const Facts& facts) const {
    if (moves_to_host_) return true;
    if (given.asked && !given.asked->is_cpu()) return false;
    if (in_call()) return ledger().opens_on_host();
    if (given.asked && (!frontend_->shows_devices || is_in_library_)) return false;
    // Only for these does Python pass no device unless the program has named one.
    if (given.asked && facts.is_like && !is_in_backward()) return true;
    return given.has_tensors ? !given.has_device_tensor : !is_in_backward();
  }

  at::Generator generator() override { return inner().generator(); }

  bool is_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys) override {
    return inner().is_kernel(op, keys);
  }

  void call(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack& stack) override {
    // vmap and jvp turn the call into others, which come here once they have left all transforms.
    if (keys.has(c10::DispatchKey::FuncTorchDynamicLayerBackMode))
      return op.redispatchBoxed(below_call_key(keys), &stack);
    const Facts& facts = facts_of(op.schema());
    const auto arguments = std::span(stack).last(op.schema().arguments().size());
    const Survey given = survey(arguments);
    if (given.has_subclass) return op.redispatchBoxed(below_call_key(keys), &stack);
    // DTensor works out its results on fake tensors.
    if (!given.has_tensors && c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::FAKE)) {
      const Untraced untraced;
      return op.callBoxed(stack);
    }
    if (facts.pins) return torch::jit::drop(stack, arguments.size() - 1);
    const bool is_pinned =
        facts.pin_memory &&
        std::exchange(arguments[to_index(*facts.pin_memory)], false).toOptional<bool>().value_or(false);
    const bool wants_gpu = given.asked && given.asked->is_cuda();
    require<Error>(!wants_gpu || models_gpu_,
                   "the program asks for a GPU, and a CPU is modelled: name a device, such as h100");
    if (is_paused_ && !wants_gpu && !(has_host_ && given.has_device_tensor) && !in_call())
      return run_for_real(op, stack);
    const bool is_on_meta = given.asked ? given.asked->is_meta() : given.has_tensors && given.has_only_meta;
    if (is_on_meta && !adopts_meta_device_) return run_on_meta_device(op, stack);
    if (given.has_foreign) {
      for (const c10::IValue& argument : arguments) {
        for_each_tensor(argument, [&](const at::Tensor& tensor) { adopt(tensor); });
      }
      return op.callBoxed(stack);  // the dispatcher must work out the keys again
    }
    if (!frontend_->shows_devices && facts.moves && is_being_printed(arguments)) {
      at::Tensor shown = readable(arguments.front().toTensor());
      torch::jit::drop(stack, arguments.size());
      const Untraced untraced;
      stack.emplace_back(shown.to(at::kDouble).contiguous());
      return;
    }
    if (frontend_->before_call && !in_call())
      frontend_->before_call(op.schema(), torch::jit::last(stack, arguments.size()));
    if (!frontend_->shows_devices)
      session_.take_autocast_from(at::autocast::is_autocast_enabled(at::kCUDA) ? at::kCUDA : at::kCPU);
    const bool on_host = has_host_ && (is_pinned || runs_on_host(given, facts));
    const Placement placement(ledger(), on_host);
    if (facts.sets_storage) return set_storage(op.schema(), stack);
    for (c10::IValue& argument : arguments) {
      if (argument.isDevice()) argument = at::Device(at::kCPU);
      for_each_tensor(argument, forget_weight);
    }
    inner().call(op, keys, stack);
    if (is_in_library_ && facts.is_empty) give_address(stack.back().toTensor());
    if (facts.returns_lengths && has_host_) stack.back() = copy_to_host(stack.back().toTensor());
    if (facts.moves && has_host_ && !on_host && !is_on_device(stack.back().toTensor()))
      stack.back() = at::_to_copy(stack.back().toTensor(), at::TensorOptions(at::kCUDA));
  }

  void kernel(const c10::OperatorHandle& op, Stack& stack) override {
    const Facts& facts = facts_of(op.schema());
    const auto arguments = torch::jit::last(stack, op.schema().arguments().size());
    // LibTorch's own derivatives have their own usual answers.
    if (facts.reads_number && !is_in_derivative()) return read_number(stack);
    if (facts.lowering == nullptr && !facts.communicates && !facts.delegates) return inner().kernel(op, stack);
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    if (facts.delegates) return op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
    const auto record = [&](BoundCall call, const Tensors& results) { listener_->on_kernel(std::move(call), results); };
    std::optional<Stack> results = facts.communicates
                                       ? SimulatedCollective(op.schema(), arguments, *frontend_, record).run()
                                       : (LoweredKernel(arguments, record).*facts.lowering)();
    if (!results) return inner().kernel(op, stack);
    torch::jit::drop(stack, arguments.size());
    stack.insert(stack.end(), results->begin(), results->end());
  }

  // That is how `<<` begins, which then reads through a pointer.
  static bool is_being_printed(std::span<const c10::IValue> arguments) {
    const at::Tensor& self = arguments[0].toTensor();
    return arguments.size() > 2 && arguments[1].isDevice() && arguments[1].toDevice().is_cpu() &&
           arguments[2].isInt() && arguments[2].toScalarType() == at::kDouble && self.scalar_type() != at::kDouble &&
           is_dataless(self) && dataless_storage(self)->is_small() && !(self.requires_grad() && self.is_leaf());
  }

  static bool is_in_derivative() {
    const auto node = torch::autograd::get_current_node();
    return node && !at::GradMode::is_enabled() && has_formula_for_special_data(node->name());
  }

  static void forget_weight(const at::Tensor& tensor) {
    DatalessStorage* storage = dataless_storage(tensor);
    if (storage != nullptr && storage->has_values() && tensor.requires_grad()) storage->discard_values();
  }

  void read_number(Stack& stack) {
    const at::Tensor tensor = std::move(stack.back()).toTensor();
    const DatalessStorage& storage = *dataless_storage(tensor);
    if (storage.has_values() && storage.is_drawn) listener_->on_random_answer();
    const at::Tensor real = readable(tensor);
    const Untraced untraced;
    stack.back() = real.item();
  }

  void run_for_real(const c10::OperatorHandle& op, Stack& stack) {
    for (c10::IValue& argument : std::span(stack).last(op.schema().arguments().size()))
      replace_tensors(argument, [&](const at::Tensor& tensor) { return readable(tensor); });
    const Untraced untraced;
    op.callBoxed(stack);
  }

  static void run_on_meta_device(const c10::OperatorHandle& op, Stack& stack) {
    const Untraced untraced;
    for (c10::IValue& argument : std::span(stack).last(op.schema().arguments().size())) {
      replace_tensors(argument, [](const at::Tensor& tensor) {
        if (!is_dataless(tensor)) return tensor;
        return at::Tensor(at::detail::empty_strided_meta(tensor.sizes(), tensor.strides(), tensor.scalar_type()));
      });
    }
    op.callBoxed(stack);
  }

  // Unpickling and deep copies build their tensors with `set_`.
  void set_storage(const c10::FunctionSchema& schema, Stack& stack) {
    const auto arguments = torch::jit::last(stack, schema.arguments().size());
    const at::Tensor& self = arguments[0].toTensor();
    MetaTensor geometry = meta({0}, to_dtype(self.scalar_type()));
    c10::Storage storage;
    if (arguments.size() == 1) {
      storage = make_storage(0, session_.ledger());
    } else if (arguments[1].isTensor()) {
      storage = arguments[1].toTensor().storage();
      geometry = meta_of(arguments[1].toTensor());
    } else {
      storage = own_storage(arguments[1].toStorage());
      geometry = meta({static_cast<Int>(storage.nbytes()) / itemsize(geometry.dtype)}, geometry.dtype);
    }
    c10::TensorImpl& changed = *self.unsafeGetTensorImpl();
    changed.set_storage_keep_dtype(std::move(storage));
    set_geometry(self, geometry);
    if (arguments.size() > 2) {
      const std::vector<Int> strides = arguments[4].toIntVector();
      changed.set_sizes_contiguous(arguments[3].toIntVector());
      if (!strides.empty()) changed.set_sizes_and_strides(arguments[3].toIntVector(), strides);
      changed.set_storage_offset(arguments[2].toInt());
    }
    seal(self);
    torch::jit::drop(stack, arguments.size() - 1);
  }

  c10::Storage own_storage(const c10::Storage& given) {
    const auto* storage = dataless_storage(given);
    return storage != nullptr && storage->belongs_to(session_.ledger()) ? given : borrowed_.storage_for(given, true);
  }

  Interceptor& inner() { return session_.as_interceptor(); }

  EagerListener* listener_;
  const Frontend* frontend_;
  std::optional<RandomStateGuard> random_state_;
  Session session_;
  BorrowedTensors borrowed_;
  std::unordered_map<const c10::FunctionSchema*, Facts> facts_;
  bool models_gpu_;
  bool has_host_;
  bool is_paused_ = false;
  bool is_in_library_ = false;
  bool moves_to_host_ = false;
  bool adopts_meta_device_ = false;
  HookScope hooks_{{.session = this, .events = listener_}};
};

}  // namespace metafx::detail
