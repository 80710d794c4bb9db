#include "cli/repl/session.hpp"

#include <algorithm>
#include <csignal>
#include <cstring>
#include <map>
#include <utility>

#include <fmt/core.h>

#include "cli/driver/program.hpp"
#include "cli/render/shows.hpp"
#include "cli/repl/probes.hpp"
#include "cli/repl/redeclare.hpp"
#include "cli/system/child.hpp"
#include "cli/system/diagnostic.hpp"
#include "cli/system/output.hpp"
#include "cli/system/terminal.hpp"
#include "dsl/frontend/shard/syntax/parser.hpp"
#include "dsl/ir/dependencies.hpp"
#include "dsl/sharding/notation/notation.hpp"
#include "dsl/support/decode.hpp"
#include "dsl/support/text.hpp"
#include "dsl/support/wording.hpp"
#include "runtime/io/staging.hpp"

namespace meshard {
namespace {

constexpr std::size_t kFields = 5;  // of Scope::Name
constexpr std::int64_t kNotedChanges = 8;
// Up to this many entries, each is planned by itself, so that every change of a sharding is noted.
constexpr std::size_t kEntriesOneByOne = 32;

IdVector<ir::ValueId, bool> loose_values(const ir::Module& module) {
  IdVector<ir::ValueId, bool> loose(module.values.size(), true);
  for (const ir::ValueId input : module.main.arguments) loose[input] = false;
  for (const ir::ValueId output : module.output_values()) loose[output] = false;
  // A use counts only if it leads to a name or an output: an assertion's does not.
  ir::Values live_out(module.output_values().begin(), module.output_values().end());
  for (const ir::Binding& binding : module.bindings) live_out.push_back(binding.value);
  const IdVector<ir::ValueId, bool> kept = ir::needed_by(module, std::move(live_out));
  ir::walk(module, module.main, [&](ir::OpId id) {
    const ir::Operation& operation = module.operations[id];
    if (std::ranges::none_of(operation.results, [&](ir::ValueId result) -> bool { return kept[result]; }))
      return;
    for (const ir::ValueId operand : operation.operands) loose[operand] = false;
  });
  return loose;
}

// For the way back from the child: a line for `was_changed`, one for each axis, an empty one, and one for
// each field of each name.
std::string scope_text(const PlannedProgram& planned, const IdVector<ir::ValueId, bool>& loose) {
  const ir::Module& module = planned.module();
  std::string text = fmt::format("{}\n", planned.program.changes_in_place);
  for (const MeshPtr& mesh : module.meshes) {
    for (const MeshAxis& axis : mesh->axes) text += printable(axis.name) + " \n";
  }
  text += "\n";
  for (const auto& [name, description, value] : planned.program.definitions) {
    const std::string sharding = value ? layout_text(*planned.plan.layouts[*value]) : "";
    text += fmt::format("{}\n{}\n{}\n{}\n{}\n", printable(name), printable(description), printable(sharding),
                        value.value_or(ir::ValueId()).index(), value && loose[*value]);
  }
  return text;
}

Scope read_scope(std::string_view text) {
  const std::vector<std::string_view> lines = lines_of(text);
  Scope scope{.was_changed = lines[0] == "true"};
  std::size_t at = 1;
  for (; !lines[at].empty(); ++at) scope.axes.emplace_back(trimmed(lines[at]));
  for (++at; at + kFields <= lines.size(); at += kFields) {
    scope.names.push_back({std::string(lines[at]), std::string(lines[at + 1]), std::string(lines[at + 2]),
                           std::string(lines[at + 3]), lines[at + 4] == "true"});
  }
  return scope;
}

void add_loose_outputs(Program& program, const IdVector<ir::ValueId, bool>& loose) {
  ir::Module& module = program.module;
  for (const Definition& definition : program.definitions) {
    if (!definition.value || !loose[*definition.value]) continue;
    module.main.results.insert(module.main.results.begin() + std::ssize(module.outputs), *definition.value);
    module.outputs.push_back(
        {.name = definition.name, .location = module.values[*definition.value].location});
  }
}

bool asks_about_plan(const Program& program) {
  return !program.assertions.empty() || std::ranges::any_of(program.shows, [](const Show& show) {
    return show.kind == Show::Kind::Text || show.kind == Show::Kind::Plan || show.kind == Show::Kind::Module;
  });
}

Status evaluate(Script script, Session::Origin origin, std::string& scope) {
  IdVector<ir::ValueId, bool> loose;
  const PlannedProgram planned = plan_script(std::move(script), [&](Program& program) {
    if (program.module.imported) bad_input("the REPL takes no StableHLO module", "give it to 'meshard plan'");
    loose = loose_values(program.module);
    if (origin == Session::Origin::Typed && asks_about_plan(program)) add_loose_outputs(program, loose);
  });
  const ProbeReader read = compute_probes(planned);
  print(shows_text(planned, read));
  scope = scope_text(planned, loose);
  return check_assertions(planned, read);
}

bool is_show(const syntax::Node& statement) {
  const bool is_expression = statement.kind < syntax::Kind::Block;
  return is_expression || statement.kind == syntax::Kind::Show;
}

bool only_shows(const std::string& text) {
  return std::ranges::all_of(syntax::parse(text).children, is_show);
}

// As far as its own statements say; a call or a loop may still show something.
bool is_silent(const std::string& text) {
  try {
    return std::ranges::none_of(syntax::parse(text).children, [](const syntax::Node& statement) {
      return is_show(statement) || statement.kind == syntax::Kind::Assert;
    });
  } catch (const Error&) {
    return false;
  }
}

void require_ending(const Ending& ending) {
  if (ending.signal == SIGINT) runtime_failure("interrupted", "the entries before these are kept");
  if (ending.signal != 0)
    runtime_failure(fmt::format("the statement was killed: {}", strsignal(ending.signal)),
                    "all before it is kept");
}

// Propagation runs both ways, so a new statement may change what an old one gave.
void note_changes(const Scope& before, const Scope& after) {
  std::int64_t changes = 0;
  std::map<std::string_view, const Scope::Name*> names;
  for (const Scope::Name& name : after.names) names.emplace(name.name, &name);
  for (const Scope::Name& old : before.names) {
    const Scope::Name* now = names[old.name];
    if (now == nullptr || now->identity != old.identity || now->sharding == old.sharding) continue;
    if (++changes <= kNotedChanges)
      note(fmt::format("{} is now {}; it was {}", old.name, now->sharding, old.sharding));
  }
  if (changes > kNotedChanges)
    note(counted(changes - kNotedChanges, "other value") + " changed too; see :values");
}

}  // namespace

Session::Session(ProgramOptions options) : options_(std::move(options)) {}

Status Session::attempt(const std::string& before, const std::string& text, Origin origin,
                        Scope& after) const {
  Script script{.name = "<repl>", .text = before + text, .options = options_};
  script.options.report_from = before.size();
  const Ending ending =
      run_forked([&](std::string& result) { return evaluate(std::move(script), origin, result); });
  if (ending.signal == SIGINT) {
    write_message("\ninterrupted\n");
    return Status::RuntimeFailure;
  }
  require_ending(ending);
  if (ending.status != 0) return static_cast<Status>(ending.status);
  after = read_scope(ending.output);
  return Status::Success;
}

std::optional<Scope> Session::attempt_quietly(const std::string& text) const {
  Script script{.name = "<repl>", .text = program_ + text, .options = options_};
  script.options.report_from = program_.size();
  const Ending ending = run_forked([&](std::string& result) {
    try {
      const PlannedProgram planned = plan_script(std::move(script));
      if (!planned.program.shows.empty() || !planned.program.assertions.empty()) return Status::CheckFailed;
      result = scope_text(planned, loose_values(planned.module()));
      return Status::Success;
    } catch (const Error& error) {
      return error.status;
    }
  });
  if (ending.signal == SIGINT) require_ending(ending);
  return ending.signal == 0 && ending.status == 0 ? std::optional(read_scope(ending.output)) : std::nullopt;
}

Status Session::show(const std::string& statement) const {
  Scope unchanged;
  return attempt(finished_program(), statement, Origin::File, unchanged);
}

Status Session::enter(const std::string& text, Origin origin) {
  const std::string lines = text.ends_with('\n') ? text : text + "\n";
  Scope after;
  Redeclared before = make_way_for(lines, program_);
  const Status status = attempt(before.program, lines, origin, after);
  if (status != Status::Success || (only_shows(lines) && !after.was_changed)) return status;
  for (const std::string& text_of_note : before.notes) note(text_of_note);
  note_changes(scope(), after);
  entries_.push_back({.text = lines, .origin = origin, .scope = std::move(after)});
  if (before.program != program_)
    entries_.back().replaced = std::exchange(program_, std::move(before.program));
  program_ += lines;
  return Status::Success;
}

bool Session::defer(const std::string& text) {
  if (entries_.size() < kEntriesOneByOne || !is_silent(text)) return false;
  if (!only_shows(text)) deferred_.push_back(text);  // a comment has no statement, and is not kept
  return true;
}

// Halves the entries until each that fails, shows or redeclares something stands alone.
Status Session::enter_together(std::span<const std::string> texts) {
  if (texts.size() == 1) return reporting_errors([&] { return enter(texts.front()); });
  const std::string all = join(texts, "");
  std::optional<Scope> after = attempt_quietly(all);
  if (!after) {
    const Status first = enter_together(texts.first(texts.size() / 2));
    return std::max(first, enter_together(texts.subspan(texts.size() / 2)));
  }
  note_changes(scope(), *after);
  for (const std::string& text : texts) entries_.push_back({.text = text});
  entries_.back().scope = std::move(after);
  program_ += all;
  return Status::Success;
}

Status Session::flush() {
  if (deferred_.empty()) return Status::Success;
  return reporting_errors([&] { return enter_together(std::exchange(deferred_, {})); });
}

std::string Session::undo() {
  if (entries_.empty()) bad_input("there is nothing to undo");
  const Entry& last = entries_.back();
  std::string earlier = last.replaced.value_or(
      program_.substr(0, program_.size() - std::min(program_.size(), last.text.size())));
  if (entries_.size() > 1 && !entries_[entries_.size() - 2].scope) {
    Scope scope_before;
    if (attempt(earlier, "", Origin::File, scope_before) != Status::Success)
      runtime_failure("nothing was taken back");
    entries_[entries_.size() - 2].scope = std::move(scope_before);
  }
  const Scope undone = scope();
  std::string text = last.text;
  if (last.origin == Origin::File) acknowledged_.clear();
  entries_.pop_back();
  program_ = std::move(earlier);
  note_changes(undone, scope());
  return text;
}

void Session::reset() {
  entries_.clear();
  program_.clear();
  acknowledged_.clear();
}

bool Session::acknowledge(const std::string& path) {
  if (kind_of(path) != PathKind::File) return true;
  const FileVersion now = FileReader(resolved_path(path)).version();
  return std::exchange(acknowledged_[now.path], now) == now || now.size == 0;
}

std::string Session::finished_program() const {
  std::string text = program();
  for (const Scope::Name& name : scope().names) {
    if (name.loose) text += fmt::format("output {}\n", name.name);
  }
  return text;
}

const Scope& Session::scope() const {
  static const Scope nothing;
  if (entries_.empty()) return nothing;
  const std::optional<Scope>& last = entries_.back().scope;
  return last ? *last : nothing;
}

}  // namespace meshard
