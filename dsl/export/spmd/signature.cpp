#include "dsl/export/spmd/signature.hpp"

#include <fmt/core.h>

#include "dsl/sharding/notation/literals.hpp"
#include "dsl/sharding/notation/spelling.hpp"
#include "dsl/support/wording.hpp"

namespace meshard::spmd {
namespace {

bool is_token(std::span<const stablehlo::ArgumentText> written, std::size_t i) {
  return i < written.size() && written[i].type == "!stablehlo.token";
}

// The attributes as they were written, or `own` for a program in the language, and then the sharding.
std::string attributes_text(std::span<const stablehlo::ArgumentText> written, std::size_t i,
                            const std::string& own, const Layout& layout, const Value& value) {
  const std::string sharding = "sdy.sharding = #sdy.sharding" + sharding_text(layout, value);
  if (written.empty()) return own + sharding;
  return mlir::Dictionary(written[i].attributes).without({"mhlo.sharding", "sdy.sharding"}).text(sharding);
}

std::string function_head(const mlir::Source& source, const ir::Module& module, const Boundary& boundary,
                          const Signature& main) {
  const stablehlo::FunctionText& written = source.main();
  std::vector<std::string> arguments;
  for (std::size_t i = 0; i < main.arguments.size(); ++i) {
    const Value& value = main.arguments[i];
    const ir::Input& input = module.inputs[i];
    const std::string location =
        module.imported ? std::string(written.arguments[i].location) : mlir_literal(input.name);
    arguments.push_back(
        fmt::format("{} {{{}}}{}", mlir::arguments_text({&value, 1}),
                    attributes_text(written.arguments, i, input.donated ? "jax.buffer_donor = true, " : "",
                                    boundary.arguments[i], value),
                    location.empty() ? "" : " loc(" + location + ")"));
  }
  std::vector<std::string> results;
  for (std::size_t i = 0; i < main.results.size(); ++i) {
    const std::string name = fmt::format("jax.result_info = {}, ", mlir_literal(module.outputs[i].name));
    results.push_back(
        fmt::format("{} {{{}}}", mlir::type_of(main.results[i]),
                    attributes_text(written.results, i, name, boundary.results[i], main.results[i])));
  }
  return fmt::format("func.func public @main({}) -> ({})", join(arguments, ", "), join(results, ", "));
}

std::string mesh_declaration(const SpmdBuilder& builder, const Mesh& mesh) {
  std::vector<int> ids(mesh.size());
  for (int p = 0; p < mesh.size(); ++p) ids[p] = builder.partition_of(mesh.device_at(p));
  return "sdy.mesh @mesh = " + mlir::mesh_attribute(mesh, ids);
}

}  // namespace

Signature main_signature(SpmdBuilder& builder, const mlir::Source& source, const ir::Module& module) {
  Signature main;
  for (const ir::ValueId input : module.main.arguments) {
    main.arguments.push_back(builder.argument(
        {.type = module.type(input), .is_token = is_token(source.main().arguments, main.arguments.size())}));
  }
  for (const ir::ValueId output : module.output_values())
    main.results.push_back(
        {.type = module.type(output), .is_token = is_token(source.main().results, main.results.size())});
  return main;
}

std::string sharding_text(const Layout& layout, const Value& value) {
  return fmt::format("<@mesh, {}>", value.is_token
                                        ? "[]"
                                        : dimension_list_text(*layout.mesh, layout.sharding, mlir_literal));
}

std::string module_text(const SpmdBuilder& builder, const mlir::Source& source, const ir::Module& module,
                        const Boundary& boundary, const Signature& main) {
  std::string text;
  for (const stablehlo::LocationAlias& alias : source.outline().aliases)
    text += fmt::format("{} = loc({})\n", alias.name, alias.location);
  const std::string counts =
      fmt::format("mhlo.num_partitions = {} : i32, mhlo.num_replicas = 1 : i32", builder.device_count());
  const mlir::Dictionary written = mlir::Dictionary(source.outline().module);
  text +=
      fmt::format("module @{} attributes {{{}}} {{\n  {}\n  {} {{\n",
                  mlir::symbol_text(module.name.empty() ? "program" : module.name),
                  written.without({"sym_name", "mhlo.num_partitions", "mhlo.num_replicas"}).text(counts),
                  mesh_declaration(builder, *boundary.mesh), function_head(source, module, boundary, main));
  std::string tail = main.results.empty() ? "    return\n"
                                          : fmt::format("    return {} : {}\n", mlir::names_of(main.results),
                                                        mlir::types_of(main.results));
  tail += "  }\n";
  for (const std::string_view function : source.kept_functions()) tail += fmt::format("  {}\n", function);
  tail += "}\n";
  text.reserve(text.size() + builder.text().size() + tail.size());
  text.append(builder.text()).append(tail);
  return text;
}

}  // namespace meshard::spmd
