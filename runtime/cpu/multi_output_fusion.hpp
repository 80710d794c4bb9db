// A plan repeats a cheap op in two fusions sooner than keep its result, as in every round of threefry. On the
// CPU, where each op is a loop of its own, one pass then computes both.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "runtime/cpu/parallel_task.hpp"

namespace meshard::cpu {

struct MultiOutputFusion {
  struct Task {
    Shape shape;
    std::vector<Strided> operands, results;
  };

  // Those that it replaces: one for each result, and then any copies. It runs as launch `place`, up to which
  // nothing else waits for them.
  std::vector<int> launches;
  int place = 0;
  std::vector<Instruction> expression;
  std::vector<int> results;  // instructions
  std::vector<Task> tasks;
};

bool is_elementwise(const Launch& launch);
// Of one elementwise launch.
MultiOutputFusion lone_fusion(std::span<const Launch> launches, int number);
// Of two each. No launch is in two of them.
std::vector<MultiOutputFusion> multi_output_fusions(std::span<const Launch> launches);

std::vector<ParallelTask> tasks_of(const MultiOutputFusion& fusion, std::byte* arena);

}  // namespace meshard::cpu
