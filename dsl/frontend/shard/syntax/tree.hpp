// The syntax tree. Runs of operators and of calls, subscripts and attributes are flat lists, so the depth of
// a tree follows the nesting of its text and not its length.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace meshard::syntax {

// From the loosest binding to the tightest.
enum class Operator : std::uint8_t {
  Or,
  And,
  Not,
  Equal,
  NotEqual,
  Less,
  LessEqual,
  Greater,
  GreaterEqual,
  In,
  NotIn,
  Is,
  IsNot,
  BitOr,
  BitXor,
  BitAnd,
  ShiftLeft,
  ShiftRight,
  Add,
  Subtract,
  Multiply,
  Divide,
  FloorDivide,
  Remainder,
  MatMul,
  Invert,
  Power,
  On,
};

constexpr bool is_comparison(Operator op) { return op >= Operator::Equal && op <= Operator::IsNot; }

// The comments list the children; one in brackets may be Absent.
enum class Kind : std::uint8_t {
  Absent,
  Name,
  Integer,
  Real,
  String,  // its text includes the quotes, and a prefix such as f
  Ellipsis,
  Operator,

  Group,          // expression
  Tuple,          // items
  List,           // items
  Braces,         // items: a set's, or a dict's pairs
  Pair,           // key, value
  Star,           // expression
  DoubleStar,     // expression
  Strings,        // Strings that stand side by side
  Lambda,         // an Absent name, parameters as a Def has them, expression
  Keyword,        // name, expression
  Slice,          // [start], [stop], [step]
  Comprehension,  // element, then a Clause for each `for` and an expression for each `if`
  Clause,         // target, iterable
  Chain,          // operand, operator, operand, ...: all of one precedence
  Unary,          // operator, operand
  Conditional,    // value, condition, alternative
  Postfix,        // operand, then Calls, Subscripts and Attributes
  Call,           // arguments
  Subscript,      // index
  Attribute,      // name

  Block,      // statements, of which an expression is one
  Const,      // name, value
  Mesh,       // name, Call, [devices]
  Spec,       // name, value
  Input,      // name, [count], [Type], [the Name "process"], [sharding], [source]
  Type,       // dtype, List
  Output,     // Tuple of names, [sharding], [value]
  Def,        // name, Call of parameters, Block. One is a Name, a Keyword, a Star of a [name] or a DoubleStar
  Decorated,  // expressions, Def
  If,         // a condition and a Block for `if` and each `elif`, then a Block if there is an `else`
  While,      // condition, Block
  With,       // expressions, Block
  Import,     // [module after `from`], then a Pair of a dotted Name and [its alias] for each import
  Delete,     // targets
  Global,     // names
  Nonlocal,   // names
  Raise,      // expression
  For,        // target, iterable, Block
  Return,     // [value]
  Show,       // expression
  Assert,     // condition, [message]
  Assign,     // targets, then the value; or target, Operator, value
};

struct Node {
  Kind kind = Kind::Absent;
  Operator op = Operator::Or;  // of Kind::Operator
  std::string_view text;       // a part of the text that was parsed
  std::vector<Node> children;

  [[nodiscard]] bool present() const { return kind != Kind::Absent; }
  const Node& operator[](std::size_t child) const { return children[child]; }
};

std::string_view operator_text(Operator op);

}  // namespace meshard::syntax
