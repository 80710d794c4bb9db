#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include <fmt/core.h>

#include "dsl/frontend/shard/builtins/functions.hpp"
#include "dsl/frontend/shard/operators.hpp"

namespace meshard::language {
namespace {

using enum ScalarOp;
using syntax::Operator;

Tensor reduce_over(Builder& builder, const Tensor& x, Mode mode, const Dims& dims, bool keep) {
  require_computable(x.dtype());
  const bool accumulates = mode == Mode::Sum || mode == Mode::Prod;
  for (const int dim : dims) {
    if (accumulates || x.dtype() == DType::Pred || x.shape()[dim] > 0) continue;
    bad_input(fmt::format("dimension {} of {} is empty, so it has no {} element", dim, type_text(x.type()),
                          mode == Mode::Max ? "largest" : "smallest"));
  }
  const Tensor operand = accumulates ? builder.convert(x, compute_dtype(x.dtype())) : x;
  const Tensor reduced = builder.reduce(operand, mode, dims);
  return builder.convert(keep ? builder.expand_dims(reduced, dims) : reduced, x.dtype());
}

std::int64_t reduced_count(const Tensor& x, const Dims& dims) {
  std::int64_t count = 1;
  for (const int dim : dims) count *= x.shape()[dim];
  return count;
}

// The last parameter of every reduction that has it.
bool keeps_dims(const Call& call) { return as_flag(call.arguments.back(), "keepdims"); }

// A flat list with no other argument is Python's case, as in prod(x.shape) or sum([a, b]).
bool reduces_list(const Call& call) {
  const Values* items = items_if(call[0]);
  const auto is_list = [](const Value& item) { return items_if(item) != nullptr; };
  return items != nullptr && std::ranges::none_of(*items, is_list) && !keeps_dims(call) &&
         std::all_of(call.arguments.begin() + 1, call.arguments.end() - 1, std::mem_fn(&Value::is_none));
}

Value reduce_list(const Call& call, Operator op, const Value& identity) {
  const Values& items = *items_if(call[0]);
  if (items.empty()) return identity;
  Value result = items.front();
  for (const Value& item : std::span(items).subspan(1)) result = operate(call.builder, op, result, item);
  return result;
}

bool holds_only(const Value& list, Sequence::Kind kind) {
  return items_if(list) != nullptr && std::ranges::all_of(*items_if(list), [&](const Value& item) {
           return items_if(item, kind) != nullptr;
         });
}

// Whether sum's second argument is Python's `start`: a float, an array, or the [] of sum(lists, []).
bool has_start(const Call& call) {
  if (const auto* start = call[1].get<Sequence>())
    return start->items.empty() && holds_only(call[0], start->kind);
  return items_if(call[0]) != nullptr &&
         (call[1].get<double>() != nullptr || call[1].get<Tensor>() != nullptr);
}

// Python's sum adds the arrays of a list to each other; NumPy's stacks them, and adds all their elements.
template <Mode Reduction, bool StacksArrays = false>
Value accumulate(const Call& call) {
  if (Reduction == Mode::Sum && !StacksArrays && has_start(call))
    return call_named(call.builder, "_fold_from", {call[0], call[1]});
  if (reduces_list(call) && !(StacksArrays && bulk_of(call[0]).has_tensors)) {
    const Value result = Reduction == Mode::Sum ? reduce_list(call, Operator::Add, 0)
                                                : reduce_list(call, Operator::Multiply, 1);
    return result.get<bool>() != nullptr ? as_integer(result, "") : result;
  }
  const Tensor x = call.tensor(0);
  const DType dtype = call[2].is_none() ? std::max(x.dtype(), DType::S32) : as_dtype(call[2], "dtype");
  return reduce_over(call.builder, cast(call.builder, x, dtype), Reduction, as_dims(call[1], x.type()),
                     keeps_dims(call));
}

template <Mode Reduction>
Value extreme(const Call& call) {
  Values numbers;
  if (call[0].is_number() && call[1].is_number()) {
    numbers = {call[0], call[1]};
    if (!call[2].is_none()) numbers.push_back(call[2]);
  } else if (reduces_list(call) && !bulk_of(call[0]).has_tensors) {
    numbers = *items_if(call[0]);
  }
  if (!numbers.empty()) {
    Value best = numbers[0];
    for (const Value& number : numbers) {
      if (const auto* real = number.get<double>(); real != nullptr && std::isnan(*real)) return number;
      if (is_true(operate(call.builder, Reduction == Mode::Max ? Operator::Greater : Operator::Less, number,
                          best)))
        best = number;
    }
    return best;
  }
  if (call[1].get<Tensor>() != nullptr || call[1].get<double>() != nullptr) {
    bad_input(
        fmt::format("the second argument of {}() is an axis, not {}", call.function.name, describe(call[1])),
        fmt::format("{}imum(x, y) compares element by element", call.function.name));
  }
  const Tensor x = call.tensor(0);
  return reduce_over(call.builder, x, Reduction, as_dims(call[1], x.type()), keeps_dims(call));
}

template <Mode Reduction>
Value quantify(const Call& call) {
  if (reduces_list(call) && !bulk_of(call[0]).has_tensors) {
    const Value deciding =
        reduce_list(call, Reduction == Mode::Min ? Operator::And : Operator::Or, Reduction == Mode::Min);
    return operate(call.builder, Operator::Not, operate(call.builder, Operator::Not, deciding));
  }
  const Tensor x = cast(call.builder, call[0], DType::Pred);
  return reduce_over(call.builder, x, Reduction, as_dims(call[1], x.type()), keeps_dims(call));
}

// The operand as floats, and the dimensions to reduce.
std::pair<Tensor, Dims> real_operand(const Call& call) {
  const Tensor x = call.tensor(0);
  return {cast(call.builder, x, inexact(x.dtype())), as_dims(call[1], x.type())};
}

Tensor average(Builder& builder, const Tensor& x, const Dims& dims, bool keep, double spent = 0) {
  const Tensor total =
      reduce_over(builder, builder.convert(x, compute_dtype(x.dtype())), Mode::Sum, dims, keep);
  const double count = static_cast<double>(reduced_count(x, dims)) - spent;
  return builder.convert(elementwise(builder, Divide, total, count > 0 ? count : std::nan("")), x.dtype());
}

// Rounded towards zero, as lax.div does; FloorDivide rounds down.
Tensor integer_average(Builder& builder, const Tensor& x, const Dims& dims, bool keep) {
  const auto apply = [&](ScalarOp op, const Value& a, const Value& b) {
    return elementwise(builder, op, a, b);
  };
  const Tensor total = reduce_over(builder, x, Mode::Sum, dims, keep);
  const Tensor count = as_tensor(builder, reduced_count(x, dims), x.dtype());
  const Tensor rest = apply(Remainder, total, count);
  const Tensor is_negative = apply(Less, total, 0);
  const Tensor signs_differ = apply(Xor, is_negative, apply(Less, count, 0));  // the count may wrap
  const Tensor is_too_low = apply(And, signs_differ, apply(NotEqual, rest, 0));
  return apply(Add, apply(FloorDivide, total, count), is_too_low);
}

Value mean(const Call& call) {
  const Tensor given = call.tensor(0);
  DType dtype = call[2].is_none() ? inexact(given.dtype()) : as_dtype(call[2], "dtype");
  if (dtype == DType::Pred) dtype = inexact(dtype);  // which JAX refuses

  const Tensor x = cast(call.builder, given, dtype);
  const Dims dims = as_dims(call[1], x.type());
  return is_float(dtype) ? average(call.builder, x, dims, keeps_dims(call))
                         : integer_average(call.builder, x, dims, keeps_dims(call));
}

Value variance(const Call& call) {
  Builder& builder = call.builder;
  const auto [x, dims] = real_operand(call);
  const Tensor wide = builder.convert(x, compute_dtype(x.dtype()));
  const Tensor centred = elementwise(builder, Subtract, wide, average(builder, wide, dims, true));
  const Tensor squares = elementwise(builder, Multiply, centred, centred);
  return builder.convert(average(builder, squares, dims, keeps_dims(call), as_real(call[2], "ddof")),
                         x.dtype());
}

// It is subtracted only against overflow, so the result's derivative does not depend on it.
Tensor largest_of(Builder& builder, const Tensor& x, const Dims& dims) {
  return reduce_over(builder, stop_gradient(builder, x), Mode::Max, dims, true);
}

Value softmax(const Call& call) {
  Builder& builder = call.builder;
  const auto [x, dims] = real_operand(call);
  const Tensor powers =
      elementwise(builder, Exp, elementwise(builder, Subtract, x, largest_of(builder, x, dims)));
  return elementwise(builder, Divide, powers, reduce_over(builder, powers, Mode::Sum, dims, true));
}

Tensor log_of_summed_powers(Builder& builder, const Tensor& shifted, const Dims& dims) {
  return elementwise(builder, Log,
                     reduce_over(builder, elementwise(builder, Exp, shifted), Mode::Sum, dims, true));
}

Value log_softmax(const Call& call) {
  Builder& builder = call.builder;
  const auto [x, dims] = real_operand(call);
  const Tensor shifted = elementwise(builder, Subtract, x, largest_of(builder, x, dims));
  return elementwise(builder, Subtract, shifted, log_of_summed_powers(builder, shifted, dims));
}

Value logsumexp(const Call& call) {
  Builder& builder = call.builder;
  const auto [x, dims] = real_operand(call);
  const Tensor largest = largest_of(builder, x, dims);
  const Tensor is_finite =
      elementwise(builder, Less, elementwise(builder, Abs, largest), *find_builtin("inf"));
  const Tensor shift = where(builder, is_finite, largest, 0);
  const Tensor kept = elementwise(
      builder, Add, log_of_summed_powers(builder, elementwise(builder, Subtract, x, shift), dims), shift);
  return keeps_dims(call) ? kept : builder.squeeze(kept, dims);
}

// The first index at which the extreme, or a NaN, stands.
template <Mode Reduction>
Value position(const Call& call) {
  Builder& builder = call.builder;
  const Tensor given = call.tensor(0);
  const Tensor x = call[1].is_none() ? builder.ravel(given) : given;
  const int dim = call[1].is_none() ? 0 : as_dim(call[1], x.type());
  const Tensor is_extreme = elementwise(builder, Equal, x, reduce_over(builder, x, Reduction, {dim}, true));
  const Tensor hits = elementwise(builder, Or, is_extreme, elementwise(builder, NotEqual, x, x));
  const Tensor indices = where(builder, hits, builder.iota(DType::S32, x.shape(), dim), x.shape()[dim]);
  const Tensor first = reduce_over(builder, indices, Mode::Min, {dim}, keeps_dims(call));
  return call[1].is_none() && keeps_dims(call) ? builder.reshape(first, Shape(given.rank(), 1)) : first;
}

constexpr auto kReductionFunctions = std::to_array<Builtin>({
    {"sum", "x, axis=None, dtype=None, keepdims=False", "the sum over some axes, or of a list",
     accumulate<Mode::Sum>},
    {"prod", "x, axis=None, dtype=None, keepdims=False", "the product over some axes, or of a list",
     accumulate<Mode::Prod>},
    {"np.sum", "x, axis=None, dtype=None, keepdims=False", "sum, which first stacks a list of arrays",
     accumulate<Mode::Sum, true>},
    {"np.prod", "x, axis=None, dtype=None, keepdims=False", "prod, which first stacks a list of arrays",
     accumulate<Mode::Prod, true>},
    {"max", "x, axis=None, keepdims=None", "the largest over some axes, or of some numbers",
     extreme<Mode::Max>},
    {"min", "x, axis=None, keepdims=None", "the smallest over some axes, or of some numbers",
     extreme<Mode::Min>},
    {"all", "x, axis=None, keepdims=False", "whether all are nonzero", quantify<Mode::Min>},
    {"any", "x, axis=None, keepdims=False", "whether any is nonzero", quantify<Mode::Max>},
    {"argmax", "x, axis=None, keepdims=False", "the first index of the largest", position<Mode::Max>},
    {"argmin", "x, axis=None, keepdims=False", "the first index of the smallest", position<Mode::Min>},
    {"mean", "x, axis=None, dtype=None, keepdims=False", "the mean over some axes", mean},
    {"var", "x, axis=None, ddof=0, keepdims=False", "the variance over some axes", variance},
    {"std", "x, axis=None, ddof=0, keepdims=False", "the standard deviation over some axes",
     [](const Call& call) -> Value { return elementwise(call.builder, Sqrt, variance(call)); }},
    {"softmax", "x, axis=-1", "exp(x), scaled to sum to 1 along an axis", softmax},
    {"log_softmax", "x, axis=-1", "the logarithm of softmax(x)", log_softmax},
    {"special.softmax", "x, axis=None", "softmax, over all axes by default", softmax},
    {"special.log_softmax", "x, axis=None", "log_softmax, over all axes by default", log_softmax},
    {"logsumexp", "x, axis=None, keepdims=False", "log(sum(exp(x))), without overflow", logsumexp},
});

}  // namespace

std::span<const Builtin> reduction_functions() { return kReductionFunctions; }

}  // namespace meshard::language
