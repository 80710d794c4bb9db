#include "dsl/transforms/flatten_manual.hpp"

#include <bit>
#include <unordered_map>
#include <utility>

#include "dsl/ir/verifier.hpp"
#include "dsl/ops/constant.hpp"
#include "dsl/ops/control_flow.hpp"
#include "dsl/ops/elementwise.hpp"
#include "dsl/ops/placement.hpp"
#include "dsl/ops/reduce.hpp"
#include "dsl/ops/shape.hpp"
#include "dsl/transforms/rewriting.hpp"
#include "dsl/transforms/stacked_collectives.hpp"
#include "dsl/transforms/varying_axes.hpp"

namespace meshard {
namespace {

using ir::Operation;
using ir::Region;
using ir::ValueId;

// One outermost manual computation. Its own values and operations stay as they are, since a loop's condition
// may be copied twice and reports read the values' layouts.
class Flattener {
 public:
  Flattener(ir::Module& module, const Operation& computation, const MeshPtr& mesh)
      : module_(module), builder_(module, mesh), varying_(find_varying_axes(module, computation, *mesh)) {}

  std::vector<ir::OpId> run(const Operation& computation) {
    flatten(computation);
    for (const ValueId result : computation.results) {
      const ValueId flat = stacked(result).value;
      ir::Value& value = module_.values[result];
      value.annotation = module_.values[flat].annotation;
      value.layout = module_.values[flat].layout;
      value.op = module_.values[flat].op;
      module_.operations[value.op].results = {result};
    }
    return std::move(builder_.ops);
  }

 private:
  // A value from outside is the same on every device.
  [[nodiscard]] Stacked stacked(ValueId value) const {
    const auto found = stacked_.find(value);
    return found == stacked_.end() ? Stacked{value} : found->second;
  }

  // The value's sharding over the axes that are not manual.
  [[nodiscard]] Sharding free_sharding(ValueId value) const {
    Sharding sharding = builder_.sharding(value);
    const auto is_manual = [&](const Axis& axis) { return (axis_set({axis}) & manual_) != 0; };
    for (Axes& axes : sharding.dims) std::erase_if(axes, is_manual);
    std::erase_if(sharding.unreduced, is_manual);
    return canonical(sharding);
  }

  [[nodiscard]] Type stacked_type(ValueId value, AxisSet axes) const {
    return {module_.type(value).dtype, builder_.stacked_shape(axes, module_.type(value).shape)};
  }

  // `made` is new, and stands for `value` from here on.
  ValueId define(ValueId value, ValueId made) {
    const AxisSet axes = varying_.of(value);
    builder_.lay_out(made, builder_.stacked_sharding(axes, free_sharding(value)));
    module_.values[made].origin = origin_of(module_, value);
    stacked_[value] = {made, axes};
    return made;
  }

  // The value with the leading dimensions that `like` has.
  ValueId widened(ValueId value, ValueId like) {
    return builder_.widen(stacked(value), varying_.of(like)).value;
  }

  void add_like(const Operation& operation, const ir::Op* op, ir::Values operands,
                std::vector<Region> regions = {}) {
    std::vector<const Type*> types;
    types.reserve(operation.results.size());
    for (const ValueId result : operation.results)
      types.push_back(module_.context->type(stacked_type(result, varying_.of(result))));
    stand_for(operation);
    const ir::OpId id = builder_.add(op, std::move(operands), types, std::move(regions));
    for (std::size_t i = 0; i < types.size(); ++i) {
      const ValueId made = define(operation.results[i], module_.operations[id].results[i]);
      if (module_.values[operation.results[i]].annotation)
        module_.values[made].annotation =
            std::make_shared<const ir::Annotation>(ir::Annotation{.layout = *module_.values[made].layout});
    }
  }

  void stand_for(const Operation& operation) {
    builder_.location = operation.location;
    if (!operation.results.empty()) builder_.origin = origin_of(module_, operation.results[0]);
  }

  void flatten_ops(const Region& region) {
    for (const ir::OpId id : region.ops) flatten(Operation(module_.operations[id]));
  }

