#include <algorithm>
#include <cmath>

#include "runtime/verify.hpp"
#include "tests/catch.hpp"
#include "tests/runtime/harness.hpp"
#include "tests/runtime/modules.hpp"
#include "tests/runtime/programs.hpp"

namespace meshard::testing {
namespace {

void check_against_reference(const std::string& text) {
  CAPTURE(text);
  for (const RunOptions& options : {RunOptions{}, {.isolate = true}, {.isolate = true, .self_send = true}}) {
    CAPTURE(options.isolate, options.self_send);
    Ran ran(text, options);
    CHECK(ran.report.bytes_moved == ran.plan.bytes_moved);
    // A second run finds the first one's leftovers in every buffer.
    CHECK(ran.execution.run().bytes_moved == ran.plan.bytes_moved);
    for (const std::string& problem : verify(ran.plan, ran.execution).problems) FAIL_CHECK(problem);
  }
}

TEST_CASE("programs give the unsharded result and move the planned bytes") {
  for (const std::string& text : all_programs()) check_against_reference(text);
}

TEST_CASE("random index maps reshard in every mode") {
  for (unsigned seed = 0; seed < 60; ++seed) check_against_reference(random_reshards(seed));
}

TEST_CASE("results are the same bits at any thread count, shared or isolated") {
  std::vector<std::string> programs = other_programs();
  for (const char* const dtype : {"f32", "f64", "bf16"}) {
    programs.push_back(fmt::format(
        "mesh m(x=1)\ninput a: {0}[203, 601]; input b: {0}[601, 157]\nr = a @ b\noutput r", dtype));
  }
  for (const std::string& text : programs) {
    CAPTURE(text);
    const Ran alone(text, {}, {.threads = 1, .deterministic = true});
    const Ran many(text, {.isolate = true}, {.threads = 7, .deterministic = true});
    for (int output = 0; output < std::ssize(alone.plan.outputs); ++output) {
      CHECK((alone.output(output) == many.output(output)));
    }
  }
}

TEST_CASE("the fullest device holds what the plan says") {
  for (const std::string& text : other_programs()) {
    CAPTURE(text);
    const Ran ran(text, {.isolate = true});
    CHECK(std::ranges::max(ran.execution.memory().peak_bytes) == ran.plan.peak_bytes_per_device);
  }
}

TEST_CASE("replicas on one physical device share a buffer") {
  const Ran ran("mesh m(x=64, y=8)\ninput a: f32[256, 256] sharded P()\nr = a + 1\noutput r sharded P()");
  CHECK(std::ranges::max(ran.execution.memory().arena_bytes) < 3 * 256 * 256 * 4);
}

TEST_CASE("buffers are reused once nothing reads them") {
  const Ran ran("mesh m(x=1)\ninput a: f32[64, 64]\nr = a\nfor i in range(40) { r = r @ a }\noutput r");
  CHECK(std::ranges::max(ran.execution.memory().arena_bytes) < 5 * 64 * 64 * 4);
}

TEST_CASE("a large transfer goes in pieces that fit the staging") {
  const Ran ran(
      "mesh m(x=2)\ninput a: s64[1500, 2048] sharded P('x') = arange()\noutput a sharded P(None, 'x')",
      {.isolate = true, .self_send = true});
  CHECK(ran.report.bytes_moved > kStagingBytes / 2);
  CHECK(ran.execution.memory().peak_staging_bytes > 0);
  CHECK(ran.execution.memory().peak_staging_bytes <= kStagingBytes);
  std::int64_t next = 0;
  CHECK(std::ranges::all_of(ran.output<std::int64_t>(), [&](std::int64_t value) { return value == next++; }));
}

TEST_CASE("large results are right where they bypass the cache") {
  const Ran ran(
      "mesh m(x=1)\ninput a: s32[1100, 1003] = arange()\nr = a[:, 1:]; s = a + 1\noutput r; output s");
  const std::vector<int> copied = ran.output<int>(0);
  const std::vector<int> computed = ran.output<int>(1);
  int wrong = 0;
  for (int i = 0; i < std::ssize(copied); ++i)
    wrong += static_cast<int>(copied[i] != i + i / 1002 + 1 || computed[i] != i + 1);
  CHECK(wrong == 0);
}

TEST_CASE("random values depend on neither the sharding nor the mesh") {
  const std::string input = "input a: f32[9, 10] sharded ";
  const std::vector<float> values =
      Ran("mesh m(x=1)\n" + input + "P() = random(7)\noutput a").output<float>();
  CHECK(values == Ran("mesh m(x=2, y=3)\n" + input + "P('y', 'x') = random(7)\noutput a").output<float>());
  CHECK(values != Ran("mesh m(x=1)\n" + input + "P() = random(8)\noutput a").output<float>());
  CHECK(std::ranges::min(values) < -0.8F);
  CHECK(std::ranges::max(values) > 0.8F);
}

TEST_CASE("an argument must be placed as the plan expects, however that is spelt") {
  const std::string text = "mesh m(x=2)\ninput a: s32[4] sharded P('x')\nr = a * 2\noutput r";
  const MeshPtr mesh = make_mesh({.axes = {{"x", 2}}});
  const std::vector<int> numbers = {1, 2, 3, 4};
  const ArraySource callback{.read = [&](int /*chunk*/, BoxView box, std::byte* out) {
    std::memcpy(out, &numbers[box[0].start], sizeof(int) * volume(box));
  }};
  const auto run_with = [&](const Layout& layout) {
    return Ran(text, {.inputs = {{"a", array_from_callback({DType::S32, {4}}, layout, callback)}}})
        .output<int>();
  };
  const IndexMap finer = make_index_map(1, {{0, {{1, 2}}}, {0, {{0, 1}}}, {1, {{2, 4}}}});
  CHECK(run_with(explicit_layout(mesh, finer)) == std::vector{2, 4, 6, 8});
  CHECK_THROWS_WITH(run_with(replicated(mesh, 1)),
                    mentions("argument 'a' is sharded P(") && mentions("expects P('x'"));
}

TEST_CASE("verification reports a wrong element, and replicas that differ") {
  const std::string text = "mesh m(x=2)\ninput a: s32[4] sharded P() = ones()\nr = a * 2\noutput r";
  const Ran ran(text);
  const Verification other_input = verify(ran.plan, ran.execution, {{"a", Initializer{.value = {3, 3}}}});
  REQUIRE(other_input.problems.size() == 1);
  CHECK_THAT(other_input.problems[0], mentions("output 'r'"));

  const ArraySource by_chunk{
      .read = [](int chunk, BoxView box, std::byte* out) { std::memset(out, chunk, 4 * volume(box)); },
      .holds_partials = true};
  const Verification replicas = verify(ran.plan, ran.execution, {{"a", by_chunk}});
  REQUIRE(replicas.problems.size() == 1);
  CHECK_THAT(replicas.problems[0],
             mentions("device 0, chunk 0 and device 1, chunk 0 disagree on element [0]"));
}

// With x = arange(8).
void check_module(const std::string& text, int n, const std::vector<int>& expected, bool bytes_are_planned) {
  const GivenInputs inputs = {{"arg0", Initializer{.kind = Initializer::Kind::Arange}},
                              {"arg1", Initializer{.value = {0, n}}}};
  for (const bool isolate : {false, true}) {
    CAPTURE(text, n, isolate);
    Ran ran(text, {.isolate = isolate, .inputs = inputs});
    const std::int64_t moved = ran.execution.run().bytes_moved;
    CHECK(moved == (bytes_are_planned ? ran.plan.bytes_moved : ran.report.bytes_moved));
    CHECK(ran.output<int>() == expected);
    const Verification found = verify(ran.plan, ran.execution, inputs);
    CHECK(found.problems.empty());
    CHECK(found.unbounded.empty());
  }
}

TEST_CASE("a loop runs as often as its condition says, and may swap what it carries") {
  const auto after = [](int trips) {
    std::vector<int> a = {0, -1, -2, -3, -4, -5, -6, -7};
    std::vector<int> b = a;
    for (int trip = 0; trip < trips; ++trip) {
      std::ranges::transform(a.begin(), a.end(), b.rbegin(), b.rend(), a.begin(), std::plus());
      a.swap(b);
    }
    return b;
  };
  check_module(swapping_loop("%three"), 0, after(3), true);
  for (const int trips : {0, 1, 6}) check_module(swapping_loop("%n"), trips, after(trips), trips == 1);
}

TEST_CASE("a loop's body may read what it carries in any way before that is replaced") {
  constexpr std::array kBodies{
      "a * 3 + b, b",                       // one launch in place
      "(a + b) * 3, (a + b) ^ a",           // two as one, the later of which reads the earlier's target
      "(a + b) ^ b, (a + b) * 3",           // and the other way round
      "a * 3 + b, b - a",                   // a later launch reads the target
      "a[::-1] + b, b.T * 3",               // elements change places
      "a + a[:1], b + b[:, :1]",            // or are read more than once
      "(a + b) * 3, (a + b) ^ a[:, ::-1]",  // by the other launch of a pair
      "b * 3, a + 1",                       // the targets are swapped
      "c, c",                               // one result has two targets
      "c, c @ b",                           // or another reader
  };
  for (const char* body : kBodies) {
    for (const char* spec : {"P()", "P('x')"}) {
      check_against_reference(fmt::format(R"(
import jax
mesh m(x=2)
input x: s32[72, 72] sharded {0} = random(1)
input y: s32[72, 72] sharded {0} = random(2)
def body(trip, carried):
    a, b = carried
    c = barrier(a * 5 + b)
    return {1}
output r = jax.lax.fori_loop(0, 3, body, (x, y)))",
                                          spec, body));
    }
  }
}

TEST_CASE("an index picks its branch, or else the last") {
  check_module(three_branches(), 0, {0, 1, 2, 3, 4, 5, 6, 7}, false);
  check_module(three_branches(), 1, {7, 6, 5, 4, 3, 2, 1, 0}, true);
  for (const int index : {2, 3, -1})
    check_module(three_branches(), index, {0, 1, 4, 9, 16, 25, 36, 49}, false);
}

TEST_CASE("a loop updates what it stacks in place") {
  check_module(stacking_loop(), 0, {0, 7, 14, 21, 28, 35, 42, 49}, true);
  constexpr int kStackBytes = 3 * 8 * 4096 * 4;
  CHECK(Ran(stacking_loop()).execution.memory().arena_bytes[0] < 3 * kStackBytes / 2);
}

TEST_CASE("an op that can only be planned is named") {
  CHECK_THROWS_WITH(
      Ran(module_with("%r = stablehlo.custom_call @mystery(%x) : (tensor<8xi32>) -> tensor<8xi32>")),
      mentions("mystery"));
}

// Rounding after each term would lose every small one.
TEST_CASE("partial results in f16 and bf16 are reduced in f32 and rounded once") {
  for (const auto& [dtype, digits] : {std::pair("bf16", 8), std::pair("f16", 11)}) {
    const double half_ulp = std::ldexp(1.0, -digits);
    const std::string text = fmt::format(R"(mesh m(x=5, y=2)
      input a: {0}[5] sharded P('x') = [1, {1}, {1}, {1}, {1}]
      input b: {0}[5] sharded P('x') = [1.5, {2}, {2}, {2}, {2}]
      wide = broadcast_to(a[:, None], (5, 7))
      output dot sharded P() = (a @ ones((5, 7), {0})).astype(f32)
      output scattered sharded P('x') = sum(wide, axis=0).astype(f32)
      output product sharded P() = prod(b).astype(f32))",
                                         dtype, half_ulp, 1 + 2 * half_ulp);
    for (const RunOptions& options :
         {RunOptions{}, {.isolate = true}, {.isolate = true, .self_send = true}}) {
      CAPTURE(dtype, options.isolate, options.self_send);
      const Ran ran(text, options);
      const std::vector<float> sums(7, static_cast<float>(1 + 4 * half_ulp));
      CHECK(ran.output<float>(0) == sums);
      CHECK(ran.output<float>(1) == sums);
      CHECK(ran.output<float>(2)[0] == 1.5 + 12 * half_ulp);
      CHECK(ran.report.bytes_moved == ran.plan.bytes_moved);
    }
  }
}

TEST_CASE("a large bf16 reduction rounds once, within the staging") {
  if (test_backend()->name() != "cpu") return;  // minutes on the stand-in
  const Ran ran(R"(mesh m(x=3)
    input a: bf16[3] sharded P('x') = [256, 1, 1]
    input b: bf16[3, 5000000] sharded P('x') = ones()
    r = sum(a[:, None] * b, axis=0)
    output r sharded P('x'))",
                {.isolate = true, .self_send = true});
  CHECK(ran.report.bytes_moved > kStagingBytes);
  CHECK(ran.execution.memory().peak_staging_bytes <= kStagingBytes);
  constexpr std::uint16_t k258 = 0x4381;
  CHECK(std::ranges::count(ran.output<std::uint16_t>(), k258) == 5000000);
}

TEST_CASE("a run that cannot fit is refused with the bytes that it needs") {
  CHECK_THROWS_WITH(Ran("mesh m(x=1)\ninput a: u8[1000000, 1000000000]\noutput a"),
                    mentions("1000000000000000 bytes"));
}

}  // namespace
}  // namespace meshard::testing
