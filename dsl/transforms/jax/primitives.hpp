// JAX's primitives that StableHLO lacks. They stand in a module only while a program is traced, so that
// transformations can see them; `lower_primitives` then replaces them all.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "dsl/ir/op.hpp"

namespace meshard::jax {

class Primitive : public ir::Op {
 public:
  explicit Primitive(std::string_view name) : Op(ir::OpKind::Composite), name_(name) {}

  [[nodiscard]] std::string_view name() const override { return name_; }
  void verify(const ir::Signature& types) const override;
  [[nodiscard]] std::optional<OpShardingRule> sharding_rule(const ir::Signature& types) const override;

 private:
  std::string_view name_;
};

// Operands: the carries, then the arrays whose rows the loop goes through. The region takes the carries and a
// row of each array, and gives the carries and then the rows of the other results.
class Scan final : public Primitive {
 public:
  struct Attributes {
    std::int64_t length = 0;
    std::size_t carries = 0;
    bool reverse = false;
    bool linear = false;  // made by `linearize`: every carry is a tangent, so it can be transposed
  };

  explicit Scan(Attributes given) : Primitive("jax.scan"), given(given) {}

  const Attributes given;

  [[nodiscard]] std::string attributes() const override;
};

// Which results the forward pass may keep for the backward pass.
struct CheckpointPolicy {
  bool dots = false;  // without batch dimensions
  bool batched_dots = false;
  bool convolutions = false;
  bool others = false;
  std::vector<std::string> names;
};

// Has no operands, and gives what its region does. Reverse mode computes the region again, in place of
// keeping its values.
class Checkpoint final : public Primitive {
 public:
  Checkpoint(CheckpointPolicy policy, bool prevent_cse)
      : Primitive("jax.checkpoint"), policy(std::move(policy)), prevent_cse(prevent_cse) {}

  const CheckpointPolicy policy;
  const bool prevent_cse;

  [[nodiscard]] std::string attributes() const override;
  [[nodiscard]] bool saves(const ir::Op& op) const;
};

class StopGradient final : public Primitive {
 public:
  StopGradient() : Primitive("jax.stop_gradient") {}
};

// The identity, into a value that varies along more manual axes. Its transpose is a psum.
class Pvary final : public Primitive {
 public:
  Pvary() : Primitive("jax.pvary") {}
};

// checkpoint_name: the identity, under a name that a policy can save. With no label it is just a new value.
class Name final : public Primitive {
 public:
  explicit Name(std::string label) : Primitive("jax.name"), label(std::move(label)) {}

  const std::string label;

  [[nodiscard]] std::string attributes() const override { return "name=" + label; }
};

// Stands before the rule of a CustomDerivative where several derivatives are being taken, and gives back the
// function's inputs. It stops the tangents of the derivative that uses the rule. That one leaves identities
// in place of both ops, so that the others go through the rule's own ops.
class RuleInputs final : public Primitive {
 public:
  RuleInputs() : Primitive("jax.rule_inputs") {}
};

// Operands: a function's inputs, then its outputs, which the op gives back. The region is the derivative. It
// takes the inputs' tangents to the outputs' for custom_jvp, and the outputs' cotangents to the inputs' for
// custom_vjp. The outputs are computed behind stop_gradient or RuleInputs, so a tangent can reach them only
// through a closure.
class CustomDerivative final : public Primitive {
 public:
  explicit CustomDerivative(bool is_vjp)
      : Primitive(is_vjp ? "jax.custom_vjp" : "jax.custom_jvp"), is_vjp(is_vjp) {}

  const bool is_vjp;
};

// A linear map of tangents that is known only by its transpose, which is its region. Without a region it
// stands for a while loop, which has none.
class CustomLinear final : public Primitive {
 public:
  CustomLinear() : Primitive("jax.custom_lin") {}
};

}  // namespace meshard::jax
