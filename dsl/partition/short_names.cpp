#include "dsl/partition/short_names.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "dsl/ops/elementwise.hpp"
#include "dsl/ops/placement.hpp"
#include "dsl/ops/shape.hpp"
#include "dsl/partition/plan.hpp"

namespace meshard {
namespace {

using ir::ValueId;

bool converts(const ir::Operation& operation) {
  return operation.op->kind() == ir::OpKind::Elementwise &&
         static_cast<const ops::Elementwise*>(operation.op)->op == ScalarOp::Convert;
}

// The value of which this is a copy, a conversion or a part, if there is one.
ValueId same_data(const ShortNames& names, ValueId value) {
  const ir::Operation* producer = names.module.producer(value);
  if (producer == nullptr) return names.initial[value];
  const ir::OpKind kind = producer->op->kind();
  if (kind == ir::OpKind::Placement)
    return producer->operands[std::ranges::find(producer->results, value) - producer->results.begin()];
  const bool keeps = kind == ir::OpKind::Reshape ||
                     names.module.made_by<ops::PropagationEdge>(value) != nullptr ||
                     (kind == ir::OpKind::View && producer->operands.size() == 1) || converts(*producer) ||
                     producer->op->name() == "stablehlo.dynamic_slice";
  return keeps ? producer->operands[0] : ValueId();
}

// A module's %names mean nothing to its author: a value goes by the argument that it comes from, or by its
// op.
std::string module_value_name(const ShortNames& names, ValueId value) {
  const ir::Module& module = names.module;
  for (ValueId earlier = value; earlier; earlier = same_data(names, earlier)) value = earlier;
  if (const ir::Operation* producer = module.producer(value)) {
    const std::optional<std::string> source = ir::source_text(module, producer->location);
    return fmt::format(
        "the {} of {}", without_dialect(*producer->op),
        source ? source->substr(source->rfind('/') + 1) : fmt::format("line {}", producer->location.line));
  }
  const auto input = std::ranges::find(module.main.arguments, value);
  return module.inputs[input - module.main.arguments.begin()].name;
}

}  // namespace

std::string_view without_dialect(const ir::Op& op) { return op.name().substr(op.name().find('.') + 1); }

const std::string& own_name(const ir::Module& module, ValueId value) {
  for (int hops = 0; hops < 3 && module.values[value].name.empty() && module.values[value].op; ++hops) {
    const ir::Operation& producer = *module.producer(value);
    if (converts(producer) || producer.op->kind() == ir::OpKind::Reshape ||
        module.made_by<ops::Transpose>(value) != nullptr ||
        ops::has_role(*producer.op, ops::Placement::Role::Barrier))
      value = producer.operands[0];
  }
  return module.values[value].name;
}

ShortNames short_names(const ir::Module& module) {
  ShortNames names{module, {}, IdVector<ValueId, ValueId>(module.values.size())};
  if (!module.imported) names.labels = value_labels(module);
  ir::walk(module, module.main, [&](ir::OpId id) {
    const ir::Operation& operation = module.operations[id];
    for (const ir::Region& region : operation.regions) {
      // A case's first operand only picks the branch.
      auto operand = operation.operands.end() - std::ssize(region.arguments);
      for (const ValueId argument : region.arguments) names.initial[argument] = *operand++;
    }
  });
  return names;
}

std::string short_name(const ShortNames& names, ValueId value) {
  const ir::Module& module = names.module;
  if (module.imported) return module_value_name(names, value);
  const std::string& label = names.labels[value];
  std::string name = label.substr(label.rfind('.') + 1);
  if (own_name(module, value).empty()) return "an intermediate of " + name;
  if (!module.values[value].name.empty()) return name;
  if (module.made_by<ops::Transpose>(value) != nullptr) return "the transposed " + name;
  return module.made_by<ops::Reshape>(value) != nullptr ? "the reshaped " + name : name;
}

}  // namespace meshard
