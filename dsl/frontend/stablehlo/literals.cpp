#include "dsl/frontend/stablehlo/literals.hpp"

#include <charconv>
#include <cstddef>

#include <fmt/core.h>

#include "dsl/frontend/stablehlo/grammar.hpp"
#include "dsl/sharding/notation/paste.hpp"
#include "dsl/support/text.hpp"

namespace meshard::stablehlo {
namespace literal_grammar {

using namespace grammar;

namespace {

using Entries = std::vector<AttributeText>;

struct KeyText : sor<Identifier, String> {};
struct Key : seq<KeyText> {};
// A function type too.
struct Value : seq<sor<Term, Parentheses>, opt<Blank, sor<Mark<':'>, Arrow>, Expect<TypeText, "a type">>> {};
struct KeyedValue : seq<Value> {};
struct Item : seq<Value> {};
struct Entry
    : sor<seq<at<KeyText, Blank, one<'='>>, Token<Key>, Mark<'='>, Token<Expect<KeyedValue, "a value">>>,
          Token<Item>> {};
struct Opening : seq<opt<one<'#'>, Identifier>, Token<one<'{', '[', '<'>>> {};
struct Bracketed
    : seq<Opening, Commas<Entry, "an attribute">, Expect<one<'}', ']', '>'>, "',' or a bracket">> {};
struct FirstField : sor<one<'{'>, seq<opt<one<'#'>, Identifier>, Mark<'<'>, Token<Identifier>, one<'='>>> {};

void record(const Key&, std::string_view text, Entries& entries) {
  entries.push_back({text.starts_with('"') ? within(text) : text});
}
void record(const KeyedValue&, std::string_view text, Entries& entries) { entries.back().value = text; }
void record(const Item&, std::string_view text, Entries& entries) { entries.push_back({{}, text}); }

struct Number : plus<sor<Identifier, one<'+', '-'>>> {};
struct Real : seq<Number> {};
struct ComplexOpening : one<'('> {};
struct Complex : seq<Token<ComplexOpening>, Token<Expect<Real, "a number">>, ExpectMark<"','">,
                     Token<Expect<Real, "a number">>, Expect<one<')'>, "')'">> {};
struct Element : sor<Real, Complex> {};
struct ListOpening : one<'['> {};
struct ListClosing : one<']'> {};
struct Nested;
struct List
    : seq<Token<ListOpening>, Enter, Commas<Nested, "a number">, Expect<ListClosing, "',' or ']'">, Leave> {};
struct Nested : Token<sor<Element, List>> {};
struct Hex : String {};
struct DenseType : TypeText {};
struct Dense : seq<Keyword<"dense">, Mark<'<'>, opt<sor<Token<Hex>, Nested>>, ExpectMark<"'>'">,
                   opt<Mark<':'>, Expect<DenseType, "a type">>> {};
struct Array : seq<Keyword<"array">, Mark<'<'>, Token<Identifier>,
                   opt<Mark<':'>, Commas<Token<Real>, "a number">>, ExpectMark<"'>'">> {};

struct Lists {
  DenseText dense;
  std::vector<std::int64_t> counts;  // of the items so far, in each open list
};

[[noreturn]] void refuse_ragged() { bad_input("the nested lists of an attribute differ in length or depth"); }

void record(const Real&, std::string_view text, Lists& lists) { lists.dense.numbers.push_back(text); }
void record(const ComplexOpening&, std::string_view /*text*/, Lists& lists) { lists.dense.complex = true; }
void record(const Hex&, std::string_view text, Lists& lists) { lists.dense.hex = text; }
void record(const DenseType&, std::string_view text, Lists& lists) { lists.dense.type = text; }

void record(const Element&, std::string_view /*text*/, Lists& lists) {
  if (lists.counts.size() != lists.dense.shape.size()) refuse_ragged();
  if (!lists.counts.empty()) ++lists.counts.back();
}

void record(const ListOpening&, std::string_view /*text*/, Lists& lists) {
  if (!lists.counts.empty()) ++lists.counts.back();
  lists.counts.push_back(0);
  if (lists.counts.size() <= lists.dense.shape.size()) return;
  if (!lists.dense.numbers.empty()) refuse_ragged();
  lists.dense.shape.push_back(-1);
}

void record(const ListClosing&, std::string_view /*text*/, Lists& lists) {
  std::int64_t& extent = lists.dense.shape[lists.counts.size() - 1];
  if (extent >= 0 && extent != lists.counts.back()) refuse_ragged();
  extent = lists.counts.back();
  lists.counts.pop_back();
}

}  // namespace
}  // namespace literal_grammar

namespace {

// MLIR's escapes are \", \\, \n, \t and two hexadecimal digits.
std::string unescaped(std::string_view text) {
  std::string plain;
  for (std::size_t at = text.find('\\'); at != std::string_view::npos; at = text.find('\\')) {
    plain += text.substr(0, at);
    const std::string_view escape = text.substr(at + 1, 2);
    unsigned byte = 0;
    if (std::from_chars(escape.data(), escape.data() + escape.size(), byte, 16).ptr - escape.data() == 2) {
      plain += static_cast<char>(byte);
      text.remove_prefix(at + 3);
      continue;
    }
    const std::size_t which =
        escape.empty() ? std::string_view::npos : std::string_view("\"\\nt").find(escape[0]);
    if (which == std::string_view::npos)
      bad_input(fmt::format("a string has the unknown escape {}", excerpt(text.substr(at, 3))));
    plain += "\"\\\n\t"[which];
    text.remove_prefix(at + 2);
  }
  return plain.append(text);
}

}  // namespace

std::vector<AttributeText> read_entries(std::string_view text) {
  std::vector<AttributeText> entries;
  grammar::parse_all<literal_grammar::Bracketed>(text, "list or dictionary", entries);
  return entries;
}

bool has_fields(std::string_view text) {
  grammar::Input in(text);
  return grammar::parse<literal_grammar::FirstField>(in);
}

std::string read_word(std::string_view text) {
  if (text.starts_with('@')) text.remove_prefix(1);
  if (text.starts_with('"')) return unescaped(text.substr(1, text.rfind('"') - 1));
  if (text.ends_with('>')) {
    text = trimmed(text.substr(0, text.size() - 1));
    return std::string(text.substr(text.find_last_of("< ") + 1));
  }
  return std::string(trimmed(text.substr(0, text.find(':'))));
}

std::int64_t read_integer(std::string_view text) {
  const std::string_view digits = trimmed(text.substr(0, text.find(':')));
  if (digits == "true" || digits == "false") return digits == "true" ? 1 : 0;
  std::int64_t number = 0;
  const auto [end, failure] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (failure != std::errc() || end != digits.data() + digits.size())
    bad_input(fmt::format("{} is no integer of 64 bits", excerpt(text)));
  return number;
}

std::vector<std::int64_t> read_integers(std::string_view text) {
  std::vector<std::int64_t> numbers;
  if (text.starts_with('[') && text.find(':') != std::string_view::npos) {
    for (const AttributeText& typed : read_entries(text)) numbers.push_back(read_integer(typed.value));
    return numbers;
  }
  literal_grammar::Lists lists;
  grammar::parse_all<grammar::sor<literal_grammar::List, literal_grammar::Array>>(text, "list of integers",
                                                                                  lists);
  for (const std::string_view number : lists.dense.numbers) numbers.push_back(read_integer(number));
  return numbers;
}

DenseText read_dense_text(std::string_view text) {
  if (text.starts_with("dense_resource")) {
    bad_input("the constant's elements are left out of the text",
              "print the module with lowered.as_text(), which elides nothing");
  }
  literal_grammar::Lists lists;
  grammar::parse_all<literal_grammar::Dense>(text, "dense attribute", lists);
  return std::move(lists.dense);
}

}  // namespace meshard::stablehlo
