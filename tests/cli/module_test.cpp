// StableHLO modules as programs: their reports, their flags, and `meshard test` on them.
#include <algorithm>
#include <string>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "dsl/support/text.hpp"
#include "tests/catch.hpp"
#include "tests/common/workspace.hpp"

namespace meshard {
namespace {

using testing::Workspace;

// Five turns of h = h @ w, with the rows of h and of w split over four devices. It is cheapest to gather w,
// f32[8,8], of which each device lacks three quarters; and the loop's own change to w makes that happen each
// turn.
constexpr std::int64_t kGatherBytes = std::int64_t{4} * 192;
const std::string kLoop = R"mlir(module @jit_step attributes {mhlo.num_partitions = 4 : i32} {
  sdy.mesh @mesh = <["x"=4, "unused"=1]>
  func.func public @main(%arg0: tensor<64x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>} loc("batch"), %arg1: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>} loc("params['w']")) -> (tensor<64x8xf32> {jax.result_info = "result"}) {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %0:3 = stablehlo.while(%i = %zero, %h = %arg0, %w = %arg1) : tensor<i32>, tensor<64x8xf32>, tensor<8x8xf32>
    cond {
      %limit = stablehlo.constant dense<5> : tensor<i32>
      %1 = stablehlo.compare LT, %i, %limit, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %1 : tensor<i1>
    } do {
      %one = stablehlo.constant dense<1> : tensor<i32>
      %1 = stablehlo.add %i, %one : tensor<i32>
      %2 = stablehlo.dot_general %h, %w, contracting_dims = [1] x [0] : (tensor<64x8xf32>, tensor<8x8xf32>) -> tensor<64x8xf32> loc(#product)
      %3 = stablehlo.tanh %w : tensor<8x8xf32>
      %4 = sdy.sharding_constraint %3 <@mesh, [{"x"}, {}]> : tensor<8x8xf32>
      stablehlo.return %1, %2, %4 : tensor<i32>, tensor<64x8xf32>, tensor<8x8xf32>
    } loc(#loop)
    return %0#1 : tensor<64x8xf32>
  }
}
#product = loc("/home/ada/model.py":42:8)
#loop = loc("/home/ada/model.py":40:4)
)mlir";

// A weight and its Adam moment for each layer, each weight gathered at a line of its own.
std::string layered_module(int layers) {
  const char* rows = R"(tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>})";
  std::string arguments = fmt::format(R"(%h0: {} loc("batch"))", rows);
  std::string body;
  for (int i = 0; i < layers; ++i) {
    const std::string path = fmt::format("['{}']['layers']['{}']['kernel']", std::string(70, 'm'), i);
    arguments +=
        fmt::format(R"(, %w{0}: {1} loc("params{2}"), %m{0}: {1} loc("opt_state[0].mu{2}"))", i, rows, path);
    body += fmt::format(
        "    %h{1} = stablehlo.dot_general %h{0}, %w{0}, contracting_dims = [1] x [0] : (tensor<8x8xf32>, "
        "tensor<8x8xf32>) -> tensor<8x8xf32> loc(\"model.py\":{1}:1)\n",
        i, i + 1);
  }
  return fmt::format(
      "module @m {{\n  sdy.mesh @mesh = <[\"x\"=4]>\n  func.func @main({}) -> tensor<8x8xf32> {{\n{}    "
      "return %h{} : "
      "tensor<8x8xf32>\n  }}\n}}\n",
      arguments, body, layers);
}

TEST_CASE("a module's JSON counts a loop's transfers as often as they run, at their Python source") {
  const Workspace here;
  here.write("step.mlir", kLoop);
  const testing::Outcome outcome = here.run("meshard plan - --format json < step.mlir");
  REQUIRE(outcome.status == 0);
  const nlohmann::json plan = nlohmann::json::parse(outcome.out);
  CHECK(plan["inputs"]["params['w']"]["sdy"] == R"(#sdy.sharding<@mesh, [{"x"}, {}]>)");
  CHECK(plan["values"]["main/%0#1"]["line"] == 5);
  CHECK(plan["values"]["main/%0#1"]["result"] == 1);
  REQUIRE(plan["steps"].size() == 1);
  CHECK(plan["steps"][0]["times"] == 5);
  CHECK(plan["steps"][0]["bytes_moved"] == 5 * kGatherBytes);
  CHECK(plan["steps"][0]["source"] == "/home/ada/model.py:42");
  CHECK(plan["argument_bytes_per_device"] == (16 + 2) * 8 * 4);
  CHECK(plan["matmul_flops_per_device"] == 5 * 2 * 16 * 8 * 8);
  CHECK(plan["notes"].empty());
}

