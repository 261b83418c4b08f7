#pragma once

#include <map>
#include <metafx/parallel/stages.hpp>
#include <metafx/profile/summarize.hpp>
#include <metafx/search/step_bound.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail {

// A model at the size of one micro-batch, with what has been captured of it.
class SizedModel {
 public:
  // `capture` and `options` must outlive it.
  SizedModel(AnyGraph forward, const JointCapture& capture, const StepOptions& options)
      : forward_(std::move(forward)),
        repeats_(Repeats::of(forward_)),
        chain_(forward_, ModelBlocks(forward_)),
        capture_(&capture),
        options_(&options),
        cluster_(cluster_of(options)) {}
  SizedModel(const SizedModel&) = delete;
  SizedModel& operator=(const SizedModel&) = delete;
  ~SizedModel() = default;

  [[nodiscard]] const AnyGraph& forward() const { return forward_; }
  [[nodiscard]] const BlockChain& chain() const { return chain_; }

  // Why the model cannot be divided as `tp` of the layout would. It is empty if it can.
  const std::string& refusal_of(const Layout& layout) { return division_for(layout).refusal; }

  BoundedSetup bound(const Setup& setup) {
    Division& division = division_for(setup.layout);
    const auto count = to_index(setup.layout.stages());
    std::vector<std::size_t>& firsts = cuts_[count];
    if (firsts.empty()) firsts = chain_.cut_into(count);
    std::vector<StageCost>& stages = division.stages[count];
    if (stages.empty()) stages = stage_costs(division.costs.parts, firsts);
    const StepBound least(setup, *options_, cluster_, stages);
    return {setup, least.time(), least.needed_bytes(division.costs.passing_bytes)};
  }

  // The whole step, as any profile has it.
  [[nodiscard]] Profile simulate(const StepOptions& options) const {
    // Each stage gets an optimizer of its own.
    const StepOptions captured = is_divided(options) ? without_optimizer(options) : options;
    AnyGraph joint = (*capture_)(forward_, captured);
    for (const AnyGraph& other : forward_.other_cases()) joint.other_cases().push_back((*capture_)(other, captured));
    return summarize({forward_, joint, options});
  }

 private:
  // One way for `tp` to divide the model.
  struct Division {
    PassCosts costs{};
    std::string refusal{};
    // By their number.
    std::map<std::size_t, std::vector<StageCost>> stages{};
  };

  Division& division_for(const Layout& layout) {
    const auto [found, is_new] = divisions_.try_emplace({layout.tp, layout.sequence_parallel});
    if (!is_new) return found->second;
    StepOptions options = without_optimizer(*options_);
    options.parallel = {.fsdp = layout.param_dtype ? 2 : 1,
                        .tp = layout.tp,
                        .sequence_parallel = layout.sequence_parallel,
                        .param_dtype = layout.param_dtype};
    try {
      const AnyGraph joint = (*capture_)(repeats_ ? repeats_->shortened() : forward_, options);
      found->second.costs = PassCoster::of(forward_, repeats_, chain_, joint, options);
    } catch (const Error& error) {
      if (layout.tp == 1) throw;
      found->second.refusal = error.what();
    }
    return found->second;
  }

  AnyGraph forward_;
  std::optional<Repeats> repeats_;
  BlockChain chain_;
  const JointCapture* capture_;
  const StepOptions* options_;
  Cluster cluster_;
  std::map<std::pair<Int, bool>, Division> divisions_;
  // By the number of stages.
  std::map<std::size_t, std::vector<std::size_t>> cuts_;
};

}  // namespace metafx::detail
