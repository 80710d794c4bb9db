#include "dsl/partition/xla/visitor.hpp"

#include <algorithm>
#include <utility>

#include "dsl/ir/verifier.hpp"
#include "dsl/ops/collective.hpp"
#include "dsl/ops/control_flow.hpp"
#include "dsl/ops/placement.hpp"
#include "dsl/ops/shape.hpp"
#include "dsl/partition/xla/device_space.hpp"
#include "dsl/partition/xla/explicit_reshards.hpp"
#include "dsl/partition/xla/halo_exchange.hpp"
#include "dsl/partition/xla/op_handlers.hpp"
#include "dsl/partition/xla/patterns.hpp"
#include "dsl/partition/xla/reshard.hpp"
#include "dsl/transforms/rewriting.hpp"

namespace meshard::xla {
namespace {

using ir::Operation;
using ir::ValueId;

// Shardy copies whatever these make of constants, once for each use.
bool keeps_constant(const ir::Op& op) {
  return op.priority() == ir::OpPriority::Elementwise || op.kind() == ir::OpKind::Reshape ||
         dynamic_cast<const ops::Broadcast*>(&op) != nullptr ||
         dynamic_cast<const ops::Slice*>(&op) != nullptr;
}

CollectiveOp collective_of(const ops::Collective& op) {
  using Role = ops::Collective::Role;
  switch (op.role) {
    case Role::AllReduce:
      return {.kind = Collective::AllReduce, .reduce_kind = op.given.reduce_kind};
    case Role::AllGather:
      return {.kind = Collective::AllGather, .dim = op.given.concat_dim};
    case Role::ReduceScatter:
      return {
          .kind = Collective::ReduceScatter, .dim = op.given.split_dim, .reduce_kind = op.given.reduce_kind};
    case Role::AllToAll:
      return {.kind = Collective::AllToAll, .dim = op.given.split_dim};
    case Role::Permute:
    case Role::Broadcast:
      break;
  }
  return {.kind = Collective::Permute};
}

class ModuleVisitor {
 public:
  explicit ModuleVisitor(const ir::Module& module)
      : module_(module),
        uses_(count_uses(module)),
        out_{.mesh = *std::ranges::max_element(module.meshes, {}, &Mesh::size)},
        graph_(out_.graph),
        space_(out_.mesh),
        nodes_(module.values.size()),
        constants_(module.values.size()) {}

  PartitionedModule run() && {
    for (const ValueId input : module_.main.arguments) {
      graph_.origin = {.value = input, .location = module_.values[input].location};
      located("input", [&] {
        out_.inputs.push_back(nodes_[input] = graph_.add({.kind = Node::Kind::Parameter,
                                                          .type = graph_.intern(type_of(input)),
                                                          .number = std::ssize(out_.inputs)}));
      });
    }
    visit(module_.main);
    for (const ir::Output& output : module_.outputs) {
      const auto index = static_cast<int>(out_.outputs.size());
      const ValueId value = module_.main.results[index];
      graph_.origin = {.value = value, .location = returned_at(value, output.location), .output = index};
      located("output", [&] { out_.outputs.push_back(fetch(value, *output.layout).node); });
    }
    return std::move(out_);
  }

 private:
  template <class Work>
  void located(std::string_view what, const Work& work) {
    const ir::Location location = graph_.origin.location;
    try {
      work();
    } catch (const Error& error) {
      ir::rethrow_at(error, what, module_, location);
    }
  }

  // In a module, a `return` has no Python line worth naming.
  [[nodiscard]] ir::Location returned_at(ValueId value, const ir::Location& location) const {
    return module_.imported && module_.values[value].op ? module_.values[value].location : location;
  }

  [[nodiscard]] const Layout& layout(ValueId value) const { return *module_.values[value].layout; }
  TiledType type_of(ValueId value) {
    return space_.type_of(module_.type(value), module_.values[value].layout);
  }
  [[nodiscard]] TiledType type_as(ValueId value, Sharding sharding) const {
    return space_.type_of(module_.type(value), Layout{layout(value).mesh, std::move(sharding)});
  }

