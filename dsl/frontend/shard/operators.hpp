// Python's operators, subscripts and attributes, on values of every kind.
#pragma once

#include <cstdint>
#include <string_view>

#include "dsl/frontend/shard/syntax/tree.hpp"
#include "dsl/frontend/shard/value.hpp"

namespace meshard::language {

// `and` and `or` get here only with both sides evaluated.
Value operate(Builder& builder, syntax::Operator op, const Value& left, const Value& right);
Value operate(Builder& builder, syntax::Operator op, const Value& operand);

// Whether it is a tensor, an input's shapeless source or an input per process.
bool is_array(const Value& value);
// As == on values that are known while tracing. An array equals only itself.
bool equals(const Value& left, const Value& right);
// Of the pair with that key among a dict's, or else their number.
std::size_t key_position(const Values& pairs, const Value& key);

Value subscript(Builder& builder, const Value& container, const Value& index);
Value attribute(Builder& builder, const Value& owner, std::string_view name);
// container[index] = item, or with no item, del container[index].
void change_item(Builder& builder, const Value& container, const Value& index,
                 const std::optional<Value>& item);

// The items of a sequence, or the rows of an array.
Values iterate(Builder& builder, const Value& iterable, std::string_view what);
// A loop's turns, until `visit` gives false. As in Python, they follow a list that changes meanwhile.
void visit_items(Builder& builder, const Value& iterable, const std::function<bool(const Value&)>& visit);

// The indices that a slice picks from `size`. The step may be negative.
struct Picks {
  std::int64_t first = 0;
  std::int64_t count = 0;
  std::int64_t step = 1;
};
Picks picks_of(const Values& slice, std::int64_t size);

}  // namespace meshard::language
