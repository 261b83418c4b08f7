// Does what `metafx graph FILE --split-bias --dot` does.

#include <iostream>
#include <metafx/libtorch.hpp>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: print_graph FILE.pt2\n";
    return 2;
  }
  metafx::Graph graph = metafx::import_graph(metafx::load_program(argv[1]));
  metafx::split_bias(graph);
  metafx::write_dot(graph, std::cout);
}
