// Batching, which is jax.vmap.
#pragma once

#include "dsl/transforms/jax/regions.hpp"

namespace meshard::jax {

struct BatchAxis {
  std::int64_t size = 0;
  // spmd_axis_name: the mesh axes that split it where a sharding is written. With none it is unconstrained.
  Axes spmd_axes;
  bool is_differentiated = false;  // a derivative is being taken of the batched ops
};

// Adds `ops` to the builder's list, each for all examples at once. `batched` maps a value of one example to
// that of all, which has the examples along its first dimension. It gains every result that differs between
// examples, and that takes over the name. The other results keep their ids.
void vmap(ir::Builder& builder, const Ops& ops, const BatchAxis& axis, ValueMap& batched);

}  // namespace meshard::jax
