#include "dsl/advice/edit.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "dsl/ops/placement.hpp"
#include "dsl/ops/shape.hpp"
#include "dsl/transforms/rewriting.hpp"

namespace meshard {
namespace {

using Targets = std::map<ir::ValueId, const EditSite::Target*>;

void remove_from(ir::Module& module, ir::Region& region, Substitution& removed,
                 const std::function<bool(const ir::Operation&)>& is_removed) {
  std::erase_if(region.ops, [&](ir::OpId id) {
    ir::Operation& operation = module.operations[id];
    removed.apply(operation.operands);
    for (ir::Region& inner : operation.regions) remove_from(module, inner, removed, is_removed);
    if (!is_removed(operation)) return false;
    if (!operation.results.empty()) removed.set(operation.results[0], operation.operands[0]);
    return true;
  });
  removed.apply(region.results);
}

class ConstraintInserter {
 public:
  ConstraintInserter(ir::Module& module, const Targets& targets, const EditSite& site, Layout layout)
      : module_(module), targets_(targets), location_(site.location), layout_(std::move(layout)) {}

  void insert(ir::Region& region) {
    ir::Builder builder(module_);
    builder.location = location_;
    builder.mesh = layout_.mesh;
    constrain(builder, region.arguments);
    for (const ir::OpId id : region.ops) {
      redirect(module_.operations[id].operands, id);
      rewrite_regions(module_, id, [&](ir::Region& inner) { insert(inner); });
      builder.ops.push_back(id);
      constrain(builder, ir::Values(module_.operations[id].results));
    }
    redirect(region.results, {});
    region.ops = std::move(builder.ops);
  }

 private:
  void constrain(ir::Builder& builder, const ir::Values& values) {
    for (const ir::ValueId value : values) {
      if (!targets_.contains(value)) continue;
      const ir::ValueId made =
          builder.add(builder.op<ops::Placement>(ops::Placement::Role::ShardingConstraint), {value},
                      Type(module_.type(value)));
      module_.values[made].annotation =
          std::make_shared<const ir::Annotation>(ir::Annotation{.layout = layout_});
      constrained_[value] = made;
    }
  }

  void redirect(ir::Values& values, ir::OpId reader) const {
    for (ir::ValueId& value : values) {
      const auto found = constrained_.find(value);
      if (found == constrained_.end()) continue;
      const std::vector<ir::OpId>& readers = targets_.at(value)->readers;
      if (readers.empty() || std::ranges::count(readers, reader) > 0) value = found->second;
    }
  }

  ir::Module& module_;
  const Targets& targets_;
  ir::Location location_;
  Layout layout_;
  std::map<ir::ValueId, ir::ValueId> constrained_;
};

// The slice, concatenation or pad of the last dimension, done to each of its `shards` parts.
const ir::Op* within_shards(ir::Builder& builder, const ir::Op& op, std::int64_t shards) {
  if (const auto* slice = dynamic_cast<const ops::Slice*>(&op)) {
    Box box = slice->box;
    box.push_back({box.back().start / shards, box.back().stop / shards, 1});
    box[box.size() - 2] = {0, shards, 1};
    return builder.op<ops::Slice>(std::move(box));
  }
  if (const auto* concatenate = dynamic_cast<const ops::Concatenate*>(&op))
    return builder.op<ops::Concatenate>(concatenate->dim + 1);
  const auto& pad = static_cast<const ops::Pad&>(op);
  Shape low = pad.low;
  Shape high = pad.high;
  for (Shape* widths : {&low, &high}) widths->push_back(std::exchange(widths->back(), 0) / shards);
  return builder.op<ops::Pad>(std::move(low), std::move(high));
}

void split_within_shards(ir::Module& module, ir::Region& region, const Targets& targets,
                         std::int64_t shards) {
  const auto by_shard = [&](Type type) {
    type.shape.push_back(std::exchange(type.shape.back(), shards) / shards);
    return type;
  };
  ir::Builder builder(module);
  for (const ir::OpId id : region.ops) {
    rewrite_regions(module, id,
                    [&](ir::Region& inner) { split_within_shards(module, inner, targets, shards); });
    if (const ir::Values& results = module.operations[id].results;
        !results.empty() && targets.contains(results[0])) {
      ir::Operation old = module.operations[id];
      builder.location = old.location;
      builder.mesh = module.values[old.results[0]].mesh;
      for (ir::ValueId& operand : old.operands) {
        if (module.type(operand).rank() > 0)
          operand = ops::reshape(builder, operand, by_shard(module.type(operand)).shape);
      }
      const ir::ValueId made = builder.add(within_shards(builder, *old.op, shards), old.operands,
                                           by_shard(module.type(old.results[0])));
      module.operations[id].op = builder.op<ops::Reshape>();
      module.operations[id].operands = {made};
    }
    builder.ops.push_back(id);
  }
  region.ops = std::move(builder.ops);
}

}  // namespace

void remove_identities(ir::Module& module, const std::function<bool(const ir::Operation&)>& is_removed) {
  Substitution removed;
  remove_from(module, module.main, removed, is_removed);
}

void apply_edit(ir::Module& module, const EditSite& site, const std::optional<Sharding>& sharding) {
  Targets targets;
  for (const EditSite::Target& target : site.targets) targets[target.value] = &target;
  if (!sharding) {
    remove_identities(module, [&](const ir::Operation& operation) {
      return !operation.results.empty() && targets.contains(operation.results[0]);
    });
    for (const EditSite::Target& target : site.targets) module.values[target.value].annotation = nullptr;
    return;
  }
  if (site.kind == EditSite::Kind::Split) {
    split_within_shards(module, module.main, targets, tile_count(sharding->dims.back()));
    return;
  }
  const Layout layout{site.layout.mesh, *sharding};
  if (site.kind == EditSite::Kind::Result) {
    ConstraintInserter(module, targets, site, layout).insert(module.main);
    return;
  }
  const auto annotation = std::make_shared<const ir::Annotation>(ir::Annotation{.layout = layout});
  for (const EditSite::Target& target : site.targets) module.values[target.value].annotation = annotation;
  for (const int output : site.outputs) module.outputs[output].annotation = annotation;
}

}  // namespace meshard
