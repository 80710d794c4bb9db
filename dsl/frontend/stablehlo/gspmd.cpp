#include "dsl/frontend/stablehlo/gspmd.hpp"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include <fmt/core.h>

#include "dsl/frontend/stablehlo/literals.hpp"
#include "dsl/ir/verifier.hpp"
#include "dsl/ops/control_flow.hpp"
#include "dsl/ops/placement.hpp"
#include "dsl/sharding/notation/paste.hpp"
#include "dsl/sharding/notation/reading.hpp"

namespace meshard::stablehlo {
namespace {

// Exists only until its region has been read.
class ManualBoundary final : public ir::Op {
 public:
  enum class Role : std::uint8_t {
    FullToShard,
    Sharding,  // of a value that is manual along some axes
    ShardToFull,
  };

  ManualBoundary(Role role, std::vector<std::string> manual_axes)
      : Op(ir::OpKind::Composite), role(role), manual_axes(std::move(manual_axes)) {}

  const Role role;
  const std::vector<std::string> manual_axes;  // empty for ShardToFull

  [[nodiscard]] std::string_view name() const override { return "stablehlo.custom_call"; }
  void verify(const ir::Signature& types) const override { ir::expect_counts(types, 1, 1); }
  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& /*types*/) const override {
    return std::nullopt;
  }
};

std::vector<std::string> manual_axes_of(HloSharding hlo, const Mesh& mesh) {
  Axes axes = other_axes(mesh, {});
  if (hlo.kind == HloSharding::Kind::Tiled) {
    // With every subgroup as one more dimension, the manual axes are those of its own.
    std::size_t manual = 0;
    for (const HloSharding::Subgroup& subgroup : std::exchange(hlo.subgroups, {})) {
      if (subgroup.role == HloSharding::Role::Manual) manual = hlo.tiles.size();
      hlo.tiles.push_back(subgroup.size);
    }
    const std::optional<Sharding> sharding = hlo_as_sharding(hlo, mesh, static_cast<int>(hlo.tiles.size()));
    const auto is_whole = [&](const Axis& axis) { return axis == whole_axis(mesh, axis.index); };
    if (!sharding || !std::ranges::all_of(sharding->dims[manual], is_whole)) {
      bad_input(fmt::format("its manual devices lie along no axes of the mesh {}", mesh_text(mesh)),
                "lower with Shardy, which names the axes");
    }
    axes = sharding->dims[manual];
  }
  std::vector<std::string> names;
  for (const Axis& axis : axes) names.push_back(mesh.axes[axis.index].name);
  return names;
}

// "unspecified_dims=[0,2]"
std::uint64_t unspecified_dims(const std::string& config, int rank) {
  if (config.empty()) return 0;
  constexpr std::string_view kKey = "unspecified_dims=";
  if (!config.starts_with(kKey)) bad_input(fmt::format("unexpected backend_config {}", excerpt(config)));
  std::uint64_t dims = 0;
  for (const std::int64_t dim : read_integers(std::string_view(config).substr(kKey.size()))) {
    if (dim < 0 || dim >= rank) bad_input(fmt::format("{} exceeds the rank, {}", config, rank));
    dims |= std::uint64_t{1} << dim;
  }
  return dims;
}

class ManualRaiser {
 public:
  ManualRaiser(ir::Module& module, ir::Region& region) : module_(module), region_(region) {}

  void raise_all() {
    count_uses(region_);
    for (const ir::OpId id : region_.ops) {
      if (boundary(id) != nullptr) exits_[module_.operations[id].operands[0]] = id;
    }
    own_.insert(region_.ops.begin(), region_.ops.end());

    for (ir::OpId& id : region_.ops) {
      if (dynamic_cast<const ops::Call*>(module_.operations[id].op) != nullptr) id = raised(id);
    }
    std::erase_if(region_.ops, [&](ir::OpId id) { return absorbed_.contains(id); });
    for (const ir::OpId id : region_.ops) {
      const ManualBoundary* const left = boundary(id);
      if (left == nullptr) continue;
      ir::Operation& operation = module_.operations[id];
      if (left->role != ManualBoundary::Role::Sharding) {
        ir::rethrow_at(Error(Status::BadInput, "it enters or leaves manual mode, but not around one call",
                             "lower with Shardy, which has sdy.manual_computation for this"),
                       left->name(), module_, operation.location);
      }
      operation.op = module_.context->op<ops::Placement>(ops::Placement::Role::ShardingConstraint);
    }
  }

 private:
  void count_uses(const ir::Region& region) {
    for (const ir::ValueId result : region.results) ++uses_[result];
    for (const ir::OpId id : region.ops) {
      for (const ir::ValueId operand : module_.operations[id].operands) ++uses_[operand];
      for (const ir::Region& inner : module_.operations[id].regions) count_uses(inner);
    }
  }

  [[nodiscard]] const ManualBoundary* boundary(ir::OpId id) const {
    return id ? dynamic_cast<const ManualBoundary*>(module_.operations[id].op) : nullptr;
  }

  [[nodiscard]] bool is_boundary(ir::OpId id, ManualBoundary::Role role) const {
    return own_.contains(id) && boundary(id) != nullptr && boundary(id)->role == role;
  }

  // The value's only user, if that is such an op.
  ir::OpId exit_of(ir::ValueId value, ManualBoundary::Role role) {
    const auto exit = exits_.find(value);
    return exit != exits_.end() && uses_[value] == 1 && is_boundary(exit->second, role) ? exit->second
                                                                                        : ir::OpId();
  }

