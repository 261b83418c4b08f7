#pragma once

// Bounds every setup for one number of GPUs, and then simulates them from the lowest bound on. It can stop where the
// bound reaches the best time that it has seen.

#include <algorithm>
#include <cstddef>
#include <metafx/search/model_sizes.hpp>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace metafx::detail {

// Offload needs pinned memory and code of the user's own, so it has to gain a few percent.
constexpr double score_of(const Setup& setup, const StepTime& time) {
  return time.total * (setup.layout.offloads() ? 1.03 : 1);
}

inline Int needed_bytes_of(const Profile& profile) {
  const MemoryProfile& memory = profile.memory;
  Int needed = memory.cuda ? 0 : memory.allocated_bytes;
  for (const RankProfile& rank : profile.ranks) {
    if (rank.memory.cuda) needed = std::max(needed, rank.memory.cuda->reserved_bytes);
  }
  if (memory.cuda) needed = std::max(needed, memory.cuda->reserved_bytes);
  return needed + profile.options.device.context_bytes;
}

// The step's time is not known then.
inline bool a_rank_frees_cache(const Profile& profile) {
  return frees_cache(profile.memory) ||
         std::ranges::any_of(profile.ranks, [](const RankProfile& rank) { return frees_cache(rank.memory); });
}

inline Trial trial_of(const Setup& setup, const Profile& profile) {
  const MemoryProfile& memory = profile.memory;
  return {.setup = setup,
          .time = profile.time,
          .throughput = throughput_of(profile),
          .peak_bytes = memory.peak_bytes,
          .needed_bytes = needed_bytes_of(profile),
          .host_bytes = host_bytes_of(profile),
          .fits = memory.fits.value() && !a_rank_frees_cache(profile)};
}

class BranchAndBound {
 public:
  BranchAndBound(ModelSizes& model, const SearchOptions& options, Int gpus, Int budget_bytes)
      : model_(&model), options_(&options), gpus_(gpus), budget_bytes_(budget_bytes) {
    bound_all();
  }

  void run() {
    // First one setup that fits for each of the likeliest degrees, and then the rest of those that could be better.
    for (const bool seeks_other_degrees : {true, false}) {
      for (std::size_t next = 0; next < bounded_.size(); ++next) {
        if (seeks_other_degrees ? best_.size() >= options_->count : is_spent() && !best_.empty()) break;
        if (!is_open(next) || (seeks_other_degrees && (best_like(next) != best_.end() || looks_too_large(next))))
          continue;
        simulate(next);
      }
    }
    // Plain FSDP or data parallelism is what most would run, so no lack of effort lets another layout pass for quicker.
    for (std::size_t next = 0; next < bounded_.size() && !best_.empty() && could_be_first(next); ++next) {
      const Layout& layout = bounded_[next].setup.layout;
      if (is_open(next) && std::max(layout.dp, layout.fsdp) == gpus_ && !layout.offloads()) simulate(next);
    }
  }

  // Simulates the setup with the lowest bound of memory.
  std::optional<Trial> smallest() {
    const auto least = std::ranges::min_element(bounded_, {}, &BoundedSetup::needed_bytes);
    if (least != bounded_.end() && !is_done_[to_index(least - bounded_.begin())])
      simulate(to_index(least - bounded_.begin()));
    if (trials_.empty()) return std::nullopt;
    return std::ranges::min(trials_, {}, &Trial::needed_bytes);
  }

  // By their bounds of time.
  [[nodiscard]] const std::vector<BoundedSetup>& bounded() const { return bounded_; }
  [[nodiscard]] const std::vector<Trial>& trials() const { return trials_; }
  [[nodiscard]] const std::vector<Trial>& best() const { return best_; }
  // That of the first of those.
  [[nodiscard]] const Profile& best_profile() const { return best_profile_; }

  [[nodiscard]] std::size_t simulated_kernels() const { return simulated_kernels_; }

  [[nodiscard]] double least_seconds() const {
    double least = best_.front().time.total;
    for (std::size_t number = 0; number < bounded_.size(); ++number) {
      if (is_open(number) && could_be_first(number)) least = std::min(least, bounded_[number].time.total);
    }
    return least;
  }

  // With the budget for the device's memory.
  [[nodiscard]] StepOptions options_for(const Setup& setup) const {
    StepOptions options = setup.applied_to(model_->options());
    options.device.memory_bytes = budget_bytes_;
    return options;
  }

 private:
  [[nodiscard]] double score(std::size_t number) const {
    return score_of(bounded_[number].setup, bounded_[number].time);
  }
  [[nodiscard]] bool could_be_first(std::size_t number) const {
    return score(number) < score_of(best_.front().setup, best_.front().time);
  }
  [[nodiscard]] bool is_spent() const { return simulated_kernels_ >= options_->effort; }

  void report() const {
    if (options_->on_progress) options_->on_progress({gpus_, bounded_.size(), trials_.size()});
  }

