// Ops whose code lies outside the module, and tokens, which are arrays without elements.
#include "dsl/ops/custom_call.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "dsl/ops/approx_top_k.hpp"
#include "dsl/ops/constant.hpp"
#include "dsl/ops/elementwise.hpp"
#include "dsl/ops/kernel.hpp"
#include "dsl/ops/kernel_attributes.hpp"
#include "dsl/ops/op_state.hpp"
#include "dsl/ops/placement.hpp"
#include "dsl/ops/sort.hpp"
#include "dsl/support/yaml.hpp"

namespace meshard::ops {
namespace {

std::vector<const Type*> operands_and_results(const ir::Signature& types) {
  std::vector<const Type*> all = types.operands;
  all.insert(all.end(), types.results.begin(), types.results.end());
  return all;
}

// Gives each dimension that has no factor one of its own, which cannot be split.
OpShardingRule with_the_rest_replicated(OpShardingRule rule, const ir::Signature& types) {
  const std::vector<const Type*> all = operands_and_results(types);
  for (std::size_t t = 0; t < all.size(); ++t) {
    for (int d = 0; d < all[t]->rank(); ++d) {
      if (rule.tensors[t][d].empty())
        rule.tensors[t][d] = {rule.add_factor(all[t]->shape[d], FactorKind::NeedReplication)};
    }
  }
  return rule;
}

// What a module says of the code behind a custom call.
struct Callee {
  std::string target;
  std::string kernel_name;      // of a Pallas kernel
  std::optional<double> flops;  // by its own estimate, on whole operands
  // It needs the last two dimensions of its first operand whole, whatever its rule.
  bool takes_matrices = false;
};

// It can be planned, and not run.
class ExternalCall final : public KernelOp {
 public:
  ExternalCall(std::string_view name, Callee callee, std::optional<OpShardingRule> rule, bool side_effect)
      : name_(name), callee_(std::move(callee)), rule_(std::move(rule)), side_effect_(side_effect) {}

  [[nodiscard]] std::string_view name() const override { return name_; }
  [[nodiscard]] std::string attributes() const override {
    return callee_.target.empty() ? "" : fmt::format("custom_call_target=\"{}\"", callee_.target);
  }
  [[nodiscard]] bool has_side_effect() const override { return side_effect_; }

  void verify(const ir::Signature& types) const override {
    const auto same_rank = [](const FactorMap& tensor, const Type* type) {
      return std::ssize(tensor) == type->rank();
    };
    if (rule_ && !std::ranges::equal(rule_->tensors, operands_and_results(types), same_rank))
      bad_input("its sdy.sharding_rule does not have the ranks of its operands and results");
  }

  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& /*types*/) const override {
    return rule_;
  }

  [[nodiscard]] OpShardingRule partition_rule(const ir::Signature& types) const override {
    OpShardingRule rule = types.empty_rule();
    for (int factor = 0; rule_ && factor < std::ssize(rule_->sizes); ++factor) {
      if (const std::optional<ir::Dims> dims = dims_to_split(factor, types))
        rule.add_factor(*dims, rule_->sizes[factor], rule_->kinds[factor]);
    }
    return with_the_rest_replicated(std::move(rule), types);
  }

  [[nodiscard]] double flops(const ir::Signature& types, const Shape& work) const override {
    if (!callee_.flops) return 0;
    const Shape sizes = partition_rule(types).sizes;
    double share = 1;
    for (std::size_t f = 0; f < sizes.size(); ++f) {
      if (sizes[f] > 0) share *= static_cast<double>(work[f]) / static_cast<double>(sizes[f]);
    }
    return *callee_.flops * share;
  }

  [[nodiscard]] KernelAttributes kernel_attributes() const override {
    std::string callee = callee_.target.empty() ? name_ : fmt::format("\"{}\"", callee_.target);
    if (!callee_.kernel_name.empty()) callee += " " + callee_.kernel_name;
    return {ExternalAttributes{std::move(callee), callee_.flops.has_value()}};
  }

  [[nodiscard]] std::string why_it_cannot_run() const override {
    return fmt::format("{}{} needs code from outside the module, so meshard can plan it but not run it",
                       name_, callee_.target.empty() ? "" : " @" + callee_.target);
  }

