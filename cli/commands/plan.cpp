// meshard plan: what a program would do, without allocating an array.
#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "cli/driver/cluster.hpp"
#include "cli/driver/dumps.hpp"
#include "cli/render/advice_report.hpp"
#include "cli/render/plan_estimate.hpp"
#include "cli/render/plan_html.hpp"
#include "cli/render/plan_report.hpp"
#include "cli/render/plan_verdict.hpp"
#include "cli/render/shows.hpp"
#include "cli/render/summary_page.hpp"
#include "cli/render/waste_report.hpp"
#include "dsl/report/replication.hpp"
#include "dsl/report/summary.hpp"

namespace meshard {
namespace {

Detail detail_asked(const Arguments& arguments) {
  if (arguments.has("--all") && arguments.has("--brief"))
    bad_input("--all and --brief ask for different pages", "give one of them");
  if (arguments.has("--brief")) return Detail::Brief;
  return arguments.has("--all") ? Detail::All : Detail::Largest;
}

void print_page(const PlannedProgram& planned, const std::optional<PlanEstimate>& estimate,
                const std::string& shown, Detail detail) {
  const std::string after = shown.empty() ? "" : "\n" + shown;
  if (planned.module().imported || planned.script.hardware || detail == Detail::Brief) {
    print(summary_text(planned, estimate, detail) + after);
    return;
  }
  const bool shows_plan = std::ranges::count(planned.program.shows, Show::Kind::Plan, &Show::kind) > 0;
  print(shows_plan ? shown : plan_text(planned) + after);
  print(plan_advice_text(planned));
  if (estimate) print(estimate_text(planned, *estimate));
}

WasteReport compare_with_xla(const PlannedProgram& planned, const std::string& path) {
  try {
    if (!path.empty()) {
      const ModuleTables dump = read_dump_of(planned.module(), path);
      return report_waste(planned, path, &dump);
    }
    return report_waste(planned, path, nullptr);
  } catch (const Error& error) {
    throw located(error, planned.script);
  }
}

void check_against(const Arguments& arguments) {
  const std::string dump = arguments.text("--against");
  if (arguments.has("--brief"))
    bad_input("--against and --brief ask for different pages", "give one of them");
  if (format_of(arguments) == Format::Html) bad_input("--against has no HTML page", "leave one of them out");
  if (dump.empty() && arguments.text("--partitioner") == "xla")
    bad_input("--against without a dump would compare XLA's plan with itself",
              "name a dump, or leave out --partitioner");
  if (!dump.empty() && !arguments.has("PROGRAM") && !arguments.has("-e"))
    bad_input("no program is given, since --against takes the word after it for a dump",
              "name the program first");
  if (dump == "-" && arguments.text("PROGRAM") == "-")
    bad_input("only one of the module and its dump can be standard input", "save the other in a file");
}

Status run_plan(const Arguments& arguments) {
  const Format format = format_of(arguments);
  for (const char* flag : {"--all", "--brief", "--dump-after"}) {
    if (format != Format::Text && arguments.has(flag))
      bad_input(fmt::format("{} prints text", flag), "leave out --format");
  }
  if (arguments.has("--dump-after")) {
    print(dump_after(arguments));
    return Status::Success;
  }
  const Detail detail = detail_asked(arguments);
  if (arguments.has("--against")) check_against(arguments);
  Script script = read_script(arguments);
  const std::optional<Topology> topology = topology_given(arguments);
  if (topology) plan_for(*topology, script);
  // Left for the exit to reclaim: taking a large plan apart costs a tenth of what making it does.
  static const PlannedProgram* kept = nullptr;
  kept = new PlannedProgram(plan_script(std::move(script)));
  const PlannedProgram& planned = *kept;
  const std::vector<std::string> warnings = replication_warnings(planned.module(), planned.plan);
  const std::string shown = shows_text(planned);
  const std::optional<PlanEstimate> estimate =
      topology ? std::optional(estimate_plan(planned, *topology)) : std::nullopt;
  const std::optional<WasteReport> waste =
      arguments.has("--against") ? std::optional(compare_with_xla(planned, arguments.text("--against")))
                                 : std::nullopt;
  if (format == Format::Text) {
    waste ? print(waste_text(planned, *waste, detail == Detail::All))
          : print_page(planned, estimate, shown, detail);
  } else if (format == Format::Html) {
    print(plan_html(planned, estimate));
  } else if (format == Format::Tsv) {
    const auto plain_tsv = [&] { return estimate ? estimate_tsv(planned, *estimate) : plan_tsv(planned); };
    print(waste ? waste_tsv(*waste) : plain_tsv());
    for (const std::string& caveat : plan_caveats(planned.plan, Grouping::ByLine)) note(caveat);
  } else {
    Emitter out(format);
    emit_plan_keys(out.begin_object(), planned);
    emit_plan_advice(out, planned);
    if (waste) emit_waste(out, planned, *waste);
    if (estimate) emit_plan_estimate_keys(out, planned, *estimate);
    if (const std::optional<std::int64_t> memory = planned.script.memory; memory && !estimate)
      out.key("fits_in_memory").boolean(planned.plan.peak_bytes_per_device <= *memory);
    if (planned.script.memory_limit()) emit_memory_keys(out, planned);
    out.key("notes").strings(plan_caveats(planned.plan, Grouping::ByLine), false);
    out.key("warnings").strings(warnings, false).key("shown").string(shown).end();
  }
  if (!shown.empty() &&
      (format == Format::Html || format == Format::Tsv || (format == Format::Text && waste)))
    note(kNotShownNote);
  for (const std::string& warning : warnings) warn(warning);
  check_given_memory(planned);
  if (planned.module().main.results.empty() && shown.empty())
    note("the program has no `output`, so nothing needs computing");
  return check_assertions(planned);
}

}  // namespace

Command plan_command() {
  std::vector<Option> options = program_options();
  options.push_back(partitioner_option());
  options.push_back({.name = "--against",
                     .value = "[DUMP]",
                     .help = "Compare with XLA's compiled module, or with a prediction, and suggest fixes"});
  options.push_back(topology_option());
  options.push_back(hardware_option());
  options.push_back(
      {.name = "--all", .help = "List every argument and transfer of a module, not only the largest"});
  options.push_back({.name = "--brief", .help = "Print a page without line numbers, as for a golden file"});
  options.push_back(dump_option());
  options.push_back(format_option());
  options.back().choices.emplace_back("html");
  return {.name = "plan",
          .summary = "Plan a program: its shardings, transfers, memory and flops",
          .example = "meshard plan examples/tile.shard",
          .options = std::move(options),
          .run = run_plan};
}

}  // namespace meshard
