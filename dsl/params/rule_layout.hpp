// The layout that a rule gives a tensor: its sharding, refined by sections, units and padding.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dsl/params/rules.hpp"
#include "dsl/sharding/layout.hpp"

namespace meshard {

// How one dimension is split over its mesh axes.
struct DimensionSplit {
  Axes axes;
  Shape sections;                    // their sizes; each is split on its own
  std::optional<std::int64_t> unit;  // the last one of a lone section may be short
  bool pad = false;
};

// Which of `units` a tile gets. Where a unit is given and they are too few, neighbouring tiles share one.
Range units_of_tile(const DimensionSplit& split, std::int64_t units, std::int64_t tile);
// The tile's indices in each section.
std::vector<Range> ranges_of_tile(const DimensionSplit& split, std::int64_t tile);
// What every tile stores of a section when it is padded.
std::int64_t padded_tile_size(const DimensionSplit& split, std::int64_t section);

struct RuleLayout {
  Layout layout;
  std::string text;                    // "P(None, 'tp') in 3 sections"
  std::string misfit;                  // why a size does not divide, if one does not
  std::vector<DimensionSplit> splits;  // for each dimension, if the rule has sections, units or padding
  std::vector<Shape> padded;           // the stored shape of each of a device's chunks; empty without padding
};

RuleLayout apply_rule(const Rules& rules, const Rule& rule, const Shape& shape, const MeshPtr& mesh);

// A layout as it is, with no sections or unit.
RuleLayout plain_layout(const Layout& layout, const Shape& shape);

// The rule's sharding alone. Mesh axes that a logical axis names and the mesh lacks are left out.
Layout sharding_of_rule(const Rules& rules, const Rule& rule, const Shape& shape, const MeshPtr& mesh);

// Refuses a layout whose text brought another mesh than the one that `flag` gives.
void check_on_mesh(const Layout& layout, const Mesh& mesh, std::string_view flag);

// The dimension that `sections`, `unit` and `size` apply to; nothing if they apply to none, or to all alike.
std::optional<int> rule_dimension(const Rule& rule, const Sharding& sharding);

// Refuses sections that do not fit `extent`.
DimensionSplit split_of(const Rule& rule, const Sharding& sharding, int dim, std::int64_t extent);

}  // namespace meshard
