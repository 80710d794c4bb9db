// Batching of loops, branches and manual computations.
#include "dsl/ops/elementwise.hpp"
#include "dsl/ops/reduce.hpp"
#include "dsl/ops/shape.hpp"
#include "dsl/transforms/jax/batcher.hpp"
#include "dsl/transforms/jax/shard_map.hpp"

namespace meshard::jax {

ir::Values Batcher::widened_like(ir::Values values, const ir::Values& models) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (differs_.contains(models[i])) values[i] = widened(values[i]);
  }
  return values;
}

ir::Values Batcher::defined(ir::Values values) {
  for (ir::ValueId& value : values) {
    if (differs_.contains(value)) value = define(value);
  }
  return values;
}

ir::Region Batcher::batch_region(const ir::Region& region, const ir::Values& result_models) {
  const ir::Location location = builder_.location;
  ir::Region all{.arguments = defined(region.arguments)};
  all.ops = collect(builder_, [&] {
    batch_all(region.ops);
    builder_.location = location;
    all.results = widened_like(region.results, result_models);
  });
  return all;
}

ir::ValueId Batcher::swap_first_dims(ir::ValueId value) {
  ir::Dims order = ir::all_dims(builder_.type(value).rank());
  std::swap(order[0], order[1]);
  return ops::transpose(builder_, value, std::move(order));
}

// The loop's rows stay the first dimension of what it goes through, and of what it stacks.
void Batcher::batch_scan(const ir::Operation& operation, const Scan& scan) {
  const ir::Region& body = operation.regions[0];
  ir::Values operands = widened_like(operation.operands, body.arguments);
  for (std::size_t i = scan.given.carries; i < operands.size(); ++i) {
    if (operands[i] != operation.operands[i]) operands[i] = swap_first_dims(operands[i]);
  }
  ir::Region step = batch_region(body, operation.results);
  ir::Values results = defined(operation.results);
  for (std::size_t i = scan.given.carries; i < results.size(); ++i) {
    if (is_batched(operation.results[i]))
      results[i] =
          value_like(builder_, results[i], with_leading(scan.given.length, builder_.type(step.results[i])));
  }
  add_existing(builder_, {operation.op, std::move(operands), results, {std::move(step)}});
  for (std::size_t i = scan.given.carries; i < results.size(); ++i) {
    if (is_batched(operation.results[i])) batched_[operation.results[i]] = swap_first_dims(results[i]);
  }
}

// Where the examples disagree on the condition, the loop runs until all have stopped, and those that have
// keep their carries.
void Batcher::batch_while(const ir::Operation& loop) {
  ir::Values operands = widened_like(loop.operands, loop.results);
  ir::Region condition = batch_region(loop.regions[0], loop.regions[0].results);
  ir::Region body = batch_region(loop.regions[1], loop.results);
  if (differs_.contains(loop.regions[0].results[0])) {
    const Ops selects = collect(builder_, [&] {
      const ir::ValueId goes_on = inline_copy(builder_, condition, body.arguments)[0];
      for (std::size_t i = 0; i < body.results.size(); ++i) {
        const ir::ValueId mask = ops::broadcast(builder_, goes_on, builder_.type(body.results[i]).shape, {0});
        body.results[i] =
            ops::elementwise(builder_, ScalarOp::Select, {mask, body.results[i], body.arguments[i]});
      }
    });
    body.ops.insert(body.ops.end(), selects.begin(), selects.end());
    const Ops any = collect(
        builder_, [&] { condition.results = {ops::reduce(builder_, condition.results[0], Mode::Max, {0})}; });
    condition.ops.insert(condition.ops.end(), any.begin(), any.end());
  }
  add_existing(
      builder_,
      {loop.op, std::move(operands), defined(loop.results), {std::move(condition), std::move(body)}});
}

// Or a checkpoint, which is like a case of one branch.
void Batcher::batch_case(const ir::Operation& operation) {
  if (!operation.operands.empty() && is_batched(operation.operands[0])) {
    select_among_branches(operation);
    return;
  }
  std::vector<ir::Region> branches;
  branches.reserve(operation.regions.size());
  for (const ir::Region& branch : operation.regions)
    branches.push_back(batch_region(branch, operation.results));
  add_existing(builder_, {operation.op, operation.operands, defined(operation.results), std::move(branches)});
}

