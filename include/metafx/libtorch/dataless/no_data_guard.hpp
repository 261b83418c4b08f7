#pragma once

#include <memory>
#include <metafx/ops/default_table.hpp>
#include <utility>

namespace metafx {

namespace detail {

class Session;

std::shared_ptr<Session> start_session(const OpTable& table);

}  // namespace detail

/// While it lives, the tensors that its thread makes have sizes but no data, so a model of any size can be
/// constructed. Such a model can be traced and profiled afterwards, but not run.
class NoDataGuard {
 public:
  /// `table` has the rules for the ops that will be called.
  template <class Ops = DefaultOps>
  explicit NoDataGuard(const OpTable& table = OpTable::of<Ops>()) : session_(detail::start_session(table)) {}
  NoDataGuard(const NoDataGuard&) = delete;
  NoDataGuard& operator=(const NoDataGuard&) = delete;
  ~NoDataGuard() = default;

 private:
  std::shared_ptr<detail::Session> session_;
};

/// Constructs a `Model` under a `NoDataGuard`: `auto llama = without_data<Llama>(config);`.
template <class Model, class... Args>
Model without_data(Args&&... args) {
  const NoDataGuard guard;
  return Model(std::forward<Args>(args)...);
}

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/libtorch/dataless/no_data_guard.ipp>
#endif
