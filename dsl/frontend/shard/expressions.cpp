// Expressions. Evaluating one leaves the focus on it, so an error about its value points at it.
#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <utility>

#include <fmt/core.h>

#include "dsl/frontend/shard/interpreter.hpp"
#include "dsl/frontend/shard/operators.hpp"
#include "dsl/support/decode.hpp"

namespace meshard::language {
namespace {

using syntax::Kind;
using syntax::Operator;

Value number_value(const syntax::Node& literal) {
  std::string digits(literal.text);
  std::erase(digits, '_');
  if (literal.kind == Kind::Real) return std::strtod(digits.c_str(), nullptr);
  std::int64_t integer = 0;
  const bool is_hexadecimal = digits.find_first_of("xX") != std::string::npos;
  if (std::from_chars(digits.data() + (is_hexadecimal ? 2 : 0), digits.data() + digits.size(), integer,
                      is_hexadecimal ? 16 : 10)
          .ec != std::errc{}) {
    bad_input("this number does not fit in a 64-bit integer", "write it as a float, such as 1e20");
  }
  return integer;
}

// From the start of one node to the end of another.
std::string_view through(const syntax::Node& first, const syntax::Node& last) {
  return {first.text.begin(), last.text.end()};
}

bool is_dict_item(const syntax::Node& item) {
  return item.kind == Kind::DoubleStar ||
         (item.kind == Kind::Comprehension ? item[0] : item).kind == Kind::Pair;
}

Value set_or_dict(Builder& builder, const syntax::Node& braces, Values items) {
  builder.spend(bulk_around(items).size);
  if (std::ranges::all_of(braces.children, is_dict_item)) return make_dict(std::move(items));
  if (std::ranges::any_of(braces.children, is_dict_item)) {
    bad_input("some items in these braces have a key, and some have none",
              "put a device's chunks in a list: {0: [s_[0:2], s_[4:6]]}");
  }
  return make_set(std::move(items));
}

}  // namespace

Value Interpreter::evaluate(const Syntax& expression) {
  const Descent descent(depth_);
  builder_.spend(1);
  focus(expression);
  Value value = evaluate_kind(expression);
  focus(expression);
  return value;
}

Value Interpreter::evaluate_kind(const Syntax& expression) {
  switch (expression.kind) {
    case Kind::Absent:
      return {};
    case Kind::Name:
      return look_up(expression.text);
    case Kind::Integer:
    case Kind::Real:
      builder_.spend(std::ssize(expression.text) / 8);
      return number_value(expression);
    case Kind::String:
    case Kind::Strings:
      return evaluate_string(expression);
    case Kind::Lambda:
      return make_function(expression, "lambda");
    case Kind::Ellipsis:
      return Marker::Ellipsis;
    case Kind::Group:
      return evaluate(expression[0]);
    case Kind::Chain:
      return is_comparison(expression[1].op) ? evaluate_comparisons(expression) : evaluate_chain(expression);
    case Kind::Unary: {
      const Value operand = evaluate(expression[1]);
      focus(expression);
      return operate(builder_, expression[0].op, operand);
    }
    case Kind::Conditional:
      return evaluate(expression[is_true(evaluate(expression[1])) ? 0 : 2]);
    case Kind::Postfix:
      return evaluate_postfix(expression, expression.children.size());
    case Kind::Star:
      bad_input("a starred expression stands only in a call, a tuple or a list");
    default:
      return evaluate_sequence(expression);
  }
}

Value Interpreter::look_up(std::string_view name) {
  builder_.spend(std::ssize(name) / 8);
  if (const Value* variable = find_variable(name)) return *variable;
  if (scope_->is_library || !name.starts_with('_')) {
    if (std::optional<Value> function = find_function(builder_, name)) return *function;
  }
  if (name == "mesh" && builder_.mesh && builder_.mesh->name != name)
    bad_input("'mesh' is not defined", fmt::format("the mesh is called {}", builder_.mesh->name));
  const auto is_axis = [&](const MeshAxis& axis) { return axis.name == name; };
  std::vector<std::string> known;
  for (const Scope* scope = scope_; scope != nullptr; scope = scope->enclosing) {
    for (const Scope::Entry& entry : scope->entries) known.emplace_back(entry.name);
  }
  bad_input(fmt::format("'{}' is not defined", printable(name)),
            builder_.mesh && std::ranges::any_of(builder_.mesh->axes, is_axis)
                ? fmt::format("a mesh axis is named in quotes: P(\"{}\")", name)
                : missing_name_hint(name, std::move(known)));
}

void Interpreter::collect(const Syntax& item, Values& items) {
  const std::size_t before = items.size();
  if (item.kind == Kind::Star) {
    const Value iterable = evaluate(item[0]);
    for (Value& part : iterate(builder_, iterable, "what follows '*'")) items.push_back(std::move(part));
  } else if (item.kind == Kind::DoubleStar) {
    const Value dict = evaluate(item[0]);
    const Values* pairs = items_if(dict, Sequence::Kind::Dict);
    if (pairs == nullptr) wrong_kind(dict, "what follows '**'", "a dict");
    builder_.spend(std::ssize(*pairs));
    items.insert(items.end(), pairs->begin(), pairs->end());
  } else {
    items.push_back(evaluate(item));
  }
  constexpr std::size_t kChecked = std::size_t{1} << 20;
  if (items.size() / kChecked != before / kChecked) bulk_around(items);
}

void Interpreter::comprehend(const Syntax& comprehension, std::size_t clause, Values& items) {
  const Descent descent(depth_);
  if (clause == comprehension.children.size()) {
    collect(comprehension[0], items);
    return;
  }
  const Syntax& next = comprehension[clause];
  if (next.kind != Kind::Clause) {
    if (is_true(evaluate(next))) comprehend(comprehension, clause + 1, items);
    return;
  }
  const Value iterable = evaluate(next[1]);
  auto scope = std::make_unique<Scope>(
      Scope{.enclosing = scope_, .path = scope_->path, .is_library = scope_->is_library});
  scope_ = scope.get();
  visit_items(builder_, iterable, [&](const Value& item) {
    assign(next[0], item);
    comprehend(comprehension, clause + 1, items);
    return true;
  });
  scope_ = scope->enclosing;
  leave(std::move(scope));
}

Value Interpreter::evaluate_sequence(const Syntax& sequence) {
  Values items;
  if (sequence.kind == Kind::Comprehension) {
    comprehend(sequence, 1, items);
    return list_of(std::move(items));
  }
  items.reserve(sequence.children.size());
  const bool spreads = sequence.kind == Kind::List || sequence.kind == Kind::Braces;
  for (const Syntax& item : sequence.children) {
    if (spreads && item.kind == Kind::Comprehension) {
      comprehend(item, 1, items);
    } else {
      collect(item, items);
    }
  }
  focus(sequence);
  if (sequence.kind == Kind::Braces) return set_or_dict(builder_, sequence, std::move(items));
  Sequence::Kind kind = sequence.kind == Kind::List ? Sequence::Kind::List : Sequence::Kind::Tuple;
  if (sequence.kind == Kind::Slice) kind = Sequence::Kind::Slice;
  if (sequence.kind == Kind::Slice && items.size() != 3) bad_input("a slice's bound cannot be starred");
  return make_sequence(kind, std::move(items));
}

Value Interpreter::evaluate_chain(const Syntax& chain) {
  Value result = evaluate(chain[0]);
  for (std::size_t i = 2; i < chain.children.size(); i += 2) {
    const Operator op = chain[i - 1].op;
    const bool short_circuits = op <= Operator::And && result.get<Query>() == nullptr;
    if (short_circuits && is_true(result) == (op == Operator::Or)) break;
    Value right = evaluate(chain[i]);
    focus(through(chain[0], chain[i]));
    result = short_circuits ? std::move(right) : operate(builder_, op, result, right);
  }
  return result;
}

// a < b < c is a < b and b < c.
Value Interpreter::evaluate_comparisons(const Syntax& chain) {
  const auto operand = [&](std::size_t i) {
    Value value = evaluate(chain[i]);
    if (comparands_ != nullptr) comparands_->push_back({chain[i].text, value});
    return value;
  };
  Value left = operand(0);
  Value result;
  for (std::size_t i = 2; i < chain.children.size(); i += 2) {
    if (i > 2 && result.get<Query>() == nullptr && !is_true(result)) break;
    Value right = operand(i);
    focus(through(chain[i - 2], chain[i]));
    const Value holds = operate(builder_, chain[i - 1].op, left, right);
    result = i == 2 ? holds : operate(builder_, Operator::And, result, holds);
    left = std::move(right);
  }
  return result;
}

// Of its first `parts`.
Value Interpreter::evaluate_postfix(const Syntax& postfix, std::size_t parts) {
  Value value = evaluate(postfix[0]);
  const bool is_numpy = value.is(Marker::NumPy);
  for (std::size_t i = 1; i < parts; ++i) {
    Given given;
    if (postfix[i].kind == Kind::Attribute) {
      const std::string_view name = postfix[i][0].text;
      const bool is_called = i + 1 < parts && postfix[i + 1].kind == Kind::Call;
      const std::optional<Value> method = is_called ? find_method(builder_, value, name) : std::nullopt;
      if (!method) {
        focus(through(postfix[0], postfix[i]));
        value = attribute(builder_, value, name);
        continue;
      }
      given.positional.push_back(std::exchange(value, *method));
      ++i;
    }
    if (postfix[i].kind == Kind::Subscript) {
      const Value index = evaluate(postfix[i][0]);
      focus(through(postfix[0], postfix[i]));
      value = subscript(builder_, value, index);
    } else {
      evaluate_arguments(postfix[i], given);
      focus(through(postfix[0], postfix[i]));
      value = call(value, std::move(given));
      if (is_numpy) value = typed(value);
    }
  }
  return value;
}

}  // namespace meshard::language
