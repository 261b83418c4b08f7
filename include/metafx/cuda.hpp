#pragma once

// The core, and the observers that need the CUDA Toolkit: link cudart and, for CuptiActivity, cupti.

#include <metafx/cuda/cupti.hpp>
#include <metafx/cuda/current_gpu.hpp>
#include <metafx/cuda/driver_gauge.hpp>
#include <metafx/cuda/event_clock.hpp>
#include <metafx/cuda/nvtx.hpp>
#include <metafx/metafx.hpp>
