#include "cli/render/topology_report.hpp"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "dsl/cost/placement.hpp"
#include "dsl/support/checked.hpp"
#include "dsl/support/decode.hpp"
#include "dsl/support/wording.hpp"

namespace meshard {
namespace {

// Arrays of one shape and layout, as a model's layers are, have their shares worked out once.
class HostLoads {
 public:
  struct Entry {
    const NamedArray* array;
    const HostShare* share;
  };
  struct Load {
    std::int64_t bytes = 0;
    std::vector<Entry> entries;
  };

  HostLoads(const Topology& topology, std::span<const NamedArray> arrays) {
    for (const NamedArray& array : arrays) {
      const auto alike = [&](const auto& known) {
        const Layout& layout = known.first->layout;
        return known.first->type == array.type && layout.map == array.layout.map &&
               layout.sharding == array.layout.sharding && same_mesh(*layout.mesh, *array.layout.mesh);
      };
      auto found = std::ranges::find_if(shares_, alike);
      if (found == shares_.end())
        found = shares_.emplace(found, &array, host_shares(topology, array.type, array.layout));
      for (const HostShare& share : found->second) {
        Load& load = by_host[share.host];
        load.bytes = checked_add(load.bytes, share.bytes);
        if (share.bytes > 0) load.entries.push_back({&array, &share});
      }
    }
  }

  std::map<int, Load> by_host;

 private:
  std::vector<std::pair<const NamedArray*, std::vector<HostShare>>> shares_;
};

std::string pieces_text(const HostLoads::Load& load) {
  constexpr std::size_t kShown = 3;
  std::vector<std::string> pieces;
  std::size_t count = 0;
  for (const auto& [array, share] : load.entries) {
    for (std::size_t i = 0; i < share->boxes.size() && pieces.size() < kShown; ++i) {
      pieces.push_back(array->name + box_text(share->boxes[i]));
    }
    count += share->boxes.size();
  }
  return join(pieces, ", ") + (count > kShown ? fmt::format(" and {} more", count - kShown) : "");
}

}  // namespace

std::string links_text(const Topology& topology, const MeshPtr& mesh) {
  return topology.version == 1 ? "" : printable(placement_text(topology, place_mesh(topology, mesh)));
}

void emit_links(Emitter& out, const Topology& topology, const MeshPtr& mesh) {
  if (topology.version > 1) out.key("links").string(links_text(topology, mesh));
}

std::string topology_text(const Topology& topology) {
  return fmt::format("{} ({} of {})", printable(topology.name), counted(topology.hosts, "host"),
                     counted(topology.devices_per_host, "device"));
}

bool check_memory(const Topology& topology, std::int64_t bytes, const std::string& what) {
  if (bytes <= topology.memory) return true;
  warn(fmt::format("{} needs {} on one device, but those of {} have {}", what, bytes_text(bytes),
                   topology.name, bytes_text(topology.memory)));
  return false;
}

std::int64_t bytes_on_fullest_device(const Type& type, std::span<const Layout> layouts) {
  std::vector<std::int64_t> elements(1);
  for (const Layout& layout : layouts) {
    const std::vector<std::int64_t> held = elements_by_device(*index_map_of(layout, type.shape));
    elements.resize(std::max(elements.size(), held.size()));
    std::ranges::transform(held, elements, elements.begin(), checked_add);
  }

  return checked_mul(std::ranges::max(elements), byte_width(type.dtype));
}

void emit_topology_keys(Emitter& out, const Topology& topology, bool fits_in_memory) {
  out.key("topology")
      .begin_object(true)
      .key("name")
      .string(topology.name)
      .key("hosts")
      .integer(topology.hosts);
  out.key("devices_per_host").integer(topology.devices_per_host).key("memory").integer(topology.memory).end();
  out.key("fits_in_memory").boolean(fits_in_memory);
}

void emit_estimate_keys(Emitter& out, const Estimate& estimate) {
  out.key("bytes_within_hosts").integer(estimate.bytes_within_hosts);
  out.key("bytes_between_hosts").integer(estimate.bytes_between_hosts);
  out.key("estimated_seconds").real(estimate.seconds);
}

void emit_host_loads(Emitter& out, const Topology& topology, std::span<const NamedArray> arrays) {
  const HostLoads loads(topology, arrays);
  out.key("host_loads").begin_array();
  for (const auto& [host, load] : loads.by_host) {
    out.begin_object().key("host").integer(host).key("bytes").integer(load.bytes).key("pieces").begin_array();
    for (const auto& [array, share] : load.entries) {
      for (const Box& box : share->boxes) {
        out.begin_object(true);
        if (!array->name.empty()) out.key("name").string(array->name);
        out.key("index").index(box).end();
      }
    }
    out.end().end();
  }
  out.end();
}

std::string host_load_table(const Topology& topology, std::span<const NamedArray> arrays) {
  constexpr std::size_t kRowsAtEachEnd = 8;
  const HostLoads loads(topology, arrays);
  Table table{.header = {"host", "must load", "of"}, .alignment = "rrl"};
  std::size_t row = 0;
  for (const auto& [host, load] : loads.by_host) {
    if (row < kRowsAtEachEnd || row + kRowsAtEachEnd >= loads.by_host.size()) {
      table.rows.push_back({std::to_string(host), bytes_text(load.bytes), pieces_text(load)});
    } else if (row == kRowsAtEachEnd) {
      table.rows.push_back({"...", "", counted(std::ssize(loads.by_host) - 2 * kRowsAtEachEnd, "more host")});
    }
    ++row;
  }
  return table_text(table, Format::Text, 2);
}

}  // namespace meshard
