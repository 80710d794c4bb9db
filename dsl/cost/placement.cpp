#include "dsl/cost/placement.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include <fmt/core.h>

#include "dsl/support/wording.hpp"

namespace meshard {
namespace {

// Every way to arrange `chips` in ascending dimensions that stay within `largest`.
void list_shapes(int chips, std::span<const int> largest, std::vector<int>& shape,
                 std::vector<std::vector<int>>& shapes) {
  if (shape.size() == largest.size()) {
    if (chips == 1) shapes.push_back(shape);
    return;
  }
  for (int size = shape.empty() ? 1 : shape.back(); size <= std::min(chips, largest[shape.size()]); ++size) {
    if (chips % size != 0) continue;
    shape.push_back(size);
    list_shapes(chips / size, largest, shape, shapes);
    shape.pop_back();
  }
}

std::vector<bool> wraps_of(const Interconnect& links, const std::vector<int>& slice) {
  const auto is_whole = [&](int size) { return links.wraps_at > 0 && size % links.wraps_at == 0; };
  std::vector<bool> wraps;
  wraps.reserve(slice.size());
  for (const int size : slice)
    wraps.push_back(links.wraps_together ? std::ranges::all_of(slice, is_whole) : is_whole(size));
  return wraps;
}

// The fewest equal slices, each with as many rings as it can have and otherwise as near a cube.
std::vector<int> slice_shape(const Interconnect& links, int chips) {
  std::vector<std::vector<int>> shapes;
  for (int slices = 1; shapes.empty(); ++slices) {
    std::vector<int> shape;
    if (chips % slices == 0) list_shapes(chips / slices, links.shape, shape, shapes);
  }
  return std::ranges::min(shapes, {}, [&](const std::vector<int>& shape) {
    const bool lacks_cubes = links.wraps_together && !wraps_of(links, shape).front();
    return std::pair(lacks_cubes, std::reduce(shape.begin(), shape.end()));
  });
}

// The most dimensions that are still whole and multiply to `size`, as a bit for each. Without such, all.
unsigned dims_to_fill(const std::vector<int>& slice, const std::vector<int>& taken, int size) {
  const unsigned all = (1U << slice.size()) - 1;
  unsigned best = 0;
  for (unsigned dims = 1; dims <= all; ++dims) {
    int product = 1;
    for (std::size_t dim = 0; dim < slice.size(); ++dim) {
      if ((dims >> dim & 1U) != 0) product *= taken[dim] == 1 ? slice[dim] : 0;
    }
    if (product == size && std::popcount(dims) > std::popcount(best)) best = dims;
  }
  return best == 0 ? all : best;
}

// How far a collective's groups reach along one dimension of the slice.
struct DimReach {
  double size = 1;
  double stride = 0;  // so many groups share each link
  int directions = 1;
  std::size_t dim = 0;
};

struct GroupReach {
  std::vector<DimReach> dims;  // those that it uses
  double on_chip = 1;          // members of a group on one chip
  double chips = 1;            // of a group in one slice
  double slices = 1;
};

GroupReach reach_of(const MeshPlacement& placement, const Axes& axes) {
  GroupReach group;
  std::vector<DimReach> dims(placement.slice.size());
  for (const PlacedAxis& placed : placement.axes) {
    for (const Axis& axis : axes) {
      if (axis.index != placed.axis.index) continue;
      const double major = std::max(axis.pre, placed.axis.pre);
      const double minor = std::min(axis.pre * axis.size, placed.axis.pre * placed.axis.size);
      if (minor <= major) continue;
      if (placed.dim >= kNetworkLink) {
        (placed.dim == kChipLink ? group.on_chip : group.slices) *= minor / major;
        continue;
      }
      DimReach& reach = dims[placed.dim];
      const double stride = placed.stride * (placed.axis.pre * placed.axis.size / minor);
      reach.stride = reach.size == 1 ? stride : std::min(reach.stride, stride);
      reach.size *= minor / major;
    }
  }
  for (std::size_t dim = 0; dim < dims.size(); ++dim) {
    DimReach& reach = dims[dim];
    if (reach.size == 1) continue;
    if (placement.wraps[dim] && reach.size * reach.stride >= placement.slice[dim]) reach.directions = 2;
    group.chips *= reach.size;
    reach.dim = dim;
    group.dims.push_back(reach);
  }
  return group;
}

double reached_rate(const SharedLink& link, Collective kind, double group_size) {
  const Efficiencies& shares = kind == Collective::AllReduce ? link.all_reduce_efficiency : link.efficiency;
  const auto above = shares.upper_bound(static_cast<int>(group_size));
  return link.bytes_per_second * (above == shares.begin() ? above : std::prev(above))->second;
}

bool is_pairwise(Collective kind) { return kind == Collective::Permute || kind == Collective::Exchange; }

// `bytes` leave each chip for others of its slice.
double torus_seconds(const Interconnect& links, const GroupReach& group, Collective kind, double bytes) {
  const double rate = reached_rate(links.link, kind, group.chips);
  double links_in_use = 0;
  double slowest = 0;
  double hops = 0;
  for (const DimReach& reach : group.dims) {
    links_in_use += reach.directions / reach.stride;
    hops += is_pairwise(kind) ? reach.stride : (reach.size - 1) * reach.stride / reach.directions;
    // In an all-to-all, a quarter of all that a line of chips holds crosses its middle in each direction.
    const double crossings =
        is_pairwise(kind) ? 1 : group.chips / (group.chips - 1) * reach.size / (4 * reach.directions);
    slowest = std::max(slowest, crossings * reach.stride);
  }
  const double passes = kind == Collective::AllReduce ? 2 : 1;
  const double load = is_pairwise(kind) || kind == Collective::AllToAll ? slowest : 1 / links_in_use;
  return passes * hops * links.link.latency + bytes * load / rate;
}

// Through a switch, or to as many peers at once as `links`.
double switched_seconds(const SharedLink& link, Collective kind, double members, double links, double bytes) {
  const double rounds = is_pairwise(kind) ? 1 : std::ceil(std::log2(members));
  return rounds * link.latency + bytes / (links * reached_rate(link, kind, members));
}

}  // namespace

MeshPlacement place_mesh(const Topology& topology, const MeshPtr& mesh) {
  const Interconnect& links = topology.interconnect;
  int on_chip = std::gcd(links.devices_per_chip, mesh->size());
  MeshPlacement placement{.mesh = mesh, .slice = slice_shape(links, mesh->size() / on_chip)};
  placement.wraps = wraps_of(links, placement.slice);
  std::vector<int> taken(placement.slice.size(), 1);
  for (int index = static_cast<int>(mesh->axes.size()); index-- > 0;) {
    int left = static_cast<int>(mesh->axes[index].size);
    const auto place = [&](int room, int dim, int stride) {
      const int size = std::gcd(left, room);
      left /= size;
      if (size > 1) placement.axes.push_back({{index, left, size}, dim, stride});
      return size;
    };
    on_chip /= place(on_chip, kChipLink, 1);
    const unsigned dims = dims_to_fill(placement.slice, taken, left);
    for (int dim = 0; dim < std::ssize(taken); ++dim) {
      if ((dims >> dim & 1U) != 0) taken[dim] *= place(placement.slice[dim] / taken[dim], dim, taken[dim]);
    }
    place(left, kNetworkLink, 1);
  }
  return placement;
}

LinkSeconds link_seconds(const Topology& topology, const MeshPlacement& placement, Collective kind,
                         const Axes& axes, double bytes) {
  LinkSeconds busy{};
  if (bytes == 0) return busy;
  const Interconnect& links = topology.interconnect;
  const GroupReach group = reach_of(placement, axes.empty() ? other_axes(*placement.mesh, {}) : axes);
  const double inside = group.on_chip * group.chips;
  const double members = inside * group.slices;
  if (group.chips == 1 && group.slices == 1) {
    busy[kChipLink] = bytes / topology.memory_bandwidth;
    return busy;
  }

  // What one chip sends within its slice, and one device beyond it. A gather or a reduction passes each shard
  // over the network once for each slice, and so folds within a slice first.
  double within = bytes * links.devices_per_chip;
  double beyond = bytes;
  if (kind == Collective::AllToAll) {
    within *= (inside - group.on_chip) / (members - 1);
    beyond *= (members - inside) / (members - 1);
  } else if (!is_pairwise(kind)) {
    within *= members / (members - 1) * (group.chips - 1) / group.chips / group.on_chip;
    beyond *= (group.slices - 1) / (members - 1);
  }
  const bool has_own_links = links.kind == Interconnect::Kind::Direct && !is_pairwise(kind);
  for (const DimReach& reach : group.dims) {
    busy[reach.dim] =
        links.kind == Interconnect::Kind::Torus
            ? torus_seconds(links, group, kind, within)
            : switched_seconds(links.link, kind, group.chips, has_own_links ? group.chips - 1 : 1, within);
  }
  if (group.slices > 1)
    busy[kNetworkLink] = switched_seconds(topology.network, kind, group.slices, 1, beyond);
  return busy;
}

double collective_seconds(const Topology& topology, const MeshPlacement& placement, Collective kind,
                          const Axes& axes, double bytes) {
  return std::ranges::max(link_seconds(topology, placement, kind, axes, bytes));
}

double busiest_share(const Traffic& traffic) {
  if (traffic.total.bytes == 0) return 0;
  return static_cast<double>(std::max(busiest(traffic.sent).bytes, busiest(traffic.received).bytes)) /
         static_cast<double>(traffic.total.bytes);
}

double transfer_seconds(const Topology& topology, const MeshPlacement& placement,
                        std::span<const Phase> phases, const Traffic& traffic) {
  const double share = busiest_share(traffic);
  double seconds = 0;
  for (const Phase& phase : phases)
    seconds += collective_seconds(topology, placement, phase.collective, phase.axes,
                                  share * static_cast<double>(phase.bytes_moved));
  return seconds;
}

std::string link_name(const Topology& topology, const MeshPlacement& placement, int link) {
  if (link >= kNetworkLink) return link == kChipLink ? "a chip" : "the network";
  if (topology.interconnect.kind == Interconnect::Kind::Switched) return "the switch";
  if (topology.interconnect.kind == Interconnect::Kind::Direct) return "direct links";
  return fmt::format("{} {}", placement.wraps[link] ? "ring" : "line", "XYZ"[link]);
}

std::string placement_text(const Topology& topology, const MeshPlacement& placement) {
  std::vector<std::string> axes;
  if (topology.interconnect.kind == Interconnect::Kind::Torus)
    axes.push_back("slice " + join(Shape(placement.slice.begin(), placement.slice.end()), "x"));
  for (int index = 0; index < std::ssize(placement.mesh->axes); ++index) {
    std::vector<std::string> parts;
    for (const PlacedAxis& placed : placement.axes) {
      if (placed.axis.index == index)
        parts.insert(parts.begin(),
                     fmt::format("{} on {}", placed.axis.size, link_name(topology, placement, placed.dim)));
    }
    if (!parts.empty()) axes.push_back(placement.mesh->axes[index].name + ": " + join(parts, " x "));
  }
  return join(axes, "; ");
}

}  // namespace meshard
