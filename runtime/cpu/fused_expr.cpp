#include "runtime/cpu/fused_expr.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "dsl/support/checked.hpp"
#include "runtime/cpu/scratch.hpp"
#include "runtime/host_source.hpp"
#include "runtime/lower/strides.hpp"
#include "runtime/scalar_ops.hpp"

namespace meshard::cpu {
namespace {

class Compiler {
 public:
  FusedExpr finish(std::span<const Instruction> expression, std::span<const int> results, bool widens) && {
    for (const Instruction& instruction : expression) {
      const std::optional<int> rotation = rotate(expression, instruction);
      line_of_.push_back(rotation ? *rotation : translate(instruction));
    }
    for (const int result : results) {
      const int line = widens ? widen(line_of_[result]) : line_of_[result];
      if (fused_.lines[line].result < 0) fused_.lines[line].result = static_cast<int>(fused_.results.size());
      fused_.results.push_back(line);
    }
    drop_unused_lines();
    assign_slots();
    return std::move(fused_);
  }

  FusedExpr finish(const ScalarFunction& function) && {
    for (const Instruction& instruction : function.instructions) line_of_.push_back(translate(instruction));
    for (const int result : function.results) {
      const int line = line_of_[result];
      fused_.results.push_back(fused_.lines[line].operand >= 0 ? convert(line, dtype_of(line)) : line);
    }
    return std::move(fused_);
  }

 private:
  [[nodiscard]] DType dtype_of(int line) const { return fused_.lines[line].dtype; }

  int add(FusedExpr::Line line) {
    fused_.lines.push_back(std::move(line));
    wide_.push_back(-1);
    return static_cast<int>(fused_.lines.size()) - 1;
  }

  int convert(int line, DType dtype) {
    const Conversion conversion(dtype_of(line), dtype);
    for (const auto& [to, loop] : conversion.steps())
      line = add({.dtype = to, .loop = loop, .arguments = {line}});
    return line;
  }

  int as(int line, DType dtype) { return dtype_of(line) == dtype ? line : convert(line, dtype); }

  int widen(int line) {
    if (wide_[line] < 0) {
      const int wide = as(line, loop_dtype(dtype_of(line)));
      wide_[line] = wide;
    }
    return wide_[line];
  }

  int translate(const Instruction& instruction) {
    const DType dtype = instruction.dtype;
    if (instruction.kind == Instruction::Kind::Constant)
      return add({.dtype = dtype, .constant = instruction.constant});
    if (instruction.kind == Instruction::Kind::Read) {
      const int operand = instruction.arguments[0];
      std::vector<int>& widths = fused_.operand_widths;
      widths.resize(std::max<std::size_t>(widths.size(), operand + 1));
      widths[operand] = byte_width(dtype);
      return add({.dtype = dtype, .operand = operand});
    }
    std::vector<int> arguments;
    arguments.reserve(instruction.arguments.size());
    for (const int argument : instruction.arguments) arguments.push_back(line_of_[argument]);
    if (instruction.op == ScalarOp::Convert) return as(arguments[0], dtype);
    if (instruction.op == ScalarOp::Select) {
      return add({.dtype = dtype, .loop = select_loop(dtype), .arguments = arguments});
    }
    if (instruction.op == ScalarOp::BitcastConvert)
      return add({.dtype = dtype, .loop = copy_loop(dtype), .arguments = arguments});
    if (instruction.op == ScalarOp::NextAfter) return next_after(arguments);
    if (is_integer(dtype) && loop_dtype(dtype) != dtype)
      return as(narrow_integer_op(instruction.op, arguments), dtype);
    for (int& argument : arguments) argument = widen(argument);
    const Loop loop = op_loop(instruction.op, dtype_of(arguments[0]));
    const BlockLoop block = block_loop(instruction.op, dtype_of(arguments[0]));
    return as(add({.dtype = loop_dtype(dtype), .loop = loop, .block = block, .arguments = arguments}), dtype);
  }

