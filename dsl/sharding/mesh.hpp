// Device meshes, and the axes and sub-axes that shardings are made of.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace meshard {

struct MeshAxis {
  std::string name;
  std::int64_t size = 1;

  bool operator==(const MeshAxis&) const = default;
};

// A position is a row-major index into the axes; a device is the id found at a position.
struct Mesh {
  std::string name;
  std::vector<MeshAxis> axes;  // major to minor
  std::vector<int> devices;    // by position; empty means 0, 1, 2, ...

  [[nodiscard]] int size() const;
  [[nodiscard]] bool has_axis(std::string_view axis) const;
  [[nodiscard]] int device_at(int position) const { return devices.empty() ? position : devices[position]; }
};
using MeshPtr = std::shared_ptr<const Mesh>;

// Checks the names, sizes and device ids.
MeshPtr make_mesh(Mesh mesh);

// Equal axes and devices, whatever the names of the meshes.
bool same_mesh(const Mesh& a, const Mesh& b);

// Indexed by device id: its position, or -1 for an id that the mesh lacks.
std::vector<int> positions_by_device(const Mesh& mesh);

// "x=4,y=2"
std::string mesh_text(const Mesh& mesh);
// "3,1,0,...": the first `most` of a mesh's listed devices.
std::string devices_text(const Mesh& mesh, int most);

// The middle piece of a mesh axis viewed as [pre, size, rest]: Shardy's "x":(pre)size.
struct Axis {
  int index = 0;
  int pre = 1;
  int size = 1;

  auto operator<=>(const Axis&) const = default;
};
using Axes = std::vector<Axis>;  // major to minor

Axis whole_axis(const Mesh& mesh, int index);
// Fails with a suggestion if there is none of that name.
Axis axis_named(const Mesh& mesh, std::string_view name);

// Whether one sharding cannot use both: they share a piece, or cut their axis in incompatible ways.
constexpr bool clash(const Axis& a, const Axis& b) {
  if (a.index != b.index) return false;
  return a == b || (b.pre % (a.pre * a.size) != 0 && a.pre % (b.pre * b.size) != 0);
}

bool clashes(std::span<const Axis> axes, const Axis& axis);  // with any of them

// How many positions apart the neighbours along `axis` are.
int stride_of(const Mesh& mesh, const Axis& axis);

// The product of the sizes.
std::int64_t tile_count(std::span<const Axis> axes);

// Appends `axis`, dropping it if its size is 1 and joining it to the last if they are adjacent pieces.
void append_merged(Axes& axes, const Axis& axis);

// The pieces of the mesh that `used` leaves, in mesh order.
Axes other_axes(const Mesh& mesh, Axes used);

// For every position, its mixed-radix coordinate along `axes`.
std::vector<int> coordinates(const Mesh& mesh, std::span<const Axis> axes);

std::string axis_text(const Mesh& mesh, const Axis& axis);            // "x", or "x:(2)2"
std::string axes_text(const Mesh& mesh, std::span<const Axis> axes);  // "x, y"

}  // namespace meshard
