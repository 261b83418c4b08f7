#pragma once

#include <filesystem>
#include <metafx/support/file.hpp>
#include <metafx/support/output_file.hpp>
#include <string>
#include <string_view>

namespace metafx::detail {

// A kind of file that metafx writes. One may replace only an empty file, or another of its kind.
struct OutputKind {
  std::string_view name;
  // It is in the first bytes of every such file that metafx wrote.
  std::string_view mark;
  // Other programs write the kind too, under this extension.
  std::string_view extension{};
};

inline constexpr OutputKind csv_output{"a CSV table", ",parameters,forward_flops,", ".csv"};
inline constexpr OutputKind html_output{"an HTML page", "<!doctype html", ".html"};
inline constexpr OutputKind graph_output{"a saved graph", R"("metafx-graph")"};
inline constexpr OutputKind step_output{"a saved step", R"("metafx-step")"};
inline constexpr OutputKind plan_output{"a plan", R"("metafx-plan")"};
inline constexpr OutputKind device_output{"a device description", R"("metafx-device")"};
inline constexpr OutputKind timeline_output{"a timeline", R"("displayTimeUnit")"};

inline constexpr std::size_t head_bytes = 256;

inline bool has_mark(std::string_view head, const OutputKind& kind) {
  return head.find(kind.mark) != std::string_view::npos;
}

inline bool could_be_a_model(std::string_view head) {
  return head.starts_with("PK\x03\x04") || has_mark(head, graph_output) || has_mark(head, step_output);
}

inline bool may_replace(const std::filesystem::path& file, const OutputKind& kind) {
  const std::string head = read_head(file, head_bytes);
  if (head.empty() || has_mark(head, kind)) return true;
  return !kind.extension.empty() && file.extension() == kind.extension && !could_be_a_model(head);
}

// Throws what can be known before the content is made.
inline void check_output(const std::filesystem::path& file, const OutputKind& kind) {
  const OutputTarget target(file);
  target.check();
  require<Error>(!target.replaces_file() || may_replace(file, kind), file.string(), " is there already, and is not ",
                 kind.name, ": name another file, or remove this one first");
}

inline void save_output(const std::filesystem::path& file, const OutputKind& kind, const WriteContent& content) {
  check_output(file, kind);
  OutputTarget(file).write(content);
}

}  // namespace metafx::detail
