#include "dsl/params/rule_layout.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include <fmt/core.h>

#include "dsl/sharding/notation/notation.hpp"
#include "dsl/support/checked.hpp"
#include "dsl/support/quoting.hpp"
#include "dsl/support/wording.hpp"

namespace meshard {
namespace {

[[noreturn]] void refuse_unknown_axis(const Rules& rules, const std::string& name, const Mesh& mesh) {
  std::vector<std::string> known(mesh.axes.size());
  std::ranges::transform(mesh.axes, known.begin(), &MeshAxis::name);
  for (const LogicalAxisRule& axis : rules.logical_axes) known.push_back(axis.name);
  bad_input(fmt::format("{} is neither a logical axis nor an axis of the mesh {}", in_quotes(name),
                        mesh_text(mesh)),
            did_you_mean(name, known, "map it to mesh axes under 'axes:'"));
}

// The mesh axes for each of `names`. With a list of rules this is flax.linen.logical_to_mesh_axes: the
// rules go in order, and one applies if its name is still unassigned and none of its mesh axes is taken.
std::vector<std::vector<std::string>> assign_mesh_axes(const Rules& rules,
                                                       const std::vector<std::string>& names,
                                                       const Mesh& mesh) {
  std::vector<std::vector<std::string>> assigned(names.size());
  std::vector<bool> settled(names.size());
  std::set<std::string> taken;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (std::ranges::count(rules.logical_axes, names[i], &LogicalAxisRule::name) > 0) continue;
    if (mesh.has_axis(names[i])) {
      assigned[i] = {*taken.insert(names[i]).first};
    } else if (!rules.axes_fall_back) {
      refuse_unknown_axis(rules, names[i], mesh);
    }
  }
  const auto is_taken = [&](const std::string& axis) { return taken.contains(axis); };
  for (const LogicalAxisRule& rule : rules.logical_axes) {
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (names[i] != rule.name || settled[i]) continue;
      if (rules.axes_fall_back && std::ranges::any_of(rule.mesh_axes, is_taken)) continue;
      settled[i] = true;
      assigned[i] = rule.mesh_axes;
      taken.insert(rule.mesh_axes.begin(), rule.mesh_axes.end());
    }
  }
  return assigned;
}

Layout layout_of_axes(const Rules& rules, const Rule& rule, const Shape& shape, const MeshPtr& mesh) {
  if (rule.axes.size() > shape.size()) {
    bad_input(fmt::format("the sharding lists {}", counted(std::ssize(rule.axes), "dimension")),
              "give tensors of this rank a rule of their own, before this one");
  }
  std::vector<std::string> names;
  std::vector<std::size_t> dims;
  for (std::size_t d = 0; d < rule.axes.size(); ++d) {
    names.insert(names.end(), rule.axes[d].begin(), rule.axes[d].end());
    dims.resize(names.size(), d);
  }
  Layout layout = replicated(mesh, static_cast<int>(shape.size()));
  const auto assigned = assign_mesh_axes(rules, names, *mesh);
  for (std::size_t i = 0; i < names.size(); ++i) {
    for (const std::string& axis : assigned[i]) {
      if (mesh->has_axis(axis)) layout.sharding.dims[dims[i]].push_back(axis_named(*mesh, axis));
    }
  }
  check_sharding(*mesh, layout.sharding, shape);
  return layout;
}

// Whether the rule says anything that makes sense for only one dimension.
bool needs_one_dimension(const Rule& rule) {
  return rule.sections.size() > 1 || rule.unit.value_or(1) > 1 || rule.size;
}

Shape section_sizes(const Rule& rule, std::int64_t extent, int dim, std::int64_t unit) {
  const std::int64_t total = std::reduce(rule.sections.begin(), rule.sections.end());
  if (extent % total != 0) {
    bad_input(fmt::format("dimension {} has size {}, which cannot be cut in the proportions {}", dim, extent,
                          join(rule.sections, ":")),
              "check 'sections', and that 'dim' is the fused dimension");
  }
  Shape sizes = rule.sections;
  for (std::int64_t& size : sizes) {
    size *= extent / total;
    if (size % unit == 0 || sizes.size() == 1) continue;
    bad_input(fmt::format("a section of dimension {} has size {}, which is no multiple of the unit, {}", dim,
                          size, unit),
              "'unit' counts elements: for attention, the size of one head");
  }
  return sizes;
}

// The most sections that any dimension has. At most one has several.
std::size_t chunks_per_device(const std::vector<DimensionSplit>& splits) {
  std::size_t count = 1;
  for (const DimensionSplit& split : splits) count = std::max(count, split.sections.size());
  return count;
}

