// What an expression stands for while a program is traced. Copies share, and only a list or a dict
// can change.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "dsl/frontend/shard/builder.hpp"

namespace meshard::syntax {
struct Node;
}

namespace meshard::language {

struct Builtin;
struct Closure;
struct Function;
struct IndexedArray;
struct Query;
struct Scope;
struct Sequence;
struct Spec;

// Indexer is NumPy's s_. Context is what `with` takes, and TypeHint what is imported from typing. From Module
// on they are prefixes: any such as jnp; np, whose results are never weak; lax, math and scipy.special, in
// which some names mean other functions; and from Tree on, those that have only their own names.
enum class Marker : std::uint8_t {
  None,
  Ellipsis,
  Unconstrained,
  Indexer,
  Context,
  TypeHint,
  Module,
  NumPy,
  Lax,
  Math,
  Special,
  Tree,
  Linalg,
  Policies,
  Functools
};

// A NumPy scalar. It serves wherever its number does, but brings its dtype to the arrays that it meets.
template <typename Number>
struct Typed {
  Number number{};
  DType dtype = DType::F64;
};

// An array that differs from process to process.
struct PerProcess {
  Tensor stacked;
};

class Value {
 public:
  template <typename T>
  using Shared = std::shared_ptr<const T>;
  // An Initializer is an input's source that still lacks its shape.
  using Data = std::variant<Marker, bool, std::int64_t, double, Typed<std::int64_t>, Typed<double>, DType,
                            Mode, Tensor, PerProcess, const Builtin*, Shared<std::string>, Shared<Sequence>,
                            Shared<Mesh>, Shared<Spec>, Shared<Initializer>, Shared<Function>,
                            Shared<Closure>, Shared<Query>, Shared<IndexedArray>>;

  Value() = default;
  template <typename T>
    requires(!std::is_same_v<T, Value> && std::is_constructible_v<Data, T>)
  Value(T content) : data_(std::move(content)) {}  // NOLINT(*-explicit-*): numbers and tensors are values
  // Out of line: inlined at every use, they would double the time to compile.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  // Null unless it holds a T.
  template <typename T>
  [[nodiscard]] const T* get() const {
    if constexpr (std::is_same_v<T, std::int64_t> || std::is_same_v<T, double>) {
      const auto* typed = std::get_if<Typed<T>>(&data_);
      return typed != nullptr ? &typed->number : std::get_if<T>(&data_);
    } else if constexpr (std::is_trivially_copyable_v<T>) {
      return std::get_if<T>(&data_);
    } else {
      const auto* shared = std::get_if<Shared<T>>(&data_);
      return shared != nullptr ? shared->get() : nullptr;
    }
  }
  [[nodiscard]] bool is(Marker marker) const { return get<Marker>() != nullptr && *get<Marker>() == marker; }
  [[nodiscard]] bool is_none() const { return is(Marker::None); }
  [[nodiscard]] bool is_integer() const { return get<std::int64_t>() != nullptr || get<bool>() != nullptr; }
  [[nodiscard]] bool is_number() const { return is_integer() || get<double>() != nullptr; }
  [[nodiscard]] const Data& data() const { return data_; }

 private:
  Data data_;
};
using Values = std::vector<Value>;

template <typename T>
Value share(T content) {
  return std::shared_ptr<const T>(std::make_shared<T>(std::move(content)));
}

// Of a NumPy scalar.
std::optional<DType> scalar_dtype(const Value& value);
// A number as a NumPy scalar, of 64 bits unless it is a float and so is `dtype`; an array as not weak.
Value typed(const Value& value, DType dtype = DType::F64);

// How much a value holds, so that no traversal of it can be too deep or too long.
struct Bulk {
  int depth = 0;
  std::int64_t size = 1;
  bool has_tensors = false;
  bool has_queries = false;
  bool can_change = false;  // it is a list or a dict, or holds one
};
Bulk bulk_of(const Value& value);
// Of something made of `parts`. Refuses what is beyond the limits.
Bulk bulk_around(std::span<const Value> parts);

struct Sequence {
  // A Dict's items are tuples of a key and a value; a Slice's are its start, stop and step.
  enum class Kind : std::uint8_t { Tuple, List, Set, Dict, Slice };

