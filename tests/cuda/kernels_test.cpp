// Shapes chosen to reach each way in which the CUDA back end deals work to threads. The CPU back end is the
// reference, and every sum is of small whole numbers, so the two must agree bit for bit.
#include <fmt/core.h>

#include "dsl/ops/elementwise.hpp"
#include "runtime/scalar_ops.hpp"
#include "tests/catch.hpp"
#include "tests/runtime/harness.hpp"

namespace meshard::testing {
namespace {

std::vector<std::vector<std::byte>> outputs_on(const char* name, const Planned& planned,
                                               const BackendOptions& options = {}) {
  const std::unique_ptr<Backend> backend = open_backend(name, options);
  Execution execution(planned.plan, *backend, {.isolate = true});
  CHECK(execution.run().bytes_moved == planned.plan.bytes_moved);
  std::vector<std::vector<std::byte>> outputs;
  outputs.reserve(planned.plan.outputs.size());
  for (const ArrayId output : planned.plan.outputs) outputs.push_back(whole_array(execution.array(output)));
  return outputs;
}

void check_like_cpu(const std::string& text, const BackendOptions& options = {}) {
  CAPTURE(text);
  const Planned planned(text);
  const auto expected = outputs_on("cpu", planned);
  const auto got = outputs_on("cuda", planned, options);
  for (std::size_t output = 0; output < expected.size(); ++output) {
    CAPTURE(planned.plan.module->outputs[output].name);
    CHECK((got[output] == expected[output]));
  }
}

// An array of 1s and 0s that is stored in its dtype, and not fused into what reads it.
std::string bits(const char* name, const std::string& dtype, const std::string& shape, int seed = 1) {
  return fmt::format(
      "input {0}_: s32[{2}] = random({3})\n{0} = barrier(astype({0}_ % 3 == 0, {1}))\noutput {0}\n", name,
      dtype, shape, seed);
}

TEST_CASE("copies of every width and alignment, transposed or not") {
  for (const char* dtype : {"u8", "bf16", "f32", "f64"}) {
    check_like_cpu(fmt::format(R"(mesh m(x=1)
      input a: {}[3, 45, 80] = random(7)
      output turned = transpose(a, (0, 2, 1)); output rotated = transpose(a, (2, 0, 1))
      output outer = transpose(a, (1, 0, 2)); output backwards = flip(a, 2); output sparse = a[:, ::2, 1::3]
      output by_one = a[:, :, 1:]; output by_two = a[:, :, 2:]; output by_four = a[:, 1:, 4:]
      output by_sixteen = a[:, :, 16:]; output spread = broadcast_to(a[:, :1, :], (3, 9, 80)))",
                               dtype));
  }
}

TEST_CASE("blocks stride over more tiles than there are blocks, and over many boxes") {
  check_like_cpu(R"(mesh m(x=5, y=3)
    input a: u8[421, 419] sharded P("x", "y") = random(3)
    output r sharded P("y", "x") = a; output t sharded P(None, "x") = a.T; output s = a * a + 1)");
}

TEST_CASE("reductions by one thread, by teams and by several blocks") {
  for (const char* dtype : {"pred", "s8", "s64", "bf16", "f32"}) {
    check_like_cpu("mesh m(x=1)\n" + bits("a", dtype, "5, 203, 37") + R"(
      output whole = sum(a); output rows = sum(a, axis=2); output columns = sum(a, axis=1)
      output few = max(a, axis=0); output apart = sum(a[:, ::2, 1:], axis=(0, 2))
      output tall = sum(a.reshape(7511, 5), axis=0); output long = min(a.reshape(5, 7511), axis=1))");
  }
  check_like_cpu("mesh m(x=2)\n" + bits("a", "f64", "2, 70001") +
                 "output r = sum(with_sharding_constraint(a, P('x')), axis=1)");
}

// A thread takes several packs only in a launch that fills the GPU, and a pretend one is small.
int rows_to_fill_a_gpu() { return std::getenv("MESHARD_STANDIN_GPUS") != nullptr ? 8 : 2048; }

TEST_CASE("packs along rows, across rows and along a transposed operand, and shapes that have none") {
  for (const char* dtype : {"pred", "s8", "s32", "f16", "bf16", "f32"}) {
    check_like_cpu("mesh m(x=1)\n" + bits("a", dtype, fmt::format("{}, 1040", rows_to_fill_a_gpu())) + R"(
      output flat = a + a; output by_row = a * a[:, :1]; output by_column = a + a[0]
      output unaligned = a[:, 1:] * a[:, :-1]; output backwards = a + flip(a, 1); output turned = a.T * a[:, 0]
      output odd = a[1:, 1:] + a[:-1, :-1]; output short = a.reshape(-1, 16) * a[0, :16]
      output chosen = where(a > a[0], a[:, :1], 1)
      output padded = pad(a, ((1, 2), (3, 0))) + a[0, 0]
      output whole = max(a * a); output rows = sum(a, axis=1); output columns = sum(a * a[:, :1], axis=0)
      output ragged = sum(a[:, 3:].reshape(2, -1, 1037), axis=(1, 2)); output few = min(a.reshape(-1, 16), axis=1))");
  }
}

// The runtime's own tests hold small launches to independent references.
TEST_CASE("every operation gives a large launch the bits that it gives a small one") {
  using enum DType;
  constexpr std::array kNarrow{Pred, S4, S8, U8, S16, U16, S32, U32, F16, BF16, F32};
  constexpr std::int64_t kSmall = 256;
  const std::int64_t copies = rows_to_fill_a_gpu() * 2;
  const std::unique_ptr<Backend> backend = open_backend("cuda", {});
  const auto check_op = [&](ScalarOp op, DType dtype, DType result) {
    CAPTURE(ops::scalar_op_name(op), dtype_name(dtype), dtype_name(result));
    const auto repeated = [&](const std::vector<std::byte>& bytes) {
      std::vector<std::byte> all;
      for (std::int64_t copy = 0; copy < copies; ++copy) all.insert(all.end(), bytes.begin(), bytes.end());
      return all;
    };
    // Half the elements are random bits, and the others whole numbers small enough to be equal, or to shift
    // by.
    std::vector<std::vector<std::byte>> small;
    std::vector<std::vector<std::byte>> large;
    for (int operand = 0; operand < arity(op); ++operand) {
      std::vector<std::byte> numbers(kSmall * sizeof(std::int32_t));
      for (std::int64_t i = 0; i < kSmall; ++i)
        scalar::store(S32, numbers.data(), i,
                      {.integer = scalar::random_element(S32, operand, i).integer - 4});
      std::vector<std::byte>& bytes =
          small.emplace_back(apply_op(*backend, ScalarOp::Convert, S32, dtype, {numbers}));
      for (std::size_t i = 0; i < bytes.size() / 2 && ops::bit_width(dtype) >= 8; ++i)
        bytes[i] = static_cast<std::byte>(scalar::mix(2 * i + operand));
      large.push_back(repeated(bytes));
    }
    CHECK((apply_op(*backend, op, dtype, result, large) ==
           repeated(apply_op(*backend, op, dtype, result, small))));
  };
  for (const DType dtype : kNarrow) {
    for (const DType result : kNarrow) {
      check_op(ScalarOp::Convert, dtype, result);
      if (ops::bit_width(result) == ops::bit_width(dtype)) check_op(ScalarOp::BitcastConvert, dtype, result);
    }
    for (auto op = ScalarOp::Negate; op <= ScalarOp::TruncatedRemainder;
         op = ScalarOp(static_cast<int>(op) + 1)) {
      if (op != ScalarOp::Select && op != ScalarOp::BitcastConvert && op != ScalarOp::Complex &&
          ops::is_defined_on(op, dtype))
        check_op(op, dtype, ops::result_dtype(op, dtype));
    }
  }
}

TEST_CASE("an expression with more live values than a full block has room for") {
  for (const char* dtype : {"s32", "s64"}) {
    std::string text = fmt::format("mesh m(x=1)\ninput a: {}[7, 151] = random(2)\n", dtype);
    std::string rising = "a";
    std::string falling = "a";
    for (int i = 0; i < 14; ++i) {
      text += fmt::format("input v{0}: {1}[7, 151] = random({0})\n", i, dtype);
      rising = fmt::format("({} * 3 + v{})", rising, i);
      falling = fmt::format("({} * 5 - v{})", falling, 13 - i);
    }
    check_like_cpu(text +
                   fmt::format("output r = {0} - {1}\noutput s = sum({0} * {1}, axis=1)", rising, falling));
  }
}

TEST_CASE("matrix products with ragged tiles, batches and transposed operands") {
  for (const char* dtype : {"pred", "u8", "s32", "s64", "f16", "bf16", "f32", "f64"}) {
    check_like_cpu("mesh m(x=1)\n" + bits("a", dtype, "2, 67, 19") + bits("b", dtype, "2, 19, 3", 2) + R"(
      output plain = a @ b; output left = einsum("bki,bkj->bij", b, b); output right = a[0] @ a[1].T
      output vector = a[0] @ b[0, :, 1]; output outer = a[0, :, :1] @ b[0, :1])");
  }
}

TEST_CASE("products whose result is wider than their operands") {
  using enum DType;
  constexpr std::int64_t kSide = 20;
  constexpr std::int64_t kBytes = 4096;  // for each matrix
  const Product product{1, kSide, kSide, kSide, {0, 0, kSide, 1}, {kBytes, 0, 1, kSide}, 2 * kBytes};
  for (const auto& dtypes :
       {std::pair{BF16, F32}, {F16, F32}, {S8, S32}, {U8, S32}, {S32, S64}, {Pred, S32}}) {
    const DType dtype = dtypes.first;
    const DType result = dtypes.second;
    CAPTURE(dtype_name(dtype), dtype_name(result));
    std::vector<std::byte> operands(2 * kBytes);
    for (std::int64_t i = 0; i < 2 * kBytes / byte_width(dtype); ++i) {
      const std::int64_t value = i * 37 % 201 - 100;
      scalar::store(dtype, operands.data(), i, {static_cast<double>(value), value});
    }
    const auto product_on = [&](const char* name) {
      const std::unique_ptr<Backend> backend = open_backend(name, {});
      backend->reserve(0, 3 * kBytes);
      backend->upload(0, 0, operands);
      backend->prepare({{.kernel = kernel::Gemm{dtype, {product}, result}, .device = 0}})->run();
      std::vector<std::byte> bytes(kSide * kSide * byte_width(result));
      backend->download(0, product.c, bytes);
      return bytes;
    };
    CHECK((product_on("cuda") == product_on("cpu")));
  }
}

TEST_CASE("take of whole rows and of single elements") {
  for (const char* dtype : {"u8", "f16", "f32", "s64"}) {
    check_like_cpu(fmt::format(R"(mesh m(x=3)
      input table: {}[11, 48] sharded P("x") = random(5); input i: s64[70] sharded P() = random(6)
      output rows sharded P() = take(table, i - 2, 0); output columns = take(table, i * 3, 1))",
                               dtype));
  }
}

