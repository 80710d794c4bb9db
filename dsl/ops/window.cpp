// Pooling and its gradient. Both skip padding, as XLA does, instead of reading the initial value there.

#include "dsl/ops/window.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "dsl/ops/elementwise.hpp"
#include "dsl/ops/kernel_attributes.hpp"
#include "dsl/ops/op_state.hpp"
#include "dsl/ops/promotion.hpp"
#include "dsl/ops/scalar_body.hpp"
#include "dsl/ops/sliding_window.hpp"

namespace meshard::ops {
namespace {

Shape window_counts(const Window& window, const Type& operand) {
  if (std::ssize(window) != operand.rank())
    bad_input(fmt::format("the window has {} dimensions, but the operand is {}", window.size(),
                          type_text(operand)));
  Shape counts(window.size());
  for (std::size_t d = 0; d < window.size(); ++d) counts[d] = window[d].window_count(operand.shape[d]);
  return counts;
}

Box positions_of(const Window& window) {
  Box positions;
  for (const WindowDimension& dim : window) positions.push_back({0, dim.size});
  return positions;
}

OpShardingRule sliding_rule(const Window& window, const ir::Signature& types) {
  OpShardingRule rule = types.empty_rule();
  for (int d = 0; d < std::ssize(window); ++d) {
    rule.add_pointwise_factor(d, types.result().shape[d],
                              window[d].is_trivial() ? FactorKind::PassThrough : FactorKind::Permutation);
  }
  return rule;
}

// Calls visit(number of the position, WindowLoops) for each position, from a dense array that holds `indices`
// of the operand to one that holds `windows`.
template <class Visit>
void for_each_position(const Window& window, BoxView indices, BoxView windows, const Visit& visit) {
  const Shape index_strides = strides_of(indices);
  const Shape window_strides = strides_of(windows);
  WindowLoops nest;
  std::int64_t number = 0;
  for_each_index(positions_of(window), [&](const Shape& position) {
    nest.clear();
    for (std::size_t d = 0; d < window.size(); ++d)
      nest.add(window[d], position[d], windows[d], window_strides[d], indices[d], index_strides[d]);
    visit(number++, nest);
  });
}

// An argument of a function that is applied to all windows at one position.
struct WindowArgument {
  enum class Place : std::uint8_t { InOperand, InWindows, Everywhere };

  Place place;
  std::byte* data;
};

// Applies a function wherever a position falls on the operand. Its results replace its first arguments. No
// two windows meet one element at the same position, so all are gathered, computed and put back together.
class PositionUpdate {
 public:
  PositionUpdate(Arithmetic& arithmetic, const ScalarFunction& function,
                 std::vector<WindowArgument> arguments, std::int64_t windows)
      : function_(function), program_(arithmetic.compile(function)), arguments_(std::move(arguments)) {
    for (const DType dtype : function.arguments)
      dense_.push_back(storage_.emplace_back(scratch(dtype, windows)).data());
  }

  void apply(const WindowLoops& nest) {
    std::int64_t count = 1;
    for (const Loop& loop : nest.loops) count *= loop.count;
    if (count == 0) return;
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      if (arguments_[i].place == WindowArgument::Place::Everywhere) {
        fill_with(function_.arguments[i], arguments_[i].data, dense_[i], count);
      } else {
        copy(nest, i, false);
      }
    }
    program_->apply({dense_.data(), dense_.size()}, {dense_.data(), function_.results.size()}, count);
    for (std::size_t i = 0; i < function_.results.size(); ++i) copy(nest, i, true);
  }

 private:
  void copy(const WindowLoops& nest, std::size_t argument, bool back) {
    const auto [place, data] = arguments_[argument];
    const bool in_operand = place == WindowArgument::Place::InOperand;
    loops_ = nest.loops;
    std::int64_t dense_stride = 1;
    for (std::size_t d = loops_.size(); d-- > 0; dense_stride *= loops_[d].count) {
      const auto [count, from, to] = loops_[d];
      const std::int64_t stride = in_operand ? from : to;
      loops_[d] = back ? Loop{count, dense_stride, stride} : Loop{count, stride, dense_stride};
    }
    const std::int64_t offset = in_operand ? nest.from : nest.to;
    if (back) {
      copy_strided(function_.arguments[argument], loops_, dense_[argument], 0, data, offset);
    } else {
      copy_strided(function_.arguments[argument], loops_, data, offset, dense_[argument], 0);
    }
  }

  const ScalarFunction& function_;
  std::unique_ptr<ScalarProgram> program_;
  std::vector<WindowArgument> arguments_;
  std::vector<std::vector<std::byte>> storage_;
  std::vector<std::byte*> dense_;
  std::vector<Loop> loops_;
};

// Builds a function around a body of two elements.
class BodyWrapper {
 public:
  explicit BodyWrapper(std::vector<DType> arguments) : function_{std::move(arguments)} {
    for (int i = 0; i < std::ssize(function_.arguments); ++i)
      add({.kind = Instruction::Kind::Read, .dtype = function_.arguments[i], .arguments = {i}});
  }