  // Where it lies, and summed over those of its unreduced axes that are not among `kept`.
  TiledValue read(ValueId value, const Axes& kept) {
    TiledValue x{type_of(value), nodes_[value]};
    const Sharding& sharding = layout(value).sharding;
    if (sharding.unreduced.empty()) return x;
    Axes summed = space_.free_part(sharding).unreduced;
    std::erase_if(summed, [&](const Axis& axis) { return clashes(kept, axis); });
    return graph_.all_reduce(x, space_.groups_along(*layout(value).mesh, summed), sharding.mode);
  }

  TiledValue fetch(ValueId value, const Layout& wanted) {
    return reshard(graph_, read(value, wanted.sharding.unreduced),
                   space_.type_of(module_.type(value), wanted).tiling);
  }

  void start(const Operation& operation) {
    const ir::Values& values = operation.results.empty() ? operation.operands : operation.results;
    const ValueId value = values.empty() ? ValueId(0) : values[0];
    graph_.origin = {.operation = &operation, .value = value, .location = operation.location};
  }

  // Gives the value a node of its own.
  void define(ValueId value, Node::Kind kind, std::vector<NodeId> operands, const TiledType& type,
              std::int64_t number = 0) {
    graph_.origin.value = value;
    nodes_[value] = graph_.add({.kind = kind,
                                .op = kind == Node::Kind::Copy ? graph_.origin.operation->op : nullptr,
                                .operands = std::move(operands),
                                .type = graph_.intern(type),
                                .number = number});
  }

  void visit(const ir::Region& region) {
    for (const ir::OpId id : region.ops) {
      const Operation& operation = module_.operations[id];
      start(operation);
      located(operation.op->name(), [&] { visit(operation); });
    }
  }

  void visit(const Operation& operation) {
    const ir::Op& op = *operation.op;
    if (op.kind() == ir::OpKind::ControlFlow) {
      const std::size_t effects = out_.effects.size();
      const NodeId end = is_while(operation) ? visit_loop(operation) : visit_branches(operation);
      if (out_.effects.size() > effects) out_.effects.push_back(end);
    } else if (const auto* manual = dynamic_cast<const ops::ManualComputation*>(operation.op)) {
      visit_manual_computation(*manual, operation);
    } else if (const auto* collective = dynamic_cast<const ops::Collective*>(operation.op)) {
      visit_collective(*collective, operation);
    } else if (op.kind() == ir::OpKind::Placement ||
               dynamic_cast<const ops::PropagationEdge*>(operation.op) != nullptr) {
      visit_identity(operation);
    } else if (!operation.results.empty() || op.has_side_effect()) {
      visit_op(operation);
    }
  }

  void visit_identity(const Operation& operation) {
    for (std::size_t i = 0; i < operation.results.size(); ++i) {
      const ValueId result = operation.results[i];
      const TiledValue x = fetch(operation.operands[i], layout(result));
      if (operation.op->kind() == ir::OpKind::Placement) {
        define(result, Node::Kind::Copy, {x.node}, x);
      } else {
        nodes_[result] = x.node;
        constants_[result] = constants_[operation.operands[i]];
      }
    }
  }

  void visit_op(const Operation& operation) {
    const ValueId first = operation.results.empty() ? ValueId() : operation.results[0];
    const Axes unreduced = first ? layout(first).sharding.unreduced : Axes();
    OpSite site{module_, operation};
    for (const ValueId operand : operation.operands) site.operands.push_back(read(operand, unreduced));
    for (const ValueId result : operation.results) site.results.push_back(type_of(result));
    if (!first) site.results.push_back(space_.type_of({DType::Pred, {0}}, replicated(out_.mesh, 1)));
    const std::vector<TiledType> wanted = site.results;

    const bool constant =
        first && !operation.op->has_side_effect() &&
        (operation.operands.empty()
             ? !site.results[0].frame || operation.op->name() != "stablehlo.partition_id"
             : keeps_constant(*operation.op)) &&
        std::ranges::all_of(operation.operands, [&](ValueId operand) -> bool { return constants_[operand]; });
    const bool spreads_scalar =
        operation.op->kind() == ir::OpKind::View && site.operands.size() == 1 && site.operands[0].rank() == 0;
    graph_.leaves_unreduced = !unreduced.empty();
    const TiledValues made = constant ? compute_locally(graph_, site) : partition(site);
    graph_.leaves_unreduced = false;
    if (operation.op->has_side_effect()) out_.effects.push_back(made[0].node);
    for (std::size_t i = 0; i < operation.results.size(); ++i) {
      if (constant || spreads_scalar) graph_.mark_remade(made[i].node);
      constants_[operation.results[i]] = constant;
      // Shardy may have had the op run in another sharding, with a reshard of its own after it.
      TiledValue x = reshard(graph_, made[i], site.results[i].tiling);
      if (x.tiling != wanted[i].tiling) {
        x = reshard(graph_, x, wanted[i].tiling);
        x = graph_.move(Node::Kind::Copy, x, x);
      }
      nodes_[operation.results[i]] = x.node;
    }
  }

