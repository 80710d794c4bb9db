// chlo.ragged_dot: a product in which one dimension of the left operand is cut into groups whose sizes are
// data.
//
//   a free dimension      [b,m,k] [g,b,k,n] [b,g] -> [b,m,n]     each group of rows has its own right operand
//   a summed dimension    [b,m,k] [b,k,n]   [b,g] -> [g,b,m,n]   each group of terms has its own result
//   a batch dimension     [b,m,k] [b,k,n]   [g]   -> [b,m,n]     the groups change nothing

#include "dsl/ops/ragged_dot.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "dsl/ops/dot.hpp"
#include "dsl/ops/kernel_attributes.hpp"
#include "dsl/ops/local_tensor.hpp"
#include "dsl/ops/op_state.hpp"
#include "dsl/ops/shape.hpp"

namespace meshard::ops {
namespace {

// A rule, and the part that each of its factors plays in the product.
struct RaggedFactors {
  OpShardingRule rule;
  ir::Dims batch, rows, columns, terms;
  int ragged = kNoDim, group = kNoDim;
};

// One device's part of the product.
class LocalRaggedDot {
 public:
  LocalRaggedDot(RaggedFactors factors, const KernelCall& call)
      : factors_(std::move(factors)),
        call_(call),
        dtype_(call.results[0].dtype),
        left_(in_result_dtype(call, 0, converted_left_)),
        right_(in_result_dtype(call, 1, converted_right_)) {}

  void run() {
    const LocalTensor& result = call_.results[0];
    std::fill_n(result.data, volume(result.box) * byte_width(dtype_), std::byte{0});
    // Each index of a dimension that the sizes have is grouped in its own way.
    ir::Dims separate = factors_.batch;
    ir::Dims stacked;
    if (factors_.group != kNoDim) separate.push_back(factors_.group);
    const FactorMap& of_sizes = factors_.rule.tensors[kSizes];
    for (std::size_t d = 0; d + 1 < of_sizes.size(); ++d) {
      const int factor = of_sizes[d][0];
      if (ir::has_dim(factors_.rows, factor)) separate.push_back(factor);
      if (ir::has_dim(factors_.terms, factor)) stacked.push_back(factor);
    }
    if (is_empty(call_.work)) return;
    for_each_part(Box(call_.work.begin(), call_.work.end()), separate, [&](const Box& product) {
      std::vector<Box> pieces;
      for_each_part(product, stacked, [&](Box piece) {
        if (factors_.group != kNoDim)
          piece[factors_.ragged] = intersect(piece[factors_.ragged], group_range(piece));
        if (!is_empty(piece)) pieces.push_back(std::move(piece));
      });
      if (!pieces.empty()) multiply(pieces);
    });
  }

 private:
  static constexpr int kSizes = 2;
  static constexpr int kResult = 3;

  static Box ranges_of(const Box& work, const ir::Dims& factors) {
    Box ranges;
    for (const int factor : factors) ranges.push_back(work[factor]);
    return ranges;
  }

  // Calls visit(Box) with the work narrowed to each index of the factors.
  template <class Visit>
  static void for_each_part(Box work, const ir::Dims& factors, const Visit& visit) {
    for_each_index(ranges_of(work, factors), [&](const Shape& index) {
      for (std::size_t i = 0; i < factors.size(); ++i) work[factors[i]] = {index[i], index[i] + 1};
      visit(work);
    });
  }

  // Between the elements of a tensor that `work` covers (`from`), and a matrix (`to`).
  struct Packing {
    std::vector<Loop> loops;
    std::int64_t first = 0;
  };

  [[nodiscard]] Packing packing(int tensor, const Box& work, const ir::Dims& rows, const ir::Dims& columns,
                                std::int64_t row_length) const {
    Shape in_matrix(work.size());
    for (const auto& [factors, unit] : {std::pair(&rows, row_length), std::pair(&columns, std::int64_t{1})}) {
      const Shape strides = strides_of(ranges_of(work, *factors));
      for (std::size_t i = 0; i < strides.size(); ++i) in_matrix[(*factors)[i]] = strides[i] * unit;
    }
    const Box& box = (tensor == kResult ? call_.results[0] : call_.operands[tensor]).box;
    const Shape strides = strides_of(box);
    Packing packing;
    for (std::size_t d = 0; d < box.size(); ++d) {
      const int factor = factors_.rule.tensors[tensor][d][0];
      packing.loops.push_back({work[factor].size(), strides[d], in_matrix[factor]});
      packing.first += (work[factor].start - box[d].start) * strides[d];
    }
    return packing;
  }

  [[nodiscard]] Range group_range(const Box& piece) const {
    const std::int64_t first = packing(kSizes, piece, {}, {}, 0).first;
    const std::int64_t extent = factors_.rule.sizes[factors_.ragged];
    Range range;
    for (std::int64_t g = 0; g <= piece[factors_.group].start; ++g) {
      const std::int64_t size = read_index(call_.operands[kSizes], first + g);
      range = {range.stop, std::clamp(range.stop + size, range.stop, extent)};
    }
    return range;
  }