// Where the examples take different branches, each computes them all.
void Batcher::select_among_branches(const ir::Operation& operation) {
  const ir::ValueId index = batched_.at(operation.operands[0]);
  ir::Values chosen;
  for (std::int64_t number = 0; number < std::ssize(operation.regions); ++number) {
    const ir::ValueId taken = ops::elementwise(builder_, ScalarOp::Equal, {index, integer(builder_, number)});
    const auto where_taken = [&](ir::ValueId yes, ir::ValueId no) {
      const ir::ValueId mask = ops::broadcast(builder_, taken, builder_.type(yes).shape, {0});
      return ops::elementwise(builder_, ScalarOp::Select, {mask, yes, no});
    };
    // No gradient leaves a branch that an example does not take, where it might be NaN.
    const ir::Region& region = operation.regions[number];
    ValueMap unguarded;
    ir::Values shared;
    for (const ir::ValueId value : free_values(builder_.module, region)) {
      if (!is_float(builder_.type(value).dtype)) continue;
      if (is_batched(value)) {
        unguarded[value] = batched_.at(value);
      } else if (axis_.is_differentiated && !is_cheap_constant(builder_.module, value)) {
        shared.push_back(value);
      } else {
        continue;
      }
      const ir::ValueId all = widened(value);
      batched_[value] =
          where_taken(all, builder_.add(builder_.op<StopGradient>(), {all}, builder_.type(all)));
    }
    differs_.insert(shared.begin(), shared.end());
    mark_dependents(builder_.module, region.ops, differs_, Dependence::Any);
    ir::Region branch = batch_region(region, operation.results);
    for (const auto& [value, all] : unguarded) batched_[value] = all;
    for (const ir::ValueId value : shared) {
      batched_.erase(value);
      differs_.erase(value);
    }
    builder_.ops.insert(builder_.ops.end(), branch.ops.begin(), branch.ops.end());
    for (std::size_t i = 0; i < chosen.size(); ++i)
      branch.results[i] = where_taken(branch.results[i], chosen[i]);
    chosen = branch.results;
  }
  for (std::size_t i = 0; i < chosen.size(); ++i) batched_[operation.results[i]] = chosen[i];
}

// Inside, a device has all examples.
void Batcher::batch_shard_map(const ir::Operation& operation) {
  ShardMap map = shard_map_of(operation);
  const auto add_dim = [&](std::vector<ir::AnnotationPtr>& shardings, const ir::Values& values) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (!differs_.contains(values[i])) continue;
      std::vector<Axes> dims = shardings[i]->layout.sharding.dims;
      dims.emplace(dims.begin());
      shardings[i] = map.sharding(std::move(dims));
    }
  };
  add_dim(map.in_shardings, operation.operands);
  add_dim(map.out_shardings, operation.results);
  map.operands = mapped(batched_, operation.operands);
  map.body = batch_region(operation.regions[0], operation.results);
  map.results = defined(operation.results);
  add_shard_map(builder_, std::move(map));
}

// Every operand is widened, so the transpose of that sums the cotangents of what the examples share.
void Batcher::batch_custom_derivative(const ir::Operation& operation) {
  const ir::Region& rule = operation.regions[0];
  differs_.insert(rule.arguments.begin(), rule.arguments.end());
  mark_dependents(builder_.module, rule.ops, differs_, Dependence::Any);
  ir::Values operands = widened(operation.operands);
  ir::Region all = batch_region(rule, ir::Values(rule.results.size(), operation.results[0]));
  add_existing(builder_, {operation.op, std::move(operands), defined(operation.results), {std::move(all)}});
}

void Batcher::loop_over_examples(ir::OpId id) {
  const ir::Operation operation = builder_.module.operations[id];
  ir::Values operands;
  ir::Region body;
  ValueMap example;
  for (const ir::ValueId operand : operation.operands) {
    if (!is_batched(operand)) continue;
    operands.push_back(batched_.at(operand));
    body.arguments.push_back(example[operand] = value_like(builder_, operand));
  }
  body.ops = collect(builder_, [&] { clone(builder_, id, example); });
  body.results = mapped(example, operation.results);
  add_existing(builder_, {builder_.op<Scan>(Scan::Attributes{.length = axis_.size}),
                          std::move(operands),
                          defined(operation.results),
                          {std::move(body)}});
}

}  // namespace meshard::jax