  void run(const KernelCall& /*call*/) const override { bad_input(why_it_cannot_run()); }

 private:
  // The factor's dimension in each tensor, if devices can take parts of it: it is a whole dimension wherever
  // it appears, and is in every result, or, for a reduction, in none.
  [[nodiscard]] std::optional<ir::Dims> dims_to_split(int factor, const ir::Signature& types) const {
    const FactorKind kind = rule_->kinds[factor];
    if (kind != FactorKind::PassThrough && kind != FactorKind::Reduction) return std::nullopt;
    const std::vector<const Type*> all = operands_and_results(types);
    ir::Dims dims(all.size(), kNoDim);
    for (std::size_t t = 0; t < all.size(); ++t) {
      for (int d = 0; d < all[t]->rank(); ++d) {
        const std::vector<int>& factors = rule_->tensors[t][d];
        if (!ir::has_dim(factors, factor)) continue;
        if (factors.size() != 1 || dims[t] != kNoDim || all[t]->shape[d] != rule_->sizes[factor])
          return std::nullopt;
        dims[t] = d;
      }
      if (t >= types.operands.size() && (dims[t] == kNoDim) != (kind == FactorKind::Reduction))
        return std::nullopt;
    }
    if (callee_.takes_matrices && dims[0] >= all[0]->rank() - 2) return std::nullopt;
    return dims;
  }

  std::string name_;
  Callee callee_;
  std::optional<OpShardingRule> rule_;
  bool side_effect_;
};

// stablehlo.after_all. Side effects keep the order of their region, so a token needs to carry nothing.
class AfterAll final : public ir::Op {
 public:
  AfterAll() : Op(ir::OpKind::Composite) {}

  [[nodiscard]] std::string_view name() const override { return "stablehlo.after_all"; }
  void verify(const ir::Signature& types) const override {
    expect_counts(types, types.operands.size(), 1);
    if (element_count(types.result().shape) != 0) bad_input("its result must be a token");
  }
  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& /*types*/) const override {
    return std::nullopt;
  }
  [[nodiscard]] std::optional<ir::Values> expand(ir::Builder& builder, const ir::Values& /*operands*/,
                                                 const ir::Signature& types) const override {
    return ir::Values{fill(builder, {}, types.result())};
  }
};

// A custom call that gives its operand back, perhaps in another memory.
class IdentityCall final : public ir::Op {
 public:
  IdentityCall(std::string target, const ir::Op* move)
      : Op(ir::OpKind::Composite), target_(std::move(target)), move_(move) {}

  [[nodiscard]] std::string_view name() const override { return "stablehlo.custom_call"; }
  [[nodiscard]] std::string attributes() const override {
    return fmt::format("custom_call_target=\"{}\"{}{}", target_, move_ != nullptr ? ", to_apply=" : "",
                       move_ != nullptr ? move_->name() : "");
  }
  void verify(const ir::Signature& types) const override {
    expect_counts(types, 1, 1);
    ir::expect_type(types.result(), types.operand());
  }
  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override {
    return pointwise_rule(types);
  }
  [[nodiscard]] ir::OpPriority priority() const override {
    return target_.starts_with("MoveTo") ? ir::OpPriority::PassThrough : ir::OpPriority::Other;
  }
  [[nodiscard]] std::optional<ir::Values> expand(ir::Builder& builder, const ir::Values& operands,
                                                 const ir::Signature& types) const override {
    return move_ != nullptr ? ir::Values{builder.add(move_, operands, types.result())} : operands;
  }
  [[nodiscard]] const ir::Op* move() const { return move_; }

 private:
  std::string target_;
  const ir::Op* move_;  // null if the operand stays where it is
};

// lax.empty. Its elements may be any, and are zeros.
class AllocateBuffer final : public ir::Op {
 public:
  AllocateBuffer() : Op(ir::OpKind::Composite) {}

  [[nodiscard]] std::string_view name() const override { return "stablehlo.custom_call"; }
  [[nodiscard]] std::string attributes() const override { return R"(custom_call_target="AllocateBuffer")"; }
  void verify(const ir::Signature& types) const override { expect_counts(types, 0, 1); }
  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& /*types*/) const override {
    return std::nullopt;
  }
  [[nodiscard]] std::optional<ir::Values> expand(ir::Builder& builder, const ir::Values& /*operands*/,
                                                 const ir::Signature& types) const override {
    return ir::Values{fill(builder, {}, types.result())};
  }
};

