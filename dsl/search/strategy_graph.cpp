#include "dsl/search/strategy_graph.hpp"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "dsl/cost/op_time.hpp"
#include "dsl/ops/kernel.hpp"
#include "dsl/ops/placement.hpp"
#include "dsl/partition/liveness.hpp"
#include "dsl/report/names.hpp"
#include "dsl/search/op_schedule.hpp"
#include "dsl/search/value_reads.hpp"
#include "dsl/transforms/rewriting.hpp"

namespace meshard::search {
namespace {

using NodeKind = StrategyNode::Kind;

// By factor of the rule. A result is unreduced along the factors that are reduced.
CodeTable dims_by_factor(const OpShardingRule& rule, std::size_t tensor, bool is_result) {
  CodeTable table = 0;
  for (int factor = 0; is_result && factor < std::min<int>(std::ssize(rule.sizes), kMostFactors); ++factor) {
    if (rule.kinds[factor] == FactorKind::Reduction && rule.sizes[factor] > 1)
      table = with_code(table, code_of(factor), kUnreduced);
  }
  for (int dim = 0; dim < std::ssize(rule.tensors[tensor]); ++dim) {
    for (const int factor : rule.tensors[tensor][dim]) {
      if (factor < kMostFactors && rule.sizes[factor] > 1)
        table = with_code(table, code_of(factor), code_of(dim));
    }
  }
  return table;
}

bool has_code(CodeTable table, int code) {
  for (; table != 0; table >>= 4U) {
    if (code_at(table, 0) == code) return true;
  }
  return false;
}

StrategyNode node_of_rule(const PartitionOp& op) {
  const OpShardingRule& rule = op.rule->factors;
  const bool reshapes = op.computes(ir::OpKind::Reshape);
  StrategyNode node = node_of_shape(rule.sizes, is_product(op) ? NodeKind::Product : NodeKind::Op,
                                    op.computes(ir::OpKind::Elementwise));
  for (int factor = 0; factor < std::ssize(node.factors); ++factor) {
    const FactorKind kind = rule.kinds[factor];
    if (reshapes ? kind != FactorKind::PassThrough : kind == FactorKind::NeedReplication)
      node.factors[factor].size = 1;
  }
  for (const FactorMap& tensor : rule.tensors) {
    for (const std::vector<int>& dim : tensor) {
      for (std::size_t i = 1; i < dim.size() && dim[i] < kMostFactors; ++i) {
        const bool can_fill =
            dim[i - 1] < kMostFactors && node.factors[dim[i - 1]].size == rule.sizes[dim[i - 1]];
        node.factors[dim[i]].major = code_of(dim[i - 1]);
        if (!can_fill) node.factors[dim[i]].size = 1;
      }
    }
  }
  return node;
}

class GraphBuilder {
 public:
  GraphBuilder(const OpenProgram& program, const Topology& topology)
      : program_(program),
        topology_(topology),
        plan_(program.unsharded),
        module_(*plan_.module),
        ops_(list_partition_ops(module_, views_, {})),
        schedule_(schedule_ops(ops_, plan_)),
        reads_(module_.values.size()),
        made_by_(module_.values.size()),
        last_read_(module_.values.size()) {
    graph_.values.resize(module_.values.size());
    graph_.work.resize(module_.values.size());
    graph_.volumes.resize(module_.values.size());
    graph_.outputs.resize(module_.outputs.size());
    graph_.carried = carried_inputs(module_);
    graph_.steps = static_cast<int>(plan_.steps.size()) + 1;
    graph_.regions = schedule_.regions;
  }