// A module on three devices, in which %x is a tensor<ROWSxCOLUMNSxf32> of fractions with many repeats, %i
// holds as many integers below 23, and %zero is 0.0. MATRIX stands for "ROWSxCOLUMNS". The body ends with %r.
void check_module_like_cpu(int rows, int columns, const std::string& sharding, const std::string& body,
                           const std::string& result) {
  std::string text = fmt::format(R"(module @m attributes {{mhlo.num_partitions = 3 : i32}} {{
    sdy.mesh @mesh = <["x"=3]>
    func.func public @main(%a: tensor<MATRIXxi64> {{sdy.sharding = #sdy.sharding<@mesh, {0}>}}) -> {2} {{
      %place = stablehlo.iota dim = 1 : tensor<MATRIXxi64>
      %mixed = stablehlo.multiply %a, %place : tensor<MATRIXxi64>
      %prime = stablehlo.constant dense<23> : tensor<MATRIXxi64>
      %i = stablehlo.remainder %mixed, %prime : tensor<MATRIXxi64>
      %whole = stablehlo.convert %a : (tensor<MATRIXxi64>) -> tensor<MATRIXxf32>
      %x = stablehlo.sqrt %whole : tensor<MATRIXxf32>
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %none = stablehlo.constant dense<0> : tensor<i64>
      {1}
      return %r : {2}
    }}
  }})",
                                 sharding, body, result);
  for (std::size_t at = 0; (at = text.find("MATRIX")) != std::string::npos;)
    text.replace(at, 6, fmt::format("{}x{}", rows, columns));
  check_like_cpu(text, {.deterministic = true});
}

