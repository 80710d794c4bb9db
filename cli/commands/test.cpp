// meshard test: finds golden tests, runs them in parallel and reports on them in order.
#include <algorithm>
#include <array>
#include <atomic>
#include <iterator>

#include <fmt/core.h>

#include "cli/command.hpp"
#include "cli/driver/cluster.hpp"
#include "cli/driver/program.hpp"
#include "cli/golden/discovery.hpp"
#include "cli/golden/golden.hpp"
#include "cli/render/emitter.hpp"
#include "cli/system/output.hpp"
#include "cli/system/terminal.hpp"
#include "dsl/support/decode.hpp"
#include "dsl/support/sorting.hpp"
#include "dsl/support/wording.hpp"
#include "runtime/host.hpp"
#include "runtime/io/staging.hpp"
#include "runtime/parallel.hpp"

namespace meshard {
namespace {

using Outcome = TestResult::Outcome;

constexpr std::int64_t kMostJobs = 1024;
constexpr std::size_t kShownDetails = 200;

const char* outcome_name(Outcome outcome) {
  constexpr std::array kNames = {"passed", "updated", "failed"};
  return kNames[static_cast<std::size_t>(outcome)];
}

std::int64_t count_of(std::span<const TestResult> results, Outcome outcome) {
  return std::ranges::count(results, outcome, &TestResult::outcome);
}

std::vector<TestResult> run_tests(const std::vector<std::string>& paths, const TestOptions& options,
                                  std::int64_t jobs) {
  std::vector<TestResult> results(paths.size());
  std::atomic<std::int64_t> done = 0;
  parallel_for(static_cast<int>(jobs), std::ssize(paths), [&](std::int64_t i) {
    results[i] = run_test(paths[i], options);
    show_progress("testing", ++done, std::ssize(paths));
  });
  return results;
}

std::string failure_text(const TestResult& result) {
  const bool colour = use_colour();
  std::string text =
      fmt::format("{} {}: {}\n", tinted("FAILED", Tint::Red, colour), printable(result.path), result.cause);
  for (const std::string& line :
       std::span(result.details).first(std::min(result.details.size(), kShownDetails))) {
    const bool changed = line.starts_with('-') || line.starts_with('+');
    text += fmt::format("  {}\n",
                        tinted(line, line.starts_with('-') ? Tint::Red : Tint::Green, colour && changed));
  }
  if (result.details.size() > kShownDetails) {
    text += fmt::format("  ... and {}\n", counted(std::ssize(result.details) - kShownDetails, "more line"));
  }
  return text + "\n";
}

void print_text(std::span<const TestResult> results) {
  for (const TestResult& result : results) {
    if (result.outcome == Outcome::Failed) print(failure_text(result));
    if (result.outcome == Outcome::Updated) print(fmt::format("updated {}\n", printable(result.path)));
  }
  std::vector<std::string> counts;
  for (const Outcome outcome : {Outcome::Passed, Outcome::Updated, Outcome::Failed}) {
    const std::int64_t count = count_of(results, outcome);
    if (count > 0) counts.push_back(fmt::format("{} {}", count, outcome_name(outcome)));
  }
  print(fmt::format("{}: {}\n", counted(std::ssize(results), "test"), join(counts, ", ")));
}

void print_table(std::span<const TestResult> results) {
  Table table{.header = {"path", "outcome", "cause"}};
  for (const TestResult& result : results)
    table.rows.push_back({result.path, outcome_name(result.outcome), result.cause});
  print(table_text(table, Format::Tsv));
}

void emit_results(std::span<const TestResult> results, Format format) {
  Emitter out(format);
  out.begin_object().key("tests").begin_array();
  for (const TestResult& result : results) {
    out.begin_object(true)
        .key("path")
        .string(result.path)
        .key("outcome")
        .string(outcome_name(result.outcome));
    if (result.outcome == Outcome::Failed)
      out.key("cause").string(result.cause).key("details").string(join(result.details, "\n"));
    out.end();
  }
  out.end();
  for (const Outcome outcome : {Outcome::Passed, Outcome::Updated, Outcome::Failed}) {
    out.key(outcome_name(outcome)).integer(count_of(results, outcome));
  }
  out.end();
}

// Only an earlier report may be replaced, or a file of the right name that holds no other XML document.
bool may_hold_report(const std::string& path) {
  if (path.ends_with(".shard") || path.ends_with(".golden")) return false;
  if (kind_of(path) != PathKind::File) return true;
  constexpr std::int64_t kSniffedBytes = 4096;
  const std::string start = FileReader(path).text(0, kSniffedBytes);
  if (start.empty() || start.find("<testsuite") != std::string::npos) return true;
  return path.ends_with(".xml") && start.find("</") == std::string::npos;
}

TestOptions test_options(const Arguments& arguments) {
  TestOptions options{.update = arguments.has("--update")};
  if (options.update && std::ranges::count(arguments.all("PATH"), "-") > 0)
    bad_input("a program on standard input has no golden file to update", "save it in a file");
  for (const Option& option : memory_options()) {
    if (size_given(arguments, option.name))
      options.flags.emplace_back(option.name, arguments.text(option.name));
  }
  for (const char* flag : {"--partitioner", "--dump-after", "--hardware"}) {
    if (arguments.has(flag)) options.flags.emplace_back(flag, arguments.text(flag));
  }
  // A bad one is the command line's fault, and not each test's answer.
  topology_given(arguments);
  // Each test runs in its own folder.
  if (arguments.has("--topology"))
    options.flags.emplace_back("--topology", resolved_path(arguments.text("--topology")));
  return options;
}

void print_remarks(std::span<const TestResult> results) {
  for (const TestResult& result : results) {
    if (result.match == Match::Rounded)
      note(fmt::format("{} rounds floats otherwise than an earlier meshard recorded; --update records them",
                       result.path));
    if (result.match == Match::NoWorse) {
      note(
          fmt::format("{} has another plan than an earlier meshard recorded, with no more bytes or memory; "
                      "--update records it",
                      result.path));
    }
    if (result.skips_assertions) {
      warn(fmt::format("{} has assertions on elements, which none of its commands checks; add '# test: run'",
                       result.path));
    }
    for (const std::string& error : result.recorded_errors)
      warn(fmt::format("{} now expects an error as the right answer: {}", result.path,
                       error.substr(error.find(' ') + 1)));
  }
}

Status test(const Arguments& arguments) {
  const std::int64_t jobs = arguments.number("--jobs", 1, kMostJobs).value_or(usable_threads());
  // As when the report's name is forgotten in `--junit *.shard`.
  if (const std::string report = arguments.text("--junit", ""); !may_hold_report(report)) {
    bad_input(fmt::format("--junit would write its report over {}", in_quotes(report)),
              "name the report, as in --junit report.xml");
  }
  const TestOptions options = test_options(arguments);
  std::vector<std::string> paths;
  std::vector<TestResult> barren;
  for (const std::string& path : arguments.all("PATH")) {
    const std::vector<std::string> found = find_tests(path);
    if (found.empty())
      barren.push_back(
          {.path = path, .outcome = Outcome::Failed, .cause = "no .shard file or .mlir module is there"});
    paths.insert(paths.end(), found.begin(), found.end());
  }
  sort_distinct(paths);

  std::vector<TestResult> results = run_tests(paths, options, jobs);
  print_remarks(results);
  results.insert(results.end(), barren.begin(), barren.end());
  if (arguments.has("--junit")) replace_file(arguments.text("--junit"), junit_xml(results));
  const Format format = format_of(arguments);
  if (format == Format::Text) {
    print_text(results);
  } else if (format == Format::Tsv) {
    print_table(results);
  } else {
    emit_results(results, format);
  }
  if (std::ranges::any_of(results, &TestResult::is_fault)) return Status::RuntimeFailure;
  return count_of(results, Outcome::Failed) > 0 ? Status::CheckFailed : Status::Success;
}

}  // namespace

Command test_command() {
  std::vector<Option> options = {
      {.name = "PATH",
       .help = "A .shard file, a .mlir module, or a folder to search",
       .repeats = true,
       .required = true},
      {.name = "--update", .help = "Write the golden files that differ or are missing"},
      {.name = "--junit", .value = "FILE", .help = "Also write a JUnit XML report"},
      {.name = "--jobs", .value = "N", .help = "Tests to run at once; by default one for each core"}};
  std::ranges::move(memory_options(), std::back_inserter(options));
  options.insert(options.end(), {partitioner_option(), hardware_option(), topology_option(), dump_option(),
                                 format_option()});
  return {.name = "test",
          .summary = "Check programs' assertions, and their plans against golden files",
          .example = "meshard test examples",
          .options = std::move(options),
          .run = test};
}

}  // namespace meshard
