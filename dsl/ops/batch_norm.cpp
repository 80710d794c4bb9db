// StableHLO's three batch normalisations, which expand into the formulas of its specification.

#include <array>
#include <charconv>
#include <cstdint>

#include <fmt/core.h>

#include "dsl/ops/formula.hpp"
#include "dsl/ops/op_state.hpp"
#include "dsl/ops/reduce.hpp"
#include "dsl/ops/shape.hpp"

namespace meshard::ops {
namespace {

struct BatchNormForm {
  enum class Kind : std::uint8_t { Inference, Training, Grad };

  Kind kind;
  std::string_view name;
  // A letter for each operand and result: x has the first operand's shape, and f an element for each feature.
  std::string_view operands, results;
};

// (operand, scale, offset, mean, variance) -> output
constexpr BatchNormForm kInference{BatchNormForm::Kind::Inference, "stablehlo.batch_norm_inference", "xffff",
                                   "x"};
// (operand, scale, offset) -> (output, mean, variance)
constexpr BatchNormForm kTraining{BatchNormForm::Kind::Training, "stablehlo.batch_norm_training", "xff",
                                  "xff"};
// (operand, scale, mean, variance, grad_output) -> the gradients of (operand, scale, offset)
constexpr BatchNormForm kGrad{BatchNormForm::Kind::Grad, "stablehlo.batch_norm_grad", "xfffx", "xff"};

class BatchNorm final : public ir::Op {
 public:
  BatchNorm(const BatchNormForm& form, int feature_dim, float epsilon)
      : Op(ir::OpKind::Composite), form_(form), feature_dim_(feature_dim), epsilon_(epsilon) {}

  [[nodiscard]] std::string_view name() const override { return form_.name; }
  [[nodiscard]] std::string attributes() const override {
    return fmt::format("epsilon={}, feature_index={}", epsilon_, feature_dim_);
  }

  void verify(const ir::Signature& types) const override {
    expect_counts(types, form_.operands.size(), form_.results.size());
    const Type& whole = types.operand();
    if (!is_float(whole.dtype) && !is_small_float(whole.dtype))
      bad_input(fmt::format("it takes floats, not {}", dtype_name(whole.dtype)));
    ir::expect_dims(std::array{feature_dim_}, whole.rank(), "feature_index");
    const Type features{whole.dtype, {whole.shape[feature_dim_]}};
    for (std::size_t i = 0; i < form_.operands.size(); ++i)
      ir::expect_type(types.operand(i), form_.operands[i] == 'x' ? whole : features,
                      fmt::format("operand {}", i));
    for (std::size_t i = 0; i < form_.results.size(); ++i)
      ir::expect_type(types.result(i), form_.results[i] == 'x' ? whole : features,
                      fmt::format("result {}", i));
  }

  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override {
    OpShardingRule rule = types.empty_rule();
    for (int d = 0; d < types.operand().rank(); ++d) {
      const int among_features = d == feature_dim_ ? 0 : kNoDim;
      ir::Dims dims;
      for (const std::string_view letters : {form_.operands, form_.results}) {
        for (const char letter : letters) dims.push_back(letter == 'x' ? d : among_features);
      }
      rule.add_factor(dims, types.operand().shape[d]);
    }
    return rule;
  }

  // Floats narrower than f32 round once, at the end.
  [[nodiscard]] std::optional<ir::Values> expand(ir::Builder& builder, const ir::Values& operands,
                                                 const ir::Signature& types) const override {
    const DType dtype = types.operand().dtype;
    std::vector<Formula> wide;
    wide.reserve(operands.size());
    for (const ir::ValueId operand : operands)
      wide.push_back(Formula{&builder, operand}.as(dtype == DType::F64 ? dtype : DType::F32));
    ir::Values results;
    for (const Formula& result : formulas(builder, wide, types.operand().shape))
      results.push_back(result.as(dtype).value);
    return results;
  }

 private:
  [[nodiscard]] std::vector<Formula> formulas(ir::Builder& builder, const std::vector<Formula>& operands,
                                              const Shape& shape) const {
    const ir::Dims others = ir::dims_except(static_cast<int>(shape.size()), std::array{feature_dim_});
    const auto count = static_cast<double>(element_count(ir::drop_dims(shape, std::array{feature_dim_})));
    const auto sum = [&](const Formula& x) {
      return Formula{&builder, reduce(builder, x.value, Mode::Sum, others)};
    };
    const auto spread = [&](const Formula& f) {
      return Formula{&builder, broadcast(builder, f.value, shape, {feature_dim_})};
    };
    const Formula& x = operands[0];
    const Formula& scale = operands[1];

    if (form_.kind == BatchNormForm::Kind::Grad) {
      const Formula& gradient = operands[4];
      const Formula deviation = operands[3].plus(epsilon_).apply(ScalarOp::Sqrt);
      const Formula normalised = x.minus(spread(operands[2])).over(spread(deviation));
      const Formula of_offset = sum(gradient);
      const Formula of_scale = sum(gradient.times(normalised));
      const Formula centred =
          gradient.minus(spread(of_offset.over(count))).minus(normalised.times(spread(of_scale.over(count))));
      return {centred.times(spread(scale.over(deviation))), of_scale, of_offset};
    }
    const bool trains = form_.kind == BatchNormForm::Kind::Training;
    const Formula mean = trains ? sum(x).over(count) : operands[3];
    const Formula centred = x.minus(spread(mean));
    const Formula variance = trains ? sum(centred.times(centred)).over(count) : operands[4];
    const Formula output = centred.times(spread(scale.over(variance.plus(epsilon_).apply(ScalarOp::Sqrt))))
                               .plus(spread(operands[2]));
    return trains ? std::vector{output, mean, variance} : std::vector{output};
  }

  const BatchNormForm& form_;
  int feature_dim_;
  float epsilon_;
};

template <const BatchNormForm& kForm>
const ir::Op* read_batch_norm(OpState& state) {
  const std::string text = state.word({"epsilon"});
  float epsilon = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), epsilon);
  if (failure != std::errc() || end != text.data() + text.size())
    bad_input(fmt::format("its epsilon is '{}', but must be a decimal number", text));
  return state.make<BatchNorm>(kForm, state.dim({"feature_index"}), epsilon);
}

}  // namespace

std::span<const OpImporter> batch_norm_importers() {
  static constexpr std::array kImporters{OpImporter{kGrad.name, read_batch_norm<kGrad>},
                                         OpImporter{kInference.name, read_batch_norm<kInference>},
                                         OpImporter{kTraining.name, read_batch_norm<kTraining>}};
  return kImporters;
}

}  // namespace meshard::ops
