// String literals and f-strings.
#include <fmt/core.h>

#include "dsl/frontend/shard/interpreter.hpp"
#include "dsl/frontend/shard/python/formatting.hpp"
#include "dsl/frontend/shard/syntax/parser.hpp"
#include "dsl/support/text.hpp"

namespace meshard::language {

Value Interpreter::evaluate_string(const Syntax& literal) {
  builder_.spend(std::ssize(literal.text));
  if (literal.kind == syntax::Kind::Strings) {
    std::string text;
    for (const Syntax& part : literal.children) text += plain_string(evaluate_string(part));
    return share(std::move(text));
  }
  std::string contents = syntax::string_contents(literal);
  if (syntax::string_prefix(literal).find('f') == std::string_view::npos) return share(std::move(contents));
  return share(with_fields(contents, [&](std::string_view field) { return evaluate_field(field); }));
}

// What stands between an f-string's braces: an expression, then perhaps "=", "!r" and ":format".
std::string Interpreter::evaluate_field(std::string_view field) {
  const Field parts = read_field(field);
  const bool echoes = trimmed(parts.expression).ends_with('=');
  const std::string_view expression =
      trimmed(parts.expression.substr(0, echoes ? parts.expression.rfind('=') : field.size()));
  Value value;
  if (const Value* variable = find_variable(expression)) {
    value = *variable;
  } else {
    // The tree stays, since a function may point into it.
    const Syntax& block =
        blocks_.emplace_back(syntax::parse(fields_.emplace_back(fmt::format("({})", expression))));
    if (expression.empty() || block.children.size() != 1)
      bad_input("an f-string's braces must hold one expression");
    builder_.spend(16 * std::ssize(expression));
    value = evaluate(block[0]);
  }
  const std::string format =
      with_fields(parts.format, [&](std::string_view inner) { return evaluate_field(inner); });
  std::string text = echoes ? std::string(parts.expression) : "";
  text += formatted(
      converted(value, parts.conversion == 0 && echoes && format.empty() ? 'r' : parts.conversion), format);
  builder_.spend(std::ssize(text));
  return text;
}

}  // namespace meshard::language
