// One copy of each mesh, sharding and layout. A long program repeats a few, so propagation works on their
// ids.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "dsl/ir/module.hpp"

namespace meshard::propagation {

// Shardy's TensorShardingAttr.
struct TensorSharding {
  MeshPtr mesh;
  Sharding sharding;            // canonical
  std::uint64_t open_dims = 0;  // bit d: dimension d may take more axes
  Axes replicated;              // which no dimension may take
  std::vector<int> priorities;  // by dimension; empty where all are 0

  auto operator<=>(const TensorSharding&) const = default;
};

// The canonical sharding that has the same chunks as the layout, if there is one.
std::optional<Sharding> equivalent_sharding(const Layout& layout, const Shape& shape);

// Without axes, and with every dimension open.
TensorSharding fully_open(MeshPtr mesh, std::size_t rank);

// A tensor with none is fully open, and on no mesh yet.
using ShardingId = Id<struct ShardingTag>;
using LayoutPtr = std::shared_ptr<const Layout>;

class ShardingTable {
 public:
  // The first that was seen of those equal to it.
  MeshPtr unique_mesh(const MeshPtr& mesh);

  ShardingId intern(TensorSharding sharding);
  // None for an index map that no sharding expresses.
  ShardingId intern(const ir::Annotation& annotation, const Shape& shape);

  const TensorSharding& operator[](ShardingId id) const { return *entries_[id].sharding; }
  [[nodiscard]] bool has_axes(ShardingId id) const { return id && entries_[id].has_axes; }

  LayoutPtr unique_layout(Layout layout);
  // Makes this pointer the one for its layout, unless there is one already.
  LayoutPtr adopt_layout(const LayoutPtr& layout);
  // Replicated on `mesh` if there is no sharding.
  LayoutPtr layout_of(ShardingId id, const MeshPtr& mesh, int rank);

 private:
  struct Entry {
    const TensorSharding* sharding = nullptr;
    bool has_axes = false;
    LayoutPtr layout;
  };
  struct LayoutKey {
    const Mesh* mesh = nullptr;
    const IndexMap* map = nullptr;
    Sharding sharding;

    auto operator<=>(const LayoutKey&) const = default;
  };

  std::vector<MeshPtr> meshes_;
  std::map<TensorSharding, ShardingId> ids_;
  IdVector<ShardingId, Entry> entries_;
  std::map<LayoutKey, LayoutPtr> layouts_;
  std::map<const Mesh*, std::vector<LayoutPtr>> replicated_;  // by rank
};

}  // namespace meshard::propagation
