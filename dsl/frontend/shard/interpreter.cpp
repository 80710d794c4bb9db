// The run as a whole, and names.
#include "dsl/frontend/shard/interpreter.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "dsl/frontend/shard/operators.hpp"
#include "dsl/frontend/shard/python/trees.hpp"
#include "dsl/frontend/shard/syntax/parser.hpp"
#include "dsl/support/wording.hpp"

namespace meshard::language {
namespace {

using syntax::Kind;

constexpr int kDepth = 1000;

// Calls `visit` with each array in a value, and its name: "w", "w[1]", "w['up']". Only a compiled module
// names those in dicts, since golden files record the names of other programs.
template <typename Visit>
void each_named(const ir::Module& module, const std::string& name, const Value& value, Visit& visit) {
  if (const auto* x = value.get<Tensor>()) visit(name, *x);
  if (const auto* local = value.get<PerProcess>()) visit(name, local->stacked);
  if (!bulk_of(value).has_tensors || (!module.compiled && items_if(value) == nullptr)) return;
  for (const auto& [key, member] : named_members(value)) each_named(module, name + key, member, visit);
}

}  // namespace

Descent::Descent(int& depth) : depth_(depth) {
  if (depth_ >= kDepth) {
    bad_input(fmt::format("calls, blocks and expressions together nest deeper than the limit of {}", kDepth),
              "bind the inner parts to names");
  }
  ++depth_;
}

Scope::Entry& Scope::entry(std::string_view name) {
  const auto [position, is_new] = positions.try_emplace(name, entries.size());
  if (is_new) entries.push_back({.name = name});
  return entries[position->second];
}

Interpreter::Interpreter(std::string_view text, const ProgramOptions& options)
    : text_(text), line_starts_{0}, builder_(options) {
  builder_.interpreter = this;
  for (std::size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n', end + 1)) {
    line_starts_.push_back(end + 1);
  }
}

void Interpreter::execute_top_level(Syntax statement) {
  // A function points into its statement, which must then outlive this call.
  const bool may_define = statement.text.find("def") != std::string_view::npos ||
                          statement.text.find("lambda") != std::string_view::npos;
  const Syntax& kept = may_define ? blocks_.emplace_back(std::move(statement)) : statement;
  try {
    focus(kept);
    reports_ = builder_.location.span.offset >= builder_.options.report_from;
    builder_.changed_in_place = false;
    execute(kept);
    program_.changes_in_place |= reports_ && builder_.changed_in_place;
  } catch (const Error& error) {
    rethrow_traced(error);
  }
}

Program Interpreter::run() {
  read_defines();
  syntax::parse_each(text_, [&](Syntax statement) { execute_top_level(std::move(statement)); });
  check_defines_used();
  builder_.module.bindings.reserve(builder_.module.bindings.size() + globals_.entries.size());
  record_bindings(globals_);
  constexpr std::size_t kDescribed = 60;
  program_.definitions.reserve(globals_.entries.size());
  for (const Scope::Entry& entry : globals_.entries) {
    const auto* x = entry.value.get<Tensor>();
    program_.definitions.push_back({std::string(entry.name), value_text(entry.value, kDescribed),
                                    x != nullptr ? std::optional(x->id) : std::nullopt});
  }
  finish();
  return std::move(program_);
}

// Reports speak of values by the ids that they have once JAX's primitives are lowered.
void Interpreter::finish() {
  ir::Values named;
  auto keep = [&](const std::string& /*name*/, const Tensor& x) { named.push_back(x.id); };
  for (const Scope::Entry& entry : globals_.entries) {
    if (builder_.module.compiled) each_named(builder_.module, "", entry.value, keep);
  }
  builder_.finish(named);
  // Reports call a temporary after the next value that has a name, which they do not seek outside its region.
  for (const auto& [value, path] : returned_by_) {
    if (const ir::ValueId id = builder_.final_id(value); id && builder_.module.values[id].op)
      builder_.name(builder_.tensor(id), path + "result");
  }
  const auto update = [&](auto& list) {
    for (auto& item : list) item.value = builder_.final_id(item.value);
    std::erase_if(list, [](const auto& item) { return !item.value; });
  };
  update(builder_.module.bindings);
  update(program_.namings);
  for (Definition& definition : program_.definitions) {
    const ir::ValueId id = definition.value ? builder_.final_id(*definition.value) : ir::ValueId();
    definition.value = id ? std::optional(id) : std::nullopt;
  }
  for (std::size_t i = 0; i < shown_.size(); ++i) {
    if (shown_[i]) program_.shows[i].value = shown_[i]();
  }
  program_.module = std::move(builder_.module);
}

// The value of a -D option is no part of the program, nor is the library.
bool Interpreter::is_in_text(std::string_view part) const {
  return !std::less{}(part.data(), text_.data()) && !std::greater{}(part.data(), text_.data() + text_.size());
}

const Value* Interpreter::find_variable(std::string_view name) const {
  for (const Scope* scope = scope_; scope != nullptr; scope = scope->enclosing) {
    if (const auto outer = scope->declared_outer.find(name); outer != scope->declared_outer.end())
      scope = outer->second;
    const auto found = scope->positions.find(name);
    if (found != scope->positions.end()) return &scope->entries[found->second].value;
  }
  return nullptr;
}

void Interpreter::focus(std::string_view part) {
  if (!is_in_text(part)) return;
  builder_.location.span = {static_cast<std::size_t>(part.data() - text_.data()), part.size()};
}

int Interpreter::line_of(const Syntax& node) const {
  const auto offset = static_cast<std::size_t>(node.text.data() - text_.data());
  return static_cast<int>(std::ranges::upper_bound(line_starts_, offset) - line_starts_.begin());
}

void Interpreter::rethrow_traced(const Error& error) const {
  TracedError traced(error.status, error.what(), error.hint);
  traced.span = builder_.location.span;
  constexpr std::size_t kLongest = 40;
  for (const auto& [function, line, item] : frames_) {
    traced.trace.push_back(item ? fmt::format("with {} = {}, in the loop on line {}", function,
                                              value_text(*item, kLongest), line)
                                : fmt::format("in {}(), called from line {}", function, line));
  }
  std::ranges::reverse(traced.trace);
  throw std::move(traced);
}

void Interpreter::bind(std::string_view name, const Value& value) {
  const auto outer = scope_->declared_outer.find(name);
  Scope::Entry& entry = (outer != scope_->declared_outer.end() ? outer->second : scope_)->entry(name);
  if (entry.is_const) {
    bad_input(fmt::format("'{}' is a const, so it cannot be bound again", name),
              "use another name, or declare it without `const`");
  }
  entry.value = value;
  entry.is_parameter = false;
  const Bulk bulk = bulk_of(value);
  if (!bulk.has_tensors || scope_->is_library) return;
  builder_.spend(bulk.size);
  auto give_name = [&](const std::string& full, const Tensor& x) {
    if (!builder_.module.values[x.id].name.empty() && (scope_ != &globals_ || full != name)) return;
    std::string path = scope_->path + full;
    builder_.spend(std::ssize(path));
    builder_.name(x, path);
    program_.namings.push_back({std::move(path), x.id, builder_.location.line});
  };
  each_named(builder_.module, std::string(name), value, give_name);
}

void Interpreter::assign(const Syntax& target, const Value& value) {
  focus(target);
  if (target.kind == Kind::Name) {
    bind(target.text, value);
  } else if (target.kind == Kind::Group) {
    assign(target[0], value);
  } else if (target.kind == Kind::Tuple || target.kind == Kind::List) {
    unpack(target, value);
  } else if (target.kind == Kind::Postfix) {
    change(target, value);
  } else {
    bad_input("only names, items and tuples of those can be bound", "== compares");
  }
}

void Interpreter::unpack(const Syntax& target, const Value& value) {
  const Values items = iterate(builder_, value, "what is unpacked");
  const std::int64_t stars = std::ranges::count(target.children, Kind::Star, &Syntax::kind);
  const std::int64_t spare = std::ssize(items) - (std::ssize(target.children) - stars);
  if (stars > 1) bad_input("only one name can be starred");
  if (stars == 1 ? spare < 0 : spare != 0) {
    bad_input(fmt::format("cannot unpack {} into {}", describe(value),
                          counted(std::ssize(target.children), "name")),
              fmt::format("it has {}", counted(std::ssize(items), "item")));
  }
  auto next = items.begin();
  for (const Syntax& part : target.children) {
    if (part.kind == Kind::Star) {
      assign(part[0], list_of(Values(next, next + spare)));
      next += spare;
    } else {
      assign(part, *next++);
    }
  }
}

// What a loop or a shard_map gives its function has no name but the parameter's. The members of a tuple are
// left to the names that it is unpacked into.
void Interpreter::name_region_arguments(const Scope& scope) {
  auto give_name = [&](const std::string& name, const Tensor& x) {
    if (!builder_.module.values[x.id].op) builder_.name(x, name);
  };
  for (const Scope::Entry& entry : scope.entries) {
    if (items_if(entry.value) != nullptr || !bulk_of(entry.value).has_tensors) continue;
    builder_.spend(bulk_of(entry.value).size);
    each_named(builder_.module, scope.path + std::string(entry.name), entry.value, give_name);
  }
}

void Interpreter::note_returned(const Scope& scope, const Value& result) {
  builder_.spend(bulk_of(result).size);
  for (const Value& leaf : leaves_of(result)) {
    if (const auto* x = leaf.get<Tensor>()) returned_by_[x->id] = scope.path;
  }
}

void Interpreter::record_bindings(const Scope& scope) {
  auto record = [&](const std::string& name, const Tensor& x) {
    builder_.spend(std::ssize(name));
    builder_.module.bindings.push_back({name, x.id});
  };
  for (const Scope::Entry& entry : scope.entries) {
    if (!entry.is_parameter && bulk_of(entry.value).has_tensors)
      each_named(builder_.module, scope.path + std::string(entry.name), entry.value, record);
  }
}

}  // namespace meshard::language

namespace meshard {

Program trace(std::string_view text, const ProgramOptions& options) {
  return language::Interpreter(text, options).run();
}

bool is_incomplete(std::string_view text) {
  try {
    syntax::parse(text);
  } catch (const syntax::Unfinished&) {
    return true;
  } catch (const Error&) {
    return false;
  }
  return false;
}

}  // namespace meshard
