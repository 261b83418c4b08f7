// docs/api/ops.md and trace/op_functions.hpp each have a list that is made from the op set. METAFX_UPDATE_DOCS=1 writes
// them again.

#include <cstdlib>
#include <map>
#include <metafx/ops/default_ops.hpp>
#include <metafx/support/file.hpp>
#include <metafx/support/output_file.hpp>
#include <set>
#include <string>
#include <vector>

#include "checks.hpp"

namespace metafx {
namespace {

std::string wrapped(const std::set<std::string>& words) {
  constexpr std::size_t columns = 120;
  std::string text;
  std::string line;
  for (const std::string& word : words) {
    if (!line.empty() && line.size() + 1 + word.size() > columns) {
      text += line + '\n';
      line.clear();
    }
    if (!line.empty()) line += ' ';
    line += word;
  }
  return text + line + '\n';
}

std::string ops_by_cost() {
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
  std::vector<std::string> sections;
  for (const auto& [work, cost] :
       {std::pair(Work::Contraction, "FLOPs"), std::pair(Work::Pointwise, "Pointwise"),
        std::pair(Work::Reduction, "Reduction"), std::pair(Work::Gather, "Look-up"), std::pair(Work::Copy, "Copy"),
        std::pair(Work::Fill, "Fill"), std::pair(Work::Communication, "Collective"), std::pair(Work::None, "None"),
        std::pair(Work::Unknown, "Unknown")}) {
    sections.push_back(detail::concat("## ", cost, "\n\n", wrapped(names[work])));
  }
  return detail::join(sections, "\n");
}

// The rest are kernels that only LibTorch calls, and two names that C++ and metafx have taken.
std::string function_list() {
  const std::string by_hand = detail::read_file(METAFX_SOURCE_DIR "/include/metafx/trace/functions.hpp", 1U << 20U);
  std::set<std::string_view> names;
  for (const auto& [name, overload] : OpTable::of<>().overloads()) {
    const bool is_internal = name.starts_with('_') || name.find("::") != std::string_view::npos ||
                             name.find("backward") != std::string_view::npos;
    if (!is_internal && name != "std" && name != "trace" &&
        by_hand.find(detail::concat("constexpr Proxy ", name, '(')) == std::string::npos)
      names.insert(name);
  }
  std::string list;
  for (const std::string_view name : names) list += detail::concat("METAFX_OP_FUNCTION(", name, ")\n");
  return list + "\n}  // namespace metafx\n\n#undef METAFX_OP_FUNCTION\n";
}

bool ends_with_list(const std::string& file, std::string_view start, const std::string& list) {
  const std::string text = detail::read_file(file, 1U << 20U);
  const std::string current = text.substr(0, text.find(start)) + list;
  if (std::getenv("METAFX_UPDATE_DOCS") != nullptr)
    detail::OutputTarget(file).write([&](std::ostream& out) { out << current; });
  return detail::read_file(file, 1U << 20U) == current;
}

TEST_CASE("the docs and the functions on proxies list the ops of the op set") {
  INFO("run the tests with METAFX_UPDATE_DOCS=1");
  CHECK(ends_with_list(METAFX_SOURCE_DIR "/docs/api/ops.md", "## FLOPs", ops_by_cost()));
  CHECK(ends_with_list(METAFX_SOURCE_DIR "/include/metafx/trace/op_functions.hpp", "METAFX_OP_FUNCTION(",
                       function_list()));
}

}  // namespace
}  // namespace metafx
