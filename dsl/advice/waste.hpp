// What XLA moves for each line of a program, beside what it would need to.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "dsl/advice/fixes.hpp"
#include "dsl/explain/module_tables.hpp"

namespace meshard {

// Bytes are summed over the devices.
struct LineWaste {
  std::string source;  // "model.py:42"
  std::int64_t xla_bytes = 0;
  std::int64_t plan_bytes = 0;
  std::int64_t fixed_bytes = 0;  // XLA's, with all the fixes
  std::string collective;        // XLA's dearest there: "all-gather over fsdp"
  std::string reason;            // for that one, or for the dearest that is predicted in its place

  // Against the better of the plan and the fixes. Negative where both move more.
  [[nodiscard]] std::int64_t waste() const;
};

// The greatest waste first. XLA's bytes are those of the dump, or without one those predicted.
std::vector<LineWaste> waste_by_line(const Plan& plan, const FixSearch& search, const ModuleTables* dump);

}  // namespace meshard