  TiledValues partition(OpSite& site) {
    const Operation& operation = site.operation;
    const auto differs = [&](const TiledValue& x) { return x.tiling != site.results[0].tiling; };
    if (dynamic_cast<const ops::Concatenate*>(operation.op) != nullptr &&
        std::ranges::any_of(site.operands, differs))
      agree_on_factors(site);
    if (operation.op->kind() == ir::OpKind::View) {
      const auto tiling_of = [&](ValueId value) { return type_of(value).tiling; };
      if (const std::optional<PadAndRotate> pattern =
              match_pad_and_rotate({module_, uses_, tiling_of}, operation, site.results[0].tiling))
        return {pad_and_rotate(*operation.op, *pattern, site.results[0])};
    }
    if (operation.op->kind() == ir::OpKind::DotGeneral) choose_working_sharding(site);
    if (std::optional<TiledValues> made = partition_op(graph_, site)) return std::move(*made);
    const std::optional<Axes> summed = agree_on_factors(site);
    if (!summed) return compute_on_replicas(graph_, site);
    TiledValues made = compute_locally(graph_, site);
    for (TiledValue& x : made)
      x = graph_.all_reduce(x, space_.groups_along(*layout(operation.results[0]).mesh, *summed), Mode::Sum);
    return made;
  }

  TiledValue pad_and_rotate(const ir::Op& op, const PadAndRotate& pattern, const TiledType& result) {
    TiledValue x = read(pattern.source, {});
    if (!std::ranges::all_of(pattern.widths, &ops::WindowDimension::is_trivial))
      x = reshard(graph_, compute_on_windows(graph_, op, x, pattern.widths, result), result.tiling);
    std::vector parts = {x.node};
    for (const std::int64_t amount : pattern.rotations)
      parts.push_back(rotate_right(graph_, x, pattern.dim, amount).node);
    return parts.size() == 1 ? x : graph_.compute(&op, std::move(parts), result);
  }

  [[nodiscard]] bool is_on_one_mesh(const Operation& operation) const {
    const auto on_first = [&](ValueId value) {
      return layout(value).mesh == layout(operation.results[0]).mesh ||
             tile_count(layout(value).sharding) == 1;
    };
    return std::ranges::all_of(operation.operands, on_first) &&
           std::ranges::all_of(operation.results, on_first);
  }

  [[nodiscard]] std::vector<Sharding> shardings_of(const Operation& operation) const {
    std::vector<Sharding> shardings;
    for (const ir::Values* values : {&operation.operands, &operation.results}) {
      for (const ValueId value : *values)
        shardings.push_back({space_.free_part(layout(value).sharding).dims});
    }
    return shardings;
  }

