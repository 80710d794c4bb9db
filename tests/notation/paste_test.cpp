// Types, meshes and shardings as other tools print them.
#include <algorithm>

#include <fmt/core.h>

#include "dsl/params/tree.hpp"
#include "dsl/sharding/notation/notation.hpp"
#include "dsl/sharding/notation/reading.hpp"
#include "dsl/support/decode.hpp"
#include "dsl/support/wording.hpp"
#include "tests/catch.hpp"

using namespace meshard;

namespace {

using Cases = std::vector<std::pair<std::string, std::string>>;

std::string described(const Mesh& mesh) {
  const Shape ids(mesh.devices.begin(), mesh.devices.end());
  return mesh_text(mesh) + (ids.empty() ? "" : " " + join(ids, ","));
}

std::string described(const Layout& layout, const Shape& shape) {
  return layout.is_spec() ? layout_text(layout) : *write_layout(layout, shape, Notation::IndexMap);
}

const Shape kShape = {8, 4};

// Each text, on `mesh`, is the spec or index map beside it.
void check_on(const char* mesh, const Cases& cases, const Shape& shape = kShape) {
  for (const auto& [text, wanted] : cases) {
    INFO(text);
    CHECK(described(read_layout(text, shape, read_mesh(mesh)), shape) == wanted);
  }
}

// Each text brings its mesh.
void check_alone(const Cases& cases, const Shape& shape = kShape) {
  for (const auto& [text, wanted] : cases) {
    INFO(text);
    const Layout layout = read_layout(text, shape, nullptr);
    CHECK(described(layout, shape) + " on " + described(*layout.mesh) == wanted);
  }
}

template <typename Read>
void check_refused(const Cases& cases, Read read) {
  for (const auto& [text, cause] : cases) {
    INFO(text);
    CHECK_THROWS_WITH(read(text), mentions(cause));
  }
}

}  // namespace

TEST_CASE("types") {
  const Cases cases = {
      {"f32[8,4]", "f32[8,4]"},
      {"bfloat16[8, 4]", "bf16[8,4]"},
      {"8x4", "f32[8,4]"},
      {"8×4", "f32[8,4]"},
      {"8x4xbf16", "bf16[8,4]"},
      {"8,4", "f32[8,4]"},
      {"(8, 4)", "f32[8,4]"},
      {"(8,)", "f32[8]"},
      {"()", "f32[]"},
      {"6", "f32[6]"},
      {"f32[]", "f32[]"},
      {"torch.Size([8, 4])", "f32[8,4]"},
      {"tensor<8x4xi32>", "s32[8,4]"},
      {"tensor<f32>", "f32[]"},
      {"tensor<2xcomplex<f64>>", "c128[2]"},
      {"bf16[1024,512]{1,0:T(8,128)(2,1)}", "bf16[1024,512]"},
      {"%p.1 = s8[3,2]{1,0} parameter(0)", "s8[3,2]"},
      {"ShapedArray(int32[8,4], weak_type=True)", "s32[8,4]"},
      {"ShapeDtypeStruct(shape=(8, 4), dtype=bfloat16)", "bf16[8,4]"},
      {"jax.ShapeDtypeStruct((8, 4), jnp.float16)", "f16[8,4]"},
      {"moe/inputs: bfloat16[192,2048,2048]", "bf16[192,2048,2048]"},
  };
  for (const auto& [text, wanted] : cases) {
    INFO(text);
    const ReadType read = read_type(text);
    CHECK(type_text(read.type) == wanted);
    CHECK(read.sharding.empty());
  }
  check_refused({{"", "empty"},
                 {"flaot32[8]", "not a dtype"},
                 {"f32[8,4", "closing ]"},
                 {"f32[-1]", "negative"},
                 {"f32[n,4]", "whole number"},
                 {"tensor<?x4xf32>", "fixed sizes"},
                 {"8x", "fixed sizes"},
                 {"99999999999999999999", "too large"},
                 {"4000000000x4000000000", "too large"}},
                read_type);
}

