#pragma once

// The options that change a model, and those that ask for a decision.

#include <algorithm>
#include <charconv>
#include <string>
#include <string_view>
#include <vector>

#include "arguments.hpp"
#include "commands.hpp"

namespace metafx::cli {

// A number that is not negative, and then one of `units`, each with what it stands for.
inline double parse_amount(std::string_view text, const Choices<double>& units, std::string_view form) {
  text = detail::trimmed(text);
  double number = 0;
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), std::to_address(text.end()), number);
  const std::string unit = detail::lower_case(detail::trimmed(text.substr(detail::to_index(end - text.data()))));
  const auto known = std::ranges::find(units, unit, &Choices<double>::value_type::first);
  require<Error>(error == std::errc() && known != units.end() && number >= 0 && number * known->second < 1e18, '\'',
                 text, "' is not of the form ", form);
  return number * known->second;
}

inline CLI::Option* add_modules(CLI::App& app, const std::string& name, std::vector<std::string>& modules,
                                const std::string& purpose) {
  return app.add_option(name, purpose)
      ->type_name("MODULE,...")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->each([&](const std::string& text) {
        for (std::string_view rest = text; modules.empty() || !rest.empty();)
          modules.emplace_back(detail::trimmed(detail::take_until(rest, ",")));
      });
}

inline void add_what_if_options(CLI::App& app, WhatIf& changes) {
  app.option_defaults()->group("What if");
  add_modules(app, "--checkpoint", changes.checkpoint,
              "Run these again in backward: classes, or ends of paths such as layers.0..7.mlp");
  add_modules(app, "--freeze", changes.freeze, "Train none of their parameters");
  add_text(app, "--lora", "RANK[:MODULE,...]", "Train only adapters (default: on every linear layer but the last)",
           [&](const std::string& text) {
             std::string_view rest = text;
             Lora& lora =
                 changes.lora.emplace(Lora{parse_count("--lora", detail::trimmed(detail::take_until(rest, ":")), 1)});
             while (!rest.empty()) lora.modules.emplace_back(detail::trimmed(detail::take_until(rest, ",")));
           });
  add_choice<Weights>(app, "--weights", changes.weights,
                      {{"bf16", Weights::BFloat16}, {"8bit", Weights::Int8}, {"4bit", Weights::Int4}},
                      "How the weights are stored");
  add_count(app, "--loss-chunks", changes.loss_chunks, 1, "Take the last projection and cross-entropy in N chunks")
      ->excludes("--inference");
  app.add_flag("--causal", changes.causal, "Use causal attention in the place of a square mask");
  add_count(app, "--kv-cache", changes.kv_cache, 1, "Decode one token, with a cache of N for each row")
      ->excludes("--loss-chunks");
  app.option_defaults()->group("Options");
}

inline void add_training_options(CLI::App& app, TrainingRun& training) {
  CLI::Option* tokens =
      add_text(app, "--tokens", "10B", "Tell how long training on so many takes", [&](const std::string& text) {
        training.tokens = parse_amount(text, {{"", 1}, {"k", 1e3}, {"m", 1e6}, {"b", 1e9}, {"g", 1e9}, {"t", 1e12}},
                                       "500M, 10B or 1.5T");
      });
  add_text(app, "--price", "2.50", "And what that costs, at this price for an hour of one GPU",
           [&](const std::string& text) {
             training.price = parse_amount(text.substr(text.starts_with('$') ? 1 : 0), {{"", 1}}, "2.50");
           })
      ->needs(tokens);
}

}  // namespace metafx::cli