  // A region with the arguments of `original`. `fill` adds its operations and returns its results.
  template <class Fill>
  Region make_region(const Region& original, const Fill& fill) {
    std::vector<ir::OpId> around = std::exchange(builder_.ops, {});
    Region region;
    for (const ValueId argument : original.arguments)
      region.arguments.push_back(
          define(argument, builder_.argument(stacked_type(argument, varying_.of(argument)))));
    region.results = fill();
    region.ops = std::exchange(builder_.ops, std::move(around));
    return region;
  }

  void flatten(const Operation& operation) {
    stand_for(operation);
    try {
      if (const auto* manual = as_composite<ops::ManualComputation>(operation)) {
        flatten_computation(*manual, operation);
      } else if (const auto* collective = as_composite<ops::Collective>(operation)) {
        flatten_collective(*collective, operation);
      } else if (is_while(operation)) {
        flatten_loop(operation);
      } else if (is_case(operation)) {
        flatten_case(operation);
      } else if (!operation.results.empty() && varying_.tables.contains(operation.results[0])) {
        flatten_table(operation.results[0]);
      } else {
        flatten_local_op(operation);
      }
    } catch (const Error& error) {
      ir::rethrow_at(error, operation.op->name(), module_, operation.location);
    }
  }

  // The manual axes of `given`, and then the free axes that propagation found for `value`.
  [[nodiscard]] Sharding boundary_sharding(const ir::Annotation& given, ValueId value, AxisSet own) const {
    const auto is_free = [&](const Axis& axis) { return (axis_set({axis}) & own) == 0; };
    Sharding sharding = canonical(given.layout.sharding);
    const Sharding free = free_sharding(value);
    for (std::size_t d = 0; d < sharding.dims.size(); ++d) {
      std::erase_if(sharding.dims[d], is_free);
      for (const Axis& axis : free.dims[d]) {
        if (!clashes(sharding.unreduced, axis)) sharding.dims[d].push_back(axis);
      }
    }
    return sharding;
  }

  void flatten_computation(const ops::ManualComputation& manual, const Operation& operation) {
    const AxisSet own = axis_set(manual.axes_on(*builder_.mesh));
    const Region& body = operation.regions[0];
    manual_ |= own;
    for (std::size_t i = 0; i < body.arguments.size(); ++i) {
      builder_.origin = origin_of(module_, body.arguments[i]);
      const Sharding sharding = boundary_sharding(*manual.in_shardings[i], body.arguments[i], own);
      stacked_[body.arguments[i]] = to_shards(builder_, stacked(operation.operands[i]), sharding, own);
    }
    flatten_ops(body);
    stand_for(operation);
    for (std::size_t i = 0; i < body.results.size(); ++i) {
      builder_.origin = origin_of(module_, operation.results[i]);
      const Sharding sharding = boundary_sharding(*manual.out_shardings[i], operation.results[i], own);
      const Stacked whole = from_shards(builder_, stacked(body.results[i]), sharding, own);
      stacked_[operation.results[i]] = {
          builder_.reshard(whole.value, builder_.stacked_sharding(whole.axes, sharding)), whole.axes};
    }
    manual_ &= ~own;
  }

  void flatten_collective(const ops::Collective& op, const Operation& operation) {
    for (std::size_t i = 0; i < operation.results.size(); ++i) {
      const ValueId result = operation.results[i];
      builder_.origin = origin_of(module_, result);
      Stacked x = stacked(operation.operands[i]);
      x.value = builder_.inherit(ops::convert(builder_, x.value, module_.type(result).dtype));
      stacked_[result] = apply_collective(builder_, op, varying_.groups.at(&op), x, free_sharding(result));
    }
  }

  void flatten_table(ValueId value) {
    const std::vector<std::int64_t>& table = varying_.tables.at(value);
    const Axes axes = axes_in(*builder_.mesh, varying_.of(value));
    const std::vector<int> index = coordinates(*builder_.mesh, axes);
    std::vector<Scalar> elements(tile_count(axes));
    // Backwards, so that along the free axes it is the first device's.
    for (auto p = table.size(); p-- > 0;) elements[index[p]] = {static_cast<double>(table[p]), table[p]};
    Initializer source{.kind = Initializer::Kind::Literal,
                       .elements = std::make_shared<const std::vector<Scalar>>(std::move(elements))};
    define(value, ops::constant(builder_, std::move(source), stacked_type(value, varying_.of(value))));
  }

