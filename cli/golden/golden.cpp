#include "cli/golden/golden.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <utility>

#include <fmt/core.h>

#include "cli/command_line.hpp"
#include "cli/golden/diff.hpp"
#include "cli/golden/discovery.hpp"
#include "cli/golden/migration.hpp"
#include "cli/render/shows.hpp"
#include "cli/system/child.hpp"
#include "dsl/frontend/stablehlo/import.hpp"
#include "dsl/support/decode.hpp"
#include "dsl/support/text.hpp"
#include "dsl/support/text_file.hpp"
#include "dsl/support/typeset.hpp"
#include "dsl/support/wording.hpp"
#include "runtime/io/staging.hpp"

namespace meshard {
namespace {

namespace fs = std::filesystem;

// The last line of a golden file. Those of the first release lack it.
constexpr std::string_view kFormatMark = "[golden format 2]";

// A program, and how it is tested.
struct Subject {
  fs::path file;
  bool is_module = false;
  const TestOptions& options;
};

// One "# test:" line, or the lack of any.
struct Invocation {
  std::string written;
  std::vector<std::string> words;
  bool chosen = false;     // the line names the command, so it may be there to record an error
  bool must_fail = false;  // the line starts with "!"
};

// As a shell splits them, with quotes but without expansion.
std::vector<std::string> split_words(std::string_view line) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (std::size_t i = 0; i < line.size(); ++i) {
    const char c = line[i];
    if (quote == 0 && (c == ' ' || c == '\t')) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (c == '\\' && quote != '\'' && i + 1 < line.size()) {
      words.back() += line[++i];
    } else if (c == quote || (quote == 0 && (c == '\'' || c == '"'))) {
      quote = c == quote ? '\0' : c;
    } else {
      words.back() += c;
    }
  }
  if (quote != 0) bad_input(fmt::format("the line '# test: {}' lacks a closing {}", line, quote));
  return words;
}

Invocation read_invocation(std::string_view line) {
  Invocation invocation{.written = std::string(line), .must_fail = line.starts_with('!')};
  invocation.words = split_words(line.substr(invocation.must_fail ? 1 : 0));
  invocation.chosen = !invocation.words.empty() && !invocation.words.front().starts_with('-');
  if (!invocation.chosen) invocation.words.insert(invocation.words.begin(), "plan");
  return invocation;
}

std::vector<Invocation> invocations_of(std::string_view text, std::string_view comment) {
  constexpr std::string_view kMarker = "test:";
  std::vector<Invocation> invocations;
  for (std::string_view line : lines_of(text)) {
    line = trimmed(line);
    if (line.empty()) continue;
    if (!line.starts_with(comment)) break;
    line = trimmed(line.substr(comment.size()));
    if (line.starts_with(kMarker))
      invocations.push_back(read_invocation(trimmed(line.substr(kMarker.size()))));
  }
  if (invocations.empty()) invocations.push_back(read_invocation(""));
  return invocations;
}

// What the line gives a flag that takes a value, or else what the command line does.
std::string value_given(const Invocation& invocation, const TestOptions& options, const std::string& flag) {
  const std::vector<std::string>& words = invocation.words;
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (words[i] == flag && i + 1 < words.size()) return words[i + 1];
    if (words[i].starts_with(flag + "=")) return words[i].substr(flag.size() + 1);
  }
  const auto given = std::ranges::find(options.flags, flag, &TestOptions::Flag::first);
  return given == options.flags.end() ? "" : given->second;
}

