#include "runtime/lower/strides.hpp"

#include <algorithm>

#include "runtime/io/runs.hpp"

namespace meshard {

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t d = shape.size(); d > 1; --d) strides[d - 2] = strides[d - 1] * shape[d - 1];
  return strides;
}

Strided in_bytes(Strided strided, int width) {
  for (std::int64_t& stride : strided.strides) stride *= width;
  return strided;
}

Strided locate(BoxView chunk, BoxView box, std::int64_t offset, int width) {
  Strides found = strides_in(chunk, box);
  return {offset + found.first * width, std::move(found.steps)};
}

bool is_contiguous(BoxView chunk, BoxView box) {
  const Shape strides = locate(chunk, box, 0, 1).strides;
  std::int64_t span = 1;
  for (std::size_t d = 0; d < box.size(); ++d) span += (box[d].size() - 1) * strides[d];
  return span == volume(box);
}

void merge_dims(Shape& shape, std::span<Shape* const> strides, std::size_t first) {
  std::size_t kept = 0;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    const std::int64_t extent = shape[d];
    if (extent == 1) continue;
    const bool continues = kept > 0 && std::ranges::all_of(strides, [&](const Shape* list) {
                             return (*list)[first + kept - 1] == (*list)[first + d] * extent;
                           });
    if (!continues) shape[kept++] = 1;
    shape[kept - 1] *= extent;
    for (Shape* const list : strides) (*list)[first + kept - 1] = (*list)[first + d];
  }
  for (Shape* const list : strides) {
    const auto start = list->begin() + static_cast<std::ptrdiff_t>(first);
    list->erase(start + static_cast<std::ptrdiff_t>(kept), start + std::ssize(shape));
  }
  shape.resize(kept);
}

BoxCopy merged(BoxCopy copy) {
  std::vector<Shape*> strides = {&copy.to.strides};
  for (Strided& source : copy.from) strides.push_back(&source.strides);
  merge_dims(copy.shape, strides);
  return copy;
}

}  // namespace meshard
