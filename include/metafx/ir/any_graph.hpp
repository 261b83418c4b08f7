#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <metafx/ir/annotations.hpp>
#include <metafx/ir/node.hpp>
#include <metafx/ir/node_names.hpp>
#include <metafx/ir/node_order.hpp>
#include <metafx/support/hash.hpp>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace metafx {

namespace detail {

// The most nodes that a graph can have, erased ones included.
inline constexpr std::size_t max_nodes = std::size_t{1} << 23U;

// The results of a new node, or `std::nullopt` if they are unknown. For nvcc an optional vector is no literal type.
struct NewOutputs {
  constexpr NewOutputs(std::nullopt_t /*unknown*/) {}
  constexpr NewOutputs(std::vector<MetaTensor> known) : tensors(std::move(known)), are_known(true) {}
  NewOutputs(std::optional<std::vector<MetaTensor>> maybe) : are_known(maybe.has_value()) {
    if (maybe) tensors = std::move(*maybe);
  }

  std::vector<MetaTensor> tensors;
  bool are_known = false;
};

}  // namespace detail

/// A graph over any op set. Passes that need no op types take this; `Graph<Ops>` adds the typed view.
///
/// Every edit keeps the use lists right. Placeholders stay first and the output last, wherever the insertion point is,
/// and a call that is added inside a region joins it. `verify` checks what no single edit can.
class AnyGraph {
 public:
  class InsertionScope;

  /// The nodes in the order in which they run. As in torch.fx, a layer's own parameters and buffers are not among them.
  [[nodiscard]] constexpr detail::NodeRange<AnyNode> nodes() const { return {data_, first(), false}; }
  /// The nodes with those of the layers' state, and so every node that an operand can name.
  [[nodiscard]] constexpr detail::NodeRange<AnyNode> all_nodes() const { return {data_, first(), true}; }
  /// The node `id`, which must not have been erased.
  [[nodiscard]] constexpr AnyNode node(NodeId id) const { return {data_, checked(id)}; }
  /// The number of `all_nodes()`.
  [[nodiscard]] constexpr std::size_t size() const { return order_.size(); }
  /// Whether `id` names a node that has not been erased.
  [[nodiscard]] constexpr bool contains(NodeId id) const { return detail::to_index(id) < id_limit() && !at(id).erased; }

  /// Every node id is below this, so it is the size of a table by node.
  [[nodiscard]] constexpr std::size_t id_limit() const { return data_.nodes.size(); }
  /// Every storage id is below this.
  [[nodiscard]] constexpr std::size_t storage_limit() const { return storage_limit_; }

  /// An id that no tensor of the graph has yet, for tensors that are to share a storage.
  constexpr StorageId new_storage() { return static_cast<StorageId>(storage_limit_++); }
  /// Makes room for so many nodes in all, so that adding them moves none.
  constexpr void reserve(std::size_t nodes) { data_.nodes.reserve(nodes); }
  /// Changes with every edit.
  [[nodiscard]] constexpr std::uint64_t revision() const { return data_.revision; }

  /// The operands of the `Output` node.
  [[nodiscard]] constexpr std::span<const Operand> results() const {
    require<GraphError>(has_output(), "the graph has no output node");
    return at(order_.last()).operands;
  }

  /// The value that is read at one of a node's `uses()`.
  [[nodiscard]] constexpr Value value_at(Use use) const { return *at(use.user).operands[use.position].value(); }

  /// The metadata of `operand`: undefined if it is absent, and a wrapped number if it is one.
  [[nodiscard]] constexpr MetaTensor metadata(const Operand& operand) const {
    if (const auto value = operand.value()) return node(value->node).output(value->index);
    const auto number = operand.number();
    return number ? wrapped_number(*number) : MetaTensor{};
  }

  /// Replaces `tensors` by the metadata of `operands`.
  constexpr void gather_metadata(std::span<const Operand> operands, std::vector<MetaTensor>& tensors) const {
    const auto of_value = [&](Value value) -> const MetaTensor& { return node(value.node).output(value.index); };
    detail::gather_operands(operands, tensors, of_value, &wrapped_number);
  }

  /// Whether every node has metadata, and no edit since could have outdated it.
  [[nodiscard]] constexpr bool has_metadata() const { return has_metadata_; }

