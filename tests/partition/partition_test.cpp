// What the partitioner promises, with byte counts worked out by hand.
#include <algorithm>

#include "dsl/frontend/shard/program.hpp"
#include "dsl/frontend/stablehlo/import.hpp"
#include "dsl/partition/planner.hpp"
#include "dsl/report/transfers.hpp"
#include "tests/catch.hpp"
#include "tests/common/sharded_module.hpp"

using namespace meshard;

namespace {

Plan plan_of(const std::string& text, const PlanOptions& options = {}) {
  return make_plan(trace(text).module, options);
}

// The collectives that move data, in order.
std::string collectives(const Plan& plan) {
  std::string names;
  for (const Step& step : plan.steps) {
    const auto* transfer = std::get_if<step::Transfer>(&step.action);
    if (transfer == nullptr) continue;
    for (const Phase& phase : transfer->phases) {
      if (phase.bytes_moved > 0)
        names.append(names.empty() ? "" : " ").append(collective_name(phase.collective));
    }
  }
  return names;
}

template <class Action>
auto count(const Plan& plan) {
  return std::ranges::count_if(plan.steps,
                               [](const Step& step) { return std::holds_alternative<Action>(step.action); });
}

}  // namespace

TEST_CASE("a stencil exchanges its halo once, and reads the rest in place") {
  const Plan plan = plan_of(R"(
    mesh m(x=2, y=2)
    input u: f32[16, 16] sharded P("x", "y")
    p = pad(u, 1)
    r = p[:-2, :-2] + p[:-2, 1:-1] + p[:-2, 2:] + p[1:-1, :-2] + p[1:-1, 2:] + p[2:, 1:-1]
    output r sharded P("x", "y"))");
  // A row and a column of 8 for each device, and a corner for each of the lower two.
  CHECK(plan.bytes_moved == 4 * (4 * 16 + 2));
  CHECK(collectives(plan) == "exchange");
  CHECK(count<step::Map>(plan) == 1);
}

TEST_CASE("a chain of movements fetches only what survives") {
  const Plan plan = plan_of(R"(
    mesh m(x=4)
    input a: f32[64, 8] sharded P("x")
    output r sharded P() = pad(tile(flip(a, 0)[3:], (4, 1)), ((2, 0), (0, 0)))[:5])");
  CHECK(plan.bytes_moved == 4 * 3 * 8 * 3);  // three rows, to three devices
}

TEST_CASE("a reshard is reused, but not across a barrier") {
  const std::string start = R"(
    mesh m(x=4)
    input a: f32[64, 8] sharded P("x")
    input w: f32[8, 8] sharded P("x")
    h = a @ w
    output r sharded P("x") = h @ )";
  CHECK(collectives(plan_of(start + "w.T")) == "all-gather");
  CHECK(collectives(plan_of(start + "barrier(w).T")) == "all-gather all-gather");
}

TEST_CASE("dead values and constants cost nothing") {
  const Plan plan = plan_of(R"(
    mesh m(x=4)
    input a: f32[8, 8] sharded P("x")
    input b: f32[8, 8] sharded P(None, "x")
    unused = with_sharding_constraint(a @ b, P())
    mask = iota(s32, (8, 8), 0) > arange(64).reshape(8, 8) % 5
    output r sharded P("x") = where(mask, a, 0)
    output s sharded P(None, "x") = where(mask, b, 0))");
  CHECK(plan.bytes_moved == 0);
  CHECK(count<step::DotGeneral>(plan) == 0);
}

TEST_CASE("the work is split at least as much as the result") {
  // Every device could compute all of h, and then have both outputs for nothing.
  const Plan plan = plan_of(R"(
    mesh m(x=4)
    input a: f32[16, 16] sharded P()
    h = with_sharding_constraint(a @ a, P("x"))
    output h sharded P())");
  CHECK(plan.flops_per_device == 2 * 16 * 16 * 16 / 4.0);
  CHECK(collectives(plan) == "all-gather");
}

