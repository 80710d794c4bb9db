#include "dsl/frontend/shard/value.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include <fmt/core.h>

#include "dsl/frontend/shard/builtins/functions.hpp"
#include "dsl/support/decode.hpp"
#include "dsl/support/limits.hpp"
#include "dsl/support/text.hpp"
#include "dsl/support/wording.hpp"

namespace meshard::language {
namespace {

constexpr std::int64_t kItems = std::int64_t{1} << 22;

std::string real_text(double number) {
  std::string text = fmt::format("{}", number);
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

std::string plain_text(const Value& value) {
  constexpr std::array kMarkers = {"None", "...", "UNCONSTRAINED", "s_", "<context>", "<type>"};
  if (const auto* marker = value.get<Marker>()) {
    if (*marker < Marker::Module) return kMarkers[static_cast<std::size_t>(*marker)];
    return *marker == Marker::Lax ? "<module lax>" : "<module>";
  }
  if (const auto* closure = value.get<Closure>()) return closure->name;
  if (const auto* truth = value.get<bool>()) return *truth ? "True" : "False";
  if (const auto* integer = value.get<std::int64_t>()) return std::to_string(*integer);
  if (const auto* real = value.get<double>()) return real_text(*real);
  if (const auto* dtype = value.get<DType>()) return std::string(dtype_name(*dtype));
  if (const auto* mode = value.get<Mode>()) return std::string(mode_name(*mode));
  if (const auto* text = value.get<std::string>()) return "'" + *text + "'";
  if (const auto* tensor = value.get<Tensor>()) return type_text(tensor->type());
  if (const auto* local = value.get<PerProcess>()) {
    return type_text({local->stacked.dtype(), drop_dims(local->stacked.shape(), Dims{0})}) + " per process";
  }
  if (const auto* at = value.get<IndexedArray>())
    return type_text(at->array.type()) + (at->index ? ".at[...]" : ".at");
  if (const auto* builtin = value.get<const Builtin*>()) {
    return fmt::format("{}({})", (*builtin)->name, (*builtin)->parameters);
  }
  if (const auto* function = value.get<Function>()) return "def " + function->signature;
  if (const auto* mesh = value.get<Mesh>()) return "mesh " + mesh_text(*mesh);
  if (const auto* spec = value.get<Spec>()) return spec->text;
  return value.get<Initializer>() != nullptr ? "a source without a shape" : "a fact about the plan";
}

void append_text(std::string& text, const Value& value, std::size_t most) {
  const auto* sequence = value.get<Sequence>();
  if (sequence == nullptr) {
    text += plain_text(value);
    return;
  }
  constexpr std::array kOpen = {"(", "[", "{", "{", "slice("};
  constexpr std::string_view kClose = ")]}})";
  const auto kind = static_cast<std::size_t>(sequence->kind);
  text += kOpen[kind];
  for (const Value& item : sequence->items) {
    if (&item != sequence->items.data()) text += ", ";
    if (text.size() > most) {
      text += "...";
      break;
    }
    if (sequence->kind == Sequence::Kind::Dict) {
      append_text(text, items_if(item)->front(), most);
      text += ": ";
    }
    append_text(text, sequence->kind == Sequence::Kind::Dict ? items_if(item)->back() : item, most);
  }
  if (sequence->kind == Sequence::Kind::Tuple && sequence->items.size() == 1) text += ',';
  text += kClose[kind];
}

std::string_view kind_text(const Value& value) {
  constexpr std::array kSequences = {"the tuple ", "the list ", "the set ", "the dict ", ""};
  if (const auto* sequence = value.get<Sequence>())
    return kSequences[static_cast<std::size_t>(sequence->kind)];
  if (value.get<std::int64_t>() != nullptr) return "the integer ";
  if (value.get<double>() != nullptr) return "the number ";
  if (value.get<std::string>() != nullptr) return "the string ";
  if (value.get<DType>() != nullptr) return "the dtype ";
  if (value.get<Spec>() != nullptr) return "the sharding ";
  if (value.get<const Builtin*>() != nullptr || value.get<Closure>() != nullptr) return "the function ";
  return value.get<Tensor>() != nullptr || value.get<PerProcess>() != nullptr ? "an array " : "";
}

void check_bulk(const Bulk& bulk) {
  if (bulk.depth > limits::kNesting) {
    bad_input(fmt::format("a value nests deeper than the limit of {} levels", limits::kNesting),
              "flatten it");
  }
  if (bulk.size > kItems) {
    bad_input(fmt::format("a value exceeds the limit of {}", counted(kItems, "item")),
              "keep large data in a file, and load() it");
  }
}

// Null for any other value. No sequence is made const; it is only shared so.
std::shared_ptr<Sequence> writable(const Value& value) {
  const auto* shared = std::get_if<Value::Shared<Sequence>>(&value.data());
  return shared != nullptr ? std::const_pointer_cast<Sequence>(*shared) : nullptr;
}

void note_holder(const std::shared_ptr<Sequence>& holder, std::span<const Value> items) {
  for (const Value& item : items) {
    if (item.get<Sequence>() == nullptr || !item.get<Sequence>()->bulk.can_change) continue;
    std::vector<std::weak_ptr<Sequence>>& holders = writable(item)->holders;
    if (holders.size() == holders.capacity())
      std::erase_if(holders, std::mem_fn(&std::weak_ptr<Sequence>::expired));
    holders.push_back(holder);
  }
}

void forget_holder(const std::shared_ptr<Sequence>& holder, std::span<const Value> items) {
  for (const Value& item : items) {
    if (item.get<Sequence>() == nullptr) continue;
    std::vector<std::weak_ptr<Sequence>>& holders = writable(item)->holders;
    const auto found = std::ranges::find(holders, holder, &std::weak_ptr<Sequence>::lock);
    if (found != holders.end()) holders.erase(found);
  }
}

Value share_sequence(Sequence sequence) {
  sequence.bulk.can_change |= sequence.kind == Sequence::Kind::List || sequence.kind == Sequence::Kind::Dict;
  Value shared = share(std::move(sequence));
  if (shared.get<Sequence>()->bulk.can_change) note_holder(writable(shared), shared.get<Sequence>()->items);
  return shared;
}

// Depths and flags only grow, so they stay upper bounds.
void grow(Sequence& sequence, Bulk change, std::span<const Value> added) {
  if (std::ranges::any_of(added, [&](const Value& item) { return item.get<Sequence>() == &sequence; }))
    bad_input("a list or a dict cannot hold itself", "put a copy in it");
  Bulk& bulk = sequence.bulk;
  bulk = {std::max(bulk.depth, change.depth), bulk.size + change.size, bulk.has_tensors || change.has_tensors,
          bulk.has_queries || change.has_queries, true};
  check_bulk(bulk);
  ++change.depth;
  std::erase_if(sequence.holders, std::mem_fn(&std::weak_ptr<Sequence>::expired));
  for (const std::weak_ptr<Sequence>& holder : sequence.holders) grow(*holder.lock(), change, added);
}

}  // namespace

Value::Value(const Value&) = default;
Value::Value(Value&&) noexcept = default;
Value& Value::operator=(const Value&) = default;
Value& Value::operator=(Value&&) noexcept = default;
Value::~Value() = default;

std::optional<DType> scalar_dtype(const Value& value) {
  if (const auto* real = value.get<Typed<double>>()) return real->dtype;
  if (const auto* integer = value.get<Typed<std::int64_t>>()) return integer->dtype;
  return std::nullopt;
}

Value typed(const Value& value, DType dtype) {
  if (const auto* real = value.get<double>())
    return Typed<double>{*real, is_float(dtype) ? dtype : DType::F64};
  if (const auto* integer = value.get<std::int64_t>()) return Typed<std::int64_t>{*integer, DType::S64};
  const auto* x = value.get<Tensor>();
  return x != nullptr ? Tensor{x->id, false, x->interned_type} : value;
}

Bulk bulk_of(const Value& value) {
  if (const auto* sequence = value.get<Sequence>()) return sequence->bulk;
  if (const auto* query = value.get<Query>()) return query->bulk;
  if (const auto* closure = value.get<Closure>()) return closure->bulk;
  if (const auto* text = value.get<std::string>()) return {.size = 1 + std::ssize(*text)};
  if (const auto* spec = value.get<Spec>()) return {.size = 1 + std::ssize(spec->text) / 16};
  if (const auto* function = value.get<Function>()) return bulk_around(function->defaults);
  if (const auto* at = value.get<IndexedArray>())
    return bulk_around(std::array<Value, 2>{at->array, at->index.value_or(Value())});
  return {.has_tensors = value.get<Tensor>() != nullptr || value.get<PerProcess>() != nullptr};
}

Bulk bulk_around(std::span<const Value> parts) {
  Bulk whole{.depth = 1};
  for (const Value& part : parts) {
    const Bulk bulk = bulk_of(part);
    whole = {std::max(whole.depth, bulk.depth + 1), whole.size + bulk.size,
             whole.has_tensors || bulk.has_tensors, whole.has_queries || bulk.has_queries,
             whole.can_change || (bulk.can_change && part.get<Sequence>() != nullptr)};
  }
  check_bulk(whole);
  return whole;
}

Value make_sequence(Sequence::Kind kind, Values items) {
  const Bulk bulk = bulk_around(items);
  return share_sequence({.kind = kind, .items = std::move(items), .bulk = bulk});
}

Values& items_to_change(const Value& container, std::span<const Value> added,
                        std::span<const Value> removed) {
  const std::shared_ptr<Sequence> sequence = writable(container);
  if (!sequence->bulk.can_change) bad_input(fmt::format("{} cannot be changed", describe(container)));
  Bulk change = bulk_around(added);
  change.size -= bulk_around(removed).size;
  grow(*sequence, change, added);
  forget_holder(sequence, removed);
  note_holder(sequence, added);
  return sequence->items;
}

Value list_of(Values items) { return make_sequence(Sequence::Kind::List, std::move(items)); }

Value view_of(Values items) {
  Value list = list_of(std::move(items));
  writable(list)->is_view = true;
  return list;
}

Value text_value(std::string_view text) { return share(std::string(text)); }

Value make_closure(std::string name, const Values& held, std::function<Value(Given)> run) {
  return share(Closure{std::move(name), std::move(run), {.depth = bulk_around(held).depth}});
}

bool is_callable(const Value& value) {
  return value.get<Function>() != nullptr || value.get<Closure>() != nullptr ||
         value.get<const Builtin*>() != nullptr || value.get<DType>() != nullptr;
}

std::string plain_string(const Value& value) {
  return value.get<std::string>() != nullptr ? *value.get<std::string>() : value_text(value);
}

std::string key_text(const Value& key) {
  if (key.is_integer()) return std::to_string(as_integer(key, ""));
  if (const auto* real = key.get<double>();
      real != nullptr && std::abs(*real) < 0x1p63 && std::trunc(*real) == *real)
    return std::to_string(static_cast<std::int64_t>(*real));
  if (const auto* text = key.get<std::string>()) return fmt::format("{}'{}", text->size(), *text);
  if (const auto* x = key.get<Tensor>()) return fmt::format("%{}", x->id.index());
  if (const auto* local = key.get<PerProcess>()) return key_text(local->stacked);
  if (const void* query = key.get<Query>()) return fmt::format("{}", query);
  if (const void* function = key.get<Function>()) return fmt::format("{}", function);
  if (const void* closure = key.get<Closure>()) return fmt::format("{}", closure);
  const auto* sequence = key.get<Sequence>();
  if (sequence == nullptr) return value_text(key);
  std::string text = fmt::format("({}:", static_cast<int>(sequence->kind));
  for (const Value& item : sequence->items) text.append(key_text(item)).push_back(',');
  return text + ")";
}

Value make_set(Values items) {
  std::unordered_set<std::string> seen;
  std::erase_if(items, [&](const Value& item) { return !seen.insert(key_text(item)).second; });
  return make_sequence(Sequence::Kind::Set, std::move(items));
}

Value make_dict(Values pairs) {
  Sequence dict{.kind = Sequence::Kind::Dict, .bulk = bulk_around(pairs)};
  std::unordered_map<std::string, std::size_t> positions;
  for (Value& pair : pairs) {
    const auto [position, is_new] =
        positions.try_emplace(key_text(items_if(pair)->front()), dict.items.size());
    if (is_new) {
      dict.items.push_back(std::move(pair));
      continue;
    }
    Value& kept = dict.items[position->second];
    dict.overridden.push_back(
        std::exchange(kept, tuple_of(Values{items_if(kept)->front(), items_if(pair)->back()})));
  }
  return share_sequence(std::move(dict));
}

Value tuple_of(Values items) { return make_sequence(Sequence::Kind::Tuple, std::move(items)); }

Value tuple_of(const Shape& numbers) { return tuple_of(Values(numbers.begin(), numbers.end())); }

const Values* items_if(const Value& value, Sequence::Kind kind) {
  const auto* sequence = value.get<Sequence>();
  return sequence != nullptr && sequence->kind == kind ? &sequence->items : nullptr;
}

const Values* items_if(const Value& value) {
  const auto* sequence = value.get<Sequence>();
  return sequence != nullptr && sequence->kind <= Sequence::Kind::List ? &sequence->items : nullptr;
}

bool is_pair(const Value& value) { return items_if(value) != nullptr && items_if(value)->size() == 2; }

Value answered(const Value& value, const Facts& facts) {
  if (const auto* query = value.get<Query>()) return query->answer(facts);
  const auto* sequence = value.get<Sequence>();
  if (sequence == nullptr || !sequence->bulk.has_queries) return value;
  Values items;
  for (const Value& item : sequence->items) items.push_back(answered(item, facts));
  return make_sequence(sequence->kind, std::move(items));
}

std::string value_text(const Value& value, std::size_t most) {
  std::string text;
  append_text(text, value, most);
  return text;
}

std::string describe(const Value& value) {
  constexpr std::size_t kLongest = 80;
  std::string text = value_text(value, kLongest);
  if (text.size() > 2 * kLongest) text = text.substr(0, kLongest) + "...";
  return std::string(kind_text(value)) + printable(text);
}

void wrong_kind(const Value& value, std::string_view what, std::string_view expected) {
  std::string hint;
  if (value.get<Tensor>() != nullptr) {
    hint = "an array's elements are not known until the program runs; its shape is";
  } else if (value.get<PerProcess>() != nullptr) {
    hint = "it differs from process to process: make one array of it with process_allgather()";
  } else if (value.get<IndexedArray>() != nullptr) {
    hint = "write x.at[index].get(), or x.at[index].set(values)";
  } else if (value.get<Query>() != nullptr) {
    hint = "it is known only once the program is planned, so only `assert` and `show` can use it";
  } else if (value.get<Initializer>() != nullptr) {
    hint =
        "only an input gives a source its shape; elsewhere write arange(12), zeros((4, 4)) or random(0, (4, "
        "4))";
  } else if (value.get<double>() != nullptr && expected.find("integer") != std::string_view::npos) {
    hint = "// divides integers";
  }
  bad_input(fmt::format("{} must be {}, not {}", what, expected, describe(value)), hint);
}

std::int64_t as_integer(const Value& value, std::string_view what) {
  if (const auto* integer = value.get<std::int64_t>()) return *integer;
  if (const auto* truth = value.get<bool>()) return *truth ? 1 : 0;
  wrong_kind(value, what, "an integer");
}

double as_real(const Value& value, std::string_view what) {
  if (const auto* real = value.get<double>()) return *real;
  if (!value.is_integer()) wrong_kind(value, what, "a number");
  return static_cast<double>(as_integer(value, what));
}

const std::string& as_string(const Value& value, std::string_view what) {
  if (const auto* text = value.get<std::string>()) return *text;
  wrong_kind(value, what, "a string");
}

DType as_dtype(const Value& value, std::string_view what) {
  if (const auto* dtype = value.get<DType>()) return *dtype;
  if (const auto* builtin = value.get<const Builtin*>()) {
    if ((*builtin)->name == "int") return DType::S32;
    if ((*builtin)->name == "float") return DType::F32;
  }
  const auto* name = value.get<std::string>();
  if (const auto dtype = name != nullptr ? dtype_named(*name) : std::nullopt) return *dtype;
  wrong_kind(value, what, "a dtype such as f32");
}

Mode as_mode(const Value& value, std::string_view what) {
  if (const auto* mode = value.get<Mode>()) return *mode;
  std::string name = value.get<std::string>() != nullptr ? *value.get<std::string>() : "";
  for (char& letter : name) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  if (const auto mode = mode_named(name)) return *mode;
  wrong_kind(value, what, "REPLICA, SUM, PROD, MIN or MAX");
}

Shape as_integers(const Value& value, std::string_view what) {
  if (value.is_integer()) return {as_integer(value, what)};
  const Values* items = items_if(value);
  if (items == nullptr) wrong_kind(value, what, "an integer or a tuple of integers");
  Shape numbers;
  numbers.reserve(items->size());
  for (const Value& item : *items) {
    if (!item.is_integer()) wrong_kind(item, fmt::format("each item of {}", what), "an integer");
    numbers.push_back(as_integer(item, what));
  }
  return numbers;
}

Values as_items(const Value& value, std::string_view what) {
  if (const auto* spec = value.get<Spec>(); spec != nullptr && spec->entries)
    return *items_if(*spec->entries);
  if (const auto* text = value.get<std::string>()) {
    Values characters;
    for (std::string_view rest = *text; !rest.empty(); rest.remove_prefix(first_character(rest).length))
      characters.push_back(text_value(rest.substr(0, first_character(rest).length)));
    return characters;
  }
  const auto* sequence = value.get<Sequence>();
  if (sequence == nullptr || sequence->kind == Sequence::Kind::Slice)
    wrong_kind(value, what, "a tuple or a list");
  if (sequence->kind != Sequence::Kind::Dict) return sequence->items;
  Values keys;
  for (const Value& pair : sequence->items) keys.push_back(items_if(pair)->front());
  return keys;
}

bool as_flag(const Value& value, std::string_view what) {
  if (value.is_none()) return false;
  if (!value.is_integer() || (as_integer(value, what) & ~1) != 0) wrong_kind(value, what, "True or False");
  return is_true(value);
}

bool is_true(const Value& value) {
  if (value.is_number()) return as_real(value, "") != 0;
  if (const auto* text = value.get<std::string>()) return !text->empty();
  if (const auto* sequence = value.get<Sequence>()) return !sequence->items.empty();
  if (value.get<Tensor>() != nullptr) {
    bad_input(
        fmt::format("a condition must be known before the program runs, but this is {}", describe(value)),
        "choose between elements with where(condition, a, b), and combine masks with &, | and ~");
  }
  const Bulk bulk = bulk_of(value);
  if (bulk.has_tensors || bulk.has_queries) wrong_kind(value, "a condition", "True or False");
  return !value.is_none();
}

}  // namespace meshard::language
