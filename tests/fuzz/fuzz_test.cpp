// What ./dev fuzz has found, and a short seeded run of it.

#include <catch2/generators/catch_generators.hpp>
#include <metafx/support/file.hpp>

#include "checks.hpp"
#include "mutate.hpp"
#include "targets.hpp"

namespace metafx::fuzz {
namespace {

TEST_CASE("what the fuzzers have found is refused with an error") {
  for (const auto& entry : std::filesystem::directory_iterator(METAFX_SOURCE_DIR "/tests/fuzz/finds")) {
    const std::string name = entry.path().filename().string();
    INFO(name);
    const auto* const target = std::ranges::find(targets, name.substr(0, name.find('-')), &Target::name);
    REQUIRE(target != targets.end());
    CHECK_FALSE(target->run(detail::read_file(entry.path(), 1U << 20U)));
  }
}

TEST_CASE("a stored file with one value changed is read, or refused with an error") {
  const std::string name = GENERATE("graph", "plan");
  const Target& target = *std::ranges::find(targets, name, &Target::name);
  const std::string original = detail::read_file(METAFX_SOURCE_DIR "/tests/fixtures/" + name + "_v1.json", 1U << 20U);
  REQUIRE_NOTHROW(target.read(original));
  std::minstd_rand random(static_cast<unsigned>(original.size()));
  int refused = 0;
  for (int trial = 0; trial < 300; ++trial) refused += target.run(with_other_value(original, random)) ? 0 : 1;
  CHECK(refused > 30);
}

}  // namespace
}  // namespace metafx::fuzz
