// The forward-mode pass, and the tangents of ops without regions that are not elementwise.
#include <algorithm>

#include <fmt/format.h>

#include "dsl/ops/collective.hpp"
#include "dsl/ops/constant.hpp"
#include "dsl/ops/control_flow.hpp"
#include "dsl/ops/formula.hpp"
#include "dsl/ops/placement.hpp"
#include "dsl/ops/reduce.hpp"
#include "dsl/ops/shape.hpp"
#include "dsl/support/error.hpp"
#include "dsl/transforms/autodiff/differentiator.hpp"
#include "dsl/transforms/jax/kernel_ops.hpp"
#include "dsl/transforms/rewriting.hpp"

namespace meshard::jax {
namespace {

using ir::Operation;
using ir::ValueId;
using ops::Formula;

[[noreturn]] void no_derivative(const Operation& operation, std::string_view what) {
  bad_input(fmt::format("{} on line {} has no derivative", what, operation.location.line),
            "put what it is given under stop_gradient(), or give the function a custom_jvp");
}

// "layer[3].h" has "layer[3].d(h)". Its cotangent takes the name, so that reports can speak of it.
std::string tangent_name(const std::string& name) {
  const std::size_t own = name.rfind('.') + 1;
  return fmt::format("{}d({})", name.substr(0, own), name.substr(own));
}

}  // namespace

Ops Differentiator::run(const Ops& ops) {
  for (const auto& [value, given] : tangents_) {
    active_.insert(value);
    linear_.insert(given);
  }
  mark_dependents(builder_.module, ops, active_, Dependence::Differentiable);
  Ops made = collect(builder_, [&] { differentiate_all(ops); });
  Ops linear = take_linear(made);
  builder_.ops.insert(builder_.ops.end(), made.begin(), made.end());
  return linear;
}

void Differentiator::differentiate_all(const Ops& ops) {
  for (const ir::OpId id : ops) {
    const ir::Values& results = builder_.module.operations[id].results;
    if (as<RuleInputs>(builder_.module.operations[id]) != nullptr &&
        has_tangent(builder_.module.operations[id].operands)) {
      replace_by_identities(Operation(builder_.module.operations[id]));
    } else if (std::ranges::any_of(results, [&](ValueId result) { return active_.contains(result); })) {
      const std::size_t first = builder_.ops.size();
      differentiate(id);
      for (const ir::OpId made : std::span(builder_.ops).subspan(first)) mark_if_linear(made);
    } else {
      builder_.ops.push_back(id);
    }
  }
}

bool Differentiator::has_tangent(std::span<const ValueId> values) const {
  return std::ranges::any_of(values, [&](ValueId value) { return bool(tangent(value)); });
}

// Of an op that gives back its last operands.
void Differentiator::replace_by_identities(const Operation& operation) {
  stand_for(builder_, operation);
  const auto sources = std::span(operation.operands).last(operation.results.size());
  for (std::size_t i = 0; i < sources.size(); ++i)
    add_existing(builder_, {builder_.op<Name>(""), {sources[i]}, {operation.results[i]}});
}

// At once, since a region further on may read the results.
void Differentiator::mark_if_linear(ir::OpId id) {
  const Operation& operation = builder_.module.operations[id];
  if (splits_ && reads_any(builder_.module, operation, linear_))
    linear_.insert(operation.results.begin(), operation.results.end());
}

Ops Differentiator::take_linear(Ops& ops) {
  const auto is_linear = [&](ir::OpId id) {
    return splits_ && linear_.contains(builder_.module.operations[id].results[0]);
  };
  Ops linear;
  std::ranges::copy_if(ops, std::back_inserter(linear), is_linear);
  std::erase_if(ops, is_linear);
  return linear;
}

void Differentiator::differentiate(ir::OpId id) {
  const Operation operation = builder_.module.operations[id];
  stand_for(builder_, operation);
  if (const auto* scan = as<Scan>(operation)) {
    differentiate_scan(operation, scan->given);
  } else if (is_while(operation)) {
    differentiate_while(operation);
  } else if (is_case(operation)) {
    differentiate_case(operation);
  } else if (const auto* checkpoint = as<Checkpoint>(operation)) {
    differentiate_checkpoint(operation, *checkpoint);
  } else if (as<ops::ManualComputation>(operation) != nullptr) {
    differentiate_shard_map(operation);
  } else if (!has_tangent(operation.operands)) {
    builder_.ops.push_back(id);
  } else if (const auto* custom = as<CustomDerivative>(operation)) {
    replace_by_identities(operation);
    differentiate_custom(operation, *custom);
  } else {
    builder_.ops.push_back(id);
    if (has_role(*operation.op, ops::Placement::Role::Barrier)) {
      differentiate_barrier(operation);
    } else if (auto sort = attributes_of<ops::SortAttributes>(operation)) {
      const ValueId order = sorting_order(builder_, operation.operands, *sort);
      for (std::size_t i = 0; i < operation.operands.size(); ++i) {
        if (const ValueId given = tangent(operation.operands[i]))
          set_tangent(operation.results[i], take_along(builder_, given, order, sort->dim));
      }
    } else {
      set_tangent(operation.results[0], plain_tangent(operation));
    }
  }
}

ValueId Differentiator::tangent(ValueId value) const {
  const auto found = tangents_.find(value);
  return found != tangents_.end() ? found->second : ValueId();
}

ValueId Differentiator::tangent_or_zeros(ValueId value) {
  return tangent(value) ? tangent(value) : zeros(builder_, builder_.type(value));
}

ValueId Differentiator::define_tangent(ValueId value) {
  const ValueId made = value_like(builder_, value);
  linear_.insert(made);
  set_tangent(value, made);
  return made;
}

void Differentiator::set_tangent(ValueId value, ValueId made) {
  if (!made) return;
  if (builder_.type(made).rank() == 0) made = ops::broadcast(builder_, made, builder_.type(value).shape, {});
  tangents_[value] = made;
  const std::string& name = builder_.module.values[value].name;
  std::string& own = builder_.module.values[made].name;
  if (splits_ && own.empty() && !name.empty()) own = tangent_name(name);
}

ValueId Differentiator::sum(ValueId a, ValueId b) {
  if (a && b) return ops::elementwise(builder_, ScalarOp::Add, {a, b});
  return a ? a : b;
}

ValueId Differentiator::plain_tangent(const Operation& operation) {
  switch (operation.op->kind()) {
    case ir::OpKind::Elementwise: {
      ir::Values given = operation.operands;
      for (ValueId& operand : given) operand = tangent(operand);
      return elementwise_tangent(builder_, operation, given);
    }
    case ir::OpKind::View:
    case ir::OpKind::Reshape:
    case ir::OpKind::Placement:
      return linear_tangent(operation);
    case ir::OpKind::DotGeneral:
      return bilinear_tangent(operation);
    case ir::OpKind::Reduce: {
      const auto& reduce = *as<ops::Reduce>(operation);
      if (reduce.reduce_kind == Mode::Sum) return linear_tangent(operation);
      return reduce.reduce_kind == Mode::Prod ? product_tangent(operation, reduce.dims)
                                              : extreme_tangent(operation, reduce.dims);
    }
    case ir::OpKind::Kernel:
      return kernel_tangent(operation);
    default:
      break;
  }
  if (as<Name>(operation) != nullptr) return tangent(operation.operands[0]);
  if (const auto* collective = as<ops::Collective>(operation)) {
    const Mode kind = collective->given.reduce_kind;
    if (kind == Mode::Max || kind == Mode::Min) no_derivative(operation, kind == Mode::Max ? "pmax" : "pmin");
  } else if (as<Pvary>(operation) == nullptr) {
    no_derivative(operation, operation.op->name());
  }
  return linear_tangent(operation);
}

ValueId Differentiator::kernel_tangent(const Operation& operation) {
  if (const auto scatter = attributes_of<ops::ScatterAttributes>(operation))
    return scatter_tangent(operation, *scatter);
  if (attributes_of<ops::ConvolutionAttributes>(operation) ||
      attributes_of<ops::RaggedDotAttributes>(operation))
    return bilinear_tangent(operation);
  if (attributes_of<ops::TopKAttributes>(operation)) {
    return take_along(builder_, tangent(operation.operands[0]), operation.results[1],
                      builder_.type(operation.operands[0]).rank() - 1);
  }
  const auto window = attributes_of<ops::ReduceWindowAttributes>(operation);
  const bool is_linear = (window && ops::reduce_kind_of(window->body) == Mode::Sum) ||
                         attributes_of<ops::GatherAttributes>(operation) ||
                         attributes_of<ops::DynamicSliceAttributes>(operation) ||
                         attributes_of<ops::DynamicUpdateSliceAttributes>(operation);
  if (!is_linear) no_derivative(operation, operation.op->name());
  return linear_tangent(operation);
}

// Of an op that is linear in all its float operands together.
ValueId Differentiator::linear_tangent(const Operation& operation) {
  ir::Values operands = operation.operands;
  for (ValueId& operand : operands) {
    if (is_differentiable(builder_.type(operand).dtype)) operand = tangent_or_zeros(operand);
  }
  return add_like(builder_, operation, std::move(operands))[0];
}

// Of an op that is linear in each of its first two operands.
ValueId Differentiator::bilinear_tangent(const Operation& operation) {
  ValueId total;
  for (const int side : {0, 1}) {
    ir::Values operands = operation.operands;
    operands[side] = tangent(operands[side]);
    if (operands[side]) total = sum(total, add_like(builder_, operation, std::move(operands))[0]);
  }
  return total;
}

// Elements that tie for the maximum, or the minimum, share it equally.
ValueId Differentiator::extreme_tangent(const Operation& operation, const ir::Dims& dims) {
  const Formula x{&builder_, operation.operands[0]};
  const Shape& shape = builder_.type(x.value).shape;
  Shape kept = shape;
  for (const int d : dims) kept[d] = 1;
  const ValueId extreme = ops::broadcast(builder_, ops::reshape(builder_, operation.results[0], kept), shape,
                                         ir::all_dims(static_cast<int>(shape.size())));
  const Formula hits = x.apply(ScalarOp::Equal, {&builder_, extreme}).as(x.dtype());
  const ValueId count = ops::reduce(builder_, hits.value, Mode::Sum, dims);
  const ValueId total =
      ops::reduce(builder_, Formula{&builder_, tangent(x.value)}.times(hits).value, Mode::Sum, dims);
  return ops::elementwise(builder_, ScalarOp::Divide, {total, count});
}

// By the product rule on halves, which needs no division and so holds at zeros too.
ValueId Differentiator::product_tangent(const Operation& operation, const ir::Dims& dims) {
  const Shape& shape = builder_.type(operation.operands[0]).shape;
  const Shape& result = builder_.type(operation.results[0]).shape;
  if (element_count(shape) == 0) return {};
  ir::Dims order = ir::all_dims(static_cast<int>(shape.size()));
  std::ranges::stable_partition(order, [&](int d) { return ir::has_dim(dims, d); });
  Shape flat = with_leading(element_count(shape) / element_count(result), {.shape = result}).shape;
  const auto factors_first = [&](ValueId x) {
    return ops::reshape(builder_, ops::transpose(builder_, x, order), flat);
  };
  ValueId x = factors_first(operation.operands[0]);
  ValueId dx = factors_first(tangent(operation.operands[0]));
  for (std::int64_t count = flat[0]; count > 1; count -= count / 2) {
    const auto rows = [&](ValueId from, std::int64_t start, std::int64_t stop) {
      Box box = whole_box(builder_.type(from).shape);
      box[0] = {start, stop};
      return Formula{&builder_, ops::slice(builder_, from, std::move(box))};
    };
    const std::int64_t half = count / 2;
    const Formula a = rows(x, 0, half);
    const Formula b = rows(x, half, 2 * half);
    const Formula first = rows(dx, 0, half).times(b);
    ir::Values products = {a.times(b).value};
    ir::Values changes = {first.plus(rows(dx, half, 2 * half).times(a)).value};
    if (count % 2 == 1) {
      products.push_back(rows(x, count - 1, count).value);
      changes.push_back(rows(dx, count - 1, count).value);
    }
    x = ops::concatenate(builder_, products, 0);
    dx = ops::concatenate(builder_, changes, 0);
  }
  return ops::reshape(builder_, dx, result);
}

// Every kind but the product is a sum of the elements that make it into the result, so only that needs a
// transpose.
ValueId Differentiator::scatter_tangent(const Operation& operation, const ops::ScatterAttributes& given) {
  const std::optional<Mode> kind = ops::reduce_kind_of(given.body);
  if (kind == Mode::Sum) return linear_tangent(operation);
  const Formula x{&builder_, operation.operands[0]};
  const ValueId indices = operation.operands[1];
  const Formula updates{&builder_, operation.operands[2]};
  const Shape& slices = builder_.type(updates.value).shape;
  const auto scattered = [&](ValueId into, ValueId values, std::optional<Mode> how) {
    return Formula{&builder_, scatter(builder_, into, indices, values, given.dims, how)};
  };
  const auto at_updates = [&](ValueId from) {
    return Formula{&builder_, gather_updated(builder_, from, indices, slices, given.dims)};
  };
  if (kind == Mode::Prod) {
    if (tangent(updates.value)) no_derivative(operation, "the factor of .at[indices].multiply()");
    const ValueId ones = ops::fill(builder_, {1, 1}, builder_.type(x.value));
    return Formula{&builder_, tangent(x.value)}.times(scattered(ones, updates.value, kind)).value;
  }

  Formula stays;
  Formula lands;
  if (kind) {
    stays = x.apply(ScalarOp::Equal, {&builder_, operation.results[0]});
    lands = updates.apply(ScalarOp::Equal, at_updates(operation.results[0]));
  } else {
    // Of several updates to one element only one stays. Numbering them shows which.
    const Formula numbers{
        &builder_, ops::constant(builder_, {.kind = Initializer::Kind::Arange, .value = {1, 1}},
                                 {element_count(slices) < INT32_MAX ? DType::S32 : DType::S64, slices})};
    const Formula winners =
        scattered(zeros(builder_, {numbers.dtype(), builder_.type(x.value).shape}), numbers.value, kind);
    stays = winners.apply(ScalarOp::Equal, winners.integer(0));
    lands = numbers.apply(ScalarOp::Equal, at_updates(winners.value));
  }
  const auto masked = [&](const Formula& of, const Formula& mask) {
    if (!tangent(of.value)) return tangent_or_zeros(of.value);
    return x.number(0).unless(mask, {&builder_, tangent(of.value)}).value;
  };
  const ValueId kept = masked(x, stays);
  const Formula total = scattered(kept, masked(updates, lands), Mode::Sum);
  if (!kind) return total.value;
  const ValueId own = stays.as(x.dtype()).value;
  return total.over(scattered(own, lands.as(x.dtype()).value, Mode::Sum)).value;
}

void Differentiator::differentiate_barrier(const Operation& operation) {
  const ir::Values primal = active_among(operation.results, operation.results);
  ir::Values operands = tangents_or_zeros(active_among(operation.operands, operation.results));
  add_existing(builder_, {operation.op, std::move(operands), define_tangents(primal)});
}

void Differentiator::differentiate_custom(const Operation& operation, const CustomDerivative& custom) {
  const auto outputs = std::span(operation.operands).last(operation.results.size());
  if (has_tangent(outputs)) {
    bad_input(
        fmt::format("the function with a custom derivative on line {} reads a value that is differentiated, "
                    "but that is no argument of it",
                    operation.location.line),
        "pass the value as an argument, and give its derivative too");
  }
  ir::Values inputs =
      tangents_or_zeros({operation.operands.begin(), operation.operands.end() - std::ssize(outputs)});
  if (!custom.is_vjp) {
    const ir::Values made = inline_copy(builder_, operation.regions[0], inputs);
    for (std::size_t i = 0; i < made.size(); ++i) set_tangent(operation.results[i], made[i]);
    return;
  }
  if (!splits_) {
    bad_input(fmt::format("the function on line {} has a custom_vjp, so forward mode cannot differentiate it",
                          operation.location.line),
              "use grad or vjp, or give it a custom_jvp");
  }
  ValueMap copies;
  ir::Region backward = clone(builder_, operation.regions[0], copies);
  add_existing(builder_, {builder_.op<CustomLinear>(),
                          std::move(inputs),
                          define_tangents(operation.results),
                          {std::move(backward)}});
}

void jvp(ir::Builder& builder, const Ops& ops, ValueMap& tangents) {
  Differentiator(builder, tangents, false).run(ops);
}

Ops linearize(ir::Builder& builder, const Ops& ops, ValueMap& tangents) {
  return Differentiator(builder, tangents, true).run(ops);
}

}  // namespace meshard::jax