TEST_CASE("types that carry a sharding") {
  const Cases cases = {
      {"float32[8@x,4]", "f32[8,4] P('x', None)"},
      {"f32[8@(x,y),4]", "f32[8,4] P(('x', 'y'), None)"},
      {"ShapedArray(float32[8@x,4@y])", "f32[8,4] P('x', 'y')"},
      {"float32[8@x,6]{U:y}", "f32[8,6] P('x', None, unreduced={'y'})"},
      {"float32[8,6]{U:(x,y)}", "f32[8,6] P(unreduced={'x', 'y'})"},
      {"float32[8,6]{V:x, U:y}", "f32[8,6] P(unreduced={'y'})"},
      {"float32[8@x,4]{R:y}", "f32[8,4] P('x', None)"},
      {"float32[8@x,2]{V:y}", "f32[8,2] P('x', None)"},
      {"ShapeDtypeStruct(shape=(8, 4), dtype=bfloat16, sharding=NamedSharding(mesh=Mesh('x': 4, 'y': 2, "
       "axis_types=(Auto, Auto)), spec=P('y',), memory_kind=device))",
       "bf16[8,4] P('y', None)"},
      {R"(tensor<8x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"y"}]>})", "f32[8,4] P('x', 'y')"},
      {R"(sdy.sharding_constraint %1 <@mesh, [{?}, {"x"}]> : tensor<8x4xf32>)", "f32[8,4] P(None, 'x')"},
      {"%a = f32[8,4]{1,0} parameter(0), sharding={devices=[4,2]<=[8]}, metadata={op_name=\"a\"}",
       "f32[8,4] P('x', 'y')"},
      {"Spec(i64[16, 2048](S(0)R))", "s64[16,2048] P('x', None)"},
      {"Spec((Shard(dim=0), Replicate()) on (16, 2048)) @ mesh: (4, 2)", "f32[16,2048] P('x', None)"},
      {R"({"mesh": {"axis_names": ["x", "y"], "shape": {"x": 4, "y": 2}}, "partition_spec": ["y", null], "shape": [6, 2]})",
       "f32[6,2] P('y', None)"},
  };
  for (const auto& [text, wanted] : cases) {
    INFO(text);
    const ReadType read = read_type(text);
    const Layout layout = read_layout(read.sharding, read.type.shape, read_mesh("x=4,y=2"));
    CHECK(type_text(read.type) + " " + described(layout, read.type.shape) == wanted);
  }
}