constexpr const char* kByRows = R"([{"x"}, {}])";
constexpr const char* kByColumns = R"([{}, {"x"}])";

TEST_CASE("a sort of rows longer than a block is stable, and so is top_k") {
  check_module_like_cpu(2, 1100, kByRows, R"(
      %keys, %r = "stablehlo.sort"(%i, %place) <{dimension = 1 : i64, is_stable = true}> ({
      ^bb0(%p: tensor<i64>, %q: tensor<i64>, %u: tensor<i64>, %v: tensor<i64>):
        %less = stablehlo.compare LT, %p, %q, SIGNED : (tensor<i64>, tensor<i64>) -> tensor<i1>
        stablehlo.return %less : tensor<i1>
      }) : (tensor<MATRIXxi64>, tensor<MATRIXxi64>) -> (tensor<MATRIXxi64>, tensor<MATRIXxi64>))",
                        "tensor<MATRIXxi64>");
  check_module_like_cpu(1, 600, kByColumns, R"(
      %y = stablehlo.sine %whole : tensor<MATRIXxf32>
      %h = stablehlo.convert %y : (tensor<MATRIXxf32>) -> tensor<MATRIXxbf16>
      %top, %r = chlo.top_k(%h, k = 500) : tensor<MATRIXxbf16> -> (tensor<1x500xbf16>, tensor<1x500xi32>))",
                        "tensor<1x500xi32>");
}

