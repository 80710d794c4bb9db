// stablehlo.fft, in double precision.

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include <fmt/core.h>

#include "dsl/ops/complex_elements.hpp"
#include "dsl/ops/kernel_attributes.hpp"
#include "dsl/ops/op_state.hpp"

namespace meshard::ops {
namespace {

// Cooley and Tukey's mixed-radix transform of one length. A prime factor p costs p operations an element.
class FourierTransform {
 public:
  FourierTransform(std::int64_t length, bool inverse) : roots_(length), terms_(length) {
    const double turn = (inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(length);
    for (std::int64_t i = 0; i < length; ++i) roots_[i] = std::polar(1.0, turn * static_cast<double>(i));
  }

  // Of every `step`-th input, without scaling.
  void apply(const ComplexDouble* input, std::int64_t step, ComplexDouble* output) {
    const auto length = std::ssize(roots_);
    const std::int64_t n = length / step;
    if (n == 1) {
      *output = *input;
      return;
    }
    std::int64_t radix = 2;
    while (n % radix != 0) ++radix;
    const std::int64_t part = n / radix;
    for (std::int64_t r = 0; r < radix; ++r) apply(input + r * step, step * radix, output + r * part);
    for (std::int64_t k = 0; k < part; ++k) {
      for (std::int64_t r = 0; r < radix; ++r) terms_[r] = output[r * part + k];
      for (std::int64_t out = k; out < n; out += part) {
        output[out] = terms_[0];
        for (std::int64_t r = 1; r < radix; ++r) output[out] += terms_[r] * roots_[r * out % n * step];
      }
    }
  }

 private:
  std::vector<ComplexDouble> roots_, terms_;
};

// Transforms dimension `dim`, and keeps `kept` of the `length` results. Inputs beyond the dimension's size
// are the conjugates of earlier ones, as in the spectrum of a real signal.
void transform_dim(std::vector<ComplexDouble>& data, Shape& shape, int dim, std::int64_t length,
                   std::int64_t kept, bool inverse) {
  const std::int64_t given = shape[dim];
  const std::int64_t inner = element_count(std::span(shape).subspan(dim + 1));
  const double scale = inverse ? 1 / static_cast<double>(length) : 1;
  shape[dim] = kept;
  std::vector<ComplexDouble> transformed(element_count(shape));
  std::vector<ComplexDouble> line(length);
  std::vector<ComplexDouble> spectrum(length);
  FourierTransform transform(length, inverse);
  for (std::int64_t row = 0; row < std::ssize(data) / given; ++row) {
    const std::int64_t outer = row / inner;
    for (std::int64_t i = 0; i < length; ++i)
      line[i] = i < given ? data[(outer * given + i) * inner + row % inner] : std::conj(line[length - i]);
    transform.apply(line.data(), 1, spectrum.data());
    for (std::int64_t i = 0; i < kept; ++i)
      transformed[(outer * kept + i) * inner + row % inner] = spectrum[i] * scale;
  }
  data = std::move(transformed);
}

class Fft final : public KernelOp {
 public:
  Fft(std::string type, Shape lengths) : type_(std::move(type)), lengths_(std::move(lengths)) {}

  [[nodiscard]] KernelAttributes kernel_attributes() const override {
    return {FftAttributes{type_, lengths_}};
  }
  [[nodiscard]] std::string_view name() const override { return "stablehlo.fft"; }
  [[nodiscard]] std::string attributes() const override {
    return fmt::format("fft_type={}, fft_length={}", type_, ir::braced(lengths_));
  }

  void verify(const ir::Signature& types) const override {
    expect_counts(types, 1, 1);
    const Type& operand = types.operand();
    if (lengths_.empty() || std::ssize(lengths_) > operand.rank() || std::ranges::min(lengths_) < 0)
      bad_input(fmt::format("fft_length {} does not suit {}", ir::braced(lengths_), type_text(operand)));
    const bool wide = operand.dtype == DType::F64 || operand.dtype == DType::C128;
    Type spectrum{wide ? DType::C128 : DType::C64, operand.shape};
    std::ranges::copy_backward(lengths_, spectrum.shape.end());
    Type signal = spectrum;
    if (type_.ends_with("RFFT")) {
      signal.dtype = wide ? DType::F64 : DType::F32;
      if (lengths_.back() > 0) spectrum.shape.back() = lengths_.back() / 2 + 1;
    }
    ir::expect_type(operand, is_inverse() ? spectrum : signal, "the operand");
    ir::expect_type(types.result(), is_inverse() ? signal : spectrum);
  }

  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override {
    OpShardingRule rule = types.empty_rule();
    const Shape& shape = types.operand().shape;
    for (int d = 0; d < std::ssize(shape); ++d) {
      rule.add_pointwise_factor(d, shape[d],
                                d < batch_rank(types) ? FactorKind::PassThrough : FactorKind::NeedReplication,
                                shape[d] != types.result().shape[d]);
    }
    return rule;
  }

  [[nodiscard]] OpShardingRule partition_rule(const ir::Signature& types) const override {
    OpShardingRule rule = *sharding_rule(types);
    if (types.result().shape != types.operand().shape)
      rule.tensors[1].back() = {rule.add_factor(types.result().shape.back(), FactorKind::NeedReplication)};
    return rule;
  }

  // The customary 5 n log2(n).
  [[nodiscard]] double flops(const ir::Signature& types, const Shape& work) const override {
    const double points = product_of(lengths_);
    const auto batch = static_cast<double>(element_count(std::span(work).first(batch_rank(types))));
    return 5 * batch * points * std::log2(std::max(points, 1.0));
  }

  void run(const KernelCall& call) const override {
    std::vector<ComplexDouble> data = load_complex(call.operands[0]);
    Shape shape = shape_of(call.operands[0].box);
    const int count = static_cast<int>(lengths_.size());
    // The last dimension, which a real transform halves, is the one next to the real signal.
    for (int step = 0; step < count; ++step) {
      const int i = is_inverse() ? step : count - 1 - step;
      const int dim = batch_rank(call.types) + i;
      transform_dim(data, shape, dim, lengths_[i], call.types.result().shape[dim], is_inverse());
    }
    store_complex(data, call.results[0]);
  }

 private:
  [[nodiscard]] bool is_inverse() const { return type_.starts_with('I'); }
  [[nodiscard]] int batch_rank(const ir::Signature& types) const {
    return types.operand().rank() - static_cast<int>(lengths_.size());
  }

  std::string type_;
  Shape lengths_;
};

const ir::Op* read_fft(OpState& state) {
  std::string type = state.word({"fft_type", "type"});
  if (type != "FFT" && type != "IFFT" && type != "RFFT" && type != "IRFFT")
    bad_input(fmt::format("fft_type is '{}', but must be FFT, IFFT, RFFT or IRFFT", type));
  return state.make<Fft>(std::move(type), state.integers({"fft_length", "length"}));
}

}  // namespace

std::span<const OpImporter> fft_importers() {
  static constexpr std::array kImporters{OpImporter{"stablehlo.fft", read_fft}};
  return kImporters;
}

}  // namespace meshard::ops
