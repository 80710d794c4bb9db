// The tangents of ops with regions. In plain forward mode an op gains operands and results for them. Where
// the pass splits, it gains results for the residuals instead, and a second op, which is linear, reads those.
#include <algorithm>
#include <ranges>

#include "dsl/ir/name_stack.hpp"
#include "dsl/ops/control_flow.hpp"
#include "dsl/ops/placement.hpp"
#include "dsl/ops/shape.hpp"
#include "dsl/transforms/autodiff/differentiator.hpp"
#include "dsl/transforms/jax/shard_map.hpp"
#include "dsl/transforms/rewriting.hpp"

namespace meshard::jax {
namespace {

using ir::Operation;
using ir::Region;
using ir::ValueId;

bool saves_anything(const Operation& /*operation*/) { return true; }

// Made again wherever they are needed, as they take no work and may be far larger than their operands.
bool is_never_saved(const ir::Op& op) {
  return op.kind() == ir::OpKind::Constant || op.priority() == ir::OpPriority::Broadcast;
}

// The value whose elements this one has, in the same order; none if it has its own.
ValueId aliased_value(const ir::Module& module, ValueId value) {
  const Operation* operation = module.producer(value);
  if (operation == nullptr) return {};
  if (as<CustomDerivative>(*operation) != nullptr || as<RuleInputs>(*operation) != nullptr)
    return *(operation->operands.end() -
             (operation->results.end() - std::ranges::find(operation->results, value)));
  const bool renames = operation->op->kind() == ir::OpKind::Reshape || as<Name>(*operation) != nullptr ||
                       ops::has_role(*operation->op, ops::Placement::Role::ShardingConstraint);
  return renames ? operation->operands[0] : ValueId();
}

// The residuals that are aliases of another, and the values on the way. A stack of each would hold the same
// elements twice.
ValueSet aliases_among(const ir::Module& module, const ir::Values& residuals) {
  const ValueSet saved(residuals.begin(), residuals.end());
  ValueSet aliases;
  for (const ValueId residual : residuals) {
    ir::Values path = {residual};
    for (ValueId next = aliased_value(module, residual); next; next = aliased_value(module, next)) {
      if (saved.contains(next)) aliases.insert(path.begin(), path.end());
      path.push_back(next);
    }
  }
  return aliases;
}

// The first `count` of `more` go after the first `position` values, and the others at the end.
void insert_tangents(ir::Values& values, std::size_t position, const ir::Values& more, std::size_t count) {
  values.insert(values.begin() + position, more.begin(), more.begin() + count);
  append(values, std::span(more).subspan(count));
}

}  // namespace

ir::Values Differentiator::active_among(std::span<const ValueId> values,
                                        std::span<const ValueId> models) const {
  ir::Values found;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (active_.contains(models[i])) found.push_back(values[i]);
  }
  return found;
}

ir::Values Differentiator::tangents_or_zeros(ir::Values values) {
  for (ValueId& value : values) value = tangent_or_zeros(value);
  return values;
}

ir::Values Differentiator::define_tangents(ir::Values values) {
  for (ValueId& value : values) value = define_tangent(value);
  return values;
}

Region Differentiator::differentiate_region(Region& region, const ir::Values& arguments,
                                            const ir::Values& results) {
  const ir::Location location = builder_.location;
  Region linear{.arguments = define_tangents(arguments)};
  region.ops = collect(builder_, [&] {
    differentiate_all(region.ops);
    builder_.location = location;
    linear.results = tangents_or_zeros(results);
  });
  linear.ops = take_linear(region.ops);
  prune(builder_.module, linear);
  return linear;
}

