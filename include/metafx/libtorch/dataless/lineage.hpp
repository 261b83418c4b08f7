#pragma once

#include <array>
#include <cstdint>
#include <memory>

namespace metafx::detail {

class DeferredStorage;

// Where the contents of a data-less storage come from.
struct Lineage {
  struct Ancestor {
    // The number of a real tensor that needs no gradient, from 1. Zero stands for none.
    std::uint32_t source = 0;
    // The kernels in between.
    std::uint32_t distance = UINT32_MAX;
  };

  // Null if they depend on an input or on chance.
  std::shared_ptr<DeferredStorage> contents{};
  // The nearest, in order.
  std::array<Ancestor, 4> ancestors{};
};

}  // namespace metafx::detail
