// The syntax of Shardy's attributes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "dsl/ir/sharding_rule.hpp"
#include "dsl/sharding/mesh.hpp"
#include "dsl/sharding/notation/named_axes.hpp"

namespace meshard::stablehlo {

// <["x"=4, "y"=2], device_ids=[...]>, not yet checked.
Mesh read_sdy_mesh(std::string_view text);

// <@mesh, [{"x", ?}p1, {}], replicated={"y"}>
struct SdySharding {
  std::string mesh_name;
  std::string_view inline_mesh;  // for read_sdy_mesh, where there is no name
  NamedSharding named;
  std::uint64_t open_dims = 0;
  std::vector<int> priorities;  // empty where all are 0
};

// One sharding, a list of them, or #sdy.sharding_per_value.
std::vector<SdySharding> read_sdy_shardings(std::string_view text);

struct SdyShardingRule {
  OpShardingRule rule;
  std::size_t operands = 0;
};

// #sdy.op_sharding_rule<([i, j], [j])->([i]) {i=8, j=4} reduction={j}>
SdyShardingRule read_sdy_sharding_rule(std::string_view text);

}  // namespace meshard::stablehlo
