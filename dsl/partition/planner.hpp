// From a module to a plan: the passes in their order, and then the partitioner.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "dsl/partition/cost_model.hpp"
#include "dsl/partition/plan.hpp"

namespace meshard {

struct PlanOptions {
  Partitioner partitioner = Partitioner::Meshard;  // XLA's heeds neither the cost nor the limit
  CostModel cost;
  // Bytes per device. A gathered copy is kept for a later use only while the plan stays within them, and is
  // otherwise gathered again. With no limit, a module keeps its copies unless they are most of a large peak,
  // and a program in the language keeps each up to a `barrier`.
  std::optional<std::int64_t> memory_limit;
  // If it is set, three plans are made, and the quickest that fits the limit is taken: the one that `cost`
  // leads to, the one in the propagated shardings, and the one with the fewest bytes. A cost model sees
  // neither overlap nor memory.
  std::function<double(const Plan& plan)> seconds;
  // Called with the module after each pass.
  std::function<void(std::string_view pass, const ir::Module& module)> after_pass;
};

// In the order in which they run. The first stands for the front end.
std::span<const std::string_view> pass_names();

Plan make_plan(ir::Module module, const PlanOptions& options = {});

}  // namespace meshard
