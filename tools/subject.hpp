#pragma once

// What the command can be asked to profile. Only subject.cpp includes LibTorch.

#include <metafx/analysis/profile.hpp>
#include <metafx/analysis/step.hpp>
#include <metafx/io/input_sizes.hpp>
#include <ostream>
#include <string>

namespace metafx::cli {

struct Subject {
  // A .pt2 file, or the name of a built-in model.
  std::string model;
  InputSizes sizes;
  StepOptions step;
};

Profile profile_subject(const Subject& subject, std::ostream& warnings);

// "resnet50, gpt2, ...".
std::string builtin_model_names();

}  // namespace metafx::cli
