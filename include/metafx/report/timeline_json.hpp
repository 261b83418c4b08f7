#pragma once

#include <cstddef>
#include <filesystem>
#include <metafx/io/json/writer.hpp>
#include <metafx/measure/concrete_info.hpp>
#include <metafx/support/output_kind.hpp>
#include <ostream>
#include <string_view>
#include <vector>

namespace metafx {

namespace detail {

class TraceWriter {
 public:
  TraceWriter(const Timeline& timeline, JsonWriter& json) : timeline_(&timeline), json_(&json) {}

  void write_events() {
    name_track(Phases, "phase");
    name_track(Modules, "module");
    name_track(Kernels, "kernel");
    write_runs(Phases, [](AnyNode kernel) { return name_of(kernel.phase()); });
    write_runs(Modules, [](AnyNode kernel) { return kernel.module(); });
    for (const NodeTime& time : timeline_->times) write_kernel(time);
    write_memory();
  }

 private:
  enum Track : std::uint8_t { Phases = 1, Modules, Kernels };

  void event(std::string_view type, std::string_view name, Track track, double seconds, const auto& write_more) {
    json_->object([&] {
      json_->key("name").value(name);
      json_->key("ph").value(type);
      json_->key("pid").value(1);
      json_->key("tid").value(int{track});
      json_->key("ts").value(seconds * 1e6);
      write_more();
    });
  }

  void name_track(Track track, std::string_view name) {
    event("M", "thread_name", track, 0, [&] { json_->key("args").object([&] { json_->key("name").value(name); }); });
  }

  // One slice for each run of kernels with the same label.
  void write_runs(Track track, std::string_view (*label_of)(AnyNode)) {
    const std::vector<NodeTime>& times = timeline_->times;
    const auto label_at = [&](std::size_t i) { return label_of(timeline_->joint.node(times[i].node)); };
    for (std::size_t first = 0, last = 0; first < times.size(); first = ++last) {
      while (last + 1 < times.size() && label_at(last + 1) == label_at(first)) ++last;
      if (label_at(first).empty()) continue;
      const double seconds = times[last].start + times[last].seconds - times[first].start;
      event("X", label_at(first), track, times[first].start, [&] { json_->key("dur").value(seconds * 1e6); });
    }
  }

  void write_kernel(const NodeTime& time) {
    const AnyNode kernel = timeline_->joint.node(time.node);
    event("X", kernel.op().name(), Kernels, time.start, [&] {
      json_->key("dur").value(time.seconds * 1e6);
      json_->key("cat").value(name_of(kernel.phase()));
      json_->key("args").object([&] {
        json_->key("node").value(kernel.name());
        json_->key("module").value(kernel.module());
        json_->key("results").value(join(kernel.outputs()));
      });
    });
  }

  // A call that was not timed counts at the end of the last one that was.
  void write_memory() {
    auto next = timeline_->times.begin();
    double now = 0;
    Int last = -1;
    for (const NodeMemory& reading : timeline_->memory) {
      if (next != timeline_->times.end() && next->node == reading.node) {
        now = next->start + next->seconds;
        ++next;
      }
      if (std::exchange(last, reading.after) == reading.after) continue;
      event("C", "memory", Kernels, now,
            [&] { json_->key("args").object([&] { json_->key("bytes").value(reading.after); }); });
    }
  }

  const Timeline* timeline_;
  JsonWriter* json_;
};

}  // namespace detail

/// Writes Chrome's trace events, which Perfetto opens: tracks of phases, modules and kernels, and a counter of memory.
inline void write_json(const Timeline& timeline, std::ostream& out) {
  detail::JsonWriter json(out);
  json.object([&] {
    json.key("displayTimeUnit").value("ms");
    json.key("traceEvents").array(std::array{&timeline}, [&](const Timeline* one) {
      detail::TraceWriter(*one, json).write_events();
    });
  });
  out << '\n';
}

/// Saves those events. If that fails, `file` is as it was.
inline void save_timeline(const Timeline& timeline, const std::filesystem::path& file) {
  detail::save_output(file, detail::timeline_output, [&](std::ostream& out) { write_json(timeline, out); });
}

}  // namespace metafx
