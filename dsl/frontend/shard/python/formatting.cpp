#include "dsl/frontend/shard/python/formatting.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/format.h>

#include "dsl/support/text.hpp"

namespace meshard::language {
namespace {

// The first of `stops` that is in no bracket and no string, or else the size of the text.
std::size_t find_outside_brackets(std::string_view text, std::string_view stops) {
  int depth = 0;
  char quote = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (quote != 0 || c == '"' || c == '\'') {
      if (quote == 0 || c == quote) quote = quote == 0 ? c : '\0';
    } else if (depth == 0 && stops.find(c) != std::string_view::npos) {
      return i;
    } else {
      depth += (c == '(' || c == '[' || c == '{' ? 1 : 0) - (c == ')' || c == ']' || c == '}' ? 1 : 0);
    }
  }
  return text.size();
}

// [[fill]align][sign][#][0][width][separator][.precision][type]
struct Format {
  std::string_view fill = " ";
  char align = 0, sign = 0, separator = 0, type = 0;
  bool is_alternate = false;
  int width = 0, precision = -1;
};

Format read_format(std::string_view text, bool is_number) {
  const auto take = [&](std::string_view letters) {
    if (text.empty() || letters.find(text.front()) == std::string_view::npos) return '\0';
    return std::exchange(text, text.substr(1)).front();
  };
  const auto take_number = [&] {
    constexpr int kWidest = 9999;
    int number = 0;
    while (const char digit = take("0123456789")) {
      number = 10 * number + (digit - '0');
      if (number > kWidest) throw fmt::format_error("it is too wide");
    }
    return number;
  };
  Format format;
  const std::size_t first = first_character(text).length;
  const bool has_fill = text.find_first_of("<>^=", first) == first;
  if (has_fill) format.fill = std::exchange(text, text.substr(first)).substr(0, first);
  format.align = take("<>^=");
  format.sign = take("+- ");
  format.is_alternate = take("#") != 0;
  if (!has_fill && take("0") != 0) {
    format.fill = "0";
    if (format.align == 0 && is_number) format.align = '=';
  }
  if (format.align == 0) format.align = is_number ? '>' : '<';
  format.width = take_number();
  format.separator = take(",_");
  if (take(".") != 0) format.precision = take_number();
  format.type = take(is_number ? "bcdoxXeEfFgG%" : "s");
  if (!text.empty() || (!is_number && (format.sign != 0 || format.separator != 0 || format.is_alternate)))
    throw fmt::format_error("invalid format specifier");
  return format;
}

// With no type, a float keeps a digit after its point, or else has an exponent.
std::string untyped_digits(double size, int precision) {
  if (precision < 0) return value_text(size);
  precision = std::max(precision, 1);
  std::string digits = fmt::format("{:.{}g}", size, precision);
  if (digits.find_first_of(".en") != std::string::npos) return digits;
  if (std::ssize(digits) < precision) return digits + ".0";
  digits.insert(1, ".");
  digits.erase(digits.find_last_not_of('0') + 1);
  if (digits.ends_with('.')) digits.pop_back();
  return fmt::format("{}e+{:02}", digits, precision - 1);
}

std::string real_digits(double size, const Format& format) {
  constexpr int kDefaultPrecision = 6;
  if (format.type == 0) return untyped_digits(size, format.precision);
  const bool is_percent = format.type == '%';
  const std::string pattern = fmt::format("{{:{}.{}{}}}{}", format.is_alternate ? "#" : "",
                                          format.precision < 0 ? kDefaultPrecision : format.precision,
                                          is_percent ? 'f' : format.type, is_percent ? "%" : "");
  return fmt::format(fmt::runtime(pattern), is_percent ? 100 * size : size);
}

std::string integer_digits(std::int64_t number, const Format& format) {
  constexpr std::int64_t kLastCharacter = 0x10FFFF;
  if (format.precision >= 0) throw fmt::format_error("an integer takes no precision");
  std::string digits;
  if (format.type == 'c') {
    if (number < 0 || number > kLastCharacter) throw fmt::format_error("it is no character");
    append_utf8(digits, static_cast<char32_t>(number));
    return digits;
  }
  digits = fmt::format(fmt::runtime(fmt::format("{{:{}}}", format.type == 0 ? 'd' : format.type)), number);
  return digits.substr(number < 0 ? 1 : 0);
}

std::string padded(const std::string& prefix, const std::string& text, const Format& format) {
  const std::int64_t missing =
      format.width - std::ssize(prefix) - std::ranges::count_if(text, std::not_fn(continues_character));
  const auto fill = [&](std::int64_t count) {
    std::string filling;
    for (; count > 0; --count) filling += format.fill;
    return filling;
  };
  if (format.align == '=') return prefix + fill(missing) + text;
  std::int64_t before = format.align == '^' ? missing / 2 : 0;
  if (format.align == '>') before = missing;
  return fill(before) + prefix + text + fill(missing - before);
}

std::string number_text(const Value& value, const Format& format) {
  const auto has_type = [&](std::string_view types) {
    return types.find(format.type) != std::string_view::npos;
  };
  const double real = as_real(value, "");
  const bool is_real = !value.is_integer() || has_type("eEfFgG%");
  if (is_real && has_type("bcdoxX")) throw fmt::format_error("it is no integer");
  std::string prefix;
  if (std::signbit(real) && !std::isnan(real)) {
    prefix = "-";
  } else if (format.sign == '+' || format.sign == ' ') {
    prefix = format.sign;
  }
  const bool has_base = has_type("boxX");
  if (has_base && format.is_alternate) prefix += {'0', format.type};
  std::string text =
      is_real ? real_digits(std::abs(real), format) : integer_digits(as_integer(value, ""), format);
  if (format.separator == 0 || !std::isfinite(real)) return padded(prefix, text, format);

  // Zeros that fill are grouped too.
  const std::int64_t group = has_base ? 4 : 3;
  const std::int64_t width =
      format.align == '=' && format.fill == "0" ? format.width - std::ssize(prefix) : 0;
  auto whole =
      static_cast<std::int64_t>(is_real ? std::min(text.find_first_of(".eE%"), text.size()) : text.size());
  for (; std::ssize(text) + (whole - 1) / group < width; ++whole) text.insert(0, "0");
  while ((whole -= group) > 0) text.insert(text.begin() + whole, format.separator);
  return padded(prefix, text, format);
}

}  // namespace

