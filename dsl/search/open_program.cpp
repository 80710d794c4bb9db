#include "dsl/search/open_program.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "dsl/advice/edit.hpp"
#include "dsl/ops/control_flow.hpp"
#include "dsl/ops/placement.hpp"
#include "dsl/partition/planner.hpp"
#include "dsl/report/names.hpp"
#include "dsl/support/sorting.hpp"

namespace meshard::search {
namespace {

using PlacementRole = ops::Placement::Role;

MeshPtr single_device() { return make_mesh({.name = "mesh", .axes = {{"x", 1}}}); }

std::vector<const ops::ManualComputation*> manual_computations(const ir::Module& module) {
  std::vector<const ops::ManualComputation*> found;
  for (const ir::Operation& operation : module.operations) {
    if (operation.regions.empty()) continue;
    if (const auto* manual = dynamic_cast<const ops::ManualComputation*>(operation.op))
      found.push_back(manual);
  }
  return found;
}

void drop_shardings(ir::Module& module) {
  remove_identities(module, [](const ir::Operation& operation) {
    if (ops::has_role(*operation.op, PlacementRole::ChangeMode)) {
      Error error(Status::BadInput,
                  "a change of mode gives its operand's shards a meaning, so they cannot be chosen",
                  "leave out --fresh, or write the reduction as a sum");
      error.span = operation.location.span;
      throw Error(error);
    }
    return ops::has_role(*operation.op, PlacementRole::Reshard) ||
           (operation.results.empty() && dynamic_cast<const ops::ShardingGroup*>(operation.op) != nullptr);
  });
  for (ir::Value& value : module.values) value.annotation = nullptr;
  for (ir::Output& output : module.outputs) output.annotation = nullptr;
  move_to_mesh(module, single_device());
}

// Its constraints stay, as ops.
Plan plan_on_one_device(ir::Module module) {
  const MeshPtr mesh = single_device();
  move_to_mesh(module, mesh);
  std::map<int, std::shared_ptr<const Layout>> by_rank;
  const auto whole = [&](int rank) {
    std::shared_ptr<const Layout>& layout = by_rank[rank];
    return layout ? layout : layout = std::make_shared<const Layout>(replicated(mesh, rank));
  };
  for (ir::Value& value : module.values) {
    value.annotation = nullptr;
    value.layout = whole(value.type->rank());
  }
  for (std::size_t i = 0; i < module.outputs.size(); ++i) {
    module.outputs[i].annotation = nullptr;
    module.outputs[i].layout = module.values[module.main.results[i]].layout;
  }
  return make_plan(std::move(module));
}

void keep_shardings(OpenProgram& program) {
  for (const ops::ManualComputation* manual : manual_computations(program.source))
    std::ranges::copy(manual->axes_on(*program.mesh), std::back_inserter(program.manual_axes));
  sort_distinct(program.manual_axes);
  const auto note_manual_values = [&](std::string_view pass, const ir::Module& module) {
    program.manual.resize(module.values.size(), pass == "flatten-manual");
  };
  program.lowered = make_plan(program.source, {.after_pass = note_manual_values}).module;
  program.unsharded = plan_on_one_device(*program.lowered);
}

std::ptrdiff_t shared_path_end(const std::string& a, const std::string& b) {
  std::vector<std::string> first = path_components(a);
  std::vector<std::string> second = path_components(b);
  std::ranges::reverse(first);
  std::ranges::reverse(second);
  return std::ranges::mismatch(first, second).in1 - first.begin();
}

// XLA pairs them by type, in order. Where a type has more on one side, the names tell.
std::vector<int> pair_donations(const ir::Module& module) {
  std::map<const Type*, std::pair<std::vector<int>, std::vector<int>>> by_type;
  for (int i = 0; i < std::ssize(module.inputs); ++i) {
    if (module.inputs[i].donated) by_type[module.values[module.main.arguments[i]].type].first.push_back(i);
  }
  for (int i = 0; i < std::ssize(module.outputs); ++i)
    by_type[module.values[module.main.results[i]].type].second.push_back(i);
  std::vector<int> carried(module.outputs.size(), -1);
  for (auto& [type, sides] : by_type) {
    auto& [inputs, outputs] = sides;
    const bool in_order = inputs.size() == outputs.size();
    for (const int input : inputs) {
      if (outputs.empty()) break;
      const auto likeness = [&](int output) {
        return shared_path_end(module.inputs[input].name, module.outputs[output].name);
      };
      const auto output = in_order ? outputs.begin() : std::ranges::max_element(outputs, {}, likeness);
      carried[*output] = input;
      outputs.erase(output);
    }
  }
  return carried;
}

// A new weight depends on the old one and on both of Adam's moments, and a new moment only on the old one. So
// the results with the fewest candidates choose first.
std::vector<int> pair_updates(const ir::Module& module) {
  IdVector<ir::ValueId, std::vector<int>> updated(module.values.size());
  for (int i = 0; i < std::ssize(module.inputs); ++i) updated[module.main.arguments[i]] = {i};
  for (const ir::OpId id : module.main.ops) {
    const ir::Operation& operation = module.operations[id];
    const ir::OpKind kind = operation.op->kind();
    if ((kind != ir::OpKind::Elementwise && kind != ir::OpKind::Placement) || operation.results.size() != 1)
      continue;
    std::vector<int>& inputs = updated[operation.results[0]];
    for (const ir::ValueId operand : operation.operands)
      std::ranges::copy(updated[operand], std::back_inserter(inputs));
    sort_distinct(inputs);
  }
  std::vector<int> order = ir::all_dims(static_cast<int>(module.outputs.size()));
  std::ranges::stable_sort(order, {},
                           [&](int output) { return updated[module.main.results[output]].size(); });
  std::vector<int> carried(module.outputs.size(), -1);
  std::vector<bool> taken(module.inputs.size());
  for (const int output : order) {
    const ir::ValueId result = module.main.results[output];
    for (const int input : updated[result]) {
      if (taken[input] || module.values[module.main.arguments[input]].type != module.values[result].type)
        continue;
      taken[input] = true;
      carried[output] = input;
      break;
    }
  }
  return carried;
}

}  // namespace

MeshPtr annotated_mesh(const ir::Module& module) {
  MeshPtr largest;
  const auto note = [&](const ir::AnnotationPtr& annotation) {
    if (!annotation || annotation->layout.mesh->axes.empty()) return;
    if (!largest || annotation->layout.mesh->size() > largest->size()) largest = annotation->layout.mesh;
  };
  for (const ir::Value& value : module.values) note(value.annotation);
  for (const ir::Output& output : module.outputs) note(output.annotation);
  for (const ir::Function& function : module.functions)
    std::ranges::for_each(function.result_annotations, note);
  for (const ops::ManualComputation* manual : manual_computations(module)) {
    std::ranges::for_each(manual->in_shardings, note);
    std::ranges::for_each(manual->out_shardings, note);
  }
  return largest;
}

void remove_ignored_constraints(ir::Module& module) {
  remove_identities(module, [&](const ir::Operation& operation) {
    return ops::has_role(*operation.op, PlacementRole::ShardingConstraint) &&
           !module.values[operation.results[0]].annotation;
  });
}

void move_to_mesh(ir::Module& module, const MeshPtr& mesh) {
  module.meshes = {mesh};
  for (ir::Value& value : module.values) {
    value.mesh = mesh;
    value.layout = nullptr;
  }
  for (ir::Output& output : module.outputs) output.layout = nullptr;
}

OpenProgram open_program(ir::Module module, bool fresh) {
  const MeshPtr own = annotated_mesh(module);
  OpenProgram program{.mesh = fresh ? nullptr : own};
  program.dissolves_manual = !program.mesh && !manual_computations(module).empty();
  program.source =
      program.dissolves_manual ? ir::Module(*make_plan(std::move(module)).module) : std::move(module);
  if (program.mesh) {
    keep_shardings(program);
  } else {
    drop_shardings(program.source);
    ir::Module bare = program.source;
    remove_ignored_constraints(bare);
    program.ignores_constraints =
        own && !program.dissolves_manual &&
        std::ranges::any_of(program.source.operations, [](const ir::Operation& operation) {
          return ops::has_role(*operation.op, PlacementRole::ShardingConstraint);
        });
    program.unsharded = make_plan(std::move(bare));
    program.lowered = program.unsharded.module;
  }
  program.manual.resize(program.unsharded.module->values.size());
  return program;
}

std::vector<int> carried_inputs(const ir::Module& module) {
  return std::ranges::any_of(module.inputs, &ir::Input::donated) ? pair_donations(module)
                                                                 : pair_updates(module);
}

}  // namespace meshard::search
