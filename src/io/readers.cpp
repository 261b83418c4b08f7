// The readers of files.

#include <metafx/io/pt2/exported_program.ipp>
#include <metafx/io/saved/load.ipp>
