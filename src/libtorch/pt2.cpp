// The archives of .pt2 files. It needs the readers.

#include <metafx/libtorch/pt2/load_module.ipp>
#include <metafx/libtorch/pt2/load_program.ipp>
