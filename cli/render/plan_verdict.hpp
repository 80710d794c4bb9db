// The lines with which a plan's page starts, in text or in HTML: does it fit, how long does it take, what
// moves.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/driver/program.hpp"
#include "cli/render/plan_estimate.hpp"

namespace meshard {

struct VerdictLine {
  std::string label;  // "Fits:"; empty where it goes on from the line before
  std::string text;
};

// "jit_step on 8 devices: fsdp=4, tensor=2"
std::string plan_title(const Plan& plan);

// A brief one, for golden files, has no line numbers and no advice.
std::vector<VerdictLine> plan_verdict(const PlannedProgram& planned,
                                      const std::optional<PlanEstimate>& estimate, bool brief);

// "memory_at_peak", and "changes_to_fit", which is empty if the plan fits. Into an object that is already
// open.
void emit_memory_keys(Emitter& out, const PlannedProgram& planned);

}  // namespace meshard
