#include "runtime/cpu/multi_output_fusion.hpp"

#include <numeric>

#include "runtime/cpu/copy_elision.hpp"
#include "runtime/cpu/cpu_backend.hpp"
#include "tests/catch.hpp"

namespace meshard::cpu {
namespace {

constexpr std::int64_t kArrayLength = 2500;
constexpr std::int64_t kArrayBytes = kArrayLength * sizeof(std::int32_t);

// arrays[to] = (arrays[a] + arrays[b]) op arrays[c]
Launch sum_then(ScalarOp op, int to, int a, int b, int c, std::vector<int> after = {}) {
  const auto array = [](int number) { return Strided{number * kArrayBytes, {1}}; };
  using enum Instruction::Kind;
  return {
      .kernel =
          kernel::Map{.expression = {{.kind = Read, .dtype = DType::S32, .arguments = {0}},
                                     {.kind = Read, .dtype = DType::S32, .arguments = {1}},
                                     {Apply, DType::S32, ScalarOp::Add, {0, 1}},
                                     {.kind = Read, .dtype = DType::S32, .arguments = {2}},
                                     {Apply, DType::S32, op, {2, 3}}},
                      .tasks = {{{kArrayLength}, array(to), {{.operands = {array(a), array(b), array(c)}}}}}},
      .device = 0,
      .after = std::move(after)};
}

TEST_CASE("two launches with an op in common run as one, and those that read either wait for it") {
  const std::vector launches = {sum_then(ScalarOp::Multiply, 4, 0, 1, 2),
                                sum_then(ScalarOp::Subtract, 5, 0, 1, 3),
                                sum_then(ScalarOp::Xor, 6, 4, 4, 0, {0})};
  const std::vector<MultiOutputFusion> fusions = multi_output_fusions(launches);
  REQUIRE(fusions.size() == 1);
  CHECK(fusions[0].expression.size() == 7);

  std::vector<std::int32_t> arrays(7 * kArrayLength);
  std::iota(arrays.begin(), arrays.end(), 0);
  std::vector<std::int32_t> expected = arrays;
  for (std::int64_t i = 0; i < kArrayLength; ++i) {
    const auto at = [&](int array) -> std::int32_t& { return expected[array * kArrayLength + i]; };
    at(4) = (at(0) + at(1)) * at(2);
    at(5) = (at(0) + at(1)) - at(3);
    at(6) = (at(4) + at(4)) ^ at(0);
  }
  const auto backend = open_cpu_backend({.threads = 2});
  backend->reserve(0, 7 * kArrayBytes);
  backend->upload(0, 0, std::as_bytes(std::span(arrays)));
  backend->prepare(launches)->run();
  backend->download(0, 0, std::as_writable_bytes(std::span(arrays)));
  CHECK(arrays == expected);
}

TEST_CASE("launches stay apart if they share only operands, or the first is needed sooner") {
  const Launch first = sum_then(ScalarOp::Multiply, 4, 0, 1, 2);
  CHECK(multi_output_fusions(std::vector{first, sum_then(ScalarOp::Subtract, 5, 0, 2, 1)}).empty());
  CHECK(multi_output_fusions(std::vector{first, sum_then(ScalarOp::Subtract, 5, 0, 1, 4, {0})}).empty());
  CHECK(multi_output_fusions(std::vector{first, sum_then(ScalarOp::Xor, 6, 4, 4, 4, {0}),
                                         sum_then(ScalarOp::Subtract, 5, 0, 1, 6, {1})})
            .empty());
}

Launch move_of(int to, int from, int writer, std::vector<int> after) {
  const BoxCopy box{{kArrayLength}, {to * kArrayBytes, {1}}, {{from * kArrayBytes, {1}}}};
  return {.kernel = kernel::Copy{.dtype = DType::S32, .boxes = {box}, .moved_from = writer},
          .device = 0,
          .after = std::move(after)};
}

TEST_CASE("a fusion takes over the copies of its results, unless a later launch reads a target") {
  const auto fused_launches = [](const std::vector<Launch>& launches) {
    std::vector<MultiOutputFusion> fusions = multi_output_fusions(launches);
    elide_copies(launches, fusions);
    return fusions.empty() ? std::vector<int>() : fusions[0].launches;
  };
  const Launch first = sum_then(ScalarOp::Multiply, 4, 0, 1, 2);
  CHECK(fused_launches({first, move_of(0, 4, 0, {0})}) == std::vector{0, 1});
  CHECK(fused_launches({first, sum_then(ScalarOp::Subtract, 5, 0, 1, 3), move_of(0, 4, 0, {0, 1}),
                        move_of(1, 5, 1, {0, 1})}) == std::vector{0, 1, 2, 3});
  CHECK(fused_launches({first, sum_then(ScalarOp::Subtract, 5, 0, 2, 3), move_of(0, 4, 0, {0, 1})}).empty());
}

}  // namespace
}  // namespace meshard::cpu
