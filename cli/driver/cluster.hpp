// --topology and --hardware, as the commands that take them read them.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cli/command.hpp"
#include "dsl/cost/topology.hpp"

namespace meshard {

Option topology_option();
Option hardware_option();

// From either option.
std::optional<Topology> topology_given(const Arguments& arguments);

// A topology with some meshes placed on it.
struct Cluster {
  Topology topology;
  std::vector<int> hosts;  // by device id
};
std::optional<Cluster> cluster_of(const Arguments& arguments, std::span<const MeshPtr> meshes);

}  // namespace meshard
