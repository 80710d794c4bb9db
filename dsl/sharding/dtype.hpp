// Element types.
#pragma once

#include <cstdint>

namespace meshard {

// Those up to F64 compute; the rest can only be laid out and moved.
enum class DType : std::uint8_t {
  Pred,
  S8,
  U8,
  S32,
  S64,
  F16,
  BF16,
  F32,
  F64,
  S16,
  U16,
  U32,
  U64,
  C64,
  C128,
  F8E4M3FN,
  F8E5M2,
  F8E8M0FNU,
  F8E4M3FNUZ,
  F8E5M2FNUZ,
  F8E4M3B11FNUZ,
  F8E4M3,
  F8E3M4,
  // Narrower than a byte, but stored one to a byte, as JAX stores them.
  F6E2M3FN,
  F6E3M2FN,
  F4E2M1FN,
  S1,
  S2,
  S4,
  U1,
  U2,
  U4,
};

constexpr bool is_signed_integer(DType dtype) {
  using enum DType;
  return dtype == S8 || dtype == S16 || dtype == S32 || dtype == S64 || dtype == S1 || dtype == S2 ||
         dtype == S4;
}

constexpr bool is_unsigned_integer(DType dtype) {
  using enum DType;
  return dtype == U8 || dtype == U16 || dtype == U32 || dtype == U64 || dtype == U1 || dtype == U2 ||
         dtype == U4;
}

constexpr bool is_integer(DType dtype) { return is_signed_integer(dtype) || is_unsigned_integer(dtype); }

constexpr bool is_complex(DType dtype) { return dtype == DType::C64 || dtype == DType::C128; }

// Of a complex number's real and imaginary parts. Any other dtype is its own.
constexpr DType real_dtype(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::C64 ? DType::F32 : DType::F64;
}

constexpr bool computes(DType dtype) { return dtype <= DType::F64; }

// Of the dtypes that compute.
constexpr bool is_float(DType dtype) { return dtype >= DType::F16 && dtype <= DType::F64; }

// The floats of eight bits or fewer.
constexpr bool is_small_float(DType dtype) {
  return dtype != DType::Pred && !is_integer(dtype) && !is_complex(dtype) && !is_float(dtype);
}

// f16 and bf16 compute as f32.
constexpr DType compute_dtype(DType dtype) {
  return dtype == DType::F16 || dtype == DType::BF16 ? DType::F32 : dtype;
}

constexpr int byte_width(DType dtype) {
  switch (dtype) {
    case DType::F16:
    case DType::BF16:
    case DType::S16:
    case DType::U16:
      return 2;
    case DType::S32:
    case DType::F32:
    case DType::U32:
      return 4;
    case DType::S64:
    case DType::F64:
    case DType::U64:
    case DType::C64:
      return 8;
    case DType::C128:
      return 16;
    default:
      return 1;
  }
}

// What overlapping chunks mean: equal copies, or partial values that reduce to the array's.
enum class Mode : std::uint8_t { Replica, Sum, Prod, Min, Max };

}  // namespace meshard
