// Mistakes and excesses: each is refused with its cause, at the part of the text that has it.
#include <string>
#include <vector>

#include "dsl/frontend/shard/program.hpp"
#include "tests/catch.hpp"

namespace meshard {
namespace {

// "`part`: cause (hint)"
std::string refusal(const std::string& statements) {
  const std::string text =
      "mesh m(x=2, y=2); input a: f32[8, 4] sharded P('x'); input v: f32[3]\n" + statements;
  try {
    trace(text);
  } catch (const Error& error) {
    CHECK(error.status == Status::BadInput);
    const Span span = error.span.value_or(Span{});
    return "`" + text.substr(span.offset, span.length) + "`: " + error.what() +
           (error.hint.empty() ? "" : " (" + error.hint + ")");
  }
  return "accepted";
}

std::string repeated(const std::string& part, int times) {
  std::string text;
  for (int i = 0; i < times; ++i) text += part;
  return text;
}

TEST_CASE("mistakes are named and placed") {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"y = relu(a", "`(`: this '(' is never closed"},
      {"y = relu(a\nz = 1", "`z`: expected ',' or ')', found 'z' (the '(' on line 2 is still open)"},
      {"y = 1 +", "``: expected an expression, found the end of the line"},
      {"y = 'abc", "``: expected the string's closing quote, found the end of the line"},
      {"def f(x)", "``: expected ':' or '{', found the end of the line"},
      {"inptu c: f32[4]", "`c`: expected the end of the statement, found 'c' (did you mean 'input'?)"},
      {"y = \x1b", "`\x1b`: expected an expression, found '\\x1b'"},
      {"y = tanhh(a)", "`tanhh`: 'tanhh' is not defined (did you mean 'tanh'?)"},
      {"y = jnp.fft.fft(a)",
       "`jnp.fft`: the language has no 'fft' (JAX has it, but meshard does not: lower the function with "
       "jax.jit(f).lower(*args).as_text(), and give meshard that module)"},
      {"y = jax.random.normal(0)",
       "`jax.random.normal`: the language has no random.normal (random(seed, shape) is uniform in [-1, 1); "
       "for JAX's own numbers, lower the function with jax.jit(f).lower(*args).as_text(), and give meshard "
       "that module)"},
      {"y = NamedSharding(mesh, P())", "`mesh`: 'mesh' is not defined (the mesh is called m)"},
      {"spec s = P(x)", "`x`: 'x' is not defined (a mesh axis is named in quotes: P(\"x\"))"},
      {"spec s = P('z')", "`P('z')`: mesh x=2,y=2 has no axis 'z' (its axes are x, y)"},
      {"y = 1 + a @ a",
       "`a @ a`: cannot multiply f32[8,4] by f32[8,4]: the contracted dimensions are 4 and 8 (transpose the "
       "right operand with .T)"},
      {"y = a.reshape(5, -1).T",
       "`a.reshape(5, -1)`: cannot reshape f32[8,4] to [5,-1]: it has 32 elements, no multiple of 5"},
      {"y = sum(a, axs=1)", "`sum(a, axs=1)`: sum() has no parameter 'axs' (did you mean 'axis'?)"},
      {"y = sum(a, 2)", "`sum(a, 2)`: axis 2 is out of range for f32[8,4] (axes run from -2 to 1 here)"},
      {"y = tile(a)", "`tile(a)`: tile() is missing its argument 'reps' (it is tile(x, reps))"},
      {"y = a[:8 / 2]",
       "`a[:8 / 2]`: a slice's bound must be an integer, not the number 4.0 (// divides integers)"},
      {"y = a[0, 4]", "`a[0, 4]`: index 4 is out of range for dimension 1 of f32[8,4] (its size is 4)"},
      {"y = concatenate([a, v])",
       "`concatenate([a, v])`: cannot concatenate f32[8,4] and f32[3] along axis 0 (all their other "
       "dimensions must be equal)"},
      {"y = einsum('ij,j->i', a, v)",
       "`einsum('ij,j->i', a, v)`: einsum's 'j' is 4 in f32[8,4], but 3 in f32[3] (a letter stands for one "
       "size)"},
      {"p, q, r = a.shape", "`p, q, r`: cannot unpack the tuple (8, 4) into 3 names (it has 2 items)"},
      {"y = 1 // 0", "`1 // 0`: 1 // 0 divides by zero"},
      {"y = 2 ** 63",
       "`2 ** 63`: the result does not fit in a 64-bit integer (write one operand as a float, such as 2.0)"},
      {"y = astype(a, s32) + 2 ** 40",
       "`astype(a, s32) + 2 ** 40`: 1099511627776 does not fit in s32 (convert the array with astype(x, "
       "s64))"},
      {"input c: u16[2]; y = -c",
       "`-c`: u16 arrays can be laid out and moved, but not computed with (the dtypes that compute are pred, "
       "s8, u8, s32, s64, f16, bf16, f32 and f64)"},
      {"input p: f32[2] per process; y = p + 1",
       "`p + 1`: the operand must be an array or a number, not an array f32[2] per process (it differs from "
       "process to process: make one array of it with process_allgather())"},
      {"input c: f32[2, 2] = [[1, 2], [3]]",
       "`[[1, 2], [3]]`: the nested list is ragged: the list [3] stands where the first row has 2 items "
       "(give every row the same length)"},
      {"output a; output a",
       "`a`: there are two outputs named 'a' (give the second its own name: output other = a)"},
      {"const N = 1; N = 2",
       "`N`: 'N' is a const, so it cannot be bound again (use another name, or declare it without `const`)"},
      {"y = reshard(a, count())",
       "`reshard(a, count())`: a sharding must be P(...), index_map(...), naive or a string in another "
       "notation, not a fact about the plan (it is known only once the program is planned, so only `assert` "
       "and `show` can use it)"},
  };
  for (const auto& [text, message] : cases) CHECK(refusal(text) == message);
}

