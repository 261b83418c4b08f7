#pragma once

// Builds one graph from parts of another.

#include <cstdint>
#include <map>
#include <metafx/ir/any_graph.hpp>
#include <metafx/ir/node_table.hpp>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

namespace metafx::detail {

class GraphCopier {
 public:
  // Regions inside `outermost` are copied with their calls; it and those around it are left behind.
  GraphCopier(const AnyGraph& source, AnyGraph& target, RegionId outermost = RegionId::None)
      : source_(&source), target_(&target), regions_{{outermost, RegionId::None}} {}

  void bind(Value original, const Operand& copy) { values_.insert_or_assign(key_of(original), copy); }
  void bind(NodeId original, NodeId copy) { nodes_[original] = copy; }

  void bind(StorageId original, StorageId copy) { storages_[original] = copy; }
  [[nodiscard]] bool has(Value original) const {
    return nodes_.get(original.node) != NodeId::None || values_.contains(key_of(original));
  }

  // An attribute is copied when it is first read.
  Operand operator[](const Operand& original) {
    const auto value = original.value();
    if (!value) return original;
    if (const auto found = values_.find(key_of(*value)); found != values_.end()) return found->second;
    if (const NodeId copy = nodes_.get(value->node); copy != NodeId::None) return Value{copy, value->index};
    const AnyNode source = source_->node(value->node);
    require<GraphError>(source.is<GetAttr>(), "node ", source.name(), " is read before it has run");
    return Value{copy(source), value->index};
  }

  std::vector<Operand> operator[](std::span<const Operand> originals) {
    std::vector<Operand> copies;
    copies.reserve(originals.size());
    for (const Operand& original : originals) copies.push_back((*this)[original]);
    return copies;
  }

  // The node's options as they read in the target.
  NodeOptions options_of(AnyNode node) {
    NodeOptions options = node.options();
    options.region = region_for(options.region);
    return options;
  }

  NodeId copy(AnyNode node) {
    const NodeOptions options = options_of(node);
    std::vector<Operand> operands = (*this)[node.operands()];
    const NodeId id = target_->add(node.kind(), node.op(), std::move(operands), outputs_of(node), options);
    bind(node.id(), id);
    return id;
  }

  // Makes `original` an argument of the target.
  Value add_input(Value original) {
    const AnyNode source = source_->node(original.node);
    const MetaTensor tensor = source.has_metadata() ? moved(source.output(original.index)) : MetaTensor{};
    const Value input = target_->placeholder(source.name(), tensor, source.role().value_or(Role::Input));
    bind(original, input);
    return input;
  }

  MetaTensor moved(MetaTensor tensor) {
    if (!tensor.defined()) return tensor;
    StorageId& storage = storages_[tensor.storage];
    if (storage == StorageId::New) storage = target_->new_storage();
    tensor.storage = storage;
    return tensor;
  }

  std::optional<std::vector<MetaTensor>> outputs_of(AnyNode node) {
    if (!node.has_metadata()) return std::nullopt;
    std::vector<MetaTensor> outputs;
    outputs.reserve(node.outputs().size());
    for (const MetaTensor& output : node.outputs()) outputs.push_back(moved(output));
    return outputs;
  }

 private:
  static std::uint64_t key_of(Value value) { return (std::uint64_t{value.index} << 32U) | to_index(value.node); }

  RegionId region_for(RegionId original) {
    if (original == RegionId::None) return original;
    if (const auto found = regions_.find(original); found != regions_.end()) return found->second;
    const Region region = source_->region(original);
    return regions_[original] = target_->add_region({region.kind, region_for(region.parent)});
  }

  const AnyGraph* source_;
  AnyGraph* target_;
  IdMap<NodeId, NodeId> nodes_{NodeId::None};
  std::unordered_map<std::uint64_t, Operand> values_;
  IdMap<StorageId, StorageId> storages_{StorageId::New};
  std::map<RegionId, RegionId> regions_;
};

}  // namespace metafx::detail
