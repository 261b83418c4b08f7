#pragma once

#ifdef METAFX_COMPILED
#include <metafx/sizes/symbolic_step.hpp>
#endif

#include <algorithm>
#include <map>
#include <memory>
#include <metafx/parallel/stages.hpp>
#include <metafx/profile/summarize.hpp>
#include <metafx/sizes/size_region.hpp>
#include <metafx/sizes/step_figures.hpp>
#include <metafx/support/compiled.hpp>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace metafx {
namespace detail {

// A step at one set of sizes, as it is compared with others.
struct SampledStep {
  Dims sizes;
  std::vector<Int> forward_structure;
  std::vector<Int> forward_arguments;
  AnyGraph joint{};
  std::vector<std::vector<Int>> joint_structures{};

  // That, and then the one with cross-entropy if it has one.
  [[nodiscard]] std::vector<const AnyGraph*> joints() const {
    if (joint.with_cross_entropy() == nullptr) return {&joint};
    return {&joint, joint.with_cross_entropy()};
  }
};

}  // namespace detail

// The step in one region.
struct SymbolicStep::Derived {
  detail::SizeRegion region;
  std::vector<Int> forward_structure;
  detail::SizedList forward_arguments;
  AnyGraph joint;
  // As `SampledStep::joints`.
  std::vector<detail::Derivation> derivations;
  detail::FigureTally tally;

  static std::shared_ptr<Derived> of(const detail::SizeRegion& region,
                                     std::span<const detail::SampledStep* const> samples, Device device) {
    const detail::SampledStep& first = *samples.front();
    std::vector<Dims> sizes;
    std::vector<std::vector<Int>> arguments;
    for (const detail::SampledStep* sample : samples) {
      sizes.push_back(sample->sizes);
      arguments.push_back(sample->forward_arguments);
    }
    std::vector<detail::Derivation> derivations;
    for (std::size_t loss = 0; loss < first.joints().size(); ++loss) {
      std::vector<const AnyGraph*> joints(samples.size());
      std::ranges::transform(samples, joints.begin(), [&](const auto* sample) { return sample->joints()[loss]; });
      std::optional<detail::Derivation> derivation = detail::Derivation::of(joints, sizes, device);
      if (!derivation) return nullptr;
      derivations.push_back(*std::move(derivation));
    }
    std::optional<detail::SizedList> list = derivations.front().variables().list_for(arguments);
    if (!list) return nullptr;
    detail::FigureTally tally(first.joint, derivations.front());
    return std::make_shared<Derived>(Derived{region, first.forward_structure, *std::move(list), first.joint,
                                             std::move(derivations), std::move(tally)});
  }

  // Returns whether `forward` is the graph that was expected for `sizes`, which have been derived for the first loss.
  bool resize_for(const AnyGraph& forward, const Dims& sizes) {
    if (detail::structure_of(forward) != forward_structure ||
        detail::arguments_of(forward) != forward_arguments(derivations.front().values()))
      return false;
    if (derivations.size() > 1) {
      if (!derivations.back().derive(sizes)) return false;
      derivations.back().resize(*joint.with_cross_entropy());
    }
    derivations.front().resize(joint);
    return true;
  }
};

METAFX_INLINE SymbolicStep::SymbolicStep(GraphAtSizes graph_for, Capture capture, StepOptions options,
                                         std::vector<SizeRange> ranges)
    : graph_for_(std::move(graph_for)),
      capture_(std::move(capture)),
      options_(std::move(options)),
      ranges_(std::move(ranges)) {
  detail::check_options(options_);
  for (const auto [least, most] : ranges_)
    require<Error>(least >= 0 && least <= most, "a size cannot go from ", least, " to ", most);
}

METAFX_INLINE StepFigures SymbolicStep::figures_at(const Dims& sizes) {
  require<Error>(!detail::is_divided(options_), "the memory of a rank needs the whole step: summarize step_at(sizes)");
  if (Derived* derived = derived_for(sizes)) return derived->tally(derived->derivations.front());
  const Profile profile = summarize(capture(graph_for_(sizes)));
  return {profile.flops, profile.memory.saved_bytes, profile.memory.peak_bytes};
}

METAFX_INLINE detail::StepView SymbolicStep::step_at(const Dims& sizes) {
  AnyGraph forward = graph_for_(sizes);
  if (Derived* derived = derived_for(sizes); derived != nullptr && derived->resize_for(forward, sizes)) {
    latest_.forward = std::move(forward);
    return {latest_.forward, derived->joint, options_};
  }
  latest_ = capture(std::move(forward));
  return latest_;
}

METAFX_INLINE detail::AnyStep SymbolicStep::capture(AnyGraph forward) {
  ++captures_;
  return capture_(std::move(forward), options_);
}

METAFX_INLINE SymbolicStep::Derived* SymbolicStep::derived_for(const Dims& sizes) {
  require<Error>(sizes.size() == std::ssize(ranges_), "the step has ", ranges_.size(), " symbols, and ", sizes.size(),
                 " sizes were given");
  bool is_covered = false;
  for (const std::shared_ptr<Derived>& known : derived_) {
    if (!known->region.contains(sizes)) continue;
    if (known->derivations.front().derive(sizes)) return known.get();
    is_covered = true;
  }
  // Learning takes several captures, and most models that have failed twice will fail again.
  if (is_covered || failures_ >= 2) return nullptr;
  const std::shared_ptr<Derived> learned = learn(sizes);
  return learned && derived_.emplace_back(learned)->derivations.front().derive(sizes) ? learned.get() : nullptr;
}

METAFX_INLINE std::shared_ptr<SymbolicStep::Derived> SymbolicStep::learn(const Dims& sizes) {
  const auto sample_at = [&](const Dims& at) {
    AnyGraph forward = graph_for_(at);
    detail::SampledStep sample{at, detail::structure_of(forward), detail::arguments_of(forward)};
    sample.joint = capture(std::move(forward)).joint;
    for (const AnyGraph* joint : sample.joints()) sample.joint_structures.push_back(detail::structure_of(*joint));
    return sample;
  };
  const std::vector<detail::SizeRegion> regions = detail::SizeRegion::around(sizes, ranges_);
  if (regions.empty()) return nullptr;
  const detail::SampledStep first = sample_at(sizes);
  // Nothing for sizes that the model refuses, or at which it is another program.
  std::map<std::vector<Int>, std::optional<detail::SampledStep>> others;
  const auto sample_like_first = [&](const Dims& at) -> const detail::SampledStep* {
    if (at == sizes) return &first;
    const auto [found, is_new] = others.try_emplace({at.begin(), at.end()});
    std::optional<detail::SampledStep>& sample = found->second;
    try {
      if (is_new) sample = sample_at(at);
    } catch (const Error&) {
      return nullptr;
    }
    if (sample &&
        (sample->forward_structure != first.forward_structure || sample->joint_structures != first.joint_structures))
      sample.reset();
    return sample ? &*sample : nullptr;
  };
  for (const detail::SizeRegion& region : regions) {
    if (!first.joint.other_cases().empty()) break;
    std::vector<const detail::SampledStep*> samples;
    const auto is_alike = [&](const Dims& at) { return samples.emplace_back(sample_like_first(at)) != nullptr; };
    if (!std::ranges::all_of(region.samples(sizes), is_alike)) continue;
    if (std::shared_ptr<Derived> derived = Derived::of(region, samples, options_.device.kind)) {
      failures_ = 0;
      return derived;
    }
  }
  ++failures_;
  return nullptr;
}

}  // namespace metafx
