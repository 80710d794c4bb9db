#include "dsl/partition/xla/steps.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "dsl/ops/control_flow.hpp"
#include "dsl/ops/kernel.hpp"
#include "dsl/ops/placement.hpp"
#include "dsl/partition/xla/buffers.hpp"
#include "dsl/partition/xla/device_space.hpp"
#include "dsl/partition/xla/reasons.hpp"
#include "dsl/support/sorting.hpp"

namespace meshard::xla {
namespace {

// One of XLA's instructions, or a fusion of several, as far as a report needs it.
class ShardInstruction final : public ops::KernelOp {
 public:
  ShardInstruction(std::string_view name, std::string attributes, bool multiplies)
      : name_(name), attributes_(std::move(attributes)), multiplies_(multiplies) {}

  [[nodiscard]] std::string_view name() const override { return name_; }
  [[nodiscard]] std::string attributes() const override { return attributes_; }
  [[nodiscard]] bool is_matmul() const override { return multiplies_; }
  // Any result may take the buffers of a first operand of its type that is read for the last time.
  [[nodiscard]] bool updates_in_place() const override { return !multiplies_; }

  void verify(const ir::Signature& /*types*/) const override {}
  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& /*types*/) const override {
    return std::nullopt;
  }
  [[nodiscard]] OpShardingRule partition_rule(const ir::Signature& types) const override {
    return types.empty_rule();
  }
  void run(const ops::KernelCall& /*call*/) const override {
    internal_error("a prediction of XLA's plan was run");
  }

 private:
  std::string name_, attributes_;
  bool multiplies_;
};

const ops::KernelOp* as_kernel(const ir::Op* op) {
  return op != nullptr && op->kind() == ir::OpKind::Kernel ? static_cast<const ops::KernelOp*>(op) : nullptr;
}

bool multiplies_matrices(const Node& node) {
  if (node.kind != Node::Kind::Compute) return false;
  return as_kernel(node.op) != nullptr ? as_kernel(node.op)->is_matmul()
                                       : node.op->kind() == ir::OpKind::DotGeneral;
}

std::string_view instruction_name(const Node& node) {
  switch (node.kind) {
    case Node::Kind::DynamicSlice:
      return "stablehlo.dynamic_slice";
    case Node::Kind::Slice:
      return "stablehlo.slice";
    case Node::Kind::Concatenate:
      return "stablehlo.concatenate";
    case Node::Kind::Select:
      return "stablehlo.select";
    default:
      return node.kind == Node::Kind::Compute ? node.op->name() : "mhlo.copy";
  }
}

class StepLister {
 public:
  StepLister(const ir::Module& module, const PartitionedModule& partitioned, Plan& plan)
      : module_(module),
        partitioned_(partitioned),
        graph_(partitioned.graph),
        plan_(plan),
        names_(short_names(module)),
        storage_(choose_storage(partitioned)),
        arrays_(graph_.size()),
        seen_by_(graph_.size()) {}

  void write() {
    for (const NodeId id : graph_.ids()) {
      if (storage_[id] == Storage::Own || storage_[id] == Storage::Alias) write(id);
    }
    for (const NodeId input : partitioned_.inputs) plan_.inputs.push_back(arrays_[input]);
    for (std::size_t i = 0; i < module_.outputs.size(); ++i) {
      const ir::ValueId value = module_.main.results[i];
      const ArrayId source = arrays_[partitioned_.outputs[i]];
      const ArrayId output = plan_.arrays.add(
          {module_.type(value), *module_.outputs[i].layout, value, plan_.arrays[source].storage});
      plan_.steps.push_back({step::Alias{source}, {output}, {source}, module_.outputs[i].location});
      plan_.outputs.push_back(output);
    }
  }

 private:
  // A loop or a choice of branches whose steps are being written.
  struct Construct {
    int begin = 0;
    std::vector<ArrayId> given;  // to its regions
  };

