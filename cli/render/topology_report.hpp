// A cluster in reports: its name, its links, its memory, and what each host must load.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "cli/render/emitter.hpp"
#include "dsl/cost/topology.hpp"

namespace meshard {

// "h100 (32 hosts of 8 devices)"
std::string topology_text(const Topology& topology);

// Which links each axis of the mesh lands on. A topology of version 1 has nothing to say.
std::string links_text(const Topology& topology, const MeshPtr& mesh);
void emit_links(Emitter& out, const Topology& topology, const MeshPtr& mesh);

// Warns if `bytes`, which `what` puts on one device, exceed its memory. Returns whether they fit.
bool check_memory(const Topology& topology, std::int64_t bytes, const std::string& what);
std::int64_t bytes_on_fullest_device(const Type& type, std::span<const Layout> layouts);

// These write keys into an object that is already open.
void emit_topology_keys(Emitter& out, const Topology& topology, bool fits_in_memory);
void emit_estimate_keys(Emitter& out, const Estimate& estimate);

struct NamedArray {
  std::string name;
  Type type;
  Layout layout;
};
// What each host must load of these arrays: the key "host_loads", or a table.
void emit_host_loads(Emitter& out, const Topology& topology, std::span<const NamedArray> arrays);
std::string host_load_table(const Topology& topology, std::span<const NamedArray> arrays);

}  // namespace meshard
