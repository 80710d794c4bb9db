// The interpreters' values: a thread's lanes of words, and how they are loaded and stored.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "runtime/cuda/device.cuh"
#include "runtime/scalar_ops.hpp"

namespace meshard::cuda {

template <class Word>
using Lanes = Pack<Word, kLanes>;

template <class Word, int N = kLanes, class Make>
MESHARD_DEVICE Pack<Word, N> make_lanes(Make make) {
  Pack<Word, N> lanes;
#pragma unroll
  for (int lane = 0; lane < N; ++lane) lanes.items[lane] = static_cast<Word>(make(lane));
  return lanes;
}

template <class Word, int N, class Change>
MESHARD_DEVICE Pack<Word, N> each_lane(const Pack<Word, N>& lanes, Change change) {
  return make_lanes<Word, N>([&](int lane) { return change(lanes.items[lane]); });
}

template <class Word, int N = kLanes>
MESHARD_DEVICE Pack<Word, N> splat(std::uint64_t word) {
  return make_lanes<Word, N>([&](int) { return word; });
}

// M lanes, from number `first` on.
template <int M = kLanes, class Word, int N>
MESHARD_DEVICE Pack<Word, M> part(const Pack<Word, N>& lanes, int first) {
  return make_lanes<Word, M>([&](int lane) { return lanes.items[first + lane]; });
}

// Joins make(0), make(1) and so on, which each give Lanes.
template <class Word, int N, class Make>
MESHARD_DEVICE Pack<Word, N> make_packs(Make make) {
  Pack<Word, N> all;
#pragma unroll
  for (int pack = 0; pack < N / kLanes; ++pack) {
    const auto lanes = make(pack);
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) all.items[pack * kLanes + lane] = lanes.items[lane];
  }
  return all;
}

template <class T>
MESHARD_DEVICE T from_word(std::uint64_t word) {
  if constexpr (std::is_floating_point_v<T>) {
    return scalar::bits_as<T>(static_cast<scalar::Wrapping<T>>(word));
  } else {
    return static_cast<T>(word);
  }
}

template <class T>
MESHARD_DEVICE std::uint64_t to_word(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    return scalar::bits_as<scalar::Wrapping<T>>(value);
  } else {
    return static_cast<std::uint64_t>(value);
  }
}

// The low `bits` bits of a word, extended with zeros or with their sign.
template <class Word>
MESHARD_DEVICE Word extend(Word word, int bits, bool is_signed) {
  const int spare = 8 * static_cast<int>(sizeof(Word)) - bits;
  const Word raised = word << spare;
  return is_signed ? static_cast<Word>(static_cast<std::make_signed_t<Word>>(raised) >> spare)
                   : raised >> spare;
}

// Rounds floats to their dtype, and wraps integers.
template <class Word, int N>
MESHARD_DEVICE Pack<Word, N> rounded(DType dtype, const Pack<Word, N>& words) {
  if (dtype == DType::BF16) {  // a pair whose lower half is zero has the float's bits
    return each_lane(words, [](Word x) {
      return scalar::bits_as<std::uint32_t>(__floats2bfloat162_rn(0, from_word<float>(x)));
    });
  }
  if (dtype == DType::F16)
    return each_lane(words,
                     [](Word x) { return to_word(__half2float(__float2half_rn(from_word<float>(x)))); });
  if (dtype == DType::F32 || !is_integer(dtype)) return words;
  const int bits = scalar::integer_bits(dtype);
  if (bits == 8 * sizeof(Word)) return words;
  const bool is_signed = is_signed_integer(dtype);
  return each_lane(words, [&](Word x) { return extend(x, bits, is_signed); });
}

// From elements as they are stored to words.
template <class Word, int N>
MESHARD_DEVICE Pack<Word, N> decode(DType dtype, const Pack<Word, N>& stored) {
  if (dtype == DType::BF16)
    return each_lane(stored,
                     [](Word x) { return to_word(scalar::from_bf16(static_cast<std::uint16_t>(x))); });
  if (dtype == DType::F16)
    return each_lane(stored, [](Word x) { return to_word(scalar::from_f16(static_cast<std::uint16_t>(x))); });
  if (dtype == DType::Pred) return each_lane(stored, [](Word x) { return x != 0; });
  return rounded(dtype, stored);
}

