// The page that `meshard plan` prints for a module, on a topology of version 2 or with --brief: the verdict,
// the arguments, the transfers and the peak.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/driver/program.hpp"
#include "cli/render/plan_estimate.hpp"

namespace meshard {

enum class Detail : std::uint8_t {
  Largest,  // as much as fits in 100 lines
  All,
  Brief,  // every argument and transfer, but no line numbers: for golden files
};

std::string summary_text(const PlannedProgram& planned, const std::optional<PlanEstimate>& estimate,
                         Detail detail);

}  // namespace meshard
