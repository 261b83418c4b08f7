#pragma once

// The words for what ranks exchange, and the table of a pipeline's ranks.

#include <metafx/profile/profile.hpp>
#include <metafx/report/options_text.hpp>
#include <string>
#include <vector>

namespace metafx::detail {

inline std::string share_of_step(double seconds, const StepTime& time) {
  const double share = time.total > 0 ? 100 * seconds / time.total : 0;
  return concat(format_seconds(seconds), " (", fixed(share, share < 10 ? 1 : 0), "%)");
}

// What the other figures are those of.
inline std::string ranks_text(const Profile& profile) {
  const Layout layout = layout_of(profile.options);
  std::string text = concat(layout.ranks());
  if (!profile.inputs.empty() && profile.inputs.front().tensor.dim() > 0) {
    text += concat(", with a whole batch of ",
                   Count(profile.inputs.front().tensor.size(0)) * layout.micro_batches * layout.data_ranks());
  }
  return concat(text, "; FLOPs are for ", layout.micro_batches > 1 ? "a micro-batch on " : "", "one rank",
                layout.pp > 1 ? " of each stage" : "");
}

inline void add_communication_rows(const Profile& profile, Summary& rows) {
  const bool shows_time = profile.options.device != AnyDevice();
  if (profile.options.parallel.offloads())
    rows.emplace_back("host memory", format_bytes(host_bytes_of(profile)) + " offloaded by a rank");
  for (const auto& [kind, totals] : profile.collectives) {
    const std::string text =
        concat(format_bytes(totals.bytes), " in ", totals.calls, totals.calls == 1 ? " call" : " calls");
    rows.emplace_back(name_of(kind), shows_time ? concat(text, ", ", format_seconds(totals.seconds)) : text);
  }
  if (!shows_time || profile.collectives.empty()) return;
  rows.emplace_back("exposed", share_of_step(profile.time.communication, profile.time) +
                                   " in which kernels wait for collectives" +
                                   (profile.options.parallel.offload_activations ? " and copies" : ""));
  if (profile.options.parallel.pp > 1)
    rows.emplace_back("bubble", share_of_step(profile.time.bubble, profile.time) +
                                    " in which the busiest rank waits for other stages");
}

inline std::string label_of(const RankProfile& rank) {
  return rank.count > 1 ? concat(rank.first, '-', rank.first + rank.count - 1) : concat(rank.first);
}

inline std::string blocks_text(const RankProfile& rank) {
  std::vector<std::string> stages;
  stages.reserve(rank.blocks.size());
  for (const std::vector<std::string>& blocks : rank.blocks)
    stages.push_back(blocks.size() > 1 ? concat(blocks.front(), " to ", blocks.back()) : blocks.front());
  return first_few(std::move(stages), 2);
}

inline TextTable rank_table(const Profile& profile) {
  const bool shows_time = profile.options.device != AnyDevice();
  std::vector<std::string> row{"ranks", "blocks", "peak"};
  if (profile.memory.cuda) row.emplace_back("reserved");
  if (shows_time) row.insert(row.end(), {"exposed", "bubble"});
  std::vector columns(2, TextTable::Align::Left);
  columns.resize(row.size(), TextTable::Align::Right);
  TextTable table(std::move(columns));
  table.add_row(row);
  table.add_rule();
  for (const RankProfile& rank : profile.ranks) {
    row = {label_of(rank), blocks_text(rank), format_bytes(rank.memory.peak_bytes)};
    if (rank.memory.cuda) row.push_back(format_bytes(rank.memory.cuda->reserved_bytes));
    if (shows_time) row.insert(row.end(), {format_seconds(rank.time.communication), format_seconds(rank.time.bubble)});
    table.add_row(row);
  }
  return table;
}

}  // namespace metafx::detail
