#include "dsl/partition/xla/op_handlers.hpp"

#include <algorithm>
#include <utility>
#include <variant>

#include "dsl/ops/constant.hpp"
#include "dsl/ops/dynamic_slice.hpp"
#include "dsl/ops/kernel.hpp"
#include "dsl/ops/kernel_attributes.hpp"
#include "dsl/ops/reduce.hpp"
#include "dsl/ops/shape.hpp"
#include "dsl/partition/xla/dot.hpp"
#include "dsl/partition/xla/gather_scatter.hpp"
#include "dsl/partition/xla/halo_exchange.hpp"
#include "dsl/partition/xla/reshape.hpp"
#include "dsl/partition/xla/reshard.hpp"

namespace meshard::xla {
namespace {

// A window of size 1 on each index of the box.
ops::Window slice_window(const Box& box, const Shape& shape) {
  ops::Window window;
  for (std::size_t d = 0; d < box.size(); ++d)
    window.push_back(
        {.stride = box[d].step, .low = -box[d].start, .high = std::min(box[d].stop, shape[d]) - shape[d]});
  return window;
}

class OpHandler {
 public:
  OpHandler(Graph& graph, const OpSite& site)
      : graph_(graph), site_(site), op_(*site.operation.op), operands_(site.operands) {}

  std::optional<TiledValues> run() {
    if (op_.kind() == ir::OpKind::Kernel) {
      return std::visit([&](const auto& attributes) { return kernel(attributes); },
                        static_cast<const ops::KernelOp&>(op_).kernel_attributes().of_op);
    }
    if (operands_.empty()) return compute_locally(graph_, site_);
    if (op_.priority() == ir::OpPriority::Elementwise) return elementwise();
    if (op_.kind() == ir::OpKind::Reshape) return {{partition_reshape(graph_, op_, operands_[0], result())}};
    if (op_.kind() == ir::OpKind::Reduce) return {{reduce(static_cast<const ops::Reduce&>(op_))}};
    if (op_.kind() == ir::OpKind::View) return view();
    if (op_.kind() != ir::OpKind::DotGeneral) return std::nullopt;
    const std::optional<OpShardingRule> rule =
        op_.sharding_rule(ir::signature_of(site_.module, site_.operation));
    if (!rule) return std::nullopt;
    return {{partition_dot(graph_, op_, *rule, operands_[0], operands_[1], result())}};
  }

 private:
  [[nodiscard]] const TiledType& result() const { return site_.results[0]; }

  template <class Definition>
  [[nodiscard]] const Definition* op_as() const {
    return dynamic_cast<const Definition*>(&op_);
  }

  // With every operand but scalars, and every result, in one tiling.
  TiledValues compute_in(const Tiling& tiling) {
    std::vector<NodeId> nodes;
    for (const TiledValue& x : operands_)
      nodes.push_back(x.rank() == 0 ? x.node : reshard(graph_, x, tiling).node);
    TiledValues made;
    for (const TiledType& type : site_.results)
      made.push_back(graph_.compute(&op_, nodes, type.with(tiling), static_cast<int>(made.size())));
    return made;
  }

  TiledValue compute_from(const Tiling& operand_tiling) {
    return graph_.compute(&op_, {reshard(graph_, operands_[0], operand_tiling).node}, result());
  }

  // Operands that agree stay where they are, and the result moves.
  TiledValues elementwise() {
    const bool agree = operands_.size() > 1 && std::ranges::all_of(operands_, [&](const TiledValue& x) {
                         return x.rank() > 0 && !graph_.is_remade(x.node) && x.tiling == operands_[0].tiling;
                       });
    return compute_in(agree ? operands_[0].tiling : result().tiling);
  }

