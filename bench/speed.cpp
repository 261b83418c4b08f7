// metafx's side of speed.py: `speed LLAMA.pt2 [WORK]`.

#include <torch/torch.h>

#include <functional>
#include <metafx/libtorch.hpp>

#include "models/resnet.hpp"
#include "timing.hpp"

namespace {

using namespace metafx;

// The loss of the peers. Without one, a step with cross-entropy would be captured too.
const StepOptions summed{.loss = Loss::Sum};

constexpr int chain_length = 1000;

struct Chain : torch::nn::Module {
  [[nodiscard]] at::Tensor forward(at::Tensor x) const {
    for (int op = 0; op < chain_length; op += 4) x = ((x * scale) + shift).tanh().relu();
    return x;
  }

  at::Tensor scale = register_parameter("scale", torch::ones({1}));
  at::Tensor shift = register_parameter("shift", torch::ones({1}));
};

// With a name on the command line, only that work runs, and long enough for a profiler.
struct Request {
  std::string llama;
  std::string only;

  [[nodiscard]] bool wants(std::string_view name) const { return only.empty() || only == name; }

  void time(std::string_view name, const auto& work) const {
    if (!wants(name)) return;
    const int samples = only.empty() ? 31 : static_cast<int>(4 / std::max(bench::median_seconds(work, 1), 1e-3));
    bench::report(name, bench::median_seconds(work, samples));
  }
};

void time_llama(const Request& request) {
  request.time("llama_load", [&] { return import_graph(load_program(request.llama)); });
  const Graph graph = import_graph(load_program(request.llama));
  request.time("llama_step", [&] { return profile(graph, summed); });
  bench::report("llama_kernels", static_cast<double>(profile(graph, summed).kernels));

  const ExportedProgram program = load_program(request.llama);
  const auto graph_for = [&](const Dims& sizes) { return import_graph(program, {.inputs = {{"ids", sizes}}}); };
  SymbolicStep symbolic = symbolic_step(graph_for, {{2, 64}, {128, 4096}}, summed);
  Int turn = 0;
  request.time("llama_again", [&] {
    ++turn;
    return symbolic.figures_at({2 + (turn % 63), 128 + (turn * 37 % 3969)});
  });
  bench::report("llama_captures", static_cast<double>(symbolic.captures()));
}

void time_resnet(const Request& request) {
  const auto model = without_data<models::ResNet>();
  const MetaArg images = meta_arg("x", {4, 3, 224, 224});
  const MetaArg huge = meta_arg("x", {Int{1} << 20, 3, 2240, 2240});
  request.time("resnet_peak", [&] { return profile(model, summed, images).memory.peak_bytes; });
  request.time("resnet_peak_huge", [&] { return profile(model, summed, huge).memory.peak_bytes; });
  request.time("resnet_joint", [&] { return meta_trace(model, images); });
  request.time("resnet_trace", [&] { return symbolic_trace(model, images); });

  const auto graph_for = [&](const Dims& sizes) {
    return Tracer().trace(model, meta_arg("x", {sizes[0], 3, 224, 224}));
  };
  SymbolicStep symbolic = symbolic_step(graph_for, {{2, 1024}}, summed);
  Int turn = 0;
  request.time("resnet_again", [&] { return symbolic.figures_at({2 + (++turn % 1023)}).peak_bytes; });

  const Graph graph = Tracer().trace(model, images);
  const std::vector inputs{images.tensor};
  request.time("resnet_shapes", [&] { return infer_shapes(graph, inputs); });
  bench::report("resnet_nodes", static_cast<double>(graph.size()));
}

// In turns, so that a change in the machine's speed meets both alike.
template <class Ours, class Theirs>
void compare(const std::string& name, const Ours& ours, const Theirs& theirs) {
  std::vector<double> our_times;
  std::vector<double> their_times;
  for (int turn = 0; turn < 15; ++turn) {
    our_times.push_back(bench::median_seconds(ours, 5));
    their_times.push_back(bench::median_seconds(theirs, 5));
  }
  bench::report(name, bench::median(our_times));
  bench::report(name + "_eager", bench::median(their_times));
}

void time_running() {
  Chain chain;
  const at::Tensor x = torch::ones({1});
  GraphModule module = symbolic_trace(chain, x);
  compare("run_training", [&] { return module(x); }, [&] { return chain.forward(x); });
  const at::NoGradGuard no_grad;
  compare("run_inference", [&] { return module(x); }, [&] { return chain.forward(x); });
}

void time_capture() {
  Chain chain;
  const at::Tensor x = torch::ones({1});
  const auto real_step = [&] {
    chain.forward(x).sum().backward();
    chain.zero_grad();
    return 0;
  };
  compare("capture", [&] { return capture_step(chain, summed, x); }, real_step);
  bench::report("capture_kernels", static_cast<double>(profile(chain, x).kernels));
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  at::set_num_threads(1);
  try {
    const Request request{arguments.at(0), arguments.size() > 1 ? arguments[1] : ""};
    time_llama(request);
    time_resnet(request);
    if (request.wants("run")) time_running();
    if (request.wants("capture")) time_capture();
  } catch (const std::exception& error) {
    std::cerr << "usage: speed LLAMA.pt2 [WORK]: " << error.what() << '\n';
    return 1;
  }
}
