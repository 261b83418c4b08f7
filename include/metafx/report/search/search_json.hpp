#pragma once

#include <metafx/report/profile_json.hpp>
#include <metafx/report/search/search_text.hpp>
#include <ostream>

namespace metafx {
namespace detail {

inline void write_setup(JsonWriter& json, const Setup& setup) {
  write_layout(json.key("parallel"), setup.layout);
  json.key("zero").value(setup.layout.fsdp > 1 ? zero_stage_of(setup.layout, setup.zero_stage) : 0);
  json.key("micro_batch").value(setup.micro_batch);
}

inline void write_trial(JsonWriter& json, const Trial& trial) {
  json.object([&] {
    write_setup(json, trial.setup);
    json.key("planned").value(trial.is_planned);
    json.key("fits").value(trial.fits);
    json.key("seconds").value(trial.time.total);
    write_throughput(json.key("throughput"), trial.throughput);
    json.key("peak_bytes").value(trial.peak_bytes);
    json.key("needed_bytes").value(trial.needed_bytes);
    json.key("host_bytes").value(trial.host_bytes);
  });
}

// The keys are listed in docs/formats.md.
inline void write_search_members(JsonWriter& json, const Search& search) {
  json.key("gpus").value(search.gpus);
  json.key("global_batch").value(search.global_batch);
  json.key("setups").value(search.setups);
  json.key("least_seconds").value(search.least_seconds);
  json.key("best").array(search.best, [&](const Trial& trial) { write_trial(json, trial); });
  json.key("trials").array(search.trials, [&](const Trial& trial) { write_trial(json, trial); });
  json.key("alternatives").array(search.alternatives, [&](const Alternative& other) {
    json.object([&] {
      json.key("layout").value(degrees_or_one(other.layout));
      json.key("reason").value(other.reason);
    });
  });
  json.key("frontier").array(search.frontier, [&](const BoundedSetup& bound) {
    json.object([&] {
      write_setup(json, bound.setup);
      json.key("least_seconds").value(bound.time.total);
      json.key("least_bytes").value(bound.needed_bytes);
    });
  });
  json.key("code").value(search.code);
}

}  // namespace detail

/// Writes what a search has found as JSON, without its plan.
inline void write_json(const Search& search, std::ostream& out) {
  detail::JsonWriter json(out);
  json.object([&] { detail::write_search_members(json, search); });
  out << '\n';
}

}  // namespace metafx
