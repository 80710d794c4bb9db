#include "dsl/transforms/dce.hpp"

#include "dsl/ops/control_flow.hpp"
#include "dsl/ops/placement.hpp"
#include "dsl/transforms/rewriting.hpp"

namespace meshard {
namespace {

using ir::OpId;
using ir::ValueId;

bool is_barrier(const ir::Operation& operation) {
  return has_role(*operation.op, ops::Placement::Role::Barrier);
}

// A callee may have side effects.
bool is_always_live(const ir::Op& op) {
  return op.has_side_effect() ||
         (op.kind() == ir::OpKind::Composite && (dynamic_cast<const ops::Call*>(&op) != nullptr ||
                                                 dynamic_cast<const ops::ShardingGroup*>(&op) != nullptr));
}

// Marks what is live from a worklist, so that nested loops take no repeated passes, and then sweeps.
class DeadCodeEliminator {
 public:
  explicit DeadCodeEliminator(ir::Module& module)
      : module_(module), values_(module.values.size()), operations_(module.operations.size()) {}

  void run() {
    record(module_.main, OpId());
    for (const ValueId result : module_.main.results) mark(result);
    while (!pending_.empty()) {
      const ValueId value = pending_.back();
      pending_.pop_back();
      mark_sources(value);
    }
    sweep(module_.main);
  }

 private:
  struct ValueState {
    OpId owner;     // whose result, or whose region's argument, it is
    int index = 0;  // among those
    bool live = false;
  };
  struct OperationState {
    OpId parent;
    bool live = false;
  };

  void record(const ir::Region& region, OpId parent) {
    const auto own = [&](const ir::Values& values, OpId owner) {
      for (int i = 0; i < std::ssize(values); ++i) {
        values_[values[i]].owner = owner;
        values_[values[i]].index = i;
      }
    };
    own(region.arguments, parent);
    for (const OpId id : region.ops) {
      const ir::Operation& operation = module_.operations[id];
      operations_[id].parent = parent;
      own(operation.results, id);
      for (const ir::Region& inner : operation.regions) record(inner, id);
      if (is_always_live(*operation.op)) mark(id);
    }
  }

  void mark(ValueId value) {
    if (values_[value].live) return;
    values_[value].live = true;
    pending_.push_back(value);
  }

  // With what it needs whichever of its results are used.
  void mark(OpId id) {
    if (!id || operations_[id].live) return;
    operations_[id].live = true;
    mark(operations_[id].parent);
    const ir::Operation& operation = module_.operations[id];
    if (is_while(operation)) {
      mark(operation.regions[0].results[0]);
    } else if (is_case(operation)) {
      mark(operation.operands[0]);
    } else if (!is_barrier(operation)) {
      for (const ValueId operand : operation.operands) mark(operand);
      for (const ir::Region& region : operation.regions) {
        for (const ValueId result : region.results) mark(result);
      }
    }
  }

  void mark_sources(ValueId value) {
    const OpId owner = values_[value].owner;
    if (!owner) return;
    mark(owner);
    const ir::Operation& operation = module_.operations[owner];
    const int index = values_[value].index;
    if (is_while(operation)) {
      // The loop's result stands for the whole carry.
      mark(operation.results[index]);
      mark(operation.operands[index]);
      mark(operation.regions[1].results[index]);
    } else if (is_barrier(operation)) {
      mark(operation.operands[index]);
    } else if (is_case(operation) && module_.values[value].op) {
      for (const ir::Region& region : operation.regions) mark(region.results[index]);
    } else if (is_case(operation)) {
      mark(operation.operands[index + 1]);
      for (const ir::Region& region : operation.regions) mark(region.arguments[index]);
    }
  }

  [[nodiscard]] std::vector<bool> liveness(const ir::Values& values) const {
    std::vector<bool> flags;
    flags.reserve(values.size());
    for (const ValueId value : values) flags.push_back(values_[value].live);
    return flags;
  }

  void sweep(ir::Region& region) {
    std::erase_if(region.ops, [&](OpId id) { return !operations_[id].live; });
    for (const OpId id : region.ops) {
      ir::Operation& operation = module_.operations[id];
      for (ir::Region& inner : operation.regions) sweep(inner);
      if (is_while(operation)) {
        keep_carries(operation, liveness(operation.results));
      } else if (is_barrier(operation)) {
        const std::vector<bool> live = liveness(operation.results);
        keep_flagged(operation.operands, live);
        keep_flagged(operation.results, live);
      } else if (is_case(operation)) {
        const std::vector<bool> arguments = liveness(operation.regions[0].arguments);
        const std::vector<bool> results = liveness(operation.results);
        keep_flagged(operation.operands, arguments, 1);
        keep_flagged(operation.results, results);
        for (ir::Region& branch : operation.regions) {
          keep_flagged(branch.arguments, arguments);
          keep_flagged(branch.results, results);
        }
      }
    }
  }

  ir::Module& module_;
  IdVector<ValueId, ValueState> values_;
  IdVector<OpId, OperationState> operations_;
  ir::Values pending_;
};

}  // namespace

void eliminate_dead_code(ir::Module& module) { DeadCodeEliminator(module).run(); }

}  // namespace meshard
