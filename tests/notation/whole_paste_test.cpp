// Every part of a paste is used or refused, and what is written is what the other tool reads.
#include <map>

#include "dsl/sharding/notation/notation.hpp"
#include "dsl/sharding/notation/reading.hpp"
#include "dsl/support/wording.hpp"
#include "tests/catch.hpp"

using namespace meshard;

namespace {

using Pastes = std::vector<std::pair<std::string, std::string>>;

// "f32[8] P('x')", as `meshard layout TEXT` would read it. With `as_map`, the chunks stand for the spec.
std::string read_whole(const std::string& text, const char* mesh = nullptr, bool as_map = false) {
  const ReadType read = read_type(text);
  const Layout layout = read_layout(read.sharding.empty() ? "P()" : read.sharding, read.type.shape,
                                    mesh != nullptr ? read_mesh(mesh) : nullptr);
  const bool spec = layout.is_spec() && !as_map;
  return type_text(read.type) + " " +
         (spec ? layout_text(layout) : *write_layout(layout, read.type.shape, Notation::IndexMap));
}

void check_whole(const char* mesh, const Pastes& pastes) {
  for (const auto& [text, wanted] : pastes) {
    INFO(text);
    std::string got;
    CHECK_NOTHROW(got = read_whole(text, mesh));
    CHECK(got == wanted);
  }
}

std::string chunks_of(const std::string& text, const Shape& shape, const char* mesh = nullptr) {
  return *write_layout(read_layout(text, shape, mesh != nullptr ? read_mesh(mesh) : nullptr), shape,
                       Notation::IndexMap);
}

std::string notes_on(const std::string& text, const char* mesh, const Shape& shape = {8}) {
  return join(read_paste(text, shape, read_mesh(mesh)).notes, "\n");
}

template <class Read>
void check_each_refused(const Pastes& pastes, Read read) {
  for (const auto& [text, cause] : pastes) {
    INFO(text);
    CHECK_THROWS_WITH(read(text), mentions(cause));
  }
}

constexpr auto kNamedSharding =
    "NamedSharding(mesh=Mesh('dp': 4, 'tp': 2, axis_types=(Auto, Auto)), spec=P('dp',), memory_kind=device)";

}  // namespace

TEST_CASE("dtypes have every name that JAX, PyTorch and XLA print") {
  // The sizes are NumPy's itemsize and PyTorch's element_size().
  const std::map<int, std::vector<std::string>> names = {
      {1,
       {"bool",
        "b8",
        "PRED",
        "int1",
        "uint1",
        "int2",
        "u2",
        "i4",
        "uint4",
        "S4",
        "si8",
        "float4_e2m1fn",
        "f4_e2m1fn",
        "f6_e2m3fn",
        "float6_e3m2fn",
        "f8_e3m4",
        "f8_e4m3",
        "f8_e8m0fnu",
        "f8_e4m3b11fnuz",
        "f8_e4m3fn",
        "f8_e5m2fnuz",
        "F8E4M3FN",
        "F8_E4M3",
        "float4_e2m1fn_x2",
        "f4e2m1fnx2",
        "qint8",
        "quint4x2",
        "uint3"}},
      {2, {"half", "short", "BF16", "bits16", "bfloat16<host>"}},
      {4, {"float", "int", "F32", "complex32", "c32", "qint32", "float32<host>"}},
      {8, {"double", "long", "cfloat", "key<fry>"}},
      {16, {"cdouble", "key<rbg>"}}};
  for (const auto& [bytes, list] : names) {
    for (const std::string& name : list) {
      INFO(name);
      CHECK(byte_size(read_type(name + "[3]").type) == 3 * bytes);
    }
  }
  CHECK(read_type("f8_e4m3[2]").type.dtype == DType::F8E4M3);
  CHECK(read_type("TensorMeta(shape=torch.Size([2]), stride=(1,), dtype=torch.long)").type.dtype ==
        DType::S64);
  CHECK(read_type("float32<host>[2]").note.empty());
  CHECK_THAT(read_type("ShapeDtypeStruct(shape=(8,), dtype=key<fry>)").note,
             mentions("key<fry> is shown as u64"));
  CHECK(read_whole("key<fry>[8@x]", "x=2") == "u64[8] P('x')");
  check_each_refused({{"token[]", "not a dtype"}, {"float0[2]", "not a dtype"}}, read_type);
}

