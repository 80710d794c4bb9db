// Ops that rearrange elements without looking at them.
#pragma once

#include "dsl/ir/builder.hpp"
#include "dsl/ir/view.hpp"

namespace meshard::ops {

// An op that is only a way of reading its operands. Whoever uses it fetches just what that reading takes.
class ViewOp : public ir::Op {
 public:
  ViewOp() : Op(ir::OpKind::View) {}

  // Of a result that has elements. The maps are disjoint and cover it; each one names its
  // operand. Segments may be empty.
  [[nodiscard]] virtual std::vector<IndexingMap> indexing_maps(const ir::Signature& types) const = 0;
};

// Operand dimension i becomes result dimension dims[i]; one of size 1 may stretch.
class Broadcast final : public ViewOp {
 public:
  explicit Broadcast(ir::Dims dims) : dims(std::move(dims)) {}

  const ir::Dims dims;

  [[nodiscard]] std::string_view name() const override { return "stablehlo.broadcast_in_dim"; }
  [[nodiscard]] std::string attributes() const override;
  void verify(const ir::Signature& types) const override;
  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override;
  [[nodiscard]] ir::OpPriority priority() const override { return ir::OpPriority::Broadcast; }
  [[nodiscard]] const Op* batched(ir::Builder& builder, const ir::Signature& types) const override;
  [[nodiscard]] std::vector<IndexingMap> indexing_maps(const ir::Signature& types) const override;
};

// Result dimension i is operand dimension order[i].
class Transpose final : public ViewOp {
 public:
  explicit Transpose(ir::Dims order) : order(std::move(order)) {}

  const ir::Dims order;

  [[nodiscard]] std::string_view name() const override { return "stablehlo.transpose"; }
  [[nodiscard]] std::string attributes() const override;
  void verify(const ir::Signature& types) const override;
  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override;
  [[nodiscard]] ir::OpPriority priority() const override { return ir::OpPriority::PassThrough; }
  [[nodiscard]] const Op* batched(ir::Builder& builder, const ir::Signature& types) const override;
  [[nodiscard]] std::vector<IndexingMap> indexing_maps(const ir::Signature& types) const override;
};

class Reshape final : public ir::Op {
 public:
  Reshape() : Op(ir::OpKind::Reshape) {}

  [[nodiscard]] std::string_view name() const override { return "stablehlo.reshape"; }
  void verify(const ir::Signature& types) const override;
  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override;
  [[nodiscard]] ir::OpPriority priority() const override { return ir::OpPriority::PassThrough; }
  [[nodiscard]] const Op* batched(ir::Builder& /*builder*/, const ir::Signature& /*types*/) const override {
    return this;
  }
};

class Slice final : public ViewOp {
 public:
  explicit Slice(Box box) : box(std::move(box)) {}

  const Box box;

  [[nodiscard]] std::string_view name() const override { return "stablehlo.slice"; }
  [[nodiscard]] std::string attributes() const override;
  void verify(const ir::Signature& types) const override;
  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override;
  [[nodiscard]] const Op* batched(ir::Builder& builder, const ir::Signature& types) const override;
  [[nodiscard]] std::vector<IndexingMap> indexing_maps(const ir::Signature& types) const override;
};

class Reverse final : public ViewOp {
 public:
  explicit Reverse(ir::Dims dims) : dims(std::move(dims)) {}

  const ir::Dims dims;

  [[nodiscard]] std::string_view name() const override { return "stablehlo.reverse"; }
  [[nodiscard]] std::string attributes() const override;
  void verify(const ir::Signature& types) const override;
  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override;
  [[nodiscard]] const Op* batched(ir::Builder& builder, const ir::Signature& types) const override;
  [[nodiscard]] std::vector<IndexingMap> indexing_maps(const ir::Signature& types) const override;
};

// Operands: the array, and a value of its dtype that has rank 0, or else the array's first dimensions, which
// are then not padded. Negative widths and interior padding expand into other ops.
class Pad final : public ViewOp {
 public:
  Pad(Shape low, Shape high, Shape interior = {});

