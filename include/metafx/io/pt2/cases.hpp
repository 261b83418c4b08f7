#pragma once

// Where data selects a branch or sizes, a program has several cases. This finds those in which each figure is largest.

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <metafx/io/pt2/import_options.hpp>
#include <metafx/io/pt2/records.hpp>
#include <set>
#include <utility>
#include <vector>

namespace metafx::detail::pt2 {

// A node at which data decides, known by where it is in the file.
using ForkId = const char*;

// The option taken at each fork. Where there is no entry, it is the first.
using Choices = std::map<ForkId, std::size_t>;

// One course through a program: what is chosen, and the forks that it meets.
class Course {
 public:
  using Fork = std::pair<ForkId, std::size_t>;

  Course() = default;
  explicit Course(Choices choices) : choices_(std::move(choices)) {}

  [[nodiscard]] std::size_t choice_at(Json node) const {
    const auto found = choices_.find(id_of(node));
    return found != choices_.end() ? found->second : 0;
  }

  // A fork is noted after those inside it.
  void note_fork(Json node, std::size_t options) {
    const Fork fork(id_of(node), options);
    if (options > 1 && std::ranges::find(forks_, fork) == forks_.end()) forks_.push_back(fork);
  }

  [[nodiscard]] const std::vector<Fork>& forks() const { return forks_; }

 private:
  static ForkId id_of(Json node) { return std::to_address(text(member(node, "target")).begin()); }

  Choices choices_;
  std::vector<Fork> forks_;
};

class CaseSearch {
 public:
  // `read` imports the program along a course, and notes its forks there.
  CaseSearch(std::function<AnyGraph(Course&)> read, const ImportOptions& options)
      : read_(std::move(read)), options_(&options) {}

  // The case in which the first figure is largest, with those for the other figures among its `other_cases`.
  AnyGraph run() {
    Course first;
    AnyGraph graph = read_(first);
    if (first.forks().empty()) return graph;
    const std::size_t figures =
        tried_.emplace(Choices(), Tried{first.forks(), options_->weigh(graph)}).first->second.figures.size();

    std::vector<Choices> largest;
    for (std::size_t figure = 0; figure < figures; ++figure) {
      Choices found = ascend({}, figure, {});
      const auto is_as_large = [&](const Choices& known) {
        return tried(known).figures[figure] >= tried(found).figures[figure];
      };
      if (std::ranges::none_of(largest, is_as_large)) largest.push_back(std::move(found));
    }
    if (!largest.front().empty()) graph = read(largest.front());
    for (std::size_t i = 1; i < largest.size(); ++i) graph.other_cases().push_back(read(largest[i]));
    return graph;
  }

 private:
  struct Tried {
    std::vector<Course::Fork> forks;
    Figures figures;
  };

  [[nodiscard]] AnyGraph read(const Choices& choices) const {
    Course course(choices);
    return read_(course);
  }

  const Tried& tried(const Choices& choices) {
    if (const auto known = tried_.find(choices); known != tried_.end()) return known->second;
    Course course(choices);
    Figures figures = options_->weigh(read_(course));
    return tried_.emplace(choices, Tried{course.forks(), std::move(figures)}).first->second;
  }

  // The figures after the one in question settle a tie.
  Figures rank(const Choices& choices, std::size_t figure) {
    Figures figures = tried(choices).figures;
    std::ranges::rotate(figures, figures.begin() + static_cast<std::ptrdiff_t>(figure));
    return figures;
  }

  // Settles one fork after another, and with each option the forks that only it leads to. That is exact for a figure
  // that is a sum over the forks.
  Choices ascend(Choices best, std::size_t figure, std::set<ForkId> settled) {
    std::vector<Course::Fork> open = tried(best).forks;
    std::erase_if(open, [&](const Course::Fork& fork) { return !settled.insert(fork.first).second; });
    for (const auto& [fork, options] : open) {
      for (std::size_t option = 1; option < options; ++option) {
        Choices other = best;
        other[fork] = option;
        other = ascend(std::move(other), figure, settled);
        if (rank(other, figure) > rank(best, figure)) best = std::move(other);
      }
    }
    return best;
  }

  std::function<AnyGraph(Course&)> read_;
  const ImportOptions* options_;
  std::map<Choices, Tried> tried_;
};

}  // namespace metafx::detail::pt2
