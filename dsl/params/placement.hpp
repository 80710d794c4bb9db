// A whole tree of parameters on a mesh: each one's layout, and what that costs the devices.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "dsl/params/rule_layout.hpp"
#include "dsl/params/tree.hpp"

namespace meshard {

enum class Policy : std::uint8_t { Naive, Replicated, Rules, Stored };

// Parameters of one type under one rule share a TensorPlacement.
struct TensorPlacement {
  Type type;
  RuleLayout cut;
  const Rule* rule = nullptr;
  std::int64_t uses = 0;
  Shape shard_shape;  // the fullest device's, with its sections side by side; for other chunks, its largest
  std::int64_t bytes_per_device = 0;  // on the fullest
  double copies = 1;                  // of an element, on average
  bool is_large_replica = false;      // whole on each of several devices
};

struct PlacedTree {
  MeshPtr mesh;
  std::vector<TensorPlacement> placements;
  std::vector<std::size_t> placement_of;  // for each parameter
  std::int64_t elements = 0;
  std::int64_t bytes = 0;  // of one copy of everything
  int fullest_device = 0;
  std::int64_t most_bytes = 0;  // on one device
  std::int64_t least_bytes = 0;
  std::int64_t replicated_bytes = 0;   // of the parameters that every device holds whole
  std::vector<std::string> unmatched;  // names, which are replicated
  std::vector<const Rule*> unused;
  std::vector<std::string> unmapped_axes;  // logical axes that a list of axis rules lacks: they stay whole
  std::vector<std::string> absent_axes;    // that logical axes name and the mesh lacks

  [[nodiscard]] const TensorPlacement& of(std::size_t parameter) const {
    return placements[placement_of[parameter]];
  }
};

// The result points into `rules`.
PlacedTree place_tree(const std::vector<Parameter>& parameters, const MeshPtr& mesh, Policy policy,
                      const Rules& rules);

}  // namespace meshard
