// Reading text from a file, or from standard input for the path "-".
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "dsl/support/descriptor.hpp"

namespace meshard {

// From start to end, undecoded.
class TextFile {
 public:
  explicit TextFile(const std::string& path);

  [[nodiscard]] const std::string& name() const { return name_; }  // for messages
  // When it was opened; 0 unless it is a regular file.
  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] bool is_terminal() const;

  // Valid until the next call, and empty at the end. A file that has shrunk meanwhile is a run-time failure.
  std::string_view next_block();

 private:
  std::string name_;
  Descriptor descriptor_;
  std::int64_t size_ = 0;
  std::string block_;
};

// For text that is still being read, of which the last `fresh` bytes are new: refuses binary data early, and
// text past the limit.
void check_text_so_far(std::string_view bytes, std::size_t fresh, std::string_view name);

// All of it, decoded.
std::string read_text(const std::string& path);

}  // namespace meshard
