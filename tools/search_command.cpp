// metafx plan --gpus

#include <functional>
#include <metafx/io/saved/write_plan.hpp>
#include <metafx/profile/summarize.hpp>
#include <metafx/report/decisions/cost_report.hpp>
#include <metafx/report/html.hpp>
#include <metafx/report/search/plots.hpp>
#include <metafx/report/search/search_json.hpp>
#include <metafx/sharding/shard.hpp>
#include <optional>
#include <ostream>
#include <string>

#include "commands.hpp"
#include "progress.hpp"

namespace metafx::cli {
namespace {

// A model whose batch is fixed gives the parts of that.
class MicroBatches {
 public:
  explicit MicroBatches(const Subject& subject) : subject_(&subject) {}

  Graph<> operator()(Int batch) {
    try {
      Graph graph = subject_->graph_for(with_batch(subject_->options().sizes, batch));
      require<Error>(first_size(graph) == batch, "its batch is fixed at ", first_size(graph));
      return graph;
    } catch (const Error&) {
      if (own_batch() % batch != 0) throw;
      return what_if(Graph<>(split_batch(own_graph(), own_batch() / batch)), subject_->options().changes);
    }
  }

  Int own_batch() { return first_size(own_graph()); }

 private:
  const Graph<>& own_graph() { return own_ ? *own_ : own_.emplace(subject_->unchanged_graph()); }

  const Subject* subject_;
  std::optional<Graph<>> own_;
};

Search run_search(const PlanCommand& command, const Subject& subject, MicroBatches& graphs) {
  Progress progress;
  SearchOptions options = command.search.value();
  options.budget_bytes = command.budget;
  options.global_batch =
      command.global_batch ? *command.global_batch : detail::rounded_up(graphs.own_batch(), options.gpus.value_or(1));
  options.on_progress = [&](const SearchProgress& done) {
    progress.show(detail::concat("searching for ", done.gpus, " GPUs: ", done.bounded, " setups bounded, ",
                                 done.simulated, " simulated"));
  };
  Search found = detail::search_layouts(std::ref(graphs), &joint_of, subject.options().step, options);
  found.plan.name = subject.name();
  return found;
}

}  // namespace

bool PlanCommand::search_layouts(const Subject& subject, std::ostream& out) const {
  MicroBatches graphs(subject);
  const Search found = run_search(*this, subject, graphs);
  FileWrites writes;
  writes.attempt(output, [&](const std::string& file) { save_plan(found.plan, file); });
  const ReportOptions table = report.value_or(ReportOptions{});
  Profile profile;
  if (report || exports.html_file || exports.has_csv()) {
    const Step step = step_of(graphs(found.best.front().setup.micro_batch), found.plan);
    profile = summarize(step);
    profile.name = subject.name();
    writes.attempt(exports.html_file, [&](const std::string& file) {
      detail::save_output(file, detail::html_output, [&](std::ostream& page) {
        detail::html::write_step_page(profile, step, page, detail::html::plots_of(found));
      });
    });
    writes.attempt(exports.csv_file, [&](const std::string& file) { save_csv(profile, file, table.by); });
  }
  const std::optional<TrainingCost> cost = training.cost_at(found.best.front().throughput, found.gpus);
  if (exports.prints_csv) {
    write_csv(profile, out, table.by);
  } else if (json) {
    detail::JsonWriter writer(out);
    writer.object([&] {
      detail::write_plan_members(writer, found.plan);
      detail::write_search_members(writer, found);
      if (cost) detail::write_cost(writer.key("training"), *cost);
    });
    out << '\n';
  } else {
    out << found;
    if (cost) out << '\n' << *cost;
    if (report) print_profile(profile, out << '\n', table);
  }
  return writes.succeeded();
}

}  // namespace metafx::cli
