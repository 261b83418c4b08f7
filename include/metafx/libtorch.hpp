#pragma once

// The core, and capture through LibTorch. Where simdjson is installed, it also reads .pt2 files.

#include <metafx/libtorch/aten/version_check.hpp>
// The rest.
#include <metafx/libtorch/aten/aten_domain.hpp>
#include <metafx/libtorch/capture/capture.hpp>
#include <metafx/libtorch/codegen/code.hpp>
#include <metafx/libtorch/dataless/check_op.hpp>
#include <metafx/libtorch/dataless/dataless_rule.hpp>
#include <metafx/libtorch/dataless/no_data_guard.hpp>
#include <metafx/libtorch/eager/simulate.hpp>
#include <metafx/libtorch/measure/benchmark.hpp>
#include <metafx/libtorch/measure/concrete_info_prop.hpp>
#include <metafx/libtorch/measure/run_step.hpp>
#include <metafx/libtorch/measure/tensor_gauge.hpp>
#include <metafx/libtorch/module/graph_module.hpp>
#include <metafx/libtorch/module/meta_info_prop.hpp>
#include <metafx/libtorch/module/plan.hpp>
#include <metafx/libtorch/module/profile_module.hpp>
#include <metafx/libtorch/module/tracer.hpp>
#include <metafx/libtorch/plan/planned_module.hpp>
#include <metafx/libtorch/profile.hpp>
#include <metafx/libtorch/runtime.hpp>
#include <metafx/libtorch/search/advise.hpp>
#include <metafx/libtorch/search/search_layouts.hpp>
#include <metafx/libtorch/search/symbolic_step.hpp>
#include <metafx/step.hpp>

#if __has_include(<simdjson.h>)
#include <metafx/io.hpp>
#include <metafx/libtorch/measure/calibrate.hpp>
#include <metafx/libtorch/pt2/load_module.hpp>
#include <metafx/libtorch/pt2/load_program.hpp>
#endif
