// Operations on words. Integers of every width are computed at the word's, and then wrapped.
#pragma once

#include "runtime/cuda/words.cuh"
#include "runtime/scalar_functions.hpp"

namespace meshard::cuda {

// Returns work(a value of the type that a real `dtype` is computed in).
template <class Word, class Work>
MESHARD_DEVICE auto with_type(DType dtype, Work work) {
  if (dtype >= DType::F16 && dtype <= DType::F32) return work(float{});
  if constexpr (sizeof(Word) == 8) {
    if (dtype == DType::F64) return work(double{});
  }
  if (dtype == DType::Pred) return work(bool{});
  if (is_signed_integer(dtype)) return work(std::make_signed_t<Word>{});
  return work(Word{});
}

MESHARD_DEVICE std::uint64_t complex_word(float real, float imag) {
  return to_word(real) | to_word(imag) << 32;
}

// Add or Multiply. The product is XLA's, without C's rescue of infinities.
MESHARD_DEVICE std::uint64_t combine_complex(ScalarOp op, std::uint64_t x, std::uint64_t y) {
  const auto a = from_word<float>(x);
  const auto b = from_word<float>(x >> 32);
  const auto c = from_word<float>(y);
  const auto d = from_word<float>(y >> 32);
  return op == ScalarOp::Add ? complex_word(a + c, b + d) : complex_word(a * c - b * d, a * d + b * c);
}

// The other operations on c64 that support.cpp admits.
MESHARD_DEVICE_CALL std::uint64_t complex_function(ScalarOp op, std::uint64_t x, std::uint64_t y) {
  constexpr std::uint64_t kSigns = 0x8000000080000000U;
  const double real = from_word<float>(x);
  const double imag = from_word<float>(x >> 32);
  switch (op) {
    case ScalarOp::Negate:
      return x ^ kSigns;
    case ScalarOp::Subtract:
      return combine_complex(ScalarOp::Add, x, y ^ kSigns);
    case ScalarOp::Real:
      return x & 0xffffffffU;
    case ScalarOp::Imag:
      return x >> 32;
    case ScalarOp::Abs:
      return to_word(static_cast<float>(std::hypot(real, imag)));
    case ScalarOp::Exp: {
      const double size = std::exp(real);
      return complex_word(static_cast<float>(size * std::cos(imag)),
                          static_cast<float>(imag == 0 ? imag : size * std::sin(imag)));
    }
    default:
      return (real == from_word<float>(y) && imag == from_word<float>(y >> 32)) == (op == ScalarOp::Equal);
  }
}

// Those for which is_rare holds.
MESHARD_DEVICE_CALL double rare_function(ScalarOp op, double x, double y, bool single) {
  switch (op) {
    case ScalarOp::Acos:
      return std::acos(x);
    case ScalarOp::Acosh:
      return std::acosh(x);
    case ScalarOp::Asin:
      return std::asin(x);
    case ScalarOp::Asinh:
      return std::asinh(x);
    case ScalarOp::Atan:
      return std::atan(x);
    case ScalarOp::Atanh:
      return std::atanh(x);
    case ScalarOp::Cbrt:
      return std::cbrt(x);
    case ScalarOp::Cosh:
      return std::cosh(x);
    case ScalarOp::Digamma:
      return scalar::digamma(x);
    case ScalarOp::ErfInv:
      return scalar::inverse_erf(x, single ? 2 : 3);
    case ScalarOp::Lgamma:
      return std::lgamma(x);
    case ScalarOp::Sinh:
      return std::sinh(x);
    case ScalarOp::Tan:
      return std::tan(x);
    default:
      return std::atan2(x, y);
  }
}

// The ops on floats that come after Select, and are not rare.
template <class T>
MESHARD_DEVICE T float_function(ScalarOp op, T x, T y) {
  switch (op) {
    case ScalarOp::Ceil:
      return std::ceil(x);
    case ScalarOp::Erf:
      return std::erf(x);
    case ScalarOp::Erfc:
      return std::erfc(x);
    case ScalarOp::Expm1:
      return std::expm1(x);
    case ScalarOp::Floor:
      return std::floor(x);
    case ScalarOp::Imag:
      return 0;
    case ScalarOp::Log1p:
      return std::log1p(x);
    case ScalarOp::RoundNearestAfz:
      return std::round(x);
    case ScalarOp::RoundNearestEven:
      return std::rint(x);
    case ScalarOp::Sign:
      return std::fabs(x) > 0 ? std::copysign(T{1}, x) : x;
    case ScalarOp::NextAfter:
      return std::nextafter(x, y);
    case ScalarOp::TruncatedRemainder:
      return std::fmod(x, y);
    default:
      return x;
  }
}

// Divide, and the ops on integers that come after Select. A shift reads its count as unsigned, and one of the
// width or more shifts every bit out.
template <class T>
MESHARD_DEVICE T integer_function(ScalarOp op, int bits, T x, T y) {
  using Word = std::make_unsigned_t<T>;
  const Word own = extend<Word>(x, bits, false);
  const bool within = static_cast<Word>(y) < static_cast<Word>(bits);
  switch (op) {
    case ScalarOp::Divide:
      return scalar::truncated_quotient(x, y);
    case ScalarOp::TruncatedRemainder:
      return scalar::truncated_remainder(x, y);
    case ScalarOp::IntegerPower:
      return scalar::whole_power(x, y);
    case ScalarOp::Sign:
      return x > 0 ? T{1} : static_cast<T>(x == 0 ? 0 : -1);
    case ScalarOp::ShiftLeft:
      return within ? own << y : 0;
    case ScalarOp::ShiftRightLogical:
      return within ? own >> y : 0;
    case ScalarOp::ShiftRightArithmetic:
      return static_cast<std::make_signed_t<T>>(extend(own, bits, true)) >> (within ? y : bits - 1);
    case ScalarOp::CountLeadingZeros:
      return __clzll(own) - (64 - bits);
    default:
      return __popcll(own);
  }
}

// Floats saturate to an integer dtype's own range.
template <class Word, class From>
MESHARD_DEVICE std::uint64_t convert(DType dtype, From value) {
  if constexpr (std::is_same_v<From, double>) {
    if (dtype == DType::F16 || dtype == DType::BF16) return to_word(scalar::narrow_to_odd(value));
  }
  return with_type<Word>(real_dtype(dtype), [&](auto type) {
    using To = decltype(type);
    To result = scalar::convert<To>(value);
    if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
      const auto most = static_cast<To>(extend(~Word{0}, scalar::integer_bits(dtype), false) >>
                                        (std::is_signed_v<To> ? 1 : 0));
      if (result > most) result = most;
      if (std::is_signed_v<To> && result < static_cast<To>(~most)) result = ~most;
    }
    return to_word(result);
  });
}

