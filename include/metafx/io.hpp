#pragma once

// All of step.hpp, and the readers of exported programs, saved graphs and plans. It needs simdjson.

#include <metafx/io/pt2/exported_program.hpp>
#include <metafx/io/saved/load.hpp>
#include <metafx/step.hpp>
