#include "dsl/export/hlo/writer.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <utility>

#include <fmt/core.h>

#include "dsl/frontend/stablehlo/dense.hpp"
#include "dsl/ops/elementwise.hpp"
#include "dsl/sharding/notation/notation.hpp"
#include "dsl/support/text.hpp"
#include "dsl/support/wording.hpp"

namespace meshard::hlo {
namespace {

// In the order of ScalarOp. For a comparison, its direction.
constexpr auto kOpcodes = std::to_array<std::string_view>({
    "convert", "negate",    "abs",    "not",      "exponential", "log",      "tanh",     "sqrt",
    "rsqrt",   "sine",      "cosine", "logistic", "add",         "subtract", "multiply", "divide",
    "divide",  "remainder", "power",  "maximum",  "minimum",     "and",      "or",       "xor",
    "EQ",      "NE",        "LT",     "LE",       "GT",          "GE",       "select",
});
static_assert(kOpcodes.size() == static_cast<std::size_t>(ScalarOp::Select) + 1);

// CHLO's, which JAX expands into polynomials before XLA sees them.
constexpr std::array kWithoutOpcode = {ScalarOp::Atan, ScalarOp::Digamma, ScalarOp::ErfInv,
                                       ScalarOp::Erfc, ScalarOp::Lgamma,  ScalarOp::NextAfter};

template <class Number>
Number load_number(const std::byte* bytes) {
  Number number{};
  std::memcpy(&number, bytes, sizeof number);
  return number;
}

double half_value(std::uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  double size = std::ldexp(exponent == 0 ? fraction : fraction + 1024, std::max(exponent, 1) - 25);
  if (exponent == 31)
    size = fraction == 0 ? std::numeric_limits<double>::infinity() : std::numeric_limits<double>::quiet_NaN();
  return bits >> 15 != 0 ? -size : size;
}

// Of a float, an integer or a pred.
Scalar load_scalar(const std::byte* bytes, DType dtype) {
  if (dtype == DType::F64) return {.real = load_number<double>(bytes)};
  if (dtype == DType::F32) return {.real = load_number<float>(bytes)};
  if (dtype == DType::F16) return {.real = half_value(load_number<std::uint16_t>(bytes))};
  if (dtype == DType::BF16)
    return {.real = std::bit_cast<float>(std::uint32_t{load_number<std::uint16_t>(bytes)} << 16)};
  std::int64_t number = 0;
  std::memcpy(&number, bytes, byte_width(dtype));
  const int unused = is_signed_integer(dtype) ? 64 - ops::bit_width(dtype) : 0;
  return {.integer = number << unused >> unused};
}

Scalar identity(Mode reduce_kind, DType dtype) {
  if (reduce_kind != Mode::Min && reduce_kind != Mode::Max)
    return reduce_kind == Mode::Prod ? Scalar{1, 1} : Scalar{};
  const auto [least, most] = stablehlo::extremes(dtype);
  return reduce_kind == Mode::Min ? most : least;
}

// XLA refuses a literal beyond its type's range, so it is wrapped, or becomes infinite, here.
std::string literal_text(const Scalar& value, DType dtype) {
  switch (dtype) {
    case DType::Pred:
      return value.integer != 0 ? "true" : "false";
    case DType::S8:
      return std::to_string(static_cast<std::int8_t>(value.integer));
    case DType::U8:
      return std::to_string(static_cast<std::uint8_t>(value.integer));
    case DType::S32:
      return std::to_string(static_cast<std::int32_t>(value.integer));
    case DType::U64:
      return std::to_string(static_cast<std::uint64_t>(value.integer));
    case DType::C64:
    case DType::C128:
      return fmt::format("({}, 0)", value.real);
    default:
      break;
  }
  if (is_integer(dtype)) return std::to_string(value.integer);
  if (!is_float(dtype)) return fmt::format("{}", value.real);
  if (std::isnan(value.real)) return "nan";
  // Halfway from the largest finite F16, BF16 and F32 to the next power of two.
  constexpr std::array kOverflows = {0x1.ffep15, 0x1.ffp127, 0x1.ffffffp127,
                                     std::numeric_limits<double>::infinity()};
  if (std::abs(value.real) >= kOverflows[static_cast<int>(dtype) - static_cast<int>(DType::F16)])
    return value.real < 0 ? "-inf" : "inf";
  return fmt::format("{}", value.real);
}

// `element` gives each by its row-major position. These start at `first`.
template <class Element>
void append_literal(std::string& text, const Element& element, std::int64_t first,
                    std::span<const std::int64_t> shape, DType dtype) {
  if (shape.empty()) {
    text += literal_text(element(first), dtype);
    return;
  }
  const std::int64_t stride = element_count(shape.subspan(1));
  text += '{';
  for (std::int64_t row = 0; row < shape[0]; ++row) {
    if (row > 0) text += ", ";
    append_literal(text, element, first + row * stride, shape.subspan(1), dtype);
  }
  text += '}';
}

// XLA has more element types than meshard, and no instruction may be named like one.
bool is_type_name(std::string_view name) {
  constexpr auto kOthers =
      std::to_array<std::string_view>({"s1", "s2", "s4", "u1", "u2", "u4", "token", "opaque"});
  const bool is_small_float = name.starts_with("f4e") || name.starts_with("f6e") || name.starts_with("f8e");
  return is_small_float || dtype_named(name) || std::ranges::count(kOthers, name) > 0;
}

// "layer[3].q" becomes "layer_3.q". XLA keeps names that start with two underscores for itself.
std::string identifier(std::string_view label) {
  std::string name;
  for (const char c : label) {
    if (c != ']') name += std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '.' || c == '-' ? c : '_';
  }
  if (name.starts_with("__")) name.insert(0, "v");
  return is_type_name(name) ? name + "_" : name;
}

std::string quoted(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (std::isprint(static_cast<unsigned char>(c)) == 0) {
      result += fmt::format("\\{:03o}", static_cast<unsigned char>(c));
    } else {
      result.append(c == '"' || c == '\\' ? "\\" : "").push_back(c);
    }
  }
  return result + "\"";
}

}  // namespace

