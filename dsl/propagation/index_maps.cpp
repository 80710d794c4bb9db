#include "dsl/propagation/index_maps.hpp"

#include <algorithm>
#include <set>

#include "dsl/ops/placement.hpp"
#include "dsl/ops/reduce.hpp"
#include "dsl/propagation/sharding_table.hpp"
#include "dsl/reshard/chunk_finder.hpp"

namespace meshard {
namespace {

std::vector<Chunk> chunks_of(const IndexMap& map) {
  std::vector<Chunk> chunks;
  chunks.reserve(map.size());
  for (int k = 0; k < map.size(); ++k)
    chunks.push_back({map.devices[k], Box(map.box(k).begin(), map.box(k).end())});
  return chunks;
}

// Each element goes to the first chunk that has it, so that nothing is reduced twice.
std::vector<Chunk> without_overlap(std::vector<Chunk> offers) {
  std::set<Box> seen;
  std::erase_if(offers,
                [&](const Chunk& offer) { return is_empty(offer.box) || !seen.insert(offer.box).second; });
  std::vector<BoxView> boxes(offers.size());
  std::ranges::transform(offers, boxes.begin(), &Chunk::box);
  const BoxTree tree(std::move(boxes));

  std::vector<Chunk> chunks;
  std::vector<std::size_t> starts;  // of each offer's chunks
  for (const Chunk& offer : offers) {
    starts.push_back(chunks.size());
    std::vector<Box> fresh = {offer.box};
    for (const int earlier : tree.overlapping(offer.box)) {
      if (fresh.empty() || earlier + 1 == std::ssize(starts)) break;
      for (std::size_t k = starts[earlier]; k < starts[earlier + 1]; ++k) carve(fresh, chunks[k].box);
    }
    for (Box& box : fresh) chunks.push_back({offer.device, std::move(box)});
  }
  return chunks;
}

bool overlaps_within_a_device(const IndexMap& map) {
  ChunkFinder finder(map);
  for (int k = 0; k < map.size(); ++k) {
    if (finder.on_device(map.devices[k], map.box(k)).size() > 1) return true;
  }
  return false;
}

// What `region` of the rule's space reads of an operand.
Box operand_box(BoxView region, const FactorMap& operand) {
  Box box;
  for (const std::vector<int>& factors : operand) box.push_back(region[factors[0]]);
  return box;
}

// `region` of the rule's space, cut down to what reads only `chunk` of the operand.
Box restricted(Box region, const FactorMap& operand, BoxView chunk) {
  for (std::size_t d = 0; d < operand.size(); ++d)
    region[operand[d][0]] = intersect(region[operand[d][0]], chunk[d]);
  return region;
}

// Block products go to devices that hold both blocks; what remains, to those that hold one.
std::vector<Chunk> block_products(const OpShardingRule& rule, const IndexMap* left, const IndexMap* right) {
  const IndexMap& first = left != nullptr ? *left : *right;
  std::vector<Chunk> paired;
  std::vector<Chunk> single;
  ChunkFinder beside(right != nullptr ? *right : first);
  for (int k = 0; k < first.size(); ++k) {
    const int device = first.devices[k];
    single.push_back(
        {device, restricted(whole_box(rule.sizes), rule.tensors[left != nullptr ? 0 : 1], first.box(k))});
    if (left == nullptr || right == nullptr) continue;
    for (const int other : beside.on_device(device, operand_box(single.back().box, rule.tensors[1]))) {
      paired.push_back({device, restricted(single.back().box, rule.tensors[1], right->box(other))});
    }
    check_chunk_count(std::ssize(paired));
  }
  paired.insert(paired.end(), single.begin(), single.end());
  return without_overlap(std::move(paired));
}

// Chunk k of the result is chunk k of the work, without the reduced dimensions.
Layout partial_result(const Layout& work, const ir::Dims& reduced, Mode reduce_kind) {
  std::vector<Chunk> chunks = chunks_of(*work.map);
  for (Chunk& chunk : chunks) {
    for (std::size_t i = reduced.size(); i-- > 0;) chunk.box.erase(chunk.box.begin() + reduced[i]);
  }
  return explicit_layout(work.mesh, make_index_map(work.map->rank - static_cast<int>(reduced.size()),
                                                   std::move(chunks), reduce_kind));
}

// Null unless the value's layout is an index map.
const Layout* index_map_layout(const ir::Module& module, ir::ValueId value) {
  const Layout* layout = module.values[value].layout.get();
  return layout != nullptr && !layout->is_spec() ? layout : nullptr;
}

// That of the first operand whose index map the op could work on.
const Layout* leading_index_map(const ir::Module& module, const ir::Operation& operation) {
  for (const ir::ValueId operand : operation.operands) {
    const Layout* layout = index_map_layout(module, operand);
    if (layout != nullptr && (operation.op->kind() != ir::OpKind::Elementwise ||
                              module.type(operand).shape == module.type(operation.results[0]).shape))
      return layout;
  }
  return nullptr;
}

Layout reduction_work(const Layout& layout, Mode reduce_kind) {
  // Partial values of the same kind reduce further as they are.
  if (layout.mode() == reduce_kind && !overlaps_within_a_device(*layout.map)) return layout;
  return explicit_layout(layout.mesh,
                         make_index_map(layout.map->rank, without_overlap(chunks_of(*layout.map))));
}

Layout contraction_work(const ir::Module& module, const ir::Operation& dot, const MeshPtr& mesh) {
  const OpShardingRule rule = *dot.op->sharding_rule(ir::signature_of(module, dot));
  const auto map_of = [&](int side) {
    const Layout* layout = index_map_layout(module, dot.operands[side]);
    return layout != nullptr && layout->mesh == mesh ? layout->map.get() : nullptr;
  };
  return explicit_layout(
      mesh, make_index_map(static_cast<int>(rule.sizes.size()), block_products(rule, map_of(0), map_of(1))));
}

std::optional<Layout> result_index_map(const ir::Module& module, const ir::Operation& operation) {
  const Layout* layout = leading_index_map(module, operation);
  // An index map of an empty array may have no chunk at all to work from.
  const auto is_void = [&](ir::ValueId operand) { return element_count(module.type(operand).shape) == 0; };
  if (layout == nullptr || std::ranges::any_of(operation.operands, is_void)) return std::nullopt;
  if (operation.op->kind() == ir::OpKind::Elementwise) return in_mode(*layout, Mode::Replica);
  if (const auto* reduce = dynamic_cast<const ops::Reduce*>(operation.op))
    return partial_result(reduction_work(*layout, reduce->reduce_kind), reduce->dims, reduce->reduce_kind);
  if (operation.op->kind() == ir::OpKind::DotGeneral) {
    const Layout work = contraction_work(module, operation, layout->mesh);
    ir::Dims summed;
    for (int d = module.type(operation.results[0]).rank(); d < work.map->rank; ++d) summed.push_back(d);
    return partial_result(work, summed, Mode::Sum);
  }
  if (ops::has_role(*operation.op, ops::Placement::Role::ChangeMode))
    return in_mode(*layout, static_cast<const ops::Placement*>(operation.op)->mode);
  return ops::has_role(*operation.op, ops::Placement::Role::Barrier) ? std::optional(*layout) : std::nullopt;
}

void adopt_declared_index_map(ir::Value& value) {
  if (!value.annotation || value.annotation->layout.is_spec()) return;
  Layout layout = value.annotation->layout;
  layout.mesh = value.mesh;
  if (!propagation::equivalent_sharding(layout, value.type->shape))
    value.layout = std::make_shared<const Layout>(std::move(layout));
}

}  // namespace

Layout in_mode(const Layout& layout, Mode mode) {
  if (layout.mode() == mode) return layout;
  if (!layout.is_spec())
    return explicit_layout(layout.mesh, make_index_map(layout.map->rank, chunks_of(*layout.map), mode));
  Sharding sharding{.dims = layout.sharding.dims, .mode = mode};
  if (mode != Mode::Replica) sharding.unreduced = other_axes(*layout.mesh, used_axes(sharding));
  return {.mesh = layout.mesh, .sharding = canonical(sharding)};
}

Layout operand_layout(const Layout& work, const FactorMap& operand) {
  const IndexMap& map = *work.map;
  if (std::ssize(operand) == map.rank && std::ranges::is_sorted(operand)) return work;
  std::vector<Chunk> chunks;
  std::set<std::pair<int, Box>> seen;
  for (int k = 0; k < map.size(); ++k) {
    if (is_empty(map.box(k))) continue;
    Box box = operand_box(map.box(k), operand);
    if (seen.emplace(map.devices[k], box).second) chunks.push_back({map.devices[k], std::move(box)});
  }

  return explicit_layout(work.mesh, make_index_map(static_cast<int>(operand.size()), std::move(chunks)));
}

Layout index_map_work(const ir::Module& module, const ir::Operation& operation) {
  const Layout& result = *module.values[operation.results[0]].layout;
  if (const auto* reduce = dynamic_cast<const ops::Reduce*>(operation.op))
    return reduction_work(*leading_index_map(module, operation), reduce->reduce_kind);
  return operation.op->kind() == ir::OpKind::DotGeneral ? contraction_work(module, operation, result.mesh)
                                                        : result;
}

void propagate_index_maps(ir::Module& module) {
  for (const ir::ValueId input : module.main.arguments) adopt_declared_index_map(module.values[input]);
  for (const ir::OpId id : module.main.ops) {
    const ir::Operation& operation = module.operations[id];
    if (operation.results.size() != 1) continue;
    ir::Value& result = module.values[operation.results[0]];
    adopt_declared_index_map(result);
    if (std::optional<Layout> layout = result_index_map(module, operation)) {
      result.mesh = layout->mesh;
      result.layout = std::make_shared<const Layout>(std::move(*layout));
    }
  }
}

}  // namespace meshard