  void flatten_local_op(const Operation& operation) {
    const ir::Op* op = operation.op;
    ir::Values operands;
    AxisSet axes = 0;
    for (const ValueId operand : operation.operands) {
      operands.push_back(stacked(operand).value);
      axes |= stacked(operand).axes;
    }
    if (axes == 0 || op->kind() == ir::OpKind::Placement) {
      add_like(operation, op, std::move(operands));
      return;
    }
    const bool is_elementwise = op->kind() == ir::OpKind::Elementwise;
    const bool is_pad = dynamic_cast<const ops::Pad*>(op) != nullptr;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Stacked x = stacked(operation.operands[i]);
      const bool is_scalar = module_.type(operation.operands[i]).rank() == 0;
      if (is_scalar && x.axes == 0 && (is_elementwise || (is_pad && i == 1))) continue;
      const ValueId result = is_scalar && is_elementwise ? operation.results[0] : ValueId();
      operands[i] = result ? builder_.spread(x, axes, module_.type(result).shape, free_sharding(result))
                           : builder_.widen(x, axes).value;
    }
    add_like(operation, batched(operation, axes), std::move(operands));
  }

  // Once for each axis, from the last.
  const ir::Op* batched(const Operation& operation, AxisSet axes) {
    const ir::Op* op = operation.op;
    for (AxisSet done = 0; done != axes;) {
      done |= std::bit_floor(axes & ~done);
      ir::Signature types;
      for (const ValueId operand : operation.operands)
        types.operands.push_back(module_.context->type(stacked_type(operand, done)));
      for (const ValueId result : operation.results)
        types.results.push_back(module_.context->type(stacked_type(result, done)));
      op = op->batched(builder_, types);
      if (op == nullptr) internal_error("an op in a manual computation was not expanded");
    }
    return op;
  }

  // `like` is the value that the result is shaped and sharded as.
  ValueId select(Stacked condition, ValueId if_true, ValueId if_false, ValueId like) {
    const ValueId mask =
        builder_.spread(condition, varying_.of(like), module_.type(like).shape, free_sharding(like));
    return builder_.inherit(ops::elementwise(builder_, ScalarOp::Select, {mask, if_true, if_false}), 1);
  }

  // Where devices disagree on the condition, the loop runs until all have stopped, and those that have keep
  // their carries.
  void flatten_loop(const Operation& loop) {
    const Region& condition = loop.regions[0];
    const Region& body = loop.regions[1];
    const int varying_dims = std::popcount(varying_.of(condition.results[0]));
    ir::Values operands;
    for (std::size_t i = 0; i < loop.operands.size(); ++i)
      operands.push_back(widened(loop.operands[i], loop.results[i]));

    std::vector<Region> regions;
    regions.push_back(make_region(condition, [&] {
      flatten_ops(condition);
      const ValueId holds = stacked(condition.results[0]).value;
      return ir::Values{
          builder_.inherit(ops::reduce(builder_, holds, Mode::Max, ir::all_dims(varying_dims)))};
    }));
    regions.push_back(make_region(body, [&] {
      if (varying_dims > 0) {
        for (std::size_t i = 0; i < body.arguments.size(); ++i)
          stacked_[condition.arguments[i]] = stacked(body.arguments[i]);
        flatten_ops(condition);
      }
      flatten_ops(body);
      ir::Values results;
      for (std::size_t i = 0; i < body.results.size(); ++i) {
        ValueId& next = results.emplace_back(widened(body.results[i], loop.results[i]));
        if (varying_dims > 0 && body.results[i] != body.arguments[i])
          next =
              select(stacked(condition.results[0]), next, stacked(body.arguments[i]).value, loop.results[i]);
      }
      return results;
    }));
    add_like(loop, loop.op, std::move(operands), std::move(regions));
  }

