// What the executor asks of a back end, as plain values: kernels over arenas, on queues, joined by events.
//
// Physical devices are numbered across all processes. Each has one arena, and a kernel touches only its own
// device's. Shapes are never empty; dimensions of size 1 are dropped and adjacent ones merged where every
// operand allows, so rank 0 is one element.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "dsl/ops/kernel.hpp"
#include "dsl/partition/plan.hpp"

namespace meshard {

// Every buffer starts at a multiple of this many bytes.
constexpr std::int64_t kBufferAlignment = 64;

// Element (i0, i1, ...) is at byte offset + width * (i0 * strides[0] + ...) of the arena. The strides of
// what is read may be zero or negative.
struct Strided {
  std::int64_t offset = 0;
  Shape strides;
};

// to = ((from[0] + from[1]) + ...) by the kernel's reduction; floats narrower than f32 accumulate in f32 and
// round once. A lone source is copied as bytes, in any dtype. from[0] may be `to` itself; nothing else
// overlaps it.
struct BoxCopy {
  Shape shape;
  Strided to;
  std::vector<Strided> from;
  int arrivals = 0;  // how many of `from` belong to another mesh device, and so count as bytes moved
};

// Part of a reduction: operands' strides cover the task's dimensions and then `reduced`.
struct MapPiece {
  Shape reduced;
  std::vector<Strided> operands;
};

// Without a reduction there is one piece, which has no reduced dimensions. With one there is at least one,
// and each element of `to` is the reduction over all of them.
struct MapTask {
  Shape shape;
  Strided to;
  std::vector<MapPiece> pieces;
};

// One of a matrix's strides is 1 and the other is at least the extent along that one, as BLAS requires.
struct Matrix {
  std::int64_t offset = 0;                                        // in bytes
  std::int64_t batch_stride = 0, row_stride = 0, col_stride = 0;  // in elements, not negative
};

// c[m, n] = a[m, k] b[k, n], `batch` times. c is dense and row-major.
struct Product {
  std::int64_t batch = 1, m = 1, n = 1, k = 1;
  Matrix a, b;
  std::int64_t c = 0;
};

// An index is clipped to [0, extent). If it is then rows.at(r), the result is the element of `table` that
// lies r * row_stride further on; otherwise it is zero (-0.0 in a float). `to` is dense.
struct GatherTask {
  Shape shape;
  std::int64_t to = 0;
  Strided table, indices;
  Range rows;
  std::int64_t row_stride = 0;
};

// Element (i0, i1, ...) of the dense `to` has the row-major position first + i0 * steps[0] + ...
struct GenerateTask {
  Shape shape;
  std::int64_t to = 0;
  std::int64_t first = 0;
  Shape steps;
};

// A box of an array, with steps of 1, dense and row-major. `offset` means nothing if the box is empty.
struct LocalBuffer {
  Box box;
  std::int64_t offset = 0;
};

// Contiguous bytes. An offset is meaningful only to the process that has that device.
struct Message {
  int from = 0, to = 0;  // physical devices; equal only where RunOptions::self_send asks for it
  std::int64_t from_offset = 0, to_offset = 0;
  std::int64_t bytes = 0;  // above 0, and all counted as moved by the receiver
};

struct GroupMember {
  int device = 0;
  std::int64_t from_offset = 0, to_offset = 0;  // never overlapping
};

// The boxes, tasks or products of one kernel are independent of each other.
namespace kernel {

struct Copy {
  DType dtype = DType::F32;
  Mode reduce_kind = Mode::Replica;
  std::vector<BoxCopy> boxes;
  // If the boxes are whole buffers, and nothing else reads their sources: the one launch that wrote those. A
  // back end may have it write the targets instead.
  int moved_from = -1;
};
// See step::Map, but one that only reads comes as a Copy. An operand's dtype is that of the instructions that
// read it.
struct Map {
  std::vector<Instruction> expression;
  Mode reduce_kind = Mode::Replica;  // Replica: no reduction
  std::vector<MapTask> tasks;
};
// Floats narrower than f32 accumulate in f32 and round once; integers wrap in the result's dtype; pred is
// "or" of "and".
struct Gemm {
  DType dtype = DType::F32;  // of the operands
  std::vector<Product> products;
  std::optional<DType> result_dtype;  // none: the operands'
};
struct Gather {
  DType dtype = DType::F32;
  DType index_dtype = DType::S32;
  std::int64_t extent = 0;
  std::vector<GatherTask> tasks;
};
// An Arange or a Random source, in a dtype that computes; scalar_ops.hpp defines their elements.
struct Generate {
  DType dtype = DType::F32;
  Initializer source;
  std::vector<GenerateTask> tasks;
};
// An op's own code, on one device's shards. The op and the types are those of the plan's module, which must
// outlive the launch. A result overlaps no other buffer, except that of an op that updates in place.
struct Local {
  const ops::KernelOp* op = nullptr;
  ir::Signature types;
  Box work;
  std::vector<LocalBuffer> operands, results;
};
// One group of messages, of which this process has at least one end. All processes list messages, and
// exchanges, in one global order.
struct Exchange {
  std::vector<Message> messages;
};
// An all-gather, all-reduce or reduce-scatter that the back end offered to run itself. Every process gets
// the launch, and sees every group. Members are in rank order, and no device is in two groups.
struct Group {
  Collective collective = Collective::AllGather;
  DType dtype = DType::F32;
  Mode reduce_kind = Mode::Replica;
  std::int64_t count = 0;  // elements in the smaller of a member's two buffers
  std::vector<std::vector<GroupMember>> groups;
  std::int64_t bytes_moved = 0;  // this process's share
};

}  // namespace kernel

enum class Queue : std::uint8_t { Compute, Transfer };

// An Exchange or a Group runs on the transfer queue of each of this process's devices that takes part, and
// has no `device` of its own.
struct Launch {
  std::variant<kernel::Copy, kernel::Map, kernel::Gemm, kernel::Gather, kernel::Generate, kernel::Local,
               kernel::Exchange, kernel::Group>
      kernel;
  int device = -1;
  Queue queue = Queue::Compute;
  // The earlier launches that must finish first, ascending: every hazard, whichever queue it is on, so a
  // back end may also ignore the queues' order, except among Exchanges and Groups. Hazards never cross
  // devices: an event is needed only between the two queues of one.
  std::vector<int> after;
  int mesh_device = 0;  // the first whose array it writes, if any: a hint of whose caches have its data
};

}  // namespace meshard
