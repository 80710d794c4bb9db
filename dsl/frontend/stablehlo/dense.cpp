#include "dsl/frontend/stablehlo/dense.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <ranges>
#include <vector>

#include <fmt/core.h>

#include "dsl/frontend/stablehlo/literals.hpp"
#include "dsl/frontend/stablehlo/types.hpp"
#include "dsl/ops/elementwise.hpp"
#include "dsl/sharding/notation/paste.hpp"
#include "dsl/support/limits.hpp"
#include "dsl/support/wording.hpp"

namespace meshard::stablehlo {
namespace {

using Bytes = std::vector<std::byte>;

// A float of 16 bits or fewer.
struct FloatFormat {
  enum class Specials : std::uint8_t { Ieee, NanIsAllOnes, NanIsMinusZero, None };

  int exponent_bits = 0;
  int mantissa_bits = 0;
  int bias = 0;
  Specials specials = Specials::Ieee;

  [[nodiscard]] unsigned sign_bit() const { return 1U << (exponent_bits + mantissa_bits); }
  // The bits of the largest finite number.
  [[nodiscard]] unsigned largest() const {
    if (specials == Specials::Ieee) return sign_bit() - (1U << mantissa_bits) - 1;
    return sign_bit() - (specials == Specials::NanIsAllOnes ? 2 : 1);
  }
};

FloatFormat format_of(DType dtype) {
  using enum FloatFormat::Specials;
  switch (dtype) {
    case DType::F16:
      return {5, 10, 15, Ieee};
    case DType::BF16:
      return {8, 7, 127, Ieee};
    case DType::F8E4M3FN:
      return {4, 3, 7, NanIsAllOnes};
    case DType::F8E5M2:
      return {5, 2, 15, Ieee};
    case DType::F8E8M0FNU:
      return {8, 0, 127, NanIsAllOnes};
    case DType::F8E4M3FNUZ:
      return {4, 3, 8, NanIsMinusZero};
    case DType::F8E5M2FNUZ:
      return {5, 2, 16, NanIsMinusZero};
    case DType::F8E4M3B11FNUZ:
      return {4, 3, 11, NanIsMinusZero};
    case DType::F8E4M3:
      return {4, 3, 7, Ieee};
    case DType::F8E3M4:
      return {3, 4, 3, Ieee};
    case DType::F6E2M3FN:
      return {2, 3, 1, None};
    case DType::F6E3M2FN:
      return {3, 2, 3, None};
    case DType::F4E2M1FN:
      return {2, 1, 1, None};
    default:
      internal_error("a dtype is no narrow float");
  }
}

std::uint64_t mask_of(DType dtype) { return ~std::uint64_t{0} >> (64 - ops::bit_width(dtype)); }

// Reads the codes past the largest as numbers too.
double magnitude_of(const FloatFormat& format, unsigned bits) {
  const int exponent = static_cast<int>(bits >> format.mantissa_bits);
  const unsigned one = 1U << format.mantissa_bits;
  const bool subnormal = exponent == 0 && format.mantissa_bits > 0;
  return std::ldexp((bits & (one - 1)) + (subnormal ? 0 : one),
                    exponent + (subnormal ? 1 : 0) - format.bias - format.mantissa_bits);
}

double float_of(std::uint64_t bits, DType dtype) {
  if (dtype == DType::F64) return std::bit_cast<double>(bits);
  if (dtype == DType::F32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  const FloatFormat format = format_of(dtype);
  if (format.specials == FloatFormat::Specials::NanIsMinusZero && bits == format.sign_bit()) return kNan;
  const unsigned code = bits & (format.sign_bit() - 1);
  double magnitude = code <= format.largest() ? magnitude_of(format, code) : kNan;
  if (format.specials == FloatFormat::Specials::Ieee && code == format.largest() + 1)
    magnitude = std::numeric_limits<double>::infinity();
  return std::copysign(magnitude, (bits & format.sign_bit()) != 0 ? -1 : 1);
}

[[noreturn]] void refuse_number(std::string_view text, DType dtype) {
  bad_input(fmt::format("{} is no number of dtype {}", excerpt(text), dtype_name(dtype)));
}

template <class Number, class... Base>
Number number_in(std::string_view digits, std::string_view text, DType dtype, Base... base) {
  Number number{};
  const auto [end, failure] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base...);
  if (failure != std::errc() || end != digits.data() + digits.size()) refuse_number(text, dtype);
  return number;
}

// Rounds to the nearest, and a tie to even.
std::uint64_t float_bits(std::string_view text, DType dtype) {
  const auto number = number_in<double>(text, text, dtype);
  if (!std::isfinite(number)) refuse_number(text, dtype);
  if (dtype == DType::F64) return std::bit_cast<std::uint64_t>(number);
  if (dtype == DType::F32) return std::bit_cast<std::uint32_t>(static_cast<float>(number));
  const FloatFormat format = format_of(dtype);
  // Magnitudes ascend with their codes.
  const auto codes = std::views::iota(0U, format.largest() + 1);
  const auto nearest = std::ranges::partition_point(codes, [&](unsigned code) {
    const double halfway = (magnitude_of(format, code) + magnitude_of(format, code + 1)) / 2;
    return std::abs(number) > halfway || (std::abs(number) == halfway && code % 2 == 1);
  });
  if (nearest == codes.end()) refuse_number(text, dtype);
  const bool unsigned_zero = *nearest == 0 && format.specials == FloatFormat::Specials::NanIsMinusZero;
  const unsigned bits = *nearest | (std::signbit(number) && !unsigned_zero ? format.sign_bit() : 0);
  if (bits > mask_of(dtype)) refuse_number(text, dtype);
  return bits;
}

bool is_integral(DType dtype) { return is_integer(dtype) || dtype == DType::Pred; }

// Of a real dtype. MLIR's integers have no sign, so 255 is an i8 as -1 is.
std::uint64_t bits_of(std::string_view text, DType dtype) {
  if (dtype == DType::Pred && (text == "true" || text == "false")) return text == "true" ? 1 : 0;
  const bool hex = text.starts_with("0x");
  if (!hex && !is_integral(dtype)) return float_bits(text, dtype);
  const bool negative = text.starts_with('-');
  const auto magnitude = hex ? number_in<std::uint64_t>(text.substr(2), text, dtype, 16)
                             : number_in<std::uint64_t>(text.substr(negative ? 1 : 0), text, dtype);
  const std::uint64_t mask = mask_of(dtype);
  if (magnitude > (negative ? mask / 2 + 1 : mask) || (negative && is_unsigned_integer(dtype)))
    refuse_number(text, dtype);
  return (negative ? -magnitude : magnitude) & mask;
}

Scalar scalar_at(const std::byte* element, DType dtype) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, element, byte_width(dtype));
  if (!is_integral(dtype)) return {.real = float_of(bits, dtype)};
  const int unused = 64 - ops::bit_width(dtype);
  const std::int64_t integer = is_signed_integer(dtype) ? static_cast<std::int64_t>(bits << unused) >> unused
                                                        : static_cast<std::int64_t>(bits);
  return {is_signed_integer(dtype) ? static_cast<double>(integer) : static_cast<double>(bits), integer};
}

