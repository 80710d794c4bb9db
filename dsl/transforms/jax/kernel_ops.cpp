#include "dsl/transforms/jax/kernel_ops.hpp"

#include <algorithm>

#include "dsl/ops/constant.hpp"
#include "dsl/ops/convolution.hpp"
#include "dsl/ops/elementwise.hpp"
#include "dsl/ops/gather_scatter.hpp"
#include "dsl/ops/ragged_dot.hpp"
#include "dsl/ops/reduce.hpp"
#include "dsl/ops/shape.hpp"
#include "dsl/ops/sort.hpp"
#include "dsl/ops/window.hpp"

namespace meshard::jax {
namespace {

// Each returns the number of the instruction.
int read_argument(ScalarFunction& function, int argument) {
  function.instructions.push_back({.dtype = function.arguments[argument], .arguments = {argument}});
  return static_cast<int>(function.instructions.size()) - 1;
}

int apply_scalar(ScalarFunction& function, ScalarOp op, std::vector<int> arguments) {
  const DType dtype = ops::result_dtype(op, function.instructions[arguments.back()].dtype);
  function.instructions.push_back({Instruction::Kind::Apply, dtype, op, std::move(arguments)});
  return static_cast<int>(function.instructions.size()) - 1;
}

int comes_before(ScalarFunction& function, int a, int b) {
  using enum ScalarOp;
  const int less = apply_scalar(function, Less, {a, b});
  if (!is_float(function.instructions[a].dtype)) return less;
  const int is_number = apply_scalar(function, Equal, {a, a});
  const int before_nan = apply_scalar(function, And, {is_number, apply_scalar(function, NotEqual, {b, b})});
  return apply_scalar(function, Or, {less, before_nan});
}

ir::Values add_sort(ir::Builder& builder, const ir::Values& arrays, ops::SortAttributes sort) {
  std::vector<const Type*> types;
  for (const ir::ValueId array : arrays) types.push_back(&builder.type(array));
  const ir::Op* op = ops::sort_op(*builder.module.context, sort.dim, std::move(sort.comparator));
  return builder.module.operations[builder.add(op, arrays, types)].results;
}

// By index vector: whether its slice lies within the operand.
ir::ValueId slices_fit(ir::Builder& builder, ir::ValueId indices, const ops::SliceDimensions& dims,
                       const Shape& operand, const Shape& slice_sizes) {
  using enum ScalarOp;
  const Type& type = builder.type(indices);
  std::vector<Scalar> last;
  for (const int d : dims.start_index_map)
    last.push_back({static_cast<double>(operand[d] - slice_sizes[d]), operand[d] - slice_sizes[d]});
  const bool has_vector_dim = dims.index_vector_dim < type.rank();
  const Type bounds{type.dtype, has_vector_dim ? Shape{std::ssize(last)} : Shape{}};
  ir::ValueId bound = ops::constant(
      builder, {.kind = Initializer::Kind::Literal, .elements = std::make_shared<std::vector<Scalar>>(last)},
      bounds);
  if (has_vector_dim) bound = ops::broadcast(builder, bound, type.shape, {dims.index_vector_dim});
  const ir::ValueId from_start =
      ops::elementwise(builder, GreaterEqual, {indices, integer(builder, 0, type.dtype)});
  const ir::ValueId fit =
      ops::elementwise(builder, And, {from_start, ops::elementwise(builder, LessEqual, {indices, bound})});
  return has_vector_dim ? ops::reduce(builder, fit, Mode::Min, {dims.index_vector_dim}) : fit;
}

}  // namespace

ir::ValueId gather(ir::Builder& builder, ir::ValueId x, ir::ValueId indices, const ops::SliceDimensions& dims,
                   const Shape& slice_sizes) {
  const Type& index_type = builder.type(indices);
  Type result{builder.type(x).dtype};
  for (const ops::SliceDim& dim : ops::slice_dims(dims, index_type.rank()))
    result.shape.push_back(dim.is_offset() ? slice_sizes[dim.operand] : index_type.shape[dim.indices]);
  return builder.add(ops::gather_op(*builder.module.context, dims, slice_sizes), {x, indices}, result);
}

ir::ValueId take_along(ir::Builder& builder, ir::ValueId x, ir::ValueId indices, int dim) {
  Shape sizes = builder.type(x).shape;
  for (std::int64_t& size : sizes) size = std::min<std::int64_t>(size, 1);
  const int rank = builder.type(x).rank();
  const ir::Dims others = ir::dims_except(rank, {&dim, 1});
  return gather(builder, x, indices, {{}, {dim}, others, others, {dim}, rank}, sizes);
}

ir::ValueId scatter(ir::Builder& builder, ir::ValueId x, ir::ValueId indices, ir::ValueId updates,
                    const ops::SliceDimensions& dims, std::optional<Mode> reduce_kind) {
  const Type& type = builder.type(x);
  return builder.add(ops::scatter_op(*builder.module.context, dims, type.dtype, reduce_kind),
                     {x, indices, updates}, type);
}

ir::ValueId gather_updated(ir::Builder& builder, ir::ValueId x, ir::ValueId indices, const Shape& updates,
                           const ops::SliceDimensions& dims) {
  const Type& type = builder.type(x);
  const std::vector<ops::SliceDim> origins = ops::slice_dims(dims, builder.type(indices).rank());
  Shape sizes(type.rank(), 1);
  ir::Dims batch;
  for (int d = 0; d < std::ssize(origins); ++d) {
    if (origins[d].is_offset()) {
      sizes[origins[d].operand] = updates[d];
    } else {
      batch.push_back(d);
    }
  }
  const ir::ValueId fit = ops::broadcast(builder, slices_fit(builder, indices, dims, type.shape, sizes),
                                         updates, std::move(batch));
  const ir::ValueId slices = gather(builder, x, indices, dims, sizes);
  return ops::elementwise(builder, ScalarOp::Select, {fit, slices, zeros(builder, {type.dtype, {}})});
}

ir::ValueId convolution(ir::Builder& builder, ir::ValueId input, ir::ValueId kernel,
                        ops::ConvolutionAttributes attributes) {
  const Shape& in = builder.type(input).shape;
  const Shape& weights = builder.type(kernel).shape;
  Type result{builder.type(input).dtype, Shape(in.size())};
  result.shape[attributes.output.batch] = in[attributes.input.batch] / attributes.batch_groups;
  result.shape[attributes.output.feature] = weights[attributes.kernel.batch];
  for (std::size_t d = 0; d < attributes.window.size(); ++d) {
    attributes.window[d].size = weights[attributes.kernel.spatial[d]];
    result.shape[attributes.output.spatial[d]] =
        attributes.window[d].window_count(in[attributes.input.spatial[d]]);
  }
  attributes.reversed.resize(attributes.window.size());
  return builder.add(ops::convolution_op(*builder.module.context, std::move(attributes)), {input, kernel},
                     result);
}

ir::ValueId ragged_dot(ir::Builder& builder, ir::ValueId rows, ir::ValueId matrices, ir::ValueId group_sizes,
                       int summed_dim) {
  const ir::Op* op =
      ops::ragged_dot_op(*builder.module.context, {.left_summed = {1}, .right_summed = {summed_dim}}, 0, {0});
  const Type& left = builder.type(rows);
  return builder.add(op, {rows, matrices, group_sizes},
                     {left.dtype, {left.shape[0], builder.type(matrices).shape[3 - summed_dim]}});
}

ir::ValueId ragged_outer_product(ir::Builder& builder, ir::ValueId left, ir::ValueId right,
                                 ir::ValueId group_sizes) {
  const ir::Op* op =
      ops::ragged_dot_op(*builder.module.context, {.left_summed = {0}, .right_summed = {0}}, 0, {});
  const Shape shape = {builder.type(group_sizes).shape[0], builder.type(left).shape[1],
                       builder.type(right).shape[1]};
  return builder.add(op, {left, right, group_sizes}, {builder.type(left).dtype, shape});
}

ir::ValueId cumulative(ir::Builder& builder, ir::ValueId x, ir::ValueId identity, Mode reduce_kind, int dim,
                       bool reverse) {
  const Type& type = builder.type(x);
  const std::int64_t extent = type.shape[dim];
  if (extent <= 1) return x;
  ops::Window window(type.rank());
  window[dim] = {.size = extent, .low = reverse ? 0 : extent - 1, .high = reverse ? extent - 1 : 0};
  ScalarFunction body{.arguments = {type.dtype, type.dtype}};
  body.results = {
      apply_scalar(body, ops::reduce_op_of(reduce_kind), {read_argument(body, 0), read_argument(body, 1)})};
  return builder.add(ops::reduce_window_op(*builder.module.context, std::move(window), std::move(body)),
                     {x, identity}, type);
}

ir::Values sort(ir::Builder& builder, const ir::Values& arrays, int dim, int keys) {
  using enum ScalarOp;
  ScalarFunction comparator;
  for (const ir::ValueId array : arrays)
    comparator.arguments.insert(comparator.arguments.end(), 2, builder.type(array).dtype);
  int verdict = -1;
  for (int key = keys; key-- > 0;) {
    const int a = read_argument(comparator, 2 * key);
    const int b = read_argument(comparator, 2 * key + 1);
    const int before = comes_before(comparator, a, b);
    if (verdict < 0) {
      verdict = before;
      continue;
    }
    const int not_after = apply_scalar(comparator, Not, {comes_before(comparator, b, a)});
    verdict = apply_scalar(comparator, Or, {before, apply_scalar(comparator, And, {not_after, verdict})});
  }
  comparator.results = {verdict};
  return add_sort(builder, arrays, {dim, std::move(comparator)});
}

ir::ValueId sorting_order(ir::Builder& builder, const ir::Values& arrays, ops::SortAttributes sort) {
  ir::Values operands = arrays;
  operands.push_back(ops::iota(builder, {DType::S32, builder.type(arrays[0]).shape}, sort.dim));
  sort.comparator.arguments.insert(sort.comparator.arguments.end(), 2, DType::S32);
  return add_sort(builder, operands, std::move(sort)).back();
}

}  // namespace meshard::jax
