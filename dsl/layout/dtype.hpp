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
};

constexpr bool computes(DType dtype) { return dtype <= DType::F64; }

// Of the dtypes that compute.
constexpr bool is_float(DType dtype) { return dtype >= DType::F16 && dtype <= DType::F64; }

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

// What overlapping chunks mean: equal copies, or partial values that fold to the array's.
enum class Mode : std::uint8_t { Replica, Sum, Prod, Min, Max };

}  // namespace meshard
