// grad, vjp, jvp and checkpoint. The function is traced as it stands, and the passes then go over its ops.
#include <algorithm>
#include <array>
#include <set>

#include <fmt/core.h>

#include "dsl/frontend/shard/transformations/tracing.hpp"
#include "dsl/transforms/autodiff/autodiff.hpp"
#include "dsl/transforms/jax/primitives.hpp"

namespace meshard::language {
namespace {

struct TracedFunction {
  Value inputs;  // a tuple of the arguments that are differentiated
  Value output, aux;
  std::vector<Tensor> input_leaves, output_leaves;
  jax::Ops ops;
};

// Each leaf of those arguments becomes a value of its own, since the function may also read the array through
// a closure or another argument, and there it is a constant.
TracedFunction trace_for_derivative(Builder& builder, const Value& function, Given given,
                                    const std::vector<std::size_t>& numbers, bool has_aux) {
  TracedFunction traced;
  Values inputs;
  for (const std::size_t number : numbers) {
    inputs.push_back(given.positional[number] = map_leaves(given.positional[number], [&](const Value& leaf) {
                       Tensor x = as_tensor(builder, leaf);
                       // Without check_vma no gradient is summed over devices unless the program says so.
                       if (!builder.manual.empty() && !builder.manual.back().check_vma)
                         x = builder.pvary(x, builder.manual.back().axes);
                       return traced.input_leaves.emplace_back(
                           builder.add(builder.op<jax::Name>(""), x, x.shape()));
                     }));
  }
  // A copy, since the function may change the lists and dicts that it is given.
  traced.inputs = with_tensors(tuple_of(inputs), traced.input_leaves);
  ++builder.differentiating;
  traced.ops = builder.record(Enclosure::None, [&] {
    traced.output =
        builder.interpreter->call(as_function(function, "what is differentiated"), std::move(given));
    if (has_aux) {
      const Value pair = traced.output;
      if (!is_pair(pair))
        wrong_kind(pair, "with has_aux=True, the function's result", "a pair of the value and anything else");
      traced.output = items_if(pair)->front();
      traced.aux = items_if(pair)->back();
    }
    traced.output_leaves = tensors_of(builder, leaves_of(traced.output));
    traced.output = with_tensors(traced.output, traced.output_leaves);
  });
  --builder.differentiating;
  return traced;
}

TracedFunction trace_all(Builder& builder, const Value& function, const Values& primals, bool has_aux) {
  const ir::Dims all = all_dims(static_cast<int>(primals.size()));
  return trace_for_derivative(builder, function, {.positional = primals}, {all.begin(), all.end()}, has_aux);
}

// It has an argument for each input and a result for each output, which is none where that is constant.
ir::Region linearized(Builder& builder, const TracedFunction& traced) {
  return builder.emit([&](ir::Builder& inner) {
    ir::Region linear;
    jax::ValueMap tangents;
    for (const Tensor& x : traced.input_leaves) {
      linear.arguments.push_back(jax::value_like(inner, x.id));
      if (jax::is_differentiable(x.dtype())) tangents[x.id] = linear.arguments.back();
    }
    linear.ops = jax::linearize(inner, traced.ops, tangents);
    for (const Tensor& y : traced.output_leaves) linear.results.push_back(tangents[builder.id_of(y)]);
    return linear;
  });
}

// A tree like `tree`, with zeros for the ids that are none.
Value tree_or_zeros(Builder& builder, const Value& tree, std::span<const Tensor> like,
                    const ir::Values& ids) {
  std::vector<Tensor> leaves;
  leaves.reserve(ids.size());
  for (std::size_t i = 0; i < ids.size(); ++i)
    leaves.push_back(ids[i] ? builder.tensor(ids[i]) : zeros_like(builder, like[i]));
  return with_tensors(tree, leaves);
}

// One for each of `like`, and none for an integer.
ir::Values given_tangents(Builder& builder, const Value& given, const Value& tree,
                          std::span<const Tensor> like, std::string_view what) {
  const Values parts = parts_like(given, tree, what);
  ir::Values ids(parts.size());
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (jax::is_differentiable(like[i].dtype()))
      ids[i] = builder.id_of(as_tangent(builder, parts[i], like[i], what));
  }
  return ids;
}

Value pull_back(Builder& builder, const TracedFunction& traced, const ir::Region& linear,
                const Value& cotangent) {
  const ir::Values seeds =
      given_tangents(builder, cotangent, traced.output, traced.output_leaves, "the cotangent");
  return tree_or_zeros(builder, traced.inputs, traced.input_leaves, builder.emit([&](ir::Builder& inner) {
    return jax::transpose(inner, linear, seeds);
  }));
}

template <bool WithValue>
Value gradient(Builder& builder, const Values& options, Given given) {
  const std::vector<std::size_t> numbers = argument_numbers(options[1], given.positional.size(), "argnums");
  const bool has_aux = as_flag(options[2], "has_aux");
  const TracedFunction traced = trace_for_derivative(builder, options[0], std::move(given), numbers, has_aux);
  for (const Tensor& x : traced.input_leaves) {
    if (!jax::is_differentiable(x.dtype()) && !as_flag(options[3], "allow_int")) {
      bad_input(
          fmt::format("grad differentiates with respect to floats, but is given {}", type_text(x.type())),
          "leave that argument out of argnums, or write 1.0 for 1");
    }
  }
  const auto* loss = traced.output.get<Tensor>();
  if (loss == nullptr || loss->rank() != 0 || !is_float(loss->dtype())) {
    bad_input(
        fmt::format("grad needs a function that gives one float, but this gives {}", describe(traced.output)),
        loss != nullptr ? "sum its elements, or use vjp"
                        : "has_aux=True takes a pair of the loss and anything else");
  }
  Value found = pull_back(builder, traced, linearized(builder, traced), 1.0);
  if (options[1].is_integer()) found = Value(items_if(found)->front());
  if (!WithValue) return has_aux ? tuple_of(Values{found, traced.aux}) : found;
  return tuple_of(Values{has_aux ? tuple_of(Values{*loss, traced.aux}) : *loss, found});
}

Value with_aux(const TracedFunction& traced, const Value& second, bool has_aux) {
  Values results = {traced.output, second};
  if (has_aux) results.push_back(traced.aux);
  return tuple_of(std::move(results));
}

Value vjp(const Call& call) {
  Builder& builder = call.builder;
  const bool has_aux = as_flag(call[2], "has_aux");
  const TracedFunction traced = trace_all(builder, call[0], *items_if(call[1]), has_aux);
  const auto pullback = [&builder, traced, linear = linearized(builder, traced)](Given given) {
    const Values bound =
        bind_arguments("pullback(cotangent)", std::array{Parameter{"cotangent"}}, std::move(given));
    return pull_back(builder, traced, linear, bound[0]);
  };
  return with_aux(traced, make_closure("pullback(cotangent)", {traced.aux}, pullback), has_aux);
}

// Adds `ops`, and returns the tangents of the outputs. An id that is none stands for zeros.
ir::Values push_forward(ir::Builder& inner, const jax::Ops& ops, const ir::Values& inputs,
                        const ir::Values& given, ir::Values outputs) {
  jax::ValueMap tangents;
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given[i]) tangents[inputs[i]] = given[i];
  }
  jax::jvp(inner, ops, tangents);
  for (ir::ValueId& output : outputs) output = tangents[output];
  return outputs;
}