  ir::Values flatten_branch(const Operation& operation, const Region& branch) {
    flatten_ops(branch);
    stand_for(operation);
    ir::Values results;
    for (std::size_t i = 0; i < branch.results.size(); ++i)
      results.push_back(widened(branch.results[i], operation.results[i]));
    return results;
  }

  void flatten_case(const Operation& operation) {
    if (varying_.of(operation.operands[0]) != 0) {
      select_among_branches(operation);
      return;
    }
    ir::Values operands;
    for (const ValueId operand : operation.operands) operands.push_back(stacked(operand).value);
    std::vector<Region> regions;
    regions.reserve(operation.regions.size());
    for (const Region& branch : operation.regions)
      regions.push_back(make_region(branch, [&] { return flatten_branch(operation, branch); }));
    add_like(operation, operation.op, std::move(operands), std::move(regions));
  }

  // Where devices take different branches, each computes them all.
  void select_among_branches(const Operation& operation) {
    const Stacked index = stacked(operation.operands[0]);
    ir::Values chosen;
    for (auto number = std::ssize(operation.regions); number-- > 0;) {
      const Region& branch = operation.regions[number];
      for (std::size_t i = 0; i < branch.arguments.size(); ++i)
        stacked_[branch.arguments[i]] = stacked(operation.operands[i + 1]);
      ir::Values results = flatten_branch(operation, branch);
      if (!chosen.empty()) {
        Stacked taken = index;
        if (module_.type(index.value).dtype != DType::Pred) {
          const ValueId constant = builder_.lay_out(
              ops::fill(builder_, {static_cast<double>(number), number}, {DType::S32, {}}), {});
          taken.value =
              builder_.inherit(ops::elementwise(builder_, ScalarOp::Equal, {index.value, constant}));
        }
        for (std::size_t i = 0; i < results.size(); ++i)
          results[i] = select(taken, results[i], chosen[i], operation.results[i]);
      }
      chosen = std::move(results);
    }
    for (std::size_t i = 0; i < chosen.size(); ++i)
      stacked_[operation.results[i]] = {chosen[i], varying_.of(operation.results[i])};
  }

  ir::Module& module_;
  ShardedBuilder builder_;
  VaryingAxes varying_;
  std::unordered_map<ValueId, Stacked> stacked_;
  AxisSet manual_ = 0;  // at the operation at hand
};

// The pointer that propagation uses for the computation's mesh.
MeshPtr mesh_of_computation(const ir::Module& module, const ops::ManualComputation& manual,
                            const Operation& operation) {
  const auto& shardings = manual.out_shardings.empty() ? manual.in_shardings : manual.out_shardings;
  if (shardings.empty()) return module.meshes.front();
  const ir::Value& value =
      module.values[operation.results.empty() ? operation.regions[0].arguments[0] : operation.results[0]];
  const MeshPtr& given = shardings[0]->layout.mesh;
  return value.layout && same_mesh(*value.layout->mesh, *given) ? value.layout->mesh : given;
}

void flatten_computations_in(ir::Module& module, Region& region) {
  for (const ir::OpId id : std::exchange(region.ops, {})) {
    const Operation& operation = module.operations[id];
    if (const auto* manual = as_composite<ops::ManualComputation>(operation)) {
      const Operation computation = module.operations[id];
      const std::vector<ir::OpId> made =
          Flattener(module, computation, mesh_of_computation(module, *manual, computation)).run(computation);
      region.ops.insert(region.ops.end(), made.begin(), made.end());
      continue;
    }
    if (as_composite<ops::Collective>(operation) != nullptr ||
        as_composite<ops::PartitionId>(operation) != nullptr) {
      ir::rethrow_at(Error(Status::BadInput, "it stands outside any sdy.manual_computation",
                           "give meshard the module as JAX lowers it, before XLA partitions it"),
                     operation.op->name(), module, operation.location);
    }
    rewrite_regions(module, id, [&](Region& inner) { flatten_computations_in(module, inner); });
    region.ops.push_back(id);
  }
}

}  // namespace

void flatten_manual_computations(ir::Module& module) { flatten_computations_in(module, module.main); }

}  // namespace meshard
