#include "dsl/transforms/sharded_builder.hpp"

#include <bit>

#include "dsl/ops/placement.hpp"
#include "dsl/ops/shape.hpp"

namespace meshard {
namespace {

// Where the leading dimensions for `axes` are among those for `all`.
ir::Dims leading_dims(const Mesh& mesh, AxisSet axes, AxisSet all) {
  ir::Dims dims;
  for (const Axis& axis : axes_in(mesh, axes))
    dims.push_back(std::popcount(all & ((AxisSet{1} << axis.index) - 1)));
  return dims;
}

}  // namespace

Sharding ShardedBuilder::sharding(ir::ValueId value) const {
  const Layout* layout = module.values[value].layout.get();
  if (layout != nullptr && layout->is_spec() && same_mesh(*layout->mesh, *mesh)) return layout->sharding;
  return {.dims = std::vector<Axes>(type(value).shape.size())};
}

Sharding ShardedBuilder::stacked_sharding(AxisSet axes, Sharding local) const {
  auto next = local.dims.begin();
  for (const Axis& axis : axes_in(*mesh, axes)) next = local.dims.insert(next, {axis}) + 1;
  return local;
}

Shape ShardedBuilder::stacked_shape(AxisSet axes, const Shape& local) const {
  Shape shape;
  for (const Axis& axis : axes_in(*mesh, axes)) shape.push_back(axis.size);
  shape.insert(shape.end(), local.begin(), local.end());
  return shape;
}

Shape ShardedBuilder::local_shape(Stacked x) const {
  const Shape& shape = type(x.value).shape;
  return {shape.begin() + std::popcount(x.axes), shape.end()};
}

ir::ValueId ShardedBuilder::lay_out(ir::ValueId value, const Sharding& sharding) {
  if (module.values[value].layout) return value;
  std::shared_ptr<const Layout>& layout = layouts_[sharding];
  if (!layout) layout = std::make_shared<const Layout>(Layout{.mesh = mesh, .sharding = canonical(sharding)});
  module.values[value].layout = layout;
  return value;
}

ir::ValueId ShardedBuilder::inherit(ir::ValueId value, std::size_t operand) {
  if (module.values[value].layout) return value;
  const ir::Operation& operation = *module.producer(value);
  const OpShardingRule rule = *operation.op->sharding_rule(signature_of(module, operation));
  Sharding inherited = sharding(operation.operands[operand]);
  Projection projection = project(rule, rule.tensors[operand], inherited);
  projection.overflow.clear();
  inherited.dims = unproject(rule, rule.tensors.back(), projection);
  return lay_out(value, inherited);
}

ir::ValueId ShardedBuilder::reshard(ir::ValueId x, const Sharding& sharding) {
  return lay_out(
      ops::place(*this, ops::Placement::Role::Reshard, x, {.mesh = mesh, .sharding = canonical(sharding)}),
      sharding);
}

ir::ValueId ShardedBuilder::reshape(ir::ValueId x, const Shape& shape) {
  return inherit(ops::reshape(*this, x, shape));
}

ir::ValueId ShardedBuilder::transpose(ir::ValueId x, ir::Dims order) {
  return inherit(ops::transpose(*this, x, std::move(order)));
}

ir::ValueId ShardedBuilder::reshape_dims(ir::ValueId x, int first, int last, const Shape& extents) {
  Shape shape = type(x).shape;
  shape.insert(shape.erase(shape.begin() + first, shape.begin() + last), extents.begin(), extents.end());
  return reshape(x, shape);
}

Stacked ShardedBuilder::widen(Stacked x, AxisSet axes) {
  axes |= x.axes;
  if (axes == x.axes) return x;
  const Shape shape = local_shape(x);
  ir::Dims dims = leading_dims(*mesh, x.axes, axes);
  for (int d = 0; d < std::ssize(shape); ++d) dims.push_back(std::popcount(axes) + d);
  Sharding local = sharding(x.value);
  local.dims.erase(local.dims.begin(), local.dims.begin() + std::popcount(x.axes));
  const ir::ValueId wide = ops::broadcast(*this, x.value, stacked_shape(axes, shape), std::move(dims));
  return {lay_out(wide, stacked_sharding(axes, std::move(local))), axes};
}

ir::ValueId ShardedBuilder::spread(Stacked scalar, AxisSet axes, const Shape& shape, const Sharding& local) {
  return lay_out(
      ops::broadcast(*this, scalar.value, stacked_shape(axes, shape), leading_dims(*mesh, scalar.axes, axes)),
      stacked_sharding(axes, {.dims = local.dims}));
}

}  // namespace meshard