template <class Word, class T>
MESHARD_DEVICE std::uint64_t apply_to_reals(ScalarOp op, DType dtype, T x, T y) {
  if (op == ScalarOp::Convert) return convert<Word>(dtype, x);
  if (scalar::is_comparison(op)) return to_word(scalar::compare(op, x, y));
  if constexpr (std::is_floating_point_v<T>) {
    if (op == ScalarOp::IsFinite) return to_word(std::isfinite(x));
    if constexpr (sizeof(Word) == 8) {
      if (is_rare(op)) return to_word(static_cast<T>(rare_function(op, x, y, sizeof(T) == 4)));
    }
    if (op > ScalarOp::Select) return to_word(float_function(op, x, y));
  } else if constexpr (!std::is_same_v<T, bool>) {
    if (op > ScalarOp::Select || op == ScalarOp::Divide)
      return to_word(integer_function(op, scalar::integer_bits(dtype), x, y));
  }
  return to_word(arity(op) == 1 ? scalar::unary(op, x) : scalar::binary(op, x, y));
}

template <class Word>
MESHARD_DEVICE Word apply_to_one(const Operation& operation, Word a, Word b) {
  const ScalarOp op = operation.op;
  DType dtype = operation.argument_dtype;
  if constexpr (sizeof(Word) == 8) {
    if (op == ScalarOp::Complex) return a | b << 32;
    if (dtype == DType::C64) {
      if (op != ScalarOp::Convert) return complex_function(op, a, b);
      if (operation.dtype == DType::C64) return a;
      dtype = DType::F32;  // the real part
    }
  }
  if (op == ScalarOp::NextAfter && byte_width(dtype) == 2) {
    const Pack<Word, 2> halves = encode(dtype, Pack<Word, 2>{{a, b}});
    const Word next = scalar::next_half(dtype, static_cast<std::uint16_t>(halves.items[0]),
                                        static_cast<std::uint16_t>(halves.items[1]));
    return decode(dtype, Pack<Word, 1>{{next}}).items[0];
  }
  return static_cast<Word>(with_type<Word>(dtype, [&](auto type) {
    using T = decltype(type);
    return apply_to_reals<Word>(op, operation.dtype, from_word<T>(a), from_word<T>(b));
  }));
}

