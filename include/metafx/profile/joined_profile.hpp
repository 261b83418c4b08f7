#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <metafx/profile/profile.hpp>
#include <metafx/profile/upper_bound.hpp>
#include <metafx/step/step.hpp>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace metafx::detail {

// A profile with the graphs that its rows of nodes and its curve of memory are those of.
struct ProfiledStep {
  Profile profile;
  AnyStep step;
};

// Each part reads the same parameters.
inline void add_work(Totals& sum, Totals part) {
  const Count parameters = std::max(sum.parameters, std::exchange(part.parameters, 0));
  sum += part;
  sum.parameters = parameters;
}

inline void add_modules(std::vector<ModuleProfile>& sums, const std::vector<ModuleProfile>& parts) {
  std::unordered_map<std::string, std::size_t> positions;
  for (const ModuleProfile& sum : sums) positions.emplace(sum.path, positions.size());
  for (const ModuleProfile& part : parts) {
    const auto [found, is_new] = positions.try_emplace(part.path, sums.size());
    if (is_new) {
      sums[positions.at(std::string(before_last(part.path, ".")))].children.push_back(sums.size());
      sums.push_back({{}, part.path, part.type});
    }
    add_work(sums[found->second], part);
  }
}

inline void add_ops(std::vector<OpProfile>& sums, const std::vector<OpProfile>& parts) {
  for (const OpProfile& part : parts) {
    auto sum = std::ranges::find(sums, part.op, &OpProfile::op);
    if (sum == sums.end()) sum = sums.insert(sum, {{}, part.op});
    add_work(*sum, part);
    sum->calls += part.calls;
  }
  std::ranges::stable_sort(sums, std::greater(),
                           [](const OpProfile& op) { return std::pair(op.flops.total(), op.bytes_moved.total()); });
}

// Makes `whole` the profile of itself and then `next`. The work adds up, and the memory and nodes are those of the part
// with the higher peak.
inline void append(ProfiledStep& whole, ProfiledStep next) {
  Profile& sum = whole.profile;
  Profile& part = next.profile;
  add_work(sum, part);
  add_modules(sum.modules, part.modules);
  add_ops(sum.ops, part.ops);
  sum.kernels += part.kernels;
  sum.trainable_parameters = std::max(sum.trainable_parameters, part.trainable_parameters);
  sum.optimizer_flops += part.optimizer_flops;
  sum.time.add(part.time);
  for (const auto& [kind, calls] : part.collectives) sum.collectives[kind] += calls;
  if (sum.job && part.job) {
    sum.job->forward_passes += part.job->forward_passes;
    sum.job->backward_passes += part.job->backward_passes;
  }
  sum.upper_bound = sum.upper_bound || part.upper_bound;
  for (const std::string& op : part.uncounted_ops) add_once(sum.uncounted_ops, op);
  for (const std::string& assumption : part.assumptions) add_once(sum.assumptions, assumption);
  std::erase_if(sum.unread_parameters, [&](const NamedTensor& unread) {
    return std::ranges::find(part.unread_parameters, unread.name, &NamedTensor::name) == part.unread_parameters.end();
  });
  if (!part.options.inference) {
    sum.options = part.options;
    sum.eval_mode = part.eval_mode;
  }
  if (part.memory.peak_bytes > sum.memory.peak_bytes) {
    sum.nodes = std::move(part.nodes);
    whole.step = std::move(next.step);
  }
  raise_to(sum.memory, part.memory);
}

}  // namespace metafx::detail
