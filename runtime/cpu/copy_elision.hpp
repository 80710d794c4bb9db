// A loop's body computes each carried array into a buffer of its own, and ends by copying it back. Where an
// elementwise fusion computes it, that can write the carried array at once.
#pragma once

#include "runtime/cpu/multi_output_fusion.hpp"

namespace meshard::cpu {

// Gives the fusions the copies that they can take over, and adds one for each lone launch that can.
void elide_copies(std::span<const Launch> launches, std::vector<MultiOutputFusion>& fusions);

}  // namespace meshard::cpu
