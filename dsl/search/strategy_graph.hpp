// A program as a search sees it, whatever the mesh: nodes that each choose a strategy, and edges that cost a
// reshard where two choices disagree.
//
// Elementwise ops and reductions follow the node of an operand, and views are part of the edges, so a scanned
// training step has a few hundred nodes.
#pragma once

#include <cstdint>
#include <vector>

#include "dsl/cost/topology.hpp"
#include "dsl/search/kept_shardings.hpp"
#include "dsl/search/packed_strategy.hpp"

namespace meshard::search {

// By node, its strategy.
using Assignment = std::vector<AxisCodes>;

// An array whose sharding follows from a node's strategy.
struct NodeTensor {
  int node = -1;
  CodeTable dims = 0;  // by factor of the node

  [[nodiscard]] AxisCodes sharding(const Assignment& assignment) const {
    return translated(dims, assignment[node]);
  }
  auto operator<=>(const NodeTensor&) const = default;
};

struct NodeFactor {
  std::int64_t size = 1;  // 1 where it cannot be split
  bool may_be_uneven = false;
  // In a dimension that a reshape makes of several factors: the code of the one before, which has to be split
  // completely first.
  int major = 0;

  auto operator<=>(const NodeFactor&) const = default;
};

// Time on one device, which the axes divide that split any of `factors`.
struct DividedTime {
  CodeTable factors = 0;
  double seconds = 0;
};

struct StrategyNode {
  enum class Kind : std::uint8_t {
    Op,
    Product,
    Input,
    Copy,  // the layout in which several readers share a value
  };

  Kind kind = Kind::Op;
  std::vector<NodeFactor> factors;
  ForbiddenCodes forbidden{};
  std::vector<DividedTime> passes;  // over elements
  // A product takes the longer of its arithmetic and of reading and writing its arrays.
  DividedTime product;
  std::vector<DividedTime> product_arrays;
  int region = 0;           // the loop that it is in
  int batch_dims = 0;       // of a product: a bit for the code of each factor that all its arrays have
  NodeTensor first_reader;  // of a copy
  // Equal for the nodes that repeated layers make.
  std::uint64_t fingerprint = 0;
};

// A dimension along which a view moves elements, as a slice, a pad or a halo does.
struct ShiftedDim {
  int dim = 0;          // a code
  double distance = 0;  // as a share of the dimension
  double coverage = 1;  // the share of the dimension that is read

  bool operator==(const ShiftedDim&) const = default;
};

struct ReshardEdge {
  NodeTensor from, to;  // both by the dimensions of the array that is read
  double bytes = 0;     // of all that is read, once
  double times = 1;
  int region = 0;
  // No product of its region comes before it, or none after it, so the transfer can run beside them.
  bool overlaps = false;
  bool reduces = false;  // from where a value is made partial to where it is held
  std::vector<ShiftedDim> shifts;
};

// Both count in the steps of the unsharded plan.
struct LiveBuffer {
  NodeTensor tensor;
  double bytes = 0;
  int first = 0, last = 0;
};
// What an edge holds if it moves anything: its result, or the partial values that it reduces.
struct LiveCopy {
  int edge = 0;
  int first = 0, last = 0;
};

struct StrategyGraph {
  std::vector<StrategyNode> nodes;  // in running order
  std::vector<ReshardEdge> edges;   // ascending by their pair of nodes
  std::vector<LiveBuffer> buffers;
  std::vector<LiveCopy> copies;
  double work_seconds = 0;  // of all ops on one device, without the copies that a layout may save
  int steps = 0;
  int regions = 1;  // the program's top level, and each loop

  IdVector<ir::ValueId, NodeTensor> values;  // with no node where the layout makes no difference
  IdVector<ir::ValueId, double> volumes;     // the bytes that are made of it in all; 0 for a view
  IdVector<ir::ValueId, NodeTensor> work;    // by the factors of the op that computes it, if one does
  std::vector<NodeTensor> inputs, outputs;
  std::vector<int> carried;  // as carried_inputs gives them
};

StrategyGraph build_strategy_graph(const OpenProgram& program, const Topology& topology);

// Node i becomes node numbers[i]. Nodes that get one number add up their times, and so do equal edges.
void renumber_nodes(StrategyGraph& graph, const std::vector<int>& numbers);

// Ties the nodes of repeated layers to one strategy, if there are more than `most_nodes`.
void fold_layers(StrategyGraph& graph, int most_nodes);

}  // namespace meshard::search
