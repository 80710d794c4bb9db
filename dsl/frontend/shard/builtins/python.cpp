// Python's own functions, on values that are known while the program is traced.
#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/core.h>

#include "dsl/frontend/shard/builtins/functions.hpp"
#include "dsl/frontend/shard/operators.hpp"
#include "dsl/support/limits.hpp"
#include "dsl/support/wording.hpp"

namespace meshard::language {
namespace {

Values argument_items(const Call& call) {
  return call[0].is(Marker::Ellipsis) ? Values{} : iterate(call.builder, call[0], "the argument");
}

Value len(const Call& call) {
  if (call[0].get<std::string>() != nullptr || call[0].get<Spec>() != nullptr)
    return std::int64_t{std::ssize(argument_items(call))};
  if (const auto* sequence = call[0].get<Sequence>()) return std::int64_t{std::ssize(sequence->items)};
  const auto* x = call[0].get<Tensor>();
  if (x == nullptr) wrong_kind(call[0], "the argument", "a tuple, a list or an array");
  return x->shape()[as_dim(0, x->type())];
}

Value range(const Call& call) {
  const std::int64_t start = call[1].is_none() ? 0 : as_integer(call[0], "range's start");
  const std::int64_t stop = as_integer(call[1].is_none() ? call[0] : call[1], "range's stop");
  const std::int64_t step = as_integer(call[2], "range's step");
  if (step == 0) bad_input("range's step is 0", "leave it out to count by 1");
  const std::uint64_t length = range_length(start, stop, step);
  if (length > limits::kStatements) {
    bad_input(fmt::format("a range of {} numbers exceeds the limit of {}", length,
                          counted(limits::kStatements, "item")),
              "loops are unrolled: work on whole arrays instead");
  }
  Values numbers;
  for (std::int64_t next = start; step > 0 ? next < stop : next > stop;) {
    numbers.emplace_back(next);
    if (__builtin_add_overflow(next, step, &next)) break;
  }
  call.builder.spend(std::ssize(numbers));
  return list_of(std::move(numbers));
}

Value enumerate(const Call& call) {
  Values items = argument_items(call);
  const std::int64_t start = as_integer(call[1], "start");
  for (std::int64_t i = 0; i < std::ssize(items); ++i)
    items[i] = tuple_of(Values{checked_add(start, i), items[i]});
  return list_of(std::move(items));
}

Value zip(const Call& call) {
  std::vector<Values> columns;
  for (const Value& column : *items_if(call[0]))
    columns.push_back(iterate(call.builder, column, "each argument"));
  Values rows(columns.empty() ? 0 : std::ranges::min_element(columns, {}, &Values::size)->size());
  for (const Values& column : columns) {
    if (as_flag(call[1], "strict") && column.size() != rows.size())
      bad_input(fmt::format("zip() is given lists of {} and of {}", rows.size(),
                            counted(std::ssize(column), "item")));
  }
  for (std::size_t i = 0; i < rows.size(); ++i) {
    Values row;
    for (const Values& column : columns) row.push_back(column[i]);
    rows[i] = tuple_of(std::move(row));
  }
  return list_of(std::move(rows));
}

Value reversed(const Call& call) {
  Values items = argument_items(call);
  std::ranges::reverse(items);
  return list_of(std::move(items));
}

Value slice(const Call& call) {
  const Values& bounds = *items_if(call[0]);
  if (bounds.empty() || bounds.size() > 3)
    bad_input("slice() takes from 1 to 3 arguments", "it is slice(start, stop, step)");
  Values parts(3);
  std::ranges::copy(bounds, parts.begin() + (bounds.size() == 1 ? 1 : 0));
  return make_sequence(Sequence::Kind::Slice, std::move(parts));
}

Value to_int(const Call& call) {
  if (call[0].is_integer()) return as_integer(call[0], "");
  return whole_number(std::trunc(as_real(call[0], "the argument")));
}

Value to_float(const Call& call) {
  const auto* text = call[0].get<std::string>();
  if (text == nullptr) return as_real(call[0], "the argument");
  if (*text != "inf" && *text != "-inf" && *text != "nan")
    wrong_kind(call[0], "the argument", "a number, 'inf', '-inf' or 'nan'");
  return std::stod(*text);
}

Value finfo(const Call& call) {
  const DType dtype =
      call[0].get<Tensor>() != nullptr ? call[0].get<Tensor>()->dtype() : as_dtype(call[0], "the argument");
  struct Format {
    DType dtype;
    int fraction_bits, least_exponent;
    double largest;
  };
  constexpr auto kFormats = std::to_array<Format>({{DType::F16, 10, -14, 0x1.ffcp15},
                                                   {DType::BF16, 7, -126, 0x1.fep127},
                                                   {DType::F32, 23, -126, 0x1.fffffep127},
                                                   {DType::F64, 52, -1022, 0x1.fffffffffffffp1023},
                                                   {DType::F8E4M3FN, 3, -6, 448},
                                                   {DType::F8E5M2, 2, -14, 57344},
                                                   {DType::F8E4M3FNUZ, 3, -7, 240},
                                                   {DType::F8E5M2FNUZ, 2, -15, 57344}});
  const auto* format = std::ranges::find(kFormats, dtype, &Format::dtype);
  if (format == kFormats.end())
    wrong_kind(call[0], "the argument", "f16, bf16, f32, f64, f8e4m3fn or f8e5m2");
  const double epsilon = std::ldexp(1.0, -format->fraction_bits);
  const double largest = format->largest;
  const auto pair = [&](const char* key, double number) {
    return tuple_of(Values{text_value(key), typed(number, dtype)});
  };
  return make_sequence(Sequence::Kind::Dict,
                       {pair("min", -largest), pair("max", largest), pair("eps", epsilon),
                        pair("tiny", std::ldexp(1.0, format->least_exponent))});
}

constexpr auto kPythonFunctions = std::to_array<Builtin>({
    {"len", "items", "the number of items, or the size of an array's first dimension", len},
    {"range", "start, stop=None, step=1", "a list of integers, as in Python", range},
    {"enumerate", "items, start=0", "a list of (index, item) pairs", enumerate},
    {"zip", "*lists, strict=False", "a list of tuples, with one item from each list", zip},
    {"reversed", "items", "a list of the items, last first", reversed},
    {"tuple", "items=Ellipsis", "the items as a tuple",
     [](const Call& call) { return tuple_of(argument_items(call)); }},
    {"list", "items=Ellipsis", "the items as a list",
     [](const Call& call) { return list_of(argument_items(call)); }},
    {"slice", "*bounds", "start:stop:step as a value, as in Python", slice},
    {"int", "number", "a number rounded towards zero", to_int},
    {"float", "number", R"(a number, or "inf" or "-inf", as a float)", to_float},
    {"finfo", "dtype", "the min, max, eps and tiny of a float dtype", finfo},
});

}  // namespace

std::span<const Builtin> python_functions() { return kPythonFunctions; }

std::int64_t whole_number(double whole) {
  if (!(std::abs(whole) < 0x1p63))
    bad_input(fmt::format("{} does not fit in a 64-bit integer", describe(whole)));
  return static_cast<std::int64_t>(whole);
}

std::uint64_t range_length(std::int64_t start, std::int64_t stop, std::int64_t step) {
  if (step > 0 ? start >= stop : start <= stop) return 0;
  const auto distance = [](std::int64_t a, std::int64_t b) {
    return static_cast<std::uint64_t>(std::max(a, b)) - static_cast<std::uint64_t>(std::min(a, b));
  };
  return (distance(start, stop) - 1) / distance(0, step) + 1;
}

}  // namespace meshard::language
