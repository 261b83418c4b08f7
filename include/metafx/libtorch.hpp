#pragma once

// The core, and capture through LibTorch. Where simdjson is installed, it also reads .pt2 files.

#include <metafx/libtorch/version_check.hpp>
// The rest.
#include <metafx/libtorch/aten_domain.hpp>
#include <metafx/libtorch/benchmark.hpp>
#include <metafx/libtorch/capture.hpp>
#include <metafx/libtorch/concrete_info_prop.hpp>
#include <metafx/libtorch/dataless_rule.hpp>
#include <metafx/libtorch/graph_module.hpp>
#include <metafx/libtorch/meta_info_prop.hpp>
#include <metafx/libtorch/no_data_guard.hpp>
#include <metafx/libtorch/plan.hpp>
#include <metafx/libtorch/profile.hpp>
#include <metafx/libtorch/run_step.hpp>
#include <metafx/libtorch/runtime.hpp>
#include <metafx/libtorch/tracer.hpp>
#include <metafx/step.hpp>

#if __has_include(<simdjson.h>)
#include <metafx/io.hpp>
#include <metafx/libtorch/load_module.hpp>
#include <metafx/libtorch/pt2.hpp>
#endif