  const Layout& layout(TilingId tiling, const Shape& shape) {
    // Only an index map depends on the shape.
    const Layout& known =
        layouts_.get({tiling, {}}, [&] { return layout_of(graph_[tiling], shape, partitioned_.mesh); });
    if (known.is_spec()) return known;
    return layouts_.get({tiling, shape}, [&] { return layout_of(graph_[tiling], shape, partitioned_.mesh); });
  }

  ArrayId add_array(NodeId id, ir::ValueId value) {
    const GlobalType& type = graph_[graph_[id].type];
    return plan_.arrays.add({{type.dtype, type.shape},
                             layout(type.tiling, type.shape),
                             value,
                             ArrayId(std::ssize(plan_.arrays))});
  }

  int add_step(NodeId id, Step step) {
    step.location = graph_.origin_of(id).location;
    sort_distinct(step.reads);
    plan_.steps.push_back(std::move(step));
    return static_cast<int>(plan_.steps.size()) - 1;
  }

  // Its result is the node's array.
  void add_value_step(NodeId id, Step step) {
    step.results = {arrays_[id] = add_array(id, graph_.origin_of(id).value)};
    add_step(id, std::move(step));
  }

  void add_alias(NodeId id, ArrayId source) {
    add_value_step(id, {.action = step::Alias{source}, .reads = {source}});
    plan_.arrays[arrays_[id]].storage = plan_.arrays[source].storage;
  }

  std::vector<ArrayId> operand_arrays(const Node& node, std::size_t first) {
    std::vector<ArrayId> arrays;
    for (std::size_t i = first; i < node.operands.size(); ++i) arrays.push_back(arrays_[node.operands[i]]);
    return arrays;
  }

  void write(NodeId id) {
    const Node& node = graph_[id];
    if (storage_[id] == Storage::Alias) {
      add_alias(id, arrays_[node.operands[0]]);
      return;
    }
    switch (node.kind) {
      case Node::Kind::Parameter:
        add_value_step(id, {.action = step::Load{static_cast<int>(node.number)}});
        plan_.arrays[arrays_[id]].layout = *module_.values[graph_.origin_of(id).value].layout;
        break;
      case Node::Kind::Collective:
        write_collective(id, id, graph_[node.collective]);
        break;
      case Node::Kind::LoopBegin:
        begin_loop(id);
        break;
      case Node::Kind::LoopTest:
        std::get<step::LoopBegin>(plan_.steps[construct(id).begin].action).test = add_step(
            id, {.action = step::LoopTest{arrays_[node.operands[1]]}, .reads = operand_arrays(node, 1)});
        break;
      case Node::Kind::LoopEnd:
        end_loop(id);
        break;
      case Node::Kind::BranchBegin:
        construct(id) = {add_step(id, {.action = step::BranchBegin{arrays_[node.operands[0]]},
                                       .reads = {arrays_[node.operands[0]]}}),
                         operand_arrays(node, 0)};
        break;
      case Node::Kind::BranchEnd:
        end_branch(id);
        break;
      case Node::Kind::Element:
        add_alias(id, construct(id).given[node.number]);
        break;
      default:
        !node.operands.empty() && storage_[node.operands[0]] == Storage::Scattered ? write_reduce_scatter(id)
                                                                                   : write_fusion(id);
    }
  }

  void write_reduce_scatter(NodeId slice) {
    const NodeId sum = graph_[slice].operands[0];
    CollectiveOp op = graph_[graph_[sum].collective];
    const Shape sliced = graph_.local_type(slice).shape;
    op.kind = Collective::ReduceScatter;
    op.dim = static_cast<int>(std::ranges::mismatch(sliced, op.result.shape).in1 - sliced.begin());
    // The slice need not follow the groups, but the sum is scattered among all their members first.
    const auto members = std::ssize(op.groups[0]);
    const std::int64_t bytes = bytes_moved(graph_[graph_[sum].collective]) / 2;
    op.result.shape = element_count(sliced) * members == element_count(op.result.shape)
                          ? sliced
                          : Shape{ceil_div(element_count(op.result.shape), members)};
    write_collective(slice, sum, std::move(op));
    std::get<step::Transfer>(plan_.steps.back().action).phases[0].bytes_moved = bytes;
  }

