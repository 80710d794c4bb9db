// A REPL's state: the statements so far. Each entry is planned together with all before it, in a process of
// its own, so that neither an error nor Ctrl-C can harm them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "dsl/frontend/shard/program.hpp"
#include "runtime/io/file.hpp"

namespace meshard {

// What the statements have defined.
struct Scope {
  struct Name {
    std::string name;
    std::string description;
    std::string sharding;  // empty unless it is an array
    std::string identity;  // tells an array from a later one of the same name
    bool loose = false;    // computed, but neither an output nor used
  };

  std::vector<Name> names;
  std::vector<std::string> axes;
  bool was_changed = false;  // by the last entry, in a way that its statements need not show
};

class Session {
 public:
  enum class Origin : std::uint8_t { Typed, File };

  explicit Session(ProgramOptions options);

  // Prints what `text` shows, or its error. Keeps it if it succeeds and does more than show. As for :plan, a
  // loose value counts as an output, except in a file, which must mean what it means to `meshard plan`.
  Status enter(const std::string& text, Origin origin = Origin::Typed);
  // Puts off an entry that shows nothing, so that a long paste is planned once and not once for each line.
  // Returns whether it did. Nothing but `defer` may be called until `flush` has been.
  bool defer(const std::string& text);
  // Enters what was put off, and reports its errors. Returns the worst status.
  Status flush();
  // Prints what `statement` shows of the finished program.
  [[nodiscard]] Status show(const std::string& statement) const;
  // Takes back the last entry that was kept, and returns it.
  std::string undo();
  void reset();

  // Notes that the user knows what this file holds now, and so may replace it. Returns whether they did
  // before.
  bool acknowledge(const std::string& path);

  [[nodiscard]] const std::string& program() const { return program_; }
  // With its loose values as outputs, since a plan leaves out whatever no output needs.
  [[nodiscard]] std::string finished_program() const;
  [[nodiscard]] const Scope& scope() const;

 private:
  struct Entry {
    std::string text;
    Origin origin = Origin::Typed;
    std::optional<std::string> replaced;  // the program before it, where a redeclaration rewrote that
    std::optional<Scope> scope;           // after it; the last entry always has one
  };

  // Leaves the scope after `text` in `after`, if it succeeds.
  Status attempt(const std::string& before, const std::string& text, Origin origin, Scope& after) const;
  // The scope after `text`, unless that fails or has something to show or check. Prints nothing.
  [[nodiscard]] std::optional<Scope> attempt_quietly(const std::string& text) const;
  Status enter_together(std::span<const std::string> texts);

  ProgramOptions options_;
  std::string program_;
  std::vector<Entry> entries_;
  std::vector<std::string> deferred_;
  std::map<std::string, FileVersion> acknowledged_;  // by resolved path
};

}  // namespace meshard
