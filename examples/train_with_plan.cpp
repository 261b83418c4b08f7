// Trains a small transformer for two epochs in less memory than it would need, and validates it after each. A twin
// takes the same steps without the plan, to show that their gradients are equal bit for bit.

#include <torch/torch.h>

#include <algorithm>
#include <iostream>
#include <metafx/libtorch.hpp>

#include "models/gpt2.hpp"

namespace {

constexpr std::int64_t vocabulary = 40;
constexpr std::int64_t length = 32;

// Each row counts up from another token.
class Counting : public torch::data::Dataset<Counting> {
 public:
  explicit Counting(std::size_t rows) : rows_(rows) {}

  torch::data::Example<> get(std::size_t index) override {
    const torch::Tensor tokens = (torch::arange(length + 1) + static_cast<std::int64_t>(index)) % vocabulary;
    return {tokens.slice(0, 0, length), tokens.slice(0, 1)};
  }
  [[nodiscard]] std::optional<std::size_t> size() const override { return rows_; }

 private:
  std::size_t rows_;
};

auto batches_of(std::size_t rows) {
  return torch::data::make_data_loader(Counting(rows).map(torch::data::transforms::Stack<>()), 16);
}

models::Gpt2 new_model() {
  torch::manual_seed(0);
  return models::Gpt2(
      models::Gpt2Config{.vocabulary = vocabulary, .context = length, .width = 32, .layers = 3, .heads = 2});
}

torch::Tensor loss_of(const torch::Tensor& logits, const torch::Tensor& targets) {
  return torch::nn::functional::cross_entropy(logits.flatten(0, 1), targets.flatten());
}

// The seed gives both models the same dropout.
void take_step(auto& forward, torch::optim::Optimizer& optimizer, const torch::data::Example<>& batch,
               std::uint64_t seed) {
  torch::manual_seed(seed);
  optimizer.zero_grad();
  const torch::Tensor loss = loss_of(forward(batch.data), batch.target);
  loss.backward();
  optimizer.step();
}

}  // namespace

int main() {
  models::Gpt2 model = new_model();
  const metafx::StepOptions step{.loss = metafx::Loss::CrossEntropy, .optimizer = metafx::Optimizer::AdamW};
  const metafx::Plan plan =
      metafx::make_plan(model, metafx::parse_bytes("3.5MB"), step, metafx::meta({16, length}, metafx::DType::Int64));
  std::cout << plan << '\n';
  const auto planned = metafx::apply_plan(model, plan);

  models::Gpt2 twin = new_model();
  torch::optim::AdamW optimizer(model->parameters(), 1e-2);
  torch::optim::AdamW twin_optimizer(twin->parameters(), 1e-2);
  const auto training = batches_of(100);
  const auto validation = batches_of(20);
  const auto has_same_gradient = [](const torch::Tensor& a, const torch::Tensor& b) {
    return a.grad().equal(b.grad());
  };

  std::uint64_t steps = 0;
  for (int epoch = 1; epoch <= 2; ++epoch) {
    model->train();
    bool are_equal = true;
    std::cout << "epoch " << epoch << ": batches of";
    for (const auto& batch : *training) {
      take_step(planned, optimizer, batch, ++steps);
      take_step(twin, twin_optimizer, batch, steps);
      are_equal = are_equal && std::ranges::equal(model->parameters(), twin->parameters(), has_same_gradient);
      std::cout << ' ' << batch.data.size(0);
    }
    std::cout << ", with " << (are_equal ? "equal" : "other") << " gradients\n";

    model->eval();
    const torch::NoGradGuard no_grad;
    double sum = 0;
    for (const auto& batch : *validation)
      sum += loss_of(planned(batch.data), batch.target).item<double>() * static_cast<double>(batch.data.size(0));
    std::cout << "loss " << sum / 20 << '\n';
  }
}