  // Instruction i reads argument i.
  int add(Instruction instruction) {
    function_.instructions.push_back(std::move(instruction));
    return static_cast<int>(function_.instructions.size()) - 1;
  }
  int apply(ScalarOp op, DType dtype, std::vector<int> arguments) {
    return add(
        {.kind = Instruction::Kind::Apply, .dtype = dtype, .op = op, .arguments = std::move(arguments)});
  }
  int call(const ScalarFunction& body, std::array<int, 2> arguments) {
    std::vector<int> copies;
    for (Instruction instruction : body.instructions) {
      if (instruction.kind == Instruction::Kind::Read) {
        copies.push_back(arguments[instruction.arguments[0]]);
        continue;
      }
      for (int& argument : instruction.arguments) argument = copies[argument];
      copies.push_back(add(std::move(instruction)));
    }
    return copies[body.results[0]];
  }
  ScalarFunction giving(std::vector<int> results) && {
    function_.results = std::move(results);
    return std::move(function_);
  }

 private:
  ScalarFunction function_;
};

// Operands: the arrays, then an initial value for each.
class ReduceWindow final : public KernelOp {
 public:
  ReduceWindow(Window window, ScalarFunction body) : window_(std::move(window)), body_(std::move(body)) {}

  [[nodiscard]] KernelAttributes kernel_attributes() const override {
    return {ReduceWindowAttributes{window_, body_}};
  }
  [[nodiscard]] std::string_view name() const override { return "stablehlo.reduce_window"; }
  [[nodiscard]] std::string attributes() const override {
    return window_text(window_) + ", to_apply=" + body_text(body_);
  }

  void verify(const ir::Signature& types) const override {
    const std::size_t count = expect_reduction(types, body_);
    const Shape shape = window_counts(window_, types.operand());
    for (std::size_t i = 0; i < count; ++i) ir::expect_type(types.result(i), {types.operand(i).dtype, shape});
  }

  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override {
    return partition_rule(types);
  }

  [[nodiscard]] OpShardingRule partition_rule(const ir::Signature& types) const override {
    return sliding_rule(window_, types);
  }

  [[nodiscard]] std::optional<Range> window(const ir::Signature& /*types*/, int /*operand*/, int dim,
                                            const Range& tile) const override {
    if (window_[dim].is_trivial()) return std::nullopt;
    return window_[dim].indices_read(tile, {0, window_[dim].size});
  }

  [[nodiscard]] double flops(const ir::Signature& types, const Shape& work) const override {
    const double per_element = cumulative_dim(window_, body_, types.operand().shape)
                                   ? 1
                                   : product_of(shape_of(positions_of(window_)));
    return per_element * static_cast<double>(types.results.size()) * product_of(work);
  }

  void run(const KernelCall& call) const override {
    if (const std::optional<int> dim = cumulative_dim(window_, body_, call.types.operand().shape)) {
      scan(call, *dim);
      return;
    }
    const std::size_t count = call.results.size();
    const Box& box = call.results[0].box;
    for (std::size_t i = 0; i < count; ++i)
      fill_with(call.results[i].dtype, call.operands[count + i].data, call.results[i].data, volume(box));
    std::vector<WindowArgument> arguments;
    for (const LocalTensor& result : call.results)
      arguments.push_back({WindowArgument::Place::InWindows, result.data});
    for (const LocalTensor& operand : call.operands.first(count))
      arguments.push_back({WindowArgument::Place::InOperand, operand.data});
    PositionUpdate reduce(call.arithmetic, body_, std::move(arguments), volume(box));
    for_each_position(window_, call.operands[0].box, box,
                      [&](std::int64_t /*number*/, const WindowLoops& nest) { reduce.apply(nest); });
  }

