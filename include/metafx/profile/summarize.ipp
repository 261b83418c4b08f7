#pragma once

#ifdef METAFX_COMPILED
#include <metafx/profile/summarize.hpp>
#endif

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <metafx/analysis/cost.hpp>
#include <metafx/analysis/liveness.hpp>
#include <metafx/analysis/parameters.hpp>
#include <metafx/device/kernels/kernel_model.hpp>
#include <metafx/device/roofline.hpp>
#include <metafx/profile/profile.hpp>
#include <metafx/profile/rank_profiles.hpp>
#include <metafx/profile/upper_bound.hpp>
#include <metafx/step/open_questions.hpp>
#include <metafx/step/step.hpp>
#include <metafx/support/compiled.hpp>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace metafx {

namespace detail {

class ModuleTree {
 public:
  explicit ModuleTree(const std::vector<ModuleInfo>& types) {
    for (const ModuleInfo& module : types) types_.emplace(module.path, module.type);
    add_module("");
  }

  // `path` must last as long as the tree.
  void charge(std::string_view path, const Totals& totals) { modules_[position_of(path)] += totals; }

  // Each module gets the totals of all that is inside it.
  std::vector<ModuleProfile> take() {
    for (std::size_t position = modules_.size(); position-- > 0;) {
      for (const std::size_t child : modules_[position].children) modules_[position] += modules_[child];
    }
    return std::move(modules_);
  }

 private:
  std::size_t position_of(std::string_view path) {
    if (const auto found = positions_.find(path); found != positions_.end()) return found->second;
    const std::size_t parent = position_of(before_last(path, "."));
    modules_[parent].children.push_back(modules_.size());
    return add_module(path);
  }

  std::size_t add_module(std::string_view path) {
    ModuleProfile& added = modules_.emplace_back();
    added.path = path;
    if (const auto type = types_.find(path); type != types_.end()) added.type = type->second;
    return positions_[path] = modules_.size() - 1;
  }

  std::unordered_map<std::string_view, std::string_view> types_;
  std::unordered_map<std::string_view, std::size_t> positions_;
  std::vector<ModuleProfile> modules_;
};

inline std::vector<OpProfile> by_op(const std::vector<NodeProfile>& nodes) {
  std::map<std::string_view, OpProfile> groups;
  for (const NodeProfile& node : nodes) {
    OpProfile& group = groups[node.op];
    group += node;
    if (group.calls++ == 0) group.op = node.op;
  }
  // Those of equal cost stay in the order of their names.
  std::multimap<std::pair<Count, Count>, OpProfile*, std::greater<>> by_cost;
  for (auto& [name, group] : groups) by_cost.emplace(std::pair(group.flops.total(), group.bytes_moved.total()), &group);
  std::vector<OpProfile> ops;
  ops.reserve(groups.size());
  for (const auto& [cost, group] : by_cost) ops.push_back(std::move(*group));
  return ops;
}

class Summarizer {
 public:
  explicit Summarizer(StepView step)
      : forward_(step.forward),
        joint_(step.joint),
        by_node_(*step.forward),
        uncharged_(*step.forward),
        seconds_(*step.joint) {
    profile_.options = *step.options;
  }

  Profile run() && {
    add_caveats();
    const double at_peak_rate = add_costs();
    add_ranks();
    const Layout& layout = profile_.options.parallel;
    profile_.time.at_peak_rate =
        at_peak_rate * static_cast<double>(passes_of(profile_.options)) / static_cast<double>(layout.pp);
    add_saves(Liveness(*joint_));
    add_forward_nodes();
    return std::move(profile_);
  }

 private:
  // The loss and the seed of backward come from no node, and count only in the root.
  Totals& totals_of(NodeId origin) {
    return forward_->contains(origin) ? by_node_[forward_->node(origin)] : unattributed_;
  }

  void add_caveats() {
    profile_.eval_mode = trains_in_eval_mode(*forward_, profile_.options);
    profile_.upper_bound = forward_->annotations().upper_bound || joint_->annotations().upper_bound;
    profile_.compile_ignored = forward_->annotations().compile_ignored;
    profile_.eager = forward_->annotations().is_eager;
    profile_.ops_without_rule = forward_->annotations().ops_without_rule;
    profile_.assumptions = forward_->annotations().assumptions;
    for (const std::string& assumption : joint_->annotations().assumptions) add_once(profile_.assumptions, assumption);
  }

