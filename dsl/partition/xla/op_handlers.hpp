// What XLA's partitioner does with each op, given the tilings of its operands and results.
#pragma once

#include <optional>
#include <vector>

#include "dsl/ops/sliding_window.hpp"
#include "dsl/partition/xla/graph.hpp"

namespace meshard::xla {

using TiledValues = std::vector<TiledValue>;

struct OpSite {
  const ir::Module& module;
  const ir::Operation& operation;
  TiledValues operands;
  std::vector<TiledType> results;
};

// For an op without regions. The results are in any tilings, from which the caller reshards them. Nothing for
// an op that XLA has no handler for.
std::optional<TiledValues> partition_op(Graph& graph, const OpSite& site);

// Each device runs the op on the shards that it has.
TiledValues compute_locally(Graph& graph, const OpSite& site);
// XLA's default: each device runs it on whole arrays.
TiledValues compute_on_replicas(Graph& graph, OpSite site);

// The op on windows of `x`. Those of a pad or a slice have size 1, and their padding may be negative.
TiledValue compute_on_windows(Graph& graph, const ir::Op& op, const TiledValue& x, const ops::Window& window,
                              const TiledType& result);

}  // namespace meshard::xla
