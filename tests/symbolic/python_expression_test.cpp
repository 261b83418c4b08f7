#include <metafx/symbolic/python_expression.hpp>
#include <string>

#include "checks.hpp"

namespace metafx {
namespace {

Scalar python(std::string_view text) {
  return detail::PythonExpression::evaluate(text, [](const detail::FrameValue& value) -> Int {
    const std::string path = detail::concat(detail::join(value.keys, "/"), ' ', value.method, ' ', value.dim);
    return path == "batch/ids/0 size 1" ? 12 : static_cast<Int>(path.size());
  });
}

TEST_CASE("a guard is evaluated as Python would") {
  CHECK(python("2 + 3*4 - 10 // 4") == Scalar(12));
  CHECK(python("-7 // 2") == Scalar(-4));
  CHECK(python("(-7) % 4") == Scalar(1));
  CHECK(python("-2**2") == Scalar(-4));
  CHECK(python("2**3**2") == Scalar(512));
  CHECK(python("7 / 2 < 3.75") == Scalar(true));
  CHECK(python("1 < 2 or 2 < 1 and 2 < 1") == Scalar(true));
  CHECK(python("not 1 == 2 and True") == Scalar(true));
  CHECK(python("max(3, min(9, 5), 4) if 1e3 <= math.inf else 0") == Scalar(5));
  CHECK(python("math.ceil(torch.sym_float(7) / 2) + abs(-1) + round(2.5)") == Scalar(7));
  CHECK(python("L['batch'].ids[0].size()[1] * 2") == Scalar(24));
}

TEST_CASE("a guard that cannot be read is an error") {
  for (const std::string& text : {std::string("1 +"), std::string("(1"), std::string("1 2"), std::string("open(1)"),
                                  std::string(9999, '('), std::string("L[")})
    CHECK_THROWS_AS(python(text), Error);
}

}  // namespace
}  // namespace metafx
