// Programs in Python's syntax against JAX's recorded results, and derivatives against finite differences.
// `--verify` cannot see a wrong derivative, since its reference evaluates the same graph.
#include <cmath>
#include <sstream>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "dsl/sharding/notation/notation.hpp"
#include "tests/catch.hpp"
#include "tests/common/workspace.hpp"
#include "tests/runtime/harness.hpp"

namespace meshard {
namespace {

struct NamedProgram {
  std::string name, text;
};

std::vector<NamedProgram> jax_programs() {
  const std::string all = testing::file_contents("tests/jax/programs.txt");
  std::vector<NamedProgram> programs;
  for (std::size_t start = all.find("\n## "); start != std::string::npos;) {
    const std::size_t body = all.find('\n', start + 1);
    const std::size_t end = all.find("\n## ", body);
    programs.push_back({all.substr(start + 4, body - start - 4), all.substr(body, end - body)});
    start = end;
  }
  return programs;
}

// As record.py makes it.
Initializer wave_input(int number, const Type& type) {
  auto elements = std::make_shared<std::vector<Scalar>>();
  for (double i = 0; i < static_cast<double>(element_count(type.shape)); ++i) {
    const double wave = std::sin(1.0 + 3 * number + 0.7 * i * (i + number + 1));
    const double element = is_float(type.dtype) ? wave : std::floor(8 * wave + 8);
    elements->push_back({element, static_cast<std::int64_t>(element)});
  }
  return {.kind = Initializer::Kind::Literal, .elements = elements};
}

struct Output {
  std::string name, type;
  std::vector<double> elements;
};

template <class T>
std::vector<double> elements_as(const std::vector<std::byte>& bytes) {
  std::vector<T> elements(bytes.size() / sizeof(T));
  if (!bytes.empty()) std::memcpy(elements.data(), bytes.data(), bytes.size());
  return {elements.begin(), elements.end()};
}

Output read_output(const std::string& name, const Type& type, const std::vector<std::byte>& bytes) {
  const std::string shape = fmt::format("[{}]", fmt::join(type.shape, ", "));
  if (type.dtype == DType::Pred) return {name, "bool" + shape, elements_as<std::uint8_t>(bytes)};
  if (type.dtype == DType::S32) return {name, "int32" + shape, elements_as<std::int32_t>(bytes)};
  if (type.dtype == DType::F64) return {name, "float64" + shape, elements_as<double>(bytes)};
  REQUIRE(type.dtype == DType::F32);
  return {name, "float32" + shape, elements_as<float>(bytes)};
}

// The leaves of `r`.
std::vector<Output> run_program(const std::string& text) {
  ir::Module module =
      trace("mesh m(x=2, y=2)\n" + text + "\noutput leaf = jax.tree.map(jnp.asarray, jax.tree.leaves(r))")
          .module;
  for (int i = 0; i < std::ssize(module.inputs); ++i)
    module.inputs[i].source = wave_input(i, module.type(module.main.arguments[i]));
  const Plan plan = make_plan(module);
  const std::unique_ptr<Backend> backend = testing::test_backend();
  Execution execution(plan, *backend, {});
  execution.run();
  std::vector<Output> outputs;
  outputs.reserve(plan.outputs.size());
  for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
    outputs.push_back(read_output(module.outputs[i].name, plan.arrays[plan.outputs[i]].type,
                                  whole_array(execution.shared_array(plan.outputs[i]))));
  }
  return outputs;
}

// As record.py has them: two sums, and then some elements.
std::vector<double> figures_of(const std::vector<double>& elements) {
  constexpr std::size_t kSamples = 6;
  std::vector<double> figures(2);
  for (std::size_t i = 0; i < elements.size(); ++i) {
    figures[0] += std::abs(elements[i]);
    figures[1] += elements[i] * std::cos(static_cast<double>(i));
    if (i % ((elements.size() + kSamples - 1) / kSamples) == 0) figures.push_back(elements[i]);
  }
  return figures;
}

void check_figures(const Output& output, const nlohmann::json& recorded) {
  INFO(output.name);
  CHECK(output.type == recorded["type"].get<std::string>());
  std::vector<double> wanted;
  for (const nlohmann::json& figure : recorded["figures"])
    wanted.push_back(std::stod(figure.get<std::string>()));
  const std::vector<double> got = figures_of(output.elements);
  const double tolerance = 2e-5 * (1 + (std::isfinite(wanted[0]) ? wanted[0] : 0));
  const auto agree = [&](double a, double b) {
    return a == b || std::abs(a - b) <= tolerance || (std::isnan(a) && std::isnan(b));
  };
  INFO(fmt::format("{:.6g}, but JAX has {:.6g}", fmt::join(got, " "), fmt::join(wanted, " ")));
  CHECK(std::ranges::equal(got, wanted, agree));
}

TEST_CASE("programs give what JAX gives") {
  std::istringstream lines(testing::file_contents("tests/jax/recorded.jsonl"));
  for (const NamedProgram& program : jax_programs()) {
    std::string line;
    REQUIRE(std::getline(lines, line));
    DYNAMIC_SECTION(program.name) {
      const nlohmann::json recorded = nlohmann::json::parse(line);
      REQUIRE(recorded["name"] == program.name);
      const std::vector<Output> outputs = run_program(program.text);
      REQUIRE(outputs.size() == recorded["results"].size());
      for (std::size_t i = 0; i < outputs.size(); ++i) check_figures(outputs[i], recorded["results"][i]);
    }
  }
}

// Along one direction: the central difference, forward mode, and reverse mode. Then the same for the
// gradient's component along it, which is a second derivative.
constexpr std::string_view kSlopes = R"(
def slopes(f, h=1e-6):
    return (f(a + h * d) - f(a - h * d)) / (2 * h), jax.jvp(f, (a,), (d,))[1], jnp.vdot(jax.grad(f)(a), d)
loss = lambda x: jnp.sum(jnp.sin(f(x) + 1))
r = slopes(loss), slopes(lambda x: jnp.vdot(jax.grad(loss)(x), d))
)";

