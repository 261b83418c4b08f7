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
#include <metafx/libtorch/pt2/import_options.hpp>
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
    for (const std::string& record : program.state_dict_records()) read_state_dict(record);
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
  // LibTorch's unpickler builds tensors and containers, and runs no code.
  void read_state_dict(const std::string& record) {
    const c10::Storage bytes = archive_->read_storage(record);
    const std::span saved(static_cast<const char*>(bytes.data()), bytes.nbytes());
    try {
      const c10::IValue dict = torch::pickle_load({saved.begin(), saved.end()});
      for (const auto& entry : dict.toGenericDict()) {
        if (entry.value().isTensor()) state_dict_[entry.key().toStringRef()] = entry.value().toTensor().detach();
      }
    } catch (const c10::Error& error) {
      fail("its weights are in the older record ", record, ", which cannot be read without Python (",
           first_line_of(error), "): load and save the file again with torch.export");
    }
  }

  [[nodiscard]] at::Tensor from_state_dict(const std::string& path, const MetaTensor& meta) const {
    const auto found = state_dict_.find(path);
    require<Error>(found != state_dict_.end(), "it has no values for ", path);
    const MetaTensor stored = meta_of(found->second);
    require<Error>(
        stored.sizes == meta.sizes && stored.dtype == meta.dtype && stored.extent_bytes() <= stored.storage_bytes,
        "it stores ", path, " as ", stored, ", and its program reads ", meta);
    return found->second.cpu().set_requires_grad(meta.requires_grad);
  }

  at::Tensor tensor_at(const std::string& path, const MetaTensor& meta, Role role) {
    const std::optional<std::string> record = program_->record_of(path);
    if (std::ranges::count(program_->state_dict_records(), record) > 0) return from_state_dict(path, meta);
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
  NamedTensors state_dict_;
};

METAFX_INLINE void read_module(const std::filesystem::path& file, const LoadOptions& options, const OpTable& table,
                               c10::function_ref<void(Capture, GraphSource)> make_module) {
  const c10::InferenceMode ordinary_tensors(false);
  with_archive(file, [&](ZipArchive& archive) {
    const ExportedProgram program(archive);
    const auto import = [program, &table](const InputSizes& sizes) {
      return program.read(sizes, pt2::with_libtorch(table, true));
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
