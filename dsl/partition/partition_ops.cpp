#include "dsl/partition/partition_ops.hpp"

#include <algorithm>
#include <stdexcept>
#include <tuple>

#include "dsl/ir/indexing_map.hpp"
#include "dsl/ops/constant.hpp"
#include "dsl/ops/control_flow.hpp"
#include "dsl/ops/kernel.hpp"
#include "dsl/ops/placement.hpp"
#include "dsl/ops/shape.hpp"
#include "dsl/propagation/index_maps.hpp"
#include "dsl/transforms/constant_values.hpp"
#include "dsl/transforms/rewriting.hpp"

namespace meshard {
namespace {

using ir::ValueId;
using OpRole = PartitionOp::Kind;

// A cache that grows in a loop is copied into one array this often, or each step would read all before it.
constexpr std::size_t kMostAppendedPieces = 24;

// An op with the types of one use of it. Types are interned, so their addresses compare.
struct TypedOp {
  const ir::Op* op = nullptr;
  std::vector<const Type*> types;

  [[nodiscard]] auto fields() const { return std::tie(op, types); }
  bool operator==(const TypedOp&) const = default;
};

// Where one operand of a view lies in its result.
struct ViewPart {
  int operand = 0;
  GeometryId geometry;
};

class PartitionOpLister {
 public:
  PartitionOpLister(const ir::Module& module, ReshardCostModel& model, const SliceCopies& slices)
      : module_(module), model_(model), slices_(slices), ops_{.module = module} {
    ops_.values.resize(module.values.size());
    const IdVector<ValueId, bool> constant = constant_values(module);
    for (const ValueId value : constant.ids()) ops_.values[value].constant = constant[value];
    ops_.list.reserve(module.operations.size());
  }

  PartitionOps list() && {
    const ir::Region& main = module_.main;
    for (int i = 0; i < std::ssize(main.arguments); ++i) {
      const ValueId input = main.arguments[i];
      add({.kind = OpRole::Input, .value = input, .layout = note_layout(input), .index = i});
    }
    std::vector<PartitionOp> ends;
    ends.reserve(main.results.size());
    const auto outputs = static_cast<int>(module_.outputs.size());
    for (int i = 0; i < std::ssize(main.results); ++i) {
      ends.push_back({.kind = i < outputs ? OpRole::Output : OpRole::Probe,
                      .value = main.results[i],
                      .index = i < outputs ? i : i - outputs});
    }
    add_region(main, std::move(ends));
    drop_unread();
    return std::move(ops_);
  }

 private:
  LayoutId intern(const std::shared_ptr<const Layout>& layout) {
    return layouts_.get(layout.get(), [&] { return model_.intern(*layout); });
  }

  LayoutId note_layout(ValueId value) {
    return ops_.values[value].layout = intern(module_.values[value].layout);
  }

  // A region's result is placed as soon as it exists, so that the copy in which it was made can go.
  void add_region(const ir::Region& region, std::vector<PartitionOp> ends) {
    std::ranges::stable_sort(ends, {}, &PartitionOp::value);
    std::vector<bool> added(ends.size());
    const auto add_ends = [&](ValueId value) {
      for (PartitionOp& end : std::ranges::equal_range(ends, value, {}, &PartitionOp::value)) {
        added[&end - ends.data()] = true;
        add_end(end);
      }
    };
    // The language may declare an input between two ops.
    auto argument = region.arguments.begin();
    for (const ir::OpId id : region.ops) {
      const ir::Operation& operation = module_.operations[id];
      for (; argument != region.arguments.end() && !operation.results.empty() &&
             *argument < operation.results[0];
           ++argument)
        add_ends(*argument);
      add_operation(operation);
      for (const ValueId result : operation.results) add_ends(result);
    }
    for (std::size_t i = 0; i < ends.size(); ++i) {
      if (!added[i]) add_end(ends[i]);
    }
  }