  // Returns the axes over which the results are then partial; nothing if the op has no sharding rule.
  std::optional<Axes> agree_on_factors(OpSite& site) {
    const Operation& operation = site.operation;
    const ir::Signature types = ir::signature_of(module_, operation);
    const std::optional<OpShardingRule> rule = rule_for_reshards(module_, operation);
    if (!rule || operation.results.empty() || !is_on_one_mesh(operation)) return std::nullopt;
    const MeshPtr& mesh = layout(operation.results[0]).mesh;
    const std::vector<Sharding> agreed = agreeing_shardings(*rule, types, shardings_of(operation));
    auto sharding = agreed.begin();
    const auto next_tiling = [&](ValueId value) {
      return space_.type_of(module_.type(value), Layout{mesh, {sharding++->dims}}).tiling;
    };
    for (std::size_t i = 0; i < site.operands.size(); ++i) {
      TiledValue& x = site.operands[i];
      if (const Tiling tiling = next_tiling(operation.operands[i]);
          tiling != x.tiling && !graph_.is_remade(x.node)) {
        const TiledValue moved = reshard(graph_, x, tiling);
        x = graph_.move(Node::Kind::Copy, moved, moved);
      } else {
        x = reshard(graph_, x, tiling);
      }
    }
    for (std::size_t i = 0; i < site.results.size(); ++i)
      site.results[i].tiling = next_tiling(operation.results[i]);
    return agreed.back().unreduced;
  }

  void choose_working_sharding(OpSite& site) {
    const ir::Signature types = ir::signature_of(module_, site.operation);
    const std::optional<OpShardingRule> rule = site.operation.op->sharding_rule(types);
    if (!rule || !is_on_one_mesh(site.operation)) return;
    if (std::optional<Sharding> working = dot_working_sharding(*rule, types, shardings_of(site.operation)))
      site.results[0] = type_as(site.operation.results[0], std::move(*working));
  }

  void visit_collective(const ops::Collective& op, const Operation& operation) {
    CollectiveOp collective = collective_of(op);
    for (const Shape& devices : op.given.groups) {
      std::vector<int>& group = collective.groups.emplace_back();
      for (const std::int64_t device : devices) group.push_back(space_.position_of(device));
    }
    if (collective.groups.empty() && op.role != ops::Collective::Role::Permute)
      collective.groups = {ir::all_dims(out_.mesh->size())};
    if (op.role == ops::Collective::Role::Broadcast) {
      for (const std::vector<int>& group : std::exchange(collective.groups, {})) {
        for (const int member : group) collective.groups.push_back({group[0], member});
      }
    }
    for (std::size_t i = 0; i < operation.results.size(); ++i) {
      const TiledType type = type_of(operation.results[i]);
      const TiledValue x = reshard(graph_, read(operation.operands[i], {}), type.tiling);
      nodes_[operation.results[i]] = graph_.communicate(collective, x, type).node;
    }
  }

  // The manual axes of `given`, and then the free axes that propagation found for `value`.
  [[nodiscard]] Layout boundary_layout(const ir::Annotation& given, ValueId value, const Axes& manual) const {
    Layout boundary{given.layout.mesh, canonical(given.layout.sharding)};
    for (std::size_t d = 0; d < boundary.sharding.dims.size(); ++d) {
      Axes& axes = boundary.sharding.dims[d];
      std::erase_if(axes, [&](const Axis& axis) { return !clashes(manual, axis); });
      std::ranges::copy_if(layout(value).sharding.dims[d], std::back_inserter(axes),
                           [&](const Axis& axis) { return !clashes(manual, axis); });
    }
    return boundary;
  }

  void visit_manual_computation(const ops::ManualComputation& manual, const Operation& operation) {
    const auto& any = manual.out_shardings.empty() ? manual.in_shardings : manual.out_shardings;
    const MeshPtr& mesh = any.empty() ? out_.mesh : any[0]->layout.mesh;
    const Axes axes = manual.axes_on(*mesh);
    const ir::Region& body = operation.regions[0];
    DeviceSpace inner = space_.with_manual_axes(mesh, axes);
    for (std::size_t i = 0; i < body.arguments.size(); ++i) {
      const ValueId argument = body.arguments[i];
      const TiledValue x =
          fetch(operation.operands[i], boundary_layout(*manual.in_shardings[i], argument, axes));
      nodes_[argument] =
          graph_.move(Node::Kind::Copy, x, inner.type_of(module_.type(argument), layout(argument))).node;
    }
    std::swap(space_, inner);
    visit(body);
    start(operation);
    std::vector<Layout> boundaries;
    std::vector<NodeId> shards;
    for (std::size_t i = 0; i < body.results.size(); ++i) {
      boundaries.push_back(boundary_layout(*manual.out_shardings[i], operation.results[i], axes));
      shards.push_back(fetch(body.results[i], boundaries[i]).node);
    }
    std::swap(space_, inner);
    for (std::size_t i = 0; i < shards.size(); ++i) {
      const ValueId result = operation.results[i];
      const TiledType type = space_.type_of(module_.type(result), boundaries[i]);
      define(result, Node::Kind::Copy, {shards[i]}, type);
      nodes_[result] = reshard(graph_, {type, nodes_[result]}, type_of(result).tiling).node;
    }
  }

