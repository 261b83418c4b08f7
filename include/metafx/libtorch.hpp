#pragma once

// The core, and capture through LibTorch. Where simdjson is installed, it also reads .pt2 files.

#include <metafx/libtorch/aten_domain.hpp>
#include <metafx/libtorch/capture.hpp>
#include <metafx/libtorch/dataless_rule.hpp>
#include <metafx/libtorch/no_data_guard.hpp>
#include <metafx/libtorch/profile.hpp>
#include <metafx/metafx.hpp>

#if __has_include(<simdjson.h>)
#include <metafx/libtorch/pt2.hpp>
#endif