  // Three of the five ops in a round of threefry are a rotation, which takes one loop.
  std::optional<int> rotate(std::span<const Instruction> expression, const Instruction& instruction) {
    const auto is = [](const Instruction& candidate, ScalarOp op) {
      return candidate.kind == Instruction::Kind::Apply && candidate.op == op;
    };
    if (!is(instruction, ScalarOp::Or) || instruction.dtype != DType::U32) return std::nullopt;
    const Instruction& left = expression[instruction.arguments[0]];
    const Instruction& right = expression[instruction.arguments[1]];
    if (!is(left, ScalarOp::ShiftLeft) || !is(right, ScalarOp::ShiftRightLogical) ||
        left.arguments[0] != right.arguments[0])
      return std::nullopt;
    return add({.dtype = DType::U32,
                .loop = rotate_loop(false),
                .uniform = rotate_loop(true),
                .arguments = {line_of_[left.arguments[0]], line_of_[left.arguments[1]],
                              line_of_[right.arguments[1]]}});
  }

  // For an op that keeps its operands' dtype.
  int apply(ScalarOp op, const std::vector<int>& arguments) {
    const DType dtype = dtype_of(arguments[0]);
    return add({.dtype = dtype, .loop = op_loop(op, dtype), .arguments = arguments});
  }

  // The next number depends on the dtype, so the operands stay in theirs.
  int next_after(const std::vector<int>& arguments) {
    if (const DType dtype = dtype_of(arguments[0]); is_small_float(dtype)) {
      bad_input("the CPU back end cannot run next_after on " + std::string(dtype_name(dtype)),
                "it runs on the floats of eight bits or more that have a sign");
    }
    return apply(ScalarOp::NextAfter, arguments);
  }

  int integer(DType dtype, std::int64_t value) {
    return add({.dtype = dtype, .constant = {.integer = value}});
  }

  // The result is in 32 bits. Some ops would see the bits that widening adds above the number's own.
  int narrow_integer_op(ScalarOp op, std::vector<int> arguments) {
    using enum ScalarOp;
    const int added = 32 - scalar::integer_bits(dtype_of(arguments[0]));
    for (int& argument : arguments) argument = widen(argument);
    const DType wide = dtype_of(arguments[0]);
    if (op == ShiftRightLogical || op == ShiftRightArithmetic || op == Popcnt || op == CountLeadingZeros) {
      const int count = integer(wide, added);
      const int raised = apply(ShiftLeft, {arguments[0], count});
      arguments[0] = apply(op == ShiftRightArithmetic ? op : ShiftRightLogical, {raised, count});
    }
    const int result = apply(op, arguments);
    return op == CountLeadingZeros ? apply(Subtract, {result, integer(wide, added)}) : result;
  }

  // A rotation leaves its two shifts behind, unless something else reads them.
  void drop_unused_lines() {
    std::vector<FusedExpr::Line> all = std::exchange(fused_.lines, {});
    std::vector<bool> used(all.size());
    for (const int result : fused_.results) used[result] = true;
    for (std::size_t i = all.size(); i-- > 0;) {
      for (const int argument : all[i].arguments) used[argument] = used[argument] || used[i];
    }
    std::vector<int> numbers(all.size());
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (!used[i]) continue;
      for (int& argument : all[i].arguments) argument = numbers[argument];
      numbers[i] = static_cast<int>(fused_.lines.size());
      fused_.lines.push_back(std::move(all[i]));
    }
    for (int& result : fused_.results) result = numbers[result];
  }

  // A constant or a result keeps its slot for good; any other value gives it up after its last use.
  void assign_slots() {
    std::vector<FusedExpr::Line>& lines = fused_.lines;
    std::vector<std::size_t> last_use(lines.size());
    for (std::size_t i = 0; i < lines.size(); ++i) {
      for (const int argument : lines[i].arguments) last_use[argument] = i;
    }
    std::vector<int> free;
    for (std::size_t i = 0; i < lines.size(); ++i) {
      if (lines[i].is_constant() || free.empty()) free.push_back(fused_.slots++);
      fused_.slot_width = std::max(fused_.slot_width, byte_width(lines[i].dtype));
      lines[i].slot = free.back();
      free.pop_back();
      for (const int argument : lines[i].arguments) {
        if (last_use[argument] != i || lines[argument].is_constant() || lines[argument].result >= 0) continue;
        free.push_back(lines[argument].slot);
        last_use[argument] = 0;
      }
    }
  }

