#pragma once

// What a session needs to know of an operator.

#include <algorithm>
#include <map>
#include <metafx/libtorch/aten/bind_call.hpp>
#include <metafx/libtorch/aten/hooks.hpp>
#include <metafx/libtorch/dataless/packed_sequences.hpp>
#include <string_view>
#include <vector>

namespace metafx::detail {

// The operators that a session does not simply run.
enum class Peculiarity : std::uint8_t {
  None,
  Assertion,        // checks data, and is taken to pass
  Equality,         // asks whether two tensors have the same data
  Number,           // asks for an element
  Positions,        // asks where the elements are not zero
  OneHot,           // on the CPU, reads its data only to check it
  DirectKernel,     // where it needs no gradient, runs a kernel without the dispatcher
  FusedOnlyOnCuda,  // gets a kernel for the sake of its derivative, and its composite is called by hand for the CPU
  Recurrent,        // runs in cuDNN on a GPU
  ChecksArguments,  // reads a flag only to check its arguments
  MakesSparse,      // may return a sparse tensor, though it is given none
};

struct OperatorFacts {
  // Its CPU implementation is calls of other operators, above autograd.
  bool is_composite = false;
  // Its CPU kernel is calls of other operators, below autograd.
  bool has_composite_kernel = false;
  bool has_meta_kernel = false;
  // It is one of ATen's. The composite kernel of another library may be any code.
  bool is_builtin = false;
  bool returns_tensors = false;
  // It is a custom operator for which autograd knows no formula.
  bool lacks_derivative = false;
  Peculiarity peculiarity = Peculiarity::None;
  std::vector<std::size_t> positions_of_lengths{};
  ArgumentMap arguments{};
};

inline Peculiarity peculiarity_of(const c10::FunctionSchema& schema) {
  using enum Peculiarity;
  static const std::map<std::string_view, Peculiarity> listed{{"_assert_async", Assertion},
                                                              {"equal", Equality},
                                                              {"_local_scalar_dense", Number},
                                                              {"nonzero", Positions},
                                                              {"one_hot", OneHot},
                                                              {"max_pool1d", DirectKernel},
                                                              {"_fused_rms_norm", FusedOnlyOnCuda},
                                                              {"lstm", Recurrent},
                                                              {"gru", Recurrent},
                                                              {"rnn_tanh", Recurrent},
                                                              {"rnn_relu", Recurrent},
                                                              {"quantile", ChecksArguments},
                                                              {"nanquantile", ChecksArguments},
                                                              {"_sparse_coo_tensor_unsafe", MakesSparse},
                                                              {"_sparse_coo_tensor_with_dims_and_tensors", MakesSparse},
                                                              {"_embedding_bag_backward", MakesSparse}};
  const auto found = listed.find(short_name(schema));
  return found != listed.end() && !schema.is_mutable() ? found->second : None;
}

// On a backend key an operator's composite kernel outranks the fallback, so each needs a kernel of its own.
// That is registered when the operator is first called: doing it for all would take 70 ms.
inline OperatorFacts register_and_describe(const c10::OperatorHandle& op, const OpTable& table) {
  const auto lock = lock_kernel_tables();
  using Key = c10::DispatchKey;
  const Peculiarity peculiarity = peculiarity_of(op.schema());
  const bool has_cpu = op.hasKernelForDispatchKey(Key::CPU) || peculiarity == Peculiarity::FusedOnlyOnCuda;
  const bool has_explicit = op.hasKernelForDispatchKey(Key::CompositeExplicitAutograd) ||
                            op.hasKernelForDispatchKey(Key::CompositeExplicitAutogradNonFunctional);
  if ((has_cpu || has_explicit) && !op.hasKernelForDispatchKey(kernel_key)) {
    const auto kernel = c10::KernelFunction::makeFromBoxedFunction<&kernel_hook>();
    keep_forever(c10::Dispatcher::singleton().registerImpl(op.operator_name(), kernel_key, kernel, std::nullopt,
                                                           nullptr, "metafx"));
  }
  return {.is_composite = !has_cpu && !has_explicit && op.hasKernelForDispatchKey(Key::CompositeImplicitAutograd),
          .has_composite_kernel = !has_cpu && has_explicit,
          .has_meta_kernel = op.hasKernelForDispatchKey(Key::Meta),
          .is_builtin = op.schema().name().starts_with("aten::"),
          .returns_tensors = std::ranges::any_of(op.schema().returns(),
                                                 [](const c10::Argument& result) {
                                                   return is_tensor_type(*result.type()) ||
                                                          is_tensor_list_type(*result.type());
                                                 }),
          .lacks_derivative = !op.schema().name().starts_with("aten::") && (has_cpu || has_explicit) &&
                              !op.hasKernelForAnyDispatchKey(c10::autograd_dispatch_keyset) &&
                              !op.hasKernelForDispatchKey(Key::Autograd),
          .peculiarity = peculiarity,
          .positions_of_lengths = positions_of_lengths(op.schema()),
          .arguments = map_schema(table, op.schema())};
}

}  // namespace metafx::detail
