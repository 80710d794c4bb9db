#include "dsl/sharding/notation/term.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "dsl/sharding/notation/paste.hpp"
#include "dsl/support/error.hpp"

namespace meshard {
namespace {

[[noreturn]] void given_twice(std::string_view key, const Term& first, const Term& second) {
  bad_input(
      fmt::format("{} is given twice, as {} and {}", key, excerpt(first.source), excerpt(second.source)),
      "give it once");
}

}  // namespace

std::string_view Term::name() const {
  if (kind != Kind::Word && kind != Kind::Call && kind != Kind::Subscript) return {};
  return text.ends_with('.') ? text : std::string_view(text).substr(text.rfind('.') + 1);
}

bool Term::is_named(std::initializer_list<std::string_view> names) const {
  return std::ranges::find(names, name()) != names.end();
}

bool Term::is_field() const {
  return kind == Kind::Chain && (text == "=" || text == ":") && items[0].is_text();
}

const Term* find_field(Terms terms, std::initializer_list<std::string_view> keys) {
  const Term* first = nullptr;
  for (const Term& term : terms) {
    if (!term.is_field() || std::ranges::find(keys, term.key()) == keys.end()) continue;
    if (first == nullptr) first = &term;
    if (term.key() == first->key() && term.value().source != first->value().source)
      given_twice(term.key(), first->value(), term.value());
  }
  return first == nullptr ? nullptr : &first->value();
}

const Term* argument(const Term& call, std::size_t position, std::initializer_list<std::string_view> keys) {
  const Term* field = find_field(call.items, keys);
  if (position >= call.items.size() || call.items[position].is_field()) return field;
  if (field != nullptr) given_twice(*keys.begin(), call.items[position], *field);
  return &call.items[position];
}

const Term& required(const Term& call, std::size_t position, std::initializer_list<std::string_view> keys) {
  const Term* found = argument(call, position, keys);
  if (found == nullptr)
    unexpected(call, fmt::format("an argument {}= in {}(...)", *keys.begin(), call.name()));
  return *found;
}

void expect_arguments(const Term& call, std::size_t most, std::initializer_list<std::string_view> keys) {
  for (std::size_t i = 0; i < call.items.size(); ++i) {
    const Term& item = call.items[i];
    if (i < most && (!item.is_field() || std::ranges::find(keys, item.key()) != keys.end())) continue;
    bad_input(fmt::format("{}(...) has the argument {}, which is not understood", call.name(),
                          excerpt(item.source)),
              "leave it out if it does not change which device holds what");
  }
}

std::optional<std::int64_t> integer_in(const Term& term) {
  if (term.kind == Term::Kind::Integer) return term.number;
  if (term.is_named({"int64", "int32", "int"}) && term.kind == Term::Kind::Call && term.items.size() == 1)
    return integer_in(term.items[0]);
  return std::nullopt;
}

std::int64_t expect_integer(const Term& term, std::string_view what) {
  const std::optional<std::int64_t> number = integer_in(term);
  if (!number) unexpected(term, fmt::format("a whole number for {}", what));
  return *number;
}

std::vector<std::int64_t> expect_integers(const Term& term, std::string_view what) {
  if (term.is_named({"Size"}) && term.items.size() == 1) return expect_integers(term.items[0], what);
  if (!term.is_sequence() && term.kind != Term::Kind::Braces) return {expect_integer(term, what)};
  std::vector<std::int64_t> numbers;
  numbers.reserve(term.items.size());
  for (const Term& item : term.items) numbers.push_back(expect_integer(item, what));
  return numbers;
}

std::int64_t expect_device(const Term& term) {
  if (const std::optional<std::int64_t> number = integer_in(term)) return *number;
  if (const Term* id = find_field(term.items, {"id", "index"})) return expect_integer(*id, "a device id");
  constexpr std::string_view kDigits = "0123456789";
  const std::size_t start = term.source.find_first_of(kDigits);
  if (start == std::string_view::npos || term.is_sequence() || term.is_named({"slice", "s_"}))
    unexpected(term, "a device id");
  return to_integer(term.source.substr(start, term.source.find_first_not_of(kDigits, start) - start));
}

void unexpected(const Term& term, std::string_view expected, const std::string& hint) {
  if (term.is_named({"..."})) {
    bad_input(fmt::format("the text is cut short: '...' stands where {} should", expected),
              "paste it in full; what was left out is never guessed");
  }
  bad_input(fmt::format("expected {}, but found {}", expected,
                        term.source.empty() ? "nothing" : excerpt(term.source)),
            hint.empty() ? "NOTATIONS in meshard(5) lists the forms that are understood" : hint);
}

}  // namespace meshard
