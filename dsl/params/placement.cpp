#include "dsl/params/placement.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include <fmt/core.h>

#include "dsl/params/padding.hpp"
#include "dsl/sharding/notation/notation.hpp"
#include "dsl/support/quoting.hpp"

namespace meshard {
namespace {

constexpr std::int64_t kLargeBytes = std::int64_t{16} << 20;

RuleLayout layout_for(const Parameter& parameter, const MeshPtr& mesh, Policy policy, const Rules& rules,
                      const Rule* rule) {
  const Shape& shape = parameter.type.shape;
  if (rule != nullptr) return apply_rule(rules, *rule, shape, mesh);
  Layout layout = replicated(mesh, parameter.type.rank());
  if (policy == Policy::Naive) layout.sharding = naive_sharding(*mesh, shape);
  if (policy == Policy::Stored && !parameter.sharding.empty())
    layout = read_layout(parameter.sharding, shape, mesh);
  if (policy != Policy::Stored || !parameter.layout) return plain_layout(layout, shape);
  RuleLayout stored = plain_layout(*parameter.layout, shape);
  stored.padded = parameter.padded;
  if (!stored.padded.empty()) stored.misfit.clear();
  return stored;
}

TensorPlacement new_placement(const Parameter& parameter, const MeshPtr& mesh, Policy policy,
                              const Rules& rules, const Rule* rule) {
  try {
    TensorPlacement placement{parameter.type, layout_for(parameter, mesh, policy, rules, rule), rule};
    check_on_mesh(placement.cut.layout, *mesh, "--mesh");
    return placement;
  } catch (const Error& error) {
    throw Error(error.status,
                fmt::format("{}{}, {}: {}", rule != nullptr ? rule->place + ": " : "",
                            in_quotes(parameter.name), type_text(parameter.type), error.what()),
                error.hint);
  }
}

Shape held_shape(const IndexMap& map, ChunkSpan chunks, const Shape& whole,
                 const std::vector<Shape>& padded) {
  std::vector<Box> boxes;
  for (int chunk = chunks.first; chunk < chunks.last; ++chunk)
    boxes.emplace_back(map.box(chunk).begin(), map.box(chunk).end());
  if (boxes.empty()) return whole;
  const JoinedPtr joined = pad_chunks(join_chunks(boxes), padded);
  return joined ? joined->shape
                : shape_of(*std::ranges::max_element(boxes, {}, [](const Box& box) { return volume(box); }));
}

// Fills in the sizes, and adds all the placement's uses to the devices' bytes.
void measure(TensorPlacement& placement, std::vector<std::int64_t>& bytes_by_device) {
  const Layout& layout = placement.cut.layout;
  const auto map = index_map_of(layout, placement.type.shape);
  const std::vector<Shape>& padded = placement.cut.padded;
  ChunkSpan fullest;
  double held = 0;
  for (int first = 0, last = 0; first < map->size(); first = last) {
    const int device = map->devices[first];
    std::int64_t bytes = 0;
    for (; last < map->size() && map->devices[last] == device; ++last) {
      const std::int64_t elements = volume(map->box(last));
      held += static_cast<double>(elements * byte_width(placement.type.dtype));
      bytes = checked_add(bytes, padded.empty() ? elements * byte_width(placement.type.dtype)
                                                : byte_size({placement.type.dtype, padded[last - first]}));
    }
    bytes_by_device[device] = checked_add(bytes_by_device[device], checked_mul(bytes, placement.uses));
    if (first > 0 && bytes <= placement.bytes_per_device) continue;
    placement.bytes_per_device = bytes;
    fullest = {first, last};
  }
  placement.shard_shape = held_shape(*map, fullest, placement.type.shape, padded);
  const std::int64_t size = byte_size(placement.type);
  if (layout.is_spec()) {
    placement.copies =
        static_cast<double>(layout.mesh->size()) / static_cast<double>(tile_count(layout.sharding));
  } else if (size > 0) {
    placement.copies = held / static_cast<double>(size);
  }
}

void add_up(PlacedTree& tree) {
  const std::vector<int> positions = positions_by_device(*tree.mesh);
  std::vector<std::int64_t> bytes_by_device(positions.size());
  for (TensorPlacement& placement : tree.placements) {
    measure(placement, bytes_by_device);
    const std::int64_t bytes = checked_mul(byte_size(placement.type), placement.uses);
    tree.elements = checked_add(tree.elements, element_count(placement.type.shape) * placement.uses);
    tree.bytes = checked_add(tree.bytes, bytes);
    if (tree.mesh->size() == 1 || placement.copies < tree.mesh->size()) continue;
    tree.replicated_bytes += bytes;
    placement.is_large_replica = byte_size(placement.type) >= kLargeBytes;
  }
  tree.most_bytes = -1;
  tree.least_bytes = INT64_MAX;
  for (int device = 0; device < std::ssize(positions); ++device) {
    if (positions[device] < 0) continue;
    if (bytes_by_device[device] > tree.most_bytes) tree.fullest_device = device;
    tree.most_bytes = std::max(tree.most_bytes, bytes_by_device[device]);
    tree.least_bytes = std::min(tree.least_bytes, bytes_by_device[device]);
  }
}

void review_rules(const Rules& rules, PlacedTree& tree) {
  std::set<const Rule*> used;
  for (const TensorPlacement& placement : tree.placements) used.insert(placement.rule);
  std::set<std::string> unmapped;
  for (const Rule& rule : rules.rules) {
    if (!used.contains(&rule)) {
      tree.unused.push_back(&rule);
      continue;
    }
    for (const std::vector<std::string>& names : rule.axes) unmapped.insert(names.begin(), names.end());
  }
  std::set<std::string> absent;
  for (const auto& [name, targets] : rules.logical_axes) {
    absent.insert(targets.begin(), targets.end());
    unmapped.erase(name);
  }
  for (const MeshAxis& axis : tree.mesh->axes) unmapped.erase(axis.name);
  tree.unmapped_axes.assign(unmapped.begin(), unmapped.end());
  for (const MeshAxis& axis : tree.mesh->axes) absent.erase(axis.name);
  tree.absent_axes.assign(absent.begin(), absent.end());
}

}  // namespace

PlacedTree place_tree(const std::vector<Parameter>& parameters, const MeshPtr& mesh, Policy policy,
                      const Rules& rules) {
  PlacedTree tree{mesh};
  const RuleFinder finder(rules);
  std::map<std::tuple<DType, Shape, const Rule*, std::string, Sharding, const IndexMap*, std::vector<Shape>>,
           std::size_t>
      numbers;
  for (const Parameter& parameter : parameters) {
    const Rule* rule = finder.first(parameter.name);
    if (policy == Policy::Rules && rule == nullptr) tree.unmatched.push_back(parameter.name);
    const Layout stored = parameter.layout.value_or(Layout{});
    const auto [found, is_new] =
        numbers.emplace(std::tuple(parameter.type.dtype, parameter.type.shape, rule, parameter.sharding,
                                   stored.sharding, stored.map.get(), parameter.padded),
                        numbers.size());
    if (is_new) tree.placements.push_back(new_placement(parameter, mesh, policy, rules, rule));
    ++tree.placements[found->second].uses;
    tree.placement_of.push_back(found->second);
  }
  add_up(tree);
  review_rules(rules, tree);
  return tree;
}

}  // namespace meshard
