#include <fmt/core.h>

#include "dsl/export/mlir/shape_ops.hpp"
#include "dsl/export/spmd/divergence.hpp"
#include "dsl/export/spmd/latency.hpp"
#include "dsl/export/spmd/module.hpp"
#include "dsl/export/spmd/signature.hpp"
#include "dsl/export/spmd/steps.hpp"
#include "dsl/sharding/notation/literals.hpp"
#include "dsl/support/wording.hpp"

namespace meshard {
namespace {

using mlir::Value;
using mlir::Values;

std::string shardings_text(const std::vector<Layout>& layouts, const Values& values) {
  std::vector<std::string> texts;
  texts.reserve(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) texts.push_back(spmd::sharding_text(layouts[i], values[i]));
  return join(texts, ", ");
}

// The plan gets an array without elements for each token, and the tokens are joined into the one that is
// passed on.
Values without_tokens(mlir::Builder& builder, Values arguments, std::optional<Value>& token,
                      bool needs_token) {
  Values tokens;
  for (Value& argument : arguments) {
    if (argument.is_token)
      tokens.push_back(std::exchange(argument, constant(builder, Scalar{}, argument.type)));
  }
  if (tokens.size() == 1) {
    token = tokens[0];
  } else if (needs_token) {
    token =
        builder.add({.name = "stablehlo.after_all", .operands = tokens, .results = {{.is_token = true}}})[0];
  }
  return arguments;
}

}  // namespace

ExportedModule export_partitioned(const Plan& plan, const ProgramText& program) {
  const ir::Module& module = *plan.module;
  const spmd::Boundary boundary = spmd::find_boundary(plan);
  std::vector<std::string> notes = spmd::check_divergence(module);
  mlir::Source source(module, program.text, program.name);
  spmd::SpmdBuilder builder(spmd::kMainDepth, boundary.devices, boundary.index_dtype);
  builder.last_channel = source.last_host_channel();
  spmd::KernelWriter kernels(builder, source);
  spmd::Signature main = main_signature(builder, source, module);

  Values shards = main.arguments;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    shards[i].type.shape = shard_shape(boundary.arguments[i].sharding, shards[i].shape());
    shards[i] = builder.argument(shards[i]);
  }
  const bool has_tokens = module.imported && program.text.find("!stablehlo.token") != std::string_view::npos;
  const auto write_body = [&] {
    const Values inputs = without_tokens(builder, shards, kernels.token, has_tokens);
    Values outputs = write_steps(builder, kernels, source, plan, inputs, boundary);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (main.results[i].is_token) outputs[i] = *kernels.token;
    }
    return outputs;
  };
  std::vector<std::string> axes;
  for (const MeshAxis& axis : boundary.mesh->axes) axes.push_back(mlir_literal(axis.name));
  const std::string head = fmt::format(
      "sdy.manual_computation({}) in_shardings=[{}] out_shardings=[{}] manual_axes={{{}}} ({}) ",
      mlir::names_of(main.arguments), shardings_text(boundary.arguments, main.arguments),
      shardings_text(boundary.results, main.results), join(axes, ", "), mlir::arguments_text(shards));
  const std::string tail = " : " + mlir::function_type(main.arguments, main.results);
  // As a temporary, the body is extended in place and freed at once. It holds all the constants.
  main.results =
      builder.add(head + builder.region(shards, write_body, "sdy.return", false) + tail, main.results);
  return {module_text(builder, source, module, boundary, main), builder.device_count(), builder.traffic,
          std::move(notes)};
}

ExportedModule export_cheaper_plan(Plan& plan, ir::Module module, PlanOptions options,
                                   const ProgramText& program) {
  ExportedModule first = export_partitioned(plan, program);
  if (first.traffic.collectives <= 1) return first;
  const double latency = spmd::collective_latency(plan, first.devices);
  options.cost.per_transfer += latency * options.cost.per_byte;
  Plan priced = make_plan(std::move(module), options);
  // Within what a plan's own estimate of memory can tell apart.
  const std::int64_t peak = plan.peak_bytes_per_device;
  const std::int64_t room = std::clamp(options.memory_limit.value_or(2 * peak), peak, peak + peak / 100);
  if (priced.peak_bytes_per_device > room) return first;
  ExportedModule second = export_partitioned(priced, program);
  if (second.traffic.cost(latency) >= first.traffic.cost(latency)) return first;
  plan = std::move(priced);
  return second;
}

}  // namespace meshard
