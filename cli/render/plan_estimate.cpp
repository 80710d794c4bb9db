#include "cli/render/plan_estimate.hpp"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include <fmt/core.h>

#include "cli/render/plan_report.hpp"
#include "cli/system/diagnostic.hpp"
#include "dsl/support/wording.hpp"
#include "runtime/lower/device_assignment.hpp"

namespace meshard {
namespace {

// The turns of a loop share a row.
std::string step_table(const PlannedProgram& planned, const std::vector<StepTime>& steps) {
  struct TimeRow {
    int line = 0;
    std::string value, op;
    Estimate estimate;
    int count = 0;
  };
  std::vector<TimeRow> rows;
  std::map<std::tuple<int, std::string, std::string>, std::size_t> places;
  for (const StepTime& step : steps) {
    const std::string& label = planned.labels[step.value];
    const auto [place, is_new] =
        places.try_emplace({step.location.line, without_indices(label), step.op}, rows.size());
    if (is_new) rows.push_back({step.location.line, label, step.op});
    TimeRow& row = rows[place->second];
    if (row.value != label) row.value = without_indices(label);
    row.estimate += step.estimate;
    ++row.count;
  }
  Table table{.header = {"line", "value", "step", "count", "within hosts", "between hosts", "time"},
              .alignment = "rllrrrr"};
  for (const TimeRow& row : rows) {
    const bool moves = row.op != "compute";
    table.rows.push_back({std::to_string(row.line), row.value, row.op, std::to_string(row.count),
                          moves ? bytes_text(row.estimate.bytes_within_hosts) : "",
                          moves ? bytes_text(row.estimate.bytes_between_hosts) : "",
                          seconds_text(row.estimate.seconds)});
  }
  return rows.empty() ? "" : table_text(table, Format::Text, 2);
}

void emit_schedule_keys(Emitter& out, const Schedule& schedule) {
  const auto [products, attention, memory] = schedule.op_seconds;
  out.key("mfu").real(schedule.mfu).key("bound_by").string(bound_of(schedule));
  out.key("seconds_in").begin_object(true).key("products").real(products).key("attention").real(attention);
  out.key("memory_bound_ops").real(memory).key("exposed_transfers").real(schedule.exposed_seconds).end();
  out.key("seconds_by_axes").begin_object();
  for (const AxisTime& total : schedule.axes) {
    out.key(total.axes).begin_object(true).key("seconds").real(total.seconds);
    out.key("exposed_seconds").real(total.exposed_seconds).end();
  }
  out.end();
}

}  // namespace

void check_given_memory(const PlannedProgram& planned) {
  const std::optional<std::int64_t> memory = planned.script.memory;
  if (!memory || planned.plan.peak_bytes_per_device <= *memory) return;
  warn(fmt::format("the plan needs {} on one device, but --memory gives it {}",
                   bytes_text(planned.plan.peak_bytes_per_device), bytes_text(*memory)));
}

PlanEstimate estimate_plan(const PlannedProgram& planned, Topology topology) {
  const ir::Module& module = planned.module();
  const Plan& plan = planned.plan;
  PlanEstimate result{.topology = sized_for(std::move(topology), meshes_of(plan))};
  if (const auto meshes = meshes_of(plan); !meshes.empty())
    result.mesh = std::ranges::max(meshes, {}, &Mesh::size);
  result.time = estimate_time(plan, result.topology, hosts_of(result.topology, meshes_of(plan)));
  result.fits_in_memory = check_memory(result.topology, plan.peak_bytes_per_device, "the plan");
  if (planned.script.memory) result.fits_in_memory = plan.peak_bytes_per_device <= *planned.script.memory;
  for (std::size_t i = 0; i < module.inputs.size(); ++i) {
    const Array& array = plan.arrays[plan.inputs[i]];
    result.inputs.push_back({module.inputs[i].name, array.type, array.layout});
  }
  return result;
}

std::string estimate_text(const PlannedProgram& planned, const PlanEstimate& estimate) {
  const Estimate& transfers = estimate.time.transfers;
  std::string text = fmt::format("\nOn {}; times are estimates\n{}", topology_text(estimate.topology),
                                 step_table(planned, estimate.time.steps));
  if (!estimate.inputs.empty()) text += "\n" + host_load_table(estimate.topology, estimate.inputs);
  return text + fmt::format(
                    "\nHosts:   {} within, {} between\nTime:    about {} without overlap: {} in transfers, "
                    "{} in compute\n",
                    bytes_text(transfers.bytes_within_hosts), bytes_text(transfers.bytes_between_hosts),
                    seconds_text(estimate.time.seconds()), seconds_text(transfers.seconds),
                    seconds_text(estimate.time.compute_seconds));
}

std::string estimate_tsv(const PlannedProgram& planned, const PlanEstimate& estimate) {
  Table table{
      .header = {"line", "value", "op", "bytes_within_hosts", "bytes_between_hosts", "estimated_seconds"}};
  for (const StepTime& step : estimate.time.steps) {
    table.rows.push_back({std::to_string(step.location.line), planned.labels[step.value], step.op,
                          std::to_string(step.estimate.bytes_within_hosts),
                          std::to_string(step.estimate.bytes_between_hosts),
                          fmt::format("{:.6g}", step.estimate.seconds)});
  }
  return table_text(table, Format::Tsv);
}

void emit_plan_estimate_keys(Emitter& out, const PlannedProgram& planned, const PlanEstimate& estimate) {
  emit_topology_keys(out, estimate.topology, estimate.fits_in_memory);
  if (estimate.mesh) emit_links(out, estimate.topology, estimate.mesh);
  Estimate whole = estimate.time.transfers;
  whole.seconds = estimate.time.seconds();
  emit_estimate_keys(out, whole);
  if (estimate.time.schedule) emit_schedule_keys(out, *estimate.time.schedule);
  out.key("estimated_steps").begin_array();
  for (const StepTime& step : estimate.time.steps) {
    out.begin_object(true)
        .key("op")
        .string(step.op)
        .key("value")
        .string(planned.labels[step.value])
        .key("line")
        .integer(step.location.line);
    emit_estimate_keys(out, step.estimate);
    out.end();
  }
  out.end();
  emit_host_loads(out, estimate.topology, estimate.inputs);
}

}  // namespace meshard
