// meshard layout: who holds what, and the sharding in every notation.
#include <algorithm>

#include <fmt/core.h>

#include "cli/command.hpp"
#include "cli/driver/cluster.hpp"
#include "cli/render/grid.hpp"
#include "cli/render/layout_comparison.hpp"
#include "cli/render/layout_report.hpp"
#include "cli/render/topology_report.hpp"
#include "dsl/sharding/notation/reading.hpp"
#include "dsl/sharding/notation/translation.hpp"
#include "dsl/support/decode.hpp"
#include "dsl/support/limits.hpp"
#include "dsl/support/text_file.hpp"

namespace meshard {
namespace {

// What the command line gives to read shardings with.
struct Setting {
  Type type;
  MeshPtr mesh;
  std::vector<int> devices;
};

// "-" stands for standard input: pastes are full of quotes, and may be longer than an argument can be.
std::string pasted(const Arguments& arguments, std::string_view name) {
  const std::string text = arguments.text(name);
  return text == "-" ? read_text(text) : text;
}

Reading noted(Reading reading) {
  for (const std::string& text : reading.notes) note(text);
  return reading;
}

std::string mesh_line(const Reading& reading) {
  const Mesh& mesh = *reading.layout.mesh;
  std::string text = mesh.axes.empty() ? "one device" : "mesh " + mesh_text(mesh);
  if (reading.mesh_inferred) text += " (inferred)";
  if (mesh.devices.empty()) return text;
  constexpr int kMostIds = 16;
  return text + ", devices " + devices_text(mesh, kMostIds);
}

// Lists of devices or chunks end with "..." soon after `length` characters.
std::string notations_text(const Layout& layout, const Shape& shape, std::size_t length) {
  Table table;
  std::string last_reason;
  for (Translation& translation : translate(layout, shape, length)) {
    if (!translation.text) {
      translation.text = translation.reason == last_reason ? "none, likewise" : "none: " + translation.reason;
    } else if (const std::size_t comma = translation.text->find(',', length);
               comma != std::string::npos && translation.text->starts_with("{devices=")) {
      translation.text->replace(comma, std::string::npos, ",...}");
    }
    last_reason = translation.reason;
    table.rows.push_back({std::string(translation.name()), std::move(*translation.text)});
  }
  return table_text(table);
}

void print_report(const Arguments& arguments, const Type& type, const Reading& reading) {
  const Layout& layout = reading.layout;
  const bool all = arguments.has("--all");
  const Panel panel{.layout = layout};
  const GridOptions options = terminal_grid_options(arguments.has("--ascii"));
  // The rest of a line is for the notation's name and the entry that runs over.
  const std::size_t length = all ? std::string::npos : std::max(options.width - 40, 60);
  print(fmt::format("{} on {}: {}\n{}\n{}\n{}\n{}", type_text(type), printable(mesh_line(reading)),
                    layout_summary(type, layout), uneven_text(reading, type.shape),
                    notations_text(layout, type.shape, length), grid_text({&panel, 1}, type, options),
                    shard_table(type, layout, {.all = all})));
}

void print_notation(std::string_view name, const Layout& layout, const Shape& shape) {
  const auto notation =
      static_cast<Notation>(std::ranges::find(kNotationNames, name) - kNotationNames.begin());
  const std::optional<std::string> text = write_layout(layout, shape, notation);
  if (!text) {
    bad_input(fmt::format("{} cannot express this layout: {}", name,
                          translate(layout, shape, 0)[static_cast<std::size_t>(notation)].reason),
              "without --print, the report shows which notations can");
  }
  print(printable(*text) + "\n");
}

std::array<Layout, 2> read_sides(const std::string& text, const std::string& other, const Setting& setting) {
  const std::array<Reading, 2> sides =
      read_pair(text, other, setting.type.shape, setting.mesh, setting.devices);
  return {noted(sides[0]).layout, noted(sides[1]).layout};
}

std::string sharding_text(const Arguments& arguments, const ReadType& type) {
  if (arguments.has("SHARDING")) {
    std::string text = pasted(arguments, "SHARDING");
    if (!type.sharding.empty()) note("SHARDING is used in place of the sharding that TYPE carries");
    note_other_shape(text, type.type);
    return text;
  }
  if (!type.sharding.empty()) return type.sharding;
  if (!arguments.has("--mesh")) {
    bad_input(fmt::format("there is no SHARDING, and the type {} carries none", type_text(type.type)),
              "give one, as in: meshard layout 8x4 \"P('x')\" --mesh x=4");
  }
  note("the type names no mesh axis and there is no SHARDING, so the array is replicated");
  return "P()";
}

Status run_layout(const Arguments& arguments) {
  const Format format = format_of(arguments);
  if (arguments.has("--print") && (arguments.has("--equals") || format != Format::Text))
    bad_input("--print goes with neither --equals nor --format", "it prints one notation as a bare line");
  if (!arguments.has("--equals")) stop_when_reader_leaves();
  const ReadType type = read_type(pasted(arguments, "TYPE"));
  if (!type.note.empty()) note(type.note);
  Setting setting{type.type};
  if (arguments.has("--devices")) setting.devices = read_devices(pasted(arguments, "--devices"));
  const auto device_count =
      static_cast<int>(arguments.number("--device-count", 1, limits::kDevices).value_or(1));
  if (arguments.has("--mesh"))
    setting.mesh = read_mesh(pasted(arguments, "--mesh"), setting.devices, device_count);
  const std::string text = sharding_text(arguments, type);
  if (arguments.has("--equals")) {
    if (topology_given(arguments))
      note("--equals compares what devices hold, so the cluster makes no difference");
    return print_comparison(read_sides(text, pasted(arguments, "--equals"), setting), type.type, format);
  }

  const Reading reading = noted(read_paste(text, type.type.shape, setting.mesh, setting.devices));
  const Layout& layout = reading.layout;
  const std::optional<Cluster> cluster = cluster_of(arguments, {&layout.mesh, 1});
  const bool fits = !cluster || check_memory(cluster->topology,
                                             bytes_on_fullest_device(type.type, {&layout, 1}), "the array");
  const NamedArray array{.type = type.type, .layout = layout};
  if (arguments.has("--print")) {
    print_notation(arguments.text("--print"), layout, type.type.shape);
  } else if (format == Format::Text) {
    print_report(arguments, type.type, reading);
    if (cluster)
      print(fmt::format("\non {}:\n{}", topology_text(cluster->topology),
                        host_load_table(cluster->topology, {&array, 1})));
  } else if (format == Format::Tsv) {
    print(shard_table(type.type, layout, {.format = format}));
  } else if (format == Format::Svg) {
    const Panel panel{
        fmt::format("{} {} on {}", type_text(type.type), layout_text(layout), mesh_line(reading)), layout};
    print(grid_svg({&panel, 1}, type.type));
  } else {
    Emitter out(format);
    emit_layout_keys(out.begin_object(), type.type, layout);
    if (cluster) {
      emit_topology_keys(out, cluster->topology, fits);
      emit_host_loads(out, cluster->topology, {&array, 1});
    }
    out.end();
  }
  return Status::Success;
}

}  // namespace

Command layout_command() {
  return {
      .name = "layout",
      .summary = "Show who holds what, and the sharding in every notation",
      .example =
          "meshard layout 8x4 \"P('x', 'y')\" --mesh x=4,y=2\n"
          "meshard layout 'f32[8,4]' '{devices=[2,1,2]<=[2,2]T(1,0) last_tile_dim_replicate}' --mesh x=2,y=2 "
          "--print spec",
      .options =
          {{.name = "TYPE", .help = "The array: f32[8,4], 8x4, float32[8@x,4], ...", .required = true},
           {.name = "SHARDING", .help = "In any notation, or - for standard input; TYPE may carry it"},
           {.name = "--mesh",
            .value = "MESH",
            .help = "x=4,y=2, or a mesh as JAX, Shardy or PyTorch prints it"},
           {.name = "--devices", .value = "IDS", .help = "The device id at each mesh position: 3,1,0,2"},
           {.name = "--device-count", .value = "N", .help = "The number of devices, for a mesh size of -1"},
           {.name = "--equals",
            .value = "OTHER",
            .help = "Compare with another sharding by placement; exit 1 if they differ"},
           {.name = "--print",
            .value = "NOTATION",
            .help = "Print just this notation, as a bare line",
            .choices = {kNotationNames.begin(), kNotationNames.end()}},
           topology_option(),
           hardware_option(),
           {.name = "--all", .help = "List every shard, and cut no notation short"},
           {.name = "--ascii", .help = "Draw with plain ASCII and no colour"},
           format_option(true)},
      .run = run_layout};
}

}  // namespace meshard
