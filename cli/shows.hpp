// A program's shows and assertions, answered from its plan and, after a run, from its probes.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/program.hpp"

namespace meshard {

// An ElementReader for each of Graph::probes. Only a run has one.
using ProbeReader = std::function<std::vector<Scalar>(int probe, BoxView box)>;

// What the program's `show`s print, in order.
std::string shows_text(const PlannedProgram& planned, const ProbeReader& read = {});

// Those that fail, each `located` and with both of its sides. Without `read`, those on elements are skipped.
std::vector<Error> failed_assertions(const PlannedProgram& planned, const ProbeReader& read = {});

// Prints the failures on standard error, and returns CheckFailed if there are any.
Status check_assertions(const PlannedProgram& planned, const ProbeReader& read = {});

}  // namespace meshard