  // Where the model's own sizes are exact, such a size in backward touches nothing but the peak.
  void note_bound(AnyNode kernel) {
    if (kernel.phase() != Phase::Backward) profile_.upper_bound = true;
    if (profile_.upper_bound) return;
    add_once(profile_.assumptions, concat("In backward the size of ", kernel.op().name(),
                                          " depends on data, and the peak has room for the largest."));
  }

  // Returns what the FLOPs would take at the data sheet's rates.
  double add_costs() {
    double at_peak_rate = 0;
    std::set<std::string> uncounted;
    std::vector<MetaTensor> operands;
    for (const AnyNode kernel : joint_->nodes()) {
      if (!kernel.is_call()) continue;
      ++profile_.kernels;
      joint_->gather_metadata(kernel.operands(), operands);
      if (!joint_->annotations().is_eager && kernel.op().is_upper_bound(operands)) note_bound(kernel);
      Totals& totals = totals_of(kernel.origin());
      const StepOptions& options = profile_.options;
      if (kernel.op().work() == Work::Communication) {
        note_group(message_of(kernel.op(), operands, kernel.outputs()));
        continue;
      }
      const double seconds = seconds_[kernel] =
          kernel_seconds(kernel.op(), operands, kernel.outputs(), options.device, options.tf32);
      const std::optional<Cost> cost = cost_of(kernel.op(), operands, kernel.outputs());
      add_cost(totals, kernel.phase(), cost.value_or(Cost{}), seconds);
      if (!cost) {
        ++totals.uncounted_kernels;
        uncounted.insert(kernel.op().name());
      } else if (kernel.phase() != Phase::Recompute && kernel.phase() != Phase::Optimizer) {
        at_peak_rate += seconds_at_peak_rate(cost->flops, kernel.op(), operands, options.device, options.tf32);
      }
    }
    profile_.uncounted_ops.assign(uncounted.begin(), uncounted.end());
    return at_peak_rate;
  }

  void note_group(const Message& message) {
    if (message.group.group_size > 0 || message.is_between_two()) return;
    add_once(profile_.assumptions,
             concat("The file does not say how many ranks take part in ", name_of(message.kind),
                    ", which is timed for the ", cluster_of(profile_.options).gpus_per_node, " of a node."));
  }

  void add_cost(Totals& totals, Phase phase, const Cost& cost, double seconds) {
    switch (phase) {
      case Phase::Forward:
      case Phase::Loss:
        totals += {.flops = {.forward = cost.flops},
                   .elementwise = {.forward = cost.elementwise},
                   .bytes_moved = {.forward = cost.bytes_moved},
                   .seconds = seconds};
        break;
      case Phase::Backward:
        totals += {.flops = {.backward = cost.flops},
                   .elementwise = {.backward = cost.elementwise},
                   .bytes_moved = {.backward = cost.bytes_moved},
                   .seconds = seconds};
        break;
      case Phase::Recompute:
        totals += {.recompute_flops = cost.flops,
                   .elementwise = {.backward = cost.elementwise},
                   .bytes_moved = {.backward = cost.bytes_moved},
                   .seconds = seconds};
        break;
      case Phase::Optimizer: profile_.optimizer_flops += cost.flops; break;
    }
  }

  void add_saves(const Liveness& liveness) {
    profile_.memory.saved_bytes = liveness.total_bytes(MemoryKind::Saved);
    std::vector<bool> charged(joint_->storage_limit());
    for (const Save& save : joint_->annotations().saves) {
      if (!joint_->contains(save.value.node)) continue;
      const auto storage = static_cast<std::size_t>(joint_->metadata(save.value).storage);
      const Lifetime& life = liveness.lifetimes()[storage];
      if (life.kind == MemoryKind::Saved && !charged[storage])
        totals_of(save.by).saved_bytes += life.bytes + life.unallocated_bytes;
      charged[storage] = true;
    }
  }