TEST_CASE("first and second derivatives agree with finite differences") {
  const char* const function = GENERATE(
      "jax.nn.gelu(x) / jnp.sqrt(1 + x * x) + jax.nn.softplus(x) ** 1.5", "jax.nn.log_softmax(x @ x.T)",
      "jnp.prod(x, 0) + x.max(1) + jnp.cumprod(x, 0)", "jnp.sort(x)[i % 4] * lax.top_k(x, 1)[0]",
      "x.at[i].set(x * x).at[i % 3].max(-x).at[i].add(x[::-1])",
      "jnp.pad(x[1:, ::2], 1, 'wrap') * lax.dynamic_slice(x, (i[0], 0), (1, 4))",
      "lax.conv(x[None, None], x[None, None, :2, :3], (1, 2), 'SAME')",
      "lax.ragged_dot(x, jnp.stack([x, x.T]), jnp.array([1, 3]))",
      "lax.scan(lambda h, row: (jnp.tanh(h @ x) * row, h), x[0], x, reverse=True)[1]",
      "lax.fori_loop(0, 3, lambda k, h: jax.checkpoint(lambda h: jnp.sin(h @ x))(h), x)",
      "jax.vmap(lambda row: lax.cond(row[0] > 0, jnp.exp, lambda v: v @ x, row))(x) + lax.switch(i[0], "
      "[jnp.cos, jnp.exp], x)",
      "jax.shard_map(lambda v, w: lax.psum(jnp.tanh(v @ w), 'x') * lax.ppermute(v, 'x', [(0, 1), (1, 0)]), "
      "in_specs=(P('x'), P()), out_specs=P('x'))(x, x)",
      "jax.shard_map(lambda v: lax.psum_scatter(lax.all_gather(v * v, 'x', tiled=True) * v[0], 'y', "
      "tiled=True), in_specs=P('x', 'y'), out_specs=P('y', 'x'))(x)",
      "jax.nn.dot_product_attention(*[jnp.tile(y, (8, 1))[:, None] * jnp.arange(32)[:, None, None] / 16 for "
      "y in (x, x.T, -x)], is_causal=True)");
  INFO(function);
  const std::vector<Output> slopes = run_program(fmt::format(
      "input a: f64[4, 4] sharded P('x', 'y'); input d: f64[4, 4]; input i: s32[4]\nf = lambda x: {}{}",
      function, kSlopes));
  for (const std::size_t first : {0, 3}) {
    const double difference = slopes[first].elements[0];
    CHECK(std::abs(difference) > 1e-4);
    CHECK_THAT(slopes[first + 1].elements[0], Catch::Matchers::WithinRel(difference, 1e-5));
    CHECK_THAT(slopes[first + 2].elements[0], Catch::Matchers::WithinRel(difference, 1e-5));
  }
}

