// What `meshard reshard` found, in each format.
#pragma once

#include <optional>
#include <vector>

#include "cli/driver/cluster.hpp"
#include "cli/driver/reshard_trial.hpp"
#include "cli/system/output.hpp"
#include "dsl/explain/advice.hpp"
#include "dsl/reshard/transfer.hpp"

namespace meshard {

struct ReshardReport {
  Type type;
  Layout from, to;
  std::vector<Phase> phases;
  Traffic traffic;
  std::int64_t lower_bound = 0;  // bytes
  std::optional<Advice> advice;
  std::optional<Cluster> cluster;
  bool fits_in_memory = true;
  std::optional<std::vector<Move>> moves;
  std::optional<ReshardTrial> run;
};

void print_reshard(const ReshardReport& report, Format format, bool ascii);

}  // namespace meshard
