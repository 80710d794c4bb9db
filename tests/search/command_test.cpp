// meshard search, as a user meets it.
#include <set>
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

// A step of SGD with momentum for a residual MLP, with no sharding.
constexpr const char* kTraining = R"(
const B = 64
const D = 32
input x: f32[B, 8, D] = random(1)
input up[2]: f32[D, 4 * D] = random(2)
input down[2]: f32[4 * D, D] = random(3)
input up_velocity[2]: f32[D, 4 * D] = random(4)
def loss(up, down):
    h = x
    for i in range(2):
        h = h + jnp.tanh(h @ up[i] / D) @ down[i] / D
    return jnp.mean(h * h)
up_gradient, down_gradient = jax.grad(loss, argnums=(0, 1))(up, down)
velocity = [0.9 * v + g for v, g in zip(up_velocity, up_gradient)]
output new_up = [w - 0.1 * v for w, v in zip(up, velocity)]
output new_down = [w - 0.1 * g for w, g in zip(down, down_gradient)]
output new_up_velocity = velocity
)";

constexpr const char* kFourDevices =
    "version: 1\nname: box\nhosts: 1\ndevices_per_host: 4\nmemory: 1 GiB\nflops: 10 GFLOP/s\n"
    "within_host: {bandwidth: 1 GB/s, latency: 0 us}\nbetween_hosts: {bandwidth: 1 GB/s, latency: 0 us}\n";

struct SearchFolder : Workspace {
  SearchFolder() {
    write("step.shard", kTraining);
    write("box.yaml", kFourDevices);
  }

  [[nodiscard]] json report(const std::string& command, int status = 0) const {
    const Outcome outcome = run("meshard " + command + " --format json");
    INFO(command << "\n" << outcome.err);
    REQUIRE(outcome.status == status);
    return json::parse(outcome.out);
  }
};

void check_beats_alternatives(const json& found) {
  CHECK(found.at("lower_bound_seconds") <= found.at("estimated_seconds"));
  for (const json& other : found.at("alternatives")) {
    INFO(other);
    if (other.at("fits_in_memory"))
      CHECK(found.at("estimated_seconds").get<double>() <=
            other.at("estimated_seconds").get<double>() * (1 + 1e-9));
  }
}

TEST_CASE("a large batch is split, and large weights are") {
  const SearchFolder here;
  const json wide_batch = here.report("search step.shard -D B=4096 --topology box.yaml");
  CHECK(wide_batch.at("mesh").size() == 1);
  CHECK_THAT(wide_batch.at("inputs").at("x").at("spec"), mentions("P('"));
  check_beats_alternatives(wide_batch);

  const json wide_weights = here.report("search step.shard -D B=4 -D D=1024 --topology box.yaml");
  CHECK(wide_weights.at("mesh") == json{{"tensor", 4}});
  CHECK(wide_weights.at("inputs").at("up[0]").at("spec") == "P(None, 'tensor')");
  CHECK(wide_weights.at("inputs").at("down[0]").at("spec") == "P('tensor', None)");
  check_beats_alternatives(wide_weights);
  std::set<std::string> names;
  for (const json& other : wide_weights.at("alternatives")) names.insert(other.at("name").get<std::string>());
  for (const char* name : {"data parallelism", "FSDP", "Megatron"}) CHECK(names.contains(name));
}

TEST_CASE("the export computes what the program does, and state comes back as it went in") {
  const SearchFolder here;
  const json found = here.report("search step.shard --topology box.yaml --export best.mlir");
  for (const std::string name : {"up[0]", "up[1]", "down[0]", "down[1]", "up_velocity[0]", "up_velocity[1]"})
    CHECK(found.at("inputs").at(name).at("spec") == found.at("outputs").at("new_" + name).at("spec"));

  here.write("check.shard",
             "input got: f32[32, 128] = load('got.npy')\ninput wanted: f32[32, 128] = "
             "load('wanted.npy')\nassert allclose(got, wanted)\n");
  here.write("inputs.shard", std::string(kTraining) + "output all = [x, *up, *down, *up_velocity]\n");
  std::string saved;
  std::string given;
  for (int i = 0; i < 7; ++i) {
    saved += " --output 'all[" + std::to_string(i) + "]=" + std::to_string(i) + ".npy'";
    given += " --input arg" + std::to_string(i) + "=" + std::to_string(i) + ".npy";
  }
  const Outcome ran =
      here.run("meshard run inputs.shard --output 'new_up[0]=wanted.npy'" + saved +
               " && meshard run best.mlir --output result0=got.npy" + given + " && meshard run check.shard");
  INFO(ran.out << ran.err);
  CHECK(ran.status == 0);
}