TEST_CASE("partial sums are added before they are folded") {
  const Plan plan = plan_of(R"(
    mesh m(x=2)
    input a: f32[8, 64] sharded P(None, "x")
    input b: f32[64, 8] sharded P("x")
    input c: f32[64, 8] sharded P("x")
    output r sharded P() = a @ b + 0.5 * (a @ c))");
  CHECK(collectives(plan) == "all-reduce");
  CHECK(plan.bytes_moved == 2 * 8 * 8 * 4);
}

TEST_CASE("with barriers, 80 layers of FSDP hold at most two layers' gathered weights") {
  const Plan plan = plan_of(R"(
    mesh m(x=8)
    input x: f32[8192, 64] sharded P("x")
    input w[80]: f32[64, 64] sharded P("x")
    hs = [x]
    for i in range(80) {
      hs = hs + [tanh(hs[i] @ w[i])]
    }
    g = hs[80]
    for i in range(79, -1, -1) {
      g = (g * (1 - hs[i + 1] * hs[i + 1])) @ barrier(w[i]).T
    }
    output g sharded P("x"))");
  std::vector<int> gathered(plan.steps.size() + 1);
  for (int s = 0; s < std::ssize(plan.steps); ++s) {
    if (!std::holds_alternative<step::Transfer>(plan.steps[s].action)) continue;
    for (int t = s; t <= plan.arrays[plan.steps[s].result()].last_use; ++t) ++gathered[t];
  }
  CHECK(count<step::Transfer>(plan) == 160);
  CHECK(std::ranges::max(gathered) <= 2);
}

TEST_CASE("under a memory limit, FSDP's weights are gathered again without a barrier") {
  const std::string program = R"(
    mesh m(x=8)
    input h: f32[1024, 64] sharded P("x")
    input w[80]: f32[64, 64] sharded P("x")
    for i in range(80) { h = with_sharding_constraint(tanh(h @ w[i]), P("x")) }
    for i in range(79, -1, -1) { h = with_sharding_constraint(tanh(h @ w[i].T), P("x")) }
    output h)";
  constexpr std::int64_t kWeight = std::int64_t{64} * 64 * 4;
  const Plan kept = plan_of(program);
  CHECK(kept.bytes_moved == 80 * 7 * kWeight);
  CHECK(kept.peak_bytes_per_device > 80 * kWeight);

  const Plan limited = plan_of(program, {.memory_limit = 30 * kWeight});
  CHECK(limited.peak_bytes_per_device <= 30 * kWeight);
  CHECK(limited.bytes_moved > kept.bytes_moved);
  CHECK(limited.bytes_moved < 2 * kept.bytes_moved);  // those that fit are still kept
}

TEST_CASE("a cost for each transfer, or for each flop, can outweigh bytes") {
  // Either both small operands are gathered, or the partial sums of their large product are reduced.
  const std::string program = R"(
    mesh m(x=4)
    input a: f32[64, 4] sharded P(None, "x")
    input b: f32[4, 64] sharded P("x")
    output r sharded P() = a @ b)";
  const Plan by_bytes = plan_of(program);
  CHECK(collectives(by_bytes) == "all-gather all-gather");
  CHECK(by_bytes.bytes_moved == 2 * 3 * 64 * 4 * 4);
  CHECK(by_bytes.flops_per_device == 2 * 64 * 64 * 4);
  CHECK(collectives(plan_of(program, {.cost = {.per_transfer = 1e6}})) == "all-reduce");
  CHECK(plan_of(program, {.cost = {.per_flop = 100}}).flops_per_device == 2 * 64 * 64);
}

TEST_CASE("arrays with index maps compute where they lie") {
  const std::string start = R"(
    mesh m(d=2)
    input a: f32[4, 6] sharded index_map({0: s_[::2], 1: s_[1::2]})
    input b: f32[4, 6] sharded index_map({0: s_[:3], 1: s_[3:]})
  )";
  CHECK(plan_of(start + "output r = a + b").bytes_moved == 6 * 4);  // row 1 of b
  const Plan reduced = plan_of(start + "output r = sum(a * 2, axis=0)");
  CHECK(reduced.bytes_moved == 0);
  CHECK(reduced.arrays[reduced.outputs[0]].layout.mode() == Mode::Sum);
}

