#include <cstdint>
#include <metafx/support/count.hpp>
#include <metafx/support/inline_vector.hpp>
#include <metafx/support/name_table.hpp>
#include <metafx/support/text_table.hpp>
#include <metafx/support/units.hpp>
#include <set>
#include <string>

#include "checks.hpp"

namespace metafx {
namespace {

TEST_CASE("a count is exact past 2^64, and refuses to overflow") {
  const Count big = Count(UINT64_MAX) * 1000 + 7;
  CHECK(big.to_string() == "18446744073709551615007");
  CHECK(big / 1000 == UINT64_MAX);
  CHECK(Count().to_string() == "0");
  CHECK_THROWS_WITH(big * big, says("overflows 128 bits"));
  CHECK_THROWS_WITH(Count(-1), says("cannot be -1"));
}

TEST_CASE("integer arithmetic is checked, and rounds as Python does") {
  STATIC_CHECK(detail::floor_div(-7, 2) == -4);
  STATIC_CHECK(detail::ceil_div(7, 2) == 4);
  STATIC_CHECK(detail::ceil_div(-7, 2) == -3);
  STATIC_CHECK(detail::floor_to_int(-0.5) == -1);
  CHECK_THROWS_WITH(detail::checked_mul(INT64_MAX, 2), says("overflows"));
  CHECK_THROWS_WITH(detail::floor_div(INT64_MIN, -1), says("overflows"));
  CHECK_THROWS_WITH(detail::floor_div(1, 0), says("by zero"));
  CHECK_THROWS_WITH(detail::floor_to_int(1e30), says("does not fit"));
}

TEST_CASE("units have three significant digits") {
  CHECK(format_bytes(0) == "0 B");
  CHECK(format_bytes(999) == "999 B");
  CHECK(format_bytes(1234) == "1.23 kB");
  CHECK(format_bytes(999'600) == "1.00 MB");
  CHECK(format_flops(32'713'474'048) == "32.7 GFLOP");
  CHECK(format_count(128) == "128");
  CHECK(format_count(99'960'000) == "100 M");
}

TEST_CASE("an inline vector edits in place up to its capacity") {
  detail::InlineVector<Int, 4> values{1, 3};
  values.insert(1, 2);
  values.push_back(4);
  CHECK(text_of(values) == "[1, 2, 3, 4]");
  CHECK_THROWS_WITH(values.push_back(5), says("limit of 4"));
  values.erase(0);
  CHECK(text_of(values.last(2) + values.first(1)) == "[3, 4, 2]");
}

TEST_CASE("a name table gives unique names whose views stay valid") {
  detail::NameTable table;
  const std::string_view first = table[table.claim_unique("relu")];
  CHECK(table[table.claim_unique("relu_1")] == "relu_1");
  CHECK(table[table.claim_unique("relu")] == "relu_2");
  std::set<std::string_view> names;
  for (int i = 0; i < 5000; ++i) names.insert(table[table.claim_unique("relu")]);
  CHECK(names.size() == 5000);
  CHECK(first == "relu");

  detail::NameTable copy = table;
  CHECK(copy[copy.claim_unique("relu")] == "relu_5003");
}

TEST_CASE("a text table lines up characters, and defuses control codes") {
  detail::TextTable table({detail::TextTable::Align::Left, detail::TextTable::Align::Right});
  table.add_row({"größe", "1"});
  table.add_row({"a\x1b[2J", "100"});
  CHECK(text_of(table) == "größe    1\na?[2J  100\n");
}

}  // namespace
}  // namespace metafx
