#pragma once

// All of step.hpp, and the readers of exported programs, saved graphs and plans. It needs simdjson.

#include <metafx/io/exported_program.hpp>
#include <metafx/io/saved_graph.hpp>
#include <metafx/io/saved_plan.hpp>
#include <metafx/step.hpp>
