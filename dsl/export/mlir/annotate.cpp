#include "dsl/export/mlir/annotate.hpp"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/core.h>

#include "dsl/export/mlir/builder.hpp"
#include "dsl/frontend/stablehlo/attributes.hpp"
#include "dsl/frontend/stablehlo/import.hpp"
#include "dsl/ops/control_flow.hpp"
#include "dsl/sharding/notation/literals.hpp"
#include "dsl/sharding/notation/notation.hpp"
#include "dsl/sharding/notation/spelling.hpp"
#include "dsl/support/text.hpp"
#include "dsl/support/wording.hpp"
#include "dsl/transforms/rewriting.hpp"

namespace meshard::mlir {
namespace {

// The operations that run outside manual computations, and never inside one.
class AutomaticOps {
 public:
  explicit AutomaticOps(const ir::Module& module) : module_(module) { visit(module.main, false); }

  [[nodiscard]] std::vector<ir::OpId> list() const {
    std::vector<ir::OpId> found;
    std::ranges::set_difference(reached_[0], reached_[1], std::back_inserter(found));
    return found;
  }

 private:
  void visit(const ir::Region& region, bool is_manual) {
    for (const ir::OpId id : region.ops) {
      if (!reached_[is_manual ? 1 : 0].insert(id).second) return;
      const ir::Operation& operation = module_.operations[id];
      for (const ir::Region& inner : operation.regions)
        visit(inner, is_manual || dynamic_cast<const ops::ManualComputation*>(operation.op) != nullptr);
      if (const auto* call = dynamic_cast<const ops::Call*>(operation.op))
        visit(std::ranges::find(module_.functions, call->callee, &ir::Function::name)->body, is_manual);
    }
  }

  const ir::Module& module_;
  std::array<std::set<ir::OpId>, 2> reached_;
};

// The program's own values that have no one sharding: those made from constants alone, which Shardy makes
// anew for each use, and those of a function that is inlined several times with different results.
IdVector<ir::ValueId, bool> open_values(const ir::Module& own, const Plan& plan) {
  IdVector<ir::ValueId, bool> open(own.values.size());
  for (const ir::Operation& operation : own.operations) {
    const bool is_constant =
        operation.regions.empty() && dynamic_cast<const ops::Call*>(operation.op) == nullptr &&
        std::ranges::all_of(operation.operands, [&](ir::ValueId x) -> bool { return open[x]; });
    for (const ir::ValueId result : operation.results) open[result] = is_constant;
  }
  IdVector<ir::ValueId, bool> in_function(own.values.size());
  for (const ir::Function& function : own.functions) {
    walk(own, function.body, [&](ir::OpId id) {
      for (const ir::ValueId result : own.operations[id].results) in_function[result] = true;
    });
  }
  for (const ir::Value& copy : plan.module->values) {
    const ir::ValueId origin = copy.origin;
    if (origin && in_function[origin] && copy.layout && copy.type == plan.module->values[origin].type &&
        !equal_layouts(copy.layout.get(), plan.layouts[origin].get()))
      open[origin] = true;
  }
  return open;
}

// When XLA simplifies an op to its operand, as x - 0, it moves the op's sharding to whatever makes x. It then
// fails if that has several results. These are the values that could be simplified so.
IdVector<ir::ValueId, bool> folding_into_tuples(const ir::Module& own,
                                                const IdVector<ir::ValueId, bool>& open) {
  IdVector<ir::ValueId, const Type*> roots(own.values.size());  // the type of the result that it may become
  IdVector<ir::ValueId, bool> folding(own.values.size());
  for (const ir::Operation& operation : own.operations) {
    const ir::Values& operands = operation.operands;
    if (operation.results.size() != 1 || !operation.regions.empty()) {
      for (const ir::ValueId result : operation.results) roots[result] = own.values[result].type;
      continue;
    }
    const auto rooted = std::ranges::find_if(operands, [&](ir::ValueId x) { return roots[x] != nullptr; });
    if (rooted == operands.end()) continue;
    const bool may_fold = std::ranges::any_of(operands, [&](ir::ValueId x) -> bool { return open[x]; }) ||
                          std::ranges::count(operands, *rooted) == std::ssize(operands);
    const ir::ValueId result = operation.results[0];
    roots[result] = may_fold ? roots[*rooted] : nullptr;
    folding[result] = roots[result] == own.values[result].type;
  }
  return folding;
}

class Annotator {
 public:
  Annotator(const Source& source, const Plan& plan)
      : source_(source),
        text_(source.text()),
        plan_(plan),
        own_(import_stablehlo(text_)),
        open_(open_values(own_, plan)),
        folding_(folding_into_tuples(own_, open_)) {
    for (const stablehlo::OperationText& operation : source.outline().operations) {
      if (operation.name == "sdy.mesh")
        declared_.insert(stablehlo::Attributes(operation.name, operation.attributes).word({"sym_name"}));
    }
    is_gspmd_ = declared_.empty() && text_.find("#sdy.sharding") == std::string_view::npos;
    key_ = is_gspmd_ ? "mhlo.sharding" : "sdy.sharding";
  }

