#pragma once

#include <metafx/libtorch/dataless/session.hpp>
#include <metafx/ops/default_ops.hpp>
#include <utility>

namespace metafx {

/// While it lives, the tensors that its thread makes have sizes but no data, so a model of any size can be
/// constructed. Such a model can be traced and profiled afterwards, but not run.
class NoDataGuard {
 public:
  /// `table` has the rules for the ops that will be called.
  explicit NoDataGuard(const OpTable& table = OpTable::of<DefaultOps>()) : session_(table) {}

 private:
  detail::Session session_;
};

/// Constructs a `Model` under a `NoDataGuard`: `auto llama = without_data<Llama>(config);`.
template <class Model, class... Args>
Model without_data(Args&&... args) {
  const NoDataGuard guard;
  return Model(std::forward<Args>(args)...);
}

}  // namespace metafx
