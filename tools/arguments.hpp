#pragma once

// The options that all subcommands share: what the model is, and what its step does.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>
#include <functional>
#include <metafx/support/text.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "nearest_name.hpp"
#include "spellings.hpp"
#include "subject.hpp"

namespace metafx::cli {

// An error in `read` is a wrong call.
inline CLI::Option* add_text(CLI::App& app, const std::string& name, const std::string& form,
                             const std::string& purpose, std::function<void(const std::string&)> read) {
  const auto checked = [name, read = std::move(read)](const std::string& text) {
    try {
      read(text);
    } catch (const Error& error) {
      throw CLI::ValidationError(name, error.what());
    }
  };
  return app.add_option_function<std::string>(name, checked, purpose)->type_name(form);
}

template <class T>
CLI::Option* add_count(CLI::App& app, const std::string& name, T& target, Int least, const std::string& purpose) {
  return add_text(app, name, "N", purpose,
                  [&target, name, least](const std::string& text) { target = T(parse_count(name, text, least)); });
}

template <class T>
using Choices = std::vector<std::pair<std::string_view, T>>;

template <class T>
std::vector<std::string_view> names_of(const Choices<T>& choices) {
  std::vector<std::string_view> names;
  names.reserve(choices.size());
  for (const auto& choice : choices) names.push_back(choice.first);
  return names;
}

template <class T>
T choose(std::string_view text, const Choices<T>& choices) {
  const auto found =
      std::ranges::find(choices, usual_spelling(text), [](const auto& choice) { return usual_spelling(choice.first); });
  require<Error>(found != choices.end(), '\'', text, "' is none of ", detail::join(names_of(choices)),
                 suggestion(text, names_of(choices)));
  return found->second;
}

template <class T, class Target>
CLI::Option* add_choice(CLI::App& app, const std::string& name, Target& target, const Choices<T>& choices,
                        const std::string& purpose) {
  return add_text(app, name, detail::join(names_of(choices), "|"), purpose,
                  [&target, choices](const std::string& text) { target = choose(text, choices); });
}

inline void add_step_options(CLI::App& app, StepOptions& step) {
  using enum Optimizer;
  app.option_defaults()->group("The step");
  CLI::Option* inference = app.add_flag("--inference", step.inference, "Forward only, without gradients");
  app.add_flag("--eval-mode", step.eval_mode, "Train a model that is in evaluation mode as it is")->excludes(inference);
  add_text(app, "--device", "NAME|FILE", "The device that is modelled: see metafx devices (default: cpu)",
           [&](const std::string& text) { step.device = open_device(text); });
  add_choice<DType>(app, "--autocast", step.autocast, {{"bf16", DType::BFloat16}, {"fp16", DType::Float16}},
                    "Run forward and the loss under autocast");
  app.add_flag("--tf32", step.tf32, "Let a GPU run float32 matrix products in TF32");
  add_choice<Loss>(app, "--loss", step.loss, {{"sum", Loss::Sum}, {"cross-entropy", Loss::CrossEntropy}},
                   "The loss (default: sum, and a verdict holds for both)");
  app.add_flag("--keep-outputs", step.keep_outputs, "The loop holds the outputs during backward");
  add_count(app, "--accumulate", step.accumulation, 1, "Add up the gradients of N batches for each update");
  add_choice<Optimizer>(
      app, "--optimizer", step.optimizer,
      {{"sgd", Sgd}, {"momentum", Momentum}, {"adam", Adam}, {"adamw", AdamW}, {"adamw-8bit", AdamW8bit}},
      "End the step with an update");
  app.add_flag("--foreach,!--no-foreach", step.foreach, "Update all tensors at once (default: on a GPU, as in Python)");
  app.add_flag("--fused", step.fused, "Update them in one kernel, as with fused=True");
  app.add_flag("--master-weights", step.master_weights, "Keep float32 copies of 16-bit parameters");
  add_text(app, "--allocator", "SETTINGS", "Of a GPU's allocator (default: $PYTORCH_CUDA_ALLOC_CONF)",
           [&](const std::string& text) { step.allocator = parse_allocator_settings(text); });
  app.option_defaults()->group("Options");
}

// `models` is a string, or a vector of them for a subcommand that takes several.
void add_subject_options(CLI::App& app, SubjectOptions& subject, auto& models) {
  app.add_option(
         "FILE", models,
         "A .pt2 file, a TorchScript file, a saved graph, or a built-in model: " + detail::join(builtin_model_names()))
      ->required()
      ->type_name("");
  add_count(app, "--batch", subject.sizes.batch, 1, "The first dimension of every input in which that is dynamic");
  app.add_option("--input", "The sizes of one input; may be repeated")
      ->type_name("NAME=4,2048[:int64][:grad]")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->each([&](const std::string& text) { parse_input(text, subject); });
  add_step_options(app, subject.step);
}

}  // namespace metafx::cli
