#include "dsl/advice/edit_sites.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <utility>

#include "dsl/ir/name_stack.hpp"
#include "dsl/ops/elementwise.hpp"
#include "dsl/ops/placement.hpp"
#include "dsl/ops/shape.hpp"
#include "dsl/report/names.hpp"
#include "dsl/report/summary.hpp"
#include "dsl/support/sorting.hpp"

namespace meshard {
namespace {

using ir::OpId;
using ir::ValueId;

bool is_constraint(const ir::Operation& operation) {
  return ops::has_role(*operation.op, ops::Placement::Role::ShardingConstraint);
}

bool is_plain(const Layout* layout) {
  return layout != nullptr && layout->is_spec() && layout->mode() == Mode::Replica &&
         !layout->sharding.dims.empty();
}

std::string_view name_stack(const ir::Module& module, const ir::Location& location) {
  return location.source ? module.context->sources[location.source].name_stack : std::string_view();
}

// JAX writes others itself, for ops that are given their sharding.
bool is_written_constraint(const ir::Module& module, const ir::Operation& operation) {
  const std::string_view stack = name_stack(module, operation.location);
  return is_constraint(operation) && (stack.empty() || stack.ends_with("sharding_constraint"));
}

// An input's new value is the output at its place among those of its type and sharding, or else the one whose
// name ends most like its own.
std::vector<int> returned_as(const ir::Module& module, const std::vector<int>& inputs) {
  const auto alike = [&](ValueId a, const ir::AnnotationPtr& declared, ValueId b) {
    const ir::AnnotationPtr& other = module.values[b].annotation;
    return module.values[a].type == module.values[b].type && declared && other &&
           canonical(declared->layout.sharding) == canonical(other->layout.sharding);
  };
  std::set<int> found;
  std::map<const Type*, std::pair<std::vector<int>, std::vector<int>>> peers;  // inputs and outputs
  for (const int input : inputs) {
    const ValueId value = module.main.arguments[input];
    const auto [entry, is_new] = peers.try_emplace(module.values[value].type);
    auto& [ins, outs] = entry->second;
    for (int i = 0; is_new && i < std::ssize(module.inputs); ++i) {
      if (alike(module.main.arguments[i], module.values[module.main.arguments[i]].annotation, value))
        ins.push_back(i);
    }
    for (int i = 0; is_new && i < std::ssize(module.outputs); ++i) {
      if (alike(module.main.results[i], module.outputs[i].annotation, value)) outs.push_back(i);
    }
    const auto shared_end = [&](int output) {
      const std::string& a = module.inputs[input].name;
      const std::string& b = module.outputs[output].name;
      return std::ranges::mismatch(std::views::reverse(a), std::views::reverse(b)).in1 - a.rbegin();
    };
    if (outs.empty()) continue;
    if (module.imported && ins.size() == outs.size()) {
      found.insert(outs[std::ranges::find(ins, input) - ins.begin()]);
      continue;
    }
    const int output = *std::ranges::max_element(outs, {}, shared_end);
    const std::string& name = module.inputs[input].name;
    const std::vector<std::string> path = path_components(name);
    const auto last = static_cast<std::ptrdiff_t>(path.empty() ? 0 : name.size() - name.rfind(path.back()));
    if (shared_end(output) >= std::max<std::ptrdiff_t>(last, 1)) found.insert(output);
  }
  return {found.begin(), found.end()};
}

void add_input_sites(const ir::Module& module, const Plan& plan, std::vector<EditSite>& sites) {
  for (const ArgumentGroup& group : group_arguments(plan)) {
    if (!is_plain(&group.layout)) continue;
    EditSite& site = sites.emplace_back(
        EditSite{.kind = EditSite::Kind::Input,
                 .name = group.name,
                 .location = module.values[module.main.arguments[group.inputs[0]]].location,
                 .type = group.type,
                 .layout = group.layout,
                 .outputs = returned_as(module, group.inputs),
                 .has_optimizer_state = std::ssize(group.inputs) > group.count});
    for (const int input : group.inputs) site.targets.push_back({module.main.arguments[input]});
  }
}

// The operations of one line of the source, outside manual computations.
struct SourceLine {
  std::vector<OpId> forward;     // and recomputed
  std::vector<OpId> transposed;  // made by differentiating those
};

class LineSites {
 public:
  LineSites(const ir::Module& module, const Plan& plan)
      : module_(module),
        plan_(plan),
        line_of_(module.operations.size()),
        readers_(module.values.size()),
        yielded_(module.values.size()) {
    collect(module.main);
  }

