#pragma once

#ifdef METAFX_COMPILED
#include <metafx/libtorch/dataless/no_data_guard.hpp>
#endif

#include <memory>
#include <metafx/libtorch/dataless/session.hpp>
#include <metafx/support/compiled.hpp>

namespace metafx::detail {

METAFX_INLINE std::shared_ptr<Session> start_session(const OpTable& table) { return std::make_shared<Session>(table); }

}  // namespace metafx::detail
