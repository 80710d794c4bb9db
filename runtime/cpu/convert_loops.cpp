#include <algorithm>
#include <array>
#include <cstring>

#include "runtime/cpu/isa_dispatch.hpp"
#include "runtime/scalar_ops.hpp"
#include "runtime/small_float.hpp"

namespace meshard::cpu {
namespace {

template <int kWidth>
void copy_elements(void* out, const void* a, const void* /*b*/, const void* /*c*/, std::int64_t count) {
  std::memmove(out, a, count * kWidth);
}

// Each of the three below is called with `from` or `to` a narrow dtype, kNarrow, and the other the one that
// next_dtype gives.

// An integer narrower than a byte lies in the low bits, and the others are 0.
template <DType kNarrow>
Loop narrow_integer_loop(DType from) {
  constexpr bool kSigned = is_signed_integer(kNarrow);
  constexpr int kBits = scalar::integer_bits(kNarrow);
  using Bits = std::conditional_t<kBits == 16, std::uint16_t, std::uint8_t>;
  using Wide = std::conditional_t<kSigned, std::int32_t, std::uint32_t>;
  constexpr bool kHot = kBits == 8;
  if (from == kNarrow) {
    return loop_of<Bits, kHot>(
        [](Bits bits) { return static_cast<Wide>(std::uint32_t{bits} << (32 - kBits)) >> (32 - kBits); });
  }
  constexpr std::int32_t kMask = (1 << kBits) - 1;
  if (from != DType::F32)
    return loop_of<std::int32_t>([](std::int32_t x) { return static_cast<Bits>(x & kMask); });
  return loop_of<float, kHot>([](float x) {
    constexpr auto kMost = static_cast<float>(kSigned ? kMask >> 1 : kMask);
    constexpr float kLeast = kSigned ? -kMost - 1 : 0;
    const float raised = x > kLeast ? x : kLeast;
    const float inside = raised < kMost ? raised : kMost;
    return static_cast<Bits>(static_cast<std::int32_t>(std::isnan(x) ? 0 : inside) & kMask);
  });
}

template <DType kNarrow>
Loop half_loop(DType from) {
  if (from == kNarrow) {
    return loop_of<std::uint16_t, true>([](std::uint16_t bits) {
      return kNarrow == DType::F16 ? scalar::from_f16(bits) : scalar::from_bf16(bits);
    });
  }
  return loop_of<float, true>(
      [](float x) { return kNarrow == DType::F16 ? scalar::to_f16(x) : scalar::to_bf16(x); });
}

template <DType kNarrow>
Loop small_float_loop(DType from) {
  if (from == kNarrow)
    return loop_of<std::uint8_t>([](std::uint8_t code) { return from_small_float(kNarrow, code); });
  return loop_of<float>([](float x) { return to_small_float(kNarrow, x); });
}

template <DType kNarrow, DType... kOthers>
Loop narrow_loop_among(DType narrow, DType from) {
  if constexpr (sizeof...(kOthers) > 0) {
    if (narrow != kNarrow) return narrow_loop_among<kOthers...>(narrow, from);
  }
  if constexpr (is_integer(kNarrow))
    return narrow_integer_loop<kNarrow>(from);
  else if constexpr (is_float(kNarrow))
    return half_loop<kNarrow>(from);
  else
    return small_float_loop<kNarrow>(from);
}

// The next dtype on the way. A narrow one is entered from its loop_dtype, or from f32 if it saturates.
DType next_dtype(DType from, DType to) {
  if (loop_dtype(from) != from) return loop_dtype(from);
  if (is_complex(from)) return is_complex(to) ? to : real_dtype(from);
  DType before = is_complex(to) ? real_dtype(to) : loop_dtype(to);
  if (is_float(from) && before != to && is_integer(to)) before = DType::F32;
  return from == before ? to : before;
}

Loop step_loop(DType from, DType to) {
  using enum DType;
  if (is_complex(from) || is_complex(to)) return complex_convert_loop(from, to);
  if (const DType narrow = loop_dtype(from) != from ? from : to; loop_dtype(narrow) != narrow) {
    return narrow_loop_among<BF16, F16, S8, U8, S16, U16, S1, S2, S4, U1, U2, U4, F8E4M3FN, F8E5M2, F8E8M0FNU,
                             F8E4M3FNUZ, F8E5M2FNUZ, F8E4M3B11FNUZ, F8E4M3, F8E3M4, F6E2M3FN, F6E3M2FN,
                             F4E2M1FN>(narrow, from);
  }
  return with_type(from, [&]<class From>(From) {
    return with_type(to, []<class To>(To) {
      constexpr bool kHot = (std::is_same_v<To, float> && sizeof(From) <= 4) ||
                            (std::is_same_v<To, std::uint32_t> && std::is_same_v<From, std::uint64_t>);
      return loop_of<From, kHot>([](From x) { return scalar::convert<To>(x); });
    });
  });
}

}  // namespace

Loop copy_loop(DType dtype) {
  switch (byte_width(dtype)) {
    case 1:
      return copy_elements<1>;
    case 2:
      return copy_elements<2>;
    case 4:
      return copy_elements<4>;
    case 8:
      return copy_elements<8>;
    default:
      return copy_elements<kWidestElement>;
  }
}

Conversion::Conversion(DType from, DType to) : from_(from) {
  if (from == to) steps_.push_back({to, copy_loop(to)});
  while (from != to) {
    const DType next = next_dtype(from, to);
    // Rounding to odd on the way keeps f64 from being rounded twice.
    const bool on_the_way = from == DType::F64 && next == DType::F32 && loop_dtype(to) != to;
    steps_.push_back({next, on_the_way ? loop_of<double>([](double x) { return scalar::narrow_to_odd(x); })
                                       : step_loop(from, next)});
    from = next;
  }
}

void Conversion::run(std::byte* out, const std::byte* in, std::int64_t count) const {
  constexpr std::int64_t kBatch = 256;
  alignas(kWidestElement) std::array<std::array<std::byte, kBatch * kWidestElement>, 2> between;
  const std::int64_t batch = steps_.size() == 1 ? count : kBatch;
  for (std::int64_t first = 0; first < count; first += batch) {
    const std::byte* source = in + first * byte_width(from_);
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      std::byte* const target =
          i + 1 == steps_.size() ? out + first * byte_width(steps_[i].to) : between[i % 2].data();
      steps_[i].loop(target, source, nullptr, nullptr, std::min(batch, count - first));
      source = target;
    }
  }
}

}  // namespace meshard::cpu
