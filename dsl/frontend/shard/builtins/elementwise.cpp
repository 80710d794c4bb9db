#include "dsl/ops/elementwise.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <numbers>

#include <fmt/core.h>

#include "dsl/frontend/shard/builtins/functions.hpp"
#include "dsl/support/wording.hpp"

namespace meshard::language {
namespace {

using enum ScalarOp;

int category(DType dtype) {
  if (dtype == DType::Pred) return 0;
  return is_float(dtype) ? 2 : 1;
}

// JAX's lattice. s8 and u8 meet in s32, as s16 does not compute.
Promoted join_types(Promoted a, Promoted b) {
  if (a.dtype == b.dtype) return {a.dtype, a.weak && b.weak, a.narrowed || b.narrowed};
  require_computable(a.dtype);
  require_computable(b.dtype);
  if (a.dtype > b.dtype) std::swap(a, b);
  if (category(a.dtype) != category(b.dtype)) {
    return (b.weak || b.narrowed) && !a.weak && a.dtype == DType::S64 ? Promoted{DType::F64, b.weak} : b;
  }
  if (a.weak != b.weak) return a.weak ? b : a;
  if (b.dtype == DType::U8) return {DType::S32, a.weak};
  return b.dtype == DType::BF16 ? Promoted{DType::F32, a.weak} : b;
}

Promoted type_of(const Value& operand) {
  if (const auto* x = operand.get<Tensor>()) return {x->dtype(), x->weak};
  const Values* items = items_if(operand);
  if (items != nullptr && bulk_of(operand).has_tensors) return promoted_type(*items);
  if (const std::optional<DType> dtype = scalar_dtype(operand))
    return {byte_width(*dtype) == 8 ? natural_dtype(operand) : *dtype, false, *dtype == DType::F64};
  return {natural_dtype(operand), operand.is_number() && operand.get<bool>() == nullptr};
}

// Scalars stay as they are. Others gain leading dimensions by a reshape, and then stretch.
Tensor stretch(Builder& builder, const Tensor& x, const Shape& shape) {
  if (x.rank() == 0 || x.shape() == shape) return x;
  return builder.broadcast(builder.expand_dims(x, all_dims(static_cast<int>(shape.size()) - x.rank())),
                           shape);
}

// The dtype in which `op` works on operands that promote to `dtype`.
DType working_dtype(ScalarOp op, DType dtype) {
  require_computable(dtype);
  if ((op >= Exp && op <= Sigmoid) || op == Divide || op == Expm1 || op == Log1p || op == Atan2)
    return inexact(dtype);
  if (dtype == DType::Pred && (op == Negate || op == Subtract)) {
    bad_input("'-' does not apply to pred arrays", "use ~ or ^, or convert them with astype(x, s32)");
  }
  if (is_float(dtype) && (op == Not || (op >= And && op <= Xor))) {
    bad_input(fmt::format("&, |, ^ and ~ take pred or integer arrays, not {}", dtype_name(dtype)),
              "they bind more tightly than comparisons: write (a < b) & (b < c)");
  }
  return dtype == DType::Pred && op >= FloorDivide && op <= Power ? DType::S32 : dtype;
}

// By squaring, as JAX does: exact for integers, and fast.
Tensor integer_power(Builder& builder, const Value& base, std::int64_t exponent) {
  Tensor square = as_tensor(builder, base, working_dtype(Power, type_of(base).dtype));
  if (exponent < 0 && !is_float(square.dtype())) {
    bad_input(fmt::format("{} cannot be raised to the negative power {}", type_text(square.type()), exponent),
              "convert it with astype(x, f32)");
  }
  if (exponent == 0) return builder.broadcast(as_tensor(builder, 1, square.dtype()), square.shape());
  Value product;
  for (std::int64_t rest = exponent; rest != 0; rest /= 2) {
    if (rest % 2 != 0) product = product.is_none() ? square : elementwise(builder, Multiply, product, square);
    if (rest / 2 != 0) square = elementwise(builder, Multiply, square, square);
  }
  return exponent < 0 ? elementwise(builder, Divide, 1, product) : *product.get<Tensor>();
}

// So that sqrt(D) stays a Python scalar, as math.sqrt(D) is.
double real_function(ScalarOp op, double x) {
  switch (op) {
    case Exp:
      return std::exp(x);
    case Log:
      return std::log(x);
    case Tanh:
      return std::tanh(x);
    case Sqrt:
      return std::sqrt(x);
    case Rsqrt:
      return 1 / std::sqrt(x);
    case Sin:
      return std::sin(x);
    case Cos:
      return std::cos(x);
    case Expm1:
      return std::expm1(x);
    case Log1p:
      return std::log1p(x);
    default:
      return 1 / (1 + std::exp(-x));
  }
}

template <ScalarOp Op>
Value unary(const Call& call) {
  if (Op >= Exp && call[0].is_number()) return real_function(Op, as_real(call[0], ""));
  return elementwise(call.builder, Op, call[0]);
}

template <ScalarOp Op>
Value binary(const Call& call) {
  return elementwise(call.builder, Op, call[0], call[1]);
}

template <ScalarOp Op>
Value logical(const Call& call) {
  const Tensor left = cast(call.builder, call[0], DType::Pred);
  if (Op == Not) return elementwise(call.builder, Not, left);
  return elementwise(call.builder, Op, left, cast(call.builder, call[1], DType::Pred));
}

Value absolute(const Call& call) {
  if (const auto* real = call[0].get<double>()) return std::abs(*real);
  if (!call[0].is_integer()) return elementwise(call.builder, Abs, call[0]);
  const std::int64_t integer = as_integer(call[0], "");
  return checked_mul(integer, integer < 0 ? -1 : 1);
}

// Integers stay as they are, and a number becomes an integer, as with Python's functions.
template <ScalarOp Op>
Value round_with(const Call& call) {
  if (const auto* real = call[0].get<double>()) {
    if (Op == Floor || Op == Ceil) return whole_number(Op == Floor ? std::floor(*real) : std::ceil(*real));
    return whole_number(Op == RoundNearestEven ? std::nearbyint(*real) : std::round(*real));
  }
  if (call[0].is_integer()) return as_integer(call[0], "");
  const Tensor x = call.tensor(0);
  require_computable(x.dtype());
  return is_float(x.dtype()) ? elementwise(call.builder, Op, x) : x;
}

Value round_to_decimals(const Call& call) {
  if (call[1].is_none()) return round_with<RoundNearestEven>(call);
  Builder& builder = call.builder;
  const std::int64_t decimals = as_integer(call[1], "decimals");
  const double scale = std::pow(10.0, static_cast<double>(decimals));
  if (const auto* real = call[0].get<double>()) return std::nearbyint(*real * scale) / scale;
  const DType dtype = type_of(call[0]).dtype;
  if (decimals < 0 && !is_float(dtype))
    bad_input("integers cannot be rounded to negative decimals", "convert them to floats first");
  if (decimals == 0 || !is_float(dtype)) return round_with<RoundNearestEven>(call);
  const Tensor scaled =
      elementwise(builder, Multiply, as_tensor(builder, call[0], compute_dtype(dtype)), scale);
  return builder.convert(elementwise(builder, Divide, elementwise(builder, RoundNearestEven, scaled), scale),
                         dtype);
}

// Python rounds a float's exact value, where NumPy scales it first.
Value round_exactly(const Call& call) {
  const auto* real = call[0].get<double>();
  if (real == nullptr || call[1].is_none()) return round_to_decimals(call);
  constexpr std::int64_t kMostDecimals = 400;  // beyond every double
  const std::int64_t decimals = std::clamp(as_integer(call[1], "decimals"), -kMostDecimals, kMostDecimals);
  if (decimals >= 0 || !std::isfinite(*real))
    return std::strtod(fmt::format("{:.{}f}", *real, std::abs(decimals)).c_str(), nullptr);
  return std::copysign(*real - std::remainder(*real, std::pow(10.0, static_cast<double>(-decimals))), *real);
}

Value astype(const Call& call) {
  const DType dtype = as_dtype(call[1], "dtype");
  require_in_range(call[0], dtype);
  return cast(call.builder, call[0], dtype);
}

// Its derivative at 0 is 0, where that of the maximum is a half.
Value relu(const Call& call) {
  Builder& builder = call.builder;
  if (builder.differentiating == 0) return elementwise(builder, Maximum, call[0], 0);
  return where(builder, elementwise(builder, LessEqual, call[0], 0), 0, call[0]);
}

Value silu(const Call& call) {
  return elementwise(call.builder, Multiply, call[0], elementwise(call.builder, Sigmoid, call[0]));
}

Value gelu(const Call& call) {
  constexpr double kCubicTerm = 0.044715;
  constexpr double kRootOfTwoOverPi = 0.7978845608028654;
  const auto apply = [&](ScalarOp op, const Value& a, const Value& b) {
    return elementwise(call.builder, op, a, b);
  };
  const Tensor x = as_tensor(call.builder, call[0], inexact(type_of(call[0]).dtype));
  if (!as_flag(call[1], "approximate")) {
    const Tensor curve = elementwise(call.builder, Erf, apply(Divide, x, std::numbers::sqrt2));
    return apply(Multiply, x, apply(Multiply, 0.5, apply(Add, 1, curve)));
  }
  const Tensor inner = apply(Add, x, apply(Multiply, kCubicTerm, apply(Power, x, 3)));
  const Tensor curve = elementwise(call.builder, Tanh, apply(Multiply, kRootOfTwoOverPi, inner));
  return apply(Multiply, x, apply(Multiply, 0.5, apply(Add, 1, curve)));
}

Value leaky_relu(const Call& call) {
  Builder& builder = call.builder;
  const Tensor is_kept = elementwise(builder, GreaterEqual, call[0], 0);
  return where(builder, is_kept, call[0], elementwise(builder, Multiply, call[1], call[0]));
}

// Zeros and NaN are their own sign.
Value sign(const Call& call) {
  Builder& builder = call.builder;
  const Tensor x = stop_gradient(builder, call.tensor(0));
  const Tensor rest = x.dtype() == DType::U8 ? x : where(builder, elementwise(builder, Less, x, 0), -1, x);
  return where(builder, elementwise(builder, Greater, x, 0), 1, rest);
}

template <ScalarOp Op>
Value against_infinity(const Call& call) {
  return elementwise(call.builder, Op, elementwise(call.builder, Abs, call[0]), *find_builtin("inf"));
}

Value clip(const Call& call) {
  const Tensor x = call[1].is_none() ? call.tensor(0) : elementwise(call.builder, Maximum, call[1], call[0]);
  return call[2].is_none() ? x : elementwise(call.builder, Minimum, call[2], x);
}

template <ScalarOp Keeps>
Value triangle(const Call& call) {
  Builder& builder = call.builder;
  const Tensor x = call.tensor(0);
  const Shape matrix(x.shape().begin() + as_dim(-2, x.type()), x.shape().end());
  const Tensor diagonal =
      elementwise(builder, Add, builder.iota(DType::S32, matrix, 0), as_integer(call[1], "k"));
  const Tensor mask = elementwise(builder, Keeps, diagonal, builder.iota(DType::S32, matrix, 1));
  return where(builder, mask, x, as_tensor(builder, 0, x.dtype()));
}

Value one_hot(const Call& call) {
  Builder& builder = call.builder;
  const Tensor x = call.tensor(0);
  const int dim = as_dim(call[3], x.type(), 1);
  Shape classes(x.rank() + 1, 1);
  classes[dim] = as_integer(call[1], "num_classes");
  const Tensor hits =
      elementwise(builder, Equal, builder.expand_dims(x, {dim}), builder.iota(x.dtype(), classes, dim));
  return cast(builder, hits, as_dtype(call[2], "dtype"));
}

constexpr auto kElementwiseFunctions = std::to_array<Builtin>({
    {"abs", "x", "absolute value", absolute},
    {"negative", "x", "-x", unary<Negate>},
    {"square", "x", "x * x",
     [](const Call& call) -> Value { return integer_power(call.builder, call[0], 2); }},
    {"exp", "x", "e to the power x", unary<Exp>},
    {"log", "x", "natural logarithm", unary<Log>},
    {"expm1", "x", "exp(x) - 1, accurate near 0", unary<Expm1>},
    {"log1p", "x", "log(1 + x), accurate near 0", unary<Log1p>},
    {"floor", "x", "x rounded down", round_with<Floor>},
    {"ceil", "x", "x rounded up", round_with<Ceil>},
    {"round", "x, decimals=None", "x rounded to the nearest, and halves to even", round_exactly},
    {"np.round", "x, decimals=None", "round, which scales a number as it does an array", round_to_decimals},
    {"lax.round", "x", "x rounded to the nearest, and halves away from 0", round_with<RoundNearestAfz>},
    {"tanh", "x", "hyperbolic tangent", unary<Tanh>},
    {"sqrt", "x", "square root", unary<Sqrt>},
    {"rsqrt", "x", "1 / sqrt(x)", unary<Rsqrt>},
    {"sin", "x", "sine", unary<Sin>},
    {"cos", "x", "cosine", unary<Cos>},
    {"sigmoid", "x", "1 / (1 + exp(-x))", unary<Sigmoid>},
    {"relu", "x", "maximum(x, 0)", relu},
    {"silu", "x", "x * sigmoid(x)", silu},
    {"gelu", "x, approximate=True", "Gaussian error linear unit, in its tanh form if approximate", gelu},
    {"isnan", "x", "x != x",
     [](const Call& call) -> Value { return elementwise(call.builder, NotEqual, call[0], call[0]); }},
    {"isinf", "x", "abs(x) == inf", against_infinity<Equal>},
    {"isfinite", "x", "abs(x) < inf", against_infinity<Less>},
    {"sign", "x", "-1, 0 or 1", sign},
    {"reciprocal", "x", "1 / x",
     [](const Call& call) -> Value { return elementwise(call.builder, Divide, 1, call[0]); }},
    {"leaky_relu", "x, negative_slope=0.01", "x, scaled where it is negative", leaky_relu},

    {"add", "x, y", "x + y", binary<Add>},
    {"subtract", "x, y", "x - y", binary<Subtract>},
    {"multiply", "x, y", "x * y", binary<Multiply>},
    {"divide", "x, y", "x / y", binary<Divide>},
    {"floor_divide", "x, y", "x // y", binary<FloorDivide>},
    {"remainder", "x, y", "x % y", binary<Remainder>},
    {"power", "x, y", "x ** y", binary<Power>},
    {"maximum", "x, y", "the larger of each pair of elements; NaN wins", binary<Maximum>},
    {"minimum", "x, y", "the smaller of each pair of elements; NaN wins", binary<Minimum>},
    {"equal", "x, y", "x == y", binary<Equal>},
    {"not_equal", "x, y", "x != y", binary<NotEqual>},
    {"less", "x, y", "x < y", binary<Less>},
    {"less_equal", "x, y", "x <= y", binary<LessEqual>},
    {"greater", "x, y", "x > y", binary<Greater>},
    {"greater_equal", "x, y", "x >= y", binary<GreaterEqual>},
    {"logical_and", "x, y", "where both are nonzero", logical<And>},
    {"logical_or", "x, y", "where either is nonzero", logical<Or>},
    {"logical_xor", "x, y", "where just one is nonzero", logical<Xor>},
    {"logical_not", "x", "where x is zero", logical<Not>},
    {"clip", "x, min=None, max=None", "x, held between two bounds", clip},
    {"where", "condition, x, y", "x where the condition holds, y elsewhere",
     [](const Call& call) -> Value { return where(call.builder, call[0], call[1], call[2]); }},
    {"astype", "x, dtype, out_sharding=None", "x converted to another dtype", astype},
    {"tril", "x, k=0", "x with zeros above its k-th diagonal", triangle<GreaterEqual>},
    {"triu", "x, k=0", "x with zeros below its k-th diagonal", triangle<LessEqual>},
    {"one_hot", "x, num_classes, dtype=f32, axis=-1", "a new axis, with a 1 at each index in x", one_hot},
});

}  // namespace

std::span<const Builtin> elementwise_functions() { return kElementwiseFunctions; }

void require_computable(DType dtype) {
  if (computes(dtype)) return;
  bad_input(fmt::format("{} arrays can be laid out and moved, but not computed with", dtype_name(dtype)),
            is_small_float(dtype)
                ? "convert them with astype(x, bf16), or give a product a preferred_element_type"
                : "the dtypes that compute are pred, s8, u8, s32, s64, f16, bf16, f32 and f64");
}

DType inexact(DType dtype) {
  require_computable(dtype);
  if (is_float(dtype)) return dtype;
  return dtype == DType::S64 ? DType::F64 : DType::F32;
}

Promoted promoted_type(std::span<const Value> operands) {
  Promoted common = type_of(operands[0]);
  for (const Value& operand : operands.subspan(1)) common = join_types(common, type_of(operand));
  return common;
}

std::vector<Tensor> promote(Builder& builder, std::span<const Value> operands, std::optional<DType> dtype) {
  const Promoted common = dtype ? Promoted{*dtype} : promoted_type(operands);
  std::vector<Tensor> tensors;
  tensors.reserve(operands.size());
  for (const Value& operand : operands) {
    tensors.push_back(as_tensor(builder, operand, common.dtype));
    tensors.back().weak = common.weak;
  }
  return tensors;
}

Tensor cast(Builder& builder, const Value& operand, DType dtype) {
  Tensor x = as_tensor(builder, operand, dtype);
  x.weak = false;
  return x;
}

Tensor elementwise(Builder& builder, ScalarOp op, const Value& operand) {
  const Tensor x = as_tensor(builder, operand, working_dtype(op, type_of(operand).dtype));
  if (op == Abs && (x.dtype() == DType::Pred || x.dtype() == DType::U8)) return x;
  return builder.add(builder.op<ops::Elementwise>(op), x, x.shape());
}

Tensor elementwise(Builder& builder, ScalarOp op, const Value& left, const Value& right) {
  if (const auto* exponent = right.get<std::int64_t>(); exponent != nullptr && op == Power) {
    return integer_power(builder, left, *exponent);
  }
  const Promoted common = join_types(type_of(left), type_of(right));
  const DType dtype = working_dtype(op, common.dtype);
  std::array operands = {as_tensor(builder, left, dtype), as_tensor(builder, right, dtype)};
  Shape shape = broadcast_shape(operands);
  for (Tensor& x : operands) x = stretch(builder, x, shape);
  Tensor result = builder.add(builder.op<ops::Elementwise>(op), operands,
                              {ops::result_dtype(op, dtype), std::move(shape)});
  result.weak = common.weak && result.dtype() == dtype && (op < Equal || op > Select);
  return result;
}

Tensor where(Builder& builder, const Value& condition, const Value& yes, const Value& no) {
  const Promoted common = join_types(type_of(yes), type_of(no));
  require_computable(common.dtype);
  std::array operands = {cast(builder, condition, DType::Pred), as_tensor(builder, yes, common.dtype),
                         as_tensor(builder, no, common.dtype)};
  Shape shape = broadcast_shape(operands);
  for (Tensor& x : operands) x = x.rank() == 0 ? x : builder.broadcast(x, shape);
  Tensor result =
      builder.add(builder.op<ops::Elementwise>(Select), operands, {common.dtype, std::move(shape)});
  result.weak = common.weak;
  return result;
}

Shape broadcast_shape(std::span<const Tensor> operands) {
  Shape shape = std::ranges::max_element(operands, {}, &Tensor::rank)->shape();
  for (const Tensor& x : operands) {
    for (int back = 1; back <= x.rank(); ++back) {
      const std::int64_t extent = x.shape().end()[-back];
      std::int64_t& common = shape.end()[-back];
      if (common == 1) common = extent;
      if (extent == 1 || extent == common) continue;
      std::vector<std::string> types;
      for (const Tensor& operand : operands) types.push_back(type_text(operand.type()));
      bad_input(
          fmt::format("{} do not broadcast together: dimension {} is {} in one and {} in another",
                      join(types, " and "), -back, common, extent),
          "shapes line up at their last dimension, and only a size of 1 stretches; x[:, None] adds one");
    }
  }
  return shape;
}

Tensor broadcast_to(Builder& builder, const Tensor& x, const Shape& shape) {
  const auto fits = [](std::int64_t from, std::int64_t to) { return from == to || from == 1; };
  if (x.shape().size() > shape.size() ||
      !std::equal(x.shape().rbegin(), x.shape().rend(), shape.rbegin(), fits)) {
    bad_input(fmt::format("{} does not broadcast to [{}]", type_text(x.type()), join(shape, ",")),
              "shapes line up at their last dimension, and only a size of 1 stretches");
  }
  return builder.broadcast(x, shape);
}

}  // namespace meshard::language