 private:
  // One step for each index along `dim`, on all other indices at once.
  void scan(const KernelCall& call, int dim) const {
    const std::size_t count = call.results.size();
    const Range wanted = call.results[0].box[dim];
    const Range held = call.operands[0].box[dim];
    const std::int64_t inner = strides_of(call.results[0].box)[dim];
    const std::int64_t lanes = volume(call.results[0].box) / wanted.size();
    const std::array load{Loop{lanes / inner, held.size() * inner, inner}, Loop{inner, 1, 1}};
    const std::array store{Loop{lanes / inner, inner, wanted.size() * inner}, Loop{inner, 1, 1}};

    std::vector<std::vector<std::byte>> buffers;  // by argument of the body
    std::vector<std::byte*> arguments;
    arguments.reserve(2 * count);
    for (const DType dtype : body_.arguments)
      arguments.push_back(buffers.emplace_back(scratch(dtype, lanes)).data());
    for (std::size_t i = 0; i < count; ++i)
      fill_with(body_.arguments[i], call.operands[count + i].data, arguments[i], lanes);

    const std::unique_ptr<ScalarProgram> program = call.arithmetic.compile(body_);
    const bool forward = window_[dim].high == 0;
    const std::int64_t extent = window_[dim].size;
    for (std::int64_t step = 0; step < (forward ? wanted.stop : extent - wanted.start); ++step) {
      const std::int64_t index = forward ? step : extent - 1 - step;
      for (std::size_t i = 0; i < count; ++i) {
        copy_strided(body_.arguments[i], load, call.operands[i].data, (index - held.start) * inner,
                     arguments[count + i], 0);
      }
      program->apply({arguments.data(), 2 * count}, {arguments.data(), count}, lanes);
      if (index < wanted.start || index >= wanted.stop) continue;
      for (std::size_t i = 0; i < count; ++i)
        copy_strided(body_.arguments[i], store, arguments[i], 0, call.results[i].data,
                     (index - wanted.start) * inner);
    }
  }

  Window window_;
  ScalarFunction body_;
};

// Operands: the array, the source with an element for each window, and the result's initial value.
class SelectAndScatter final : public KernelOp {
 public:
  SelectAndScatter(Window window, ScalarFunction select, ScalarFunction scatter)
      : window_(std::move(window)), select_(std::move(select)), scatter_(std::move(scatter)) {}

  [[nodiscard]] KernelAttributes kernel_attributes() const override {
    return {SelectAndScatterAttributes{window_, select_, scatter_}};
  }
  [[nodiscard]] std::string_view name() const override { return "stablehlo.select_and_scatter"; }
  [[nodiscard]] std::string attributes() const override {
    return fmt::format("{}, select={}, scatter={}", window_text(window_), body_text(select_),
                       body_text(scatter_));
  }

  void verify(const ir::Signature& types) const override {
    expect_counts(types, 3, 1);
    const DType dtype = types.operand().dtype;
    ir::expect_type(types.operand(1), {dtype, window_counts(window_, types.operand())}, "the source");
    ir::expect_type(types.operand(2), {dtype, {}}, "the initial value");
    ir::expect_type(types.result(), types.operand());
    expect_body(select_, std::array{dtype, dtype}, std::array{DType::Pred}, "select");
    expect_body(scatter_, std::array{dtype, dtype}, std::array{dtype}, "scatter");
  }

  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override {
    OpShardingRule rule = types.empty_rule();
    for (int d = 0; d < std::ssize(window_); ++d) {
      if (window_[d].is_trivial()) {
        rule.add_pointwise_factor(d, types.result().shape[d]);
        continue;
      }
      rule.add_factor(std::array{kNoDim, d, kNoDim, kNoDim}, types.operand(1).shape[d],
                      FactorKind::NeedReplication);
      rule.add_factor(std::array{d, kNoDim, kNoDim, d}, types.result().shape[d], FactorKind::Permutation);
    }
    return rule;
  }

  [[nodiscard]] OpShardingRule partition_rule(const ir::Signature& types) const override {
    return sliding_rule(window_, types);
  }

  // A device selects in every window that reaches into its tile.
  [[nodiscard]] std::optional<Range> window(const ir::Signature& types, int operand, int dim,
                                            const Range& tile) const override {
    if (window_[dim].is_trivial()) return std::nullopt;
    const Range windows = windows_of(types, dim, tile);
    if (operand == 1 || windows.empty()) return windows;
    return window_[dim].indices_read(windows, {0, window_[dim].size});
  }

  [[nodiscard]] double flops(const ir::Signature& /*types*/, const Shape& work) const override {
    double comparisons = product_of(work);
    for (const WindowDimension& dim : window_)
      comparisons *= static_cast<double>(dim.size) / static_cast<double>(dim.stride);
    return comparisons;
  }

