#include "cli/repl/directives.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "cli/driver/program.hpp"
#include "cli/repl/relocation.hpp"
#include "cli/system/output.hpp"
#include "cli/system/paths.hpp"
#include "dsl/frontend/stablehlo/import.hpp"
#include "dsl/support/decode.hpp"
#include "dsl/support/text.hpp"
#include "dsl/support/text_file.hpp"
#include "dsl/support/typeset.hpp"
#include "dsl/support/wording.hpp"
#include "runtime/io/staging.hpp"

namespace meshard {
namespace {

struct Statement {
  std::string_view keyword;
  std::string_view example;
  std::string_view summary;
};

constexpr std::array<Statement, 9> kStatements = {{
    {"mesh", "mesh m(x=4, y=2)", "name the axes of the devices"},
    {"input", R"(input a: f32[8, 4] sharded P("x") = arange())", "declare an array"},
    {"show", "show shards(a)", "or grid, hlo, sdy, spec, value"},
    {"output", "output r sharded P() = a @ a.T", "declare a result"},
    {"assert", R"(assert sharding(a) == P("x"))", "check a fact"},
    {"const", "const N = 8", "name a number"},
    {"spec", R"(spec rows = P("x", None))", "name a sharding"},
    {"def", "def f(h): return relu(h)", "define a function"},
    {"for", "for i in range(2): a = f(a)", "repeat statements"},
}};

std::string usage_of(const Directive& directive) {
  return std::string(trimmed(fmt::format("{} {}", directive.name, directive.argument)));
}

std::string overview() {
  Table statements;
  for (const Statement& statement : kStatements)
    statements.rows.push_back({std::string(statement.example), std::string(statement.summary)});
  Table commands;
  for (const Directive& directive : directives())
    commands.rows.push_back({usage_of(directive), std::string(directive.summary)});
  return fmt::format(
      "Type statements. An expression means what it does in NumPy; alone, it is shown.\n\n{}\n{}\n"
      "Tab completes, Ctrl-R searches the history, Ctrl-C drops the line or stops work.\n"
      "':help functions' lists the functions; 'man 5 meshard' has the whole language.\n",
      table_text(statements, Format::Text, 2), table_text(commands, Format::Text, 2));
}

std::string names_table(std::span<const Scope::Name> names) {
  Table table;
  for (const Scope::Name& name : names) table.rows.push_back({name.name, name.description, name.sharding});
  return table_text(table);
}

std::string function_list() {
  Table table;
  for (const FunctionHelp& function : builtin_functions())
    table.rows.push_back({std::string(function.name), std::string(function.summary)});
  return table_text(table);
}

// All that goes by the name: `spec` is a statement and a function, and a value may hide either.
std::string help_on(const Scope& scope, const std::string& topic) {
  std::string text;
  std::vector<std::string> known = {"functions"};
  const auto matches = [&](std::string_view name) { return known.emplace_back(name) == topic; };
  for (const Scope::Name& name : scope.names) {
    if (matches(name.name)) text += names_table({&name, 1});
  }
  for (const auto& [keyword, example, summary] : kStatements) {
    if (matches(keyword)) text += fmt::format("{}\n  {}\n", example, summary);
  }
  for (const auto& [name, parameters, summary] : builtin_functions()) {
    if (matches(name)) text += fmt::format("{}({})\n  {}\n", name, parameters, summary);
  }
  for (const Directive& directive : directives()) {
    if (matches(directive.name) || directive.name.substr(1) == topic) {
      text += fmt::format("{}\n  {}\n", usage_of(directive), directive.summary);
    }
  }
  if (!text.empty()) return text;
  bad_input(fmt::format("there is no help on '{}'", topic),
            did_you_mean(topic, known, "':help functions' lists the functions"));
}

Status help(Session& session, const std::string& topic) {
  if (topic.empty()) {
    print(overview());
  } else {
    print(topic == "functions" ? function_list() : help_on(session.scope(), topic));
  }
  return Status::Success;
}

Status values(Session& session, const std::string& /*unused*/) {
  if (session.scope().names.empty()) note("nothing is defined yet");
  print(names_table(session.scope().names));
  return Status::Success;
}

Status list(Session& session, const std::string& /*unused*/) {
  std::string program = session.program();
  std::ranges::replace(program, '\t', ' ');
  int number = 0;
  for (const std::string_view line : lines_of(program))
    print(fmt::format("{:4}  {}\n", ++number, printable(line)));
  return Status::Success;
}

// As a shell would take it: with quotes around it or not, and with ~ for the home folder.
std::string path_from(std::string_view typed) {
  if (typed.size() > 1 && (typed[0] == '"' || typed[0] == '\'') && typed.ends_with(typed[0]))
    typed = typed.substr(1, typed.size() - 2);
  if (typed.empty() || typed == "-") bad_input("a file's name is missing", "for example, work.shard");
  return from_home(typed);
}

Status load(Session& session, const std::string& typed) {
  const std::string path = path_from(typed);
  const Script script{.name = path, .text = straighten_outside_strings(read_text(path))};
  if (is_stablehlo(script.text))
    bad_input(in_quotes(path) + " is a StableHLO module, which the REPL does not take",
              "give it to 'meshard plan'");
  std::string text;
  try {
    text = relocated(script.text, folder_of(path), ".");
  } catch (const Error& error) {
    throw located(error, script);
  }
  const Status status = session.enter(text, Session::Origin::File);
  if (status == Status::Success) session.acknowledge(path);
  return status;
}

Status save(Session& session, const std::string& typed) {
  const std::string path = path_from(typed);
  const std::string program = session.finished_program();
  if (program.empty()) bad_input("there is nothing to save");
  if (!session.acknowledge(path))
    bad_input(in_quotes(path) + " exists", "give the same command again to replace it");
  replace_file(path, relocated(program, ".", folder_of(path)));
  session.acknowledge(path);
  note(fmt::format("saved {} in {}", counted(std::ranges::count(program, '\n'), "line"), path));
  return Status::Success;
}

Status undo(Session& session, const std::string& /*unused*/) {
  const std::string text = session.undo();
  const std::vector<std::string_view> lines = lines_of(text);
  note(fmt::format("took back: {}{}", lines.front(), lines.size() > 1 ? " ..." : ""));
  return Status::Success;
}

Status reset(Session& session, const std::string& /*unused*/) {
  session.reset();
  return Status::Success;
}

Status plan(Session& session, const std::string& /*unused*/) { return session.show("show plan"); }

Status hlo(Session& session, const std::string& /*unused*/) { return session.show("show hlo"); }

constexpr std::array<Directive, 10> kDirectives = {{
    {":help", "[NAME]", "explain a function, a statement or a value", help},
    {":values", "", "list what is defined, with types and shardings", values},
    {":list", "", "print the statements so far", list},
    {":plan", "", "print every transfer, and memory and flops per device", plan},
    {":hlo", "", "print the program as HLO", hlo},
    {":load", "FILE", "enter the statements of a file", load},
    {":save", "FILE", "write the statements so far as a program", save},
    {":undo", "", "take back the last entry", undo},
    {":reset", "", "take back every entry", reset},
    {":quit", "", "leave, as Ctrl-D does", nullptr},
}};

}  // namespace

std::span<const Directive> directives() { return kDirectives; }

const Directive& directive_named(std::string_view name) {
  std::vector<std::string> names;
  std::vector<std::string> started;
  for (const Directive& directive : kDirectives) {
    names.emplace_back(directive.name);
    if (directive.name.starts_with(name)) started.emplace_back(directive.name);
  }
  if (name == ":h") started = {":help"};
  if (started.size() == 1) return *std::ranges::find(kDirectives, started.front(), &Directive::name);
  if (!started.empty()) bad_input(fmt::format("'{}' could be {}", name, join(started, " or ")));
  bad_input(fmt::format("there is no command '{}'", name), did_you_mean(name, names, ":help lists them"));
}

}  // namespace meshard