  // A larger micro-batch needs no less memory.
  void bound_all() {
    const SetupSpace space{gpus_, options_->global_batch, cluster_of(model_->options()).gpus_per_node,
                           static_cast<Int>(model_->smallest().chain().size()), model_->options().parallel};
    for (const Int micro_batch : divisors_of(options_->global_batch)) {
      const std::vector<Setup> setups = space.setups_with(micro_batch);
      SizedModel* sized = setups.empty() ? nullptr : model_->at(micro_batch);
      if (sized == nullptr) continue;
      const std::size_t first = bounded_.size();
      for (const Setup& setup : setups) {
        if (sized->refusal_of(setup.layout).empty()) bound_variants(*sized, setup);
      }
      report();
      const auto could_fit = [&](const BoundedSetup& one) { return one.needed_bytes <= budget_bytes_; };
      if (first < bounded_.size() && std::ranges::none_of(std::span(bounded_).subspan(first), could_fit)) break;
    }
    std::ranges::stable_sort(bounded_, {}, [](const BoundedSetup& one) { return score_of(one.setup, one.time); });
    is_done_.resize(bounded_.size());
  }

  // Offload only costs time, so it is tried where memory could be short.
  void bound_variants(SizedModel& sized, Setup setup) {
    const StepOptions& step = model_->options();
    for (const bool checkpoints : {false, true}) {
      if (checkpoints && sized.chain().paths().empty()) return;
      setup.layout.checkpoint_blocks = checkpoints;
      const Int needed = bounded_.emplace_back(sized.bound(setup)).needed_bytes;
      if (!options_->offload || step.device.kind != Device::CUDA || needed < budget_bytes_ / 2) continue;
      for (const auto& [activations, optimizer] : {std::pair(true, false), {false, true}, {true, true}}) {
        Setup offloading = setup;
        offloading.layout.offload_activations = activations;
        offloading.layout.offload_optimizer = optimizer;
        if (!optimizer || state_tensors_of(step.optimizer) > 0) bounded_.push_back(sized.bound(offloading));
      }
    }
  }

  [[nodiscard]] std::vector<Trial>::const_iterator best_like(std::size_t number) const {
    return std::ranges::find_if(best_, [&](const Trial& trial) {
      return have_same_degrees(trial.setup.layout, bounded_[number].setup.layout);
    });
  }

  // Whether it could still get among the best.
  [[nodiscard]] bool is_open(std::size_t number) const {
    if (is_done_[number] || bounded_[number].needed_bytes > budget_bytes_) return false;
    auto rival = best_like(number);
    if (rival == best_.end() && best_.size() >= options_->count) --rival;
    return rival == best_.end() || score(number) < score_of(rival->setup, rival->time);
  }

  // By how far other setups went beyond their bounds.
  [[nodiscard]] bool looks_too_large(std::size_t number) const {
    return static_cast<double>(bounded_[number].needed_bytes) * excess_ > static_cast<double>(budget_bytes_);
  }

  void simulate(std::size_t number) {
    is_done_[number] = true;
    const Setup& setup = bounded_[number].setup;
    Profile profile;
    try {
      profile = model_->at(setup.micro_batch)->simulate(options_for(setup));
    } catch (const Error&) {
      // Some layouts do not suit a model, as one that puts a tied weight into two stages of one rank.
      if (setup.layout.pp == 1 && !setup.layout.checkpoint_blocks) throw;
      return;
    }
    simulated_kernels_ += profile.kernels;
    Trial& trial = trials_.emplace_back(trial_of(setup, profile));
    // Such a step is taken to need all that it would reserve.
    if (a_rank_frees_cache(profile)) {
      StepOptions unlimited = options_for(setup);
      unlimited.device.memory_bytes.reset();
      trial.needed_bytes = needed_bytes_of(model_->at(setup.micro_batch)->simulate(unlimited));
    }
    report();
    if (!trial.fits) {
      excess_ = std::max(excess_,
                         static_cast<double>(budget_bytes_ + 1) / static_cast<double>(bounded_[number].needed_bytes));
      return;
    }
    const auto score_of_trial = [](const Trial& one) { return score_of(one.setup, one.time); };
    if (const auto like = best_like(number); like != best_.end()) {
      if (score_of_trial(*like) <= score_of_trial(trial)) return;
      best_.erase(like);
    }
    const auto place = best_.insert(std::ranges::upper_bound(best_, score_of_trial(trial), {}, score_of_trial), trial);
    if (place == best_.begin()) best_profile_ = std::move(profile);
    if (best_.size() > options_->count) best_.pop_back();
  }

  ModelSizes* model_;
  const SearchOptions* options_;
  Int gpus_;
  Int budget_bytes_;
  std::vector<BoundedSetup> bounded_;
  std::vector<bool> is_done_;
  std::vector<Trial> trials_;
  std::vector<Trial> best_;
  Profile best_profile_;
  std::size_t simulated_kernels_ = 0;
  double excess_ = 1;
};

}  // namespace metafx::detail
