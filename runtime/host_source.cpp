#include "runtime/host_source.hpp"

#include <algorithm>
#include <cstring>

#include "runtime/io/runs.hpp"
#include "runtime/scalar_ops.hpp"
#include "runtime/small_float.hpp"

namespace meshard {
namespace {

Scalar element_at(const Initializer& source, DType dtype, std::int64_t position) {
  switch (source.kind) {
    case Initializer::Kind::Arange:
      return scalar::arange_element(source.value, source.step, position);
    case Initializer::Kind::Random:
      return scalar::random_element(dtype, source.seed, position);
    case Initializer::Kind::Literal:
      return (*source.elements)[position];
    default:
      return source.value;
  }
}

void repeat_first(std::byte* out, int width, std::int64_t count) {
  for (std::int64_t done = 1; done < count; done *= 2)
    std::memcpy(out + done * width, out, std::min(done, count - done) * width);
}

}  // namespace

void store_element(DType dtype, Scalar value, std::byte* out) {
  const int width = byte_width(dtype);
  if (computes(dtype)) {
    scalar::store(dtype, out, 0, value);
  } else if (dtype == DType::C64 || dtype == DType::C128) {
    std::fill_n(out, width, std::byte{});
    scalar::store(real_dtype(dtype), out, 0, value);
  } else if (is_integer(dtype)) {
    const std::uint64_t bits = value.integer & (~std::uint64_t{0} >> (64 - scalar::integer_bits(dtype)));
    std::memcpy(out, &bits, width);  // the low bytes come first
  } else {
    // f8e8m0fnu has no zero, so zeros() gives its least number.
    *out = std::byte(dtype == DType::F8E8M0FNU && value.real == 0 ? 0 : to_small_float(dtype, value.real));
  }
}

void generate_element(const Initializer& source, DType dtype, std::int64_t position, std::byte* out) {
  // The codes from 0 to 15 are small finite numbers in every 8-bit float.
  if (source.kind == Initializer::Kind::Random && !computes(dtype) && byte_width(dtype) == 1)
    dtype = DType::U8;
  store_element(dtype, element_at(source, dtype, position), out);
}

void fill_elements(DType dtype, Scalar value, std::byte* out, std::int64_t count) {
  if (count == 0) return;
  store_element(dtype, value, out);
  repeat_first(out, byte_width(dtype), count);
}

void fill_sum_identity(DType dtype, std::byte* out, std::int64_t count) {
  if (is_complex(dtype)) {
    fill_sum_identity(real_dtype(dtype), out, 2 * count);
  } else {
    fill_elements(dtype, {.real = -0.0}, out, count);
  }
}

ElementBytes element_bytes(DType dtype, Scalar value) {
  ElementBytes element;
  store_element(dtype, value, element.bytes.data());
  return element;
}

ElementBytes sum_identity_bytes(DType dtype) {
  ElementBytes element;
  fill_sum_identity(dtype, element.bytes.data(), 1);
  return element;
}

void generate_on_host(const Initializer& source, const Type& type, BoxView box, std::byte* out) {
  if (is_empty(box)) return;
  const int width = byte_width(type.dtype);
  const bool dense = source.kind == Initializer::Kind::Dense;
  if (dense && std::ssize(*source.bytes) == width) {
    std::memcpy(out, source.bytes->data(), width);
    repeat_first(out, width, element_count(shape_of(box)));
    return;
  }
  for_each_run(shape_of(box), strides_in(whole_box(type.shape), box), strides_in(box, box),
               [&](std::int64_t position, std::int64_t at, std::int64_t count) {
                 if (dense) {
                   std::memcpy(out + at * width, source.bytes->data() + position * width, count * width);
                   return;
                 }
                 for (std::int64_t i = 0; i < count; ++i) {
                   generate_element(source, type.dtype, position + i, out + (at + i) * width);
                 }
               });
}

}  // namespace meshard
