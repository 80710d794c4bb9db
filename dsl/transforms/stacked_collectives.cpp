#include "dsl/transforms/stacked_collectives.hpp"

#include <bit>

#include "dsl/ops/constant.hpp"
#include "dsl/ops/reduce.hpp"
#include "dsl/ops/shape.hpp"
#include "dsl/support/limits.hpp"

namespace meshard {
namespace {

using ir::Dims;
using ir::ValueId;

// As a key for sorting, a dimension that stands for a mesh axis has that axis's index. Others come after.
constexpr int kFirstOtherKey = limits::kMeshAxes;

Dims dims_between(int first, int last) {
  Dims dims;
  for (int d = first; d < last; ++d) dims.push_back(d);
  return dims;
}

// Moves the dimensions from `first` up to `last` so that they start at `to`.
ValueId move_dims(ShardedBuilder& builder, ValueId x, int first, int last, int to) {
  Dims order = ir::all_dims(builder.type(x).rank());
  order.erase(order.begin() + first, order.begin() + last);
  const Dims moved = dims_between(first, last);
  order.insert(order.begin() + to, moved.begin(), moved.end());
  return builder.transpose(x, std::move(order));
}

// Index i of `dim` gets index sources[i], or zeros.
ValueId take_along(ShardedBuilder& builder, ValueId x, int dim, const std::vector<int>& sources) {
  const Sharding sharding = builder.sharding(x);
  const auto count = std::ssize(sources);
  bool rotates = true;
  for (int i = 0; i < count; ++i)
    rotates = rotates && sources[0] != kNoSource && sources[i] == (sources[0] + i) % count;
  if (rotates && sources[0] == 0) return x;
  if (rotates)
    return builder.lay_out(builder.add(builder.op<ops::Roll>(dim, count - sources[0]), {x}, builder.type(x)),
                           sharding);

  Sharding of_part = sharding;
  of_part.dims[dim].clear();
  ir::Values parts;
  for (int begin = 0, end = 0; begin < count; begin = end) {
    const int first = sources[begin];
    const bool repeats = first == kNoSource || (begin + 1 < count && sources[begin + 1] == first);
    while (end < count && sources[end] == (repeats ? first : first + end - begin)) ++end;
    Type type = builder.type(x);
    Box box = whole_box(type.shape);
    type.shape[dim] = end - begin;
    if (first == kNoSource) {
      parts.push_back(builder.lay_out(ops::fill(builder, {}, type), {.dims = of_part.dims}));
      continue;
    }
    box[dim] = {first, first + (repeats ? 1 : end - begin), 1};
    const ValueId part = builder.lay_out(ops::slice(builder, x, box), of_part);
    parts.push_back(
        builder.lay_out(ops::broadcast(builder, part, type.shape, ir::all_dims(type.rank())), of_part));
  }
  return builder.lay_out(ops::concatenate(builder, parts, dim), sharding);
}

// An array whose dimensions from `first` up to `last` count the members of a group. Those before tell the
// groups apart, and those after are one device's.
struct Grouped {
  ValueId value;
  int first = 0;
  int last = 0;
};

// An all-reduce or an all-gather drops the members' dimensions; the others keep them.
ValueId within_groups(ShardedBuilder& builder, const ops::Collective& op, Grouped x, const Sharding& local) {
  using enum ops::Collective::Role;
  const Shape& shape = builder.type(x.value).shape;
  const Shape members(shape.begin() + x.first, shape.begin() + x.last);
  const int rank = x.last - x.first;
  const std::vector<Axes> dims = builder.sharding(x.value).dims;
  Sharding target = local;
  target.dims.insert(target.dims.begin(), dims.begin(), dims.begin() + x.first);

  const auto split_among_members = [&](ValueId value, int dim) {
    Shape extents = members;
    extents.push_back(builder.type(value).shape[dim] / element_count(members));
    return builder.reshape_dims(value, dim, dim + 1, extents);
  };
  const auto join_members = [&](ValueId value, int dim) {
    return builder.reshape_dims(value, dim, dim + rank + 1,
                                {element_count(members) * builder.type(value).shape[dim + rank]});
  };
  const int split = x.first + op.given.split_dim;
  const int concat = x.first + op.given.concat_dim;

  if (op.role == AllGather)
    return builder.reshard(join_members(move_dims(builder, x.value, x.first, x.last, concat), concat),
                           target);
  if (op.role == AllToAll) {
    // The receivers' dimensions go in front of the senders', which then go to their place.
    ValueId value = move_dims(builder, split_among_members(x.value, split + rank), split + rank,
                              split + 2 * rank, x.first);
    value = move_dims(builder, value, x.last, x.last + rank, concat + rank);
    target.dims.insert(target.dims.begin() + x.first, dims.begin() + x.first, dims.begin() + x.last);
    target.dims.insert(target.dims.begin() + concat + rank, rank, Axes());
    return join_members(builder.reshard(value, target), concat + rank);
  }
  if (op.role == ReduceScatter) {
    for (int d = x.last; d-- > x.first;)
      target.dims[split].insert(target.dims[split].begin(), dims[d].begin(), dims[d].end());
  }
  const ValueId reduced = builder.lay_out(
      ops::reduce(builder, x.value, op.given.reduce_kind, dims_between(x.first, x.last)), target);
  const ValueId placed = builder.reshard(reduced, target);
  return op.role == AllReduce
             ? placed
             : move_dims(builder, split_among_members(placed, split), split, split + rank, x.first);
}

// For groups that are no mesh axes: puts the devices in the groups' order first, and back afterwards.
ValueId within_listed_groups(ShardedBuilder& builder, const ops::Collective& op, const DeviceGroups& groups,
                             ValueId x, int dim, const Sharding& local) {
  const auto count = std::ssize(groups.indices);
  const ValueId sorted = builder.reshape_dims(take_along(builder, x, dim, groups.indices), dim, dim + 1,
                                              {count / groups.group_size, groups.group_size});
  ValueId result = within_groups(builder, op, {sorted, dim + 1, dim + 2}, local);
  if (builder.type(result).rank() < builder.type(sorted).rank()) {
    Shape shape = builder.type(result).shape;
    Sharding sharding = builder.sharding(result);
    shape.insert(shape.begin() + dim + 1, groups.group_size);
    sharding.dims.insert(sharding.dims.begin() + dim + 1, builder.sharding(sorted).dims[dim + 1]);
    Dims dims = ir::all_dims(static_cast<int>(shape.size()));
    dims.erase(dims.begin() + dim + 1);
    result = builder.lay_out(ops::broadcast(builder, result, shape, std::move(dims)), sharding);
  }
  return take_along(builder, builder.reshape_dims(result, dim, dim + 2, {count}), dim,
                    ops::inverse_order(groups.indices));
}

// An array with the dimensions of a manual computation's operand, each split into its manual axes and the
// rest.
struct SplitDims {
  std::vector<int> keys;
  Shape shape;
  AxisSet axes = 0;  // all that have a dimension
};

// `local` is a device's shape inside, and `outer` the axes that are stacked outside.
SplitDims split_dims(const Mesh& mesh, AxisSet outer, const Sharding& sharding, AxisSet manual,
                     const Shape& local) {
  SplitDims split;
  const auto add_axis = [&](const Axis& axis) {
    split.keys.push_back(axis.index);
    split.shape.push_back(axis.size);
    split.axes |= axis_set({axis});
  };
  for (const Axis& axis : axes_in(mesh, outer)) add_axis(axis);
  for (int d = 0; d < std::ssize(local); ++d) {
    for (const Axis& axis : sharding.dims[d]) {
      if ((axis_set({axis}) & manual) != 0) add_axis(axis);
    }
    split.keys.push_back(kFirstOtherKey + d);
    split.shape.push_back(local[d]);
  }
  return split;
}

std::int64_t manual_tiles(const Mesh& mesh, const Axes& axes, AxisSet manual) {
  return tile_count(axes_in(mesh, axis_set(axes) & manual));
}

int leading_dim(Stacked x, const Axis& axis) { return std::popcount(x.axes & (axis_set({axis}) - 1)); }

}  // namespace

Stacked apply_collective(ShardedBuilder& builder, const ops::Collective& op, const DeviceGroups& groups,
                         Stacked x, const Sharding& local) {
  using enum ops::Collective::Role;
  const AxisSet along = axis_set(groups.axes);
  x = builder.widen(x, along);
  const int first = std::popcount(x.axes & ~along);
  const int last = std::popcount(x.axes);
  Dims order;
  for (const Axis& axis : axes_in(*builder.mesh, x.axes & ~along)) order.push_back(leading_dim(x, axis));
  Shape extents;
  for (const Axis& axis : groups.axes) {
    order.push_back(leading_dim(x, axis));
    extents.push_back(axis.size);
  }
  for (int d = last; d < builder.type(x.value).rank(); ++d) order.push_back(d);
  ValueId value = builder.transpose(x.value, order);

  if (groups.regular) {
    value = within_groups(builder, op, {value, first, last}, local);
    if (op.role == AllReduce || op.role == AllGather) return {value, x.axes & ~along};
    return {builder.transpose(value, ops::inverse_order(order)), x.axes};
  }
  value = builder.reshape_dims(value, first, last, {element_count(extents)});
  Sharding target = builder.stacked_sharding(x.axes & ~along, local);
  target.dims.insert(target.dims.begin() + first, groups.axes);
  value = op.role == Permute || op.role == Broadcast
              ? take_along(builder, value, first, groups.indices)
              : within_listed_groups(builder, op, groups, value, first, local);
  value = builder.reshape_dims(builder.reshard(value, target), first, first + 1, extents);
  return {builder.transpose(value, ops::inverse_order(order)), x.axes};
}

Stacked to_shards(ShardedBuilder& builder, Stacked x, const Sharding& sharding, AxisSet manual) {
  const Mesh& mesh = *builder.mesh;
  const AxisSet unreduced = axis_set(sharding.unreduced) & manual;
  Sharding wanted = builder.stacked_sharding(x.axes, sharding);
  std::erase_if(wanted.unreduced, [&](const Axis& axis) { return (axis_set({axis}) & manual) != 0; });
  if (unreduced != 0 && sharding.mode != Mode::Sum) bad_input("an operand may be unreduced only as a sum");
  const ValueId placed =
      builder.sharding(x.value) == canonical(wanted) ? x.value : builder.reshard(x.value, wanted);

  Shape local = builder.local_shape(x);
  for (std::size_t d = 0; d < local.size(); ++d) local[d] /= manual_tiles(mesh, sharding.dims[d], manual);
  const SplitDims split = split_dims(mesh, x.axes, sharding, manual, local);
  const Stacked shards{
      builder.transpose(builder.reshape(placed, split.shape), ops::ascending_order(split.keys)), split.axes};
  if (unreduced == 0) return shards;

  // Any terms with the right sum will do for an unreduced operand: the first device gets the sum, the others
  // zeros.
  Stacked terms = builder.widen(shards, unreduced);
  for (const Axis& axis : axes_in(mesh, unreduced)) {
    std::vector<int> sources(axis.size, kNoSource);
    sources[0] = 0;
    terms.value = take_along(builder, terms.value, leading_dim(terms, axis), sources);
  }
  return terms;
}

Stacked from_shards(ShardedBuilder& builder, Stacked x, const Sharding& sharding, AxisSet manual) {
  const Mesh& mesh = *builder.mesh;
  const AxisSet outer = x.axes & ~manual;
  const AxisSet unreduced = axis_set(sharding.unreduced) & manual;
  Shape shape = builder.local_shape(x);
  const SplitDims split = split_dims(mesh, outer, sharding, manual, shape);
  x = builder.widen(x, split.axes | unreduced);

  // The program promises equal values along the axes that its out_sharding leaves out, so the first will do.
  if (const AxisSet left_out = x.axes & ~split.axes & ~unreduced; left_out != 0) {
    Box box = whole_box(builder.type(x.value).shape);
    Sharding of_first = builder.sharding(x.value);
    for (const Axis& axis : axes_in(mesh, left_out)) {
      box[leading_dim(x, axis)].stop = 1;
      of_first.dims[leading_dim(x, axis)].clear();
    }
    x.axes &= ~left_out;
    x.value = builder.reshape(builder.lay_out(ops::slice(builder, x.value, box), of_first),
                              builder.stacked_shape(x.axes, shape));
  }
  if (unreduced != 0) {
    Dims dims;
    for (const Axis& axis : axes_in(mesh, unreduced)) dims.push_back(leading_dim(x, axis));
    Sharding partial = builder.sharding(x.value);
    for (auto d = dims.size(); d-- > 0;) partial.dims.erase(partial.dims.begin() + dims[d]);
    partial.unreduced = sharding.unreduced;
    partial.mode = sharding.mode;
    x.value = builder.reshard(builder.lay_out(ops::reduce(builder, x.value, sharding.mode, dims), partial),
                              partial);
  }
  for (std::size_t d = 0; d < shape.size(); ++d) shape[d] *= manual_tiles(mesh, sharding.dims[d], manual);
  const ValueId joined = builder.transpose(x.value, ops::inverse_order(ops::ascending_order(split.keys)));
  return {builder.reshape(joined, builder.stacked_shape(outer, shape)), outer};
}

}  // namespace meshard
