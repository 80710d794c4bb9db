// The two ways in which a module reaches Shardy.
#pragma once

#include <vector>

#include "dsl/propagation/sharding_table.hpp"

namespace meshard::propagation {

// What propagation found, before inputs and outputs are made to divide evenly.
struct Propagated {
  IdVector<ir::ValueId, ShardingId> values;
  std::vector<ShardingId> outputs;
  // Further values that must divide evenly: those at the ends of calls and manual regions.
  ir::Values divisible;
};

// StableHLO as it stands, through Shardy's own pipeline.
Propagated propagate_imported(const ir::Module& module, ShardingTable& shardings);

// A program in meshard's language, as if JAX had lowered it and XLA had handed it to Shardy. It has no
// regions.
Propagated propagate_traced(const ir::Module& module, ShardingTable& shardings);

}  // namespace meshard::propagation
