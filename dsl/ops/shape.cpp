#include "dsl/ops/shape.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <ranges>

#include <fmt/core.h>

#include "dsl/ir/indexing_map.hpp"
#include "dsl/ops/op_state.hpp"
#include "dsl/ops/reshape_rule.hpp"
#include "dsl/support/checked.hpp"
#include "dsl/support/limits.hpp"
#include "dsl/support/wording.hpp"

namespace meshard::ops {
namespace {

using ir::braced;
using ir::Builder;
using ir::Dims;
using ir::Signature;
using ir::ValueId;

// One factor for each dimension, whatever its size in each tensor that has it.
template <class Permuted>
OpShardingRule same_dimensions_rule(const Signature& types, const Permuted& permuted) {
  OpShardingRule rule = types.empty_rule();
  for (int d = 0; d < types.result().rank(); ++d) {
    const int factor = rule.add_factor(types.result().shape[d],
                                       permuted(d) ? FactorKind::Permutation : FactorKind::PassThrough);
    for (FactorMap& tensor : rule.tensors) {
      if (d < std::ssize(tensor)) tensor[d] = {factor};
    }
  }
  return rule;
}

OpShardingRule resizing_rule(const Signature& types) {
  return same_dimensions_rule(types,
                              [&](int d) { return types.operand().shape[d] != types.result().shape[d]; });
}

void expect_one_per_dim(std::size_t count, const Type& operand, std::string_view what) {
  if (count == operand.shape.size()) return;
  bad_input(fmt::format("{} has {}, but {} has {}", what,
                        counted(static_cast<std::int64_t>(count), "element"), type_text(operand),
                        counted(operand.rank(), "dimension")));
}

Shape with_first(std::int64_t first, Shape rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

Dims with_batch_dim(const Dims& dims) { return joined({0}, shifted(dims)); }

Shape transposed(const Shape& shape, const Dims& order) {
  Shape result;
  for (const int d : order) result.push_back(shape[d]);
  return result;
}

bool is_zero(std::int64_t width) { return width == 0; }

// Each element gets its interior padding in a new dimension that is then merged with its own: `leading` of it
// in front, and the rest behind.
ValueId spread_out(Builder& builder, ValueId x, ValueId value, const Shape& interior, const Shape& leading) {
  Shape split;
  Shape in_front;
  Shape behind;
  Shape merged = builder.type(x).shape;
  for (std::size_t d = 0; d < merged.size(); ++d) {
    split.push_back(merged[d]);
    in_front.push_back(0);
    behind.push_back(0);
    if (interior[d] == 0) continue;
    split.push_back(1);
    in_front.push_back(leading[d]);
    behind.push_back(interior[d] - leading[d]);
    merged[d] = checked_mul(merged[d], interior[d] + 1);
  }
  return reshape(builder, pad(builder, reshape(builder, x, split), value, in_front, behind), merged);
}

const ir::Op* read_slice(OpState& state) {
  const Shape starts = state.integers({"start_indices"});
  const Shape limits = state.integers({"limit_indices"});
  const Shape strides = state.integers({"strides"});
  if (limits.size() != starts.size() || strides.size() != starts.size())
    bad_input("start_indices, limit_indices and strides differ in length");
  Box box;
  for (std::size_t d = 0; d < starts.size(); ++d) box.push_back({starts[d], limits[d], strides[d]});
  return state.make<Slice>(std::move(box));
}

// stablehlo.broadcast, which only adds leading dimensions.
const ir::Op* read_leading_broadcast(OpState& state) {
  const Shape sizes = state.integers({"broadcast_sizes", "sizes"});
  expect_counts(state.types(), 1, 1);
  Type expected = state.types().operand();
  Dims dims(expected.shape.size());
  std::iota(dims.begin(), dims.end(), static_cast<int>(sizes.size()));
  expected.shape.insert(expected.shape.begin(), sizes.begin(), sizes.end());
  ir::expect_type(state.types().result(), expected);
  return state.make<Broadcast>(std::move(dims));
}

constexpr auto kShapeImporters = std::to_array<OpImporter>({
    {"stablehlo.broadcast", read_leading_broadcast},
    {"stablehlo.broadcast_in_dim",
     [](OpState& state) { return state.make<Broadcast>(state.dims({"broadcast_dimensions", "dims"})); }},
    {"stablehlo.concatenate",
     [](OpState& state) { return state.make<Concatenate>(state.dim({"dimension", "dim"})); }},
    {"stablehlo.pad",
     [](OpState& state) {
       return state.make<Pad>(state.integers({"edge_padding_low", "low"}),
                              state.integers({"edge_padding_high", "high"}),
                              state.integers({"interior_padding", "interior"}));
     }},
    {"stablehlo.reshape", [](OpState& state) { return state.make<Reshape>(); }},
    {"stablehlo.reverse",
     [](OpState& state) { return state.make<Reverse>(state.dims({"dimensions", "dims"})); }},
    {"stablehlo.slice", read_slice},
    {"stablehlo.transpose",
     [](OpState& state) { return state.make<Transpose>(state.dims({"permutation", "dims"})); }},
});

}  // namespace

std::span<const OpImporter> shape_importers() { return kShapeImporters; }

Dims shifted(Dims dims) {
  for (int& dim : dims) ++dim;
  return dims;
}

ir::Dims joined(ir::Dims first, const ir::Dims& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

ir::Dims inverse_order(const ir::Dims& order) { return ascending_order(order); }

ir::Dims ascending_order(const std::vector<int>& keys) {
  ir::Dims order = ir::all_dims(static_cast<int>(keys.size()));
  std::ranges::sort(order, {}, [&](int position) { return keys[position]; });
  return order;
}

std::string Broadcast::attributes() const { return "dimensions=" + braced(dims); }

void Broadcast::verify(const Signature& types) const {
  expect_counts(types, 1, 1);
  const Type& operand = types.operand();
  const Type& result = types.result();
  expect_one_per_dim(dims.size(), operand, "broadcast_dimensions");
  ir::expect_dims(dims, result.rank(), "broadcast_dimensions");
  if (result.dtype != operand.dtype) ir::expect_type(result, {operand.dtype, result.shape});
  for (int d = 0; d < operand.rank(); ++d) {
    if (operand.shape[d] != 1 && operand.shape[d] != result.shape[dims[d]])
      bad_input(fmt::format("dimension {} of {} cannot become dimension {} of {}", d, type_text(operand),
                            dims[d], type_text(result)));
  }
}

std::optional<OpShardingRule> Broadcast::sharding_rule(const Signature& types) const {
  OpShardingRule rule = types.empty_rule();
  const Shape& result = types.result().shape;
  for (int d = 0; d < std::ssize(result); ++d) {
    const auto found = std::ranges::find(dims, d);
    int source = found == dims.end() ? kNoDim : static_cast<int>(found - dims.begin());
    if (source != kNoDim && types.operand().shape[source] != result[d]) {
      rule.add_factor(std::array{source, kNoDim}, 1);
      source = kNoDim;
    }
    rule.add_factor(std::array{source, d}, result[d]);
  }
  return rule;
}

const ir::Op* Broadcast::batched(Builder& builder, const Signature& /*types*/) const {
  return builder.op<Broadcast>(with_batch_dim(dims));
}

std::vector<IndexingMap> Broadcast::indexing_maps(const Signature& types) const {
  Dims walked = dims;
  for (std::size_t d = 0; d < dims.size(); ++d) {
    if (types.operand().shape[d] != types.result().shape[dims[d]]) walked[d] = kNoDim;
  }
  return {spread_map(types.result().shape, walked)};
}

std::string Transpose::attributes() const { return "dimensions=" + braced(order); }

void Transpose::verify(const Signature& types) const {
  expect_counts(types, 1, 1);
  const Type& operand = types.operand();
  expect_one_per_dim(order.size(), operand, "the permutation");
  ir::expect_dims(order, operand.rank(), "the permutation");
  ir::expect_type(types.result(), {operand.dtype, transposed(operand.shape, order)});
}

std::optional<OpShardingRule> Transpose::sharding_rule(const Signature& types) const {
  OpShardingRule rule = types.empty_rule();
  for (int d = 0; d < std::ssize(order); ++d)
    rule.add_factor(std::array{order[d], d}, types.result().shape[d]);
  return rule;
}

const ir::Op* Transpose::batched(Builder& builder, const Signature& /*types*/) const {
  return builder.op<Transpose>(with_batch_dim(order));
}

std::vector<IndexingMap> Transpose::indexing_maps(const Signature& types) const {
  return {spread_map(types.result().shape, inverse_order(order))};
}

void Reshape::verify(const Signature& types) const {
  expect_counts(types, 1, 1);
  if (types.operand().dtype != types.result().dtype ||
      element_count(types.operand().shape) != element_count(types.result().shape))
    bad_input(
        fmt::format("{} cannot be reshaped to {}", type_text(types.operand()), type_text(types.result())));
}

std::optional<OpShardingRule> Reshape::sharding_rule(const Signature& types) const {
  return reshape_rule(types.operand().shape, types.result().shape);
}

std::string Slice::attributes() const {
  std::string text;
  for (const Range& range : box)
    text += fmt::format("{}[{}:{}:{}]", text.empty() ? "" : ", ", range.start, range.stop, range.step);
  return "slice={" + text + "}";
}

void Slice::verify(const Signature& types) const {
  expect_counts(types, 1, 1);
  const Type& operand = types.operand();
  expect_one_per_dim(box.size(), operand, "the slice");
  for (int d = 0; d < operand.rank(); ++d) {
    const Range& range = box[d];
    if (range.start < 0 || range.stop < range.start || range.stop > operand.shape[d] || range.step < 1)
      bad_input(fmt::format("{}:{}:{} is no slice of dimension {} of {}", range.start, range.stop, range.step,
                            d, type_text(operand)));
  }
  ir::expect_type(types.result(), {operand.dtype, shape_of(box)});
}

std::optional<OpShardingRule> Slice::sharding_rule(const Signature& types) const {
  return resizing_rule(types);
}

const ir::Op* Slice::batched(Builder& builder, const Signature& types) const {
  Box wider = box;
  wider.insert(wider.begin(), {0, types.result().shape[0], 1});
  return builder.op<Slice>(std::move(wider));
}

std::vector<IndexingMap> Slice::indexing_maps(const Signature& types) const {
  IndexingMap map = identity_map(types.result().shape);
  for (std::size_t d = 0; d < box.size(); ++d) {
    const Range range = tight(box[d]);
    map.dim_maps[d].segments = {{0, range.size(), range.start, range.step}};
  }
  return {std::move(map)};
}

std::string Reverse::attributes() const { return "dimensions=" + braced(dims); }

void Reverse::verify(const Signature& types) const {
  expect_counts(types, 1, 1);
  ir::expect_dims(dims, types.operand().rank(), "dimensions");
  ir::expect_type(types.result(), types.operand());
}

std::optional<OpShardingRule> Reverse::sharding_rule(const Signature& types) const {
  return same_dimensions_rule(types, [&](int d) { return ir::has_dim(dims, d); });
}

const ir::Op* Reverse::batched(Builder& builder, const Signature& /*types*/) const {
  return builder.op<Reverse>(shifted(dims));
}

std::vector<IndexingMap> Reverse::indexing_maps(const Signature& types) const {
  const Shape& shape = types.result().shape;
  IndexingMap map = identity_map(types.result().shape);
  for (const int d : dims) map.dim_maps[d].segments = {{0, shape[d], shape[d] - 1, -1}};
  return {std::move(map)};
}

Pad::Pad(Shape low, Shape high, Shape interior)
    : low(std::move(low)),
      high(std::move(high)),
      interior(interior.empty() ? Shape(this->low.size()) : std::move(interior)) {}

std::string Pad::attributes() const {
  return fmt::format("low={}, high={}, interior={}", braced(low), braced(high), braced(interior));
}

void Pad::verify(const Signature& types) const {
  expect_counts(types, 2, 1);
  Type padded = types.operand();
  expect_one_per_dim(low.size(), padded, "the low padding");
  expect_one_per_dim(high.size(), padded, "the high padding");
  expect_one_per_dim(interior.size(), padded, "the interior padding");
  Type value{padded.dtype, {}};
  for (int d = 0; d < padded.rank(); ++d) {
    if (interior[d] < 0 || std::min(low[d], high[d]) < -limits::kExtent ||
        std::max({low[d], high[d], interior[d]}) > limits::kExtent)
      bad_input(fmt::format("the padding of dimension {} is out of range: {}", d, attributes()));
    std::int64_t& extent = padded.shape[d];
    if (d < types.operand(1).rank() && low[d] == 0 && high[d] == 0 && interior[d] == 0)
      value.shape.push_back(extent);
    extent = checked_add(checked_mul(std::max<std::int64_t>(extent - 1, 0), interior[d]),
                         extent + low[d] + high[d]);
  }
  ir::expect_type(types.operand(1), value, "the padding value");
  ir::expect_type(types.result(), padded);
}

std::optional<OpShardingRule> Pad::sharding_rule(const Signature& types) const {
  return resizing_rule(types);
}

std::optional<ir::Values> Pad::expand(Builder& builder, const ir::Values& operands,
                                      const Signature& types) const {
  const auto is_negative = [](std::int64_t width) { return width < 0; };
  if (std::ranges::all_of(interior, is_zero) && std::ranges::none_of(low, is_negative) &&
      std::ranges::none_of(high, is_negative))
    return std::nullopt;
  const Shape& result = types.result().shape;
  Shape between = interior;
  Shape leading;  // so that the transpose of x[1::2] needs no shift, which would cross between shards
  for (std::size_t d = 0; d < result.size(); ++d) {
    if (types.operand().shape[d] <= 1) between[d] = 0;
    leading.push_back(low[d] >= 0 && high[d] >= 0 && low[d] + high[d] == between[d] ? low[d] : 0);
  }
  const ValueId x = spread_out(builder, operands[0], operands[1], between, leading);
  Shape before;
  Shape after;
  Box kept;
  for (std::size_t d = 0; d < result.size(); ++d) {
    const std::int64_t shift = low[d] - leading[d];
    before.push_back(std::max<std::int64_t>(shift, 0));
    after.push_back(std::max<std::int64_t>(high[d] - between[d] + leading[d], 0));
    kept.push_back({before[d] - shift, before[d] - shift + result[d], 1});
  }
  return ir::Values{slice(builder, pad(builder, x, operands[1], before, after), kept)};
}

const ir::Op* Pad::batched(Builder& builder, const Signature& /*types*/) const {
  return builder.op<Pad>(with_first(0, low), with_first(0, high), with_first(0, interior));
}

// The operand in the middle, and for each dimension the border that those before it have not yet filled.
std::vector<IndexingMap> Pad::indexing_maps(const Signature& types) const {
  const Shape& shape = types.result().shape;
  std::vector<IndexingMap> maps = {identity_map(types.result().shape)};
  IndexingMap border = spread_map(shape, ir::all_dims(types.operand(1).rank()));
  border.operand = 1;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    const std::int64_t end = shape[d] - high[d];
    border.dim_maps[d].segments = {{0, low[d], 0, 1}, {end, shape[d], end, 1}};
    maps.push_back(border);
    border.dim_maps[d].segments = {{low[d], end, low[d], 1}};
    maps.front().dim_maps[d].segments = {{low[d], end, 0, 1}};
  }
  return maps;
}

std::string Concatenate::attributes() const { return fmt::format("dimensions={{{}}}", dim); }

void Concatenate::verify(const Signature& types) const {
  expect_counts(types, std::max<std::size_t>(types.operands.size(), 1), 1);
  Type joined = types.operand();
  ir::expect_dims({&dim, 1}, joined.rank(), "dimension");
  std::int64_t extent = 0;
  for (const Type* part : types.operands) {
    if (part->rank() == joined.rank()) joined.shape[dim] = part->shape[dim];
    ir::expect_type(*part, joined, "an operand");
    extent = checked_add(extent, joined.shape[dim]);
  }
  joined.shape[dim] = extent;
  ir::expect_type(types.result(), joined);
}

std::optional<OpShardingRule> Concatenate::sharding_rule(const Signature& types) const {
  return same_dimensions_rule(types, [&](int d) { return d == dim; });
}

const ir::Op* Concatenate::batched(Builder& builder, const Signature& /*types*/) const {
  return builder.op<Concatenate>(dim + 1);
}

std::vector<IndexingMap> Concatenate::indexing_maps(const Signature& types) const {
  std::vector<IndexingMap> maps;
  std::int64_t begin = 0;
  for (int operand = 0; operand < std::ssize(types.operands); ++operand) {
    const std::int64_t end = begin + types.operand(operand).shape[dim];
    IndexingMap& map = maps.emplace_back(identity_map(types.result().shape));
    map.dim_maps[dim].segments = {{begin, end, 0, 1}};
    map.operand = operand;
    begin = end;
  }
  return maps;
}

std::string Roll::attributes() const { return fmt::format("dimension={}, shift={}", dim, shift); }

void Roll::verify(const Signature& types) const {
  expect_counts(types, 1, 1);
  ir::expect_dims({&dim, 1}, types.operand().rank(), "dimension");
  if (shift <= 0 || shift >= types.operand().shape[dim])
    bad_input(
        fmt::format("a shift of {} is outside dimension {} of {}", shift, dim, type_text(types.operand())));
  ir::expect_type(types.result(), types.operand());
}

std::optional<OpShardingRule> Roll::sharding_rule(const Signature& types) const {
  return same_dimensions_rule(types, [&](int d) { return d == dim; });
}

const ir::Op* Roll::batched(Builder& builder, const Signature& /*types*/) const {
  return builder.op<Roll>(dim + 1, shift);
}

std::vector<IndexingMap> Roll::indexing_maps(const Signature& types) const {
  const std::int64_t extent = types.result().shape[dim];
  IndexingMap map = identity_map(types.result().shape);
  map.dim_maps[dim].segments = {{0, shift, extent - shift, 1}, {shift, extent, 0, 1}};
  return {std::move(map)};
}

std::string Tile::attributes() const { return "repeats=" + braced(repeats); }

void Tile::verify(const Signature& types) const {
  expect_counts(types, 1, 1);
  Type tiled = types.operand();
  expect_one_per_dim(repeats.size(), tiled, "repeats");
  for (int d = 0; d < tiled.rank(); ++d) tiled.shape[d] = checked_mul(tiled.shape[d], repeats[d]);
  ir::expect_type(types.result(), tiled);
}

std::optional<OpShardingRule> Tile::sharding_rule(const Signature& types) const {
  return resizing_rule(types);
}

const ir::Op* Tile::batched(Builder& builder, const Signature& /*types*/) const {
  return builder.op<Tile>(with_first(1, repeats));
}

std::vector<IndexingMap> Tile::indexing_maps(const Signature& types) const {
  IndexingMap map = identity_map(types.result().shape);
  for (std::size_t d = 0; d < repeats.size(); ++d) {
    const std::int64_t extent = types.operand().shape[d];
    std::vector<Segment>& segments = map.dim_maps[d].segments = {};
    for (std::int64_t i = 0; i < repeats[d]; ++i) segments.push_back({i * extent, (i + 1) * extent, 0, 1});
  }
  return {std::move(map)};
}

bool is_view(const ir::Op& op, const Type& operand, const Type& result) {
  if (op.kind() != ir::OpKind::Reshape) return op.kind() == ir::OpKind::View;
  const auto without_ones = std::views::filter([](std::int64_t extent) { return extent != 1; });
  return std::ranges::equal(operand.shape | without_ones, result.shape | without_ones);
}

std::vector<IndexingMap> view_maps(const ir::Op& op, const Signature& types) {
  const Shape& result = types.result().shape;
  if (element_count(result) == 0) return {};
  if (op.kind() == ir::OpKind::Reshape) {
    Dims dims;
    int next = 0;
    for (const std::int64_t extent : types.operand().shape) {
      while (extent != 1 && result[next] == 1) ++next;
      dims.push_back(extent == 1 ? kNoDim : next++);
    }
    return {spread_map(result, dims)};
  }
  std::vector<IndexingMap> maps = static_cast<const ViewOp&>(op).indexing_maps(types);
  for (IndexingMap& map : maps) {
    for (DimMap& dim_map : map.dim_maps)
      std::erase_if(dim_map.segments, [](const Segment& segment) { return segment.begin >= segment.end; });
  }
  std::erase_if(maps, [](const IndexingMap& map) { return window_count(map) == 0; });
  return maps;
}

ValueId broadcast(Builder& builder, ValueId x, const Shape& shape, Dims dims) {
  const Type& type = builder.type(x);
  if (type.shape == shape && std::ranges::is_sorted(dims)) return x;
  return builder.add(builder.op<Broadcast>(std::move(dims)), {x}, {type.dtype, shape});
}

ValueId transpose(Builder& builder, ValueId x, Dims order) {
  if (std::ranges::is_sorted(order)) return x;
  const Type result{builder.type(x).dtype, transposed(builder.type(x).shape, order)};
  return builder.add(builder.op<Transpose>(std::move(order)), {x}, result);
}

ValueId reshape(Builder& builder, ValueId x, const Shape& shape) {
  const Type& type = builder.type(x);
  return type.shape == shape ? x : builder.add(builder.op<Reshape>(), {x}, {type.dtype, shape});
}

ValueId slice(Builder& builder, ValueId x, Box box) {
  const Type result{builder.type(x).dtype, shape_of(box)};
  return result == builder.type(x) ? x : builder.add(builder.op<Slice>(tight(box)), {x}, result);
}

ValueId reverse(Builder& builder, ValueId x, Dims dims) {
  return dims.empty() ? x : builder.add(builder.op<Reverse>(std::move(dims)), {x}, builder.type(x));
}

ValueId pad(Builder& builder, ValueId x, ValueId value, Shape low, Shape high) {
  if (std::ranges::all_of(low, is_zero) && std::ranges::all_of(high, is_zero)) return x;
  Type result = builder.type(x);
  for (int d = 0; d < result.rank(); ++d)
    result.shape[d] = checked_add(result.shape[d], checked_add(low[d], high[d]));
  return builder.add(builder.op<Pad>(std::move(low), std::move(high)), {x, value}, result);
}

ValueId concatenate(Builder& builder, const ir::Values& parts, int dim) {
  if (parts.size() == 1) return parts[0];
  Type result = builder.type(parts[0]);
  result.shape[dim] = 0;
  for (const ValueId part : parts)
    result.shape[dim] = checked_add(result.shape[dim], builder.type(part).shape[dim]);
  return builder.add(builder.op<Concatenate>(dim), parts, result);
}

}  // namespace meshard::ops
