#pragma once

#include <typeinfo>

namespace metafx::detail {

// As dynamic_cast to a final class, at a fraction of the cost.
template <class Final, class Base>
Final* if_exactly(Base* object) {
  return object != nullptr && typeid(*object) == typeid(Final) ? static_cast<Final*>(object) : nullptr;
}

}  // namespace metafx::detail