  StrategyGraph build() && {
    for (at_ = 0; at_ < std::ssize(ops_.list); ++at_) add_op(ops_.list[at_]);
    for (const ir::ValueId value : reads_.ids())
      connect_reads(graph_, steps_, module_.type(value), std::move(reads_[value]));
    add_times();
    add_buffers();
    std::vector<int> order = ir::all_dims(static_cast<int>(steps_.size()));
    std::ranges::stable_sort(order, {}, [&](int node) { return steps_[node]; });
    std::vector<int> numbers(order.size());
    for (int number = 0; number < std::ssize(order); ++number) numbers[order[number]] = number;
    renumber_nodes(graph_, numbers);
    return std::move(graph_);
  }

 private:
  [[nodiscard]] const ScheduledOp& now() const { return schedule_.ops[at_]; }

  const ViewReading& reading(GeometryId view) {
    return readings_.get(view, [&] { return reading_of(views_[view]); });
  }

  NodeTensor add_node(StrategyNode node) {
    const CodeTable own = identity_table(static_cast<int>(node.factors.size()));
    node.region = now().region;
    graph_.nodes.push_back(std::move(node));
    steps_.push_back(now().step);
    return {static_cast<int>(graph_.nodes.size()) - 1, own};
  }

  NodeTensor add_array_node(ir::ValueId value, NodeKind kind, const Freedom& freedom) {
    StrategyNode node = node_of_shape(module_.type(value).shape, kind, false);
    node.forbidden = freedom.forbidden;
    NodeTensor tensor = add_node(std::move(node));
    // As in a view, a dimension of size 1 has no code.
    for (int dim = 0; const NodeFactor& factor : graph_.nodes.back().factors) {
      if (factor.size == 1) tensor.dims = with_code(tensor.dims, code_of(dim), kReplicated);
      ++dim;
    }
    return tensor;
  }

  void add_op(const PartitionOp& op) {
    using enum PartitionOp::Kind;
    if (op.kind == Input) add_input(op);
    if (op.kind == Compute) add_compute(op);
    if (op.kind == Place || op.kind == Share) add_placement(op);
    if (op.kind == Output) add_output(op);
    if (op.kind == Argument) add_argument(op);
    if (op.kind == Yield && module_.type(op.value).rank() > 0)
      read(op, 0, carry(op, !branches_.empty() && branches_.back() == op.operation));
    if (op.kind == BranchBegin) branches_.push_back(op.operation);
    if (op.kind == BranchEnd && ++branches_ended_[op.operation] == op.operation->regions.size())
      branches_.pop_back();
    for (const ir::ValueId result : op.results()) {
      made_by_[result] = at_;
      graph_.volumes[result] = now().times * static_cast<double>(byte_size(module_.type(result)));
      const ir::Op* definition = op.kind == Compute ? op.operation->op : nullptr;
      graph_.nodes[graph_.values[result].node].fingerprint +=
          FieldHash()(std::tuple(op.kind, definition, module_.values[result].type));
    }
  }

  void add_input(const PartitionOp& op) {
    Freedom freedom = freedom_of_value(program_, op.value);
    const auto output = std::ranges::find(graph_.carried, op.index);
    if (freedom.is_open() && output != graph_.carried.end())
      freedom = freedom_of_output(program_, static_cast<int>(output - graph_.carried.begin()));
    graph_.inputs.push_back(graph_.values[op.value] = add_array_node(op.value, NodeKind::Input, freedom));
    graph_.nodes.back().fingerprint = FieldHash()(without_numbers(module_.inputs[op.index].name));
  }

  void add_output(const PartitionOp& op) {
    const Freedom freedom = freedom_of_output(program_, op.index);
    const int input = graph_.carried[op.index];
    const bool tied = input >= 0 && (freedom.is_open() ||
                                     freedom.forbidden == graph_.nodes[graph_.inputs[input].node].forbidden);
    graph_.outputs[op.index] = tied ? graph_.inputs[input] : add_array_node(op.value, NodeKind::Op, freedom);
    read(op, 0, graph_.outputs[op.index]);
  }