  // The pieces differ only in their terms.
  void multiply(const std::vector<Box>& pieces) const {
    const std::int64_t m = volume(ranges_of(pieces[0], factors_.rows));
    const std::int64_t n = volume(ranges_of(pieces[0], factors_.columns));
    std::int64_t k = 0;
    for (const Box& piece : pieces) k += volume(ranges_of(piece, factors_.terms));
    std::vector<std::byte> a = scratch(dtype_, m * k);
    std::vector<std::byte> b = scratch(dtype_, k * n);
    std::vector<std::byte> c = scratch(dtype_, m * n);
    std::int64_t term = 0;
    for (const Box& piece : pieces) {
      const Packing left = packing(0, piece, factors_.rows, factors_.terms, k);
      const Packing right = packing(1, piece, factors_.terms, factors_.columns, n);
      copy_strided(dtype_, left.loops, left_, left.first, a.data(), term);
      copy_strided(dtype_, right.loops, right_, right.first, b.data(), term * n);
      term += volume(ranges_of(piece, factors_.terms));
    }
    call_.arithmetic.multiply({dtype_, m, n, k, a.data(), b.data(), c.data()});
    const Packing result = packing(kResult, pieces[0], factors_.rows, factors_.columns, n);
    for_each_run(result.loops, result.first, 0, [&](std::int64_t to, std::int64_t from, std::int64_t count) {
      copy_run(dtype_, c.data(), from, call_.results[0].data, to, count);
    });
  }

  RaggedFactors factors_;
  const KernelCall& call_;
  DType dtype_;
  std::vector<std::byte> converted_left_, converted_right_;
  const std::byte* left_;
  const std::byte* right_;
};

class RaggedDot final : public KernelOp {
 public:
  RaggedDot(DotDimensions dims, int ragged_dim, ir::Dims group_dims)
      : dims_(std::move(dims)), ragged_dim_(ragged_dim), group_dims_(std::move(group_dims)) {}

  [[nodiscard]] KernelAttributes kernel_attributes() const override {
    return {RaggedDotAttributes{dims_, ragged_dim_, group_dims_}};
  }
  [[nodiscard]] std::string_view name() const override { return "chlo.ragged_dot"; }
  [[nodiscard]] std::string attributes() const override {
    return fmt::format("{}, lhs_ragged_dims={{{}}}, rhs_group_dims={}", DotGeneral(dims_).attributes(),
                       ragged_dim_, ir::braced(group_dims_));
  }
  [[nodiscard]] bool is_matmul() const override { return true; }

  void verify(const ir::Signature& types) const override {
    expect_counts(types, 3, 1);
    const Type& left = types.operand(0);
    const Type& right = types.operand(1);
    const Type& sizes = types.operand(2);
    ir::expect_dims(std::array{ragged_dim_}, left.rank(), "lhs_ragged_dimensions");
    if (group_dims_.size() != (groups_batch() || groups_terms() ? 0 : 1))
      bad_input(fmt::format(
          "rhs_group_dimensions is {}, but must name one dimension if the ragged one is free, and "
          "else none",
          ir::braced(group_dims_)));
    if (!is_integer(sizes.dtype) || sizes.rank() == 0)
      bad_input(fmt::format("the group sizes are {}, but must be an array of integers", type_text(sizes)));

    // Apart from the groups, it is a dot_general.
    const ir::Dims taken = joined(joined(dims_.right_batch, dims_.right_summed), group_dims_);
    ir::expect_dims(taken, right.rank(), "the right operand's batching, contracting and group dimensions");
    DotDimensions plain = dims_;
    for (const int group_dim : group_dims_) {
      for (ir::Dims* list : {&plain.right_batch, &plain.right_summed}) {
        for (int& d : *list) d -= d > group_dim ? 1 : 0;
      }
    }
    const Type one_right{right.dtype, ir::drop_dims(right.shape, group_dims_)};
    const Type one_result{types.result().dtype,
                          ir::drop_dims(types.result().shape, groups_terms() ? ir::Dims{0} : ir::Dims{})};
    DotGeneral(plain).verify({{&left, &one_right}, {&one_result}});

    Type result = one_result;
    if (groups_terms()) result.shape.insert(result.shape.begin(), sizes.shape.back());
    ir::expect_type(types.result(), result);
    Shape expected;
    for (const int d : grouped_apart(types)) expected.push_back(left.shape[d]);
    expected.push_back(group_dims_.empty() ? sizes.shape.back() : right.shape[group_dims_[0]]);
    ir::expect_type(sizes, {sizes.dtype, expected}, "the group sizes' type");
  }

  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override {
    RaggedFactors found = factors(types);
    if (found.group != kNoDim) {
      found.rule.kinds[found.ragged] = found.rule.kinds[found.group] = FactorKind::NeedReplication;
      found.rule.tensors[2].back() = {found.group};
    }
    return std::move(found.rule);
  }
  [[nodiscard]] OpShardingRule partition_rule(const ir::Signature& types) const override {
    return factors(types).rule;
  }