  NodeId add_marker(Node::Kind kind, std::vector<NodeId> operands) {
    return graph_.add({.kind = kind, .operands = std::move(operands)});
  }

  // Each of `values` in the layout of its counterpart.
  std::vector<NodeId> hand_over(const Operation& operation, std::span<const ValueId> values,
                                const ir::Values& counterparts) {
    std::vector<NodeId> nodes;
    for (std::size_t i = 0; i < values.size(); ++i) {
      start(operation);
      graph_.origin.location = returned_at(values[i], operation.location);
      nodes.push_back(fetch(values[i], layout(counterparts[i])).node);
    }
    start(operation);
    return nodes;
  }

  // `values` are what the marker hands on, in the layouts of `counterparts`.
  void take_over(NodeId marker, const ir::Values& values, const ir::Values& counterparts,
                 std::size_t first = 0) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      const TiledType type = type_of(counterparts[i]);
      define(values[i], Node::Kind::Element, {marker}, type, static_cast<std::int64_t>(first + i));
      nodes_[values[i]] = reshard(graph_, {type, nodes_[values[i]]}, type_of(values[i]).tiling).node;
    }
  }

  // The operands of a marker that ends a region start with the marker before it.
  NodeId visit_loop(const Operation& loop) {
    const ir::Region& condition = loop.regions[0];
    const ir::Region& body = loop.regions[1];
    const NodeId begin = add_marker(Node::Kind::LoopBegin, hand_over(loop, loop.operands, body.arguments));
    const int around = std::exchange(graph_.region, ++regions_);
    NodeId last = begin;
    if (!ops::trip_count(module_, loop)) {
      take_over(begin, condition.arguments, body.arguments);
      visit(condition);
      start(loop);
      last = add_marker(Node::Kind::LoopTest, {begin, read(condition.results[0], {}).node});
      graph_.region = ++regions_;
    }
    take_over(begin, body.arguments, body.arguments);
    visit(body);
    std::vector<NodeId> next = hand_over(loop, body.results, body.arguments);
    next.insert(next.begin(), last);
    const NodeId end = add_marker(Node::Kind::LoopEnd, std::move(next));
    graph_.region = around;
    take_over(end, loop.results, body.arguments);
    return end;
  }

  NodeId visit_branches(const Operation& choice) {
    const ir::Values& arguments = choice.regions[0].arguments;
    std::vector<NodeId> given = hand_over(choice, std::span(choice.operands).subspan(1), arguments);
    given.insert(given.begin(), read(choice.operands[0], {}).node);
    const NodeId begin = add_marker(Node::Kind::BranchBegin, std::move(given));
    const int around = graph_.region;
    NodeId last = begin;
    for (const ir::Region& branch : choice.regions) {
      graph_.region = ++regions_;
      take_over(begin, branch.arguments, arguments, 1);
      visit(branch);
      std::vector<NodeId> yielded = hand_over(choice, branch.results, choice.results);
      yielded.insert(yielded.begin(), last);
      last = add_marker(Node::Kind::BranchEnd, std::move(yielded));
    }
    graph_.region = around;
    take_over(last, choice.results, choice.results);
    return last;
  }

  const ir::Module& module_;
  UseCounts uses_;
  PartitionedModule out_;
  Graph& graph_;
  DeviceSpace space_;
  IdVector<ValueId, NodeId> nodes_;  // each in the value's own layout
  IdVector<ValueId, bool> constants_;
  int regions_ = 0;
};

}  // namespace

PartitionedModule partition_module(const ir::Module& module) { return ModuleVisitor(module).run(); }

}  // namespace meshard::xla
