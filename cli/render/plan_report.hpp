// A plan as `meshard plan` reports it: a page of text, a table, or JSON and YAML.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "cli/driver/program.hpp"
#include "cli/render/emitter.hpp"

namespace meshard {

// Without the numbers of calls and of members of families: "layer[*].q".
std::string without_indices(std::string_view text);

// Says which partitioner made the plan, and how to get the other one's.
std::string_view whose_plan(Partitioner partitioner);

// "136 kflop"
std::string flops_text(double flops);
// "12%", "<1%"
std::string share_text(std::int64_t part, std::int64_t whole);
// "w" for one, "w x4" for four
std::string times_text(const std::string& name, std::int64_t count);

// Of a program in the language. summary_page.hpp has that of a module.
std::string plan_text(const PlannedProgram& planned);
std::string plan_tsv(const PlannedProgram& planned);
// Into an object that is already open.
void emit_plan_keys(Emitter& out, const PlannedProgram& planned);

}  // namespace meshard
