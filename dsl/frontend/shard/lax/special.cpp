// The rest of the elementwise primitives.
#include <array>
#include <cmath>

#include <fmt/core.h>

#include "dsl/frontend/shard/builtins/functions.hpp"
#include "dsl/frontend/shard/operators.hpp"
#include "dsl/ops/elementwise.hpp"

namespace meshard::language {
namespace {

using enum ScalarOp;

// Of a number it is a number, where the C library has the function.
template <ScalarOp Op, double (*OfNumber)(double) = nullptr>
Value of_floats(const Call& call) {
  // Under UBSan, GCC does not take a function's address to be a constant that is not null.
  if (double (*of_number)(double) = OfNumber; of_number != nullptr) {
    if (call[0].is_number()) return of_number(as_real(call[0], ""));
  }
  return elementwise(call.builder, Op,
                     as_tensor(call.builder, call[0], inexact(promoted_type(call.arguments).dtype)));
}

template <int Base>
Value logarithm(const Call& call) {
  if (call[0].is_number())
    return Base == 2 ? std::log2(as_real(call[0], "")) : std::log10(as_real(call[0], ""));
  return elementwise(call.builder, Divide, elementwise(call.builder, Log, call[0]), std::log(Base));
}

Value arctan2(const Call& call) {
  if (call[0].is_number() && call[1].is_number())
    return std::atan2(as_real(call[0], ""), as_real(call[1], ""));
  return elementwise(call.builder, Atan2, call[0], call[1]);
}

void require_integers(std::span<const Value> operands) {
  const DType dtype = promoted_type(operands).dtype;
  if (!is_integer(dtype))
    bad_input(fmt::format("only integers can be shifted, not {}", dtype_name(dtype)),
              "convert them with astype(x, s32)");
}

template <ScalarOp Op>
Value shift_bits(const Call& call) {
  require_integers(call.arguments);
  return elementwise(call.builder, Op, call[0], call[1]);
}

template <syntax::Operator Op>
Value by_operator(const Call& call) {
  return call.arguments.size() == 1 ? operate(call.builder, Op, call[0])
                                    : operate(call.builder, Op, call[0], call[1]);
}

Value bitcast_convert_type(const Call& call) {
  const Tensor x = call.tensor(0);
  const DType dtype = as_dtype(call[1], "dtype");
  if (ops::bit_width(dtype) != ops::bit_width(x.dtype()) || is_complex(dtype) || is_complex(x.dtype()))
    bad_input(fmt::format("{} cannot be read as {}", type_text(x.type()), dtype_name(dtype)),
              "both dtypes must be real, and of one width");
  return call.builder.tensor(call.builder.emit(
      [&](ir::Builder& inner) { return ops::bitcast(inner, call.builder.id_of(x), dtype); }));
}

using syntax::Operator;

constexpr auto kSpecialFunctions = std::to_array<Builtin>({
    {"tan", "x", "tangent", of_floats<Tan, ::tan>},
    {"arcsin", "x", "inverse sine", of_floats<Asin, ::asin>},
    {"arccos", "x", "inverse cosine", of_floats<Acos, ::acos>},
    {"arctan", "x", "inverse tangent", of_floats<Atan, ::atan>},
    {"arctan2", "x, y", "the angle of the point (y, x)", arctan2},
    {"sinh", "x", "hyperbolic sine", of_floats<Sinh, ::sinh>},
    {"cosh", "x", "hyperbolic cosine", of_floats<Cosh, ::cosh>},
    {"arcsinh", "x", "inverse hyperbolic sine", of_floats<Asinh, ::asinh>},
    {"arccosh", "x", "inverse hyperbolic cosine", of_floats<Acosh, ::acosh>},
    {"arctanh", "x", "inverse hyperbolic tangent", of_floats<Atanh, ::atanh>},
    {"cbrt", "x", "cube root", of_floats<Cbrt, ::cbrt>},
    {"log2", "x", "logarithm to the base 2", logarithm<2>},
    {"log10", "x", "logarithm to the base 10", logarithm<10>},
    {"erf", "x", "the error function", of_floats<Erf, ::erf>},
    {"erfc", "x", "1 - erf(x), accurate for large x", of_floats<Erfc, ::erfc>},
    {"erfinv", "x", "the inverse of erf", of_floats<ErfInv>},
    {"lgamma", "x", "log(abs(gamma(x)))", of_floats<Lgamma, ::lgamma>},
    {"digamma", "x", "the derivative of lgamma", of_floats<Digamma>},
    {"lax.rem", "x, y", "the remainder with the sign of x",
     [](const Call& call) -> Value {
       return elementwise(call.builder, TruncatedRemainder, call[0], call[1]);
     }},
    {"bitwise_and", "x, y", "x & y", by_operator<Operator::BitAnd>},
    {"bitwise_or", "x, y", "x | y", by_operator<Operator::BitOr>},
    {"bitwise_xor", "x, y", "x ^ y", by_operator<Operator::BitXor>},
    {"invert", "x", "~x", by_operator<Operator::Invert>},
    {"left_shift", "x, y", "x << y", by_operator<Operator::ShiftLeft>},
    {"right_shift", "x, y", "x >> y", by_operator<Operator::ShiftRight>},
    {"shift_right_arithmetic", "x, y", "x shifted right, with copies of its first bit coming in",
     shift_bits<ShiftRightArithmetic>},
    {"shift_right_logical", "x, y", "x shifted right, with zeros coming in", shift_bits<ShiftRightLogical>},
    {"bitcast_convert_type", "x, dtype", "the bits of x, read as another dtype of the same width",
     bitcast_convert_type},
});

}  // namespace

std::span<const Builtin> special_functions() { return kSpecialFunctions; }

Tensor shift(Builder& builder, bool is_left, const Value& x, const Value& amount) {
  const std::array operands = {x, amount};
  require_integers(operands);
  const ScalarOp right =
      is_signed_integer(promoted_type(operands).dtype) ? ShiftRightArithmetic : ShiftRightLogical;
  return elementwise(builder, is_left ? ShiftLeft : right, x, amount);
}

}  // namespace meshard::language
