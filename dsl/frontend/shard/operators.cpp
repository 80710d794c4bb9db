#include "dsl/frontend/shard/operators.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <unordered_set>

#include <fmt/core.h>

#include "dsl/frontend/shard/builtins/functions.hpp"
#include "dsl/support/limits.hpp"
#include "dsl/support/wording.hpp"

namespace meshard::language {
namespace {

using syntax::Operator;

[[noreturn]] void does_not_apply(Operator op, const Value& left, const Value& right) {
  bad_input(
      fmt::format("'{}' does not apply to {} and {}", operator_text(op), describe(left), describe(right)));
}

[[noreturn]] void integer_overflow() {
  bad_input("the result does not fit in a 64-bit integer", "write one operand as a float, such as 2.0");
}

std::int64_t integer_product(std::int64_t a, std::int64_t b) {
  if (__builtin_mul_overflow(a, b, &a)) integer_overflow();
  return a;
}

std::int64_t integer_power(std::int64_t base, std::int64_t exponent) {
  std::int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = integer_product(result, base);
    if (exponent > 1) base = integer_product(base, base);
  }
  return result;
}

// None where the result is no integer.
Value integer_arithmetic(Operator op, std::int64_t a, std::int64_t b) {
  constexpr std::int64_t kSignBit = 63;
  const auto rounds_up = [&] { return a % b != 0 && (a < 0) != (b < 0); };
  switch (op) {
    case Operator::Add:
      if (__builtin_add_overflow(a, b, &a)) integer_overflow();
      return a;
    case Operator::Subtract:
      if (__builtin_sub_overflow(a, b, &a)) integer_overflow();
      return a;
    case Operator::Multiply:
      return integer_product(a, b);
    case Operator::FloorDivide:
      return b == -1 ? integer_product(a, b) : a / b - (rounds_up() ? 1 : 0);
    case Operator::Remainder:
      return b == -1 ? 0 : a % b + (rounds_up() ? b : 0);
    case Operator::Power:
      return b < 0 ? Value() : integer_power(a, b);
    case Operator::ShiftLeft:
      return b < 0 ? Value() : integer_product(a, integer_power(2, b));
    case Operator::ShiftRight:
      return b < 0 ? Value() : a >> std::min(b, kSignBit);
    case Operator::BitAnd:
      return a & b;
    case Operator::BitOr:
      return a | b;
    case Operator::BitXor:
      return a ^ b;
    default:
      return {};
  }
}

Value real_arithmetic(Operator op, double a, double b) {
  const auto remainder = [&] {
    const double rest = std::fmod(a, b);
    if (rest == 0) return std::copysign(0.0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
  };
  switch (op) {
    case Operator::Add:
      return a + b;
    case Operator::Subtract:
      return a - b;
    case Operator::Multiply:
      return a * b;
    case Operator::Divide:
      return a / b;
    case Operator::FloorDivide: {
      const double rest = std::fmod(a, b);
      return std::copysign(std::round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0), a / b);
    }
    case Operator::Remainder:
      return remainder();
    case Operator::Power:
      return std::pow(a, b);
    default:
      return {};
  }
}

Value number_arithmetic(Operator op, const Value& left, const Value& right) {
  const double a = as_real(left, "");
  const double b = as_real(right, "");
  const std::optional<DType> dtype = std::max(scalar_dtype(left), scalar_dtype(right));
  const bool is_pythons_power = op == Operator::Power && !dtype && std::isfinite(a) && std::isfinite(b);
  if (is_pythons_power && a < 0 && b != std::trunc(b)) {
    bad_input(fmt::format("{} to the power {} is a complex number", value_text(left), value_text(right)),
              "take abs() of the base first");
  }
  if ((b == 0 && op >= Operator::Divide && op <= Operator::Remainder) ||
      (is_pythons_power && a == 0 && b < 0)) {
    bad_input(
        fmt::format("{} {} {} divides by zero", value_text(left), operator_text(op), value_text(right)));
  }
  Value result;
  if (left.is_integer() && right.is_integer()) {
    result = integer_arithmetic(op, as_integer(left, ""), as_integer(right, ""));
    const bool logical =
        op <= Operator::BitAnd && left.get<bool>() != nullptr && right.get<bool>() != nullptr;
    if (logical) return is_true(result);
  }
  if (result.is_none()) result = real_arithmetic(op, a, b);
  if (result.is_none()) does_not_apply(op, left, right);
  return dtype ? typed(result, *dtype) : result;
}

bool has_item(const Values& items, const Value& item) {
  return std::ranges::any_of(items, [&](const Value& other) { return equals(other, item); });
}

// The items of a set or a dict, in an order that does not depend on how they were written.
Values sorted_by_key(const Sequence& sequence) {
  std::multimap<std::string, const Value*> by_key;
  for (const Value& item : sequence.items)
    by_key.emplace(key_text(sequence.kind == Sequence::Kind::Dict ? items_if(item)->front() : item), &item);
  Values sorted;
  for (const auto& [key, item] : by_key) sorted.push_back(*item);
  return sorted;
}

// Nothing unless both are written as P(). Dimensions that are left out are whole.
std::optional<bool> same_entries(const Spec* a, const Spec* b) {
  if (a == nullptr || b == nullptr || !a->entries || !b->entries) return std::nullopt;
  Values left = *items_if(*a->entries);
  Values right = *items_if(*b->entries);
  left.resize(std::max(left.size(), right.size()));
  right.resize(left.size());
  return (!a->mesh || !b->mesh || same_mesh(*a->mesh, *b->mesh)) && std::ranges::equal(left, right, equals);
}

template <typename... Kinds>
bool equal_as_any(const Value& left, const Value& right) {
  return (... || (left.get<Kinds>() != nullptr && right.get<Kinds>() != nullptr &&
                  *left.get<Kinds>() == *right.get<Kinds>()));
}

// Of 64 bits or more, so that an integer compares with a float without rounding.
long double exact_number(const Value& number) {
  if (number.is_integer()) return static_cast<long double>(as_integer(number, ""));
  return as_real(number, "");
}

// Python's `is`. What cannot change is the same as anything of its type that equals it.
bool is_identical(const Value& left, const Value& right) {
  if (left.data().index() != right.data().index()) return false;
  if (left.is_number()) return value_text(left) == value_text(right);
  const auto* a = left.get<Sequence>();
  const auto* b = right.get<Sequence>();
  if (a == nullptr) return equals(left, right);
  return a == b || (a->kind == Sequence::Kind::Tuple && a->kind == b->kind &&
                    std::ranges::equal(a->items, b->items, is_identical));
}

std::partial_ordering order_between(Operator op, const Value& left, const Value& right) {
  if (left.get<std::string>() != nullptr && right.get<std::string>() != nullptr)
    return *left.get<std::string>() <=> *right.get<std::string>();
  if (items_if(left) != nullptr && items_if(right) != nullptr) {
    const auto [a, b] = std::ranges::mismatch(*items_if(left), *items_if(right), equals);
    if (a != items_if(left)->end() && b != items_if(right)->end()) return order_between(op, *a, *b);
    return items_if(left)->size() <=> items_if(right)->size();
  }
  if (!left.is_number() || !right.is_number()) does_not_apply(op, left, right);
  return exact_number(left) <=> exact_number(right);
}

// | on dicts, and |, & and - on sets. None for any other operands.
Value combined(Operator op, const Value& left, const Value& right) {
  const auto* a = left.get<Sequence>();
  const auto* b = right.get<Sequence>();
  if (a == nullptr || b == nullptr || a->kind != b->kind) return {};
  const bool are_sets = a->kind == Sequence::Kind::Set;
  Values items = a->items;
  if (op == Operator::BitOr && (are_sets || a->kind == Sequence::Kind::Dict)) {
    items.insert(items.end(), b->items.begin(), b->items.end());
    return are_sets ? make_set(std::move(items)) : make_dict(std::move(items));
  }
  if (!are_sets || (op != Operator::BitAnd && op != Operator::Subtract)) return {};
  std::unordered_set<std::string> others;
  for (const Value& item : b->items) others.insert(key_text(item));
  std::erase_if(items, [&](const Value& item) {
    return others.contains(key_text(item)) == (op == Operator::Subtract);
  });
  return make_set(std::move(items));
}

bool compare(Operator op, const Value& left, const Value& right) {
  if (op == Operator::Equal || op == Operator::NotEqual)
    return equals(left, right) == (op == Operator::Equal);
  if (op == Operator::Is || op == Operator::IsNot) return is_identical(left, right) == (op == Operator::Is);
  if (op == Operator::In || op == Operator::NotIn) {
    if (const auto* text = right.get<std::string>())
      return (text->find(as_string(left, "what is looked for")) != std::string::npos) == (op == Operator::In);
    return has_item(as_items(right, "what follows 'in'"), left) == (op == Operator::In);
  }
  const std::partial_ordering order = order_between(op, left, right);
  if (op == Operator::Less || op == Operator::LessEqual) return op == Operator::Less ? order < 0 : order <= 0;
  return op == Operator::Greater ? order > 0 : order >= 0;
}

Value repeated(const Sequence& sequence, std::int64_t times) {
  if (times > limits::kStatements / std::max<std::int64_t>(1, std::ssize(sequence.items))) {
    bad_input(fmt::format("repeating a list {} exceeds the limit of {}", counted(times, "time"),
                          counted(limits::kStatements, "item")),
              "make an array with full() or tile()");
  }
  Values items;
  for (; times > 0 && !sequence.items.empty(); --times) {
    items.insert(items.end(), sequence.items.begin(), sequence.items.end());
  }
  return make_sequence(sequence.kind, std::move(items));
}

// On values that are known while tracing, so that no op is added.
Value operate_now(Operator op, const Value& left, const Value& right) {
  if (op == Operator::And || op == Operator::Or) return is_true(left) == (op == Operator::And) ? right : left;
  if (is_comparison(op)) return compare(op, left, right);
  if (left.is_number() && right.is_number()) return number_arithmetic(op, left, right);
  if (op == Operator::Add && items_if(left) != nullptr && items_if(right) != nullptr) {
    Values items = *items_if(left);
    items.insert(items.end(), items_if(right)->begin(), items_if(right)->end());
    return make_sequence(left.get<Sequence>()->kind, std::move(items));
  }
  if (op == Operator::Add && left.get<std::string>() != nullptr && right.get<std::string>() != nullptr) {
    bulk_around(std::array{left, right});
    return share(*left.get<std::string>() + *right.get<std::string>());
  }
  if (op == Operator::Multiply && left.get<std::string>() != nullptr && right.is_integer()) {
    const Value copies = repeated({.items = {left}}, as_integer(right, ""));
    std::string text;
    for (const Value& copy : *items_if(copies)) text += *copy.get<std::string>();
    return share(std::move(text));
  }
  if (Value result = combined(op, left, right); !result.is_none()) return result;
  if (op == Operator::Multiply && items_if(left) != nullptr && right.is_integer()) {
    return repeated(*left.get<Sequence>(), as_integer(right, ""));
  }
  if (op == Operator::Multiply && items_if(right) != nullptr && left.is_integer())
    return operate_now(op, right, left);
  does_not_apply(op, left, right);
}

Value operate_after_planning(Operator op, const Value& left, const Value& right) {
  const Bulk bulk = bulk_around(std::array{left, right});
  if (bulk.has_tensors) does_not_apply(op, left, right);
  return share(Query{.answer =
                         [=](const Facts& facts) {
                           Value known = answered(left, facts);
                           const bool decided = op <= Operator::And && is_true(known) == (op == Operator::Or);
                           return decided ? known : operate_now(op, known, answered(right, facts));
                         },
                     .bulk = bulk});
}

std::optional<ScalarOp> scalar_op(Operator op) {
  constexpr std::array<std::pair<Operator, ScalarOp>, 16> kMeanings = {{
      {Operator::Add, ScalarOp::Add},
      {Operator::Subtract, ScalarOp::Subtract},
      {Operator::Multiply, ScalarOp::Multiply},
      {Operator::Divide, ScalarOp::Divide},
      {Operator::FloorDivide, ScalarOp::FloorDivide},
      {Operator::Remainder, ScalarOp::Remainder},
      {Operator::Power, ScalarOp::Power},
      {Operator::BitAnd, ScalarOp::And},
      {Operator::BitOr, ScalarOp::Or},
      {Operator::BitXor, ScalarOp::Xor},
      {Operator::Equal, ScalarOp::Equal},
      {Operator::NotEqual, ScalarOp::NotEqual},
      {Operator::Less, ScalarOp::Less},
      {Operator::LessEqual, ScalarOp::LessEqual},
      {Operator::Greater, ScalarOp::Greater},
      {Operator::GreaterEqual, ScalarOp::GreaterEqual},
  }};
  for (const auto& [spelt, meant] : kMeanings) {
    if (spelt == op) return meant;
  }
  return std::nullopt;
}

}  // namespace

