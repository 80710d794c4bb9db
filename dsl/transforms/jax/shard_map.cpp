#include "dsl/transforms/jax/shard_map.hpp"

#include "dsl/ops/constant.hpp"
#include "dsl/ops/control_flow.hpp"
#include "dsl/ops/dynamic_slice.hpp"
#include "dsl/ops/elementwise.hpp"
#include "dsl/ops/shape.hpp"
#include "dsl/transforms/jax/primitives.hpp"

namespace meshard::jax {
namespace {

void copy_constant(ir::Builder& builder, ir::ValueId value, ValueMap& copies) {
  if (copies.contains(value)) return;
  const ir::OpId id = builder.module.values[value].op;
  for (const ir::ValueId operand : ir::Values(builder.module.operations[id].operands))
    copy_constant(builder, operand, copies);
  clone(builder, id, copies);
}

void close_over_free_values(ir::Builder& builder, ShardMap& map) {
  ValueMap inside;
  Ops ops = collect(builder, [&] {
    for (const ir::ValueId value : free_values(builder.module, map.body)) {
      if (is_cheap_constant(builder.module, value)) {
        copy_constant(builder, value, inside);
      } else {
        inside[value] =
            map.add_operand(builder, value, map.sharding(std::vector<Axes>(builder.type(value).rank())));
      }
    }
  });
  replace_uses(builder.module, map.body, inside);
  map.body.ops.insert(map.body.ops.begin(), ops.begin(), ops.end());
}

ir::ValueId position_of(ir::Builder& builder, ir::ValueId device) {
  auto positions = std::make_shared<std::vector<Scalar>>();
  for (const int p : positions_by_device(*builder.mesh)) positions->push_back({static_cast<double>(p), p});
  const ir::ValueId table =
      ops::constant(builder, {.kind = Initializer::Kind::Literal, .elements = positions},
                    {DType::S32, {std::ssize(*positions)}});
  const ir::Op* look_up = ops::dynamic_slice_op(*builder.module.context, {1});
  return ops::reshape(builder, builder.add(look_up, {table, device}, {DType::S32, {1}}), {});
}

}  // namespace

AxisSet ShardMap::axes() const { return axis_set(ops::ManualComputation({}, {}, axis_names).axes_on(*mesh)); }

ir::AnnotationPtr ShardMap::sharding(std::vector<Axes> dims) const {
  const std::uint64_t open =
      axis_names.size() < mesh->axes.size() ? (std::uint64_t{1} << dims.size()) - 1 : 0;
  return std::make_shared<const ir::Annotation>(ir::Annotation{{mesh, {std::move(dims)}}, open});
}

ir::ValueId ShardMap::add_operand(ir::Builder& builder, ir::ValueId operand, ir::AnnotationPtr sharding) {
  const Type& whole = builder.type(operand);
  const ir::ValueId part =
      value_like(builder, operand, {whole.dtype, shard_shape(sharding->layout.sharding, whole.shape)});
  builder.module.values[part].varying |= axes_of(*sharding);
  builder.module.values[part].mesh = mesh;
  operands.push_back(operand);
  in_shardings.push_back(std::move(sharding));
  return body.arguments.emplace_back(part);
}

void ShardMap::add_result(ir::ValueId local, ir::AnnotationPtr sharding) {
  body.results.push_back(local);
  out_shardings.push_back(std::move(sharding));
}

ShardMap shard_map_of(const ir::Operation& operation) {
  const auto& op = *as<ops::ManualComputation>(operation);
  return {op.out_shardings[0]->layout.mesh,
          op.manual_axes,
          operation.operands,
          op.in_shardings,
          op.out_shardings,
          operation.regions[0],
          operation.results};
}

ir::Values add_shard_map(ir::Builder& builder, ShardMap map) {
  if (map.body.results.empty()) return {};
  builder.mesh = map.mesh;
  close_over_free_values(builder, map);
  for (std::size_t i = map.results.size(); i < map.body.results.size(); ++i) {
    Type type = builder.type(map.body.results[i]);
    for (int d = 0; d < type.rank(); ++d)
      type.shape[d] *= tile_count(map.out_shardings[i]->layout.sharding.dims[d]);
    map.results.push_back(value_like(builder, map.body.results[i], type));
    builder.module.values[map.results.back()].varying &= ~map.axes();
  }
  const ir::Op* op = builder.module.context->keep(std::make_unique<ops::ManualComputation>(
      std::move(map.in_shardings), std::move(map.out_shardings), std::move(map.axis_names)));
  add_existing(builder, {op, std::move(map.operands), map.results, {std::move(map.body)}});
  return map.results;
}

AxisSet axes_of(const ir::Annotation& sharding) {
  return axis_set(used_axes(canonical(sharding.layout.sharding)));
}

std::vector<Shape> replica_groups(const Mesh& mesh, const Axes& axes) {
  const std::vector<int> index = coordinates(mesh, axes);
  const std::vector<int> group = coordinates(mesh, other_axes(mesh, axes));
  std::vector<Shape> groups(mesh.size() / tile_count(axes), Shape(tile_count(axes)));
  for (int p = 0; p < std::ssize(index); ++p) groups[group[p]][index[p]] = mesh.device_at(p);
  return groups;
}

ir::ValueId pvary(ir::Builder& builder, ir::ValueId x, AxisSet axes) {
  if ((axes & ~builder.module.values[x].varying) == 0) return x;
  // Before a broadcast, so that the backward pass sums the smaller array over the devices.
  if (const auto* broadcast = builder.module.made_by<ops::Broadcast>(x)) {
    const ir::ValueId source = pvary(builder, builder.module.producer(x)->operands[0], axes);
    return builder.add(broadcast, {source}, builder.type(x));
  }
  const ir::ValueId result = builder.add(builder.op<Pvary>(), {x}, builder.type(x));
  builder.module.values[result].varying |= axes;
  return result;
}

ir::ValueId all_reduce(ir::Builder& builder, ir::ValueId x, AxisSet axes, Mode reduce_kind) {
  if (axes == 0) return x;
  const auto* op = builder.op<ops::Collective>(
      ops::Collective::Role::AllReduce,
      ops::CollectiveAttributes{.groups = replica_groups(*builder.mesh, axes_in(*builder.mesh, axes)),
                                .reduce_kind = reduce_kind});
  const ir::ValueId result = builder.add(op, {x}, builder.type(x));
  builder.module.values[result].varying &= ~axes;
  return result;
}

ir::ValueId axis_index(ir::Builder& builder, const Axis& axis) {
  const Mesh& mesh = *builder.mesh;
  ir::ValueId index =
      ops::convert(builder, builder.add(builder.op<ops::PartitionId>(), {}, {DType::U32, {}}), DType::S32);
  if (!mesh.devices.empty()) index = position_of(builder, index);
  index = ops::elementwise(builder, ScalarOp::Divide, {index, integer(builder, stride_of(mesh, axis))});
  index = ops::elementwise(builder, ScalarOp::TruncatedRemainder, {index, integer(builder, axis.size)});
  builder.module.values[index].varying = axis_set({axis});
  return index;
}

}  // namespace meshard::jax
