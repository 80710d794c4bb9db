#include "dsl/ops/elementwise_composites.hpp"

#include <array>
#include <limits>
#include <utility>

#include <fmt/core.h>

#include "dsl/ops/constant.hpp"
#include "dsl/ops/elementwise.hpp"
#include "dsl/ops/reduce.hpp"
#include "dsl/ops/shape.hpp"

namespace meshard::ops {
namespace {

using enum ScalarOp;
using ir::ValueId;

DType unsigned_like(DType dtype) {
  using enum DType;
  for (const DType candidate : {U1, U2, U4, U8, U16, U32, U64}) {
    if (bit_width(candidate) == bit_width(dtype) && !is_complex(dtype) && dtype != Pred) return candidate;
  }
  bad_input(fmt::format("the bits of {} cannot be split or joined", dtype_name(dtype)),
            "bitcast between integers or floats whose widths are powers of two");
}

// op(x, number), for an integer x.
ValueId with_integer(ir::Builder& builder, ScalarOp op, ValueId x, std::uint64_t number) {
  const Scalar scalar{static_cast<double>(number), static_cast<std::int64_t>(number)};
  return elementwise(builder, op, {x, fill(builder, scalar, {builder.type(x).dtype, {}})});
}

// f32 holds every value of the floats of eight bits or fewer, whose own bits follow no common layout.
ValueId as_ieee(ir::Builder& builder, ValueId x) {
  return is_small_float(builder.type(x).dtype) ? convert(builder, x, DType::F32) : x;
}

void expect_float(DType dtype) {
  if (!is_float(dtype) && !is_small_float(dtype))
    bad_input(fmt::format("it takes floats, not {}", dtype_name(dtype)));
}

class Pointwise : public ir::Op {
 public:
  Pointwise() : Op(ir::OpKind::Composite) {}

  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override {
    return pointwise_rule(types);
  }
  [[nodiscard]] ir::OpPriority priority() const override { return ir::OpPriority::Elementwise; }
};

class Square final : public Pointwise {
 public:
  [[nodiscard]] std::string_view name() const override { return "chlo.square"; }
  void verify(const ir::Signature& types) const override { Elementwise(Negate).verify(types); }
  [[nodiscard]] std::optional<ir::Values> expand(ir::Builder& builder, const ir::Values& operands,
                                                 const ir::Signature& /*types*/) const override {
    return ir::Values{elementwise(builder, Multiply, {operands[0], operands[0]})};
  }
};

class Conj final : public Pointwise {
 public:
  [[nodiscard]] std::string_view name() const override { return "chlo.conj"; }
  void verify(const ir::Signature& types) const override { Elementwise(Negate).verify(types); }
  [[nodiscard]] std::optional<ir::Values> expand(ir::Builder& builder, const ir::Values& operands,
                                                 const ir::Signature& types) const override {
    if (!is_complex(types.operand().dtype)) return operands;
    const ValueId real = elementwise(builder, Real, operands);
    const ValueId imag = elementwise(builder, Negate, {elementwise(builder, Imag, operands)});
    return ir::Values{elementwise(builder, Complex, {real, imag})};
  }
};

// Operands: the least value, the array, the greatest value.
class Clamp final : public Pointwise {
 public:
  [[nodiscard]] std::string_view name() const override { return "stablehlo.clamp"; }
  void verify(const ir::Signature& types) const override {
    ir::expect_counts(types, 3, 1);
    ir::expect_type(types.result(), types.operand(1));
    for (const int bound : {0, 2}) {
      if (types.operand(bound) != Type{types.result().dtype, {}})
        ir::expect_type(types.operand(bound), types.result(), bound == 0 ? "min" : "max");
    }
  }
  [[nodiscard]] std::optional<ir::Values> expand(ir::Builder& builder, const ir::Values& operands,
                                                 const ir::Signature& /*types*/) const override {
    const ValueId raised = elementwise(builder, Maximum, {operands[1], operands[0]});
    return ir::Values{elementwise(builder, Minimum, {raised, operands[2]})};
  }
};

class IsInf final : public Pointwise {
 public:
  // A `sign` of 0 stands for either.
  explicit IsInf(int sign) : sign_(sign) {}

  [[nodiscard]] std::string_view name() const override {
    if (sign_ == 0) return "chlo.is_inf";
    return sign_ > 0 ? "chlo.is_pos_inf" : "chlo.is_neg_inf";
  }
  void verify(const ir::Signature& types) const override { Elementwise(IsFinite).verify(types); }
  [[nodiscard]] std::optional<ir::Values> expand(ir::Builder& builder, const ir::Values& operands,
                                                 const ir::Signature& /*types*/) const override {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    ValueId x = as_ieee(builder, operands[0]);
    if (sign_ == 0) x = elementwise(builder, Abs, {x});
    const ValueId infinity =
        fill(builder, {.real = sign_ < 0 ? -kInfinity : kInfinity}, {builder.type(x).dtype, {}});
    return ir::Values{elementwise(builder, Equal, {x, infinity})};
  }

