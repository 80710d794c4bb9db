#include "dsl/ops/scalar_body.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "dsl/ops/constant.hpp"
#include "dsl/ops/elementwise.hpp"
#include "dsl/ops/local_tensor.hpp"
#include "dsl/support/error.hpp"

namespace meshard::ops {
namespace {

constexpr std::int64_t kLongRun = 32;
constexpr std::int64_t kMostPending = 512;
constexpr int kHashBits = 16;

// Fibonacci hashing, which spreads targets that lie a power of two apart.
std::size_t hash_of(std::int64_t target) {
  return static_cast<std::uint64_t>(target) * 0x9E3779B97F4A7C15U >> (64 - kHashBits);
}

std::string dtypes_text(std::span<const DType> dtypes) {
  std::string text;
  for (const DType dtype : dtypes) text += fmt::format("{}{}", text.empty() ? "" : ", ", dtype_name(dtype));
  return "(" + text + ")";
}

}  // namespace

std::string body_text(const ScalarFunction& body) {
  std::string text = "{" + dtypes_text(body.arguments);
  for (const Instruction& step : body.instructions) {
    text += fmt::format(" {} ", dtype_name(step.dtype));
    if (step.kind == Instruction::Kind::Read) {
      text += "parameter" + ir::braced(step.arguments);
    } else if (step.kind == Instruction::Kind::Constant) {
      text += fmt::format("constant{{{},{}}}", step.constant.real, step.constant.integer);
    } else {
      // Several scalar ops share a name, as the comparisons do.
      const Elementwise op(step.op);
      text += fmt::format("{}[{}]{}", op.name(), op.attributes(), ir::braced(step.arguments));
    }
    text += ";";
  }
  return text + " return " + ir::braced(body.results) + "}";
}

void expect_body(const ScalarFunction& body, std::span<const DType> arguments, std::span<const DType> results,
                 std::string_view what) {
  std::vector<DType> found;
  found.reserve(body.results.size());
  for (const int result : body.results) found.push_back(body.instructions[result].dtype);
  if (std::ranges::equal(body.arguments, arguments) && std::ranges::equal(found, results)) return;
  bad_input(fmt::format("{} is {} -> {}, but must be {} -> {}", what, dtypes_text(body.arguments),
                        dtypes_text(found), dtypes_text(arguments), dtypes_text(results)));
}

void expect_reducer(const ScalarFunction& body, std::span<const Type* const> types) {
  std::vector<DType> dtypes(2 * types.size());
  for (std::size_t i = 0; i < dtypes.size(); ++i) dtypes[i] = types[i % types.size()]->dtype;
  expect_body(body, dtypes, std::span(dtypes).first(types.size()), "the body");
}

std::size_t expect_reduction(const ir::Signature& types, const ScalarFunction& body) {
  const std::size_t count = std::max<std::size_t>(types.results.size(), 1);
  expect_counts(types, 2 * count, count);
  for (std::size_t i = 0; i < count; ++i) {
    const DType dtype = types.operand(i).dtype;
    ir::expect_type(types.operand(i), {dtype, types.operand().shape}, "an input");
    ir::expect_type(types.operand(count + i), {dtype, {}}, "an initial value");
  }
  expect_reducer(body, std::span(types.operands).first(count));
  return count;
}

bool overwrites(const ScalarFunction& body) {
  const auto count = std::ssize(body.results);
  for (int i = 0; i < count; ++i) {
    const Instruction& step = body.instructions[body.results[i]];
    if (step.kind != Instruction::Kind::Read || step.arguments[0] != count + i) return false;
  }
  return true;
}

ir::ValueId map_body(ir::Builder& builder, const ScalarFunction& body, const ir::Values& arrays,
                     const Shape& shape) {
  ir::Values values;
  for (const Instruction& step : body.instructions) {
    if (step.kind == Instruction::Kind::Read) {
      values.push_back(arrays[step.arguments[0]]);
    } else if (step.kind == Instruction::Kind::Constant) {
      values.push_back(fill(builder, step.constant, {step.dtype, shape}));
    } else {
      ir::Values arguments;
      for (const int argument : step.arguments) arguments.push_back(values[argument]);
      values.push_back(builder.add(builder.op<Elementwise>(step.op), arguments, {step.dtype, shape}));
    }
  }
  return values[body.results[0]];
}

Accumulator::Accumulator(Arithmetic& arithmetic, const ScalarFunction& body,
                         std::span<const LocalTensor> sources, std::span<const LocalTensor> targets)
    : sources_(sources), targets_(targets), arguments_(2 * targets.size()), results_(targets.size()) {
  if (overwrites(body)) return;
  program_ = arithmetic.compile(body);
  waiting_.resize(std::size_t{1} << kHashBits);
  for (const DType dtype : body.arguments) staging_.push_back(scratch(dtype, kMostPending));
}

void Accumulator::add(std::int64_t from, std::int64_t to, std::int64_t count) {
  const std::size_t arrays = targets_.size();
  if (!program_) {
    for (std::size_t i = 0; i < arrays; ++i)
      copy_run(targets_[i].dtype, sources_[i].data, from, targets_[i].data, to, count);
    return;
  }
  if (count < kLongRun) {
    for (std::int64_t k = 0; k < count; ++k) {
      if (waiting_[hash_of(to + k)] || std::ssize(pending_) == kMostPending) flush();
      waiting_[hash_of(to + k)] = true;
      pending_.push_back({from + k, to + k});
    }
    return;
  }
  flush();
  for (std::size_t i = 0; i < arrays; ++i) {
    const int width = byte_width(targets_[i].dtype);
    arguments_[i] = results_[i] = targets_[i].data + to * width;
    arguments_[arrays + i] = sources_[i].data + from * width;
  }
  program_->apply(arguments_, results_, count);
}

void Accumulator::flush() {
  if (pending_.empty()) return;
  const std::size_t arrays = targets_.size();
  const auto count = std::ssize(pending_);
  for (std::size_t i = 0; i < arrays; ++i) {
    arguments_[i] = results_[i] = staging_[i].data();
    arguments_[arrays + i] = staging_[arrays + i].data();
    for (std::int64_t k = 0; k < count; ++k) {
      copy_run(targets_[i].dtype, targets_[i].data, pending_[k].to, results_[i], k, 1);
      copy_run(targets_[i].dtype, sources_[i].data, pending_[k].from, staging_[arrays + i].data(), k, 1);
    }
  }
  program_->apply(arguments_, results_, count);
  for (std::int64_t k = 0; k < count; ++k) {
    for (std::size_t i = 0; i < arrays; ++i)
      copy_run(targets_[i].dtype, results_[i], k, targets_[i].data, pending_[k].to, 1);
    waiting_[hash_of(pending_[k].to)] = false;
  }
  pending_.clear();
}

}  // namespace meshard::ops
