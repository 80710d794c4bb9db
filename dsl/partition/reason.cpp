#include "dsl/partition/reason.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "dsl/ir/indexing_map.hpp"
#include "dsl/ops/gather_scatter.hpp"
#include "dsl/ops/placement.hpp"
#include "dsl/partition/short_names.hpp"
#include "dsl/sharding/axis_lists.hpp"
#include "dsl/sharding/notation/notation.hpp"
#include "dsl/transforms/rewriting.hpp"

namespace meshard {
namespace {

using ir::ValueId;
using PlacementRole = ops::Placement::Role;

std::string split_text(const Mesh& mesh, const Axes& axes) {
  return axes.empty() ? "whole" : "split over " + axes_text(mesh, axes);
}

bool is_take(const ir::Module& module, const ir::Operation& operation) {
  return ops::take_dim(*operation.op, ir::signature_of(module, operation)).has_value();
}

std::string why_reduce(const Partition& partition, ValueId base, const Layout& from) {
  if (!from.is_spec())
    return fmt::format("{} is in {} mode, and its value is needed", short_name(partition.names, base),
                       mode_name(from.mode()));
  const std::string axes = axes_text(*from.mesh, from.sharding.unreduced);
  if (const ir::Operation* producer = partition.module.producer(base)) {
    const ir::OpKind kind = producer->op->kind();
    if (kind == ir::OpKind::DotGeneral)
      return fmt::format("the contracted dimension is split over {}, so each device has a partial sum", axes);
    if (kind == ir::OpKind::Reduce)
      return fmt::format("the reduced dimension is split over {}, so each device has a partial result", axes);
    if (is_take(partition.module, *producer))
      return fmt::format("the table is split over {}, so each device finds only the rows that it holds",
                         axes);
    if (kind == ir::OpKind::Kernel)
      return fmt::format("the {} is split over {}, so each device has a partial result",
                         without_dialect(*producer->op), axes);
  }
  return fmt::format("{} holds partial values over {}, and its value is needed",
                     short_name(partition.names, base), axes);
}

std::string who_asks(const Partition& partition, const PartitionOp& op) {
  if (op.kind == PartitionOp::Kind::Output) {
    const ir::Output& output = partition.module.outputs[op.index];
    return fmt::format("output {} is {}", output.name, output.annotation ? "declared" : "propagated as");
  }
  if (op.kind == PartitionOp::Kind::Probe) return "its value is read as";
  const ir::Op& definition = *op.operation->op;
  if (op.kind == PartitionOp::Kind::Yield)
    return is_while(*op.operation) ? "the loop carries it as" : "the branches have it as";
  if (ops::has_role(definition, PlacementRole::ShardingConstraint)) return "the constraint asks for";
  if (ops::has_role(definition, PlacementRole::Reshard)) return "reshard asks for";
  return ops::has_role(definition, PlacementRole::ChangeMode) ? "change_mode asks for" : "it is kept as";
}

const Geometry& geometry_of(const Partition& partition, Use use, ValueId base) {
  const ViewPieces pieces = partition.ops.list[use.op].operands[use.operand].pieces;
  return partition.model[std::ranges::find(pieces, base, &ViewPiece::base)->geometry];
}

std::string why_place(const Partition& partition, Use use, ValueId base, const Layout& from) {
  const PartitionOp& op = partition.ops.list[use.op];
  const Layout& to = partition.model[op.layout];
  const Geometry& view = geometry_of(partition, use, base);
  std::string have = layout_text(from);
  std::string want = layout_text(to);
  // Two layouts that read alike differ in something that must then be said.
  if (have == want && !same_mesh(*from.mesh, *to.mesh)) {
    have += " on mesh " + from.mesh->name;
    want += " on mesh " + to.mesh->name;
  } else if ((have == want || partition.module.imported) && !view.identity && from.is_spec()) {
    have = layout_text(view_layout(view, from)) + " once transposed or broadcast";
  } else if (have == want) {
    want = "another " + want;
  }
  return fmt::format("{} is {}, but {} {}", short_name(partition.names, base), have, who_asks(partition, op),
                     want);
}

// How the other operand of a product is split along a factor, where that can be said.
std::string other_operand_text(const Partition& partition, Use use, int factor, const Axes& own) {
  const PartitionOp& op = partition.ops.list[use.op];
  const OpShardingRule& rule = op.rule->factors;
  const int other = 1 - use.operand;
  const Layout& layout = partition.model[partition.ops.values[op.operands[other].value].layout];
  if (!layout.is_spec()) return {};
  const Axes axes = project(rule, rule.tensors[other], layout.sharding).axes[factor];
  if (axes == own) return {};
  return fmt::format("that of {} {}", short_name(partition.names, op.operands[other].value),
                     axes.empty() ? "is not" : "over " + axes_text(*layout.mesh, axes));
}

std::string user_text(const ir::Module& module, const PartitionOp& op) {
  if (op.computes(ir::OpKind::DotGeneral)) return "the product";
  if (op.computes(ir::OpKind::Reshape)) return "the reshape";
  if (op.computes(ir::OpKind::Reduce)) return "the reduction";
  if (module.imported) return fmt::format("the {}", without_dialect(*op.operation->op));
  return is_take(module, *op.operation) ? "take" : "the elementwise op";
}

// Names the first dimension whose tiles are not at hand.
std::string why_compute(const Partition& partition, Use use, ValueId base, const Layout& from,
                        const Layout& to) {
  const PartitionOp& op = partition.ops.list[use.op];
  const std::string name = short_name(partition.names, base);
  const auto differing = std::ranges::mismatch(from.sharding.dims, to.sharding.dims, is_prefix).in1;
  const auto dim = static_cast<int>(differing - from.sharding.dims.begin());
  if (differing == from.sharding.dims.end())
    return fmt::format("{} is needed as {}", name, spec_text(*to.mesh, to.sharding));
  const std::string have = split_text(*from.mesh, *differing);
  const std::string want = split_text(*to.mesh, to.sharding.dims[dim]);
  const int along = dim_reading(geometry_of(partition, use, base).map, dim);
  const OpShardingRule& rule = op.rule->factors;
  const int factor = along < 0 ? -1 : rule.tensors[use.operand][along][0];
  if (op.computes(ir::OpKind::DotGeneral) && factor >= 0 && rule.kinds[factor] == FactorKind::Reduction) {
    const std::string other = other_operand_text(partition, use, factor, *differing);
    return fmt::format("the contracted dimension of {} is {}, {}", name, have,
                       other.empty() ? "but the product is cheaper with it " + want : other);
  }
  return fmt::format("dimension {} of {} is {}, but {} runs with it {}", dim, name, have,
                     user_text(partition.module, op), want);
}

}  // namespace

std::string transfer_reason(const Partition& partition, Use use, ValueId base, const Layout& from,
                            RequirementId wanted) {
  const PartitionOp& op = partition.ops.list[use.op];
  const bool computes = op.kind == PartitionOp::Kind::Compute;
  const LayoutRequirement& requirement = partition.model[wanted];
  const Layout& to = partition.model[requirement.layout];
  if (from.mode() != Mode::Replica && to.mode() == Mode::Replica) return why_reduce(partition, base, from);
  const std::string name = short_name(partition.names, base);
  if (!from.is_spec() && to.is_spec() && (computes || !requirement.plain()))
    return fmt::format("{} has an index map, on which this op cannot work, so it goes to {}", name,
                       spec_text(*to.mesh, to.sharding));
  if (op.computes(ir::OpKind::Kernel) && !to.is_spec())
    return fmt::format("the windows of {} reach past each device's part of {}",
                       user_text(partition.module, op), name);
  if (!requirement.plain())
    return fmt::format("{} is read sliced or shifted, so devices fetch the part of it that they lack", name);
  if (!computes) return why_place(partition, use, base, from);
  if (!to.is_spec()) return fmt::format("the op works on another index map than that of {}", name);
  if (!same_mesh(*from.mesh, *to.mesh))
    return fmt::format("{} is on mesh {}, but the op runs on mesh {}", name, from.mesh->name, to.mesh->name);
  return why_compute(partition, use, base, from, to);
}

}  // namespace meshard