  // The tiles of those dimensions go to the first other that they divide, or else become replicas.
  TiledValues compute_with_whole(const Dims& dims) {
    Tiling tiling = result().tiling;
    const Shape& shape = result().shape;
    for (const int dim : dims) {
      if (tiling.counts[dim] == 1) continue;
      const Dims all = ir::all_dims(tiling.rank());
      const auto other = std::ranges::find_if(all, [&](int d) {
        return shape[dim] > 1 && !ir::has_dim(dims, d) &&
               shape[d] % (tiling.counts[d] * tiling.counts[dim]) == 0;
      });
      tiling = other == all.end() ? replicated_on(tiling, {dim})
                                  : moved_tiles(tiling, dim, *other, tiling.counts[dim]);
    }
    return compute_in(tiling);
  }

  std::optional<TiledValues> view() {
    const TiledValue& x = operands_[0];
    if (const auto* broadcast = op_as<ops::Broadcast>()) {
      Dims sources = broadcast->dims;
      for (int d = 0; d < x.rank(); ++d)
        sources[d] = x.shape[d] == result().shape[sources[d]] ? sources[d] : kNoDim;
      return {{compute_from(mapped(result().tiling, sources))}};
    }
    if (const auto* transpose = op_as<ops::Transpose>())
      return {{compute_from(mapped(result().tiling, ir::all_dims(x.rank()), transpose->order, x.rank()))}};
    if (const auto* concatenate = op_as<ops::Concatenate>()) return compute_with_whole({concatenate->dim});
    if (const auto* part = op_as<ops::Slice>()) return {{slice(part->box)}};
    if (const auto* flip = op_as<ops::Reverse>()) return {{reverse(flip->dims)}};
    if (const auto* update = op_as<ops::UpdateSlice>())
      return update_slice({update->starts.begin(), update->starts.end()});
    const auto* pad = op_as<ops::Pad>();
    if (pad == nullptr) return std::nullopt;
    ops::Window widths(x.rank());
    for (int d = 0; d < x.rank(); ++d)
      widths[d] = {.low = pad->low[d], .high = pad->high[d], .base_dilation = pad->interior[d] + 1};
    return {{compute_on_windows(graph_, op_, x, widths, result())}};
  }

  // In the finer of the two tilings.
  TiledValue slice(const Box& box) {
    const TiledValue& x = operands_[0];
    const Tiling& tiling = x.tiling.tile_count() > result().tiling.tile_count() ? x.tiling : result().tiling;
    return compute_on_windows(graph_, op_, reshard(graph_, x, tiling), slice_window(box, x.shape),
                              result().with(tiling));
  }

  // The tiles change places, and the padding goes to the other end.
  TiledValue reverse(const Dims& dims) {
    const TiledValue x = reshard(graph_, operands_[0], reversed_on(result().tiling, dims));
    const Shape local = x.local_shape();
    ops::Window window(x.rank());
    for (const int d : dims) window[d].low = local[d] * x.tiling.counts[d] - x.shape[d];
    return graph_.compute(&op_, {windowed_input(graph_, x, window, x.tiling).value_or(x).node}, result());
  }

  [[nodiscard]] Tiling reduced_tiling(const Dims& dims) const {
    Dims kept = ir::all_dims(operands_[0].rank());
    std::erase_if(kept, [&](int d) { return ir::has_dim(dims, d); });
    return mapped(operands_[0].tiling, kept);
  }

  TiledValue reduce(const ops::Reduce& op) {
    const TiledValue& x = operands_[0];
    return graph_.all_reduce(graph_.compute(&op_, {x.node}, result().with(reduced_tiling(op.dims))), x,
                             op.dims, op.reduce_kind);
  }