  const Shape low, high, interior;

  [[nodiscard]] std::string_view name() const override { return "stablehlo.pad"; }
  [[nodiscard]] std::string attributes() const override;
  void verify(const ir::Signature& types) const override;
  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override;
  [[nodiscard]] std::optional<ir::Values> expand(ir::Builder& builder, const ir::Values& operands,
                                                 const ir::Signature& types) const override;
  [[nodiscard]] const Op* batched(ir::Builder& builder, const ir::Signature& types) const override;
  [[nodiscard]] std::vector<IndexingMap> indexing_maps(const ir::Signature& types) const override;
};

class Concatenate final : public ViewOp {
 public:
  explicit Concatenate(int dim) : dim(dim) {}

  const int dim;

  [[nodiscard]] std::string_view name() const override { return "stablehlo.concatenate"; }
  [[nodiscard]] std::string attributes() const override;
  void verify(const ir::Signature& types) const override;
  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override;
  [[nodiscard]] const Op* batched(ir::Builder& builder, const ir::Signature& types) const override;
  [[nodiscard]] std::vector<IndexingMap> indexing_maps(const ir::Signature& types) const override;
};

// jnp.roll, with 0 < shift < the size of the dimension.
class Roll final : public ViewOp {
 public:
  Roll(int dim, std::int64_t shift) : dim(dim), shift(shift) {}

  const int dim;
  const std::int64_t shift;

  [[nodiscard]] std::string_view name() const override { return "jnp.roll"; }
  [[nodiscard]] std::string attributes() const override;
  void verify(const ir::Signature& types) const override;
  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override;
  [[nodiscard]] const Op* batched(ir::Builder& builder, const ir::Signature& types) const override;
  [[nodiscard]] std::vector<IndexingMap> indexing_maps(const ir::Signature& types) const override;
};

// jnp.tile, with one count for each dimension.
class Tile final : public ViewOp {
 public:
  explicit Tile(Shape repeats) : repeats(std::move(repeats)) {}

  const Shape repeats;

  [[nodiscard]] std::string_view name() const override { return "jnp.tile"; }
  [[nodiscard]] std::string attributes() const override;
  void verify(const ir::Signature& types) const override;
  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override;
  [[nodiscard]] const Op* batched(ir::Builder& builder, const ir::Signature& types) const override;
  [[nodiscard]] std::vector<IndexingMap> indexing_maps(const ir::Signature& types) const override;
};

// Whether the op is a view: a ViewOp, or a reshape that only adds or drops dimensions of size 1.
bool is_view(const ir::Op& op, const Type& operand, const Type& result);
// Of such an op, with no empty segment or map.
std::vector<IndexingMap> view_maps(const ir::Op& op, const ir::Signature& types);

// The same dimensions, once there is a new first one.
ir::Dims shifted(ir::Dims dims);
ir::Dims joined(ir::Dims first, const ir::Dims& second);
// The order that undoes a permutation.
ir::Dims inverse_order(const ir::Dims& order);
// The positions of the keys, from that of the smallest on.
ir::Dims ascending_order(const std::vector<int>& keys);

// Each adds nothing where the result would be the operand.
ir::ValueId broadcast(ir::Builder& builder, ir::ValueId x, const Shape& shape, ir::Dims dims);
ir::ValueId transpose(ir::Builder& builder, ir::ValueId x, ir::Dims order);
ir::ValueId reshape(ir::Builder& builder, ir::ValueId x, const Shape& shape);
ir::ValueId slice(ir::Builder& builder, ir::ValueId x, Box box);
ir::ValueId reverse(ir::Builder& builder, ir::ValueId x, ir::Dims dims);
ir::ValueId pad(ir::Builder& builder, ir::ValueId x, ir::ValueId value, Shape low, Shape high);
ir::ValueId concatenate(ir::Builder& builder, const ir::Values& parts, int dim);

}  // namespace meshard::ops