void check_refusals(const std::vector<std::pair<const char*, const char*>>& cases) {
  for (const auto& [text, ending] : cases) {
    INFO(text);
    CHECK_THAT(refusal(text), Catch::Matchers::EndsWith(ending));
  }
}

TEST_CASE("a number that an array cannot hold is refused, as by NumPy") {
  check_refusals({
      {"input c: u8[1] = [300]", "300 does not fit in u8 (it holds 0 to 255)"},
      {"input c: u8[1] = -1", "-1 does not fit in u8 (it holds 0 to 255)"},
      {"input c: s8[1] = full(128)", "128 does not fit in s8 (it holds -128 to 127)"},
      {"input c: s8[1] = array([-129])", "-129 does not fit in s8 (it holds -128 to 127)"},
      {"input c: s32[1] = full(2 ** 31)",
       "2147483648 does not fit in s32 (it holds -2147483648 to 2147483647)"},
      {"input c: s32[1] = [nan]", "nan does not fit in s32 (it holds -2147483648 to 2147483647)"},
      {"input c: s64[1] = [1e19]",
       "1e+19 does not fit in s64 (it holds -9223372036854775808 to 9223372036854775807)"},
      {"y = array([[1], [256.0]], u8)", "256.0 does not fit in u8 (it holds 0 to 255)"},
      {"y = full(2, 256, u8)", "256 does not fit in u8 (it holds 0 to 255)"},
      {"y = full_like(u8(a), 256)", "256 does not fit in u8 (it holds 0 to 255)"},
      {"y = u8(256)", "256 does not fit in u8 (it holds 0 to 255)"},
      {"y = u8(a).at[0].set(256)", "256 does not fit in u8 (it holds 0 to 255)"},
      {"input c: s8[2] = [-128, 127]; input d: s64[1] = 2 ** 62 + 1; input e: pred[1] = 2 ** 40", "accepted"},
  });
}

TEST_CASE("an argument that would have no effect is refused") {
  check_refusals({
      {"y = pad(a, 1, 'edge', constant_values=3)",
       "mode 'edge' has no use for constant_values (leave it out)"},
      {"y = pad(a, 1, reflect_type='odd')", "mode 'constant' has no use for reflect_type (leave it out)"},
      {"y = take(v, 0, mode='clip', fill_value=1)",
       "fill_value has no use where indices stay in bounds (give mode=\"fill\")"},
      {"y = matmul(a, a.T, bf16)", "precision must be None, a Precision or its name, not the dtype bf16"},
      {"y = logsumexp(a, 0, 2.0)", "keepdims must be True or False, not the number 2.0"},
      {"y = sum(a, out_sharding=P())",
       "sum() has no parameter 'out_sharding' (it is sum(x, axis=None, dtype=None, keepdims=False))"},
      {"y = sum(a=a, x=a)", "sum() is given 'x' twice (it is sum(x, axis=None, dtype=None, keepdims=False))"},
      {"y = ravel(a, out_sharding=P(), out_sharding=P())",
       "ravel() is given 'out_sharding' twice (it is ravel(x, out_sharding=None))"},
      {"input c: f32[2] = random(1, dtype=s32)",
       "the input is f32, but its source is given the dtype s32 (leave out the source's dtype)"},
      {"y = reshard(v, {0: s_[:1], 1: s_[1:], 0: s_[:]})",
       "the index map names device 0 twice (give it a list of chunks: 0: [s_[...], s_[...]])"},
  });
}

