// metafx sweep

#include <algorithm>
#include <metafx/profile/summarize.hpp>
#include <metafx/report/html.hpp>
#include <metafx/report/search/plots.hpp>
#include <metafx/sizes/symbolic_step.hpp>
#include <optional>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "commands.hpp"
#include "progress.hpp"

namespace metafx::cli {
namespace {

// The model's steps at the sizes of a sweep.
class SweptSteps {
 public:
  SweptSteps(const Subject& subject, const SweepCommand& command)
      : subject_(&subject), command_(&command), own_(subject.graph()) {
    require<Error>(command.axes.lengths.empty() || !subject.options().changes.kv_cache,
                   "with --kv-cache a step has the length 1");
    for (const AnyDevice& device : command.axes.devices)
      steps_.emplace_back([this](const Dims& sizes) { return graph_at(sizes); }, &any_step_of,
                          command.options_on(device), ranges());
  }
  SweptSteps(const SweptSteps&) = delete;
  SweptSteps& operator=(const SweptSteps&) = delete;
  ~SweptSteps() = default;

  // That of all ranks.
  [[nodiscard]] Int own_batch() const { return first_size(own_) * parts_of_batch(subject_->options().step); }

  Step<> captured_at(const SweepPoint& point) {
    const Dims sizes{point.batch / parts_of_batch(subject_->options().step), point.length.value_or(0)};
    return step_of(Graph<>(graph_at(sizes)), command_->options_on(point.device));
  }

  // It lasts until the next call.
  detail::StepView at(const AnyDevice& device, Int batch, std::optional<Int> length) {
    const Int parts = parts_of_batch(subject_->options().step);
    require<Error>(batch % parts == 0, "a batch of ", batch, " cannot be divided into ", parts, " equal parts");
    const std::vector<AnyDevice>& devices = command_->axes.devices;
    return steps_[detail::to_index(std::ranges::find(devices, device) - devices.begin())].step_at(
        {batch / parts, length.value_or(0)});
  }

 private:
  // Deriving begins with several captures, so it pays only along an axis with many sizes.
  [[nodiscard]] std::vector<SizeRange> ranges() const {
    const auto range_of = [](const std::vector<Int>& sizes, Int parts) {
      return sizes.size() > 16 ? SizeRange{sizes.front() / parts, sizes.back() / parts} : SizeRange{0, 0};
    };
    return {range_of(command_->axes.batches, parts_of_batch(subject_->options().step)),
            range_of(command_->axes.lengths, 1)};
  }

  // The batch and the length, which is 0 for the model's own. All devices ask for the same in a row.
  const AnyGraph& graph_at(const Dims& sizes) {
    if (latest_sizes_ != sizes) {
      latest_ = subject_->graph_for(
          sizes_like(own_, subject_->options().sizes, sizes[0], sizes[1] > 0 ? std::optional(sizes[1]) : std::nullopt));
      latest_sizes_ = sizes;
    }
    return latest_;
  }

  const Subject* subject_;
  const SweepCommand* command_;
  Graph<> own_;
  // By device.
  std::vector<SymbolicStep> steps_;
  Dims latest_sizes_;
  Graph<> latest_;
};

Sweep run_sweep(SweepAxes axes, SweptSteps& steps) {
  if (axes.batches.empty()) axes.batches.push_back(steps.own_batch());
  Progress progress;
  std::size_t done = 0;
  return sweep(axes, [&](const AnyDevice& device, Int batch, std::optional<Int> length) {
    progress.show(detail::concat("step ", ++done, " of ", axes.size()));
    return summarize(steps.at(device, batch, length));
  });
}

}  // namespace

bool SweepCommand::operator()(const Subject& subject, std::ostream& out) const {
  SweptSteps steps(subject, *this);
  Sweep swept = run_sweep(axes, steps);
  swept.name = subject.name();
  FileWrites writes;
  writes.attempt(exports.html_file, [&](const std::string& file) {
    const SweepPoint& quickest = detail::quickest_of(swept);
    const Step step = steps.captured_at(quickest);
    Profile profile = summarize(step);
    profile.name = swept.name;
    detail::save_output(file, detail::html_output, [&](std::ostream& page) {
      detail::html::write_step_page(profile, step, page, detail::html::plots_of(swept));
    });
  });
  writes.attempt(exports.csv_file, [&](const std::string& file) {
    detail::save_output(file, detail::sweep_output, [&](std::ostream& table) { write_csv(swept, table); });
  });
  if (exports.prints_csv) {
    write_csv(swept, out);
  } else if (json) {
    write_json(swept, out);
  } else {
    out << swept;
  }
  return writes.succeeded();
}

}  // namespace metafx::cli
