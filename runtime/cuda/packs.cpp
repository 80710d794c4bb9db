#include "runtime/cuda/packs.hpp"

#include <algorithm>
#include <cstdlib>
#include <span>

#include "runtime/cuda/descriptors.hpp"

namespace meshard::cuda {
namespace {

// Lanes go the way along which fewer operands jump, or else the longer way.
bool lanes_should_reduce(const MapTask& task) {
  const MapPiece& piece = task.pieces[0];
  if (piece.reduced.empty() || task.shape.empty()) return !piece.reduced.empty();
  const auto jumps = [&](std::size_t dim) {
    return std::ranges::count_if(piece.operands,
                                 [&](const auto& each) { return std::abs(each.strides[dim]) > 1; });
  };
  const auto kept = jumps(task.shape.size() - 1);
  const auto reduced = jumps(task.shape.size() + piece.reduced.size() - 1);
  return reduced != kept ? reduced < kept : piece.reduced.back() > task.shape.back();
}

// The dimension of `shape` along which a thread's packs lie, if any divides evenly. The arrays' strides for
// it start at `first`.
std::optional<std::size_t> pack_dim(const Shape& shape, bool has_lanes, std::span<Strided* const> arrays,
                                    std::size_t first) {
  std::optional<std::size_t> best;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    if (has_lanes && dim + 1 == shape.size()) {
      const bool fills_warps = shape[dim] >= kWarp * kPacks * kLanes;
      if (shape[dim] % (std::int64_t{kPacks} * kLanes) == 0 && (fills_warps || !best)) best = dim;
    } else if (shape[dim] % kPacks == 0) {
      // The packs of a transposed array then share their sectors.
      if (std::ranges::any_of(arrays, [&](const Strided* array) { return array->strides[first + dim] == 1; }))
        return dim;
      best = dim;
    }
  }
  return best;
}

// Packs along the lanes are a quarter of a row apart, which leaves neighbouring threads neighbouring lanes.
bool divide_into_packs(Shape& shape, bool has_lanes, std::span<Strided* const> arrays, std::size_t first) {
  const std::optional<std::size_t> dim = pack_dim(shape, has_lanes, arrays, first);
  if (!dim) return false;
  shape[*dim] /= kPacks;
  const bool along_lanes = has_lanes && *dim + 1 == shape.size();
  for (Strided* array : arrays) {
    std::int64_t& stride = array->strides[first + *dim];
    array->strides[0] = along_lanes ? stride * shape[*dim] : stride;
    if (!along_lanes) stride *= kPacks;
  }
  return true;
}

}  // namespace

PackedTask with_one_pack(MapTask task) {
  const bool lanes_reduce = lanes_should_reduce(task);
  task.to.strides.insert(task.to.strides.begin(), 0);
  for (MapPiece& piece : task.pieces) {
    for (Strided& operand : piece.operands) operand.strides.insert(operand.strides.begin(), 0);
  }
  return {std::move(task), lanes_reduce};
}

std::optional<PackedTask> with_all_packs(PackedTask packed, bool reduces) {
  MapTask& task = packed.task;
  for (MapPiece& piece : task.pieces) {
    std::vector<Strided*> arrays;
    arrays.reserve(piece.operands.size() + 1);
    for (Strided& operand : piece.operands) arrays.push_back(&operand);
    if (!reduces) arrays.push_back(&task.to);
    if (!(reduces ? divide_into_packs(piece.reduced, packed.lanes_reduce, arrays, 1 + task.shape.size())
                  : divide_into_packs(task.shape, true, arrays, 1)))
      return std::nullopt;
  }
  return packed;
}

}  // namespace meshard::cuda
