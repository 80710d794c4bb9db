#include "dsl/ops/variadic_reduce.hpp"

#include <algorithm>

#include "dsl/ops/constant.hpp"
#include "dsl/ops/elementwise.hpp"
#include "dsl/ops/kernel_attributes.hpp"
#include "dsl/ops/local_tensor.hpp"
#include "dsl/ops/reduce.hpp"
#include "dsl/ops/scalar_body.hpp"
#include "dsl/ops/shape.hpp"

namespace meshard::ops {
namespace {

// An expression to look for in a body: an argument, or an op on other expressions.
struct BodyPattern {
  int argument = -1;
  ScalarOp op = ScalarOp::Add;
  std::vector<BodyPattern> operands;
};

bool matches(const ScalarFunction& body, int instruction, const BodyPattern& pattern) {
  const Instruction& step = body.instructions[instruction];
  if (pattern.argument >= 0)
    return step.kind == Instruction::Kind::Read && step.arguments[0] == pattern.argument;
  return step.kind == Instruction::Kind::Apply && step.op == pattern.op &&
         std::ranges::equal(step.arguments, pattern.operands, [&](int operand, const BodyPattern& inner) {
           return matches(body, operand, inner);
         });
}

// Whether the body is that of JAX's argmax (Greater) or argmin (Less): NaN wins, and the lower index breaks
// ties.
bool is_arg_extremum(const ScalarFunction& body, ScalarOp better) {
  using enum ScalarOp;
  const auto apply = [](ScalarOp op, std::vector<BodyPattern> operands) {
    return BodyPattern{.op = op, .operands = std::move(operands)};
  };
  const BodyPattern a{0};
  const BodyPattern i{1};
  const BodyPattern b{2};
  const BodyPattern j{3};
  const BodyPattern a_wins = apply(Or, {apply(better, {a, b}), apply(NotEqual, {a, a})});
  const BodyPattern i_wins = apply(Or, {a_wins, apply(And, {apply(Equal, {a, b}), apply(Less, {i, j})})});
  return body.results.size() == 2 && matches(body, body.results[0], apply(Select, {a_wins, a, b})) &&
         matches(body, body.results[1], apply(Select, {i_wins, i, j}));
}

class VariadicReduce final : public KernelOp {
 public:
  VariadicReduce(ir::Dims dims, ScalarFunction body) : dims_(std::move(dims)), body_(std::move(body)) {
    std::ranges::sort(dims_);
  }

  [[nodiscard]] KernelAttributes kernel_attributes() const override {
    return {ReduceAttributes{dims_, body_}};
  }
  [[nodiscard]] std::string_view name() const override { return "stablehlo.reduce"; }
  [[nodiscard]] std::string attributes() const override {
    return "dimensions=" + ir::braced(dims_) + ", to_apply=" + body_text(body_);
  }

  void verify(const ir::Signature& types) const override {
    const std::size_t count = expect_reduction(types, body_);
    ir::expect_dims(dims_, types.operand().rank(), "dimensions");
    for (std::size_t i = 0; i < count; ++i)
      ir::expect_type(types.result(i), {types.operand(i).dtype, ir::drop_dims(types.operand().shape, dims_)});
  }

  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override {
    return rule(types, FactorKind::Reduction);
  }
  // Partial results of an arbitrary body cannot be joined by a collective.
  [[nodiscard]] OpShardingRule partition_rule(const ir::Signature& types) const override {
    return rule(types, FactorKind::NeedReplication);
  }

  [[nodiscard]] double flops(const ir::Signature& types, const Shape& work) const override {
    return static_cast<double>(types.results.size()) * static_cast<double>(element_count(work));
  }

