// meshard reshard: how to get from one layout to another, and what it costs.
#include <array>

#include <fmt/core.h>

#include "cli/render/layout_report.hpp"
#include "cli/render/reshard_report.hpp"
#include "cli/render/topology_report.hpp"
#include "dsl/reshard/lower_bound.hpp"
#include "dsl/sharding/notation/hlo_sharding.hpp"
#include "dsl/sharding/notation/notation.hpp"
#include "dsl/sharding/notation/reading.hpp"
#include "dsl/support/wording.hpp"

namespace meshard {
namespace {

// What a pair of flags says about a mesh.
struct Placement {
  MeshPtr mesh;
  std::vector<int> devices;
};

Placement placement_of(const Arguments& arguments, const char* mesh_flag, const char* devices_flag) {
  Placement placement;
  if (arguments.has(devices_flag)) placement.devices = read_devices(arguments.text(devices_flag));
  if (arguments.has(mesh_flag)) placement.mesh = read_mesh(arguments.text(mesh_flag), placement.devices);
  return placement;
}

// Where each side had a mesh inferred for it alone, one on which both are specs; or null.
MeshPtr shared_mesh(const std::array<Reading, 2>& sides, const Shape& shape) {
  std::vector<HloSharding> shardings;
  for (const Reading& side : sides) {
    if (!side.mesh_inferred || side.layout.mesh->size() != sides[0].layout.mesh->size()) return nullptr;
    const std::optional<std::string> hlo = write_layout(side.layout, shape, Notation::Hlo);
    if (!hlo || side.layout.mesh->devices != sides[0].layout.mesh->devices) return nullptr;
    shardings.push_back(read_hlo_sharding(*hlo));
  }
  Mesh mesh = *infer_mesh(shardings);
  mesh.devices = sides[0].layout.mesh->devices;
  return mesh.size() == sides[0].layout.mesh->size() ? make_mesh(std::move(mesh)) : nullptr;
}

std::array<Reading, 2> read_sides(const Arguments& arguments, const std::string& from, const std::string& to,
                                  const Shape& shape) {
  const Placement source = placement_of(arguments, "--mesh", "--devices");
  Placement target = placement_of(arguments, "--to-mesh", "--to-devices");
  if (!target.mesh && target.devices.empty()) {
    const std::array<Reading, 2> sides = read_pair(from, to, shape, source.mesh, source.devices);
    const MeshPtr shared = shared_mesh(sides, shape);
    return shared ? read_pair(from, to, shape, shared) : sides;
  }
  const Reading first = read_paste(from, shape, source.mesh, source.devices);
  const Mesh& like = *first.layout.mesh;
  if (!target.mesh && std::ssize(target.devices) == like.size())
    target.mesh = make_mesh({like.name, like.axes, target.devices});
  try {
    return {first, read_paste(to, shape, target.mesh, target.devices)};
  } catch (const Error& error) {
    if (target.mesh) throw;
    bad_input(error.what(),
              fmt::format("--to-devices lists {}, unlike mesh {}; give the target's axes with --to-mesh",
                          counted(std::ssize(target.devices), "device"), mesh_text(like)));
  }
}

ReshardReport read_request(const Arguments& arguments) {
  const ReadType read = read_type(arguments.text("TYPE"));
  const bool has_both = arguments.has("TO");
  if (!has_both && read.sharding.empty()) {
    bad_input("reshard needs two shardings, FROM and TO",
              "only a type that carries its sharding, such as f32[8@x,4], can stand for FROM");
  }
  if (!read.note.empty()) note(read.note);
  if (has_both && !read.sharding.empty()) note("FROM is used in place of the sharding that TYPE carries");
  for (const char* name : {"FROM", "TO"}) {
    if (arguments.has(name)) note_other_shape(arguments.text(name), read.type);
  }
  const std::array<Reading, 2> sides =
      read_sides(arguments, has_both ? arguments.text("FROM") : read.sharding,
                 arguments.text(has_both ? "TO" : "FROM"), read.type.shape);
  for (const Reading& side : sides) {
    for (const std::string& text : side.notes) note(text);
  }
  return {.type = read.type, .from = sides[0].layout, .to = sides[1].layout};
}

Status run_reshard(const Arguments& arguments) {
  if (!arguments.has("--run")) stop_when_reader_leaves();
  if (arguments.has("--backend") && !arguments.has("--run")) note("--backend does nothing without --run");
  ReshardReport report = read_request(arguments);
  const Type& type = report.type;
  report.cluster = cluster_of(arguments, std::array{report.from.mesh, report.to.mesh});
  const std::vector<int> hosts = report.cluster ? report.cluster->hosts : std::vector<int>{};
  report.phases = name_transfer(type, report.from, report.to);
  const bool is_view = report.phases.empty();
  // First, as it may be refused.
  if (arguments.has("--transfers")) {
    report.moves.emplace();
    if (!is_view)
      report.moves =
          schedule_moves(*index_map_of(report.from, type.shape), *index_map_of(report.to, type.shape), hosts);
  }
  if (!is_view) {
    report.traffic = count_traffic(type, report.from, report.to, hosts);
    report.lower_bound = lower_bound_bytes(type, report.from, report.to);
  }
  report.advice = advise(type, report.from, report.to);
  if (report.cluster) {
    const std::array<Layout, 2> layouts = {report.from, report.to};
    const std::int64_t bytes = bytes_on_fullest_device(type, std::span(layouts).first(is_view ? 1 : 2));
    report.fits_in_memory = check_memory(report.cluster->topology, bytes, "the reshard");
  }
  if (arguments.has("--run"))
    report.run = try_reshard(type, report.from, report.to, hosts, arguments.text("--backend", "auto"));
  print_reshard(report, format_of(arguments), arguments.has("--ascii"));
  if (report.run && !report.run->problems.empty())
    throw Error(Status::CheckFailed, "--run: " + report.run->problems.front(), {});
  return Status::Success;
}

}  // namespace

Command reshard_command() {
  return {.name = "reshard",
          .summary = "Show how to get from one layout to another, and what it costs",
          .example = "meshard reshard 'f32[8,8]' \"P('x', None)\" \"P(None, 'x')\" --mesh x=4 --transfers",
          .options = {{.name = "TYPE", .help = "The array's type, such as f32[8,4]", .required = true},
                      {.name = "FROM", .help = "The layout it has, in any notation", .required = true},
                      {.name = "TO", .help = "The layout it is to have"},
                      {"--mesh", "MESH", "The mesh, such as x=4,y=2"},
                      {"--devices", "IDS", "The device id at each position of the mesh"},
                      {"--to-mesh", "MESH", "Another mesh for TO"},
                      {"--to-devices", "IDS", "Other devices for TO"},
                      {"--transfers", "", "List who sends which slice to whom"},
                      {"--run", "", "Execute it on test data, verify it and report the time"},
                      {"--backend",
                       "BACKEND",
                       "Where --run executes; auto takes CUDA if a GPU is usable",
                       {"auto", "cpu", "cuda"}},
                      topology_option(),
                      hardware_option(),
                      {"--ascii", "", "Draw with plain ASCII"},
                      format_option(true)},
          .run = run_reshard};
}

}  // namespace meshard
