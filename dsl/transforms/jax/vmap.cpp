#include "dsl/transforms/jax/vmap.hpp"

#include <algorithm>

#include "dsl/ops/collective.hpp"
#include "dsl/ops/control_flow.hpp"
#include "dsl/ops/dynamic_slice.hpp"
#include "dsl/ops/elementwise.hpp"
#include "dsl/ops/placement.hpp"
#include "dsl/ops/shape.hpp"
#include "dsl/ops/sort.hpp"
#include "dsl/ops/window.hpp"
#include "dsl/support/error.hpp"
#include "dsl/transforms/jax/batcher.hpp"
#include "dsl/transforms/jax/kernel_ops.hpp"
#include "dsl/transforms/rewriting.hpp"

namespace meshard::jax {
namespace {

using ops::joined;
using ops::shifted;

ir::ValueId move_dim(ir::Builder& builder, ir::ValueId x, int from, int to) {
  ir::Dims order = ir::all_dims(builder.type(x).rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return ops::transpose(builder, x, std::move(order));
}

// The dimensions of a gather or a scatter whose slices get a new first dimension, as do the operand or the
// indices, or both.
ops::SliceDimensions batched_slices(ops::SliceDimensions dims, bool of_operand, bool of_indices) {
  dims.offset_dims = joined(of_indices ? ir::Dims{} : ir::Dims{0}, shifted(dims.offset_dims));
  if (of_operand) {
    for (ir::Dims* list : {&dims.collapsed_dims, &dims.operand_batching_dims, &dims.start_index_map})
      *list = shifted(*list);
  }
  if (of_indices) {
    dims.indices_batching_dims = shifted(dims.indices_batching_dims);
    ++dims.index_vector_dim;
  }
  if (of_operand && of_indices) {
    dims.operand_batching_dims = joined({0}, dims.operand_batching_dims);
    dims.indices_batching_dims = joined({0}, dims.indices_batching_dims);
  }
  return dims;
}

}  // namespace

void Batcher::run(const Ops& ops) {
  for (const auto& [value, all] : batched_) differs_.insert(value);
  mark_dependents(builder_.module, ops, differs_, Dependence::Any);
  batch_all(ops);
}

void Batcher::batch_all(const Ops& ops) {
  for (const ir::OpId id : ops) {
    if (reads_any(builder_.module, builder_.module.operations[id], differs_)) {
      batch(id);
    } else {
      builder_.ops.push_back(id);
    }
  }
}

void Batcher::batch(ir::OpId id) {
  const ir::Operation operation = builder_.module.operations[id];
  const ir::Op& op = *operation.op;
  stand_for(builder_, operation);
  if (const auto* scan = as<Scan>(operation)) {
    batch_scan(operation, *scan);
  } else if (is_while(operation)) {
    batch_while(operation);
  } else if (is_case(operation) || as<Checkpoint>(operation) != nullptr) {
    batch_case(operation);
  } else if (as<ops::ManualComputation>(operation) != nullptr) {
    batch_shard_map(operation);
  } else if (as<CustomDerivative>(operation) != nullptr) {
    batch_custom_derivative(operation);
  } else if (as<RuleInputs>(operation) != nullptr) {
    add_batched(operation, &op, mapped(batched_, operation.operands));
  } else if (as<Primitive>(operation) != nullptr || op.kind() == ir::OpKind::Reshape) {
    add_batched(operation, &op, widened(operation.operands));
  } else if (const auto* collective = as<ops::Collective>(operation)) {
    ops::CollectiveAttributes given = collective->given;
    for (int* dim : {&given.split_dim, &given.concat_dim}) *dim += *dim == kNoDim ? 0 : 1;
    add_batched(operation, builder_.op<ops::Collective>(collective->role, std::move(given)),
                widened(operation.operands));
  } else if (op.kind() == ir::OpKind::Elementwise) {
    batch_elementwise(operation);
  } else if (const auto* dot = as<ops::DotGeneral>(operation)) {
    batch_dot(operation, dot->dims);
  } else if (op.kind() == ir::OpKind::Placement) {
    batch_placement(operation);
  } else if (op.kind() == ir::OpKind::Kernel) {
    if (!batch_kernel(operation)) loop_over_examples(id);
  } else if (as<ops::Pad>(operation) != nullptr && is_batched(operation.operands[1])) {
    loop_over_examples(id);
  } else {
    // A view or a reduction, which knows its own batched form.
    ir::Values operands = operation.operands;
    const std::size_t arrays = as<ops::Pad>(operation) != nullptr ? 1 : operands.size();
    for (std::size_t i = 0; i < arrays; ++i) operands[i] = widened(operands[i]);
    ir::Signature types{.results = {builder_.module.context->type(batched_type(operation.results[0]))}};
    for (const ir::ValueId operand : operands) types.operands.push_back(&builder_.type(operand));
    const ir::Op* batched = op.batched(builder_, types);
    if (batched == nullptr) internal_error("vmap has no rule for " + std::string(op.name()));
    add_batched(operation, batched, std::move(operands));
  }
}

Type Batcher::batched_type(ir::ValueId value) const { return with_leading(axis_.size, builder_.type(value)); }

ir::ValueId Batcher::widened(ir::ValueId value) {
  if (is_batched(value)) return batched_.at(value);
  return ops::broadcast(builder_, value, batched_type(value).shape,
                        shifted(ir::all_dims(builder_.type(value).rank())));
}

ir::Values Batcher::widened(ir::Values values) {
  for (ir::ValueId& value : values) value = widened(value);
  return values;
}

ir::ValueId Batcher::spread(ir::ValueId scalar, ir::ValueId like) {
  return ops::broadcast(builder_, batched_.at(scalar), batched_type(like).shape, {0});
}

ir::ValueId Batcher::define(ir::ValueId value) {
  const ir::ValueId all = value_like(builder_, value, batched_type(value));
  builder_.module.values[all].name = builder_.module.values[value].name;
  return batched_[value] = all;
}

void Batcher::add_batched(const ir::Operation& operation, const ir::Op* op, ir::Values operands) {
  add_existing(builder_, {op, std::move(operands), defined(operation.results)});
}

void Batcher::set_result(const ir::Operation& operation, ir::ValueId made) {
  batched_[operation.results[0]] = made;
  builder_.module.values[made].name = builder_.module.values[operation.results[0]].name;
}

ir::AnnotationPtr Batcher::batched_sharding(const ir::Annotation& sharding, bool is_open) const {
  if (!sharding.layout.is_spec())
    bad_input("vmap cannot add a dimension to an index map", "lay the array out before vmap, or after it");
  ir::Annotation all = sharding;
  std::vector<Axes>& dims = all.layout.sharding.dims;
  dims.insert(dims.begin(), axis_.spmd_axes);
  all.open_dims = all.open_dims << 1U | (is_open ? 1 : 0);
  check_sharding(*all.layout.mesh, all.layout.sharding, Shape(dims.size(), 1));
  return std::make_shared<const ir::Annotation>(std::move(all));
}

void Batcher::batch_elementwise(const ir::Operation& operation) {
  ir::Values operands = operation.operands;
  for (ir::ValueId& operand : operands) {
    if (builder_.type(operand).rank() > 0) {
      operand = widened(operand);
    } else if (is_batched(operand)) {
      operand = spread(operand, operation.results[0]);
    }
  }
  add_batched(operation, operation.op, std::move(operands));
}

// An operand that all examples share is not repeated: the examples are a free dimension of the other.
void Batcher::batch_dot(const ir::Operation& operation, ops::DotDimensions dims) {
  const bool left = is_batched(operation.operands[0]);
  const bool right = is_batched(operation.operands[1]);
  int position = static_cast<int>(dims.left_batch.size());
  if (!left)
    position = builder_.type(operation.operands[0]).rank() - static_cast<int>(dims.left_summed.size());
  if (left) dims = {shifted(dims.left_batch), dims.right_batch, shifted(dims.left_summed), dims.right_summed};
  if (right)
    dims = {dims.left_batch, shifted(dims.right_batch), dims.left_summed, shifted(dims.right_summed)};
  if (left && right) {
    dims = {joined({0}, dims.left_batch), joined({0}, dims.right_batch), dims.left_summed, dims.right_summed};
    position = 0;
  }
  const ir::Values operands = mapped(batched_, operation.operands);
  const Type type{builder_.type(operation.results[0]).dtype,
                  ops::dot_shape(dims, builder_.type(operands[0]).shape, builder_.type(operands[1]).shape)};
  set_result(operation, move_dim(builder_, builder_.add(builder_.op<ops::DotGeneral>(dims), operands, type),
                                 position, 0));
}

void Batcher::batch_placement(const ir::Operation& operation) {
  add_batched(operation, operation.op, mapped(batched_, operation.operands));
  const ir::AnnotationPtr annotation = builder_.module.values[operation.results[0]].annotation;
  if (!annotation) return;
  const bool is_open =
      axis_.spmd_axes.empty() && has_role(*operation.op, ops::Placement::Role::ShardingConstraint);
  builder_.module.values[batched_.at(operation.results[0])].annotation =
      batched_sharding(*annotation, is_open);
}

// False where the op has no form for several examples.
bool Batcher::batch_kernel(const ir::Operation& operation) {
  ir::Context& context = *builder_.module.context;
  const ir::Values& operands = operation.operands;
  if (auto gather = attributes_of<ops::GatherAttributes>(operation)) {
    batch_gather(operation, std::move(*gather));
  } else if (const auto scatter = attributes_of<ops::ScatterAttributes>(operation)) {
    batch_scatter(operation, *scatter);
  } else if (attributes_of<ops::DynamicSliceAttributes>(operation)) {
    batch_dynamic_slice(operation, false);
  } else if (attributes_of<ops::DynamicUpdateSliceAttributes>(operation)) {
    batch_dynamic_slice(operation, true);
  } else if (const auto sort = attributes_of<ops::SortAttributes>(operation)) {
    add_batched(operation, ops::sort_op(context, sort->dim + 1, sort->comparator), widened(operands));
  } else if (attributes_of<ops::TopKAttributes>(operation)) {
    add_batched(operation, operation.op, widened(operands));
  } else if (auto window = attributes_of<ops::ReduceWindowAttributes>(operation)) {
    window->window.emplace(window->window.begin());
    add_batched(operation, ops::reduce_window_op(context, window->window, window->body),
                {widened(operands[0]), operands[1]});
  } else if (const auto conv = attributes_of<ops::ConvolutionAttributes>(operation);
             conv && conv->batch_groups == 1) {
    batch_convolution(operation, *conv);
  } else {
    return false;
  }
  return true;
}

void Batcher::batch_gather(const ir::Operation& operation, ops::GatherAttributes given) {
  const bool of_operand = is_batched(operation.operands[0]);
  const bool of_indices = is_batched(operation.operands[1]);
  if (of_operand) given.slice_sizes.insert(given.slice_sizes.begin(), of_indices ? 1 : axis_.size);
  const ir::Values operands = mapped(batched_, operation.operands);
  set_result(operation, gather(builder_, operands[0], operands[1],
                               batched_slices(given.dims, of_operand, of_indices), given.slice_sizes));
}

void Batcher::batch_scatter(const ir::Operation& operation, const ops::ScatterAttributes& given) {
  const ir::Values& operands = operation.operands;
  const ir::Values arrays = widened({operands[0], operands[2]});
  set_result(operation, scatter(builder_, arrays[0], mapped(batched_, operands[1]), arrays[1],
                                batched_slices(given.dims, true, is_batched(operands[1])),
                                ops::reduce_kind_of(given.body)));
}

// Where the examples have starts of their own, it is a gather or a scatter.
void Batcher::batch_dynamic_slice(const ir::Operation& operation, bool updates) {
  const ir::ValueId x = operation.operands[0];
  const Shape& shape = builder_.type(x).shape;
  const Shape& window = builder_.type(updates ? operation.operands[1] : operation.results[0]).shape;
  const auto starts = std::span(operation.operands).last(shape.size());
  const DType index_dtype = starts.empty() ? DType::S32 : builder_.type(starts[0]).dtype;
  ops::SliceDimensions dims{.offset_dims = ir::all_dims(static_cast<int>(shape.size()))};
  for (const int d : dims.offset_dims) {
    if (window[d] != shape[d]) dims.start_index_map.push_back(d);
  }
  if (std::ranges::none_of(dims.start_index_map, [&](int d) { return is_batched(starts[d]); })) {
    ir::Values operands =
        widened(ir::Values(operation.operands.begin(), operation.operands.end() - std::ssize(shape)));
    const ir::ValueId zero = operands.emplace_back(integer(builder_, 0, index_dtype));
    for (const ir::ValueId start : starts) operands.push_back(is_batched(start) ? zero : start);
    add_batched(
        operation,
        updates ? operation.op
                : ops::dynamic_slice_op(*builder_.module.context, batched_type(operation.results[0]).shape),
        std::move(operands));
    return;
  }
  ir::Values columns;
  for (const int d : dims.start_index_map) {
    ir::ValueId start = widened(starts[d]);
    start = ops::elementwise(builder_, ScalarOp::Maximum, {start, integer(builder_, 0, index_dtype)});
    start = ops::elementwise(builder_, ScalarOp::Minimum,
                             {start, integer(builder_, shape[d] - window[d], index_dtype)});
    columns.push_back(ops::reshape(builder_, start, {axis_.size, 1}));
  }
  const ir::ValueId indices = ops::concatenate(builder_, columns, 1);
  if (updates) {
    const ir::Values arrays = widened({x, operation.operands[1]});
    set_result(operation,
               scatter(builder_, arrays[0], indices, arrays[1], batched_slices(dims, true, true), {}));
    return;
  }
  Shape sizes = window;
  if (is_batched(x)) sizes.insert(sizes.begin(), 1);
  set_result(operation, gather(builder_, mapped(batched_, x), indices,
                               batched_slices(dims, is_batched(x), true), sizes));
}

// The examples join the batch dimension, or where each has its own kernel, they are groups of features.
void Batcher::batch_convolution(const ir::Operation& operation, const ops::ConvolutionAttributes& given) {
  const auto merged = [&](ir::ValueId x, int dim) {
    Shape shape = builder_.type(x).shape;
    shape[dim] *= axis_.size;
    return ops::reshape(builder_, move_dim(builder_, widened(x), 0, dim), shape);
  };
  ir::Values operands = operation.operands;
  ops::ConvolutionAttributes attributes = given;
  const bool own_kernels = is_batched(operands[1]);
  operands[0] = merged(operands[0], own_kernels ? given.input.feature : given.input.batch);
  if (own_kernels) {
    operands[1] = merged(operands[1], given.kernel.batch);
    attributes.feature_groups *= axis_.size;
  }
  const int dim = own_kernels ? given.output.feature : given.output.batch;
  Shape apart = builder_.type(operation.results[0]).shape;
  apart.insert(apart.begin() + dim, axis_.size);
  const ir::ValueId all = convolution(builder_, operands[0], operands[1], std::move(attributes));
  set_result(operation, move_dim(builder_, ops::reshape(builder_, all, apart), dim, 0));
}

void vmap(ir::Builder& builder, const Ops& ops, const BatchAxis& axis, ValueMap& batched) {
  Batcher(builder, axis, batched).run(ops);
}

}  // namespace meshard::jax
