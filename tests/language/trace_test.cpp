// What programs mean: compile-time values against Python's, and ops against JAX's jaxprs.
#include <map>
#include <string>
#include <vector>

#include <fmt/core.h>

#include "dsl/frontend/shard/program.hpp"
#include "dsl/sharding/processes.hpp"
#include "dsl/support/wording.hpp"
#include "tests/catch.hpp"

namespace meshard {
namespace {

std::string value_of(const std::string& text, const ProgramOptions& options = {}) {
  return trace(text, options).shows.back().text({});
}

// The ops that an expression adds, each with its type.
std::string lowered(const std::string& expression) {
  const ir::Module module =
      trace("input a: f32[4, 5]; input b: f32[3, 5, 6]; input v: f32[5]; input h: bf16[4]\nr = " + expression)
          .module;
  const std::map<std::string_view, std::string> short_names = {
      {"stablehlo.constant", "constant"},   {"stablehlo.broadcast_in_dim", "broadcast"},
      {"stablehlo.transpose", "transpose"}, {"stablehlo.reshape", "reshape"},
      {"stablehlo.slice", "slice"},         {"stablehlo.reverse", "flip"},
      {"stablehlo.dot_general", "dot"},     {"stablehlo.reduce", "reduce"}};
  std::vector<std::string> ops;
  for (const ir::Operation& operation : module.operations) {
    const ir::Op& op = *operation.op;
    ops.push_back((op.kind() == ir::OpKind::Elementwise ? "map" : short_names.at(op.name())) + " " +
                  type_text(module.type(operation.results[0])));
  }
  return join(ops, "; ");
}

const ir::Value& input(const ir::Module& module, int index) {
  return module.values[module.main.arguments.at(index)];
}

const ir::Value& last_value(const ir::Module& module) { return *std::prev(module.values.end()); }

std::vector<std::string> binding_names(const ir::Module& module) {
  std::vector<std::string> names(module.bindings.size());
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = module.bindings[i].name;
  return names;
}

TEST_CASE("compile-time expressions have Python's values") {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"1 + 2 * 3 - 4", "3"},
      {"10 - 3 - 2, 2 ** 3 ** 2, -2 ** 2, 2 ** -1", "(5, 512, -4, 0.5)"},
      {"-7 // 2, -7 % 2, 7 % -2, 7 / 2, -7.5 // 2, -7.5 % 2", "(-4, 1, -1, 3.5, -4.0, 0.5)"},
      {"1 | 2 ^ 7 & 5 << 1 >> 1, ~5", "(7, -6)"},
      {"1 < 2 < 3, 3 > 2 > 2, not 1 == 2, 1 == 1.0", "(True, False, True, True)"},
      {"0 or 3, 2 and 0, 1 or undefined, 1 if 0 else 2 if 1 else 3", "(3, 0, 1, 2)"},
      {"2 in (1, 2), 2 not in [2], None is None, 0 is not None", "(True, False, True, True)"},
      {"1_000, .5, 1., 1e3, 'a' + \"b\"", "(1000, 0.5, 1.0, 1000.0, 'ab')"},
      {"(), (1,), (1), [1] * 2 + [3], (1, 2, 3)[::-1], [1, 2, 3][-2:]",
       "((), (1,), 1, [1, 1, 3], (3, 2, 1), [2, 3])"},
      {"[i * j for i in range(1, 4) if i != 2 for j in (1, 10)]", "[1, 10, 3, 30]"},
      {"{k: v for k, v in zip('ab' and ['a', 'b'], reversed(range(2)))}", "{'a': 1, 'b': 0}"},
      {"sum(i for i in range(5)), prod((2, 3)), max(1, 5, 2), min([4, 2]), len([1, 2]), abs(-3)",
       "(10, 6, 5, 2, 2, 3)"},
      {"all([1, 2]), all([None, 1]), all([]), any([0, 3]), any([0, None])",
       "(True, False, True, True, False)"},
      {"{1, 2} == {2, 1}, {'x': 1, 'y': 2} == {'y': 2, 'x': 1}, {1: 2, 2: 1} == {2: 2, 1: 1}",
       "(True, True, False)"},
      {"{1: 'a', 2: 'b', 1.0: 'c', True: 'd'}, {i % 2: i for i in range(5)}",
       "({1: 'd', 2: 'b'}, {0: 4, 1: 3})"},
      {"{1: 2, 1: 3} == {1: 3}, {1, 1.0, True}, {(1, 2), (1.0, 2)}, {1, 2.0} == {2, 1.0}",
       "(True, {1}, {(1, 2)}, True)"},
      {"round(2.5), round(-3.5), round(1.26, 1), floor(-0.5), ceil(0.5), enumerate([7], 2), sum([True])",
       "(2, -4, 1.3, -1, 1, [(2, 7)], 1)"},
      {"{(i % 2,) for i in range(5)}", "{(0,), (1,)}"},
      {"len(arange(2 ** 60, 2 ** 60 + 5)), len(arange(2 ** 53 + 1)), len(arange(9, 0, -4)), len(arange(0.5, "
       "3))",
       "(5, 9007199254740993, 3, 3)"},
      {"a, (b, *c) = 1, (2, 3, 4); a += 5; (*c, a, b)", "(3, 4, 6, 2)"},
      {"i = 3; f'w.{i}.{{x}}', int(-2.7), math.sqrt(16), 4 * KiB", "('w.3.{x}', -2, 4.0, 4096)"},
      {"def f(a, b=2, *c, d=4) { return a, b, c, d }; f(1), f(1, 5, 6, 7, d=0), f(b=1, a=2)",
       "((1, 2, (), 4), (1, 5, (6, 7), 0), (2, 1, (), 4))"},
      {"def f(n) { return 1 if n == 0 else n * f(n - 1) }; f(5)", "120"},
      {"def adder(n) { def add(x) { return x + n }; return add }; adder(2)(3)", "5"},
      {"def first(xs) { for x in xs { return x } }; first([7, 8]), first([])", "(7, None)"},
      {"x = 1; def f() { x = 2; return x }; f(), x", "(2, 1)"},
      {"mesh m(x=2, y=3); m.shape['y'], m.size, m.axis_names", "(3, 6, ('x', 'y'))"},
      {"input a: s32[2, 3]; nanmax(a), nanmin(a, axis=0), diff(a, n=0, prepend=1)",
       "(s32[], s32[3], s32[2,3])"},
      {"input a: bfloat16[2, 3]; a.shape, a.ndim, a.dtype, len(a), a.nbytes", "((2, 3), 2, bf16, 2, 12)"},
      {"output = 1; input = 2; mesh, spec = 3, 4; show = 5; const = show; output + input + mesh + spec + "
       "const",
       "15"},
      {"x = (1 +  # a comment\n  2) \\\n * 3\nx", "9"},
      {"größe\u00A0= \u201Cx\u201D; größe, \u2018y\u2019, \u22121", "('x', 'y', -1)"},
  };
  for (const auto& [text, value] : cases) {
    INFO(text);
    CHECK(value_of(text) == value);
  }
}

