// A program's shows and assertions, answered from its plan and, after a run, from its probes.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/driver/program.hpp"

namespace meshard {

// An ElementReader for each of Module::probes(). Only a run has one.
using ProbeReader = std::function<std::vector<Scalar>(int probe, BoxView box)>;

// What the program's `show`s print, in order.
std::string shows_text(const PlannedProgram& planned, const ProbeReader& read = {});

// Noted where the output has no place for that.
constexpr std::string_view kNotShownNote =
    "what the program shows is left out here; the plain text, JSON and YAML have it";

struct AssertionResults {
  std::vector<Error> failures;  // each `located`, and with both of its sides
  bool some_need_run = false;
};

// The budgets count among them. Without `read`, those on elements are passed over.
AssertionResults evaluate_assertions(const PlannedProgram& planned, const ProbeReader& read = {});

// Noted if assertions on elements were passed over and no other failed. `meshard test` looks for it.
constexpr std::string_view kNeedsRunNote = "assertions on elements are checked only by 'meshard run'";

// Prints the failures on standard error, and returns CheckFailed if there are any.
Status check_assertions(const PlannedProgram& planned, const ProbeReader& read = {});

}  // namespace meshard
