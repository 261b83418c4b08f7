#include "subject.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <metafx/libtorch.hpp>
#include <models/gpt2.hpp>
#include <models/llama.hpp>
#include <models/resnet.hpp>
#include <string_view>
#include <system_error>
#include <vector>

namespace metafx::cli {
namespace {

template <class Module>
Profile profile_module(const MetaTensor& input, DType weights, StepOptions options) {
  Module model = [&] {
    const NoDataGuard no_data;
    Module built;
    for (at::Tensor& parameter : built->parameters()) parameter.set_data(parameter.to(to_scalar_type(weights)));
    return built;
  }();
  model->train(!options.inference);
  return profile(model, options, input);
}

struct Builtin {
  std::string_view name;
  std::string_view input_name;
  MetaTensor input;
  DType weights;
  Profile (*profile)(const MetaTensor&, DType, StepOptions);
};

constexpr std::array builtins{
    Builtin{"resnet50", "x", meta({4, 3, 224, 224}), DType::Float32, &profile_module<models::ResNet>},
    Builtin{"gpt2", "input_ids", meta({2, 128}, DType::Int64), DType::Float32, &profile_module<models::Gpt2>},
    Builtin{"llama2-7b", "input_ids", meta({4, 2048}, DType::Int64), DType::BFloat16, &profile_module<models::Llama>},
};

Profile profile_builtin(const Builtin& builtin, const Subject& subject) {
  Dims sizes = builtin.input.sizes;
  sizes[0] = subject.sizes.batch.value_or(sizes[0]);
  for (const auto& [name, given] : subject.sizes.inputs) {
    require<Error>(name == builtin.input_name, builtin.name, " has no input '", name, "': its input is ",
                   builtin.input_name);
    sizes = given;
  }
  try {
    Profile result = builtin.profile(meta(sizes, builtin.input.dtype), builtin.weights, subject.step);
    result.name = builtin.name;
    result.inputs.front().name = builtin.input_name;
    return result;
  } catch (const c10::Error& error) {
    throw Error(error.what_without_backtrace());
  }
}

Profile profile_file(const Subject& subject, std::ostream& warnings) {
  const ExportedProgram program = load_program(subject.model);
  Profile result = profile(program, subject.sizes, subject.step);
  result.name = std::filesystem::path(subject.model).filename().string();
  const bool is_resized = subject.sizes.batch || !subject.sizes.inputs.empty();
  if (const auto guards = program.guards(); is_resized && !guards.empty()) {
    warnings << "metafx: warning: the figures hold only if the sizes meet " << guards.size()
             << " conditions of the program that were not checked, such as " << detail::printable(guards.front())
             << '\n';
  }
  return result;
}

}  // namespace

Profile profile_subject(const Subject& subject, std::ostream& warnings) {
  const auto* builtin = std::ranges::find(builtins, subject.model, &Builtin::name);
  if (builtin != builtins.end()) return profile_builtin(*builtin, subject);
  std::error_code error;
  require<Error>(std::filesystem::exists(subject.model, error) || error, subject.model,
                 ": there is no such file, and the built-in models are ", builtin_model_names());
  return profile_file(subject, warnings);
}

std::string builtin_model_names() {
  std::vector<std::string_view> names(builtins.size());
  std::ranges::transform(builtins, names.begin(), &Builtin::name);
  return detail::join(names);
}

}  // namespace metafx::cli
