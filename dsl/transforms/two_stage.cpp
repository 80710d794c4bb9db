#include "dsl/transforms/two_stage.hpp"

#include <array>
#include <limits>
#include <utility>

#include "dsl/ops/approx_top_k.hpp"
#include "dsl/ops/constant.hpp"
#include "dsl/ops/elementwise.hpp"
#include "dsl/ops/gather_scatter.hpp"
#include "dsl/ops/kernel.hpp"
#include "dsl/ops/kernel_attributes.hpp"
#include "dsl/ops/reduce.hpp"
#include "dsl/ops/scalar_body.hpp"
#include "dsl/ops/shape.hpp"
#include "dsl/ops/sort.hpp"
#include "dsl/ops/window.hpp"
#include "dsl/support/checked.hpp"

namespace meshard {
namespace {

using ir::ValueId;

// One dimension, as the tiles of its sharding. The last ones may be short.
struct TiledDim {
  int dim = 0;
  std::int64_t extent = 0, tiles = 1;

  [[nodiscard]] std::int64_t tile_size() const { return ceil_div(extent, tiles); }
  [[nodiscard]] std::int64_t padding() const { return tiles * tile_size() - extent; }
};

// The values that an expansion makes have no layout yet, so no stage is split again.
TiledDim tiled_dim(const ir::Module& module, ValueId value, int dim) {
  const Layout* layout = module.values[value].layout.get();
  const Shape& shape = module.type(value).shape;
  const bool sharded = layout != nullptr && layout->is_spec() && element_count(shape) > 0;
  return {dim, shape[dim], sharded ? tile_count(layout->sharding.dims[dim]) : 1};
}

ValueId pad_along(ir::Builder& builder, ValueId x, ValueId filler, int dim, std::int64_t low,
                  std::int64_t high) {
  Shape before(builder.type(x).rank());
  Shape after = before;
  before[dim] = low;
  after[dim] = high;
  return ops::pad(builder, x, filler, std::move(before), std::move(after));
}

ValueId slice_along(ir::Builder& builder, ValueId x, int dim, std::int64_t start, std::int64_t size) {
  Box box = whole_box(builder.type(x).shape);
  box[dim] = {start, start + size};
  return ops::slice(builder, x, std::move(box));
}

// The dimension becomes two: the tile, and the index within it. `filler` is read only if a tile is short.
ValueId split_into_tiles(ir::Builder& builder, ValueId x, const TiledDim& tiled, ValueId filler) {
  Shape shape = builder.type(x).shape;
  shape[tiled.dim] = tiled.tile_size();
  shape.insert(shape.begin() + tiled.dim, tiled.tiles);
  if (tiled.padding() > 0) x = pad_along(builder, x, filler, tiled.dim, 0, tiled.padding());
  return ops::reshape(builder, x, shape);
}

ValueId join_tiles(ir::Builder& builder, ValueId x, int dim) {
  Shape shape = builder.type(x).shape;
  shape[dim + 1] *= shape[dim];
  shape.erase(shape.begin() + dim);
  return ops::reshape(builder, x, shape);
}

ops::WindowDimension cumulative_window(std::int64_t extent, bool reverse) {
  return {.size = extent, .low = reverse ? 0 : extent - 1, .high = reverse ? extent - 1 : 0};
}

// Each tile is scanned alone, and then combined with the total of the tiles before it.
std::optional<ir::Values> scan_in_two_stages(ir::Builder& builder, const ir::Operation& operation,
                                             const ops::ReduceWindowAttributes& attributes) {
  const std::optional<int> cumulative_dim =
      ops::cumulative_dim(attributes.window, attributes.body, builder.type(operation.operands[0]).shape);
  if (operation.results.size() != 1 || !cumulative_dim) return std::nullopt;
  const int dim = *cumulative_dim;
  const TiledDim tiled = tiled_dim(builder.module, operation.operands[0], dim);
  if (tiled.tiles == 1 || tiled.tile_size() == 1 ||
      tiled_dim(builder.module, operation.results[0], dim).tiles == 1)
    return std::nullopt;
  const bool reverse = attributes.window[dim].high > 0;
  // Every tile starts from the initial value. StableHLO allows that, but it shows unless the value is an
  // identity.
  const ValueId initial = operation.operands[1];
  const std::optional<Scalar> start = ops::splat_value(builder.module, initial);
  const std::optional<Mode> kind = ops::reduce_kind_of(attributes.body);
  if (!start || (kind && !ops::is_identity(*start, *kind, builder.type(initial).dtype))) return std::nullopt;

  const auto scan = [&](ValueId x, int along) {
    const Type& type = builder.type(x);
    ops::Window cumulative(type.rank());
    cumulative[along] = cumulative_window(type.shape[along], reverse);
    return builder.add(ops::reduce_window_op(*builder.module.context, std::move(cumulative), attributes.body),
                       {x, initial}, type);
  };
  const ValueId local = scan(split_into_tiles(builder, operation.operands[0], tiled, initial), dim + 1);
  const ValueId totals = slice_along(builder, local, dim + 1, reverse ? 0 : tiled.tile_size() - 1, 1);
  const ValueId shifted =
      slice_along(builder, pad_along(builder, totals, initial, dim, 1, 1), dim, reverse ? 2 : 0, tiled.tiles);
  const Type& type = builder.type(local);
  const ValueId before = ops::broadcast(builder, scan(shifted, dim), type.shape, ir::all_dims(type.rank()));
  const ValueId whole = ops::map_body(
      builder, attributes.body, reverse ? ir::Values{local, before} : ir::Values{before, local}, type.shape);
  return ir::Values{slice_along(builder, join_tiles(builder, whole, dim), dim, 0, tiled.extent)};
}

// A candidate travels with its index, so they must be few to be cheaper than the elements.
bool has_few_candidates(const TiledDim& tiled, std::int64_t k) {
  constexpr int kLeastElementsPerCandidate = 4;
  return tiled.tiles > 1 && k > 0 && k <= tiled.tile_size() / kLeastElementsPerCandidate;
}

ValueId integer_scalar(ir::Builder& builder, std::int64_t number, DType dtype) {
  return ops::fill(builder, {static_cast<double>(number), number}, {dtype, {}});
}

// The signed integer that is as wide as the dtype, if the dtype is that integer or an IEEE float.
std::optional<DType> order_key_dtype(DType dtype) {
  if (dtype == DType::F16 || dtype == DType::BF16) return DType::S16;
  if (dtype == DType::F32) return DType::S32;
  if (dtype == DType::F64) return DType::S64;
  return is_signed_integer(dtype) && ops::bit_width(dtype) >= 8 ? std::optional(dtype) : std::nullopt;
}

// Between a float's bits and an integer in the float's total order, either way.
ValueId flip_negative(ir::Builder& builder, ValueId bits) {
  using enum ScalarOp;
  const DType dtype = builder.type(bits).dtype;
  const ValueId sign = ops::elementwise(builder, ShiftRightArithmetic,
                                        {bits, integer_scalar(builder, ops::bit_width(dtype) - 1, dtype)});
  return ops::elementwise(
      builder, Xor,
      {bits, ops::elementwise(builder, ShiftRightLogical, {sign, integer_scalar(builder, 1, dtype)})});
}

// The values and their indices.
std::pair<ValueId, ValueId> add_top_k(ir::Builder& builder, ValueId x, std::int64_t k) {
  ir::Context& context = *builder.module.context;
  Type type = builder.type(x);
  type.shape.back() = k;
  const std::array types{context.type(type), context.type({DType::S32, type.shape})};
  const ir::OpId id = builder.add(ops::top_k_op(context, k), {x}, types);
  const ir::Values& results = builder.module.operations[id].results;
  return {results[0], results[1]};
}

// The k largest of each tile's k largest. The candidates stay in the tiles' order, so ties fall as they
// would.
std::optional<ir::Values> top_k_in_two_stages(ir::Builder& builder, ValueId x, std::int64_t k) {
  const Type& type = builder.type(x);
  const int dim = type.rank() - 1;
  const TiledDim tiled = tiled_dim(builder.module, x, dim);
  const std::optional<DType> key = order_key_dtype(type.dtype);
  if (!has_few_candidates(tiled, k) || (tiled.padding() > 0 && !key)) return std::nullopt;

  // Padding must lose to every element. The least float is a NaN, which no constant spells, so short tiles
  // are ranked as integers.
  const bool by_key = tiled.padding() > 0 && *key != type.dtype;
  if (by_key) x = flip_negative(builder, ops::bitcast(builder, x, *key));
  const ValueId least =
      tiled.padding() > 0
          ? integer_scalar(builder, std::numeric_limits<std::int64_t>::min() >> (64 - ops::bit_width(*key)),
                           *key)
          : ValueId();
  const auto [candidates, within_tile] = add_top_k(builder, split_into_tiles(builder, x, tiled, least), k);
  const ValueId tile_starts = ops::elementwise(builder, ScalarOp::Multiply,
                                               {ops::iota(builder, builder.type(within_tile), dim),
                                                integer_scalar(builder, tiled.tile_size(), DType::S32)});
  const ValueId indices =
      join_tiles(builder, ops::elementwise(builder, ScalarOp::Add, {within_tile, tile_starts}), dim);

  const auto [values, winners] = add_top_k(builder, join_tiles(builder, candidates, dim), k);
  const ir::Op* take_along = ops::gather_op(*builder.module.context,
                                            {.collapsed_dims = {dim},
                                             .operand_batching_dims = ir::all_dims(dim),
                                             .indices_batching_dims = ir::all_dims(dim),
                                             .start_index_map = {dim},
                                             .index_vector_dim = dim + 1},
                                            Shape(dim + 1, 1));
  const ValueId found = builder.add(take_along, {indices, winners}, builder.type(winners));
  return ir::Values{by_key ? ops::bitcast(builder, flip_negative(builder, values), type.dtype) : values,
                    found};
}

std::optional<ir::Values> approx_top_k_in_two_stages(ir::Builder& builder, const ir::Operation& operation,
                                                     const ops::ApproxTopK& op) {
  const TiledDim tiled = tiled_dim(builder.module, operation.operands[0], op.dim);
  const std::int64_t k = builder.type(operation.results[0]).shape[op.dim];
  if (!has_few_candidates(tiled, k)) return std::nullopt;
  const std::size_t count = operation.results.size();
  ir::Values arrays;
  for (std::size_t i = 0; i < count; ++i)
    arrays.push_back(split_into_tiles(builder, operation.operands[i], tiled, operation.operands[count + i]));
  arrays = ops::sorted_prefix(builder, arrays, op.dim + 1, op.comparator, k);
  for (ValueId& array : arrays) array = join_tiles(builder, array, op.dim);
  return ops::sorted_prefix(builder, arrays, op.dim, op.comparator, k);
}

}  // namespace

std::optional<ir::Values> expand_in_two_stages(ir::Builder& builder, ir::OpId id) {
  // The operation is copied, since the builder adds to its table.
  const auto operation = [&] { return builder.module.operations[id]; };
  const ir::Op& op = *builder.module.operations[id].op;
  if (op.kind() == ir::OpKind::Composite) {
    const auto* approximate = dynamic_cast<const ops::ApproxTopK*>(&op);
    return approximate != nullptr ? approx_top_k_in_two_stages(builder, operation(), *approximate)
                                  : std::nullopt;
  }
  if (op.kind() != ir::OpKind::Kernel) return std::nullopt;
  const ops::KernelAttributes attributes = static_cast<const ops::KernelOp&>(op).kernel_attributes();
  if (const auto* top_k = std::get_if<ops::TopKAttributes>(&attributes.of_op))
    return top_k_in_two_stages(builder, operation().operands[0], top_k->k);
  if (const auto* scan = std::get_if<ops::ReduceWindowAttributes>(&attributes.of_op))
    return scan_in_two_stages(builder, operation(), *scan);
  return std::nullopt;
}

}  // namespace meshard