  std::string annotate(const std::vector<Layout>& arguments, const std::vector<Layout>& results) && {
    for (const ir::OpId id : AutomaticOps(own_).list()) annotate_operation(own_.operations[id]);
    annotate_main(source_.main().arguments, own_.main.arguments, arguments, "arg_attrs");
    annotate_main(source_.main().results, own_.main.results, results, "res_attrs");
    std::size_t size = text_.size();
    for (const auto& [offset, edit] : edits_) size += edit.second.size();
    std::string annotated;
    annotated.reserve(size);
    std::size_t copied = 0;
    for (const auto& [offset, edit] : edits_) {
      annotated.append(text_.substr(copied, offset - copied)).append(edit.second);
      copied = offset + edit.first;
    }
    annotated += text_.substr(copied);
    return annotated;
  }

 private:
  // `old` is a part of the text, perhaps empty.
  void replace(std::string_view old, const std::string& with) {
    edits_.try_emplace(old.data() - text_.data(), old.size(), with);
  }

  [[nodiscard]] std::string mesh_text(const Mesh& mesh) const {
    if (declared_.contains(mesh.name)) return "@" + symbol_text(mesh.name);
    return "mesh" + mesh_attribute(mesh, mesh.devices);
  }

  // One entry of a list of shardings, in the module's dialect.
  [[nodiscard]] std::optional<std::string> spelling(const Layout& layout, const Type& type,
                                                    bool is_open) const {
    if (is_gspmd_) return is_open ? std::nullopt : write_layout(layout, type.shape, Notation::Hlo);
    if (!layout.is_spec() || layout.mesh->axes.empty() || type == Type{DType::Pred, {0}}) return std::nullopt;
    const std::string dims = is_open ? "[" + join(std::vector<std::string>(type.rank(), "{?}"), ", ") + "]"
                                     : dimension_list_text(*layout.mesh, layout.sharding, mlir_literal);
    return fmt::format("<{}, {}>", mesh_text(*layout.mesh), dims);
  }

  [[nodiscard]] std::string with_sharding(std::string_view dictionary, const std::string& value) const {
    return "{" + Dictionary(dictionary).without({key_}).text(fmt::format("{} = {}", key_, value)) + "}";
  }

  void annotate_operation(const ir::Operation& operation) {
    const std::optional<stablehlo::OperationText> text = source_.operation(operation.location);
    // XLA makes a loop or a branch carry what it reads from outside, and then finds too few shardings on it.
    // Those of its operands and of what its regions return decide its own.
    if (!text || operation.results.empty() || !operation.regions.empty()) return;
    std::vector<std::string> shardings;
    for (const ir::ValueId result : operation.results) {
      const ir::AnnotationPtr& given = own_.values[result].annotation;
      const bool is_settled = given && (given->open_dims == 0 || open_[result] || is_gspmd_);
      const std::optional<std::string> sharding =
          is_settled || !plan_.layouts[result]
              ? std::nullopt
              : spelling(*plan_.layouts[result], own_.type(result), open_[result]);
      if (!sharding) return;
      shardings.push_back(*sharding);
    }
    if (text->name == "sdy.sharding_constraint" && !text->generic)
      replace(text->attributes[0].value, shardings[0]);
    // XLA refuses a sharding on some of its own custom calls. A barrier's are those of its operands.
    if (text->name.starts_with("sdy.") || text->name == "stablehlo.custom_call" ||
        text->name == "stablehlo.optimization_barrier")
      return;
    if (folding_[operation.results[0]]) return;
    const std::string all = join(shardings, ", ");
    const std::string hlo = shardings.size() == 1 ? all : "{" + all + "}";
    add_attribute(*text, is_gspmd_ ? mlir_literal(hlo) : "#sdy.sharding_per_value<[" + all + "]>");
  }