Value operate(Builder& builder, Operator op, const Value& left, const Value& right) {
  if (op == Operator::On) return spec_on(left, right);
  if (op == Operator::MatMul) return matmul(builder, left, right);
  if (is_array(left) || is_array(right)) {
    if (const auto meaning = scalar_op(op)) return elementwise(builder, *meaning, left, right);
    if (op == Operator::ShiftLeft || op == Operator::ShiftRight)
      return shift(builder, op == Operator::ShiftLeft, left, right);
  }
  const Bulk a = bulk_of(left);
  const Bulk b = bulk_of(right);
  Value result =
      a.has_queries || b.has_queries ? operate_after_planning(op, left, right) : operate_now(op, left, right);
  builder.spend(a.size + b.size + bulk_of(result).size);
  return result;
}

Value operate(Builder& builder, Operator op, const Value& operand) {
  if (op == Operator::Not) {
    if (operand.get<Query>() == nullptr) return !is_true(operand);
    return share(
        Query{.answer = [=](const Facts& facts) -> Value { return !is_true(answered(operand, facts)); },
              .bulk = bulk_around(std::array{operand})});
  }
  if (is_array(operand)) {
    if (op == Operator::Add) return operand;
    return elementwise(builder, op == Operator::Invert ? ScalarOp::Not : ScalarOp::Negate, operand);
  }
  if (op == Operator::Invert) return ~as_integer(operand, "the operand of '~'");
  if (!operand.is_number() && operand.get<Query>() == nullptr) {
    wrong_kind(operand, fmt::format("the operand of '{}'", operator_text(op)), "a number or an array");
  }
  return operate(builder, Operator::Multiply, operand, op == Operator::Add ? 1 : -1);
}

