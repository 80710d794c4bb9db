// lax's loops and branches. Each function is traced once, into a region.
#include "dsl/ops/control_flow.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "dsl/frontend/shard/operators.hpp"
#include "dsl/frontend/shard/transformations/tracing.hpp"
#include "dsl/ops/collective.hpp"
#include "dsl/transforms/jax/primitives.hpp"
#include "dsl/transforms/jax/regions.hpp"
#include "dsl/transforms/jax/shard_map.hpp"

namespace meshard::language {
namespace {

// What a loop carries. It must leave the body as it entered. But one that starts as a Python number takes the
// dtype that the body gives it, and in a shard_map it varies as much as the body makes it; the body is then
// traced again.
class Carries {
 public:
  Carries(Builder& builder, const Value& init)
      : builder_(builder),
        initial_(tensors_of(builder, leaves_of(init))),
        tree_(with_tensors(init, initial_)) {}

  [[nodiscard]] const std::vector<Tensor>& initial() const { return initial_; }
  [[nodiscard]] Value tree_of(std::span<const Tensor> leaves) const {
    return with_tensors(tree_, leaves.first(initial_.size()));
  }

  Value add_arguments(ir::Region& region) {
    std::vector<Tensor> arguments;
    arguments.reserve(initial_.size());
    for (const Tensor& x : initial_) arguments.push_back(builder_.argument(x, x.type()));
    jax::append(region.arguments, ids_of(builder_, arguments));
    return tree_of(arguments);
  }

  void add_results(ir::Region& region, const Value& next) {
    const Values leaves = parts_like(next, tree_, "the carry that the loop's body gives");
    returned_.clear();
    for (std::size_t i = 0; i < leaves.size(); ++i) {
      const Tensor& before = initial_[i];
      Tensor x = as_tensor(builder_, leaves[i]);
      const DType common =
          x.dtype() == before.dtype() ? x.dtype() : promoted_type(std::array<Value, 2>{before, x}).dtype;
      if (x.weak) x = as_tensor(builder_, x, common);
      if (x.shape() != before.shape() || x.dtype() != (before.weak ? common : before.dtype())) {
        bad_input(fmt::format("a carry enters the loop's body as {}, but leaves it as {}",
                              type_text(before.type()), type_text(x.type())),
                  "start it with the shape and dtype that it keeps, or convert it back with astype()");
      }
      region.results.push_back(
          builder_.id_of(returned_.emplace_back(builder_.pvary(x, builder_.varying(before)))));
    }
  }

  // `fill` traces the body, and calls the two functions above.
  ir::Region trace(const std::function<void(ir::Region&)>& fill) {
    for (;;) {
      const std::function<void()> take_back = builder_.interpreter->savepoint();
      const ir::ValueId first = builder_.next_value();
      ir::Region body;
      body.ops = builder_.record(Enclosure::Region, [&] { fill(body); });
      builder_.close_from(first);
      if (!adapt_to_body()) return body;
      take_back();
    }
  }

  // What the loop's results are like.
  [[nodiscard]] std::vector<Tensor> results() const {
    std::vector<Tensor> like = initial_;
    for (std::size_t i = 0; i < like.size(); ++i) like[i].weak = like[i].weak && returned_[i].weak;
    return like;
  }

 private:
  bool adapt_to_body() {
    bool changed = false;
    for (std::size_t i = 0; i < initial_.size(); ++i) {
      Tensor& x = initial_[i];
      const Tensor& next = returned_[i];
      if (x.dtype() == next.dtype() && builder_.varying(x) == builder_.varying(next)) continue;
      const bool weak = x.weak && next.weak;
      x = builder_.pvary(as_tensor(builder_, x, next.dtype()), builder_.varying(next));
      x.weak = weak;
      changed = true;
    }
    return changed;
  }