TEST_CASE("a sharding beside a type is used") {
  check_whole(
      "x=2,y=2",
      {{"f32[8,4] P('x', None)", "f32[8,4] P('x', None)"},
       {"f32[8,4], jax.P(None, 'y')", "f32[8,4] P(None, 'y')"},
       {"f32[8,4] sharded P('x')", "f32[8,4] P('x', None)"},
       {"f32[8,4] ('y', None)", "f32[8,4] P('y', None)"},
       {"f32[8,4] [Shard(1), Replicate()]", "f32[8,4] P(None, 'x')"},
       {"f32[8,4] RS(0)", "f32[8,4] P('y', None)"},
       {"f32[8,4]{1,0} {devices=[2,2]<=[4]}", "f32[8,4] P('x', 'y')"},
       {"f32[8,4]{devices=[2,2]<=[4]}", "f32[8,4] P('x', 'y')"},
       {R"(f32[8,4] [{"x"}, {}])", "f32[8,4] P('x', None)"},
       {"f32[8] {0: s_[:3], 1: s_[3:]}", "f32[8] {0: s_[0:3], 1: s_[3:8]}"},
       {"tensor<8x4xf32> P('y')", "f32[8,4] P('y', None)"},
       {"w has the spec P('x') and the type f32[8,4]", "f32[8,4] P('x', None)"},
       {"arg0_1: \"bf16[8, 4][4, 1]cuda:0\"", "bf16[8,4] P()"},
       {"shape=(8, 4) bfloat16", "bf16[8,4] P()"},
       {R"(tensor<8x4xf32, #sdy.sharding<@mesh, [{"x"}, {}]>>)", "f32[8,4] P('x', None)"},
       {"f32[8,4] {U:x}", "f32[8,4] P(unreduced={'x'})"},
       {"f32[8@x,4] P('x')", "f32[8,4] P('x', None)"},
       {"float32<host>[8@x,4]", "f32[8,4] P('x', None)"},
       {"Ref{float32[8@x,4@y]}", "f32[8,4] P('x', 'y')"},
       {"JitTracer<~float32[8@x,4]>", "f32[8,4] P('x', None)"},
       {"Traced<ShapedArray(float32[8,4])>with<DynamicJaxprTrace>", "f32[8,4] P()"},
       {"b:f32[8@y,4] = add a c", "f32[8,4] P('y', None)"},
       {"f32[8,4]{1,0:T(8,128)S(1)}", "f32[8,4] P()"},
       {"%s = f32[8,4]{1,0} slice(f32[9,4]{1,0} %a), slice={[0:8], [0:4]}", "f32[8,4] P()"},
       {"%arg0: tensor<8x4xf32> {jax.buffer_donor = true} loc(\"w\")", "f32[8,4] P()"},
       {R"(%2 = stablehlo.dot %0, %1 {sdy.sharding = #sdy.sharding_per_value<[<@m, [{"x"}, {}]>]>} : )"
        "(tensor<8x4xf32>, tensor<4x2xf32>) -> tensor<8x2xf32>",
        "f32[8,2] P('x', None)"},
       {"Partitioned(value=ShapeDtypeStruct(shape=(8, 4), dtype=float32), names=('y', None), mesh=None)",
        "f32[8,4] P('y', None)"}});
  check_whole(nullptr, {{"f32[8@x,4] on Mesh('x': 4)", "f32[8,4] P('x', None)"},
                        {"f32[8,4] P('x') Mesh('x': 4)", "f32[8,4] P('x', None)"}});
  check_each_refused({{"f32[8,4] over x", "after the type"},
                      {"f32[8,4] 'x'", "after the type"},

                      {"f32[8,4]{Z:x}", "U:, R: or V:"},
                      {"f32[8,4][2]", "axis"},
                      {"f32[8@x,4] P('y')", "also has"},
                      {"f32[8,4] P('x') P('y')", "also has"},
                      {"(f32[8,4], f32[2])", "several arrays"},
                      {"func.func @f(%a: tensor<8xf32>, %b: tensor<4xf32>)", "several arrays"},
                      {"(ShapeDtypeStruct((8,), f32), ShapeDtypeStruct((4,), f32))", "several arrays"},
                      {"8x4 P('x')", "the end of the type"}},
                     [](const std::string& text) { return read_whole(text, "x=2,y=2"); });
}

