// Defining functions, and calling them.
#include <utility>

#include <fmt/core.h>

#include "dsl/frontend/shard/interpreter.hpp"
#include "dsl/frontend/shard/library/library.hpp"
#include "dsl/frontend/shard/syntax/parser.hpp"
#include "dsl/support/limits.hpp"

namespace meshard::language {
namespace {

using syntax::Kind;

// Absent for a bare `*`.
const syntax::Node& parameter_name(const syntax::Node& parameter) {
  return parameter.kind == Kind::Name ? parameter : parameter[0];
}

std::vector<Parameter> parameters_of(const Function& function) {
  std::vector<Parameter> parameters;
  auto fallback = function.defaults.begin();
  bool keyword_only = false;
  for (const syntax::Node& parameter : (*function.definition)[1].children) {
    if (parameter_name(parameter).present()) {
      parameters.push_back({parameter_name(parameter).text,
                            parameter.kind == Kind::Keyword ? std::optional(*fallback++) : std::nullopt,
                            parameter.kind == Kind::Star, keyword_only, parameter.kind == Kind::DoubleStar,
                            parameter.kind == Kind::Star});
    }
    keyword_only = keyword_only || parameter.kind == Kind::Star;
  }
  return parameters;
}

}  // namespace

Value Interpreter::make_function(const Syntax& definition, std::string_view name) {
  Function function{.definition = &definition, .enclosing = scope_};
  function.signature = definition.kind == Kind::Lambda ? fmt::format("{}({})", name, definition[1].text)
                                                       : std::string(name).append(definition[1].text);
  builder_.spend(std::ssize(function.signature));
  std::unordered_set<std::string_view> names;
  for (const Syntax& parameter : definition[1].children) {
    const Syntax& own = parameter_name(parameter);
    focus(own);
    if (own.present() && !names.insert(own.text).second)
      bad_input(fmt::format("there are two parameters named '{}'", own.text));
    if (parameter.kind == Kind::DoubleStar && &parameter != &definition[1].children.back())
      bad_input(fmt::format("**{} must be the last parameter", own.text));
    if (parameter.kind == Kind::Keyword) function.defaults.push_back(evaluate(parameter[1]));
  }
  bulk_around(function.defaults);
  for (Scope* scope = scope_; scope != nullptr && !scope->captured; scope = scope->enclosing)
    scope->captured = true;
  return share(std::move(function));
}

void Interpreter::define_function(const Syntax& statement) {
  const Syntax& definition = statement.kind == Kind::Decorated ? statement.children.back() : statement;
  Values decorators;
  if (statement.kind == Kind::Decorated) {
    for (std::size_t i = 0; i + 1 < statement.children.size(); ++i)
      decorators.push_back(evaluate(statement[i]));
  }
  Value function = make_function(definition, definition[0].text);
  for (std::size_t i = decorators.size(); i-- > 0;) {
    focus(statement[i]);
    if (!decorators[i].is(Marker::Context)) function = call(decorators[i], {.positional = {function}});
  }
  focus(definition[0]);
  bind(definition[0].text, function);
}

void Interpreter::leave(std::unique_ptr<Scope> scope) {
  if (scope->captured) captured_scopes_.push_back(std::move(scope));
}

Value Interpreter::call_function(const Function& function, Given given) {
  const Syntax& definition = *function.definition;
  const bool is_lambda = definition.kind == Kind::Lambda;
  const std::string_view name = is_lambda ? "lambda" : definition[0].text;
  const bool is_library = function.enclosing->is_library;
  if (call_depth_ >= limits::kCallDepth && !is_library) {
    bad_input(fmt::format("calls nest deeper than the limit of {}", limits::kCallDepth),
              "end the recursion with `a if condition else b`, or use a loop");
  }
  const std::vector<Parameter> parameters = parameters_of(function);
  builder_.spend(std::ssize(parameters) * (1 + std::ssize(given.keywords)));
  const Values arguments = bind_arguments(function.signature, parameters, std::move(given));

  auto scope = std::make_unique<Scope>(
      Scope{.enclosing = function.enclosing, .path = scope_->path, .is_library = is_library});
  if (!is_library && !is_lambda) {
    const std::string path = scope_->path + std::string(name);
    builder_.spend(std::ssize(path));
    scope->path = fmt::format("{}[{}].", path, calls_made_[path]++);
  }
  for (std::size_t i = 0; i < parameters.size(); ++i)
    scope->entry(parameters[i].name) = {
        .name = parameters[i].name, .value = arguments[i], .is_parameter = true};

  const bool is_in_region = builder_.enclosure == Enclosure::Region && !is_library && !is_lambda;
  if (is_in_region) name_region_arguments(*scope);

  const ir::Location location = builder_.location;
  Scope* const caller = std::exchange(scope_, scope.get());
  std::vector<Comparand>* const comparands = std::exchange(comparands_, nullptr);
  const int loops = std::exchange(loop_depth_, 0);
  if (!is_library) frames_.push_back({name, location.line});
  ++call_depth_;
  Value result;
  if (is_lambda) {
    if (!is_library && is_in_text(definition.text)) builder_.location.line = line_of(definition);
    result = evaluate(definition[2]);
  } else if (execute_block(definition[2]) == Flow::Return) {
    result = std::exchange(returned_, {});
  }
  --call_depth_;
  if (!is_library) frames_.pop_back();
  loop_depth_ = loops;
  comparands_ = comparands;
  scope_ = caller;
  builder_.location = location;
  if (is_in_region) note_returned(*scope, result);
  if (!is_library) record_bindings(*scope);
  leave(std::move(scope));
  return result;
}

void Interpreter::evaluate_arguments(const Syntax& call, Given& given) {
  if (!call.children.empty()) given.first_text = call[0].text;
  given.positional.reserve(given.positional.size() + call.children.size());
  for (const Syntax& argument : call.children) {
    if (argument.kind == Kind::Keyword) {
      given.keywords.emplace_back(argument[0].text, evaluate(argument[1]));
      continue;
    }
    focus(argument);
    if (argument.kind == Kind::DoubleStar) {
      Values pairs;
      collect(argument, pairs);
      for (const Value& pair : pairs)
        given.keywords.emplace_back(as_string(items_if(pair)->front(), "a keyword"), items_if(pair)->back());
      continue;
    }
    if (!given.keywords.empty() && argument.kind != Kind::Star)
      bad_input("an argument without a name follows one with a name", "name it too, or move it forward");
    collect(argument, given.positional);
  }
}

Value Interpreter::call(const Value& callee, Given given) {
  if (const auto* builtin = callee.get<const Builtin*>())
    return call_builtin(builder_, **builtin, std::move(given));
  if (const auto* function = callee.get<Function>()) return call_function(*function, std::move(given));
  if (const auto* closure = callee.get<Closure>()) {
    const Descent descent(depth_);
    return closure->run(std::move(given));
  }
  if (callee.get<DType>() == nullptr) {
    bad_input(fmt::format("{} is no function", describe(callee)),
              callee.get<Tensor>() != nullptr
                  ? "index with [...]; if its name hides a built-in function, put jnp. before that"
                  : "");
  }
  given.keywords.emplace_back("dtype", callee);  // f32(x) converts
  return call(*find_builtin("astype"), std::move(given));
}

// Each is parsed when it is first named, so a program pays only for those that it uses.
std::optional<Value> Interpreter::library_function(std::string_view name) {
  const LibraryFunction* source = find_in_library(name);
  if (source == nullptr) return std::nullopt;
  if (!library_.positions.contains(name)) {
    const Syntax& definition = blocks_.emplace_back(syntax::parse(source->text))[0];
    Scope* const caller = std::exchange(scope_, &library_);
    Value function = make_function(definition, source->name);
    scope_ = caller;
    library_.entry(source->name).value = std::move(function);
  }
  return library_.entry(source->name).value;
}

}  // namespace meshard::language
