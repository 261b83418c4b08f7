#pragma once

#include <algorithm>
#include <cstddef>
#include <metafx/libtorch/aten/gpu.hpp>
#include <metafx/libtorch/eager/eager_recorder.hpp>
#include <metafx/profile/joined_profile.hpp>
#include <metafx/profile/summarize.hpp>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail {

// Divides an eager program into steps: from one update of its optimizer to the next or, if it only serves, into
// requests. Passes without gradients are summed up one by one, so that a long generation takes no more memory than a
// short one.
class JobTracker {
 public:
  explicit JobTracker(EagerRecorder& recorder) : recorder_(&recorder) {}

  [[nodiscard]] std::size_t steps() const { return steps_; }

  // The program calls `model` from outside any module.
  void begin_forward(const void* model) {
    if (!has_begun_ && recorder_->log().backward_passes() == 0) {
      recorder_->begin_log();
      memory().take_peaks();
    }
    has_begun_ = true;
    if (has_pending_update_) end_step();
    const bool is_repeated = std::ranges::find(called_, model) != called_.end();
    if (is_repeated && !recorder_->has_history()) end_pass();
    if (called_.empty()) first_of_forward_ = recorder_->session().ledger().size();
    called_.push_back(model);
  }

  void set_inputs(std::vector<NamedTensor> inputs) {
    if (called_.size() == 1) inputs_ = std::move(inputs);
  }

  void end_forward(std::span<const at::Tensor> outputs) {
    recorder_->log().set_outputs(outputs, recorder_->kernel_options());
    if (recorder_->has_history()) return;
    recorder_->log().mark_cache(first_of_forward_, outputs.empty() ? at::Tensor() : outputs.front());
    cache_bytes_ = recorder_->log().cache_bytes();
  }

  // Where several optimizers take turns, a step ends with the one that first came last.
  void end_update(const void* optimizer, std::string name) {
    if (std::ranges::find(optimizers_, optimizer) == optimizers_.end()) {
      // What has passed for the first steps was only a part of one.
      if (steps_ == 1 && optimizers_.size() == updates_) steps_ = 0;
      optimizers_.push_back(optimizer);
    }
    ++updates_;
    add_once(optimizer_names_, std::move(name));
    if (optimizer != optimizers_.back()) return;
    has_pending_update_ = true;
    if (!recorder_->is_in_model()) end_step();
  }

  // The last whole step, or what there is if the program has taken none. Nothing, if it has run no kernel.
  std::optional<ProfiledStep> last_step() {
    if (has_pending_update_) end_step();
    if (steps_ == 0 && has_unreported_work()) end_pass();
    std::optional<ProfiledStep> found = steps_ > 0 ? last_ : current_;
    if (!found || found->profile.kernels == 0) return std::nullopt;
    describe_job(found->profile);
    return found;
  }

 private:
  [[nodiscard]] bool has_unreported_work() const { return !called_.empty() || !has_begun_; }

  [[nodiscard]] LiveMemory& memory() const { return recorder_->session().ledger().memory(); }

  // A replay of the part alone would not meet the segments that the program has left before, as in building its model.
  void follow_allocator(MemoryProfile& part) const {
    const LiveMemory::Peaks peaks = memory().take_peaks();
    if (!part.cuda) return;
    // Only after a part that has freed the cache must the replay tell whether later ones fit.
    if (part.fits.has_value() && !peaks.has_freed_cache) part.fits = true;
    part.cuda->frees_cache = part.cuda->frees_cache && peaks.has_freed_cache;
    part.cuda->allocated_bytes = peaks.allocated_bytes;
    part.cuda->reserved_bytes = peaks.reserved_bytes;
  }

  ProfiledStep cut() {
    const std::size_t backward_passes = recorder_->log().backward_passes();
    const StepOptions options{.inference = backward_passes == 0,
                              .device = recorder_->device(),
                              .loss = Loss::Own,
                              .eval_mode = true,
                              .tf32 = recorder_->device().kind == Device::CUDA && allows_tf32(),
                              .allocator = memory().allocator().settings(),
                              .cluster = recorder_->frontend().cluster};
    AnyStep step = recorder_->cut({}, options);
    Profile profile = summarize(step);
    follow_allocator(profile.memory);
    profile.inputs = std::exchange(inputs_, {});
    profile.job = Job{.forward_passes = called_.size(), .backward_passes = backward_passes};
    called_.clear();
    return {std::move(profile), std::move(step)};
  }

  void add_part(ProfiledStep part) {
    if (current_) {
      append(*current_, std::move(part));
    } else {
      current_ = std::move(part);
    }
  }

  void end_pass() {
    const bool renews_cache = recorder_->log().renews_cache();
    ProfiledStep pass = cut();
    const Count flops = pass.profile.flops.forward;
    // A new prompt may go into the cache of the last one, but takes more work than a token.
    const bool decodes =
        renews_cache && current_ && static_cast<double>(flops) < 1.5 * static_cast<double>(latest_flops_);
    latest_flops_ = flops;
    if (steps_ == 0 && !decodes && recorder_->frontend().reports_modules) {
      current_.reset();
      serving_ = {};
    }
    ServingStage& stage = decodes ? serving_.decode : serving_.prefill;
    stage = {.passes = stage.passes + 1,
             .flops = stage.flops + flops,
             .seconds = stage.seconds + pass.profile.time.total,
             .peak_bytes = std::max(stage.peak_bytes, pass.profile.memory.peak_bytes),
             .kv_cache_bytes = cache_bytes_};
    add_part(std::move(pass));
  }

  void end_step() {
    add_part(cut());
    last_ = std::exchange(current_, std::nullopt);
    has_pending_update_ = false;
    has_begun_ = true;
    ++steps_;
  }

  void describe_job(Profile& profile) const {
    Job& job = profile.job.value();
    job.optimizers = optimizer_names_;
    job.steps = steps_;
    job.peak_bytes = std::max(memory().peak_bytes(), profile.memory.peak_bytes);
    MemoryBreakdown& alive = profile.memory.at_peak;
    if (steps_ == 0 && serving_.decode.passes > 0) {
      job.serving = serving_;
    } else {
      alive.temporaries += std::exchange(alive.kv_cache, 0);
    }
    if (memory().has_run_out() || job.peak_bytes > recorder_->device().memory_bytes.value_or(INT64_MAX))
      profile.memory.fits = false;
    if (steps_ == 1) {
      profile.assumptions.emplace_back(
          "This is the first step, which makes the optimizer's state. Later ones hold that throughout, and may need "
          "more.");
    }
  }

  EagerRecorder* recorder_;
  // The parts of the step or request that is under way, and the last whole step.
  std::optional<ProfiledStep> current_;
  std::optional<ProfiledStep> last_;
  Serving serving_;
  Count latest_flops_;

  // Of the part that is being logged.
  std::vector<const void*> called_;
  std::vector<NamedTensor> inputs_;
  std::size_t first_of_forward_ = 0;
  Int cache_bytes_ = 0;

  // In the order of their first updates.
  std::vector<const void*> optimizers_;
  std::vector<std::string> optimizer_names_;
  std::size_t updates_ = 0;
  std::size_t steps_ = 0;

  bool has_begun_ = false;
  // An optimizer has stepped during backward.
  bool has_pending_update_ = false;
};

}  // namespace metafx::detail
