// Cholesky factors and triangular systems, on the last two dimensions and in double precision.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include <fmt/core.h>

#include "dsl/ops/complex_elements.hpp"
#include "dsl/ops/elementwise.hpp"
#include "dsl/ops/kernel_attributes.hpp"
#include "dsl/ops/op_state.hpp"

namespace meshard::ops {
namespace {

// A matrix within a buffer.
struct MatrixView {
  ComplexDouble* data = nullptr;
  std::int64_t row_stride = 0, column_stride = 1;

  ComplexDouble& operator()(std::int64_t row, std::int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
  [[nodiscard]] MatrixView transposed_if(bool condition) const {
    return condition ? MatrixView{data, column_stride, row_stride} : *this;
  }
};

void expect_square_matrices(const Type& type) {
  if (type.rank() < 2 || type.shape.back() != type.shape[type.rank() - 2] ||
      !(is_float(type.dtype) || is_complex(type.dtype)))
    bad_input(fmt::format("the first operand is {}, but must be square matrices of floats or complex numbers",
                          type_text(type)));
}

class MatrixOp : public KernelOp {
 public:
  // f16 and bf16 go through f32.
  [[nodiscard]] std::optional<ir::Values> expand(ir::Builder& builder, const ir::Values& operands,
                                                 const ir::Signature& types) const override {
    const Type& result = types.result();
    if (compute_dtype(result.dtype) == result.dtype) return std::nullopt;
    ir::Values wide = operands;
    for (ir::ValueId& operand : wide) operand = convert(builder, operand, DType::F32);
    return ir::Values{convert(builder, builder.add(this, wide, {DType::F32, result.shape}), result.dtype)};
  }
};

// Only one triangle is read, and the result's other is zero. A matrix that is not positive definite gives
// NaNs.
class Cholesky final : public MatrixOp {
 public:
  explicit Cholesky(bool lower) : lower_(lower) {}

  [[nodiscard]] KernelAttributes kernel_attributes() const override { return {CholeskyAttributes{lower_}}; }
  [[nodiscard]] std::string_view name() const override { return "stablehlo.cholesky"; }
  [[nodiscard]] std::string attributes() const override { return fmt::format("lower={}", lower_); }

  void verify(const ir::Signature& types) const override {
    expect_counts(types, 1, 1);
    expect_square_matrices(types.operand());
    ir::expect_type(types.result(), types.operand());
  }

  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override {
    return partition_rule(types);
  }
  [[nodiscard]] OpShardingRule partition_rule(const ir::Signature& types) const override {
    OpShardingRule rule = pointwise_rule(types);
    std::ranges::fill(std::span(rule.kinds).last(2), FactorKind::NeedReplication);
    return rule;
  }
  [[nodiscard]] double flops(const ir::Signature& /*types*/, const Shape& work) const override {
    return product_of(work) * static_cast<double>(work.back()) / 3;
  }

  void run(const KernelCall& call) const override {
    std::vector<ComplexDouble> data = load_complex(call.operands[0]);
    const std::int64_t n = call.types.result().shape.back();
    for (std::int64_t first = 0; first < std::ssize(data); first += n * n) {
      constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
      if (!factorise(MatrixView{&data[first], n}.transposed_if(!lower_), n))
        std::fill_n(&data[first], n * n, ComplexDouble(kNan, kNan));
    }
    store_complex(data, call.results[0]);
  }

 private:
  static bool factorise(const MatrixView& a, std::int64_t n) {
    for (std::int64_t i = 0; i < n; ++i) {
      for (std::int64_t j = 0; j <= i; ++j) {
        ComplexDouble rest = a(i, j);
        for (std::int64_t k = 0; k < j; ++k) rest -= a(i, k) * std::conj(a(j, k));
        if (i == j && !(rest.real() > 0)) return false;
        a(j, i) = 0;
        a(i, j) = i == j ? std::sqrt(rest.real()) : rest / a(j, j).real();
      }
    }
    return true;
  }

  bool lower_;
};

// Operands a and b. The result x has op(a) x = b, or x op(a) = b.
class TriangularSolve final : public MatrixOp {
 public:
  explicit TriangularSolve(TriangularSolveAttributes options) : options_(std::move(options)) {}

  [[nodiscard]] KernelAttributes kernel_attributes() const override { return {options_}; }
  [[nodiscard]] std::string_view name() const override { return "stablehlo.triangular_solve"; }
  [[nodiscard]] std::string attributes() const override {
    return fmt::format("left_side={}, lower={}, unit_diagonal={}, transpose_a={}", options_.left_side,
                       options_.lower, options_.unit_diagonal, options_.transpose);
  }

