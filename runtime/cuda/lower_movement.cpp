// Copies, gathers and sources: chooses the widest access for each box, and a tiled copy where one transposes.
#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "dsl/support/checked.hpp"
#include "runtime/cuda/lowering.hpp"
#include "runtime/host_source.hpp"
#include "runtime/lower/left_reduction.hpp"
#include "runtime/lower/strides.hpp"

namespace meshard::cuda {
namespace {

// Below this, most of a tile's threads would idle.
constexpr std::int64_t kLeastTransposed = 8;

// A box as units of `unit` bytes, with its operands' strides in bytes.
struct UnitBox {
  Shape shape;
  std::vector<Strided> operands;
  int unit = 1;
};

// The first two operands move; a third stays still within a unit. Every address of the two is a multiple of
// the unit, even after adding multiples of `jump`.
UnitBox widest_units(UnitBox box, int width, std::int64_t jump = 0) {
  const auto along_row = [&](std::size_t operand, std::int64_t bytes) { return operand < 2 ? bytes : 0; };
  bool contiguous = !box.shape.empty();
  for (std::size_t i = 0; i < box.operands.size() && contiguous; ++i) {
    contiguous = box.operands[i].strides.back() == along_row(i, width);
  }
  std::int64_t row_bytes = width;
  if (contiguous) {
    row_bytes *= box.shape.back();
    box.shape.pop_back();
    for (Strided& operand : box.operands) operand.strides.pop_back();
  }
  std::int64_t bits = kWidestUnit | row_bytes | jump;
  for (const Strided& operand : std::span(box.operands).first(2)) {
    bits |= operand.offset;
    for (const std::int64_t stride : operand.strides) bits |= stride;
  }
  box.unit = static_cast<int>(bits & -bits);
  if (row_bytes > box.unit) {
    box.shape.push_back(row_bytes / box.unit);
    for (std::size_t i = 0; i < box.operands.size(); ++i)
      box.operands[i].strides.push_back(along_row(i, box.unit));
  }
  return box;
}

Operand describe_operand(const Strided& operand, Lowering& lowering) {
  return {lowering.gpu.arena() + operand.offset, describe_strides(operand.strides, lowering.table)};
}

std::int64_t tiles_of(const Space& space) { return ceil_div(space.size, kBlockThreads * kLanes); }

std::optional<std::size_t> contiguous_dim(const UnitBox& box, const Strided& operand) {
  for (std::size_t dim = 0; dim < box.shape.size(); ++dim) {
    if (operand.strides[dim] == box.unit && box.shape[dim] >= kLeastTransposed) return dim;
  }
  return std::nullopt;
}

void add_transpose(const UnitBox& box, std::size_t x, std::size_t y, TaskList<TransposeTask>& tasks,
                   Lowering& lowering) {
  UnitBox tiles{{}, {{box.operands[0].offset, {}}, {box.operands[1].offset, {}}}};
  const auto append = [&](std::size_t dim, std::int64_t side) {
    tiles.shape.push_back(ceil_div(box.shape[dim], side));
    for (const int i : {0, 1}) tiles.operands[i].strides.push_back(box.operands[i].strides[dim] * side);
  };
  for (std::size_t dim = 0; dim < box.shape.size(); ++dim) {
    if (dim != x && dim != y) append(dim, 1);
  }
  append(y, kTransposeSide);
  append(x, kTransposeSide);
  const Space space = describe_space(tiles.shape, lowering.table);
  tasks.add({0, space, describe_operand(tiles.operands[0], lowering),
             describe_operand(tiles.operands[1], lowering), box.shape[x], box.shape[y], box.unit},
            space.size);
}

std::uint64_t zero_elements(DType dtype) {
  std::array<std::uint64_t, 2> words{};
  fill_sum_identity(dtype, reinterpret_cast<std::byte*>(words.data()),
                    std::int64_t{sizeof words} / byte_width(dtype));
  return words[0];
}

}  // namespace

void lower(const kernel::Copy& copy, Lowering& lowering) {
  const int width = byte_width(copy.dtype);
  TaskList<CopyTask> copies;
  TaskList<TransposeTask> transposes;
  int transposed_unit = 1;
  std::map<int, std::vector<MapTask>> reduces;  // by their number of sources
  for (const BoxCopy& given : copy.boxes) {
    if (given.from.size() > 1) {
      reduces[static_cast<int>(given.from.size())].push_back({given.shape, given.to, {{{}, given.from}}});
      continue;
    }
    const UnitBox box =
        widest_units({given.shape, {in_bytes(given.to, width), in_bytes(given.from[0], width)}}, width);
    const auto x = contiguous_dim(box, box.operands[1]);
    const auto y = contiguous_dim(box, box.operands[0]);
    if (x && y && x != y && box.unit < kWidestUnit) {
      add_transpose(box, *x, *y, transposes, lowering);
      transposed_unit = std::max(transposed_unit, box.unit);
      continue;
    }
    const Space space = describe_space(box.shape, lowering.table);
    copies.add({0, space, describe_operand(box.operands[0], lowering),
                describe_operand(box.operands[1], lowering), box.unit},
               tiles_of(space));
  }
  copies.emit(lowering, launch_copy);
  transposes.emit(
      lowering, launch_transpose, kBlockThreads,
      static_cast<std::size_t>(kTransposeSide) * transpose_pitch(transposed_unit) * transposed_unit);
  for (auto& [sources, tasks] : reduces) {
    lower(kernel::Map{left_reduction(copy.dtype, copy.reduce_kind, sources), Mode::Replica, std::move(tasks)},
          lowering);
  }
}

void lower(const kernel::Gather& kernel, Lowering& lowering) {
  const int width = byte_width(kernel.dtype);
  TaskList<GatherTask> tasks;
  for (const meshard::GatherTask& task : kernel.tasks) {
    const std::vector<Strided> operands{in_bytes({task.to, dense_strides(task.shape)}, width),
                                        in_bytes(task.table, width),
                                        in_bytes(task.indices, byte_width(kernel.index_dtype))};
    const UnitBox box = widest_units({task.shape, operands}, width, task.row_stride * width);
    const Space space = describe_space(box.shape, lowering.table);
    tasks.add({0, space, describe_operand(box.operands[0], lowering),
               describe_operand(box.operands[1], lowering), describe_operand(box.operands[2], lowering),
               task.rows.start, task.rows.size(), task.rows.step, task.row_stride * width, box.unit},
              tiles_of(space));
  }
  const Gather gather{kernel.extent, kernel.index_dtype == DType::S64, zero_elements(kernel.dtype)};
  tasks.emit(lowering,
             [gather](const auto& config, const auto& all) { return launch_gather(config, all, gather); });
}

void lower(const kernel::Generate& generate, Lowering& lowering) {
  TaskList<SourceTask> tasks;
  for (const GenerateTask& task : generate.tasks) {
    const Space space = describe_space(task.shape, lowering.table);
    tasks.add(
        {0, space, lowering.gpu.arena() + task.to, task.first, describe_strides(task.steps, lowering.table)},
        tiles_of(space));
  }
  const Initializer& source = generate.source;
  const Generator generator{generate.dtype, source.kind == Initializer::Kind::Random, source.seed,
                            source.value, source.step};
  tasks.emit(lowering, [generator](const auto& config, const auto& all) {
    return launch_source(config, all, generator);
  });
}

}  // namespace meshard::cuda
