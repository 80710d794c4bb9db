// Tensors that lie in files, whole or in pieces, and reading any box of one.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dsl/sharding/joined.hpp"
#include "runtime/io/file.hpp"
#include "runtime/io/loader.hpp"

namespace meshard {

struct StoredPiece {
  JoinedPtr holds;
  std::shared_ptr<const FileVersion> file;
  std::int64_t offset = 0;
  bool column_major = false;
  bool big_endian = false;
  std::optional<std::uint64_t> checksum;
};

// Elements of less than a byte, which a tensor's type counts in bytes along its last dimension.
struct Packing {
  std::string dtype;  // "F4" and the like; empty for any other tensor
  Shape shape;        // in elements, only where rows end within a byte; the type is then one row of all bytes

  bool operator==(const Packing&) const = default;
};

struct StoredTensor {
  std::string name;
  Type type;
  Packing packed;
  std::vector<StoredPiece> pieces;  // which cover it
  std::optional<Layout> layout;
  std::vector<Shape> padded;  // with `layout`, as in RuleLayout
};

// check_type, with `what` before the cause.
void check_stored_type(const Type& type, const std::string& what);

// Reads only the bytes that are asked for, and the small gaps between them. The exception is a piece with a
// checksum: if any of it is read, all of it is, and finish() refuses a mismatch.
ArraySource tensor_source(std::shared_ptr<const StoredTensor> tensor);

}  // namespace meshard
