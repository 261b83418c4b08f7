#pragma once

#include <cstddef>
#include <metafx/ops/binary.hpp>
#include <metafx/parallel/joint_writer.hpp>
#include <metafx/parallel/stage_program.hpp>
#include <metafx/sharding/mesh.hpp>
#include <metafx/step/step_options.hpp>
#include <utility>
#include <vector>

namespace metafx::detail {

// Writes the kernels of a `StageProgram`.
class StageWriter : public JointWriter {
 public:
  StageWriter(const AnyGraph& stage, const StepOptions& options)
      : JointWriter(stage, 2 * stage.size()), mesh_(layout_of(options)), passes_(passes_of(options)) {}

  [[nodiscard]] const DeviceMesh& mesh() const { return mesh_; }
  std::vector<Repeat> take_repeats() { return std::move(repeats_); }

  // The kernels that `write` adds run only in that pass.
  void only(Repeat repeat, const auto& write) {
    const std::size_t first = graph().id_limit();
    write();
    repeats_.resize(graph().id_limit());
    for (std::size_t id = first; id < repeats_.size(); ++id) {
      if (repeats_[id] == Repeat::Always) repeats_[id] = repeat;
    }
  }

  // They are issued to another stream, and hold nothing up that does not need their results.
  void on_stream(int stream, const auto& write) {
    const std::size_t first = graph().id_limit();
    write();
    for (std::size_t id = first; id < graph().id_limit(); ++id)
      graph().annotations().side_kernels.push_back({static_cast<NodeId>(id), stream});
  }

  void count_as(Role role, Value value) { graph().annotations().stays.push_back({value, role}); }

  // The sum of `value` over the passes so far. If there are several, it has the dtype and strides of `like`.
  Value accumulated(Value value, const MetaTensor& like) {
    if (passes_ == 1) return value;
    Value sum;
    only(Repeat::InFirst, [&] { sum = call(ops::ZeroInto{}, {call(empty_like(like), {})}); });
    count_as(Role::Gradient, sum);
    return call(ops::InPlace<ops::Add>{}, {sum, value});
  }

  // Its mean over the ranks of `dp`, in place.
  Value averaged(Value flat) { return call(ops::InPlace<ops::AllReduce>{{group_along(mesh_.dp), "avg"}}, {flat}); }

 private:
  DeviceMesh mesh_;
  Int passes_;
  std::vector<Repeat> repeats_;
};

}  // namespace metafx::detail
