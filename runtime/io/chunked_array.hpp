// A distributed array as files and checks see it: chunks that can be copied out of wherever they live.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "dsl/ir/scalar.hpp"
#include "dsl/sharding/layout.hpp"

namespace meshard {

// Chunks are numbered as in index_map_of(layout, type.shape), and each is dense and row-major.
struct ChunkedArray {
  Type type;
  Layout layout;
  // Copies a local chunk's bytes, from `offset` on, to host memory. Called only on the caller's thread, and
  // never for no bytes.
  std::function<void(int chunk, std::int64_t offset, std::span<std::byte> out)> read;
  std::function<bool(int device)> is_local;  // unset where this process addresses every device
};

// The non-empty ones of `chunks`, grouped by equal elements and part, and so by equal contents. Groups come
// in the order of their first chunks' parts, and then numbers.
std::vector<std::vector<int>> replica_groups(const IndexMap& map, std::span<const int> chunks);
std::vector<std::vector<int>> replica_groups(const IndexMap& map);  // of all its chunks

// The first of each such group, among all the chunks.
std::vector<int> distinct_chunks(const IndexMap& map);

// The element that reduces with any other to give that one. For a sum of floats it is -0.0.
std::vector<std::byte> identity_element(Mode mode, DType dtype);

// The whole array, dense and row-major, with partial values reduced. Every device must be local.
std::vector<std::byte> whole_array(const ChunkedArray& array);

// Likewise a box of it, in a dtype that computes.
std::vector<Scalar> elements_of(const ChunkedArray& array, BoxView box);

// Hands the whole array's bytes to `take` in order, a block at a time.
void stream_whole_array(const ChunkedArray& array,
                        const std::function<void(std::span<const std::byte>)>& take);

}  // namespace meshard
