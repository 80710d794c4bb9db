#include "dsl/report/transfers.hpp"

#include <algorithm>
#include <functional>
#include <iterator>

#include <fmt/core.h>

#include "dsl/partition/memory.hpp"
#include "dsl/support/checked.hpp"
#include "dsl/support/wording.hpp"
#include "dsl/transforms/rewriting.hpp"

namespace meshard {
namespace {

template <typename Name>
std::vector<Total> totals_by(const Plan& plan, Name name_of) {
  std::vector<Total> totals;
  for (const Communication& transfer : communications(plan)) {
    if (transfer.bytes() == 0) continue;
    const std::string name(name_of(transfer));
    auto total = std::ranges::find(totals, name, &Total::name);
    if (total == totals.end()) total = totals.insert(total, {name});
    total->steps += transfer.step.times;
    total->bytes += transfer.bytes();
  }
  std::ranges::stable_sort(totals, std::greater{}, &Total::bytes);
  return totals;
}

void require_known(std::string_view kind, std::string_view name, const std::vector<std::string>& known) {
  if (name.empty() || std::ranges::find(known, name) != known.end()) return;
  bad_input(fmt::format("there is no {} '{}'", kind, name),
            did_you_mean(name, known, "there are " + join(known, ", ")));
}

// The value, and the unnamed intermediates of the expression that makes it.
IdVector<ir::ValueId, bool> parts_of(const ir::Module& module, const Plan& plan, ir::ValueId value) {
  IdVector<ir::ValueId, bool> is_part(plan.module->values.size());
  for (ir::Values pending = {value}; !pending.empty();) {
    const ir::ValueId part = pending.back();
    pending.pop_back();
    if (is_part[part]) continue;
    is_part[part] = true;
    if (const ir::Operation* operation = module.producer(part)) {
      std::ranges::copy_if(operation->operands, std::back_inserter(pending),
                           [&](ir::ValueId operand) { return module.values[operand].name.empty(); });
    }
  }
  return is_part;
}

}  // namespace

std::int64_t Communication::bytes() const { return checked_mul(phase.bytes_moved, step.times); }

std::vector<Communication> communications(const Plan& plan) {
  std::vector<Communication> found;
  for (const Step& step : plan.steps) {
    const auto* transfer = std::get_if<step::Transfer>(&step.action);
    if (transfer == nullptr) continue;
    for (const Phase& phase : transfer->phases)
      found.push_back(
          {step, phase, plan.arrays[transfer->source], plan.arrays[step.result()], transfer->reason});
  }
  return found;
}

std::vector<Total> totals_by_collective(const Plan& plan) {
  return totals_by(plan, [](const Communication& step) { return collective_name(step.phase.collective); });
}

std::vector<Total> totals_by_axes(const Plan& plan) {
  return totals_by(plan, [](const Communication& step) {
    Axes axes = step.phase.axes;
    std::ranges::sort(axes);
    return axes.empty() ? "(no one axis)" : axes_text(*step.source.layout.mesh, axes);
  });
}

std::int64_t count_transfers(const Plan& plan, std::string_view collective) {
  const std::optional<Collective> wanted = collective_named(collective);
  if (!wanted) {
    std::vector<std::string> known;
    for (int i = 0; i <= static_cast<int>(Collective::Exchange); ++i)
      known.emplace_back(collective_name(static_cast<Collective>(i)));
    require_known("collective", collective, known);
  }
  std::int64_t count = 0;
  for (const Communication& transfer : communications(plan)) {
    if (transfer.bytes() > 0 && (!wanted || transfer.phase.collective == wanted))
      count += transfer.step.times;
  }
  return count;
}

std::int64_t count_bytes(const ir::Module& module, const Plan& plan, std::string_view axis,
                         std::optional<ir::ValueId> value) {
  std::vector<std::string> axes;
  for (const MeshPtr& mesh : module.meshes) {
    for (const MeshAxis& known : mesh->axes) axes.push_back(known.name);
  }
  require_known("mesh axis", axis, axes);
  const IdVector<ir::ValueId, bool> is_part =
      value ? parts_of(module, plan, *value) : IdVector<ir::ValueId, bool>();
  const auto concerns = [&](ir::ValueId moved) {
    return !value || (moved && is_part[own_value(plan, moved)]);
  };
  std::int64_t bytes = 0;
  for (const Communication& transfer : communications(plan)) {
    const auto is_named = [&](const Axis& used) {
      return transfer.source.layout.mesh->axes[used.index].name == axis;
    };
    const ir::ValueId placed = std::get<step::Transfer>(transfer.step.action).placed;
    const bool on_axis = axis.empty() || std::ranges::any_of(transfer.phase.axes, is_named);
    if (on_axis && (concerns(transfer.source.value) || concerns(transfer.result.value) || concerns(placed)))
      bytes += transfer.bytes();
  }
  return bytes;
}

std::vector<ArrayId> live_at_peak(const Plan& plan) {
  std::vector<ArrayId> live;
  for (const HeldArray& array : held_arrays(plan)) {
    if (array.first <= plan.peak_step && plan.peak_step <= array.last) live.push_back(array.storage);
  }
  return live;
}

ir::ValueId own_value(const Plan& plan, ir::ValueId value) { return origin_of(*plan.module, value); }

}  // namespace meshard