 private:
  int sign_;
};

class TotalOrderCompare final : public Pointwise {
 public:
  explicit TotalOrderCompare(ScalarOp direction) : compare_(direction) {}

  [[nodiscard]] std::string_view name() const override { return compare_.name(); }
  [[nodiscard]] std::string attributes() const override {
    return compare_.attributes() + ", type=TOTALORDER";
  }
  void verify(const ir::Signature& types) const override {
    compare_.verify(types);
    expect_float(types.operand().dtype);
  }
  [[nodiscard]] std::optional<ir::Values> expand(ir::Builder& builder, const ir::Values& operands,
                                                 const ir::Signature& /*types*/) const override {
    return ir::Values{
        elementwise(builder, compare_.op, {key(builder, operands[0]), key(builder, operands[1])})};
  }

 private:
  // An unsigned integer in the float's order: all bits of a negative number flip, and of any other the sign.
  static ValueId key(ir::Builder& builder, ValueId operand) {
    const ValueId x = as_ieee(builder, operand);
    const DType dtype = builder.type(x).dtype;
    const int sign_bit = bit_width(dtype) - 1;
    const ValueId bits = bitcast(builder, x, unsigned_like(dtype));
    const ValueId negative = with_integer(builder, ShiftRightArithmetic, bits, sign_bit);
    return elementwise(builder, Xor,
                       {bits, with_integer(builder, Or, negative, std::uint64_t{1} << sign_bit)});
  }

  Elementwise compare_;
};

// Rounds to a float of that format, which has no subnormal numbers, and keeps the dtype.
class ReducePrecision final : public Pointwise {
 public:
  ReducePrecision(std::int64_t exponent_bits, std::int64_t mantissa_bits)
      : exponent_bits_(exponent_bits), mantissa_bits_(mantissa_bits) {}

  [[nodiscard]] std::string_view name() const override { return "stablehlo.reduce_precision"; }
  [[nodiscard]] std::string attributes() const override {
    return fmt::format("exponent_bits={}, mantissa_bits={}", exponent_bits_, mantissa_bits_);
  }
  void verify(const ir::Signature& types) const override {
    ir::expect_counts(types, 1, 1);
    ir::expect_type(types.result(), types.operand());
    expect_float(types.operand().dtype);
    if (exponent_bits_ < 1 || mantissa_bits_ < 0)
      bad_input(fmt::format("it has {}, but they must be at least 1 and 0", attributes()));
  }
  [[nodiscard]] std::optional<ir::Values> expand(ir::Builder& builder, const ir::Values& operands,
                                                 const ir::Signature& types) const override {
    const ValueId x = as_ieee(builder, operands[0]);
    const DType dtype = builder.type(x).dtype;
    const int mantissa = mantissa_width(dtype);
    const int exponent = bit_width(dtype) - 1 - mantissa;
    if (mantissa_bits_ >= mantissa && exponent_bits_ >= exponent) return operands;

    ValueId bits = bitcast(builder, x, unsigned_like(dtype));
    if (mantissa_bits_ < mantissa) bits = round_off(builder, bits, mantissa - mantissa_bits_);
    if (exponent_bits_ < exponent) bits = limit_exponent(builder, bits, exponent, mantissa);
    const ValueId is_nan = elementwise(builder, NotEqual, {x, x});
    const ValueId rounded = elementwise(builder, Select, {is_nan, x, bitcast(builder, bits, dtype)});
    return ir::Values{convert(builder, rounded, types.result().dtype)};
  }

 private:
  static int mantissa_width(DType dtype) {
    if (dtype == DType::F16) return 10;
    if (dtype == DType::BF16) return 7;
    return dtype == DType::F32 ? 23 : 52;
  }

  // To nearest, ties to even. A carry runs into the exponent, as it should.
  static ValueId round_off(ir::Builder& builder, ValueId bits, std::int64_t dropped) {
    const std::uint64_t unit = std::uint64_t{1} << dropped;
    const ValueId odd =
        with_integer(builder, And, with_integer(builder, ShiftRightLogical, bits, dropped), 1);
    const ValueId raised = elementwise(builder, Add, {bits, with_integer(builder, Add, odd, unit / 2 - 1)});
    return with_integer(builder, ShiftLeft, with_integer(builder, ShiftRightLogical, raised, dropped),
                        dropped);
  }