TEST_CASE("a module's page starts with the verdict, and says what its totals assume") {
  const Workspace here;
  here.write("step.mlir", kLoop);
  const std::string page = here.run("meshard plan step.mlir --memory 1MiB").out;
  CHECK(page.starts_with("jit_step on 4 devices: x=4\n\nPlan:    meshard's own"));
  CHECK_THAT(page, mentions("\nFits:    yes"));
  CHECK_THAT(page, mentions("params['w']") && mentions("model.py:42  all-gather") && !mentions("Note:"));
  CHECK_THAT(here.run("meshard plan step.mlir --memory 100").out, mentions("Fits:    NO"));

  here.write("unknown.mlir", replaced(kLoop, "stablehlo.constant dense<5> : tensor<i32>",
                                      "stablehlo.custom_call @limit() : () -> tensor<i32>"));
  CHECK_THAT(here.run("meshard plan unknown.mlir").out,
             mentions("depends on data is counted once: model.py:40") && mentions("counted as free") &&
                 mentions("\"limit\""));
}

TEST_CASE("--memory decides whether a plan fits, on a topology of either version") {
  const Workspace here;
  here.write("step.mlir", kLoop);
  const std::string cluster = GENERATE(as<std::string>{}, "--hardware h100",
                                       "--topology $SOURCE/examples/topologies/two-workstations.yaml");
  const testing::Outcome outcome = here.run("meshard plan step.mlir --memory 100 --format json " + cluster);
  CHECK(nlohmann::json::parse(outcome.out)["fits_in_memory"] == false);
}

TEST_CASE("a function's transfers belong to the pass that calls it") {
  const Workspace here;
  here.write("step.mlir", R"mlir(module @m {
  sdy.mesh @mesh = <["x"=4]>
  func.func @main(%a: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> (tensor<8xf32>, tensor<8xf32>) {
    %0 = call @gathered(%a) : (tensor<8xf32>) -> tensor<8xf32> loc("jit(step)/jvp(f)"("model.py":1:1))
    %1 = stablehlo.tanh %a : tensor<8xf32>
    %2 = call @gathered(%1) : (tensor<8xf32>) -> tensor<8xf32> loc("jit(step)/transpose(jvp(f))"("model.py":1:1))
    return %0, %2 : tensor<8xf32>, tensor<8xf32>
  }
  func.func private @gathered(%b: tensor<8xf32>) -> tensor<8xf32> {
    %0 = sdy.reshard %b <@mesh, [{}]> : tensor<8xf32> loc("reshard"("model.py":7:1))
    return %0 : tensor<8xf32>
  }
})mlir");
  CHECK_THAT(here.run("meshard plan step.mlir").out,
             mentions("model.py:7  forward   all-gather") && mentions("model.py:7  backward  all-gather"));
}

TEST_CASE("a deep model's page groups its layers, and stays within 100 lines of 120 columns") {
  const Workspace here;
  here.write("deep.mlir", layered_module(60));
  const std::string page = here.run("meshard plan deep.mlir").out;
  const std::vector<std::string_view> lines = lines_of(page);
  CHECK(lines.size() < 100);
  CHECK(std::ranges::max(lines, {}, &std::string_view::size).size() <= 120);
  CHECK_THAT(page, mentions("layers.*.kernel x60") && mentions("--all lists them") && !mentions("opt_state"));
  CHECK_THAT(here.run("meshard plan deep.mlir --all").out,
             mentions("model.py:60 ") && !mentions("--all lists"));
}

TEST_CASE("hlo writes a module without loops, and says what to do about one with them") {
  const Workspace here;
  here.write("flat.mlir", layered_module(1));
  here.write("step.mlir", kLoop);
  CHECK_THAT(here.run("meshard hlo flat.mlir").out,
             mentions(" dot(") && mentions("sharding={devices=[4,1]<=[4]}"));
  const testing::Outcome refused = here.run("meshard hlo step.mlir");
  CHECK(refused.status == 2);
  CHECK_THAT(refused.err,
             mentions("stablehlo.while") && mentions("model.py:40") && mentions("--dump-after=propagate"));
  CHECK_THAT(here.run("meshard hlo step.mlir --dump-after=propagate").out,
             mentions(R"(%17: f32[64,8] <@mesh, [{"x"}, {}]>)") && mentions("stablehlo.while"));
}

