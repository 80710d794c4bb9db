#include "dsl/frontend/stablehlo/syntax.hpp"

#include <cstddef>
#include <utility>

#include <fmt/core.h>

#include "dsl/frontend/stablehlo/grammar.hpp"
#include "dsl/sharding/notation/paste.hpp"
#include "dsl/support/decode.hpp"
#include "dsl/support/text.hpp"

namespace meshard::stablehlo {
namespace operation_grammar {

using namespace grammar;

namespace {

// No rule backtracks over one that has an action.

struct ValueName : seq<one<'%'>, plus<sor<Identifier, one<'-'>>>> {};

struct ResultName : ValueName {};
struct ResultCount : Digits {};
struct Result : seq<Token<ResultName>, opt<Mark<':'>, Token<Expect<ResultCount, "a number of results">>>> {};
struct Results : seq<at<one<'%'>>, Commas<Result, "a result's name">, ExpectMark<"'='">> {};

struct OperandName : ValueName {};
struct OperandResult : Digits {};
struct Operand : Token<OperandName, opt<one<'#'>, Expect<OperandResult, "a result's number">>> {};
struct Operands : seq<ExpectMark<"'('">, Commas<Operand, "an operand">, ExpectMark<"')'">> {};

template <class Text>
struct Location : opt<Keyword<"loc">, Token<Expect<Text, "'('">>> {};
struct OperationLocation : Parentheses {};

struct Key : Identifier {};
struct KeyedValue : Term {};
struct Keyed
    : seq<at<Identifier, Blank, one<'='>>, Token<Key>, Mark<'='>, Token<Expect<KeyedValue, "a value">>> {};
struct Positional : Term {};
struct Dictionary : Braces {};
struct NamedDictionary : opt<Keyword<"attributes">, Token<Expect<Dictionary, "'{'">>> {};
struct SymbolName : Symbol {};

struct Signature : seq<TypeText, star<Blank, Mark<','>, Expect<TypeText, "a type">>,
                       opt<Blank, Arrow, Expect<TypeText, "the results' types">>> {};
struct Types : seq<Expect<Mark<':'>, "':' and the types">, Token<Expect<Signature, "a type">>> {};

// Only braces count here, so that a mistake in a region is found in the operation that has it.
struct Block : seq<one<'{'>, Enter, star<sor<RunUntil<"{}\"/">, String, Comment, one<'/'>, Block>>,
                   Expect<one<'}'>, "'}'">, Leave> {};
struct RegionText : seq<Block> {};
struct Region : Token<Expect<RegionText, "a region">> {};

struct ArgumentName : ValueName {};
struct ArgumentType : TypeText {};
struct ArgumentAttributes : Braces {};
struct ArgumentLocation : Parentheses {};
struct Argument : seq<Token<ArgumentName>, ExpectMark<"':'">, Token<Expect<ArgumentType, "a type">>,
                      opt<Token<ArgumentAttributes>>, Location<ArgumentLocation>> {};
struct Arguments : seq<Mark<'('>, Commas<Argument, "an argument">, ExpectMark<"')'">> {};
struct Label : seq<Token<one<'^'>, Identifier>, opt<Arguments>, ExpectMark<"':'">> {};

// "stablehlo.sort"(%0) <{dimension = 0 : i64}> ({...}) {...} : (tensor<4xf32>) -> tensor<4xf32>
struct QuotedName : String {};
struct Properties : opt<Mark<'<'>, Token<Expect<Dictionary, "'{'">>, ExpectMark<"'>'">> {};
struct Generic
    : seq<Token<QuotedName>, Operands, Properties,
          opt<Mark<'('>, Commas<Region, "a region">, ExpectMark<"')'">>, opt<Token<Dictionary>>, Types> {};

struct Name : Identifier {};
template <Literal... Names>
struct Named : seq<at<sor<Exactly<Names>...>, not_at<Identifier>>, Token<Name>> {};

struct ResultType : Word {};
struct ResultAttributes : Braces {};
struct FunctionResult : seq<Token<ResultType>, opt<Token<ResultAttributes>>> {};
struct FunctionResults : sor<seq<Mark<'('>, Commas<FunctionResult, "a type">, ExpectMark<"')'">>,
                             Token<Expect<ResultType, "a type">>> {};
struct Visibility : Identifier {};
struct Function : seq<Named<"func.func">, opt<Token<Visibility>>, Token<Expect<SymbolName, "a name">>,
                      Expect<Arguments, "'('">, opt<Arrow, FunctionResults>, NamedDictionary, Region> {};

struct MeshText : Angles {};
struct Mesh : seq<Named<"sdy.mesh">, Token<Expect<SymbolName, "a name">>, ExpectMark<"'='">,
                  Token<Expect<MeshText, "'<'">>, opt<Token<Dictionary>>> {};

struct Return : seq<Named<"return", "func.return", "stablehlo.return", "sdy.return">, opt<Token<Dictionary>>,
                    opt<at<one<'%'>>, Commas<Operand, "an operand">, opt<Token<Dictionary>>, Types>> {};

struct Carried : seq<Token<ArgumentName>, ExpectMark<"'='">, Expect<Operand, "an operand">> {};
struct While : seq<Named<"stablehlo.while">, ExpectMark<"'('">, Commas<Carried, "a loop's value">,
                   ExpectMark<"')'">, opt<at<one<':'>>, Types>, NamedDictionary,
                   Expect<Keyword<"cond">, "'cond'">, Region, Expect<Keyword<"do">, "'do'">, Region> {};

struct Reduced : seq<Mark<'('>, Expect<Operand, "an operand">, Expect<Keyword<"init">, "'init'">,
                     ExpectMark<"':'">, Expect<Operand, "an operand">, ExpectMark<"')'">> {};
struct Applied : Identifier {};
struct Reduce : seq<Named<"stablehlo.reduce">, Commas<Reduced, "'('">,
                    opt<Keyword<"applies">, Token<Expect<Applied, "an op">>>,
                    Expect<Keyword<"across">, "'across'">, Expect<Keyed, "dimensions">,
                    opt<Token<Dictionary>>, Types, opt<Keyword<"reducer">, star<Arguments>, Region>> {};

struct Computation
    : seq<Named<"sdy.manual_computation", "sdy.named_computation">, opt<Token<Positional>>, Operands,
          star<Keyed>, Expect<Arguments, "the region's arguments">, Region, opt<Token<Dictionary>>, Types> {};

// Every other pretty form is operands and attributes in some order, and then types.
struct Pretty : seq<Token<Name>,
                    star<sor<Operand, Token<one<',', '(', ')'>>, Keyed,
                             seq<not_at<Exactly<"loc(">>, Token<Positional>>>>,
                    Types> {};

struct Operation
    : seq<opt<Results>,
          Expect<sor<Generic, Return, Reduce, While, Computation, Function, Mesh, Pretty>, "an op">,
          Location<OperationLocation>> {};

struct AliasName : seq<one<'#'>, Identifier> {};
struct Alias : seq<Token<AliasName>, ExpectMark<"'='">, Expect<at<Keyword<"loc">>, "a location">,
                   Location<OperationLocation>> {};

struct Start : seq<opt<Exactly<"\xEF\xBB\xBF">>, Blank> {};
struct PrettyModuleHead : seq<sor<Keyword<"module">, Keyword<"builtin.module">>, opt<Token<SymbolName>>,
                              NamedDictionary, ExpectMark<"'{'">> {};
struct GenericModuleHead : seq<at<Exactly<"\"builtin.module\"">>, Token<QuotedName>, Operands, Properties,
                               ExpectMark<"'('">, ExpectMark<"'{'">> {};
struct PrettyModuleEnd : seq<ExpectMark<"'}'">, Location<OperationLocation>> {};
struct GenericModuleEnd
    : seq<ExpectMark<"'}'">, ExpectMark<"')'">, opt<Token<Dictionary>>, Types, Location<OperationLocation>> {
};

// In meshard's language '#' starts a comment, and "module" may be a variable.
struct FirstWords
    : seq<Start, sor<seq<Token<Exactly<"#loc">, opt<Digits>>, Mark<'='>, Exactly<"loc(">>,
                     seq<sor<Keyword<"module">, Keyword<"builtin.module">>,
                         sor<seq<one<'@'>, not_at<one<'=', ' '>>>, one<'{'>, Keyword<"attributes">, eof>>,
                     Exactly<"\"builtin.module\"">, Keyword<"func.func">, Keyword<"sdy.mesh">,
                     Exactly<"\"func.func\"">, Exactly<"\"sdy.mesh\"">>> {};

// Any beyond the range is too large for its use too.
std::int64_t small_number(std::string_view digits) {
  return digits.size() > 9 ? std::int64_t{1} << 32 : to_integer(digits);
}

// Each item at an even place, then each at an odd one.
template <class Item>
void unzip(std::vector<Item>& items) {
  if (items.size() <= 2) return;
  const std::vector<Item> pairs = std::exchange(items, {});
  for (const std::size_t first : {0, 1}) {
    for (std::size_t i = first; i < pairs.size(); i += 2) items.push_back(pairs[i]);
  }
}

using Text = std::string_view;
using Op = OperationText;

void record(const ResultName&, Text text, Op& op) { op.results.push_back({text}); }
void record(const ResultCount&, Text text, Op& op) { op.results.back().count = small_number(text); }
void record(const OperandName&, Text text, Op& op) { op.operands.push_back({text}); }
void record(const OperandResult&, Text text, Op& op) { op.operands.back().result = small_number(text); }
void record(const OperationLocation&, Text text, Op& op) { op.location = within(text); }
void record(const Key&, Text text, Op& op) { op.attributes.push_back({text}); }
void record(const KeyedValue&, Text text, Op& op) { op.attributes.back().value = text; }
void record(const Positional&, Text text, Op& op) { op.attributes.push_back({{}, text}); }
void record(const Dictionary&, Text text, Op& op) { op.attributes.push_back({{}, text}); }
void record(const SymbolName&, Text text, Op& op) { op.attributes.push_back({"sym_name", text}); }
void record(const Visibility&, Text text, Op& op) { op.attributes.push_back({"sym_visibility", text}); }
void record(const MeshText&, Text text, Op& op) { op.attributes.push_back({"mesh", text}); }
void record(const Signature&, Text text, Op& op) { op.signature = text; }
void record(const RegionText&, Text text, Op& op) { op.regions.push_back(within(text)); }
void record(const ArgumentName&, Text text, Op& op) { op.arguments.push_back({text}); }
void record(const ArgumentType&, Text text, Op& op) { op.arguments.back().type = text; }
void record(const ArgumentAttributes&, Text text, Op& op) { op.arguments.back().attributes = text; }
void record(const ArgumentLocation&, Text text, Op& op) { op.arguments.back().location = within(text); }
void record(const ResultType&, Text text, Op& op) { op.function_results.push_back({{}, text}); }
void record(const ResultAttributes&, Text text, Op& op) { op.function_results.back().attributes = text; }
void record(const Applied&, Text text, Op& op) { op.applies = text; }
void record(const AliasName&, Text text, Op& op) { op.name = text; }

void record(const QuotedName&, Text text, Op& op) {
  op.name = within(text);
  op.generic = true;
}

// Within a function, its own dialect may be left out.
void record(const Name&, Text text, Op& op) {
  op.name = text;
  if (text == "call") op.name = "func.call";
  if (text == "return") op.name = "func.return";
}

// The pretty form pairs each operand with its initial value.
void record(const Reduce&, Text /*text*/, Op& op) {
  unzip(op.operands);
  unzip(op.arguments);
}

}  // namespace
}  // namespace operation_grammar

namespace {

// `rest` starts where the error is, and has `line_length` bytes on that line.
std::string syntax_hint(std::string_view rest, std::size_t line_length) {
  constexpr std::size_t kLongestCharacter = 4;
  const std::string_view start = rest.substr(0, kLongestCharacter);
  if (start.starts_with('\x1b') || straighten(start) != start) {
    return "this is a colour code, or a typeset space or quote, as copying from a screen leaves; write "
           "lowered.as_text() straight to a file";
  }
  return line_length == rest.size() ? "the module may be truncated" : "";
}

[[noreturn]] void refuse_syntax(std::string_view document, std::string_view start, std::string_view op_name,
                                const grammar::SyntaxError& found) {
  const std::string_view rest = document.substr(found.at - document.data());
  if (trimmed(rest).empty()) {
    Error error(Status::BadInput, fmt::format("the module is truncated: expected {}", found.expected),
                "write all of lowered.as_text() to the file, and close it");
    error.span = {document.find_last_not_of(" \t\r\n"), 1};
    throw Error(error);
  }
  const Span span = span_of(document, rest);
  Error error(Status::BadInput,
              fmt::format("expected {} at {}", found.expected,
                          span.length == 0 ? "the end of the line" : excerpt(rest.substr(0, span.length))),
              syntax_hint(rest, span.length));
  error.span = span;
  const std::string_view line = trimmed(start.substr(0, start.find('\n')));
  const std::size_t loc = line.rfind(" loc(");
  const bool located = loc != std::string_view::npos && line.ends_with(')');
  throw OperationSyntaxError(error, op_name, located ? grammar::within(line.substr(loc + 4)) : "");
}

// Takes a match from the start of `rest`.
template <class Rule>
bool take(std::string_view document, std::string_view& rest, OperationText& operation) {
  grammar::Input in(rest);
  try {
    if (!grammar::parse<Rule, grammar::Actions<OperationText>::Of>(in, operation)) return false;
  } catch (const grammar::SyntaxError& error) {
    refuse_syntax(document, rest, operation.name, error);
  }
  operation.text = rest.substr(0, in.current() - rest.data());
  rest.remove_prefix(operation.text.size());
  return true;
}

}  // namespace

bool starts_as_module(std::string_view document) {
  grammar::Input in(document);
  return grammar::parse<operation_grammar::FirstWords>(in);
}

Outline read_outline(std::string_view document) {
  Outline outline;
  std::string_view rest = document;
  OperationText scratch;
  const auto take_aliases = [&] {
    while (take<operation_grammar::Alias>(document, rest, scratch))
      outline.aliases.push_back({std::exchange(scratch.name, {}), scratch.location});
  };
  take<operation_grammar::Start>(document, rest, scratch);
  take_aliases();
  const bool wrapped =
      take<grammar::sor<operation_grammar::PrettyModuleHead, operation_grammar::GenericModuleHead>>(
          document, rest, outline.module);
  const std::string_view head = wrapped ? outline.module.text : rest;
  while (!rest.empty() && rest[0] != '}' && rest[0] != '#') {
    take<operation_grammar::Operation>(document, rest, outline.operations.emplace_back());
    if (!wrapped) take_aliases();
  }
  if (outline.module.generic) {
    take<operation_grammar::GenericModuleEnd>(document, rest, outline.module);
  } else if (wrapped) {
    take<operation_grammar::PrettyModuleEnd>(document, rest, outline.module);
  }
  outline.module.text = head;
  take_aliases();
  take<grammar::Expect<grammar::eof, "nothing after the module">>(document, rest, scratch);
  return outline;
}

std::optional<std::vector<ArgumentText>> BlockReader::read_arguments() {
  OperationText label;
  take<grammar::Blank>(document_, rest_, label);
  if (!take<operation_grammar::Label>(document_, rest_, label)) return std::nullopt;
  return std::move(label.arguments);
}

bool BlockReader::read_operation(OperationText& operation) {
  if (rest_.empty()) return false;
  operation.name = operation.signature = operation.applies = operation.location = {};
  operation.generic = false;
  operation.results.clear();
  operation.operands.clear();
  operation.attributes.clear();
  operation.regions.clear();
  operation.arguments.clear();
  operation.function_results.clear();
  return take<operation_grammar::Operation>(document_, rest_, operation);
}

Span span_of(std::string_view document, std::string_view part) {
  std::string_view line = part.substr(0, part.find('\n'));
  if (line.ends_with('\r')) line.remove_suffix(1);
  return {static_cast<std::size_t>(part.data() - document.data()), line.size()};
}

}  // namespace meshard::stablehlo
