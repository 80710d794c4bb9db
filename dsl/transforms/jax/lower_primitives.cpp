#include "dsl/transforms/jax/lower_primitives.hpp"

#include "dsl/ops/control_flow.hpp"
#include "dsl/ops/dynamic_slice.hpp"
#include "dsl/ops/elementwise.hpp"
#include "dsl/ops/placement.hpp"
#include "dsl/ops/shape.hpp"
#include "dsl/support/limits.hpp"
#include "dsl/transforms/jax/primitives.hpp"
#include "dsl/transforms/jax/regions.hpp"

namespace meshard::jax {
namespace {

class PrimitiveLowering {
 public:
  explicit PrimitiveLowering(ir::Module& module) : module_(module), builder_(module) {}

  Substitution run() && {
    lower_region(module_.main);
    return std::move(substitution_);
  }

 private:
  void lower_region(ir::Region& region) {
    region.ops = collect(builder_, [&] {
      for (const ir::OpId id : region.ops) lower(id);
    });
    substitution_.apply(region.results);
  }

  void lower(ir::OpId id) {
    substitution_.apply(module_.operations[id].operands);
    if (as<CustomDerivative>(module_.operations[id]) == nullptr &&
        as<CustomLinear>(module_.operations[id]) == nullptr)
      rewrite_regions(module_, id, [&](ir::Region& inner) { lower_region(inner); });
    ir::Operation& operation = module_.operations[id];
    stand_for(builder_, operation);
    if (const auto* scan = as<Scan>(operation)) {
      add_loop(while_loop_of(ir::Operation(operation), scan->given));
    } else if (is_while(operation)) {
      add_loop(operation);
    } else if (as<Checkpoint>(operation) != nullptr) {
      builder_.ops.insert(builder_.ops.end(), operation.regions[0].ops.begin(),
                          operation.regions[0].ops.end());
      forward(operation.results, operation.regions[0].results);
    } else if (as<CustomLinear>(operation) != nullptr) {
      // One that was not transposed has only zeros for operands.
      for (const ir::ValueId result : ir::Values(operation.results))
        substitution_.set(result, zeros(builder_, builder_.type(result)));
    } else if (as<Primitive>(operation) != nullptr) {
      forward(operation.results, std::span(operation.operands).last(operation.results.size()));
    } else if (const auto* tile = as<ops::Tile>(operation);
               tile != nullptr && 2 * std::ssize(tile->repeats) <= limits::kRank) {
      lower_tile(operation.operands[0], tile->repeats, operation.results[0]);
    } else {
      if (operation.op->kind() == ir::OpKind::DotGeneral) narrow_operands(operation);
      builder_.ops.push_back(id);
    }
  }

  void forward(const ir::Values& results, std::span<const ir::ValueId> sources) {
    for (std::size_t i = 0; i < results.size(); ++i) {
      substitution_.set(results[i], sources[i]);
      std::string& name = module_.values[sources[i]].name;
      if (name.empty()) name = module_.values[results[i]].name;
    }
  }

  // Each dimension n is reshaped to (1, n), broadcast to (repeats, n), and merged.
  void lower_tile(ir::ValueId x, const Shape& repeats, ir::ValueId result) {
    Shape paired;
    Shape repeated;
    for (std::size_t d = 0; d < repeats.size(); ++d) {
      paired.insert(paired.end(), {1, builder_.type(x).shape[d]});
      repeated.insert(repeated.end(), {repeats[d], builder_.type(x).shape[d]});
    }
    const ir::ValueId copies = ops::broadcast(builder_, ops::reshape(builder_, x, paired), repeated,
                                              ir::all_dims(static_cast<int>(repeated.size())));
    add_existing(builder_, {builder_.op<ops::Reshape>(), {copies}, {result}});
  }

  // So that under preferred_element_type a bf16 weight travels as bf16.
  void narrow_operands(ir::Operation& dot) const {
    ir::Values sources;
    for (const ir::ValueId operand : dot.operands) {
      const auto* made = module_.made_by<ops::Elementwise>(operand);
      if (made == nullptr || made->op != ScalarOp::Convert) return;
      sources.push_back(module_.producer(operand)->operands[0]);
    }
    const DType from = module_.type(sources[0]).dtype;
    const DType to = module_.type(dot.results[0]).dtype;
    const bool widens =
        byte_width(from) < byte_width(to) && (is_integer(to) ? is_integer(from) : is_differentiable(from));
    if (widens && module_.type(sources[1]).dtype == from) dot.operands = std::move(sources);
  }

  ir::Values row_starts(ir::ValueId row, const Type& stacked) {
    ir::Values starts(stacked.rank(), integer(builder_, 0));
    starts[0] = row;
    return starts;
  }