// Gives a rounded word's bits, and a decoded element its own back, even a NaN: a bitcast must keep them.
template <class Word, int N>
MESHARD_DEVICE Pack<Word, N> encode(DType dtype, const Pack<Word, N>& words) {
  if (dtype == DType::BF16) return each_lane(words, [](Word x) { return x >> 16; });
  if (dtype == DType::F16) {
    return each_lane(words, [](Word x) -> Word {
      const bool finite = (x & 0x7f800000U) != 0x7f800000U;
      return finite ? __half_as_ushort(__float2half_rn(from_word<float>(x)))
                    : ((x >> 16) & 0x8000U) | ((x >> 13) & 0x7fffU);
    });
  }
  if (!is_integer(dtype)) return words;
  const int bits = scalar::integer_bits(dtype);
  return each_lane(words, [&](Word x) { return extend(x, bits, false); });
}

// Where a thread's elements of an array are. Each of its packs has `count` lanes.
struct LaneAddress {
  std::byte* first;
  std::int64_t lane_stride, pack_stride;
  int count;

  template <class T>
  MESHARD_DEVICE T& at(int pack, int lane = 0) const {
    return *reinterpret_cast<T*>(first + pack * pack_stride + lane * lane_stride);
  }

  // Whether one access reaches all lanes of a pack.
  template <class Unit>
  [[nodiscard]] MESHARD_DEVICE bool is_vector() const {
    return count == kLanes && lane_stride == static_cast<std::int64_t>(sizeof(Unit)) &&
           (reinterpret_cast<std::uintptr_t>(first) | pack_stride) % alignof(Lanes<Unit>) == 0;
  }
};

// Lanes from `count` on repeat the first.
template <class Word, int N>
MESHARD_DEVICE Pack<Word, N> load(DType dtype, const LaneAddress& from) {
  Pack<Word, N> words{};
  with_unsigned(byte_width(dtype), [&](auto unit) {
    using Unit = decltype(unit);
    if constexpr (sizeof(Unit) <= sizeof(Word)) {
      if (from.is_vector<Unit>()) {
        words = make_packs<Word, N>([&](int pack) { return from.at<Lanes<Unit>>(pack); });
      } else if (from.lane_stride == 0) {
        words = make_packs<Word, N>([&](int pack) { return splat<Word>(from.at<Unit>(pack)); });
      } else {
        words = make_packs<Word, N>([&](int pack) {
          return make_lanes<Word>(
              [&](int lane) { return from.at<Unit>(pack, lane < from.count ? lane : 0); });
        });
      }
      if (sizeof(Unit) < 4 || sizeof(Unit) < sizeof(Word)) words = decode(dtype, words);
    }
  });
  return words;
}

template <class Word, int N>
MESHARD_DEVICE void store(DType dtype, const LaneAddress& to, const Pack<Word, N>& words) {
  with_unsigned(byte_width(dtype), [&](auto unit) {
    using Unit = decltype(unit);
    if constexpr (sizeof(Unit) <= sizeof(Word)) {
      const Pack<Word, N> stored = sizeof(Unit) < 4 ? encode(dtype, words) : words;
      const auto units = make_lanes<Unit, N>([&](int lane) { return stored.items[lane]; });
      if (to.is_vector<Unit>()) {
#pragma unroll
        for (int pack = 0; pack < N / kLanes; ++pack) to.at<Lanes<Unit>>(pack) = part(units, pack * kLanes);
        return;
      }
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i % kLanes < to.count) to.at<Unit>(i / kLanes, i % kLanes) = units.items[i];
      }
    }
  });
}

// One element of a dense array, as a wide word.
MESHARD_DEVICE std::uint64_t load_word(DType dtype, const std::byte* array, std::int64_t index) {
  Pack<std::uint64_t, 1> stored{};
  with_unsigned(byte_width(dtype),
                [&](auto unit) { stored.items[0] = reinterpret_cast<const decltype(unit)*>(array)[index]; });
  return decode(dtype, stored).items[0];
}

MESHARD_DEVICE void store_word(DType dtype, std::byte* array, std::int64_t index, std::uint64_t word) {
  const std::uint64_t stored = encode(dtype, Pack<std::uint64_t, 1>{{word}}).items[0];
  with_unsigned(byte_width(dtype), [&](auto unit) {
    reinterpret_cast<decltype(unit)*>(array)[index] = static_cast<decltype(unit)>(stored);
  });
}

}  // namespace meshard::cuda