  [[nodiscard]] constexpr const detail::Annotations& annotations() const { return annotations_; }
  constexpr detail::Annotations& annotations() { return annotations_; }

  // Where data selects a branch or sizes, a graph holds one case. These are the others in which some figure is larger.
  // Those of a joint graph belong to those of its forward graph, in the same order.
  [[nodiscard]] constexpr const std::vector<AnyGraph>& other_cases() const { return other_cases_; }
  constexpr std::vector<AnyGraph>& other_cases() { return other_cases_; }

  // Of a joint graph whose loss was not chosen, and could be cross-entropy: the step with that. Otherwise null.
  [[nodiscard]] constexpr const AnyGraph* with_cross_entropy() const {
    return with_cross_entropy_.empty() ? nullptr : &with_cross_entropy_.front();
  }
  constexpr AnyGraph* with_cross_entropy() {
    return with_cross_entropy_.empty() ? nullptr : &with_cross_entropy_.front();
  }
  constexpr void set_with_cross_entropy(AnyGraph joint) {
    with_cross_entropy_.clear();
    with_cross_entropy_.push_back(std::move(joint));
  }

  /// Adds an argument after the last one. Without `tensor`, shapes stay unknown until they are propagated.
  constexpr Value placeholder(std::string_view name, const MetaTensor& tensor = {}, Role role = Role::Input) {
    return add_source(Placeholder{name, role}, tensor, {});
  }

  /// Adds a read of the model's tensor at `path`.
  constexpr Value get_attr(std::string_view path, const MetaTensor& tensor, Role role = Role::Parameter) {
    return add_source(GetAttr{path, role}, tensor, {.module = detail::before_last(path, ".")});
  }

  /// Adds a call of any kind, and runs its shape rule if the operands have shapes. Optional operands may be
  /// left off the end. Returns the first result.
  constexpr Value call(const NodeKind& kind, AnyOp op, std::vector<Operand> operands, const NodeOptions& options = {}) {
    operands.resize(op.padded_count(operands.size()));
    detail::NewOutputs outputs = std::nullopt;
    if (op.is_typed() && !options.mode.autocast && have_metadata(operands)) outputs = run_rule(op, operands, options);
    return {add(kind, std::move(op), std::move(operands), std::move(outputs), options)};
  }

  /// Ends the graph. Nodes that are added later go before this one.
  constexpr NodeId output(std::vector<Operand> operands) {
    return add(Output{}, {}, std::move(operands), std::vector<MetaTensor>(), {.name = "output"});
  }

  /// Adds a node whose results are known, or unknown, without running a rule. A result whose storage is
  /// `StorageId::New` is given one.
  constexpr NodeId add(NodeKind kind, AnyOp op, std::vector<Operand> operands, detail::NewOutputs outputs,
                       const NodeOptions& options = {}) {
    check_new(kind, op, operands, options);
    std::vector<Body> body = detail::boxed(options.body);
    std::string_view no_target;
    const std::string_view target = std::exchange(detail::target_of(kind, no_target), {});
    const NameId name = detail::claim_name(data_.names, options.name.empty() ? target : options.name, op);
    const auto id = static_cast<NodeId>(id_limit());
    detail::NodeData& added = data_.nodes.emplace_back();
    added.kind = kind;
    added.target = data_.names.intern(target);
    added.name = name;
    // Calls come in runs of one module.
    if (data_.names[latest_module_] != options.module) latest_module_ = data_.names.intern(options.module);
    added.module = latest_module_;
    if (!options.source.empty()) added.source = data_.names.intern(options.source);
    added.op = std::move(op);
    added.operands = std::move(operands);
    added.body = std::move(body);
    added.region = options.region;
    added.origin = options.origin;
    added.mode = options.mode;
    added.phase = options.phase;
    added.has_metadata = outputs.are_known;
    added.outputs = std::move(outputs.tensors);

    has_metadata_ = has_metadata_ && added.has_metadata;
    place_storages(added.outputs);
    for (std::uint32_t position = 0; position < added.operands.size(); ++position) note_use({id, position});
    order_.link(data_.nodes, id);
    if (!regions_.empty() && added.region == RegionId::None && node(id).is_call()) {
      added.region = region_between(added.previous, added.next);
    }
    touch(detail::hash_text(data_.names[name], added.op.hash()));
    return id;
  }

