// Python's functions that make containers, ask for types, or take other functions.
#include <algorithm>
#include <array>

#include "dsl/frontend/shard/builtins/functions.hpp"
#include "dsl/frontend/shard/operators.hpp"
#include "dsl/frontend/shard/python/formatting.hpp"

namespace meshard::language {
namespace {

Value dict_of(const Call& call) {
  Values pairs;
  if (const Values* given = items_if(call[0], Sequence::Kind::Dict)) {
    pairs = *given;
  } else if (!call[0].is(Marker::Ellipsis)) {
    for (const Value& pair : as_items(call[0], "the argument")) {
      if (!is_pair(pair)) wrong_kind(pair, "each item", "a pair of a key and a value");
      pairs.push_back(tuple_of(*items_if(pair)));
    }
  }
  std::ranges::copy(call[1].get<Sequence>()->items, std::back_inserter(pairs));
  return make_dict(std::move(pairs));
}

Value sorted(const Call& call) {
  std::vector<std::pair<Value, Value>> keyed;
  for (const Value& item : iterate(call.builder, call[0], "the argument"))
    keyed.emplace_back(call[1].is_none() ? item : call_value(call.builder, call[1], {item}), item);
  const auto order = as_flag(call[2], "reverse") ? syntax::Operator::Greater : syntax::Operator::Less;
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    return is_true(operate(call.builder, order, a.first, b.first));
  });
  Values items;
  for (auto& [key, item] : keyed) items.push_back(std::move(item));
  return list_of(std::move(items));
}

bool is_instance(const Value& value, const Value& type) {
  using Kind = Sequence::Kind;
  if (const Values* types = items_if(type))
    return std::ranges::any_of(*types, [&](const Value& each) { return is_instance(value, each); });
  if (equals(type, DType::Pred)) return value.get<bool>() != nullptr;
  const auto* builtin = type.get<const Builtin*>();
  const std::string_view name = builtin != nullptr ? (*builtin)->name : "";
  if (name == "int") return value.is_integer();
  if (name == "float") return value.get<double>() != nullptr;
  if (name == "str") return value.get<std::string>() != nullptr;
  if (name == "Array") return value.get<Tensor>() != nullptr;
  if (name == "P" || name == "NamedSharding") return value.get<Spec>() != nullptr;
  for (const auto& [spelt, kind] :
       {std::pair("tuple", Kind::Tuple), std::pair("list", Kind::List), std::pair("dict", Kind::Dict),
        std::pair("set", Kind::Set), std::pair("slice", Kind::Slice)}) {
    if (name == spelt) return items_if(value, kind) != nullptr;
  }
  wrong_kind(type, "the second argument", "a type such as int, tuple, dict or jax.Array");
}

Value partial(const Call& call) {
  const Value function = as_function(call[0], "the first argument");
  return make_closure("partial(...)", call.arguments,
                      [&builder = call.builder, function, first = call[1], named = call[2]](Given given) {
                        given.positional.insert(given.positional.begin(), items_if(first)->begin(),
                                                items_if(first)->end());
                        for (const Value& pair : named.get<Sequence>()->items) {
                          const std::string& name = *items_if(pair)->front().get<std::string>();
                          if (std::ranges::none_of(
                                  given.keywords, [&](const auto& keyword) { return keyword.first == name; }))
                            given.keywords.emplace_back(name, items_if(pair)->back());
                        }
                        return builder.interpreter->call(function, std::move(given));
                      });
}

Value print(const Call& call) {
  call.builder.interpreter->print(*items_if(call[0]), call[1].is_none() ? " " : as_string(call[1], "sep"));
  return {};
}

Value iinfo(const Call& call) {
  const DType dtype = as_dtype(call[0], "the argument");
  if (!is_integer(dtype) || !computes(dtype)) wrong_kind(call[0], "the argument", "s8, u8, s32 or s64");
  const auto [least, most] = integer_range(dtype);
  return make_dict({tuple_of(Values{text_value("min"), least}), tuple_of(Values{text_value("max"), most})});
}

Value result_type(const Call& call) {
  Values operands = *items_if(call[0]);
  if (operands.empty()) bad_input("result_type() needs an argument");
  for (Value& operand : operands) {
    if (operand.get<Tensor>() != nullptr || operand.is_number()) continue;
    operand =
        Tensor{.interned_type = call.builder.module.context->type({as_dtype(operand, "each argument"), {}})};
  }
  return promoted_type(operands).dtype;
}

Value issubdtype(const Call& call) {
  const DType dtype = as_dtype(call[0], "the first argument");
  if (equals(call[1], text_value("integer"))) return is_integer(dtype);
  const bool is_floating = is_float(dtype) || is_small_float(dtype);
  if (equals(call[1], text_value("floating"))) return is_floating;
  if (equals(call[1], text_value("inexact"))) return is_floating || is_complex(dtype);
  return dtype == as_dtype(call[1], "the second argument");
}

Value exception(const Call& call) { return call[0]; }

constexpr auto kMorePythonFunctions = std::to_array<Builtin>({
    {"dict", "pairs=Ellipsis, **keywords", "a dict of the pairs and the keywords", dict_of},
    {"set", "items=Ellipsis", "the items as a set",
     [](const Call& call) {
       return make_set(call[0].is(Marker::Ellipsis) ? Values{} : as_items(call[0], "the argument"));
     }},
    {"sorted", "items, key=None, reverse=False", "a list of the items, in ascending order", sorted},
    {"str", "value", "the value as text", [](const Call& call) { return share(plain_string(call[0])); }},
    {"repr", "value", "the value as text, a string with its quotes",
     [](const Call& call) { return share(value_text(call[0])); }},
    {"format", "value, specification=\"\"", "the value as text, as an f-string would have it",
     [](const Call& call) { return share(formatted(call[0], as_string(call[1], "specification"))); }},
    {"print", "*values, sep=None", "shows a line of text; an array appears as its type", print},
    {"isinstance", "value, type", "whether the value is of the type, or of one in a tuple",
     [](const Call& call) -> Value { return is_instance(call[0], call[1]); }},
    {"callable", "value", "whether the value is a function",
     [](const Call& call) -> Value { return is_callable(call[0]); }},
    {"getattr", "value, name", "the attribute of that name",
     [](const Call& call) { return attribute(call.builder, call[0], as_string(call[1], "name")); }},
    {"Array", "", "the type of arrays, for isinstance and annotations",
     [](const Call& /*call*/) -> Value { bad_input("Array is only a type", "array(elements) makes one"); }},
    {"functools.partial", "func, *args, **keywords", "func with its first arguments and some keywords given",
     partial},
    {"ValueError", "*message", "for `raise`, which stops the program with the message", exception},
    {"TypeError", "*message", "likewise", exception},
    {"NotImplementedError", "*message", "likewise", exception},
    {"iinfo", "dtype", "the min and max of an integer dtype", iinfo},
    {"dtype", "name", "the dtype of that name",
     [](const Call& call) -> Value { return as_dtype(call[0], "the argument"); }},
    {"result_type", "*operands", "the dtype that arrays, numbers and dtypes promote to", result_type},
    {"issubdtype", "dtype, kind", "whether the dtype is floating, inexact or integer", issubdtype},
    {"named_scope", "name", "for `with`, or as a decorator; reports name values by their variables instead",
     [](const Call& call) -> Value {
       as_string(call[0], "name");
       return Marker::Context;
     }},
});

}  // namespace

std::span<const Builtin> more_python_functions() { return kMorePythonFunctions; }

}  // namespace meshard::language
