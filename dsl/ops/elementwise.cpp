#include "dsl/ops/elementwise.hpp"

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include <fmt/core.h>

#include "dsl/ops/elementwise_composites.hpp"
#include "dsl/ops/op_state.hpp"
#include "dsl/ops/special_functions.hpp"

namespace meshard::ops {
namespace {

using enum ScalarOp;

// Sets of dtypes.
constexpr unsigned kPred = 1;
constexpr unsigned kInteger = 2;
constexpr unsigned kFloat = 4;
constexpr unsigned kComplex = 8;
constexpr unsigned kBits = kPred | kInteger;
constexpr unsigned kReal = kInteger | kFloat;
constexpr unsigned kInexact = kFloat | kComplex;
constexpr unsigned kNumber = kReal | kComplex;
constexpr unsigned kAny = kPred | kNumber;

unsigned class_of(DType dtype) {
  if (dtype == DType::Pred) return kPred;
  if (is_integer(dtype)) return kInteger;
  return is_complex(dtype) ? kComplex : kFloat;
}

struct Definition {
  ScalarOp op;
  std::string_view name;
  unsigned dtypes;
  std::string_view attributes;  // which tell apart the ops of one name
};

// In the order of ScalarOp.
constexpr auto kDefinitions = std::to_array<Definition>({
    {Convert, "stablehlo.convert", kAny},
    {Negate, "stablehlo.negate", kNumber},
    {Abs, "stablehlo.abs", kAny},
    {Not, "stablehlo.not", kBits},
    {Exp, "stablehlo.exponential", kInexact},
    {Log, "stablehlo.log", kInexact},
    {Tanh, "stablehlo.tanh", kInexact},
    {Sqrt, "stablehlo.sqrt", kInexact},
    {Rsqrt, "stablehlo.rsqrt", kInexact},
    {Sin, "stablehlo.sine", kInexact},
    {Cos, "stablehlo.cosine", kInexact},
    {Sigmoid, "stablehlo.logistic", kInexact},
    {Add, "stablehlo.add", kAny},
    {Subtract, "stablehlo.subtract", kNumber},
    {Multiply, "stablehlo.multiply", kAny},
    {Divide, "stablehlo.divide", kNumber},
    {FloorDivide, "jnp.floor_divide", kReal},
    {Remainder, "jnp.remainder", kReal},
    {Power, "stablehlo.power", kNumber},
    {Maximum, "stablehlo.maximum", kAny},
    {Minimum, "stablehlo.minimum", kAny},
    {And, "stablehlo.and", kBits},
    {Or, "stablehlo.or", kBits},
    {Xor, "stablehlo.xor", kBits},
    {Equal, "stablehlo.compare", kAny, "direction=EQ"},
    {NotEqual, "stablehlo.compare", kAny, "direction=NE"},
    {Less, "stablehlo.compare", kAny, "direction=LT"},
    {LessEqual, "stablehlo.compare", kAny, "direction=LE"},
    {Greater, "stablehlo.compare", kAny, "direction=GT"},
    {GreaterEqual, "stablehlo.compare", kAny, "direction=GE"},
    {Select, "stablehlo.select", kAny},
    {Acos, "chlo.acos", kInexact},
    {Acosh, "chlo.acosh", kInexact},
    {Asin, "chlo.asin", kInexact},
    {Asinh, "chlo.asinh", kInexact},
    {Atan, "chlo.atan", kInexact},
    {Atanh, "chlo.atanh", kInexact},
    {BitcastConvert, "stablehlo.bitcast_convert", kAny},
    {Cbrt, "stablehlo.cbrt", kFloat},
    {Ceil, "stablehlo.ceil", kFloat},
    {Cosh, "chlo.cosh", kInexact},
    {CountLeadingZeros, "stablehlo.count_leading_zeros", kInteger},
    {Digamma, "chlo.digamma", kFloat},
    {Erf, "chlo.erf", kFloat},
    {ErfInv, "chlo.erf_inv", kFloat},
    {Erfc, "chlo.erfc", kFloat},
    {Expm1, "stablehlo.exponential_minus_one", kInexact},
    {Floor, "stablehlo.floor", kFloat},
    {Imag, "stablehlo.imag", kInexact},
    {IsFinite, "stablehlo.is_finite", kFloat},
    {Lgamma, "chlo.lgamma", kFloat},
    {Log1p, "stablehlo.log_plus_one", kInexact},
    {Popcnt, "stablehlo.popcnt", kInteger},
    {Real, "stablehlo.real", kInexact},
    {RoundNearestAfz, "stablehlo.round_nearest_afz", kFloat},
    {RoundNearestEven, "stablehlo.round_nearest_even", kFloat},
    {Sign, "stablehlo.sign", kNumber},
    {Sinh, "chlo.sinh", kInexact},
    {Tan, "stablehlo.tan", kInexact},
    {Atan2, "stablehlo.atan2", kFloat},
    {Complex, "stablehlo.complex", kFloat},
    {IntegerPower, "stablehlo.power", kInteger, "exponent=whole"},
    {NextAfter, "chlo.next_after", kFloat},
    {ShiftLeft, "stablehlo.shift_left", kInteger},
    {ShiftRightArithmetic, "stablehlo.shift_right_arithmetic", kInteger},
    {ShiftRightLogical, "stablehlo.shift_right_logical", kInteger},
    {TruncatedRemainder, "stablehlo.remainder", kReal},
});

constexpr const Definition& definition(ScalarOp op) { return kDefinitions[static_cast<std::size_t>(op)]; }

static_assert(kDefinitions.back().op == TruncatedRemainder &&
              std::ranges::all_of(kDefinitions,
                                  [](const Definition& row) { return &definition(row.op) == &row; }));

constexpr bool is_comparison(ScalarOp op) { return op >= Equal && op <= GreaterEqual; }

// An accuracy that the program asks for is refused, as an attribute that nobody reads.
template <ScalarOp kOp>
const ir::Op* read_plain(OpState& state) {
  return state.make<Elementwise>(kOp);
}

template <ScalarOp kOp>
const ir::Op* read_plain_or_special(OpState& state) {
  ir::expect_counts(state.types(), arity(kOp), 1);
  const ir::Op* const special = special_function_op(state.context(), kOp, state.types().operand().dtype);
  return special != nullptr ? special : state.make<Elementwise>(kOp);
}

const ir::Op* read_power(OpState& state) {
  ir::expect_counts(state.types(), 2, 1);
  return state.make<Elementwise>(is_integer(state.types().operand().dtype) ? IntegerPower : Power);
}

const ir::Op* read_bitcast_convert(OpState& state) {
  const ir::Signature& types = state.types();
  ir::expect_counts(types, 1, 1);
  if (bit_width(types.operand().dtype) != bit_width(types.result().dtype))
    return resizing_bitcast_op(state.context());
  return state.make<Elementwise>(BitcastConvert);
}

const ir::Op* read_compare(OpState& state) {
  ir::expect_counts(state.types(), 2, 1);
  const std::string direction = state.word({"comparison_direction"});
  const auto* const found =
      std::ranges::find(kDefinitions, "direction=" + direction, &Definition::attributes);
  if (found == kDefinitions.end())
    bad_input(
        fmt::format("its comparison_direction is '{}', but must be EQ, NE, LT, LE, GT or GE", direction));

  const DType dtype = state.types().operand().dtype;
  const std::string order = state.word({"compare_type"});
  if (order == "TOTALORDER" && class_of(dtype) == kFloat)
    return total_order_compare_op(state.context(), found->op);
  std::string_view natural = is_signed_integer(dtype) ? "SIGNED" : "UNSIGNED";
  if ((class_of(dtype) & kInexact) != 0) natural = "FLOAT";
  if (!order.empty() && order != "NOTYPE" && order != natural)
    bad_input(
        fmt::format("its compare_type is {}, but {} compares as {}", order, dtype_name(dtype), natural));
  return state.make<Elementwise>(found->op);
}

template <ScalarOp kOp>
constexpr OpImporter importer() {
  const std::string_view name = definition(kOp).name;
  if constexpr (is_comparison(kOp))
    return {name, read_compare};
  else if constexpr (kOp == Power || kOp == IntegerPower)
    return {name, read_power};
  else if constexpr (kOp == Cbrt || kOp == Atan2 || kOp == NextAfter)
    return {name, read_plain_or_special<kOp>};
  else if constexpr (kOp == BitcastConvert)
    return {name, read_bitcast_convert};
  else
    return {name, read_plain<kOp>};
}

template <std::size_t... kOps>
std::vector<OpImporter> importers(std::index_sequence<kOps...> /*ops*/) {
  std::vector<OpImporter> all{importer<static_cast<ScalarOp>(kOps)>()..., {"chlo.tan", read_plain<Tan>}};
  std::erase_if(all, [](const OpImporter& one) { return one.name.starts_with("jnp."); });
  std::ranges::copy(elementwise_composite_importers(), std::back_inserter(all));
  return all;
}

ir::ValueId change_dtype(ir::Builder& builder, ScalarOp op, ir::ValueId x, DType dtype) {
  const Type& type = builder.type(x);
  return type.dtype == dtype ? x : builder.add(builder.op<Elementwise>(op), {x}, {dtype, type.shape});
}

}  // namespace

std::string_view Elementwise::name() const { return definition(op).name; }

std::string Elementwise::attributes() const { return std::string(definition(op).attributes); }

void Elementwise::verify(const ir::Signature& types) const {
  ir::expect_counts(types, arity(op), 1);
  const Type& result = types.result();
  const DType dtype = types.operands.back()->dtype;
  for (int i = 0; i < arity(op); ++i) {
    const Type& operand = types.operand(i);
    const DType wanted = op == Select && i == 0 ? DType::Pred : dtype;
    if (operand.dtype != wanted || (operand.rank() != 0 && operand.shape != result.shape))
      ir::expect_type(operand, {wanted, result.shape}, fmt::format("operand {}", i));
  }
  if (!is_defined_on(op, dtype)) bad_input(fmt::format("it takes no operands of {}", dtype_name(dtype)));

  if (op == BitcastConvert) {
    if (bit_width(dtype) != bit_width(result.dtype) || is_complex(dtype) != is_complex(result.dtype))
      bad_input(
          fmt::format("the bits of {} cannot be read as {}", dtype_name(dtype), dtype_name(result.dtype)));
  } else if (op != Convert && result.dtype != result_dtype(op, dtype)) {
    ir::expect_type(result, {result_dtype(op, dtype), result.shape});
  }
}

std::optional<OpShardingRule> Elementwise::sharding_rule(const ir::Signature& types) const {
  return pointwise_rule(types);
}

std::string_view scalar_op_name(ScalarOp op) {
  const std::string_view name = definition(op).name;
  return name.substr(name.find('.') + 1);
}

bool is_defined_on(ScalarOp op, DType dtype) {
  if (op == Complex) return dtype == DType::F32 || dtype == DType::F64;
  return (definition(op).dtypes & class_of(dtype)) != 0;
}

DType result_dtype(ScalarOp op, DType dtype) {
  if (is_comparison(op) || op == IsFinite) return DType::Pred;
  if (op == Complex) return dtype == DType::F32 ? DType::C64 : DType::C128;
  if (is_complex(dtype) && (op == Abs || op == Real || op == Imag)) return real_dtype(dtype);
  return dtype;
}

int bit_width(DType dtype) {
  switch (dtype) {
    case DType::Pred:
    case DType::S1:
    case DType::U1:
      return 1;
    case DType::S2:
    case DType::U2:
      return 2;
    case DType::S4:
    case DType::U4:
    case DType::F4E2M1FN:
      return 4;
    case DType::F6E2M3FN:
    case DType::F6E3M2FN:
      return 6;
    default:
      return 8 * byte_width(dtype);
  }
}

OpShardingRule pointwise_rule(const ir::Signature& types) {
  OpShardingRule rule = types.empty_rule();
  const Shape& shape = types.result().shape;
  for (int d = 0; d < std::ssize(shape); ++d) rule.add_pointwise_factor(d, shape[d]);
  return rule;
}

ir::ValueId elementwise(ir::Builder& builder, ScalarOp op, const ir::Values& operands) {
  const ir::ValueId widest =
      std::ranges::max(operands, {}, [&](ir::ValueId x) { return builder.type(x).rank(); });
  return builder.add(builder.op<Elementwise>(op), operands,
                     {result_dtype(op, builder.type(operands.back()).dtype), builder.type(widest).shape});
}

ir::ValueId convert(ir::Builder& builder, ir::ValueId x, DType dtype) {
  return change_dtype(builder, Convert, x, dtype);
}

ir::ValueId bitcast(ir::Builder& builder, ir::ValueId x, DType dtype) {
  return change_dtype(builder, BitcastConvert, x, dtype);
}

std::optional<Mode> reduce_kind_of(const ScalarFunction& function) {
  if (function.arguments.size() != 2 || function.results.size() != 1) return std::nullopt;
  const Instruction& root = function.instructions[function.results[0]];
  if (root.kind != Instruction::Kind::Apply || root.arguments.size() != 2) return std::nullopt;
  const Instruction& left = function.instructions[root.arguments[0]];
  const Instruction& right = function.instructions[root.arguments[1]];
  if (left.kind != Instruction::Kind::Read || right.kind != Instruction::Kind::Read ||
      left.arguments == right.arguments)
    return std::nullopt;

  if (root.dtype == DType::Pred) {
    if (root.op == Or || root.op == Add || root.op == Maximum) return Mode::Max;
    if (root.op == And || root.op == Multiply || root.op == Minimum) return Mode::Min;
    return std::nullopt;
  }
  for (const Mode kind : {Mode::Sum, Mode::Prod, Mode::Min, Mode::Max}) {
    if (root.op == reduce_op_of(kind)) return kind;
  }
  return std::nullopt;
}

ScalarOp reduce_op_of(Mode reduce_kind) {
  switch (reduce_kind) {
    case Mode::Sum:
      return Add;
    case Mode::Prod:
      return Multiply;
    case Mode::Min:
      return Minimum;
    case Mode::Max:
      return Maximum;
    case Mode::Replica:
      break;
  }
  internal_error("replicas are not reduced");
}

std::span<const OpImporter> elementwise_importers() {
  static const std::vector<OpImporter> kAll = importers(std::make_index_sequence<kDefinitions.size()>());
  return kAll;
}

}  // namespace meshard::ops
