// libFuzzer's entry points. METAFX_FUZZ names the target: see ./dev fuzz.

#include <algorithm>
#include <cstdlib>
#include <random>
#include <string>

#include "mutate.hpp"
#include "targets.hpp"

namespace metafx::fuzz {
namespace {

const Target& chosen_target() {
  static const Target& target = []() -> const Target& {
    const char* const name = std::getenv("METAFX_FUZZ");
    const auto* const found = std::ranges::find(targets, std::string_view(name != nullptr ? name : ""), &Target::name);
    require<Error>(found != targets.end(), "METAFX_FUZZ names no target");
    return *found;
  }();
  return target;
}

}  // namespace
}  // namespace metafx::fuzz

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t capacity);

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static_cast<void>(metafx::fuzz::chosen_target().run({data, size}));
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t capacity, unsigned seed) {
  std::minstd_rand random(seed);
  if (size == 0 || data[0] != '{' || random() % 8 == 0) return LLVMFuzzerMutate(data, size, capacity);
  return metafx::fuzz::with_other_value({data, size}, random).copy(data, capacity);
}
// NOLINTEND(readability-identifier-naming)
