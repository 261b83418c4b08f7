#pragma once

// Bounds the figures of a step whose course depends on data, each on its own.

#include <algorithm>
#include <metafx/ir/annotations.hpp>
#include <metafx/profile/profile.hpp>
#include <optional>
#include <string>

namespace metafx::detail {

inline void raise_to(ForwardBackward& bound, const ForwardBackward& other) {
  bound = {std::max(bound.forward, other.forward), std::max(bound.backward, other.backward)};
}

inline void raise_to(Totals& bound, const Totals& other) {
  raise_to(bound.flops, other.flops);
  raise_to(bound.elementwise, other.elementwise);
  raise_to(bound.bytes_moved, other.bytes_moved);
  for (const auto count : {&Totals::parameters, &Totals::recompute_flops, &Totals::saved_bytes})
    bound.*count = std::max(bound.*count, other.*count);
  bound.seconds = std::max(bound.seconds, other.seconds);
  bound.uncounted_kernels = std::max(bound.uncounted_kernels, other.uncounted_kernels);
}

inline void raise_to(CudaMemory& bound, const CudaMemory& other) {
  for (const auto bytes : {&CudaMemory::allocated_bytes, &CudaMemory::reserved_bytes, &CudaMemory::workspace_bytes})
    bound.*bytes = std::max(bound.*bytes, other.*bytes);
  bound.frees_cache = bound.frees_cache || other.frees_cache;
}

// What is alive at the peak is that of the case with the higher peak.
template <class Memory>
void take_higher_peak(Memory& bound, const Memory& other) {
  const std::optional<bool> fits = other.fits.value_or(true) ? bound.fits : other.fits;
  const Int allocated_bytes = std::max(bound.allocated_bytes, other.allocated_bytes);
  std::optional<CudaMemory> cuda = bound.cuda ? bound.cuda : other.cuda;
  if (cuda && other.cuda) raise_to(*cuda, *other.cuda);
  if (other.peak_bytes > bound.peak_bytes) bound = other;
  bound.fits = fits;
  bound.allocated_bytes = allocated_bytes;
  bound.cuda = cuda;
}

inline void raise_to(MemoryProfile& bound, const MemoryProfile& other) {
  const Int saved_bytes = std::max(bound.saved_bytes, other.saved_bytes);
  std::optional<CrossEntropyMemory> cross_entropy = bound.cross_entropy ? bound.cross_entropy : other.cross_entropy;
  if (cross_entropy && other.cross_entropy) take_higher_peak(*cross_entropy, *other.cross_entropy);
  take_higher_peak(bound, other);
  bound.saved_bytes = saved_bytes;
  bound.cross_entropy = cross_entropy;
}

// Makes each figure of the whole step the larger of the two. The rows below the root stay those of `bound`'s own case.
inline void raise_to(Profile& bound, const Profile& other) {
  raise_to(static_cast<Totals&>(bound), other);
  static_cast<Totals&>(bound.modules.front()) = static_cast<const Totals&>(bound);
  bound.kernels = std::max(bound.kernels, other.kernels);
  raise_to(bound.memory, other.memory);
  if (other.time.total > bound.time.total) bound.time = other.time;
  for (std::size_t rank = 0; rank < std::min(bound.ranks.size(), other.ranks.size()); ++rank)
    raise_to(bound.ranks[rank].memory, other.ranks[rank].memory);
  for (const std::string& op : other.uncounted_ops) add_once(bound.uncounted_ops, op);
  for (const std::string& op : other.ops_without_rule) add_once(bound.ops_without_rule, op);
}

}  // namespace metafx::detail
