// Ops that bring their own code for one device's shards. That code works in the whole arrays' coordinates, so
// one version serves every sharding, even or not. It only moves elements: arithmetic is the back end's.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "dsl/ir/op.hpp"
#include "dsl/ir/scalar.hpp"
#include "dsl/sharding/box.hpp"

namespace meshard::ops {

// A box of an array, with steps of 1, dense and row-major. `data` is null if the box is empty.
struct LocalTensor {
  DType dtype = DType::F32;
  Box box;
  std::byte* data = nullptr;
};

// A ScalarFunction that is ready to run, for one thread.
class ScalarProgram {
 public:
  ScalarProgram() = default;
  ScalarProgram(const ScalarProgram&) = delete;
  ScalarProgram& operator=(const ScalarProgram&) = delete;
  virtual ~ScalarProgram() = default;

  // On `count` contiguous elements of each. A result may be one of the arguments.
  virtual void apply(std::span<const std::byte* const> arguments, std::span<std::byte* const> results,
                     std::int64_t count) = 0;
};

// c[m, n] = a[m, k] b[k, n], all dense and row-major, and of one dtype.
struct LocalProduct {
  DType dtype = DType::F32;
  std::int64_t m = 0, n = 0, k = 0;
  const std::byte* a = nullptr;
  const std::byte* b = nullptr;
  std::byte* c = nullptr;
};

// A product of matrices that are scattered in their arrays. Element (i, t) of a is at a_rows[i] + a_terms[t],
// (t, j) of b at b_terms[t] + j * b_col, and (i, j) of c at c_rows[i] + j * c_col.
struct IndexedProduct {
  DType dtype = DType::F32;
  std::int64_t n = 0;
  const std::byte* a = nullptr;
  std::span<const std::int64_t> a_rows, a_terms;
  const std::byte* b = nullptr;
  std::span<const std::int64_t> b_terms;
  std::int64_t b_col = 1;
  std::byte* c = nullptr;
  std::span<const std::int64_t> c_rows;
  std::int64_t c_col = 1;
};

// The arithmetic that a back end lends to a kernel.
class Arithmetic {
 public:
  Arithmetic() = default;
  Arithmetic(const Arithmetic&) = delete;
  Arithmetic& operator=(const Arithmetic&) = delete;
  virtual ~Arithmetic() = default;

  virtual std::unique_ptr<ScalarProgram> compile(const ScalarFunction& function) = 0;
  virtual void multiply(const LocalProduct& product) = 0;
  // Unless a back end can do better, it gathers dense matrices for `multiply`.
  virtual void multiply_indexed(const IndexedProduct& product);
  // Writes what leaves any element as it is under the reduction: -0.0 for a sum of floats.
  virtual void fill_identity(Mode reduce_kind, DType dtype, std::byte* data, std::int64_t count) = 0;
};

struct KernelCall {
  const ir::Signature& types;  // of the whole arrays
  BoxView work;                // this device's range of each factor of the partition rule; may be empty
  std::span<const LocalTensor> operands;
  std::span<const LocalTensor> results;  // to be written whole; the kernel is not called if all are empty
  Arithmetic& arithmetic;
};

// For counts of flops, which may exceed 64 bits.
double product_of(std::span<const std::int64_t> sizes);

struct KernelAttributes;

class KernelOp : public ir::Op {
 public:
  KernelOp() : Op(ir::OpKind::Kernel) {}

  // See kernel_attributes.hpp. Every op that can run overrides it.
  [[nodiscard]] virtual KernelAttributes kernel_attributes() const;

  // The splits that `run` can take, which may be other than those that Shardy propagates. Every dimension has
  // exactly one factor, whose size is the dimension's unless the dimension has a `window`. A device gets, of
  // each tensor, the ranges of its factors.
  //
  //   PassThrough, Permutation   every result has the factor
  //   Reduction                  no result has it; `reduce_kind` joins the devices' partial results
  //   NeedReplication            never split
  [[nodiscard]] virtual OpShardingRule partition_rule(const ir::Signature& types) const = 0;
  [[nodiscard]] virtual Mode reduce_kind() const { return Mode::Sum; }
  // For a dimension that is read through a sliding window: the indices read for `tile`, a non-empty range of
  // the dimension's factor. They may lie outside the operand; the device gets at least those within it.
  [[nodiscard]] virtual std::optional<Range> window(const ir::Signature& /*types*/, int /*operand*/,
                                                    int /*dim*/, const Range& /*tile*/) const {
    return std::nullopt;
  }

  // Of a device whose ranges of the factors have these sizes.
  [[nodiscard]] virtual double flops(const ir::Signature& /*types*/, const Shape& /*work*/) const {
    return 0;
  }
  // Whether those are the multiplications and additions of a product.
  [[nodiscard]] virtual bool is_matmul() const { return false; }
  // Result i is operand i with some elements changed, and `run` copes with the two being one buffer.
  [[nodiscard]] virtual bool updates_in_place() const { return false; }
  // What to tell a user who runs an op that can only be planned; otherwise empty.
  [[nodiscard]] virtual std::string why_it_cannot_run() const { return {}; }

  virtual void run(const KernelCall& call) const = 0;

  // Runs the op once for each index of the new dimension.
  [[nodiscard]] const ir::Op* batched(ir::Builder& builder, const ir::Signature& types) const override;
};

}  // namespace meshard::ops
