// Gathers, scatters and dynamic slices: all of them pair the elements of slices with those of an operand.
#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "dsl/ops/scalar_body.hpp"
#include "runtime/cuda/op_lowering.hpp"
#include "runtime/host_source.hpp"
#include "runtime/lower/strides.hpp"
#include "runtime/scalar_ops.hpp"

namespace meshard::cuda {
namespace {

// How the slices lie along one dimension of the operand.
struct SlicedDim {
  int in_slices = kNoDim;
  std::optional<std::int64_t> start;  // the offset in the arena of the first slice's start
  std::int64_t last_start = 0;
};

struct Slicing {
  Box operand, slices;
  std::vector<SlicedDim> dims;  // of the operand
  Shape start_strides;          // in bytes, along the slices
  DType index_dtype = DType::S32;
  bool drops = false;
};

// A SliceMap on the host, in elements. A bound's axes are set once the space is final.
struct SliceSpace {
  struct Bound {
    int in_slices;
    SliceBound described;
  };

  Shape shape, operand_strides, start_strides;
  std::int64_t first = 0;
  std::vector<Bound> bounds;
};

Slicing indexed_slicing(const ops::SliceDimensions& dims, const Box& operand, const LocalBuffer& indices,
                        DType index_dtype, const Box& slices) {
  Slicing slicing{operand, slices, std::vector<SlicedDim>(operand.size()), Shape(slices.size()), index_dtype};
  const auto rank = static_cast<int>(indices.box.size());
  const Shape strides = in_bytes({0, ops::strides_of(indices.box)}, byte_width(index_dtype)).strides;
  const std::vector<ops::SliceDim> origins = ops::slice_dims(dims, rank);
  std::int64_t start = indices.offset;
  for (int d = 0; d < std::ssize(origins); ++d) {
    const auto [in_operand, in_indices] = origins[d];
    if (in_operand != kNoDim) slicing.dims[in_operand].in_slices = d;
    if (in_indices == kNoDim) continue;
    slicing.start_strides[d] = strides[in_indices];
    start += (slices[d].start - indices.box[in_indices].start) * strides[in_indices];
  }
  for (const int d : dims.start_index_map) {
    slicing.dims[d].start = start;
    if (dims.index_vector_dim < rank) start += strides[dims.index_vector_dim];
  }
  return slicing;
}

// The starts are the op's last operands.
Slicing dynamic_slicing(const kernel::Local& local, const Box& operand, const Box& slice,
                        const Shape& sizes) {
  Slicing slicing{operand, slice, {}, Shape(slice.size())};
  const std::size_t first = local.operands.size() - sizes.size();
  for (int d = 0; d < std::ssize(sizes); ++d) {
    slicing.dims.push_back({d, local.operands[first + d].offset, local.types.operand().shape[d] - sizes[d]});
    slicing.index_dtype = local.types.operand(first).dtype;
  }
  return slicing;
}

// A dimension needs no bound if the slices start at 0 in it, and the shard has all of them.
SliceSpace slice_space(const Slicing& slicing, const Lowering& lowering) {
  SliceSpace space{shape_of(slicing.slices), Shape(slicing.slices.size()), slicing.start_strides};
  const Shape strides = ops::strides_of(slicing.operand);
  for (std::size_t d = 0; d < strides.size(); ++d) {
    const SlicedDim& dim = slicing.dims[d];
    const Range held = slicing.operand[d];
    const Range offsets = dim.in_slices == kNoDim ? Range{0, 1} : slicing.slices[dim.in_slices];
    const bool moves = dim.start && (dim.last_start > 0 || slicing.drops);
    if (!moves && contains(held, offsets)) {
      space.first += (offsets.start - held.start) * strides[d];
      if (dim.in_slices != kNoDim) space.operand_strides[dim.in_slices] = strides[d];
      continue;
    }
    space.bounds.push_back({dim.in_slices,
                            {.start = moves ? lowering.gpu.arena() + *dim.start : nullptr,
                             .shift = offsets.start - held.start,
                             .last_start = dim.last_start,
                             .held = held.size(),
                             .stride = strides[d]}});
  }
  return space;
}

Shape entries_at(const Shape& all, const ir::Dims& dims) {
  Shape entries;
  for (const int d : dims) entries.push_back(all[d]);
  return entries;
}

// The map has the space's dimensions `dims`, which include all that have bounds. Its offsets count `width`
// for an element, and `together` neighbours share one of its indices.
SliceMap place_map(const SliceSpace& space, const Slicing& slicing, const ir::Dims& dims, int width,
                   std::int64_t together, Lowering& lowering) {
  Shape shape = entries_at(space.shape, dims);
  const Shape below = dense_strides(shape);
  std::vector<SliceBound> bounds;
  for (auto [in_slices, bound] : space.bounds) {
    const std::int64_t extent = in_slices == kNoDim ? 1 : space.shape[in_slices];
    bound.extent = describe_axis(extent);
    bound.below =
        describe_axis(extent == 1 ? 1 : below[std::ranges::find(dims, in_slices) - dims.begin()] / together);
    bound.stride *= width;
    bounds.push_back(bound);
  }
  Shape operand_strides = in_bytes({0, entries_at(space.operand_strides, dims)}, width).strides;
  Shape start_strides = entries_at(space.start_strides, dims);
  merge_dims(shape, std::array{&operand_strides, &start_strides});
  if (together > 1) {
    shape.back() /= together;
    operand_strides.back() *= together;
  }
  return {describe_space(shape, lowering.table),
          space.first * width,
          describe_strides(operand_strides, lowering.table),
          describe_strides(start_strides, lowering.table),
          lowering.table.add(bounds),
          static_cast<int>(bounds.size()),
          slicing.index_dtype,
          slicing.drops};
}

// The most bytes that lie together in both arrays, and are aligned in both wherever a slice starts.
int slice_unit(SliceSpace space, int width, std::int64_t offsets) {
  merge_dims(space.shape, std::array{&space.operand_strides, &space.start_strides});
  if (space.shape.empty() || space.operand_strides.back() != 1 || space.start_strides.back() != 0)
    return width;
  space.operand_strides.back() = space.shape.back();
  std::int64_t elements = space.first;
  for (const std::int64_t stride : space.operand_strides) elements |= stride;
  for (const SliceSpace::Bound& bound : space.bounds) elements |= bound.described.stride;
  const std::int64_t bits = kWidestUnit | offsets | elements * width;
  return static_cast<int>(bits & -bits);
}

// What another device holds is read as -0.0, which adds to any float exactly.
void copy_slices(DType dtype, const Slicing& slicing, const LocalBuffer& operand, const LocalBuffer& slices,
                 bool writes_operand, Lowering& lowering) {
  if (is_empty(slices.box)) return;
  const int width = byte_width(dtype);
  const SliceSpace space = slice_space(slicing, lowering);
  const int unit = is_empty(operand.box) ? width : slice_unit(space, width, operand.offset | slices.offset);
  std::array<std::uint64_t, 2> zero{};
  fill_sum_identity(dtype, reinterpret_cast<std::byte*>(zero.data()), kWidestUnit / width);
  const ir::Dims dims = ir::all_dims(static_cast<int>(space.shape.size()));
  const SliceMap map = place_map(space, slicing, dims, width, unit / width, lowering);
  emit_op(SliceCopy{map, data_of(operand, lowering), data_of(slices, lowering), unit, writes_operand, zero[0],
                    zero[1]},
          map.space.size, lowering);
}

// Of the devices whose partial results are joined, just the one with the first updates counts the input.
void start_scatter(const kernel::Local& local, Lowering& lowering) {
  const OpShardingRule factors = local.op->partition_rule(local.types);
  bool counts_input = true;
  for (std::size_t f = 0; f < factors.kinds.size(); ++f) {
    if (factors.kinds[f] == FactorKind::Reduction && (local.work[f].empty() || local.work[f].start != 0))
      counts_input = false;
  }
  const Mode kind = local.op->reduce_kind();
  for (std::size_t i = 0; i < local.results.size(); ++i) {
    const DType dtype = local.types.result(i).dtype;
    if (counts_input) {
      copy_whole(dtype, local.operands[i], local.results[i], lowering);
    } else if (kind == Mode::Sum && is_complex(dtype)) {
      const LocalBuffer parts{{{0, 2 * volume(local.results[i].box)}}, local.results[i].offset};
      fill(real_dtype(dtype), {.real = -0.0}, parts, lowering);
    } else {
      fill(dtype, kind == Mode::Sum ? Scalar{.real = -0.0} : scalar::identity(kind, dtype), local.results[i],
           lowering);
    }
  }
}

// A body that only overwrites works on bits, and so on every dtype.
ScalarFunction scatter_body(ScalarFunction body) {
  if (!ops::overwrites(body)) return body;
  ScalarFunction copy;
  for (const DType dtype : body.arguments) copy.arguments.push_back(bits_dtype(dtype));
  const auto count = static_cast<int>(body.results.size());
  for (int i = 0; i < count; ++i) {
    copy.instructions.push_back({.dtype = copy.arguments[i], .arguments = {count + i}});
    copy.results.push_back(i);
  }
  return copy;
}

}  // namespace

void lower_op(const ops::GatherAttributes& gather, const kernel::Local& local, Lowering& lowering) {
  const Type& type = local.types.operand();
  Slicing slicing = indexed_slicing(gather.dims, local.operands[0].box, local.operands[1],
                                    local.types.operand(1).dtype, local.results[0].box);
  for (int d = 0; d < type.rank(); ++d) {
    slicing.dims[d].last_start =
        type.shape[d] - std::min(type.shape[d], std::max<std::int64_t>(gather.slice_sizes[d], 1));
  }
  copy_slices(type.dtype, slicing, local.operands[0], local.results[0], false, lowering);
}

void lower_op(const ops::DynamicSliceAttributes& /*slice*/, const kernel::Local& local, Lowering& lowering) {
  const Type& type = local.types.result();
  copy_slices(type.dtype, dynamic_slicing(local, local.operands[0].box, local.results[0].box, type.shape),
              local.operands[0], local.results[0], false, lowering);
}

void lower_op(const ops::DynamicUpdateSliceAttributes& /*update*/, const kernel::Local& local,
              Lowering& lowering) {
  const Type& type = local.types.operand(1);
  copy_whole(type.dtype, local.operands[0], local.results[0], lowering);
  copy_slices(type.dtype, dynamic_slicing(local, local.results[0].box, local.operands[1].box, type.shape),
              local.results[0], local.operands[1], true, lowering);
}

// Updates can meet only along the batch dimensions and those with a bound. These make the rows, batch first
// so that a stable sort by target applies updates in the order of their indices, as the CPU does.
void lower_op(const ops::ScatterAttributes& scatter, const kernel::Local& local, Lowering& lowering) {
  start_scatter(local, lowering);
  const std::size_t count = local.results.size();
  const Box& updates = local.operands[count + 1].box;
  if (is_empty(updates)) return;
  Slicing slicing = indexed_slicing(scatter.dims, local.results[0].box, local.operands[count],
                                    local.types.operand(count).dtype, updates);
  slicing.drops = true;
  for (int d = 0; d < std::ssize(slicing.dims); ++d) {
    SlicedDim& dim = slicing.dims[d];
    const bool in_window = ir::has_dim(scatter.dims.offset_dims, dim.in_slices);
    dim.last_start = local.types.operand().shape[d] -
                     (in_window ? local.types.operand(count + 1).shape[dim.in_slices] : 1);
  }
  const SliceSpace space = slice_space(slicing, lowering);
  ir::Dims rows = ir::all_dims(static_cast<int>(updates.size()));
  std::erase_if(rows, [&](int d) { return ir::has_dim(scatter.dims.offset_dims, d); });
  ir::Dims lanes;
  for (const int d : scatter.dims.offset_dims) {
    const bool bounded = std::ranges::count(space.bounds, d, &SliceSpace::Bound::in_slices) > 0;
    (bounded ? rows : lanes).push_back(d);
  }

  const SliceMap map = place_map(space, slicing, rows, 1, 1, lowering);
  std::int64_t* const targets = take_integers(lowering, map.space.size);
  emit_op(SliceTargets{map, targets}, map.space.size, lowering);
  const std::int64_t* const order =
      sort_rows(ascending(DType::S64), {{.dtype = DType::S64, .from = reinterpret_cast<std::byte*>(targets)}},
                {.length = map.space.size}, lowering);

  const ScalarFunction function = scatter_body(scatter.body);
  std::vector<BodyArray> arrays;
  arrays.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    arrays.push_back({function.arguments[i], data_of(local.operands[count + 1 + i], lowering),
                      data_of(local.results[i], lowering)});
  }
  const Shape update_strides = dense_strides(space.shape);
  Shape row_shape = entries_at(space.shape, rows);
  Shape row_from = entries_at(update_strides, rows);
  merge_dims(row_shape, std::array{&row_from});
  Shape lane_shape = entries_at(space.shape, lanes);
  Shape lane_from = entries_at(update_strides, lanes);
  Shape lane_to = entries_at(space.operand_strides, lanes);
  merge_dims(lane_shape, std::array{&lane_from, &lane_to});
  const auto [body, block] = place_body(function, lowering);
  DescriptorTable& table = lowering.table;
  emit_op(Scatter{body, place_arrays(arrays, lowering), targets, order, describe_space(row_shape, table),
                  describe_space(lane_shape, table), describe_axis(element_count(lane_shape)),
                  describe_strides(row_from, table), describe_strides(lane_from, table),
                  describe_strides(lane_to, table)},
          volume(updates), lowering, block);
}

}  // namespace meshard::cuda
