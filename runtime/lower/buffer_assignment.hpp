// Lists launches in order, gives their buffers places in the arenas, and works out what waits for what.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "dsl/support/id.hpp"
#include "runtime/launch.hpp"

namespace meshard {

using BufferId = Id<struct BufferTag>;

constexpr std::int64_t aligned_bytes(std::int64_t bytes) {
  return (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

struct Accesses {
  std::vector<BufferId> reads, writes;
};

// Bytes to put in an arena before anything runs.
struct Constant {
  int device = 0;
  std::int64_t offset = 0;
  std::vector<std::byte> bytes;
};

class BufferAssignment {
 public:
  explicit BufferAssignment(int devices) : arenas_(devices) {}

  // The buffer may take the place of released ones, and whatever writes it then waits for their users.
  BufferId allocate(int device, std::int64_t bytes, int mesh_device = 0);
  void release(BufferId buffer);
  [[nodiscard]] std::int64_t offset(BufferId buffer) const { return buffers_[buffer].offset; }

  // The offset of these bytes, in a place that no buffer ever has.
  std::int64_t constant(int device, std::span<const std::byte> bytes);

  // The launch that wrote the buffer, if no other has used it since; otherwise -1.
  [[nodiscard]] int sole_user(BufferId buffer) const {
    return buffers_[buffer].users.size() == 1 ? buffers_[buffer].writer : -1;
  }

  void add(Launch launch, const Accesses& accesses);
  // Later launches are numbered from 0, and assume that these have finished.
  std::vector<Launch> take_launches();
  std::vector<Constant> take_constants() { return std::move(constants_); }

  [[nodiscard]] std::int64_t arena_bytes(int device) const { return arenas_[device].size; }

 private:
  struct Buffer {
    int device = 0, mesh_device = 0;
    std::int64_t offset = 0, bytes = 0;
    int writer = -1;
    std::vector<int> users;  // the launches that a write must wait for
  };
  struct Vacated {
    std::int64_t end = 0;
    BufferId previous;
  };
  struct Arena {
    std::int64_t size = 0;
    std::map<std::int64_t, std::int64_t> gaps;                  // from start to end; none touch
    std::set<std::pair<std::int64_t, std::int64_t>> gap_sizes;  // (bytes, start)
    std::map<std::int64_t, Vacated> vacated;                    // by start: who last had each part of a gap
    int page = -1;                                              // in constants_, the one that small ones join
    std::int64_t page_bytes = 0;
    std::map<std::string, std::int64_t> constant_offsets;
  };

  static void add_gap(Arena& arena, std::int64_t start, std::int64_t end);
  static void remove_gap(Arena& arena, std::int64_t start);
  static std::int64_t find_place(Arena& arena, std::int64_t bytes);
  void inherit_users(Buffer& buffer);
  void open_page(int device, std::int64_t bytes);

  std::vector<Arena> arenas_;
  IdVector<BufferId, Buffer> buffers_;
  std::vector<Constant> constants_;
  std::vector<Launch> launches_;
};

}  // namespace meshard
