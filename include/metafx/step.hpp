#pragma once

// The core, and what is made of a whole step: profiles, plans, timings, their reports, and saved graphs. It needs no
// more than the core, and is apart because it takes as long again to compile.

#include <metafx/device/caching_allocator.hpp>
#include <metafx/io/saved/write_graph.hpp>
#include <metafx/io/saved/write_plan.hpp>
#include <metafx/measure/launches.hpp>
#include <metafx/metafx.hpp>
#include <metafx/plan/largest_batch.hpp>
#include <metafx/plan/make_plan.hpp>
#include <metafx/profile/meta_info.hpp>
#include <metafx/profile/summarize.hpp>
#include <metafx/profile/throughput.hpp>
#include <metafx/report/benchmark_report.hpp>
#include <metafx/report/decisions/advice_report.hpp>
#include <metafx/report/decisions/cost_report.hpp>
#include <metafx/report/decisions/diff_report.hpp>
#include <metafx/report/device_table.hpp>
#include <metafx/report/html.hpp>
#include <metafx/report/plan_text.hpp>
#include <metafx/report/predicted_timeline.hpp>
#include <metafx/report/profile_csv.hpp>
#include <metafx/report/profile_json.hpp>
#include <metafx/report/profile_text.hpp>
#include <metafx/report/search/search_json.hpp>
#include <metafx/report/search/search_text.hpp>
#include <metafx/report/search/sweep_report.hpp>
#include <metafx/report/timeline_json.hpp>
#include <metafx/search/size_limits.hpp>
#include <metafx/sharding/mesh.hpp>
#include <metafx/sharding/shard.hpp>
#include <metafx/support/parse_bytes.hpp>