  void add_ranks() {
    const StepOptions& options = profile_.options;
    std::vector<RankProfile> ranks =
        RankProfiler({*forward_, *joint_, options}, !profile_.eval_mode || options.eval_mode)
            .run([&](AnyNode kernel, MetaTensors /*operands*/) { return seconds_[kernel]; });
    const RankProfile& fullest = ranks[fullest_of(ranks)];
    profile_.memory = fullest.memory;
    for (const RankProfile& rank : ranks) raise_to(profile_.memory, rank.memory);
    profile_.collectives = fullest.collectives;
    profile_.time = std::ranges::min_element(ranks, {}, [](const RankProfile& rank) { return rank.time.bubble; })->time;
    if (is_divided(options) || options.parallel.tp > 1) profile_.ranks = std::move(ranks);
  }

  void add_forward_nodes() {
    ModuleTree tree(forward_->annotations().modules);
    tree.charge("", unattributed_);
    profile_.nodes.reserve(forward_->size());
    profile_.unread_parameters = forward_->annotations().unread_parameters;
    for (const NamedTensor& unread : forward_->annotations().unread_parameters) unread_.insert(unread.name);
    for (const AnyNode node : forward_->all_nodes()) {
      if (node.role() == Role::Input) profile_.inputs.push_back({node.target(), node.output()});
      if (node.role() == Role::Parameter) add_parameter(node, tree);
      if (node.is_call()) add_call(node, tree);
    }
    for (const Operand& result : forward_->results()) {
      if (result.value()) profile_.outputs.push_back(forward_->metadata(result));
    }
    profile_.modules = tree.take();
    profile_.ops = by_op(profile_.nodes);
    profile_.name = profile_.modules.front().type;
    static_cast<Totals&>(profile_) = static_cast<const Totals&>(profile_.modules.front());
  }

  // A parameter counts in the module that owns it, and in the first call that reads it.
  void add_parameter(AnyNode node, ModuleTree& tree) {
    const NodeKind kind = node.kind();
    const std::string_view path =
        node.is<GetAttr>() ? std::get<GetAttr>(kind).target : std::get<Placeholder>(kind).target;
    // The log of an eager program lists them itself.
    if (profile_.eager && unread_.contains(path)) return;
    if (!profile_.eager && node.uses().empty())
      return profile_.unread_parameters.push_back({std::string(path), node.output()});
    const Int elements = parameters_.count(node.output());
    uncharged_[node] = elements;
    if (node.output().requires_grad) profile_.trainable_parameters += elements;
    tree.charge(before_last(path, "."), {.parameters = elements});
  }

  void add_call(AnyNode node, ModuleTree& tree) {
    Totals totals = by_node_[node];
    for (const Operand& operand : node.operands()) {
      if (const auto value = operand.value())
        totals.parameters += std::exchange(uncharged_[forward_->node(value->node)], 0);
    }
    profile_.nodes.push_back({totals, std::string(node.name()), node.op().name(), std::string(node.module()),
                              std::vector(node.outputs().begin(), node.outputs().end()), std::string(node.source())});
    totals.parameters = 0;
    tree.charge(node.module(), totals);
  }

  const AnyGraph* forward_;
  const AnyGraph* joint_;
  NodeTable<Totals> by_node_;
  // The elements of each parameter that no call has read yet.
  NodeTable<Int> uncharged_;
  // By kernel.
  NodeTable<double> seconds_;
  Totals unattributed_;
  ParameterCounter parameters_;
  std::set<std::string_view> unread_;
  Profile profile_;
};

}  // namespace detail

METAFX_INLINE Profile summarize(detail::StepView step) {
  Profile profile = detail::Summarizer(step).run();
  const std::vector<AnyGraph>& forwards = step.forward->other_cases();
  const std::vector<AnyGraph>& joints = step.joint->other_cases();
  for (std::size_t i = 0; i < std::min(forwards.size(), joints.size()); ++i) {
    detail::raise_to(profile, detail::Summarizer({forwards[i], joints[i], *step.options}).run());
  }
  return profile;
}

}  // namespace metafx
