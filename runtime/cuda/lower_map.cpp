// Fused expressions and reductions: decides how threads and blocks share each task.
#include <algorithm>
#include <bit>
#include <optional>

#include <fmt/core.h>

#include "dsl/support/checked.hpp"
#include "runtime/cuda/expression.hpp"
#include "runtime/cuda/lowering.hpp"
#include "runtime/cuda/packs.hpp"
#include "runtime/lower/strides.hpp"
#include "runtime/scalar_ops.hpp"

namespace meshard::cuda {
namespace {

constexpr std::int64_t kThreadsPerLine = 8;
// With less room in shared memory, too few threads would have loads in flight.
constexpr std::int64_t kMostPackedRegisters = 12;
// A reduction with fewer tiles than this for each multiprocessor is split among more blocks.
constexpr std::int64_t kTilesPerMultiprocessor = 4;
// Groups of lanes that a thread should reduce before it pays to add threads, and to add blocks.
constexpr std::int64_t kWorkPerMember = 4;
constexpr std::int64_t kWorkPerSplit = 16;

// How one task is mapped to threads and blocks.
struct ThreadMapping {
  std::int64_t outputs = 1;  // in the kept space, where a group of lanes counts once
  std::int64_t work = 0;     // likewise, in the reduced spaces
  std::int64_t group_size = 1;
  std::int64_t splits = 1;
};

// A pass reads the arena or the partial results of the pass before, and may store a narrower dtype.
struct Pass {
  const kernel::Map& map;
  std::byte* read_base;
  DType stored_dtype;
  bool may_split;
};

std::int64_t power_of_two_below(std::int64_t number) {
  return static_cast<std::int64_t>(
      std::bit_floor(static_cast<std::uint64_t>(std::max<std::int64_t>(number, 1))));
}

std::int64_t power_of_two_above(std::int64_t number) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(number)));
}

Shape grouped(Shape shape, bool has_lanes) {
  if (has_lanes && !shape.empty()) shape.back() = ceil_div(shape.back(), kLanes);
  return shape;
}

std::int64_t elements_of(const MapTask& task) {
  std::int64_t reduced = 0;
  for (const MapPiece& piece : task.pieces) reduced += element_count(piece.reduced);
  return element_count(task.shape) * reduced;
}

ThreadMapping map_to_threads(const PackedTask& packed, std::int64_t threads) {
  const auto& [task, lanes_reduce] = packed;
  ThreadMapping mapping{.outputs = element_count(grouped(task.shape, !lanes_reduce))};
  for (const MapPiece& piece : task.pieces)
    mapping.work += element_count(grouped(piece.reduced, lanes_reduce));
  // Where lanes are kept, a warp stays together along them. Otherwise a group reads whole cache lines.
  const std::int64_t side_by_side = lanes_reduce ? 1 : power_of_two_above(std::min(mapping.outputs, kWarp));
  const std::int64_t fewest = lanes_reduce ? std::min(mapping.work, kThreadsPerLine) : 1;
  mapping.group_size =
      power_of_two_below(std::min(threads / side_by_side, std::max(fewest, mapping.work / kWorkPerMember)));
  return mapping;
}

std::int64_t tiles_of(const ThreadMapping& mapping, std::int64_t threads) {
  return ceil_div(mapping.outputs, threads / mapping.group_size) * mapping.splits;
}

std::int64_t most_tiles_when_split(const Gpu& gpu) { return kTilesPerMultiprocessor * gpu.multiprocessors(); }

void split_among_blocks(std::vector<ThreadMapping>& mappings, std::int64_t threads, const Gpu& gpu) {
  std::int64_t tiles = 0;
  for (const ThreadMapping& mapping : mappings) tiles += tiles_of(mapping, threads);
  for (ThreadMapping& mapping : mappings) {
    const std::int64_t worthwhile = mapping.work / (mapping.group_size * kWorkPerSplit);
    mapping.splits = std::max<std::int64_t>(1, std::min(most_tiles_when_split(gpu) / tiles, worthwhile));
  }
}