  // A start is known if it is a constant.
  TiledValues update_slice(const std::vector<std::optional<std::int64_t>>& starts) {
    const TiledValue& update = operands_[1];
    const Shape local = result().local_shape();
    Dims sliced;
    bool within_one_shard = true;
    for (int d = 0; d < update.rank(); ++d) {
      if (update.shape[d] == result().shape[d]) continue;
      sliced.push_back(d);
      const std::optional<std::int64_t> start = starts[d];
      within_one_shard &= result().tiling.counts[d] == 1 || update.shape[d] == 1 ||
                          (start && *start / local[d] == (*start + update.shape[d] - 1) / local[d]);
    }
    within_one_shard &= result().tiling.count(sliced) > 1;
    const bool keeps_own = !within_one_shard && !result().tiling.is_replicated() &&
                           operands_[0].tiling.tile_count() > result().tiling.tile_count();
    const Tiling whole = replicated_on(keeps_own ? operands_[0].tiling : result().tiling, sliced);
    const Tiling& tiling = within_one_shard ? result().tiling : whole;
    std::vector nodes = {reshard(graph_, operands_[0], tiling).node, reshard(graph_, update, whole).node};
    for (std::size_t i = 2; i < operands_.size(); ++i) nodes.push_back(operands_[i].node);
    return {graph_.compute(&op_, std::move(nodes), result().with(tiling))};
  }

  std::optional<TiledValues> kernel(const ops::DynamicUpdateSliceAttributes& /*attributes*/) {
    std::vector<std::optional<std::int64_t>> starts;
    for (std::size_t i = 2; i < operands_.size(); ++i) {
      const std::optional<Scalar> start = ops::splat_value(site_.module, site_.operation.operands[i]);
      starts.push_back(start ? std::optional(start->integer) : std::nullopt);
    }
    return update_slice(starts);
  }

  std::optional<TiledValues> kernel(const ops::DynamicSliceAttributes& /*attributes*/) {
    for (int d = 0; d < result().rank(); ++d) {
      if (result().tiling.counts[d] > 1 && result().shape[d] != operands_[0].shape[d])
        return compute_on_replicas(graph_, site_);
    }
    return compute_in(result().tiling);
  }

  std::optional<TiledValues> kernel(const ops::ConvolutionAttributes& attributes) {
    return {{partition_convolution(graph_, op_, attributes, operands_[0], operands_[1], result())}};
  }

  std::optional<TiledValues> kernel(const ops::GatherAttributes& attributes) {
    return {{partition_gather(graph_, op_, attributes, operands_[0], operands_[1], result())}};
  }

  std::optional<TiledValues> kernel(const ops::ScatterAttributes& attributes) {
    TiledValues made;
    for (const TiledType& type : site_.results)
      made.push_back(
          partition_scatter(graph_, op_, attributes, operands_, type, static_cast<int>(made.size())));
    return made;
  }

  // A reduction that no all-reduce can do: each device's partial results are gathered and reduced again.
  std::optional<TiledValues> kernel(const ops::ReduceAttributes& attributes) {
    const TiledValue& first = operands_[0];
    std::vector<NodeId> nodes;
    for (const TiledValue& x : operands_)
      nodes.push_back(x.rank() == 0 ? x.node : reshard(graph_, x, first.tiling).node);
    if (first.tiling.count(attributes.dims) > 1) {
      std::vector<NodeId> gathered;
      for (const TiledType& type : site_.results) {
        TiledType partial = first;
        partial.dtype = type.dtype;
        for (const int d : attributes.dims) partial = partial.with_local_extent(d, 1);
        const TiledValue own = graph_.compute(&op_, nodes, partial, static_cast<int>(gathered.size()));
        gathered.push_back(reshard(graph_, own, replicated_on(first.tiling, attributes.dims)).node);
      }
      nodes = std::move(gathered);
    }
    TiledValues made;
    for (const TiledType& type : site_.results)
      made.push_back(graph_.compute(&op_, nodes, type.with(reduced_tiling(attributes.dims)),
                                    static_cast<int>(made.size())));
    return made;
  }

  std::optional<TiledValues> kernel(const ops::ReduceWindowAttributes& attributes) {
    TiledValues made;
    for (const TiledType& type : site_.results)
      made.push_back(compute_on_windows(graph_, op_, operands_[made.size()], attributes.window, type));
    return made;
  }

