// Golden tests: what a program makes meshard print, against the file beside it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace meshard {

struct TestResult {
  enum class Outcome : std::uint8_t { Passed, Updated, Failed };

  std::string path;
  Outcome outcome = Outcome::Passed;
  std::string cause;                 // of a failure, in one line
  std::vector<std::string> details;  // printable lines: a diff, or what meshard said
  bool is_fault = false;  // it failed through the machine, as when its golden file cannot be written
  double seconds = 0;
};

// The .shard files at or below `path`, sorted; a .golden file stands for its program. Hidden files and
// folders are passed over.
std::vector<std::string> find_tests(const std::string& path);

// Whatever goes wrong is in the result. Thread-safe.
TestResult run_test(const std::string& path, bool update);

std::string junit_xml(std::span<const TestResult> results);

}  // namespace meshard
