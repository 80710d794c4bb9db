// Checks what the XLA grammar read, and makes shardings and device groups of it.
#include <algorithm>
#include <numeric>

#include <fmt/core.h>

#include "dsl/sharding/notation/hlo_sharding.hpp"
#include "dsl/sharding/notation/literals.hpp"
#include "dsl/sharding/notation/paste.hpp"
#include "dsl/sharding/notation/reading.hpp"
#include "dsl/sharding/notation/xla_grammar.hpp"
#include "dsl/sharding/recognise.hpp"
#include "dsl/support/limits.hpp"
#include "dsl/support/wording.hpp"

namespace meshard {
namespace {

using Role = HloSharding::Role;

std::int64_t checked_count(const Shape& dims) {
  std::int64_t count = 1;
  for (const std::int64_t size : dims) {
    if (size < 1 || size > limits::kDevices / count || std::ssize(dims) > 2 * limits::kRank) {
      bad_input(fmt::format("the device array {} has a size of 0 or is too large",
                            excerpt("[" + join(dims, ",") + "]")),
                fmt::format("the limit is {}", counted(limits::kDevices, "device")));
    }
    count *= size;
  }
  return count;
}

std::vector<int> iota_positions(const Shape& reshape, Shape transpose) {
  checked_count(reshape);
  Shape order(reshape.size());
  std::iota(order.begin(), order.end(), 0);
  if (transpose.empty()) transpose = order;
  if (transpose.size() != order.size() || !std::ranges::is_permutation(transpose, order)) {
    bad_input(fmt::format("T({}) is not a permutation of the dimensions of [{}]", join(transpose, ","),
                          join(reshape, ",")),
              "it lists each dimension once, counting from 0");
  }
  Runs runs;
  for (const std::int64_t d : transpose)
    runs.push_back({element_count(std::span(reshape).subspan(d + 1)), reshape[d]});
  return positions_of(runs);
}

// Empty if the list was left out, wholly or in part.
std::vector<int> device_list(const XlaText& text) {
  const std::int64_t count = checked_count(text.dims);
  if (text.cut_short) return {};
  std::vector<int> positions =
      text.reshape.empty() ? device_ids(text.listed) : iota_positions(text.reshape, text.transpose);
  if (!text.dims.empty() && !positions.empty() && std::ssize(positions) != count) {
    bad_input(fmt::format("[{}] needs {}, but the device list has {}", join(text.dims, ","),
                          counted(count, "device"), positions.size()),
              "paste the whole device list");
  }
  return positions;
}

HloSharding tiled_sharding(const XlaText& text) {
  if (text.dims.empty() || text.roles.size() > text.dims.size()) {
    bad_input(fmt::format("devices=[{}] has too few dimensions", join(text.dims, ",")),
              "it has one for each dimension of the array, and one for each of last_tile_dims");
  }
  HloSharding hlo{.kind = HloSharding::Kind::Tiled,
                  .tiles = text.dims,
                  .positions = device_list(text),
                  .mode = text.named.mode};
  hlo.tiles.resize(text.dims.size() - text.roles.size());
  for (std::size_t i = 0; i < text.roles.size(); ++i)
    hlo.subgroups.push_back({text.roles[i], text.dims[hlo.tiles.size() + i]});
  if (!text.listed.empty()) {
    std::vector<int> sorted = hlo.positions;
    std::ranges::sort(sorted);
    if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end())
      bad_input(fmt::format("the device list has device {} twice", *twice), "each device holds one tile");
  }
  return hlo;
}

// The mesh's device_ids along `axes`, which take up all of it.
std::vector<int> devices_along(const Mesh& mesh, const Axes& axes) {
  std::vector<int> devices = positions_of(runs_of(mesh, axes));
  for (int& device : devices) device = mesh.device_at(device);
  return devices;
}

HloSharding mesh_form_sharding(const XlaText& text) {
  HloSharding hlo{.mode = text.named.mode, .mesh = make_mesh(written_mesh(text))};
  const Mesh& mesh = *hlo.mesh;
  const Sharding sharding = resolve_sharding(text.named, mesh);
  const Axes manual = resolve_axes(text.named.manual, mesh);
  Axes order = used_axes(sharding);
  order.insert(order.end(), manual.begin(), manual.end());
  if (order.empty() && (!text.has_dims || mesh.axes.empty())) {
    hlo.subgroups = {{text.roles.empty() ? Role::Replicated : text.roles.front()}};
    return hlo;
  }
  if (!text.roles.empty() && (text.roles.front() != Role::Replicated || !order.empty())) {
    bad_input("the sharding lists axes, and also says that it is replicated, manual or unreduced as a whole",
              "name the axes that this holds for, as in unreduced={'x'}");
  }
  const Axes unused = other_axes(mesh, order);
  order.insert(order.end(), unused.begin(), unused.end());
  hlo.kind = HloSharding::Kind::Tiled;
  hlo.positions = devices_along(mesh, order);
  for (const Axes& axes : sharding.dims) hlo.tiles.push_back(tile_count(axes));
  hlo.subgroups = {{Role::Unreduced, tile_count(sharding.unreduced)},
                   {Role::Manual, tile_count(manual)},
                   {Role::Replicated, tile_count(unused)}};
  std::erase_if(hlo.subgroups, [](const HloSharding::Subgroup& subgroup) { return subgroup.size == 1; });
  return hlo;
}

DeviceGroups in_groups(const std::vector<int>& devices, std::int64_t size) {
  DeviceGroups groups;
  for (auto first = devices.begin(); first != devices.end(); first += size)
    groups.emplace_back(first, first + size);
  return groups;
}

}  // namespace

