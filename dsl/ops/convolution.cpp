// stablehlo.convolution: its types, its factors and its attributes.

#include "dsl/ops/convolution.hpp"

#include <algorithm>
#include <array>
#include <tuple>

#include <fmt/core.h>

#include "dsl/ops/kernel_attributes.hpp"
#include "dsl/ops/local_convolution.hpp"
#include "dsl/ops/op_state.hpp"
#include "dsl/ops/sliding_window.hpp"

namespace meshard::ops {
namespace {

// The result may be of another dtype than the operands, which keep theirs until the product runs.
class Convolution final : public KernelOp {
 public:
  explicit Convolution(ConvolutionAttributes conv) : conv_(std::move(conv)) {}

  [[nodiscard]] KernelAttributes kernel_attributes() const override { return {conv_}; }
  [[nodiscard]] std::string_view name() const override { return "stablehlo.convolution"; }
  [[nodiscard]] std::string attributes() const override {
    return fmt::format("{}, rhs_reversal={}, dims={}x{}->{}, feature_group_count={}, batch_group_count={}",
                       window_text(conv_.window), ir::braced(conv_.reversed), ir::braced(conv_.input.all()),
                       ir::braced(conv_.kernel.all()), ir::braced(conv_.output.all()), conv_.feature_groups,
                       conv_.batch_groups);
  }
  [[nodiscard]] bool is_matmul() const override { return true; }

  void verify(const ir::Signature& types) const override {
    expect_counts(types, 2, 1);
    const Shape& input = types.operand(0).shape;
    const Shape& kernel = types.operand(1).shape;
    const auto& [features, batches] = std::tie(conv_.feature_groups, conv_.batch_groups);
    if (features < 1 || batches < 1 || (features > 1 && batches > 1))
      bad_input(
          fmt::format("feature_group_count is {} and batch_group_count {}, but both must be positive and one "
                      "must be 1",
                      features, batches));
    if (input[conv_.input.batch] % batches != 0 || kernel[conv_.kernel.batch] % groups() != 0 ||
        input[conv_.input.feature] % features != 0 ||
        input[conv_.input.feature] / features != kernel[conv_.kernel.feature])
      bad_input(
          fmt::format("the input {} and the kernel {} do not make {} feature groups and {} batch groups",
                      type_text(types.operand(0)), type_text(types.operand(1)), features, batches));
    Type result = types.result();
    result.shape[conv_.output.batch] = input[conv_.input.batch] / batches;
    result.shape[conv_.output.feature] = kernel[conv_.kernel.batch];
    for (std::size_t s = 0; s < conv_.window.size(); ++s)
      result.shape[conv_.output.spatial[s]] = conv_.window[s].window_count(input[conv_.input.spatial[s]]);
    ir::expect_type(types.result(), result);
  }

  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override {
    const auto& [input, kernel, output] = std::tie(conv_.input, conv_.kernel, conv_.output);
    const Shape& result = types.result().shape;
    OpShardingRule rule = types.empty_rule();
    if (conv_.batch_groups > 1)
      rule.add_factor(std::array{input.batch, kernel.batch, output.feature}, groups());
    rule.add_factor(std::array{input.batch, kNoDim, output.batch}, result[output.batch]);
    for (int s = 0; s < std::ssize(conv_.window); ++s) {
      // The input's dimension is shared out between the windows and their positions, the larger factor first.
      std::int64_t left = types.operand().shape[input.spatial[s]];
      const bool first = follows_windows(types, s);
      for (const bool windows : {first, !first}) {
        const std::int64_t size = std::min(left, windows ? result[output.spatial[s]] : conv_.window[s].size);
        if (size <= 1) continue;
        if (windows) {
          rule.add_factor(std::array{input.spatial[s], kNoDim, output.spatial[s]}, size,
                          FactorKind::Permutation);
        } else {
          rule.add_factor(std::array{input.spatial[s], kernel.spatial[s], kNoDim}, size,
                          FactorKind::Reduction);
        }
        left /= size;
      }
    }
    if (conv_.feature_groups > 1)
      rule.add_factor(std::array{input.feature, kernel.batch, output.feature}, groups());
    if (const std::int64_t size = types.operand(1).shape[kernel.feature];
        size != 1 || conv_.feature_groups == 1)
      rule.add_factor(std::array{input.feature, kernel.feature, kNoDim}, size, FactorKind::Reduction);
    if (const std::int64_t size = result[output.feature] / groups(); size > 1)
      rule.add_factor(std::array{kNoDim, kernel.batch, output.feature}, size);
    return rule;
  }

  // The factors are the result's dimensions and the kernel's summed ones. Each dimension of the input follows
  // the one that decides most of what is read along it, and has all that the others need.
  [[nodiscard]] OpShardingRule partition_rule(const ir::Signature& types) const override {
    const auto& [input, kernel, output] = std::tie(conv_.input, conv_.kernel, conv_.output);
    const Shape& result = types.result().shape;
    const int grouped = grouped_dim();
    OpShardingRule rule = types.empty_rule();
    rule.add_factor(std::array{grouped == input.batch ? kNoDim : input.batch, kNoDim, output.batch},
                    result[output.batch]);
    rule.add_factor(std::array{grouped, kernel.batch, output.feature}, result[output.feature]);
    rule.add_factor(std::array{grouped == input.feature ? kNoDim : input.feature, kernel.feature, kNoDim},
                    types.operand(1).shape[kernel.feature], FactorKind::Reduction);
    for (int s = 0; s < std::ssize(conv_.window); ++s) {
      const bool windows = follows_windows(types, s);
      rule.add_factor(std::array{windows ? input.spatial[s] : kNoDim, kNoDim, output.spatial[s]},
                      result[output.spatial[s]], FactorKind::Permutation);
      rule.add_factor(std::array{windows ? kNoDim : input.spatial[s], kernel.spatial[s], kNoDim},
                      conv_.window[s].size, FactorKind::Reduction);
    }
    return rule;
  }

