// Python's reprs, JSON and the like as trees, which the readers of types, meshes and layouts interpret.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace meshard {

struct Term {
  enum class Kind : std::uint8_t {
    Missing,  // beside a colon in a slice
    Word,
    Integer,
    String,
    Tuple,
    List,
    Braces,
    Angles,
    Call,       // text(items)
    Subscript,  // text[items]
    Chain,      // items joined by the characters of text: a=b, 'x': 4, 0:8:2, 8@x
  };

  Kind kind = Kind::Missing;
  std::string text;
  std::int64_t number = 0;
  std::vector<Term> items;     // commas between them may be left out
  std::vector<Term> receiver;  // of a Call or Subscript that follows another: at most one
  std::string_view source;     // within the parsed text, which must outlive the term

  [[nodiscard]] bool is_sequence() const { return kind == Kind::Tuple || kind == Kind::List; }
  // A shell may have eaten the quotes, so a Word can stand for a String.
  [[nodiscard]] bool is_text() const { return kind == Kind::Word || kind == Kind::String; }
  // Of a Word, Call or Subscript, without its module: "P" for jax.P(...). Otherwise empty.
  [[nodiscard]] std::string_view name() const;
  [[nodiscard]] bool is_named(std::initializer_list<std::string_view> names) const;
  [[nodiscard]] bool is_none() const { return kind == Kind::Missing || is_named({"None", "null"}); }

  // Whether it is key=value or key: value, the key being text.
  [[nodiscard]] bool is_field() const;
  [[nodiscard]] const std::string& key() const { return items.front().text; }
  [[nodiscard]] const Term& value() const { return items.back(); }
};
using Terms = std::span<const Term>;

// All of `text`; `what` names it in errors. Failing that, just the call that starts with one of `heads`,
// wherever that stands: behind a log's prefix, say.
std::vector<Term> parse_terms(std::string_view text, std::string_view what,
                              std::span<const std::string_view> heads = {});

// The term that `text` starts with, whatever follows it.
Term parse_first_term(std::string_view text, std::string_view what);

// The value of the first field with one of these keys, or null. Refuses a second value for its key.
const Term* find_field(Terms terms, std::initializer_list<std::string_view> keys);

// A call's argument with one of these keys, or else the one at `position`; null if there is neither.
const Term* argument(const Term& call, std::size_t position, std::initializer_list<std::string_view> keys);
const Term& required(const Term& call, std::size_t position, std::initializer_list<std::string_view> keys);

// Refuses more than `most` arguments, and keywords other than `keys`.
void expect_arguments(const Term& call, std::size_t most, std::initializer_list<std::string_view> keys);

// 4, or np.int64(4).
std::optional<std::int64_t> integer_in(const Term& term);
std::int64_t expect_integer(const Term& term, std::string_view what);
// Of a sequence, a set, torch.Size([...]), or one integer.
std::vector<std::int64_t> expect_integers(const Term& term, std::string_view what);

// 3, CpuDevice(id=3), {"id": 3}, TFRT_CPU_3, cuda:3 or rank:3/cuda:0.
std::int64_t expect_device(const Term& term);

[[noreturn]] void unexpected(const Term& term, std::string_view expected, const std::string& hint = {});

}  // namespace meshard
