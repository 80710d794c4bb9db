// GSPMD's annotations, which JAX writes without Shardy, in Shardy's terms.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "dsl/frontend/stablehlo/attributes.hpp"
#include "dsl/frontend/stablehlo/shardings.hpp"
#include "dsl/ir/module.hpp"

namespace meshard::stablehlo {

// The mesh of fewest axes for all the text's mhlo.sharding attributes. Without any, it has one device.
MeshPtr recover_mesh(std::string_view document, std::int64_t partitions);

struct AnnotatedOp {
  const ir::Op* op = nullptr;
  std::vector<ir::AnnotationPtr> annotations;  // empty, or one for each result
};

// For the custom calls Sharding, SPMDFullToShardShape and SPMDShardToFullShape; for any other, no op.
AnnotatedOp read_gspmd_call(Attributes& attributes, const ir::Signature& types, Shardings& shardings,
                            ir::Context& context);

// Whether the op is one of the last two, or a Sharding with manual axes: `raise_manual_computations` must
// then remove or replace it.
bool is_manual_boundary(const ir::Op& op);

// Makes a ManualComputation of each call that stands between such ops, as JAX lowers shard_map.
void raise_manual_computations(ir::Module& module, ir::Region& region);

}  // namespace meshard::stablehlo
