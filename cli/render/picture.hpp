// What a picture of a layout shows, whatever it is drawn with: grids of cells, and who holds each.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "dsl/sharding/layout.hpp"

namespace meshard {

// A run of indices of one dimension with no chunk's edge inside it; or a gap, where bands are left out.
struct Band {
  std::int64_t start = 0;
  std::int64_t stop = 0;
  bool gap = false;

  [[nodiscard]] std::int64_t size() const { return stop - start; }
  [[nodiscard]] std::string label() const;  // "0:4", or "3" for one index
};

struct Cell {
  std::string label;  // "0,4", "0-7", "0+1"; empty in a gap
  int device = -1;    // the lowest of its holders, which gives the cell its colour
};

// The grid for one band of every further dimension that is cut.
struct Page {
  std::string title;        // "[0:4, :, :]"; empty if it is the only page
  std::vector<Cell> cells;  // row by row
};

struct Picture {
  std::string caption;  // what the rows and columns are
  bool labels_rows = false;
  bool labels_columns = false;
  std::vector<Band> rows;
  std::vector<Band> columns;
  std::vector<Page> pages;  // none if the array has no elements
  std::vector<std::string> footnotes;
};

// The most that a picture shows; it leaves out the middle of anything longer. All text is ASCII but for the
// names of axes.
struct PictureLimits {
  int rows = 8;
  int columns = 16;
  int pages = 4;
};

// `map` has the layout's chunks.
Picture make_picture(const Layout& layout, const IndexMap& map, const Shape& shape,
                     const PictureLimits& limits);

// Colours that black text can be read on, as 0xRRGGBB from the 256-colour terminal's cube.
std::uint32_t device_colour(int device);

}  // namespace meshard
