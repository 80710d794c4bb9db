#include "cli/golden/discovery.hpp"

#include <algorithm>
#include <filesystem>
#include <system_error>

#include <fmt/core.h>

#include "cli/system/output.hpp"
#include "dsl/support/quoting.hpp"
#include "dsl/support/wording.hpp"
#include "runtime/io/file.hpp"

namespace meshard {
namespace {

namespace fs = std::filesystem;

bool is_module_path(const fs::path& file) {
  return file.extension() == ".mlir" || file.extension() == ".stablehlo";
}

bool has_sibling(fs::path file, const char* extension) {
  return kind_of(file.replace_extension(extension)) == PathKind::File;
}

void consider(const fs::path& file, std::vector<std::string>& found) {
  if (file.extension() != ".shard" && !is_module_path(file)) return;
  if (is_module_path(file) && has_sibling(file, ".shard")) {
    note(in_quotes(file.native()) +
         " is passed over, as its golden file is that of the .shard file of its name");
  } else if (kind_of(file) == PathKind::File) {
    found.push_back(file.lexically_normal());
  } else if (std::error_code ignored; fs::is_symlink(file, ignored)) {
    warn(in_quotes(file.native()) + " is a link to no file, and is passed over");
  }
}

void search_folder(const std::string& folder, std::vector<std::string>& found) {
  for (const std::string& name : names_in(folder)) {
    if (name.starts_with('.')) continue;
    const std::string path = path_in(folder, name);
    if (std::error_code ignored; fs::is_directory(fs::symlink_status(path, ignored))) {
      search_folder(path, found);
    } else {
      consider(path, found);
    }
  }
}

void drop_data_modules(std::vector<std::string>& found) {
  if (std::ranges::all_of(found, is_module_path)) return;
  const auto is_test = [](const std::string& file) {
    return !is_module_path(file) || has_sibling(file, ".golden");
  };
  const auto others = std::ranges::stable_partition(found, is_test);
  if (others.empty()) return;
  note(fmt::format(
      "passed over for lack of a golden file: {}; 'meshard test --update FILE' makes a module a test",
      some_of(others)));
  found.erase(others.begin(), others.end());
}

fs::path program_of(fs::path golden) {
  for (const char* extension : {".shard", ".mlir", ".stablehlo"}) {
    if (has_sibling(golden, extension)) return golden.replace_extension(extension);
  }
  return golden;
}

}  // namespace

std::vector<std::string> find_tests(const std::string& path) {
  if (path == "-") return {path};
  std::error_code problem;
  const fs::file_status status = fs::status(path, problem);
  if (!fs::exists(status)) bad_input(fmt::format("cannot read '{}': {}", path, problem.message()));
  std::vector<std::string> found;
  if (fs::is_directory(status)) {
    search_folder(path, found);
  } else {
    consider(path.ends_with(".golden") ? program_of(path) : fs::path(path), found);
  }
  std::ranges::sort(found);
  drop_data_modules(found);
  return found;
}

std::string golden_path(const std::string& test) { return fs::path(test).replace_extension(".golden"); }

}  // namespace meshard