// The rules that Shardy has for some of XLA's own targets. Each is nothing for types that do not suit it.

std::optional<OpShardingRule> pointwise_target_rule(const ir::Signature& types) {
  if (types.results.empty()) return std::nullopt;
  for (const Type* type : operands_and_results(types)) {
    if (type->rank() != 0 && type->rank() != types.result().rank()) return std::nullopt;
  }
  return pointwise_rule(types);
}

// A factorisation of a batch of matrices, with three tensors of which the first is the matrices. `rows` and
// `columns` count each tensor's dimensions from the end of the batch.
std::optional<OpShardingRule> matrix_target_rule(const ir::Signature& types, std::array<int, 3> rows,
                                                 std::array<int, 3> columns,
                                                 FactorKind kind = FactorKind::NeedReplication) {
  const std::vector<const Type*> all = operands_and_results(types);
  if (all.size() != 3 || all[0]->rank() < 2) return std::nullopt;
  const int batch = all[0]->rank() - 2;
  for (std::size_t t = 0; t < all.size(); ++t) {
    if (all[t]->rank() != batch + (rows[t] == kNoDim ? 1 : 2)) return std::nullopt;
  }
  OpShardingRule rule = types.empty_rule();
  for (int d = 0; d < batch; ++d) rule.add_pointwise_factor(d, all[0]->shape[d]);
  for (std::array<int, 3> dims : {rows, columns}) {
    for (int& dim : dims) dim = dim == kNoDim ? kNoDim : dim + batch;
    rule.add_factor(dims, all[0]->shape[dims[0]], kind);
  }
  return with_the_rest_replicated(std::move(rule), types);
}

std::optional<OpShardingRule> top_k_target_rule(const ir::Signature& types) {
  if (types.operands.empty() || !pointwise_target_rule(types) ||
      types.operand().rank() != types.result().rank())
    return std::nullopt;
  return approx_top_k_rule(types);
}

bool is_one_of(std::string_view target, Names names) {
  return std::ranges::find(names, target) != names.end();
}

bool maps_matrices(std::string_view target) {
  return is_one_of(target, {"Cholesky", "CompactWyHelper", "InvertDiagBlocksLowerTriangular",
                            "InvertDiagBlocksUpperTriangular"});
}

std::optional<OpShardingRule> rule_of_target(std::string_view target, const ir::Signature& types) {
  if (maps_matrices(target) || is_one_of(target, {"X64Combine", "X64SplitHigh", "X64SplitLow"}))
    return pointwise_target_rule(types);
  if (target == "Eigh") return matrix_target_rule(types, {0, 0, kNoDim}, {1, 1, 0}, FactorKind::PassThrough);
  if (is_one_of(target, {"Qr", "QrDecompositionBlock"}))
    return matrix_target_rule(types, {0, 0, kNoDim}, {1, 1, kNoDim});
  if (target == "ProductOfElementaryHouseholderReflectors")
    return matrix_target_rule(types, {0, kNoDim, 0}, {1, kNoDim, 1});
  if (is_one_of(target, {"mhlo.topk", "ApproxTopK", "PartialReduce"})) return top_k_target_rule(types);
  return std::nullopt;
}

// Of a Pallas kernel for TPUs, whose configuration is JSON.
std::optional<double> estimated_flops(const std::string& backend_config) {
  if (backend_config.find("cost_estimate") == std::string::npos) return std::nullopt;
  const YamlNode config = parse_yaml(backend_config, "backend_config");
  const YamlNode* estimate = config.at("custom_call_config").find("cost_estimate");
  const YamlNode* flops = estimate != nullptr ? estimate->find("flops") : nullptr;
  if (flops == nullptr) return std::nullopt;
  if (flops->real() < 0) flops->refuse("the flops of its cost estimate are negative");
  return flops->real();
}

