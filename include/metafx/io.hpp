#pragma once

// The core, and the reader of exported programs. It needs simdjson.

#include <metafx/io/exported_program.hpp>
#include <metafx/metafx.hpp>
