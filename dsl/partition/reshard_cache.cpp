#include "dsl/partition/reshard_cache.hpp"

#include <algorithm>
#include <map>

#include "dsl/ir/indexing_map.hpp"
#include "dsl/partition/halo.hpp"
#include "dsl/partition/reason.hpp"
#include "dsl/partition/route.hpp"
#include "dsl/support/sorting.hpp"

namespace meshard {
namespace {

// Only the latest halos of an array are drawn on again, since each one drawn on stays in memory.
constexpr std::ptrdiff_t kHalosKept = 8;

}  // namespace

ReshardCache::ReshardCache(const Partition& partition, Plan& plan)
    : partition_(partition), model_(partition.model), plan_(plan), bases_(partition.ops.values.size()) {
  const std::vector<PartitionOp>& ops = partition.ops.list;
  IdVector<ir::ValueId, Uses> uses(bases_.size());
  for (int i = 0; i < std::ssize(ops); ++i) {
    for (int operand = 0; operand < std::ssize(ops[i].operands); ++operand) {
      const LayoutId layout = partition.strategies[i]->operands[operand];
      for (const ViewPiece& piece : ops[i].operands[operand].pieces) {
        if (layout && !partition.ops.values[piece.base].constant)
          uses[piece.base].emplace_back(model_.requirement(piece.geometry, layout), Use{i, operand});
      }
    }
  }
  for (std::size_t i = 0; i < ops.size(); ++i) {
    const std::span<const ir::ValueId> results = ops[i].results();
    for (std::size_t r = 0; r < results.size(); ++r)
      route_base(results[r], partition.strategies[i]->results[r], uses[results[r]]);
  }
}

void ReshardCache::route_base(ir::ValueId base, LayoutId made_layout, Uses& uses) {
  const PartitionOps::Value& value = partition_.ops.values[base];
  const GeometryId whole = value.pieces[0].geometry;
  const RequirementId made = model_.requirement(whole, made_layout);
  std::vector<Copy>& copies = bases_[base].copies;
  copies.push_back({.requirement = made, .from = made});
  bases_[base].read_as_made = std::erase_if(uses, [&](const auto& use) { return use.first == made; }) > 0;
  if (uses.empty()) return;
  const Use earliest = uses.front().second;
  std::ranges::stable_sort(uses, {}, &Uses::value_type::first);
  std::vector<RequirementId> wanted(uses.size());
  std::ranges::transform(uses, wanted.begin(), &Uses::value_type::first);
  for (const Reshard& reshard :
       route(model_, made, wanted, model_.requirement(whole, value.layout)).reshards) {
    const auto use = std::ranges::lower_bound(wanted, reshard.to);
    const bool asked_for = use != wanted.end() && *use == reshard.to;
    copies.push_back({reshard.to, reshard.from, reshard.cost.in_place,
                      asked_for ? uses[use - wanted.begin()].second : earliest});
  }
  std::ranges::sort(copies, {}, &Copy::requirement);
}

ReshardCache::Copy& ReshardCache::copy(CopyKey key) {
  return *std::ranges::lower_bound(bases_[key.base].copies, key.requirement, {}, &Copy::requirement);
}

ArrayId ReshardCache::add_array(ir::ValueId value, LayoutId layout) {
  const ArrayId id = layouts_.add(layout);
  return plan_.arrays.add({partition_.module.type(value), model_[layout], value, id});
}

void ReshardCache::add_step(Step step) {
  sort_distinct(step.reads);
  plan_.steps.push_back(std::move(step));
}

ArrayId ReshardCache::add_step(Step step, ir::ValueId value, LayoutId layout) {
  const ArrayId array = add_array(value, layout);
  if (const auto* alias = std::get_if<step::Alias>(&step.action))
    plan_.arrays[array].storage = plan_.arrays[alias->source].storage;
  step.results = {array};
  add_step(std::move(step));
  return array;
}

ArrayId ReshardCache::add_alias(ArrayId source, ir::ValueId value, LayoutId layout,
                                const ir::Location& location) {
  return add_step({.action = step::Alias{source}, .reads = {source}, .location = location}, value, layout);
}

ArrayId ReshardCache::add_transfer(step::Transfer transfer, ir::ValueId value, LayoutId layout,
                                   const ir::Location& location) {
  const ArrayId source = transfer.source;
  const Type* type = partition_.module.values[value].type;
  transfer.phases = phases_.get({type, layouts_[source], layout}, [&] {
    return name_transfer(*type, model_[layouts_[source]], model_[layout]);
  });
  if (transfer.phases.empty()) return add_alias(source, value, layout, location);
  return add_step({.action = std::move(transfer), .reads = {source}, .location = location}, value, layout);
}

void ReshardCache::set_made(ir::ValueId base, ArrayId array) {
  bases_[base].made = array;
  Copy& first = *std::ranges::find_if(bases_[base].copies,
                                      [](const Copy& copy) { return copy.from == copy.requirement; });
  first.sources = {array};
  first.exact = array;
  first.fetched = true;
}

void ReshardCache::shrink(ir::ValueId base) {
  const std::vector<Copy>& copies = bases_[base].copies;
  if (bases_[base].read_as_made || copies.size() == 1) return;
  const RequirementId made =
      std::ranges::find_if(copies, [](const Copy& copy) { return copy.from == copy.requirement; })->from;
  std::vector<CopyKey> direct;
  double elements = 0;
  for (const Copy& other : copies) {
    if (other.from != made || other.requirement == made) continue;
    if (other.in_place) return;
    direct.push_back({base, other.requirement});
    elements += model_[other.requirement].elements;
  }
  if (elements < model_[made].elements) fetch(direct);
}

void ReshardCache::forget(ir::ValueId base) {
  for (Copy& each : bases_[base].copies) {
    each.halos.clear();
    if (each.from != each.requirement) each = {each.requirement, each.from, each.in_place, each.first_use};
  }
}

ArrayId ReshardCache::transfer(ArrayId source, CopyKey key, LayoutId layout) {
  const ir::Module& module = partition_.module;
  const Use use = copy(key).first_use;
  const PartitionOp& user = partition_.ops.list[use.op];
  const Layout& from = model_[layouts_[source]];
  // Reducing belongs to the line that left the values partial, unless the program declared them so.
  const bool reduces = from.mode() != Mode::Replica && from.is_spec() && !module.values[key.base].annotation;
  ir::Location location =
      user.operation != nullptr ? user.operation->location : module.values[user.value].location;
  if (user.kind == PartitionOp::Kind::Output) location = module.outputs[user.index].location;
  // In a module, a `return` has no Python line worth naming.
  const bool returns =
      module.compiled && (user.kind == PartitionOp::Kind::Output || user.kind == PartitionOp::Kind::Yield);
  if (returns && module.values[user.value].op) location = module.values[user.value].location;
  if (reduces) location = module.values[key.base].location;
  const bool places = user.kind == PartitionOp::Kind::Place || user.kind == PartitionOp::Kind::Share;
  return add_transfer({.source = source,
                       .reason = transfer_reason(partition_, use, key.base, from, key.requirement),
                       .placed = places ? user.value : ir::ValueId()},
                      key.base, layout, location);
}

void ReshardCache::fetch(std::span<const CopyKey> keys) {
  std::map<CopyKey, std::vector<RequirementId>> halos;  // by the copy that they come from
  for (const CopyKey& key : keys) {
    const Copy& wanted = copy(key);
    if (!wanted.fetched && !wanted.in_place && !model_[key.requirement].plain())
      halos[{key.base, wanted.from}].push_back(key.requirement);
  }
  for (const auto& [from, wanted] : halos) fetch_halos(from, wanted);
  for (const CopyKey& key : keys) fetch_one(key);
}

void ReshardCache::fetch_one(CopyKey key) {
  Copy& wanted = copy(key);
  if (wanted.fetched) return;
  const CopyKey from{key.base, wanted.from};
  if (wanted.in_place) {
    fetch_one(from);
    wanted.sources = sources(from);
  } else if (model_[key.requirement].plain()) {
    wanted.exact = transfer(exactly(from), key, model_[key.requirement].layout);
    wanted.sources = {wanted.exact};
  } else {
    fetch_halos(from, {key.requirement});
  }
  wanted.fetched = true;
}

void ReshardCache::fetch_halos(CopyKey from, const std::vector<RequirementId>& wanted) {
  const ArrayId source = exactly(from);
  std::vector<ArrayId>& earlier = copy(from).halos;
  std::vector<ArrayId> held(earlier.end() - std::min(std::ssize(earlier), kHalosKept), earlier.end());
  if (plan_.arrays[source].layout.mode() == Mode::Replica) held.insert(held.begin(), source);
  std::vector<LayoutId> held_layouts(held.size());
  std::ranges::transform(held, held_layouts.begin(), [&](ArrayId array) { return layouts_[array]; });
  const KnownHalo& lacking = halo(wanted, held_layouts);
  std::vector<ArrayId> found;
  for (std::size_t i = 0; i < held.size(); ++i) {
    if (lacking.drawn[i]) found.push_back(held[i]);
  }
  if (model_[lacking.layout].map->size() > 0) {
    found.push_back(transfer(source, {from.base, wanted.front()}, lacking.layout));
    earlier.push_back(found.back());
  }
  for (const RequirementId requirement : wanted) {
    Copy& met = copy({from.base, requirement});
    met.sources = found;
    met.fetched = true;
  }
}

const ReshardCache::KnownHalo& ReshardCache::halo(const std::vector<RequirementId>& wanted,
                                                  const std::vector<LayoutId>& held) {
  return halos_.get({wanted, held}, [&] {
    Halo found = find_halo(model_, wanted, held);
    return KnownHalo{model_.intern(found.layout), std::move(found.drawn)};
  });
}

ArrayId ReshardCache::exactly(CopyKey key) {
  fetch_one(key);
  Copy& wanted = copy(key);
  if (wanted.exact) return wanted.exact;
  const LayoutRequirement& requirement = model_[key.requirement];
  if (model_[wanted.from].plain()) {
    wanted.exact = transfer(exactly({key.base, wanted.from}), key, requirement.layout);
  } else {
    wanted.exact = add_step(
        copy_step(requirement.type, model_[requirement.layout], whole_view(requirement.type, wanted.sources),
                  partition_.module.values[key.base].location),
        key.base, requirement.layout);
  }
  wanted.sources = {wanted.exact};
  return wanted.exact;
}

void note_reads(const View& view, Step& step) {
  for (const IndexingMap& map : view.maps)
    step.reads.insert(step.reads.end(), map.sources.begin(), map.sources.end());
}

Step copy_step(const Type& type, const Layout& layout, View view, const ir::Location& location) {
  Step step{.location = location};
  note_reads(view, step);
  step.action = step::Map{.work = {type.shape, layout},
                          .operands = {std::move(view)},
                          .expression = {{.dtype = type.dtype, .arguments = {0}}}};
  return step;
}

View whole_view(const Type& type, std::vector<ArrayId> sources) {
  View view{type.dtype, {identity_map(type.shape)}};
  view.maps[0].sources = std::move(sources);
  return view;
}

}  // namespace meshard