TEST_CASE("what follows a sharding is refused if it could be more of it, and otherwise noted") {
  check_each_refused({{"P('x'), 'y'", "also has"},
                      {"P('x') y", "also has"},
                      {"PositionalSharding([{TPU 0} {TPU 1}]).T", "also has"},
                      {"index_map={0: s_[:], 1: s_[:]}, mode=SUM", "also has"},
                      {"{devices=[4]<=[4] shard_as 1 last_tile_dim_replicate}", "directly after the devices"},
                      {"P('x'), unreduced={'y'}", "also has"},
                      {"sharding=P('x') sharding=P('y')", "given twice"},
                      {"it went from P('x') over to P('y') at last", "also has"},
                      {"{devices=[4]<=[4]} {replicated}", "also has"},
                      {"{devices=[2,2]<=[4]} last_tile_dim_replicate", "also has"},
                      {R"(<@m, [{"x"}]> <@m, [{"y"}]>)", "also has"},
                      {R"(<@m, [{"x"}]>, unreduced={"y"})", "also has"},
                      {R"([{"x"}], manual)", "names the axes"},
                      {R"([{"x"}], reduced={"y"})", "its end"},
                      {"{mesh['x'=2,'y'=2], [{'x'}], unreduced}", "as a whole"},
                      {"NamedSharding(mesh, P('x'), devices=[1, 0])", "devices=[1, 0]"},
                      {"[Shard(0, 1), Replicate()]", "not understood"},
                      {"[Shard(0), Replicate(0)]", "not understood"},
                      {"[Shard(0), LogSumExpPartial()]", "a placement"},
                      {"[Shard(0), Partial('replica')]", "reduce"}},
                     [](const std::string& text) { return read_layout(text, {8}, read_mesh("x=2,y=2")); });
  CHECK_THAT(notes_on("P('x') perhaps", "x=2"), mentions("passed over: `perhaps`"));
  CHECK_THAT(notes_on("INFO:root:w P('x') float32 128 (8, 4)", "x=2"),
             mentions("over: `float32 128 (8, 4)`"));
  for (const char* text :
       {"INFO:root:w (4,) P('x')", "the weight has placements (Shard(dim=0),) on DeviceMesh((x=2))"})
    CHECK(chunks_of(text, {4}, "x=2") == "{0: s_[0:2], 1: s_[2:4]}");
  CHECK_THAT(notes_on("{replicated} or so", "x=2"), mentions("passed over: `or so`"));
  CHECK(notes_on("%p = f32[8] parameter(0), sharding={replicated}, metadata={op_name=\"P(x)\"}", "x=2")
            .empty());
  CHECK(shape_printed_with("Spec(f32[16, 2](S(0)))") == Shape{16, 2});
  CHECK(!shape_printed_with("(1, 0)"));
}

TEST_CASE("JAX's errors give the shape, the mesh and the spec") {
  const std::string sharding = kNamedSharding;
  const std::vector<std::string> messages = {
      "IndivisibleError: Sharding " + sharding +
          " implies that array axis 0 is partitioned 4 times, but the dimension size is 7 (full shape: (7, "
          "3), "
          "per-dimension tiling factors: [4, 1] should evenly divide the shape)",
      "ValueError: One of pjit arguments with pytree key path ['w'] was given the sharding of " + sharding +
          ", which implies that the global size of its dimension 0 should be divisible by 4, but it is equal "
          "to 7 "
          "(full shape: (7, 3))",
      "ValueError: Sharding spec ('dp',) implies that array axis 0 is partitioned 4 times, but does not "
      "evenly "
      "divide the dimension size 7. Got shape: (7, 3) and sharding " +
          sharding,
      "The mesh given has shape (4, 2) with corresponding axis names ('dp', 'tp').\n\nthe passed args[0] of "
      "shape "
      "float32[7,3], where args[0] is bound to <lambda>'s parameter 'x', corresponds to in_specs of value "
      "P('dp',), which maps array axis 0 (of size 7) to mesh axis 'dp' (of size 4), but 4 does not evenly "
      "divide 7"};
  for (const std::string& message : messages) {
    INFO(message);
    CHECK(read_whole(message) == "f32[7,3] P('dp', None)");
    CHECK(mesh_text(*read_layout(message, {7, 3}, nullptr).mesh) == "dp=4,tp=2");
  }
  CHECK(chunks_of(
            "Format(layout=Layout(major_to_minor=(0,), tiling=()), sharding=NamedSharding(mesh=Mesh('x': 2), "
            "spec=P('x',)))",
            {4}) == "{0: s_[0:2], 1: s_[2:4]}");
  CHECK(chunks_of("[Shard(device=CpuDevice(id=1), index=(slice(0, 1, None),), replica_id=0, data=[0.]), "
                  "Shard(device=CpuDevice(id=0), index=(slice(1, 2, None),), replica_id=0, data=[1.])]",
                  {2}) == "{0: s_[1:2], 1: s_[0:1]}");
  CHECK(chunks_of(R"({"log":"w: {devices=[2]\u003c=[2]}\n","stream":"stderr"})", {4}) ==
        "{0: s_[0:2], 1: s_[2:4]}");
}