  void add_to(std::vector<EditSite>& sites, bool by_type) const {
    for (const auto& [key, line] : lines_) {
      add_constraints(line, sites);
      std::vector<ir::Values> groups;
      for (const ValueId value : results_of(line)) {
        const auto group = std::ranges::find_if(groups, [&](const ir::Values& values) {
          return !by_type || module_.values[values[0]].type == module_.values[value].type;
        });
        (group == groups.end() ? groups.emplace_back() : *group).push_back(value);
      }
      for (const ir::Values& results : groups) {
        if (std::optional<EditSite> site = module_.imported ? result_site(line, results) : site_for(results))
          sites.push_back(std::move(*site));
      }
    }
    add_splits(sites);
  }

 private:
  [[nodiscard]] bool is_transposed(OpId id) const {
    const ir::SourceId source = module_.operations[id].location.source;
    return ir::is_backward(module_, source) && !ir::is_recomputed(module_, source);
  }

  void collect(const ir::Region& region) {
    for (const ValueId result : region.results) yielded_[result] = true;
    for (const OpId id : region.ops) {
      const ir::Operation& operation = module_.operations[id];
      for (const ValueId operand : operation.operands) readers_[operand].push_back(id);
      if (operation.op->kind() == ir::OpKind::ControlFlow) {
        for (const ir::Region& inner : operation.regions) collect(inner);
        continue;
      }
      const ir::PythonSource* source =
          operation.location.source ? &module_.context->sources[operation.location.source] : nullptr;
      const bool has_frame = source != nullptr && !source->file.empty();
      if (has_frame ? source->in_library : module_.imported && !is_constraint(operation)) continue;
      SourceLine& line = lines_[has_frame ? std::pair(source->file, source->line)
                                          : std::pair(std::string(), operation.location.line)];
      (is_transposed(id) ? line.transposed : line.forward).push_back(id);
      line_of_[id] = &line;
    }
  }

  [[nodiscard]] EditSite site_of(EditSite::Kind kind, ValueId value) const {
    const ir::Value& first = module_.values[value];
    const Layout& layout =
        kind == EditSite::Kind::Constraint ? first.annotation->layout : *plan_.layouts[value];
    return {.kind = kind,
            .name = module_.imported ? "" : first.name.substr(first.name.rfind('.') + 1),
            .location = module_.producer(value)->location,
            .type = *first.type,
            .layout = {layout.mesh, canonical(layout.sharding)}};
  }

  void add_constraints(const SourceLine& line, std::vector<EditSite>& sites) const {
    const auto first = std::ssize(sites);
    for (const std::vector<OpId>* list : {&line.forward, &line.transposed}) {
      for (const OpId id : *list) {
        const ir::Operation& operation = module_.operations[id];
        if (!is_written_constraint(module_, operation)) continue;
        const ValueId value = operation.results[0];
        if (!module_.values[value].annotation || !is_plain(&module_.values[value].annotation->layout))
          continue;
        const EditSite site = site_of(EditSite::Kind::Constraint, value);
        auto known = std::find_if(sites.begin() + first, sites.end(), [&](const EditSite& other) {
          return other.type.shape == site.type.shape && other.layout.sharding == site.layout.sharding;
        });
        if (known == sites.end()) known = sites.insert(known, site);
        known->targets.push_back({value});
      }
    }
  }

  // Null unless all the values are alike, so that one constraint suits them, and none has one already.
  [[nodiscard]] std::optional<EditSite> site_for(const ir::Values& values) const {
    const auto differs = [&](ValueId value) {
      return module_.values[value].type != module_.values[values[0]].type ||
             is_constraint(*module_.producer(value)) || !is_plain(plan_.layouts[value].get());
    };
    if (values.empty() || std::ranges::any_of(values, differs)) return std::nullopt;
    EditSite site = site_of(EditSite::Kind::Result, values[0]);
    for (const ValueId value : values) site.targets.push_back({value});
    return site;
  }

