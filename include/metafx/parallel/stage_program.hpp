#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <metafx/ir/any_graph.hpp>
#include <string>
#include <vector>

namespace metafx::detail {

// In which of a step's passes a kernel runs.
enum class Repeat : std::uint8_t { Always, InFirst, InLast };

// The parts of a stage's program. Forward and backward run once for each pass.
enum class Section : std::uint8_t { Forward, Backward, Update };

// All that a rank runs for one stage of the model. Without a pipeline there is one.
struct StageProgram {
  // The placeholders, and then the kernels of each section. It returns the loss or the outputs, if it is the last
  // stage, and then the gradients.
  AnyGraph graph;
  // By node.
  std::vector<Repeat> repeats{};
  // By node of the step's joint graph: the latest kernel here that comes before the next one there.
  std::vector<NodeId> landings{};
  // The parameters that an earlier stage has too.
  std::vector<std::string> second_copies{};
  // The blocks of a stage of a pipeline.
  std::vector<std::string> blocks{};
  // What each pass leaves on the host until its backward.
  Int offloaded_bytes = 0;
  // The nodes in their order, and the position among them at which each section begins.
  std::vector<NodeId> order{};
  std::array<std::size_t, 4> starts{};
  // By storage: whether it is read after the first pass.
  std::vector<bool> read_later{};

  [[nodiscard]] std::size_t start_of(Section section) const { return starts[static_cast<std::size_t>(section)]; }
  [[nodiscard]] std::size_t end_of(Section section) const { return starts[static_cast<std::size_t>(section) + 1]; }

  [[nodiscard]] Section section_at(std::size_t position) const {
    if (position < start_of(Section::Backward)) return Section::Forward;
    return position < start_of(Section::Update) ? Section::Backward : Section::Update;
  }

  [[nodiscard]] bool runs(NodeId kernel, Int pass, Int passes) const {
    switch (repeats[to_index(kernel)]) {
      case Repeat::InFirst: return pass == 0;
      case Repeat::InLast: return pass + 1 == passes;
      default: return true;
    }
  }

  // The first pass makes it for all.
  [[nodiscard]] bool is_shared(NodeId maker, StorageId storage) const {
    return repeats[to_index(maker)] == Repeat::InFirst && read_later[static_cast<std::size_t>(storage)];
  }

  // Fills in `order`, `starts` and `read_later`.
  void find_sections() {
    repeats.resize(graph.id_limit());
    read_later.resize(graph.storage_limit());
    std::size_t begun = 0;
    for (const AnyNode node : graph.all_nodes()) {
      std::size_t needed = node.is_call() ? 1 : 0;
      if (node.phase() == Phase::Backward || node.phase() == Phase::Recompute) needed = 2;
      if (node.phase() == Phase::Optimizer || node.is<Output>()) needed = 3;
      while (begun < needed) starts[begun++] = order.size();
      order.push_back(node.id());
      if (repeats[to_index(node.id())] == Repeat::InFirst) continue;
      for (const Operand& operand : node.operands()) {
        if (operand.value()) read_later[static_cast<std::size_t>(graph.metadata(operand).storage)] = true;
      }
    }
    starts.back() = order.size();
  }
};

}  // namespace metafx::detail
