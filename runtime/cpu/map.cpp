// The Map kernel, with and without a reduction.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "dsl/support/checked.hpp"
#include "runtime/cpu/fused_expr.hpp"
#include "runtime/host_source.hpp"
#include "runtime/lower/strides.hpp"
#include "runtime/scalar_ops.hpp"

namespace meshard::cpu {
namespace {

constexpr std::int64_t kShort = 16;  // elements: too few for vectors to pay

// Results are made in strips along the last kept dimension. Where there are too few strips to share out,
// each one's reduced indices are cut into segments, whose totals are reduced at the end. Both depend on the
// shapes alone, so the order of a reduction never follows the number of threads.
class Reduction {
 public:
  Reduction(const kernel::Map& map, const MapTask& task, std::shared_ptr<const FusedExpr> fused,
            std::byte* arena)
      : fused_(std::move(fused)),
        arena_(arena),
        reduce_kind_(map.reduce_kind),
        dtype_(map.expression.back().dtype),
        loops_(reduce_loops(map.reduce_kind, loop_dtype(dtype_))),
        rounding_(loops_.total, dtype_),
        shape_(task.shape),
        to_(in_bytes(task.to, byte_width(dtype_))) {
    if (shape_.empty()) {
      shape_ = {1};
      to_.strides = {0};
    }
    // A short strip would spend its time between vectors, so a longer dimension takes its place.
    const std::size_t along =
        shape_.back() < kShort ? std::ranges::max_element(shape_) - shape_.begin() : shape_.size() - 1;
    std::swap(shape_[along], shape_.back());
    std::swap(to_.strides[along], to_.strides.back());
    std::int64_t depth = 0;
    for (const MapPiece& piece : task.pieces) {
      pieces_.push_back(prepare(piece, task.shape.empty(), along));
      depth += element_count(piece.reduced);
    }
    const std::int64_t wanted = pieces_[0].across ? kTileSize : kPartSize / depth;
    strip_ = std::clamp<std::int64_t>(wanted, 1, std::min(shape_.back(), kTileSize));
    strips_ = element_count(outer(shape_)) * ceil_div(shape_.back(), strip_);
    constexpr std::int64_t kEnoughParts = 64;
    segments_ = std::max<std::int64_t>(1, std::min(kEnoughParts / strips_, strip_ * depth / (2 * kPartSize)));
    strips_per_part_ = segments_ > 1 ? 1 : ceil_div(kPartSize, strip_ * depth);
    largest_tile_ = std::min(kTileSize, strip_ * depth);
    identities_.resize(strip_ * byte_width(loops_.total));
    fill_elements(loops_.total, scalar::identity(reduce_kind_, dtype_), identities_.data(), strip_);
    if (segments_ > 1) partials_.resize(strips_ * segments_ * strip_);
  }

  [[nodiscard]] std::int64_t parts() const { return ceil_div(strips_, strips_per_part_) * segments_; }

  void run(std::int64_t part) {
    Evaluator evaluator(*fused_, arena_, largest_tile_);
    std::vector<Cursor> cursors(pieces_[0].operands.size());
    Totals own;
    Total* const totals = segments_ > 1 ? &partials_[part * strip_] : own.data();
    const std::int64_t first = part / segments_ * strips_per_part_;
    for (std::int64_t number = first; number < std::min(strips_, first + strips_per_part_); ++number) {
      const Strip strip = strip_at(number);
      std::memcpy(totals, identities_.data(), strip.size * byte_width(loops_.total));
      for (const Piece& piece : pieces_)
        reduce_segment(evaluator, cursors, piece, strip, part % segments_, totals);
      if (segments_ == 1) store(strip, totals);
    }
  }

  void finish() {
    if (segments_ == 1) return;
    const Loop merge = op_loop(scalar::reduce_op(reduce_kind_), loops_.total);
    for (std::int64_t number = 0; number < strips_; ++number) {
      const Strip strip = strip_at(number);
      Total* const totals = &partials_[number * segments_ * strip_];
      for (std::int64_t segment = 1; segment < segments_; ++segment) {
        merge(totals, totals, totals + segment * strip_, nullptr, strip.size);
      }
      store(strip, totals);
    }
  }

 private:
  struct alignas(8) Total {  // room for one of any dtype; narrower ones lie packed at the front
    std::array<std::byte, kWidestElement> bytes;
  };
  using Totals = std::array<Total, kTileSize>;

  struct Piece {
    Shape reduced;
    std::vector<Strided> operands;
    bool across = false;  // vectors run along the strip, rather than along the last reduced dimension
  };
  struct Strip {
    std::int64_t row = 0, first = 0, size = 0;
  };

  static std::span<const std::int64_t> outer(const Shape& shape) {
    return std::span(shape).first(shape.size() - 1);
  }

  // Gives the kept and the reduced dimensions at least one each.
  [[nodiscard]] Piece prepare(const MapPiece& given, bool scalar, std::size_t along) const {
    Piece piece{given.reduced.empty() ? Shape{1} : given.reduced, operands_in_bytes(*fused_, given.operands)};
    int votes_across = 0;
    for (Strided& operand : piece.operands) {
      Shape& strides = operand.strides;
      if (scalar) strides.insert(strides.begin(), 0);
      if (given.reduced.empty()) strides.push_back(0);
      std::swap(strides[along], strides[shape_.size() - 1]);
      const std::int64_t kept = std::abs(strides[shape_.size() - 1]);
      const std::int64_t reduced = std::abs(strides.back());
      if (kept != 0 && reduced != 0) votes_across += kept < reduced ? 1 : -1;
    }

    const bool too_short = std::min(shape_.back(), piece.reduced.back()) < kShort;
    piece.across = too_short ? shape_.back() > piece.reduced.back() : votes_across > 0;
    return piece;
  }