TEST_CASE("the dump of a partitioned module has its collectives inside its loops, with the types of shards") {
  const Workspace here;
  here.write("step.mlir", kLoop);
  const std::string dump = here.run("meshard plan step.mlir --dump-after=partition --memory 1MiB").out;
  CHECK_THAT(dump, mentions("f32[2,8] of f32[8,8] P('x', None) = parameter params['w']"));
  const std::size_t loop = dump.find("trip_count=5 {");
  REQUIRE(loop != std::string::npos);
  CHECK_THAT(dump.substr(loop, dump.find("yield(") - loop),
             mentions("f32[8,8] of f32[8,8] P() = all-gather(") && mentions("axes={x}, bytes=768)"));
}

TEST_CASE("flags that cannot apply to a module are refused") {
  const std::string flags =
      GENERATE("-D N=4", "--device-count 8", "--dump-after=nothing", "--dump-after=inline --brief",
               "--brief --format json", "--max-bytes lots");
  const Workspace here;
  here.write("step.mlir", kLoop);
  CHECK(here.run("meshard plan step.mlir " + flags).status == 2);
}

TEST_CASE("a module's golden file outlasts moved lines, but not a change of the plan") {
  const Workspace here;
  here.write("step.mlir", kLoop);
  REQUIRE(here.run("meshard test . --update").status == 0);
  here.write("step.mlir", "\n\n" + replaced(replaced(kLoop, ":42:", ":57:"), "/home/ada", "/ci"));
  CHECK(here.run("meshard test .").out == "1 test: 1 passed\n");
  here.write("step.mlir", replaced(kLoop, "dense<5>", "dense<4>"));
  CHECK(here.run("meshard test step.golden").status == 1);
}

TEST_CASE("a module's test may ask for the comparison with XLA") {
  const Workspace here;
  here.write("step.mlir", "// test: --against\n" + kLoop);
  REQUIRE(here.run("meshard test step.mlir --update").status == 0);
  CHECK(here.read("step.golden").starts_with("XLA:"));
}

TEST_CASE("a budget fails a test that exceeds it, and --update does not bless that") {
  const Workspace here;
  here.write("step.mlir", kLoop);
  const auto with_budget = [&](std::int64_t bytes) {
    return here.run(fmt::format("meshard test step.mlir --update --max-bytes {}", bytes));
  };
  CHECK_THAT(with_budget((5 * kGatherBytes) - 1).out,
             mentions("1 B more than --max-bytes") && mentions("1 failed"));
  CHECK_FALSE(here.has("step.golden"));
  CHECK(with_budget(5 * kGatherBytes).status == 0);
  CHECK(here.run("cat step.mlir | meshard test - --max-memory 1MiB").status == 0);
  CHECK(here.run("cat step.mlir | meshard test - --max-memory 100").status == 1);
  here.write("step.mlir", "// test: --max-memory 100\n" + kLoop);
  CHECK_THAT(here.run("meshard test .").out, mentions("more than --max-memory"));
}

TEST_CASE("a module that only lies among tests is no test") {
  const Workspace here;
  here.write("a.shard", "output r = ones(2)\n");
  here.write("data/step.mlir", kLoop);
  const testing::Outcome outcome = here.run("meshard test . --update");
  CHECK(outcome.out == "updated a.shard\n1 test: 1 updated\n");
  CHECK_THAT(outcome.err, mentions("data/step.mlir"));
}

TEST_CASE("what a failed export leaves passes no budget") {
  const Workspace here;
  here.write("step.mlir", GENERATE("", "\n"));
  const testing::Outcome outcome = here.run("meshard plan step.mlir --max-bytes 1GiB");
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err, mentions("'step.mlir' holds no module"));
}

TEST_CASE("the name of a module's result starts no formula in a table") {
  const Workspace here;
  here.write("step.mlir", R"(module @m {
    func.func public @main(%arg0: tensor<4xf32>) -> (tensor<4xf32> {jax.result_info = "=1+1"}) {
      return %arg0 : tensor<4xf32>
    }
  })");
  CHECK_THAT(here.run("meshard run step.mlir --backend cpu --format tsv").out, mentions("\n\\=1+1\t0\t"));
}

}  // namespace
}  // namespace meshard
