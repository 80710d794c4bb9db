// custom_jvp and custom_vjp. Where a derivative is being taken, the rule is traced at once into a region. A
// rule usually calls the function itself, but needs one derivative less than that, which ends the recursion.
#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "dsl/frontend/shard/transformations/tracing.hpp"
#include "dsl/transforms/jax/primitives.hpp"
#include "dsl/transforms/jax/regions.hpp"

namespace meshard::language {
namespace {

struct CustomFunction {
  std::string_view kind;  // the built-in's name
  Value function, nondiff_argnums;
  Values rules;  // the jvp, or the forward and the backward rule
};

bool has_tangent(const Value& leaf) {
  return leaf.get<Tensor>() != nullptr && jax::is_differentiable(leaf.get<Tensor>()->dtype());
}

std::vector<Tensor> float_leaves(const Value& tree) {
  std::vector<Tensor> found;
  for (const Value& leaf : leaves_of(tree)) {
    if (has_tangent(leaf)) found.push_back(*leaf.get<Tensor>());
  }
  return found;
}

Value with_floats(const Value& tree, const std::vector<Tensor>& floats) {
  auto next = floats.begin();
  return map_leaves(tree, [&](const Value& leaf) { return has_tangent(leaf) ? *next++ : leaf; });
}

// One call of such a function, while a derivative is being taken.
class CustomCall {
 public:
  CustomCall(Builder& builder, const CustomFunction& custom, const Values& arguments)
      : builder_(builder), custom_(custom), arguments_(arguments) {
    const std::vector<std::size_t> fixed =
        argument_numbers(custom.nondiff_argnums, arguments.size(), "nondiff_argnums");
    Values primals;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (std::ranges::count(fixed, i) > 0) {
        fixed_.push_back(arguments_[i] = stopped(arguments[i]));
      } else {
        primals.push_back(arguments[i]);
      }
    }
    primals_ = tuple_of(std::move(primals));
    inputs_ = float_leaves(primals_);
    // No tangent may pass beside the rule, but those of a further derivative go through its ops.
    primals_ = builder.differentiating == 1
                   ? stopped(primals_)
                   : with_floats(primals_, add_with_regions(builder, builder.op<jax::RuleInputs>(),
                                                            ids_of(builder, inputs_), inputs_, {}));
    auto primal = items_if(primals_)->begin();
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (std::ranges::count(fixed, i) == 0) arguments_[i] = *primal++;
    }
  }

  Value with_jvp() {
    ir::Region rule;
    Value output;
    const jax::Ops ops = record_rule([&] {
      const auto [value, tangent] =
          pair_from(custom_.rules[0], joined({primals_, placeholders(primals_, rule)}));
      output = map_leaves(value, [&](const Value& leaf) { return as_tensor(builder_, leaf); });
      set_results(rule, parts_like(tangent, output, "the rule's tangent"), leaves_of(output),
                  "the rule's tangent");
    });
    // What does not depend on the tangents is computed in any case.
    jax::ValueSet linear(rule.arguments.begin(), rule.arguments.end());
    for (const ir::OpId id : ops) {
      const ir::Operation& operation = builder_.module.operations[id];
      const bool is_linear = jax::reads_any(builder_.module, operation, linear);
      if (is_linear) linear.insert(operation.results.begin(), operation.results.end());
      (is_linear ? rule.ops : builder_.module.main.ops).push_back(id);
    }
    if (std::ranges::any_of(leaves_of(output),
                            [&](const Value& leaf) { return linear.contains(leaf.get<Tensor>()->id); }))
      output = value_alone();
    return marked_output(output, std::move(rule));
  }

  Value with_vjp() {
    --builder_.differentiating;
    const std::pair<Value, Value> forward = pair_from(custom_.rules[0], arguments_);
    ++builder_.differentiating;
    ir::Region rule;
    rule.ops = record_rule([&] {
      const Value given =
          call_value(builder_, custom_.rules[1], joined({forward.second, placeholders(forward.first, rule)}));
      set_results(rule, broadcast_prefix(given, primals_, "the backward rule's result"), leaves_of(primals_),
                  "the backward rule's cotangent");
    });
    return marked_output(forward.first, std::move(rule));
  }

 private:
  // For a rule that makes its value and its tangent in one op. A further derivative needs the rule's value.
  Value value_alone() {
    if (builder_.differentiating == 1) return call_value(builder_, custom_.function, arguments_);
    const Value zeros = map_leaves(primals_, [&](const Value& leaf) {
      const auto* x = leaf.get<Tensor>();
      return x != nullptr ? Value(builder_.pvary(zeros_like(builder_, *x), builder_.varying(*x)))
                          : Value(0.0);
    });
    --builder_.differentiating;
    const Value value = pair_from(custom_.rules[0], joined({primals_, zeros})).first;
    ++builder_.differentiating;
    return value;
  }

  Value stopped(const Value& tree) {
    return map_leaves(tree, [&](const Value& leaf) {
      return has_tangent(leaf) ? stop_gradient(builder_, *leaf.get<Tensor>()) : leaf;
    });
  }