bool equals(const Value& left, const Value& right) {
  if (const std::optional<bool> same = same_entries(left.get<Spec>(), right.get<Spec>())) return *same;
  if (left.get<Spec>() != nullptr || right.get<Spec>() != nullptr) return same_sharding(left, right);
  if (left.is_number() && right.is_number()) return exact_number(left) == exact_number(right);
  const auto* a = left.get<Sequence>();
  const auto* b = right.get<Sequence>();
  if (a != nullptr && b != nullptr) {
    const auto is_set = [](const Sequence* each) {
      return each->kind == Sequence::Kind::Set || each->is_view;
    };
    if (!is_set(a) || !is_set(b)) {
      // A tuple may equal a list, as in x.shape == [8, 4].
      if (a->kind != b->kind && std::max(a->kind, b->kind) > Sequence::Kind::List) return false;
      if (a->kind != Sequence::Kind::Dict) return std::ranges::equal(a->items, b->items, equals);
    }
    return std::ranges::equal(sorted_by_key(*a), sorted_by_key(*b), equals);
  }
  if (left.get<Tensor>() != nullptr && right.get<Tensor>() != nullptr) {
    return left.get<Tensor>()->id == right.get<Tensor>()->id;
  }
  if (left.get<Mesh>() != nullptr && right.get<Mesh>() != nullptr) {
    return same_mesh(*left.get<Mesh>(), *right.get<Mesh>());
  }
  if (left.get<Function>() != nullptr) return left.get<Function>() == right.get<Function>();
  if (left.get<Closure>() != nullptr) return left.get<Closure>() == right.get<Closure>();
  return equal_as_any<Marker, DType, Mode, std::string, const Builtin*>(left, right);
}

bool is_array(const Value& value) {
  return value.get<Tensor>() != nullptr || value.get<PerProcess>() != nullptr ||
         value.get<Initializer>() != nullptr;
}

}  // namespace meshard::language