  [[nodiscard]] std::optional<Range> window(const ir::Signature& types, int operand, int dim,
                                            const Range& tile) const override {
    if (operand != 0) return std::nullopt;
    if (dim == grouped_dim()) {
      const std::int64_t outputs = types.result().shape[conv_.output.feature] / groups();
      const std::int64_t inputs = types.operand().shape[dim] / groups();
      return Range{tile.start / outputs * inputs, ((tile.stop - 1) / outputs + 1) * inputs};
    }
    const auto found = std::ranges::find(conv_.input.spatial, dim);
    if (found == conv_.input.spatial.end()) return std::nullopt;
    const auto s = static_cast<int>(found - conv_.input.spatial.begin());
    const WindowDimension& window = conv_.window[s];
    const Range windows{0, types.result().shape[conv_.output.spatial[s]]};
    if (windows.empty() || window.size == 0) return Range{};
    if (follows_windows(types, s)) return window.indices_read(tile, {0, window.size});
    return window.indices_read(
        windows, conv_.reversed[s] != 0 ? Range{window.size - tile.stop, window.size - tile.start} : tile);
  }

  [[nodiscard]] double flops(const ir::Signature& /*types*/, const Shape& work) const override {
    return 2 * product_of(work);
  }

  void run(const KernelCall& call) const override { convolve(conv_, call); }

 private:
  [[nodiscard]] std::int64_t groups() const { return conv_.feature_groups * conv_.batch_groups; }

  // The input's dimension that the groups divide.
  [[nodiscard]] int grouped_dim() const {
    if (conv_.feature_groups > 1) return conv_.input.feature;
    return conv_.batch_groups > 1 ? conv_.input.batch : kNoDim;
  }

  // False where the kernel is larger than the result, as in the gradient of the weights.
  [[nodiscard]] bool follows_windows(const ir::Signature& types, int s) const {
    return types.result().shape[conv_.output.spatial[s]] >= conv_.window[s].size;
  }

  ConvolutionAttributes conv_;
};

ConvolutionDims read_convolution_dims(OpState& state, const std::array<std::string_view, 3>& names,
                                      const Type& type, int rank) {
  // MLIR leaves zeros out.
  const auto dim = [&](std::string_view name) { return state.has({name}) ? state.dim({name}) : 0; };
  ConvolutionDims dims{dim(names[0]), dim(names[1]), state.dims({names[2]})};
  const std::string what = fmt::format("{}, {} and {}", names[0], names[1], names[2]);
  if (type.rank() != rank || std::ssize(dims.spatial) + 2 != rank)
    bad_input(
        fmt::format("{} name {} dimensions of {}, but all three arrays must have rank {}, with each named",
                    what, dims.spatial.size() + 2, type_text(type), rank));
  ir::expect_dims(dims.all(), rank, what);
  return dims;
}

const ir::Op* read_convolution(OpState& state) {
  expect_counts(state.types(), 2, 1);
  return convolution_op(state.context(), read_convolution_attributes(state));
}

}  // namespace

ConvolutionAttributes read_convolution_attributes(OpState& state) {
  const ir::Signature& types = state.types();
  state.ignore({"precision_config"});
  const int rank = types.operand().rank();
  ConvolutionAttributes conv;
  conv.input = read_convolution_dims(
      state, {"input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"},
      types.operand(0), rank);
  conv.kernel = read_convolution_dims(
      state,
      {"kernel_output_feature_dimension", "kernel_input_feature_dimension", "kernel_spatial_dimensions"},
      types.operand(1), rank);
  conv.output = read_convolution_dims(
      state, {"output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"},
      types.result(), rank);
  const std::size_t spatial = conv.input.spatial.size();
  conv.window = make_window({.strides = state.integers({"window_strides", "stride"}),
                             .padding = state.integers({"padding", "pad"}),
                             .base_dilations = state.integers({"lhs_dilation", "lhs_dilate"}),
                             .window_dilations = state.integers({"rhs_dilation", "rhs_dilate"})},
                            spatial);
  for (std::size_t s = 0; s < spatial; ++s)
    conv.window[s].size = types.operand(1).shape[conv.kernel.spatial[s]];
  conv.reversed = state.integers({"window_reversal", "reverse"});
  if (conv.reversed.empty()) conv.reversed.resize(spatial);
  if (conv.reversed.size() != spatial)
    bad_input(
        fmt::format("window_reversal is {}, but must be {} booleans", ir::braced(conv.reversed), spatial));
  conv.feature_groups = state.integer({"feature_group_count"});
  conv.batch_groups = state.integer({"batch_group_count"});
  return conv;
}

const ir::Op* convolution_op(ir::Context& context, ConvolutionAttributes attributes) {
  return context.op<Convolution>(std::move(attributes));
}

std::span<const OpImporter> convolution_importers() {
  static constexpr std::array kImporters{OpImporter{"stablehlo.convolution", read_convolution}};
  return kImporters;
}

}  // namespace meshard::ops
