#pragma once

// Random kernels of a trace draw from copies of the program's generators, which other threads may be using.

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <cstddef>
#include <metafx/libtorch/aten/boxed.hpp>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail {

class PrivateDraws {
 public:
  // `op`, or its overload that takes a generator. Nothing, if it has none.
  static std::optional<c10::OperatorHandle> with_generator(const c10::OperatorHandle& op) {
    if (op.schema().argumentIndexWithName("generator")) return op;
    const std::string& overload = op.schema().overload_name();
    return c10::Dispatcher::singleton().findSchema(
        {op.schema().name(), overload.empty() ? "generator" : overload + "_generator"});
  }

  // Makes `arguments` those of `with_generator(op)`, which it returns.
  c10::OperatorHandle redirect(const c10::OperatorHandle& op, Stack& arguments) {
    c10::OperatorHandle drawing = with_generator(op).value();
    const auto place = static_cast<std::ptrdiff_t>(drawing.schema().argumentIndexWithName("generator").value());
    if (drawing != op) arguments.emplace(arguments.begin() + place);
    c10::IValue& generator = arguments.begin()[place];
    generator = generator.isGenerator() ? copy_of(generator.toGenerator()) : usual();
    return drawing;
  }

  at::Generator usual() { return copy_of(at::globalContext().defaultGenerator(at::kCPU)); }

 private:
  at::Generator copy_of(at::Generator original) {
    for (const auto& [known, copy] : copies_) {
      if (known == original) return copy;
    }
    const std::scoped_lock lock(original.mutex());
    return copies_.emplace_back(original, original.clone()).second;
  }

  std::vector<std::pair<at::Generator, at::Generator>> copies_;
};

}  // namespace metafx::detail
