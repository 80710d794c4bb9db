// The methods of lists, tuples, dicts and strings.
#include <algorithm>
#include <array>
#include <cctype>

#include <fmt/core.h>

#include "dsl/frontend/shard/builtins/functions.hpp"
#include "dsl/frontend/shard/operators.hpp"
#include "dsl/frontend/shard/python/formatting.hpp"
#include "dsl/support/text.hpp"

namespace meshard::language {
namespace {

// For a method that goes through them all.
const Values& own_items(const Call& call) {
  call.builder.spend(bulk_of(call[0]).size);
  return call[0].get<Sequence>()->items;
}

Value slice_of(const Value& start, const Value& stop) {
  return make_sequence(Sequence::Kind::Slice, {start, stop, {}});
}

Value replace_range(const Call& call, const Value& start, const Value& stop, const Value& items) {
  change_item(call.builder, call[0], slice_of(start, stop), items);
  return {};
}

Value position_of(const Call& call) {
  const Values& items = own_items(call);
  const auto found = std::ranges::find_if(items, [&](const Value& item) { return equals(item, call[1]); });
  if (found == items.end()) bad_input(fmt::format("{} is not in {}", describe(call[1]), describe(call[0])));
  return std::int64_t{found - items.begin()};
}

Value count_of(const Call& call) {
  return std::int64_t{
      std::ranges::count_if(own_items(call), [&](const Value& item) { return equals(item, call[1]); })};
}

Value take_out(const Call& call, const Value& index) {
  Value item = subscript(call.builder, call[0], index);
  change_item(call.builder, call[0], index, std::nullopt);
  return item;
}

Value copy_of(const Call& call) { return make_sequence(call[0].get<Sequence>()->kind, own_items(call)); }

Value clear(const Call& call) {
  call.builder.changed_in_place = true;
  items_to_change(call[0], {}, own_items(call)).clear();
  return {};
}

Value sort_list(const Call& call) {
  return replace_range(call, {}, {}, call_named(call.builder, "sorted", call.arguments));
}

// Tuples have the first two.
constexpr auto kListMethods = std::to_array<Builtin>({
    {"index", "self, item", "", position_of},
    {"count", "self, item", "", count_of},
    {"append", "self, item", "",
     [](const Call& call) { return replace_range(call, INT64_MAX, {}, tuple_of(Values{call[1]})); }},
    {"extend", "self, items", "",
     [](const Call& call) { return replace_range(call, INT64_MAX, {}, call[1]); }},
    {"insert", "self, index, item", "",
     [](const Call& call) { return replace_range(call, call[1], call[1], tuple_of(Values{call[2]})); }},
    {"pop", "self, index=-1", "", [](const Call& call) { return take_out(call, call[1]); }},
    {"remove", "self, item", "",
     [](const Call& call) {
       take_out(call, position_of(call));
       return Value();
     }},
    {"reverse", "self", "",
     [](const Call& call) {
       return replace_range(call, {}, {}, call_named(call.builder, "reversed", {call[0]}));
     }},
    {"sort", "self, key=None, reverse=False", "", sort_list},
    {"copy", "self", "", copy_of},
    {"clear", "self", "", clear},
});

bool has_key(const Call& call) {
  const Values& pairs = call[0].get<Sequence>()->items;
  call.builder.spend(std::ssize(pairs));
  return key_position(pairs, call[1]) < pairs.size();
}

template <std::size_t Part>
Value column_of(const Call& call) {
  Values parts = own_items(call);
  for (Value& pair : parts) pair = Value((*items_if(pair))[Part]);
  return Part == 0 ? view_of(std::move(parts)) : list_of(std::move(parts));
}

Value update_dict(const Call& call) {
  const Value other = call_named(call.builder, "dict", {call[1]});
  for (const Value* dict : {&other, &call[2]}) {
    for (const Value& pair : dict->get<Sequence>()->items)
      change_item(call.builder, call[0], items_if(pair)->front(), items_if(pair)->back());
  }
  return {};
}

constexpr auto kDictMethods = std::to_array<Builtin>({
    {"keys", "self", "", column_of<0>},
    {"values", "self", "", column_of<1>},
    {"items", "self", "", [](const Call& call) { return view_of(own_items(call)); }},
    {"get", "self, key, default=None", "",
     [](const Call& call) { return has_key(call) ? subscript(call.builder, call[0], call[1]) : call[2]; }},
    {"pop", "self, key, default=Ellipsis", "",
     [](const Call& call) {
       return has_key(call) || call[2].is(Marker::Ellipsis) ? take_out(call, call[1]) : call[2];
     }},
    {"setdefault", "self, key, default=None", "",
     [](const Call& call) {
       if (!has_key(call)) change_item(call.builder, call[0], call[1], call[2]);
       return subscript(call.builder, call[0], call[1]);
     }},
    {"popitem", "self", "",
     [](const Call& call) {
       Value last = subscript(call.builder, list_of(own_items(call)), -1);
       take_out(call, items_if(last)->front());
       return last;
     }},
    {"update", "self, other=Ellipsis, **keywords", "", update_dict},
    {"copy", "self", "", copy_of},
    {"clear", "self", "", clear},
});

const std::string& own_text(const Call& call) {
  call.builder.spend(bulk_of(call[0]).size);
  return *call[0].get<std::string>();
}

Value join_strings(const Call& call) {
  std::string text;
  const Values parts = iterate(call.builder, call[1], "items");
  for (const Value& part : parts)
    text.append(&part == parts.data() ? "" : own_text(call)).append(as_string(part, "each item"));
  return share(std::move(text));
}

Value split_string(const Call& call) {
  const std::string_view text = own_text(call);
  const bool at_spaces = call[1].is_none();
  const std::string separator = at_spaces ? " " : as_string(call[1], "sep");
  if (separator.empty()) bad_input("the separator is empty");
  Values parts;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end =
        std::min(text.size(), at_spaces ? text.find_first_of(" \t\n", start) : text.find(separator, start));
    if (!at_spaces || end > start) parts.push_back(text_value(text.substr(start, end - start)));
    start = end + separator.size();
  }
  return list_of(std::move(parts));
}

template <bool AtStart>
Value has_affix(const Call& call) {
  return std::ranges::any_of(
      items_if(call[1]) != nullptr ? *items_if(call[1]) : Values{call[1]}, [&](const Value& affix) {
        const std::string& part = as_string(affix, "the argument");
        return AtStart ? own_text(call).starts_with(part) : own_text(call).ends_with(part);
      });
}

Value replace_in_string(const Call& call) {
  const std::string& old = as_string(call[1], "old");
  const std::string& fresh = as_string(call[2], "new");
  if (old.empty()) bad_input("the text to replace is empty");
  call.builder.spend(std::ssize(own_text(call)) / std::ssize(old) * std::ssize(fresh));
  return share(replaced(own_text(call), old, fresh));
}

template <bool ToUpper>
Value in_case(const Call& call) {
  std::string text = own_text(call);
  for (char& c : text) {
    const auto byte = static_cast<unsigned char>(c);
    c = static_cast<char>(ToUpper ? std::toupper(byte) : std::tolower(byte));
  }
  return share(std::move(text));
}

Value format_string(const Call& call) {
  std::int64_t next = 0;
  return share(with_fields(own_text(call), [&](std::string_view field) {
    const Field parts = read_field(field);
    const std::string_view name = parts.expression;
    const bool is_number = name.size() == 1 && name[0] >= '0' && name[0] <= '9';
    const Value value =
        name.empty() || is_number
            ? subscript(call.builder, call[1], is_number ? std::int64_t{name[0] - '0'} : next++)
            : subscript(call.builder, call[2], text_value(name));
    std::string text = formatted(converted(value, parts.conversion), parts.format);
    call.builder.spend(std::ssize(text));
    return text;
  }));
}

constexpr auto kStringMethods = std::to_array<Builtin>({
    {"join", "self, items", "", join_strings},
    {"split", "self, sep=None", "", split_string},
    {"startswith", "self, prefix", "", has_affix<true>},
    {"endswith", "self, suffix", "", has_affix<false>},
    {"replace", "self, old, new", "", replace_in_string},
    {"strip", "self", "", [](const Call& call) { return text_value(trimmed(own_text(call))); }},
    {"upper", "self", "", in_case<true>},
    {"lower", "self", "", in_case<false>},
    {"format", "self, *values, **keywords", "", format_string},
});

}  // namespace

std::span<const Builtin> methods_of(const Value& owner) {
  if (owner.get<std::string>() != nullptr) return kStringMethods;
  if (items_if(owner, Sequence::Kind::Dict) != nullptr) return kDictMethods;
  if (items_if(owner, Sequence::Kind::List) != nullptr) return kListMethods;
  return std::span(kListMethods).first(items_if(owner) != nullptr ? 2 : 0);
}

}  // namespace meshard::language