// Add, Multiply, Minimum or Maximum, unrolled: they are the reductions, and the commonest operations.
template <class Word, int N>
MESHARD_DEVICE Pack<Word, N> combine(ScalarOp op, DType dtype, const Pack<Word, N>& a,
                                     const Pack<Word, N>& b) {
  if constexpr (sizeof(Word) == 8) {
    if (dtype == DType::C64)
      return make_lanes<Word, N>([&](int lane) { return combine_complex(op, a.items[lane], b.items[lane]); });
  }
  return with_type<Word>(dtype, [&](auto type) {
    using T = decltype(type);
    const auto by = [&](ScalarOp known) {
      return make_lanes<Word, N>([&](int lane) {
        return to_word(scalar::binary(known, from_word<T>(a.items[lane]), from_word<T>(b.items[lane])));
      });
    };
    if (op == ScalarOp::Add) return by(ScalarOp::Add);
    if (op == ScalarOp::Multiply) return by(ScalarOp::Multiply);
    return op == ScalarOp::Minimum ? by(ScalarOp::Minimum) : by(ScalarOp::Maximum);
  });
}

// One copy of the code, which is long, serves all lanes: they rotate through the first, a pack at a time.
template <class Word, int N>
MESHARD_DEVICE Pack<Word, N> apply_in_turn(const Operation& operation, Pack<Word, N> a, Pack<Word, N> b) {
  constexpr int kStep = N > kLanes ? kLanes : 1;
#pragma unroll 1
  for (int turn = 0; turn < N; turn += kStep) {
    Pack<Word, kStep> result;
    if constexpr (kStep == 1) {
      result.items[0] = apply_to_one(operation, a.items[0], b.items[0]);
    } else {
      result = apply_in_turn(operation, part(a, 0), part(b, 0));
    }
    a = make_lanes<Word, N>(
        [&](int i) { return i + kStep < N ? a.items[i + kStep] : result.items[i % kStep]; });
    b = make_lanes<Word, N>([&](int i) { return b.items[(i + kStep) % N]; });
  }
  return a;
}

// If `op` is one of those listed, replaces `a` by the result, with code of its own for each lane.
template <class T, ScalarOp kOp, ScalarOp... kOthers, class Word, int N>
MESHARD_DEVICE bool apply_if(ScalarOp op, DType dtype, Pack<Word, N>& a, const Pack<Word, N>& b) {
  if (op == kOp) {
    a = make_lanes<Word, N>([&](int lane) {
      return apply_to_reals<Word>(kOp, dtype, from_word<T>(a.items[lane]), from_word<T>(b.items[lane]));
    });
    return true;
  }
  if constexpr (sizeof...(kOthers) > 0) return apply_if<T, kOthers...>(op, dtype, a, b);
  return false;
}

// The operations that most of a model's elements go through. Says whether this is one of them.
template <int N>
MESHARD_DEVICE bool apply_unrolled(const Operation& operation, Pack<std::uint32_t, N>& a,
                                   const Pack<std::uint32_t, N>& b) {
  using enum ScalarOp;
  const ScalarOp op = operation.op;
  const bool to_float = op == Convert && is_float(operation.dtype);
  if (is_float(operation.argument_dtype)) {
    return to_float ||
           apply_if<float, Multiply, Add, Subtract, Divide, Exp, Negate, Maximum, Minimum, Abs, Tanh, Sigmoid,
                    Sqrt, Rsqrt, Log, Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual>(op, DType::F32,
                                                                                               a, b);
  }
  if (op == Convert && is_integer(operation.dtype)) return true;
  if (apply_if<std::uint32_t, Xor, Or, And, Equal, NotEqual>(op, DType::U32, a, b)) return true;
  if (operation.argument_dtype == DType::U32)
    return apply_if<std::uint32_t, Add, ShiftLeft, ShiftRightLogical, Multiply>(op, DType::U32, a, b);
  if (to_float) return apply_if<std::int32_t, Convert>(op, DType::F32, a, b);
  return operation.argument_dtype == DType::S32 &&
         apply_if<std::int32_t, Add, Subtract, Multiply, Less, LessEqual, Greater, GreaterEqual>(
             op, DType::S32, a, b);
}

// Any operation of one or two arguments, rounded to its dtype.
template <class Word, int N>
MESHARD_DEVICE Pack<Word, N> apply(const Operation& operation, Pack<Word, N> a, const Pack<Word, N>& b) {
  using enum ScalarOp;
  const ScalarOp op = operation.op;
  if (op == BitcastConvert) return decode(operation.dtype, encode(operation.argument_dtype, a));
  if constexpr (N > kLanes) {
    if (!apply_unrolled(operation, a, b)) a = apply_in_turn(operation, a, b);
  } else {
    const bool common = op == Add || op == Multiply || op == Minimum || op == Maximum;
    a = common ? combine(op, operation.dtype, a, b) : apply_in_turn(operation, a, b);
  }
  // Rounding would drop the sign that these give a NaN.
  if ((op == Negate || op == Abs) && is_float(operation.dtype)) return a;
  return rounded(operation.dtype, a);
}

}  // namespace meshard::cuda