  // One node stands for a loop's operand, argument and result. A branch has others for its results.
  NodeTensor carry(const PartitionOp& op, bool leaves_branch) {
    const auto [found, is_new] = carries_.try_emplace({op.operation, leaves_branch, op.index});
    if (is_new) found->second = add_array_node(op.value, NodeKind::Op, {});
    return found->second;
  }

  void add_argument(const PartitionOp& op) {
    const bool leaves_branch =
        is_case(*op.operation) && std::ranges::count(op.operation->results, op.value) > 0;
    const NodeTensor tensor = graph_.values[op.value] = carry(op, leaves_branch);
    if (const Freedom freedom = freedom_of_value(program_, op.value); !freedom.is_open())
      graph_.nodes[tensor.node].forbidden = freedom.forbidden;
  }

  void add_placement(const PartitionOp& op) {
    const Freedom freedom = freedom_of_value(program_, op.value);
    const std::optional<NodeTensor> followed = freedom.is_open() ? followable(op.operands[0]) : std::nullopt;
    const NodeTensor tensor = followed ? *followed : add_array_node(op.value, NodeKind::Op, freedom);
    read(op, 0, tensor);
    graph_.values[op.value] = tensor;
  }

  // The operand in the layout of its base value, if it is all of one whose node is free to choose.
  std::optional<NodeTensor> followable(const PartitionOp::Operand& operand) {
    if (operand.pieces.size() != 1 || ops_.values[operand.pieces[0].base].constant) return std::nullopt;
    const ViewReading& view = reading(operand.pieces[0].geometry);
    const NodeTensor base = graph_.values[operand.pieces[0].base];
    if (!view.is_transposition || graph_.nodes[base.node].forbidden != ForbiddenCodes{}) return std::nullopt;
    return NodeTensor{base.node, translated(view.view_dims, base.dims)};
  }

  // By the factors of the op's rule: the layout of the latest operand that has them all.
  std::optional<NodeTensor> followed_work(const PartitionOp& op) {
    if (!op.computes(ir::OpKind::Elementwise) && !op.computes(ir::OpKind::Reduce)) return std::nullopt;
    const OpShardingRule& rule = op.rule->factors;
    std::optional<NodeTensor> work;
    int latest = -1;
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      const std::optional<NodeTensor> operand = followable(op.operands[i]);
      if (!operand || element_count(op.rule->types.operand(i).shape) != element_count(rule.sizes)) continue;
      if (made_by_[op.operands[i].pieces[0].base] <= latest) continue;
      latest = made_by_[op.operands[i].pieces[0].base];
      CodeTable factors = 0;
      for (int dim = 0; dim < std::min<int>(std::ssize(rule.tensors[i]), kMostFactors); ++dim)
        factors = with_code(factors, code_of(dim), code_of(rule.tensors[i][dim].front()));
      work = NodeTensor{operand->node, translated(factors, operand->dims)};
    }
    return work;
  }

  void add_compute(const PartitionOp& op) {
    const OpShardingRule& rule = op.rule->factors;
    const std::optional<NodeTensor> followed = followed_work(op);
    const NodeTensor work = followed ? *followed : add_node(node_of_rule(op));
    const auto tensor_at = [&](std::size_t i) {
      return NodeTensor{work.node, translated(dims_by_factor(rule, i, i >= op.operands.size()), work.dims)};
    };
    for (std::size_t i = 0; i < op.operands.size(); ++i) read(op, i, tensor_at(i));
    for (std::size_t i = 0; i < op.results().size(); ++i) {
      graph_.work[op.results()[i]] = work;
      hold(op.results()[i], tensor_at(op.operands.size() + i));
    }
    if (!is_product(op)) return;
    ++products_;
    StrategyNode& node = graph_.nodes[work.node];
    node.batch_dims = ~0;
    for (std::size_t i = 0; i < rule.tensors.size(); ++i) {
      const CodeTable dims = dims_by_factor(rule, i, false);
      for (int code = 0; code <= kMostFactors; ++code) {
        if (code_at(dims, code) == kReplicated) node.batch_dims &= ~(1 << code);
      }
      const Type& type =
          i < op.operands.size() ? op.rule->types.operand(i) : op.rule->types.result(i - op.operands.size());
      if (topology_.version > 1)
        node.product_arrays.push_back(
            {dims, now().times * static_cast<double>(byte_size(type)) / topology_.memory_bandwidth});
    }
  }

