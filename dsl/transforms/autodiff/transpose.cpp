// The backward pass, and the transposes of ops without regions.
#include <algorithm>
#include <ranges>

#include <fmt/format.h>

#include "dsl/ir/name_stack.hpp"
#include "dsl/ops/control_flow.hpp"
#include "dsl/ops/dynamic_slice.hpp"
#include "dsl/ops/formula.hpp"
#include "dsl/ops/placement.hpp"
#include "dsl/ops/reduce.hpp"
#include "dsl/ops/shape.hpp"
#include "dsl/ops/window.hpp"
#include "dsl/support/error.hpp"
#include "dsl/transforms/autodiff/transposer.hpp"
#include "dsl/transforms/jax/kernel_ops.hpp"
#include "dsl/transforms/jax/shard_map.hpp"
#include "dsl/transforms/rewriting.hpp"

namespace meshard::jax {
namespace {

using ir::Operation;
using ir::ValueId;

ValueId sum_of_all(ir::Builder& builder, ValueId x) {
  return ops::reduce(builder, x, Mode::Sum, ir::all_dims(builder.type(x).rank()));
}

ValueId transpose_broadcast(ir::Builder& builder, const ir::Dims& dims, const Shape& operand, ValueId ct) {
  ir::Dims summed = ir::all_dims(builder.type(ct).rank());
  for (std::size_t d = 0; d < dims.size(); ++d) {
    if (operand[d] != 1) std::erase(summed, dims[d]);
  }
  return ops::reshape(builder, ops::reduce(builder, ct, Mode::Sum, std::move(summed)), operand);
}

ValueId transpose_slice(ir::Builder& builder, const Box& box, const Type& operand, ValueId ct) {
  if (is_empty(box)) return {};
  Shape low;
  Shape high;
  Shape interior;
  for (std::size_t d = 0; d < box.size(); ++d) {
    low.push_back(box[d].start);
    high.push_back(operand.shape[d] - 1 - box[d].at(box[d].size() - 1));
    interior.push_back(box[d].size() > 1 ? box[d].step - 1 : 0);
  }
  const ValueId zero = zeros(builder, {operand.dtype, {}});
  return builder.add(builder.op<ops::Pad>(low, high, interior), {ct, zero}, operand);
}

ValueId transpose_tile(ir::Builder& builder, const Shape& repeats, const Shape& operand, ValueId ct) {
  Shape paired;
  ir::Dims copies;
  for (std::size_t d = 0; d < operand.size(); ++d) {
    copies.push_back(static_cast<int>(paired.size()));
    paired.insert(paired.end(), {repeats[d], operand[d]});
  }
  return ops::reduce(builder, ops::reshape(builder, ct, paired), Mode::Sum, std::move(copies));
}

Box box_at(const Shape& starts, const Shape& sizes) {
  Box box;
  for (std::size_t d = 0; d < sizes.size(); ++d) box.push_back(progression(starts[d], sizes[d], 1));
  return box;
}

}  // namespace

ir::Values Transposer::transpose_region(const ir::Region& region, const ir::Values& inputs,
                                        const ir::Values& cotangents) {
  const ir::Location location = builder_.location;
  ValueMap around = std::exchange(cotangents_, {});
  linear_.insert(inputs.begin(), inputs.end());
  Ops linear;
  for (const ir::OpId id : region.ops) {
    const Operation& operation = builder_.module.operations[id];
    if (reads_any(builder_.module, operation, linear_)) {
      linear_.insert(operation.results.begin(), operation.results.end());
      linear.push_back(id);
    } else {
      clone(builder_, id, known_);
    }
  }
  for (std::size_t i = 0; i < cotangents.size(); ++i) accumulate(region.results[i], cotangents[i]);
  for (const ir::OpId id : std::views::reverse(linear)) {
    const Operation operation = builder_.module.operations[id];
    if (std::ranges::none_of(operation.results, [&](ValueId result) { return bool(cotangent(result)); }))
      continue;
    name_cotangents(operation.results);
    stand_for(builder_, operation);
    transpose(operation);
  }
  name_cotangents(inputs);
  ir::Values found = this->cotangents(inputs);
  cotangents_ = std::move(around);
  builder_.location = location;
  return found;
}

void Transposer::name_cotangents(const ir::Values& tangents) {
  for (const ValueId tangent : tangents) {
    if (!cotangent(tangent)) continue;
    std::string& name = builder_.module.values[cotangent(tangent)].name;
    if (name.empty()) name = builder_.module.values[tangent].name;
  }
}

// In JAX each use of a smaller array broadcasts it anew, so no sharding passes between the two passes there.
ValueId Transposer::known(ValueId value) {
  value = mapped(known_, value);
  const auto* broadcast = builder_.module.made_by<ops::Broadcast>(value);
  return broadcast == nullptr
             ? value
             : builder_.add(broadcast, builder_.module.producer(value)->operands, builder_.type(value));
}

ir::Values Transposer::known(std::span<const ValueId> values) {
  ir::Values found;
  for (const ValueId value : values) found.push_back(known(value));
  return found;
}

ValueId Transposer::cotangent(ValueId value) const {
  const auto found = cotangents_.find(value);
  return found != cotangents_.end() ? found->second : ValueId();
}

ValueId Transposer::or_zeros(ValueId cotangent, ValueId value) {
  return cotangent ? cotangent : zeros(builder_, builder_.type(value));
}

void Transposer::accumulate(ValueId value, ValueId part) {
  if (!part || !is_linear(value)) return;
  if (builder_.type(value).rank() == 0) part = sum_of_all(builder_, part);
  const auto [total, is_first] = cotangents_.try_emplace(value, part);
  if (!is_first) total->second = ops::elementwise(builder_, ScalarOp::Add, {total->second, part});
}

void Transposer::not_linear(const Operation& operation) {
  bad_input(fmt::format("the {} on line {} is not linear in the tangents, so it cannot be transposed",
                        operation.op->name(), operation.location.line),
            "a custom_jvp rule must be linear in its tangents; or give the function a custom_vjp");
}

int Transposer::linear_side(const Operation& operation) const {
  if (is_linear(operation.operands[0]) == is_linear(operation.operands[1])) not_linear(operation);
  return is_linear(operation.operands[0]) ? 0 : 1;
}

void Transposer::transpose(const Operation& operation) {
  const ValueId ct = cotangent(operation.results[0]);
  const ir::OpKind kind = operation.op->kind();
  if (const auto* scan = as<Scan>(operation)) {
    transpose_scan(operation, scan->given);
  } else if (is_case(operation)) {
    transpose_case(operation);
  } else if (const auto* checkpoint = as<Checkpoint>(operation)) {
    transpose_checkpoint(operation, *checkpoint);
  } else if (as<ops::ManualComputation>(operation) != nullptr) {
    transpose_shard_map(operation);
  } else if (as<CustomLinear>(operation) != nullptr) {
    transpose_custom(operation);
  } else if (kind == ir::OpKind::Elementwise) {
    transpose_elementwise(operation, ct);
  } else if (kind == ir::OpKind::View || kind == ir::OpKind::Reshape) {
    transpose_view(operation, ct);
  } else if (kind == ir::OpKind::Placement) {
    transpose_placement(operation);
  } else if (kind == ir::OpKind::Kernel) {
    transpose_kernel(operation, ct);
  } else if (const auto* dot = as<ops::DotGeneral>(operation)) {
    const int side = linear_side(operation);
    const ValueId x = operation.operands[side];
    accumulate(x, transpose_dot(builder_, dot->dims, side, builder_.type(x),
                                known(operation.operands[1 - side]), ct));
  } else if (const auto* reduce = as<ops::Reduce>(operation);
             reduce != nullptr && reduce->reduce_kind == Mode::Sum) {
    const Type& type = builder_.type(operation.operands[0]);
    ir::Dims kept = ir::dims_except(type.rank(), reduce->dims);
    accumulate(operation.operands[0], ops::broadcast(builder_, ct, type.shape, std::move(kept)));
  } else if (as<Name>(operation) != nullptr || as<StopGradient>(operation) != nullptr) {
    accumulate(operation.operands[0], ct);
  } else {
    transpose_collective(operation, ct);
  }
}

void Transposer::transpose_elementwise(const Operation& operation, ValueId ct) {
  using enum ScalarOp;
  const ScalarOp op = as<ops::Elementwise>(operation)->op;
  const ir::Values& x = operation.operands;
  const ops::Formula g{&builder_, ct};
  if (op == Convert) {
    accumulate(x[0], g.as(builder_.type(x[0]).dtype).value);
  } else if (op == Negate) {
    accumulate(x[0], g.apply(Negate).value);
  } else if (op == Add || op == Subtract) {
    const ValueId second = op == Subtract && is_linear(x[1]) ? g.apply(Negate).value : ct;
    accumulate(x[0], ct);
    accumulate(x[1], second);
  } else if (op == Multiply || (op == Divide && !is_linear(x[1]))) {
    const int side = linear_side(operation);
    ir::Values operands(2, ct);
    operands[1 - side] = known(x[1 - side]);
    accumulate(x[side], ops::elementwise(builder_, op, operands));
  } else if (op == Select && !is_linear(x[0])) {
    const ValueId condition = known(x[0]);
    const ValueId zero = g.number(0).value;
    const ValueId no = is_linear(x[2]) ? ops::elementwise(builder_, op, {condition, zero, ct}) : ValueId();
    const ValueId yes = is_linear(x[1]) ? ops::elementwise(builder_, op, {condition, ct, zero}) : ValueId();
    accumulate(x[2], no);
    accumulate(x[1], yes);
  } else {
    not_linear(operation);
  }
}

void Transposer::transpose_view(const Operation& operation, ValueId ct) {
  const ValueId x = operation.operands[0];
  const Type& type = builder_.type(x);
  if (operation.op->kind() == ir::OpKind::Reshape) {
    accumulate(x, ops::reshape(builder_, ct, type.shape));
  } else if (const auto* broadcast = as<ops::Broadcast>(operation)) {
    accumulate(x, transpose_broadcast(builder_, broadcast->dims, type.shape, ct));
  } else if (const auto* transposed = as<ops::Transpose>(operation)) {
    accumulate(x, ops::transpose(builder_, ct, ops::inverse_order(transposed->order)));
  } else if (const auto* slice = as<ops::Slice>(operation)) {
    accumulate(x, transpose_slice(builder_, slice->box, type, ct));
  } else if (as<ops::Reverse>(operation) != nullptr) {
    accumulate(x, builder_.add(operation.op, {ct}, type));
  } else if (const auto* roll = as<ops::Roll>(operation)) {
    accumulate(
        x, builder_.add(builder_.op<ops::Roll>(roll->dim, type.shape[roll->dim] - roll->shift), {ct}, type));
  } else if (const auto* tile = as<ops::Tile>(operation)) {
    accumulate(x, transpose_tile(builder_, tile->repeats, type.shape, ct));
  } else if (const auto* pad = as<ops::Pad>(operation)) {
    Box box;
    for (int d = 0; d < type.rank(); ++d)
      box.push_back(progression(pad->low[d], type.shape[d], pad->interior[d] + 1));
    const ValueId inner = ops::slice(builder_, ct, std::move(box));
    accumulate(x, inner);
    if (!is_linear(operation.operands[1])) return;
    accumulate(operation.operands[1],
               ops::elementwise(builder_, ScalarOp::Subtract,
                                {sum_of_all(builder_, ct), sum_of_all(builder_, inner)}));
  } else if (const auto* concatenate = as<ops::Concatenate>(operation)) {
    Shape starts(type.rank());
    for (const ValueId part : operation.operands) {
      const Shape& sizes = builder_.type(part).shape;
      if (is_linear(part)) accumulate(part, ops::slice(builder_, ct, box_at(starts, sizes)));
      starts[concatenate->dim] += sizes[concatenate->dim];
    }
  } else if (const auto* update = as<ops::UpdateSlice>(operation)) {
    const Type& window = builder_.type(operation.operands[1]);
    if (is_linear(x)) accumulate(x, builder_.add(update, {ct, zeros(builder_, window)}, type));
    accumulate(operation.operands[1], ops::slice(builder_, ct, box_at(update->starts, window.shape)));
  } else {
    not_linear(operation);
  }
}

// A constraint holds for the cotangent too. A reshard does not say where its operand lay, and partial values
// say nothing about their cotangent.
void Transposer::transpose_placement(const Operation& operation) {
  using Role = ops::Placement::Role;
  const ir::AnnotationPtr annotation = builder_.module.values[operation.results[0]].annotation;
  const bool stays =
      has_role(*operation.op, Role::Barrier) ||
      (has_role(*operation.op, Role::ShardingConstraint) && annotation->layout.mode() == Mode::Replica);
  ir::Values parts;
  for (const ValueId result : operation.results) parts.push_back(or_zeros(cotangent(result), result));
  if (stays) parts = add_like(builder_, operation, std::move(parts));
  for (std::size_t i = 0; i < parts.size(); ++i) accumulate(operation.operands[i], parts[i]);
}

void Transposer::transpose_kernel(const Operation& operation, ValueId ct) {
  const ir::Values& x = operation.operands;
  const Type& type = builder_.type(x[0]);
  ir::Context& context = *builder_.module.context;
  const auto at_starts = [&](const ir::Op* op, ir::Values arrays, const Type& result) {
    append(arrays, known(std::span(x).last(type.rank())));
    return builder_.add(op, std::move(arrays), result);
  };
  if (const auto gathered = attributes_of<ops::GatherAttributes>(operation)) {
    const ValueId indices = known(x[1]);
    accumulate(x[0], scatter(builder_, zeros(builder_, type), indices, ct, gathered->dims, Mode::Sum));
  } else if (const auto scattered = attributes_of<ops::ScatterAttributes>(operation);
             scattered && ops::reduce_kind_of(scattered->body) == Mode::Sum) {
    accumulate(x[0], ct);
    if (is_linear(x[2]))
      accumulate(x[2], gather_updated(builder_, ct, known(x[1]), builder_.type(x[2]).shape, scattered->dims));
  } else if (attributes_of<ops::DynamicSliceAttributes>(operation)) {
    accumulate(x[0], at_starts(ops::dynamic_update_slice_op(context), {zeros(builder_, type), ct}, type));
  } else if (attributes_of<ops::DynamicUpdateSliceAttributes>(operation)) {
    const Type& window = builder_.type(x[1]);
    if (is_linear(x[0])) accumulate(x[0], at_starts(operation.op, {ct, zeros(builder_, window)}, type));
    if (is_linear(x[1]))
      accumulate(x[1], at_starts(ops::dynamic_slice_op(context, window.shape), {ct}, window));
  } else if (auto sums = attributes_of<ops::ReduceWindowAttributes>(operation);
             sums && ops::reduce_kind_of(sums->body) == Mode::Sum) {
    // The window is that of a cumulative sum, which transposes into one from the other end.
    for (ops::WindowDimension& dim : sums->window) std::swap(dim.low, dim.high);
    accumulate(x[0], builder_.add(ops::reduce_window_op(context, sums->window, sums->body),
                                  {ct, zeros(builder_, {type.dtype, {}})}, type));
  } else if (const auto conv = attributes_of<ops::ConvolutionAttributes>(operation)) {
    const int side = linear_side(operation);
    accumulate(x[side],
               transpose_convolution(builder_, *conv, side, builder_.type(x[side]), known(x[1 - side]), ct));
  } else if (const auto ragged = attributes_of<ops::RaggedDotAttributes>(operation)) {
    const int side = linear_side(operation);
    const ValueId other = known(x[1 - side]);
    accumulate(x[side], transpose_ragged_dot(builder_, *ragged, side, other, known(x[2]), ct));
  } else {
    not_linear(operation);
  }
}

void Transposer::transpose_collective(const Operation& operation, ValueId ct) {
  using enum ops::Collective::Role;
  const ValueId x = operation.operands[0];
  const AxisSet before = builder_.module.values[x].varying;
  const AxisSet after = builder_.module.values[operation.results[0]].varying;
  if (as<Pvary>(operation) != nullptr) {
    accumulate(x, all_reduce(builder_, ct, after & ~before, Mode::Sum));
    return;
  }
  const auto* collective = as<ops::Collective>(operation);
  if (collective == nullptr || collective->given.reduce_kind > Mode::Sum) not_linear(operation);
  if (collective->role == AllReduce) {
    accumulate(x, pvary(builder_, ct, before & ~after));
    return;
  }
  ops::CollectiveAttributes given = collective->given;
  ops::Collective::Role role = collective->role;
  std::swap(given.split_dim, given.concat_dim);
  if (role == AllGather || role == ReduceScatter) role = role == AllGather ? ReduceScatter : AllGather;
  given.reduce_kind = role == ReduceScatter ? Mode::Sum : Mode::Replica;
  if (role == Permute) std::ranges::for_each(given.groups, std::ranges::reverse);
  const ValueId part = value_like(builder_, x);
  add_existing(builder_, {builder_.op<ops::Collective>(role, std::move(given)), {ct}, {part}});
  accumulate(x, part);
}

ir::Values transpose(ir::Builder& builder, const ir::Region& linear, const ir::Values& cotangents) {
  ir::Values results;
  ir::in_scope(builder.module, ir::kTransposeScope,
               [&] { results = Transposer(builder).transpose_region(linear, linear.arguments, cotangents); });
  return results;
}

}  // namespace meshard::jax
