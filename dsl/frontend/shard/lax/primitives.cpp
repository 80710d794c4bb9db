// lax's primitives that the library builds on. Those whose names start with "_" are for it alone.
#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "dsl/frontend/shard/builtins/selection.hpp"
#include "dsl/frontend/shard/transformations/tracing.hpp"
#include "dsl/ir/name_stack.hpp"
#include "dsl/ops/placement.hpp"
#include "dsl/ops/shape.hpp"
#include "dsl/ops/sort.hpp"
#include "dsl/support/checked.hpp"
#include "dsl/support/wording.hpp"
#include "dsl/transforms/jax/kernel_ops.hpp"

namespace meshard::language {
namespace {

// Adds the op that make(builder, operand ids) does, and has it check its types.
template <class Make>
Tensor add_checked(Builder& builder, std::span<const Tensor> operands, const Make& make) {
  const ir::Values ids = builder.operand_ids(operands);
  return builder.tensor(builder.emit([&](ir::Builder& inner) {
    const ir::ValueId made = make(inner, ids);
    for (const ir::OpId id : inner.ops)
      inner.module.operations[id].op->verify(ir::signature_of(inner.module, inner.module.operations[id]));
    return made;
  }));
}

Dims dims_in(const Value& given, const Type& type, std::string_view what) {
  Dims dims;
  for (const std::int64_t dim : as_integers(given, what)) dims.push_back(as_dim(dim, type));
  ir::expect_dims(dims, type.rank(), what);
  return dims;
}

const Values& as_pair(const Value& value, std::string_view what, std::string_view expected) {
  if (!is_pair(value)) wrong_kind(value, what, expected);
  return *items_if(value);
}

// The first two arguments, in the dtype of the result. The last two are precision and preferred_element_type.
std::vector<Tensor> product_operands(const Call& call) {
  const Value& precision = call.arguments.end()[-2];
  if (precision.get<DType>() != nullptr) wrong_kind(precision, "precision", "None, a Precision or its name");
  const Value& preferred = call.arguments.back();
  std::vector<Tensor> x = promote(
      call.builder, std::span(call.arguments).first(2),
      preferred.is_none() ? std::nullopt : std::optional(as_dtype(preferred, "preferred_element_type")));
  require_computable(x[0].dtype());
  return x;
}

Value dot_general(const Call& call) {
  constexpr std::string_view kForm = "((lhs_contracting, rhs_contracting), (lhs_batch, rhs_batch))";
  const std::vector<Tensor> x = product_operands(call);
  const Values& numbers = as_pair(call[2], "dimension_numbers", kForm);
  const auto part = [&](int kind, int side) {
    return dims_in(as_pair(numbers[kind], "dimension_numbers", kForm)[side], x[side].type(),
                   "dimension_numbers");
  };
  const ops::DotDimensions dims{part(1, 0), part(1, 1), part(0, 0), part(0, 1)};
  return add_checked(call.builder, x, [&](ir::Builder& inner, const ir::Values& ids) {
    return inner.add(inner.op<ops::DotGeneral>(dims), ids,
                     {x[0].dtype(), ops::dot_shape(dims, x[0].shape(), x[1].shape())});
  });
}

Value ragged_dot(const Call& call) {
  std::vector<Tensor> x = product_operands(call);
  x.push_back(as_indices(call.builder, call[2]));
  if (x[0].rank() != 2 || x[1].rank() != 3 || x[2].shape() != Shape{x[1].shape()[0]} ||
      x[0].shape()[1] != x[1].shape()[1]) {
    bad_input(fmt::format("ragged_dot cannot multiply {} by {} in groups of {}", type_text(x[0].type()),
                          type_text(x[1].type()), type_text(x[2].type())),
              "it takes [m, k], [groups, k, n] and [groups]");
  }
  return add_checked(call.builder, x, [](ir::Builder& inner, const ir::Values& ids) {
    return jax::ragged_dot(inner, ids[0], ids[1], ids[2], 1);
  });
}

// `specs` has the dimensions of the input, the kernel and the output: batch or output feature, feature, and
// the spatial ones. `window` has the strides, the padding as one list, and the two dilations.
Value convolution(const Call& call) {
  const std::vector<Tensor> x = product_operands(call);
  const auto dims_of = [&](std::size_t array) {
    const Dims dims = dims_in(items_if(call[2])->at(array), x[0].type(), "dimension_numbers");
    if (dims.size() < 2 || std::ssize(dims) != x[0].rank() || x[1].rank() != x[0].rank())
      bad_input(fmt::format("dimension_numbers must name every dimension of both {} and {}",
                            type_text(x[0].type()), type_text(x[1].type())));
    return ops::ConvolutionDims{dims[0], dims[1], {dims.begin() + 2, dims.end()}};
  };
  const auto list = [&](std::size_t which) {
    return as_integers(items_if(call[3])->at(which), "the window");
  };
  ops::ConvolutionAttributes attributes{dims_of(0), dims_of(1), dims_of(2)};
  Shape sizes;
  for (const int dim : attributes.kernel.spatial) sizes.push_back(x[1].shape()[dim]);
  attributes.window = ops::make_window({sizes, list(0), list(1), list(2), list(3)}, sizes.size());
  attributes.feature_groups = as_integer(call[4], "feature_group_count");
  attributes.batch_groups = as_integer(call[5], "batch_group_count");
  if (std::min(attributes.feature_groups, attributes.batch_groups) < 1)
    bad_input("a count of groups must be 1 or more");
  return add_checked(call.builder, x, [&](ir::Builder& inner, const ir::Values& ids) {
    return jax::convolution(inner, ids[0], ids[1], attributes);
  });
}

Value sort(const Call& call) {
  Builder& builder = call.builder;
  const bool is_several = items_if(call[0]) != nullptr;
  const std::vector<Tensor> arrays = tensors_of(builder, is_several ? *items_if(call[0]) : Values{call[0]});
  as_flag(call[2], "is_stable");  // every sort is
  const std::int64_t keys = as_integer(call[3], "num_keys");
  if (keys < 1 || keys > std::ssize(arrays))
    bad_input(
        fmt::format("num_keys is {}, but sort is given {}", keys, counted(std::ssize(arrays), "array")));
  for (const Tensor& x : arrays) {
    require_computable(x.dtype());
    if (x.shape() != arrays[0].shape())
      bad_input(fmt::format("cannot sort {} along with {}: their shapes differ", type_text(x.type()),
                            type_text(arrays[0].type())));
  }
  const int dim = as_dim(call[1], arrays[0].type());
  const ir::Values ids = builder.operand_ids(arrays);
  const std::vector<Tensor> sorted = tensors_at(builder, builder.emit([&](ir::Builder& inner) {
    return jax::sort(inner, ids, dim, static_cast<int>(keys));
  }));
  return is_several ? tuple_of(Values(sorted.begin(), sorted.end())) : sorted[0];
}

Value top_k(const Call& call) {
  Builder& builder = call.builder;
  const Tensor given = call.tensor(0);
  require_computable(given.dtype());
  Dims order = all_dims(given.rank());
  const int dim = as_dim(call[2], given.type());
  std::swap(order[dim], order.back());
  const Tensor x = builder.transpose(given, order);
  Shape shape = x.shape();
  const std::int64_t k = as_integer(call[1], "k");
  if (k < 0 || k > shape.back())
    bad_input(fmt::format("k is {}, but dimension {} of {} has {}", k, dim, type_text(given.type()),
                          counted(shape.back(), "element")));
  shape.back() = k;
  const ir::Values found = builder.emit([&](ir::Builder& inner) {
    ir::Context& context = *inner.module.context;
    const std::array types = {context.type({x.dtype(), shape}), context.type({DType::S32, shape})};
    return inner.module.operations[inner.add(ops::top_k_op(context, k), {builder.id_of(x)}, types)].results;
  });
  return tuple_of(Values{builder.transpose(builder.tensor(found[0]), order),
                         builder.transpose(builder.tensor(found[1]), order)});
}

Value cumulative(const Call& call) {
  const Tensor x = call.tensor(0);
  require_computable(x.dtype());
  const Mode kind = as_mode(call[1], "");
  const int dim = as_dim(call[2], x.type());
  const bool reverse = as_flag(call[3], "reverse");
  const Tensor identity = call.builder.constant({.value = identity_of(kind, x.dtype())}, {x.dtype(), {}});
  return add_checked(call.builder, std::array{x, identity}, [&](ir::Builder& inner, const ir::Values& ids) {
    return jax::cumulative(inner, ids[0], ids[1], kind, dim, reverse);
  });
}

// A negative width is a slice of the padded array.
Value lax_pad(const Call& call) {
  Builder& builder = call.builder;
  const Tensor x = call.tensor(0);
  const Tensor fill = as_tensor(builder, call[1], x.dtype());
  if (fill.rank() != 0) wrong_kind(call[1], "padding_value", "one number");
  const Values config = as_items(call[2], "padding_config");
  if (std::ssize(config) != x.rank())
    wrong_kind(call[2], "padding_config", "a (low, high, interior) for each dimension");
  std::array<Shape, 3> widths;
  Type padded = x.type();
  Box kept;
  for (int d = 0; d < x.rank(); ++d) {
    const Shape given = as_integers(config[d], "padding_config");
    if (given.size() != 3 || given[2] < 0)
      wrong_kind(config[d], "each item of padding_config", "(low, high, interior), the last not negative");
    for (int i = 0; i < 3; ++i) widths[i].push_back(std::max<std::int64_t>(given[i], 0));
    std::int64_t& extent = padded.shape[d];
    extent = checked_add(checked_add(extent, checked_mul(std::max<std::int64_t>(extent - 1, 0), given[2])),
                         checked_add(widths[0][d], widths[1][d]));
    if (given[0] < -extent || given[1] < -extent ||
        extent + std::min<std::int64_t>(given[0], 0) + std::min<std::int64_t>(given[1], 0) < 0)
      bad_input(fmt::format("{} takes more off dimension {} of {} than it has", describe(config[d]), d,
                            type_text(x.type())));
    kept.push_back(tight(Range{widths[0][d] - given[0], extent + given[1] - widths[1][d]}));
  }
  builder.module.compiled = true;
  return builder.slice(
      builder.add(builder.op<ops::Pad>(widths[0], widths[1], widths[2]), std::array{x, fill}, padded),
      std::move(kept));
}

Value broadcast_in_dim(const Call& call) {
  const Tensor x = call.tensor(0);
  const Type type{x.dtype(), as_integers(call[1], "the shape")};
  check_type(type);
  const Dims dims = dims_in(call[2], type, "broadcast_dimensions");
  if (!std::ranges::is_sorted(dims)) wrong_kind(call[2], "broadcast_dimensions", "ascending");
  ops::Broadcast(dims).verify({{&x.type()}, {&type}});
  return call.builder.broadcast(x, type.shape, dims);
}

// So that a loop over the rows gathers them once, and not one in each trip.
Value with_whole_rows(const Call& call) {
  Builder& builder = call.builder;
  const Tensor x = call.tensor(0);
  if (!builder.mesh) return x;
  const Annotation open{replicated(builder.mesh, x.rank()), (std::uint64_t{1} << x.rank()) - 2};
  return builder.add(builder.op<ops::Placement>(ops::Placement::Role::ShardingConstraint), {&x, 1}, x.type(),
                     annotate(open));
}

Value as_attention_kernel(const Call& call) {
  Value result;
  ir::in_scope(call.builder.module, ir::attention_scope(as_real(call[0], "density")),
               [&] { result = call_value(call.builder, call[1], {}); });
  return result;
}

constexpr auto kLaxFunctions = std::to_array<Builtin>({
    {"dot_general",
     "lhs, rhs, dimension_numbers, precision=None, preferred_element_type=None, out_sharding=None",
     "a product with any contracted and batch dimensions", dot_general},
    {"ragged_dot", "lhs, rhs, group_sizes, precision=None, preferred_element_type=None, out_sharding=None",
     "each group of consecutive rows of lhs, times that group's matrix of rhs", ragged_dot},
    {"lax.sort", "operand, dimension=-1, is_stable=True, num_keys=1",
     "an array, or several by the first num_keys, in ascending order", sort},
    {"top_k", "x, k, axis=-1", "the k largest along an axis, and their indices", top_k},
    {"lax.pad", "x, padding_value, padding_config",
     "x with a border, which may be negative, and with gaps between its elements", lax_pad},
    {"broadcast_in_dim", "x, shape, broadcast_dimensions, out_sharding=None",
     "x stretched to a shape, with its dimensions in those places", broadcast_in_dim},
    {"_convolution",
     "lhs, rhs, specs, window, feature_groups, batch_groups, precision, preferred_element_type", "",
     convolution},
    {"_cumulative", "x, kind, axis, reverse", "", cumulative},
    {"_with_whole_rows", "x", "", with_whole_rows},
    {"_as_attention_kernel", "density, f", "", as_attention_kernel},
});

}  // namespace

std::span<const Builtin> lax_functions() { return kLaxFunctions; }

}  // namespace meshard::language