TEST_CASE("meshes") {
  const Cases cases = {
      {"x=4,y=2", "x=4,y=2"},
      {" x = 4, y: 2 ", "x=4,y=2"},
      {"mesh=2,shape=3,devices=1", "mesh=2,shape=3,devices=1"},
      {"2x4", "a=2,b=4"},
      {"(2, 4)", "a=2,b=4"},
      {"mesh m(x=2, y=2) devices [3, 1, 0, 2]", "x=2,y=2 3,1,0,2"},
      {"Mesh(axis_sizes=(4, 2), axis_names=('x', 'y'), axis_types=(Auto, Auto))", "x=4,y=2"},
      {"Mesh('x': 4, 'y': 2, axis_types=(Explicit, Explicit))", "x=4,y=2"},
      {"Mesh(x: 4, y: 2, axis_types=(Explicit, Explicit))", "x=4,y=2"},
      {"Mesh(‘x’: 4, “y”: 2)", "x=4,y=2"},
      {"AbstractMesh('x': 4, 'y': 2, axis_types=(Explicit, Manual), device_kind=cpu, num_cores=None, "
       "platform=cpu)",
       "x=4,y=2"},
      {"AbstractMesh('x': 4, axis_types=(Auto,), device_kind=TPU v5 lite, num_cores=1, platform=tpu)", "x=4"},
      {"AbstractMesh('x': 4, axis_types=(Auto,), device_kind=NVIDIA H100 80GB HBM3, num_cores=132)", "x=4"},
      {"AbstractMesh((), axis_types=())", ""},
      {"AbstractMesh((('x', 2), ('y', 2)))", "x=2,y=2"},
      {"OrderedDict({'x': 4, 'y': 2})", "x=4,y=2"},
      {"OrderedDict([('x', 4), ('y', 2)])", "x=4,y=2"},
      {"(('x', 4), ('y', 2))", "x=4,y=2"},
      {"{'x': 2, 'y': 2}", "x=2,y=2"},
      {"mesh = jax.make_mesh((4, 2), ('x', 'y'))", "x=4,y=2"},
      {"jax.make_mesh((4,), 'x', axis_types=(AxisType.Explicit,) * 1)", "x=4"},
      {"Mesh(np.array(jax.devices()).reshape(4, 2), ('x', 'y'))", "x=4,y=2"},
      {"Mesh(mesh_utils.create_device_mesh((4, 2)), axis_names=('x', 'y'))", "x=4,y=2"},
      {"Mesh(array([[0, 1], [2, 3]]), ('x', 'y'))", "x=2,y=2"},
      {"Mesh(device_ids=array([[0, 2],\n       [1, 3]]), axis_names=('x', 'y'))", "x=2,y=2 0,2,1,3"},
      {"Mesh(array([CpuDevice(id=1), CpuDevice(id=0)], dtype=object), ('x',))", "x=2 1,0"},
      {"I0102 03:04:05.678 train.py:12] Mesh: Mesh('x': 4, 'y': 2)", "x=4,y=2"},
      {"NamedSharding(mesh=Mesh('x': 2, 'y': 2), spec=PartitionSpec('x',))", "x=2,y=2"},
      {R"(sdy.mesh @mesh = <["x"=4, "y"=2]> {stablehlo.mesh = {axes = [{name = "x", size = 4 : i64}, ...]}})",
       "x=4,y=2"},
      {R"(sdy.mesh @m = <["x"=2, "y"=2], device_ids=[3, 2, 1, 0]>)", "x=2,y=2 3,2,1,0"},
      {R"(xla.sdy.meshes="{mesh = #sdy.mesh<[\"x\"=2, \"y\"=2]>}")", "x=2,y=2"},
      {"<[x=2, y=2]>", "x=2,y=2"},
      {"mesh['x'=2,'y'=2], device_ids=([2,2]T(1,0))", "x=2,y=2 0,2,1,3"},
      {"DeviceMesh:([0, 1])", "a=2"},
      {"DeviceMesh([[0, 2], [1, 3]])", "a=2,b=2 0,2,1,3"},
      {"DeviceMesh('cuda', [[0, 1], [2, 3], [4, 5], [6, 7]], mesh_dim_names=('fsdp', 'ep'))", "fsdp=4,ep=2"},
      {"DeviceMesh('cuda', [4, 5], mesh_dim_names=('tp',))", "tp=2 4,5"},
      {"DeviceMesh((dp=2, tp=4), 'cuda', stride=(4, 1))", "dp=2,tp=4"},
      {"DeviceMesh((dp=2, tp=2), 'cuda', stride=(1, 2))", "dp=2,tp=2 0,2,1,3"},
      {"DeviceMesh((tp=4), 'cuda', stride=(1,))", "tp=4"},
      {"DeviceMesh((2, 4), 'cuda', stride=(4, 1))", "a=2,b=4"},
      {"init_device_mesh(device, [2, 2], mesh_dim_names=['dp', 'tp'])", "dp=2,tp=2"},
      {"init_device_mesh(\"cuda\", mesh_shape=(8,))", "a=8"},
      {"xs.Mesh(range(512), (2, 16, 16), ('replica', 'data', 'model'))", "replica=2,data=16,model=16"},
      {"xs.Mesh(device_ids, (2, 4), ('data', 'model'))", "data=2,model=4"},
      {"oneflow.placement(type=\"cuda\", ranks=[[0, 1], [2, 3]])", "a=2,b=2"},
      {R"({"axis_names": ["data", "fsdp"], "shape": {"data": 1, "fsdp": 4}})", "data=1,fsdp=4"},
      {R"({"axis_names": ["data", "fsdp"], "shape": [1, 4]})", "data=1,fsdp=4"},
      {"ici_fsdp_parallelism=-1 ici_tensor_parallelism=2", "fsdp=4,tensor=2"},
      {"dcn_data_parallelism: 2\nici_data_parallelism: 2\nici_tensor_parallelism: 2\n", "data=4,tensor=2"},
  };
  for (const auto& [text, wanted] : cases) {
    INFO(text);
    CHECK(described(*read_mesh(text, {}, 8)) == wanted);
  }
  CHECK(described(*read_mesh("x=-1,y=2", read_devices("[3, 1, 0, 2]"))) == "x=2,y=2 3,1,0,2");
  check_refused({{"", "empty"},
                 {"x", "expected a mesh"},
                 {"x=two", "size for mesh axis 'x'"},
                 {"x=2,y=", "size for mesh axis 'y'"},
                 {"x=0", "size 0"},
                 {"x=2,x=2", "twice"},
                 {"x=-1,y=-1", "more than one"},
                 {"x=-1,y=2", "cannot be inferred"},
                 {"x=65536,y=65536", "limit"},
                 {"Mesh(devices, ('x', 'y'))", "2 axis names but 0 sizes"},
                 {"Mesh(array([[0, 1], [2]]), ('x', 'y'))", "equally long"},
                 {"Mesh(array([0, 1, ..., 4095]), ('x',))", "cut short"},
                 {"P('x')", "expected a mesh"}},
                [](const std::string& text) { return read_mesh(text); });
}

TEST_CASE("PartitionSpecs") {
  check_on(
      "x=4,y=2",
      {{"P()", "P()"},
       {"P(None,)", "P()"},
       {"P('x',)", "P('x', None)"},
       {"P(('y', 'x'),)", "P(('y', 'x'), None)"},
       {"P(UNCONSTRAINED, 'y')", "P(None, 'y')"},
       {"jax.P(P.UNCONSTRAINED, \"y\")", "P(None, 'y')"},
       {"PS(['x', 'y'], ())", "P(('x', 'y'), None)"},
       {"jax.sharding.PartitionSpec(x, y)", "P('x', 'y')"},
       {R"(P(\"x\", \"y\"))", "P('x', 'y')"},
       {"P(“x”, ‘y’)", "P('x', 'y')"},
       {"Partition\nSpec('x',\n    'y')", "P('x', 'y')"},
       {"\"P('x', None)\"", "P('x', None)"},
       {"sharding=P('x')", "P('x', None)"},
       {"spec rows = P('x')", "P('x', None)"},
       {"P('x', unreduced={'y'})", "P('x', None, unreduced={'y'})"},
       {"P('x', unreduced=frozenset({'y'}), reduced=set())", "P('x', None, unreduced={'y'})"},
       {"P(unreduced={'y'}, unreduced_kind='max')", "P(unreduced={'y'}, unreduced_kind=UnreducedKind.max)"},
       {"P('x', reduced={'y'})", "P('x', None)"},
       {"P('x:(2)2', 'x:(1)2')", "P('x:(2)2', 'x:(1)2')"},
       {"P((y, x:(2)2), x:(1)2)", "P(('y', 'x:(2)2'), 'x:(1)2')"},
       {"('y', None)", "P('y', None)"},
       {"(('x', 'y'), None)", "P(('x', 'y'), None)"},
       {"(1, 0)", "P('y', 'x')"},
       {"x, y", "P('x', 'y')"},
       {R"([["x", "y"], null])", "P(('x', 'y'), None)"},
       {"NamedSharding(mesh, P('x'))", "P('x', None)"},
       {"NamedSharding(mesh=AbstractMesh((), axis_types=()), spec=P())", "P()"},
       {R"j({"moe/inputs: bfloat16[8,4]": {"logic_axes": "('batch', None)", "PartitionSpec": "P('x', None)"}})j",
        "P('x', None)"},
       {"naive", "P('x', None)"}});
}

TEST_CASE("JAX's shardings bring their meshes") {
  check_alone({
      {"NamedSharding(mesh=Mesh('x': 4, 'y': 2, axis_types=(Auto, Auto)), spec=P('y',), memory_kind=device)",
       "P('y', None) on x=4,y=2"},
      {"MeshPspecSharding(mesh={'x': 2, 'y': 2}, partition_spec=PartitionSpec('x',))",
       "P('x', None) on x=2,y=2"},
      {"NamedSharding(mesh={'x': 2, 'y': 2}, spec=PartitionSpec('x',), memory_kind=pinned_host)",
       "P('x', None) on x=2,y=2"},
      {"NamedSharding(jax.make_mesh((2,), ('x',)), P(None, 'x'))", "P(None, 'x') on x=2"},
      {"W0102 03:04:05 a.py:1] w is NamedSharding(mesh=Mesh('x': 2), spec=P('x',)) here",
       "P('x', None) on x=2"},
      {"GSPMDSharding({devices=[2,1,4]<=[4,2]T(1,0) last_tile_dim_replicate}, memory_kind=device)",
       "P('b', None) on a=4,b=2"},
      {"OpShardingSharding({devices=[2,2]0,1,2,3})", "P('a', 'b') on a=2,b=2"},
      {"SingleDeviceSharding(device=CpuDevice(id=0), memory_kind=device)", "{0: s_[0:8, 0:4]} on d=1"},
      {"SingleDeviceSharding(device=TpuDevice(id=1, process_index=0, coords=(1,0,0), core_on_chip=0))",
       "{1: s_[0:8, 0:4]} on d=2"},
      {"PositionalSharding([[{TPU 0} {TPU 1}]\n                    [{TPU 3} {TPU 2}]])",
       "{0: s_[0:4, 0:2], 1: s_[0:4, 2:4], 2: s_[4:8, 2:4], 3: s_[4:8, 0:2]} on d=4"},
      {"PositionalSharding([[{CPU 0, 2}] [{CPU 1, 3}]], memory_kind=unpinned_host, shape=(2, 1))",
       "{0: s_[0:4, 0:4], 1: s_[4:8, 0:4], 2: s_[0:4, 0:4], 3: s_[4:8, 0:4]} on a=2,b=2"},
      {"{CpuDevice(id=0): (slice(0, 4, None), slice(None, None, None)), CpuDevice(id=1): (slice(4, 8, "
       "None),)}",
       "{0: s_[0:4, 0:4], 1: s_[4:8, 0:4]} on d=2"},
      {R"({"cGFyYW1z": "{\"sharding_type\": \"NamedSharding\", \"shape\": [2, 2], \"axis_names\": [\"x\", \"y\"], )"
       R"(\"axis_types\": [\"AxisType.Auto\", \"AxisType.Auto\"], \"partition_spec\": [null, \"y\"], )"
       R"(\"device_mesh\": {\"mesh\": [[{\"id\": 0}, {\"id\": 8}], [{\"id\": 2}, {\"id\": 10}]]}}"})",
       "P(None, 'y') on x=2,y=2 0,8,2,10"},
      {R"({"sharding_type": "SingleDeviceSharding", "device_str": "TFRT_CPU_1"})",
       "{1: s_[0:8, 0:4]} on d=2"},
  });
}

TEST_CASE("HLO shardings") {
  check_on(
      "x=2,y=2",
      {{"{replicated}", "P()"},
       {"OpShardingSharding(REPLICATED)", "P()"},
       {"{manual}", "P()"},
       {"{unreduced}", "P(unreduced={'x', 'y'})"},
       {"{maximal device=3}", "{3: s_[0:8, 0:4]}"},
       {"{maximal_mesh[device_id=3]}", "{3: s_[0:8, 0:4]}"},
       {"{{devices=[4,1]<=[4]}}", "P(('x', 'y'), None)"},
       {"devices=[1,4]<=[2,2]T(1,0)", "P(None, ('y', 'x'))"},
       {"{devices=[2,1,2]0,2,1,3 last_tile_dim_replicate}", "P('y', None)"},
       {"{devices=[2,1,2]2,0,1,3 last_tile_dim_replicate}", "P('y', None)"},
       {"sharding={devices=[2,1,2]<=[2,2]T(1,0) last_tile_\ndim_replicate}, metadata={}", "P('y', None)"},
       {R"(mhlo.sharding = "{devices=[2,2]<=[4] metadata={op_name=\22a\22}}")", "P('x', 'y')"},
       {"{devices=[2,2]<=[4] shard_as 1}", "P('x', 'y')"},
       {"{devices=[2,1,2]<=[2,2]T(1,0) last_tile_dims={manual}}", "P('y', None)"},
       {"{devices=[1,1,2,2]<=[4] last_tile_dims={manual, replicated}}", "P()"},
       {"{devices=[2,1,2]<=[4] last_tile_dims={unreduced}}", "P('x', None, unreduced={'y'})"},
       {"{devices=[2,1,2]1,0,2,3 last_tile_dims={unreduced}}", "P('x', None, unreduced={'y'})"},
       {"{devices=[4,1]0,1,3,2}", "{0: s_[0:2, 0:4], 1: s_[2:4, 0:4], 2: s_[6:8, 0:4], 3: s_[4:6, 0:4]}"},
       {"{mesh['p'=2,'q'=2], [{'q'}, {}]}", "P('y', None)"},
       {"{mesh['x'=2,'y'=2], device_ids=(0,2,1,3), [{'x'}, {}]}", "P('y', None)"},
       {"{mesh['p'=8], [{'p'}, {}]}", "P('p', None)"},
       {"{mesh[], replicated}", "P()"}});
  check_alone({
      {"{devices=[2,4,4]<=[2,2,2,4]T(0,2,1,3) last_tile_dim_replicate}",
       "P('a', ('c', 'b')) on a=2,b=2,c=2,d=4"},
      {"{devices=[2,1]4,6}", "{4: s_[0:4, 0:4], 6: s_[4:8, 0:4]} on a=7"},
      {"{mesh['x'=4,'y'=2], [{'x'}, {'y'}]}", "P('x', 'y') on x=4,y=2"},
      {"{mesh[x=4,y=2], [{x:(1)2}, {y, ?}], replicated={x:(2)2}}", "P('x:(1)2', 'y') on x=4,y=2"},
      {"{mesh['x'=2,'y'=2], [{'y'}, {}], manual={'x'}}", "P('y', None) on x=2,y=2"},
      {"{mesh['x'=2,'y'=2], device_ids=(0,2,1,3), [{'x'}, {}]}", "P('x', None) on x=2,y=2 0,2,1,3"},
      {"{mesh['x'=2,'y'=2], device_ids=([2,2]T(1,0)), [{'x'}, {}]}", "P('x', None) on x=2,y=2 0,2,1,3"},
      {"{mesh['x'=2,'y'=2], unreduced=max{'x', 'y'}}",
       "P(unreduced={'x', 'y'}, unreduced_kind=UnreducedKind.max) on x=2,y=2"},
  });
}

TEST_CASE("Shardy attributes") {
  check_on("x=2,y=4,z=1",
           {{R"(#sdy.sharding<@mesh, [{"x"}, {}], unreduced={"y"}>)", "P('x', None, unreduced={'y'})"},
            {R"(#sdy.sharding<@mesh, [{}, {}], unreduced=max{"x"}>)",
             "P(unreduced={'x'}, unreduced_kind=UnreducedKind.max)"},
            {R"(#sdy.sharding_per_value<[<@mesh, [{"z", ?}, {"y", ?}]>]>)", "P('z', 'y')"},
            {R"(<@mesh_xyz, [{"x"}, {"y":(2)2}], replicated={"y":(1)2}>)", "P('x', 'y:(2)2')"},
            {R"([{"x"}p1, {"y",?}p2])", "P('x', 'y')"},
            {"#sdy.sharding<@mesh, [{x}, {y:(2)2}]>", "P('x', 'y:(2)2')"},
            {R"(xla.sdy.sharding="#sdy.sharding<@mesh, [{\"x\"}, {\"y\"}]>")", "P('x', 'y')"},
            {R"("#sdy.sharding<@mesh, [{\22x\22}, {}]>")", "P('x', None)"},
            {R"(#sdy.sharding<@mesh, [{\\\"x\\\"}, {}]>)", "P('x', None)"},
            {"SdyArray([{'y', 'x'}, {}])", "P(('y', 'x'), None)"},
            {"SdyArray([{'y'}, {}], unreduced={'x'})", "P('y', None, unreduced={'x'})"}});
  check_alone({
      {R"(#sdy.sharding<mesh<["x"=2], device_ids=[1, 0]>, [{"x"}, {}]>)", "P('x', None) on x=2 1,0"},
      {"sdy.mesh @m = <[\"x\"=2]>\n  #sdy.sharding<@m, [{}, {\"x\"}]>", "P(None, 'x') on x=2"},
  });
}

TEST_CASE("DTensor placements") {
  check_on("dp=2,tp=2",
           {{"[Shard(0), Replicate()]", "P('dp', None)"},
            {"placements=(Shard(dim=1), Shard(dim=-1))", "P(None, ('dp', 'tp'))"},
            {"(Partial(\"sum\"), Shard(1))", "P(None, 'tp', unreduced={'dp'})"},
            {"(Partial(max), Replicate())", "P(unreduced={'dp'}, unreduced_kind=UnreducedKind.max)"},
            {"(_StridedShard(dim=0, sf=2), Shard(dim=0))", "P(('tp', 'dp'), None)"},
            {"[_StridedShard(0, split_factor=2), Shard(0)]", "P(('tp', 'dp'), None)"},
            {"S(0)R", "P('dp', None)"},
            {"RS(1)", "P(None, 'tp')"},
            {"RR", "P()"},
            {"_S(0, 2)S(0)", "P(('tp', 'dp'), None)"},
            {"P(sum)P(sum)", "P(unreduced={'dp', 'tp'})"},
            {"S(0)[1]S(0)[0]", "P(('tp', 'dp'), None)"},
            {"Spec(S(0)R on (8, 4))", "P('dp', None)"},
            {"Spec(i64[8, 4](S(0)R))", "P('dp', None)"},
            {"(oneflow.sbp.split(dim=0), oneflow.sbp.broadcast)", "P('dp', None)"},
            {"(oneflow.sbp.partial_sum, flow.sbp.split(1))", "P(None, 'tp', unreduced={'dp'})"}});
  check_on("d=2", {{"P(sum)", "P(unreduced={'d'})"}, {"Partial()", "P(unreduced={'d'})"}});
  check_on("sum=2", {{"P(sum)", "P('sum', None)"}});
  check_on("x=2,y=2", {{"[Shard(0), Shard(0)]", "{0: s_[0:3], 1: s_[3:5], 2: s_[5:8], 3: s_[8:10]}"}}, {10});
  check_on("d=2",
           {{"_StridedShard(0, sf=3)", "{0: [s_[0:2], s_[4:6], s_[8:9]], 1: [s_[2:4], s_[6:8], s_[9:10]]}"},
            {"_StridedShard(0, sf=5)", "{0: s_[0:9:2], 1: s_[1:10:2]}"}},
           {10});
  check_alone({
      {"DeviceMesh:([0, 1]), placements=[Shard(dim=0)]", "P('a', None) on a=2"},
      {"DeviceMesh((tp=4), 'cuda', stride=(1,)), (Shard(dim=1),)", "P(None, 'tp') on tp=4"},
      {"Spec((Shard(dim=0), Replicate()) on (8, 4)) @ mesh: (2, 4)", "P('a', None) on a=2,b=4"},
      {"DTensor(local_tensor=tensor([[1., -2.5e+00], ...], device='cuda:0'), device_mesh=DeviceMesh('cuda', "
       "[0, 1]), "
       "placements=(Shard(dim=1),))",
       "P(None, 'a') on a=2"},
      {"[ShardMetadata(shard_offsets=[0, 0], shard_sizes=[8, 4], placement=rank:0/cuda:0),\n"
       " ShardMetadata(shard_offsets=[8, 0], shard_sizes=[0, 4], placement=rank:5/cuda:1)]",
       "{0: s_[0:8, 0:4], 5: s_[8:8, 0:4]} on d=6"},
  });
}

TEST_CASE("index maps") {
  check_on("d=3", {{"{0: [s_[6:8, :], s_[0:4]], 1: (slice(4, 6), slice(None))}",
                    "{0: [s_[6:8, 0:4], s_[0:4, 0:4]], 1: s_[4:6, 0:4]}"},
                   {"{2: -1, 1: np.s_[:-1], 0: []}", "{1: s_[0:7, 0:4], 2: s_[7:8, 0:4]}"},
                   {"{0: s_[..., ::2], 1: s_[-99:99, 1::2]}", "{0: s_[0:8, 0:4:2], 1: s_[0:8, 1:4:2]}"},
                   {"{0: [(slice(None, 4, None), ...)], 1: [(slice(4, None, None), Ellipsis)]}",
                    "{0: s_[0:4, 0:4], 1: s_[4:8, 0:4]}"},
                   {"index_map({0: (), 1: slice(2)}, mode=MAX)",
                    "index_map({0: s_[0:8, 0:4], 1: s_[0:2, 0:4]}, mode=MAX)"},
                   {"make_2d_index_map([0, 8], [0, 4], [[{0, 1}]], mode=SUM)",
                    "index_map({0: s_[0:8, 0:4], 1: s_[0:8, 0:4]}, mode=SUM)"},
                   {"make_2d_index_map([0, 2, 8], [0, 4], [[{0, 2}], [{1}]])",
                    "{0: s_[0:2, 0:4], 1: s_[2:8, 0:4], 2: s_[0:2, 0:4]}"}});
}

TEST_CASE("a bad sharding is refused with its cause") {
  check_refused({{"", "empty"},
                 {"P('x', 'y'", "closing )"},
                 {"P('x)", "closing '"},
                 {"P('x') P('y')", "the end of the sharding"},
                 {"P('x', 'x')", "twice"},
                 {"P('x', reduced={'x'})", "twice"},
                 {"P('z')", "no axis 'z'"},
                 {"P('x', None, 'y')", "rank 2"},
                 {"P('x:(1)3')", "does not divide"},
                 {"P('x', unreducd={'y'})", "unreduced="},
                 {"Shrd(0)", "expected a sharding"},
                 {std::string(100000, '('), "nests"},
                 {"{devices=[4,1]}", "device list was left out"},
                 {"{devices=[4,1]0,1,...}", "device list was left out"},
                 {"{devices=[2,1,2] last_tile_dim_replicate}", "device list was left out"},
                 {"{devices=[4,1]0,1,2}", "needs 4 devices"},
                 {"{devices=[4,1]0,1,2,2}", "device 2 twice"},
                 {"{devices=[4,1]<=[2,2]T(0,0)}", "not a permutation"},
                 {"{devices=[4]<=[4]}", "rank 2"},
                 {"{devices=[2,1]<=[2]}", "on 2 devices"},
                 {"{devices=[0,1]<=[0]}", "size of 0"},
                 {"{maximal device=4}", "device 4"},
                 {"{unknown shard_as 1}", "unknown"},
                 {"{{replicated}, /*index=1*/{devices=[2,1]0,1}}", "tuple of 2"},
                 {"cannot go from sharding {replicated} to {replicated} efficiently", "warning"},
                 {R"(#sdy.sharding<@mesh, [{"x"}]>)", "rank 2"},
                 {"[Shard(0)]", "1 placement"},
                 {"[Shard(2), Replicate()]", "no dimension"},
                 {"[Partial(sum), Partial(max)]", "mix"},
                 {"{0: s_[0:3], 1: s_[4:8]}", "no device holds the elements [3:4, 0:4]"},
                 {"{0: s_[:], 7: s_[:]}", "device 7, chunk 0"},
                 {"{0: s_[:], 7: []}", "device 7"},
                 {"{1: [s_[:], s_[::0]]}", "device 1, chunk 1: the step in dimension 0 is zero"},
                 {"{1: s_[::-1]}", "device 1, chunk 0: the step in dimension 0 is negative"},
                 {"{2: s_[:, :, :]}", "device 2, chunk 0: too many indices"},
                 {"{2: [0, 8]}", "device 2, chunk 1: index 8 is out of range"},
                 {"{2: s_[None]}", "device 2, chunk 0: expected a slice"},
                 {"{0: s_[:], 0: s_[:]}", "device 0 twice"},
                 {"P(unreduced={'x'}, unreduced={'y'})", "unreduced is given twice"},
                 {R"({"partition_spec": ["x"], "partition_spec": ["y"]})", "partition_spec is given twice"},
                 {"[_StridedShard(0, dim=1), Replicate()]", "dim is given twice"},
                 {"{0: s_[:4], ...}", "cut short"},
                 {"{0: [s_[:4], ...]}", "cut short"},
                 {R"({"a": {"partition_spec": []}, "b": {"partition_spec": []}})", "entries for 2 arrays"},
                 {"index_map({0: s_[:]}, mode=MEAN)", "not a mode"},
                 {"make_2d_index_map([0, 8, 4], [0, 4], [[{0}], [{1}]])", "do not rise"}},
                [](const std::string& text) { return read_layout(text, kShape, read_mesh("x=2,y=2")); });
  check_refused(
      {{"P('x')", "needs a mesh"}, {"{replicated}", "needs a mesh"}, {"[Shard(0)]", "needs a mesh"}},
      [](const std::string& text) { return read_layout(text, kShape, nullptr); });
}

TEST_CASE("device ids apply to the mesh that a sharding brings") {
  for (const char* text : {"NamedSharding(mesh=Mesh('x': 2), spec=P('x'))", "{devices=[2]<=[2]}"}) {
    INFO(text);
    CHECK(write_layout(read_layout(text, {4}, nullptr, {5, 3}), {4}, Notation::IndexMap) ==
          "{3: s_[2:4], 5: s_[0:2]}");
    CHECK(write_layout(read_layout(text, {4}, read_mesh("x=2", {5, 3})), {4}, Notation::IndexMap) ==
          "{3: s_[2:4], 5: s_[0:2]}");
  }
}

TEST_CASE("what a layout cannot hold is noted") {
  const MeshPtr mesh = read_mesh("x=2");
  CHECK(read_paste("P('x')", {4}, mesh).notes.empty());
  for (const auto& [text, word] : Cases{{"{manual}", "manual"},
                                        {"float32[4]{V:x}", "manual"},
                                        {"P(UNCONSTRAINED)", "propagation"},
                                        {"Partial('avg')", "avg"},
                                        {"NamedSharding(mesh=Mesh('y': 4), spec=P())", "its own mesh"}}) {
    INFO(text);
    CHECK_THAT(join(read_paste(text, {4}, mesh).notes, "\n"), mentions(word));
  }
}

TEST_CASE("one of two shardings lends the other its mesh") {
  const auto sides = read_pair("{replicated}", "{devices=[4]<=[4]}", {8}, nullptr);
  CHECK(sides[0].layout.mesh->size() == 4);
  const auto named =
      read_pair("NamedSharding(mesh=Mesh('x': 2, 'y': 2), spec=P())", "{devices=[4]<=[4]}", {8}, nullptr);
  CHECK(layout_text(named[1].layout) == "P(('x', 'y'))");
  CHECK_THROWS_WITH(read_pair("P()", "P()", {8}, nullptr), mentions("needs a mesh"));
}

TEST_CASE("a name stays text in every notation, and is read back") {
  for (const std::string name : {"a'b", "a\"1", "a\\", "<a", "a>}]", "a\nb", "\x1b[1m", "é\u2028"}) {
    INFO(name);
    const MeshPtr mesh = make_mesh({.axes = {{name, 2}, {"y", 2}}});
    const Layout layout{mesh, {.dims = {{whole_axis(*mesh, 0)}, {}}}};
    for (const Notation notation : {Notation::Spec, Notation::HloMesh, Notation::Sdy}) {
      const std::string text = write_layout(layout, kShape, notation).value_or("");
      INFO(text);
      CHECK(printable(text) == text);
      CHECK(read_layout(text, kShape, mesh).sharding == layout.sharding);
    }
  }
  const MeshPtr mesh = make_mesh({.axes = {{"\x1b\n", 2}}});
  const Layout layout{mesh, {.dims = {{whole_axis(*mesh, 0)}}}};
  CHECK(write_layout(layout, {2}, Notation::Spec) == R"(P('\x1b\n'))");
  CHECK(write_layout(layout, {2}, Notation::Sdy) == R"(#sdy.sharding<@mesh, [{"\1B\0A"}]>)");
}

TEST_CASE("escapes in names are read as Python, JSON, MLIR and HLO write them") {
  for (const char* text : {R"({'\xe9"0\u2192': 2})", R"({"\u00e9\"0\u2192": 2})",
                           R"(<["\C3\A9\220\E2\86\92"=2]>)", R"(mesh['\303\251\"0\342\206\222'=2])"}) {
    INFO(text);
    CHECK(read_mesh(text)->axes.at(0).name == "é\"0→");
  }
}

TEST_CASE("a parameter tree's axis names may hold quotes") {
  const ParameterTree tree = read_tree(parse_yaml(R"(w: {shape: [8, 4], partition_spec: ["a'b"]})", "tree"));
  check_on(R"({"a'b": 2})", {{tree.parameters.at(0).sharding, R"(P('a\'b', None))"}});
}

TEST_CASE("an axis may be named like a piece of another notation") {
  for (const std::string name : {"{replicated}", "{manual}", "{devices=", "a<@b", "SdyArray"}) {
    const MeshPtr mesh = make_mesh({.axes = {{name, 2}}});
    CHECK(layout_text(read_layout("P(\"" + name + "\")", {4}, mesh)) == "P('" + name + "')");
    CHECK(layout_text(read_layout(fmt::format("NamedSharding(mesh=Mesh('{0}': 2), spec=P('{0}'))", name), {4},
                                  nullptr)) == "P('" + name + "')");
  }
}

TEST_CASE("the modes of an array without elements make no difference") {
  const MeshPtr mesh = make_mesh({.axes = {{"x", 2}}});
  const auto same = [&](const Shape& shape) {
    return same_placement(read_layout("P(unreduced={'x'})", shape, mesh), read_layout("P()", shape, mesh),
                          shape);
  };
  CHECK(same({3, 0}));
  CHECK_FALSE(same({3, 1}));
}