  // In the language, those that it names.
  [[nodiscard]] ir::Values results_of(const SourceLine& line) const {
    ir::Values results;
    for (const OpId id : line.forward) {
      std::ranges::copy_if(module_.operations[id].results, std::back_inserter(results), [&](ValueId value) {
        return module_.imported ? leaves(line, value) : !module_.values[value].name.empty();
      });
    }
    return results;
  }

  // A loop keeps what the backward pass will need by writing it into a stack.
  [[nodiscard]] bool stacks(OpId id) const {
    const ir::Operation& operation = module_.operations[id];
    if (operation.op->name() == "stablehlo.dynamic_update_slice") return true;
    const bool passes = dynamic_cast<const ops::Broadcast*>(operation.op) != nullptr ||
                        dynamic_cast<const ops::PropagationEdge*>(operation.op) != nullptr;
    return passes &&
           std::ranges::all_of(readers_[operation.results[0]], [&](OpId next) { return stacks(next); });
  }

  [[nodiscard]] bool leaves(const SourceLine& line, ValueId value) const {
    bool read_outside = yielded_[value];
    for (const OpId reader : readers_[value]) {
      if (is_transposed(reader) || stacks(reader)) continue;
      if (line_of_[reader] == &line) return false;
      read_outside = true;
    }
    return read_outside;
  }

  // Not a value of the forward pass, nor one read back from a stack of those.
  [[nodiscard]] bool is_cotangent(ValueId value) const {
    const ir::Operation* producer = module_.producer(value);
    if (producer == nullptr) return std::ranges::count(module_.main.arguments, value) == 0;
    if (producer->op->kind() == ir::OpKind::Reshape ||
        module_.made_by<ops::PropagationEdge>(value) != nullptr)
      return is_cotangent(producer->operands[0]);
    return is_transposed(module_.values[value].op) && producer->op->name() != "stablehlo.dynamic_slice";
  }

  // What the backward pass brings to the line, with those of its operations that read it.
  [[nodiscard]] std::vector<EditSite::Target> cotangents(const SourceLine& line, const Type* type) const {
    std::map<ValueId, std::vector<OpId>> readers;
    for (const OpId id : line.transposed) {
      for (const ValueId operand : module_.operations[id].operands) {
        const OpId producer = module_.values[operand].op;
        if (module_.values[operand].type == type && (!producer || line_of_[producer] != &line) &&
            is_cotangent(operand))
          readers[operand].push_back(id);
      }
    }
    std::vector<EditSite::Target> found;
    found.reserve(readers.size());
    for (auto& [value, ids] : readers) found.push_back({value, std::move(ids)});
    return found;
  }

  // JAX transposes a constraint into one on the cotangent, so a line whose cotangent cannot be found is no
  // site.
  [[nodiscard]] std::optional<EditSite> result_site(const SourceLine& line, const ir::Values& results) const {
    std::optional<EditSite> site = site_for(results);
    if (!site || !is_float(site->type.dtype) ||
        name_stack(module_, site->location).find("jvp(") == std::string_view::npos)
      return site;
    const Type* type = module_.values[results[0]].type;
    std::vector<EditSite::Target> found = cotangents(line, type);
    // A sum hands its cotangent on as it is, to the lines of its terms.
    const auto* sum = module_.made_by<ops::Elementwise>(results[0]);
    for (const ValueId term :
         sum != nullptr && sum->op == ScalarOp::Add ? module_.producer(results[0])->operands : ir::Values()) {
      const OpId producer = module_.values[term].op;
      if (producer && line_of_[producer] == &line) continue;
      if (found.empty() && producer && line_of_[producer] != nullptr && readers_[term].size() == 1)
        found = cotangents(*line_of_[producer], type);
      for (EditSite::Target& target : found) target.readers.clear();
    }
    if (found.empty()) return std::nullopt;
    site->targets.insert(site->targets.end(), found.begin(), found.end());
    return site;
  }

