// Calls through the dispatcher, and graphs of them.

#include <metafx/libtorch/aten/aten_call.ipp>
#include <metafx/libtorch/aten/model.ipp>
#include <metafx/libtorch/codegen/code.ipp>
#include <metafx/libtorch/run/checkpoint.ipp>
#include <metafx/libtorch/run/executable.ipp>
#include <metafx/libtorch/run/offload.ipp>
#include <metafx/libtorch/run/traced_function.ipp>