TEST_CASE("functions are lowered to the ops that JAX emits") {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"a + v", "reshape f32[1,5]; broadcast f32[4,5]; map f32[4,5]"},
      {"a * 2", "constant f32[]; map f32[4,5]"},
      {"where(a, v, a)", "map pred[4,5]; broadcast f32[4,5]; map f32[4,5]"},
      {"a @ b", "dot f32[4,3,6]; transpose f32[3,4,6]"},
      {"a[None] @ b", "reshape f32[1,4,5]; reshape f32[4,5]; dot f32[4,3,6]; transpose f32[3,4,6]"},
      {"einsum('ij,bjk->bki', a, b)", "dot f32[3,6,4]"},
      {"einsum('ij,bjk->bik', a, b)", "dot f32[3,6,4]; transpose f32[3,4,6]"},
      {"einsum('ij,bjk->ik', a, b)", "reduce f32[5,6]; dot f32[4,6]"},
      {"a[::-2, 1, None]", "slice f32[2,1]; flip f32[2,1]; reshape f32[2]; reshape f32[2,1]"},
      {"mean(h, keepdims=True)",
       "map f32[4]; reduce f32[]; reshape f32[1]; constant f32[]; map f32[1]; map bf16[1]"},
      {"softmax(a)",
       "reduce f32[4]; reshape f32[4,1]; broadcast f32[4,5]; map f32[4,5]; map f32[4,5]; "
       "reduce f32[4]; reshape f32[4,1]; broadcast f32[4,5]; map f32[4,5]"},
      {"repeat(a, 2, 1)", "broadcast f32[4,5,2]; reshape f32[4,10]"},
      {"roll(v, 5) + tile(v, 1)[:].reshape(5).T + concatenate([v])", "map f32[5]; map f32[5]"},
  };
  for (const auto& [expression, ops] : cases) {
    INFO(expression);
    CHECK(lowered(expression) == ops);
  }
}