  void add_end(PartitionOp op) {
    op.operands = {operand(op.value)};
    if (op.kind == OpRole::Output) {
      op.layout = intern(module_.outputs[op.index].layout);
    } else if (op.kind == OpRole::Probe && plain_base(ops_, model_, op.operands[0].pieces) != op.value) {
      op.layout = ops_.values[op.value].layout;
    }
    add(std::move(op));
  }

  [[nodiscard]] PartitionOp::Operand operand(ValueId value) const {
    return {value, ops_.values[value].pieces};
  }

  void add_operation(const ir::Operation& operation) {
    for (const ValueId result : operation.results) note_layout(result);
    const ir::OpKind kind = operation.op->kind();
    if (kind == ir::OpKind::Composite)
      throw std::logic_error(std::string(operation.op->name()) + " was not expanded before partitioning");
    if (kind == ir::OpKind::ControlFlow) {
      is_while(operation) ? add_loop(operation) : add_branches(operation);
      return;
    }
    if (kind == ir::OpKind::Placement) {
      for (std::size_t i = 0; i < operation.results.size(); ++i) add_placement(operation, i);
      return;
    }
    const ValueId value = operation.results.empty() ? ValueId() : operation.results[0];
    const bool view = kind == ir::OpKind::View ||
                      (kind == ir::OpKind::Reshape &&
                       ops::is_view(*operation.op, module_.type(operation.operands[0]), module_.type(value)));
    if (view) {
      add_view(operation);
    } else if (value && ops_.values[value].constant) {
      become_base(value);
    } else {
      PartitionOp op{.value = value, .operation = &operation, .rule = rule_of(operation)};
      if (value) op.layout = ops_.values[value].layout;
      op.operands.reserve(operation.operands.size());
      for (const ValueId read : operation.operands) op.operands.push_back(operand(read));
      add(std::move(op));
    }
  }

  const TypedOp& typed(const ir::Op* op, const ir::Operation& operation) {
    typed_.op = op;
    typed_.types.clear();
    for (const ValueId read : operation.operands) typed_.types.push_back(module_.values[read].type);
    for (const ValueId result : operation.results) typed_.types.push_back(module_.values[result].type);
    return typed_;
  }

  // All elementwise ops of the same types share a rule, and so their strategies.
  const PartitionRule* rule_of(const ir::Operation& operation) {
    const ir::Op& op = *operation.op;
    return rules_.get(typed(op.kind() == ir::OpKind::Elementwise ? nullptr : &op, operation), [&] {
      ir::Signature types = ir::signature_of(module_, operation);
      OpShardingRule factors = op.kind() == ir::OpKind::Kernel
                                   ? static_cast<const ops::KernelOp&>(op).partition_rule(types)
                                   : *op.sharding_rule(types);
      return &ops_.rules.emplace_back(PartitionRule{std::move(factors), std::move(types)});
    });
  }

  void add_view(const ir::Operation& operation) {
    const ValueId value = operation.results[0];
    const std::vector<ViewPart>& parts = views_.get(typed(operation.op, operation), [&] {
      const ir::Signature types = ir::signature_of(module_, operation);
      std::vector<ViewPart> found;
      for (const IndexingMap& map : ops::view_maps(*operation.op, types))
        found.push_back({map.operand, model_.intern(types.result().shape, types.operand(map.operand), map)});
      return found;
    });
    std::vector<ViewPiece>& pieces = ops_.piece_lists.emplace_back();
    std::int64_t windows = 0;
    for (const ViewPart& part : parts) {
      for (const ViewPiece& inner : ops_.values[operation.operands[part.operand]].pieces) {
        const GeometryId geometry = model_.composed(part.geometry, inner.geometry);
        if (!geometry) continue;
        pieces.push_back({inner.base, geometry});
        windows += window_count(model_[geometry].map);
      }
    }
    ops_.values[value].pieces = pieces;
    if (ops_.values[value].constant) return;
    const PartitionOps::Value& first = ops_.values[operation.operands[0]];
    const auto slice = first.pieces.size() == 1 ? slices_.find(value) : slices_.end();
    if (slice != slices_.end() && slice->second != value) {
      ops_.values[value].pieces = ops_.values[slice->second].pieces;
    } else if (slice != slices_.end()) {
      copy_view(operation, first.layout);
    } else if (windows > kMostWindows || appends_to_many(operation)) {
      copy_view(operation, ops_.values[value].layout);
    }
  }

