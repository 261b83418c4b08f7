#pragma once

// The core, and the readers of exported programs and saved graphs. It needs simdjson.

#include <metafx/io/exported_program.hpp>
#include <metafx/io/saved_graph.hpp>
#include <metafx/metafx.hpp>
