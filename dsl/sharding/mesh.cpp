#include "dsl/sharding/mesh.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "dsl/support/error.hpp"
#include "dsl/support/limits.hpp"
#include "dsl/support/wording.hpp"

namespace meshard {
namespace {

void check_axes(const Mesh& mesh) {
  if (std::ssize(mesh.axes) > limits::kMeshAxes) {
    bad_input(fmt::format("a mesh of {} axes exceeds the limit of {}", mesh.axes.size(), limits::kMeshAxes),
              "leave out the axes of size 1");
  }
  std::int64_t devices = 1;
  for (const MeshAxis& axis : mesh.axes) {
    if (axis.size < 1) {
      bad_input(fmt::format("mesh axis '{}' has size {}", axis.name, axis.size), "sizes are 1 or more");
    }
    if (std::ranges::count(mesh.axes, axis.name, &MeshAxis::name) > 1) {
      bad_input(fmt::format("the mesh names axis '{}' twice", axis.name), "give each axis its own name");
    }
    if (axis.size > limits::kDevices / devices) {
      bad_input(fmt::format("mesh {} exceeds the limit of {}", mesh_text(mesh),
                            counted(limits::kDevices, "device")),
                "use smaller axes");
    }
    devices *= axis.size;
  }
}

void check_devices(const Mesh& mesh) {
  if (std::ssize(mesh.devices) != mesh.size()) {
    bad_input(fmt::format("mesh {} has {}, but the device list has {}", mesh_text(mesh),
                          counted(mesh.size(), "position"), mesh.devices.size()),
              "list one device id for each position");
  }
  std::vector<int> sorted = mesh.devices;
  std::ranges::sort(sorted);
  if (sorted.front() < 0 || sorted.back() >= limits::kDevices) {
    bad_input(
        fmt::format("device id {} is out of range", sorted.front() < 0 ? sorted.front() : sorted.back()),
        fmt::format("ids run from 0 to {}", limits::kDevices - 1));
  }
  if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end()) {
    bad_input(fmt::format("the mesh lists device {} twice", *twice), "each position needs its own device");
  }
}

}  // namespace

int Mesh::size() const {
  std::int64_t count = 1;
  for (const MeshAxis& axis : axes) count *= axis.size;
  return static_cast<int>(count);
}

bool Mesh::has_axis(std::string_view axis) const {
  return std::ranges::count(axes, axis, &MeshAxis::name) > 0;
}

MeshPtr make_mesh(Mesh mesh) {
  check_axes(mesh);
  if (!mesh.devices.empty()) {
    check_devices(mesh);
    if (std::ranges::is_sorted(mesh.devices) && mesh.devices.back() == mesh.size() - 1) mesh.devices.clear();
  }
  return std::make_shared<const Mesh>(std::move(mesh));
}

bool same_mesh(const Mesh& a, const Mesh& b) {
  return &a == &b || (a.axes == b.axes && a.devices == b.devices);
}

std::vector<int> positions_by_device(const Mesh& mesh) {
  const int size = mesh.size();
  std::vector<int> positions(mesh.devices.empty() ? size : std::ranges::max(mesh.devices) + 1, -1);
  for (int position = 0; position < size; ++position) positions[mesh.device_at(position)] = position;
  return positions;
}

std::string mesh_text(const Mesh& mesh) {
  std::string text;
  for (const MeshAxis& axis : mesh.axes)
    text += fmt::format("{}{}={}", text.empty() ? "" : ",", axis.name, axis.size);
  return text;
}

std::string devices_text(const Mesh& mesh, int most) {
  const std::vector<std::int64_t> first(
      mesh.devices.begin(), mesh.devices.begin() + std::min<std::ptrdiff_t>(most, std::ssize(mesh.devices)));
  return join(first, ",") + (first.size() < mesh.devices.size() ? ",..." : "");
}

Axis whole_axis(const Mesh& mesh, int index) { return {index, 1, static_cast<int>(mesh.axes[index].size)}; }

Axis axis_named(const Mesh& mesh, std::string_view name) {
  const auto found = std::ranges::find(mesh.axes, name, &MeshAxis::name);
  if (found != mesh.axes.end()) return whole_axis(mesh, static_cast<int>(found - mesh.axes.begin()));
  std::vector<std::string> names(mesh.axes.size());
  std::ranges::transform(mesh.axes, names.begin(), &MeshAxis::name);
  bad_input(fmt::format("mesh {} has no axis '{}'", mesh_text(mesh), name),
            did_you_mean(name, names, "its axes are " + join(names, ", ")));
}

bool clashes(std::span<const Axis> axes, const Axis& axis) {
  return std::ranges::any_of(axes, [&](const Axis& other) { return clash(axis, other); });
}

int stride_of(const Mesh& mesh, const Axis& axis) {
  std::int64_t stride = 1;
  for (std::size_t i = axis.index; i < mesh.axes.size(); ++i) stride *= mesh.axes[i].size;
  return static_cast<int>(stride / axis.pre / axis.size);
}

std::int64_t tile_count(std::span<const Axis> axes) {
  std::int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  return count;
}

void append_merged(Axes& axes, const Axis& axis) {
  if (axis.size == 1) return;
  if (!axes.empty() && axes.back().index == axis.index && axes.back().pre * axes.back().size == axis.pre) {
    axes.back().size *= axis.size;
  } else {
    axes.push_back(axis);
  }
}

Axes other_axes(const Mesh& mesh, Axes used) {
  std::ranges::sort(used);
  Axes rest;
  auto next = used.begin();
  for (int index = 0; index < std::ssize(mesh.axes); ++index) {
    int pre = 1;
    for (; next != used.end() && next->index == index; ++next) {
      append_merged(rest, {index, pre, next->pre / pre});
      pre = next->pre * next->size;
    }
    append_merged(rest, {index, pre, static_cast<int>(mesh.axes[index].size) / pre});
  }
  return rest;
}

std::vector<int> coordinates(const Mesh& mesh, std::span<const Axis> axes) {
  // Minor axes first, each repeating the pattern so far: no division, and one write per position.
  struct Digit {
    int stride, size, weight;
  };
  std::vector<Digit> digits;
  auto weight = static_cast<int>(tile_count(axes));
  for (const Axis& axis : axes) {
    weight /= axis.size;
    if (axis.size > 1) digits.push_back({stride_of(mesh, axis), axis.size, weight});
  }
  std::ranges::sort(digits, {}, &Digit::stride);
  digits.push_back({mesh.size(), 1, 0});
  std::vector<int> values(mesh.size());
  int filled = 1;
  for (const Digit& digit : digits) {
    while (filled < digit.stride) {
      const int count = std::min(filled, digit.stride - filled);
      std::copy_n(values.begin(), count, values.begin() + filled);
      filled += count;
    }
    for (; filled < digit.stride * digit.size; ++filled)
      values[filled] = values[filled - digit.stride] + digit.weight;
  }
  return values;
}

std::string axis_text(const Mesh& mesh, const Axis& axis) {
  const MeshAxis& whole = mesh.axes[axis.index];
  return axis.size == whole.size ? whole.name : fmt::format("{}:({}){}", whole.name, axis.pre, axis.size);
}

std::string axes_text(const Mesh& mesh, std::span<const Axis> axes) {
  std::string text;
  for (const Axis& axis : axes) text += (text.empty() ? "" : ", ") + axis_text(mesh, axis);
  return text;
}

}  // namespace meshard
