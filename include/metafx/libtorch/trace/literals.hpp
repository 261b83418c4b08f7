#pragma once

// Turns values that a program writes without a recorded call into constants of its graph.

#include <metafx/libtorch/dataless/known_values.hpp>
#include <metafx/libtorch/dataless/session.hpp>
#include <metafx/libtorch/trace/graph_builder.hpp>
#include <metafx/ops/copy.hpp>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace metafx::detail {

class Literals {
 public:
  Literals(GraphBuilder& builder, Ledger& ledger) : builder_(&builder), ledger_(&ledger) {}

  // torch::tensor makes its tensor below autograd alone, while torch::empty goes below view tracking too.
  void note(const DispatchedCall& call, NodeId node) {
    using c10::impl::tls_is_dispatch_key_excluded;
    if (call.schema.name() == "aten::empty" && tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality) &&
        !tls_is_dispatch_key_excluded(c10::DispatchKey::ADInplaceOrView)) {
      blanks_.insert(node);
    }
  }

  // Whether torch::tensor makes the call to fill in an element, so that it needs no node.
  bool absorbs(const DispatchedCall& call) {
    const bool is_fill = call.schema.name() == "aten::fill_" && call.arguments()[1].isScalar();
    if (!is_fill && call.schema.name() != "aten::select") return false;
    const DatalessStorage* storage = dataless_storage(call.arguments()[0].toTensor());
    if (storage == nullptr || !storage->has_values() || !is_blank(*storage)) return false;
    if (is_fill) filled_.insert(storage->id());
    return true;
  }

  // Adds to the graph what it has missed of `tensor`. `keep` stores a constant and returns its path.
  void catch_up(const at::Tensor& tensor, const NodeOptions& options, c10::function_ref<std::string(at::Tensor)> keep) {
    DatalessStorage* storage = dataless_storage(tensor);
    if (storage == nullptr || !storage->has_values()) return;
    if (filled_.erase(storage->id()) == 0 && !storage->was_written_directly()) return;
    const std::optional<Value> base = builder_->first_value_in(storage->id());
    if (!base) return;
    storage->account_for_values();

    AnyGraph& graph = builder_->graph();
    const MetaTensor meta = graph.metadata(*base);
    const at::Tensor values = copy_of_values(tensor, meta);
    // The ids of this graph's storages are those of the ledger.
    MetaTensor constant_meta = meta_of(values);
    ledger_->close(constant_meta.storage = ledger_->open());
    const Value constant = graph.get_attr(keep(values), constant_meta, Role::Constant);
    if (is_blank(*storage)) {
      builder_->replace_unread(
          *base, {graph.add(CallFunction{}, ops::LiftFreshCopy{}, {constant}, std::vector{meta}, options)});
    } else {
      graph.add(CallFunction{}, ops::CopyInto{}, {*base, constant}, std::vector{meta}, options);
    }
  }

 private:
  // Whether torch::tensor made the storage, and no node has read it yet.
  bool is_blank(const DatalessStorage& storage) {
    const std::optional<Value> base = builder_->first_value_in(storage.id());
    return base && blanks_.contains(base->node) && builder_->graph().node(base->node).uses().empty();
  }

  static at::Tensor copy_of_values(const at::Tensor& tensor, const MetaTensor& geometry) {
    const Untraced untraced;
    const at::Tensor view = real_view(tensor);
    set_geometry(view, geometry);
    return view.clone();
  }

  GraphBuilder* builder_;
  Ledger* ledger_;
  std::set<NodeId> blanks_;
  std::set<StorageId> filled_;
};

}  // namespace metafx::detail