Writer::Writer(const ir::Module& module, DeviceListForm form)
    : module_(module), form_(form), mesh_(*std::ranges::max_element(module.meshes, {}, &Mesh::size)) {}

void Writer::start(std::string_view label, const ir::Location& location) {
  label_ = label;
  location_ = location;
}

void Writer::refuse(std::string_view what) const {
  const std::optional<std::string> source = ir::source_text(module_, location_);
  bad_input(fmt::format("meshard cannot write {} as HLO (line {}{})", what, location_.line,
                        source ? ", from " + *source : ""),
            "--dump-after=propagate prints every op of a module with its sharding");
}

std::string Writer::opcode_for(ScalarOp op, DType dtype) const {
  if (dtype == DType::Pred && (op == ScalarOp::Add || op == ScalarOp::Maximum)) return "or";
  if (dtype == DType::Pred && (op == ScalarOp::Multiply || op == ScalarOp::Minimum)) return "and";
  if (op <= ScalarOp::Select) return std::string(kOpcodes[static_cast<std::size_t>(op)]);
  if (std::ranges::count(kWithoutOpcode, op) > 0) refuse(ops::scalar_op_name(op));
  if (op == ScalarOp::Expm1) return "exponential-minus-one";
  return replaced(ops::scalar_op_name(op), "_", "-");
}

std::string Writer::fresh_name(std::string_view stem) {
  const std::string base = "%" + identifier(stem);
  std::string name = base;
  while (!uses_.try_emplace(name, 0).second) name = fmt::format("{}.{}", base, ++uses_[base]);
  return name;
}

Result Writer::add_text(const Type& type, std::string_view opcode, std::string_view inside,
                        std::string_view attributes) {
  lines_.push_back(
      {fresh_name(opcode), fmt::format("{} {}({}){}", type_text(type), opcode, inside, attributes), "", 0});
  return {lines_.back().name, type, lines_.size() - 1};
}

Result Writer::add(const Type& type, std::string_view opcode, const Results& operands,
                   std::string_view attributes) {
  std::vector<std::string> names(operands.size());
  std::ranges::transform(operands, names.begin(), &Result::name);
  return add_text(type, opcode, join(names, ", "), attributes);
}

std::optional<std::string> Writer::sharding_text(const Layout& layout, const Shape& shape) const {
  const Notation notation = form_ == DeviceListForm::Explicit ? Notation::HloExplicit : Notation::Hlo;
  if (layout.mesh->size() == mesh_->size() && layout.mesh->devices == mesh_->devices)
    return write_layout(layout, shape, notation);
  const auto map = index_map_of(layout, shape);
  const std::vector<int> positions = positions_by_device(*mesh_);
  const auto is_numbered = [&](int device) {
    return device < std::ssize(positions) && positions[device] >= 0;
  };
  if (!std::ranges::all_of(map->devices, is_numbered)) return std::nullopt;
  return write_layout({.mesh = mesh_, .map = map}, shape, notation);
}

