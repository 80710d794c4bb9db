#include "dsl/propagation/sharding_table.hpp"

#include <algorithm>
#include <optional>
#include <utility>

namespace meshard::propagation {
namespace {

std::uint64_t dims_mask(std::size_t rank) {
  return rank < 64 ? (std::uint64_t{1} << rank) - 1 : ~std::uint64_t{0};
}

}  // namespace

std::optional<Sharding> equivalent_sharding(const Layout& layout, const Shape& shape) {
  if (layout.is_spec()) return canonical(layout.sharding);
  const std::optional<Sharding> found = as_sharding(layout, shape);
  if (!found) return std::nullopt;
  const Layout spec{.mesh = layout.mesh, .sharding = canonical(*found)};
  return same_chunks(spec, layout, shape) ? std::optional(spec.sharding) : std::nullopt;
}

TensorSharding fully_open(MeshPtr mesh, std::size_t rank) {
  return {
      .mesh = std::move(mesh), .sharding = {.dims = std::vector<Axes>(rank)}, .open_dims = dims_mask(rank)};
}

MeshPtr ShardingTable::unique_mesh(const MeshPtr& mesh) {
  const auto found = std::ranges::find_if(
      meshes_, [&](const MeshPtr& known) { return known == mesh || same_mesh(*known, *mesh); });
  return found != meshes_.end() ? *found : meshes_.emplace_back(mesh);
}

ShardingId ShardingTable::intern(TensorSharding sharding) {
  const auto [found, is_new] = ids_.try_emplace(std::move(sharding));
  if (is_new) found->second = entries_.add({&found->first, tile_count(found->first.sharding) > 1});
  return found->second;
}

ShardingId ShardingTable::intern(const ir::Annotation& annotation, const Shape& shape) {
  std::optional<Sharding> sharding = equivalent_sharding(annotation.layout, shape);
  if (!sharding) return {};
  const bool has_priority = std::ranges::any_of(annotation.priorities, [](int p) { return p > 0; });
  return intern({.mesh = unique_mesh(annotation.layout.mesh),
                 .sharding = std::move(*sharding),
                 .open_dims = annotation.open_dims & dims_mask(shape.size()),
                 .replicated = canonical({.unreduced = annotation.replicated}).unreduced,
                 .priorities = has_priority ? annotation.priorities : std::vector<int>{}});
}

LayoutPtr ShardingTable::unique_layout(Layout layout) {
  layout.mesh = unique_mesh(layout.mesh);
  LayoutPtr& known = layouts_[{layout.mesh.get(), layout.map.get(), layout.sharding}];
  if (!known) known = std::make_shared<const Layout>(std::move(layout));
  return known;
}

LayoutPtr ShardingTable::adopt_layout(const LayoutPtr& layout) {
  if (unique_mesh(layout->mesh) != layout->mesh) return unique_layout(*layout);
  return layouts_.try_emplace({layout->mesh.get(), layout->map.get(), layout->sharding}, layout)
      .first->second;
}

LayoutPtr ShardingTable::layout_of(ShardingId id, const MeshPtr& mesh, int rank) {
  if (id) {
    Entry& entry = entries_[id];
    if (!entry.layout) entry.layout = unique_layout({entry.sharding->mesh, entry.sharding->sharding});
    return entry.layout;
  }
  std::vector<LayoutPtr>& by_rank = replicated_[mesh.get()];
  if (std::ssize(by_rank) <= rank) by_rank.resize(rank + 1);
  if (!by_rank[rank]) by_rank[rank] = unique_layout(replicated(mesh, rank));
  return by_rank[rank];
}

}  // namespace meshard::propagation
