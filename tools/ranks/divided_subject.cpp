// A model at the size of one micro-batch of one rank.

#include <memory>
#include <metafx/libtorch/module/graph_module.hpp>
#include <metafx/sharding/shard.hpp>
#include <optional>
#include <ostream>
#include <utility>
#include <vector>

#include "../loaded_model.hpp"

namespace metafx::cli {
namespace {

// One whose batch is fixed, with a part of that.
class SplitSubject final : public Subject {
 public:
  SplitSubject(std::unique_ptr<Subject> whole, Int parts)
      : Subject(whole->options()), whole_(std::move(whole)), parts_(parts) {}

  [[nodiscard]] Graph<> graph() const override { return Graph<>(split_batch(whole_->graph(), parts_)); }

  [[nodiscard]] LoadedModel load(std::uint64_t seed) const override {
    LoadedModel whole = whole_->load(seed);
    return {GraphModule(name(), Graph<>(split_batch(whole.module.graph(), parts_)), whole.module.tensors()),
            std::move(whole.samples), whole.has_own_weights};
  }

 private:
  std::unique_ptr<Subject> whole_;
  Int parts_;
};

// The batch that was typed, if any.
std::optional<Int> given_batch(const InputSizes& sizes) {
  for (const auto& [name, given] : sizes.inputs) {
    if (!sizes.batch && !given.empty()) return given[0];
  }
  return sizes.batch;
}

InputSizes with_rows(InputSizes sizes, Int batch, Int rows) {
  if (sizes.batch || sizes.inputs.empty()) sizes.batch = rows;
  for (auto& [name, given] : sizes.inputs) {
    if (!given.empty() && given[0] == batch) given[0] = rows;
  }
  return sizes;
}

}  // namespace

std::unique_ptr<Subject> open_subject(const SubjectOptions& options, std::ostream& warnings) {
  const Int parts = parts_of_batch(options.step);
  if (parts == 1) return open_model(options, warnings);
  const std::optional<Int> given = given_batch(options.sizes);
  require<Error>(!given || *given % parts == 0, "a batch of ", given.value_or(0), " cannot be divided into ", parts,
                 " equal parts, one for each micro-batch of each data-parallel rank");
  SubjectOptions sized = options;
  sized.sizes = {.requires_grad = options.sizes.requires_grad};
  const auto own_batch = [&](const Subject& model) {
    return first_size(model.has_guards() ? model.graph_for(sized.sizes) : model.graph());
  };
  const Int batch = given ? *given : detail::rounded_up(own_batch(*open_model(sized, warnings)), parts);
  try {
    SubjectOptions part = options;
    part.sizes = with_rows(options.sizes, batch, batch / parts);
    std::unique_ptr<Subject> subject = open_model(part, warnings);
    if (subject->has_guards()) static_cast<void>(subject->graph_for(part.sizes));
    return subject;
  } catch (const Error&) {
    // A file may be for one size only, or for none as small.
    for (const InputSizes& sizes : {options.sizes, sized.sizes}) {
      try {
        sized.sizes = sizes;
        std::unique_ptr<Subject> whole = open_model(sized, warnings);
        const Int rows = own_batch(*whole);
        const bool has_asked_sizes = options.sizes.inputs.empty() || !sizes.inputs.empty();
        if (has_asked_sizes && rows % (batch / parts) == 0)
          return std::make_unique<SplitSubject>(std::move(whole), rows / (batch / parts));
      } catch (const Error&) {
        continue;
      }
    }
    throw;
  }
}

}  // namespace metafx::cli