constexpr std::string_view kTransformed = R"(
v = array([4.0, -1.0])
each = lambda f, spec=P("x"): shard_map(f, m, spec, P("x"))
doubled = lambda x: while_loop(lambda c: c < 9, lambda c: c * 2, x)
def with_vjp(calls_itself):
    f = custom_vjp(sin)
    f.defvjp(lambda x: (f(x) if calls_itself else sin(x), x), lambda x, g: (2 * g,))
    return f
def with_jvp(rule):
    f = custom_jvp(sin)
    f.defjvp(rule)
    return f
forward = lambda f: lambda x: jvp(f, (x,), (1.0,))[1]
r = )";

TEST_CASE("transformations compose as in JAX") {
  const auto [expression, wanted] = GENERATE(table<std::string, std::vector<double>>({
      // A constant that is differentiated.
      {"grad(lambda w: each(lambda x: x * w)(arange(4.0)).sum())(1.0)", {6}},
      {"each(lambda x: grad(lambda w: (x * w).sum())(1.0) + x)(v)", {7, 2}},
      // A weight of eight bits, of which each device reads its own element.
      {"grad(lambda w: each(lambda x: x * w.astype(f8e4m3fn)[axis_index('x')].astype(f32))(v).sum())(v)",
       {4, -1}},
      // A pushforward through a while loop.
      {"linearize(doubled, 1.0)[1](1.0)", {16}},
      {"linearize(vmap(doubled), array([1.0, 3.0]))[1](v)", {64, -4}},
      // Branches that are not taken.
      {"grad(lambda v: each(lambda x: cond(x[0] > 0, sqrt, lambda y: y, x))(v).sum())(v)", {0.25, 1}},
      {"grad(lambda w: each(lambda x: cond(x[0] > 0, lambda: w * sqrt(x), lambda: w * x))(v).sum())(3.0)",
       {1}},
      {"grad(lambda w: vmap(lambda x: cond(x > 0, lambda: w * sqrt(x), lambda: w * x))(v).sum())(3.0)", {1}},
      {"grad(lambda w: each(lambda x: cond(axis_index('x') == 0, lambda: psum(w * sqrt(x), 'y'), lambda: "
       "psum(w * x, 'y')), P(('x', 'y')))(array([4.0, 1, -1, -3])).sum())(3.0)",
       {-1}},
      {"grad(lambda v: each(lambda x: cond(x[0] > 0, lambda: psum(x * x, 'x'), lambda: x))(v).sum())(v)",
       {8, -1}},
      // The second derivative goes through the ops of the rule.
      {"grad(grad(lambda x: with_vjp(False)(x) ** 2))(0.0)", {4}},
      {"grad(grad(lambda x: with_vjp(True)(x) ** 2))(0.0)", {8}},
      {"grad(lambda y: grad(lambda x: x * with_vjp(False)(y))(y))(0.0)", {2}},
      {"grad(grad(lambda x: with_jvp(lambda p, t: (sin(p[0]), 2 * t[0]))(x) ** 2))(0.0)", {4}},
      {"forward(forward(lambda x: with_jvp(lambda p, t: jvp(doubled, p, t))(x) ** 2))(1.0)", {512}},
  }));
  INFO(expression);
  CHECK(run_program(std::string(kTransformed) + expression)[0].elements == wanted);
}

TEST_CASE("forward mode refuses a custom_vjp") {
  const char* const expression =
      GENERATE("linearize(with_vjp(False), 1.0)[1](1.0)", "grad(forward(with_vjp(False)))(1.0)");
  CHECK_THROWS_WITH(run_program(std::string(kTransformed) + expression),
                    mentions("forward mode cannot differentiate it"));
}

TEST_CASE("a custom derivative may not close over what is differentiated, in a second derivative either") {
  CHECK_THROWS_WITH(run_program(std::string(kTransformed) +
                                "grad(grad(lambda y: with_jvp(lambda p, t: (p[0] * y, t[0]))(y)))(1.0)"),
                    mentions("that is no argument of it"));
}

