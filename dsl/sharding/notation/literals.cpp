#include "dsl/sharding/notation/literals.hpp"

#include <algorithm>
#include <charconv>
#include <optional>

#include <fmt/core.h>

#include "dsl/support/decode.hpp"
#include "dsl/support/text.hpp"

namespace meshard {
namespace {

// Of the `count` digits that start `text`.
std::optional<unsigned> number_at(std::string_view text, std::size_t count, int base) {
  const std::string_view digits = text.substr(0, count);
  unsigned number = 0;
  const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), number, base).ptr;
  return static_cast<std::size_t>(end - digits.data()) == count ? std::optional(number) : std::nullopt;
}

struct Escape {
  std::string meaning;
  std::size_t length = 1;  // after the backslash
  bool is_octal = false;
};

// HLO writes a byte as three octal digits, and MLIR as two hexadecimal ones. So \220 is either a quote and a
// 0, or a byte that continues a character, which it can only be `after_octal`.
Escape read_escape(std::string_view text, bool after_octal) {
  const char first = text.front();
  if (const std::size_t letter = std::string_view("ntr").find(first); letter != std::string_view::npos)
    return {std::string(1, "\n\t\r"[letter])};
  if (first == 'x' || first == 'u') {
    const std::size_t digits = first == 'x' ? 2 : 4;
    if (const auto code = number_at(text.substr(1), digits, 16)) {
      Escape escape{.length = 1 + digits};
      append_utf8(escape.meaning, *code);
      return escape;
    }
  }
  const auto octal = text.starts_with("22") && !after_octal ? std::nullopt : number_at(text, 3, 8);
  if (octal && *octal <= 0xFF) return {std::string(1, static_cast<char>(*octal)), 3, true};
  const auto byte = first < 'a' ? number_at(text, 2, 16) : std::nullopt;
  return byte ? Escape{std::string(1, static_cast<char>(*byte)), 2} : Escape{std::string(1, first)};
}

bool first_quote_is_escaped(std::string_view text) {
  const std::size_t first = text.find_first_of("\\\"'");
  if (first == std::string_view::npos || text[first] != '\\') return false;
  const std::string_view rest = text.substr(std::min(text.find_first_not_of('\\', first), text.size()));
  return rest.starts_with('"') || rest.starts_with('\'') || rest.starts_with("22");
}

std::size_t backslashes_before(std::string_view text, std::size_t at) {
  return at - (text.substr(0, at).find_last_not_of('\\') + 1);
}

std::string in_marks(std::string_view text, char quote) {
  std::string literal(1, quote);
  for (const char c : text) {
    if (c == quote || c == '\\') literal += '\\';
    literal += c;
  }
  return literal + quote;
}

}  // namespace

std::string python_literal(std::string_view text) { return printable(in_marks(text, '\'')); }

std::string mlir_literal(std::string_view text) {
  const std::string marked = in_marks(text, '"');
  std::string literal;
  for (std::string_view rest = marked; !rest.empty();) {
    const std::string_view character = rest.substr(0, first_character(rest).length);
    rest.remove_prefix(character.size());
    if (printable(character) == character) {
      literal += character;
    } else {
      for (const char c : character) literal += fmt::format("\\{:02X}", static_cast<unsigned char>(c));
    }
  }
  return literal;
}

std::string without_escapes(std::string_view text) {
  std::string plain;
  Escape escape;
  for (std::size_t at = text.find('\\'); at != std::string_view::npos && at + 1 < text.size();
       at = text.find('\\')) {
    escape = read_escape(text.substr(at + 1), escape.is_octal && at == 0);
    plain.append(text.substr(0, at)).append(escape.meaning);
    text.remove_prefix(at + 1 + escape.length);
  }
  return plain.append(text);
}

std::string unescape_quotes(std::string_view text) {
  std::string plain(text);
  while (first_quote_is_escaped(plain)) plain = without_escapes(plain);
  return plain;
}

std::string unquote(std::string_view literal) {
  return without_escapes(literal.substr(1, literal.size() - 2));
}

std::size_t closing_quote(std::string_view text, std::size_t open) {
  // Where the quotes themselves take n backslashes, one backslash of the contents takes 2 (n + 1).
  const std::size_t own = backslashes_before(text, open);
  std::size_t at = text.find(text[open], open + 1);
  while (at != std::string_view::npos && backslashes_before(text, at) % (2 * (own + 1)) != own)
    at = text.find(text[open], at + 1);
  return at;
}

std::size_t closing_bracket(std::string_view text, std::size_t open) {
  const std::size_t kind = std::string_view("([{<").find(text[open]);
  if (kind == std::string_view::npos) return std::string_view::npos;
  const char closing = ")]}>"[kind];
  bool quotes_pair = true;
  int depth = 0;
  for (std::size_t at = open; at < text.size(); ++at) {
    if (text[at] == text[open]) ++depth;
    if (text[at] == closing && --depth == 0) return at;
    if (quotes_pair && (text[at] == '"' || text[at] == '\'')) {
      const std::size_t end = closing_quote(text, at);
      quotes_pair = end != std::string_view::npos;
      if (quotes_pair) at = end;
    }
  }
  return std::string_view::npos;
}

std::size_t past_brackets(std::string_view text, std::size_t open) {
  const std::size_t close = closing_bracket(text, open);
  return close == std::string_view::npos ? text.size() : close + 1;
}

}  // namespace meshard