Result Writer::complete(const Result& last, const Layout& layout, const Shape& global_shape) {
  Line& line = lines_.back();
  line.source_line = location_.line;
  if (!label_.empty()) line.name = fresh_name(label_);
  if (const auto sharding = sharding_text(layout, global_shape)) {
    line.sharding = *sharding;
  } else {
    const std::string where = layout.mesh == mesh_ ? "" : " on " + layout.mesh->name;
    line.body += ", frontend_attributes={layout=" + quoted(layout_text(layout) + where) + "}";
  }
  return {line.name, last.type, last.line};
}

Result Writer::constant(const Scalar& value, DType dtype) {
  return add_text({dtype, {}}, "constant", literal_text(value, dtype));
}

Result Writer::generate(const Initializer& source, const Type& type) {
  if (source.kind == Initializer::Kind::Fill)
    return broadcast(constant(source.value, type.dtype), type.shape, {});
  const auto literal = [&](const auto& element) {
    std::string text;
    append_literal(text, element, 0, type.shape, type.dtype);
    return add_text(type, "constant", text);
  };
  if (source.kind == Initializer::Kind::Literal)
    return literal([&](std::int64_t i) { return (*source.elements)[i]; });
  if (source.kind == Initializer::Kind::Dense) {
    if (is_complex(type.dtype) || is_small_float(type.dtype))
      refuse(fmt::format("a constant of {}", dtype_name(type.dtype)));
    const int width = byte_width(type.dtype);
    const auto element = [&](std::int64_t i) {
      return load_scalar(source.bytes->data() + i * width, type.dtype);
    };
    if (std::ssize(*source.bytes) != width) return literal(element);
    return broadcast(constant(element(0), type.dtype), type.shape, {});
  }
  if (source.kind == Initializer::Kind::Random) {
    return add(
        type, "custom-call", {},
        fmt::format(R"(, custom_call_target="meshard.random", backend_config="seed={}")", source.seed));
  }
  const Type flat{type.dtype == DType::Pred ? DType::S32 : type.dtype, {element_count(type.shape)}};
  Result x = add(flat, "iota", {}, ", iota_dimension=0");
  if (source.step.real != 1)
    x = elementwise(ScalarOp::Multiply, {x, constant(source.step, flat.dtype)}, flat);
  if (source.value.real != 0) x = elementwise(ScalarOp::Add, {x, constant(source.value, flat.dtype)}, flat);
  if (flat.shape != type.shape) x = add({flat.dtype, type.shape}, "reshape", {x});
  return flat.dtype == type.dtype ? x : add(type, "convert", {x});
}

Result Writer::broadcast(const Result& x, const Shape& shape, const std::vector<int>& dims) {
  if (x.type.shape == shape && std::ranges::is_sorted(dims)) return x;
  // HLO stretches no dimension of size 1: those are dropped first.
  Type kept{x.type.dtype, {}};
  std::vector<int> kept_dims;
  for (std::size_t i = 0; i < dims.size(); ++i) {
    if (x.type.shape[i] != shape[dims[i]]) continue;
    kept.shape.push_back(shape[dims[i]]);
    kept_dims.push_back(dims[i]);
  }
  const Result operand = kept == x.type ? x : add(kept, "reshape", {x});
  return add({x.type.dtype, shape}, "broadcast", {operand}, ", dimensions=" + ir::braced(kept_dims));
}

// HLO's division rounds towards zero, and Python's down: they differ where the remainder's sign is not b's.
Result Writer::round_down(ScalarOp op, const Result& a, const Result& b) {
  const Type& type = a.type;
  const Type mask{DType::Pred, type.shape};
  const Result zero = broadcast(constant({}, type.dtype), type.shape, {});
  const Result rest = add(type, "remainder", {a, b});
  const Result signs_differ = elementwise(
      ScalarOp::Xor,
      {elementwise(ScalarOp::Less, {rest, zero}, mask), elementwise(ScalarOp::Less, {b, zero}, mask)}, mask);
  const Result is_off =
      elementwise(ScalarOp::And, {signs_differ, elementwise(ScalarOp::NotEqual, {rest, zero}, mask)}, mask);
  if (op == ScalarOp::Remainder) return add(type, "select", {is_off, add(type, "add", {rest, b}), rest});
  const bool real = is_float(type.dtype);
  const Result quotient = add(type, "divide", {real ? add(type, "subtract", {a, rest}) : a, b});
  const Result floor = add(type, "subtract", {quotient, add(type, "convert", {is_off})});
  return real ? add(type, "round-nearest-afz", {floor}) : floor;
}