  FusedExpr fused_;
  std::vector<int> line_of_;  // for each instruction
  std::vector<int> wide_;     // for each line, the one that holds it widened, or -1
};

bool is_dense(Cursor cursor, Extent extent, int width) {
  return (extent.cols == 1 || cursor.col == width) && (extent.rows == 1 || cursor.row == extent.cols * width);
}

bool is_dense(const BlockOperand& value, Extent extent, int width) {
  return is_dense(Cursor{0, value.row, value.col}, extent, width);
}

BlockOperand dense_value(const std::byte* data, Extent extent, int width) {
  return {data, extent.rows > 1 ? extent.cols * width : 0, extent.cols > 1 ? width : 0};
}

// Beyond the expression's own, for the operands of one loop.
constexpr int kSpareSlots = 3;

Cursor dense_cursor(Extent extent, int width) { return {0, extent.cols * width, width}; }

}  // namespace

std::shared_ptr<const FusedExpr> compile(std::span<const Instruction> expression, bool widen) {
  const std::array last = {static_cast<int>(expression.size()) - 1};
  return std::make_shared<const FusedExpr>(Compiler().finish(expression, last, widen));
}

std::shared_ptr<const FusedExpr> compile(std::span<const Instruction> expression,
                                         std::span<const int> results) {
  return std::make_shared<const FusedExpr>(Compiler().finish(expression, results, false));
}

FusedExpr compile(const ScalarFunction& function) { return Compiler().finish(function); }

std::vector<Strided> operands_in_bytes(const FusedExpr& fused, std::vector<Strided> operands) {
  operands.resize(fused.operand_widths.size());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    operands[i] = in_bytes(std::move(operands[i]), fused.operand_widths[i]);
  }
  return operands;
}

// Slots are a few lines more than a tile apart, or they would all compete for the same cache sets.
Evaluator::Evaluator(const FusedExpr& fused, const std::byte* arena, std::int64_t largest_tile)
    : fused_(fused),
      arena_(arena),
      slot_bytes_((ceil_div(fused.slot_width * largest_tile, kBufferAlignment) + 5) * kBufferAlignment),
      scratch_(thread_scratch(slot_bytes_ * (fused.slots + kSpareSlots))),
      values_(fused.lines.size()) {
  for (std::size_t i = 0; i < values_.size(); ++i) {
    const FusedExpr::Line& line = fused.lines[i];
    if (line.loop != nullptr) ++loops_;
    if (!line.is_constant()) continue;
    fill_elements(line.dtype, line.constant, scratch_ + line.slot * slot_bytes_, 1);
    values_[i] = {scratch_ + line.slot * slot_bytes_};
  }
}

BlockOperand Evaluator::read(const FusedExpr::Line& line, Cursor cursor, Extent extent) const {
  if (extent.rows == 1) cursor.row = 0;
  if (extent.cols == 1) cursor.col = 0;
  if (cursor.col == 0 || cursor.col == line.width) return {arena_ + cursor.offset, cursor.row, cursor.col};
  if (cursor.row == 0) extent.rows = 1;
  std::byte* const out = scratch_ + line.slot * slot_bytes_;
  copy_tile(out, dense_cursor(extent, line.width), arena_, cursor, extent, line.width);
  return dense_value(out, extent, line.width);
}

const std::byte* Evaluator::dense(int line, Extent extent, int slot) const {
  const BlockOperand& value = values_[line];
  const int width = fused_.lines[line].width;
  if (is_dense(value, extent, width)) return value.data;
  if (value.row == 0 && value.col == 0) extent = {1, extent.size()};
  std::byte* const out = scratch_ + slot * slot_bytes_;
  copy_tile(out, dense_cursor(extent, width), value.data, {0, value.row, value.col}, extent, width);
  return out;
}

void Evaluator::compute(int number, Extent extent, std::byte* to) {
  const FusedExpr::Line& line = fused_.lines[number];
  Extent own;
  for (const int argument : line.arguments) {
    if (values_[argument].row != 0) own.rows = extent.rows;
    if (values_[argument].col != 0) own.cols = extent.cols;
  }
  std::byte* const out =
      to != nullptr && own.size() == extent.size() ? to : scratch_ + line.slot * slot_bytes_;
  values_[number] = dense_value(out, own, line.width);
  if (line.block != nullptr && own.cols > 1) {
    const BlockOperand& a = values_[line.arguments[0]];
    const BlockOperand& b = values_[line.arguments[1]];
    const bool one_run = own.rows == 1 || (a.row == a.col * own.cols && b.row == b.col * own.cols);
    constexpr std::int64_t kShortestRow = 16;
    if (one_run || own.cols >= kShortestRow) {
      line.block(out, a, b, one_run ? 1 : own.rows, one_run ? own.size() : own.cols);
      return;
    }
  }
  const bool uniform =
      line.uniform != nullptr && std::ranges::all_of(std::span(line.arguments).subspan(1), [&](int argument) {
        return values_[argument].row == 0 && values_[argument].col == 0;
      });
  std::array<const std::byte*, kSpareSlots> operands{};
  const auto count = static_cast<int>(line.arguments.size());
  for (int i = 0; i < count; ++i) {
    operands[i] =
        uniform && i > 0 ? values_[line.arguments[i]].data : dense(line.arguments[i], own, fused_.slots + i);
  }
  (uniform ? line.uniform : line.loop)(out, operands[0], operands[count / 2], operands[count - 1],
                                       own.size());
}