Layout layout_of_splits(const MeshPtr& mesh, const std::vector<DimensionSplit>& splits) {
  const std::size_t count = chunks_per_device(splits);
  if (mesh->size() * static_cast<std::int64_t>(count) > limits::kChunks) {
    bad_input("its sections make more than " + counted(limits::kChunks, "chunk"),
              "use fewer sections or devices");
  }
  std::vector<std::vector<int>> tile_at;
  tile_at.reserve(splits.size());
  for (const DimensionSplit& split : splits) tile_at.push_back(coordinates(*mesh, split.axes));
  const std::vector<int> positions = positions_by_device(*mesh);
  IndexMap map{.rank = static_cast<int>(splits.size())};
  for (int device = 0; device < std::ssize(positions); ++device) {
    if (positions[device] < 0) continue;
    std::vector<Box> boxes(count);
    for (std::size_t d = 0; d < splits.size(); ++d) {
      const std::vector<Range> ranges = ranges_of_tile(splits[d], tile_at[d][positions[device]]);
      for (std::size_t k = 0; k < count; ++k) boxes[k].push_back(ranges[k % ranges.size()]);
    }
    for (const Box& box : boxes) map.add(device, box);
  }
  return explicit_layout(mesh, std::move(map));
}

// Empty if no chunk needs any padding.
std::vector<Shape> padded_shapes(const std::vector<DimensionSplit>& splits) {
  std::vector<Shape> shapes(chunks_per_device(splits));
  bool pads = false;
  for (const DimensionSplit& split : splits) {
    for (std::size_t k = 0; k < shapes.size(); ++k) {
      const std::int64_t section = split.sections[k % split.sections.size()];
      shapes[k].push_back(padded_tile_size(split, section));
      pads = pads || (split.pad && checked_mul(shapes[k].back(), tile_count(split.axes)) != section);
    }
  }
  return pads ? shapes : std::vector<Shape>{};
}

std::string misfit_of(const Layout& layout, const Shape& shape) {
  for (std::size_t d = 0; d < shape.size() && layout.is_spec(); ++d) {
    const std::int64_t tiles = tile_count(layout.sharding.dims[d]);
    if (shape[d] % tiles != 0) return fmt::format("JAX would refuse {} over {}", shape[d], tiles);
  }
  return "";
}

std::string misfit_of(const std::vector<DimensionSplit>& splits) {
  std::string misfit;
  for (const DimensionSplit& split : splits) {
    const std::int64_t tiles = tile_count(split.axes);
    const std::int64_t unit = split.unit.value_or(1);
    for (const std::int64_t size : split.sections) {
      const std::int64_t units = ceil_div(size, unit);
      if (split.pad || units % tiles == 0 || (split.unit && tiles % units == 0)) continue;
      // Sections and units come before a plain dimension that does not divide.
      if (misfit.empty() || split.unit || split.sections.size() > 1)
        misfit = fmt::format("JAX would refuse {}{} over {}", units, unit > 1 ? " units" : "", tiles);
    }
  }
  return misfit;
}

std::string refinement_text(const std::vector<DimensionSplit>& splits) {
  if (const std::size_t count = chunks_per_device(splits); count > 1)
    return fmt::format(" in {} sections", count);
  Shape units;
  for (const DimensionSplit& split : splits) {
    if (split.unit) units.push_back(*split.unit);
  }
  return " in units of " + join(units, "x");
}

}  // namespace

Range units_of_tile(const DimensionSplit& split, std::int64_t units, std::int64_t tile) {
  const std::int64_t tiles = tile_count(split.axes);
  if (!split.unit || split.pad || units == 0 || units >= tiles) return tile_range(units, tiles, tile);
  return {tile * units / tiles, tile * units / tiles + 1};
}

std::vector<Range> ranges_of_tile(const DimensionSplit& split, std::int64_t tile) {
  const std::int64_t unit = split.unit.value_or(1);
  std::vector<Range> ranges;
  std::int64_t start = 0;
  for (const std::int64_t size : split.sections) {
    const Range units = units_of_tile(split, ceil_div(size, unit), tile);
    ranges.push_back({start + std::min(units.start * unit, size), start + std::min(units.stop * unit, size)});
    start += size;
  }
  return ranges;
}

std::int64_t padded_tile_size(const DimensionSplit& split, std::int64_t section) {
  const std::int64_t unit = split.unit.value_or(1);
  return ceil_div(ceil_div(section, unit), tile_count(split.axes)) * unit;
}

Layout sharding_of_rule(const Rules& rules, const Rule& rule, const Shape& shape, const MeshPtr& mesh) {
  return rule.sharding.empty() ? layout_of_axes(rules, rule, shape, mesh)
                               : read_layout(rule.sharding, shape, mesh);
}

