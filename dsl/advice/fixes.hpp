// One-line changes to a program that make XLA move less. Each is tried on the prediction of XLA's plan.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "dsl/advice/edit_sites.hpp"

namespace meshard {

// The figures are against the program with the fixes before it.
struct Fix {
  EditSite site;
  std::optional<Sharding> sharding;  // none takes a constraint out
  std::int64_t bytes_saved = 0;
  std::int64_t memory_added = 0;  // to the peak of a device; may be negative
};

struct FixSearch {
  Plan before, after;      // XLA's, with none of the fixes and with all
  std::vector<Fix> fixes;  // the greatest saving first
  int tried = 0;           // edits
  int sites_left = 0;      // that move little, and were not tried within the bound on work
  bool is_explicit = false;
};

// No fix makes a device compute more. Nor does one raise the peak beyond the limit, or without one by more
// than a twentieth.
FixSearch find_fixes(ir::Module module, std::optional<std::int64_t> memory_limit);

}  // namespace meshard
