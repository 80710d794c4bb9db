// The transposes of products, with JAX's order of operands and dimensions.
#include <algorithm>
#include <numeric>

#include "dsl/ops/shape.hpp"
#include "dsl/transforms/autodiff/transposer.hpp"
#include "dsl/transforms/jax/kernel_ops.hpp"

namespace meshard::jax {
namespace {

ir::Dims free_dims(int rank, const ir::Dims& batch, const ir::Dims& summed) {
  return ir::dims_except(rank, ops::joined(batch, summed));
}

ir::Dims dims_from(std::size_t first, std::size_t count) {
  ir::Dims dims(count);
  std::iota(dims.begin(), dims.end(), static_cast<int>(first));
  return dims;
}

// Takes the major factor `groups` out of dimension `from`, and makes it the major factor of dimension `to`.
ir::ValueId move_groups(ir::Builder& builder, ir::ValueId x, std::int64_t groups, int from, int to) {
  if (groups == 1) return x;
  Shape apart = builder.type(x).shape;
  apart[from] /= groups;
  Shape joined = apart;
  joined[to] *= groups;
  apart.insert(apart.begin() + from, groups);
  ir::Dims order = ir::all_dims(static_cast<int>(apart.size()));
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return ops::reshape(builder, ops::transpose(builder, ops::reshape(builder, x, apart), order), joined);
}

ops::ConvolutionDims swapped(ops::ConvolutionDims dims) {
  std::swap(dims.batch, dims.feature);
  return dims;
}

std::int64_t dilated(std::int64_t extent, std::int64_t dilation) {
  return extent == 0 ? 0 : (extent - 1) * dilation + 1;
}

}  // namespace

ir::ValueId transpose_dot(ir::Builder& builder, const ops::DotDimensions& dims, int side, const Type& operand,
                          ir::ValueId other, ir::ValueId cotangent) {
  // Below, "left" is the operand whose cotangent is wanted.
  const ops::DotDimensions own =
      side == 0 ? dims
                : ops::DotDimensions{dims.right_batch, dims.left_batch, dims.right_summed, dims.left_summed};
  const ir::Dims left_free = free_dims(operand.rank(), own.left_batch, own.left_summed);
  const ir::Dims right_free = free_dims(builder.type(other).rank(), own.right_batch, own.right_summed);
  const std::size_t batch = own.left_batch.size();
  const ops::DotDimensions back{dims_from(0, batch), own.right_batch,
                                dims_from(batch + (side == 0 ? left_free.size() : 0), right_free.size()),
                                right_free};
  const Shape shape = ops::dot_shape(back, builder.type(cotangent).shape, builder.type(other).shape);
  const ir::ValueId product =
      builder.add(builder.op<ops::DotGeneral>(back), {cotangent, other}, {operand.dtype, shape});
  ir::Dims places = ops::joined(own.left_batch, left_free);
  for (const int i : ops::ascending_order(own.right_summed)) places.push_back(own.left_summed[i]);
  return ops::transpose(builder, product, ops::inverse_order(places));
}

ir::ValueId transpose_ragged_dot(ir::Builder& builder, const ops::RaggedDotAttributes& given, int side,
                                 ir::ValueId other, ir::ValueId group_sizes, ir::ValueId cotangent) {
  if (given.group_dims.empty()) return ragged_dot(builder, other, cotangent, group_sizes, 2 - side);
  const int summed = given.dims.right_summed[0];
  if (side == 0) return ragged_dot(builder, cotangent, other, group_sizes, 3 - summed);
  return summed == 1 ? ragged_outer_product(builder, other, cotangent, group_sizes)
                     : ragged_outer_product(builder, cotangent, other, group_sizes);
}

ir::ValueId transpose_convolution(ir::Builder& builder, ops::ConvolutionAttributes given, int side,
                                  const Type& operand, ir::ValueId other, ir::ValueId cotangent) {
  if (element_count(builder.type(cotangent).shape) == 0) return {};
  const Shape& input = side == 0 ? operand.shape : builder.type(other).shape;
  ops::Window window;
  for (std::size_t d = 0; d < given.window.size(); ++d) {
    const ops::WindowDimension& dim = given.window[d];
    const std::int64_t in = dilated(input[given.input.spatial[d]], dim.base_dilation);
    const std::int64_t out = dilated(builder.type(cotangent).shape[given.output.spatial[d]], dim.stride);
    const std::int64_t overhang = dilated(dim.size, dim.window_dilation) - 1 - dim.low;
    window.push_back(side == 0 ? ops::WindowDimension{1, dim.base_dilation, overhang, in - out + dim.low,
                                                      dim.stride, dim.window_dilation}
                               : ops::WindowDimension{1, dim.window_dilation, dim.low, out - in + overhang,
                                                      dim.base_dilation, dim.stride});
  }
  if (side == 1) {
    return convolution(builder, other, cotangent,
                       {swapped(given.input),
                        swapped(given.output),
                        swapped(given.kernel),
                        std::move(window),
                        {},
                        given.batch_groups,
                        given.feature_groups});
  }
  const std::int64_t groups = given.feature_groups * given.batch_groups;
  ir::Dims spatial = given.kernel.spatial;
  std::ranges::sort(spatial);
  const ir::ValueId kernel =
      ops::reverse(builder, move_groups(builder, other, groups, given.kernel.batch, given.kernel.feature),
                   std::move(spatial));
  const ir::ValueId result =
      convolution(builder, cotangent, kernel,
                  {given.output, swapped(given.kernel), given.input, std::move(window), {}, groups});
  return move_groups(builder, result, given.batch_groups, given.input.feature, given.input.batch);
}

}  // namespace meshard::jax