TEST_CASE("memory counts activations, and what would fit does") {
  const SearchFolder here;
  const std::string search = "search step.shard --topology box.yaml";
  const json roomy = here.report(search);
  const json crowded = here.report(
      search + " --export best.mlir --memory " + roomy.at("argument_bytes_per_device").dump() + "B", 1);
  CHECK(crowded.at("fits_in_memory") == false);
  CHECK(!here.has("best.mlir"));
  CHECK(crowded.at("peak_bytes_per_device") < roomy.at("peak_bytes_per_device"));
  const json tight = here.report(search + " --memory " + crowded.at("peak_bytes_per_device").dump() + "B");
  CHECK(tight.at("peak_bytes_per_device") <= crowded.at("peak_bytes_per_device"));

  const Outcome page = here.run("meshard " + search + " --memory 300KB");
  CHECK(page.status == 1);
  CHECK_THAT(page.out, mentions("Nothing found fits in 293 KiB on 4 devices of box") &&
                           mentions("devices   8, on mesh"));
}

TEST_CASE("the program's own shardings are kept, unless the search is fresh") {
  const SearchFolder here;
  here.write("own.shard",
             "mesh m(a=2, b=2)\ninput x: f32[4096, 16] sharded P(None, ('b', 'a'))\ninput w: f32[16, 16]\n"
             "input z: f32[4096, 16] sharded P('a', UNCONSTRAINED)\n"
             "h = with_sharding_constraint(x @ w, P('b', None))\noutput y = h + z\n");
  const json kept = here.report("search own.shard --topology box.yaml");
  CHECK(kept.at("mesh") == json{{"a", 2}, {"b", 2}});
  CHECK(kept.at("inputs").at("x").at("spec") == "P(None, ('b', 'a'))");
  CHECK_THAT(kept.at("inputs").at("z").at("spec"), mentions("P('a', "));
  CHECK(kept.at("values").at("h").at("spec") == "P('b', None)");
  check_beats_alternatives(kept);

  const json fresh = here.report("search own.shard --topology box.yaml --fresh");
  CHECK(fresh.at("bytes_moved") == 0);
  CHECK(fresh.at("alternatives").back().at("name") == "the program's own");
  CHECK(fresh.at("alternatives").back().at("estimated_seconds") <=
        here.report("plan own.shard --topology box.yaml").at("estimated_seconds"));
  CHECK(here.report("search own.shard --topology box.yaml --fresh --mesh p=2,q=1,r=-1").at("mesh") ==
        json{{"p", 2}, {"q", 1}, {"r", 2}});
}

TEST_CASE("a constraint on JAX's mesh without axes leaves the mesh to choose") {
  const SearchFolder here;
  here.write("step.mlir", R"mlir(module @step {
  sdy.mesh @empty_mesh = <[]>
  func.func public @main(%a: tensor<4096x64xf32>) -> tensor<4096x64xf32> {
    %0 = sdy.sharding_constraint %a <@empty_mesh, [{?}, {}]> : tensor<4096x64xf32>
    %1 = stablehlo.tanh %0 : tensor<4096x64xf32>
    return %1 : tensor<4096x64xf32>
  }
})mlir");
  const json found = here.report("search step.mlir --topology box.yaml --export best.mlir");
  CHECK(found.at("argument_bytes_per_device") == 4096 * 64 * 4 / 4);
  CHECK(here.run("meshard plan best.mlir").status == 0);
}

TEST_CASE("a search on a mesh without axes prints that mesh in Python") {
  const SearchFolder here;
  const Outcome page =
      here.run("meshard search -e 'input a: f32[8, 8]; output b = a @ a' --hardware h100 --mesh '<[]>'");
  CHECK(page.status == 0);
  CHECK_THAT(page.out, mentions("mesh = jax.make_mesh((), (),\n"));
}

TEST_CASE("a manual region is kept, or dissolved by a fresh search") {
  const SearchFolder here;
  here.write("manual.shard",
             "mesh m(a=4)\ninput x: f32[256, 64]\ninput w: f32[64, 64]\n"
             "f = shard_map(lambda x, w: lax.psum(x @ w, 'a'), mesh=m, in_specs=(P(None, 'a'), P('a')), "
             "out_specs=P())\n"
             "output y = f(x, w)\n");
  CHECK(here.report("search manual.shard --topology box.yaml").at("bytes_moved") > 0);
  CHECK(here.report("search manual.shard --topology box.yaml --fresh").at("bytes_moved") == 0);
}