  /// Until the returned scope ends, new nodes go before `id`.
  [[nodiscard]] constexpr InsertionScope inserting_before(NodeId id);
  /// Until the returned scope ends, new nodes go after `id`, in the order in which they are added.
  [[nodiscard]] constexpr InsertionScope inserting_after(NodeId id);

  /// Gives one use another operand. That outdates the metadata, unless the two have the same.
  constexpr void set_operand(Use use, const Operand& operand) {
    require<GraphError>(use.position < node(use.user).operands().size(), "node ", node(use.user).name(),
                        " has no operand ", use.position);
    check_operand(operand);
    has_metadata_ = has_metadata_ && metadata(operand) == metadata(at(use.user).operands[use.position]);
    drop_use(use);
    at(use.user).operands[use.position] = operand;
    note_use(use);
    touch(detail::to_index(use.user));
  }

  /// Makes every reader of `from` read `to`, except the node of `to` itself. As with `set_operand`, the metadata may
  /// become outdated.
  constexpr void replace_all_uses(Value from, Value to) {
    check_operand(to);
    const std::vector<Use> uses = at(checked(from.node)).uses;
    for (std::size_t i = uses.size(); i-- > 0;) {
      const Use use = uses[i];
      if (use.user != to.node && at(use.user).operands[use.position] == Operand(from)) set_operand(use, to);
    }
  }

  /// Removes a node. One that is still read is a `GraphError`. Its id is never used again.
  constexpr void erase(NodeId id) {
    detail::NodeData& erased = at(checked(id));
    if (!erased.uses.empty()) {
      detail::fail<GraphError>("cannot erase node ", node(id).name(), ": ", node(erased.uses[0].user).name(),
                               " reads it");
    }
    for (std::uint32_t position = 0; position < erased.operands.size(); ++position) drop_use({id, position});
    order_.unlink(data_.nodes, id);
    data_.names.release(erased.name);
    touch(detail::to_index(id));
  }

  /// Gives a node another name, which is made unique and a valid identifier.
  constexpr void rename(NodeId id, std::string_view name) {
    data_.names.release(at(checked(id)).name);
    at(id).name = detail::claim_name(data_.names, name, at(id).op);
    touch(detail::to_index(id));
  }

  /// Gives a call another op that takes the same operands. Its body is replaced too, since that ran the old op. The
  /// metadata becomes outdated.
  constexpr void set_op(NodeId id, AnyOp op, const Body* body = nullptr) {
    check_new(node(id).kind(), op, node(id).operands(), {.body = body});
    at(id).op = std::move(op);
    at(id).body = detail::boxed(body);
    has_metadata_ = false;
    touch(at(id).op.hash());
  }

  /// The regions, indexed by id. Some may have no calls.
  [[nodiscard]] constexpr std::span<const Region> regions() const { return regions_; }
  [[nodiscard]] constexpr Region region(RegionId id) const {
    require<GraphError>(static_cast<std::size_t>(id) < regions_.size(), "the graph has no region ",
                        static_cast<std::size_t>(id));
    return regions_[static_cast<std::size_t>(id)];
  }

  /// Adds a region that has no calls yet. `enclose` makes one of existing calls.
  constexpr RegionId add_region(const Region& added) {
    if (added.parent != RegionId::None) static_cast<void>(region(added.parent));
    regions_.push_back(added);
    return static_cast<RegionId>(regions_.size() - 1);
  }

  /// Moves a call into a region, or with `RegionId::None` out of all. A region must end up as one run of calls.
  constexpr void set_region(NodeId id, RegionId to) {
    require<GraphError>(node(id).is_call(), "node ", node(id).name(), " is no call, so it cannot be in a region");
    if (to != RegionId::None) static_cast<void>(region(to));
    at(id).region = to;
    touch(detail::hash_mix(detail::to_index(id), static_cast<std::uint64_t>(to)));
  }

  /// Moves a region into another, or out of all.
  constexpr void set_parent(RegionId id, RegionId parent) {
    require<GraphError>(id != RegionId::None && common_region(id, parent) != id, "a region cannot be inside itself");
    regions_[static_cast<std::size_t>(id)].parent = parent;
    touch(static_cast<std::uint64_t>(id));
  }