TEST_CASE("a sharding's own device order and manual axes are used") {
  for (const char* text : {"NamedSharding(mesh=Mesh('x': 3), spec=P('x',), logical_device_ids=(2, 0, 1))",
                           "SdyArray([{'x'}], device_ids=(2, 0, 1))"}) {
    INFO(text);
    CHECK(chunks_of(text, {3}, "x=3") == "{0: s_[1:2], 1: s_[2:3], 2: s_[0:1]}");
  }
  for (const char* text :
       {"NamedSharding(mesh=AbstractMesh('x': 2, axis_types=(Manual,)), spec=P())",
        "NamedSharding(mesh=Mesh('x': 2), spec=P(), manual_axes=frozenset({'x'}))", "f32[8]{x}"}) {
    INFO(text);
    CHECK_THAT(notes_on(text, "x=2"), mentions("manual"));
  }
}

TEST_CASE("a single device is read in each of XLA's and Shardy's forms") {
  for (const char* text : {"{single_device[device_id=3]}", "#sdy.sharding<mesh<[], device_ids=[3]>, []>",
                           "#sdy.sharding<@maximal_mesh_3, []>",
                           "sdy.mesh @one = <[], device_ids=[3]>\n#sdy.sharding<@one, []>"}) {
    for (const char* mesh : {"x=2,y=2", static_cast<const char*>(nullptr)}) {
      INFO(text);
      const Layout layout = read_layout(text, {6}, mesh != nullptr ? read_mesh(mesh) : nullptr);
      CHECK(write_layout(layout, {6}, Notation::IndexMap) == "{3: s_[0:6]}");
      CHECK(write_layout(layout, {6}, Notation::Hlo) == "{maximal device=3}");
    }
  }
  CHECK(chunks_of("<@one, []>", {6}, "sdy.mesh @one = <[], device_ids=[3]>") == "{3: s_[0:6]}");
  CHECK(chunks_of("<@maximal_mesh_0, []>", {}, "x=2") == "{0: s_[()]}");
  CHECK(chunks_of("<@empty_mesh, [{}]>", {6}, "x=2") == "{0: s_[0:6], 1: s_[0:6]}");
  for (const char* text : {"{unreduced=max}", "{mesh['x'=2], unreduced=max}",
                           "{devices=[1,2]<=[2] last_tile_dims={unreduced=max}}"}) {
    INFO(text);
    CHECK(read_layout(text, {6}, read_mesh("x=2")).mode() == Mode::Max);
  }
}