[[noreturn]] void refuse_hex(std::string_view literal) {
  bad_input(fmt::format("{} is not bytes in hexadecimal", excerpt(literal)));
}

Bytes hex_bytes(std::string_view literal, const Type& type) {
  if (!literal.starts_with("\"0x") || literal.size() % 2 != 0) refuse_hex(literal);
  const std::string_view digits = literal.substr(3, literal.size() - 4);
  Bytes bytes(digits.size() / 2);
  // A table of rotary embeddings has megabytes of these.
  static constexpr std::array<int, 256> kValues = [] {
    std::array<int, 256> values{};
    values.fill(-1);
    for (int digit = 0; digit < 16; ++digit) {
      for (const char c : {"0123456789ABCDEF"[digit], "0123456789abcdef"[digit]})
        values[static_cast<unsigned char>(c)] = digit;
    }
    return values;
  }();
  const char* digit = digits.data();
  int all = 0;
  for (std::byte& byte : bytes) {
    const int high = kValues[static_cast<unsigned char>(*digit++)];
    const int low = kValues[static_cast<unsigned char>(*digit++)];
    all |= high | low;
    byte = static_cast<std::byte>(high * 16 + low);
  }
  if (all < 0) refuse_hex(literal);
  const std::int64_t size = std::ssize(bytes);
  const std::int64_t count = element_count(type.shape);
  // Older versions of MLIR pack booleans eight to a byte.
  if (type.dtype == DType::Pred && size != count && size == (count + 7) / 8) {
    Bytes unpacked(count);
    for (std::int64_t i = 0; i < count; ++i) unpacked[i] = bytes[i / 8] >> (i % 8) & std::byte{1};
    return unpacked;
  }
  if (size != byte_size(type) && size != byte_width(type.dtype)) {
    bad_input(fmt::format("the constant has {}, but {} has {}", counted(size, "byte"), type_text(type),
                          byte_size(type)));
  }
  if (ops::bit_width(type.dtype) < 8) {
    for (std::byte& byte : bytes) byte &= static_cast<std::byte>(mask_of(type.dtype));
  }
  return bytes;
}

