#pragma once

#include <metafx/libtorch/aten/hooks.hpp>
#include <metafx/trace/meta_arg.hpp>

namespace metafx::detail {

// Makes the data-less tensor for each input of a step.
class InputMaker {
 public:
  virtual at::Tensor make_input(const MetaArg& input) = 0;
  // A tensor that is passed twice is one input.
  virtual at::Tensor make_input(const at::Tensor& tensor) = 0;
  at::Tensor make_input(const MetaTensor& meta) { return make_input(MetaArg{.tensor = meta}); }

 protected:
  ~InputMaker() = default;
};

}  // namespace metafx::detail