Residuals Differentiator::find_residuals(const Region& primal, const Region& linear,
                                         const std::function<bool(const Operation&)>& may_save) const {
  const ir::Module& module = builder_.module;
  const ir::Values read = free_values(module, linear);
  ValueSet needed(read.begin(), read.end());
  Residuals found;
  const auto is_needed = [&](ValueId value) { return needed.contains(value); };
  for (const ir::OpId id : std::views::reverse(primal.ops)) {
    const Operation& operation = module.operations[id];
    if (may_save(operation) && !is_never_saved(*operation.op)) {
      std::ranges::copy_if(std::views::reverse(operation.results), std::back_inserter(found.saved),
                           is_needed);
    } else if (std::ranges::any_of(operation.results, is_needed)) {
      found.recomputed.push_back(id);
      for (const ValueId value : values_read(module, operation)) needed.insert(value);
    }
  }
  std::ranges::copy_if(std::views::reverse(primal.arguments), std::back_inserter(found.saved), is_needed);
  std::ranges::reverse(found.saved);
  std::ranges::reverse(found.recomputed);
  return found;
}

// `stand_ins` has what the linear region reads in place of each residual that is saved.
void Differentiator::supply_residuals(Region& linear, const Ops& recomputed, ValueMap stand_ins) {
  const Ops copies = collect(builder_, [&] {
    for (const ir::OpId id : recomputed) clone(builder_, id, stand_ins);
  });
  replace_uses(builder_.module, linear, stand_ins);
  linear.ops.insert(linear.ops.begin(), copies.begin(), copies.end());
}

// What is the same in every trip is computed before the loop, so that it is kept once and not for each trip.
void Differentiator::hoist_invariants(Region& body) {
  ValueSet changing(body.arguments.begin(), body.arguments.end());
  std::erase_if(body.ops, [&](ir::OpId id) {
    const Operation& operation = builder_.module.operations[id];
    if (!reads_any(builder_.module, operation, changing)) {
      builder_.ops.push_back(id);
      return true;
    }
    changing.insert(operation.results.begin(), operation.results.end());
    return false;
  });
}

void Differentiator::differentiate_scan(Operation operation, Scan::Attributes given) {
  Region& body = operation.regions[0];
  const std::size_t carries = given.carries;
  const std::size_t active = active_among(std::span(body.arguments).first(carries), body.arguments).size();
  ir::Values operands = tangents_or_zeros(active_among(operation.operands, body.arguments));
  Region linear = differentiate_region(body, active_among(body.arguments, body.arguments),
                                       active_among(body.results, operation.results));
  ir::Values results = define_tangents(active_among(operation.results, operation.results));
  if (!splits_) {
    insert_tangents(operation.operands, carries, operands, active);
    insert_tangents(operation.results, carries, results, active);
    insert_tangents(body.arguments, carries, linear.arguments, active);
    insert_tangents(body.results, carries, linear.results, active);
    given.carries += active;
    operation.op = builder_.op<Scan>(given);
    add_existing(builder_, std::move(operation));
    return;
  }

  hoist_invariants(body);
  const ValueSet aliases = aliases_among(builder_.module, find_residuals(body, linear, saves_anything).saved);
  const Residuals residuals = find_residuals(body, linear, [&](const Operation& made) {
    return std::ranges::none_of(made.results, [&](ValueId result) { return aliases.contains(result); });
  });
  ValueMap rows;
  for (const ValueId saved : residuals.saved) {
    linear.arguments.push_back(rows[saved] = value_like(builder_, saved));
    builder_.module.values[rows[saved]].name = builder_.module.values[saved].name;
    // A row of an array that the loop goes through is read from that array again.
    const auto row = std::find(body.arguments.begin() + carries, body.arguments.end(), saved);
    if (row != body.arguments.end()) {
      operands.push_back(operation.operands[row - body.arguments.begin()]);
      continue;
    }
    operands.push_back(value_like(builder_, saved, with_leading(given.length, builder_.type(saved))));
    builder_.module.values[operands.back()].name = builder_.module.values[saved].name;
    body.results.push_back(saved);
    operation.results.push_back(operands.back());
  }
  supply_residuals(linear, residuals.recomputed, std::move(rows));
  add_existing(builder_, std::move(operation));
  add_existing(builder_, {builder_.op<Scan>(Scan::Attributes{given.length, active, given.reverse, true}),
                          std::move(operands),
                          std::move(results),
                          {std::move(linear)}});
}

