#include <torch/torch.h>

#include <catch2/catch_test_macros.hpp>
#include <metafx/libtorch.hpp>