TEST_CASE("scans and reductions of more chunks than one chunk of their totals holds") {
  for (const char* padding : {"[4499, 0]", "[0, 4499]"}) {
    check_module_like_cpu(2, 4500, kByRows,
                          fmt::format(R"(
      %r = "stablehlo.reduce_window"(%i, %none) <{{padding = dense<[[0, 0], {}]> : tensor<2x2xi64>,
                                                  window_dimensions = array<i64: 1, 4500>}}> ({{
      ^bb0(%p: tensor<i64>, %q: tensor<i64>):
        %sum = stablehlo.add %p, %q : tensor<i64>
        stablehlo.return %sum : tensor<i64>
      }}) : (tensor<MATRIXxi64>, tensor<i64>) -> tensor<MATRIXxi64>)",
                                      padding),
                          "tensor<MATRIXxi64>");
  }
  // The last place that has the largest element, by a body that does not commute.
  check_module_like_cpu(4, 4500, kByRows, R"(
      %most, %r = "stablehlo.reduce"(%i, %place, %none, %none) <{dimensions = array<i64: 1>}> ({
      ^bb0(%p: tensor<i64>, %u: tensor<i64>, %q: tensor<i64>, %v: tensor<i64>):
        %keep = stablehlo.compare GT, %p, %q, SIGNED : (tensor<i64>, tensor<i64>) -> tensor<i1>
        %value = stablehlo.select %keep, %p, %q : tensor<i1>, tensor<i64>
        %at = stablehlo.select %keep, %u, %v : tensor<i1>, tensor<i64>
        stablehlo.return %value, %at : tensor<i64>, tensor<i64>
      }) : (tensor<MATRIXxi64>, tensor<MATRIXxi64>, tensor<i64>, tensor<i64>) -> (tensor<4xi64>, tensor<4xi64>))",
                        "tensor<4xi64>");
}

