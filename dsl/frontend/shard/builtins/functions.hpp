// Built-in functions. Each is a row in one of the tables here, and is lowered to primitives as JAX lowers it,
// because propagation predicts JAX only over the ops that JAX emits.
#pragma once

#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "dsl/frontend/shard/value.hpp"

namespace meshard::language {

struct Call {
  Builder& builder;
  const Builtin& function;
  Values arguments;             // one for each parameter; that of a *parameter is a tuple
  std::string_view first_text;  // the first argument, as written

  const Value& operator[](std::size_t parameter) const { return arguments[parameter]; }
  [[nodiscard]] Tensor tensor(std::size_t parameter) const;
  // Of a *parameter: its one argument, or a tuple of several.
  [[nodiscard]] const Value& spread(std::size_t parameter) const;
};

struct Builtin {
  std::string_view name;  // with a prefix, as in "lax.round", where only that module means this function
  // As in Python; arguments are bound by this text. A last `out_sharding` is given by name only, and is
  // applied to the result instead of being passed to `run`.
  std::string_view parameters;
  std::string_view summary;
  Value (*run)(const Call&) = nullptr;
};

std::span<const Builtin> elementwise_functions();
std::span<const Builtin> contraction_functions();
std::span<const Builtin> movement_functions();
std::span<const Builtin> padding_functions();
std::span<const Builtin> indexing_functions();
std::span<const Builtin> dynamic_slice_functions();
std::span<const Builtin> reduction_functions();
std::span<const Builtin> source_functions();
std::span<const Builtin> placement_functions();
std::span<const Builtin> query_functions();
std::span<const Builtin> python_functions();
std::span<const Builtin> more_python_functions();
std::span<const Builtin> tree_functions();
std::span<const Builtin> special_functions();
std::span<const Builtin> lax_functions();
std::span<const Builtin> derivative_functions();
std::span<const Builtin> custom_derivative_functions();
std::span<const Builtin> batching_functions();
std::span<const Builtin> control_flow_functions();
std::span<const Builtin> shard_map_functions();
std::span<const Builtin> collective_functions();
// Of a list, a dict or a string, which is their first argument.
std::span<const Builtin> methods_of(const Value& owner);
// Of x.at[index], which is their first argument.
std::span<const Builtin> indexed_array_methods();

// table.cpp and arguments.cpp: names, and the binding of arguments.

// Null if the language has no such function, constant, dtype or prefix.
const Value* find_builtin(std::string_view name);
// Any of those, or a function of the library, or else one of lax.
std::optional<Value> find_function(Builder& builder, std::string_view name);
// It takes the owner as its first argument.
std::optional<Value> find_method(Builder& builder, const Value& owner, std::string_view name);
std::optional<Value> find_member(Builder& builder, Marker module, std::string_view name);
// Refuses one that the language lacks.
Value module_member(Builder& builder, Marker module, std::string_view name);
// Those without a prefix, functions first.
std::vector<std::string> builtin_names();
std::span<const std::string_view> array_method_names();

struct Parameter {
  std::string_view name;
  std::optional<Value> fallback;
  bool variadic = false;
  bool keyword_only = false;
  bool takes_keywords = false;  // **name
  bool positional_only = false;
};
// One value for each parameter. `signature` is for messages.
Values bind_arguments(std::string_view signature, std::span<const Parameter> parameters, Given given);
Value call_builtin(Builder& builder, const Builtin& function, Given given);
// A function that is built in or in the library.
Value call_named(Builder& builder, std::string_view name, Values arguments);
Value call_value(Builder& builder, const Value& function, Values arguments);
Value as_function(const Value& value, std::string_view what);

// hints.cpp, jax_names.cpp: what to say about a name that the language lacks. A hint may be empty.

std::string missing_name_hint(std::string_view name, std::vector<std::string> own_names = {});
std::string missing_attribute_hint(std::string_view name);
bool is_jax_name(std::string_view name);
constexpr std::string_view kLowerWithJax =
    "lower the function with jax.jit(f).lower(*args).as_text(), and give meshard that module";

// elementwise.cpp: promotion and broadcasting. Operands are arrays, numbers or nested lists.

struct Promoted {
  DType dtype = DType::F32;
  bool weak = false;
  bool narrowed = false;  // an f32 that stands for NumPy's f64, as it does in JAX until 64-bit arrays appear
};
Promoted promoted_type(std::span<const Value> operands);
// Converted to their common dtype, or to `dtype`.
std::vector<Tensor> promote(Builder& builder, std::span<const Value> operands,
                            std::optional<DType> dtype = std::nullopt);
DType inexact(DType dtype);
void require_computable(DType dtype);
Tensor cast(Builder& builder, const Value& operand, DType dtype);
Tensor elementwise(Builder& builder, ScalarOp op, const Value& operand);
Tensor elementwise(Builder& builder, ScalarOp op, const Value& left, const Value& right);
Tensor where(Builder& builder, const Value& condition, const Value& yes, const Value& no);
Shape broadcast_shape(std::span<const Tensor> operands);
// Refuses a shape that `x` cannot stretch to.
Tensor broadcast_to(Builder& builder, const Tensor& x, const Shape& shape);

// lax/special.cpp, transformations/derivatives.cpp

Tensor shift(Builder& builder, bool is_left, const Value& x, const Value& amount);
// Adds nothing unless a derivative is being taken.
Tensor stop_gradient(Builder& builder, const Tensor& x);

// sources.cpp

// The dtype that numbers, or nested lists of them, take when left to themselves.
DType natural_dtype(const Value& numbers);
// The least and the greatest element of pred or of an integer dtype that computes.
std::pair<std::int64_t, std::int64_t> integer_range(DType dtype);
// Refuses numbers, or nested lists of them, that an integer dtype cannot hold, as NumPy does when it makes an
// array. Passes over anything else.
void require_in_range(const Value& numbers, DType dtype);
// Numbers become constants directly in `dtype`. As operands do in JAX, integers wrap and floats saturate.
Tensor as_tensor(Builder& builder, const Value& value, std::optional<DType> dtype = std::nullopt);
// The source that an input of this type is given: a shapeless one, a constant array, a list or a number.
Initializer input_source(Builder& builder, const Value& value, const Type& type);
// What the file of an input holds. Refuses one that does not record its type.
std::pair<Type, std::optional<Layout>> inspect_stored(const Builder& builder, const Initializer& file,
                                                      const std::string& input);

// movement.cpp, indexing.cpp, contraction.cpp

// An axis of `type`, or of the result of adding `extra` dimensions to it, counted from the end if negative.
int as_dim(const Value& axis, const Type& type, int extra = 0);
// Ascending; None means all.
Dims as_dims(const Value& axes, const Type& type, int extra = 0);
Tensor stack(Builder& builder, std::span<const Value> parts, const Value& axis);
Tensor index_array(Builder& builder, const Tensor& x, const Value& index);
Tensor matmul(Builder& builder, const Value& left, const Value& right,
              std::optional<DType> dtype = std::nullopt);

// python.cpp

// Of a double without a fraction. Refuses one that is too large.
std::int64_t whole_number(double whole);
// len(range(start, stop, step)), for a step other than 0.
std::uint64_t range_length(std::int64_t start, std::int64_t stop, std::int64_t step);

// placement.cpp, queries.cpp

Value naive_spec();
Tensor with_sharding_constraint(Builder& builder, const Tensor& x, const Value& sharding);
Value spec_on(const Value& sharding, const Value& mesh);
// Checks what can be checked without a shape.
Value checked_spec(const Builder& builder, const Value& sharding);
Annotation annotation_of(Builder& builder, const Value& sharding, const Type& type);
// By placement. One of them is the sharding of an array.
bool same_sharding(const Value& left, const Value& right);
Value sharding_query(Builder& builder, const Tensor& x);
// The `spec` or the `mesh` of a sharding; nothing for any other owner or name.
std::optional<Value> sharding_attribute(Builder& builder, const Value& owner, std::string_view name);
// One for each of the named members of `tree`. A single sharding serves all.
Values member_shardings(const Value& shardings, const Value& tree);
Value closeness_query(Builder& builder, const Value& actual, const Value& expected, double relative,
                      double absolute);

}  // namespace meshard::language