TEST_CASE("64-bit types stay 64-bit, and Python scalars do not widen") {
  CHECK(value_of("input i: s64[2]; input d: f64[2]; [x.dtype for x in (i + 1, i / 2, i * 0.5, d * 0.1, "
                 "sum(i), mean(i))]") == "[s64, f64, f64, f64, s64, f64]");
}

TEST_CASE("NumPy's scalars are not weak, as in JAX") {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"h / np.sqrt(2.0)", "f32"},
      {"h * (1 / np.sqrt(2) ** 2)", "f32"},
      {"h * np.maximum(1.0, 2.0)", "f32"},
      {"h * full(4, np.sqrt(2))", "f32"},
      {"h * np.prod(h.shape)", "bf16"},
      {"s8(h) * np.prod(h.shape)", "s32"},
      {"s64(h) * np.sqrt(2)", "f64"},
      {"h * math.sqrt(2) * jnp.sqrt(2) * jax.numpy.sqrt(2) * float(np.sqrt(2)) * np.pi", "bf16"},
      {"where(h > 0, h, finfo(f32).min)", "f32"},
      {"where(h > 0, h, -finfo(h.dtype).max)", "bf16"},
      {"h.reshape(np.prod((2, 1)), int(np.sqrt(4)))", "bf16"},
  };
  for (const auto& [expression, dtype] : cases) {
    INFO(expression);
    CHECK(value_of(std::string("input h: bf16[4]; (") + expression + ").dtype") == dtype);
  }
}

TEST_CASE("names inside calls are paths, and a name keeps its last value") {
  const ir::Module module = trace(R"(
    input x: f32[4]
    def inner(h) { t = h * h; return t }
    def layer(h) { q = -h; return inner(q) + 1 }
    for i in range(2) { x = layer(x) }
    output x)")
                                .module;
  CHECK(binding_names(module) == std::vector<std::string>{"layer[0].inner[0].t", "layer[0].q",
                                                          "layer[1].inner[0].t", "layer[1].q", "x"});
  CHECK(module.bindings.back().value == module.main.results[0]);
  CHECK(module.values[module.bindings[3].value].location.line == 4);
}

TEST_CASE("members of a family have their own names and sources") {
  const ir::Module module =
      trace("input w[2]: f32[4] = load('m.safetensors', 'l.{i}.w'); input r[2]: f32[4] = random(7)",
            {.folder = "in"})
          .module;
  CHECK(module.inputs[1].name == "w[1]");
  CHECK(module.inputs[1].source->path == "in/m.safetensors");
  CHECK(module.inputs[1].source->tensor == "l.1.w");
  CHECK(module.inputs[2].source->seed == 7);
  CHECK(module.inputs[3].source->seed != 7);
}

TEST_CASE("a stored array gives its type, and its layout unless the input has one") {
  const MeshPtr stored = make_mesh({.name = "stored", .axes = {{"x", 2}}});
  const Layout halves{stored, {.dims = {{whole_axis(*stored, 0)}}}};
  const ir::Module module =
      trace("mesh m(x=2); a = load('a'); input b = load('b'); input c: s8[6] sharded P() = load('c')",
            {.inspect = [&](const Initializer&,
                            const std::string&) { return StoredArray{Type{DType::S8, {6}}, halves}; }})
          .module;
  CHECK(module.meshes.size() == 1);
  CHECK(module.inputs[0].name == "a");
  CHECK(type_text(*input(module, 0).type) == "s8[6]");
  CHECK(same_placement(input(module, 0).annotation->layout, halves, {6}));
  CHECK(same_placement(input(module, 1).annotation->layout, halves, {6}));
  CHECK_FALSE(same_placement(input(module, 2).annotation->layout, halves, {6}));
}

TEST_CASE("-D overrides a const before anything depends on it") {
  CHECK(value_of("const N = 2; const M = N * 2; const T = f32; const S = 'a'; M, T, S",
                 {.defines = {"N=2**4", "T=bf16", "S=b/c.npy"}}) == "(32, bf16, 'b/c.npy')");
}

TEST_CASE("devices are counted only for a size of -1") {
  int asked = 0;
  const ProgramOptions options{.device_count = [&] { return ++asked * 8; }};
  CHECK(value_of("mesh m(x=2); m.size", options) == "2");
  CHECK(asked == 0);
  CHECK(value_of("mesh m(x=2, y=-1); m.shape", options) == "{'x': 2, 'y': 4}");
}

