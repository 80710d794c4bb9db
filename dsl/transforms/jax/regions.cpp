#include "dsl/transforms/jax/regions.hpp"

#include <algorithm>
#include <ranges>

#include "dsl/ops/constant.hpp"
#include "dsl/ops/control_flow.hpp"
#include "dsl/ops/placement.hpp"
#include "dsl/transforms/jax/primitives.hpp"
#include "dsl/transforms/rewriting.hpp"

namespace meshard::jax {
namespace {

using ir::Operation;
using ir::Region;
using ir::ValueId;

// `seen` has what is defined so far, and what is listed already.
void list_free_values(const ir::Module& module, const Region& region, ValueSet& seen, ir::Values& found) {
  const auto read = [&](const ir::Values& values) {
    for (const ValueId value : values) {
      if (seen.insert(value).second) found.push_back(value);
    }
  };
  seen.insert(region.arguments.begin(), region.arguments.end());
  for (const ir::OpId id : region.ops) {
    const Operation& operation = module.operations[id];
    read(operation.operands);
    for (const Region& inner : operation.regions) list_free_values(module, inner, seen, found);
    seen.insert(operation.results.begin(), operation.results.end());
  }
  read(region.results);
}

bool is_constant_within(const ir::Module& module, ValueId value, int& operations) {
  using enum ir::OpKind;
  const Operation* operation = module.producer(value);
  if (operation == nullptr || --operations < 0) return false;
  const ir::OpKind kind = operation->op->kind();
  return (kind == Constant || kind == Elementwise || kind == View || kind == Reshape) &&
         std::ranges::all_of(operation->operands, [&](ValueId operand) {
           return is_constant_within(module, operand, operations);
         });
}

ValueId copy_value(ir::Builder& builder, ValueId model, ValueMap& map) {
  ir::Value copy = builder.module.values[model];
  copy.op = {};
  return map[model] = builder.module.values.add(std::move(copy));
}

class DependenceMarker {
 public:
  DependenceMarker(const ir::Module& module, ValueSet& marked, Dependence dependence)
      : module_(module), marked_(marked), follows_all_(dependence == Dependence::Any) {}

  void visit(const Ops& ops) {
    for (const ir::OpId id : ops) visit(module_.operations[id]);
  }

 private:
  // True if the value was not marked before.
  bool mark(ValueId value) {
    return (follows_all_ || is_differentiable(module_.type(value).dtype)) && marked_.insert(value).second;
  }

  bool pass_on(std::span<const ValueId> from, std::span<const ValueId> to) {
    bool changed = false;
    for (std::size_t i = 0; i < from.size(); ++i) changed |= marked_.contains(from[i]) && mark(to[i]);
    return changed;
  }

  bool mark_all(const ir::Values& values) {
    bool changed = false;
    for (const ValueId value : values) changed |= mark(value);
    return changed;
  }

  void visit(const Operation& operation) {
    if (const auto* scan = as<Scan>(operation)) {
      visit_scan(operation, scan->given.carries);
    } else if (is_while(operation)) {
      visit_while(operation);
    } else if (is_case(operation) || as<Checkpoint>(operation) != nullptr) {
      for (const Region& region : operation.regions) {
        visit(region.ops);
        pass_on(region.results, operation.results);
      }
      if (is_case(operation) && marked_.contains(operation.operands[0])) mark_all(operation.results);
    } else if (as<ops::ManualComputation>(operation) != nullptr) {
      pass_on(operation.operands, operation.regions[0].arguments);
      visit(operation.regions[0].ops);
      pass_on(operation.regions[0].results, operation.results);
    } else if (as<RuleInputs>(operation) != nullptr) {
      if (follows_all_) pass_on(operation.operands, operation.results);
    } else if (has_role(*operation.op, ops::Placement::Role::Barrier)) {
      pass_on(operation.operands, operation.results);
    } else if ((follows_all_ || as<StopGradient>(operation) == nullptr) &&
               reads_any(module_, operation, marked_)) {
      mark_all(operation.results);
    }
  }

  void visit_scan(const Operation& scan, std::size_t carries) {
    const Region& body = scan.regions[0];
    pass_on(scan.operands, body.arguments);
    do {
      visit(body.ops);
    } while (pass_on(std::span(body.results).first(carries), body.arguments));
    pass_on(std::span(body.arguments).first(carries), scan.results);
    pass_on(body.results, scan.results);
  }

  void visit_while(const Operation& loop) {
    const Region& condition = loop.regions[0];
    const Region& body = loop.regions[1];
    pass_on(loop.operands, body.arguments);
    do {
      pass_on(body.arguments, condition.arguments);
      visit(condition.ops);
      visit(body.ops);
    } while (pass_on(body.results, body.arguments) ||
             (marked_.contains(condition.results[0]) && mark_all(body.arguments)));
    pass_on(body.arguments, loop.results);
  }