std::string with_fields(std::string_view text, const std::function<std::string(std::string_view)>& fill) {
  std::string filled;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text.substr(at, 2) == "{{" || text.substr(at, 2) == "}}") {
      filled += text[at++];
    } else if (text[at] == '{') {
      const std::size_t length = find_outside_brackets(text.substr(at + 1), "}");
      if (at + 1 + length == text.size())
        bad_input("a '{' in this f-string is never closed", "write {{ for the brace itself");
      filled += fill(text.substr(at + 1, length));
      at += length + 1;
    } else {
      filled += text[at];
    }
  }
  return filled;
}

Field read_field(std::string_view field) {
  const std::size_t colon = find_outside_brackets(field, ":");
  Field parts{field.substr(0, colon), field.substr(std::min(colon + 1, field.size()))};
  if (parts.expression.ends_with("!r") || parts.expression.ends_with("!s")) {
    parts.conversion = parts.expression.back();
    parts.expression.remove_suffix(2);
  }
  return parts;
}

Value converted(const Value& value, char conversion) {
  if (conversion == 0) return value;
  return share(conversion == 'r' ? value_text(value) : plain_string(value));
}

std::string formatted(const Value& value, std::string_view specification) {
  if (specification.empty()) return plain_string(value);
  try {
    const Format format = read_format(specification, value.is_number());
    if (value.is_number()) return number_text(value, format);
    const std::string text = plain_string(value);
    return padded("", format.precision < 0 ? text : fmt::format("{:.{}}", text, format.precision), format);
  } catch (const fmt::format_error& error) {
    bad_input(fmt::format("cannot format {} as '{}': {}", describe(value), specification, error.what()));
  }
}

}  // namespace meshard::language