// Adds the file where the command takes a program, and a device count that is the same on every machine.
std::vector<std::string> full_arguments(const Invocation& invocation, const Subject& subject) {
  std::vector<std::string> words = invocation.words;
  const auto command = std::ranges::find(commands(), words.front(), &Command::name);
  if (command == commands().end() || command->name == "test") {
    bad_input(fmt::format("a '# test:' line cannot run '{}'", words.front()),
              "name a command such as plan or hlo");
  }
  const auto takes = [&](std::string_view name) {
    return std::ranges::count(command->options, name, &Option::name) > 0;
  };
  const auto gives = [&](std::string_view flag) {
    return std::ranges::any_of(words, [&](const std::string& word) { return word.starts_with(flag); });
  };
  const bool names_cluster = gives("--hardware") || gives("--topology");
  const std::string pass =
      takes("--dump-after") ? value_given(invocation, subject.options, "--dump-after") : "";
  for (const auto& [flag, value] : subject.options.flags) {
    const bool changes_dump =
        flag == "--dump-after" || flag == "--partitioner" || (flag == "--memory" && pass == "partition");
    if (!pass.empty() && !changes_dump) continue;
    if (names_cluster && (flag == "--hardware" || flag == "--topology")) continue;
    // The budgets are for plans, and a log has none.
    if (takes(flag) && !gives(flag) && command->name != "explain")
      words.insert(words.begin() + 1, fmt::format("{}={}", flag, value));
  }
  if (takes("--device-count") && !gives("--device-count") && !(subject.is_module && takes("PROGRAM")))
    words.insert(words.begin() + 1, "--device-count=1");
  const bool chooses_page =
      gives("--all") || gives("--brief") || gives("--format") || gives("--dump-after") || gives("--against");
  if (subject.is_module && !invocation.chosen && !chooses_page) words.insert(words.begin() + 1, "--brief");
  if (takes("PROGRAM") && !gives("-e") && std::ranges::count(words, "-") == 0) {
    const std::string name = subject.file.filename();
    words.insert(words.begin() + 1, name.starts_with('-') ? "./" + name : name);
  }
  return words;
}

[[noreturn]] void fail(const std::string& cause, const std::string& details) {
  throw Error(Status::CheckFailed, cause, details);
}

// What one command printed.
struct Transcript {
  std::string heading;  // where the file has several commands
  std::string text;
  bool structured = false;  // JSON or YAML
  bool needs_run = false;   // for its assertions
  bool needs_plan = false;  // for its assertions or the budgets, since only the IR was printed
  bool ran = false;         // the program was executed, by this command or for it
  std::string error;        // the first line of one that is recorded
};

// The same program for another command, without the flags that choose what is printed.
Invocation check_with(const Command& checker, const Invocation& invocation) {
  const Command& command = *std::ranges::find(commands(), invocation.words.front(), &Command::name);
  const Arguments arguments = parse_arguments(command, std::span(invocation.words).subspan(1));
  Invocation check{.words = {checker.name}};
  for (const Option& option : checker.options) {
    if (option.name == "--format" || option.name == "--dump-after" || option.name == "--against") continue;
    if (option.is_flag() && option.value.empty()) continue;
    for (const std::string& value : arguments.all(option.name)) {
      if (option.is_flag()) check.words.push_back(option.name);
      check.words.push_back(value);
    }
  }
  return check;
}

Ending ending_of(const Invocation& invocation, const Subject& subject) {
  return run_meshard(full_arguments(invocation, subject), folder_of(subject.file), subject.file);
}

std::string first_error(std::string_view messages) {
  for (const std::string_view line : lines_of(messages)) {
    if (line.starts_with("error: ")) return std::string(line);
  }
  return "";
}