// All the elements, or one that stands for all.
Bytes dense_bytes(const DenseText& dense, const Type& type) {
  if (!dense.hex.empty()) return hex_bytes(dense.hex, type);
  if (dense.numbers.empty() && element_count(type.shape) == 0) return {};
  if (dense.numbers.empty() || (!dense.shape.empty() && dense.shape != type.shape)) {
    bad_input(fmt::format("the constant's elements have shape [{}], but its type is {}",
                          dense.shape.empty() ? "0" : join(dense.shape, ","), type_text(type)));
  }
  const std::int64_t parts = is_complex(type.dtype) ? 2 : 1;
  if (dense.complex != is_complex(type.dtype) ||
      std::ssize(dense.numbers) != parts * element_count(dense.shape))
    bad_input(fmt::format("the constant's elements are not all of dtype {}", dtype_name(type.dtype)));
  DType part = type.dtype;
  if (dense.complex) part = real_dtype(type.dtype);
  const std::size_t width = byte_width(part);
  Bytes bytes(dense.numbers.size() * width);
  for (std::size_t i = 0; i < dense.numbers.size(); ++i) {
    const std::uint64_t bits = bits_of(dense.numbers[i], part);
    std::memcpy(&bytes[i * width], &bits, width);
  }
  return bytes;
}

// MLIR wants a point in a float, and has no words for NaN and the infinities: those are given by their bits.
template <class Float, class Bits>
std::string wide_float_text(Float number) {
  if (!std::isfinite(number)) return fmt::format("0x{:X}", std::bit_cast<Bits>(number));
  std::string text = fmt::format("{}", number);
  if (text.find('.') == std::string::npos) text.insert(std::min(text.find('e'), text.size()), ".0");
  return text;
}

std::string narrow_float_text(double number, DType dtype) {
  using enum FloatFormat::Specials;
  const FloatFormat format = format_of(dtype);
  const double overflows =
      (magnitude_of(format, format.largest()) + magnitude_of(format, format.largest() + 1)) / 2;
  if (std::abs(number) < overflows) return wide_float_text<double, std::uint64_t>(number);
  // A format without infinities overflows to NaN, and one without NaN saturates.
  unsigned bits = format.specials == None ? format.largest() : format.largest() + 1;
  if (format.specials == Ieee && std::isnan(number)) bits |= 1U << (format.mantissa_bits - 1);
  return fmt::format("0x{:X}", (number < 0 ? bits | format.sign_bit() : bits) & mask_of(dtype));
}

}  // namespace

std::string element_text(Scalar number, DType dtype) {
  if (dtype == DType::Pred) return number.integer != 0 ? "true" : "false";
  if (is_integer(dtype)) {
    const std::uint64_t bits = static_cast<std::uint64_t>(number.integer) & mask_of(dtype);
    if (is_unsigned_integer(dtype)) return std::to_string(bits);
    return std::to_string(scalar_at(reinterpret_cast<const std::byte*>(&bits), dtype).integer);
  }
  if (is_complex(dtype)) return fmt::format("({}, 0.0)", element_text(number, real_dtype(dtype)));
  if (dtype == DType::F64) return wide_float_text<double, std::uint64_t>(number.real);
  if (dtype == DType::F32) return wide_float_text<float, std::uint32_t>(static_cast<float>(number.real));
  return narrow_float_text(number.real, dtype);
}

std::pair<Scalar, Scalar> extremes(DType dtype) {
  if (is_integral(dtype)) {
    const auto most = static_cast<std::int64_t>(mask_of(dtype) >> (is_signed_integer(dtype) ? 1 : 0));
    return {{.integer = is_signed_integer(dtype) ? ~most : 0}, {.integer = most}};
  }
  double most = std::numeric_limits<double>::infinity();
  if (is_small_float(dtype) && format_of(dtype).specials != FloatFormat::Specials::Ieee)
    most = magnitude_of(format_of(dtype), format_of(dtype).largest());
  return {{dtype == DType::F8E8M0FNU ? magnitude_of(format_of(dtype), 0) : -most}, {most}};
}

Initializer read_dense(std::string_view text, const Type& type) {
  const DenseText dense = read_dense_text(text);
  if (!dense.type.empty()) ir::expect_type(read_type(dense.type), type, "the value");
  Bytes bytes = dense_bytes(dense, type);
  if (bytes.empty()) bytes.resize(byte_width(type.dtype));
  if (std::ssize(bytes) == byte_width(type.dtype) && !is_complex(type.dtype))
    return {.kind = Initializer::Kind::Fill, .value = scalar_at(bytes.data(), type.dtype)};
  return {.kind = Initializer::Kind::Dense, .bytes = std::make_shared<const Bytes>(std::move(bytes))};
}

Shape read_dense_integers(std::string_view text) {
  const DenseText dense = read_dense_text(text);
  const Type type = read_type(dense.type);
  const std::int64_t count = element_count(type.shape);
  // The longest that an op has is a pair for each device.
  if (!is_integral(type.dtype) || count > 2 * limits::kDevices)
    bad_input(fmt::format("an attribute of type {} is no list of dimensions or devices", type_text(type)));
  const Bytes bytes = dense_bytes(dense, type);
  const std::int64_t step = std::ssize(bytes) == byte_size(type) ? byte_width(type.dtype) : 0;
  Shape numbers(count);
  for (std::int64_t i = 0; i < count; ++i) numbers[i] = scalar_at(&bytes[i * step], type.dtype).integer;
  return numbers;
}

}  // namespace meshard::stablehlo
