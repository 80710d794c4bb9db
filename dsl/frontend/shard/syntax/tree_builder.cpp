#include "dsl/frontend/shard/syntax/tree_builder.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <span>

#include <fmt/core.h>

#include "dsl/frontend/shard/syntax/parser.hpp"
#include "dsl/support/decode.hpp"
#include "dsl/support/limits.hpp"
#include "dsl/support/text.hpp"
#include "dsl/support/wording.hpp"

namespace meshard::syntax {
namespace {

struct Spelling {
  std::string_view text;
  int precedence = 0;
};

// In the order of Operator.
constexpr std::array<Spelling, 28> kOperators = {{
    {"or", 1}, {"and", 2}, {"not", 3}, {"==", 4},     {"!=", 4}, {"<", 4},      {"<=", 4},
    {">", 4},  {">=", 4},  {"in", 4},  {"not in", 4}, {"is", 4}, {"is not", 4}, {"|", 5},
    {"^", 6},  {"&", 7},   {"<<", 8},  {">>", 8},     {"+", 9},  {"-", 9},      {"*", 10},
    {"/", 10}, {"//", 10}, {"%", 10},  {"@", 10},     {"~", 11}, {"**", 12},    {"on", 12},
}};

Operator operator_spelt(std::string_view token) {
  const auto* found = std::ranges::find(kOperators, token, &Spelling::text);
  if (found != kOperators.end()) return static_cast<Operator>(found - kOperators.begin());
  // Two words with unusual spaces between them, or the typeset minus.
  if (token.starts_with("not")) return Operator::NotIn;
  return token.starts_with("is") ? Operator::IsNot : Operator::Subtract;
}

int precedence(const Node& node) { return kOperators[static_cast<std::size_t>(node.op)].precedence; }

// Nests alternating operands and operators into one Chain for each precedence.
Node chain(std::span<Node> run) {
  if (run.size() == 1) return std::move(run[0]);
  int loosest = precedence(run[1]);
  for (std::size_t i = 3; i < run.size(); i += 2) loosest = std::min(loosest, precedence(run[i]));
  Node parent{.kind = Kind::Chain, .text = {run.front().text.begin(), run.back().text.end()}};
  parent.children.reserve(run.size());
  std::size_t first = 0;
  for (std::size_t i = 1; i < run.size(); i += 2) {
    if (precedence(run[i]) != loosest) continue;
    parent.children.push_back(chain(run.subspan(first, i - first)));
    parent.children.push_back(std::move(run[i]));
    first = i + 1;
  }
  parent.children.push_back(chain(run.subspan(first)));
  return parent;
}

bool is_word_byte(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

// The word, or else the one character, that `rest` starts with.
std::string_view first_token(std::string_view rest) {
  constexpr std::size_t kLongest = 60;
  if (rest.empty()) return rest;
  const auto continues = [&](char c) {
    return is_word_byte(rest[0]) ? is_word_byte(c) : continues_character(c);
  };
  const auto length = std::find_if_not(rest.begin() + 1, rest.end(), continues) - rest.begin();
  return rest.substr(0, std::min<std::size_t>(length, kLongest));
}

// What someone who writes Python, or misremembers a keyword, probably meant.
std::string statement_hint(std::string_view first_word, bool is_second_token) {
  if (first_word == "class")
    return "there are no classes: keep fields in a dict, whose keys read as attributes";
  if (first_word == "try" || first_word == "yield" || first_word == "async" || first_word == "match")
    return fmt::format("the language has no `{}`", first_word);
  if (first_word == "else" || first_word == "elif")
    return "it follows the block of an `if`, and is indented as that is";
  if (first_word == "input") return "an input reads `input NAME: f32[8, 4] sharded P(\"x\") = SOURCE`";
  if (first_word == "output") return "an output reads `output NAME sharded P(\"x\") = EXPRESSION`";
  if (first_word == "mesh") return "a mesh reads `mesh m(x=2, y=4)`";
  if (!is_second_token) return "";
  const std::vector<std::string> keywords = {"const", "mesh", "spec",   "input", "output",
                                             "def",   "for",  "return", "show",  "assert"};
  return did_you_mean(first_word, keywords);
}

template <typename Failure>
[[noreturn]] void raise(std::string_view text, std::string_view part, const std::string& cause,
                        const std::string& hint) {
  Failure error(Status::BadInput, cause, hint);
  error.span = Span{static_cast<std::size_t>(part.data() - text.data()), part.size()};
  throw std::move(error);
}

// `text` follows a backslash. Gives how much of it is read: nothing if the backslash stands for itself, as it
// does in MLIR's \22 and HLO's \303, which are left to the reader of a pasted sharding.
std::size_t append_escape(std::string& contents, std::string_view text) {
  constexpr std::string_view kEscapes = "\\\"'abfnrtv";
  constexpr std::string_view kMeanings = "\\\"'\a\b\f\n\r\t\v";
  const auto append_code = [&](std::size_t start, std::size_t count, int base, unsigned most) -> std::size_t {
    const std::string_view digits = text.substr(start, count);
    unsigned code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    if (digits.size() < count || end != digits.data() + count || code > most) return 0;
    append_utf8(contents, code);
    return start + count;
  };
  if (text.empty()) return 0;
  if (text[0] == '\n') return 1;
  if (const std::size_t letter = kEscapes.find(text[0]); letter != std::string_view::npos) {
    contents += kMeanings[letter];
    return 1;
  }
  if (const std::size_t letter = std::string_view("xuU").find(text[0]); letter != std::string_view::npos)
    return append_code(1, std::size_t{2} << letter, 16, 0x10FFFF);
  const bool is_alone = text.size() == 1 || std::isxdigit(static_cast<unsigned char>(text[1])) == 0;
  return append_code(0, is_alone ? 1 : 3, 8, 0x7F);
}

}  // namespace

std::string_view operator_text(Operator op) { return kOperators[static_cast<std::size_t>(op)].text; }

void TreeBuilder::push(Kind kind, std::string_view token) {
  stack.push_back({kind, kind == Kind::Operator ? operator_spelt(token) : Operator::Or, token, {}});
}

void TreeBuilder::gather(Kind kind, std::size_t first, const char* start) {
  std::span<Node> children = std::span(stack).subspan(first);
  // An Absent item stands for a trailing comma, which makes a tuple of one.
  if (kind == Kind::Tuple && !children.empty() && !children.back().present()) {
    children = children.first(children.size() - 1);
  }
  Node parent =
      kind == Kind::Chain
          ? chain(children)
          : Node{.kind = kind,
                 .text = {start, std::max(start, token_end)},
                 .children = {std::move_iterator(children.begin()), std::move_iterator(children.end())}};
  stack.resize(first);
  stack.push_back(std::move(parent));
}

void TreeBuilder::fail(std::string_view expected, const char* at) const {
  const std::string_view rest = text.substr(at - text.data());
  if (rest.empty() && !open.empty()) {
    raise<Unfinished>(text, {open.back(), 1}, fmt::format("this '{}' is never closed", *open.back()), "");
  }
  if (rest == "\\" || rest == "\\\n") {
    raise<Unfinished>(text, rest.substr(0, 1), "the last line ends in a backslash", "remove it");
  }
  const std::string_view token = first_token(rest);
  const std::string found =
      rest.empty() || rest[0] == '\n' ? "the end of the line" : fmt::format("'{}'", printable(token));
  std::string hint;
  if (brackets > 0 && std::find(open.back(), at, '\n') != at) {
    hint = fmt::format("the '{}' on line {} is still open", *open.back(),
                       1 + std::ranges::count(text.substr(0, open.back() - text.data()), '\n'));
  } else {
    const std::string_view first_word = first_token(text.substr(statement - text.data()));
    hint = statement_hint(first_word, token_end == first_word.data() + first_word.size());
  }
  raise<Error>(text, token, fmt::format("expected {}, found {}", expected, found), hint);
}

void TreeBuilder::fail_too_deep(const char* at) const {
  raise<Error>(text, first_token(text.substr(at - text.data())),
               fmt::format("nesting exceeds the limit of {} levels", limits::kNesting),
               "bind the inner parts to names");
}

void TreeBuilder::fail_at(const char* at, const std::string& cause, const std::string& hint,
                          bool is_unfinished) const {
  const std::string_view token = first_token(text.substr(at - text.data()));
  if (is_unfinished) raise<Unfinished>(text, token, cause, hint);
  raise<Error>(text, token, cause, hint);
}

std::string_view string_prefix(const Node& literal) {
  return literal.text.substr(0, literal.text.find_first_not_of("fr"));
}

bool is_docstring(const Node& statement) {
  if (statement.kind != Kind::String) return false;
  const std::string_view quoted = statement.text.substr(string_prefix(statement).size());
  return quoted.starts_with(R"(""")") || quoted.starts_with("'''");
}

std::string string_contents(const Node& literal) {
  const std::string_view prefix = string_prefix(literal);
  std::string_view text = literal.text.substr(prefix.size());
  constexpr std::size_t kLongQuoteBytes = 3;  // three plain ones, or one that is curly
  const auto quote_size = [&](char c) {
    return (c == '"' || c == '\'') && !is_docstring(literal) ? 1 : kLongQuoteBytes;
  };
  text.remove_prefix(quote_size(text.front()));
  text.remove_suffix(quote_size(text.back()));
  if (prefix.find('r') != std::string_view::npos) return std::string(text);
  std::string contents;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const std::size_t length = text[i] == '\\' ? append_escape(contents, text.substr(i + 1)) : 0;
    if (length == 0) contents += text[i];
    i += length;
  }
  return contents;
}

}  // namespace meshard::syntax
