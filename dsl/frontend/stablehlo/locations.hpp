// From MLIR's locations to lines of the module and of the user's Python.
#pragma once

#include <cstddef>
#include <memory_resource>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "dsl/frontend/stablehlo/syntax.hpp"
#include "dsl/ir/module.hpp"

namespace meshard::stablehlo {

// Whether the file is JAX's, an installed package's or Python's own.
bool is_library_file(std::string_view path);

// A `location` is the text within loc(...), or empty.
class Locations {
 public:
  Locations(std::string_view document, std::span<const LocationAlias> aliases, ir::Context& context);

  [[nodiscard]] std::size_t line_count() const { return line_starts_.size(); }
  // Of a part of the document, without a source.
  ir::Location place(std::string_view part);
  ir::SourceId source(std::string_view location);
  // What JAX calls an argument: loc("params['w']"). Empty for any other location.
  std::string argument_name(std::string_view location);

 private:
  // Names and paths are string literals here, with their quotes.
  struct Frame {
    std::string_view file;
    int line = 0;
  };
  struct Summary {
    Frame innermost, innermost_of_user;
    std::string_view name;
    bool is_frame = false;  // a file and a line, and nothing around them
  };
  struct Entry {
    std::string_view location;
    std::optional<Summary> summary;
    std::optional<ir::SourceId> source;
  };

  Entry& entry_of(std::string_view location);
  const Summary& summary_of(Entry& entry, int depth);

  std::string_view document_;
  ir::Context& context_;
  std::vector<std::size_t> line_starts_;
  std::size_t line_ = 1;  // of the latest place
  std::pmr::monotonic_buffer_resource memory_;
  // By an alias's name, or by a location's own text.
  std::pmr::unordered_map<std::string_view, Entry, NameHash> entries_{&memory_};
};

}  // namespace meshard::stablehlo
