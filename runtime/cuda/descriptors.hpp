// What the kernels are told, and how they are launched. Pointers are device addresses and strides are in
// bytes.
//
// One launch serves many tasks. Each task is cut into tiles, a tile being what a block does at a time, and
// the blocks stride over the tiles of all tasks.
#pragma once

#include <cstddef>
#include <cstdint>

#include <cuda_runtime_api.h>

#include "dsl/ir/scalar.hpp"
#include "dsl/sharding/dtype.hpp"

namespace meshard::cuda {

constexpr std::int64_t kWarp = 32;
constexpr int kBlockThreads = 256;
constexpr int kLanes = 4;        // elements, or units of a copy, that a thread handles at once
constexpr int kPacks = 4;        // groups of lanes that a thread takes of a large fused expression
constexpr int kWidestUnit = 16;  // bytes in one access
constexpr int kTransposeSide = 64;
constexpr int kProductSide = 64;
constexpr int kSharedBytes = 48 << 10;

// For 0 <= n < 2^63, n / extent is (high 64 bits of n * magic, plus n) >> shift.
struct Axis {
  std::int64_t extent;
  std::uint64_t magic;
  int shift;
};

// Axes, and the strides that go with them, are listed innermost first. There is at least one.
struct Space {
  const Axis* axes;
  int rank;
  std::int64_t size;
};

struct Operand {
  std::byte* base;
  const std::int64_t* strides;
};

// Every Task has a `first_tile`, and these ascend.
template <class Task>
struct Tasks {
  const Task* tasks;
  std::int64_t count;
  std::int64_t tiles;
};

struct CopyTask {
  std::int64_t first_tile;
  Space space;
  Operand to, from;
  int unit;  // bytes: 1, 2, 4, 8 or 16
};

// Units in a row of a tile in shared memory. The extra bank keeps a column out of any single one.
constexpr int transpose_pitch(int unit) { return kTransposeSide + (unit < 4 ? 4 / unit : 1); }

// The source is contiguous along x and the target along y. The space counts tiles: x, y, then the rest.
struct TransposeTask {
  std::int64_t first_tile;
  Space space;
  Operand to, from;
  std::int64_t x_extent, y_extent;
  int unit;  // at most 8
};

struct GatherTask {
  std::int64_t first_tile;
  Space space;
  Operand to, table, indices;
  std::int64_t first_row, row_count, row_step, row_stride;
  int unit;
};

struct Gather {
  std::int64_t extent;
  bool long_indices;
  std::uint64_t zero;  // eight bytes of zero elements
};

struct SourceTask {
  std::int64_t first_tile;
  Space space;
  std::byte* to;
  std::int64_t first;
  const std::int64_t* steps;
};

struct Generator {
  DType dtype;
  bool random;
  std::uint64_t seed;
  Scalar first, step;
};

// Besides a register, which is 0 or more, an argument can be:
constexpr int kPrevious = -1;  // the result of the operation before
constexpr int kConstant = -2;  // the operation's own constant
constexpr int kNowhere = -3;

// These are computed in double, and only by the kernels with wide words, which keeps the others small.
constexpr bool is_rare(ScalarOp op) {
  using enum ScalarOp;
  return (op >= Acos && op <= Atanh) || op == Cbrt || op == Cosh || op == Digamma || op == ErfInv ||
         op == Lgamma || op == Sinh || op == Tan || op == Atan2;
}

// Values are held as words: the bits of a double, of a float (f16 and bf16 too), of a c64, or of an integer
// extended as its sign requires.
struct Operation {
  enum class Kind : std::uint8_t { Read, Constant, Apply };

  std::uint64_t constant;
  int operand;  // of a Read
  std::int16_t a, b, c;
  std::int16_t save;  // the register that keeps the result, or kNowhere
  Kind kind;
  ScalarOp op;
  DType dtype, argument_dtype;
};

// A thread's lanes are neighbours along the innermost axis of either the kept space or the reduced one. That
// axis counts groups of lanes, and `row` gives its length in elements.
struct LaneSpace {
  Space space;
  std::int64_t row;
};

struct LaneOperand {
  std::byte* base;
  const std::int64_t* kept_strides;
  const std::int64_t* reduced_strides;
  std::int64_t lane_stride, pack_stride;
};

struct FusedPiece {
  LaneSpace reduced;
  const LaneOperand* operands;
};

// `group_size` threads of a block share each index of the kept space, and so do `splits` blocks, each of
// which writes a partial result `split_stride` after the one before.
struct FusedTask {
  std::int64_t first_tile;
  LaneSpace kept;
  LaneOperand to;
  const FusedPiece* pieces;
  int piece_count;
  int group_size;  // a power of two
  int splits;
  bool lanes_reduce;
  DType stored_dtype;
  std::int64_t split_stride;
};

struct Fused {
  const Operation* operations;
  int operation_count;
  bool wide;    // words have 64 bits rather than 32
  bool packed;  // an index stands for kPacks groups of lanes; in a reduction, an index of the reduced space
  bool reduces;
  ScalarOp reduce_kind;
  DType dtype;
  std::uint64_t identity;
};

struct IntegerMatrix {
  const std::byte* base;
  std::int64_t batch_stride, free_stride, summed_stride;
};

struct IntegerProduct {
  DType dtype, result_dtype;
  std::int64_t batch, m, n, k;
  IntegerMatrix a, b;
  std::byte* c;
};

// Blocks have kBlockThreads threads, except that launch_fused takes any power of two up to that, with shared
// memory for each thread's registers. launch_transpose needs shared memory for a tile of its widest unit.
cudaError_t launch_copy(const cudaLaunchConfig_t& config, const Tasks<CopyTask>& tasks);
cudaError_t launch_transpose(const cudaLaunchConfig_t& config, const Tasks<TransposeTask>& tasks);
cudaError_t launch_gather(const cudaLaunchConfig_t& config, const Tasks<GatherTask>& tasks,
                          const Gather& gather);
cudaError_t launch_source(const cudaLaunchConfig_t& config, const Tasks<SourceTask>& tasks,
                          const Generator& generator);
cudaError_t launch_fused(const cudaLaunchConfig_t& config, const Tasks<FusedTask>& tasks, const Fused& fused);
cudaError_t launch_integer_product(const cudaLaunchConfig_t& config, const IntegerProduct& product);

}  // namespace meshard::cuda
