#pragma once

#ifdef METAFX_COMPILED
#include <metafx/libtorch/pt2/load_module.hpp>
#endif

#include <c10/core/InferenceMode.h>
#include <torch/serialize.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <metafx/io/pt2/exported_program.hpp>
#include <metafx/libtorch/aten/random_tensors.hpp>
#include <metafx/libtorch/dataless/dataless_rule.hpp>
#include <metafx/libtorch/module/graph_module.hpp>
#include <metafx/libtorch/pt2/archive.hpp>
#include <metafx/support/compiled.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace metafx {

namespace detail {

class WeightReader {
 public:
  WeightReader(ZipArchive& archive, const ExportedProgram& program, std::optional<std::uint64_t> seed)
      : archive_(&archive), program_(&program) {
    require<Error>(!archive.size_of("byteorder") || archive.read("byteorder") == "little",
                   "its weights are big-endian");
    if (seed) random_.emplace(*seed);
  }

  NamedTensors read(const AnyGraph& graph) {
    NamedTensors tensors;
    for (const AnyNode node : graph.all_nodes()) {
      if (node.is<GetAttr>()) tensors[node.target()] = tensor_at(node.target(), node.output(), *node.role());
    }
    for (const auto& [path, meta] : graph.annotations().unread_parameters) {
      if (program_->record_of(path)) tensors[path] = tensor_at(path, meta, Role::Parameter);
    }
    for (const auto& [path, meta, role] : graph.annotations().idle_state) {
      if (!tensors.contains(path) && (random_ || program_->record_of(path)))
        tensors[path] = tensor_at(path, meta, role);
    }
    return tensors;
  }

 private:
  at::Tensor tensor_at(const std::string& path, const MetaTensor& meta, Role role) {
    const std::optional<std::string> record = program_->record_of(path);
    if (!record) {
      require<Error>(random_ || meta.numel() == 0, "it has no values for ", path,
                     ": export the model with its weights, or pass a seed for random ones");
      return (random_ ? random_->make(meta, role) : RandomTensors(0).make(meta, role))
          .set_requires_grad(meta.requires_grad);
    }
    c10::Storage& storage = storages_[*record];
    if (!storage) storage = archive_->read_storage(*record);
    return tensor_on(storage, meta).set_requires_grad(meta.requires_grad);
  }

  ZipArchive* archive_;
  const ExportedProgram* program_;
  std::optional<RandomTensors> random_;
  std::map<std::string, c10::Storage> storages_;
};

METAFX_INLINE void read_module(const std::filesystem::path& file, const LoadOptions& options, const OpTable& table,
                               c10::function_ref<void(Capture, GraphSource)> make_module) {
  const c10::InferenceMode ordinary_tensors(false);
  with_archive(file, [&](ZipArchive& archive) {
    const ExportedProgram program(archive);
    const auto import = [program, &table](const InputSizes& sizes) {
      return program.read(sizes, {.table = &table, .fallback = DatalessRule(table), .is_to_run = true});
    };
    AnyGraph graph = import(options.sizes);
    std::vector<std::string> names;
    for (const AnyNode input : placeholders(graph)) names.push_back(input.target());
    const auto capture = [import, names](MetaTensors inputs) {
      InputSizes sizes;
      for (std::size_t i = 0; i < names.size(); ++i) {
        sizes.inputs[names[i]] = inputs[i].sizes;
        sizes.requires_grad[names[i]] = inputs[i].requires_grad;
      }
      return Capture{import(sizes), {}};
    };
    NamedTensors tensors = WeightReader(archive, program, options.seed).read(graph);
    make_module({std::move(graph), std::move(tensors)}, {.capture = capture});
  });
}

}  // namespace detail

METAFX_INLINE std::optional<std::vector<at::Tensor>> load_sample_inputs(const std::filesystem::path& file) {
  const std::string pickled = detail::with_archive(file, [](detail::ZipArchive& archive) {
    const std::string record = "data/sample_inputs/" + detail::pt2::program_in(archive) + ".pt";
    return archive.size_of(record).value_or(0) > 0 ? archive.read(record) : "";
  });
  try {
    std::vector<at::Tensor> inputs =
        detail::flatten_tensors(torch::pickle_load({pickled.begin(), pickled.end()})).tensors;
    for (at::Tensor& input : inputs) {
      if (!input.is_cpu() || meta_of(input).extent_bytes() > meta_of(input).storage_bytes) return std::nullopt;
      input = input.detach().set_requires_grad(input.requires_grad());
    }
    return inputs;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace metafx