TEST_CASE("indices and windows that cannot be are refused") {
  check_refusals({
      {"y = a.at[0].put(1)",
       "f32[8,4].at[...] has no attribute 'put' (x.at[index] has get(), set(), add(), subtract(), "
       "multiply(), divide(), power(), min() and max())"},
      {"output y = a.at[0]", "not f32[8,4].at[...] (write x.at[index].get(), or x.at[index].set(values))"},
      {"y = a.at[0].set(v)",
       "f32[3] does not broadcast to [4] (shapes line up at their last dimension, and only a size of 1 "
       "stretches)"},
      {"y = a.at[0].add(a)",
       "f32[8,4] does not broadcast to [4] (shapes line up at their last dimension, and only a size of 1 "
       "stretches)"},
      {"y = a.at[0].set(1, mode='wrap')",
       "mode must be 'clip', 'drop', 'fill' or 'promise_in_bounds', not the string 'wrap'"},
      {"y = dynamic_slice(v, [0], [4])",
       "a window of [4] does not fit in f32[3] (it has a size for each dimension, and none is larger than "
       "the array's)"},
      {"y = dynamic_slice(a, [0], [1, 1])",
       "f32[8,4] has 2 dimensions, but is given 1 start (give a start for each dimension)"},
      {"y = dynamic_slice(v, [s32(v)], [1])", "a start must be a scalar, not s32[3]"},
      {"y = pad(v[:0], 1, 'wrap')",
       "dimension 0 of f32[0] is empty, so it cannot be padded in mode 'wrap' (only mode 'constant' needs no "
       "elements)"},
  });
}

TEST_CASE("no hint offers a function that computes something else") {
  const char* collectives =
      "(there arrays are whole, and meshard places the collectives: reduce over an axis of the array, or "
      "reshard() it)";
  check_refusals({
      {"y = lax.psum(a, 'x')", collectives},
      {"y = pmean(a, 'x')", collectives},
      {"y = jnp.modf(a)", "and give meshard that module)"},
      {"y = nn.initializers", "and give meshard that module)"},
      {"y = randn(a)", "'randn' is not defined"},
      {"y = a.unsqueeze(0)", "an array has no attribute 'unsqueeze'"},
      {"y = a.relu()", "an array has no attribute 'relu' (it is a function: relu(x))"},
      {"y = jnp.summ(a)", "(did you mean 'sum'?)"},
      {"y = math.remainder(5, 3)", "the language has no math.remainder (write x - y * round(x / y))"},
      {"y = a @ a[None]", "(transpose the right operand with .mT)"},
  });
}