  // Its carries are a counter, the scan's carries, and the arrays that are written row by row.
  ir::Operation while_loop_of(const ir::Operation& scan, const Scan::Attributes& given) {
    const ir::Region& step = scan.regions[0];
    const ir::ValueId counter = builder_.argument({DType::S32, {}});
    ir::Operation loop{builder_.op<ops::While>(), {integer(builder_, 0)}, {value_like(builder_, counter)}};
    append(loop.operands, std::span(scan.operands).first(given.carries));
    append(loop.results, scan.results);
    ir::Region body{.arguments = {counter}};
    append(body.arguments, std::span(step.arguments).first(given.carries));
    for (const ir::ValueId stacked : std::span(scan.results).subspan(given.carries)) {
      loop.operands.push_back(zeros(builder_, builder_.type(stacked)));
      body.arguments.push_back(value_like(builder_, stacked));
    }

    body.ops = collect(builder_, [&] {
      const ir::ValueId row = given.reverse ? ops::elementwise(builder_, ScalarOp::Subtract,
                                                               {integer(builder_, given.length - 1), counter})
                                            : counter;
      for (std::size_t i = given.carries; i < scan.operands.size(); ++i) {
        const Type one_row = with_leading(1, builder_.type(step.arguments[i]));
        ir::Values operands = {scan.operands[i]};
        append(operands, row_starts(row, one_row));
        const ir::ValueId slice = builder_.add(ops::dynamic_slice_op(*module_.context, one_row.shape),
                                               std::move(operands), one_row);
        add_existing(builder_, {builder_.op<ops::Reshape>(), {slice}, {step.arguments[i]}});
      }
      builder_.ops.insert(builder_.ops.end(), step.ops.begin(), step.ops.end());
      body.results = {counter};
      append(body.results, step.results);
      for (std::size_t i = 1 + given.carries; i < body.results.size(); ++i) {
        const Type one_row = with_leading(1, builder_.type(body.results[i]));
        ir::Values operands = {body.arguments[i], ops::reshape(builder_, body.results[i], one_row.shape)};
        append(operands, row_starts(row, one_row));
        body.results[i] = builder_.add(ops::dynamic_update_slice_op(*module_.context), std::move(operands),
                                       builder_.type(body.arguments[i]));
      }
      body.results[0] = ops::elementwise(builder_, ScalarOp::Add, {counter, integer(builder_, 1)});
    });

    ir::Region condition;
    for (const ir::ValueId argument : body.arguments)
      condition.arguments.push_back(value_like(builder_, argument));
    condition.ops = collect(builder_, [&] {
      condition.results = {ops::elementwise(builder_, ScalarOp::Less,
                                            {condition.arguments[0], integer(builder_, given.length)})};
    });
    loop.regions = {std::move(condition), std::move(body)};
    return loop;
  }

  // As a carry, a value can lie otherwise inside the loop than outside, and then moves only once.
  void add_loop(ir::Operation loop) {
    ir::Values captured = values_read(module_, {.regions = loop.regions});
    std::erase_if(captured, [&](ir::ValueId value) { return is_cheap_constant(module_, value); });
    const auto put_first = [](ir::Values& values, const ir::Values& first) {
      values.insert(values.begin(), first.begin(), first.end());
    };
    const auto stand_ins = [&] {
      ir::Values values;
      for (const ir::ValueId value : captured) {
        values.push_back(value_like(builder_, value));
        module_.values[values.back()].origin = value;
        module_.values[values.back()].name = module_.values[value].name;
      }
      return values;
    };
    for (ir::Region& region : loop.regions) {
      const ir::Values arguments = stand_ins();
      ValueMap inside;
      for (std::size_t i = 0; i < captured.size(); ++i) inside[captured[i]] = arguments[i];
      replace_uses(module_, region, inside);
      put_first(region.arguments, arguments);
      if (&region == &loop.regions[1]) put_first(region.results, arguments);
    }
    put_first(loop.operands, captured);
    put_first(loop.results, stand_ins());
    add_existing(builder_, std::move(loop));
  }

  ir::Module& module_;
  ir::Builder builder_;
  Substitution substitution_;
};

bool is_select(const ir::Operation& operation) {
  const auto* elementwise = as<ops::Elementwise>(operation);
  return elementwise != nullptr && elementwise->op == ScalarOp::Select;
}

// jnp.where is a function of its own in what JAX lowers, and Shardy decides conflicts at a function's ends
// first. Its transpose is one function too, with a select for each branch.
void add_edges_around_selects(ir::Builder& builder, ir::Region& region, Substitution& outside) {
  ir::Module& module = builder.module;
  const auto edge = [&](ir::ValueId value) {
    if (builder.type(value).rank() == 0 || is_cheap_constant(module, value)) return value;
    builder.origin = origin_of(module, value);
    return builder.add(builder.op<ops::PropagationEdge>(ops::PropagationEdge::Role::DataFlow), {value},
                       builder.type(value));
  };
  region.ops = collect(builder, [&] {
    ValueMap inside;
    for (const ir::OpId id : region.ops) {
      outside.apply(module.operations[id].operands);
      rewrite_regions(module, id,
                      [&](ir::Region& inner) { add_edges_around_selects(builder, inner, outside); });
      if (!is_select(module.operations[id])) {
        inside.clear();
        builder.ops.push_back(id);
        continue;
      }
      stand_for(builder, module.operations[id]);
      ir::Values operands = module.operations[id].operands;
      for (ir::ValueId& operand : operands) {
        if (!inside.contains(operand)) inside[operand] = edge(operand);
        operand = inside[operand];
      }
      module.operations[id].operands = std::move(operands);
      builder.ops.push_back(id);
      const ir::ValueId result = module.operations[id].results[0];
      if (const ir::ValueId after = edge(result); after != result) outside.set(result, after);
    }
  });
  outside.apply(region.results);
}

}  // namespace

Substitution lower_primitives(ir::Module& module) { return PrimitiveLowering(module).run(); }

void add_call_edges(ir::Module& module) {
  ir::Builder builder(module);
  Substitution outside;

  add_edges_around_selects(builder, module.main, outside);
}

}  // namespace meshard::jax
