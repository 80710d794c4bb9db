// Subscripts and attributes, on values of every kind.
#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "dsl/frontend/shard/builtins/functions.hpp"
#include "dsl/frontend/shard/operators.hpp"
#include "dsl/support/limits.hpp"
#include "dsl/support/wording.hpp"

namespace meshard::language {
namespace {

const Value& look_up(const Values& pairs, const Value& key) {
  if (const std::size_t at = key_position(pairs, key); at < pairs.size()) return items_if(pairs[at])->back();
  std::vector<std::string> keys;
  constexpr std::size_t kListed = 12;
  for (std::size_t i = 0; i < std::min(kListed, pairs.size()); ++i) {
    keys.push_back(value_text(items_if(pairs[i])->front(), kListed));
  }
  bad_input(fmt::format("there is no key {}", value_text(key, kListed)),
            "the keys include " + join(keys, ", "));
}

Value mesh_attribute(const Mesh& mesh, std::string_view name) {
  if (name == "size") return mesh.size();
  if (name == "axis_sizes") {
    Values sizes;
    for (const MeshAxis& axis : mesh.axes) sizes.emplace_back(axis.size);
    return tuple_of(std::move(sizes));
  }
  if (name != "shape" && name != "axis_names") {
    bad_input(fmt::format("a mesh has no attribute '{}'", name), "it has shape, size and axis_names");
  }
  Values items;
  for (const MeshAxis& axis : mesh.axes) {
    items.push_back(name == "shape" ? tuple_of(Values{share(axis.name), axis.size}) : share(axis.name));
  }
  return make_sequence(name == "shape" ? Sequence::Kind::Dict : Sequence::Kind::Tuple, std::move(items));
}

Value type_attribute(const Type& type, std::string_view name) {
  if (name == "shape") return tuple_of(type.shape);
  if (name == "ndim") return type.rank();
  if (name == "size") return element_count(type.shape);
  if (name == "nbytes") return byte_size(type);
  if (name == "dtype") return type.dtype;
  if (name == "itemsize") return byte_width(type.dtype);
  bad_input(fmt::format("an array has no attribute '{}'", name), missing_attribute_hint(name));
}

}  // namespace

Picks picks_of(const Values& slice, std::int64_t size) {
  const std::int64_t step = slice[2].is_none() ? 1
                                               : std::clamp(as_integer(slice[2], "a slice's step"),
                                                            -limits::kExtent, limits::kExtent);
  if (step == 0) bad_input("a slice's step is 0", "use 1 to take every element, or -1 to reverse them");
  const std::int64_t least = step < 0 ? -1 : 0;
  const std::int64_t most = step < 0 ? size - 1 : size;
  const auto bound = [&](const Value& given, std::int64_t fallback) {
    if (given.is_none()) return fallback;
    if (given.get<Tensor>() != nullptr) {
      bad_input(fmt::format("a slice's bound must be an integer, not {}", describe(given)),
                "dynamic_slice() and dynamic_update_slice() take starts that are arrays");
    }
    const std::int64_t index = as_integer(given, "a slice's bound");
    return std::clamp(index < 0 ? index + size : index, least, most);
  };
  const std::int64_t first = bound(slice[0], step < 0 ? most : least);
  const std::int64_t stop = bound(slice[1], step < 0 ? least : most);
  const std::int64_t length = std::max<std::int64_t>(0, step < 0 ? first - stop : stop - first);
  return {first, ceil_div(length, std::abs(step)), step};
}

std::size_t key_position(const Values& pairs, const Value& key) {
  return std::ranges::find_if(pairs,
                              [&](const Value& pair) { return equals(items_if(pair)->front(), key); }) -
         pairs.begin();
}

void change_item(Builder& builder, const Value& container, const Value& index,
                 const std::optional<Value>& item) {
  const Values* pairs = items_if(container, Sequence::Kind::Dict);
  const Values* list = items_if(container, Sequence::Kind::List);
  if (pairs == nullptr && list == nullptr) {
    bad_input(
        fmt::format("{} does not change", describe(container)),
        container.get<Tensor>() != nullptr ? "write x = x.at[index].set(values)" : "only lists and dicts do");
  }
  builder.changed_in_place = true;
  Values added;
  if (item) added.push_back(pairs != nullptr ? tuple_of(Values{index, *item}) : *item);
  Picks replaced{.count = 1};
  if (pairs != nullptr) {
    builder.spend(std::ssize(*pairs) * bulk_of(index).size);
    if (!item) look_up(*pairs, index);
    replaced.first = static_cast<std::int64_t>(key_position(*pairs, index));
    if (replaced.first == std::ssize(*pairs)) replaced.count = 0;
  } else if (const Values* slice = items_if(index, Sequence::Kind::Slice)) {
    replaced = picks_of(*slice, std::ssize(*list));
    if (replaced.step != 1) bad_input("a slice with a step cannot be changed", "change its items one by one");
    if (item) added = iterate(builder, *item, "what replaces a slice");
  } else {
    subscript(builder, container, index);
    replaced.first = (as_integer(index, "") + std::ssize(*list)) % std::ssize(*list);
  }
  const auto removed = std::span(container.get<Sequence>()->items).subspan(replaced.first, replaced.count);
  Values& items = items_to_change(container, added, removed);
  if (added.size() == removed.size()) {
    std::ranges::move(added, items.begin() + replaced.first);
    return;
  }
  builder.spend(std::ssize(items) - replaced.first);
  items.insert(items.erase(items.begin() + replaced.first, items.begin() + replaced.first + replaced.count),
               added.begin(), added.end());
}

Value subscript(Builder& builder, const Value& container, const Value& index) {
  if (container.is(Marker::Indexer)) return index;
  if (const auto* x = container.get<Tensor>()) return index_array(builder, *x, index);
  if (const auto* at = container.get<IndexedArray>(); at != nullptr && !at->index) {
    bulk_around(std::array{container, index});
    return share(IndexedArray{at->array, index});
  }
  if (const Values* pairs = items_if(container, Sequence::Kind::Dict)) {
    builder.spend(std::ssize(*pairs) * bulk_of(index).size);
    return look_up(*pairs, index);
  }
  if (const auto* spec = container.get<Spec>(); spec != nullptr && spec->entries)
    return subscript(builder, *spec->entries, index);
  if (container.get<std::string>() != nullptr) {
    Value picked = subscript(builder, tuple_of(iterate(builder, container, "")), index);
    if (items_if(picked) == nullptr) return picked;
    std::string text;
    for (const Value& character : *items_if(picked)) text += *character.get<std::string>();
    return share(std::move(text));
  }
  const Values* items = items_if(container);
  if (items == nullptr) wrong_kind(container, "what is indexed", "an array, a tuple, a list or a dict");
  const std::int64_t size = std::ssize(*items);
  if (const Values* slice = items_if(index, Sequence::Kind::Slice)) {
    const Picks picks = picks_of(*slice, size);
    builder.spend(picks.count);
    Values picked;
    for (std::int64_t i = 0; i < picks.count; ++i) picked.push_back((*items)[picks.first + i * picks.step]);
    return make_sequence(container.get<Sequence>()->kind, std::move(picked));
  }
  const std::int64_t at = as_integer(index, "an index");
  if (at < -size || at >= size) {
    bad_input(fmt::format("index {} is out of range for {}", at, describe(container)),
              fmt::format("it has {}", counted(size, "item")));
  }
  return (*items)[at < 0 ? at + size : at];
}

Value attribute(Builder& builder, const Value& owner, std::string_view name) {
  if (const auto* module = owner.get<Marker>(); module != nullptr && *module >= Marker::Module)
    return module_member(builder, *module, name);
  if (const auto* closure = owner.get<Closure>(); closure != nullptr && closure->attribute)
    return closure->attribute(name);
  if (std::optional<Value> part = sharding_attribute(builder, owner, name)) return *part;
  if (owner.get<IndexedArray>() != nullptr) {
    bad_input(
        fmt::format("{} has no attribute '{}'", describe(owner), name),
        "x.at[index] has get(), set(), add(), subtract(), multiply(), divide(), power(), min() and max()");
  }
  if (const auto* mesh = owner.get<Mesh>()) return mesh_attribute(*mesh, name);
  if (const auto* x = owner.get<Tensor>()) {
    if (name == "at") return share(IndexedArray{*x, std::nullopt});
    if (name == "sharding") return sharding_query(builder, *x);
    if (name != "T" && name != "mT") return type_attribute(x->type(), name);
    Dims order = all_dims(x->rank());
    std::reverse(name == "T" ? order.begin() : order.begin() + as_dim(-2, x->type()), order.end());
    return builder.transpose(*x, std::move(order));
  }
  if (const auto* local = owner.get<PerProcess>();
      local != nullptr && !find_method(builder, local->stacked, name)) {
    return type_attribute({local->stacked.dtype(), drop_dims(local->stacked.shape(), Dims{0})}, name);
  }
  if (is_array(owner)) wrong_kind(owner, fmt::format("what '.{}' follows", name), "an array");
  if (const auto* dtype = owner.get<DType>(); dtype != nullptr && name == "itemsize")
    return byte_width(*dtype);
  if (const std::optional<Value> method = find_method(builder, owner, name)) {
    return make_closure(std::string(name), {owner}, [&builder, owner, method](Given given) {
      given.positional.insert(given.positional.begin(), owner);
      return builder.interpreter->call(*method, std::move(given));
    });
  }
  if (const Values* pairs = items_if(owner, Sequence::Kind::Dict)) {
    builder.spend(std::ssize(*pairs));
    return look_up(*pairs, text_value(name));
  }
  if (const auto* function = owner.get<const Builtin*>()) {
    if ((*function)->name == "P" && name == "UNCONSTRAINED") return Marker::Unconstrained;
    if ((*function)->name == "shard_map" && name == "shard_map") return owner;  // its module's name too
    if ((*function)->name == "random") {
      bad_input(
          fmt::format("the language has no random.{}", name),
          "random(seed, shape) is uniform in [-1, 1); for JAX's own numbers, " + std::string(kLowerWithJax));
    }
  }
  bad_input(fmt::format("{} has no attribute '{}'", describe(owner), name));
}

Values iterate(Builder& builder, const Value& iterable, std::string_view what) {
  const auto* x = iterable.get<Tensor>();
  Values items;
  if (x == nullptr) {
    items = as_items(iterable, what);
  } else if (x->rank() == 0) {
    bad_input(fmt::format("{} has no rows to go through", describe(iterable)));
  } else {
    for (std::int64_t row = 0; row < x->shape()[0]; ++row) items.emplace_back(index_array(builder, *x, row));
  }
  builder.spend(std::ssize(items));
  return items;
}

void visit_items(Builder& builder, const Value& iterable, const std::function<bool(const Value&)>& visit) {
  const Values at_first = iterate(builder, iterable, "what a loop goes through");
  const Values* list = items_if(iterable, Sequence::Kind::List);
  const Values* pairs = items_if(iterable, Sequence::Kind::Dict);
  const Values& items = list != nullptr ? *list : at_first;
  // NOLINTNEXTLINE(*-loop-convert): a turn may change the list
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (!visit(Value(items[i]))) return;
    if (pairs != nullptr && pairs->size() != items.size())
      bad_input("a dict changed its size while a loop went through it", "loop over list(the dict)");
  }
}

}  // namespace meshard::language
