// The time and the heap that each stage takes for a deep graph: `growth NODES`. It needs no LibTorch.

#include <malloc.h>

#include <cstdlib>
#include <metafx/io.hpp>
#include <new>
#include <sstream>

#include "timing.hpp"

namespace {

struct Heap {
  std::size_t bytes = 0;
  std::size_t peak = 0;
  std::size_t allocations = 0;
} heap;

}  // namespace

[[gnu::noinline]] void* operator new(std::size_t size) {
  void* const block = std::malloc(size);
  if (block == nullptr) throw std::bad_alloc();
  heap.bytes += malloc_usable_size(block);
  heap.peak = std::max(heap.peak, heap.bytes);
  ++heap.allocations;
  return block;
}

[[gnu::noinline]] void operator delete(void* block) noexcept {
  heap.bytes -= malloc_usable_size(block);
  std::free(block);
}

[[gnu::noinline]] void operator delete(void* block, std::size_t /*size*/) noexcept { operator delete(block); }

namespace {

using namespace metafx;

// Blocks of five nodes, which all read one weight. The last node of each is dead.
Graph<> deep_graph(Int nodes) {
  return trace([nodes](auto& t) {
    auto x = t.input("x", {8, 64});
    const auto weight = t.parameter("weight", {64, 64});
    for (Int node = 0; node < nodes; node += 5) {
      const auto y = linear(x, weight);
      x = x + (y * sigmoid(y));
      static_cast<void>(relu(x));
    }
    return x;
  });
}

// What torch.export would write for a chain of additions, without the records of the results.
struct DeepProgram {
  explicit DeepProgram(Int nodes) {
    std::ostringstream out;
    const auto tensor = [](Int number) { return detail::concat(R"({"as_tensor":{"name":"add_)", number, R"("}})"); };
    out << R"({"schema_version":{"major":8},"range_constraints":{},"graph_module":{"signature":{"output_specs":[{"user_output":{}}],)"
        << R"("input_specs":[{"user_input":{"arg":)" << tensor(0)
        << R"(}}]},"graph":{"tensor_values":{"add_0":{"dtype":7,"layout":7,)"
        << R"("sizes":[{"as_int":8}],"strides":[{"as_int":1}],"storage_offset":{"as_int":0},"requires_grad":false,"device":{"type":"cpu"}}},"nodes":[)";
    for (Int node = 0; node < nodes; ++node) {
      out << (node > 0 ? "," : "") << R"({"target":"torch.ops.aten.add.Tensor","inputs":[{"name":"self","arg":)"
          << tensor(node) << R"(},{"name":"other","arg":)" << tensor(0) << R"(}],"outputs":[)" << tensor(node + 1)
          << "]}";
    }
    out << R"(],"outputs":[)" << tensor(nodes) << "]}}}";
    json = std::move(out).str();
  }

  [[nodiscard]] std::optional<Int> size_of(const std::string& record) const {
    return record == "models/model.json" ? std::optional(std::ssize(json)) : std::nullopt;
  }
  [[nodiscard]] std::string read(const std::string& /*record*/) const { return json; }

  std::string json;
};

void measure(const std::string& stage, Int nodes, const auto& work) {
  const Heap before = heap = {heap.bytes, heap.bytes, 0};
  const double first = bench::seconds_of(work);
  bench::report(stage + "_bytes", static_cast<double>(heap.peak - before.bytes));
  bench::report(stage + "_allocations", static_cast<double>(heap.allocations));
  std::vector<double> times{first};
  while (std::ssize(times) < std::max<Int>(300'000 / nodes, 3)) times.push_back(bench::seconds_of(work));
  bench::report(stage, bench::median(times));
}

void measure_all(Int nodes) {
  measure("tracing", nodes, [&] { return deep_graph(nodes); });
  const Graph graph = deep_graph(nodes);
  measure("shapes", nodes, [&] { return infer_shapes(graph, {meta({8, 64})}); });
  measure("analysis", nodes, [&] { return summarize({graph, graph, {}}); });
  measure("passes", nodes, [&] {
    Graph edited = graph;
    eliminate_dead_code(edited);
    eliminate_common_subexpressions(edited);
    replace_pattern(edited, [](auto x) { return x * sigmoid(x); }, [](auto x) { return silu(x); });
    return edited;
  });
  const auto saved = [&] {
    std::ostringstream out;
    write_json(graph, out);
    return std::move(out).str();
  };
  measure("saving", nodes, saved);
  measure("loading", nodes, [json = saved()] { return parse_graph(json); });
  measure("import", nodes, [program = DeepProgram(nodes)] { return ExportedProgram(program).graph(); });
}

}  // namespace

int main(int argc, char** argv) {
  // Small graphs would otherwise reuse their pages, while only large ones paid the kernel for fresh ones.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
  try {
    measure_all(argc > 1 ? std::stoll(argv[1]) : 10'000);
  } catch (const std::exception& error) {
    std::cerr << "usage: growth NODES: " << error.what() << '\n';
    return 1;
  }
}
