#pragma once

#include <cstdint>
#include <filesystem>
#include <metafx/io/pt2/input_sizes.hpp>
#include <metafx/libtorch/module/graph_module.hpp>
#include <optional>
#include <utility>
#include <vector>

namespace metafx {

/// How `load_module` reads a file.
struct LoadOptions {
  /// The sizes of the module's graph. It also runs at all others that the file allows.
  InputSizes sizes{};
  /// Gives random values to weights that the file has none for. Without it, such a file is an error.
  std::optional<std::uint64_t> seed{};
};

namespace detail {

// `make_module` is called inside, so that its errors name the file too.
void read_module(const std::filesystem::path& file, const LoadOptions& options, const OpTable& table,
                 c10::function_ref<void(Capture, GraphSource)> make_module);

}  // namespace detail

/// A .pt2 file as a module that infers and trains. It stays in the mode in which it was exported.
template <class Ops = DefaultOps>
GraphModule<Ops> load_module(const std::filesystem::path& file, const LoadOptions& options = {}) {
  std::optional<GraphModule<Ops>> module;
  detail::read_module(file, options, OpTable::of<Ops>(), [&](detail::Capture first, detail::GraphSource source) {
    module.emplace(file.stem().string(), std::move(first), std::move(source));
  });
  return std::move(*module);
}

/// The inputs with which a .pt2 file was exported, flattened; or nothing if it has none that hold data and can be read
/// without Python.
std::optional<std::vector<at::Tensor>> load_sample_inputs(const std::filesystem::path& file);

}  // namespace metafx

#ifndef METAFX_COMPILED
#include <metafx/libtorch/pt2/load_module.ipp>
#endif
