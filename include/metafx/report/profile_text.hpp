#pragma once

#include <cstddef>
#include <cstdint>
#include <metafx/profile/profile.hpp>
#include <metafx/report/options_text.hpp>
#include <optional>
#include <ostream>
#include <span>
#include <string>

namespace metafx {

/// What the rows of a report's table are.
enum class GroupBy : std::uint8_t { Module, Op, Node };

/// How a profile is printed.
struct ReportOptions {
  GroupBy by = GroupBy::Module;
  /// The levels of modules to show. By default the costliest are opened until the report fills a screen.
  std::optional<std::size_t> depth{};
  /// How many of the largest tensors at the peak to list.
  std::size_t tensors = 0;
};

namespace detail {

// The parts of the text that the page shows too.
std::string first_few(MetaTensors tensors);
std::string title_of(const Profile& profile);
Summary summary_of(const Profile& profile);
void print_notes(const Profile& profile, std::ostream& out);

}  // namespace detail

/// Prints the totals, what is alive at the peak, and a table by module, op or node.
void print_profile(const Profile& profile, std::ostream& out, const ReportOptions& options = {});

/// Prints a row for each of several models. Their steps have the same options.
void print_profiles(std::span<const Profile> profiles, std::ostream& out);

/// Prints the default report, which fits a screen.
std::ostream& operator<<(std::ostream& out, const Profile& profile);

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/report/profile_text.ipp>
#endif