// What a while loop or a custom_vjp leaves in a linear region cannot be run.
bool can_run(const ir::Module& module, ir::Region linear) {
  jax::prune(module, linear);
  bool runs = true;
  ir::walk(module, linear,
           [&](ir::OpId id) { runs = runs && jax::as<jax::CustomLinear>(module.operations[id]) == nullptr; });
  return runs;
}

// Where the linear region cannot be run, forward mode goes over a copy of the function.
Value linearize(const Call& call) {
  Builder& builder = call.builder;
  const bool has_aux = as_flag(call[2], "has_aux");
  const TracedFunction traced = trace_all(builder, call[0], *items_if(call[1]), has_aux);
  const ir::Region primal = builder.emit([&](ir::Builder& inner) {
    ir::Region whole{.ops = traced.ops, .results = ids_of(builder, traced.output_leaves)};
    jax::prune(builder.module, whole);
    jax::ValueMap copies;
    return jax::clone(inner, whole, copies);
  });
  const auto pushforward = [&builder, traced, primal, linear = linearized(builder, traced)](Given given) {
    refuse_keywords(given, "linearize");
    const ir::Values tangents = given_tangents(builder, tuple_of(std::move(given.positional)), traced.inputs,
                                               traced.input_leaves, "the tangent");
    return tree_or_zeros(builder, traced.output, traced.output_leaves, builder.emit([&](ir::Builder& inner) {
      if (can_run(builder.module, linear)) return jax::inline_copy(inner, linear, tangents);
      jax::ValueMap copies;
      const ir::Region again = jax::clone(inner, primal, copies);
      return push_forward(inner, again.ops, ids_of(builder, traced.input_leaves), tangents, again.results);
    }));
  };
  return with_aux(traced, make_closure("pushforward(*tangents)", {traced.aux}, pushforward), has_aux);
}

