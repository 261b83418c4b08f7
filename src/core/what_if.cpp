// Changes to a model, and advice on them.

#include <metafx/what_if/advice.ipp>
#include <metafx/what_if/what_if.ipp>