  [[nodiscard]] bool appends_to_many(const ir::Operation& view) const {
    return dynamic_cast<const ops::Concatenate*>(view.op) != nullptr &&
           std::ranges::any_of(view.operands, [&](ValueId part) {
             return ops_.values[part].pieces.size() > kMostAppendedPieces;
           });
  }

  void copy_view(const ir::Operation& view, LayoutId layout) {
    const ValueId value = view.results[0];
    add({.kind = OpRole::Place,
         .value = value,
         .operation = &view,
         .operands = {operand(value)},
         .layout = layout});
  }

  void add_placement(const ir::Operation& operation, std::size_t i) {
    using Role = ops::Placement::Role;
    const ValueId value = operation.results[i];
    PartitionOp op{.kind = OpRole::Place,
                   .value = value,
                   .operation = &operation,
                   .operands = {operand(operation.operands[i])},
                   .layout = ops_.values[value].layout};
    // In its operand's layout, not its own: that may be the very gather which must not be reused.
    // What comes back from the host is resharded only on the devices.
    if (ops::has_role(*operation.op, Role::Barrier) || ops::has_role(*operation.op, Role::MoveToDevice))
      op.layout = ops_.values[operation.operands[i]].layout;
    if (ops::has_role(*operation.op, Role::ShardingConstraint) &&
        plain_base(ops_, model_, op.operands[0].pieces)) {
      op.kind = OpRole::Share;
      ops_.values[value].pieces = op.operands[0].pieces;
    }
    add(std::move(op));
  }

  static PartitionOp yield(const ir::Operation& to, ValueId value, LayoutId layout, std::size_t index) {
    return {.kind = OpRole::Yield,
            .value = value,
            .operation = &to,
            .layout = layout,
            .index = static_cast<int>(index)};
  }

  PartitionOp yield_scalar(const ir::Operation& to, ValueId value) {
    return yield(to, value, model_.intern(replicated(ops_.mesh(value), 0)), 0);
  }

  void add_marker(OpRole kind, const ir::Operation& operation) {
    ops_.list.push_back({.kind = kind, .operation = &operation});
  }

  // `values[i]` is what the last marker gives as number `first + i`.
  void add_arguments(const ir::Operation& of, const ir::Values& values, std::span<const LayoutId> layouts,
                     std::size_t first = 0) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      ops_.values[values[i]].layout = layouts[i];
      add({.kind = OpRole::Argument,
           .value = values[i],
           .operation = &of,
           .layout = layouts[i],
           .index = static_cast<int>(first + i)});
    }
  }

  std::vector<LayoutId> layouts_of(const ir::Values& values) {
    std::vector<LayoutId> layouts;
    layouts.reserve(values.size());
    for (const ValueId value : values) layouts.push_back(note_layout(value));
    return layouts;
  }

  void add_loop(const ir::Operation& loop) {
    const ir::Region& condition = loop.regions[0];
    const ir::Region& body = loop.regions[1];
    const std::vector<LayoutId> layouts = layouts_of(body.arguments);
    for (std::size_t i = 0; i < layouts.size(); ++i) add_end(yield(loop, loop.operands[i], layouts[i], i));
    add_marker(OpRole::LoopBegin, loop);
    if (!ops::trip_count(module_, loop)) {
      add_arguments(loop, condition.arguments, layouts);
      add_region(condition, {yield_scalar(loop, condition.results[0])});
      add_marker(OpRole::LoopTest, loop);
    }
    add_arguments(loop, body.arguments, layouts);
    std::vector<PartitionOp> next;
    for (std::size_t i = 0; i < layouts.size(); ++i) {
      if (!is_invariant(loop, i)) next.push_back(yield(loop, body.results[i], layouts[i], i));
    }
    add_region(body, std::move(next));
    add_marker(OpRole::LoopEnd, loop);
    add_arguments(loop, loop.results, layouts);
  }

