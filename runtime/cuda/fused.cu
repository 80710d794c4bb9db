// The kernel for fused elementwise expressions and reductions: an interpreter.
//
// Every thread of a launch takes the same branch at each operation. The latest result stays in hardware
// registers and the others live in shared memory, since an array indexed at run time would go to local
// memory. Interpreting an operation and finding an address cost more than the arithmetic, so in a large
// launch a thread takes kPacks groups of lanes at once. N is its number of lanes in all.
#include "runtime/cuda/arithmetic.cuh"

namespace meshard::cuda {
namespace {

// Where a thread is in a task.
struct Cursor {
  std::int64_t kept = 0, reduced = 0;
  int lanes = 1;
};

MESHARD_DEVICE int lanes_at(const LaneSpace& lanes, std::int64_t index) {
  const std::int64_t left = lanes.row - divide(index, lanes.space.axes[0]) * kLanes;
  return left < kLanes ? static_cast<int>(left) : kLanes;
}

template <class Word>
MESHARD_DEVICE Lanes<Word>& register_of(unsigned thread, int number) {
  return static_cast<Lanes<Word>*>(dynamic_shared_memory())[number * blockDim.x + thread];
}

template <class Word, int N>
MESHARD_DEVICE Pack<Word, N> argument(const Operation& operation, int source, const Pack<Word, N>& previous) {
  if (source >= 0)
    return make_packs<Word, N>(
        [&](int pack) { return register_of<Word>(threadIdx.x, source * (N / kLanes) + pack); });
  return source == kConstant ? splat<Word, N>(operation.constant) : previous;
}

template <class Word, int N, bool kReduces>
MESHARD_DEVICE Pack<Word, N> evaluate(const Fused& fused, const FusedTask& task, const FusedPiece& piece,
                                      const Cursor& cursor) {
  Pack<Word, N> result{};
#pragma unroll 1
  for (int number = 0; number < fused.operation_count; ++number) {
    const Operation operation = fused.operations[number];
    if (operation.kind == Operation::Kind::Read) {
      const LaneOperand& operand = piece.operands[operation.operand];
      std::byte* first = operand.base + offset_of(task.kept.space, operand.kept_strides, cursor.kept);
      if constexpr (kReduces)
        first += offset_of(piece.reduced.space, operand.reduced_strides, cursor.reduced);
      result =
          load<Word, N>(operation.dtype, {first, operand.lane_stride, operand.pack_stride, cursor.lanes});
    } else if (operation.kind == Operation::Kind::Constant) {
      result = splat<Word, N>(operation.constant);
    } else if (operation.op == ScalarOp::Select) {
      const Pack<Word, N> a = argument(operation, operation.a, result);
      const Pack<Word, N> b = argument(operation, operation.b, result);
      const Pack<Word, N> c = argument(operation, operation.c, result);
      result =
          make_lanes<Word, N>([&](int i) { return a.items[i] != 0 ? Word{b.items[i]} : Word{c.items[i]}; });
    } else {
      const Pack<Word, N> b = argument(operation, operation.b, result);
      result = apply(operation, argument(operation, operation.a, result), b);
    }
    if (operation.save < 0) continue;
#pragma unroll
    for (int pack = 0; pack < N / kLanes; ++pack)
      register_of<Word>(threadIdx.x, operation.save * (N / kLanes) + pack) = part(result, pack * kLanes);
  }
  return result;
}

template <class Word, int N>
MESHARD_DEVICE void write(const FusedTask& task, const Cursor& cursor, std::int64_t split,
                          const Pack<Word, N>& words) {
  const LaneOperand& to = task.to;
  std::byte* first =
      to.base + offset_of(task.kept.space, to.kept_strides, cursor.kept) + split * task.split_stride;
  store(task.stored_dtype, {first, to.lane_stride, to.pack_stride, cursor.lanes}, words);
}

// The bounds leave each thread 64, 80 or 128 registers.
template <class Word, int N>
__global__ void __launch_bounds__(kBlockThreads, N > kLanes ? 3 : 16 / sizeof(Word))
    elementwise_kernel(const Tasks<FusedTask> tasks, const Fused fused) {
  for_each_tile(tasks, [&](const FusedTask& task, std::int64_t tile) {
    Cursor cursor{tile * blockDim.x + threadIdx.x};
    if (cursor.kept >= task.kept.space.size) return;
    cursor.lanes = lanes_at(task.kept, cursor.kept);
    write(task, cursor, 0, evaluate<Word, N, false>(fused, task, task.pieces[0], cursor));
  });
}

template <class Word, int N>
MESHARD_DEVICE Lanes<Word> reduce_packs(const Fused& fused, const Pack<Word, N>& values) {
  if constexpr (N == kLanes) {
    return values;
  } else {
    return reduce_packs(
        fused, combine(fused.reduce_kind, fused.dtype, part<N / 2>(values, 0), part<N / 2>(values, N / 2)));
  }
}

// Reduces this thread's share of every piece: the indices `first`, `first + step`, and so on.
template <class Word, int N>
MESHARD_DEVICE Lanes<Word> reduce_share(const Fused& fused, const FusedTask& task, Cursor cursor, int first,
                                        int step) {
  Lanes<Word> total = splat<Word>(fused.identity);
#pragma unroll 1
  for (int number = 0; number < task.piece_count; ++number) {
    const FusedPiece& piece = task.pieces[number];
#pragma unroll 1
    for (cursor.reduced = first; cursor.reduced < piece.reduced.space.size; cursor.reduced += step) {
      if (task.lanes_reduce) cursor.lanes = lanes_at(piece.reduced, cursor.reduced);
      const Lanes<Word> values = reduce_packs(fused, evaluate<Word, N, true>(fused, task, piece, cursor));
      total = combine(fused.reduce_kind, fused.dtype, total, make_lanes<Word>([&](int lane) {
                        return lane < cursor.lanes ? std::uint64_t{values.items[lane]} : fused.identity;
                      }));
    }
  }
  return total;
}

// Member 0 gets the group's total. Members lie `spacing` threads apart.
template <class Word>
MESHARD_DEVICE Lanes<Word> reduce_in_group(const Fused& fused, Lanes<Word> total, int group_size, int member,
                                           int spacing) {
  register_of<Word>(threadIdx.x, 0) = total;
  __syncthreads();
#pragma unroll 1
  for (int half = group_size / 2; half > 0; half /= 2) {
    if (member < half) {
      const Lanes<Word> other = register_of<Word>(threadIdx.x + half * spacing, 0);
      total = combine(fused.reduce_kind, fused.dtype, total, other);
      register_of<Word>(threadIdx.x, 0) = total;
    }
    __syncthreads();
  }
  return total;
}

// Every lane gets the total: a lane combines with its neighbour, and then with the next pair.
template <class Word>
MESHARD_DEVICE Lanes<Word> reduce_lanes(const Fused& fused, Lanes<Word> total) {
  static_assert(kLanes == 4);
#pragma unroll 1
  for (int round = 0; round < 2; ++round) {
    const auto other = make_lanes<Word>(
        [&](int lane) { return round == 0 ? Word{total.items[lane ^ 1]} : Word{total.items[lane ^ 2]}; });
    total = combine(fused.reduce_kind, fused.dtype, total, other);
  }
  return total;
}

template <class Word, int N>
__global__ void __launch_bounds__(kBlockThreads, sizeof(Word) == 4 && N == kLanes ? 3 : 2)
    reduce_kernel(const Tasks<FusedTask> tasks, const Fused fused) {
  for_each_tile(tasks, [&](const FusedTask& task, std::int64_t tile) {
    // Neighbouring threads follow the lanes' direction, which is memory's.
    const int thread = static_cast<int>(threadIdx.x);
    const int outputs = static_cast<int>(blockDim.x) / task.group_size;
    const int member = task.lanes_reduce ? thread % task.group_size : thread / outputs;
    const int split = static_cast<int>(tile % task.splits);
    Cursor cursor{tile / task.splits * outputs +
                  (task.lanes_reduce ? thread / task.group_size : thread % outputs)};
    const bool inside = cursor.kept < task.kept.space.size;
    Lanes<Word> total{};
    if (inside) {
      if (!task.lanes_reduce) cursor.lanes = lanes_at(task.kept, cursor.kept);
      total = reduce_share<Word, N>(fused, task, cursor, split * task.group_size + member,
                                    task.splits * task.group_size);
    }
    if (task.group_size > 1)
      total = reduce_in_group(fused, total, task.group_size, member, task.lanes_reduce ? 1 : outputs);
    if (!inside || member != 0) return;
    write(task, cursor, split,
          rounded(task.stored_dtype, task.lanes_reduce ? reduce_lanes(fused, total) : total));
  });
}

template <class Word, int N>
auto* kernel_for(const Fused& fused) {
  return fused.reduces ? reduce_kernel<Word, N> : elementwise_kernel<Word, N>;
}

}  // namespace

cudaError_t launch_fused(const cudaLaunchConfig_t& config, const Tasks<FusedTask>& tasks,
                         const Fused& fused) {
  auto* kernel =
      fused.wide ? kernel_for<std::uint64_t, kLanes>(fused) : kernel_for<std::uint32_t, kLanes>(fused);
  if (fused.packed) kernel = kernel_for<std::uint32_t, kPacks * kLanes>(fused);
  return cudaLaunchKernelEx(&config, kernel, tasks, fused);
}

}  // namespace meshard::cuda
