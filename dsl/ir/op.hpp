// What the rest of meshard asks of an op. Each is defined in one place, in dsl/ops, and nothing has a default
// for an op that it does not know.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "dsl/ir/sharding_rule.hpp"
#include "dsl/sharding/type.hpp"
#include "dsl/support/id.hpp"

namespace meshard::ir {

using ValueId = Id<struct ValueTag>;
using Values = std::vector<ValueId>;
using Dims = std::vector<int>;

class Builder;

// The types at one use of an op.
struct Signature {
  std::vector<const Type*> operands, results;

  [[nodiscard]] const Type& operand(std::size_t i = 0) const { return *operands[i]; }
  [[nodiscard]] const Type& result(std::size_t i = 0) const { return *results[i]; }
  // A rule with the right tensors and ranks, and no factor yet.
  [[nodiscard]] OpShardingRule empty_rule() const;
};

// How the partitioner runs an op. Each kind has a class in dsl/ops, which all ops of that kind derive from.
enum class OpKind : std::uint8_t {
  Constant,     // made wherever it is needed
  Elementwise,  // fuses with its neighbours
  View,         // only a way of reading its operands
  Reshape,
  Reduce,
  DotGeneral,
  Kernel,       // brings its own code for one device's shards
  Placement,    // the identity, with a say in where its value lies
  ControlFlow,  // has regions that run
  Composite,    // always expands into others, or is removed by a pass
};

// In which of Shardy's rounds of op priority the op starts to propagate.
enum class OpPriority : std::uint8_t {
  Elementwise,   // from the first, and operands get no more axes than the result has
  PassThrough,   // from the first: reshape, transpose
  ForwardFirst,  // from the first, but backward only from the third: dynamic slices
  Broadcast,     // backward from the third, and forward only in the last
  Other,         // from the third
};

// An op with its attributes, apart from its operands. Immutable, and owned by a Context.
class Op {
 public:
  explicit Op(OpKind kind) : kind_(kind) {}
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;
  virtual ~Op() = default;

  [[nodiscard]] OpKind kind() const { return kind_; }
  // StableHLO's, CHLO's or Shardy's, with the dialect: "stablehlo.transpose".
  [[nodiscard]] virtual std::string_view name() const = 0;
  // As HLO spells them: "dimensions={1,0}". Ops of equal name and attributes are the same op.
  [[nodiscard]] virtual std::string attributes() const { return {}; }
  // Calls bad_input unless the attributes suit the operands, and the results have the types that follow.
  // Everything below may rely on it.
  virtual void verify(const Signature& types) const = 0;

  // Shardy's. With none, nothing propagates through the op.
  [[nodiscard]] virtual std::optional<OpShardingRule> sharding_rule(const Signature& types) const = 0;
  [[nodiscard]] virtual OpPriority priority() const { return OpPriority::Other; }

  // After propagation: the results again, made of simpler ops, or nothing if the op runs as it is.
  [[nodiscard]] virtual std::optional<Values> expand(Builder& /*builder*/, const Values& /*operands*/,
                                                     const Signature& /*types*/) const {
    return std::nullopt;
  }
  // The op that does the same for each index of a new first dimension, which every operand and result gets.
  // Null for the kinds that never reach the partitioner or that the pass knows.
  [[nodiscard]] virtual const Op* batched(Builder& /*builder*/, const Signature& /*types*/) const {
    return nullptr;
  }
  // Such an op is never removed, nor merged with an equal one.
  [[nodiscard]] virtual bool has_side_effect() const { return false; }

 private:
  OpKind kind_;
};

// For `verify`. Each refuses with the numbers that disagree.
void expect_counts(const Signature& types, std::size_t operands, std::size_t results);
void expect_type(const Type& found, const Type& expected, std::string_view what = "the result");
// Each below `rank`, and none twice.
void expect_dims(std::span<const int> dims, int rank, std::string_view what);

// "{0,2}"
std::string braced(std::span<const int> numbers);
std::string braced(std::span<const std::int64_t> numbers);

// 0, 1, ... rank - 1.
Dims all_dims(int rank);
// Those of them that are not in `dims`.
Dims dims_except(int rank, std::span<const int> dims);
// `shape` without `dims`.
Shape drop_dims(const Shape& shape, std::span<const int> dims);
bool has_dim(std::span<const int> dims, int dim);

}  // namespace meshard::ir