TEST_CASE("a DTensorSpec's shard order says which mesh axis cuts first") {
  const auto spec = [](const std::string& placements, const std::string& order) {
    return "DTensorSpec(mesh=DeviceMesh((u=2, v=3), 'cpu', stride=(3, 1)), placements=" + placements +
           ", tensor_meta=TensorMeta(shape=torch.Size([12]), stride=(1,), dtype=torch.float32), "
           "shard_order=" +
           order + ")";
  };
  const std::string shards = "(Shard(dim=0), Shard(dim=0))";
  const std::string strided = "(_StridedShard(dim=0, sf=3), Shard(dim=0))";
  const std::string in_order = "(ShardOrderEntry(tensor_dim=0, mesh_dims=(0, 1)),)";
  const std::string reversed = "(ShardOrderEntry(tensor_dim=0, mesh_dims=(1, 0)),)";
  // v cuts thirds and u halves each: ranks 0 to 5 start at 0, 4, 8, 2, 6, 10.
  CHECK(read_whole(spec(shards, reversed), nullptr, true) ==
        "f32[12] {0: s_[0:2], 1: s_[4:6], 2: s_[8:10], 3: s_[2:4], 4: s_[6:8], 5: s_[10:12]}");
  check_whole(nullptr,
              {{spec(shards, in_order), "f32[12] P(('u', 'v'))"},
               {spec(shards, "None"), "f32[12] P(('u', 'v'))"},
               {spec(strided, in_order), "f32[12] P(('v', 'u'))"},
               {spec(strided, reversed), "f32[12] P(('v', 'u'))"},
               {spec(strided, "None, use_strided_shard_as_shard_order=True"), "f32[12] P(('v', 'u'))"},
               {"[rank0]: RuntimeError: cannot work with " + spec(shards, reversed) + " yet",
                "f32[12] P(('v', 'u'))"}});
  // torch.chunk(10, 3) is 4, 4, 2.
  CHECK(chunks_of(spec(shards, reversed), {10}) ==
        "{0: s_[0:2], 1: s_[4:6], 2: s_[8:9], 3: s_[2:4], 4: s_[6:8], 5: s_[9:10]}");
  check_each_refused(
      {{spec("(Shard(dim=0), Replicate())", reversed), "unlike the placements"},
       {spec(shards, "(ShardOrderEntry(tensor_dim=0, mesh_dims=(1,)),)"), "leaves out mesh axis 0"},
       {spec("(_StridedShard(dim=0, sf=2), Shard(dim=0))", reversed), "disagree"},
       {spec(shards, "None, new_field=1"), "new_field"}},
      [](const std::string& text) { return read_whole(text); });
}

TEST_CASE("PyTorch's debug output and short forms") {
  check_whole("x=2,y=2", {{"dt: f32[8, 4]| S(0)R", "f32[8,4] P('x', None)"},
                          {"dt$3: bf16[8, 4]| RS(1)", "bf16[8,4] P(None, 'y')"},
                          {"dt: b8[8, 4][S(1), R]", "pred[8,4] P(None, 'x')"},
                          {"aten::sum(dt: f32[8, 4]| S(0)[1]S(0)[0])", "f32[8,4] P(('y', 'x'), None)"},
                          {"dt: f32[]| PR", "f32[] P(unreduced={'x'})"},
                          {"dt: f32[]| RP(sum)", "f32[] P(unreduced={'y'})"},
                          {"Spec(f32[8, 4](PS(1)))", "f32[8,4] P(None, 'y', unreduced={'x'})"},
                          {"Spec(PS(0) on (8, 4))", "f32[8,4] P('y', None, unreduced={'x'})"},
                          {"Spec(f32[8](_S(0, 2)[1]S(0)[0]))", "f32[8] P(('y', 'x'))"}});
  check_whole(
      nullptr,
      {{"RuntimeError: Sharding propagation failed for aten.view.default(Spec(f32[8, 4](S(1))), "
        "[32]) on DeviceMesh((tp=2), 'cuda', stride=(1,)))",
        "f32[8,4] P(None, 'tp')"},
       {"Sharding propagation failed on op Op(op=aten.view.default, args_schema=Spec(RS(1) on (8, 4)), "
        "[32] @ mesh: (2, 2))",
        "f32[8,4] P(None, 'b')"}});
  CHECK(chunks_of("Spec(unknown dtypeunknown shape(S(0)))", {4}, "x=2") == "{0: s_[0:2], 1: s_[2:4]}");
  CHECK(chunks_of("PP", {4}, "PP=2") == "{0: s_[0:2], 1: s_[2:4]}");
  CHECK_THROWS_WITH(read_type("aten::mm(dt: f32[8, 8]| S(0), dt: f32[8, 8]| S(1))"),
                    mentions("several arrays"));
}