// Room for every lane of every thread of a split launch.
std::byte* scratch_of(Lowering& lowering) {
  DeviceMemory& scratch = lowering.gpu.queue(lowering.queue).scratch;
  if (!scratch) scratch = allocate(most_tiles_when_split(lowering.gpu) * kBlockThreads * kLanes * 8);
  return scratch.get();
}

LaneSpace describe_lanes(const Shape& shape, bool has_lanes, DescriptorTable& table) {
  return {describe_space(grouped(shape, has_lanes), table), shape.empty() ? 1 : shape.back()};
}

LaneOperand describe_operand(std::byte* base, const Strided& operand, int width, std::size_t kept_rank,
                             bool lanes_reduce, DescriptorTable& table) {
  const Shape strides = in_bytes(operand, width).strides;
  const auto middle = strides.begin() + 1 + static_cast<std::ptrdiff_t>(kept_rank);
  Shape kept(strides.begin() + 1, middle);
  Shape reduced(middle, strides.end());

  Shape& with_lanes = lanes_reduce ? reduced : kept;
  const std::int64_t lane_stride = with_lanes.empty() ? 0 : with_lanes.back();
  if (!with_lanes.empty()) with_lanes.back() *= kLanes;
  return {base + operand.offset, describe_strides(kept, table), describe_strides(reduced, table), lane_stride,
          strides[0]};
}

const FusedPiece* describe_pieces(const Pass& pass, const MapTask& task, bool lanes_reduce,
                                  DescriptorTable& table) {
  std::vector<FusedPiece> pieces;
  for (const MapPiece& piece : task.pieces) {
    std::vector<LaneOperand> operands(piece.operands.size());
    for (const Instruction& read : pass.map.expression) {
      if (read.kind != Instruction::Kind::Read) continue;
      const int number = read.arguments[0];
      operands[number] = describe_operand(pass.read_base, piece.operands[number], byte_width(read.dtype),
                                          task.shape.size(), lanes_reduce, table);
    }
    pieces.push_back({describe_lanes(piece.reduced, lanes_reduce, table), table.add(operands)});
  }
  return table.add(pieces);
}

// Gives a split task's partial results a place in the scratch, and adds the task that reduces them.
Strided plan_second_pass(const MapTask& task, std::int64_t splits, kernel::Map& second, std::int64_t& used) {
  Strided partials{used, dense_strides(task.shape)};
  Strided read = partials;
  read.strides.push_back(element_count(task.shape));
  const Strided to{task.to.offset, {task.to.strides.begin() + 1, task.to.strides.end()}};
  second.tasks.push_back({task.shape, to, {{{splits}, {read}}}});
  used += splits * element_count(task.shape) * byte_width(second.expression[0].dtype);
  partials.strides.insert(partials.strides.begin(), 0);
  return partials;
}

void lower_pass(const Pass& pass, Lowering& lowering);

