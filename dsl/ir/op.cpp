#include "dsl/ir/op.hpp"

#include <algorithm>
#include <numeric>

#include <fmt/core.h>

#include "dsl/support/error.hpp"
#include "dsl/support/wording.hpp"

namespace meshard::ir {

OpShardingRule Signature::empty_rule() const {
  OpShardingRule rule;
  for (const Type* type : operands) rule.tensors.emplace_back(type->shape.size());
  for (const Type* type : results) rule.tensors.emplace_back(type->shape.size());
  return rule;
}

void expect_counts(const Signature& types, std::size_t operands, std::size_t results) {
  if (types.operands.size() == operands && types.results.size() == results) return;
  bad_input(fmt::format("it has {} and {}, but takes {} and gives {}",
                        counted(std::ssize(types.operands), "operand"),
                        counted(std::ssize(types.results), "result"), operands, results));
}

void expect_type(const Type& found, const Type& expected, std::string_view what) {
  if (found != expected)
    bad_input(fmt::format("{} is {}, but must be {}", what, type_text(found), type_text(expected)));
}

void expect_dims(std::span<const int> dims, int rank, std::string_view what) {
  for (const int dim : dims) {
    if (dim < 0 || dim >= rank || std::ranges::count(dims, dim) > 1)
      bad_input(
          fmt::format("{} {} must be distinct dimensions of an array of rank {}", what, braced(dims), rank));
  }
}

std::string braced(std::span<const int> numbers) { return braced(Shape(numbers.begin(), numbers.end())); }

std::string braced(std::span<const std::int64_t> numbers) { return "{" + join(numbers, ",") + "}"; }

Dims all_dims(int rank) {
  Dims dims(rank);
  std::iota(dims.begin(), dims.end(), 0);
  return dims;
}

Dims dims_except(int rank, std::span<const int> dims) {
  Dims others = all_dims(rank);
  std::erase_if(others, [&](int d) { return has_dim(dims, d); });
  return others;
}

Shape drop_dims(const Shape& shape, std::span<const int> dims) {
  Shape kept;
  kept.reserve(shape.size());
  for (int d = 0; d < std::ssize(shape); ++d) {
    if (!has_dim(dims, d)) kept.push_back(shape[d]);
  }
  return kept;
}

bool has_dim(std::span<const int> dims, int dim) { return std::ranges::find(dims, dim) != dims.end(); }

}  // namespace meshard::ir