TEST_CASE("mistakes in Python's syntax and statements are refused") {
  check_refusals({
      {"def f(x):\nreturn x",
       "`return`: an indented block must follow the ':' (indent its lines, or write `pass` for one that does "
       "nothing)"},
      {"if 1:\n    x = 1\n  y = 2",
       "`y`: this line's indentation matches no block around it (indent all lines of a block alike)"},
      {"if 1:\n  x = 1\n    y = 2",
       "`y`: this line's indentation matches no block around it (indent all lines of a block alike)"},
      {"if 1:\n\tx = 1\n        y = 2",
       "depends on the width of a tab (indent with spaces only, or with tabs only)"},
      {"d = {1: 2}\nfor k in d: d[k + 1] = 0", "while a loop went through it (loop over list(the dict))"},
      {"(lambda *args: 0)(args=1)", "has no parameter 'args' (it is lambda(*args))"},
      {"(lambda **kw: 0)(a=1, **{'a': 2})", "is given 'a' twice (it is lambda(**kw))"},
      {"0 ** -1", "0 ** -1 divides by zero"},
      {"(-8) ** 0.5", "is a complex number (take abs() of the base first)"},
      {"x = 1\nelse: pass", "(it follows the block of an `if`, and is indented as that is)"},
      {"class C: pass", "(there are no classes: keep fields in a dict, whose keys read as attributes)"},
      {"@jit\nx = 1", "expected a `def`, found 'x'"},
      {"import optax", "give meshard that module)"},
      {"from jax import gard", "`gard`: the language has no 'gard' (did you mean 'grad'?)"},
      {"from jax.numpy import fft\ny = fft", "give meshard that module)"},
      {"break", "`break` stands outside any loop"},
      {"def f():\n  nonlocal a\nf()",
       "no function around this one has bound 'a' (for a name of the top level, write `global`)"},
      {"def f(x, *, k): pass\nf(1, 2)", "f() is missing its argument 'k' (it is f(x, *, k))"},
      {"raise ValueError(f'bad {a.ndim + 1}')", ": bad 3"},
      {"a[0] = 1", "an array f32[8,4] does not change (write x = x.at[index].set(values))"},
      {"t = (1, 2); t[0] = 1", "the tuple (1, 2) does not change (only lists and dicts do)"},
      {"l = []; d = {'k': (l,)}; l.append(d)", "a list or a dict cannot hold itself (put a copy in it)"},
      {"top = l = []\nfor i in range(1000):\n  l.append([])\n  l = l[0]",
       "nests deeper than the limit of 200 levels (flatten it)"},
      {"lax.fori_loop(0, 10**12, lambda i, v: v, 1.0)",
       "its counter is an s32, as in JAX (make from 0 to 2,147,483,647, and nest two loops for more)"},
      {"while True: pass", "exceeds the limit of 1,000,000 statements after unrolling (use shorter loops)"},
      {"f = abs\nfor i in range(1000): f = partial(f)",
       "nests deeper than the limit of 200 levels (flatten it)"},
  });
}

TEST_CASE("a transformation that JAX would refuse is refused") {
  check_refusals({
      {"y = grad(sin)(a)", "this gives an array f32[8,4] (sum its elements, or use vjp)"},
      {"y = grad(sin)(1)", "but is given s32[] (leave that argument out of argnums, or write 1.0 for 1)"},
      {"y = grad(sum, 1)(a)",
       "argnums has 1, but the function is given 1 argument by position (the first is number 0)"},
      {"y = vjp(sin, a)[1](v)",
       "the cotangent of f32[8,4] is f32[3] (it must have the same shape and dtype)"},
      {"y = grad(lambda x: while_loop(lambda x: x < 9, exp, x))(1.0)",
       "(use scan, or fori_loop with bounds that are Python integers; jvp works too)"},
      {"def f(x):\n  g = custom_jvp(lambda y: y * x)\n  g.defjvp(lambda p, t: (p[0] * x, t[0]))\n  return "
       "g(x)\ny = grad(f)(1.0)",
       "(pass the value as an argument, and give its derivative too)"},
      {"g = custom_jvp(sin); g.defjvp(lambda p, t: (p[0], t[0] * t[0])); y = grad(g)(1.0)",
       "(a custom_jvp rule must be linear in its tangents; or give the function a custom_vjp)"},
      {"y = vmap(add)(a, v)",
       "vmap goes over 8 examples, but axis 0 of f32[3] has 3 (an argument that all examples share has None "
       "in in_axes)"},
      {"y = vmap(sin, out_axes=None)(a)", "which differs between the examples (give it an axis)"},
      {"y = scan(lambda c, x: (c + x, None), 0.0, a)",
       "as f32[], but leaves it as f32[4] (start it with the shape and dtype that it keeps, or convert it "
       "back with astype())"},
      {"y = cond(True, lambda: a, lambda: v)",
       "one branch gives f32[3] where another gives f32[8,4] (all must give the same shapes and dtypes)"},
      {"l = []; y = lax.map(lambda x: l.append(x), a); z = l[0] + 1",
       "give back only what their function returns)"},
      {"l = []; y = vmap(lambda x: l.append(-x))(a); output z = l[0]",
       "give back only what their function returns)"},
      {"def f(x):\n  assert allclose(x, 0)\ny = lax.map(f, a)",
       "(return the array from there, and look at the result)"},
      {"y = shard_map(sin, m, P('x'), P())(a)",
       "along x (name the axis there, or psum over it; if the devices do agree, give check_vma=False)"},
      {"y = shard_map(sin, m, P('x'), P('x'))(v)",
       "P('x') does not divide f32[3] evenly, as shard_map needs (pad the array)"},
      {"y = shard_map(lambda x: psum(x, 'y'), m, P('x'), P('x'), {'x'})(a)",
       "y is no manual axis here (add it to the shard_map's axis_names)"},
      {"y = shard_map(lambda x: ppermute(x, 'x', [(0, 1), (1, 1)]), m, P('x'), P('x'))(a)",
       "perm has 1 twice as a destination"},
      {"y = tree.map(add, {'k': a}, {'j': a})", "and their dicts have the same keys)"},
  });
}

