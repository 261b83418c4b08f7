#pragma once

// The core: graphs, tracing, passes, shapes and costs. It needs only C++20 and Boost.Hana.

// First, because a compiler prints the includes that lead to it before it names the op of a failed constant trace.
#include <metafx/support/error.hpp>
// The rest.
#include <metafx/analysis/cost.hpp>
#include <metafx/analysis/liveness.hpp>
#include <metafx/analysis/shapes.hpp>
#include <metafx/interpret/interpreter.hpp>
#include <metafx/ir/graph.hpp>
#include <metafx/op/visit.hpp>
#include <metafx/ops/default_ops.hpp>
#include <metafx/passes/bias.hpp>
#include <metafx/passes/cleanup.hpp>
#include <metafx/passes/folding.hpp>
#include <metafx/passes/split.hpp>
#include <metafx/report/graph_dot.hpp>
#include <metafx/rewrite/pipeline.hpp>
#include <metafx/rewrite/rule.hpp>
#include <metafx/trace/op_functions.hpp>
#include <metafx/trace/policy.hpp>
#include <metafx/trace/trace.hpp>
#include <metafx/version.hpp>
