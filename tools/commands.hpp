#pragma once

// What each subcommand does, once its arguments are parsed.

#include <cstdint>
#include <metafx/report/profile_text.hpp>
#include <ostream>

#include "subject.hpp"

namespace metafx::cli {

struct ProfileCommand {
  ReportOptions report;
  bool json = false;

  void operator()(const Subject& subject, std::ostream& out) const;
};

struct GraphCommand {
  bool joint = false;
  bool split_bias = false;
  bool dot = false;
  bool json = false;
  bool code = false;

  void operator()(const Subject& subject, std::ostream& out) const;
};

struct RunCommand {
  std::uint64_t seed = 0;
  bool json = false;

  void operator()(const Subject& subject, std::ostream& out) const;
};

}  // namespace metafx::cli
