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
      {"symbolic", {"meta"}},
      {"op", {"meta"}},
      {"ops", {"op"}},
      {"ir", {"op"}},
      {"interpret", {"ir"}},
      {"analysis", {"interpret", "ops"}},
      {"device", {"analysis"}},
      {"device/kernels", {"device"}},
      {"sharding", {"analysis"}},
      {"repeats", {"sharding"}},
      {"step", {"device/kernels", "sharding"}},
      {"parallel", {"step"}},
      {"profile", {"parallel"}},
      {"measure", {"device/kernels"}},
      {"cuda", {"measure"}},
      {"trace", {"analysis"}},
      {"rewrite", {"trace"}},
      {"passes", {"rewrite"}},
      {"plan", {"rewrite", "profile"}},
      {"what_if", {"profile"}},
      {"sizes", {"profile"}},
      {"search", {"plan", "repeats"}},
      {"io/json", {"step"}},
      {"io/saved", {"io/json", "plan"}},
      {"io/zip", {"support"}},
      {"io/pt2", {"io/json", "io/zip", "symbolic"}},
      {"report", {"io/json", "search", "what_if", "measure"}},
      {"libtorch/aten", {"trace"}},
      {"libtorch/cuda_calls", {"libtorch/aten", "device"}},
      {"libtorch/dataless", {"libtorch/cuda_calls"}},
      {"libtorch/run", {"libtorch/aten"}},
      {"libtorch/codegen", {"libtorch/aten"}},
      {"libtorch/trace", {"libtorch/dataless", "libtorch/run"}},
      {"libtorch/capture", {"libtorch/trace", "step", "repeats"}},
      {"libtorch/eager", {"libtorch/capture", "plan"}},
      {"libtorch/module", {"libtorch/capture", "libtorch/codegen", "plan", "passes"}},
      {"libtorch/plan", {"libtorch/eager", "libtorch/module"}},
      {"libtorch/pt2", {"libtorch/module", "io/pt2"}},
      {"libtorch/search", {"libtorch/capture", "search", "sizes", "what_if"}},
      {"libtorch/measure", {"libtorch/module", "measure"}},
      {"libtorch/distributed", {"libtorch/measure"}},
  };
  return below;
}

// The nearest listed folder that holds it. Empty for a header that users include, which only gathers others.
std::string layer_of(std::string_view header) {
  std::string_view folder = detail::before_last(header, "/");
  if (folder == "libtorch") return "";
  while (folder.find('/') != std::string_view::npos && !layers().contains(std::string(folder)))
    folder = detail::before_last(folder, "/");
  return std::string(folder);
}

bool reaches(const std::string& from, std::string_view to) {
  return from == to ||
         std::ranges::any_of(layers().at(from), [&](const std::string& next) { return reaches(next, to); });
}

bool may_include(const std::string& layer, std::string_view header) {
  const std::string_view library = detail::take_until(header, "/");
  if (library == "metafx") return reaches(layer, layer_of(header));
  if (library == "simdjson.h") return layer == "io/json";
  if (library.starts_with("cuda_") || library == "cupti.h" || library == "nvtx3") return layer == "cuda";
  if (library == "sys" && header == "mman.h" && layer == "libtorch/dataless") return true;
  if (library == "fcntl.h" || library == "unistd.h" || library == "sys" || library == "linux")
    return layer == "support";
  if (library == "boost") return header.starts_with("hana/");
  const bool is_standard = header.empty() && !library.ends_with(".h");
  return is_standard || layer.starts_with("libtorch/");
}

const std::filesystem::path root = METAFX_SOURCE_DIR "/include/metafx";

TEST_CASE("a folder includes only the folders and libraries below it") {
  int includes = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
    const std::string layer = layer_of(entry.path().lexically_relative(root).string());
    if (!entry.is_regular_file() || layer.empty()) continue;
    std::ifstream file(entry.path());
    for (std::string line; std::getline(file, line);) {
      std::string_view rest = line;
      if (detail::take_until(rest, " ") != "#include") continue;
      INFO(entry.path() << ": " << line);
      CHECK(may_include(layer, rest.substr(1, rest.size() - 2)));
      ++includes;
    }
  }
  CHECK(includes > 100);
}

TEST_CASE("no folder but that of the ops holds more than about 20 files") {
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
    if (!entry.is_directory() || entry.path().filename() == "ops") continue;
    INFO(entry.path());
    CHECK(std::distance(std::filesystem::directory_iterator(entry.path()), {}) <= 22);
  }
}

}  // namespace
}  // namespace metafx