void Differentiator::differentiate_while(Operation loop) {
  const ir::Values carries = active_among(loop.results, loop.results);
  ir::Values operands = tangents_or_zeros(active_among(loop.operands, loop.results));
  if (splits_) {
    // Refused only if a cotangent reaches it. Tangents enter through what the body reads from outside too.
    for (const ValueId read : free_values(builder_.module, loop.regions[1])) {
      if (tangent(read)) operands.push_back(tangent(read));
    }
    add_existing(builder_, std::move(loop));
    add_existing(builder_, {builder_.op<CustomLinear>(), std::move(operands), define_tangents(carries)});
    return;
  }
  Region& body = loop.regions[1];
  const Region linear = differentiate_region(body, active_among(body.arguments, loop.results),
                                             active_among(body.results, loop.results));
  append(body.arguments, linear.arguments);
  append(body.results, linear.results);
  for (const ValueId carry : carries) loop.regions[0].arguments.push_back(value_like(builder_, carry));
  append(loop.operands, operands);
  append(loop.results, define_tangents(carries));
  add_existing(builder_, std::move(loop));
}

// Every branch gives the residuals of all, with zeros for the others'.
void Differentiator::differentiate_case(Operation operation) {
  std::vector<Region> linear;
  linear.reserve(operation.regions.size());
  for (Region& branch : operation.regions)
    linear.push_back(differentiate_region(branch, {}, active_among(branch.results, operation.results)));
  ir::Values results = define_tangents(active_among(operation.results, operation.results));
  if (!splits_) {
    for (std::size_t i = 0; i < linear.size(); ++i) append(operation.regions[i].results, linear[i].results);
    append(operation.results, results);
    add_existing(builder_, std::move(operation));
    return;
  }
  for (std::size_t i = 0; i < linear.size(); ++i) {
    const Residuals residuals = find_residuals(operation.regions[i], linear[i], saves_anything);
    ValueMap outside;
    for (const ValueId saved : residuals.saved) {
      operation.results.push_back(outside[saved] = value_like(builder_, saved));
      for (Region& branch : operation.regions) {
        const Ops made = collect(builder_, [&] {
          branch.results.push_back(&branch == &operation.regions[i] ? saved
                                                                    : zeros(builder_, builder_.type(saved)));
        });
        branch.ops.insert(branch.ops.end(), made.begin(), made.end());
      }
    }
    supply_residuals(linear[i], residuals.recomputed, std::move(outside));
  }
  Operation second{operation.op, operation.operands, std::move(results), std::move(linear)};
  add_existing(builder_, std::move(operation));
  add_existing(builder_, std::move(second));
}

// A loop, a branch or a manual computation with an op that the policy saves is not run again. Its regions
// become checkpoints instead. Returns the first result of each.
ValueSet Differentiator::extend_into_regions(const Checkpoint& checkpoint, const Region& body) {
  ir::Module& module = builder_.module;
  ValueSet extended;
  for (const ir::OpId id : body.ops) {
    const Operation& operation = module.operations[id];
    if (as<Scan>(operation) == nullptr && !is_case(operation) &&
        as<ops::ManualComputation>(operation) == nullptr)
      continue;
    bool saves = false;
    for (const Region& region : operation.regions)
      ir::walk(module, region,
               [&](ir::OpId inner) { saves = saves || checkpoint.saves(*module.operations[inner].op); });
    if (!saves || active_among(operation.results, operation.results).empty()) continue;
    extended.insert(operation.results[0]);
    rewrite_regions(module, id, [&](Region& region) {
      Operation inner{.op = &checkpoint,
                      .regions = {{.ops = std::move(region.ops), .results = region.results}}};
      for (ValueId& result : region.results) {
        const bool is_active = active_.contains(result);
        result = inner.results.emplace_back(value_like(builder_, result));
        if (is_active) active_.insert(result);
      }
      region.ops = collect(builder_, [&] { add_existing(builder_, std::move(inner)); });
    });
  }
  return extended;
}

