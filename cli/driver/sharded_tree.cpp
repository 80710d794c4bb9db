#include "cli/driver/sharded_tree.hpp"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "cli/system/output.hpp"
#include "dsl/sharding/notation/notation.hpp"
#include "dsl/support/wording.hpp"
#include "runtime/backends.hpp"

namespace meshard {
namespace {

Policy policy_of(const Arguments& arguments) {
  std::vector<std::string> given;
  Policy policy = Policy::Naive;
  for (const auto& [flag, meaning] :
       {std::pair("--naive", Policy::Naive), std::pair("--replicated", Policy::Replicated),
        std::pair("--rules", Policy::Rules), std::pair("--stored", Policy::Stored)}) {
    if (!arguments.has(flag)) continue;
    given.emplace_back(flag);
    policy = meaning;
  }
  if (given.size() > 1)
    bad_input(join(given, " and ") + " each choose the shardings", "give only one of them");
  return policy;
}

MeshPtr mesh_of(const Arguments& arguments, const ParameterTree& tree, Policy policy) {
  const bool names_mesh = arguments.has("--mesh") || arguments.has("--devices");
  if (policy == Policy::Stored && tree.other_mesh && !names_mesh) {
    bad_input(fmt::format("the tree's tensors are on different meshes, {} and {}", mesh_text(*tree.mesh),
                          mesh_text(*tree.other_mesh)),
              "choose one for all with --mesh, or give each mesh's tensors a file of their own");
  }
  if (policy == Policy::Stored && tree.mesh && !names_mesh) return tree.mesh;
  if (policy == Policy::Stored && names_mesh && !tree.parameters.empty() && tree.parameters[0].layout) {
    bad_input("--stored keeps the checkpoint's own mesh, " + mesh_text(*tree.mesh),
              "leave out --mesh and --devices");
  }
  const std::string text = arguments.text("--mesh", "batch=-1");
  const std::vector<int> devices =
      arguments.has("--devices") ? read_devices(arguments.text("--devices")) : std::vector<int>{};
  std::int64_t count = arguments.number("--device-count", 1, limits::kDevices).value_or(std::ssize(devices));
  if (count == 0) count = text.find('-') == std::string::npos ? 1 : devices_found();
  return read_mesh(text, devices, static_cast<int>(count));
}

std::string why_no_match(const NamePattern& first, const std::vector<Parameter>& parameters) {
  if (first.regex) return "matches no tensor";
  const std::string& pattern = first.text;
  const NamePattern within{"*" + pattern + "*"};
  const auto near = std::ranges::find_if(
      parameters, [&](const Parameter& parameter) { return matches(within, parameter.name); });
  if (near != parameters.end())
    return fmt::format("matches no tensor; a pattern must cover the whole name, such as {}",
                       in_quotes(near->name));
  if (pattern.starts_with(".*") || pattern.find_first_of("\\^$(|") != std::string::npos) {
    return "matches no tensor; patterns are the shell's, with * and ?, and not regular expressions";
  }
  return "matches no tensor";
}

void warn_of_unused(const Rules& rules, const PlacedTree& placed, const std::vector<Parameter>& parameters) {
  if (placed.unused.empty()) return;
  const RuleFinder finder(rules);
  std::set<const Rule*> matching;
  for (const Parameter& parameter : parameters) {
    for (const Rule* rule : finder.all(parameter.name)) matching.insert(rule);
  }
  // The search for a near match reads every name, so only the first rules get one.
  constexpr int kExplained = 20;
  int explained = 0;
  for (const Rule* rule : placed.unused) {
    std::string reason = "matches only tensors that earlier rules took";
    if (!matching.contains(rule))
      reason =
          ++explained <= kExplained ? why_no_match(rule->patterns.front(), parameters) : "matches no tensor";
    warn(fmt::format("{}: the rule for {} {}", rule->place, in_quotes(rule->patterns.front().text), reason));
  }
}

// Right for quantised blocks, but otherwise the sign of a wrong head size.
void note_short_unit(const PlacedTree& placed, const std::vector<Parameter>& parameters) {
  std::set<const Rule*> noted;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    for (const DimensionSplit& split : placed.of(i).cut.splits) {
      const std::int64_t rest = split.sections.back() % split.unit.value_or(1);
      if (rest == 0 || !noted.insert(placed.of(i).rule).second) continue;
      note(fmt::format("{}: the last unit of {} has only {} of {} elements", placed.of(i).rule->place,
                       in_quotes(parameters[i].name), rest, *split.unit));
    }
  }
}

void warn_of_rules(const Rules& rules, const PlacedTree& placed, const std::vector<Parameter>& parameters) {
  for (const std::string& axis : placed.absent_axes) {
    note(fmt::format("the rules' axis {} is not in the mesh, so nothing is split over it", in_quotes(axis)));
  }
  for (const std::string& axis : placed.unmapped_axes) {
    note(fmt::format("the logical axis {} is not under 'axes:', so it is not split", in_quotes(axis)));
  }
  warn_of_unused(rules, placed, parameters);
  note_short_unit(placed, parameters);
  constexpr std::ptrdiff_t kShown = 10;
  const std::ptrdiff_t count = std::ssize(placed.unmatched);
  for (std::ptrdiff_t i = 0; i < std::min(count, kShown); ++i) {
    warn(fmt::format("no rule matches {}, so it is replicated", in_quotes(placed.unmatched[i])));
  }
  if (count > kShown)
    warn(fmt::format("no rule matches {} either; 'meshard params' marks each",
                     counted(count - kShown, "other tensor")));
}

}  // namespace

