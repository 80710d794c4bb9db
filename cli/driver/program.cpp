#include "cli/driver/program.hpp"

#include <algorithm>
#include <exception>
#include <iterator>
#include <utility>

#include <fmt/core.h>

#include "cli/system/output.hpp"
#include "cli/system/paths.hpp"
#include "cli/system/terminal.hpp"
#include "dsl/cost/time_seeking.hpp"
#include "dsl/frontend/stablehlo/import.hpp"
#include "dsl/ir/printer.hpp"
#include "dsl/partition/printer.hpp"
#include "dsl/support/decode.hpp"
#include "dsl/support/limits.hpp"
#include "dsl/support/quantity.hpp"
#include "dsl/support/quoting.hpp"
#include "dsl/support/text.hpp"
#include "dsl/support/text_file.hpp"
#include "dsl/support/wording.hpp"
#include "runtime/backends.hpp"
#include "runtime/io/sources.hpp"

namespace meshard {
namespace {

// As it is printed: tabs are spaces, and control characters are spelt out.
std::string shown(std::string_view source) {
  std::string text(source);
  std::ranges::replace(text, '\t', ' ');
  return printable(text);
}

// The line on which a span starts, with a caret under the span. Of a long line, only the part near it.
std::string excerpt(std::string_view line, std::size_t number, std::size_t start, std::size_t length) {
  constexpr std::size_t kContext = 80;
  const auto boundary = [&](std::size_t at) {
    at = std::min(at, line.size());
    while (at > 0 && at < line.size() && continues_character(line[at])) --at;
    return at;
  };
  const std::size_t first = boundary(start - std::min(start, kContext));
  const std::size_t end = std::max(start, boundary(start + std::min(length, 2 * kContext)));
  const std::size_t last = boundary(end + kContext);
  const std::string before = (first > 0 ? "..." : "") + shown(line.substr(first, start - first));
  const std::size_t marked = display_width(shown(line.substr(start, end - start)));
  const std::string label = std::to_string(number);
  return fmt::format("\n  {} | {}{}{}\n  {} | {}^{}", label, before, shown(line.substr(start, last - start)),
                     last < line.size() ? "..." : "", std::string(label.size(), ' '),
                     std::string(display_width(before), ' '),
                     std::string(std::max<std::size_t>(marked, 1) - 1, '~'));
}

std::string trace_text(const std::vector<std::string>& trace) {
  constexpr std::size_t kEnds = 4;
  std::string text;
  for (std::size_t i = 0; i < trace.size(); ++i) {
    if (i < kEnds || i + kEnds >= trace.size()) text += "\n  " + trace[i];
    if (i == kEnds && trace.size() > 2 * kEnds)
      text += fmt::format("\n  ... {} more", trace.size() - 2 * kEnds);
  }
  return text;
}

Program read_program(const Script& script) {
  if (!is_stablehlo(script.text)) {
    Program program = trace(script.text, script.options);
    // What a failed export leaves would otherwise pass every budget, as an empty program.
    if ((script.name.ends_with(".mlir") || script.name.ends_with(".stablehlo")) &&
        program.module.values.empty()) {
      bad_input(in_quotes(script.name) + " holds no module",
                "write it again, with the text of jax.jit(step).lower(...).as_text()");
    }
    return program;
  }
  if (!script.options.defines.empty())
    bad_input("-D overrides a const, and a StableHLO module has none",
              "lower the module again with other sizes");
  if (script.has_device_count) {
    bad_input("--device-count fills in a mesh size of -1, and a StableHLO module has none",
              "lower the module again on another mesh");
  }
  return {.module = import_stablehlo(script.text)};
}

PlanOptions plan_options(const Script& script, const ir::Module& module) {
  PlanOptions options{.memory_limit = module.compiled ? script.memory_limit() : script.memory};
  if (script.hardware) options = time_seeking_options(*script.hardware, script.memory);
  options.partitioner = script.partitioner;
  return options;
}

// Its result is a plan, and no longer a module.
constexpr std::string_view kLastPass = "partition";

// Leaves the planner once it has run the pass that was asked for.
struct PassReached : std::exception {};

}  // namespace

std::vector<Option> memory_options() {
  return {
      {.name = "--memory", .value = "SIZE", .help = "A device's memory, which the plan tries to stay within"},
      {.name = "--max-bytes", .value = "SIZE", .help = "Fail if the plan moves more, summed over devices"},
      {.name = "--max-memory", .value = "SIZE", .help = "Fail if a device holds more at the plan's peak"}};
}

Option dump_option() {
  std::vector<std::string> passes(pass_names().begin(), pass_names().end());
  passes.emplace_back(kLastPass);
  return {.name = "--dump-after",
          .value = "PASS",
          .help = "Print the IR after this pass instead",
          .choices = std::move(passes)};
}

Option partitioner_option() {
  return {.name = "--partitioner",
          .value = "NAME",
          .help = "Whose plan: meshard's own, or a prediction of XLA's",
          .choices = {"meshard", "xla"}};
}

std::optional<std::int64_t> size_given(const Arguments& arguments, std::string_view flag) {
  if (!arguments.has(flag)) return std::nullopt;
  return static_cast<std::int64_t>(
      read_quantity(arguments.text(flag), flag, with_prefixes("B", 1, true), "80GiB or 500MB", true));
}

std::vector<Option> program_options() {
  std::vector<Option> options = {
      {.name = "PROGRAM", .help = "A .shard file or a StableHLO module, or - for standard input"},
      {.name = "-e", .value = "TEXT", .help = "The program itself, in place of a file", .repeats = true},
      {.name = "-D", .value = "NAME=VALUE", .help = "Override a const", .repeats = true},
      {.name = "--device-count", .value = "N", .help = "The devices that a mesh size of -1 is taken from"},
      {.name = "--processes", .value = "N", .help = "Deal the devices to N processes, without MPI"},
  };
  std::ranges::move(memory_options(), std::back_inserter(options));
  return options;
}

ProgramOptions read_program_options(const Arguments& arguments) {
  ProgramOptions options{.defines = arguments.all("-D"), .device_count = devices_found};
  for (const auto& [name, path] : named_paths(arguments, "--input")) {
    if (!name.empty() && !options.inputs.emplace(name, path).second)
      bad_input(fmt::format("--input names '{}' twice", name), "give each input one file");
  }

  if (const auto count = arguments.number("--device-count", 1, limits::kDevices)) {
    options.device_count = [devices = static_cast<int>(*count)] { return devices; };
  }
  constexpr int kMostProcesses = 65'536;
  options.processes = static_cast<int>(arguments.number("--processes", 1, kMostProcesses).value_or(1));
  options.inspect = [sources = std::make_shared<Sources>()](const Initializer& file,
                                                            const std::string& input) {
    StoredForm form = sources->describe(file, input);
    std::ranges::for_each(form.notes, note);
    return StoredArray{std::move(form.type), std::move(form.layout)};
  };
  return options;
}

Script read_script(const Arguments& arguments) {
  if (arguments.has("PROGRAM") == arguments.has("-e")) {
    bad_input(arguments.has("-e") ? "both a file and -e give the program" : "no program is given",
              "name one .shard file or module, or - for standard input, or write the program after -e");
  }
  Script script{
      .name = "<-e>",
      .options = read_program_options(arguments),
      .partitioner = arguments.text("--partitioner") == "xla" ? Partitioner::Xla : Partitioner::Meshard,
      .has_device_count = arguments.has("--device-count"),
      .memory = size_given(arguments, "--memory"),
      .max_bytes = size_given(arguments, "--max-bytes"),
      .max_memory = size_given(arguments, "--max-memory")};
  for (const std::string& part : arguments.all("-e"))
    script.text += decode_text(part, "the text after -e") + "\n";
  if (arguments.has("-e")) return script;
  const std::string path = arguments.text("PROGRAM");
  script.name = path == "-" ? "<stdin>" : path;
  script.text = read_text(path);
  // A pipe such as /dev/fd/63 has no neighbours.
  if (!path.starts_with("/dev/fd/") && path != "/dev/stdin")
    script.options.folder = path.substr(0, path.rfind('/') + 1);
  return script;
}

void plan_for(const Topology& topology, Script& script) {
  script.device_memory = topology.memory;
  if (topology.version > 1) script.hardware = topology;
}

ir::Module read_module(const Script& script) { return read_program(script).module; }

PlannedProgram plan_script(Script script) {
  return plan_script(std::move(script), [](Program& /*program*/) {});
}

PlannedProgram plan_script(Script script, const std::function<void(Program&)>& amend) {
  try {
    Program program = read_program(script);
    amend(program);
    const PlanOptions options = plan_options(script, program.module);
    Plan plan =
        make_plan(program.module.imported ? std::exchange(program.module, {}) : program.module, options);
    IdVector<ir::ValueId, std::string> labels = value_labels(*plan.module);
    return {std::move(script), std::move(program), std::move(plan), std::move(labels)};
  } catch (const Error& error) {
    throw located(error, script);
  }
}

PlannedProgram replan(const PlannedProgram& planned, Partitioner partitioner) {
  Script script = planned.script;
  script.partitioner = partitioner;
  return plan_script(std::move(script));
}

std::vector<Error> budget_failures(const PlannedProgram& planned) {
  std::vector<Error> failures;
  const auto check = [&](std::string_view what, std::int64_t bytes, std::string_view flag,
                         std::optional<std::int64_t> budget) {
    if (!budget || bytes <= *budget) return;
    failures.emplace_back(
        Status::CheckFailed,
        fmt::format("{}: {} {}, which is {} more than {} {}", printable(planned.script.name), what,
                    bytes_text(bytes), bytes_text(bytes - *budget), flag, bytes_text(*budget)),
        "'meshard plan' shows what costs the most");
  };
  check("the plan moves", planned.plan.bytes_moved, "--max-bytes", planned.script.max_bytes);
  check("at the peak a device holds", planned.plan.peak_bytes_per_device, "--max-memory",
        planned.script.max_memory);
  return failures;
}

std::string dump_after(const Arguments& arguments) {
  const std::string pass = arguments.text("--dump-after");
  for (const std::string_view flag :
       {"--against", "--all", "--brief", "--explicit-devices", "--max-bytes", "--max-memory", "--memory",
        "--partitioned", "--topology", "--hardware"}) {
    if (arguments.has(flag) && !(pass == kLastPass && flag == "--memory"))
      bad_input(fmt::format("--dump-after only prints the IR, so {} would do nothing", flag),
                "leave one of them out");
  }
  const Script script = read_script(arguments);
  std::string text;
  try {
    Program program = read_program(script);
    if (!program.assertions.empty()) warn(kDumpSkipsAssertions);
    if (pass == kLastPass) {
      const PlanOptions options = plan_options(script, program.module);
      return plan_text(make_plan(std::move(program.module), options));
    }
    make_plan(std::move(program.module), {.partitioner = script.partitioner,
                                          .after_pass = [&](std::string_view done, const ir::Module& module) {
                                            if (done != pass) return;
                                            text = ir::module_text(module);
                                            throw PassReached();
                                          }});
  } catch (const PassReached&) {
    return text;
  } catch (const Error& error) {
    throw located(error, script);
  }
  bad_input(fmt::format("the pass '{}' does not run on this program", pass), "name another pass");
}

Error located(const Error& error, const Script& script) {
  if (!error.span) return error;
  const std::string_view text = script.text;
  const std::string_view before = text.substr(0, error.span->offset);
  const std::size_t line_start = before.rfind('\n') + 1;
  const std::string_view line = text.substr(line_start, text.find('\n', line_start) - line_start);
  const std::size_t number = 1 + std::ranges::count(before, '\n');
  const std::size_t start = before.size() - line_start;
  const std::size_t column = 1 + start - std::ranges::count_if(line.substr(0, start), continues_character);

  // Further lines of the cause follow the source.
  std::string_view cause = error.what();
  std::string message =
      fmt::format("{}:{}:{}: {}", printable(script.name), number, column, cause.substr(0, cause.find('\n')));
  message += excerpt(line, number, start, error.span->length);
  for (std::size_t end = cause.find('\n'); end != std::string_view::npos; end = cause.find('\n')) {
    cause.remove_prefix(end + 1);
    message.append("\n  ").append(cause.substr(0, cause.find('\n')));
  }
  if (const auto* traced = dynamic_cast<const TracedError*>(&error)) message += trace_text(traced->trace);
  return {error.status, message, error.hint};
}

}  // namespace meshard
