// A plan's transfers and live arrays, as reports and assertions count them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dsl/partition/plan.hpp"

namespace meshard {

// One phase of one transfer. Reports call it a step.
struct Communication {
  const Step& step;
  const Phase& phase;
  const Array& source;
  const Array& result;
  const std::string& reason;

  // Over all the times that it runs.
  [[nodiscard]] std::int64_t bytes() const;
};
std::vector<Communication> communications(const Plan& plan);

struct Total {
  std::string name;
  std::int64_t steps = 0;
  std::int64_t bytes = 0;
};
// Of the steps that move data, largest first. Several axes of one step count as a group: "x, y".
std::vector<Total> totals_by_collective(const Plan& plan);
std::vector<Total> totals_by_axes(const Plan& plan);

// The language's count() and bytes_moved(), for the plan of `module`. An empty name matches all, and an
// unknown one is refused.
std::int64_t count_transfers(const Plan& plan, std::string_view collective);
std::int64_t count_bytes(const ir::Module& module, const Plan& plan, std::string_view axis,
                         std::optional<ir::ValueId> value);

// The arrays that the peak counts, so not a result that has taken a donated input's place.
std::vector<ArrayId> live_at_peak(const Plan& plan);

// The program's own value that a value of the plan's module stands for.
ir::ValueId own_value(const Plan& plan, ir::ValueId value);

}  // namespace meshard
