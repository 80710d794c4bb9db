// Runs a syntax tree as Python would run it under jax.jit: numbers, lists, calls and loops are worked out
// now, and what is done to arrays goes into the module.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "dsl/frontend/shard/builtins/functions.hpp"
#include "dsl/frontend/shard/syntax/tree.hpp"

namespace meshard::language {

// The names of the top level, of one call, or of one comprehension.
struct Scope {
  struct Entry {
    std::string_view name;
    Value value;
    bool is_const = false;
    bool is_parameter = false;
  };

  Scope* enclosing = nullptr;
  std::string path;  // "layer[3]."
  std::vector<Entry> entries;
  std::unordered_map<std::string_view, std::size_t> positions;
  bool captured = false;                                        // a def within it may outlive the call
  bool is_library = false;                                      // its names stay out of reports
  std::unordered_map<std::string_view, Scope*> declared_outer;  // by `global` and `nonlocal`

  Entry& entry(std::string_view name);  // made if there is none
};

class Interpreter final : private Caller {
 public:
  Interpreter(std::string_view text, const ProgramOptions& options);

  Program run();

 private:
  using Syntax = syntax::Node;

  // How a statement ends.
  enum class Flow : std::uint8_t { Next, Break, Continue, Return };

  // A call or a turn of a loop that is under way. An error leaves them standing, to be reported.
  struct Frame {
    std::string_view function;  // or the loop's target
    int line = 0;
    std::optional<Value> item;  // of a loop
  };
  // An operand of a comparison in an assertion.
  struct Comparand {
    std::string_view text;
    Value value;
  };
  struct Define {
    std::string text;
    bool used = false;
  };

  // interpreter.cpp
  void focus(const Syntax& node) { focus(node.text); }
  void focus(std::string_view part);
  [[nodiscard]] int line_of(const Syntax& node) const;
  [[noreturn]] void rethrow_traced(const Error& error) const;
  void execute_top_level(Syntax statement);
  void bind(std::string_view name, const Value& value);
  void assign(const Syntax& target, const Value& value);
  void unpack(const Syntax& target, const Value& value);
  void record_bindings(const Scope& scope);
  void name_region_arguments(const Scope& scope);
  void note_returned(const Scope& scope, const Value& result);
  [[nodiscard]] bool is_in_text(std::string_view part) const;
  [[nodiscard]] const Value* find_variable(std::string_view name) const;
  void finish();

  // statements.cpp
  Flow execute_block(const Syntax& block);
  Flow execute(const Syntax& statement);
  Flow execute_expression(const Syntax& statement);
  void execute_assignment(const Syntax& statement);
  void execute_augmented_assignment(const Syntax& statement);
  Flow execute_if(const Syntax& statement);
  Flow execute_turn(const Syntax& block, Frame frame);
  Flow execute_loop(const Syntax& loop);
  Flow execute_while(const Syntax& loop);
  Flow execute_with(const Syntax& statement);
  void execute_import(const Syntax& statement);
  Value imported(std::string_view path);
  void declare_outer(const Syntax& statement);
  void change(const Syntax& target, const std::optional<Value>& item);
  [[noreturn]] void raise(const Syntax& statement);

  // calls.cpp
  Value make_function(const Syntax& definition, std::string_view name);
  void define_function(const Syntax& statement);
  void leave(std::unique_ptr<Scope> scope);
  Value call_function(const Function& function, Given given);
  void evaluate_arguments(const Syntax& call, Given& given);
  Value call(const Value& callee, Given given) override;
  std::optional<Value> library_function(std::string_view name) override;

  // strings.cpp
  Value evaluate_string(const Syntax& literal);
  std::string evaluate_field(std::string_view field);

  // expressions.cpp
  Value evaluate(const Syntax& expression);
  Value evaluate_kind(const Syntax& expression);
  Value look_up(std::string_view name);

  void collect(const Syntax& item, Values& items);
  void comprehend(const Syntax& comprehension, std::size_t clause, Values& items);
  Value evaluate_sequence(const Syntax& sequence);
  Value evaluate_chain(const Syntax& chain);
  Value evaluate_comparisons(const Syntax& chain);
  Value evaluate_postfix(const Syntax& postfix, std::size_t parts);

  // declarations.cpp
  void read_defines();
  void check_defines_used();
  Value defined_value(std::string_view name, const Define& define, const Syntax& written);
  void declare(const Syntax& statement);
  void declare_const(const Syntax& statement);
  void declare_mesh(const Syntax& statement);
  void declare_input(const Syntax& statement);
  Value declare_tree(const std::string& name, const Value& sources, const Syntax& written,
                     const std::optional<Value>& sharding);
  Value declare_member(const Syntax& statement, const std::string& name, std::optional<std::int64_t> member);
  std::optional<Type> declared_type(const Syntax& written);
  void declare_output(const Syntax& statement);
  void add_output(const std::string& name, const Value& value, const Syntax& written,
                  const std::optional<Value>& sharding);

  // reports.cpp
  void show(const Syntax& expression, bool is_explicit);
  void show_value(const Syntax& expression, Show::Kind kind, const Value& value);
  void add_assertion(const Syntax& statement);
  void print(const Values& values, const std::string& separator) override;
  std::function<void()> savepoint() override;

  std::string_view text_;
  std::vector<std::size_t> line_starts_;
  Builder builder_;
  Program program_;

  Scope globals_;
  Scope* scope_ = &globals_;
  Scope library_{.is_library = true};  // the functions of it that have been read
  std::vector<std::unique_ptr<Scope>> captured_scopes_;
  std::deque<Syntax> blocks_;       // the statements that functions may point into
  std::deque<std::string> fields_;  // of f-strings, where those statements point into them
  std::unordered_map<ir::ValueId, std::string> returned_by_;  // the path of the last call to return it
  std::vector<Frame> frames_;
  // For each of the program's shows; empty without an array.
  std::vector<std::function<ir::ValueId()>> shown_;
  std::unordered_map<std::string, int> calls_made_;  // by the path of the function
  int call_depth_ = 0;
  int loop_depth_ = 0;  // within the innermost call
  int depth_ = 0;       // of expressions, comprehensions and blocks together, which bounds the stack
  std::int64_t statements_ = 0;
  Value returned_;

  std::map<std::string, Define, std::less<>> defines_;
  std::unordered_set<std::string> input_names_, output_names_;
  bool reports_ = true;
  std::vector<Comparand>* comparands_ = nullptr;  // set while an assertion's own comparisons are evaluated
};

// Counts one level of the interpreter's recursion while it lives.
class Descent {
 public:
  explicit Descent(int& depth);
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent() { --depth_; }

 private:
  int& depth_;
};

}  // namespace meshard::language