  ValueId limit_exponent(ir::Builder& builder, ValueId bits, int exponent, int mantissa) const {
    constexpr std::uint64_t kOne = 1;
    const std::uint64_t bias = (kOne << (exponent - 1)) - 1;
    const std::uint64_t reach = (kOne << (exponent_bits_ - 1)) - 1;
    const std::uint64_t all_ones = ((kOne << exponent) - 1) << mantissa;
    const ValueId field = with_integer(builder, And, bits, all_ones);
    const ValueId zero = with_integer(builder, And, bits, kOne << (exponent + mantissa));
    const ValueId infinity = with_integer(builder, Or, zero, all_ones);
    const ValueId overflows = with_integer(builder, Greater, field, (bias + reach) << mantissa);
    const ValueId underflows = with_integer(builder, LessEqual, field, (bias - reach) << mantissa);
    return elementwise(builder, Select,
                       {underflows, zero, elementwise(builder, Select, {overflows, infinity, bits})});
  }

  std::int64_t exponent_bits_, mantissa_bits_;
};

class ResizingBitcast final : public ir::Op {
 public:
  ResizingBitcast() : Op(ir::OpKind::Composite) {}

  [[nodiscard]] std::string_view name() const override { return "stablehlo.bitcast_convert"; }
  [[nodiscard]] std::string attributes() const override { return "changes_width=true"; }
  void verify(const ir::Signature& types) const override {
    ir::expect_counts(types, 1, 1);
    const auto [wide, narrow] = sides(types);
    Shape shape = wide->shape;
    shape.push_back(bit_width(unsigned_like(wide->dtype)) / bit_width(unsigned_like(narrow->dtype)));
    ir::expect_type(*narrow, {narrow->dtype, shape}, splits(types) ? "the result" : "the operand");
  }
  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override {
    const auto [wide, narrow] = sides(types);
    OpShardingRule rule = types.empty_rule();
    const int last = wide->rank();
    for (int d = 0; d < last; ++d) rule.add_pointwise_factor(d, wide->shape[d]);
    rule.add_factor(splits(types) ? std::array{kNoDim, last} : std::array{last, kNoDim}, narrow->shape[last],
                    FactorKind::NeedReplication);
    return rule;
  }
  [[nodiscard]] std::optional<ir::Values> expand(ir::Builder& builder, const ir::Values& operands,
                                                 const ir::Signature& types) const override {
    const auto [wide, narrow] = sides(types);
    const Type pieces{unsigned_like(wide->dtype), narrow->shape};
    const ValueId shifts =
        with_integer(builder, Multiply, iota(builder, pieces, wide->rank()), bit_width(narrow->dtype));
    ValueId bits = bitcast(builder, operands[0], unsigned_like(types.operand().dtype));
    if (splits(types)) {
      bits = broadcast(builder, bits, pieces.shape, ir::all_dims(wide->rank()));
      bits = convert(builder, elementwise(builder, ShiftRightLogical, {bits, shifts}),
                     unsigned_like(narrow->dtype));
    } else {
      bits = elementwise(builder, ShiftLeft, {convert(builder, bits, pieces.dtype), shifts});
      bits = reduce(builder, bits, Mode::Sum, {wide->rank()});
    }
    return ir::Values{bitcast(builder, bits, types.result().dtype)};
  }

 private:
  static bool splits(const ir::Signature& types) {
    return bit_width(types.operand().dtype) > bit_width(types.result().dtype);
  }
  // The wide one first.
  static std::pair<const Type*, const Type*> sides(const ir::Signature& types) {
    if (splits(types)) return {types.operands[0], types.results[0]};
    return {types.results[0], types.operands[0]};
  }
};

template <class Definition, auto... kArguments>
const ir::Op* read(OpState& state) {
  return state.make<Definition>(kArguments...);
}

const ir::Op* read_reduce_precision(OpState& state) {
  const std::int64_t exponent_bits = state.integer({"exponent_bits"});
  return state.make<ReducePrecision>(exponent_bits, state.integer({"mantissa_bits"}));
}

constexpr auto kImporters = std::to_array<OpImporter>({
    {"chlo.conj", read<Conj>},
    {"chlo.is_inf", read<IsInf, 0>},
    {"chlo.is_neg_inf", read<IsInf, -1>},
    {"chlo.is_pos_inf", read<IsInf, 1>},
    {"chlo.square", read<Square>},
    {"stablehlo.clamp", read<Clamp>},
    {"stablehlo.reduce_precision", read_reduce_precision},
});

}  // namespace

const ir::Op* total_order_compare_op(ir::Context& context, ScalarOp direction) {
  return context.op<TotalOrderCompare>(direction);
}

const ir::Op* resizing_bitcast_op(ir::Context& context) { return context.op<ResizingBitcast>(); }

std::span<const OpImporter> elementwise_composite_importers() { return kImporters; }

}  // namespace meshard::ops