// The linear checkpoint starts with a copy of the primal ops whose results the policy does not save.
void Differentiator::differentiate_checkpoint(Operation operation, const Checkpoint& checkpoint) {
  Region& body = operation.regions[0];
  const ValueSet extended = splits_ ? extend_into_regions(checkpoint, body) : ValueSet();
  Region linear = differentiate_region(body, {}, active_among(body.results, operation.results));
  ir::Values results = define_tangents(active_among(operation.results, operation.results));
  if (!splits_) {
    append(body.results, linear.results);
    append(operation.results, results);
    add_existing(builder_, std::move(operation));
    return;
  }
  const Residuals residuals = find_residuals(body, linear, [&](const Operation& made) {
    return checkpoint.saves(*made.op) || extended.contains(made.results[0]);
  });
  ValueMap outside;
  for (const ValueId saved : residuals.saved) {
    body.results.push_back(saved);
    operation.results.push_back(outside[saved] = value_like(builder_, saved));
    builder_.module.values[outside[saved]].name = builder_.module.values[saved].name;
  }
  ir::in_scope(builder_.module, ir::kRematScope,
               [&] { supply_residuals(linear, residuals.recomputed, std::move(outside)); });
  add_existing(builder_, std::move(operation));
  add_existing(builder_, {&checkpoint, {}, std::move(results), {std::move(linear)}});
}

// A residual that differs between devices leaves with a new first dimension, which counts those devices.
void Differentiator::differentiate_shard_map(const Operation& operation) {
  ShardMap primal = shard_map_of(operation);
  const ir::Values arguments = primal.body.arguments;
  const std::size_t result_count = operation.results.size();
  Region linear = differentiate_region(primal.body, active_among(arguments, arguments),
                                       active_among(primal.body.results, operation.results));
  ShardMap second = primal.sibling();
  ShardMap& of_tangents = splits_ ? second : primal;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (!active_.contains(arguments[i])) continue;
    of_tangents.operands.push_back(tangent_or_zeros(operation.operands[i]));
    of_tangents.in_shardings.push_back(ir::AnnotationPtr(primal.in_shardings[i]));
  }
  for (std::size_t i = 0; i < result_count; ++i) {
    if (!active_.contains(operation.results[i])) continue;
    of_tangents.results.push_back(define_tangent(operation.results[i]));
    of_tangents.out_shardings.push_back(ir::AnnotationPtr(primal.out_shardings[i]));
  }
  if (!splits_) {
    append(primal.body.arguments, linear.arguments);
    append(primal.body.results, linear.results);
    add_shard_map(builder_, std::move(primal));
    return;
  }

  const Residuals residuals = find_residuals(primal.body, linear, saves_anything);
  ir::Values passed;
  const Ops stacking = collect(builder_, [&] {
    for (const ValueId saved : residuals.saved) {
      if (std::ranges::count(arguments, saved) > 0) continue;
      const AxisSet axes = builder_.module.values[saved].varying & primal.axes();
      std::vector<Axes> dims(builder_.type(saved).rank());
      if (axes != 0) dims.insert(dims.begin(), axes_in(*primal.mesh, axes));
      primal.add_result(
          axes != 0 ? ops::reshape(builder_, saved, with_leading(1, builder_.type(saved)).shape) : saved,
          primal.sharding(std::move(dims)));
      passed.push_back(saved);
    }
  });
  primal.body.ops.insert(primal.body.ops.end(), stacking.begin(), stacking.end());
  const ir::Values outside = add_shard_map(builder_, primal);

  ValueMap inside;
  second.body.arguments = linear.arguments;
  const Ops unstacking = collect(builder_, [&] {
    for (const ValueId saved : residuals.saved) {
      const std::size_t argument = std::ranges::find(arguments, saved) - arguments.begin();
      const std::size_t result = result_count + (std::ranges::find(passed, saved) - passed.begin());
      const ValueId part =
          argument < arguments.size()
              ? second.add_operand(builder_, operation.operands[argument], primal.in_shardings[argument])
              : second.add_operand(builder_, outside[result], primal.out_shardings[result]);
      inside[saved] = ops::reshape(builder_, part, builder_.type(saved).shape);
    }
  });
  supply_residuals(linear, residuals.recomputed, std::move(inside));
  linear.ops.insert(linear.ops.begin(), unstacking.begin(), unstacking.end());
  second.body.ops = std::move(linear.ops);
  second.body.results = std::move(linear.results);
  add_shard_map(builder_, std::move(second));
}

}  // namespace meshard::jax
