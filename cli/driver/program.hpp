// What the commands that take a program share: reading it, planning it, and placing its errors.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/command.hpp"
#include "dsl/cost/topology.hpp"
#include "dsl/frontend/shard/program.hpp"
#include "dsl/partition/planner.hpp"

namespace meshard {

// PROGRAM, -e, -D, --device-count, --processes, and the memory_options.
std::vector<Option> program_options();
// --memory, --max-bytes and --max-memory.
std::vector<Option> memory_options();
Option dump_option();
Option partitioner_option();

// The value of a flag such as --memory, in bytes.
std::optional<std::int64_t> size_given(const Arguments& arguments, std::string_view flag);

struct Script {
  std::string name;  // for messages: the path, "<stdin>" or "<-e>"
  std::string text;  // decoded
  ProgramOptions options;
  Partitioner partitioner = Partitioner::Meshard;
  bool has_device_count = false;              // from the command line
  std::optional<std::int64_t> memory;         // from --memory
  std::optional<std::int64_t> device_memory;  // from --topology, which limits only a module
  std::optional<Topology> hardware;           // of version 2, on which the plan is to take the least time
  std::optional<std::int64_t> max_bytes, max_memory;

  [[nodiscard]] std::optional<std::int64_t> memory_limit() const { return memory ? memory : device_memory; }
};

// From -D, --input, --device-count and --processes, with the hooks that find devices and look into stored
// arrays.
ProgramOptions read_program_options(const Arguments& arguments);

// Reads PROGRAM or -e. Paths in a file's load() calls are relative to that file.
Script read_script(const Arguments& arguments);

// Sets the script's `device_memory` and, from a topology of version 2, its `hardware`.
void plan_for(const Topology& topology, Script& script);

// As the front end leaves it.
ir::Module read_module(const Script& script);

struct PlannedProgram {
  Script script;
  Program program;  // empty for a StableHLO module
  Plan plan;
  IdVector<ir::ValueId, std::string> labels;  // of the values of the plan's module

  // A program in the language as it was traced; a StableHLO module after every pass.
  [[nodiscard]] const ir::Module& module() const {
    return plan.module->imported ? *plan.module : program.module;
  }
};

// The text is a program in the language or a StableHLO module. Errors are thrown already `located`.
PlannedProgram plan_script(Script script);
// The same, with `amend` called on the program before it is planned.
PlannedProgram plan_script(Script script, const std::function<void(Program&)>& amend);

PlannedProgram replan(const PlannedProgram& planned, Partitioner partitioner);

// One for each of --max-bytes and --max-memory that the plan exceeds.
std::vector<Error> budget_failures(const PlannedProgram& planned);

// For --dump-after: the IR after that pass. The later passes do not run, so flags that need a plan are
// refused.
std::string dump_after(const Arguments& arguments);
// Its warning for a program that has some. `meshard test` looks for it.
constexpr std::string_view kDumpSkipsAssertions =
    "--dump-after only prints the IR, so assertions are not checked";

// Where the error has a span: the same error, with the file, line and column before its cause, and the
// source, a caret and the chain of calls after it.
Error located(const Error& error, const Script& script);

}  // namespace meshard