TEST_CASE("an error inside calls and loops carries their chain") {
  std::vector<std::string> frames;
  try {
    trace("def f(n) { return 1 // n }\ndef g() {\n  for i in (1, 0) {\n    f(i)\n  }\n}\ng()");
  } catch (const TracedError& error) {
    frames = error.trace;
  }
  CHECK(frames == std::vector<std::string>{"in f(), called from line 4", "with i = 0, in the loop on line 3",
                                           "in g(), called from line 7"});
}

TEST_CASE("a -D that overrides nothing is refused") {
  CHECK_THROWS_WITH(trace("const N = 1", {.defines = {"M=2"}}), "-D M: the program has no `const M`");
  CHECK_THROWS_WITH(trace("const N = 1", {.defines = {"N"}}), "-D N is not NAME=VALUE");
  CHECK_THROWS_WITH(trace("const N = 1", {.defines = {"N=big"}}), "-D N=big: 'big' is not defined");
}

TEST_CASE("long runs need no stack") {
  CHECK(refusal("y = 0" + repeated(" + 1 * 2", 50'000)) == "accepted");
  CHECK(refusal("y = a" + repeated(".T", 20'000)) == "accepted");
}

TEST_CASE("long strings take time in proportion to their length") {
  CHECK(refusal("y = f'" + repeated("{{", 2'000'000) + "'") == "accepted");
  CHECK(refusal("input w[1]: f32[2] = load('" + repeated("{i}", 1'000'000) + "')") == "accepted");
}

TEST_CASE("what would exhaust the stack, the memory or the user's patience is refused") {
  const std::vector<std::pair<std::string, const char*>> cases = {
      {"y = " + repeated("(", 100'000), "nesting exceeds the limit of 200"},
      {"y = " + repeated("-", 100'000) + "1", "nesting exceeds the limit of 200"},
      {"y = " + repeated("2 ** ", 100'000) + "1", "nesting exceeds the limit of 200"},
      {"y = " + repeated("1 if 0 else ", 100'000) + "1", "nesting exceeds the limit of 200"},
      {repeated("for i in [1] {", 100'000), "nesting exceeds the limit of 200"},
      {"def f() { f() }; f()", "calls nest deeper than the limit of 64"},
      {"def f() { return " + repeated("[", 150) + "f()" + repeated("]", 150) + "}; f()",
       "nest deeper than the limit of 1000"},
      {"t = (); for i in range(1000) { t = (t,) }", "nests deeper than the limit of 200"},
      {"q = count(); for i in range(1000) { q += 1 }", "nests deeper than the limit of 200"},
      {"t = (); for i in range(100) { t = (t, t) }", "exceeds the limit of 4,194,304 items"},
      {"s = 'a'; for i in range(100) { s += s }", "exceeds the limit of 4,194,304 items"},
      {"t = [0] * 999_999; y = [*t for i in range(100)]", "exceeds the limit of 4,194,304 items"},
      {"y = [0] * 10 ** 12", "exceeds the limit of 1,000,000 items"},
      {"for i in range(10 ** 12) {}", "exceeds the limit of 1,000,000 items"},
      {"for i in range(1001) { for j in range(1000) { 0 } }", "exceeds the limit of 1,000,000 statements"},
      {"y = split(zeros(0), 10 ** 12)", "exceeds the limit of 50,000,000 steps"},
      {"y = tile(a, (2 ** 40, 2 ** 40))", "exceeds 2^63 - 1"},
      {"y = a[(None,) * 40]", "exceeds the limit of 32"},
  };
  for (const auto& [text, cause] : cases) {
    INFO(text.substr(0, 60));
    CHECK(refusal(text).find(cause) != std::string::npos);
  }
}

}  // namespace
}  // namespace meshard