  [[nodiscard]] Values joined(const Values& rest) const {
    Values arguments = fixed_;
    arguments.insert(arguments.end(), rest.begin(), rest.end());
    return arguments;
  }

  std::pair<Value, Value> pair_from(const Value& rule, Values arguments) {
    const Value pair = call_value(builder_, rule, std::move(arguments));
    if (!is_pair(pair)) wrong_kind(pair, fmt::format("the result of a {}'s rule", custom_.kind), "a pair");
    return {items_if(pair)->front(), items_if(pair)->back()};
  }

  jax::Ops record_rule(const std::function<void()>& trace) {
    --builder_.differentiating;
    jax::Ops ops = builder_.record(Enclosure::Hidden, trace);
    ++builder_.differentiating;
    return ops;
  }

  // A tree like `tree`, with an argument of the rule for each float array, and zeros for the rest.
  Value placeholders(const Value& tree, ir::Region& rule) {
    return map_leaves(tree, [&](const Value& leaf) -> Value {
      const auto* x = leaf.get<Tensor>();
      if (!has_tangent(leaf)) return x != nullptr ? Value(zeros_like(builder_, *x)) : Value(0.0);
      const Tensor argument = builder_.argument(*x, x->type());
      rule.arguments.push_back(argument.id);
      return argument;
    });
  }

  void set_results(ir::Region& rule, const Values& given, const Values& primals, std::string_view what) {
    for (std::size_t i = 0; i < primals.size(); ++i) {
      if (!has_tangent(primals[i])) continue;
      const Tensor& primal = *primals[i].get<Tensor>();
      rule.results.push_back(builder_.id_of(
          given[i].is_none() ? zeros_like(builder_, primal) : as_tangent(builder_, given[i], primal, what)));
    }
  }

  Value marked_output(const Value& output, ir::Region rule) {
    const std::vector<Tensor> outputs = float_leaves(output);
    ir::Values operands = ids_of(builder_, inputs_);
    jax::append(operands, ids_of(builder_, outputs));
    const ir::Op* op = builder_.op<jax::CustomDerivative>(custom_.kind == "custom_vjp");
    return with_floats(output,
                       add_with_regions(builder_, op, std::move(operands), outputs, {std::move(rule)}));
  }

  Builder& builder_;
  const CustomFunction& custom_;
  Values arguments_, fixed_;  // all, and those of nondiff_argnums
  Value primals_;             // a tuple of the others
  std::vector<Tensor> inputs_;
};

Value call_custom(Builder& builder, const CustomFunction& custom, Given given) {
  if (builder.differentiating == 0) return builder.interpreter->call(custom.function, std::move(given));
  refuse_keywords(given, custom.kind);
  if (custom.rules.empty())
    bad_input(fmt::format("this {} has no rule", custom.kind),
              fmt::format("give it one with f.def{}(...)", custom.kind.substr(7)));
  CustomCall call(builder, custom, given.positional);
  return custom.kind == "custom_vjp" ? call.with_vjp() : call.with_jvp();
}

Value custom_function(const Call& call) {
  const auto custom = std::make_shared<CustomFunction>(
      CustomFunction{call.function.name, as_function(call[0], "f"), call[1]});
  const auto define = [&builder = call.builder, custom](Given given) {
    builder.changed_in_place = true;
    const std::array all = {Parameter{custom->kind == "custom_vjp" ? "fwd" : "jvp"}, Parameter{"bwd"}};
    const bool is_vjp = custom->kind == "custom_vjp";
    custom->rules = bind_arguments(is_vjp ? "defvjp(fwd, bwd)" : "defjvp(jvp)",
                                   std::span(all).first(is_vjp ? 2 : 1), std::move(given));
    for (const Value& rule : custom->rules) as_function(rule, "a rule");
    return is_vjp ? Value() : custom->rules[0];
  };
  const auto attribute = [kind = custom->kind, define](std::string_view name) {
    const std::string method = "def" + std::string(kind.substr(7));
    if (name != method)
      bad_input(fmt::format("a {} has no attribute '{}'", kind, name), fmt::format("it has {}()", method));
    return make_closure(method, {}, define);
  };
  return share(Closure{fmt::format("{}(...)", custom->kind),
                       [&builder = call.builder, custom](Given given) {
                         return call_custom(builder, *custom, std::move(given));
                       },
                       {.depth = bulk_around(call.arguments).depth},
                       attribute});
}

constexpr auto kCustomDerivativeFunctions = std::to_array<Builtin>({
    {"custom_jvp", "f, nondiff_argnums=None", "f, with the tangent that f.defjvp(rule) gives it",
     custom_function},
    {"custom_vjp", "f, nondiff_argnums=None", "f, with the backward pass that f.defvjp(fwd, bwd) gives it",
     custom_function},
});

}  // namespace

std::span<const Builtin> custom_derivative_functions() { return kCustomDerivativeFunctions; }

}  // namespace meshard::language
