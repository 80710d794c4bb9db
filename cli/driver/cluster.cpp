#include "cli/driver/cluster.hpp"

#include "dsl/cost/hardware.hpp"

namespace meshard {

Option topology_option() {
  return {"--topology", "FILE", "Place the devices on the hosts of this cluster (YAML)"};
}

Option hardware_option() {
  return {"--hardware", "NAME",
          "Place the devices on these chips, such as h100 or tpu-v5p; see 'meshard hardware'"};
}

std::optional<Topology> topology_given(const Arguments& arguments) {
  if (arguments.has("--topology") && arguments.has("--hardware"))
    bad_input("--topology and --hardware both describe the cluster", "give one of them");
  if (arguments.has("--hardware")) return read_topology(hardware_named(arguments.text("--hardware")));
  if (arguments.has("--topology")) return read_topology(arguments.text("--topology"));
  return std::nullopt;
}

std::optional<Cluster> cluster_of(const Arguments& arguments, std::span<const MeshPtr> meshes) {
  const std::optional<Topology> topology = topology_given(arguments);
  if (!topology) return std::nullopt;
  Cluster cluster{.topology = sized_for(*topology, meshes)};
  cluster.hosts = hosts_of(cluster.topology, meshes);
  return cluster;
}

}  // namespace meshard
