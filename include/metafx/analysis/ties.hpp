#pragma once

// A file without weights does not record which of them are tied. The program reads one name of each, so a tie shows as
// a module that computes with the tensor of another.

#include <algorithm>
#include <cstddef>
#include <metafx/ir/any_graph.hpp>
#include <metafx/support/text.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace metafx::detail {

class TieFinder {
 public:
  explicit TieFinder(const AnyGraph& forward) : forward_(&forward) {
    for (const AnyNode node : forward.all_nodes()) {
      if (node.is<GetAttr>()) attributes_.push_back(node);
      if (!node.is_call()) continue;
      std::string_view module = node.module();
      while (modules_that_ran_.insert(module).second) module = before_last(module, ".");
    }
  }

  // What the tensor's own module reads in its place: a tensor like it from outside, as an embedding does the weight of
  // the output layer, or the one of the same name from a child.
  [[nodiscard]] std::optional<AnyNode> read_in_place_of(const IdleTensor& unread) const {
    const std::string_view owner = before_last(unread.name, ".");
    if (!modules_that_ran_.contains(owner)) return std::nullopt;
    for (const AnyNode read : attributes_) {
      if (!are_alike(unread, read)) continue;
      const std::string path = read.target();
      const bool is_of_child = before_last(before_last(path, "."), ".") == owner && before_last(path, ".") != owner;
      if (is_of_child && have_one_name(unread, read) && !owner.empty()) return read;
      const auto is_by_owner = [&](Use use) { return forward_->node(use.user).module() == owner; };
      if (!is_within(path, owner) && std::ranges::any_of(read.uses(), is_by_owner)) return read;
    }
    return std::nullopt;
  }

  // A module that only holds what others share never runs, as T5's `shared`. Unlike the parts of an idle copy of a
  // model, it is the child of one that does.
  [[nodiscard]] std::optional<AnyNode> held_for_others(const IdleTensor& unread,
                                                       const std::vector<AnyNode>& shared) const {
    const std::string_view owner = before_last(unread.name, ".");
    if (modules_that_ran_.contains(owner) || !modules_that_ran_.contains(before_last(owner, "."))) return std::nullopt;
    const auto found = std::ranges::find_if(
        shared, [&](AnyNode read) { return are_alike(unread, read) && have_one_name(unread, read); });
    return found != shared.end() ? std::optional(*found) : std::nullopt;
  }

 private:
  static bool are_alike(const IdleTensor& unread, AnyNode read) {
    if (read.role() != unread.role || !read.has_metadata()) return false;
    return read.output().sizes == unread.tensor.sizes && read.output().dtype == unread.tensor.dtype;
  }

  static bool have_one_name(const IdleTensor& unread, AnyNode read) {
    return after_last(unread.name, ".") == after_last(read.target(), ".");
  }

  const AnyGraph* forward_;
  std::vector<AnyNode> attributes_;
  std::set<std::string_view> modules_that_ran_;
};

// Adds to the graph's idle state those of `unread` that do not look like another name of a tensor that it reads, and
// lists the others as assumptions.
inline void add_unless_tied(AnyGraph& forward, const std::vector<IdleTensor>& unread) {
  if (unread.empty()) return;
  const TieFinder finder(forward);
  std::vector<std::optional<AnyNode>> ties;
  std::vector<AnyNode> shared;
  for (const IdleTensor& tensor : unread) {
    if (const auto tie = ties.emplace_back(finder.read_in_place_of(tensor))) shared.push_back(*tie);
  }
  for (std::size_t i = 0; i < unread.size(); ++i) {
    if (const auto tie = ties[i] ? ties[i] : finder.held_for_others(unread[i], shared)) {
      forward.annotations().assumptions.push_back(
          concat(unread[i].name, " is tied to ", tie->target(), ", and so counts once."));
    } else {
      forward.annotations().idle_state.push_back(unread[i]);
    }
  }
}

}  // namespace metafx::detail
