#include "runtime/cpu/copy_elision.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace meshard::cpu {
namespace {

// Whether each task writes all of one box's source, and nothing else.
bool writes_sources(const MultiOutputFusion& fusion, std::size_t result, const kernel::Copy& copy) {
  return std::ranges::equal(fusion.tasks, copy.boxes, [&](const auto& task, const BoxCopy& box) {
    return task.results[result].offset == box.from[0].offset &&
           element_count(task.shape) == element_count(box.shape);
  });
}

// Whether an element of a target is read only where it is about to be written.
bool reads_targets_in_place(const MultiOutputFusion& fusion, std::size_t result, const kernel::Copy& copy) {
  const int width = byte_width(copy.dtype);
  std::map<std::int64_t, std::size_t> boxes;  // by the end of their targets
  for (std::size_t i = 0; i < copy.boxes.size(); ++i)
    boxes[copy.boxes[i].to.offset + width * element_count(copy.boxes[i].shape)] = i;
  for (const Instruction& read : fusion.expression) {
    for (std::size_t i = 0; i < fusion.tasks.size() && read.kind == Instruction::Kind::Read; ++i) {
      const Strided& operand = fusion.tasks[i].operands[read.arguments[0]];
      const auto box = boxes.upper_bound(operand.offset);
      if (box == boxes.end() || operand.offset < copy.boxes[box->second].to.offset) continue;
      if (box->second != i || operand.offset != copy.boxes[i].to.offset || byte_width(read.dtype) != width ||
          operand.strides != fusion.tasks[i].results[result].strides)
        return false;
    }
  }
  return true;
}

}  // namespace

void elide_copies(std::span<const Launch> launches, std::vector<MultiOutputFusion>& fusions) {
  std::vector<int> places(launches.size());  // where each launch runs
  std::iota(places.begin(), places.end(), 0);
  std::map<int, std::size_t> by_place;
  for (std::size_t i = 0; i < fusions.size(); ++i) {
    places[fusions[i].launches[0]] = fusions[i].place;
    by_place[fusions[i].place] = i;
  }
  for (int number = 0; number < std::ssize(launches); ++number) {
    const auto* const copy = std::get_if<kernel::Copy>(&launches[number].kernel);
    if (copy == nullptr || copy->moved_from < 0 || !is_elementwise(launches[copy->moved_from])) continue;
    const int place = places[copy->moved_from];
    // Whatever else reads the targets must be able to finish first.
    if (std::ranges::any_of(launches[number].after, [&](int earlier) { return places[earlier] > place; }))
      continue;
    const auto known = by_place.find(place);
    MultiOutputFusion fusion =
        known != by_place.end() ? fusions[known->second] : lone_fusion(launches, place);
    const std::size_t result = fusion.launches[0] == copy->moved_from ? 0 : 1;
    if (!writes_sources(fusion, result, *copy) || !reads_targets_in_place(fusion, result, *copy)) continue;
    for (std::size_t i = 0; i < fusion.tasks.size(); ++i)
      fusion.tasks[i].results[result].offset = copy->boxes[i].to.offset;
    fusion.launches.push_back(number);
    if (by_place.try_emplace(place, fusions.size()).second) fusions.emplace_back();
    fusions[by_place[place]] = std::move(fusion);
  }
}

}  // namespace meshard::cpu
