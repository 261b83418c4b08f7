#pragma once

#include <algorithm>
#include <cstddef>
#include <metafx/profile/profile.hpp>
#include <optional>

namespace metafx {

/// How quickly steps like one go through their data: on all ranks of a layout, or on the one rank of a simulated job.
struct Throughput {
  /// Rows of the first input. Nothing, if there is none, or if it is not known how many batches a step has.
  std::optional<double> samples_per_second{};
  /// Its elements, if it is a matrix of integers. In serving, the tokens that decoding makes.
  std::optional<double> tokens_per_second{};
  /// The model's FLOPs, without recomputed ones, as a share of what the data sheet allows in that time.
  double share_of_peak_flops = 0;
};

/// The speed of steps like that of `profile`, by its modelled time.
inline Throughput throughput_of(const Profile& profile) {
  if (profile.time.total <= 0) return {};
  Throughput speed{.share_of_peak_flops = profile.time.at_peak_rate / profile.time.total};
  if (profile.inputs.empty() || profile.inputs.front().tensor.dim() == 0) return speed;
  const MetaTensor& input = profile.inputs.front().tensor;
  const auto rows = static_cast<double>(input.size(0));
  auto batches = static_cast<double>(detail::passes_of(profile.options)) *
                 static_cast<double>(detail::layout_of(profile.options).data_ranks());
  if (const std::optional<Job>& job = profile.job) {
    if (job->serving) {
      speed.tokens_per_second = rows * static_cast<double>(job->serving->decode.passes) / job->serving->decode.seconds;
      return speed;
    }
    if (job->forward_passes > 1 && job->forward_passes != job->backward_passes) return speed;
    batches = static_cast<double>(std::max<std::size_t>(job->forward_passes, 1));
  }
  speed.samples_per_second = batches * rows / profile.time.total;
  if (input.dim() == 2 && (input.dtype == DType::Int64 || input.dtype == DType::Int32))
    speed.tokens_per_second = *speed.samples_per_second * static_cast<double>(input.size(1));
  return speed;
}

}  // namespace metafx
