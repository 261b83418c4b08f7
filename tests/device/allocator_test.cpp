#include <catch2/generators/catch_generators.hpp>
#include <map>
#include <metafx/device/caching_allocator.hpp>
#include <random>
#include <set>

#include "checks.hpp"

namespace metafx::allocator_test {
namespace {

constexpr Int mebibyte = Int{1} << 20U;

TEST_CASE("the caching allocator rounds requests, and takes segments by their size") {
  const auto after = [](Int bytes) {
    CachingAllocator allocator;
    allocator.allocate(bytes);
    return std::pair(allocator.allocated_bytes(), allocator.reserved_bytes());
  };
  CHECK(after(1) == std::pair(Int{512}, 2 * mebibyte));
  CHECK(after(mebibyte) == std::pair(mebibyte, 2 * mebibyte));
  CHECK(after(mebibyte + 1) == std::pair(mebibyte + 512, 20 * mebibyte));
  CHECK(after(10 * mebibyte) == std::pair(10 * mebibyte, 10 * mebibyte));
  // A rest of more than 1 MiB is split off, and a smaller one is charged to the block.
  CHECK(after((10 * mebibyte) + 512) == std::pair((10 * mebibyte) + 512, 12 * mebibyte));
  CHECK(after(11 * mebibyte) == std::pair(12 * mebibyte, 12 * mebibyte));
}

TEST_CASE("the caching allocator reuses the smallest block that fits, and frees its cache only under pressure") {
  CachingAllocator allocator(100 * mebibyte);
  const auto take = [&](Int mebibytes) { return allocator.allocate(mebibytes * mebibyte); };
  const auto large = take(40).value();
  const auto small = take(30).value();
  allocator.free(large);
  allocator.free(small);
  CHECK(take(12) == small);
  CHECK(allocator.reserved_bytes() == 70 * mebibyte);
  // The segment of 40 goes back, and that of 30 cannot.
  CHECK(take(60).has_value());
  CHECK(allocator.reserved_bytes() == 90 * mebibyte);
  CHECK_FALSE(take(20).has_value());
  allocator.free(small);
  CHECK(take(30) == small);
  CHECK_THROWS_WITH(allocator.free(small + 512), says("no block"));
}

TEST_CASE("the caching allocator's blocks never overlap, and all merge again") {
  std::mt19937_64 engine(1);  // NOLINT(bugprone-random-generator-seed): the test is to repeat
  CachingAllocator allocator(
      {}, parse_allocator_settings(
              GENERATE("", "expandable_segments:True", "max_split_size_mb:20", "roundup_power2_divisions:4")));
  std::map<Int, Int> live;
  for (int step = 0; step < 3000; ++step) {
    const auto bytes = static_cast<Int>(1 + (engine() % (std::uint64_t{1} << (engine() % 26))));
    const auto added = live.emplace(allocator.allocate(bytes).value(), bytes).first;
    REQUIRE((std::next(added) == live.end() || added->first + bytes <= std::next(added)->first));
    REQUIRE((added == live.begin() || std::prev(added)->first + std::prev(added)->second <= added->first));
    if (step % 100 == 0) allocator.empty_cache();
    REQUIRE(allocator.reserved_bytes() >= allocator.allocated_bytes());
    while (live.size() > engine() % 200) {
      allocator.free(live.extract(std::next(live.begin(), static_cast<Int>(engine() % live.size()))).key());
    }
  }
  for (const auto& block : live) allocator.free(block.first);
  allocator.empty_cache();
  CHECK((allocator.allocated_bytes() == 0 && allocator.reserved_bytes() == 0));
}

TEST_CASE("expandable segments reuse the pages that plain ones leave in pieces") {
  const auto takes_large_block = [](const char* settings) {
    CachingAllocator allocator(200 * mebibyte, parse_allocator_settings(settings));
    allocator.free(allocator.allocate(160 * mebibyte).value());
    allocator.allocate(20 * mebibyte);
    const bool fits = allocator.allocate(170 * mebibyte).has_value();
    return std::pair(fits, allocator.reserved_bytes() / mebibyte);
  };
  CHECK(takes_large_block("") == std::pair(false, Int{160}));
  // They grow by pages of 20 MiB.
  CHECK(takes_large_block("expandable_segments:True") == std::pair(true, Int{200}));
  // The block of 160 stays whole, and so can be given back.
  CHECK(takes_large_block("max_split_size_mb:100") == std::pair(true, Int{190}));
}

TEST_CASE("sizes are rounded to the divisions of their range") {
  const auto rounded = [](const char* settings, Int bytes) {
    CachingAllocator allocator({}, parse_allocator_settings(settings));
    allocator.allocate(bytes);
    return allocator.allocated_bytes();
  };
  CHECK(rounded("roundup_power2_divisions:4", 4200) == 5120);
  CHECK(rounded("roundup_power2_divisions:4", 4096) == 4096);
  CHECK(rounded("roundup_power2_divisions:[64:2,>:8]", 70 * mebibyte) == 96 * mebibyte);
  CHECK(rounded("roundup_power2_divisions:[64:2,>:8]", 260 * mebibyte) == 288 * mebibyte);
}

TEST_CASE("the allocator's settings are read as people write them, or refused by name") {
  const AllocatorSettings read = parse_allocator_settings(
      " expandable_segments : true, roundup_power2_divisions:[256:1, >:4],garbage_collection_threshold:0.8,"
      "max_split_size_mb:512,");
  CHECK(text_of(read) == "expandable_segments:True,max_split_size_mb:512,roundup_power2_divisions:[256:1,512:4]");
  CHECK(parse_allocator_settings(text_of(read)) == read);
  const std::map<const char*, const char*> refused{{"expandable_segment:True", "'expandable_segment'"},
                                                   {"expandable_segments", "True or False"},
                                                   {"max_split_size_mb:5", "from 20 on"},
                                                   {"roundup_power2_divisions:3", "powers of two"},
                                                   {"roundup_power2_divisions:[4:2", "']'"},
                                                   {"backend:cudaMallocAsync", "native"}};
  for (const auto& refusal : refused) CHECK_THROWS_WITH(parse_allocator_settings(refusal.first), says(refusal.second));
}

TEST_CASE("a set of intervals has the numbers that a set of numbers has") {
  std::mt19937_64 engine(2);  // NOLINT(bugprone-random-generator-seed): the test is to repeat
  detail::IntervalSet intervals;
  std::set<Int> numbers;
  for (int step = 0; step < 1000; ++step) {
    const auto first = static_cast<Int>(engine() % 100);
    const Int end = first + 1 + static_cast<Int>(engine() % 20);
    REQUIRE(intervals.count(first, end) == std::distance(numbers.lower_bound(first), numbers.lower_bound(end)));
    if (engine() % 2 == 0) {
      intervals.insert(first, end);
      for (Int number = first; number < end; ++number) numbers.insert(number);
    } else {
      intervals.erase(first, end);
      numbers.erase(numbers.lower_bound(first), numbers.lower_bound(end));
    }
  }
}

}  // namespace
}  // namespace metafx::allocator_test
