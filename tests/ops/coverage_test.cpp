// docs/operators.md ends with a table that is made from the op set. METAFX_UPDATE_DOCS=1 writes it again.

#include <cstdlib>
#include <map>
#include <metafx/ops/default_ops.hpp>
#include <metafx/support/file.hpp>
#include <metafx/support/output_file.hpp>
#include <set>
#include <string>

#include "checks.hpp"

namespace metafx {
namespace {

std::string coverage_table() {
  std::map<Work, std::set<std::string>> names;
  for (const auto& [name, overload] : OpTable::of<>().overloads()) {
    struct Absent {
      Absent() = default;
      explicit Absent(Scalar /*number*/) {}
    };
    std::vector<Absent> operands;
    const Work work = OpTable::of<>().bind({std::string(name), std::string(overload)}, operands).work();
    names[work].insert(detail::concat('`', name, overload == "out" ? ".out`" : "`"));
  }
  std::string table = "| Cost | Ops |\n|---|---|\n";
  for (const auto& [work, cost] :
       {std::pair(Work::Contraction, "FLOPs"), std::pair(Work::Pointwise, "Pointwise"),
        std::pair(Work::Reduction, "Reduction"), std::pair(Work::Gather, "Look-up"), std::pair(Work::Copy, "Copy"),
        std::pair(Work::Fill, "Fill"), std::pair(Work::None, "None"), std::pair(Work::Unknown, "Unknown")}) {
    table += detail::concat("| ", cost, " | ", detail::join(names[work], " "), " |\n");
  }
  return table;
}

TEST_CASE("the docs list the ops of the op set") {
  const std::string file = METAFX_SOURCE_DIR "/docs/operators.md";
  const std::string page = detail::read_file(file, 1U << 20U);
  const std::string current = page.substr(0, page.find("| Cost | Ops |")) + coverage_table();
  if (std::getenv("METAFX_UPDATE_DOCS") != nullptr)
    detail::OutputTarget(file).write([&](std::ostream& out) { out << current; });
  INFO("run the tests with METAFX_UPDATE_DOCS=1");
  CHECK((detail::read_file(file, 1U << 20U) == current));
}

}  // namespace
}  // namespace metafx