Result Writer::elementwise(ScalarOp op, Results operands, const Type& type) {
  for (Result& x : operands) x = x.type.rank() == 0 ? broadcast(x, type.shape, {}) : x;
  if (op == ScalarOp::FloorDivide || op == ScalarOp::Remainder)
    return round_down(op, operands[0], operands[1]);
  const std::string opcode = opcode_for(op, type.dtype);
  if (op < ScalarOp::Equal || op >= ScalarOp::Select) return add(type, opcode, operands);
  return add(type, "compare", operands, fmt::format(", direction={}", opcode));
}

std::string Writer::reduce_computation(Mode reduce_kind, DType dtype) {
  const std::string opcode = opcode_for(ops::reduce_op_of(reduce_kind), dtype);
  std::string name = fmt::format("%{}_{}", opcode, dtype_name(dtype));
  computations_[name] = fmt::format(
      "{0} {{\n  %lhs = {1}[] parameter(0)\n  %rhs = {1}[] parameter(1)\n  ROOT %folded = {1}[] {2}(%lhs, "
      "%rhs)\n}}\n\n",
      name, dtype_name(dtype), opcode);
  return name;
}

std::string Writer::overwrite_computation(DType dtype) {
  std::string name = fmt::format("%overwrite_{}", dtype_name(dtype));
  computations_[name] =
      fmt::format("{0} {{\n  %lhs = {1}[] parameter(0)\n  ROOT %rhs = {1}[] parameter(1)\n}}\n\n", name,
                  dtype_name(dtype));
  return name;
}

Result Writer::reduce(const Result& x, Mode reduce_kind, const std::vector<int>& dims, const Type& type) {
  return add(type, "reduce", {x, constant(identity(reduce_kind, type.dtype), type.dtype)},
             fmt::format(", dimensions={}, to_apply={}", ir::braced(dims),
                         reduce_computation(reduce_kind, type.dtype)));
}

Result Writer::dot(const Result& left, const Result& right, const ops::DotDimensions& dims,
                   const Type& type) {
  const auto side = [](std::string_view name, const std::vector<int>& batch, const std::vector<int>& summed) {
    return (batch.empty() ? "" : fmt::format(", {}_batch_dims={}", name, ir::braced(batch))) +
           fmt::format(", {}_contracting_dims={}", name, ir::braced(summed));
  };
  return add(
      type, "dot", {left, right},
      side("lhs", dims.left_batch, dims.left_summed) + side("rhs", dims.right_batch, dims.right_summed));
}

Result Writer::gather(const Result& table, const Result& indices, int dim, const Type& type) {
  std::vector<int> offset_dims(type.rank());
  std::iota(offset_dims.begin(), offset_dims.end(), 0);
  offset_dims.erase(offset_dims.begin() + dim, offset_dims.begin() + dim + indices.type.rank());
  Shape sizes = table.type.shape;
  sizes[dim] = 1;
  return add(type, "gather", {table, indices},
             fmt::format(", offset_dims={0}, collapsed_slice_dims={{{1}}}, start_index_map={{{1}}}, "
                         "index_vector_dim={2}, slice_sizes={{{3}}}",
                         ir::braced(offset_dims), dim, indices.type.rank(), join(sizes, ",")));
}

std::string Writer::finish(std::string_view module_name, const Results& results) {
  if (results.size() != 1) {
    std::vector<std::string> names;
    std::vector<std::string> types;
    std::vector<std::string> shardings;
    for (const Result& result : results) {
      names.push_back(result.name);
      types.push_back(type_text(result.type));
      shardings.push_back(lines_[result.line].sharding);
    }
    const bool is_sharded = !results.empty() && std::ranges::none_of(shardings, &std::string::empty);
    lines_.push_back({fresh_name("outputs"),
                      fmt::format("({}) tuple({})", join(types, ", "), join(names, ", ")),
                      is_sharded ? "{" + join(shardings, ", ") + "}" : ""});
  }
  std::string text = fmt::format("HloModule {}, num_partitions={}\n\n", module_name, mesh_->size());
  for (const auto& [name, computation] : computations_) text += computation;
  text += "ENTRY %main {\n";
  for (const Line& line : lines_) {
    text.append(&line == &lines_.back() ? "  ROOT " : "  ").append(line.name).append(" = ").append(line.body);
    if (!line.sharding.empty()) text.append(", sharding=").append(line.sharding);
    text += line.source_line > 0 ? fmt::format(", metadata={{source_line={}}}\n", line.source_line) : "\n";
  }
  return std::move(text) + "}\n";
}

}  // namespace meshard::hlo
