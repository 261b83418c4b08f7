#pragma once

// Reads back what `diff` compares of a profile's JSON.

#include <metafx/io/saved/read_plan.hpp>
#include <metafx/profile/profile.hpp>
#include <string>

namespace metafx::detail::saved {

inline void read_totals(Json source, Totals& totals) {
  totals.parameters = count(member(source, "parameters"));
  totals.flops = {count(member(member(source, "flops"), "forward")),
                  count(member(member(source, "flops"), "backward"))};
  totals.recompute_flops = count(member(source, "recompute_flops"));
}

inline Profile report(Json root) {
  require<Error>(root.is_object() && optional_member(root, "memory") && optional_member(root, "modules"),
                 "it is no report of one model: write one with metafx profile --json");
  Profile profile;
  read_totals(root, profile);
  profile.name = text(member(root, "name"));
  profile.memory.peak_bytes = integer(member(member(root, "memory"), "peak_bytes"));
  profile.memory.saved_bytes = integer(member(member(root, "memory"), "saved_bytes"));
  profile.time.total = real(member(member(root, "seconds"), "total"));
  for (const Json row : items(member(root, "modules"))) {
    ModuleProfile& module = profile.modules.emplace_back();
    read_totals(row, module);
    module.path = path(member(row, "path"));
    module.saved_bytes = count(member(row, "saved_bytes"));
  }
  return profile;
}

}  // namespace metafx::detail::saved
