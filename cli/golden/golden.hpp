// Golden tests: what a program makes meshard print, against the file beside it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "cli/golden/migration.hpp"

namespace meshard {

struct TestResult {
  enum class Outcome : std::uint8_t { Passed, Updated, Failed };

  std::string path;
  Outcome outcome = Outcome::Passed;
  std::string cause;                 // of a failure, in one line
  std::vector<std::string> details;  // printable lines: a diff, or what meshard said
  bool is_fault = false;          // it failed through the machine, as when its golden file cannot be written
  Match match = Match::Same;      // with its golden file, if the first release wrote that
  bool skips_assertions = false;  // on elements, as its '# test:' lines only plan
  std::vector<std::string> recorded_errors;  // by --update: the first line of each
  double seconds = 0;
};

struct TestOptions {
  using Flag = std::pair<std::string, std::string>;

  bool update = false;
  // Such as {"--max-bytes", "2GiB"}: each goes to the commands that take it, unless a test gives it itself.
  std::vector<Flag> flags;
};

// Whatever goes wrong is in the result. The path "-" is a program on standard input, which has no golden
// file. Thread-safe.
TestResult run_test(const std::string& path, const TestOptions& options);

std::string junit_xml(std::span<const TestResult> results);

}  // namespace meshard
