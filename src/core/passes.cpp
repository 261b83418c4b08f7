// The passes that tracing needs.

#include <metafx/passes/bias.ipp>
