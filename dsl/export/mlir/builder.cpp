#include "dsl/export/mlir/builder.hpp"

#include <algorithm>
#include <cctype>
#include <utility>

#include <fmt/core.h>

#include "dsl/support/wording.hpp"

namespace meshard::mlir {
namespace {

std::string element_type_text(DType dtype) {
  if (dtype == DType::Pred) return "i1";
  if (is_complex(dtype)) return dtype == DType::C64 ? "complex<f32>" : "complex<f64>";
  std::string name(dtype_name(dtype));
  if (is_integer(dtype)) return (is_signed_integer(dtype) ? "i" : "ui") + name.substr(1);
  if (is_small_float(dtype))
    std::transform(name.begin() + 1, name.end(), name.begin() + 1, [](char c) { return std::toupper(c); });
  return name;
}

template <class Spell>
std::string comma_separated(std::span<const Value> values, const Spell& spell) {
  std::string text;
  for (const Value& value : values) text.append(text.empty() ? "" : ", ").append(spell(value));
  return text;
}

}  // namespace

std::string tensor_text(const Type& type) {
  std::string text = "tensor<";
  for (const std::int64_t extent : type.shape) text.append(std::to_string(extent)).append(1, 'x');
  return text.append(element_type_text(type.dtype)).append(1, '>');
}

std::string type_of(const Value& value) {
  return value.is_token ? "!stablehlo.token" : tensor_text(value.type);
}

std::string names_of(std::span<const Value> values) {
  return comma_separated(values, [](const Value& value) { return value.name; });
}

std::string types_of(std::span<const Value> values) { return comma_separated(values, type_of); }

std::string arguments_text(std::span<const Value> arguments) {
  return comma_separated(arguments, [](const Value& value) { return value.name + ": " + type_of(value); });
}

std::string function_type(std::span<const Value> operands, std::span<const Value> results) {
  return fmt::format("({}) -> {}", types_of(operands),
                     results.size() == 1 ? types_of(results) : "(" + types_of(results) + ")");
}

std::string list_text(std::span<const std::int64_t> numbers) { return "[" + join(numbers, ", ") + "]"; }

std::string list_text(std::span<const int> numbers) {
  return list_text(Shape(numbers.begin(), numbers.end()));
}

std::string array_text(std::span<const std::int64_t> numbers) {
  return numbers.empty() ? "array<i64>" : "array<i64: " + join(numbers, ", ") + ">";
}

std::string matrix_text(std::span<const std::int64_t> numbers, std::int64_t columns) {
  std::vector<std::string> rows;
  for (std::size_t first = 0; first < numbers.size(); first += columns)
    rows.push_back(list_text(numbers.subspan(first, columns)));
  return fmt::format("dense<{}> : tensor<{}x{}xi64>", rows.empty() ? "" : "[" + join(rows, ", ") + "]",
                     rows.size(), columns);
}

Value Builder::argument(Value like) {
  like.name = "%arg" + std::to_string(arguments_++);
  return like;
}

Value Builder::add_pure(std::string text, Type type) {
  const auto [known, is_new] = block_.pure.try_emplace(std::move(text));
  if (is_new) known->second = add(known->first, Values(1))[0].name;
  return {known->second, std::move(type)};
}

Values Builder::add(std::string_view text, Values results) {
  // A constant may be a gigabyte. With room for what follows it, the block does not have to double at once.
  const std::size_t needed = block_.text.size() + text.size() + location.size();
  if (needed > block_.text.capacity()) block_.text.reserve(needed + needed / 16);
  block_.text.append(2 * block_.depth, ' ');
  if (!results.empty()) {
    const std::string name = "%" + std::to_string(results_++);
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i].name = results.size() == 1 ? name : fmt::format("{}#{}", name, i);
    block_.text += results.size() == 1 ? name + " = " : fmt::format("{}:{} = ", name, results.size());
  }
  block_.text += text;
  if (!location.empty()) block_.text.append(" loc(").append(location).append(1, ')');
  block_.text += '\n';
  return results;
}

Values Builder::add(const Operation& operation) {
  std::string text = fmt::format("\"{}\"({})", operation.name, names_of(operation.operands));
  if (!operation.regions.empty()) text += " (" + join(operation.regions, ", ") + ")";
  if (!operation.attributes.empty()) text += " {" + operation.attributes + "}";
  return add(text + " : " + function_type(operation.operands, operation.results), operation.results);
}

std::string Builder::region(std::span<const Value> arguments, const std::function<Values()>& fill,
                            std::string_view terminator, bool labelled) {
  const std::string margin(2 * block_.depth, ' ');
  const std::string own_location = location;
  Block outer = std::exchange(block_, {.depth = block_.depth + 1, .text = "{\n"});
  if (labelled && !arguments.empty())
    block_.text += fmt::format("{}^bb0({}):\n", margin, arguments_text(arguments));
  const Values results = fill();
  location = own_location;
  add(results.empty() ? std::string(terminator)
                      : fmt::format("{} {} : {}", terminator, names_of(results), types_of(results)),
      {});
  return std::exchange(block_, std::move(outer)).text + margin + "}";
}

}  // namespace meshard::mlir
