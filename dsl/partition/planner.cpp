#include "dsl/partition/planner.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "dsl/ops/control_flow.hpp"
#include "dsl/ops/custom_call.hpp"
#include "dsl/partition/liveness.hpp"
#include "dsl/partition/memory.hpp"
#include "dsl/partition/regather.hpp"
#include "dsl/partition/search.hpp"
#include "dsl/partition/stacked_slices.hpp"
#include "dsl/partition/totals.hpp"
#include "dsl/partition/xla/lowering.hpp"
#include "dsl/partition/xla/steps.hpp"
#include "dsl/propagation/boundary.hpp"
#include "dsl/propagation/index_maps.hpp"
#include "dsl/propagation/propagate.hpp"
#include "dsl/transforms/cse.hpp"
#include "dsl/transforms/dce.hpp"
#include "dsl/transforms/expand.hpp"
#include "dsl/transforms/flatten_manual.hpp"
#include "dsl/transforms/fold_views.hpp"
#include "dsl/transforms/inline.hpp"
#include "dsl/transforms/isolate.hpp"
#include "dsl/transforms/memory_spaces.hpp"
#include "dsl/transforms/rings.hpp"

namespace meshard {
namespace {

using ValueLayouts = IdVector<ir::ValueId, std::shared_ptr<const Layout>>;

constexpr std::array<std::string_view, 7> kPassNames = {"import",         "inline",  "propagate",   "expand",
                                                        "flatten-manual", "isolate", "canonicalize"};

// From here on, meshes compare by address. Of equal ones, the first that a value uses gives its name.
void unify_meshes(ir::Module& module) {
  std::vector<MeshPtr> distinct;
  for (ir::Value& value : module.values) {
    const auto found = std::ranges::find_if(distinct, [&](const MeshPtr& known) {
      return known == value.mesh || same_mesh(*known, *value.mesh);
    });
    value.mesh = found != distinct.end() ? *found : distinct.emplace_back(value.mesh);
  }
}

bool is_closed(const ir::AnnotationPtr& annotation) { return annotation && annotation->open_dims == 0; }

// The partitioner works on canonical layouts; users get back those that they wrote, axes of size 1 and all.
ValueLayouts reported_layouts(const ir::Module& module, std::size_t count, const Substitution& folded) {
  ValueLayouts layouts(count);
  for (const ir::ValueId id : layouts.ids()) {
    const ir::Value& value = module.values[id];
    const bool as_written = is_closed(value.annotation) && value.layout && !module.imported;
    layouts[id] = as_written ? std::shared_ptr<const Layout>(value.annotation, &value.annotation->layout)
                             : module.values[folded(id)].layout;
  }
  return layouts;
}

IdVector<ir::ValueId, bool> call_results(const ir::Module& module) {
  IdVector<ir::ValueId, bool> found(module.values.size());
  if (module.functions.empty()) return found;
  for (const ir::ValueId id : found.ids()) found[id] = module.made_by<ops::Call>(id) != nullptr;
  return found;
}

// Shardy has a call give its results as the function returns them, and reshards them afterwards.
void report_calls_as_returned(const ir::Module& module, const IdVector<ir::ValueId, bool>& of_call,
                              ValueLayouts& layouts) {
  for (const ir::ValueId id : of_call.ids()) {
    if (!of_call[id] || !layouts[id]) continue;
    ir::ValueId returned = id;
    while (of_call[origin_of(module, returned)]) returned = module.producer(returned)->operands[0];
    const std::shared_ptr<const Layout>& layout = module.values[returned].layout;
    if (layout == layouts[id] || !layout->is_spec()) continue;
    layouts[id] = std::make_shared<const Layout>(
        Layout{layout->mesh, evenly_sharded(*layout->mesh, layout->sharding, module.type(id).shape, 0)});
  }
}

void restore_spellings(const ir::Module& module, Plan& plan) {
  for (std::size_t i = 0; i < plan.inputs.size(); ++i) {
    const ir::AnnotationPtr& declared = module.values[module.main.arguments[i]].annotation;
    if (is_closed(declared)) plan.arrays[plan.inputs[i]].layout = declared->layout;
  }
  for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
    if (is_closed(module.outputs[i].annotation))
      plan.arrays[plan.outputs[i]].layout = module.outputs[i].annotation->layout;
  }
}

// Leaves the module fit for the partitioner, and returns the layouts of the values that it came with. XLA's
// takes it as it is after propagation.
ValueLayouts run_passes(ir::Module& module, const PlanOptions& options) {
  const auto* name = kPassNames.begin();
  const auto finish_pass = [&] {
    if (options.after_pass) options.after_pass(*name, module);
    ++name;
  };
  const std::size_t own_values = module.values.size();
  finish_pass();

  const IdVector<ir::ValueId, bool> of_call = call_results(module);
  inline_calls(module);
  unify_meshes(module);
  finish_pass();

  // JAX has folded a module's views already, as far as Shardy is to see them so.
  const bool for_xla = options.partitioner == Partitioner::Xla;
  Substitution folded;
  if (for_xla || !module.compiled) folded = for_xla ? xla::lower_as_xla_does(module) : fold_views(module);
  propagate_index_maps(module);
  propagate(module);
  ValueLayouts layouts = reported_layouts(module, own_values, folded);
  if (module.imported && !for_xla) report_calls_as_returned(module, of_call, layouts);
  finish_pass();
  if (for_xla) return layouts;

  if (options.seconds) separate_chained_rolls(module);
  if (module.compiled) {
    expand_ops(module);
    propagate(module);
  }
  finish_pass();

  flatten_manual_computations(module);
  finish_pass();

  eliminate_dead_code(module);
  isolate_regions(module);
  finish_pass();

  // In the language, each line that is written is run.
  if (module.compiled) {
    fold_views(module);
    eliminate_common_subexpressions(module);
    eliminate_dead_code(module);
    assign_memory_spaces(module);
  }
  finish_pass();
  return layouts;
}

Plan predict_plan(ir::Module module, ValueLayouts layouts) {
  // What is only shown or asserted is no part of the job that XLA runs.
  module.main.results.resize(module.outputs.size());
  eliminate_dead_code(module);
  // No other op is expanded for XLA.
  for (ir::Operation& operation : module.operations) {
    if (const ir::Op* move = ops::move_called_for(*operation.op)) operation.op = move;
  }
  assign_memory_spaces(module);
  Plan plan{.partitioner = Partitioner::Xla,
            .module = std::make_shared<const ir::Module>(std::move(module)),
            .layouts = std::move(layouts)};
  xla::write_steps(*plan.module, xla::partition_module(*plan.module), plan);
  assign_storage(plan);
  measure_memory(*plan.module, plan);
  add_up(plan);
  restore_spellings(*plan.module, plan);
  return plan;
}

Plan partition_with(const std::shared_ptr<const ir::Module>& module, const CostModel& cost,
                    std::optional<std::int64_t> memory_limit, bool as_propagated = false) {
  ReshardCostModel model(cost);
  SliceCopies slices = stacked_slices(*module);
  const PartitionOps searched = list_partition_ops(*module, model, slices);
  StrategyEvaluator evaluator(searched, model);
  std::vector<const OpStrategy*> strategies = as_propagated ? propagated_strategies(searched, evaluator)
                                                            : choose_strategies(searched, model, evaluator);
  std::optional<PartitionOps> fewer;
  if (drop_slices_read_in_place(searched, strategies, model, slices)) {
    fewer.emplace(list_partition_ops(*module, model, slices));
    strategies = strategies_for(*fewer, searched, strategies);
  }
  const Partition partition{.module = *module,
                            .ops = fewer ? *fewer : searched,
                            .strategies = std::move(strategies),
                            .names = short_names(*module),
                            .model = model};
  Plan plan = emit_within(partition, memory_limit);
  add_up(plan);
  plan.module = module;
  return plan;
}

// Where none fits, those that come about as near to it as any are compared.
Plan quickest_plan(const std::shared_ptr<const ir::Module>& module, const PlanOptions& options) {
  std::array plans = {partition_with(module, options.cost, options.memory_limit),
                      partition_with(module, options.cost, options.memory_limit, true),
                      partition_with(module, {}, options.memory_limit)};
  const std::int64_t least =
      std::ranges::min_element(plans, {}, &Plan::peak_bytes_per_device)->peak_bytes_per_device;
  std::int64_t room = options.memory_limit.value_or(std::numeric_limits<std::int64_t>::max());
  if (least > room) room = checked_add(least, least / 20);
  std::array<double, 3> seconds{};
  std::ranges::transform(plans, seconds.begin(), [&](const Plan& plan) {
    return plan.peak_bytes_per_device > room ? std::numeric_limits<double>::infinity()
                                             : options.seconds(plan);
  });
  return std::move(plans[std::ranges::min_element(seconds) - seconds.begin()]);
}

}  // namespace

std::span<const std::string_view> pass_names() { return kPassNames; }

Plan make_plan(ir::Module module, const PlanOptions& options) {
  ValueLayouts layouts = run_passes(module, options);
  if (options.partitioner == Partitioner::Xla) return predict_plan(std::move(module), std::move(layouts));
  const auto lowered = std::make_shared<const ir::Module>(std::move(module));
  Plan plan = options.seconds ? quickest_plan(lowered, options)
                              : partition_with(lowered, options.cost, options.memory_limit);
  restore_spellings(*lowered, plan);
  plan.layouts = std::move(layouts);
  return plan;
}

}  // namespace meshard