  // An argmax is a maximum, and then the least index that has it. Both can be split along `dims`.
  [[nodiscard]] std::optional<ir::Values> expand(ir::Builder& builder, const ir::Values& operands,
                                                 const ir::Signature& types) const override {
    using enum ScalarOp;
    const bool is_max = is_arg_extremum(body_, Greater);
    if (!is_max && !is_arg_extremum(body_, Less)) return std::nullopt;
    const DType index_dtype = types.result(1).dtype;
    if (!is_signed_integer(index_dtype) || is_complex(types.result(0).dtype)) return std::nullopt;

    const auto apply = [&](ScalarOp op, const ir::Values& arguments) {
      return elementwise(builder, op, arguments);
    };
    const ir::ValueId best =
        apply(is_max ? Maximum : Minimum,
              {reduce(builder, operands[0], is_max ? Mode::Max : Mode::Min, dims_), operands[2]});
    const auto largest = static_cast<std::int64_t>((std::uint64_t{1} << (bit_width(index_dtype) - 1)) - 1);
    const ir::ValueId none = fill(builder, {.integer = largest}, {index_dtype, {}});
    const auto where_best = [&](ir::ValueId x, ir::ValueId extremum, ir::ValueId indices) {
      return apply(Select,
                   {apply(Or, {apply(Equal, {x, extremum}), apply(NotEqual, {x, x})}), indices, none});
    };
    const ir::Dims kept = ir::dims_except(types.operand().rank(), dims_);
    const ir::ValueId candidates =
        where_best(operands[0], broadcast(builder, best, types.operand().shape, kept), operands[1]);
    return ir::Values{best, apply(Minimum, {reduce(builder, candidates, Mode::Min, dims_),
                                            where_best(operands[2], best, operands[3])})};
  }

  // Joins neighbours in pairs, which keeps the elements' order and takes one call of the body for each
  // halving.
  void run(const KernelCall& call) const override {
    const std::size_t count = call.results.size();
    const std::int64_t lanes = volume(call.results[0].box);
    const Box& box = call.operands[0].box;
    std::int64_t rows = volume(box) / lanes;
    const std::vector<Loop> loops = reduced_dims_first(box, lanes);

    std::vector<std::vector<std::byte>> buffers;  // by argument of the body
    std::vector<std::byte*> arguments;
    for (std::size_t i = 0; i < 2 * count; ++i) {
      const std::int64_t held = i < count ? rows : rows / 2;
      arguments.push_back(buffers.emplace_back(scratch(body_.arguments[i], held * lanes)).data());
    }
    for (std::size_t i = 0; i < count; ++i) {
      copy_strided(body_.arguments[i], loops, call.operands[i].data, 0, arguments[i], 0);
      fill_with(body_.arguments[i], call.operands[count + i].data, call.results[i].data, lanes);
    }
    if (rows == 0) return;

    const std::unique_ptr<ScalarProgram> program = call.arithmetic.compile(body_);
    for (; rows > 1; rows = (rows + 1) / 2) {
      for (std::size_t i = 0; i < count; ++i) {
        for (std::int64_t row = 1; row < rows; ++row) {
          copy_run(body_.arguments[i], arguments[i], row * lanes, arguments[row % 2 * count + i],
                   row / 2 * lanes, lanes);
        }
      }
      program->apply({arguments.data(), 2 * count}, {arguments.data(), count}, rows / 2 * lanes);
    }
    for (std::size_t i = 0; i < count; ++i) {
      arguments[count + i] = arguments[i];
      arguments[i] = call.results[i].data;
    }
    program->apply({arguments.data(), 2 * count}, {arguments.data(), count}, lanes);
  }

 private:
  [[nodiscard]] OpShardingRule rule(const ir::Signature& types, FactorKind reduced_kind) const {
    const std::size_t count = types.results.size();
    OpShardingRule rule = types.empty_rule();
    int in_result = 0;
    for (int d = 0; d < types.operand().rank(); ++d) {
      const bool reduced = ir::has_dim(dims_, d);
      ir::Dims dims(count, d);
      dims.resize(2 * count, kNoDim);
      dims.resize(3 * count, reduced ? kNoDim : in_result++);
      rule.add_factor(dims, types.operand().shape[d], reduced ? reduced_kind : FactorKind::PassThrough);
    }
    return rule;
  }

  // Transposes the box into one row of `lanes` elements for each index of the reduced dimensions.
  [[nodiscard]] std::vector<Loop> reduced_dims_first(const Box& box, std::int64_t lanes) const {
    const Shape strides = strides_of(box);
    std::vector<Loop> loops(box.size());
    std::int64_t row_stride = lanes;
    std::int64_t lane_stride = 1;
    for (int d = static_cast<int>(box.size()) - 1; d >= 0; --d) {
      std::int64_t& stride = ir::has_dim(dims_, d) ? row_stride : lane_stride;
      loops[d] = {box[d].size(), strides[d], stride};
      stride *= box[d].size();
    }
    return loops;
  }

  ir::Dims dims_;
  ScalarFunction body_;
};

}  // namespace

const ir::Op* variadic_reduce_op(ir::Context& context, ir::Dims dims, ScalarFunction body) {
  return context.op<VariadicReduce>(std::move(dims), std::move(body));
}

}  // namespace meshard::ops
