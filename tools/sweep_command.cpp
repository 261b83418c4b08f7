// metafx sweep

#include <metafx/profile/summarize.hpp>
#include <metafx/report/html.hpp>
#include <metafx/report/search/plots.hpp>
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
  SweptSteps(const Subject& subject, const SweepCommand& command) : subject_(&subject), command_(&command) {
    const Graph own = subject.graph();
    own_batch_ = first_size(own);
    for (const AnyNode input : placeholders(own)) inputs_.push_back({input.target(), input.output()});
    require<Error>(command.axes.lengths.empty() || inputs_.front().tensor.dim() >= 2, "input ", inputs_.front().name,
                   " has no length");
  }

  // That of all ranks.
  [[nodiscard]] Int own_batch() const { return own_batch_ * parts_of_batch(subject_->options().step); }

  Step<> at(const AnyDevice& device, Int batch, std::optional<Int> length) {
    const StepOptions options = command_->options_on(device);
    const Int parts = parts_of_batch(options);
    require<Error>(batch % parts == 0, "a batch of ", batch, " cannot be divided into ", parts, " equal parts");
    if (latest_sizes_ != std::pair(batch, length)) {
      latest_ = subject_->graph_for(sizes_for(batch / parts, length));
      latest_sizes_ = {batch, length};
    }
    return step_of(latest_, options);
  }

 private:
  // Each input that has the batch or the length of the first one follows it.
  [[nodiscard]] InputSizes sizes_for(Int batch, std::optional<Int> length) const {
    InputSizes sizes{.requires_grad = subject_->options().sizes.requires_grad};
    for (const auto& [name, tensor] : inputs_) {
      Dims& given = sizes.inputs[name] = tensor.sizes;
      if (!given.empty() && given[0] == own_batch_) given[0] = batch;
      if (length && given.size() >= 2 && given[1] == inputs_.front().tensor.sizes[1]) given[1] = *length;
    }
    return sizes;
  }

  const Subject* subject_;
  const SweepCommand* command_;
  Int own_batch_ = 1;
  std::vector<NamedTensor> inputs_;
  std::pair<Int, std::optional<Int>> latest_sizes_;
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
    const Step step = steps.at(quickest.device, quickest.batch, quickest.length);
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