TEST_CASE("partial values that do not add are not called a sum without a word") {
  for (const char* text : {"(_NormPartial(reduce_op=sum, norm_type=2),)", "Spec(f32[8](_NormP(sum, 2)))",
                           "_NormP(2.0)", "_NormPartial(2)"}) {
    INFO(text);
    CHECK_THAT(notes_on(text, "x=2"), mentions("do not add"));
  }
  CHECK(notes_on("_NormPartial(reduce_op=sum, norm_type=1)", "x=2").empty());
  CHECK(read_layout("_NormPartial(norm_type=inf)", {}, read_mesh("x=2")).mode() == Mode::Max);
  CHECK(read_layout("R_NormP(-inf)", {}, read_mesh("x=2,y=2")).mode() == Mode::Min);
  for (const char* text :
       {"MaskP(sum, torch.Size([8, 4]), 0)", "_MaskPartial(offset_shape=(8, 4), offset_dim=0)"})
    CHECK_THAT(notes_on(text, "x=2"), mentions("masked"));
}

TEST_CASE("every argument of a mesh is used or refused") {
  for (const auto& [text, wanted] :
       Pastes{{"DeviceMesh((data=4), 'cpu', stride=2)", "data=4 0,2,4,6"},
              {"DeviceMesh((stride=2), 'cpu', stride=(3,))", "stride=2 0,3"},
              {"DeviceMesh((dp=2, tp=2), device: 'cuda', stride: (1, 2))", "dp=2,tp=2 0,2,1,3"},
              {"DeviceMesh((tp=2), 'cuda', stride=(1,), Mesh: [4, 5])", "tp=2 4,5"},
              {"DeviceMesh((dp_tp=4), 'cpu', stride=((4, 1),), Mesh: [0, 1, 4, 5])", "dp_tp=4 0,1,4,5"},
              {"DM(2, 4)", "a=2,b=4 "},
              {"jax.make_mesh((2,), ('x',), devices=jax.devices()[:2])", "x=2 "}}) {
    INFO(text);
    const MeshPtr mesh = read_mesh(text);
    CHECK(mesh_text(*mesh) + " " + devices_text(*mesh, 8) == wanted);
  }
  check_each_refused({{"DeviceMesh((dp_tp=4), 'cpu', stride=((4, 1),))", "has the strides"},
                      {"DeviceMesh((dp_tp=4), 'cpu', stride=(4, 1))", "has the strides"},
                      {"jax.make_mesh((2,), ('x',), devices=jax.devices()[::-1])", "device ids"},
                      {"Mesh(np.array(jax.devices()[4:]).reshape(2, 2), ('x', 'y'))", "device ids"},
                      {"Mesh(np.arange(4).reshape(2, 2).transpose(), ('x', 'y'))", "device ids"},
                      {"DeviceMesh('cuda', torch.arange(4).reshape(2, 2).T)", "device ids"},
                      {"DeviceMesh('cuda', torch.arange(2)+4)", "device ids"},
                      {"Mesh(np.arange(0, 4, step=2), ('x',))", "device ids"},
                      {"Mesh(np.array(jax.devices()[::-1])[:2], ('x',))", "device ids"},
                      {"Mesh(create_device_mesh((2,), devices[2:]), ('x',))", "device ids"},
                      {"Mesh('x': 2, order=[1, 0])", "known argument"},
                      {"x=2,y='2'", "size for mesh axis 'y'"},
                      {"Mesh('x': 2) and Mesh('y': 2)", "several meshes"}},
                     [](const std::string& text) { return read_mesh(text); });
}

TEST_CASE("REPLICA is no way to reduce partial values") {
  CHECK_THROWS_WITH(
      read_layout(R"(#sdy.sharding<@mesh, [{}], unreduced=replica{"x"}>)", {4}, read_mesh("x=2")),
      mentions("a way to reduce partial values"));
}

