// What the transformations' built-in functions share.
#pragma once

#include "dsl/frontend/shard/builtins/functions.hpp"
#include "dsl/frontend/shard/python/trees.hpp"

namespace meshard::language {

ir::Values ids_of(const Builder& builder, std::span<const Tensor> tensors);
std::vector<Tensor> tensors_at(const Builder& builder, const ir::Values& ids);
Tensor zeros_like(Builder& builder, const Tensor& x);

// Adds an operation with regions. Its results have the types of `like`, and vary as those do.
std::vector<Tensor> add_with_regions(Builder& builder, const ir::Op* op, ir::Values operands,
                                     std::span<const Tensor> like, std::vector<ir::Region> regions);

// A tangent or a cotangent that the program gives for `primal`. Refuses another type.
Tensor as_tangent(Builder& builder, const Value& given, const Tensor& primal, std::string_view what);

// The positions among `count` arguments that an integer or a tuple of them names, in the order given.
std::vector<std::size_t> argument_numbers(const Value& given, std::size_t count, std::string_view what);
// Of a function that takes arguments by position only.
void refuse_keywords(const Given& given, std::string_view function);

using Transformation = Value (*)(Builder& builder, const Values& options, Given given);
// A function that the built-in of `call` makes of its first argument; `run` gets that call's arguments again.
// Without a first argument it is a decorator, which waits for one.
Value transformed(const Call& call, Transformation run);

}  // namespace meshard::language
