// const, mesh, input and output.
#include <utility>

#include <fmt/core.h>

#include "dsl/frontend/shard/interpreter.hpp"
#include "dsl/frontend/shard/operators.hpp"
#include "dsl/frontend/shard/python/trees.hpp"
#include "dsl/frontend/shard/syntax/parser.hpp"
#include "dsl/sharding/notation/reading.hpp"
#include "dsl/support/decode.hpp"
#include "dsl/support/limits.hpp"
#include "dsl/support/text.hpp"
#include "dsl/support/wording.hpp"

namespace meshard::language {
namespace {

using syntax::Kind;

Initializer substituted(Initializer source, std::string_view pattern, std::int64_t number) {
  source.path = replaced(source.path, pattern, std::to_string(number));
  source.tensor = replaced(source.tensor, pattern, std::to_string(number));
  return source;
}

// Members of a family differ even where their source does not mention i.
Initializer for_member(Initializer source, std::int64_t member) {
  source.seed += static_cast<std::uint64_t>(member) << 32;
  return substituted(std::move(source), "{i}", member);
}

// A list describes one process's array, and the input holds every process's.
void repeat_for_processes(Builder& builder, Initializer& source) {
  if (source.kind != Initializer::Kind::Literal) return;
  builder.spend(std::ssize(*source.elements) * builder.options.processes);
  std::vector<Scalar> elements;
  for (int process = 0; process < builder.options.processes; ++process) {
    elements.insert(elements.end(), source.elements->begin(), source.elements->end());
  }
  source.elements = std::make_shared<const std::vector<Scalar>>(std::move(elements));
}

// Planning does not need the file, so only a run reports that it is unreadable.
std::optional<Layout> stored_layout(const Builder& builder, Initializer file, const std::string& input,
                                    const Type& type) {
  if (const auto given = builder.options.inputs.find(input); given != builder.options.inputs.end()) {
    file.kind = Initializer::Kind::File;
    file.path = given->second;
  }
  if (file.kind != Initializer::Kind::File) return std::nullopt;
  try {
    const auto [stored, layout] = inspect_stored(builder, file, input);
    return stored.shape == type.shape ? layout : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

Type type_of_source(Builder& builder, const Value& source, const std::string& input) {
  const auto* file = source.get<Initializer>();
  if (file != nullptr && file->kind == Initializer::Kind::File)
    return inspect_stored(builder, substituted(*file, "{process}", 0), input).first;
  if (file != nullptr || source.is_none())
    bad_input("this input needs a type", "write input NAME: f32[8, 4]");
  return as_tensor(builder, source).type();
}

void append_integers(const Value& ids, Shape& numbers) {
  if (const Values* rows = items_if(ids)) {
    for (const Value& row : *rows) append_integers(row, numbers);
  } else {
    numbers.push_back(as_integer(ids, "a device id"));
  }
}

}  // namespace

void Interpreter::read_defines() {
  for (const std::string& define : builder_.options.defines) {
    const std::size_t equals = define.find('=');
    if (equals == 0 || equals == std::string::npos) {
      bad_input(fmt::format("-D {} is not NAME=VALUE", printable(define)), "write it as in -D N=4096");
    }
    defines_[define.substr(0, equals)] = {define.substr(equals + 1)};
  }
}

void Interpreter::check_defines_used() {
  for (const auto& [name, define] : defines_) {
    if (define.used) continue;
    std::vector<std::string> consts;
    for (const Scope::Entry& entry : globals_.entries) {
      if (entry.is_const) consts.emplace_back(entry.name);
    }
    const std::string hint = did_you_mean(name, consts,
                                          consts.empty() ? "-D overrides a line such as `const N = 12`"
                                                         : "its consts are " + join(consts, ", "));
    bad_input(fmt::format("-D {0}: the program has no `const {0}`", printable(name)), hint);
  }
}

// An expression; but where the const is a string, the shell has usually eaten the quotes.
Value Interpreter::defined_value(std::string_view name, const Define& define, const Syntax& written) {
  if (written.kind == Kind::String && define.text.find_first_of("\"'") != 0) return share(define.text);
  try {
    const Syntax& block = blocks_.emplace_back(syntax::parse(define.text));
    if (block.children.size() != 1 || block[0].kind >= Kind::Block)
      bad_input("its value must be one expression");
    return evaluate(block[0]);
  } catch (const Error& error) {
    bad_input(fmt::format("-D {}={}: {}", name, printable(define.text), error.what()), error.hint);
  }
}

void Interpreter::declare(const Syntax& statement) {
  if (call_depth_ > 0) {
    bad_input(fmt::format("`{}` stands only outside any `def`",
                          statement.text.substr(0, statement.text.find_first_of(" \t"))),
              "move it to the top level");
  }
  if (statement.kind == Kind::Const) declare_const(statement);
  if (statement.kind == Kind::Mesh) declare_mesh(statement);
  if (statement.kind == Kind::Input) declare_input(statement);
  if (statement.kind == Kind::Output) declare_output(statement);
}

void Interpreter::declare_const(const Syntax& statement) {
  const std::string_view name = statement[0].text;
  const auto define = defines_.find(name);
  if (define != defines_.end()) define->second.used = true;
  const Value value =
      define != defines_.end() ? defined_value(name, define->second, statement[1]) : evaluate(statement[1]);
  globals_.entry(name).is_const = false;
  bind(name, value);
  globals_.entry(name).is_const = true;
}

void Interpreter::declare_mesh(const Syntax& statement) {
  Mesh mesh{.name = std::string(statement[0].text)};
  for (const Syntax& axis : statement[1].children) {
    focus(axis);
    if (axis.kind != Kind::Keyword)
      bad_input("a mesh axis needs a name and a size", "a mesh reads `mesh m(x=2, y=4)`");
    mesh.axes.push_back(
        {std::string(axis[0].text), as_integer(evaluate(axis[1]), "the size of a mesh axis")});
  }
  if (statement[2].present()) {
    Shape ids;
    append_integers(evaluate(statement[2]), ids);
    mesh.devices = device_ids(ids);
    if (mesh.devices.empty())
      bad_input("the list of devices is empty", "list one device id for each position");
    builder_.spend(std::ssize(mesh.devices));
  }
  focus(statement);
  if (mesh.axes.empty()) bad_input("a mesh needs an axis", "a mesh reads `mesh m(x=2, y=4)`");
  infer_size(mesh, [&] { return builder_.device_count(); });
  builder_.declare(make_mesh(std::move(mesh)));
  bind(statement[0].text, builder_.mesh);
}

std::optional<Type> Interpreter::declared_type(const Syntax& written) {
  if (!written.present()) return std::nullopt;
  Type type;
  type.dtype = as_dtype(evaluate(written[0]), "an input's dtype");
  type.shape = as_integers(evaluate(written[1]), "the shape");
  focus(written);
  check_type(type);
  return type;
}

Value Interpreter::declare_member(const Syntax& statement, const std::string& name,
                                  std::optional<std::int64_t> member) {
  const Syntax& sharding = statement[4];
  const Syntax& written_source = statement[5];
  ir::Input input{.name = name, .per_process = statement[3].present()};
  std::optional<Type> declared = declared_type(statement[2]);

  builder_.reads_source = true;
  builder_.input_dtype = declared ? std::optional(declared->dtype) : std::nullopt;
  Value source = evaluate(written_source);
  builder_.reads_source = false;
  builder_.input_dtype.reset();
  if (const auto* shapeless = source.get<Initializer>(); shapeless != nullptr && member)
    source = share(for_member(*shapeless, *member));
  focus(written_source.present() ? written_source : statement);
  if (items_if(source, Sequence::Kind::Dict) != nullptr && !declared && !input.per_process) {
    return declare_tree(name, source, sharding,
                        sharding.present() ? std::optional(evaluate(sharding)) : std::nullopt);
  }
  Type type = declared ? std::move(*declared) : type_of_source(builder_, source, name);
  if (written_source.present()) input.source = input_source(builder_, source, type);

  if (input.per_process) {
    focus(sharding);
    if (sharding.present()) {
      bad_input("an input `per process` has no sharding: each process's devices hold its array",
                "lay out the result of process_allgather() instead");
    }
    focus(statement);
    if (input.source) repeat_for_processes(builder_, *input.source);
    type.shape.insert(type.shape.begin(), builder_.options.processes);
    return PerProcess{builder_.add_input(std::move(input), type)};
  }
  ir::AnnotationPtr annotation;
  if (sharding.present()) {
    annotation = annotate(annotation_of(builder_, evaluate(sharding), type));
  } else if (std::optional<Layout> layout =
                 stored_layout(builder_, input.source.value_or(Initializer{}), name, type)) {
    builder_.adopt(*layout);
    annotation = annotate(*layout);
  }
  focus(statement);
  return builder_.add_input(std::move(input), type, std::move(annotation));
}

// Each array in `sources` gives the type and the elements of one input.
Value Interpreter::declare_tree(const std::string& name, const Value& sources, const Syntax& written,
                                const std::optional<Value>& sharding) {
  if (const auto members = named_members(sources); sources.get<Sequence>() != nullptr) {
    const Values shardings = sharding ? member_shardings(*sharding, sources) : Values{};
    Values inputs;
    for (std::size_t i = 0; i < members.size(); ++i) {
      inputs.push_back(declare_tree(name + members[i].first, members[i].second, written,
                                    sharding ? std::optional(shardings[i]) : std::nullopt));
    }
    return with_members(sources, std::move(inputs));
  }
  const Type type = type_of_source(builder_, sources, name);
  Initializer source = input_source(builder_, sources, type);
  source.seed += std::uint64_t{builder_.module.inputs.size()} << 32U;
  if (sharding) focus(written);
  return builder_.add_input({.name = name, .source = std::move(source)}, type,
                            sharding ? annotate(annotation_of(builder_, *sharding, type)) : nullptr);
}

void Interpreter::declare_input(const Syntax& statement) {
  const std::string name(statement[0].text);
  focus(statement[0]);
  if (!input_names_.insert(name).second) {
    bad_input(fmt::format("there are two inputs named '{}'", name),
              fmt::format("rename one, or declare a family: input {}[2]: ...", name));
  }
  if (!statement[1].present()) {
    assign(statement[0], declare_member(statement, name, std::nullopt));
    return;
  }
  const std::int64_t count = as_integer(evaluate(statement[1]), "the size of a family");
  if (count < 0 || count > limits::kStatements) {
    bad_input(fmt::format("a family cannot have {}", counted(count, "member")),
              fmt::format("it has from 0 to {}", limits::kStatements));
  }
  auto scope = std::make_unique<Scope>(Scope{.enclosing = scope_});
  scope_ = scope.get();
  Values members;
  for (std::int64_t i = 0; i < count; ++i) {
    bind("i", i);
    members.push_back(declare_member(statement, fmt::format("{}[{}]", name, i), i));
  }
  scope_ = scope->enclosing;
  leave(std::move(scope));
  assign(statement[0], list_of(std::move(members)));
}

// The sharding is that of every array in the value, or a tree of shardings for its members.
void Interpreter::add_output(const std::string& name, const Value& value, const Syntax& written,
                             const std::optional<Value>& sharding) {
  if (const auto members = named_members(value); !members.empty() && bulk_of(value).has_tensors) {
    const Values shardings = sharding ? member_shardings(*sharding, value) : Values{};
    for (std::size_t i = 0; i < members.size(); ++i) {
      if (!members[i].second.is_none())
        add_output(name + members[i].first, members[i].second, written,
                   sharding ? std::optional(shardings[i]) : std::nullopt);
    }
    return;
  }
  const Tensor x = as_tensor(builder_, value);
  builder_.name(x, name);
  const ir::Location location = builder_.location;
  ir::Output output{.name = name, .location = location};
  if (sharding) {
    focus(written);
    output.annotation = annotate(annotation_of(builder_, *sharding, x.type()));
  }
  builder_.add_output(std::move(output), x);
  builder_.location = location;
}

void Interpreter::declare_output(const Syntax& statement) {
  const Syntax& names = statement[0];
  if (statement[2].present()) assign(names.children.size() == 1 ? names[0] : names, evaluate(statement[2]));
  for (const Syntax& name : names.children) {
    const Value value = evaluate(name);
    if (!output_names_.emplace(name.text).second) {
      bad_input(fmt::format("there are two outputs named '{}'", name.text),
                fmt::format("give the second its own name: output other = {}", name.text));
    }
    const std::optional<Value> sharding =
        statement[1].present() ? std::optional(evaluate(statement[1])) : std::nullopt;
    focus(name);
    add_output(std::string(name.text), value, statement[1], sharding);
  }
}

}  // namespace meshard::language