TEST_CASE("a scatter adds fractions in the order of their indices, and drops those out of bounds") {
  check_module_like_cpu(3, 700, kByRows, R"(
      %bins = stablehlo.broadcast_in_dim %zero, dims = [] : (tensor<f32>) -> tensor<20xf32>
      %r = "stablehlo.scatter"(%bins, %i, %x) <{scatter_dimension_numbers = #stablehlo.scatter<
          inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 2>}> ({
      ^bb0(%p: tensor<f32>, %q: tensor<f32>):
        %sum = stablehlo.add %p, %q : tensor<f32>
        stablehlo.return %sum : tensor<f32>
      }) : (tensor<20xf32>, tensor<MATRIXxi64>, tensor<MATRIXxf32>) -> tensor<20xf32>)",
                        "tensor<20xf32>");
}

TEST_CASE("what the host computes takes its place among kernels and transfers") {
  // Partial sums of c128 cross between GPUs, and the operand is read backwards.
  check_module_like_cpu(5, 7, kByColumns, R"(
      %z = stablehlo.convert %i : (tensor<MATRIXxi64>) -> tensor<MATRIXxcomplex<f64>>
      %w = stablehlo.reverse %z, dims = [0] : tensor<MATRIXxcomplex<f64>>
      %c = stablehlo.dot_general %z, %w, contracting_dims = [1] x [1]
          : (tensor<MATRIXxcomplex<f64>>, tensor<MATRIXxcomplex<f64>>) -> tensor<5x5xcomplex<f64>>
      %r = stablehlo.real %c : (tensor<5x5xcomplex<f64>>) -> tensor<5x5xf64>)",
                        "tensor<5x5xf64>");
}

TEST_CASE("collectives over some of the GPUs, in any order of devices") {
  for (const char* dtype : {"pred", "s32", "bf16"}) {
    for (const char* mesh :
         {"x=2, y=4)", "x=2, y=4) devices [6, 3, 0, 5, 2, 7, 4, 1]", "x=2, y=1)", "x=1, y=3)"}) {
      check_like_cpu(fmt::format("mesh m({}\n", mesh) + bits("a", dtype, "24, 24") + R"(
        b = with_sharding_constraint(a, P("x", "y")); c = with_sharding_constraint(a, P("y"))
        output gathered sharded P(None, "y") = b; output reduced sharded P("x") = b @ c
        output scattered sharded P(("x", "y")) = b @ c; output least sharded P() = min(b, axis=0))");
    }
  }
}

TEST_CASE("deterministic floating sums are the CPU's, whatever order NCCL would take") {
  for (const int devices : {2, 3, 8}) {
    check_like_cpu(fmt::format(R"(mesh m(x={})
      input a: f32[24, 50] sharded P(unreduced={{"x"}}) = random(1)
      input b: f32[{}, 240] sharded P("x") = random(2)
      output r sharded P() = a; output s sharded P() = sum(exp(0 * b) * b / 7, axis=0))",
                               devices, devices),
                   {.deterministic = true});
  }
}

TEST_CASE("uploads and downloads larger than the pinned buffers") {
  const std::unique_ptr<Backend> backend = open_backend("cuda", {});
  std::vector<std::byte> sent((9 << 20) + 3);
  for (std::size_t i = 0; i < sent.size(); i += 61) sent[i] = static_cast<std::byte>(i % 251);
  std::vector<std::byte> received(sent.size());
  backend->reserve(0, std::ssize(sent) + 1);
  backend->upload(0, 1, sent);
  backend->download(0, 1, received);
  CHECK((received == sent));
}

}  // namespace
}  // namespace meshard::testing