TEST_CASE("checkpoints' metadata, as Orbax and PyTorch print it") {
  const std::string orbax =
      "NamedShardingMetadata(shape=[2 1], axis_names=['dp', 'tp'], axis_types=(Auto, Auto), "
      "partition_spec=('dp',)) "
      "device_mesh=DeviceMetadataMesh(mesh=[[DeviceMetadata(id=1)], [DeviceMetadata(id=0)]])";
  CHECK(chunks_of(orbax, {6}) == "{0: s_[3:6], 1: s_[0:3]}");
  CHECK(chunks_of(
            "NamedShardingMetadata(shape=[2], axis_names=['dp'], partition_spec=('dp',)) device_mesh=None",
            {6}) == "{0: s_[0:3], 1: s_[3:6]}");
  CHECK(chunks_of("SingleDeviceShardingMetadata(device_str=cpu:1)", {6}) == "{1: s_[0:6]}");
  CHECK(read_whole("{'w': ArrayMetadata :  name=w,  directory=gs://b/a,  shape=(6,),  sharding=" + orbax +
                       ",  dtype=float16,  storage=StorageMetadata(chunk_shape=(3,), write_shape=(3,)),}",
                   nullptr, true) == "f16[6] {0: s_[3:6], 1: s_[0:3]}");
  // The shape in these is the mesh's.
  CHECK_THROWS_WITH(read_type(orbax), mentions("does not tell the array's shape"));
  CHECK_THROWS(read_type(R"({"shape": [2], "axis_names": ["dp"], "partition_spec": ["dp"]})"));

  check_whole(
      nullptr,
      {{"TensorStorageMetadata(properties=TensorProperties(dtype=torch.bfloat16, layout=torch.strided, "
        "requires_grad=False), size=torch.Size([5]), chunks=[ChunkStorageMetadata(offsets=torch.Size([0]), "
        "sizes=torch.Size([2])), ChunkStorageMetadata(offsets=torch.Size([2]), sizes=torch.Size([3]))])",
        "bf16[5] {0: s_[0:2], 1: s_[2:5]}"},
       {"ShardedTensorMetadata(shards_metadata=[ShardMetadata(shard_offsets=[0], shard_sizes=[5], "
        "placement=rank:1/cuda:1)], size=torch.Size([5]), "
        "tensor_properties=TensorProperties(dtype=torch.int8))",
        "s8[5] {1: s_[0:5]}"},
       {"f32[5] ChunkShardingSpec(dim=0, placements=['rank:1/cuda:1', 'rank:0/cuda:0'])",
        "f32[5] {0: s_[3:5], 1: s_[0:3]}"}});
}

TEST_CASE("a notation is written only as its own tool reads it") {
  const MeshPtr mesh = read_mesh("x=4,y=2,z=1");
  const auto written = [&](const char* text, Notation notation) {
    return write_layout(read_layout(text, {8}, mesh), {8}, notation).value_or("none");
  };
  // Shardy: "two consecutive sub-axes can be merged", "sub-axis sizes must be greater than 1".
  CHECK(written("P(('x:(1)2', 'x:(2)2', 'z'))", Notation::Sdy) == R"(#sdy.sharding<@mesh, [{"x", "z"}]>)");
  CHECK(written("P('y:(1)1', unreduced={'x:(2)2', 'x:(1)2'})", Notation::Sdy) ==
        R"(#sdy.sharding<@mesh, [{}], unreduced={"x"}>)");
  CHECK(written("P(('x:(2)2', 'x:(1)2'))", Notation::Sdy) ==
        R"(#sdy.sharding<@mesh, [{"x":(2)2, "x":(1)2}]>)");
  CHECK(written("P(('x:(1)2', 'x:(2)2'))", Notation::Spec) == "P('x')");
  CHECK(written("P(('x:(1)2', 'x:(2)2'))", Notation::HloMesh) == "{mesh['x'=4,'y'=2,'z'=1], [{'x'}]}");
  // JAX: "Expected unreduced_kind to be of type `jax.sharding.UnreducedKind`", which has sum, max and min.
  CHECK(written("P(unreduced={'y'}, unreduced_kind=min)", Notation::Spec) ==
        "P(unreduced={'y'}, unreduced_kind=UnreducedKind.min)");
  const char* product = "P(unreduced={'y'}, unreduced_kind=PROD)";
  for (const Notation notation : {Notation::Spec, Notation::Hlo, Notation::HloMesh, Notation::Sdy})
    CHECK(written(product, notation) == "none");
  CHECK(written(product, Notation::DTensor) == "(Replicate(), Partial('product'), Replicate())");
  CHECK(layout_text(read_layout(product, {8}, mesh)) == product);
}
