// Kernels that move or make elements without computing on them: copies, transposes, gathers and sources.
#include "runtime/cuda/device.cuh"
#include "runtime/scalar_ops.hpp"

namespace meshard::cuda {
namespace {

// All of a thread's loads are issued before its first store, so that they are in flight together.
template <class Unit>
MESHARD_DEVICE void copy_tile(const CopyTask& task, std::int64_t tile) {
  const std::int64_t size = task.space.size;
  const int last = task.space.rank - 1;
  std::int64_t rest[kLanes];
  std::byte* to[kLanes];
  const std::byte* from[kLanes];
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    const std::int64_t index = index_in_tile(tile, lane);
    rest[lane] = index < size ? index : 0;
    to[lane] = task.to.base;
    from[lane] = task.from.base;
  }
#pragma unroll 1
  for (int number = 0; number <= last; ++number) {
    const Axis axis = task.space.axes[number];
    const std::int64_t to_stride = task.to.strides[number];
    const std::int64_t from_stride = task.from.strides[number];
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      const std::int64_t coordinate = number == last ? rest[lane] : divide(rest[lane], axis);
      to[lane] += coordinate * to_stride;
      from[lane] += coordinate * from_stride;
    }
  }
  Unit units[kLanes];
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) units[lane] = *reinterpret_cast<const Unit*>(from[lane]);
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    if (index_in_tile(tile, lane) < size) *reinterpret_cast<Unit*>(to[lane]) = units[lane];
  }
}

__global__ void __launch_bounds__(kBlockThreads) copy_kernel(const Tasks<CopyTask> tasks) {
  for_each_tile(tasks, [](const CopyTask& task, std::int64_t tile) {
    if (index_in_tile(tile, 0) >= task.space.size) return;
    with_unit(task.unit, [&](auto unit) { copy_tile<decltype(unit)>(task, tile); });
  });
}

template <class Unit>
MESHARD_DEVICE void transpose_tile(const TransposeTask& task, std::int64_t tile) {
  auto* const square = static_cast<Unit(*)[transpose_pitch(sizeof(Unit))]>(dynamic_shared_memory());
  constexpr int kRowsAtOnce = kBlockThreads / kTransposeSide;
  std::int64_t rest = tile;
  const auto within = [](std::int64_t left) {
    return left < kTransposeSide ? static_cast<int>(left) : kTransposeSide;
  };
  const int x_left = within(task.x_extent - divide(rest, task.space.axes[0]) * kTransposeSide);
  const int y_left = within(task.y_extent - divide(rest, task.space.axes[1]) * kTransposeSide);
  const auto* from = reinterpret_cast<const Unit*>(address_of(task.space, task.from, tile));
  auto* to = reinterpret_cast<Unit*>(address_of(task.space, task.to, tile));
  // The operands' strides are those of whole tiles.
  constexpr std::int64_t kSideBytes = kTransposeSide * sizeof(Unit);
  const std::int64_t from_row = task.from.strides[1] / kSideBytes;
  const std::int64_t to_row = task.to.strides[0] / kSideBytes;
  const int column = threadIdx.x % kTransposeSide;
  const int first_row = threadIdx.x / kTransposeSide;
  // Beyond the array's edge a thread reads the tile's first element, so that no load waits for a branch.
  Unit units[kTransposeSide / kRowsAtOnce];
#pragma unroll
  for (int pass = 0; pass < kTransposeSide; pass += kRowsAtOnce) {
    const int row = first_row + pass;
    units[pass / kRowsAtOnce] = from[column < x_left && row < y_left ? row * from_row + column : 0];
  }
#pragma unroll
  for (int pass = 0; pass < kTransposeSide; pass += kRowsAtOnce)
    square[first_row + pass][column] = units[pass / kRowsAtOnce];
  __syncthreads();
#pragma unroll
  for (int pass = 0; pass < kTransposeSide; pass += kRowsAtOnce) {
    const int row = first_row + pass;
    if (column < y_left && row < x_left) to[row * to_row + column] = square[column][row];
  }
  __syncthreads();
}

