// stablehlo.map, which expands into its body's ops on whole arrays.

#include <array>

#include <fmt/core.h>

#include "dsl/ops/elementwise.hpp"
#include "dsl/ops/op_state.hpp"
#include "dsl/ops/scalar_body.hpp"

namespace meshard::ops {
namespace {

class Map final : public ir::Op {
 public:
  explicit Map(ScalarFunction body) : Op(ir::OpKind::Composite), body_(std::move(body)) {}

  [[nodiscard]] std::string_view name() const override { return "stablehlo.map"; }
  [[nodiscard]] std::string attributes() const override { return "to_apply=" + body_text(body_); }
  [[nodiscard]] ir::OpPriority priority() const override { return ir::OpPriority::Elementwise; }

  void verify(const ir::Signature& types) const override {
    expect_counts(types, types.operands.size(), 1);
    std::vector<DType> dtypes;
    for (const Type* operand : types.operands) {
      ir::expect_type(*operand, {operand->dtype, types.result().shape}, "an input");
      dtypes.push_back(operand->dtype);
    }
    expect_body(body_, dtypes, std::array{types.result().dtype}, "the body");
  }

  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override {
    return pointwise_rule(types);
  }

  [[nodiscard]] std::optional<ir::Values> expand(ir::Builder& builder, const ir::Values& operands,
                                                 const ir::Signature& types) const override {
    return ir::Values{map_body(builder, body_, operands, types.result().shape)};
  }

 private:
  ScalarFunction body_;
};

const ir::Op* read_map(OpState& state) {
  expect_counts(state.types(), state.types().operands.size(), 1);
  const ir::Dims all = ir::all_dims(state.types().result().rank());
  if (const ir::Dims dims = state.dims({"dimensions"}); dims != all)
    bad_input(fmt::format("its dimensions are {}, but must be {}", ir::braced(dims), ir::braced(all)));
  return state.make<Map>(state.body(0));
}

}  // namespace

std::span<const OpImporter> map_importers() {
  static constexpr std::array kImporters{OpImporter{"stablehlo.map", read_map, true}};
  return kImporters;
}

}  // namespace meshard::ops