  [[nodiscard]] Strip strip_at(std::int64_t number) const {
    const std::int64_t in_row = ceil_div(shape_.back(), strip_);
    const std::int64_t first = number % in_row * strip_;
    return {number / in_row, first, std::min(strip_, shape_.back() - first)};
  }

  [[nodiscard]] Cursor start_of(const Strided& operand, Strip strip) const {
    const std::int64_t stride = operand.strides[shape_.size() - 1];
    return {
        operand.offset + offset_at(outer(shape_), operand.strides.data(), strip.row) + strip.first * stride,
        0, stride};
  }

  void reduce_segment(Evaluator& evaluator, std::span<Cursor> cursors, const Piece& piece, Strip strip,
                      std::int64_t segment, Total* totals) const {
    const std::int64_t depth = element_count(piece.reduced);
    const std::int64_t share = ceil_div(ceil_div(depth, segments_), kBufferAlignment) * kBufferAlignment;
    const std::int64_t last = std::min(depth, (segment + 1) * share);
    for (std::int64_t position = segment * share; position < last;) {
      const std::int64_t run =
          std::min(last - position, piece.reduced.back() - position % piece.reduced.back());
      for (std::size_t i = 0; i < cursors.size(); ++i) {
        const Shape& strides = piece.operands[i].strides;
        cursors[i] = start_of(piece.operands[i], strip);
        cursors[i].offset += offset_at(piece.reduced, &strides[shape_.size()], position);
        cursors[i].row = strides.back();
        if (!piece.across) std::swap(cursors[i].row, cursors[i].col);
      }
      const Extent block = piece.across ? Extent{run, strip.size} : Extent{strip.size, run};
      reduce_block(evaluator, cursors, block, piece.across, reinterpret_cast<std::byte*>(totals));
      position += run;
    }
  }

  void reduce_block(Evaluator& evaluator, std::span<Cursor> cursors, Extent block, bool across,
                    std::byte* totals) const {
    const int width = byte_width(loop_dtype(dtype_));
    const std::int64_t rows = std::max<std::int64_t>(1, kTileSize / block.cols);
    for (std::int64_t row = 0; row < block.rows; row += rows) {
      for (std::int64_t col = 0; col < block.cols; col += kTileSize) {
        const Extent tile{std::min(rows, block.rows - row), std::min(kTileSize, block.cols - col)};
        evaluator.evaluate(cursors, tile);
        const std::byte* values = evaluator.result(0, tile);
        for (std::int64_t r = row; r < row + tile.rows; ++r, values += tile.cols * width) {
          std::byte* const into = across ? totals : totals + r * byte_width(loops_.total);
          (across ? loops_.each : loops_.all)(into, values, nullptr, nullptr, tile.cols);
        }
        for (Cursor& cursor : cursors) cursor.offset += tile.cols * cursor.col;
      }
      for (Cursor& cursor : cursors) cursor.offset += rows * cursor.row - block.cols * cursor.col;
    }
  }

  void store(Strip strip, const Total* totals) const {
    Totals rounded;
    rounding_.run(reinterpret_cast<std::byte*>(rounded.data()), reinterpret_cast<const std::byte*>(totals),
                  strip.size);
    const int width = byte_width(dtype_);
    copy_tile(arena_, start_of(to_, strip), reinterpret_cast<const std::byte*>(rounded.data()),
              {.col = width}, {1, strip.size}, width);
  }

  std::shared_ptr<const FusedExpr> fused_;
  std::byte* arena_;
  Mode reduce_kind_;
  DType dtype_;
  ReduceLoops loops_;
  Conversion rounding_;
  Shape shape_;
  Strided to_;
  std::vector<Piece> pieces_;
  std::int64_t strip_ = 1, strips_ = 1, strips_per_part_ = 1, segments_ = 1, largest_tile_ = 1;
  std::vector<std::byte> identities_;  // the totals that a strip starts from
  std::vector<Total> partials_;
};

ParallelTask reduction_task(const std::shared_ptr<Reduction>& reduction) {
  const auto run = [reduction](std::int64_t part) {
    reduction->run(part);
    return std::int64_t{0};
  };
  return {reduction->parts(), run, [reduction] { reduction->finish(); }};
}

}  // namespace

std::vector<ParallelTask> tasks_of(const kernel::Map& map, std::byte* arena) {
  const bool reduces = map.reduce_kind != Mode::Replica;
  const std::shared_ptr<const FusedExpr> fused = compile(map.expression, reduces);
  std::int64_t bytes = 0;
  for (const MapTask& task : map.tasks)
    bytes += element_count(task.shape) * byte_width(map.expression.back().dtype);
  std::vector<ParallelTask> tasks;
  tasks.reserve(map.tasks.size());
  for (const MapTask& task : map.tasks) {
    tasks.push_back(reduces ? reduction_task(std::make_shared<Reduction>(map, task, fused, arena))
                            : elementwise_task(fused, arena, task.shape, {task.to}, task.pieces[0].operands,
                                               worth_streaming(bytes), 0));
  }
  return tasks;
}

}  // namespace meshard::cpu