Plan plan_of(const std::string& text) { return make_plan(trace(text).module); }

TEST_CASE("reverse mode refuses a while loop that reads the argument through its closure") {
  CHECK_THROWS_WITH(
      trace("output g = grad(lambda x: while_loop(lambda c: c < 9, lambda c: c + x, 0.0))(1.0)"),
      mentions("reverse mode cannot differentiate the loop"));
}

TEST_CASE("a checkpoint trades memory for a second forward pass") {
  const auto plan_with = [](std::string_view wrapped) {
    return plan_of(fmt::format(R"(
input x: f32[512, 64]; input w: f32[16, 64, 64]
layer = lambda h, w: (jnp.tanh(jnp.sin(h @ w) @ w.T), None)
output g = grad(lambda w: lax.scan({}, x, w)[0].sum())(w))",
                               wrapped));
  };
  constexpr double kProducts = 16 * 2.0 * 512 * 64 * 64;
  const Plan plain = plan_with("layer");
  const Plan dots = plan_with("checkpoint(layer, policy=jax.checkpoint_policies.dots_saveable)");
  const Plan nothing = plan_with("checkpoint(layer)");
  CHECK(plain.matmul_flops_per_device == 6 * kProducts);
  CHECK(dots.matmul_flops_per_device == 6 * kProducts);
  CHECK(nothing.matmul_flops_per_device == 8 * kProducts);
  CHECK(dots.peak_bytes_per_device < plain.peak_bytes_per_device);
  CHECK(2 * nothing.peak_bytes_per_device < dots.peak_bytes_per_device);
}

TEST_CASE("a checkpoint's policy reaches into loops and manual regions") {
  const char* const model = GENERATE("lambda w: lax.fori_loop(0, 1, lambda i, h: layer(h, w), x)",
                                     "lambda w: shard_map(layer, m, P(), P())(x, w)");
  const auto products = [&](std::string_view policy) {
    return plan_of(fmt::format(R"(
mesh m(x=1); input x: f32[8, 8]; input w: f32[8, 8]
layer = lambda h, w: jnp.sin(checkpoint_name(h @ w, "kept"))
output y = value_and_grad(lambda w: checkpoint({}, policy=jax.checkpoint_policies.{})(w).sum())(w))",
                               model, policy))
               .matmul_flops_per_device /
           (2 * 8 * 8 * 8);
  };
  CHECK(products("dots_saveable") == products("everything_saveable"));
  CHECK(products("save_only_these_names('kept')") == products("everything_saveable"));
  CHECK(products("nothing_saveable") == products("everything_saveable") + 1);
}

TEST_CASE("attention's memory grows with the length of the sequence, and not with its square") {
  const auto peak = [](int length) {
    return plan_of(fmt::format(R"(
input q: bf16[1, {0}, 8, 64]; input k: bf16[1, {0}, 2, 64]; input v: bf16[1, {0}, 2, 64]
output g = grad(lambda *x: dot_product_attention(*x, is_causal=True).astype(f32).sum(), (0, 1, 2))(q, k, v))",
                               length))
        .peak_bytes_per_device;
  };
  CHECK(peak(32768) <= 8 * peak(4096));
  CHECK(peak(32768) < std::int64_t{8} * 32768 * 32768 * 2 / 16);
}

TEST_CASE("x.sharding lays out another array, whether it is declared or propagated") {
  const Plan plan = plan_of(R"(
mesh m(x=2, y=2)
input a: f32[8, 8] sharded P("x"); input b: f32[8, 8] sharded P(None, "y"); input c: f32[8, 8] sharded P()
output declared = jnp.zeros((8, 8), out_sharding=a.sharding) + c
output by_spec = lax.with_sharding_constraint(c, P(*b.sharding.spec[::-1]))
product = a @ b
output product
output propagated = lax.with_sharding_constraint(c, product.sharding))");
  const auto layout = [&](int output) { return layout_text(plan.arrays[plan.outputs[output]].layout); };
  CHECK(layout(0) == "P('x', None)");
  CHECK(layout(1) == "P('y', None)");
  CHECK(layout(3) == "P('x', 'y')");
}

}  // namespace
}  // namespace meshard
