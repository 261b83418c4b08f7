#pragma once

// A step's options and its device, from Python's values.

#include <pybind11/pybind11.h>

#include <algorithm>
#include <initializer_list>
#include <metafx/device/device_description.hpp>
#include <metafx/libtorch/aten/gpu.hpp>
#include <metafx/step/step_options.hpp>
#include <metafx/support/spellings.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx::python {

namespace py = pybind11;

template <class T>
T choose(std::string_view option, std::string_view given,
         std::initializer_list<std::pair<std::string_view, T>> choices) {
  std::vector<std::string_view> names;
  for (const auto& [name, value] : choices) {
    if (detail::usual_spelling(name) == detail::usual_spelling(given)) return value;
    names.push_back(name);
  }
  throw py::value_error(detail::concat(option, ": '", given, "' is none of ", detail::join(names)));
}

class DictDescription {
 public:
  explicit DictDescription(py::dict dict) : dict_(std::move(dict)) {}

  void require_known_keys(const std::vector<std::string_view>& known) const {
    for (const auto& item : dict_) {
      const std::string key = py::str(item.first);
      require<Error>(std::ranges::find(known, key) != known.end(), "the key '", key, "' is not known: there are ",
                     detail::join(known));
    }
  }

  [[nodiscard]] bool has(std::string_view key) const {
    return dict_.contains(py::str(key)) && !dict_[py::str(key)].is_none();
  }
  [[nodiscard]] std::string text(std::string_view key) const { return py::str(member(key)); }

  [[nodiscard]] Device kind(std::string_view key) const {
    return choose<Device>(key, text(key), {{"cpu", Device::CPU}, {"cuda", Device::CUDA}});
  }

  [[nodiscard]] DictDescription mapping(std::string_view key) const {
    require<Error>(py::isinstance<py::dict>(member(key)), '\'', key, "' must be a mapping");
    return DictDescription(member(key));
  }

  template <class T>
  T figure(std::string_view key, T (*read)(detail::Figure)) const {
    const py::object value = member(key);
    try {
      const bool is_number = py::isinstance<py::int_>(value) || py::isinstance<py::float_>(value);
      return is_number ? read(value.cast<double>()) : read(text(key));
    } catch (Error& error) {
      error.prepend(detail::concat('\'', key, '\''));
      throw;
    }
  }

 private:
  [[nodiscard]] py::object member(std::string_view key) const {
    require<Error>(has(key), '\'', key, "' is missing");
    return dict_[py::str(key)];
  }

  py::dict dict_;
};

// As in torch.optim, `foreach` is the default on a GPU. What else is left unsaid is as the process has it.
inline StepOptions step_options(const AnyDevice& device, bool inference, const std::optional<std::string>& autocast,
                                const std::optional<std::string>& loss, bool has_own_loss, bool keep_outputs,
                                Int accumulation, const std::string& optimizer, std::optional<bool> foreach,
                                bool master_weights, int zero, Int ranks, bool fused, bool eval_mode,
                                std::optional<bool> tf32, const std::optional<std::string>& allocator) {
  using enum Optimizer;
  StepOptions options{.inference = inference,
                      .device = device,
                      .loss = has_own_loss ? Loss::Own : Loss::Unstated,
                      .keep_outputs = keep_outputs,
                      .accumulation = accumulation,
                      .optimizer = choose<Optimizer>("optimizer", optimizer,
                                                     {{"none", None},
                                                      {"sgd", Sgd},
                                                      {"momentum", Momentum},
                                                      {"adam", Adam},
                                                      {"adamw", AdamW},
                                                      {"adamw-8bit", AdamW8bit}}),
                      .master_weights = master_weights,
                      .zero = {zero, ranks},
                      .fused = fused,
                      .eval_mode = eval_mode};
  if (autocast)
    options.autocast = choose<DType>("autocast", *autocast, {{"bf16", DType::BFloat16}, {"fp16", DType::Float16}});
  if (loss) options.loss = choose<Loss>("loss", *loss, {{"sum", Loss::Sum}, {"cross-entropy", Loss::CrossEntropy}});
  options.foreach = foreach.value_or(device.kind == Device::CUDA && options.optimizer != None && !fused);
  const bool is_gpu = device.kind == Device::CUDA;
  options.tf32 = tf32.value_or(is_gpu && detail::allows_tf32());
  if (allocator) options.allocator = parse_allocator_settings(*allocator);
  if (!allocator && is_gpu) options.allocator = allocator_settings_from_environment();
  require<Error>((zero > 0) == (ranks != 1), "zero and ranks need each other");
  require<Error>(!inference || !has_own_loss, "inference has no loss");
  detail::check_options(options);
  return options;
}

}  // namespace metafx::python
