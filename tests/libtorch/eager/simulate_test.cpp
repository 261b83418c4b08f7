#include <torch/torch.h>
#include <unistd.h>

#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <filesystem>
#include <metafx/libtorch.hpp>
#include <metafx/support/file.hpp>
#include <models/gpt2.hpp>
#include <models/llama.hpp>
#include <sstream>
#include <string>

#include "checks.hpp"
#include "libtorch/modules.hpp"
#include "libtorch/real_step.hpp"

namespace metafx {
namespace {

namespace nn = torch::nn;

nn::Sequential wide_classifier() {
  return nn::Sequential(nn::Linear(64, 256), nn::BatchNorm1d(256), nn::ReLU(), nn::Dropout(0.1), nn::Linear(256, 10));
}

constexpr Int forward_flops_of_a_row = 2 * ((64 * 256) + (256 * 10));

// As a tutorial writes it.
void train_classifier(nn::Sequential& model, torch::optim::Optimizer& optimizer, int steps, int accumulation = 1,
                      at::Device device = at::kCPU) {
  model->train();
  for (int step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    for (int batch = 0; batch < accumulation; ++batch) {
      const at::Tensor x = torch::randn({512, 64}).to(device);
      const at::Tensor loss = nn::functional::cross_entropy(model->forward(x), torch::randint(10, {512}).to(device));
      loss.backward();
      std::ostringstream() << loss.item<double>() << loss;
    }
    nn::utils::clip_grad_norm_(model->parameters(), 1.0);
    optimizer.step();
  }
}

TEST_CASE("a simulated loop has the FLOPs and the peak of the real one, and changes nothing") {
  for (const int accumulation : {1, 3}) {
    nn::Sequential model = wide_classifier();
    model->eval();
    torch::optim::AdamW optimizer(model->parameters());
    const auto before = model->clone();
    const at::Tensor random_state = at::globalContext().defaultGenerator(at::kCPU).get_state();
    const Profile simulated = simulate(std::tie(model, optimizer), [&] {
      optimizer.param_groups()[0].options().set_lr(7);
      train_classifier(model, optimizer, 3, accumulation);
    });
    CHECK(simulated.flops.forward == accumulation * 512 * forward_flops_of_a_row);
    CHECK(simulated.flops.backward == accumulation * 512 * (forward_flops_of_a_row + (2 * 256 * 10)));
    CHECK((simulated.job->steps == 3 && simulated.job->optimizers == std::vector<std::string>{"AdamW"}));
    CHECK_THAT(text_of(simulated), says("BatchNorm1d") && says("stand-in"));

    CHECK((testing::same(model->parameters(), before->parameters()) &&
           testing::same(model->buffers(), before->buffers())));
    CHECK(
        (optimizer.state().empty() && optimizer.param_groups()[0].options().get_lr() == 1e-3 && !model->is_training()));
    CHECK(at::globalContext().defaultGenerator(at::kCPU).get_state().equal(random_state));

    const Int real = testing::measure([&] {
                       nn::Sequential fresh = wide_classifier();
                       torch::optim::AdamW other(fresh->parameters());
                       train_classifier(fresh, other, 3, accumulation);
                     }).peak_bytes;
    CHECK_THAT(static_cast<double>(simulated.memory.peak_bytes),
               Catch::Matchers::WithinRel(static_cast<double>(real), 0.005));
    train_classifier(model, optimizer, 1);
    CHECK_FALSE(testing::same(model->parameters(), before->parameters()));
  }
}

TEST_CASE("a loop builds a model of any size, moves it to a GPU, and is left after its steps") {
  const auto loop = [](Simulation& simulation) {
    models::Llama llama(models::LlamaConfig{.layers = 4});
    llama->to(at::kCUDA);
    simulation.name(llama);
    torch::optim::Adam optimizer(llama->parameters());
    for (;;) {
      optimizer.zero_grad();
      const at::Tensor loss = llama(torch::randint(100, {2, 512}).to(at::kCUDA)).sum();
      loss.backward();
      optimizer.step();
    }
  };
  const AnyDevice h100 = H100{};
  const Profile simulated = simulate(loop, {.device = h100, .steps = 2});
  const Profile expected =
      profile(without_data<models::Llama>(models::LlamaConfig{.layers = 4}),
              {.device = h100, .loss = Loss::Sum, .optimizer = Optimizer::Adam}, meta({2, 512}, DType::Int64));
  CHECK((simulated.flops.total() == expected.flops.total() && simulated.parameters == expected.parameters));
  CHECK_THAT(static_cast<double>(simulated.memory.peak_bytes),
             Catch::Matchers::WithinRel(static_cast<double>(expected.memory.peak_bytes), 0.01));
  CHECK_THAT(text_of(simulated), says("layers.0..3") && !says("moves nothing"));
}

TEST_CASE("a data set stays on the host, and validation is told from an update") {
  struct Rows : torch::data::Dataset<Rows> {
    torch::data::Example<> get(std::size_t index) override { return {x[static_cast<Int>(index)], torch::tensor(1L)}; }
    [[nodiscard]] std::optional<std::size_t> size() const override { return 100; }
    at::Tensor x = torch::randn({200'000, 64});
  };
  for (const std::size_t workers : {0U, 2U}) {
    nn::Sequential model = wide_classifier();
    const auto loader = torch::data::make_data_loader(Rows().map(torch::data::transforms::Stack<>()),
                                                      torch::data::DataLoaderOptions(25).workers(workers));
    const at::Device device = torch::cuda::is_available() ? at::kCUDA : at::kCPU;
    const auto loop = [&] {
      model->to(device);
      torch::optim::SGD optimizer(model->parameters(), 0.1);
      for (const auto& batch : *loader) {
        optimizer.zero_grad();
        nn::functional::cross_entropy(model->forward(batch.data.to(device)), batch.target.to(device)).backward();
        optimizer.step();
      }
      const torch::NoGradGuard no_grad;
      for (int pass = 0; pass < 2; ++pass) model->forward(torch::zeros({5000, 64}, device));
    };
    const Profile simulated = simulate(model, loop, {.device = A100{}});
    CHECK((simulated.job->steps == 4 && simulated.flops.forward == 25 * forward_flops_of_a_row));
    CHECK(simulated.memory.peak_bytes < 500'000);
    CHECK(simulated.job->peak_bytes > 2 * 5000 * 256 * 4);
    CHECK(loader->begin()->data.isfinite().all().item<bool>());
  }
}

TEST_CASE("two optimizers that take turns make one step") {
  nn::Linear generator(8, 16);
  nn::Linear critic(16, 1);
  torch::optim::Adam for_generator(generator->parameters());
  torch::optim::RMSprop for_critic(critic->parameters());
  const Profile simulated = simulate(std::tie(generator, critic, for_generator, for_critic), [&] {
    for (int step = 0; step < 3; ++step) {
      const at::Tensor fake = generator(torch::randn({4, 8}));
      critic(fake.detach()).mean().backward();
      for_critic.step();
      critic(fake).mean().backward();
      for_generator.step();
    }
  });
  CHECK(simulated.flops.forward == 2 * 4 * ((8 * 16) + 16 + 16));
  CHECK((simulated.job->steps == 3 && simulated.job->optimizers == std::vector<std::string>{"RMSprop", "Adam"}));
}

TEST_CASE("a simulated loop replaces no checkpoint") {
  const std::filesystem::path file =
      std::filesystem::temp_directory_path() / detail::concat("metafx-", getpid(), ".pt");
  nn::Sequential model = wide_classifier();
  torch::save(model, file.string());
  const std::string saved = detail::read_file(file, 1U << 20U);
  const std::vector<std::function<void()>> writes{[&] { torch::save(model, file.string()); },
                                                  [&] { std::filesystem::remove(file); }};
  for (const auto& write : writes) {
    const Profile simulated = simulate(model, [&] {
      torch::optim::SGD optimizer(model->parameters(), 0.1);
      train_classifier(model, optimizer, 2);
      write();
    });
    CHECK_THAT(text_of(simulated), says("stopped where it first tried to save"));
    CHECK(detail::read_file(file, 1U << 20U) == saved);
  }
  CHECK(std::filesystem::remove(file));
  CHECK_THROWS_AS(simulate(model, [] { throw std::out_of_range("of the loop"); }), std::out_of_range);
  CHECK_THROWS_WITH(simulate([] {}), says("has run nothing"));
}

}  // namespace
}  // namespace metafx