  // The node `id` holds the result of the collective of the node `made`.
  void write_collective(NodeId id, NodeId made, CollectiveOp op) {
    const Origin& origin = graph_.origin_of(made);
    const ArrayId source = arrays_[graph_[made].operands[0]];
    const Axes& axes = axes_.get(graph_[made].collective, [&] { return axes_of(op, *partitioned_.mesh); });
    const auto layout_in = [&](TilingId tiling) {
      return tiling ? &layout(tiling, graph_[tiling].counts) : nullptr;
    };
    step::Transfer transfer{
        .source = source,
        .phases = {{op.kind, axes, bytes_moved(op)}},
        .reason = collective_reason(names_, origin, op, axes_text(*partitioned_.mesh, axes),
                                    layout_in(origin.from), layout_in(origin.to)),
        .rematerializes = origin.rematerializes};
    if (origin.operation != nullptr && origin.operation->op->kind() == ir::OpKind::Placement)
      transfer.placed = origin.operation->results[0];
    transfer.collective = std::make_shared<const CollectiveOp>(std::move(op));
    add_value_step(id, {.action = std::move(transfer), .reads = {source}});
    plan_.steps.back().location = origin.location;
  }

  [[nodiscard]] double flops(NodeId id) const {
    const Node& node = graph_[id];
    if (node.kind != Node::Kind::Compute || node.number > 0 || graph_.is_remade(id)) return 0;
    const auto elements = [&](NodeId of) {
      return static_cast<double>(element_count(graph_.local_type(of).shape));
    };
    if (node.op->priority() == ir::OpPriority::Elementwise) return elements(id);
    if (node.op->kind() == ir::OpKind::Reduce) return elements(node.operands[0]);
    const ops::KernelOp* kernel = as_kernel(node.op);
    if (kernel == nullptr && !multiplies_matrices(node)) return 0;
    // Each factor has the least extent that any of the shards gives it.
    const ir::Operation& operation = *graph_.origin_of(id).operation;
    const ir::Signature types = ir::signature_of(module_, operation);
    const OpShardingRule rule = kernel != nullptr
                                    ? kernel->partition_rule(types)
                                    : node.op->sharding_rule(types).value_or(types.empty_rule());
    Shape work = rule.sizes;
    const auto narrow = [&](const FactorMap& tensor, const Shape& whole, NodeId shard) {
      const Shape local = graph_.local_type(shard).shape;
      for (std::size_t d = 0; whole.size() == local.size() && d < local.size(); ++d) {
        const int factor = tensor[d][0];
        if (whole[d] == rule.sizes[factor]) work[factor] = std::min(work[factor], local[d]);
      }
    };
    for (std::size_t i = 0; i < node.operands.size(); ++i)
      narrow(rule.tensors[i], types.operand(i).shape, node.operands[i]);
    if (!types.results.empty()) narrow(rule.tensors[types.operands.size()], types.result().shape, id);
    if (kernel != nullptr) return kernel->flops(types, work);
    double terms = 1;
    for (const std::int64_t extent : work) terms *= static_cast<double>(extent);
    return 2 * terms;
  }

  void write_fusion(NodeId root) {
    Step step;
    bool fuses = false;
    for (std::vector pending = {root}; !pending.empty();) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (std::exchange(seen_by_[id], root) == root) continue;
      if (id != root && storage_[id] != Storage::Fused) {
        step.reads.push_back(arrays_[id]);
        continue;
      }
      fuses = fuses || id != root;
      step.flops_per_device += flops(id);
      pending.insert(pending.end(), graph_[id].operands.rbegin(), graph_[id].operands.rend());
    }
    const GlobalType& type = graph_[graph_[root].type];
    step.action = step::Kernel{
        {type.shape, layout(type.tiling, type.shape)}, instruction(graph_[root], fuses), {}, step.reads};
    add_value_step(root, std::move(step));
  }

