#pragma once

// The JSON that the page's scripts draw. It is no format for others to read.

#include <cstddef>
#include <metafx/io/json/writer.hpp>
#include <metafx/profile/memory_curve.hpp>
#include <metafx/profile/rank_profiles.hpp>
#include <metafx/report/decisions/tensors_text.hpp>
#include <metafx/report/html/plot.hpp>
#include <metafx/report/profile_text.hpp>
#include <metafx/report/ranks_text.hpp>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace metafx::detail::html {

struct Curve {
  std::string_view title;
  const AnyGraph* joint;
};

struct Page {
  const Profile* profile;
  const AnyGraph* forward;
  Summary summary;
  std::vector<Curve> curves;
  std::string_view limit_name;
  std::optional<Int> limit_bytes;
  std::vector<Plot> plots{};
};

// More than a screen has pixels across.
inline constexpr std::size_t most_points = 2000;

inline void write_figures(JsonWriter& json, const Totals& totals) {
  json.key("parameters").value(totals.parameters);
  json.key("forward").value(totals.flops.forward);
  json.key("backward").value(totals.flops.backward);
  json.key("recomputed").value(totals.recompute_flops);
  json.key("saved").value(totals.saved_bytes);
  json.key("seconds").value(totals.seconds);
  json.key("uncounted").value(totals.uncounted_kernels);
}

// The cache then takes the place of the saved activations.
inline bool is_serving(const Profile& profile) { return profile.job && profile.job->serving; }

// Each tensor is its group, its bytes, and the first and the last kernel at which it is alive.
inline void write_lives(JsonWriter& json, const MemoryUse& use, const AnyGraph& forward) {
  std::vector<Int> kernels_before{0};
  for (const AnyNode node : use.nodes) kernels_before.push_back(kernels_before.back() + Int{node.is_call()});
  TensorGroups groups(forward);
  std::vector<Int> lives;
  for (const Allocation& block : use.allocations) {
    if (!block.is_tensor()) continue;
    lives.insert(lives.end(), {static_cast<Int>(groups.add(block)), block.bytes,
                               kernels_before[MemoryUse::first_of(block)], kernels_before[use.last_of(block) + 1] - 1});
  }
  json.key("lives").array(lives);
  json.key("groups").array(groups.take(), [&](const AliveTensors& group) {
    json.array(std::vector{concat(group.tensor), printable(group.name), printable(reason_text(group)),
                           printable(group.source)});
  });
}

inline void write_curve(JsonWriter& json, const Curve& curve, const Page& page) {
  const Profile& profile = *page.profile;
  const RankSteps steps({*page.forward, *curve.joint, profile.options});
  json.key("title").value(curve.title);
  const MemoryUse use = steps.memory(static_cast<Int>(fullest_of(profile.ranks)));
  write_lives(json, use, *page.forward);
  const auto [kernels, points] = memory_curve(use, most_points);
  json.key("kernels").value(kernels);
  json.key("points").array(points, [&](const MemoryPoint& point) {
    const AnyNode kernel = point.node;
    MemoryBreakdown alive = point.alive;
    alive[is_serving(profile) ? MemoryKind::Saved : MemoryKind::Temporary] += alive.kv_cache;
    json.object([&] {
      json.key("kernel").value(point.kernel);
      json.key("phase").value(name_of(kernel.phase()));
      json.key("place").value(printable(kernel.place()));
      json.key("bytes").array(std::vector{alive.parameters, alive.inputs + alive.buffers, alive.optimizer_state,
                                          alive.gradients, alive.saved_activations, alive.temporaries});
    });
  });
}

inline void write_schedule(JsonWriter& json, const Profile& profile) {
  json.array(profile.ranks, [&](const RankProfile& rank) {
    json.object([&] {
      json.key("label").value(label_of(rank));
      json.key("blocks").value(rank.blocks.empty() ? "" : printable(blocks_text(rank)));
      json.key("peak").value(rank.memory.peak_bytes);
      json.key("passes").array(rank.schedule, [&](const ScheduledPass& pass) {
        json.object([&] {
          json.key("phase").value(name_of(pass.phase));
          json.key("stage").value(pass.stage);
          json.key("microBatch").value(pass.micro_batch);
          json.key("start").value(pass.start);
          json.key("seconds").value(pass.seconds);
        });
      });
    });
  });
}

