// Which elements of a fused task a thread takes at once: kLanes neighbours make a pack, and it has one or
// kPacks.
#pragma once

#include <optional>

#include "runtime/launch.hpp"

namespace meshard::cuda {

// Each array of the task has one more stride, in front, from a thread's pack to its next. The shapes count
// all of a thread's packs as one.
struct PackedTask {
  MapTask task;
  bool lanes_reduce = false;  // they lie along the last reduced dimension, and not the last kept one
};

PackedTask with_one_pack(MapTask task);
// From that, kPacks: along a reduced dimension if it reduces. None unless a dimension divides evenly.
std::optional<PackedTask> with_all_packs(PackedTask packed, bool reduces);

}  // namespace meshard::cuda
