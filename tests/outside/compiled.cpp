// It links only with the core's library.

#include <iostream>
#include <metafx/ops/default_table.hpp>

int main() {
#ifdef METAFX_COMPILED
  std::cout << std::boolalpha << !metafx::OpTable::of().overloads().empty() << '\n';
#endif
}
