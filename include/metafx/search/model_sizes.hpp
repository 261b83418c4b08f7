#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <metafx/search/setups.hpp>
#include <metafx/search/sized_model.hpp>
#include <metafx/step/open_questions.hpp>
#include <string>
#include <utility>
#include <vector>

namespace metafx::detail {

// A model at each micro-batch that a search asks for.
class ModelSizes {
 public:
  ModelSizes(const GraphAtBatch& graph_for, const JointCapture& capture, StepOptions options, Int global_batch)
      : graph_for_(&graph_for), capture_(&capture), options_(std::move(options)) {
    const std::vector<Int> batches = divisors_of(global_batch);
    const auto least = std::ranges::find_if(batches, [&](Int batch) { return at(batch) != nullptr; });
    require<Error>(least != batches.end(), "the model takes no batch that divides ", global_batch, ": ", refusal_);
    smallest_ = at(*least);
    require<Error>(options_.eval_mode || !trains_in_eval_mode(smallest_->forward(), options_),
                   "all dropout and batch norm of the model are in evaluation mode, where a training step needs less "
                   "memory: ",
                   how_to_state_the_mode);
    takes_cross_entropy_ = could_take_cross_entropy(smallest_->forward(), options_);
    options_ = takes_cross_entropy_ ? with_loss(options_, Loss::CrossEntropy) : with_stated_loss(options_);
  }
  ModelSizes(const ModelSizes&) = delete;
  ModelSizes& operator=(const ModelSizes&) = delete;
  ~ModelSizes() = default;

  // Their loss is stated.
  [[nodiscard]] const StepOptions& options() const { return options_; }
  // Whether that loss was chosen for the caller.
  [[nodiscard]] bool takes_cross_entropy() const { return takes_cross_entropy_; }
  [[nodiscard]] SizedModel& smallest() const { return *smallest_; }
  [[nodiscard]] const JointCapture& capture() const { return *capture_; }

  // Null for a batch that the model refuses.
  SizedModel* at(Int batch) {
    const auto [found, is_new] = models_.try_emplace(batch);
    if (!is_new) return found->second.get();
    try {
      AnyGraph forward = (*graph_for_)(batch);
      const std::vector<MetaTensor> inputs = input_metadata(forward);
      require<Error>(!inputs.empty() && inputs[0].dim() > 0 && inputs[0].size(0) == batch,
                     "its first input does not have the batch of ", batch, " that was asked for");
      found->second = std::make_unique<SizedModel>(std::move(forward), *capture_, options_);
    } catch (const Error& error) {
      if (refusal_.empty()) refusal_ = error.what();
    }
    return found->second.get();
  }

 private:
  const GraphAtBatch* graph_for_;
  const JointCapture* capture_;
  StepOptions options_;
  bool takes_cross_entropy_ = false;
  std::map<Int, std::unique_ptr<SizedModel>> models_;
  SizedModel* smallest_ = nullptr;
  std::string refusal_;
};

}  // namespace metafx::detail