  Kind kind = Kind::Tuple;
  Values items;
  Bulk bulk;
  Values overridden;  // of a dict: the pairs that a later one of the same key has replaced
  // Those that hold it, if it can change: their bulk includes its own.
  std::vector<std::weak_ptr<Sequence>> holders;
  bool is_view = false;  // a list of a dict's keys or items, which compares as a set does
};
Value make_sequence(Sequence::Kind kind, Values items);
// The items of a list or a dict, for the caller to put `added` in and take `removed` out.
Values& items_to_change(const Value& container, std::span<const Value> added, std::span<const Value> removed);
Value list_of(Values items);
Value view_of(Values items);
Value text_value(std::string_view text);
// As in Python, of equal items or keys the first keeps its place, and a key gets the last value.
Value make_set(Values items);
Value make_dict(Values pairs);
// The same text for equal keys, such as 1, 1.0 and True.
std::string key_text(const Value& key);
Value tuple_of(Values items);
Value tuple_of(const Shape& numbers);
// Null unless the value is a sequence of that kind, or a tuple or a list.
const Values* items_if(const Value& value, Sequence::Kind kind);
const Values* items_if(const Value& value);
// A tuple or a list of two items.
bool is_pair(const Value& value);

// A sharding in any notation, not yet tied to a shape.
struct Spec {
  std::string text;
  MeshPtr mesh;  // the latest when it was written, unless `on` names another
  std::function<Annotation(const MeshPtr&, const Shape&)> resolve;
  std::optional<Shape> shape;    // where it is the sharding of some array
  std::optional<Value> entries;  // of P(), as a tuple
};

// x.at, and then x.at[index].
struct IndexedArray {
  Tensor array;
  std::optional<Value> index;
};

struct Function {
  std::string signature;
  const syntax::Node* definition = nullptr;
  Scope* enclosing = nullptr;
  Values defaults;  // of the parameters that have one, in order
};

// The arguments of a call.
struct Given {
  Values positional;
  std::vector<std::pair<std::string, Value>> keywords;
  std::string_view first_text;
};

// A function that a built-in one has made, such as grad(f).
struct Closure {
  std::string name;
  std::function<Value(Given)> run;
  Bulk bulk;
  std::function<Value(std::string_view)> attribute;  // may be empty
};
// `held` is what `run` keeps alive.
Value make_closure(std::string name, const Values& held, std::function<Value(Given)> run);
bool is_callable(const Value& value);

// What built-in functions need of the interpreter.
class Caller {
 public:
  Caller() = default;
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;
  virtual ~Caller() = default;

  virtual Value call(const Value& callee, Given given) = 0;
  // Of the functions that are written in the language; nothing if there is none such.
  virtual std::optional<Value> library_function(std::string_view name) = 0;
  virtual void print(const Values& values, const std::string& separator) = 0;
  // The result takes back all that is shown and asserted from now on, for a function that is traced again.
  virtual std::function<void()> savepoint() = 0;
};

// A value that is known only once the program is planned, or has run. It holds no tensor.
struct Query {
  std::function<Value(const Facts&)> answer;
  Bulk bulk{.has_queries = true};
  std::function<std::string(const Facts&)> why_false;
  std::optional<Tensor> sharding_of;  // where it is x.sharding, which can also lay out other arrays
};
// What answering throws if it takes elements, and there are none.
struct NeedsRun : std::exception {};

// With every query in it answered.
Value answered(const Value& value, const Facts& facts);

// As Python prints it, but cut off after about `most` bytes.
std::string value_text(const Value& value, std::size_t most = std::string::npos);
// As str() gives it: a string has no quotes.
std::string plain_string(const Value& value);
// For messages: "the integer 3", "an array f32[8,4]".
std::string describe(const Value& value);

// These refuse any other kind of value, in a message that calls it `what`.
[[noreturn]] void wrong_kind(const Value& value, std::string_view what, std::string_view expected);
std::int64_t as_integer(const Value& value, std::string_view what);
double as_real(const Value& value, std::string_view what);
const std::string& as_string(const Value& value, std::string_view what);
DType as_dtype(const Value& value, std::string_view what);
Mode as_mode(const Value& value, std::string_view what);
// An integer stands for a tuple of one.
Shape as_integers(const Value& value, std::string_view what);
// What a loop over it visits, if it is no array.
Values as_items(const Value& value, std::string_view what);
// Takes True, False, 0, 1 and None only, so that an argument meant for another parameter is not read as a
// flag.
bool as_flag(const Value& value, std::string_view what);
bool is_true(const Value& value);

}  // namespace meshard::language
