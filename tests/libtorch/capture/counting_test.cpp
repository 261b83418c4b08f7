// The kinds of model that other counters get wrong, each against arithmetic or a real step.

#include <torch/torch.h>

#include <catch2/generators/catch_generators.hpp>
#include <metafx/libtorch/profile.hpp>

#include "checks.hpp"
#include "libtorch/real_step.hpp"

namespace metafx {
namespace {

using at::Tensor;

MetaTensor trained(const Dims& sizes) {
  MetaTensor tensor = meta(sizes);
  tensor.requires_grad = true;
  return tensor;
}

template <class... Args>
ForwardBackward flops_of(Args&&... args) {
  const Profile result = profile(std::forward<Args>(args)...);
  CHECK(result.uncounted_ops.empty());
  return result.flops;
}

// Every callable below has this type, so that the capture is compiled once.
using OfTwo = std::function<Tensor(const Tensor&, const Tensor&)>;

Count forward_of(const OfTwo& call, const Dims& a, const Dims& b) { return flops_of(call, meta(a), meta(b)).forward; }

TEST_CASE("products count every batch dimension, broadcast or not") {
  const OfTwo matmul = [](const Tensor& a, const Tensor& b) { return at::matmul(a, b); };
  CHECK(forward_of(matmul, {5, 1, 2, 3}, {7, 3, 4}) == 2 * 5 * 7 * 2 * 3 * 4);
  CHECK(forward_of(matmul, {6, 3}, {3}) == 2 * 6 * 3);
  CHECK(forward_of(matmul, {3}, {2, 3, 4}) == 2 * 2 * 3 * 4);
  CHECK(forward_of(matmul, {0, 3}, {3, 4}) == 0);
  CHECK(forward_of([](const Tensor& x, const Tensor& w) { return at::linear(x, w); }, {2, 3, 5, 7}, {9, 7}) ==
        2 * 2 * 3 * 5 * 7 * 9);
  const Int large = (Int{1} << 21) + 1;
  CHECK(forward_of(matmul, {large, large}, {large, large}) == Count(2) * large * large * large);
}

TEST_CASE("a product counts the same in every form") {
  const OfTwo product = GENERATE(values<OfTwo>({
      [](const Tensor& a, const Tensor& b) { return at::einsum("ij,jk", {a, b}); },
      [](const Tensor& a, const Tensor& b) { return at::tensordot(a, b, {1}, {0}); },
      [](const Tensor& a, const Tensor& b) { return at::zeros({4, 16}).addmm_(a, b); },
      [](const Tensor& a, const Tensor& b) { return at::zeros({1, 4, 16}).baddbmm_(a.unsqueeze(0), b.unsqueeze(0)); },
      [](const Tensor& a, const Tensor& b) {
        Tensor out = at::empty({0});
        return at::mm_out(out, a, b);
      },
      [](const Tensor& a, const Tensor& b) {
        Tensor out = at::empty({4, 16});
        return at::matmul_out(out, a, b);
      },
      [](const Tensor& a, const Tensor& b) {
        Tensor out = at::empty({0});
        return at::linear_out(out, a, b.t(), b[0]);
      },
      [](const Tensor& a, const Tensor& b) { return at::_addmm_activation(b[0], a, b); },
      [](const Tensor& a, const Tensor& b) { return at::_int_mm(a.to(at::kChar), b.to(at::kChar)); },
      [](const Tensor& a, const Tensor& b) { return at::_weight_int8pack_mm(a, b.t().to(at::kChar), b[0]); },
      [](const Tensor& a, const Tensor& b) {
        return at::_grouped_mm(a, b.expand({2, 8, 16}), at::arange(2, 5, 2, at::kInt));
      },
  }));
  CHECK(forward_of(product, {4, 8}, {8, 16}) == 2 * 4 * 8 * 16);
}

TEST_CASE("three factors are multiplied from the left") {
  CHECK(forward_of([](const Tensor& x, const Tensor& w) { return at::bilinear(x, x.narrow(1, 0, 3), w); }, {6, 4},
                   {5, 4, 3}) == (2 * 6 * 5 * 4 * 3) + (2 * 6 * 5 * 3));
  CHECK(forward_of([](const Tensor& a, const Tensor& b) { return at::einsum("ij,jk,kl->il", {a, b, b.t()}); }, {2, 3},
                   {3, 5}) == (2 * 2 * 3 * 5) + (2 * 2 * 5 * 3));
}

TEST_CASE("convolutions divide by their groups in both directions, and a transposed one counts its input") {
  const OfTwo grouped = [](const Tensor& x, const Tensor& w) {
    return at::conv2d(x, w, {}, at::IntArrayRef{1}, at::IntArrayRef{0}, at::IntArrayRef{1}, 4);
  };
  const Int forward = Int{2} * (2 * 12 * 5 * 5) * (2 * 3 * 3);
  CHECK(flops_of(grouped, trained({2, 8, 7, 7}), trained({12, 2, 3, 3})) == ForwardBackward{forward, 2 * forward});
  CHECK(flops_of(grouped, meta({2, 8, 7, 7}), trained({12, 2, 3, 3})) == ForwardBackward{forward, forward});
  CHECK(profile(grouped, meta({2, 8, 7, 7}, DType::Float32, MemoryFormat::ChannelsLast), meta({12, 2, 3, 3}))
            .outputs[0]
            .strides == Dims{300, 1, 60, 12});

  const OfTwo transposed = [](const Tensor& x, const Tensor& w) { return at::conv_transpose2d(x, w, {}, 2, 1, 1, 2); };
  const Profile result = profile(transposed, meta({2, 8, 7, 7}), meta({8, 3, 3, 3}));
  CHECK(result.outputs[0].sizes == Dims{2, 6, 14, 14});
  CHECK(result.flops.forward == 2 * (2 * 8 * 7 * 7) * (3 * 3 * 3));
}

TEST_CASE("ceil_mode adds a window only if it starts in the input") {
  const OfTwo pooled = [](const Tensor& x, const Tensor& /*unused*/) {
    return at::max_pool2d(x, 2, 2, {0, 1}, 1, true);
  };
  CHECK(profile(pooled, meta({1, 1, 5, 5}), meta({})).outputs[0].sizes == Dims{1, 1, 3, 3});
}

TEST_CASE("attention counts each query head, however few keys there are") {
  const OfTwo attend = [](const Tensor& q, const Tensor& k) {
    return at::scaled_dot_product_attention(q, k, k, {}, 0, true, {}, true);
  };
  const Int products = Int{2} * 2 * (2 * 8 * 5) * 7 * 4;
  CHECK(flops_of(attend, trained({2, 8, 5, 4}), trained({2, 2, 7, 4})) == ForwardBackward{products, 2 * products});
}

TEST_CASE("the fused transformer layer counts as its parts") {
  const OfTwo fused = [](const Tensor& x, const Tensor& wide) {
    const Tensor square = wide.narrow(0, 0, 8);
    const Tensor row = wide[0];
    const Tensor column = wide.select(1, 0);
    const Tensor encoded = at::_transformer_encoder_layer_fwd(x, 8, 2, wide, column, square, row, true, false, 1e-5,
                                                              row, row, row, row, wide, column, wide.t(), row);
    return std::get<0>(at::_native_multi_head_attention(encoded, encoded, encoded, 8, 2, wide, column, square, row));
  };
  const Int attention = (Int{2} * 3 * 5 * 8 * (24 + 8)) + (Int{2} * 2 * 3 * 5 * 5 * 8);
  CHECK(forward_of(fused, {3, 5, 8}, {24, 8}) == (2 * attention) + (Int{2} * 2 * 3 * 5 * 8 * 24));
}

TEST_CASE("a layer that runs three times has its parameters once") {
  torch::nn::Linear layer(6, 6);
  const OfTwo thrice = [&](const Tensor& x, const Tensor& /*unused*/) { return layer(layer(layer(x))); };
  const Profile result = profile(thrice, meta({4, 6}), meta({}));
  const Int product = Int{2} * 4 * 6 * 6;
  CHECK(result.parameters == 42);
  CHECK(result.flops == ForwardBackward{3 * product, 5 * product});
}

// The peak of a real step of `call`, beside the predicted one.
void check_real_peak(const OfTwo& call, const Tensor& a, const Tensor& b) {
  const MemoryProfile predicted = profile(call, a, b).memory;
  const testing::RealStep real = testing::measure([&] {
    const Tensor loss = call(a, b).sum();
    loss.backward();
  });
  const MemoryBreakdown& there = predicted.at_peak;
  CHECK(std::abs(predicted.peak_bytes - there.parameters - there.buffers - there.inputs - real.peak_bytes) <= 64);
}

TEST_CASE("recurrent layers count both products of each gate at each step") {
  namespace nn = torch::nn;
  nn::LSTM lstm(nn::LSTMOptions(5, 7).num_layers(2).bidirectional(true));
  nn::LSTM projected(nn::LSTMOptions(5, 7).proj_size(2));
  nn::GRU gru(5, 7);
  nn::RNN plain(5, 7);
  const auto check = [](auto& layer, Int weights) {
    const OfTwo call = [&](const Tensor& x, const Tensor& /*unused*/) { return std::get<0>(layer->forward(x)); };
    CHECK(forward_of(call, {6, 3, 5}, {}) == weights * 2 * 6 * 3);
    check_real_peak(call, at::ones({6, 3, 5}), at::ones({}));
    CHECK(profile(call, {.device = A100{}}, meta({6, 3, 5}), meta({})).assumptions.size() == 1);
  };
  check(lstm, Int{2} * 28 * ((5 + 7) + (14 + 7)));
  check(projected, (28 * (5 + 2)) + (2 * 7));
  check(gru, Int{21} * (5 + 7));
  check(plain, Int{7} * (5 + 7));
}

TEST_CASE("a size that depends on data is the largest possible, and the profile says so") {
  const OfTwo masked = [](const Tensor& x, const Tensor& w) { return x.index({x.sum(1) > 0}).mm(w); };
  const Profile result = profile(masked, meta({8, 3}), trained({3, 5}));
  CHECK(result.flops.forward == 2 * 8 * 3 * 5);
  CHECK(result.upper_bound);

  const OfTwo filled = [](const Tensor& x, const Tensor& value) { return x.masked_fill(x > 0, value); };
  const Profile in_backward = profile(filled, meta({8}), trained({}));
  CHECK_FALSE(in_backward.upper_bound);
  CHECK_THAT(text_of(in_backward), says("the size of masked_select depends on data"));
}

TEST_CASE("a derivative that looks for zeros or NaNs is taken to find none") {
  const OfTwo call = GENERATE(values<OfTwo>({
      [](const Tensor& x, const Tensor& y) { return (x * y).prod(); },
      [](const Tensor& x, const Tensor& y) { return (x * y).prod(1); },
      [](const Tensor& x, const Tensor& y) { return (x * y).cumprod(1); },
      [](const Tensor& x, const Tensor& y) { return (x * y).max(); },
      [](const Tensor& x, const Tensor& y) { return (x * y).median(); },
  }));
  CHECK_THAT(text_of(profile(call, trained({20, 30}), meta({}))), says("finds no zero, NaN"));
  check_real_peak(call, (1 + (at::rand({20, 30}) / 100)).requires_grad_(), at::ones({}));
}

TEST_CASE("one_hot needs no data once it is told its classes") {
  const OfTwo hot = [](const Tensor& scores, const Tensor& /*unused*/) { return at::one_hot(scores.argmax(1), 9); };
  CHECK(profile(hot, meta({4, 9}), meta({})).outputs[0].sizes == Dims{4, 9});
}

}  // namespace
}  // namespace metafx
