// plan --against and --partitioner xla, as a user meets them. `./dev oracle` records what XLA saves anew.
#include <fstream>
#include <sstream>
#include <string>

#include <nlohmann/json.hpp>

#include "tests/catch.hpp"
#include "tests/common/workspace.hpp"

namespace meshard {
namespace {

using nlohmann::json;
using testing::Outcome;
using testing::Workspace;

// Each of the six devices of a group receives the five shards that it lacks: 6 * 5 * 64 bytes.
constexpr const char* kGather =
    "mesh m(x=6)\ninput a: f32[96] sharded P('x')\noutput b sharded P() = a * 2\n";

TEST_CASE("a planted mistake comes first, and its fix promises what XLA saved") {
  const Workspace here;
  std::ifstream file("tests/advice/recorded.jsonl");
  int mistakes = 0;
  for (std::string line; std::getline(file, line); ++mistakes) {
    INFO(line);
    const json recorded = json::parse(line);
    const std::string module = "$SOURCE/tests/advice/" + recorded.at("mistake").get<std::string>() + ".mlir";
    const json against =
        json::parse(here.run("meshard plan " + module + " --against --format json").out).at("against");
    CHECK(against.at("xla_bytes") == recorded.at("xla_bytes"));
    const json& fix = against.at("fixes").at(0);
    CHECK(fix.at("bytes_saved") == recorded.at("xla_saves"));
    for (const char* key : {"kind", "source", "name", "to"}) CHECK(fix.at(key) == recorded.at(key));
  }
  CHECK(mistakes == 3);
}

TEST_CASE("the page of fixes names the line, and fits in 120 columns") {
  const Outcome page = Workspace().run("meshard plan $SOURCE/tests/advice/constraint.mlir --against --all");
  CHECK_THAT(page.out, mentions("1. At model.py:35, change the constraint"));
  std::istringstream lines(page.out);
  for (std::string line; std::getline(lines, line);) CHECK(line.size() <= 120);
}

TEST_CASE("a dump's bytes stand in place of the prediction's, line by line") {
  const Workspace here;
  here.write("step.hlo",
             "HloModule jit_train_step, is_scheduled=true, num_partitions=8\n"
             "ENTRY %main_spmd (p: f32[8]) -> f32[8] {\n"
             "  ROOT %r = f32[67108864] all-reduce(%p), replica_groups={{0,1,2,3},{4,5,6,7}}, "
             "metadata={op_name=\"dot\" source_file=\"model.py\" source_line=2}\n}\n");
  const std::string plan = "meshard plan $SOURCE/tests/advice/constraint.mlir --against ";
  const json against = json::parse(here.run(plan + "step.hlo --format json").out).at("against");
  CHECK(against.at("xla_bytes") == 12LL << 28);
  CHECK(against.at("lines").at(0).at("source") == "model.py:2");
  CHECK(against.at("lines").at(0).at("waste") == 12LL << 28);

  CHECK(here.run("sed -i s/num_partitions=8/num_partitions=16/ step.hlo; " + plan + "step.hlo").status == 2);
  CHECK(here.run(plan + "$SOURCE/tests/advice/constraint.mlir").status == 2);
  CHECK_THAT(here.run(plan + "--partitioner xla").err, mentions("with itself"));
  CHECK_THAT(here.run("meshard plan --against step.hlo").err, mentions("name the program first"));
}

TEST_CASE("assertions, budgets and golden files follow the partitioner") {
  const Workspace here;
  const std::string mlp = "meshard plan $SOURCE/examples/megatron_mlp.shard -D BATCH=262144 -D D=8192";
  CHECK(here.run(mlp).status == 1);
  CHECK(here.run(mlp + " --partitioner xla").status == 0);

  here.write("gather.shard", kGather);
  CHECK_THAT(here.run("meshard plan gather.shard").out, mentions("--partitioner xla"));
  CHECK(here.run("meshard plan gather.shard --partitioner xla --max-bytes 1920").status == 0);
  CHECK(here.run("meshard plan gather.shard --partitioner xla --max-bytes 1919").status == 1);
  CHECK(here.run("meshard run gather.shard --partitioner xla --verify").status == 0);
  CHECK_THAT(here.run("meshard hlo gather.shard --partitioner xla --partitioned").out,
             mentions("f32[96] all-gather("));
  CHECK(here.run("meshard test gather.shard --partitioner xla --update").status == 0);
  CHECK_THAT(here.read("gather.golden"), mentions("--partitioner meshard"));
  CHECK(here.run("meshard test gather.shard --partitioner xla").status == 0);
  CHECK(here.run("meshard test gather.shard").status == 1);
}

TEST_CASE("an argument whose name has no word in it gets advice like any other") {
  const Workspace here;
  here.write("p.mlir", R"(module {
  sdy.mesh @mesh = <["x"=4]>
  func.func public @main(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>} loc("/"),
                         %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>})
      -> (tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) {
    %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0]
        : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
    return %0 : tensor<8x8xf32>
  }
})");
  CHECK(here.run("meshard plan p.mlir --against").status == 0);
}

TEST_CASE("a line's reason is that of the collective beside it") {
  const Workspace here;
  const std::string plan = "meshard plan $SOURCE/examples/train_step.mlir --format tsv --against";
  const std::string line = " | grep ^train_step.py:39";
  CHECK_THAT(here.run(plan + line).out, mentions("all-to-all over fsdp") && !mentions("partial"));

  here.write("step.hlo",
             "HloModule jit_train_step, is_scheduled=true, num_partitions=8\n"
             "ENTRY %main_spmd (p: f32[8]) -> f32[8] {\n"
             "  ROOT %r = f32[8] all-reduce(%p), replica_groups={{0,1,2,3,4,5,6,7}}, "
             "metadata={op_name=\"dot\" source_file=\"train_step.py\" source_line=39}\n}\n");
  CHECK_THAT(here.run(plan + " step.hlo" + line).out, mentions("\tpredicted as all-to-all over fsdp: "));
}

}  // namespace
}  // namespace meshard
