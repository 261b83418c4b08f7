// A model with the changes of a what-if.

#include <torch/types.h>

#include <memory>
#include <optional>
#include <ostream>
#include <utility>

#include "loaded_model.hpp"
#include "subject.hpp"

namespace metafx::cli {
namespace {

SubjectOptions with_changes(SubjectOptions options, const WhatIf& changes) {
  options.changes = changes;
  return options;
}

class ChangedSubject final : public Subject {
 public:
  ChangedSubject(std::unique_ptr<Subject> own, const WhatIf& changes)
      : Subject(with_changes(own->options(), changes)), own_(std::move(own)) {}

  [[nodiscard]] bool has_guards() const override { return own_->has_guards(); }
  [[nodiscard]] Graph<> unchanged_graph() const override { return for_decoding(own_->graph()); }
  [[nodiscard]] Graph<> graph() const override { return what_if(unchanged_graph(), options().changes); }
  [[nodiscard]] Graph<> graph_for(const InputSizes& sizes) const override {
    return what_if(for_decoding(own_->graph_for(sizes)), options().changes);
  }
  [[nodiscard]] LoadedModel load(std::uint64_t /*seed*/) const override {
    detail::fail("a what-if is modelled, and cannot be run");
  }

 private:
  // A step of decoding takes one new token.
  [[nodiscard]] Graph<> for_decoding(Graph<> graph) const {
    if (!options().changes.kv_cache) return graph;
    try {
      return own_->graph_for(sizes_like(graph, options().sizes, {}, 1));
    } catch (Error& error) {
      error.prepend("--kv-cache decodes one token");
      throw;
    }
  }

  std::unique_ptr<Subject> own_;
};

}  // namespace

InputSizes sizes_like(const AnyGraph& graph, const InputSizes& given, std::optional<Int> batch,
                      std::optional<Int> length) {
  const Int own_batch = first_size(graph);
  const AnyNode first = placeholders(graph).front();
  require<Error>(!length || first.output().dim() >= 2, "input ", first.target(), " has no length");
  InputSizes sizes{.requires_grad = given.requires_grad};
  for (const AnyNode input : placeholders(graph)) {
    Dims& its = sizes.inputs[input.target()] = input.output().sizes;
    if (batch && !its.empty() && its[0] == own_batch) its[0] = *batch;
    if (length && its.size() >= 2 && its[1] == first.output().size(1)) its[1] = *length;
  }
  return sizes;
}

std::unique_ptr<Subject> open_changed(const SubjectOptions& options, std::ostream& warnings) {
  std::unique_ptr<Subject> own = open_subject(with_changes(options, {}), warnings);
  if (options.changes == WhatIf{}) return own;
  return std::make_unique<ChangedSubject>(std::move(own), options.changes);
}

}  // namespace metafx::cli
