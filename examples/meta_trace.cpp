// Prints the forward and backward kernels of AlexNet at a batch of 1000, without allocating its activations.

#include <metafx/libtorch.hpp>

#include "models/alexnet.hpp"

int main() { metafx::meta_trace(models::alexnet(), metafx::meta_arg("x", {1000, 3, 224, 224})).print_tabular(); }