void Evaluator::evaluate(std::span<const Cursor> operands, Extent extent, std::span<std::byte* const> to) {
  // The processor fetches ahead only while a loop reads memory, which most do not. So each loop asks for its
  // share of the tile that follows.
  streams_.clear();
  const auto follow = [&](const std::byte* tile, int width) {
    if (loops_ > 1) streams_.emplace_back(tile + extent.size() * width, extent.size() / loops_ * width);
  };
  for (std::size_t i = 0; i < fused_.operand_widths.size(); ++i) {
    if (is_dense(operands[i], extent, fused_.operand_widths[i]))
      follow(arena_ + operands[i].offset, fused_.operand_widths[i]);
  }
  for (std::size_t i = 0; i < to.size(); ++i) {
    if (to[i] != nullptr) follow(to[i], fused_.lines[fused_.results[i]].width);
  }
  for (int i = 0; i < std::ssize(values_); ++i) {
    const FusedExpr::Line& line = fused_.lines[i];
    if (line.loop != nullptr) {
      for (auto& [next, share] : streams_) {
        prefetch(next, share);
        next += share;
      }
      compute(i, extent, line.result >= 0 && !to.empty() ? to[line.result] : nullptr);
    } else if (line.operand >= 0) {
      values_[i] = read(line, operands[line.operand], extent);
    }
  }
}

const std::byte* Evaluator::result(std::size_t number, Extent extent) const {
  return dense(fused_.results[number], extent, fused_.slots);
}

ParallelTask elementwise_task(std::shared_ptr<const FusedExpr> fused, std::byte* arena, const Shape& shape,
                              const std::vector<Strided>& results, const std::vector<Strided>& operands,
                              bool stream, std::int64_t moved) {
  std::vector<Strided> all = operands_in_bytes(*fused, operands);
  std::vector<int> widths;
  for (std::size_t i = 0; i < results.size(); ++i) {
    widths.push_back(fused->lines[fused->results[i]].width);
    all.push_back(in_bytes(results[i], widths[i]));
  }
  // A result that replaces an operand waits in scratch memory until every line has read that.
  std::vector<bool> waits;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const bool replaces = std::ranges::count(operands, results[i].offset, &Strided::offset) > 0;
    waits.push_back(stream || (replaces && fused->results[i] + 1 < std::ssize(fused->lines)));
  }
  Tiling tiling(shape, std::move(all), kTileSize, kPartSize);
  const std::int64_t parts = tiling.parts();
  return {
      parts, [=, fused = std::move(fused), tiling = std::move(tiling)](std::int64_t part) {
        Evaluator evaluator(*fused, arena, tiling.tile_size());
        std::vector<std::byte*> direct(widths.size());
        const std::int64_t elements = tiling.visit(part, [&](std::span<const Cursor> cursors, Extent extent) {
          const std::span<const Cursor> out = cursors.last(widths.size());
          for (std::size_t i = 0; i < out.size(); ++i)
            direct[i] = !waits[i] && is_dense(out[i], extent, widths[i]) ? arena + out[i].offset : nullptr;
          evaluator.evaluate(cursors, extent, direct);
          for (std::size_t i = 0; i < out.size(); ++i) {
            const std::byte* const result = evaluator.result(i, extent);
            if (result == direct[i]) continue;
            (stream ? stream_tile : copy_tile)(arena, out[i], result, dense_cursor(extent, widths[i]), extent,
                                               widths[i]);
          }
        });
        if (stream) end_streaming();
        return elements * moved;
      }};
}

}  // namespace meshard::cpu
