// The state of one forward-mode pass.
#pragma once

#include <functional>

#include "dsl/ops/kernel_attributes.hpp"
#include "dsl/transforms/autodiff/autodiff.hpp"
#include "dsl/transforms/jax/primitives.hpp"

namespace meshard::jax {

// Of an elementwise operation. `tangents` has one for each operand, and none stands for zeros there and in
// the result, which may have rank 0 for any shape.
ir::ValueId elementwise_tangent(ir::Builder& builder, const ir::Operation& operation,
                                const ir::Values& tangents);

// What a linear region needs of the values that its primal region defines.
struct Residuals {
  ir::Values saved;
  Ops recomputed;  // from those that are saved, in order
};

class Differentiator {
 public:
  // If it `splits`, no op has both primal and tangent results.
  Differentiator(ir::Builder& builder, ValueMap& tangents, bool splits)
      : builder_(builder), tangents_(tangents), splits_(splits) {}

  // Returns the linear ops, if it splits.
  Ops run(const Ops& ops);

 private:
  // jvp.cpp
  void differentiate_all(const Ops& ops);
  void differentiate(ir::OpId id);
  [[nodiscard]] bool has_tangent(std::span<const ir::ValueId> values) const;
  void replace_by_identities(const ir::Operation& operation);
  void mark_if_linear(ir::OpId id);
  Ops take_linear(Ops& ops);
  [[nodiscard]] ir::ValueId tangent(ir::ValueId value) const;
  ir::ValueId tangent_or_zeros(ir::ValueId value);
  // A new value as the tangent, for a region's argument or a result of an op with regions.
  ir::ValueId define_tangent(ir::ValueId value);
  void set_tangent(ir::ValueId value, ir::ValueId made);
  ir::ValueId sum(ir::ValueId a, ir::ValueId b);
  ir::ValueId plain_tangent(const ir::Operation& operation);
  ir::ValueId kernel_tangent(const ir::Operation& operation);
  ir::ValueId linear_tangent(const ir::Operation& operation);
  ir::ValueId bilinear_tangent(const ir::Operation& operation);
  ir::ValueId extreme_tangent(const ir::Operation& operation, const ir::Dims& dims);
  ir::ValueId product_tangent(const ir::Operation& operation, const ir::Dims& dims);
  ir::ValueId scatter_tangent(const ir::Operation& operation, const ops::ScatterAttributes& given);
  void differentiate_barrier(const ir::Operation& operation);
  void differentiate_custom(const ir::Operation& operation, const CustomDerivative& custom);

  // jvp_regions.cpp
  // Those of `values` whose like in `models` has a tangent.
  [[nodiscard]] ir::Values active_among(std::span<const ir::ValueId> values,
                                        std::span<const ir::ValueId> models) const;
  ir::Values tangents_or_zeros(ir::Values values);
  ir::Values define_tangents(ir::Values values);
  // Differentiates the region in place. The result has the tangents of the `arguments` and of the `results`,
  // and if the pass splits, the linear ops.
  ir::Region differentiate_region(ir::Region& region, const ir::Values& arguments, const ir::Values& results);
  [[nodiscard]] Residuals find_residuals(const ir::Region& primal, const ir::Region& linear,
                                         const std::function<bool(const ir::Operation&)>& may_save) const;
  void supply_residuals(ir::Region& linear, const Ops& recomputed, ValueMap stand_ins);
  void hoist_invariants(ir::Region& body);
  void differentiate_scan(ir::Operation operation, Scan::Attributes given);
  void differentiate_while(ir::Operation loop);
  void differentiate_case(ir::Operation operation);
  ValueSet extend_into_regions(const Checkpoint& checkpoint, const ir::Region& body);
  void differentiate_checkpoint(ir::Operation operation, const Checkpoint& checkpoint);
  void differentiate_shard_map(const ir::Operation& operation);

  ir::Builder& builder_;
  ValueMap& tangents_;
  bool splits_;
  ValueSet active_;  // may have a tangent: known beforehand, since a carry needs one from the first trip
  ValueSet linear_;  // the tangents, and what is made from them
};

}  // namespace meshard::jax
