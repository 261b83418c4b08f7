// All that runs without data.

#include <metafx/libtorch/capture/recording.ipp>
#include <metafx/libtorch/dataless/check_op.ipp>
#include <metafx/libtorch/dataless/dataless_rule.ipp>
#include <metafx/libtorch/dataless/no_data_guard.ipp>