TEST_CASE("a spec keeps the mesh under which it was written") {
  const ir::Module module = trace(R"(
    mesh one(x=2); spec first = P("x")
    mesh two(x=4)
    input a: f32[8] sharded first; input b: f32[8] sharded P("x"); input c: f32[8] sharded P("x") on one
    d = ones(8) + a)")
                                .module;
  CHECK(input(module, 0).mesh->name == "one");
  CHECK(input(module, 1).mesh->name == "two");
  CHECK(input(module, 2).mesh->name == "one");
  CHECK(last_value(module).mesh->name == "one");
}

TEST_CASE("each process's devices hold its slice of a per-process input") {
  const std::string text = "mesh m(x=5); input a: f32[4] per process; g = process_allgather(a, tiled=True)";
  const ir::Module module = trace(text, {.processes = 3}).module;
  CHECK(deal_devices(module.meshes, 3) == std::vector{0, 0, 1, 1, 2});
  const IndexMap& map = *input(module, 0).annotation->layout.map;
  REQUIRE(map.size() == 5);
  for (int device = 0; device < 5; ++device) CHECK(map.box(device)[0].start == device / 2);
  CHECK(last_value(module).type->shape == Shape{12});

  const ir::Module crowded = trace(text, {.processes = 7}).module;
  CHECK(deal_devices(crowded.meshes, 7) == std::vector{0, 1, 2, 3, 4});
  CHECK_NOTHROW(check_index_map(*crowded.meshes[0], *input(crowded, 0).annotation->layout.map, {7, 4}));
}

TEST_CASE("Python's statements and methods have Python's values") {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"a = [1]; b = a; b.append(2); a.extend((3, 4)); a.insert(0, 9); a[1:3] = [7]; del a[-1]; b",
       "[9, 7, 3]"},
      {"a = [3, 1, 2]; a.sort(key=lambda x: -x); b = a.copy(); b.reverse(); b.remove(2); a, b, a.index(1)",
       "([3, 2, 1], [1, 3], 2)"},
      {"d = dict(b=1); d['a'] = [2]; d['a'].append(3); d.pop('b'), d.get('z', 0), list(d.items()), d | {'c': "
       "4}",
       "(1, 0, [('a', [2, 3])], {'a': [2, 3], 'c': 4})"},
      {"f = lambda a, *b, c=3, **d: (a, b, c, d); f(*[1, 2], **{'c': 4, 'e': 5})", "(1, (2,), 4, {'e': 5})"},
      {"i = iter([1, 2]); next(i), next(i), next(i, 0), {1: 2}.popitem(), math.log2(8).is_integer(), "
       "(5).bit_length()",
       "(1, 2, 0, (1, 2), True, 3)"},
      {"fs = [lambda: i for i in range(3)]; [f() for f in fs]", "[2, 2, 2]"},
      {"i = [0, 1]; c = [0, 0]; c[i.pop()] += 5; c, i", "([0, 5], [0])"},
      {"f, g = lambda x: 1, lambda x: 2; {f: 'f', g: 'g'}[f], len({f, g, f, partial(f), partial(g)})",
       "('f', 4)"},
      {"n = 0\ndef f():\n  global n\n  n += 2\nf(); f()\nn", "4"},
      {"if 0: x = 1\nelif 0: x = 2\nelse:\n  if 1: x = 3\n  else: x = 4\nx", "3"},
      {"x = 0\nif 0:\n  if 1: x = 1\nelse: x += 2\nx", "2"},
      {"def f(n) {\n  if n < 2 { return 1 } else { return n * f(n - 1) }\n}\nf(5)", "120"},
      {"n = 1234567; f'{n:,} {n / 3:.2f} {0.25:.0%} {n=} {\"a\"!r:>4} {[1, 2][1]}' 'x'",
       "'1,234,567 411522.33 25% n=1234567  'a' 2x'"},
      {"'-'.join('a b'.split()).upper(), 'l{}.{k}'.format(1, k='w'), 'abc'[::-1], 'b' in 'abc'",
       "('A-B', 'l1.w', 'cba', True)"},
      {"sorted({'b', 'a'} | {'c'}), (1, 2) < (1, 3), max([1, -5], key=abs), sum([1, 2], 0.5)",
       "(['a', 'b', 'c'], True, -5, 3.5)"},
      {"{} == [], {1} == [1], set() == {}, {1: 2} == [(1, 2)], slice(1, 2) == (1, 2, None), (1, 2) == [1, 2]",
       "(False, False, False, False, False, True)"},
      {"d = {1: 2, 3: 4}; d.keys() == {3, 1}, d.items() == {3: 4, 1: 2}.items()", "(True, True)"},
      {"a = []; 0 is False, 1 is 1.0, a is [], a is a, True is True, f32 is f32",
       "(False, False, False, True, True, True)"},
      {"2 ** 53 + 1 == 2.0 ** 53, -1 // inf, 0.0 % -1, -0.5 // -1", "(False, -1.0, -0.0, 0.0)"},
      {R"('\x41\101\u00e9', [len(s) for s in ('\r', '\0', '\U0001F600', '\d', '\xg', '\22', '\303', '\0A')])",
       "('AAé', [1, 1, 1, 2, 3, 3, 4, 3])"},
      {"f'{100.0:>8}|{100.0:.3}|{10.0:.3}|{0.5:<6.0%}|{1234:08,}|{5:,>3}|{8:#o}|{5!s:3}|{-5:=+4}'",
       "'   100.0|1e+02|10.0|50%   |0,001,234|,,5|0o10|5  |-  5'"},
      {"round(1e300, 10), round(2.675, 2), np.round(2.675, 2), round(1.5, 400), round(250.0, -2)",
       "(1e+300, 2.67, 2.68, 1.5, 200.0)"},
      {"min(2, 3, False), max([(1, 2), (2, 1)], key=tuple), max([1], [2, 0], key=len), max([(1, 2)])",
       "(False, (2, 1), [2, 0], s32[])"},
      {"sum([[1], [2]], []), sum([(1,), (2,)], ()), math.pow(2, 40), math.hypot(1e200, 0)",
       "([1, 2], (1, 2), 1099511627776.0, 1e+200)"},
      {"a = [0]\nfor x in a:\n  if x < 2: a.append(x + 1)\na", "[0, 1, 2]"},
      {"a = [1, 2, 3, 4]; [a.pop() for x in a]", "[4, 3]"},
      {"f = lambda *args, **kw: (args, kw); f(args=1), dict(pairs=2), '{values}'.format(values=3)",
       "(((), {'args': 1}), {'pairs': 2}, '3')"},
      {"jax.tree.map_with_path(lambda p, x: jax.tree_util.keystr(p), {'b': [0, None], 'a': 0})",
       "{'a': '['a']', 'b': ['['b'][0]', None]}"},
  };
  for (const auto& [text, value] : cases) {
    INFO(text);
    CHECK(value_of(text) == value);
  }
}