// What to record. --update must never bless a failed assertion or a crash, so those need asking for.
Transcript transcript_of(const Invocation& invocation, const Subject& subject) {
  const Ending ending = ending_of(invocation, subject);
  const std::string format = value_given(invocation, subject.options, "--format");
  const bool structured = format == "json" || format == "yaml";
  const std::string command = "meshard " + invocation.words.front();
  if (ending.signal != 0)
    fail(fmt::format("{} was killed: {}", command, strsignal(ending.signal)), ending.errors);
  if (ending.status == 0) {
    if (invocation.must_fail) fail(command + " succeeded, but '!' says that it must fail", "");
    const bool dumps = (invocation.words.front() == "plan" || invocation.words.front() == "hlo") &&
                       !value_given(invocation, subject.options, "--dump-after").empty();
    const bool has_budget = std::ranges::any_of(subject.options.flags, [](const TestOptions::Flag& flag) {
      return flag.first.starts_with("--max-");
    });
    return {
        .text = ending.output,
        .structured = structured,
        .needs_run = ending.errors.find(kNeedsRunNote) != std::string::npos,
        .needs_plan = dumps && (has_budget || ending.errors.find(kDumpSkipsAssertions) != std::string::npos)};
  }
  const bool expected = invocation.must_fail
                            ? ending.status <= static_cast<int>(Status::RuntimeFailure)
                            : invocation.chosen && ending.status == static_cast<int>(Status::BadInput);
  if (!expected) fail(fmt::format("{} ended with status {}", command, ending.status), ending.errors);
  if (ending.status == static_cast<int>(Status::BadInput) && !subject.options.flags.empty() &&
      ending_of(invocation, {subject.file, subject.is_module, TestOptions()}).status != ending.status)
    fail(command + " refuses this test only with the flags given to 'meshard test'", ending.errors);
  return {.text = fmt::format("{}{}[exit status {}]\n", ending.output, ending.errors, ending.status),
          .structured = structured,
          .error = ending.status == static_cast<int>(Status::CheckFailed) ? "" : first_error(ending.errors)};
}

std::vector<Transcript> transcripts_of(const fs::path& file, const TestOptions& options) {
  const std::string text = straighten_outside_strings(read_text(file));
  const Subject subject{file, is_stablehlo(text), options};
  const std::vector<Invocation> invocations = invocations_of(text, subject.is_module ? "//" : "#");
  const bool expects_failure = std::ranges::any_of(invocations, &Invocation::must_fail);
  TestOptions without_dump = options;
  std::erase_if(without_dump.flags,
                [](const TestOptions::Flag& flag) { return flag.first == "--dump-after"; });
  const Subject checked{file, subject.is_module, without_dump};
  std::vector<Transcript> transcripts;
  for (const Invocation& invocation : invocations) {
    transcripts.push_back(transcript_of(invocation, subject));
    transcripts.back().ran = invocation.words.front() == "run";
    if (invocations.size() > 1)
      transcripts.back().heading =
          fmt::format("{}# test: {}\n", transcripts.size() == 1 ? "" : "\n", invocation.written);
    if (transcripts.back().needs_plan && !(invocation.chosen && expects_failure))
      transcripts.back().needs_run = transcript_of(check_with(plan_command(), invocation), checked).needs_run;
    if (invocation.chosen || !transcripts.back().needs_run) continue;
    transcripts.back().ran = true;
    transcript_of(check_with(run_command(), invocation), checked);
  }
  return transcripts;
}

// Editors and commit hooks add and remove spaces at the ends of lines. A tab there is an empty cell of a
// table.
std::string without_trailing_spaces(std::string_view text) {
  std::string kept;
  for (const std::string_view line : lines_of(text))
    kept.append(line.substr(0, line.find_last_not_of(' ') + 1)).append("\n");
  return kept;
}

// The furthest that any command's output is from its part of a golden file without the mark.
Match match_sections(std::string_view recorded, std::span<const Transcript> transcripts) {
  const auto heading = [&](std::size_t i) { return without_trailing_spaces(transcripts[i].heading); };
  Match furthest = Match::Same;
  for (std::size_t i = 0; i < transcripts.size(); ++i) {
    if (!recorded.starts_with(heading(i))) return Match::Different;
    recorded.remove_prefix(heading(i).size());
    const std::string_view section =
        i + 1 < transcripts.size() ? recorded.substr(0, recorded.find(heading(i + 1))) : recorded;
    recorded.remove_prefix(section.size());
    furthest = std::max(furthest, match_released(section, without_trailing_spaces(transcripts[i].text),
                                                 transcripts[i].structured));
  }
  return furthest;
}

