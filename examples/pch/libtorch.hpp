#include <torch/torch.h>

#include <metafx/libtorch.hpp>
