// The explicit form of a layout: strided boxes for each device.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "dsl/sharding/box.hpp"
#include "dsl/sharding/mesh.hpp"
#include "dsl/sharding/sharding.hpp"

namespace meshard {

// Chunks are numbered by device id, and within a device in their written order. They are stored flat, as
// there may be millions.
//
// Where chunks of one part overlap they hold equal copies. Different parts hold partial values that reduce
// by `mode`, in ascending order of part. So in REPLICA mode all chunks are part 0; in a map written with
// another mode each chunk is its own part; and in a sharding the part is the place along `unreduced`.
struct IndexMap {
  int rank = 0;
  Mode mode = Mode::Replica;
  std::vector<int> devices;
  std::vector<int> parts;
  std::vector<Range> ranges;

  [[nodiscard]] int size() const { return static_cast<int>(devices.size()); }
  [[nodiscard]] BoxView box(int chunk) const {
    return BoxView(ranges).subspan(static_cast<std::size_t>(chunk) * rank, rank);
  }
  // Devices must come in ascending order.
  void add(int device, BoxView box, int part = 0);
  bool operator==(const IndexMap&) const = default;
};

struct Chunk {
  int device = 0;
  Box box;
};

// Refuses more than an index map may have.
void check_chunk_count(std::int64_t chunks);

// From chunks in any order of devices.
IndexMap make_index_map(int rank, std::vector<Chunk> chunks, Mode mode = Mode::Replica);

// The numbers of a device's chunks: first up to last.
struct ChunkSpan {
  int first = 0;
  int last = 0;
};
ChunkSpan chunks_on(const IndexMap& map, int device);

// Its place among its own device's chunks, which is how users count them.
int number_on_device(const IndexMap& map, int chunk);
// "device 2, chunk 0"
std::string chunk_name(const IndexMap& map, int chunk);

// By device id, as far as the last that has a chunk: the elements of its chunks.
std::vector<std::int64_t> elements_by_device(const IndexMap& map);

// One chunk for each device of the mesh.
IndexMap expand(const Mesh& mesh, const Sharding& sharding, const Shape& shape);

// Refuses devices outside the mesh, chunks outside the shape, and elements held nowhere.
void check_index_map(const Mesh& mesh, const IndexMap& map, const Shape& shape);

}  // namespace meshard