__global__ void __launch_bounds__(kBlockThreads, 4) transpose_kernel(const Tasks<TransposeTask> tasks) {
  for_each_tile(tasks, [](const TransposeTask& task, std::int64_t tile) {
    with_unsigned(task.unit, [&](auto unit) { transpose_tile<decltype(unit)>(task, tile); });
  });
}

template <class Work>
MESHARD_DEVICE void for_each_index(const Space& space, std::int64_t tile, Work work) {
#pragma unroll 1
  for (int lane = 0; lane < kLanes && index_in_tile(tile, lane) < space.size; ++lane) {
    work(index_in_tile(tile, lane));
  }
}

// The element's address in the table, or null where another chunk has its row.
MESHARD_DEVICE const std::byte* gathered(const GatherTask& task, const Gather& gather, std::int64_t index) {
  const std::byte* chosen = address_of(task.space, task.indices, index);
  std::int64_t row = gather.long_indices ? *reinterpret_cast<const std::int64_t*>(chosen)
                                         : *reinterpret_cast<const std::int32_t*>(chosen);
  row = (row < 0 ? 0 : (row < gather.extent ? row : gather.extent - 1)) - task.first_row;
  if (task.row_step != 1) row = row % task.row_step == 0 ? row / task.row_step : -1;
  if (row < 0 || row >= task.row_count) return nullptr;
  return address_of(task.space, task.table, index) + row * task.row_stride;
}

__global__ void __launch_bounds__(kBlockThreads)
    gather_kernel(const Tasks<GatherTask> tasks, const Gather gather) {
  for_each_tile(tasks, [&](const GatherTask& task, std::int64_t tile) {
    for_each_index(task.space, tile, [&](std::int64_t index) {
      const std::byte* from = gathered(task, gather, index);
      std::byte* to = address_of(task.space, task.to, index);
      with_unit(task.unit, [&](auto unit) {
        using Unit = decltype(unit);
        const Pack<std::uint64_t, 2> zero{{gather.zero, gather.zero}};
        unit = scalar::bits_as<Unit>(zero);
        if (from != nullptr) unit = *reinterpret_cast<const Unit*>(from);
        *reinterpret_cast<Unit*>(to) = unit;
      });
    });
  });
}

__global__ void __launch_bounds__(kBlockThreads)
    source_kernel(const Tasks<SourceTask> tasks, const Generator generator) {
  for_each_tile(tasks, [&](const SourceTask& task, std::int64_t tile) {
    for_each_index(task.space, tile, [&](std::int64_t index) {
      const std::int64_t position = task.first + offset_of(task.space, task.steps, index);
      scalar::store(generator.dtype, task.to, index,
                    generator.random ? scalar::random_element(generator.dtype, generator.seed, position)
                                     : scalar::arange_element(generator.first, generator.step, position));
    });
  });
}

}  // namespace

cudaError_t launch_copy(const cudaLaunchConfig_t& config, const Tasks<CopyTask>& tasks) {
  return cudaLaunchKernelEx(&config, copy_kernel, tasks);
}

cudaError_t launch_transpose(const cudaLaunchConfig_t& config, const Tasks<TransposeTask>& tasks) {
  return cudaLaunchKernelEx(&config, transpose_kernel, tasks);
}

cudaError_t launch_gather(const cudaLaunchConfig_t& config, const Tasks<GatherTask>& tasks,
                          const Gather& gather) {
  return cudaLaunchKernelEx(&config, gather_kernel, tasks, gather);
}

cudaError_t launch_source(const cudaLaunchConfig_t& config, const Tasks<SourceTask>& tasks,
                          const Generator& generator) {
  return cudaLaunchKernelEx(&config, source_kernel, tasks, generator);
}

}  // namespace meshard::cuda