TEST_CASE("long chains and many readers plan without blowing up") {
  const Plan plan = plan_of(R"(
    mesh m(x=2)
    input a: f32[600, 4] sharded P("x")
    c = arange(4, dtype=f32)
    rows = a[0]
    turned = a
    for i in range(600) {
      c = c + c
      rows = rows + a[i]
      turned = concatenate([turned[1::2], roll(turned, 1, 1)[::2]])
    }
    output r = rows + c
    output turned)");
  CHECK(plan.outputs.size() == 2);
}

TEST_CASE("the layers of a stacked weight are gathered as those of a family are") {
  const auto layers = [](const std::string& weights) {
    return plan_of("mesh m(x=4, y=2); input " + weights + R"(; input h: f32[512, 64] sharded P("x")
      for i in range(40) { h = tanh(h @ w[i]) }
      for i in range(40) { h = tanh(h @ w[i].T) }
      output h)");
  };
  const Plan family = layers(R"(w[40]: f32[64, 64] sharded P("x", "y"))");
  const Plan stacked = layers(R"(w: f32[40, 64, 64] sharded P(None, "x", "y"))");
  CHECK(stacked.bytes_moved == family.bytes_moved);
  CHECK(collectives(stacked) == collectives(family));
}

TEST_CASE("the layers of a stacked weight are not copied where they are read in place") {
  const Plan plan = plan_of(R"(
    mesh m(x=4)
    input w: f32[40, 64, 64] sharded P()
    input h: f32[512, 64] sharded P("x")
    for v in w { h = h @ v }
    output h)");
  CHECK(count<step::DotGeneral>(plan) == 40);
  CHECK(count<step::Map>(plan) == 0);
}

TEST_CASE("a step that reads a growing cache reads few arrays") {
  const Plan plan = plan_of(R"(
    mesh m(x=4)
    input k: f32[8, 1] sharded P("x")
    for i in range(200) { k = concatenate([k, tanh(sum(k, axis=1, keepdims=True))], axis=1) }
    output k)");
  CHECK(plan.bytes_moved == 0);
  for (const Step& step : plan.steps) REQUIRE(step.reads.size() < 32);
}

TEST_CASE("XLA moves nothing to roll an empty sharded dimension") {
  const std::string text = testing::on_mesh(R"(
    func.func public @main(%a: tensor<0xf32> {<<{"x"}>>}) -> tensor<0xf32> {
      %0 = stablehlo.slice %a [0:0] {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>}
          : (tensor<0xf32>) -> tensor<0xf32>
      %1 = stablehlo.slice %a [0:0] {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>}
          : (tensor<0xf32>) -> tensor<0xf32>
      %2 = stablehlo.concatenate %0, %1, dim = 0
          {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>}
          : (tensor<0xf32>, tensor<0xf32>) -> tensor<0xf32>
      return %2 : tensor<0xf32>
    })");
  CHECK(make_plan(import_stablehlo(text), {.partitioner = Partitioner::Xla}).bytes_moved == 0);
}

TEST_CASE("the arrays live at the peak add up to it, with a donated input and its result as one") {
  const Plan plan = plan_of(R"(
    mesh m(x=2, y=2)
    input a: f32[64, 64] sharded P("x")
    input w: f32[64, 64] sharded P("x")
    donate(a)
    output b = a * 2 + 1
    output c = tanh(b @ w) @ w)");
  std::int64_t live = 0;
  for (const ArrayId id : live_at_peak(plan))
    live += bytes_per_device(plan.arrays[id].type, plan.arrays[id].layout);
  CHECK(plan.peak_bytes_per_device == 48 * 1024);
  CHECK(live == plan.peak_bytes_per_device);
}
