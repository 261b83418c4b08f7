#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <metafx/support/text.hpp>
#include <set>
#include <string>
#include <vector>

#include "checks.hpp"

namespace metafx {
namespace {

// Each folder of include/metafx/ and those that it may include, besides theirs.
const std::map<std::string, std::vector<std::string>>& layers() {
  static const std::map<std::string, std::vector<std::string>> below{
      {"support", {}},
      {"meta", {"support"}},
      {"op", {"meta"}},
      {"ops", {"op"}},
      {"ir", {"op"}},
      {"interpret", {"ir"}},
      {"analysis", {"interpret", "ops"}},
      {"plan", {"rewrite"}},
      {"report", {"plan"}},
      {"trace", {"analysis"}},
      {"rewrite", {"trace"}},
      {"passes", {"rewrite"}},
      {"io", {"report"}},
      {"cuda", {"interpret"}},
      {"libtorch", {"passes", "io"}},
  };
  return below;
}

bool reaches(const std::string& from, std::string_view to) {
  return from == to ||
         std::ranges::any_of(layers().at(from), [&](const std::string& next) { return reaches(next, to); });
}

bool may_include(const std::string& folder, std::string_view header) {
  const std::string_view library = detail::take_until(header, "/");
  if (library == "metafx") return reaches(folder, detail::take_until(header, "/"));
  if (library == "simdjson.h") return folder == "io";
  if (library.starts_with("cuda_") || library == "cupti.h" || library == "nvtx3") return folder == "cuda";
  if (library == "boost") return header.starts_with("hana/");
  const bool is_standard = header.empty() && !library.ends_with(".h");
  return is_standard || folder == "libtorch";
}

TEST_CASE("a folder includes only the folders and libraries below it") {
  int includes = 0;
  const std::filesystem::path root = METAFX_SOURCE_DIR "/include/metafx";
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
    const std::string folder = *entry.path().lexically_relative(root).begin();
    if (!entry.is_regular_file() || entry.path().parent_path() == root) continue;
    std::ifstream file(entry.path());
    for (std::string line; std::getline(file, line);) {
      std::string_view rest = line;
      if (detail::take_until(rest, " ") != "#include") continue;
      INFO(entry.path() << ": " << line);
      CHECK(may_include(folder, rest.substr(1, rest.size() - 2)));
      ++includes;
    }
  }
  CHECK(includes > 100);
}

}  // namespace
}  // namespace metafx
