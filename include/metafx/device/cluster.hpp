#pragma once

#include <cmath>
#include <metafx/device/device_model.hpp>
#include <metafx/support/text.hpp>

namespace metafx {

/// How one GPU reaches others.
struct Link {
  /// The bytes a second that it sends in a long collective.
  double bandwidth = 0;
  /// The seconds that each hop adds.
  double latency = 0;

  friend constexpr bool operator==(const Link&, const Link&) = default;
};

/// Nodes of equal GPUs. Ranks fill one node before the next.
struct Cluster {
  Int gpus_per_node = 8;
  /// How a GPU reaches the others of its node.
  Link within_node{};
  /// Each GPU's share of the network.
  Link between_nodes{};
  /// What any collective takes.
  double launch_seconds = 0;
  /// A message goes in chunks, and filling that pipeline adds `sqrt(ramp_seconds * time on the wire)`.
  double ramp_seconds = 0;
  /// How much quicker an all-reduce of more than four GPUs is than its ring, where the switch adds up.
  double switch_speedup = 1;

  friend constexpr bool operator==(const Cluster&, const Cluster&) = default;
};

namespace detail {

// A network card of so many gigabits a second. The share that NCCL reaches and the latency are estimates.
constexpr Link network_link(double gigabits) { return {0.9 * gigabits * 1e9 / 8, 5e-6}; }

// NVIDIA's DGX systems. bench/fit_links.cpp fits all but their networks.
inline constexpr Cluster a100_cluster{8, {222e9, 0.83e-6}, network_link(200), 8.58e-6, 28.4e-6, 1.07};
inline constexpr Cluster h100_cluster{8, {344e9, 0.79e-6}, network_link(400), 4.66e-6, 10.2e-6, 1.29};

constexpr Cluster with_links(Cluster cluster, double bandwidth, Link between_nodes) {
  cluster.within_node.bandwidth = bandwidth;
  cluster.between_nodes = between_nodes;
  return cluster;
}

inline void check_cluster(const Cluster& cluster) {
  require<Error>(cluster.gpus_per_node >= 1, "a node cannot have ", cluster.gpus_per_node, " GPUs");
  for (const double rate : {cluster.within_node.bandwidth, cluster.between_nodes.bandwidth, cluster.switch_speedup})
    require<Error>(std::isfinite(rate) && rate > 0, "a link of a cluster cannot have the rate ", rate);
  for (const double seconds :
       {cluster.within_node.latency, cluster.between_nodes.latency, cluster.launch_seconds, cluster.ramp_seconds})
    require<Error>(std::isfinite(seconds) && seconds >= 0, "a link of a cluster cannot take ", seconds, " seconds");
}

}  // namespace detail

/// The nodes in which `device` is most often found: eight GPUs on NVLink as in a DGX system, or else on PCIe.
inline Cluster usual_cluster(const AnyDevice& device) {
  using namespace detail;
  if (device.kind == Device::CPU) return {8, {1e9, 50e-6}, network_link(10.0 / 8), 100e-6, 0, 1};
  const bool may_have_nvlink = lower_case(device.name).find("pcie") == std::string::npos;
  switch (may_have_nvlink ? device.compute_capability : 0) {
    case 70: return with_links(a100_cluster, a100_cluster.within_node.bandwidth / 2, network_link(50));
    case 80: return a100_cluster;
    case 90: return h100_cluster;
    case 100: return with_links(h100_cluster, h100_cluster.within_node.bandwidth * 2, network_link(400));
    default: return {8, {device.compute_capability < 80 ? 6e9 : 12e9, 2e-6}, network_link(100.0 / 8), 10e-6, 30e-6, 1};
  }
}

}  // namespace metafx
