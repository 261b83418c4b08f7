#pragma once

// What the files of the extension module share.

#include <pybind11/pybind11.h>

#include <sstream>
#include <string>
#include <utility>

namespace metafx::python {

namespace py = pybind11;

std::string text_of(const auto& write) {
  std::ostringstream out;
  write(out);
  return std::move(out).str();
}

void bind_what_ifs(py::module_& module);
void bind_search(py::module_& module);

}  // namespace metafx::python
