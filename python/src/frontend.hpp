#pragma once

// What the interpreter knows of a call: its line, and the cost that the user has stated for it.

#include <pybind11/pybind11.h>
#include <torch/csrc/jit/python/pybind_utils.h>

#include <map>
#include <memory>
#include <metafx/libtorch/eager/frontend.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace metafx::python {

namespace py = pybind11;

class SourceLines {
 public:
  // `name_file` gives the name to show for a file, or None if its frames are to be passed over.
  explicit SourceLines(py::function name_file) : name_file_(std::move(name_file)) {}

  std::string_view current() {
    const py::gil_scoped_acquire gil;
    for (auto frame = py::reinterpret_borrow<py::object>(as_object(PyEval_GetFrame())); frame;) {
      auto* raw = reinterpret_cast<PyFrameObject*>(frame.ptr());
      Function& function = function_of(py::reinterpret_steal<py::object>(as_object(PyFrame_GetCode(raw))));
      if (function.file) {
        const int line = PyFrame_GetLineNumber(raw);
        std::string& text = function.lines[line];
        if (text.empty()) text = *function.file + ':' + std::to_string(line);
        return text;
      }
      frame = py::reinterpret_steal<py::object>(as_object(PyFrame_GetBack(raw)));
    }
    return {};
  }

 private:
  struct Function {
    // Keeps the address from being reused.
    py::object code;
    std::optional<std::string> file;
    std::map<int, std::string> lines{};
  };

  static PyObject* as_object(void* object) { return static_cast<PyObject*>(object); }

  Function& function_of(const py::object& code) {
    if (const auto found = functions_.find(code.ptr()); found != functions_.end()) return found->second;
    auto file = name_file_(code.attr("co_filename")).cast<std::optional<std::string>>();
    return functions_.emplace(code.ptr(), Function{code, std::move(file)}).first->second;
  }

  py::function name_file_;
  std::unordered_map<const PyObject*, Function> functions_;
};

// `costs` has a function for each operator whose cost is stated, by its name. It takes the operator's arguments.
inline std::optional<Int> stated_flops(const py::dict& costs, const c10::FunctionSchema& schema,
                                       c10::ArrayRef<c10::IValue> arguments) {
  const py::gil_scoped_acquire gil;
  const py::str name(schema.name());
  if (!costs.contains(name)) return std::nullopt;
  const py::list positional;
  const py::dict named;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& formal = schema.arguments()[i];
    if (formal.kwarg_only()) {
      named[py::str(formal.name())] = torch::jit::toPyObject(arguments[i]);
    } else {
      positional.attr("append")(torch::jit::toPyObject(arguments[i]));
    }
  }
  return costs[name](*positional, **named).cast<Int>();
}

inline detail::Frontend make_frontend(py::function name_file, py::dict costs) {
  const auto lines = std::make_shared<SourceLines>(std::move(name_file));
  return {.source_line = [lines] { return lines->current(); },
          .flops = [costs = std::move(costs)](
                       const c10::FunctionSchema& schema,
                       c10::ArrayRef<c10::IValue> arguments) { return stated_flops(costs, schema, arguments); }};
}

}  // namespace metafx::python