void check_on_mesh(const Layout& layout, const Mesh& mesh, std::string_view flag) {
  if (same_mesh(*layout.mesh, mesh)) return;
  bad_input(fmt::format("the sharding brings its own mesh, {}", mesh_text(*layout.mesh)),
            fmt::format("give that mesh with {}, or leave it out of the sharding", flag));
}

std::optional<int> rule_dimension(const Rule& rule, const Sharding& sharding) {
  const int rank = static_cast<int>(sharding.dims.size());
  if (rule.dim) {
    if (*rule.dim < -rank || *rule.dim >= rank)
      bad_input(fmt::format("it has no dimension {}", *rule.dim), "'dim' counts from 0");
    return (*rule.dim + rank) % rank;
  }
  // Going by what the rule names, and not by what this mesh splits, keeps its meaning the same on every mesh.
  std::vector<int> named;
  for (int d = 0; d < rank; ++d) {
    if (!sharding.dims[d].empty() || (d < std::ssize(rule.axes) && !rule.axes[d].empty())) named.push_back(d);
  }
  if (named.size() > 1 && needs_one_dimension(rule)) {
    bad_input(fmt::format("the sharding names axes for dimensions {} and {}", named[0], named[1]),
              "say with 'dim:' which one the sections or unit apply to");
  }
  return named.size() == 1 ? std::optional(named[0]) : std::nullopt;
}

DimensionSplit split_of(const Rule& rule, const Sharding& sharding, int dim, std::int64_t extent) {
  DimensionSplit split{sharding.dims[dim], {extent}};
  const std::optional<int> chosen = rule_dimension(rule, sharding);
  if (chosen == dim || (!chosen && rule.unit == 1)) split.unit = rule.unit;
  if (dim < std::ssize(rule.block)) split.unit = rule.block[dim];
  if (chosen == dim) split.sections = section_sizes(rule, extent, dim, split.unit.value_or(1));
  split.pad = rule.pad;
  // A dimension that this mesh does not split stays one whole range.
  return tile_count(split.axes) > 1 ? split : DimensionSplit{split.axes, {extent}};
}

RuleLayout plain_layout(const Layout& layout, const Shape& shape) {
  if (layout.mode() != Mode::Replica) {
    bad_input(fmt::format("the sharding is in {} mode, but parameters are not partial values",
                          mode_name(layout.mode())),
              "leave out 'unreduced', 'Partial' or 'mode'");
  }
  return {layout, layout_text(layout), misfit_of(layout, shape)};
}

RuleLayout apply_rule(const Rules& rules, const Rule& rule, const Shape& shape, const MeshPtr& mesh) {
  const Layout whole = sharding_of_rule(rules, rule, shape, mesh);
  RuleLayout result = plain_layout(whole, shape);
  check_on_mesh(whole, *mesh, "--mesh");
  const bool needs_spec = needs_one_dimension(rule) || rule.pad || !rule.block.empty();
  // `unit: 1` changes nothing in an empty tensor or an index map.
  if (!needs_spec && (!rule.unit || !whole.is_spec() || element_count(shape) == 0)) return result;
  if (!whole.is_spec())
    bad_input("sections, units and padding need a sharding that has a PartitionSpec", "write it as P(...)");
  if (rule.block.size() > shape.size()) {
    bad_input(fmt::format("'unit' lists {}", counted(std::ssize(rule.block), "dimension")),
              "give tensors of this rank a rule of their own, before this one");
  }
  if (const std::optional<int> dim = rule_dimension(rule, whole.sharding);
      dim && rule.size && *rule.size != shape[*dim]) {
    bad_input(
        fmt::format("dimension {} has size {}, but the rule's 'size' is {}", *dim, shape[*dim], *rule.size),
        "correct 'size', or leave it out");
  }
  std::vector<DimensionSplit> splits;
  splits.reserve(shape.size());
  for (int d = 0; d < std::ssize(shape); ++d) splits.push_back(split_of(rule, whole.sharding, d, shape[d]));

  std::vector<Shape> padded = padded_shapes(splits);
  const auto refines = [](const DimensionSplit& split) { return split.unit || split.sections.size() > 1; };
  if (std::ranges::any_of(splits, refines)) {
    const Layout layout = layout_of_splits(mesh, splits);
    const std::optional<Sharding> sharding = padded.size() > 1 ? std::nullopt : as_sharding(layout, shape);
    if (!sharding) {
      result = {layout, result.text + refinement_text(splits), misfit_of(splits)};
    } else if (!same_placement(layout, whole, shape)) {
      result = plain_layout({mesh, *sharding}, shape);
    }
  }
  if (rule.pad) result.misfit.clear();
  result.splits = std::move(splits);
  result.padded = std::move(padded);
  return result;
}

}  // namespace meshard