  /// The innermost region that is or holds both `a` and `b`.
  [[nodiscard]] constexpr RegionId common_region(RegionId a, RegionId b) const {
    for (; a != RegionId::None; a = region(a).parent) {
      for (RegionId inner = b; inner != RegionId::None; inner = region(inner).parent) {
        if (inner == a) return a;
      }
    }
    return a;
  }

  /// The innermost region that holds both the last call up to `before` and the first from `after` on.
  [[nodiscard]] constexpr RegionId region_between(NodeId before, NodeId after) const {
    while (before != NodeId::None && !node(before).is_call()) before = at(before).previous;
    while (after != NodeId::None && !node(after).is_call()) after = at(after).next;
    if (before == NodeId::None || after == NodeId::None) return RegionId::None;
    return common_region(at(before).region, at(after).region);
  }

  /// Moves a node to the module at `path`.
  constexpr void set_module(NodeId id, std::string_view path) {
    at(checked(id)).module = data_.names.intern(path);
    touch(detail::to_index(id));
  }

  /// Replaces the metadata of every node by `outputs_of(node)`, whose storage ids must agree with each other.
  template <class OutputsOf>
  constexpr void set_metadata(const OutputsOf& outputs_of) {
    storage_limit_ = 1;
    std::uint64_t mixed = 0;
    for (const AnyNode node : all_nodes()) {
      const MetaTensors outputs = outputs_of(node);
      at(node.id()).outputs.assign(outputs.begin(), outputs.end());
      at(node.id()).has_metadata = true;
      for (const MetaTensor& output : outputs) mixed = reserve_storage(output, mixed);
    }
    has_metadata_ = true;
    touch(mixed);
  }

  /// `id` if it has not been erased, and otherwise the nearest node that came before it, or `NodeId::None`.
  [[nodiscard]] constexpr NodeId surviving(NodeId id) const {
    while (id != NodeId::None && at(id).erased) id = at(id).previous;
    return id;
  }

 protected:
  [[nodiscard]] constexpr const detail::GraphData& data() const { return data_; }
  [[nodiscard]] constexpr NodeId first() const { return order_.first(); }

 private:
  using NameId = detail::NameId;

  [[nodiscard]] constexpr const detail::NodeData& at(NodeId id) const { return data_.nodes[detail::to_index(id)]; }
  constexpr detail::NodeData& at(NodeId id) { return data_.nodes[detail::to_index(id)]; }

  [[nodiscard]] constexpr NodeId checked(NodeId id) const {
    require<GraphError>(contains(id), "node ", detail::to_index(id), " was erased, or belongs to another graph");
    return id;
  }

  [[nodiscard]] constexpr bool has_output() const { return order_.has_output(data_.nodes); }

  constexpr void touch(std::uint64_t edit) { data_.revision = detail::hash_mix(data_.revision, edit + 1); }

  constexpr void check_operand(const Operand& operand) const {
    const auto value = operand.value();
    if (value && node(value->node).has_metadata()) static_cast<void>(node(value->node).output(value->index));
  }

  constexpr void check_new(const NodeKind& kind, const AnyOp& op, std::span<const Operand> operands,
                           const NodeOptions& options) const {
    const bool is_output = std::holds_alternative<Output>(kind);
    const bool is_source = std::holds_alternative<Placeholder>(kind) || std::holds_alternative<GetAttr>(kind);
    require<GraphError>(id_limit() < detail::max_nodes, "the graph has more nodes than the limit of ",
                        detail::max_nodes);
    require<GraphError>(!is_output || !has_output(), "the graph has an output node already");
    require<GraphError>((is_output || is_source) != (op.is_typed() || op.is<Opaque>()),
                        "only calls have an op, and all do");
    require<GraphError>(!is_source || operands.empty(), "a ", detail::opcode_of(kind), " node has no operands");
    const bool has_extras =
        options.body != nullptr && op.is_typed() && operands.size() > detail::info_of(op).signature->size();
    if (!op.accepts(operands.size()) && !has_extras) {
      detail::fail<GraphError>(op.name(), " cannot have ", operands.size(), " operands");
    }
    if (options.region != RegionId::None) static_cast<void>(region(options.region));
    require<GraphError>(!(is_output || is_source) || (options.region == RegionId::None && options.body == nullptr),
                        "only a call can have a region or a body");
    for (const Operand& operand : operands) check_operand(operand);
  }

