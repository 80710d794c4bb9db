// A model of how XLA's SPMD partitioner reshards, as of JAX 0.10.
//
// XLA recognises a few patterns in the two lists of tile counts, and mends the order of devices with a
// collective-permute. Where none fits it replicates the array and slices it again, with a warning.
//
// This estimates from axes alone, so that the search for a fix can try thousands of reshards on any mesh.
// dsl/partition/xla/reshard.hpp follows the same patterns exactly, on tile assignments.
#pragma once

#include <cstdint>

#include "dsl/sharding/sharding.hpp"

namespace meshard {

struct XlaReshard {
  std::int64_t bytes_moved = 0;  // an estimate, summed over the mesh
  bool falls_back = false;
};

// For shardings with nothing unreduced.
XlaReshard model_xla_reshard(const Type& type, const Mesh& mesh, const Sharding& from, const Sharding& to);

}  // namespace meshard
