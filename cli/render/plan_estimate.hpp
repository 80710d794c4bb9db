// meshard plan --topology: where a plan's bytes go on a cluster, and how long its steps might take.
#pragma once

#include <string>
#include <vector>

#include "cli/driver/program.hpp"
#include "cli/render/topology_report.hpp"
#include "dsl/cost/plan_time.hpp"

namespace meshard {

struct PlanEstimate {
  Topology topology;
  MeshPtr mesh;  // the plan's largest; null if it has none
  PlanTime time;
  bool fits_in_memory = true;
  std::vector<NamedArray> inputs;
};

// Warns if the plan does not fit a device's memory.
PlanEstimate estimate_plan(const PlannedProgram& planned, Topology topology);
// Warns if it does not fit in what --memory gives.
void check_given_memory(const PlannedProgram& planned);

// On a topology of version 1. One of version 2 has its figures in the summary page.
std::string estimate_text(const PlannedProgram& planned, const PlanEstimate& estimate);
std::string estimate_tsv(const PlannedProgram& planned, const PlanEstimate& estimate);
// Into an object that is already open.
void emit_plan_estimate_keys(Emitter& out, const PlannedProgram& planned, const PlanEstimate& estimate);

}  // namespace meshard
