// The search among layouts.

#include <metafx/search/search.ipp>
