// It needs the headers and the libraries of LibTorch, and little time to compile.

#include <ATen/ops/scalar_tensor.h>

#include <iostream>
#include <metafx/libtorch/aten/convert.hpp>

int main() { std::cout << metafx::meta_of(at::scalar_tensor(1)) << '\n'; }