  void run(const KernelCall& call) const override {
    const LocalTensor& result = call.results[0];
    fill_with(result.dtype, call.operands[2].data, result.data, volume(result.box));
    Box windows = result.box;
    for (int d = 0; d < std::ssize(windows); ++d) windows[d] = windows_of(call.types, d, result.box[d]);
    if (is_empty(windows)) return;

    std::vector<std::byte> elements = scratch(result.dtype, volume(windows));
    const LocalTensor source{result.dtype, windows, elements.data()};
    copy_overlap(call.operands[1], source, Shape(windows.size()));
    // For each window, the number of the position that it selects, or -1 if it is all padding.
    std::vector<std::int32_t> selected(volume(windows), -1);
    std::vector<std::byte> best = scratch(result.dtype, volume(windows));
    std::int32_t position = 0;
    const auto update = [&](const ScalarFunction& function, const LocalTensor& array,
                            std::vector<WindowArgument> arguments) {
      arguments.push_back({WindowArgument::Place::Everywhere, reinterpret_cast<std::byte*>(&position)});
      PositionUpdate each(call.arithmetic, function, std::move(arguments), volume(windows));
      for_each_position(window_, array.box, windows, [&](std::int64_t number, const WindowLoops& nest) {
        position = static_cast<std::int32_t>(number);
        each.apply(nest);
      });
    };
    using enum WindowArgument::Place;
    const WindowArgument choices{InWindows, reinterpret_cast<std::byte*>(selected.data())};
    update(selection(result.dtype), call.operands[0],
           {{InWindows, best.data()}, choices, {InOperand, call.operands[0].data}});
    update(scattering(result.dtype), result, {{InOperand, result.data}, choices, {InWindows, source.data}});
  }

 private:
  [[nodiscard]] Range windows_of(const ir::Signature& types, int dim, const Range& tile) const {
    return intersect(window_[dim].windows_reading(tile), Range{0, types.operand(1).shape[dim]});
  }

  // (best, selected, element, position) -> (best, selected)
  [[nodiscard]] ScalarFunction selection(DType dtype) const {
    using enum ScalarOp;
    BodyWrapper f({dtype, DType::S32, dtype, DType::S32});
    const int zero = f.add({.kind = Instruction::Kind::Constant, .dtype = DType::S32});
    const int keep =
        f.apply(And, DType::Pred, {f.apply(GreaterEqual, DType::Pred, {1, zero}), f.call(select_, {0, 2})});
    const int best = f.apply(Select, dtype, {keep, 0, 2});
    const int selected = f.apply(Select, DType::S32, {keep, 1, 3});
    return std::move(f).giving({best, selected});
  }

  // (result, selected, source, position) -> result
  [[nodiscard]] ScalarFunction scattering(DType dtype) const {
    BodyWrapper f({dtype, DType::S32, dtype, DType::S32});
    const int result = f.apply(ScalarOp::Select, dtype,
                               {f.apply(ScalarOp::Equal, DType::Pred, {1, 3}), f.call(scatter_, {0, 2}), 0});
    return std::move(f).giving({result});
  }

  Window window_;
  ScalarFunction select_, scatter_;
};

Window read_pooling_window(OpState& state, WindowLists lists) {
  lists.sizes = state.integers({"window_dimensions"});
  lists.strides = state.integers({"window_strides"});
  lists.padding = state.integers({"padding"});
  return make_window(lists, state.types().operands.empty() ? 0 : state.types().operand().rank());
}

const ir::Op* read_reduce_window(OpState& state) {
  Window window = read_pooling_window(state, {.base_dilations = state.integers({"base_dilations"}),
                                              .window_dilations = state.integers({"window_dilations"})});
  return promoting_reduction(state, state.make<ReduceWindow>(std::move(window), state.body(0)));
}

const ir::Op* read_select_and_scatter(OpState& state) {
  Window window = read_pooling_window(state, {});
  ScalarFunction select = state.body(0);
  // `select` takes the operand's dtype, even where `scatter` is wider.
  const ir::Signature& types = state.types();
  expect_counts(types, 3, 1);
  const DType dtype = types.operand().dtype;
  if (dtype != types.result().dtype && select.arguments == std::vector(2, dtype))
    select = with_wider_arguments(select, types.result().dtype);
  return promoting(state, state.make<SelectAndScatter>(std::move(window), std::move(select), state.body(1)),
                   {0, 0, 0});
}

}  // namespace

std::optional<int> cumulative_dim(const Window& window, const ScalarFunction& body, const Shape& operand) {
  const auto slides = [](const WindowDimension& dim) { return !dim.is_trivial(); };
  if (std::ranges::count_if(window, slides) != 1) return std::nullopt;
  const auto dim = static_cast<int>(std::ranges::find_if(window, slides) - window.begin());
  const std::int64_t extent = operand[dim];
  const bool prefix = window[dim] == WindowDimension{.size = extent, .low = extent - 1};
  // A suffix is accumulated from its end, which takes a body that commutes.
  const bool suffix =
      window[dim] == WindowDimension{.size = extent, .high = extent - 1} && reduce_kind_of(body);
  return prefix || suffix ? std::optional(dim) : std::nullopt;
}

const ir::Op* reduce_window_op(ir::Context& context, Window window, ScalarFunction body) {
  return context.op<ReduceWindow>(std::move(window), std::move(body));
}

std::span<const OpImporter> window_importers() {
  static constexpr std::array kImporters{
      OpImporter{"stablehlo.reduce_window", read_reduce_window, true},
      OpImporter{"stablehlo.select_and_scatter", read_select_and_scatter, true}};
  return kImporters;
}

}  // namespace meshard::ops