TEST_CASE("Python's keywords and JAX's functions are still free as names") {
  CHECK(value_of("lambda = 2; x = [5, 6, 7, 8]; lambda * x[0], lambda - 1, x[lambda:3], {lambda: 1}") ==
        "(10, 1, [7], {2: 1})");
  CHECK(value_of("def while(x) { return x }; with = [1]; while(with[0])") == "1");
  for (const std::string name :
       {"pass", "break", "continue", "import", "from",   "as",   "del",  "global", "nonlocal", "raise",
        "elif", "class", "while",    "with",   "lambda", "grad", "scan", "tree",   "print",    "size"})
    CHECK(value_of(fmt::format("{0} = 3\n{0} += 1\n{0} if {0} else 0\n{0}", name)) == "4");
}

TEST_CASE("a block is the same under tabs, non-breaking spaces and blank lines") {
  for (const std::string indent : {"  ", "\t", "\u00A0\u00A0", "\u00A0 "}) {
    CHECK(value_of(fmt::format(
              "def f(n):  # why\n{0}for i in range(3):\n \n# note\n{0}{0}n += i\n{0}return n\nf(1)",
              indent)) == "4");
  }
}

TEST_CASE("text is incomplete only while something is open") {
  for (const char* text : {"f(1,", "def f(x):\n", "@jit\n", "s = '''text\n", "def f(x) {\n",
                           "for i in x {\n y = [1,\n", "x = 1 + \\\n"})
    CHECK(is_incomplete(text));
  for (const char* text : {"", "x = 1", "x = )", "x = 1 +", "f(1 2", "x = '(' # ("})
    CHECK_FALSE(is_incomplete(text));
}

TEST_CASE("every built-in function can be called by the name and parameters that help gives") {
  for (const FunctionHelp& function : builtin_functions()) {
    INFO(function.name);
    if (function.parameters.find("**") != std::string_view::npos) continue;  // it takes any keyword
    CHECK_THROWS_WITH(trace(std::string(function.name) + "(no_such_parameter=1)"),
                      std::string(function.name) + "() has no parameter 'no_such_parameter'");
  }
}

}  // namespace
}  // namespace meshard
