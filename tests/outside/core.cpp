#include <iostream>
#include <metafx/op/op.hpp>
#include <metafx/support/units.hpp>
#include <metafx/version.hpp>

int main() { std::cout << metafx::version << ' ' << metafx::format_bytes(metafx::meta({500, 500}).nbytes()) << '\n'; }