// Null unless the target gives its operand back.
const ir::Op* read_identity_call(OpState& state, const std::string& target) {
  using enum Placement::Role;
  if (is_one_of(target, {"InspectSharding", "LayoutConstraint", "xla.megascale.provide_metadata"}))
    return state.make<IdentityCall>(target, nullptr);
  if (!is_one_of(target, {"annotate_device_placement", "MoveToDevice", "MoveToHost"})) return nullptr;
  const bool to_host = target == "MoveToHost" || is_host_memory(state.word({"_xla_buffer_placement"}));
  return state.make<IdentityCall>(target, state.make<Placement>(to_host ? MoveToHost : MoveToDevice));
}

const ir::Op* read_custom_call(OpState& state) {
  const std::string target = state.word({"call_target_name"});
  const bool side_effect = state.flag({"has_side_effect"});
  std::optional<OpShardingRule> rule = state.sharding_rule();
  Callee callee{.target = target, .kernel_name = state.word({"kernel_name"})};
  // These concern only the code that is called.
  for (const std::string_view name :
       {"api_version", "backend_config", "called_computations", "operand_layouts", "result_layouts",
        "output_operand_aliases", "result_tilings", "mhlo.attributes", "mhlo.backend_config", "mhlo.version"})
    state.ignore({name});

  // The importer makes its mhlo.sharding the result's annotation.
  if (target == "Sharding") return state.make<Placement>(Placement::Role::ShardingConstraint);
  if (is_one_of(target, {"SPMDFullToShardShape", "SPMDShardToFullShape"}))
    bad_input(fmt::format("@{} is GSPMD's form of shard_map, which meshard does not read", target),
              "lower the program with jax_use_shardy_partitioner=True");
  const ir::Signature& types = state.types();
  if (const ir::Op* identity = types.results.size() == 1 ? read_identity_call(state, target) : nullptr)
    return identity;
  if (target == "AllocateBuffer" && types.operands.empty()) return state.make<AllocateBuffer>();
  if (target == "ApproxTopK" && state.has({"reduction_dim"}) && state.has({"called_computations"})) {
    const int dim = state.dim({"reduction_dim"});
    return state.make<ApproxTopK>(dim, state.body(0));
  }
  if (target == "mhlo.topk" && state.has({"k"}) && (!state.has({"largest"}) || state.flag({"largest"})))
    return top_k_op(state.context(), state.integer({"k"}));
  if (target == "mhlo.erf") return state.make<Elementwise>(ScalarOp::Erf);
  if (target == "mhlo.tan") return state.make<Elementwise>(ScalarOp::Tan);

  if (target == "tpu_custom_call") callee.flops = estimated_flops(state.word({"backend_config"}));
  if (!rule) {
    rule = rule_of_target(target, types);
    callee.takes_matrices = !types.operands.empty() && (maps_matrices(target) || target == "Eigh");
  }
  return state.context().keep(
      std::make_unique<ExternalCall>(state.name(), std::move(callee), std::move(rule), side_effect));
}

const ir::Op* read_host_transfer(OpState& state) {
  for (const std::string_view name : {"channel_handle", "handle", "type", "is_host_transfer",
                                      "source_target_pairs", "infeed_config", "outfeed_config", "layout"})
    state.ignore({name});
  return state.make<ExternalCall>(state.name(), Callee{}, std::nullopt, true);
}

// Its numbers are whatever the back end draws, so two such ops are never one.
const ir::Op* read_stateful_rng(OpState& state) {
  state.ignore({"rng_distribution", "distribution"});
  return state.make<ExternalCall>(state.name(), Callee{}, std::nullopt, true);
}

const ir::Op* read_after_all(OpState& state) { return state.make<AfterAll>(); }

constexpr auto kCustomCallImporters = std::to_array<OpImporter>({
    {"stablehlo.after_all", read_after_all},
    {"stablehlo.create_token", read_after_all},
    {"stablehlo.custom_call", read_custom_call},
    {"stablehlo.infeed", read_host_transfer},
    {"stablehlo.outfeed", read_host_transfer},
    {"stablehlo.recv", read_host_transfer},
    {"stablehlo.rng", read_stateful_rng},
    {"stablehlo.send", read_host_transfer},
});

}  // namespace

const ir::Op* move_called_for(const ir::Op& op) {
  const auto* call = dynamic_cast<const IdentityCall*>(&op);
  return call != nullptr ? call->move() : nullptr;
}

std::span<const OpImporter> custom_call_importers() { return kCustomCallImporters; }

}  // namespace meshard::ops
