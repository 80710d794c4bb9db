// meshard search: the mesh and the shardings with which a program takes least time on a cluster.
#include <algorithm>
#include <chrono>
#include <filesystem>
#include <utility>

#include <fmt/core.h>

#include "cli/driver/cluster.hpp"
#include "cli/render/plan_estimate.hpp"
#include "cli/render/plan_report.hpp"
#include "cli/render/plan_verdict.hpp"
#include "cli/render/search_report.hpp"
#include "dsl/export/spmd/module.hpp"
#include "dsl/frontend/stablehlo/import.hpp"
#include "dsl/report/summary.hpp"
#include "dsl/sharding/notation/notation.hpp"
#include "dsl/support/limits.hpp"
#include "dsl/support/quantity.hpp"
#include "dsl/support/quoting.hpp"
#include "dsl/support/wording.hpp"
#include "runtime/host.hpp"
#include "runtime/io/staging.hpp"
#include "runtime/parallel.hpp"

namespace meshard {
namespace {

// Where nothing fits, so many larger clusters are tried.
constexpr int kMostLargerClusters = 3;

// Before the search, so that none is wasted.
void check_search_files(const Arguments& arguments) {
  if (arguments.has("--export") && arguments.text("--partitioner") == "xla")
    bad_input("--export writes meshard's plan, and --partitioner xla seeks XLA's", "leave one of them out");
  for (const char* written : {"--export", "--rules"}) {
    if (!arguments.has(written)) continue;
    const std::string path = arguments.text(written);
    if (path.empty() || path == "-")
      bad_input(fmt::format("{} needs a file, since the report takes standard output", written),
                "name a file");
    for (const char* other : {"PROGRAM", "--topology", "--export"}) {
      if (std::string_view(other) == written || !arguments.has(other)) continue;
      if (resolved_path(path) == resolved_path(arguments.text(other)))
        bad_input(fmt::format("{} would replace {}, which is also {}", written, in_quotes(path), other),
                  "choose another path");
    }
    std::error_code missing;
    if (!std::filesystem::exists(path, missing))
      check_writable(std::filesystem::path(resolved_path(path)).parent_path(), path);
  }
}

// For a module, --device-count is the cluster's alone.
Program read_open_program(const Script& script) {
  Program program = is_stablehlo(script.text) ? Program() : trace(script.text, script.options);
  if (program.module.values.empty()) {
    Script module_script = script;
    module_script.has_device_count = false;
    program.module = read_module(module_script);
  }
  if (program.module.outputs.empty())
    bad_input("the program has no output, so there is nothing to plan", "declare one with `output`");
  if (!program.shows.empty() || !program.assertions.empty())
    note("`show` and `assert` speak of the shardings as written, so a search leaves them out");
  program.module.main.results.resize(program.module.outputs.size());
  return program;
}

// The cluster's size and the mesh may each come from a flag, from the topology or from the program.
void choose_cluster(const Arguments& arguments, const ir::Module& module, search::SearchOptions& options) {
  const Topology& topology = options.topology;
  const std::int64_t capacity = std::int64_t{topology.hosts} * topology.devices_per_host;
  std::optional<std::int64_t> devices = arguments.number("--device-count", 1, limits::kDevices);
  if (arguments.has("--mesh")) {
    options.mesh = read_mesh(arguments.text("--mesh"), {},
                             static_cast<int>(devices.value_or(std::max<std::int64_t>(capacity, 1))));
    if (devices && *devices != options.mesh->size()) {
      bad_input(fmt::format("--mesh has {}, and --device-count is {}",
                            counted(options.mesh->size(), "device"), *devices),
                "leave one of them out");
    }
    devices = options.mesh->size();
  }
  if (const MeshPtr kept = arguments.has("--fresh") ? nullptr : search::annotated_mesh(module)) {
    if (options.mesh ? options.mesh->axes != kept->axes : devices && *devices != kept->size()) {
      bad_input(fmt::format("the program's shardings are on the mesh {}, and cannot be kept on {}",
                            mesh_text(*kept),
                            options.mesh ? mesh_text(*options.mesh) : counted(*devices, "device")),
                "add --fresh to ignore them");
    }
    options.mesh = kept;
    devices = kept->size();
  }
  if (!devices && capacity > 0) devices = std::min(capacity, limits::kDevices);
  if (const int own = std::ranges::max(module.meshes, {}, &Mesh::size)->size(); !devices && own > 1)
    devices = own;
  if (!devices)
    bad_input(fmt::format("nothing says how many devices of {} to use", printable(topology.name)),
              "give --device-count or --mesh");
  if (capacity > 0 && *devices > capacity) {
    bad_input(fmt::format("the search is for {}, but topology {} has only {}", counted(*devices, "device"),
                          in_quotes(topology.name), capacity),
              "give it more hosts, or use fewer devices");
  }
  options.devices = static_cast<int>(*devices);
}

search::SearchOptions search_options(const Arguments& arguments, const Script& script) {
  const std::optional<Topology> topology = topology_given(arguments);
  if (!topology) bad_input("a search needs a cluster", "give --hardware and --device-count, or --topology");
  constexpr int kMostThreads = 4096;
  const auto threads =
      static_cast<int>(arguments.number("--threads", 1, kMostThreads).value_or(usable_threads()));
  search::SearchOptions options{
      .topology = *topology,
      .memory = script.memory.value_or(topology->memory),
      .partitioner = script.partitioner,
      .for_each = [threads](std::int64_t count, const auto& body) { parallel_for(threads, count, body); },
      .progress = show_progress};
  if (arguments.has("--time-limit")) {
    const std::chrono::duration<double> limit(read_quantity(arguments.text("--time-limit"), "--time-limit",
                                                            {{"s", 1}, {"ms", 1e-3}, {"min", 60}},
                                                            "30, 500ms or 2min", true));
    options.time_is_up = [limit, start = std::chrono::steady_clock::now()] {
      return std::chrono::steady_clock::now() - start >= limit;
    };
  }
  return options;
}

// The devices are doubled, from where they would do if all of the peak were divided among them.
std::optional<search::PlanFigures> fit_on_more_devices(const search::SearchProblem& problem,
                                                       search::SearchOptions options, std::int64_t peak) {
  options.topology.hosts = 0;
  for (int tried = 0;
       tried < kMostLargerClusters && !options.mesh && options.devices <= limits::kDevices / 2;) {
    options.devices *= 2;
    peak /= 2;
    if (peak > options.memory) continue;
    if (is_out_of_time(options)) break;
    search::PlanFigures found = search_shardings(problem, options).best.timed.figures;
    if (found.fits) return found;
    if (found.peak_bytes > 3 * peak / 2 && tried > 0) break;
    peak = found.peak_bytes;
    ++tried;
  }
  return std::nullopt;
}

void print_search_keys(Format format, const PlannedProgram& planned, const SearchReport& report) {
  PlanEstimate estimate = estimate_plan(planned, report.options.topology);
  estimate.topology.memory = report.options.memory;
  check_given_memory(planned);
  Emitter out(format);
  emit_search_keys(out.begin_object(), report);
  emit_plan_keys(out, planned);
  emit_plan_estimate_keys(out, planned, estimate);
  emit_memory_keys(out, planned);
  out.key("notes").strings(plan_caveats(planned.plan, Grouping::ByLine), false).end();
}

Status search_program(const Arguments& arguments, const Script& script) {
  const Format format = format_of(arguments);
  search::SearchOptions options = search_options(arguments, script);
  Program program = read_open_program(script);
  choose_cluster(arguments, program.module, options);
  const search::SearchProblem problem =
      search::search_problem(program.module.imported ? std::exchange(program.module, {}) : program.module,
                             arguments.has("--fresh"), options.topology);
  const search::SearchResult result = search_shardings(problem, options);
  const auto& [plan, figures] = result.best.timed;

  SearchReport report{.module = *plan.module,
                      .options = options,
                      .result = result,
                      .rules = search::rules_for_inputs(plan, *figures.mesh)};
  report.ignores_constraints = problem.program.ignores_constraints && !result.is_own;
  if (figures.fits) {
    if (arguments.has("--export")) {
      const ExportedModule exported = export_partitioned(plan, {script.text, script.name});
      std::ranges::for_each(exported.notes, note);
      replace_file(arguments.text("--export"), exported.text);
    }
    if (arguments.has("--rules")) replace_file(arguments.text("--rules"), search_rules_yaml(report));
  } else {
    report.on_more_devices = fit_on_more_devices(problem, options, figures.peak_bytes);
    if (arguments.has("--export") || arguments.has("--rules")) note("no file is written, since nothing fits");
  }
  if (format == Format::Text) {
    print(search_text(report));
    std::ranges::for_each(plan_caveats(plan, Grouping::ByLine), note);
  } else {
    print_search_keys(format, {script, std::move(program), plan, value_labels(*plan.module)}, report);
  }
  if (result.ran_out_of_time) note("the time limit ended the search, so a longer one may find a better plan");
  if (problem.program.dissolves_manual && !result.is_own)
    note(
        "--fresh has replaced the program's shard_map by ops on whole arrays, so only --export gives this "
        "plan");
  return figures.fits ? Status::Success : Status::CheckFailed;
}

Status run_search(const Arguments& arguments) {
  check_search_files(arguments);
  const Script script = read_script(arguments);
  try {
    return search_program(arguments, script);
  } catch (const Error& error) {
    throw located(error, script);
  }
}

}  // namespace

Command search_command() {
  std::vector<Option> options = program_options();
  std::erase_if(options, [](const Option& option) { return option.name.starts_with("--max-"); });
  std::ranges::find(options, "--device-count", &Option::name)->help = "How many devices to use";
  std::ranges::find(options, "--memory", &Option::name)->help =
      "A device's memory, in place of the cluster's";
  options.insert(
      options.end(),
      {hardware_option(),
       topology_option(),
       partitioner_option(),
       {.name = "--mesh",
        .value = "MESH",
        .help = "Use this mesh, such as fsdp=32,tensor=8, and not the best"},
       {.name = "--fresh", .help = "Ignore the shardings that the program has"},
       {.name = "--export", .value = "FILE", .help = "Write the best plan as StableHLO, as export does"},
       {.name = "--rules",
        .value = "FILE",
        .help = "Write the inputs' shardings as rules for params and convert"},
       {.name = "--time-limit",
        .value = "TIME",
        .help = "Settle for the best plan found by then, such as 30s"},
       {.name = "--threads", .value = "N", .help = "Search on N threads, and not on every core"},
       format_option()});
  std::erase(options.back().choices, "tsv");
  return {.name = "search",
          .summary = "Find the mesh and the shardings that take least time and fit",
          .example = "meshard search examples/train_step.mlir --fresh --hardware h100 --device-count 8",
          .options = std::move(options),
          .run = run_search};
}

}  // namespace meshard