  const ir::Module& module_;
  ValueSet& marked_;
  bool follows_all_;
};

}  // namespace

ValueId mapped(const ValueMap& map, ValueId value) {
  const auto found = map.find(value);
  return found != map.end() ? found->second : value;
}

ir::Values mapped(const ValueMap& map, ir::Values values) {
  for (ValueId& value : values) value = mapped(map, value);
  return values;
}

void append(ir::Values& values, std::span<const ValueId> more) {
  values.insert(values.end(), more.begin(), more.end());
}

ir::Values free_values(const ir::Module& module, const Region& region) {
  ValueSet seen;
  ir::Values found;
  list_free_values(module, region, seen, found);
  return found;
}

ir::Values values_read(const ir::Module& module, const Operation& operation) {
  ir::Values found = operation.operands;
  if (operation.regions.empty()) return found;
  ValueSet seen(found.begin(), found.end());
  for (const Region& region : operation.regions) list_free_values(module, region, seen, found);
  return found;
}

bool reads_any(const ir::Module& module, const Operation& operation, const ValueSet& values) {
  const auto is_listed = [&](ValueId value) { return values.contains(value); };
  return std::ranges::any_of(operation.operands, is_listed) ||
         (!operation.regions.empty() && std::ranges::any_of(values_read(module, operation), is_listed));
}

bool is_cheap_constant(const ir::Module& module, ValueId value) {
  int operations = 32;
  return is_constant_within(module, value, operations);
}

void stand_for(ir::Builder& builder, const Operation& operation) {
  builder.location = operation.location;
  if (!operation.results.empty()) builder.mesh = builder.module.values[operation.results[0]].mesh;
}

ValueId value_like(ir::Builder& builder, ValueId model, const Type& type) {
  const ValueId value = builder.argument(type);
  builder.module.values[value].varying = builder.module.values[model].varying;
  return value;
}

ValueId value_like(ir::Builder& builder, ValueId model) {
  return value_like(builder, model, builder.type(model));
}

void add_existing(ir::Builder& builder, Operation operation) {
  operation.location = builder.location;
  builder.ops.push_back(add_operation(builder.module, std::move(operation)));
}

ir::Values add_like(ir::Builder& builder, const Operation& model, ir::Values operands) {
  ir::Values results;
  for (const ValueId result : model.results) {
    results.push_back(value_like(builder, result));
    builder.module.values[results.back()].annotation = builder.module.values[result].annotation;
  }
  add_existing(builder, {model.op, std::move(operands), results});
  return results;
}

void clone(ir::Builder& builder, ir::OpId id, ValueMap& map) {
  Operation copy = builder.module.operations[id];
  copy.operands = mapped(map, std::move(copy.operands));
  for (Region& region : copy.regions) region = clone(builder, region, map);
  for (ValueId& result : copy.results) result = copy_value(builder, result, map);
  builder.ops.push_back(add_operation(builder.module, std::move(copy)));
}

Region clone(ir::Builder& builder, const Region& region, ValueMap& map) {
  Region copy;
  for (const ValueId argument : region.arguments)
    copy.arguments.push_back(copy_value(builder, argument, map));
  copy.ops = collect(builder, [&] {
    for (const ir::OpId id : region.ops) clone(builder, id, map);
  });
  copy.results = mapped(map, region.results);
  return copy;
}

ir::Values inline_copy(ir::Builder& builder, const Region& region, const ir::Values& arguments,
                       ValueMap map) {
  for (std::size_t i = 0; i < arguments.size(); ++i) map[region.arguments[i]] = arguments[i];
  for (const ir::OpId id : region.ops) clone(builder, id, map);
  return mapped(map, region.results);
}

void replace_uses(ir::Module& module, Region& region, const ValueMap& map) {
  if (map.empty()) return;
  for (const ir::OpId id : region.ops) {
    Operation& operation = module.operations[id];
    operation.operands = mapped(map, std::move(operation.operands));
    for (Region& inner : operation.regions) replace_uses(module, inner, map);
  }
  region.results = mapped(map, std::move(region.results));
}

void prune(const ir::Module& module, Region& region) {
  ValueSet needed(region.results.begin(), region.results.end());
  Ops kept;
  for (const ir::OpId id : std::views::reverse(region.ops)) {
    const Operation& operation = module.operations[id];
    if (std::ranges::none_of(operation.results, [&](ValueId result) { return needed.contains(result); }))
      continue;
    kept.push_back(id);
    for (const ValueId value : values_read(module, operation)) needed.insert(value);
  }
  region.ops.assign(kept.rbegin(), kept.rend());
}

void mark_dependents(const ir::Module& module, const Ops& ops, ValueSet& marked, Dependence dependence) {
  DependenceMarker(module, marked, dependence).visit(ops);
}

ValueId zeros(ir::Builder& builder, const Type& type) { return ops::fill(builder, {}, type); }

ValueId integer(ir::Builder& builder, std::int64_t number, DType dtype) {
  return ops::fill(builder, {static_cast<double>(number), number}, {dtype, {}});
}

Type with_leading(std::int64_t extent, Type type) {
  type.shape.insert(type.shape.begin(), extent);
  return type;
}

}  // namespace meshard::jax