void lower_tasks(const Pass& pass, const CompiledExpression& compiled, const std::vector<PackedTask>& all,
                 int packs, Lowering& lowering) {
  if (all.empty()) return;
  const kernel::Map& map = pass.map;
  const DType dtype = map.expression.back().dtype;
  const bool reduces = map.reduce_kind != Mode::Replica;
  // A group reduces in its threads' first registers.
  const std::int64_t thread_bytes =
      std::max(compiled.registers * packs, reduces ? 1 : 0) * kLanes * (compiled.wide ? 8 : 4);
  if (thread_bytes > kSharedBytes) {
    runtime_failure(
        fmt::format("an expression keeps {} values at once, too many for a GPU", compiled.registers),
        "split it with barrier(), or use --backend cpu");
  }
  std::int64_t threads = power_of_two_below(
      std::min<std::int64_t>(kBlockThreads, kSharedBytes / std::max<std::int64_t>(thread_bytes, 1)));
  std::vector<ThreadMapping> mappings;
  std::int64_t busiest = kWarp;
  for (const PackedTask& task : all) {
    const ThreadMapping& mapping = mappings.emplace_back(map_to_threads(task, threads));
    busiest = std::max(busiest, std::min(mapping.outputs, threads) * mapping.group_size);
  }
  threads = std::min(threads, power_of_two_above(busiest));
  if (pass.may_split) split_among_blocks(mappings, threads, lowering.gpu);

  const DType partial_dtype = compute_dtype(dtype);
  kernel::Map second{
      {{.kind = Instruction::Kind::Read, .dtype = partial_dtype, .arguments = {0}}}, map.reduce_kind, {}};
  std::int64_t scratch_used = 0;
  TaskList<FusedTask> tasks;
  for (std::size_t i = 0; i < mappings.size(); ++i) {
    const auto& [task, lanes_reduce] = all[i];
    const ThreadMapping& mapping = mappings[i];
    const bool split = mapping.splits > 1;
    const DType stored = split ? partial_dtype : pass.stored_dtype;
    const Strided to = split ? plan_second_pass(task, mapping.splits, second, scratch_used) : task.to;
    tasks.add({.kept = describe_lanes(task.shape, !lanes_reduce, lowering.table),
               .to = describe_operand(split ? scratch_of(lowering) : lowering.gpu.arena(), to,
                                      byte_width(stored), task.shape.size(), lanes_reduce, lowering.table),
               .pieces = describe_pieces(pass, task, lanes_reduce, lowering.table),
               .piece_count = static_cast<int>(task.pieces.size()),
               .group_size = static_cast<int>(mapping.group_size),
               .splits = static_cast<int>(mapping.splits),
               .lanes_reduce = lanes_reduce,
               .stored_dtype = stored,
               .split_stride = element_count(task.shape) * byte_width(stored)},
              tiles_of(mapping, threads));
  }
  const Fused fused{lowering.table.add(compiled.operations),
                    static_cast<int>(compiled.operations.size()),
                    compiled.wide,
                    packs > 1,
                    reduces,
                    scalar::reduce_op(map.reduce_kind),
                    dtype,
                    constant_word(dtype, scalar::identity(map.reduce_kind, dtype))};
  tasks.emit(
      lowering, [fused](const auto& config, const auto& all) { return launch_fused(config, all, fused); },
      static_cast<int>(threads), static_cast<std::size_t>(threads * thread_bytes));
  if (!second.tasks.empty()) lower_pass({second, scratch_of(lowering), pass.stored_dtype, false}, lowering);
}

// Threads take several packs only if that leaves every multiprocessor a block.
void lower_pass(const Pass& pass, Lowering& lowering) {
  const CompiledExpression compiled = compile(pass.map.expression);
  std::int64_t elements = 0;
  for (const MapTask& task : pass.map.tasks) elements += elements_of(task);
  const bool worth_packing =
      !compiled.wide && compiled.registers <= kMostPackedRegisters &&
      elements >= std::int64_t{kPacks} * kLanes * kBlockThreads * lowering.gpu.multiprocessors();
  std::vector<PackedTask> packed;
  std::vector<PackedTask> others;
  for (const MapTask& task : pass.map.tasks) {
    PackedTask plain = with_one_pack(task);
    auto divided =
        worth_packing ? with_all_packs(plain, pass.map.reduce_kind != Mode::Replica) : std::nullopt;
    (divided ? packed : others).push_back(divided ? std::move(*divided) : std::move(plain));
  }
  lower_tasks(pass, compiled, packed, kPacks, lowering);
  lower_tasks(pass, compiled, others, 1, lowering);
}

}  // namespace

void lower(const kernel::Map& map, Lowering& lowering) {
  lower_pass({map, lowering.gpu.arena(), map.expression.back().dtype, true}, lowering);
}

}  // namespace meshard::cuda