  Builder& builder_;
  std::vector<Tensor> initial_, returned_;
  Value tree_;
};

std::int64_t scan_length(const std::vector<Tensor>& arrays, const Value& given) {
  if (arrays.empty() && given.is_none())
    bad_input("scan has no array to go through", "give it xs, or a length");
  std::optional<std::int64_t> length =
      given.is_none() ? std::nullopt : std::optional(as_integer(given, "length"));
  for (const Tensor& x : arrays) {
    if (x.rank() == 0)
      bad_input(fmt::format("scan cannot go through {}, which has no rows", type_text(x.type())),
                "read it through a closure");
    if (length.value_or(x.shape()[0]) != x.shape()[0])
      bad_input(fmt::format("scan makes {} trips, but goes through {}", *length, type_text(x.type())),
                "every array of xs has a row for each trip");
    length = x.shape()[0];
  }
  if (*length < 0 || *length > INT32_MAX) {
    bad_input(fmt::format("a loop cannot make {} trips: its counter is an s32, as in JAX", *length),
              "make from 0 to 2,147,483,647, and nest two loops for more");
  }
  return *length;
}

// Unrolling changes neither a result nor what moves.
void check_unroll(const Value& unroll) {
  if (!unroll.is_none() && as_integer(unroll, "unroll") < 0) wrong_kind(unroll, "unroll", "0 or more");
}

// `step` takes the carry and a row of xs to the carry and a row of ys.
std::pair<Value, Value> add_scan(
    Builder& builder, const Value& init, const Value& xs, const Value& length, bool reverse,
    const std::function<std::pair<Value, Value>(const Value&, const Value&)>& step) {
  Carries carries(builder, init);
  const std::vector<Tensor> arrays = tensors_of(builder, leaves_of(xs));
  const jax::Scan::Attributes attributes{scan_length(arrays, length), carries.initial().size(), reverse};
  Value row_of_ys;
  std::vector<Tensor> stacked;
  ir::Region body = carries.trace([&](ir::Region& region) {
    const Value carry = carries.add_arguments(region);
    std::vector<Tensor> rows;
    rows.reserve(arrays.size());
    for (const Tensor& x : arrays)
      rows.push_back(builder.argument(x, {x.dtype(), drop_dims(x.shape(), Dims{0})}));
    jax::append(region.arguments, ids_of(builder, rows));
    const auto [next, y] = step(carry, with_tensors(xs, rows));
    carries.add_results(region, next);
    row_of_ys = y;
    stacked = tensors_of(builder, leaves_of(y));
    jax::append(region.results, ids_of(builder, stacked));
  });

  std::vector<Tensor> results = carries.results();
  for (const Tensor& row : stacked) {
    const Type type = jax::with_leading(attributes.length, row.type());
    results.push_back(attributes.length == 0 ? builder.constant({}, type) : builder.argument(row, type));
  }
  if (attributes.length > 0) {
    ir::Values operands = ids_of(builder, carries.initial());
    jax::append(operands, ids_of(builder, arrays));
    results = add_with_regions(builder, builder.op<jax::Scan>(attributes), std::move(operands), results,
                               {std::move(body)});
  }
  return {carries.tree_of(results), with_tensors(row_of_ys, std::span(results).subspan(attributes.carries))};
}

Value scan(const Call& call) {
  check_unroll(call[5]);
  const auto [carry, ys] = add_scan(
      call.builder, call[1], call[2], call[3], as_flag(call[4], "reverse"),
      [&](const Value& state, const Value& x) {
        const Value pair = call_value(call.builder, as_function(call[0], "f"), {state, x});
        if (!is_pair(pair)) {
          bad_input(
              fmt::format("scan's function must give a pair of the carry and a row, not {}", describe(pair)),
              "write `return carry, None`");
        }
        return std::pair(items_if(pair)->front(), items_if(pair)->back());
      });
  return tuple_of(Values{carry, ys});
}

Tensor as_scalar(Builder& builder, const Value& value, std::string_view what) {
  const Tensor x = as_tensor(builder, value);
  if (x.rank() != 0)
    bad_input(fmt::format("{} must be a scalar, not {}", what, type_text(x.type())),
              "any() and all() make one of a mask, and where() chooses between elements");
  return x;
}

using StateFunction = std::function<Value(const Value&)>;

Value add_while(Builder& builder, const Value& init, const StateFunction& goes_on,
                const StateFunction& step) {
  Carries carries(builder, init);
  ir::Region body = carries.trace(
      [&](ir::Region& region) { carries.add_results(region, step(carries.add_arguments(region))); });
  const ir::ValueId first = builder.next_value();
  ir::Region condition;
  Tensor holds;
  condition.ops = builder.record(Enclosure::Region, [&] {
    holds = as_scalar(builder, goes_on(carries.add_arguments(condition)), "the loop's condition");
    if (holds.dtype() != DType::Pred)
      bad_input(fmt::format("the loop's condition must be pred[], not {}", type_text(holds.type())),
                "compare it");
    condition.results = {builder.id_of(holds)};
  });
  builder.close_from(first);
  const std::vector<Tensor> results =
      add_with_regions(builder, builder.op<ops::While>(), ids_of(builder, carries.initial()),
                       carries.results(), {std::move(condition), std::move(body)});
  for (const Tensor& x : results) builder.module.values[x.id].varying |= builder.varying(holds);
  return carries.tree_of(results);
}

Value while_loop(const Call& call) {
  const auto applying = [&](const Value& function) {
    return [&call, function](const Value& state) { return call_value(call.builder, function, {state}); };
  };
  return add_while(call.builder, call[2], applying(as_function(call[0], "cond_fun")),
                   applying(as_function(call[1], "body_fun")));
}

// With bounds that are known it is a scan, which reverse mode can differentiate.
Value fori_loop(const Call& call) {
  Builder& builder = call.builder;
  check_unroll(call[4]);
  const auto step = [&](const Value& state) {
    const Value& i = items_if(state)->front();
    const Value next = operate(builder, syntax::Operator::Add, i, 1);
    return tuple_of(
        Values{next, call_value(builder, as_function(call[2], "body_fun"), {i, items_if(state)->back()})});
  };
  const std::vector<Tensor> bounds = promote(builder, std::span(call.arguments).first(2));
  for (const Tensor& bound : bounds) {
    if (bound.rank() != 0 || !is_integer(bound.dtype()))
      wrong_kind(bound, "each bound of fori_loop", "one integer");
  }
  const Value init = tuple_of(Values{bounds[0], call[3]});
  Value last;
  if (call[0].is_integer() && call[1].is_integer()) {
    const auto trips =
        std::min<std::uint64_t>(range_length(as_integer(call[0], ""), as_integer(call[1], ""), 1), INT64_MAX);
    last = add_scan(builder, init, {}, static_cast<std::int64_t>(trips), false,
                    [&](const Value& state, const Value& /*row*/) { return std::pair(step(state), Value()); })
               .first;
  } else {
    last = add_while(
        builder, init,
        [&](const Value& state) {
          return elementwise(builder, ScalarOp::Less, items_if(state)->front(), bounds[1]);
        },
        step);
  }
  return items_if(last)->back();
}

// Result i of every branch, in one dtype and varying alike.
std::vector<Tensor> common_results(Builder& builder, std::vector<ir::Region>& branches,
                                   const std::vector<std::vector<Tensor>>& given) {
  std::vector<Tensor> like;
  for (std::size_t i = 0; i < given[0].size(); ++i) {
    const auto strong =
        std::ranges::find_if(given, [&](const std::vector<Tensor>& each) { return !each[i].weak; });
    Values all;
    std::uint32_t varying = 0;
    for (const std::vector<Tensor>& each : given) {
      all.emplace_back(each[i]);
      varying |= builder.varying(each[i]);
    }
    const Type type{strong != given.end() ? (*strong)[i].dtype() : promoted_type(all).dtype,
                    given[0][i].shape()};
    Tensor x;
    for (std::size_t b = 0; b < branches.size(); ++b) {
      x = given[b][i];
      const jax::Ops more = builder.record(Enclosure::Region, [&] {
        x = builder.pvary(x.weak ? as_tensor(builder, x, type.dtype) : x, varying);
      });
      if (x.type() != type) {
        bad_input(
            fmt::format("one branch gives {} where another gives {}", type_text(type), type_text(x.type())),
            "all must give the same shapes and dtypes");
      }
      branches[b].ops.insert(branches[b].ops.end(), more.begin(), more.end());
      branches[b].results.push_back(builder.id_of(x));
    }
    x.weak = strong == given.end();
    like.push_back(x);
  }
  return like;
}

// Those of the manual axes `among` along which a collective of the region runs.
AxisSet axes_crossed(const Builder& builder, const ir::Region& region, AxisSet among) {
  const Mesh& mesh = *builder.manual.back().mesh;
  const std::vector<int> position = positions_by_device(mesh);
  AxisSet crossed = 0;
  for (const Axis& axis : axes_in(mesh, among)) {
    const std::vector<int> along = coordinates(mesh, Axes{axis});
    const auto spans = [&](const Shape& group) {
      return std::ranges::any_of(
          group, [&](std::int64_t device) { return along[position[device]] != along[position[group[0]]]; });
    };
    ir::walk(builder.module, region, [&](ir::OpId id) {
      const auto* collective = jax::as<ops::Collective>(builder.module.operations[id]);
      if (collective != nullptr && std::ranges::any_of(collective->given.groups, spans))
        crossed |= axis_set({axis});
    });
  }
  return crossed;
}

// No gradient leaves a branch on a device that does not take it, where it might be NaN. Devices that
// communicate in the branch take it together.
void guard_branch(Builder& builder, ir::Region& branch, Tensor is_taken) {
  if (const AxisSet crossed = axes_crossed(builder, branch, builder.varying(is_taken))) {
    const Tensor own = builder.convert(is_taken, DType::S32);
    const ir::ValueId any =
        builder.emit([&](ir::Builder& inner) { return jax::all_reduce(inner, own.id, crossed, Mode::Max); });
    is_taken = builder.convert(builder.tensor(any), DType::Pred);
  }
  ir::Module& module = builder.module;
  const AxisSet axes = builder.varying(is_taken);
  jax::ValueMap guarded;
  for (const ir::ValueId value : jax::free_values(module, branch)) {
    if (!is_float(module.type(value).dtype) || jax::is_cheap_constant(module, value)) continue;
    const Tensor x = builder.pvary(builder.tensor(value), axes);
    guarded[value] = where(builder, is_taken, x, stop_gradient(builder, x)).id;
  }
  jax::replace_uses(module, branch, guarded);
  // Gradients are now summed along those axes before the branch, and not in it.
  ir::walk(module, branch, [&](ir::OpId id) {
    for (const ir::ValueId result : module.operations[id].results) module.values[result].varying |= axes;
    for (const ir::Region& region : module.operations[id].regions) {
      for (const ir::ValueId argument : region.arguments) module.values[argument].varying |= axes;
    }
  });
}

// `index` is an s32 within range. Where the devices of a shard_map may disagree on it, each computes every
// branch.
Value add_case(Builder& builder, const Tensor& index, const Values& functions, const Values& operands) {
  const ir::ValueId first = builder.next_value();
  std::vector<ir::Region> branches(functions.size());
  std::vector<std::vector<Tensor>> given;
  Value tree;
  for (std::size_t b = 0; b < functions.size(); ++b) {
    branches[b].ops = builder.record(Enclosure::Region, [&] {
      const Value output = call_value(builder, as_function(functions[b], "each branch"), operands);
      if (b == 0) tree = map_leaves(output, [](const Value& leaf) { return leaf; });
      given.push_back(tensors_of(builder, parts_like(output, tree, "each branch's result")));
    });
  }
  std::vector<Tensor> results = common_results(builder, branches, given);
  if (builder.varying(index) == 0) {
    builder.close_from(first);
    return with_tensors(tree, add_with_regions(builder, builder.op<ops::Case>(), {builder.id_of(index)},
                                               results, std::move(branches)));
  }
  for (std::int64_t b = 0; b < std::ssize(branches); ++b) {
    ir::Region& branch = branches[b];
    if (builder.differentiating > 0)
      guard_branch(builder, branch, elementwise(builder, ScalarOp::Equal, index, b));
    builder.module.main.ops.insert(builder.module.main.ops.end(), branch.ops.begin(), branch.ops.end());
  }
  for (std::int64_t b = 0; b + 1 < std::ssize(branches); ++b) {
    const Tensor is_taken = elementwise(builder, ScalarOp::Equal, index, b);
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i] =
          where(builder, is_taken, builder.tensor(branches[b].results[i], results[i].weak), results[i]);
  }
  return with_tensors(tree, results);
}

// The parameters *operands and operand, which is the older way to give one.
Values branch_operands(const Call& call) {
  Values operands = *items_if(call.arguments.end()[-2]);
  if (!call.arguments.back().is(Marker::Ellipsis)) operands.push_back(call.arguments.back());
  return operands;
}

Value cond(const Call& call) {
  Builder& builder = call.builder;
  const Tensor holds = cast(builder, as_scalar(builder, call[0], "cond's predicate"), DType::Pred);
  return add_case(builder, builder.convert(holds, DType::S32), {call[2], call[1]}, branch_operands(call));
}

Value switch_among(const Call& call) {
  Builder& builder = call.builder;
  const Values functions = as_items(call[1], "branches");
  if (functions.empty()) bad_input("switch has no branch");
  Tensor index = as_scalar(builder, call[0], "switch's index");
  if (!is_integer(index.dtype())) wrong_kind(call[0], "switch's index", "an integer");
  index =
      elementwise(builder, ScalarOp::Maximum, builder.convert(index, std::max(index.dtype(), DType::S32)), 0);
  index = elementwise(builder, ScalarOp::Minimum, index, std::int64_t{std::ssize(functions) - 1});
  return add_case(builder, builder.convert(index, DType::S32), functions, branch_operands(call));
}

constexpr auto kControlFlowFunctions = std::to_array<Builtin>({
    {"scan", "f, init, xs=None, length=None, reverse=False, unroll=1",
     "a loop over the rows of xs: the last carry, and the stacked rows that f gives", scan},
    {"fori_loop", "lower, upper, body_fun, init_val, unroll=None",
     "the value after body_fun(i, value) for each i in a range", fori_loop},
    {"while_loop", "cond_fun, body_fun, init_val",
     "the value after body_fun(value), for as long as cond_fun(value) holds", while_loop},
    {"cond", "pred, true_fun, false_fun, *operands, operand=Ellipsis",
     "one of two functions of the operands, chosen as the program runs", cond},
    {"switch", "index, branches, *operands, operand=Ellipsis",
     "one of several functions of the operands; the index is clipped", switch_among},
});

}  // namespace

std::span<const Builtin> control_flow_functions() { return kControlFlowFunctions; }

}  // namespace meshard::language