  [[nodiscard]] bool is_projection(ValueId value) const {
    while (const ir::Operation* producer = module_.producer(value)) {
      const ir::OpKind kind = producer->op->kind();
      if (kind != ir::OpKind::Elementwise && kind != ir::OpKind::Placement &&
          module_.made_by<ops::PropagationEdge>(value) == nullptr)
        return kind == ir::OpKind::DotGeneral;
      value = producer->operands[0];
    }
    return false;
  }

  // Where the value's readers cut its last dimension, if all are slices that do nothing else, and each cut
  // could be made in every shard.
  [[nodiscard]] Shape cuts_of(ValueId value) const {
    const Shape& shape = module_.type(value).shape;
    const std::int64_t shards = tile_count(plan_.layouts[value]->sharding.dims.back());
    Shape cuts;
    for (const OpId reader : readers_[value]) {
      const auto* slice = dynamic_cast<const ops::Slice*>(module_.operations[reader].op);
      if (slice == nullptr || line_of_[reader] == nullptr) return {};
      const Range& part = slice->box.back();
      Box whole = whole_box(shape);
      whole.back() = {part.start, part.stop, 1};
      if (slice->box != whole || part.start % shards != 0 || part.stop % shards != 0) return {};
      if (part.start > 0) cuts.push_back(part.start);
    }
    sort_distinct(cuts);
    return shards > 1 && shape.back() % shards == 0 ? cuts : Shape();
  }

  void add_splits(std::vector<EditSite>& sites) const {
    std::map<std::pair<const SourceLine*, const Type*>, std::size_t> places;
    for (const ValueId value : readers_.ids()) {
      if (readers_[value].size() < 2 || !is_plain(plan_.layouts[value].get()) ||
          is_transposed(readers_[value][0]))
        continue;
      Shape cuts = cuts_of(value);
      if (cuts.empty() || !is_projection(value)) continue;
      const auto [place, is_new] =
          places.try_emplace({line_of_[readers_[value][0]], module_.values[value].type}, sites.size());
      if (is_new) {
        sites.push_back(site_of(EditSite::Kind::Split, value));
        sites.back().location = module_.operations[readers_[value][0]].location;
        sites.back().cuts = std::move(cuts);
      }
      std::vector<EditSite::Target>& targets = sites[place->second].targets;
      for (const OpId reader : readers_[value]) {
        targets.push_back({module_.operations[reader].results[0]});
        // The backward pass joins the parts again, or pads each.
        for (const OpId id : is_new ? line_of_[reader]->transposed : std::vector<OpId>()) {
          const ir::Operation& operation = module_.operations[id];
          const bool joins = dynamic_cast<const ops::Concatenate*>(operation.op) != nullptr ||
                             dynamic_cast<const ops::Pad*>(operation.op) != nullptr;
          if (joins && module_.type(operation.results[0]).shape == module_.type(value).shape)
            targets.push_back({operation.results[0]});
        }
      }
    }
  }

  const ir::Module& module_;
  const Plan& plan_;
  std::map<std::pair<std::string, int>, SourceLine> lines_;
  IdVector<OpId, const SourceLine*> line_of_;
  IdVector<ValueId, std::vector<OpId>> readers_;
  IdVector<ValueId, bool> yielded_;
};

}  // namespace

bool has_explicit_shardings(const ir::Module& module) {
  const auto implied = std::ranges::count_if(module.operations, [&](const ir::Operation& operation) {
    return is_constraint(operation) && !is_written_constraint(module, operation);
  });
  // Any module may have a few, from `reshard` or an `out_sharding`.
  constexpr int kOpsForEach = 20;
  return implied * kOpsForEach > std::ssize(module.operations);
}

std::vector<EditSite> find_edit_sites(const ir::Module& module, const Plan& plan, bool by_type) {
  std::vector<EditSite> sites;
  if (has_explicit_shardings(module)) return sites;
  add_input_sites(module, plan, sites);
  LineSites(module, plan).add_to(sites, by_type);
  return sites;
}

}  // namespace meshard