void compare_with_golden(TestResult& result, const TestOptions& options) {
  const std::vector<Transcript> transcripts = transcripts_of(result.path, options);
  result.skips_assertions = std::ranges::any_of(transcripts, &Transcript::needs_run) &&
                            std::ranges::none_of(transcripts, &Transcript::ran);
  std::string actual;
  for (const Transcript& transcript : transcripts) actual += transcript.heading + transcript.text;
  const std::string marked = fmt::format("{}{}\n", actual, kFormatMark);
  const std::string golden = golden_path(result.path);
  const bool exists = fs::exists(golden);
  const std::string recorded = exists ? without_trailing_spaces(read_text(golden)) : "";
  const bool is_marked = trimmed(recorded).ends_with(kFormatMark);
  const std::vector<std::string> diff =
      diff_lines(recorded, without_trailing_spaces(is_marked ? marked : actual));
  if (exists && diff.empty()) return;
  // The first release planned no module, so a module's file is compared exactly.
  const bool is_released = exists && !is_marked && result.path.ends_with(".shard");
  const Match match = is_released ? match_sections(recorded, transcripts) : Match::Different;
  if (match == Match::Same) return;
  if (options.update) {
    static std::mutex staging;  // which is for one thread at a time
    const std::scoped_lock lock(staging);
    replace_file(golden, marked);
    result.outcome = TestResult::Outcome::Updated;
    for (const Transcript& transcript : transcripts) {
      if (!transcript.error.empty()) result.recorded_errors.push_back(transcript.error);
    }
  } else if (match != Match::Different) {
    result.match = match;
  } else if (exists) {
    fail("the output differs from " + golden, join(diff, "\n"));
  } else {
    fail(golden + " is missing", "'meshard test --update' writes it");
  }
}

// Only its assertions and the budgets can be checked.
void check_piped_program(const TestOptions& options) {
  std::vector<std::string> words = {"plan", "-"};
  for (const auto& [flag, value] : options.flags) {
    if (flag != "--dump-after") words.push_back(fmt::format("{}={}", flag, value));
  }
  const Ending ending = run_meshard(words, ".", "/dev/stdin");
  if (ending.signal != 0)
    fail(fmt::format("meshard plan was killed: {}", strsignal(ending.signal)), ending.errors);
  if (ending.status != 0)
    fail(fmt::format("meshard plan ended with status {}", ending.status), ending.errors);
  if (ending.errors.find(kNeedsRunNote) != std::string::npos)
    fail("assertions on elements need the program in a file", "or give it to 'meshard run -'");
}

}  // namespace

TestResult run_test(const std::string& path, const TestOptions& options) {
  const auto start = std::chrono::steady_clock::now();
  TestResult result{.path = path};
  try {
    path == "-" ? check_piped_program(options) : compare_with_golden(result, options);
  } catch (const std::exception& problem) {
    result.outcome = TestResult::Outcome::Failed;
    result.cause = printable(problem.what());
    if (const auto* error = dynamic_cast<const Error*>(&problem)) {
      result.is_fault = error->status == Status::RuntimeFailure;
      for (const std::string_view line : lines_of(error->hint)) result.details.push_back(printable(line));
    }
  }
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

std::string junit_xml(std::span<const TestResult> results) {
  std::string cases;
  double seconds = 0;
  for (const TestResult& result : results) {
    seconds += result.seconds;
    cases += fmt::format(R"(    <testcase classname="meshard" name="{0}" file="{0}" time="{1:.3f}")",
                         xml_text(result.path), result.seconds);
    if (result.outcome != TestResult::Outcome::Failed) {
      cases += "/>\n";
      continue;
    }
    cases += fmt::format(">\n      <failure message=\"{}\">", xml_text(result.cause));
    for (const std::string& line : result.details) cases += xml_text(line) + "\n";
    cases += "</failure>\n    </testcase>\n";
  }
  return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="meshard" tests="{}" failures="{}" errors="0" time="{:.3f}">
{}  </testsuite>
</testsuites>
)",
                     results.size(),
                     std::ranges::count(results, TestResult::Outcome::Failed, &TestResult::outcome), seconds,
                     cases);
}

}  // namespace meshard