  // Each device selects in all the windows that reach into its shard, so it needs their sources too.
  std::optional<TiledValues> kernel(const ops::SelectAndScatterAttributes& attributes) {
    std::optional<TiledValue> data = reshard(graph_, operands_[0], result().tiling);
    std::optional<TiledValue> source = reshard(graph_, operands_[1], result().tiling);
    const Shape local = result().local_shape();
    for (int d = 0; data && source && d < result().rank(); ++d) {
      const ops::WindowDimension& window = attributes.window[d];
      if (result().tiling.counts[d] == 1 || window.is_trivial()) continue;
      const Range windows = window.windows_reading({0, local[d]});
      const Range indices = window.indices_read(windows, {0, window.size});
      source = exchange_halos(graph_, *source, d,
                              {windows.start, ceil_div(local[d], window.stride), windows.size()});
      data = exchange_halos(graph_, *data, d, {indices.start, local[d], indices.stop - indices.start});
    }
    if (!data || !source) return compute_on_replicas(graph_, site_);
    return {{graph_.compute(&op_, {data->node, source->node}, result())}};
  }

  std::optional<TiledValues> kernel(const ops::SortAttributes& attributes) {
    const auto differs = [&](const TiledType& type) { return type.tiling != result().tiling; };
    if (std::ranges::any_of(site_.results, differs)) return compute_on_replicas(graph_, site_);
    return compute_with_whole({attributes.dim});
  }

  TiledValues matrix_op() { return compute_with_whole({result().rank() - 2, result().rank() - 1}); }
  std::optional<TiledValues> kernel(const ops::CholeskyAttributes& /*attributes*/) { return matrix_op(); }
  std::optional<TiledValues> kernel(const ops::TriangularSolveAttributes& /*attributes*/) {
    return matrix_op();
  }

  // Shardings propagate through these, but the partitioner cannot split them.
  std::optional<TiledValues> kernel(const ops::FftAttributes& /*attributes*/) {
    return compute_on_replicas(graph_, site_);
  }
  std::optional<TiledValues> kernel(const ops::TopKAttributes& /*attributes*/) {
    return compute_on_replicas(graph_, site_);
  }
  std::optional<TiledValues> kernel(const ops::RngBitGeneratorAttributes& /*attributes*/) {
    return compute_on_replicas(graph_, site_);
  }

  // Their sharding rules decide.
  static std::optional<TiledValues> kernel(const ops::ExternalAttributes& /*attributes*/) {
    return std::nullopt;
  }
  static std::optional<TiledValues> kernel(const ops::BatchedAttributes& /*attributes*/) {
    return std::nullopt;
  }
  static std::optional<TiledValues> kernel(const ops::RaggedDotAttributes& /*attributes*/) {
    return std::nullopt;
  }

  Graph& graph_;
  const OpSite& site_;
  const ir::Op& op_;
  const TiledValues& operands_;
};

}  // namespace

std::optional<TiledValues> partition_op(Graph& graph, const OpSite& site) {
  return OpHandler(graph, site).run();
}

TiledValues compute_locally(Graph& graph, const OpSite& site) {
  std::vector<NodeId> nodes;
  nodes.reserve(site.operands.size());
  for (const TiledValue& x : site.operands) nodes.push_back(x.node);
  TiledValues made;
  for (const TiledType& type : site.results)
    made.push_back(graph.compute(site.operation.op, nodes, type, static_cast<int>(made.size())));
  return made;
}

TiledValues compute_on_replicas(Graph& graph, OpSite site) {
  for (TiledValue& x : site.operands) x = replicate(graph, x);
  for (TiledType& type : site.results) type.tiling = replicated_tiling(type.tiling.devices(), type.rank());
  return compute_locally(graph, site);
}

TiledValue compute_on_windows(Graph& graph, const ir::Op& op, const TiledValue& x, const ops::Window& window,
                              const TiledType& result) {
  if (const std::optional<TiledValue> input = windowed_input(graph, x, window, result.tiling))
    return graph.compute(&op, {input->node}, result);
  const TiledValue whole = replicate(graph, x);
  return graph.compute(&op, {whole.node}, result.with(whole.tiling));
}

}  // namespace meshard::xla
