#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <functional>
#include <metafx/meta/dims.hpp>
#include <optional>
#include <string_view>

namespace metafx::detail {

// What only the language of an eager program can tell. Either may be empty.
struct Frontend {
  // The file and line of the call that is being made. The text lasts as long as the simulation.
  std::function<std::string_view()> source_line{};
  // The FLOPs of a call of another library's operator, if its user has stated them.
  std::function<std::optional<Int>(const c10::FunctionSchema&, c10::ArrayRef<c10::IValue>)> flops{};
};

}  // namespace metafx::detail
