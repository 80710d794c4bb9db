// The functions of scalars that scatters, reductions and sorts hold.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "dsl/ops/kernel.hpp"

namespace meshard::ops {

// For an op's attributes: different functions have different texts.
std::string body_text(const ScalarFunction& body);

void expect_body(const ScalarFunction& body, std::span<const DType> arguments, std::span<const DType> results,
                 std::string_view what);
// A body that takes an accumulator of each type's dtype and then an element of each, and gives the
// accumulators.
void expect_reducer(const ScalarFunction& body, std::span<const Type* const> types);

// How many arrays a reduction has, after checking that they are of one shape, that an initial value follows
// for each, and that the body and the number of results suit them.
std::size_t expect_reduction(const ir::Signature& types, const ScalarFunction& body);

// Whether such a body gives just the elements, as that of x.at[i].set(y) does.
bool overwrites(const ScalarFunction& body);

// Adds the body's ops on whole arrays of that shape, and returns its first result.
ir::ValueId map_body(ir::Builder& builder, const ScalarFunction& body, const ir::Values& arrays,
                     const Shape& shape);

// Does targets[to] = body(targets[to], sources[from]), in the order of the calls. Short runs wait until there
// are enough for one call of the body, or until a target recurs.
class Accumulator {
 public:
  Accumulator(Arithmetic& arithmetic, const ScalarFunction& body, std::span<const LocalTensor> sources,
              std::span<const LocalTensor> targets);

  void add(std::int64_t from, std::int64_t to, std::int64_t count);
  // The targets are complete only after this.
  void flush();

 private:
  struct Pending {
    std::int64_t from, to;
  };

  std::span<const LocalTensor> sources_, targets_;
  std::unique_ptr<ScalarProgram> program_;  // null if the body overwrites
  std::vector<Pending> pending_;
  std::vector<bool> waiting_;                    // by hash of a pending target
  std::vector<std::vector<std::byte>> staging_;  // by argument of the body
  std::vector<const std::byte*> arguments_;
  std::vector<std::byte*> results_;
};

}  // namespace meshard::ops
