// meshard export: a plan as StableHLO that XLA runs.
#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "cli/driver/cluster.hpp"
#include "cli/driver/program.hpp"
#include "cli/render/emitter.hpp"
#include "cli/render/shows.hpp"
#include "cli/system/output.hpp"
#include "dsl/export/spmd/module.hpp"
#include "dsl/support/wording.hpp"

namespace meshard {
namespace {

// `module` is the program before it was planned.
ExportedModule export_program(PlannedProgram& planned, ir::Module module, bool annotated) {
  const ProgramText program{planned.script.text, planned.script.name};
  try {
    if (annotated) return export_annotated(planned.plan, program);
    // A plan for hardware has paid for each collective's latency already.
    if (planned.script.hardware) return export_partitioned(planned.plan, program);
    const PlanOptions options{.memory_limit = planned.script.memory_limit()};
    return export_cheaper_plan(planned.plan, std::move(module), options, program);
  } catch (const Error& error) {
    throw located(error, planned.script);
  }
}

void emit_export(const ExportedModule& exported, const Plan& plan, bool annotated, Format format) {
  Emitter out(format);
  out.begin_object().key("devices").integer(exported.devices);
  if (!annotated) {
    out.key("bytes_moved")
        .integer(exported.traffic.bytes)
        .key("collectives")
        .integer(exported.traffic.collectives);
    out.key("planned_bytes_moved").integer(plan.bytes_moved);
  }
  out.key("module").string(exported.text).end();
}

std::string traffic_note(const ExportedModule& exported, const Plan& plan) {
  const auto [bytes, collectives] = exported.traffic;
  std::string text = fmt::format("the exported module moves {} in {} on {}", bytes_text(bytes),
                                 counted(collectives, "collective"), counted(exported.devices, "device"));
  if (bytes > plan.bytes_moved)
    text += fmt::format("; ideal transfers would move {} less", bytes_text(bytes - plan.bytes_moved));
  return text;
}

Status run_export(const Arguments& arguments) {
  const bool annotated = arguments.has("--annotated");
  const Format format = format_of(arguments);
  for (const std::string_view flag :
       {"--max-bytes", "--max-memory", "--memory", "--hardware", "--topology"}) {
    if (annotated && arguments.has(flag))
      bad_input(fmt::format("--annotated leaves the partitioning to XLA, so {} would do nothing", flag),
                "leave one of them out");
  }
  ir::Module module;
  Script script = read_script(arguments);
  if (const std::optional<Topology> topology = topology_given(arguments)) plan_for(*topology, script);
  PlannedProgram planned = plan_script(std::move(script), [&](Program& program) {
    // What only a `show` or an `assert` reads is no part of the export.
    program.module.main.results.resize(program.module.outputs.size());
    module = program.module;
  });
  const ExportedModule exported = export_program(planned, std::move(module), annotated);
  std::ranges::for_each(exported.notes, note);
  if (format != Format::Text) {
    emit_export(exported, planned.plan, annotated, format);
  } else {
    print(exported.text);
    if (!annotated) note(traffic_note(exported, planned.plan));
  }
  // Budgets and assertions hold for what will run.
  if (!annotated) planned.plan.bytes_moved = exported.traffic.bytes;
  return check_assertions(planned);
}

}  // namespace

Command export_command() {
  std::vector<Option> options = program_options();
  options.push_back(
      {.name = "--annotated", .help = "Only fill in every sharding, and leave the partitioning to XLA"});
  options.push_back(topology_option());
  options.push_back(hardware_option());
  options.push_back(format_option());
  std::erase(options.back().choices, "tsv");
  return {.name = "export",
          .summary = "Print a plan as StableHLO with explicit collectives, for XLA to run",
          .example = "meshard export examples/tile.shard\nmeshard export examples/tile.shard --annotated",
          .options = std::move(options),
          .run = run_export};
}

}  // namespace meshard