std::int64_t HloSharding::device_count() const {
  if (kind != HloSharding::Kind::Tiled) return 0;
  std::int64_t count = element_count(tiles);
  for (const Subgroup& subgroup : subgroups) count *= subgroup.size;
  return count;
}

bool HloSharding::has(Role role) const { return std::ranges::count(subgroups, role, &Subgroup::role) > 0; }

Mesh written_mesh(const XlaText& text) {
  if (text.cut_short) bad_input("the mesh's device_ids are cut short", "paste the whole device list");
  Mesh mesh = text.mesh.value_or(Mesh{});
  mesh.devices = device_list(text);
  return mesh;
}

HloSharding read_hlo_sharding(std::string_view text) {
  const std::string plain = unescape_quotes(text);
  const XlaText parsed = parse_hlo_sharding(plain);
  // The grammar stops at metadata or a shard group, which XLA prints last but reads anywhere.
  const std::string_view whole = std::string_view(plain).substr(0, closing_bracket(plain, plain.find('{')));
  if (const std::size_t stray = whole.find(" last_tile_dim", parsed.length);
      stray != std::string_view::npos && whole.find('"', stray) == std::string_view::npos)
    syntax_error("HLO sharding", plain, stray + 1, "last_tile_dims directly after the devices");
  if (parsed.mesh) return mesh_form_sharding(parsed);
  if (parsed.kind == HloSharding::Kind::Tiled) return tiled_sharding(parsed);
  HloSharding hlo{.kind = parsed.kind, .positions = device_ids(parsed.listed), .mode = parsed.named.mode};
  if (!parsed.roles.empty()) hlo.subgroups = {{parsed.roles.front()}};
  return hlo;
}

std::vector<std::string> split_shardings(std::string_view text) {
  constexpr std::string_view kPerValue = "sharding_per_value<";
  std::vector<std::string> members;
  if (const std::size_t list = text.find(kPerValue); list != std::string_view::npos) {
    text = text.substr(0, past_brackets(text, list + kPerValue.size() - 1));
    for (std::size_t at = list + kPerValue.size(); (at = text.find('<', at)) != std::string_view::npos;) {
      members.emplace_back(text.substr(at, past_brackets(text, at) - at));
      at += members.back().size();
    }
    return members;
  }
  const auto opens_tuple = [&](std::size_t at) {
    const std::size_t next = text.find_first_not_of(" \n", at + 1);
    return text[at] == '{' && next != std::string_view::npos && (text[next] == '{' || text[next] == '/');
  };
  const std::size_t start = text.find_first_not_of(" \n");
  if (start == std::string_view::npos || !opens_tuple(start)) return {std::string(text)};
  text = text.substr(0, past_brackets(text, start));
  for (std::size_t at = start; (at = text.find('{', at)) != std::string_view::npos;) {
    if (!opens_tuple(at)) members.emplace_back(text.substr(at, past_brackets(text, at) - at));
    at += opens_tuple(at) ? 1 : members.back().size();
  }
  return members;
}

DeviceGroups read_device_groups(std::string_view text) {
  const XlaText parsed = parse_device_groups(text);
  if (parsed.mesh) {
    const MeshPtr mesh = make_mesh(written_mesh(parsed));
    const Axes axes = resolve_sharding(parsed.named, *mesh).dims.front();
    Axes order = other_axes(*mesh, axes);
    order.insert(order.end(), axes.begin(), axes.end());
    return in_groups(devices_along(*mesh, order), tile_count(axes));
  }
  const std::vector<int> devices = device_list(parsed);
  if (parsed.cut_short || (devices.empty() && (!parsed.dims.empty() || !parsed.group_ends.empty())))
    bad_input("the device groups lack their device list", "paste the whole device list");
  if (!parsed.dims.empty()) return in_groups(devices, parsed.dims.back());
  DeviceGroups groups;
  auto first = devices.begin();
  for (const std::size_t end : parsed.group_ends) {
    groups.emplace_back(first, devices.begin() + static_cast<std::ptrdiff_t>(end));
    first += std::ssize(groups.back());
  }
  return groups;
}

}  // namespace meshard
