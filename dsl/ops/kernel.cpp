#include "dsl/ops/kernel.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "dsl/ir/builder.hpp"
#include "dsl/ops/kernel_attributes.hpp"
#include "dsl/ops/local_tensor.hpp"

namespace meshard::ops {
namespace {

// The types of one use of an op, without their first dimension.
class Unbatched {
 public:
  explicit Unbatched(const ir::Signature& batched) {
    storage_.reserve(batched.operands.size() + batched.results.size());
    for (const Type* type : batched.operands) types.operands.push_back(keep(*type));
    for (const Type* type : batched.results) types.results.push_back(keep(*type));
  }
  Unbatched(const Unbatched&) = delete;
  Unbatched& operator=(const Unbatched&) = delete;

  ir::Signature types;

 private:
  const Type* keep(const Type& type) {
    storage_.push_back({type.dtype, Shape(type.shape.begin() + 1, type.shape.end())});
    return &storage_.back();
  }

  std::vector<Type> storage_;
};

// The new factor is the first.
OpShardingRule with_batch_factor(OpShardingRule rule, std::int64_t size) {
  rule.sizes.insert(rule.sizes.begin(), size);
  rule.kinds.insert(rule.kinds.begin(), FactorKind::PassThrough);
  rule.blocked.insert(rule.blocked.begin(), false);
  for (FactorMap& tensor : rule.tensors) {
    for (std::vector<int>& factors : tensor) {
      for (int& factor : factors) ++factor;
    }
    tensor.insert(tensor.begin(), {0});
  }
  return rule;
}

std::vector<LocalTensor> rows_at(std::span<const LocalTensor> tensors, std::int64_t index) {
  std::vector<LocalTensor> rows;
  for (const LocalTensor& tensor : tensors) {
    LocalTensor row{tensor.dtype, Box(tensor.box.begin() + 1, tensor.box.end())};
    if (tensor.data != nullptr)
      row.data = tensor.data + (index - tensor.box[0].start) * volume(row.box) * byte_width(row.dtype);
    rows.push_back(std::move(row));
  }
  return rows;
}

class Batched final : public KernelOp {
 public:
  explicit Batched(const KernelOp& inner) : inner_(inner) {}

  [[nodiscard]] KernelAttributes kernel_attributes() const override { return {BatchedAttributes{&inner_}}; }
  [[nodiscard]] std::string_view name() const override { return inner_.name(); }
  [[nodiscard]] std::string attributes() const override { return "batched={" + inner_.attributes() + "}"; }

  void verify(const ir::Signature& types) const override {
    for (const auto* list : {&types.results, &types.operands}) {
      for (const Type* type : *list) {
        if (type->rank() == 0 || type->shape[0] != batch_size(types))
          bad_input("the operands and results of a batched op must agree in their first dimension");
      }
    }
    inner_.verify(Unbatched(types).types);
  }

  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override {
    std::optional<OpShardingRule> rule = inner_.sharding_rule(Unbatched(types).types);
    if (!rule) return std::nullopt;
    return with_batch_factor(std::move(*rule), batch_size(types));
  }
  [[nodiscard]] OpShardingRule partition_rule(const ir::Signature& types) const override {
    return with_batch_factor(inner_.partition_rule(Unbatched(types).types), batch_size(types));
  }
  [[nodiscard]] std::optional<Range> window(const ir::Signature& types, int operand, int dim,
                                            const Range& tile) const override {
    if (dim == 0) return std::nullopt;
    return inner_.window(Unbatched(types).types, operand, dim - 1, tile);
  }
  [[nodiscard]] double flops(const ir::Signature& types, const Shape& work) const override {
    return static_cast<double>(work[0]) *
           inner_.flops(Unbatched(types).types, Shape(work.begin() + 1, work.end()));
  }

  [[nodiscard]] ir::OpPriority priority() const override { return inner_.priority(); }
  [[nodiscard]] bool has_side_effect() const override { return inner_.has_side_effect(); }
  [[nodiscard]] Mode reduce_kind() const override { return inner_.reduce_kind(); }
  [[nodiscard]] bool is_matmul() const override { return inner_.is_matmul(); }
  [[nodiscard]] bool updates_in_place() const override { return inner_.updates_in_place(); }
  [[nodiscard]] std::string why_it_cannot_run() const override { return inner_.why_it_cannot_run(); }

  void run(const KernelCall& call) const override {
    const Unbatched row(call.types);
    for (std::int64_t index = call.work[0].start; index < call.work[0].stop; ++index) {
      inner_.run({row.types, call.work.subspan(1), rows_at(call.operands, index),
                  rows_at(call.results, index), call.arithmetic});
    }
  }

 private:
  static std::int64_t batch_size(const ir::Signature& types) {
    if (!types.results.empty()) return types.result().shape[0];
    return types.operands.empty() ? 1 : types.operand().shape[0];
  }

  const KernelOp& inner_;
};

}  // namespace

double product_of(std::span<const std::int64_t> sizes) {
  double product = 1;
  for (const std::int64_t size : sizes) product *= static_cast<double>(size);
  return product;
}

KernelAttributes KernelOp::kernel_attributes() const { return {ExternalAttributes{}}; }

void Arithmetic::multiply_indexed(const IndexedProduct& p) {
  // So many rows of a are gathered at a time as stay in the cache.
  constexpr std::int64_t kPatchElements = std::int64_t{1} << 18;
  constexpr std::int64_t kLeastPatchRows = 64;
  const std::int64_t m = std::ssize(p.a_rows);
  const std::int64_t k = std::ssize(p.a_terms);
  const std::int64_t step = std::min(m, std::max(kLeastPatchRows, kPatchElements / (k + p.n)));
  std::vector<std::byte> a = scratch(p.dtype, step * k);
  std::vector<std::byte> b = scratch(p.dtype, k * p.n);
  std::vector<std::byte> c = scratch(p.dtype, step * p.n);
  Shape run_ends;  // of terms that are adjacent in a
  for (std::int64_t t = 0; t < k; ++t) {
    copy_strided(p.dtype, std::array{Loop{p.n, p.b_col, 1}}, p.b, p.b_terms[t], b.data(), t * p.n);
    if (t + 1 == k || p.a_terms[t + 1] != p.a_terms[t] + 1) run_ends.push_back(t + 1);
  }
  for (std::int64_t first = 0; first < m; first += step) {
    const std::int64_t rows = std::min(step, m - first);
    for (std::int64_t i = 0; i < rows; ++i) {
      std::int64_t t = 0;
      for (const std::int64_t end : run_ends) {
        copy_run(p.dtype, p.a, p.a_rows[first + i] + p.a_terms[t], a.data(), i * k + t, end - t);
        t = end;
      }
    }
    if (k > 0) multiply({p.dtype, rows, p.n, k, a.data(), b.data(), c.data()});
    for (std::int64_t i = 0; i < rows; ++i)
      copy_strided(p.dtype, std::array{Loop{p.n, 1, p.c_col}}, c.data(), i * p.n, p.c, p.c_rows[first + i]);
  }
}

const ir::Op* KernelOp::batched(ir::Builder& builder, const ir::Signature& /*types*/) const {
  // Kept rather than interned, since this op may be one that equals no other.
  return builder.module.context->keep(std::make_unique<Batched>(*this));
}

}  // namespace meshard::ops
