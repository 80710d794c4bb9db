// Boxes of dense buffers as offsets and strides, in the fewest dimensions.
#pragma once

#include <cstdint>
#include <span>

#include "runtime/launch.hpp"

namespace meshard {

// Row-major, in elements.
Shape dense_strides(const Shape& shape);

// With the strides of elements of this width in bytes.
Strided in_bytes(Strided strided, int width);

// `box` within the dense buffer of `chunk`, which starts at byte `offset`.
Strided locate(BoxView chunk, BoxView box, std::int64_t offset, int width);

// Whether the elements of `box` lie one after another in the buffer of `chunk`.
bool is_contiguous(BoxView chunk, BoxView box);

// Drops the dimensions of size 1, and merges neighbours wherever all the lists of strides allow. In each
// list, the stride of shape[0] stands at index `first`.
void merge_dims(Shape& shape, std::span<Shape* const> strides, std::size_t first = 0);

BoxCopy merged(BoxCopy copy);

}  // namespace meshard