Value jvp(const Call& call) {
  Builder& builder = call.builder;
  const bool has_aux = as_flag(call[3], "has_aux");
  if (items_if(call[1]) == nullptr) wrong_kind(call[1], "primals", "a tuple of the function's arguments");
  const TracedFunction traced = trace_all(builder, call[0], *items_if(call[1]), has_aux);
  const ir::Values given =
      given_tangents(builder, call[2], traced.inputs, traced.input_leaves, "the tangent");
  const ir::Values found = builder.emit([&](ir::Builder& inner) {
    return push_forward(inner, traced.ops, ids_of(builder, traced.input_leaves), given,
                        ids_of(builder, traced.output_leaves));
  });
  return with_aux(traced, tree_or_zeros(builder, traced.output, traced.output_leaves, found), has_aux);
}

// A policy is asked about each kind of op, and about each name in the region.
jax::CheckpointPolicy policy_for(Builder& builder, const Value& policy, const ir::Region& body) {
  if (policy.is_none()) return {};
  const auto saves = [&](std::string_view op, const Value& name = {}) {
    return is_true(call_value(builder, as_function(policy, "policy"), {text_value(op), name}));
  };
  jax::CheckpointPolicy found{saves("dot"), saves("batched dot"), saves("convolution"), saves("other")};
  std::set<std::string> labels;
  ir::walk(builder.module, body, [&](ir::OpId id) {
    const auto* named = jax::as<jax::Name>(builder.module.operations[id]);
    if (named != nullptr && !named->label.empty()) labels.insert(named->label);
  });
  std::ranges::copy_if(labels, std::back_inserter(found.names),
                       [&](const std::string& label) { return saves("name", share(label)); });
  return found;
}

// Python's values stay as they are here, so static_argnums has nothing left to do.
Value checkpointed(Builder& builder, const Values& options, Given given) {
  argument_numbers(options[3], given.positional.size(), "static_argnums");
  const bool prevent_cse = as_flag(options[1], "prevent_cse");
  if (builder.differentiating == 0) return builder.interpreter->call(options[0], std::move(given));
  const ir::ValueId first = builder.next_value();
  Value output;
  ir::Region body;
  body.ops = builder.record(Enclosure::Region,
                            [&] { output = builder.interpreter->call(options[0], std::move(given)); });
  std::vector<Tensor> arrays;
  for (const Value& leaf : leaves_of(output)) {
    if (const auto* x = leaf.get<Tensor>()) arrays.push_back(*x);
  }
  body.results = ids_of(builder, arrays);
  const ir::Op* op = builder.op<jax::Checkpoint>(policy_for(builder, options[2], body), prevent_cse);
  builder.close_from(first);
  arrays = add_with_regions(builder, op, {}, arrays, {std::move(body)});
  auto next = arrays.begin();
  return map_leaves(output,
                    [&](const Value& leaf) { return leaf.get<Tensor>() != nullptr ? *next++ : leaf; });
}

// Applies `identity` to each float array of a tree, while a derivative is being taken.
Value marked(Builder& builder, const Value& tree, const ir::Op* identity) {
  if (builder.differentiating == 0) return tree;
  return map_leaves(tree, [&](const Value& leaf) {
    const auto* x = leaf.get<Tensor>();
    return x != nullptr && jax::is_differentiable(x->dtype()) ? builder.add(identity, *x, x->shape()) : leaf;
  });
}

constexpr std::string_view kGradientParameters = "f, argnums=0, has_aux=False, allow_int=False";

constexpr auto kDerivativeFunctions = std::to_array<Builtin>({
    {"grad", kGradientParameters, "the function that gives f's gradient",
     [](const Call& call) { return transformed(call, gradient<false>); }},
    {"value_and_grad", kGradientParameters, "the function that gives f's value and its gradient",
     [](const Call& call) { return transformed(call, gradient<true>); }},
    {"vjp", "f, *primals, has_aux=False",
     "f's value, and the function from its cotangent to those of the primals", vjp},
    {"jvp", "f, primals, tangents, has_aux=False", "f's value and its tangent", jvp},
    {"linearize", "f, *primals, has_aux=False",
     "f's value, and the function from the primals' tangents to its own", linearize},
    {"checkpoint", "f=None, prevent_cse=True, policy=None, static_argnums=None",
     "f, computed again in the backward pass instead of keeping its values",
     [](const Call& call) { return transformed(call, checkpointed); }},
    {"checkpoint_name", "x, name", "x, under a name that a checkpoint's policy can save",
     [](const Call& call) {
       return marked(call.builder, call[0], call.builder.op<jax::Name>(as_string(call[1], "name")));
     }},
    {"stop_gradient", "x", "x, as a constant to every derivative",
     [](const Call& call) { return marked(call.builder, call[0], call.builder.op<jax::StopGradient>()); }},
});

}  // namespace

std::span<const Builtin> derivative_functions() { return kDerivativeFunctions; }

Tensor stop_gradient(Builder& builder, const Tensor& x) {
  return builder.differentiating == 0 ? x
                                      : *marked(builder, x, builder.op<jax::StopGradient>()).get<Tensor>();
}

}  // namespace meshard::language