  // Most forms have their dictionary just before the colon.
  void add_attribute(const stablehlo::OperationText& text, const std::string& value) {
    for (const stablehlo::AttributeText& attribute : text.attributes) {
      if (!attribute.key.empty() || !attribute.value.starts_with('{')) continue;
      const bool is_properties =
          text.generic && trimmed(text_.substr(0, offset_of(attribute.value))).ends_with('<');
      if (is_properties) continue;
      replace(attribute.value, with_sharding(attribute.value, value));
      return;
    }
    std::size_t at = text_.rfind(':', offset_of(text.signature));
    if (!text.generic && text.name.ends_with(".constant")) at = offset_of(text.attributes[0].value);
    replace(text_.substr(at, 0), with_sharding({}, value) + " ");
  }

  void annotate_main(const std::vector<stablehlo::ArgumentText>& written, const ir::Values& values,
                     const std::vector<Layout>& layouts, std::string_view list_name) {
    std::vector<std::string> dictionaries;
    for (std::size_t i = 0; i < written.size(); ++i) {
      const std::optional<std::string> sharding = spelling(layouts[i], own_.type(values[i]), false);
      const std::string_view old = written[i].attributes;
      if (!sharding) {
        dictionaries.emplace_back(old.empty() ? "{}" : old);
      } else {
        dictionaries.push_back(
            with_sharding(old, is_gspmd_ ? mlir_literal(*sharding) : "#sdy.sharding" + *sharding));
      }
    }
    const std::string_view function = source_.main().text;
    const bool is_generic = function.starts_with('"');
    if (is_generic && !written.empty() && written[0].attributes.empty()) {
      // Both lists may go to the start of the function's properties.
      edits_[offset_of(function) + function.find('{') + 1].second +=
          fmt::format("{} = [{}], ", list_name, join(dictionaries, ", "));
      return;
    }
    for (std::size_t i = 0; i < written.size(); ++i) {
      const stablehlo::ArgumentText& own = written[i];
      // A lone result without attributes has no parentheses either.
      const bool is_bare = own.name.empty() && trimmed(text_.substr(0, offset_of(own.type))).ends_with("->");
      if (!own.attributes.empty()) {
        replace(own.attributes, dictionaries[i]);
      } else {
        replace(own.type,
                fmt::format("{}{} {}{}", is_bare ? "(" : "", own.type, dictionaries[i], is_bare ? ")" : ""));
      }
    }
  }

  [[nodiscard]] std::size_t offset_of(std::string_view part) const { return part.data() - text_.data(); }

  const Source& source_;
  std::string_view text_;
  const Plan& plan_;
  ir::Module own_;  // as it was imported, so with the plan's ids
  IdVector<ir::ValueId, bool> open_, folding_;
  std::set<std::string> declared_;
  bool is_gspmd_ = false;
  std::string_view key_;
  std::map<std::size_t, std::pair<std::size_t, std::string>>
      edits_;  // by offset: the length that goes, and what comes
};

}  // namespace

std::string annotate(const Source& source, const Plan& plan, const std::vector<Layout>& arguments,
                     const std::vector<Layout>& results) {
  if (plan.module->meshes.front()->axes.empty()) return std::string(source.text());
  return Annotator(source, plan).annotate(arguments, results);
}

}  // namespace meshard::mlir