  [[nodiscard]] constexpr bool have_metadata(std::span<const Operand> operands) const {
    return std::ranges::all_of(operands, [&](const Operand& operand) {
      const auto value = operand.value();
      return !value || node(value->node).has_metadata();
    });
  }

  [[nodiscard]] constexpr std::vector<MetaTensor> run_rule(const AnyOp& op, std::span<const Operand> operands,
                                                           const NodeOptions& options) const {
    std::vector<MetaTensor> inputs;
    std::vector<MetaTensor> outputs;
    inputs.reserve(operands.size());
    gather_metadata(operands, inputs);
    try {
      op.infer(inputs, outputs, options.mode.grad_enabled);
    } catch (ShapeError& error) {
      const std::string name = op.name();
      error.prepend(detail::place_of(options.module, options.name.empty() ? name : options.name, name));
      throw;
    }
    return outputs;
  }

  constexpr Value add_source(const NodeKind& kind, const MetaTensor& tensor, const NodeOptions& options) {
    if (!tensor.defined()) return {add(kind, {}, {}, std::nullopt, options)};
    tensor.check_geometry();
    return {add(kind, {}, {}, std::vector{tensor}, options)};
  }

  constexpr void place_storages(std::vector<MetaTensor>& outputs) {
    for (MetaTensor& output : outputs) {
      if (output.defined() && output.storage == StorageId::New) output.storage = new_storage();
      data_.revision = reserve_storage(output, data_.revision);
    }
  }

  // Returns `mixed` with the tensor's size mixed in, which tells apart graphs that differ only in shapes.
  constexpr std::uint64_t reserve_storage(const MetaTensor& tensor, std::uint64_t mixed) {
    storage_limit_ = std::max(storage_limit_, static_cast<std::size_t>(tensor.storage) + 1);
    return detail::hash_mix(mixed, static_cast<std::uint64_t>(tensor.storage_bytes));
  }

  constexpr void note_use(Use use) {
    Operand& operand = at(use.user).operands[use.position];
    if (!operand.value_) return;
    std::vector<Use>& uses = at(operand.value_->node).uses;
    operand.use_ = static_cast<std::uint32_t>(uses.size());
    uses.push_back(use);
  }

  constexpr void drop_use(Use use) {
    const Operand& operand = at(use.user).operands[use.position];
    if (!operand.value_) return;
    std::vector<Use>& uses = at(operand.value_->node).uses;
    const Use moved = uses[operand.use_] = uses.back();
    at(moved.user).operands[moved.position].use_ = operand.use_;
    uses.pop_back();
  }

  detail::GraphData data_;
  detail::Annotations annotations_;
  std::vector<Region> regions_;
  std::vector<AnyGraph> other_cases_;
  // It has one or none: an optional cannot hold its own class.
  std::vector<AnyGraph> with_cross_entropy_;
  detail::NodeOrder order_;
  NameId latest_module_{};
  std::size_t storage_limit_ = 1;
  bool has_metadata_ = true;
};

/// Sets where a graph puts new nodes, for one scope.
class AnyGraph::InsertionScope {
 public:
  constexpr InsertionScope(AnyGraph& graph, NodeId before)
      : graph_(&graph), outer_(graph.order_.insert_before(before)) {}
  constexpr ~InsertionScope() { graph_->order_.insert_before(outer_); }

  InsertionScope(const InsertionScope&) = delete;
  InsertionScope& operator=(const InsertionScope&) = delete;

 private:
  AnyGraph* graph_;
  NodeId outer_;
};

constexpr AnyGraph::InsertionScope AnyGraph::inserting_before(NodeId id) { return {*this, checked(id)}; }

constexpr AnyGraph::InsertionScope AnyGraph::inserting_after(NodeId id) { return {*this, node(id).next()}; }

namespace detail {

constexpr void require_metadata(const AnyGraph& graph) {
  require<GraphError>(graph.has_metadata(),
                      "the graph's shapes are missing, or older than an edit: call propagate_shapes");
}

}  // namespace detail
}  // namespace metafx