TEST_CASE("a module gets the same answer on any number of threads, and rules that params reads back") {
  const SearchFolder here;
  const std::string search =
      "search $SOURCE/examples/train_step.mlir --fresh --topology box.yaml --mesh fsdp=4";
  const json found = here.report(search + " --threads 1 --rules rules.yaml");
  CHECK(found == here.report(search + " --threads 3"));
  check_beats_alternatives(found);

  json tensors;
  json wanted;
  for (const auto& [path, input] : found.at("inputs").items()) {
    std::string name;
    for (const char c : path) {
      if (c != '\'' && c != ']') name += c == '[' ? '.' : c;
    }
    tensors[name] = input.at("type");
    wanted[name] = input.at("spec");
  }
  here.write("tensors.yaml", tensors.dump());
  const json placed = here.report("params tensors.yaml --rules rules.yaml --mesh fsdp=4").at("tensors");
  CHECK(placed.size() == wanted.size());
  for (const json& tensor : placed)
    CHECK(tensor.at("spec") == wanted.at(tensor.at("name").get<std::string>()));
  CHECK(found.at("rules").size() <= 6);
}

TEST_CASE("a search that is out of time still beats the usual plans") {
  const json found =
      SearchFolder().report("search step.shard --hardware tpu-v5e --device-count 4 --time-limit 0");
  CHECK(found.at("ran_out_of_time") == true);
  CHECK(found.at("meshes_searched") == 0);
  CHECK(!found.at("alternatives").empty());
  check_beats_alternatives(found);
}

TEST_CASE("the page starts with the verdict, fits in 120 columns, and keeps names as text") {
  const SearchFolder here;
  here.write(
      "odd.mlir",
      R"mlir(func.func @main(%a: tensor<4096x64xf32> loc("x[\22it's\\n*\22]"), %b: tensor<64x64xf32> loc("w")) -> tensor<4096x64xf32> {
  %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<4096x64xf32>, tensor<64x64xf32>) -> tensor<4096x64xf32>
  return %0 : tensor<4096x64xf32>
})mlir");
  const Outcome page = here.run("meshard search odd.mlir --topology box.yaml");
  CHECK(page.out.starts_with("Best on 4 devices of box: mesh data=4, "));
  CHECK_THAT(page.out, mentions(R"((P('data'), ['*it\'s\n?']))"));
  std::istringstream lines(page.out);
  for (std::string line; std::getline(lines, line);) CHECK(line.size() <= 120);
}

TEST_CASE("a search refuses what it cannot use") {
  const SearchFolder here;
  here.write("own.shard", "mesh m(a=2)\ninput x: f32[8] sharded P('a')\noutput y = x * 2\n");
  here.write("idle.shard", "input x: f32[8]\n");
  for (const auto& [flags, message] : std::vector<std::pair<std::string, std::string>>{
           {"step.shard", "a search needs a cluster"},
           {"step.shard --hardware h100", "nothing says how many devices"},
           {"step.shard --topology box.yaml --device-count 8", "has only 4"},
           {"step.shard --hardware h100 --mesh x=4 --device-count 8", "--mesh has 4 devices"},
           {"step.shard --topology box.yaml --export step.shard", "would replace 'step.shard'"},
           {"step.shard --topology box.yaml --export a --rules a", "which is also --export"},
           {"step.shard --topology box.yaml --time-limit soon", "--time-limit"},
           {"own.shard --hardware h100 --device-count 8", "add --fresh"},
           {"own.shard --hardware h100 --mesh b=2", "add --fresh"},
           {"idle.shard --topology box.yaml", "no output"}}) {
    const Outcome outcome = here.run("meshard search " + flags);
    INFO(flags);
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, mentions(message));
  }
  CHECK(here.read("step.shard") == kTraining);
}

TEST_CASE("a warning tells the user's limit from the chip's memory") {
  const Outcome outcome = SearchFolder().run(
      "meshard search step.shard --hardware h100 --device-count 2 --memory 3000 --format json");
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.err, mentions("--memory gives it 2.93 KiB") && !mentions("h100"));
}

TEST_CASE("devices that only repeat the work are said to be too many") {
  const SearchFolder here;
  CHECK_THAT(here.report("search step.shard --hardware h100 --device-count 64").at("why"),
             mentions("too small for 64 devices") && mentions("1 device would do as well"));
  CHECK_THAT(here.report("search step.shard -D B=4096 --topology box.yaml").at("why"),
             !mentions("too small"));
}

TEST_CASE("an argument's name stands in the Python only if it can") {
  const std::string name = GENERATE("/", "2x", "lambda", "params");
  const SearchFolder here;
  here.write("p.mlir", "module {\nfunc.func public @main(%a: tensor<8xf32> loc(\"" + name +
                           "\")) -> tensor<8xf32> {\n%0 = stablehlo.negate %a : tensor<8xf32>\n"
                           "return %0 : tensor<8xf32>\n}\n}\n");
  CHECK_THAT(here.run("meshard search p.mlir --topology box.yaml").out,
             mentions("shardings('" + name + "', " + (name == "params" ? name : "argument") + ")"));
}

}  // namespace
}  // namespace meshard