  const ops::KernelOp* instruction(const Node& node, bool fuses) {
    const ir::Op* op = node.kind == Node::Kind::Compute ? node.op : nullptr;
    if (as_kernel(op) != nullptr && !fuses) return as_kernel(op);
    return instructions_.get({op, node.kind, fuses}, [&] {
      const std::string_view name = instruction_name(node);
      std::string attributes = op != nullptr ? op->attributes() : "";
      if (fuses) attributes = "root=" + std::string(name.substr(name.find('.') + 1));
      return as_kernel(module_.context->keep(std::make_unique<ShardInstruction>(
          fuses ? "mhlo.fusion" : name, attributes, multiplies_matrices(node))));
    });
  }

  Construct& construct(NodeId id) { return constructs_[graph_.origin_of(id).operation]; }

  static bool is_carried(const ir::Module& module, const ir::Operation& loop, std::size_t i) {
    return ops::before_identities(module, loop.regions[1].results[i]) != loop.regions[1].arguments[i];
  }

  void begin_loop(NodeId id) {
    const ir::Operation& loop = *graph_.origin_of(id).operation;
    Construct& open = construct(id);
    open.given = operand_arrays(graph_[id], 0);
    step::LoopBegin begin{.trip_count = ops::trip_count(module_, loop)};
    Step step;
    for (std::size_t i = 0; i < open.given.size(); ++i) {
      if (!is_carried(module_, loop, i)) continue;
      begin.initial.push_back(open.given[i]);
      open.given[i] =
          step.results.emplace_back(add_array(graph_[id].operands[i], loop.regions[1].arguments[i]));
    }
    step.reads = begin.initial;
    step.action = std::move(begin);
    open.begin = add_step(id, std::move(step));
  }

  void end_loop(NodeId id) {
    const int begin = construct(id).begin;
    step::LoopEnd end{.begin = begin};
    const std::vector<ArrayId> yielded = operand_arrays(graph_[id], 1);
    for (std::size_t i = 0; i < yielded.size(); ++i) {
      if (is_carried(module_, *graph_.origin_of(id).operation, i)) end.next.push_back(yielded[i]);
    }
    const int at = add_step(id, {.action = end, .reads = end.next});
    std::get<step::LoopBegin>(plan_.steps[begin].action).end = at;
  }

  void end_branch(NodeId id) {
    const ir::Operation& choice = *graph_.origin_of(id).operation;
    Construct& open = construct(id);
    const std::vector<ArrayId> yielded = operand_arrays(graph_[id], 1);
    const int at = add_step(id, {.action = step::BranchEnd{yielded, open.begin}, .reads = yielded});
    Step& begin = plan_.steps[open.begin];
    std::vector<int>& ends = std::get<step::BranchBegin>(begin.action).ends;
    ends.push_back(at);
    if (ends.size() < choice.regions.size()) return;
    for (std::size_t i = 0; i < yielded.size(); ++i)
      begin.results.push_back(add_array(graph_[id].operands[i + 1], choice.results[i]));
    open.given = begin.results;
  }

  const ir::Module& module_;
  const PartitionedModule& partitioned_;
  const Graph& graph_;
  Plan& plan_;
  ShortNames names_;
  IdVector<NodeId, Storage> storage_;
  IdVector<NodeId, ArrayId> arrays_;
  IdVector<NodeId, NodeId> seen_by_;  // the last fusion that reached it
  Memo<std::pair<TilingId, Shape>, Layout> layouts_;
  Memo<CollectiveId, Axes> axes_;
  Memo<std::tuple<const ir::Op*, Node::Kind, bool>, const ops::KernelOp*> instructions_;
  std::map<const ir::Operation*, Construct> constructs_;
};

}  // namespace

void write_steps(const ir::Module& module, const PartitionedModule& partitioned, Plan& plan) {
  StepLister(module, partitioned, plan).write();
}

}  // namespace meshard::xla
