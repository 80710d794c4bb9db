// meshard explain: makes sense of a log, a warning or a dump.

#include <utility>

#include <fmt/core.h>

#include "cli/driver/cluster.hpp"
#include "cli/driver/dumps.hpp"
#include "cli/driver/program.hpp"
#include "cli/render/dump_comparison.hpp"
#include "cli/render/explain_report.hpp"
#include "cli/system/diagnostic.hpp"
#include "dsl/sharding/notation/notation.hpp"
#include "dsl/support/decode.hpp"
#include "dsl/support/wording.hpp"

namespace meshard {
namespace {

// Each module is held to the budget. One whose collectives are not all there can fail, but cannot pass.
Status check_dump_budget(const Explanation& explanation, std::int64_t budget) {
  bool exceeded = false;
  std::vector<Error> unchecked;
  for (const ModuleTables& module : explanation.modules) {
    const std::string name = module.name.empty() ? "the module" : "module " + printable(module.name);
    if (module.bytes_moved > budget) {
      exceeded = true;
      report(Error(Status::CheckFailed,
                   fmt::format("{} moves {}, which is {} more than --max-bytes {}", name,
                               bytes_text(module.bytes_moved), bytes_text(module.bytes_moved - budget),
                               bytes_text(budget)),
                   ""));
    } else if (module.cut_short || module.awaits_partitioning) {
      unchecked.emplace_back(Status::BadInput,
                             fmt::format("--max-bytes cannot be checked: {} is {}", name,
                                         module.cut_short ? "cut short" : "not partitioned yet"),
                             "give the whole text of jit(f).lower(...).compile().as_text()");
    } else if (module.unreadable > 0 || module.has_uncounted_loop || explanation.left_out > 0) {
      warn(fmt::format("{} is within --max-bytes as far as it can be counted, but may move more", name));
    }
  }
  for (const Error& error : unchecked) report(error);
  if (exceeded) return Status::CheckFailed;
  return unchecked.empty() ? Status::Success : Status::BadInput;
}

Status run_explain(const Arguments& arguments) {
  const MeshPtr mesh = arguments.has("--mesh") ? read_mesh(arguments.text("--mesh")) : nullptr;
  std::vector<Type> shapes;
  for (const std::string& text : arguments.all("--shape")) shapes.push_back(read_type(text).type);
  const std::optional<std::int64_t> budget = size_given(arguments, "--max-bytes");
  const std::string path = arguments.text("FILE", "-");
  const std::string later = arguments.text("LATER");
  if (path == "-" && later == "-")
    bad_input("only one of two dumps can be standard input", "save the other in a file");
  const std::optional<Topology> topology = topology_given(arguments);
  if (topology && topology->version == 1)
    bad_input("explain needs a topology of version 2",
              "start from the file that 'meshard hardware h100' prints");
  const auto explain = [&](const std::string& file) {
    Explanation found = explain_path(file, mesh, shapes);
    if (!topology) return found;
    require_module(found, file, "time");
    for (ModuleTables& module : found.modules) time_collectives(module, *topology);
    return found;
  };
  Explanation explanation = explain(path);
  if (arguments.has("LATER")) {
    require_module(explanation, path, "compare");
    const Explanation before = std::exchange(explanation, explain(later));
    require_module(explanation, later, "compare");
    print_dump_comparison(before.modules, explanation.modules, format_of(arguments), arguments.has("--all"));
    if (!before.findings.empty() || !explanation.findings.empty() || !before.indivisible.empty() ||
        !explanation.indivisible.empty())
      note("warnings and errors are not compared; explain each file alone to see them");
  } else {
    if (budget) require_module(explanation, path, "hold to --max-bytes");
    print_explanation(explanation, format_of(arguments), arguments.has("--all"));
  }
  return budget ? check_dump_budget(explanation, *budget) : Status::Success;
}

}  // namespace

Command explain_command() {
  return {.name = "explain",
          .summary = "Make sense of XLA's warnings, or of an HLO or StableHLO dump",
          .example = "meshard explain examples/train.log --mesh data=4,model=2",
          .options = {{.name = "FILE",
                       .help = "A log, a dump or a folder of dumps; - or nothing reads standard input"},
                      {.name = "LATER", .help = "A second dump or folder, to compare with the first"},
                      {"--mesh", "MESH", "Your mesh, such as data=4,model=2, for its names"},
                      {.name = "--shape",
                       .value = "TYPE",
                       .help = "The whole array's type, for warnings that give none",
                       .repeats = true},
                      {"--max-bytes", "SIZE", "Fail if a module moves more, summed over devices"},
                      {"--hardware", "NAME", "Estimate each collective's time on these chips, such as h100"},
                      {"--topology", "FILE", "The same, on the cluster of this file (YAML, version 2)"},
                      {"--all", "", "List every row of a long table"},
                      format_option()},
          .run = run_explain};
}

}  // namespace meshard
