// It links only with the core's library.

#include <iostream>
#include <metafx/ops/default_table.hpp>

#ifndef METAFX_COMPILED
#error "the target must define METAFX_COMPILED"
#endif

int main() { std::cout << std::boolalpha << !metafx::OpTable::of().overloads().empty() << '\n'; }