  // A partial or an annotated result goes to a node of its own, so that it is reduced or placed once.
  void hold(ir::ValueId value, const NodeTensor& made) {
    const Freedom freedom = freedom_of_value(program_, value);
    graph_.values[value] = made;
    if (freedom.is_open() && !has_code(made.dims, kUnreduced)) return;
    graph_.values[value] = add_array_node(value, NodeKind::Op, freedom);
    graph_.copies.push_back({static_cast<int>(graph_.edges.size()), now().step, now().step});
    graph_.edges.push_back({.from = made,
                            .to = graph_.values[value],
                            .bytes = static_cast<double>(byte_size(module_.type(value))),
                            .times = now().times,
                            .region = now().region,
                            .overlaps = !now().results_are_awaited,
                            .reduces = true});
  }

  // The halos of a sliding window.
  static std::vector<ShiftedDim> window_shifts(const PartitionOp& op, int operand, const ViewReading& view) {
    std::vector<ShiftedDim> shifts;
    if (!op.computes(ir::OpKind::Kernel)) return shifts;
    const Shape& shape = op.rule->types.operand(operand).shape;
    for (int dim = 0; dim < std::ssize(shape); ++dim) {
      const int base_dim = code_at(view.base_dims, code_of(dim));
      const std::int64_t work = op.rule->factors.sizes[op.rule->factors.tensors[operand][dim][0]];
      if (base_dim == kReplicated || work == 0) continue;
      const std::optional<Range> window =
          static_cast<const ops::KernelOp*>(op.operation->op)
              ->window(op.rule->types, operand, dim, {work / 2, work / 2 + 1, 1});
      const double halo = window ? static_cast<double>(window->size()) / static_cast<double>(shape[dim]) -
                                       1 / static_cast<double>(work)
                                 : 0;
      if (halo > 0) shifts.push_back({base_dim, halo});
    }
    return shifts;
  }

  void read(const PartitionOp& op, std::size_t index, const NodeTensor& wanted) {
    const PartitionOp::Operand& operand = op.operands[index];
    // The partitioner starts from the layouts of an op's operands, views and constants among them.
    const bool is_base = plain_base(ops_, views_, operand.pieces) == operand.value;
    if (!is_base && (graph_.values[operand.value].node < 0 || is_product(op)))
      graph_.values[operand.value] = wanted;
    for (const ViewPiece& piece : operand.pieces) {
      const ViewReading& view = reading(piece.geometry);
      last_read_[piece.base] = now().step;
      if (ops_.values[piece.base].constant || graph_.values[piece.base].dims == 0 || view.bytes == 0)
        continue;
      ValueRead read{
          .edge = {.from = graph_.values[piece.base],
                   .to = {wanted.node, translated(view.base_dims, wanted.dims)},
                   .bytes = view.bytes,
                   .times = now().times,
                   .region = now().region,
                   .overlaps = !schedule_.follows_product[piece.base] || !now().operands_are_awaited,
                   .shifts = window_shifts(op, static_cast<int>(index), view)},
          .first = now().step,
          .last = index == 0 ? now().until : now().step,
          .products_before = products_};
      std::ranges::copy(view.shifts, std::back_inserter(read.edge.shifts));
      reads_[piece.base].push_back(std::move(read));
    }
  }