  void verify(const ir::Signature& types) const override {
    expect_counts(types, 2, 1);
    expect_square_matrices(types.operand(0));
    Type b = types.operand(0);
    if (types.operand(1).rank() == b.rank())
      b.shape[free_dim(types)] = types.operand(1).shape[free_dim(types)];
    ir::expect_type(types.operand(1), b, "the right-hand side");
    ir::expect_type(types.result(), b);
  }

  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override {
    return rule(types, FactorKind::NeedReplication);
  }
  // The systems of one matrix are independent.
  [[nodiscard]] OpShardingRule partition_rule(const ir::Signature& types) const override {
    return rule(types, FactorKind::PassThrough);
  }
  [[nodiscard]] double flops(const ir::Signature& /*types*/, const Shape& work) const override {
    return product_of(work);
  }

  void run(const KernelCall& call) const override {
    std::vector<ComplexDouble> matrices = load_complex(call.operands[0]);
    std::vector<ComplexDouble> sides = load_complex(call.operands[1]);
    if (options_.transpose == "ADJOINT") {
      for (ComplexDouble& z : matrices) z = std::conj(z);
    }
    const Box& box = call.results[0].box;
    const std::int64_t n = call.types.operand().shape.back();
    const std::int64_t systems = box[free_dim(call.types)].size();
    const bool forward = options_.lower != reads_transposed();
    for (std::int64_t m = 0; m < std::ssize(matrices) / (n * n); ++m) {
      const MatrixView a = MatrixView{&matrices[m * n * n], n}.transposed_if(reads_transposed());
      const MatrixView x =
          MatrixView{&sides[m * n * systems], box.back().size()}.transposed_if(!options_.left_side);
      for (std::int64_t step = 0; step < n; ++step) {
        const std::int64_t i = forward ? step : n - 1 - step;
        for (std::int64_t k = forward ? 0 : i + 1; k < (forward ? i : n); ++k) {
          for (std::int64_t s = 0; s < systems; ++s) x(i, s) -= a(i, k) * x(k, s);
        }
        for (std::int64_t s = 0; s < systems && !options_.unit_diagonal; ++s) x(i, s) /= a(i, i);
      }
    }
    store_complex(sides, call.results[0]);
  }

 private:
  // Whether a is transposed once the equation is written with it on the left.
  [[nodiscard]] bool reads_transposed() const {
    return (options_.transpose != "NO_TRANSPOSE") == options_.left_side;
  }
  // The dimension of b that counts the systems.
  [[nodiscard]] int free_dim(const ir::Signature& types) const {
    return types.operand().rank() - (options_.left_side ? 1 : 2);
  }

  [[nodiscard]] OpShardingRule rule(const ir::Signature& types, FactorKind systems_kind) const {
    const Shape& shape = types.result().shape;
    const int rows = types.result().rank() - 2;
    const int free = free_dim(types);
    const int solved = free == rows ? rows + 1 : rows;
    OpShardingRule rule = types.empty_rule();
    for (int d = 0; d < rows; ++d) rule.add_pointwise_factor(d, shape[d]);
    const auto add_systems = [&] {
      rule.add_factor(std::array{kNoDim, free, free}, shape[free], systems_kind);
    };
    if (!options_.left_side) add_systems();
    rule.add_factor(std::array{reads_transposed() ? rows + 1 : rows, solved, kNoDim}, shape[solved],
                    FactorKind::NeedReplication);
    if (options_.left_side) add_systems();
    rule.add_factor(std::array{reads_transposed() ? rows : rows + 1, kNoDim, solved}, shape[solved],
                    FactorKind::NeedReplication);
    return rule;
  }

  TriangularSolveAttributes options_;
};

const ir::Op* read_cholesky(OpState& state) { return state.make<Cholesky>(state.flag({"lower"})); }

const ir::Op* read_triangular_solve(OpState& state) {
  TriangularSolveAttributes options{state.flag({"left_side"}), state.flag({"lower"}),
                                    state.flag({"unit_diagonal"}), state.word({"transpose_a"})};
  if (options.transpose != "NO_TRANSPOSE" && options.transpose != "TRANSPOSE" &&
      options.transpose != "ADJOINT")
    bad_input(fmt::format("transpose_a is '{}', but must be NO_TRANSPOSE, TRANSPOSE or ADJOINT",
                          options.transpose));
  return state.make<TriangularSolve>(std::move(options));
}

}  // namespace

std::span<const OpImporter> linear_algebra_importers() {
  static constexpr std::array kImporters{OpImporter{"stablehlo.cholesky", read_cholesky},
                                         OpImporter{"stablehlo.triangular_solve", read_triangular_solve}};
  return kImporters;
}

}  // namespace meshard::ops