  void add_branches(const ir::Operation& choice) {
    const std::vector<LayoutId> arguments = layouts_of(choice.regions[0].arguments);
    const std::vector<LayoutId> results = layouts_of(choice.results);
    add_end(yield_scalar(choice, choice.operands[0]));
    for (std::size_t i = 0; i < arguments.size(); ++i)
      add_end(yield(choice, choice.operands[i + 1], arguments[i], i + 1));
    add_marker(OpRole::BranchBegin, choice);
    for (const ir::Region& branch : choice.regions) {
      add_arguments(choice, branch.arguments, arguments, 1);
      std::vector<PartitionOp> yields;
      yields.reserve(results.size());
      for (std::size_t i = 0; i < results.size(); ++i)
        yields.push_back(yield(choice, branch.results[i], results[i], i));
      add_region(branch, std::move(yields));
      add_marker(OpRole::BranchEnd, choice);
    }
    add_arguments(choice, choice.results, results);
  }

  void add(PartitionOp op) {
    if (op.kind != OpRole::Compute && !op.operands.empty() && op.layout) {
      const bool direct =
          model_[op.layout].mode() == Mode::Replica || plain_base(ops_, model_, op.operands[0].pieces);
      op.read_layout = direct ? op.layout : model_.intern(in_mode(model_[op.layout], Mode::Replica));
    }
    for (const ValueId result : op.results()) become_base(result);
    ops_.list.push_back(std::move(op));
  }

  void become_base(ValueId value) {
    const Type* type = module_.values[value].type;
    const GeometryId whole = identities_.get(type, [&] { return model_.identity(*type); });
    ops_.values[value].pieces = ops_.piece_lists.emplace_back(1, ViewPiece{value, whole});
  }

  // A value may be live and yet unread, if a slice takes nothing of it.
  void drop_unread() {
    IdVector<ValueId, bool> read(ops_.values.size());
    const auto unread = [&](const PartitionOp& op) {
      return op.kind == OpRole::Compute && !op.operation->op->has_side_effect() &&
             std::ranges::none_of(op.results(), [&](ValueId result) -> bool { return read[result]; });
    };
    for (std::size_t i = ops_.list.size(); i-- > 0;) {
      if (unread(ops_.list[i])) continue;
      for (const PartitionOp::Operand& each : ops_.list[i].operands) {
        for (const ViewPiece& piece : each.pieces) read[piece.base] = true;
      }
    }
    std::erase_if(ops_.list, unread);
  }

  const ir::Module& module_;
  ReshardCostModel& model_;
  const SliceCopies& slices_;
  PartitionOps ops_;
  Memo<const Layout*, LayoutId> layouts_;
  Memo<const Type*, GeometryId> identities_;
  Memo<TypedOp, const PartitionRule*> rules_;
  Memo<TypedOp, std::vector<ViewPart>> views_;
  TypedOp typed_;
};

}  // namespace

const Scalar* PartitionOps::fill_of(ValueId base) const {
  const ir::Operation* producer = module.producer(base);
  if (producer == nullptr || producer->op->kind() != ir::OpKind::Constant) return nullptr;
  const Initializer& source = static_cast<const ops::Constant*>(producer->op)->source;
  return source.kind == Initializer::Kind::Fill ? &source.value : nullptr;
}

PartitionOps list_partition_ops(const ir::Module& module, ReshardCostModel& model,
                                const SliceCopies& slices) {
  return PartitionOpLister(module, model, slices).list();
}

ValueId plain_base(const PartitionOps& ops, const ReshardCostModel& model, ViewPieces pieces) {
  const bool whole = pieces.size() == 1 && model[pieces[0].geometry].identity;
  return whole && !ops.values[pieces[0].base].constant ? pieces[0].base : ValueId();
}

}  // namespace meshard
