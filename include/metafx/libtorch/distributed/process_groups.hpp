#pragma once

#include <concepts>
#include <metafx/sharding/mesh.hpp>
#include <metafx/support/text.hpp>
#include <string>
#include <torch/csrc/distributed/c10d/Backend.hpp>

namespace metafx {

/// A `ProcessGroupGloo` or `ProcessGroupNCCL`, or the backend of a `ProcessGroup`.
using ProcessGroup = c10::intrusive_ptr<c10d::Backend>;

/// A rank's group along each axis of its layout. An axis with one rank needs none.
struct ProcessGroups {
  ProcessGroup dp{};
  ProcessGroup fsdp{};
  ProcessGroup tp{};
  ProcessGroup pp{};

  /// That of the axis with this name.
  [[nodiscard]] const ProcessGroup& operator[](std::string_view axis) const {
    if (axis == "dp" || axis == "fsdp") return axis == "dp" ? dp : fsdp;
    require<Error>(axis == "tp" || axis == "pp", "the graph has a collective in the group '", axis,
                   "', which is no axis of a layout");
    return axis == "tp" ? tp : pp;
  }

  /// The rank's place on that axis.
  [[nodiscard]] Int index_on(std::string_view axis) const { return (*this)[axis] ? (*this)[axis]->getRank() : 0; }
};

/// The groups of `rank`, each from `make(name, index, size)`. The ranks of a group get the same name, and no others do.
template <std::invocable<std::string, int, int> Make>
ProcessGroups make_groups(const Layout& layout, Int rank, const Make& make) {
  detail::check_layout(layout);
  require<Error>(rank >= 0 && rank < layout.ranks(), "a layout of ", layout.ranks(), " ranks has no rank ", rank);
  const auto along = [&](const MeshAxis& axis) -> ProcessGroup {
    if (axis.size == 1) return {};
    return make(detail::concat(axis.name, '/', axis.first_with(rank)), static_cast<int>(axis.index_of(rank)),
                static_cast<int>(axis.size));
  };
  const DeviceMesh mesh(layout);
  return {along(mesh.dp), along(mesh.fsdp), along(mesh.tp), along(mesh.pp)};
}

/// A collective failed: another rank has ended, or has not answered within its group's timeout.
class CommunicationError : public Error {
 public:
  using Error::Error;
};

}  // namespace metafx