  void add_times() {
    for (const Step& step : plan_.steps) {
      const ir::ValueId value = step.results.empty() ? ir::ValueId() : plan_.arrays[step.result()].value;
      if (!value) continue;
      const bool is_computed = graph_.work[value].node >= 0;
      const NodeTensor work = is_computed ? graph_.work[value] : graph_.values[value];
      const OpTime once = topology_.version > 1 ? op_time(plan_, step, topology_)
                                                : OpTime{step.flops_per_device / topology_.flops};
      if (work.node < 0 || once.seconds == 0) continue;
      const double seconds = once.seconds * (is_computed ? schedule_.ops[made_by_[value]].times
                                                         : static_cast<double>(step.times));
      if (is_computed) graph_.work_seconds += seconds;
      StrategyNode& node = graph_.nodes[work.node];
      if (is_computed && is_product(ops_.list[made_by_[value]])) {
        node.product = {work.dims, node.product.seconds + seconds};
        if (once.bound == OpBound::Attention) node.product_arrays.clear();
      } else {
        node.passes.push_back({work.dims, seconds});
      }
    }
  }

  // As the plan counts them: the result that takes a donated input's buffer needs room only until then.
  void add_buffers() {
    IdVector<ArrayId, LiveBuffer> buffers(plan_.arrays.size());
    IdVector<ArrayId, bool> has_layout(plan_.arrays.size());
    for (int at = 0; at < std::ssize(plan_.steps); ++at) {
      for (const ArrayId id : plan_.steps[at].results) {
        const Array& array = plan_.arrays[id];
        LiveBuffer& buffer = buffers[array.storage];
        if (array.storage == id && !array.on_host)
          buffer = {.bytes = static_cast<double>(byte_size(array.type)), .first = at, .last = array.last_use};
        // One device copies a view once for all its readers. In several layouts, each reads the base again.
        if (array.value && !ops_.values[array.value].constant && buffer.bytes > 0)
          buffer.last = std::max(buffer.last, last_read_[array.value]);
        // A constant has no layout of its own, and is made as the loop or the update that takes its buffer
        // wants.
        if (!array.value || has_layout[array.storage] || graph_.values[array.value].node < 0) continue;
        buffer.tensor = graph_.values[array.value];
        has_layout[array.storage] = !ops_.values[array.value].constant;
      }
    }
    const IdVector<ArrayId, int> last = last_reads(plan_);
    for (std::size_t output = 0; output < graph_.carried.size(); ++output) {
      const int input = graph_.carried[output];
      const ArrayId storage = plan_.arrays[plan_.outputs[output]].storage;
      if (input >= 0 && module_.inputs[input].donated && storage > plan_.inputs.back())
        buffers[storage].last = last[plan_.inputs[input]] - 1;
    }
    std::ranges::copy_if(buffers, std::back_inserter(graph_.buffers), [](const LiveBuffer& buffer) {
      return buffer.tensor.node >= 0 && buffer.last >= buffer.first;
    });
  }

  const OpenProgram& program_;
  const Topology& topology_;
  const Plan& plan_;
  const ir::Module& module_;
  ReshardCostModel views_{CostModel{}};
  PartitionOps ops_;
  OpSchedule schedule_;
  Memo<GeometryId, ViewReading> readings_;

  StrategyGraph graph_;
  std::vector<int> steps_;  // by node
  IdVector<ir::ValueId, std::vector<ValueRead>> reads_;
  IdVector<ir::ValueId, int> made_by_;    // an op
  IdVector<ir::ValueId, int> last_read_;  // a step
  std::map<std::tuple<const ir::Operation*, bool, int>, NodeTensor> carries_;
  std::vector<const ir::Operation*> branches_;  // that are open
  std::map<const ir::Operation*, std::size_t> branches_ended_;
  int at_ = 0;  // the op at hand
  int products_ = 0;
};

}  // namespace

StrategyGraph build_strategy_graph(const OpenProgram& program, const Topology& topology) {
  return GraphBuilder(program, topology).build();
}

}  // namespace meshard::search
