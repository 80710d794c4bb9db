#include "runtime/reference/tensor.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

namespace meshard::reference {
namespace {

std::uint64_t load_bits(DType dtype, const std::byte* at) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, at, byte_width(dtype));
  return bits;
}

}  // namespace

bool Real::is_exact() const {
  if (nan) return !has_number();
  return low == high && std::signbit(low) == std::signbit(high);
}

void Real::include(double number) {
  nan = nan || std::isnan(number);
  if (number < low || (number == low && std::signbit(number))) low = number;
  if (number > high || (number == high && !std::signbit(number))) high = number;
}

Real exact_real(double number) {
  Real real{.samples = {number, number, number}};
  real.include(number);
  return real;
}

void make_unbounded(Real& real) {
  real.low = -HUGE_VAL;
  real.high = HUGE_VAL;
  real.nan = true;
}

int bits_of(DType dtype) {
  if (has_one_real(dtype)) return format_of(dtype).bits;
  if (dtype == DType::S1 || dtype == DType::U1 || dtype == DType::Pred) return 1;
  if (dtype == DType::S2 || dtype == DType::U2) return 2;
  return dtype == DType::S4 || dtype == DType::U4 ? 4 : 8 * byte_width(dtype);
}

Whole range_of(DType dtype) {
  const Wide count = Wide{1} << bits_of(dtype);
  return is_signed_integer(dtype) ? Whole{-count / 2, count / 2 - 1} : Whole{0, count - 1};
}

Wide wrapped(DType dtype, Wide number) {
  if (dtype == DType::Pred) return number != 0 ? 1 : 0;
  const Whole range = range_of(dtype);
  const Wide mask = range.high - range.low;
  const Wide bits = number & mask;
  return bits > range.high ? bits - mask - 1 : bits;
}

Tensor::Tensor(Type type)
    : type_(std::move(type)), size_(element_count(type_.shape)), bytes_(byte_size(type_)) {}

double Tensor::most_bytes(const Type& type) {
  const std::size_t doubtful =
      has_reals(type.dtype) ? sizeof(Real) * (is_complex(type.dtype) ? 2 : 1) : sizeof(Whole);
  return static_cast<double>(element_count(type.shape)) *
         static_cast<double>(byte_width(type.dtype) + doubtful);
}

std::span<const std::byte> Tensor::bytes_at(std::int64_t i) const {
  return std::span(bytes_).subspan(i * byte_width(type_.dtype), byte_width(type_.dtype));
}

DType Tensor::real_dtype() const { return meshard::real_dtype(type_.dtype); }

Real Tensor::real(std::int64_t i) const {
  if (!reals_.empty()) return reals_[i];
  const DType dtype = real_dtype();
  return exact_real(decoded(dtype, load_bits(dtype, &bytes_[i * byte_width(dtype)])));
}

Whole Tensor::whole(std::int64_t i) const {
  if (!wholes_.empty()) return wholes_[i];
  return exact_whole(wrapped(type_.dtype, load_bits(type_.dtype, bytes_at(i).data())));
}

bool Tensor::knows_bits(std::int64_t i) const {
  if (has_wholes(type_.dtype)) return whole(i).is_exact();
  if (is_exact() && !has_computed_nan_) return true;
  const auto is_number = [&](std::int64_t part) { return real(part).is_exact() && !real(part).nan; };
  return is_complex(type_.dtype) ? is_number(2 * i) && is_number(2 * i + 1) : is_number(i);
}

void Tensor::set(std::int64_t i, const Real& real) {
  has_computed_nan_ = has_computed_nan_ || real.nan;
  if (reals_.empty() && real.is_exact()) {
    const DType dtype = real_dtype();
    const std::uint64_t bits = encoded(dtype, real.nan ? NAN : real.low);
    std::memcpy(&bytes_[i * byte_width(dtype)], &bits, byte_width(dtype));
    return;
  }
  if (reals_.empty()) {
    std::vector<Real> reals(real_count());
    for (std::int64_t j = 0; j < real_count(); ++j) reals[j] = this->real(j);
    reals_ = std::move(reals);
    bytes_ = std::vector<std::byte>();
  }
  static std::atomic<std::uint64_t> identities = 0;
  reals_[i] = real;
  if (real.identity == 0) reals_[i].identity = ++identities;
}

void Tensor::set(std::int64_t i, const Whole& whole) {
  if (wholes_.empty() && whole.is_exact()) {
    std::memcpy(&bytes_[i * byte_width(type_.dtype)], &whole.low, byte_width(type_.dtype));
    return;
  }
  if (wholes_.empty()) {
    std::vector<Whole> wholes(size_);
    for (std::int64_t j = 0; j < size_; ++j) wholes[j] = this->whole(j);
    wholes_ = std::move(wholes);
    bytes_ = std::vector<std::byte>();
  }
  wholes_[i] = whole;
}

void Tensor::copy(std::int64_t i, const Tensor& from, std::int64_t j) {
  if (is_exact() && from.is_exact()) {
    std::ranges::copy(from.bytes_at(j), &bytes_[i * byte_width(type_.dtype)]);
    has_computed_nan_ = has_computed_nan_ || (from.has_computed_nan_ && !from.knows_bits(j));
  } else if (is_complex(type_.dtype)) {
    for (const int part : {0, 1}) set(2 * i + part, from.real(2 * j + part));
  } else if (has_one_real(type_.dtype)) {
    set(i, from.real(j));
  } else {
    set(i, from.whole(j));
  }
}

Tensor picked(const Tensor& tensor, const Shape& positions, Shape shape) {
  Tensor result({tensor.type().dtype, std::move(shape)});
  for (std::int64_t at = 0; at < result.size(); ++at) {
    if (positions[at] >= 0) result.copy(at, tensor, positions[at]);
  }
  return result;
}

Tensor element_of(const Tensor& tensor, std::int64_t at) {
  Tensor element({tensor.type().dtype, {}});
  element.copy(0, tensor, at);
  return element;
}

Shape strides_of_shape(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t d = shape.size(); d-- > 1;) strides[d - 1] = strides[d] * shape[d];
  return strides;
}

}  // namespace meshard::reference