inline void write_plot(JsonWriter& json, const Plot& plot) {
  const auto write_axis = [&](std::string_view key, const Plot::Axis& axis) {
    json.key(key).object([&] {
      json.key("name").value(axis.name);
      json.key("unit").value(static_cast<int>(axis.unit));
    });
  };
  const auto write_point = [&](const Plot::Point& point) {
    json.object([&] {
      json.key("x").value(point.x);
      json.key("y").value(point.y);
      json.key("label").value(point.label);
      json.key("fits").value(point.fits);
    });
  };
  json.object([&] {
    json.key("title").value(plot.title);
    write_axis("x", plot.x);
    write_axis("y", plot.y);
    json.key("limit").value(plot.x_limit);
    json.key("series").array(plot.series, [&](const Plot::Series& series) {
      json.object([&] {
        json.key("name").value(printable(series.name));
        json.key("isLine").value(series.is_line);
        json.key("points").array(series.points, write_point);
      });
    });
  });
}

inline void write_modules(JsonWriter& json, const Profile& profile) {
  json.array(profile.modules, [&](const ModuleProfile& row) {
    json.object([&] {
      json.key("path").value(printable(row.path));
      json.key("type").value(printable(row.type));
      json.key("children").array(row.children);
      write_figures(json, row);
    });
  });
}

// The inputs, the calls and the output, each with the positions in this list of those that it reads.
inline void write_nodes(JsonWriter& json, const Profile& profile, const AnyGraph& forward) {
  std::unordered_map<std::string_view, std::size_t> modules;
  for (std::size_t i = 0; i < profile.modules.size(); ++i) modules.emplace(profile.modules[i].path, i);
  std::vector<AnyNode> shown;
  NodeTable<std::optional<std::size_t>> positions(forward);
  for (const AnyNode node : forward.nodes()) {
    if (node.role().value_or(Role::Input) != Role::Input) continue;
    positions[node] = shown.size();
    shown.push_back(node);
  }
  auto call = profile.nodes.begin();
  json.array(shown, [&](AnyNode node) {
    std::vector<std::size_t> sources;
    for (const Operand& operand : node.operands()) {
      const auto value = operand.value();
      if (const auto source = value ? positions[forward.node(value->node)] : std::nullopt) sources.push_back(*source);
    }
    json.object([&] {
      json.key("name").value(node.name());
      json.key("isCall").value(node.is_call());
      json.key("op").value(node.is_call() ? printable(node.op().name()) : std::string(opcode_of(node.kind())));
      json.key("module").value(node.is_call() ? modules.at(node.module()) : 0);
      json.key("results").value(node.outputs().empty() ? "" : first_few(node.outputs()));
      json.key("sources").array(sources);
      write_figures(json, node.is_call() ? static_cast<const Totals&>(*call++) : Totals{});
    });
  });
}

inline std::string page_data(const Page& page) {
  const Profile& profile = *page.profile;
  std::ostringstream notes;
  print_notes(profile, notes);
  std::ostringstream out;
  JsonWriter json(out, 0);
  json.object([&] {
    json.key("name").value(profile.name.empty() ? "model" : printable(profile.name));
    json.key("title").value(title_of(profile));
    json.key("summary").array(page.summary,
                              [&](const auto& row) { json.array(std::vector{row.first, printable(row.second)}); });
    json.key("notes").value(notes.str());
    json.key("showsTime").value(profile.options.device != AnyDevice());
    json.key("keptName").value(is_serving(profile) ? "KV cache" : "saved activations");
    json.key("limitName").value(page.limit_name);
    json.key("limit").value(page.limit_bytes);
    json.key("curves").array(page.curves,
                             [&](const Curve& curve) { json.object([&] { write_curve(json, curve, page); }); });
    json.key("plots").array(page.plots, [&](const Plot& plot) { write_plot(json, plot); });
    write_schedule(json.key("ranks"), profile);
    write_modules(json.key("modules"), profile);
    json.key("ops").array(profile.ops, [&](const OpProfile& row) {
      json.object([&] {
        json.key("op").value(printable(row.op));
        json.key("calls").value(row.calls);
        write_figures(json, row);
      });
    });
    write_nodes(json.key("nodes"), profile, *page.forward);
  });
  return std::move(out).str();
}

}  // namespace metafx::detail::html
