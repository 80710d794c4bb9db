// The builder's part in transformations: tracing into regions, and lowering what they leave.
#include <algorithm>

#include <fmt/core.h>

#include "dsl/frontend/shard/builder.hpp"
#include "dsl/ir/verifier.hpp"
#include "dsl/ops/placement.hpp"
#include "dsl/transforms/dce.hpp"
#include "dsl/transforms/jax/lower_primitives.hpp"
#include "dsl/transforms/jax/regions.hpp"
#include "dsl/transforms/jax/shard_map.hpp"

namespace meshard::language {
namespace {

// The inputs, and the values of the operations that run.
IdVector<ir::ValueId, bool> placed_values(const ir::Module& module) {
  IdVector<ir::ValueId, bool> placed(module.values.size());
  const auto mark = [&](const ir::Values& values) {
    for (const ir::ValueId value : values) placed[value] = true;
  };
  mark(module.main.arguments);
  ir::walk(module, module.main, [&](ir::OpId id) {
    mark(module.operations[id].results);
    for (const ir::Region& region : module.operations[id].regions) mark(region.arguments);
  });
  return placed;
}

// Each value's op goes at the end of the region that defines it.
void add_sharding_groups(ir::Module& module, ir::Region& region,
                         const std::unordered_multimap<ir::ValueId, std::int64_t>& groups) {
  ir::Builder builder(module);
  const auto add = [&](const ir::Values& values) {
    for (const ir::ValueId value : values) {
      builder.location = module.values[value].location;
      for (auto [group, end] = groups.equal_range(value); group != end; ++group)
        builder.add(builder.op<ops::ShardingGroup>(group->second), {value}, std::span<const Type* const>{});
    }
  };
  add(region.arguments);
  for (const ir::OpId id : region.ops) {
    rewrite_regions(module, id, [&](ir::Region& inner) { add_sharding_groups(module, inner, groups); });
    add(ir::Values(module.operations[id].results));
  }
  region.ops.insert(region.ops.end(), builder.ops.begin(), builder.ops.end());
}

}  // namespace

std::function<ir::ValueId()> Builder::watch(const Tensor& x) {
  if (enclosure == Enclosure::Hidden) {
    bad_input("an array inside vmap, or inside a custom derivative's rule, has no sharding of its own",
              "return the array from there, and look at the result");
  }
  return [id = watched_.emplace_back(std::make_shared<ir::ValueId>(id_of(x)))] { return *id; };
}

void Builder::shard_alike(const Tensor& x, const Tensor& y) {
  module.compiled = true;
  sharded_alike_.emplace_back(id_of(x), id_of(y));
}

ir::ValueId Builder::id_of(const Tensor& x) const {
  if (!is_closed_[x.id]) return x.id;
  bad_input(fmt::format("this {} has escaped from the function that made it on line {}", type_text(x.type()),
                        module.values[x.id].location.line),
            "a loop, a branch, vmap, checkpoint and shard_map give back only what their function returns");
}

ir::Values Builder::operand_ids(std::span<const Tensor> operands) {
  std::uint32_t axes = 0;
  for (const Tensor& x : operands) axes |= varying(x);
  ir::Values ids;
  ids.reserve(operands.size());
  for (const Tensor& x : operands) {
    const bool may_have_gradient = axes != 0 && jax::is_differentiable(x.dtype()) && !is_constant_[x.id];
    ids.push_back(id_of(may_have_gradient ? pvary(x, axes) : x));
  }
  return ids;
}

Tensor Builder::pvary(const Tensor& x, std::uint32_t axes) {
  if ((axes & ~varying(x)) == 0) return x;
  return tensor(emit([&](ir::Builder& inner) { return jax::pvary(inner, id_of(x), axes); }), x.weak);
}

ir::Builder Builder::start_emitting() {
  module.compiled = true;
  ir::Builder inner(module);
  inner.location = location;
  inner.mesh = manual.empty() ? mesh : manual.back().mesh;
  return inner;
}

void Builder::finish_emitting(const ir::Builder& inner) {
  check_size();
  spend(std::ssize(inner.ops));
  module.main.ops.insert(module.main.ops.end(), inner.ops.begin(), inner.ops.end());
  is_constant_.resize(module.values.size());
  is_closed_.resize(module.values.size());
}

Tensor Builder::argument(const Tensor& like, const Type& type) {
  return tensor(emit([&](ir::Builder& inner) { return jax::value_like(inner, like.id, type); }), like.weak);
}

std::vector<ir::OpId> Builder::record(Enclosure inside, const std::function<void()>& trace) {
  std::vector<ir::OpId> around = std::exchange(module.main.ops, {});
  const Enclosure outside = std::exchange(enclosure, std::max(enclosure, inside));
  module.compiled = true;
  trace();
  enclosure = outside;
  return std::exchange(module.main.ops, std::move(around));
}

void Builder::close_from(ir::ValueId first) {
  for (int id = first.index(); id < std::ssize(module.values); ++id) is_closed_[ir::ValueId(id)] = true;
  const ir::Values& inputs = module.main.arguments;
  for (auto input = std::ranges::lower_bound(inputs, first); input != inputs.end(); ++input)
    is_closed_[*input] = false;
}

void Builder::replace(ir::ValueId value, ir::ValueId by) {
  is_closed_[value] = true;
  replacements_[value] = by;
}

// As JAX does, it drops what nothing needs before Shardy sees it.
void Builder::lower(const ir::Values& named) {
  const std::size_t traced = module.values.size();
  Substitution lowered = jax::lower_primitives(module);
  for (const auto& [value, by] : replacements_) lowered.set(value, by);

  const std::size_t results = module.main.results.size();
  jax::append(module.main.results, named);
  for (const std::shared_ptr<ir::ValueId>& id : watched_) module.main.results.push_back(*id = lowered(*id));
  lowered.apply(module.main.results);
  eliminate_dead_code(module);
  module.main.results.resize(results);

  const IdVector<ir::ValueId, bool> placed = placed_values(module);
  final_ids_.resize(traced);
  for (const ir::ValueId id : module.values.ids()) {
    if (!placed[id]) module.values[id].name.clear();
    if (id.index() < std::ssize(final_ids_) && placed[lowered(id)]) final_ids_[id] = lowered(id);
  }

  std::unordered_multimap<ir::ValueId, std::int64_t> groups;
  for (std::int64_t group = 0; group < std::ssize(sharded_alike_); ++group) {
    const ir::ValueId x = final_ids_[sharded_alike_[group].first];
    const ir::ValueId y = final_ids_[sharded_alike_[group].second];
    if (x && y && module.type(x).shape == module.type(y).shape) groups.insert({{x, group}, {y, group}});
  }
  if (!groups.empty()) add_sharding_groups(module, module.main, groups);
  jax::add_call_edges(module);
  ir::verify(module);
}

ir::ValueId Builder::final_id(ir::ValueId traced) const {
  return module.compiled ? final_ids_[traced] : traced;
}

}  // namespace meshard::language
