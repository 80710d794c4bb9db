// Python's statements.
#include <utility>

#include <fmt/core.h>

#include "dsl/frontend/shard/interpreter.hpp"
#include "dsl/frontend/shard/operators.hpp"
#include "dsl/frontend/shard/syntax/parser.hpp"
#include "dsl/support/decode.hpp"
#include "dsl/support/limits.hpp"
#include "dsl/support/wording.hpp"

namespace meshard::language {
namespace {

using syntax::Kind;

bool has_only_type_hints(std::string_view path) {
  return path == "typing" || path == "jaxtyping" || path == "jax.typing" || path == "collections.abc" ||
         path == "__future__";
}

bool is_subscription(const syntax::Node& target) {
  return target.kind == Kind::Postfix && target.children.back().kind == Kind::Subscript;
}

}  // namespace

Interpreter::Flow Interpreter::execute_block(const Syntax& block) {
  const Descent descent(depth_);
  for (const Syntax& statement : block.children) {
    if (const Flow flow = execute(statement); flow != Flow::Next) return flow;
  }
  return Flow::Next;
}

Interpreter::Flow Interpreter::execute(const Syntax& statement) {
  focus(statement);
  if (is_in_text(statement.text)) builder_.location.line = line_of(statement);
  if (++statements_ > limits::kStatements) {
    bad_input(fmt::format("the program exceeds the limit of {} after unrolling",
                          counted(limits::kStatements, "statement")),
              "use shorter loops");
  }
  switch (statement.kind) {
    case Kind::Const:
    case Kind::Mesh:
    case Kind::Input:
    case Kind::Output:
      declare(statement);
      break;
    case Kind::Spec: {
      const Value sharding = evaluate(statement[1]);
      bind(statement[0].text, checked_spec(builder_, sharding));
      break;
    }
    case Kind::Def:
    case Kind::Decorated:
      define_function(statement);
      break;
    case Kind::If:
      return execute_if(statement);
    case Kind::For:
      return execute_loop(statement);
    case Kind::While:
      return execute_while(statement);
    case Kind::With:
      return execute_with(statement);
    case Kind::Return:
      if (call_depth_ == 0)
        bad_input("`return` stands outside any `def`", "a program's results are its `output`s");
      returned_ = evaluate(statement[0]);
      return Flow::Return;
    case Kind::Import:
      execute_import(statement);
      break;
    case Kind::Delete:
      for (const Syntax& target : statement.children) change(target, std::nullopt);
      break;
    case Kind::Global:
    case Kind::Nonlocal:
      declare_outer(statement);
      break;
    case Kind::Raise:
      raise(statement);
    case Kind::Show:
      show(statement[0], true);
      break;
    case Kind::Assert:
      add_assertion(statement);
      break;
    case Kind::Assign:
      execute_assignment(statement);
      break;
    default:
      return execute_expression(statement);
  }
  return Flow::Next;
}

// `pass`, `break` and `continue` are statements only where no variable has that name.
Interpreter::Flow Interpreter::execute_expression(const Syntax& statement) {
  const std::string_view word = statement.text;
  if (syntax::is_docstring(statement)) return Flow::Next;
  if ((word == "pass" || word == "break" || word == "continue") && find_variable(word) == nullptr) {
    if (word == "pass") return Flow::Next;
    if (loop_depth_ == 0) bad_input(fmt::format("`{}` stands outside any loop", word));
    return word == "break" ? Flow::Break : Flow::Continue;
  }
  show(statement, false);
  return Flow::Next;
}

void Interpreter::execute_assignment(const Syntax& statement) {
  if (statement[1].kind == Kind::Operator) {
    execute_augmented_assignment(statement);
    return;
  }
  const Value value = evaluate(statement.children.back());
  for (std::size_t i = 0; i + 1 < statement.children.size(); ++i) assign(statement[i], value);
}

// In container[index] += operand, the container and the index are evaluated once.
void Interpreter::execute_augmented_assignment(const Syntax& statement) {
  const Syntax& target = statement[0];
  const auto updated = [&](const Value& old) {
    const Value operand = evaluate(statement[2]);
    focus(statement);
    return operate(builder_, statement[1].op, old, operand);
  };
  if (!is_subscription(target)) {
    assign(target, updated(evaluate(target)));
    return;
  }
  const Value container = evaluate_postfix(target, target.children.size() - 1);
  const Value index = evaluate(target.children.back()[0]);
  focus(target);
  const Value item = updated(subscript(builder_, container, index));
  focus(target);
  change_item(builder_, container, index, item);
}

// Binds an item of a list or a dict, or with no `item` deletes it, or a name.
void Interpreter::change(const Syntax& target, const std::optional<Value>& item) {
  focus(target);
  if (target.kind == Kind::Name) {
    const auto found = scope_->positions.find(target.text);
    if (found == scope_->positions.end()) bad_input(fmt::format("'{}' is not bound here", target.text));
    bind(target.text, {});
    scope_->positions.erase(found);
    return;
  }
  if (!is_subscription(target))
    bad_input("only a name, or an item of a list or a dict, can be bound or deleted", "write owner[key]");
  const Value container = evaluate_postfix(target, target.children.size() - 1);
  const Value index = evaluate(target.children.back()[0]);
  focus(target);
  change_item(builder_, container, index, item);
}

Interpreter::Flow Interpreter::execute_if(const Syntax& statement) {
  std::size_t next = 0;
  for (; next + 1 < statement.children.size(); next += 2) {
    if (is_true(evaluate(statement[next]))) return execute_block(statement[next + 1]);
  }
  return next < statement.children.size() ? execute_block(statement[next]) : Flow::Next;
}

Interpreter::Flow Interpreter::execute_turn(const Syntax& block, Frame frame) {
  const bool is_reported = !scope_->is_library;
  if (is_reported) frames_.push_back(std::move(frame));
  ++loop_depth_;
  const Flow flow = execute_block(block);
  --loop_depth_;
  if (is_reported) frames_.pop_back();
  return flow;
}

Interpreter::Flow Interpreter::execute_loop(const Syntax& loop) {
  const int line = builder_.location.line;
  const Value iterable = evaluate(loop[1]);
  Flow flow = Flow::Next;
  visit_items(builder_, iterable, [&](const Value& item) {
    builder_.location.line = line;
    assign(loop[0], item);
    flow = execute_turn(loop[2], {loop[0].text, line, item});
    return flow != Flow::Return && flow != Flow::Break;
  });
  return flow == Flow::Return ? flow : Flow::Next;
}

Interpreter::Flow Interpreter::execute_while(const Syntax& loop) {
  const int line = builder_.location.line;
  for (std::int64_t turn = 0; is_true(evaluate(loop[0])); ++turn) {
    const Flow flow = execute_turn(loop[1], {"the turn", line, turn});
    if (flow == Flow::Return) return flow;
    if (flow == Flow::Break) break;
    builder_.location.line = line;
  }
  return Flow::Next;
}

// A mesh is the latest within the block.
Interpreter::Flow Interpreter::execute_with(const Syntax& statement) {
  const MeshPtr outside = builder_.mesh;
  MeshPtr inside;
  for (const Syntax& written : std::span(statement.children).first(statement.children.size() - 1)) {
    const Value context = evaluate(written);
    if (context.get<Mesh>() != nullptr) {
      builder_.mesh = inside = std::get<MeshPtr>(context.data());
    } else if (!context.is(Marker::Context)) {
      wrong_kind(context, "what follows `with`", "a mesh, set_mesh(mesh) or named_scope(name)");
    }
  }
  const Flow flow = execute_block(statement.children.back());
  if (inside && outside) builder_.mesh = outside;
  return flow;
}

Value Interpreter::imported(std::string_view path) {
  if (has_only_type_hints(path)) return Marker::TypeHint;
  const std::size_t dot = path.rfind('.');
  if (dot != std::string_view::npos) {
    const Value parent = imported(path.substr(0, dot));
    return parent.is(Marker::TypeHint) ? parent : attribute(builder_, parent, path.substr(dot + 1));
  }
  if (path != "jax" && path != "numpy" && path != "math" && path != "functools") {
    bad_input(fmt::format("the language cannot import {}", path),
              fmt::format("it has jax, numpy, math, functools and typing; for more, {}", kLowerWithJax));
  }
  return *find_builtin(path);
}

void Interpreter::execute_import(const Syntax& statement) {
  focus(statement[0]);
  const Value from = statement[0].present() ? imported(statement[0].text) : Value();
  for (const Syntax& item : std::span(statement.children).subspan(1)) {
    const std::string_view path = item[0].text;
    focus(item[0]);
    // A name that only JAX has is refused where it is used, since a pasted header imports more than it needs.
    if (const auto* module = from.get<Marker>();
        module != nullptr && *module >= Marker::Module && !item[1].present() && is_jax_name(path) &&
        !find_member(builder_, *module, path) && !find_function(builder_, path))
      continue;
    Value value = from;
    if (!from.is(Marker::TypeHint)) value = from.is_none() ? imported(path) : attribute(builder_, from, path);
    const std::string_view first = path.substr(0, path.find('.'));
    if (item[1].present()) {
      bind(item[1].text, value);
    } else {
      bind(first, first == path ? value : imported(first));
    }
  }
}

void Interpreter::declare_outer(const Syntax& statement) {
  builder_.changed_in_place = true;
  for (const Syntax& name : statement.children) {
    Scope* owner = statement.kind == Kind::Global ? &globals_ : scope_->enclosing;
    if (statement.kind == Kind::Nonlocal) {
      while (owner != nullptr && !owner->positions.contains(name.text)) owner = owner->enclosing;
      focus(name);
      if (owner == nullptr || owner == &globals_)
        bad_input(fmt::format("no function around this one has bound '{}'", name.text),
                  "for a name of the top level, write `global`");
    }
    if (owner != scope_) scope_->declared_outer[name.text] = owner;
  }
}

// An exception is a tuple of its message and, in the library, a hint.
void Interpreter::raise(const Syntax& statement) {
  Value exception = evaluate(statement[0]);
  if (is_callable(exception)) exception = call(exception, {});
  focus(statement);
  const Values* parts = items_if(exception, Sequence::Kind::Tuple);
  if (parts == nullptr) wrong_kind(exception, "what is raised", "an exception such as ValueError(message)");
  bad_input(parts->empty() ? "the program raises an exception" : printable(plain_string(parts->front())),
            parts->size() > 1 ? printable(plain_string((*parts)[1])) : "");
}

}  // namespace meshard::language
