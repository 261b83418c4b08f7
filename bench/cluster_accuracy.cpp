// Predicts MosaicML's runs of MPT under FSDP, and prints the error of each one's tokens a second. MPT has the layers of
// GPT-2. Nothing in metafx is fitted to these runs.
//
//     cluster_accuracy FOLDER    # it has fsdp-throughput/

#include <algorithm>
#include <cmath>
#include <exception>
#include <iostream>
#include <map>
#include <metafx/libtorch.hpp>
#include <models/gpt2.hpp>
#include <span>
#include <string>
#include <vector>

#include "rows.hpp"

namespace {

using namespace metafx;
using bench::Row;

models::Gpt2 weightless_model(const Row& run) {
  static const std::map<std::string, std::array<Int, 3>> sizes{
      {"125m", {768, 12, 12}}, {"350m", {1024, 16, 24}}, {"760m", {1536, 12, 24}},
      {"1b", {2048, 16, 24}},  {"3b", {2560, 20, 32}},   {"7b", {4096, 32, 32}},
      {"13b", {5120, 40, 40}}, {"30b", {7168, 56, 48}},  {"70b", {8192, 64, 80}}};
  const auto [width, heads, layers] = sizes.at(run["Model"]);
  const NoDataGuard no_data;
  return models::Gpt2(models::Gpt2Config{50368, run.size("SeqLen (T)"), width, layers, heads, 0});
}

StepOptions options_of(const Row& run) {
  const std::map<std::string, AnyDevice> gpus{
      {"h100_80gb", H100{}}, {"a100_80gb", A100{}}, {"a100_40gb", A100With40GB{}}};
  return {.device = gpus.at(run["GPU"]),
          .loss = Loss::CrossEntropy,
          .accumulation = run.size("GradAccum"),
          .optimizer = Optimizer::AdamW,
          .foreach = true,
          .zero = {run["Sharding Strategy"] == "FULL_SHARD" ? 3 : 2},
          .parallel = {.fsdp = run.size("# GPUs"),
                       .param_dtype = DType::BFloat16,
                       .reduce_dtype = run["MP Mode"] == "PURE" ? DType::BFloat16 : DType::Float32,
                       .checkpoint_blocks = run["Activation Checkpointing"] == "True"}};
}

// Most runs had FlashAttention in Triton. By Dao (2023), its forward takes 1.4 times as long as PyTorch's, and its
// backward twice.
double further_seconds_in_triton(const Profile& step) {
  double seconds = 0;
  for (const OpProfile& kernel : step.ops) {
    if (kernel.op.find("attention") != std::string::npos)
      seconds += kernel.seconds * (kernel.op.ends_with("backward") ? 1 : 0.4);
  }
  return seconds * static_cast<double>(step.options.accumulation);
}

struct Speeds {
  double measured;
  double predicted;
};

// The runs of one model on the same GPUs differ in their settings alone: the length, the batches and the checkpoints.
void print_order(const std::map<std::string, std::vector<Speeds>>& by_job) {
  int pairs = 0;
  int right = 0;
  for (const auto& [job, runs] : by_job) {
    for (const Speeds& quick : runs) {
      for (const Speeds& slow : runs) {
        if (quick.measured <= 1.1 * slow.measured) continue;
        ++pairs;
        right += int{quick.predicted > slow.predicted};
        if (quick.predicted > slow.predicted) continue;
        std::cout << job << ": " << quick.measured / slow.measured << " times as quick, and predicted "
                  << quick.predicted / slow.predicted << '\n';
      }
    }
  }
  std::cout << "of " << pairs << " pairs of one job that are more than 10% apart, " << right << " are in order\n";
}

void print_errors(const std::filesystem::path& folder) {
  at::globalContext().setSDPUseCuDNN(false);
  std::map<std::string, std::vector<double>> errors;
  std::map<std::string, std::vector<Speeds>> by_job;
  for (const Row& run : bench::read_rows(folder / "fsdp-throughput/mpt.csv")) {
    const MetaTensor ids = meta({run.size("MicroBatchSize"), run.size("SeqLen (T)")}, DType::Int64);
    const Profile step = profile(weightless_model(run), options_of(run), ids);
    const double ratio =
        throughput_of(step).tokens_per_second.value() / static_cast<double>(run.size("Throughput (T/s)"));
    const bool had_triton = run["Section"].find("Large Scale") == std::string::npos;
    const double error = (ratio / (1 + (had_triton ? further_seconds_in_triton(step) / step.time.total : 0))) - 1;
    const std::string job = run["GPU"] + " x " + run["# GPUs"] + ", " + run["Model"] + " at " + run["SeqLen (T)"];
    std::cout << job << ": " << metafx::detail::fixed(100 * error, 1) << "%\n";
    const auto measured = static_cast<double>(run.size("Throughput (T/s)"));
    by_job[job.substr(0, job.rfind(" at "))].push_back({measured, measured * (1 + error)});
    for (const std::string& group : {run["GPU"], std::string("all")}) errors[group].push_back(std::abs(error));
    errors["all, with PyTorch's attention"].push_back(std::abs(ratio - 1));
  }
  print_order(by_job);
  for (const auto& [group, of_group] : errors) {
    std::cout << group << ": of " << of_group.size() << " runs the median error is "
              << metafx::detail::fixed(100 * Samples::of(of_group).median, 1) << "%, and the worst "
              << metafx::detail::fixed(100 * std::ranges::max(of_group), 1) << "%\n";
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    require<Error>(argc == 2, "usage: cluster_accuracy FOLDER");
    print_errors(std::span(argv, 2)[1]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
