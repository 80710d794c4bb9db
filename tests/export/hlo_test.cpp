// meshard hlo, as a user runs it.
#include "tests/catch.hpp"
#include "tests/common/workspace.hpp"

namespace meshard {
namespace {

TEST_CASE("HLO's literals of narrow dtypes are numbers that those have") {
  const testing::Workspace here;
  here.write("p.mlir", R"(module {
  func.func public @main(%x: tensor<8xf8E4M3FN>, %first: tensor<f8E4M3FN>) -> (tensor<2x2xi4>, tensor<f8E4M3FN>) {
    %0 = stablehlo.constant dense<[[-1, 3], [-8, 7]]> : tensor<2x2xi4>
    %1 = stablehlo.reduce(%x init: %first) applies stablehlo.maximum across dimensions = [0]
        : (tensor<8xf8E4M3FN>, tensor<f8E4M3FN>) -> tensor<f8E4M3FN>
    return %0, %1 : tensor<2x2xi4>, tensor<f8E4M3FN>
  }
})");
  const std::string hlo = here.run("meshard hlo p.mlir").out;
  CHECK_THAT(hlo, mentions("s4[2,2] constant({{-1, 3}, {-8, 7}})"));
  // This dtype has no infinity.
  CHECK_THAT(hlo, mentions("f8e4m3fn[] constant(-448)"));
}

}  // namespace
}  // namespace meshard
