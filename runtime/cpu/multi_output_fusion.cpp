#include "runtime/cpu/multi_output_fusion.hpp"

#include <algorithm>
#include <bit>
#include <optional>
#include <unordered_map>
#include <utility>

#include "runtime/cpu/fused_expr.hpp"

namespace meshard::cpu {
namespace {

const std::vector<Strided>& operands_of(const MapTask& task) { return task.pieces[0].operands; }

// Whether instruction `a` of `first` and `b` of `second` have one value. The arguments of an Apply are
// numbered alike in both.
bool same_value(const kernel::Map& first, const Instruction& a, const kernel::Map& second,
                const Instruction& b) {
  if (a.kind != b.kind || a.dtype != b.dtype) return false;
  if (a.kind == Instruction::Kind::Apply) return a.op == b.op && a.arguments == b.arguments;
  if (a.kind == Instruction::Kind::Constant) {
    return a.constant.integer == b.constant.integer &&
           std::bit_cast<std::uint64_t>(a.constant.real) == std::bit_cast<std::uint64_t>(b.constant.real);
  }
  return std::ranges::equal(first.tasks, second.tasks, [&](const MapTask& one, const MapTask& other) {
    const Strided& x = operands_of(one)[a.arguments[0]];
    const Strided& y = operands_of(other)[b.arguments[0]];
    return x.offset == y.offset && x.strides == y.strides;
  });
}

// None unless the two have an op in common.
std::optional<MultiOutputFusion> fuse_siblings(const kernel::Map& first, const kernel::Map& second) {
  if (!std::ranges::equal(first.tasks, second.tasks, {}, &MapTask::shape, &MapTask::shape))
    return std::nullopt;
  std::vector<Instruction> instructions = first.expression;
  std::vector<int> numbers;       // of the second's instructions
  std::vector<int> own_operands;  // those of the second's that the first lacks
  bool shares_an_op = false;
  for (Instruction instruction : second.expression) {
    const bool applies = instruction.kind == Instruction::Kind::Apply;
    if (applies) {
      for (int& argument : instruction.arguments) argument = numbers[argument];
    }
    const auto same = std::ranges::find_if(first.expression, [&](const Instruction& earlier) {
      return same_value(first, earlier, second, instruction);
    });
    if (same != first.expression.end()) {
      numbers.push_back(static_cast<int>(same - first.expression.begin()));
      shares_an_op = shares_an_op || applies;
      continue;
    }
    if (instruction.kind == Instruction::Kind::Read) {
      const auto place = static_cast<int>(operands_of(first.tasks[0]).size() + own_operands.size());
      own_operands.push_back(std::exchange(instruction.arguments[0], place));
    }
    numbers.push_back(static_cast<int>(instructions.size()));
    instructions.push_back(std::move(instruction));
  }
  if (!shares_an_op) return std::nullopt;

  MultiOutputFusion fusion{.expression = std::move(instructions),
                           .results = {static_cast<int>(first.expression.size()) - 1, numbers.back()}};
  for (std::size_t i = 0; i < first.tasks.size(); ++i) {
    const MapTask& task = first.tasks[i];
    fusion.tasks.push_back({task.shape, operands_of(task), {task.to, second.tasks[i].to}});
    for (const int operand : own_operands)
      fusion.tasks.back().operands.push_back(operands_of(second.tasks[i])[operand]);
  }
  return fusion;
}

}  // namespace

bool is_elementwise(const Launch& launch) {
  const auto* const map = std::get_if<kernel::Map>(&launch.kernel);
  return map != nullptr && map->reduce_kind == Mode::Replica && !map->tasks.empty();
}

MultiOutputFusion lone_fusion(std::span<const Launch> launches, int number) {
  const auto& map = std::get<kernel::Map>(launches[number].kernel);
  MultiOutputFusion fusion{{number}, number, map.expression, {static_cast<int>(map.expression.size()) - 1}};
  for (const MapTask& task : map.tasks) fusion.tasks.push_back({task.shape, operands_of(task), {task.to}});
  return fusion;
}

std::vector<MultiOutputFusion> multi_output_fusions(std::span<const Launch> launches) {
  std::vector<MultiOutputFusion> fusions;
  std::vector<bool> can_wait(launches.size());
  std::unordered_map<std::int64_t, int> last_readers;  // by the offset of an operand of their first task
  for (int second = 0; second < std::ssize(launches); ++second) {
    for (const int earlier : launches[second].after) can_wait[earlier] = false;
    if (!is_elementwise(launches[second])) continue;
    const auto& map = std::get<kernel::Map>(launches[second].kernel);
    std::optional<MultiOutputFusion> fusion;
    for (const Strided& operand : operands_of(map.tasks[0])) {
      const int first = std::exchange(last_readers.try_emplace(operand.offset, second).first->second, second);
      if (fusion || !can_wait[first]) continue;
      fusion = fuse_siblings(std::get<kernel::Map>(launches[first].kernel), map);
      if (!fusion) continue;
      fusion->launches = {first, second};
      fusion->place = second;
      can_wait[first] = false;
    }
    can_wait[second] = !fusion;
    if (fusion) fusions.push_back(std::move(*fusion));
  }
  return fusions;
}

std::vector<ParallelTask> tasks_of(const MultiOutputFusion& fusion, std::byte* arena) {
  const std::shared_ptr<const FusedExpr> fused = compile(fusion.expression, fusion.results);
  std::int64_t bytes = 0;
  for (const MultiOutputFusion::Task& task : fusion.tasks) {
    for (const int result : fused->results) bytes += element_count(task.shape) * fused->lines[result].width;
  }
  std::vector<ParallelTask> tasks;
  tasks.reserve(fusion.tasks.size());
  for (const MultiOutputFusion::Task& task : fusion.tasks)
    tasks.push_back(
        elementwise_task(fused, arena, task.shape, task.results, task.operands, worth_streaming(bytes), 0));
  return tasks;
}

}  // namespace meshard::cpu
