// meshard run: plans a program, executes it, and writes and prints its outputs.
#include <algorithm>

#include <fmt/core.h>

#include "cli/driver/cluster.hpp"
#include "cli/driver/job.hpp"
#include "cli/driver/output_safety.hpp"
#include "cli/driver/ports.hpp"
#include "cli/render/run_report.hpp"
#include "cli/render/shows.hpp"
#include "cli/system/diagnostic.hpp"
#include "cli/system/paths.hpp"
#include "dsl/sharding/processes.hpp"
#include "dsl/support/wording.hpp"
#include "runtime/backends.hpp"
#include "runtime/runnable.hpp"
#include "runtime/verify.hpp"

namespace meshard {
namespace {

void note_random_inputs(const ir::Module& module, const GivenInputs& given) {
  std::vector<std::string> names;
  for (const ir::Input& input : module.inputs) {
    if (!input.source && !given.contains(input.name)) names.push_back(input.name);
  }
  if (!names.empty()) {
    note(fmt::format("using seeded random values for {}; --input NAME=PATH gives your own", some_of(names)));
  }
}

BackendOptions backend_options(const Arguments& arguments, Transport* transport) {
  constexpr int kMostThreads = 4096;
  constexpr int kWeek = 7 * 24 * 3600;
  BackendOptions options{
      .threads = static_cast<int>(arguments.number("--threads", 1, kMostThreads).value_or(0)),
      .deterministic = arguments.has("--deterministic"),
      .tf32 = arguments.has("--tf32"),
      .transport = transport,
      .progress = show_run_progress};
  if (const auto seconds = arguments.number("--timeout", 1, kWeek))
    options.timeout_seconds = static_cast<double>(*seconds);
  return options;
}

RunOptions run_options(const Arguments& arguments, const PlannedProgram& planned,
                       const std::optional<Topology>& topology, Transport* transport, GivenInputs inputs) {
  RunOptions options{.isolate = arguments.has("--isolate"),
                     .self_send = arguments.has("--self-send"),
                     .transport = transport,
                     .inputs = std::move(inputs),
                     .other_host_bytes = arguments.has("--verify") ? verification_bytes(planned.plan) : 0};
  if (topology)
    options.hosts = hosts_of(sized_for(*topology, meshes_of(planned.plan)), meshes_of(planned.plan));
  return options;
}

Status run_program(const Arguments& arguments, Transport* transport) {
  constexpr int kMostRepeats = 1'000'000;
  const bool prints = transport == nullptr || transport->rank() == 0;
  const Format format = format_of(arguments);
  RunSummary summary{.isolated = arguments.has("--isolate"),
                     .repeats = arguments.number("--repeat", 1, kMostRepeats)};
  const std::string asked = arguments.text("--backend", "auto");
  std::unique_ptr<Backend> backend;
  const auto opened = [&]() -> Backend& {
    if (!backend) backend = open_backend(asked, backend_options(arguments, transport));
    return *backend;
  };
  const auto physical_devices = [&] { return static_cast<int>(opened().device_processes().size()); };
  Arguments own = arguments;
  own.given.erase("--partitioner");
  Script script = read_script(own);
  const std::optional<Topology> topology = topology_given(arguments);
  if (topology && topology->version > 1) plan_for(*topology, script);
  const PlannedProgram planned = transport != nullptr
                                     ? plan_together(own, std::move(script), *transport, physical_devices)
                                     : plan_script(std::move(script));
  const std::optional<PlannedProgram> predicted = arguments.text("--partitioner") == "xla"
                                                      ? std::optional(replan(planned, Partitioner::Xla))
                                                      : std::nullopt;
  const ir::Module& module = planned.module();
  const Plan& plan = planned.plan;
  const MatchedInputs inputs = match_inputs(module, named_paths(arguments, "--input"));
  const RunOptions options = run_options(arguments, planned, topology, transport, inputs.given);
  std::vector<OutputFile> files;
  std::vector<ArrayId> written;
  for (const auto& [output, file] : match_outputs(module, named_paths(arguments, "--output"))) {
    written.push_back(plan.outputs[output]);
    files.push_back({file.name, file.path});
  }

  check_nothing_is_lost(files, {planned.script.name, arguments.text("--topology")}, module, options.inputs);
  check_outputs(files);

  if (asked == "auto" && refusal_to_run(plan, opened()))
    backend = open_backend("cpu", backend_options(arguments, transport));
  if (const std::optional<Error> refusal = refusal_to_run(plan, opened()))
    throw located(*refusal, planned.script);
  summary.backend = backend->name();
  if (prints && asked == "auto" && summary.backend != "cpu") note("running on " + summary.backend);
  Execution execution(plan, *backend, options);
  if (prints) note_random_inputs(module, options.inputs);
  if (prints && !inputs.unused_tensors.empty())
    note("--input: no input takes " + some_of(inputs.unused_tensors));
  if (prints && module.outputs.empty() && module.probes().empty())
    note("the program has no `output`, so nothing is computed");
  summary.report = summary.repeats ? execution.run_repeatedly(*summary.repeats) : execution.run();

  std::vector<Error> failures;
  if (arguments.has("--verify")) {
    const Verification found = verify(plan, execution, options.inputs);
    if (prints && !found.inconclusive.empty()) {
      note(fmt::format(
          "rounding alone could move most of {} by its own size, so --verify says little; try a wider dtype",
          some_of(found.inconclusive)));
    }
    if (prints && !found.unbounded.empty()) {
      note(
          fmt::format("--verify found nothing wrong in {}, but cannot bound the error through {}; the run is "
                      "not verified",
                      some_of(found.unbounded), some_of(found.unbounded_by)));
    }
    for (const std::string& problem : found.problems) {
      failures.emplace_back(Status::CheckFailed, "--verify: " + problem,
                            files.empty() ? "" : "no output was written");
    }
    summary.verified = failures.empty() && found.unbounded.empty();
  }
  for (std::size_t i = 0; i < files.size(); ++i) files[i].array = execution.array(written[i]);
  if (failures.empty()) write_outputs(files, execution.writers());

  const ProbeReader read = probe_reader(plan, execution);
  summary.shows = shows_text(planned, read);
  summary.values = small_outputs(plan, execution);
  std::ranges::copy(evaluate_assertions(predicted ? *predicted : planned, read).failures,
                    std::back_inserter(failures));
  if (const int processes = planned.script.options.processes; processes > 1) {
    summary.processes = deal_devices(meshes_of(plan), processes);
  }
  if (prints) {
    print_run(planned, summary, format);
    if (format == Format::Tsv && !summary.shows.empty()) note(kNotShownNote);
    for (const Error& failure : failures) report(failure);
  }
  return failures.empty() ? Status::Success : Status::CheckFailed;
}

Status run(const Arguments& arguments) {
  return run_as_job(arguments, backend_options(arguments, nullptr).timeout_seconds,
                    [&](Transport* transport) { return run_program(arguments, transport); });
}

}  // namespace

Command run_command() {
  std::vector<Option> options = program_options();
  options.insert(
      options.end(),
      {{.name = "--input",
        .value = "NAME=PATH",
        .help = "Read an input from a .npy file, a checkpoint, or a folder/ of chunks; a bare .safetensors "
                "PATH serves all",
        .repeats = true},
       {.name = "--output",
        .value = "NAME=PATH",
        .help = "Write an output to a .npy or .safetensors file, or a folder/ of chunks; a bare .safetensors "
                "PATH takes all",
        .repeats = true},
       {.name = "--backend",
        .value = "BACKEND",
        .help = "Where to run; auto takes CUDA if a GPU is usable",
        .choices = {"auto", "cpu", "cuda"}},
       {.name = "--isolate",
        .help = "Give every mesh device its own memory and work, and count the bytes moved"},
       {.name = "--verify", .help = "Also evaluate the program unsharded, and compare every chunk"},
       {.name = "--repeat",
        .value = "N",
        .help = "Execute N times after a warm-up, and report the median time"},
       {.name = "--threads", .value = "N", .help = "CPU threads; by default one for each usable core"},
       {.name = "--topology",
        .value = "FILE",
        .help = "Route transfers so that an element crosses to each of these hosts once"},
       {.name = "--hardware", .value = "NAME", .help = "The same, for the hosts of these chips"},
       {.name = "--deterministic", .help = "On GPUs, reduce floats in the plan's order instead of NCCL's"},
       {.name = "--tf32", .help = "On GPUs, let f32 matrix products use TF32"},
       {.name = "--self-send", .help = "Use messages even within one GPU or process, to exercise that path"},
       {.name = "--mpi", .help = "Join other processes through MPI even if no launcher is detected"},
       {.name = "--no-mpi", .help = "Run alone, even as one of several tasks of srun or mpirun"},
       {.name = "--timeout",
        .value = "SECONDS",
        .help = "Give up on a stalled peer or collective after this long (300)"}});
  options.push_back(partitioner_option());
  options.back().help = "Whose plan the assertions and budgets speak of; what runs is always meshard's";
  options.push_back(format_option());
  return {.name = "run",
          .summary = "Execute a program sharded, and print each output's sharding and shards",
          .example =
              "meshard run examples/tile.shard\nmeshard run examples/tile.shard --isolate --verify --output "
              "r=r.npy",
          .options = std::move(options),
          .run = run};
}

}  // namespace meshard