  // With groups of equal size.
  [[nodiscard]] double flops(const ir::Signature& types, const Shape& work) const override {
    const RaggedFactors found = factors(types);
    const double total = 2 * product_of(std::span(work).first(work.size() - 1));
    return found.group == kNoDim || total == 0 ? total
                                               : total / static_cast<double>(found.rule.sizes[found.group]);
  }

  void run(const KernelCall& call) const override { LocalRaggedDot(factors(call.types), call).run(); }

 private:
  [[nodiscard]] bool groups_batch() const { return ir::has_dim(dims_.left_batch, ragged_dim_); }
  [[nodiscard]] bool groups_terms() const { return ir::has_dim(dims_.left_summed, ragged_dim_); }

  [[nodiscard]] ir::Dims left_free(const ir::Signature& types) const {
    return ir::dims_except(types.operand().rank(), joined(dims_.left_batch, dims_.left_summed));
  }

  // The left operand's dimensions that the sizes have before their last: unless they have no other, the batch
  // dimensions and those of the ragged one's kind that come before it.
  [[nodiscard]] ir::Dims grouped_apart(const ir::Signature& types) const {
    if (types.operand(2).rank() == 1) return {};
    ir::Dims dims = joined(dims_.left_batch, groups_terms() ? dims_.left_summed : left_free(types));
    dims.erase(std::ranges::find(dims, ragged_dim_), dims.end());
    return dims;
  }

  // Every device reads all sizes of a row, to find where its groups start. That factor is the last.
  [[nodiscard]] RaggedFactors factors(const ir::Signature& types) const {
    const ir::Dims apart = grouped_apart(types);
    RaggedFactors found{.rule = types.empty_rule()};
    int in_result = groups_terms() ? 1 : 0;
    const auto add = [&](ir::Dims& part, int in_left, int in_right) {
      const bool summed = &part == &found.terms;
      const auto in_sizes = static_cast<int>(std::ranges::find(apart, in_left) - apart.begin());
      part.push_back(found.rule.add_factor(
          std::array{in_left, in_right, in_sizes < std::ssize(apart) ? in_sizes : kNoDim,
                     summed ? kNoDim : in_result++},
          in_left != kNoDim ? types.operand(0).shape[in_left] : types.operand(1).shape[in_right],
          summed ? FactorKind::Reduction : FactorKind::PassThrough));
      if (in_left == ragged_dim_) found.ragged = part.back();
    };
    for (std::size_t i = 0; i < dims_.left_batch.size(); ++i)
      add(found.batch, dims_.left_batch[i], dims_.right_batch[i]);
    for (const int d : left_free(types)) add(found.rows, d, kNoDim);
    for (int d = 0; d < types.operand(1).rank(); ++d) {
      if (!ir::has_dim(dims_.right_batch, d) && !ir::has_dim(dims_.right_summed, d) &&
          !ir::has_dim(group_dims_, d))
        add(found.columns, kNoDim, d);
    }
    for (std::size_t i = 0; i < dims_.left_summed.size(); ++i)
      add(found.terms, dims_.left_summed[i], dims_.right_summed[i]);

    const std::int64_t groups = types.operand(2).shape.back();
    if (groups_terms()) {
      found.group = found.rule.add_factor(std::array{kNoDim, kNoDim, kNoDim, 0}, groups);
    } else if (!groups_batch()) {
      found.group = found.rule.add_factor(std::array{kNoDim, group_dims_[0], kNoDim, kNoDim}, groups,
                                          FactorKind::Reduction);
    }
    found.rule.tensors[2].back() = {found.rule.add_factor(groups, FactorKind::NeedReplication)};
    return found;
  }

  DotDimensions dims_;
  int ragged_dim_;
  ir::Dims group_dims_;
};

const ir::Op* read_ragged_dot(OpState& state) {
  state.ignore({"precision_config"});
  DotDimensions dims{state.dims({"lhs_batching_dimensions"}), state.dims({"rhs_batching_dimensions"}),
                     state.dims({"lhs_contracting_dimensions"}), state.dims({"rhs_contracting_dimensions"})};
  const ir::Dims ragged = state.dims({"lhs_ragged_dimensions"});
  if (ragged.size() != 1)
    bad_input(fmt::format("lhs_ragged_dimensions is {}, but must name one dimension", ir::braced(ragged)));
  return state.make<RaggedDot>(std::move(dims), ragged[0], state.dims({"rhs_group_dimensions"}));
}

}  // namespace

const ir::Op* ragged_dot_op(ir::Context& context, DotDimensions dims, int ragged_dim, ir::Dims group_dims) {
  return context.op<RaggedDot>(std::move(dims), ragged_dim, std::move(group_dims));
}

std::span<const OpImporter> ragged_dot_importers() {
  static constexpr std::array kImporters{OpImporter{"chlo.ragged_dot", read_ragged_dot}};
  return kImporters;
}

}  // namespace meshard::ops
