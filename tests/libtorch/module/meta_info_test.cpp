#include <torch/torch.h>

#include <metafx/libtorch.hpp>
#include <models/alexnet.hpp>
#include <models/gpt2.hpp>
#include <models/resnet.hpp>
#include <sstream>
#include <string>

#include "checks.hpp"
#include "graphs.hpp"
#include "libtorch/real_step.hpp"

namespace metafx {
namespace {

namespace nn = torch::nn;
using testing::named;
using testing::names_in;

TEST_CASE("meta_trace gives AlexNet's kernels at a batch of 1000 without allocating") {
  const nn::Sequential alexnet = models::alexnet();
  Graph joint;
  CHECK(testing::measure([&] { joint = meta_trace(alexnet, meta_arg("x", {1000, 3, 224, 224})); }).peak_bytes < 1000);
  CHECK(placeholders(joint).size() == 1 + 16);
  CHECK(placeholders(joint).front().name() == "x");
  CHECK(parameter_count(joint) == 61'100'840);
  CHECK(named(joint, "convolution").output().sizes == Dims{1000, 64, 55, 55});
  CHECK(named(joint, "convolution_backward_4").phase() == Phase::Backward);
  std::ostringstream table;
  joint.print_tabular(table);
  CHECK_THAT(table.str(), says("opcode") && says("kwargs") && says("(x, _0_weight, _0_bias)") && says("stride=[4, 4]"));
}

TEST_CASE("MetaInfoProp gives ColossalAI's figures for a Linear") {
  GraphModule gm = symbolic_trace(nn::Linear(4, 16));
  const MetaInfo info = MetaInfoProp(gm).run(torch::ones({2, 4}));
  std::vector<std::string> rows;
  for (const auto& node : gm.graph().nodes()) {
    const TensorMetadata& meta = info[node].tensor_meta.at(0);
    CHECK(info[node].type == ResultType::Tensor);
    rows.push_back(detail::concat(node.name(), ' ', meta.shape, ' ', meta.numel));
  }
  CHECK(detail::join(rows, "; ") ==
        "input [2, 4] 8; weight [16, 4] 64; bias [16] 16; linear [2, 16] 32; output [2, 16] 32");

  const NodeInfo& linear = info[named(gm.graph(), "linear")];
  CHECK(linear.tensor_meta[0] == TensorMetadata{{2, 16}, DType::Float32, true, {16, 1}, 32, true});
  CHECK(info[named(gm.graph(), "input")].fwd_mem_out == 32);
  CHECK(info[named(gm.graph(), "weight")].node_size() == 0);
  CHECK(info[named(gm.graph(), "output")].fwd_mem_in == 128);
  CHECK(std::tuple(linear.fwd_mem_in, linear.fwd_mem_tmp, linear.fwd_mem_out) == std::tuple(32, 0, 128));
  CHECK(std::tuple(linear.fwd_flop, linear.bwd_flop, linear.bwd_mem_out) == std::tuple(256, 256, 0));
  CHECK(linear.macs() == ForwardBackward{128, 128});
}

TEST_CASE("each field of memory is what arithmetic gives") {
  MetaTensor x = meta({10});
  x.requires_grad = true;
  GraphModule gm =
      symbolic_trace([](const at::Tensor& input) { return (input + 1).sin().exp().add(1).chunk(2); }, meta_arg("x", x));
  const MetaInfo info = MetaInfoProp(gm).propagate();
  const auto memory = [&](std::string_view name) {
    const NodeInfo& node = info[named(gm.graph(), name)];
    return Dims{node.fwd_mem_in, node.fwd_mem_tmp, node.fwd_mem_out, node.bwd_mem_tmp, node.bwd_mem_out};
  };
  CHECK(memory("x") == Dims{0, 0, 0, 0, 0});
  CHECK(memory("add") == Dims{0, 0, 40, 0, 0});
  CHECK(memory("sin") == Dims{40, 0, 0, 40, 40});  // its backward makes a cosine and a product
  CHECK(memory("exp") == Dims{0, 40, 0, 0, 40});   // it keeps its own result
  CHECK(memory("output") == Dims{40, 0, 0, 0, 0});
  CHECK(info[named(gm.graph(), "chunk")].type == ResultType::Tuple);
}

TEST_CASE("node sizes add up to the saved bytes, with the inputs and outputs that are kept") {
  const auto check = [](const auto& model, const MetaTensor& input) {
    GraphModule gm = symbolic_trace(model, input);
    const MetaInfo info = MetaInfoProp(gm).run();
    Int sizes = 0;
    Int handed_on = 0;
    ForwardBackward flops;
    for (const auto& node : gm.graph().nodes()) {
      sizes += info[node].node_size();
      handed_on += info[node].fwd_mem_out - info[node].fwd_mem_in;
      flops += {info[node].fwd_flop, info[node].bwd_flop};
    }
    const Profile whole = profile(model, input);
    CHECK(sizes == whole.memory.saved_bytes + input.nbytes() + whole.outputs[0].nbytes());
    CHECK(handed_on == 0);
    CHECK(flops == whole.flops);
  };
  check(without_data<models::ResNet>(), meta({4, 3, 224, 224}));
  check(without_data<models::Gpt2>(), meta({2, 128}, DType::Int64));
}

struct LayerCounter : MetaInfoProp<LayerCounter> {
  using MetaInfoProp::MetaInfoProp;

  void call_module(Node<> node, NodeInfo& info) {
    layers += node.target();
    info.fwd_flop += 1;
  }

  std::string layers;
};

TEST_CASE("a handler sees and changes the answers for its kind of node") {
  const nn::Sequential model(nn::Linear(2, 2), nn::ReLU(), nn::Linear(2, 2));
  GraphModule gm = symbolic_trace(model, meta({1, 2}));
  LayerCounter counter(gm);
  const MetaInfo info = counter.run();
  CHECK(counter.layers == "02");
  CHECK(info[named(gm.graph(), "_2")].fwd_flop == 9);
  CHECK(info[named(gm.graph(), "_2")].bwd_flop == 16);

  for (at::Tensor& parameter : model->parameters()) parameter.set_requires_grad(false);
  CHECK(MetaInfoProp(gm).run()[named(gm.graph(), "_2")].bwd_flop == 0);
}

}  // namespace
}  // namespace metafx