  // The call itself unless all its operands and results cross the boundary.
  ir::OpId raised(ir::OpId call) {
    using enum ManualBoundary::Role;
    ir::Operation manual{.location = module_.operations[call].location};
    const ir::Region body{module_.operations[call].operands, {call}, module_.operations[call].results};
    std::vector<ir::AnnotationPtr> in_shardings;
    std::vector<ir::AnnotationPtr> out_shardings;
    std::vector<ir::OpId> boundaries;
    for (const ir::ValueId argument : body.arguments) {
      const ir::OpId entry = module_.values[argument].op;
      if (!is_boundary(entry, FullToShard) || uses_[argument] != 1) return call;
      manual.operands.push_back(module_.operations[entry].operands[0]);
      in_shardings.push_back(module_.values[manual.operands.back()].annotation);
      boundaries.push_back(entry);
    }
    for (const ir::ValueId result : body.results) {
      const ir::OpId constraint = exit_of(result, Sharding);
      const ir::OpId exit =
          constraint ? exit_of(module_.operations[constraint].results[0], ShardToFull) : ir::OpId();
      if (!exit) return call;
      manual.results.push_back(module_.operations[exit].results[0]);
      out_shardings.push_back(module_.values[manual.results.back()].annotation);
      boundaries.insert(boundaries.end(), {constraint, exit});
    }
    const auto is_spec = [](const ir::AnnotationPtr& given) {
      return given != nullptr && given->layout.is_spec();
    };
    if (boundaries.empty() || !std::ranges::all_of(in_shardings, is_spec) ||
        !std::ranges::all_of(out_shardings, is_spec))
      return call;

    manual.op = module_.context->keep(std::make_unique<ops::ManualComputation>(
        std::move(in_shardings), std::move(out_shardings), boundary(boundaries[0])->manual_axes));
    manual.regions.push_back(body);
    const ir::OpId id = module_.operations.add(std::move(manual));
    for (const ir::ValueId argument : body.arguments) {
      module_.values[argument].op = {};
      module_.values[argument].annotation = nullptr;
    }
    for (const ir::ValueId result : module_.operations[id].results) {
      module_.values[result].op = id;
      module_.values[result].annotation = nullptr;
    }
    absorbed_.insert(boundaries.begin(), boundaries.end());
    return id;
  }

  ir::Module& module_;
  ir::Region& region_;
  std::unordered_map<ir::ValueId, int> uses_;
  std::unordered_map<ir::ValueId, ir::OpId> exits_;  // a boundary op that reads the value
  std::unordered_set<ir::OpId> own_, absorbed_;
};

}  // namespace

MeshPtr recover_mesh(std::string_view document, std::int64_t partitions) {
  constexpr std::string_view kKey = "mhlo.sharding";
  std::unordered_set<std::string_view> seen;
  std::vector<HloSharding> shardings;
  for (std::size_t at = document.find(kKey); at != std::string_view::npos; at = document.find(kKey, at + 1)) {
    const std::size_t open = document.find_first_not_of(" =", at + kKey.size());
    if (open == std::string_view::npos || document[open] != '"') continue;
    const std::string_view literal = document.substr(open, document.find('"', open + 1) + 1 - open);
    if (!seen.insert(literal).second) continue;
    try {
      for (const std::string& text : split_shardings(read_word(literal))) {
        HloSharding hlo = read_hlo_sharding(text);
        if (hlo.kind == HloSharding::Kind::Tiled) shardings.push_back(std::move(hlo));
      }
    } catch (Error& error) {
      error.span = span_of(document, literal);
      throw;
    }
  }
  if (seen.empty()) return make_mesh({.name = "mesh"});
  Mesh mesh = shardings.empty() ? unnamed_mesh({partitions}) : *infer_mesh(shardings);
  mesh.name = "mesh";
  return make_mesh(std::move(mesh));
}

AnnotatedOp read_gspmd_call(Attributes& attributes, const ir::Signature& types, Shardings& shardings,
                            ir::Context& context) {
  using enum ManualBoundary::Role;
  const std::string target = attributes.word({"call_target_name"});
  const bool enters = target == "SPMDFullToShardShape";
  const bool leaves = target == "SPMDShardToFullShape";
  if (target != "Sharding" && !enters && !leaves) return {};
  ir::expect_counts(types, 1, 1);
  attributes.ignore({"api_version", "has_side_effect"});
  if (attributes.take({"called_computations"}).value_or("[]") != "[]") bad_input("it must call no function");
  const HloSharding hlo = read_hlo_sharding(read_word(attributes.require({"mhlo.sharding"})));
  const ir::AnnotationPtr annotation = shardings.gspmd(
      hlo, types.result(), unspecified_dims(attributes.word({"backend_config"}), types.result().rank()));

  const bool manual = hlo.has(HloSharding::Role::Manual);
  if (enters && !manual) bad_input("the sharding of SPMDFullToShardShape must be manual");
  if (leaves)
    return {context.keep(std::make_unique<ManualBoundary>(ShardToFull, std::vector<std::string>())),
            {annotation}};
  if (manual) {
    return {context.keep(std::make_unique<ManualBoundary>(enters ? FullToShard : Sharding,
                                                          manual_axes_of(hlo, *shardings.main_mesh()))),
            {annotation}};
  }
  if (annotation == nullptr) return {context.op<ops::PropagationEdge>(ops::PropagationEdge::Role::DataFlow)};
  return {context.op<ops::Placement>(ops::Placement::Role::ShardingConstraint), {annotation}};
}

bool is_manual_boundary(const ir::Op& op) { return dynamic_cast<const ManualBoundary*>(&op) != nullptr; }

void raise_manual_computations(ir::Module& module, ir::Region& region) {
  ManualRaiser(module, region).raise_all();
}

}  // namespace meshard::stablehlo