std::vector<Option> sharding_options() {
  return {
      {.name = "--mesh",
       .value = "MESH",
       .help = "x=4,y=2 or a pasted mesh; by default one axis, batch, over the devices found"},
      {.name = "--devices", .value = "IDS", .help = "The device id at each mesh position: 3,1,0,2"},
      {.name = "--device-count", .value = "N", .help = "Take N for the number of devices found"},
      {.name = "--naive",
       .help = "Split the first dimension over the first axis if it divides (the default)"},
      {.name = "--replicated", .help = "Put every tensor whole on every device"},
      {.name = "--rules", .value = "FILE", .help = "Shard by the name patterns of a YAML file"},
      {.name = "--stored", .help = "Keep the shardings that SOURCE has"},
  };
}

Checkpoint open_source(const std::string& path) {
  Checkpoint checkpoint = open_checkpoint(path);
  for (const std::string& text : checkpoint.notes) note(text);
  return checkpoint;
}

ParameterTree tree_of(const Checkpoint& checkpoint) {
  ParameterTree tree{.mesh = checkpoint.mesh};
  tree.parameters.reserve(checkpoint.tensors.size());
  for (const StoredTensor& tensor : checkpoint.tensors)
    tree.parameters.push_back({tensor.name, tensor.type, "", tensor.layout, tensor.padded});
  return tree;
}

ShardedTree shard_tree(const Arguments& arguments, const ParameterTree& tree) {
  const Policy policy = policy_of(arguments);
  const bool has_shardings = std::ranges::any_of(
      tree.parameters, [](const Parameter& p) { return p.layout || !p.sharding.empty(); });
  if (policy == Policy::Stored && !has_shardings) {
    bad_input(in_quotes(arguments.text("SOURCE")) + " has no shardings for --stored to keep",
              "use --naive, --replicated or --rules");
  }
  if (has_shardings && policy == Policy::Naive && !arguments.has("--naive")) {
    note("the shardings are naive ones; --stored keeps those that the source has");
  }
  const MeshPtr mesh = mesh_of(arguments, tree, policy);
  ShardedTree sharded{
      std::make_unique<const Rules>(policy == Policy::Rules ? read_rules(read_yaml(arguments.text("--rules")))
                                                            : Rules{}),
      policy};
  sharded.placed = place_tree(tree.parameters, mesh, policy, *sharded.rules);
  warn_of_rules(*sharded.rules, sharded.placed, tree.parameters);
  return sharded;
}

}  // namespace meshard
