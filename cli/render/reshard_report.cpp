#include "cli/render/reshard_report.hpp"

#include <array>

#include <fmt/core.h>

#include "cli/render/advice_report.hpp"
#include "cli/render/grid.hpp"
#include "cli/render/layout_report.hpp"
#include "cli/render/topology_report.hpp"
#include "dsl/cost/plan_time.hpp"
#include "dsl/sharding/notation/notation.hpp"
#include "dsl/support/decode.hpp"
#include "dsl/support/wording.hpp"

namespace meshard {
namespace {

// A move between two devices.
struct ListedMessage {
  const Move* move;
  int from, to;

  // Whether it carries partial values, a finished value straight from the source, or one passed on.
  [[nodiscard]] const char* action(Mode source_mode) const {
    if (move->forwarded) return "forward";
    return source_mode == Mode::Replica ? "copy" : "fold";
  }
};

std::vector<ListedMessage> messages_of(const ReshardReport& report) {
  const auto source = index_map_of(report.from, report.type.shape);
  const auto target = index_map_of(report.to, report.type.shape);
  std::vector<ListedMessage> messages;
  for (const Move& move : *report.moves) {
    if (move.from.empty()) continue;
    const ListedMessage message{&move, (move.forwarded ? target : source)->devices[move.from.front()],
                                target->devices[move.to]};
    if (message.from != message.to) messages.push_back(message);
  }
  return messages;
}

Estimate estimate_of(const ReshardReport& report) {
  return estimate_transfer(report.cluster->topology, report.from.mesh, report.phases, report.traffic,
                           report.from.mode() != Mode::Replica);
}

void emit_side(Emitter& out, const Layout& layout, const Shape& shape) {
  out.begin_object(true)
      .key("mesh")
      .string(mesh_text(*layout.mesh))
      .key("mode")
      .string(mode_name(layout.mode()));
  if (const std::optional<Sharding> sharding = as_sharding(layout, shape)) {
    out.key("spec").string(spec_text(*layout.mesh, *sharding));
  } else {
    out.key("spec").null();
  }
  out.end();
}

void emit_busiest(Emitter& out, const char* bytes_key, const char* device_key,
                  const std::vector<ByteCount>& flows) {
  const Busiest most = busiest(flows);
  out.key(bytes_key).integer(most.bytes).key(device_key);
  most.bytes > 0 ? out.integer(most.device) : out.null();
}

void emit_report(const ReshardReport& report, Format format) {
  const Mesh& mesh = *report.from.mesh;
  Emitter out(format);
  out.begin_object().key("type").string(type_text(report.type));
  emit_side(out.key("from"), report.from, report.type.shape);
  emit_side(out.key("to"), report.to, report.type.shape);
  out.key("steps").begin_array();
  for (const Phase& phase : report.phases) {
    out.begin_object(true)
        .key("op")
        .string(collective_name(phase.collective))
        .key("axes")
        .axes(mesh, phase.axes);
    out.key("bytes_moved").integer(phase.bytes_moved).end();
  }
  out.end()
      .key("bytes_moved")
      .integer(report.traffic.total.bytes)
      .key("lower_bound")
      .integer(report.lower_bound);
  emit_busiest(out, "max_bytes_sent", "busiest_sender", report.traffic.sent);
  emit_busiest(out, "max_bytes_received", "busiest_receiver", report.traffic.received);
  out.key("staging_bytes").integer(kStagingBytes);
  if (report.advice) {
    emit_advice_keys(out.key("xla_rematerialization").begin_object(true), *report.advice, mesh);
    out.end();
  }
  if (report.cluster) {
    emit_topology_keys(out, report.cluster->topology, report.fits_in_memory);
    emit_links(out, report.cluster->topology, report.from.mesh);
    emit_estimate_keys(out, estimate_of(report));
  }
  if (report.run) {
    out.key("run")
        .begin_object(true)
        .key("backend")
        .string(report.run->backend)
        .key("verified")
        .boolean(report.run->problems.empty());
    out.key("bytes_moved")
        .integer(report.run->bytes_moved)
        .key("execute_seconds")
        .real(report.run->execute_seconds)
        .end();
  }
  if (report.moves) {
    out.key("transfers").begin_array();
    for (const ListedMessage& message : messages_of(report)) {
      out.begin_object(true).key("from").integer(message.from).key("to").integer(message.to);
      out.key("index").index(message.move->box).key("round").integer(message.move->round);
      out.key("action").string(message.action(report.from.mode())).end();
    }
    out.end();
  }
  out.end();
}

std::string size_cell(std::int64_t bytes, Format format) {
  return format == Format::Tsv ? std::to_string(bytes) : bytes_text(bytes);
}

std::string step_table(const ReshardReport& report, Format format) {
  Table table{.header = {"step", "op", "axes", "bytes"}, .alignment = "rllr"};
  for (const Phase& phase : report.phases) {
    table.rows.push_back({std::to_string(table.rows.size() + 1),
                          std::string(collective_name(phase.collective)),
                          axes_text(*report.from.mesh, phase.axes), size_cell(phase.bytes_moved, format)});
  }
  return table_text(table, format);
}

std::string message_table(const ReshardReport& report, Format format) {
  Table table{.header = {"round", "from", "to", "index", "bytes", "action"}, .alignment = "rrrlrl"};
  for (const ListedMessage& message : messages_of(report)) {
    const Move& move = *message.move;
    table.rows.push_back({std::to_string(move.round), std::to_string(message.from),
                          std::to_string(message.to), box_text(move.box),
                          size_cell(volume(move.box) * byte_width(report.type.dtype), format),
                          message.action(report.from.mode())});
  }
  return table_text(table, format);
}

std::string field(std::string_view label, const std::string& text) {
  return fmt::format("{:<18}{}\n", label, text);
}

std::string side_title(const ReshardReport& report, const Layout& layout) {
  std::string title = layout_text(layout);
  if (same_mesh(*report.from.mesh, *report.to.mesh)) return title;
  const Mesh& mesh = *layout.mesh;
  title += " on " + mesh_text(mesh);
  if (mesh.devices.empty()) return title;
  constexpr int kShown = 8;
  return fmt::format("{} (devices {})", title, devices_text(mesh, kShown));
}

std::string totals_text(const ReshardReport& report) {
  const auto device_text = [](const Busiest& most) {
    return fmt::format("device {}, {}", most.device, bytes_text(most.bytes));
  };
  std::string text = field("moved", fmt::format("{} (lower bound {})", bytes_text(report.traffic.total.bytes),
                                                bytes_text(report.lower_bound)));
  if (report.traffic.total.bytes == 0) return text;
  text += field("busiest sender", device_text(busiest(report.traffic.sent)));
  text += field("busiest receiver", device_text(busiest(report.traffic.received)));
  if (!report.cluster) return text;
  const Estimate estimate = estimate_of(report);
  text += field("topology", topology_text(report.cluster->topology));
  if (const std::string links = links_text(report.cluster->topology, report.from.mesh); !links.empty())
    text += field("links", links);
  text += field("within hosts", bytes_text(estimate.bytes_within_hosts));
  text += field("between hosts", bytes_text(estimate.bytes_between_hosts));
  return text + field("estimated time", seconds_text(estimate.seconds));
}

std::string report_text(const ReshardReport& report, bool ascii) {
  const Type& type = report.type;
  std::string text = fmt::format("{}, {}", type_text(type), bytes_text(byte_size(type)));
  if (same_mesh(*report.from.mesh, *report.to.mesh))
    text += ", on " + printable(mesh_text(*report.from.mesh));
  const std::array<Panel, 2> panels = {Panel{"from", report.from}, Panel{"to", report.to}};
  text += "\n";
  for (const Panel& panel : panels) {
    text += fmt::format("{:<6}{}: {}\n", panel.title, printable(side_title(report, panel.layout)),
                        layout_summary(type, panel.layout));
  }
  text += "\n" + grid_text(panels, type, terminal_grid_options(ascii)) + "\n";
  text += report.phases.empty() ? "The layouts are equivalent: the result is a view, and nothing is copied.\n"
                                : step_table(report, Format::Text) + "\n" + totals_text(report);
  if (const std::optional<ReshardTrial>& run = report.run) {
    text += field(
        "ran", fmt::format("in {} on {}, copying {} between devices; {}", seconds_text(run->execute_seconds),
                           run->backend, bytes_text(run->bytes_moved),
                           run->problems.empty() ? "every chunk verified" : "THE DATA IS WRONG"));
  }
  if (report.advice) text += "\n" + advice_text(*report.advice, *report.from.mesh, "x");
  if (report.moves && report.traffic.total.bytes > 0) text += "\n" + message_table(report, Format::Text);
  return text;
}

}  // namespace

void print_reshard(const ReshardReport& report, Format format, bool ascii) {
  if (format == Format::Text) {
    print(report_text(report, ascii));
  } else if (format == Format::Tsv) {
    print(report.moves ? message_table(report, format) : step_table(report, format));
  } else if (format == Format::Svg) {
    const std::array<Panel, 2> panels = {Panel{"from " + side_title(report, report.from), report.from},
                                         Panel{"to " + side_title(report, report.to), report.to}};
    print(grid_svg(panels, report.type));
  } else {
    emit_report(report, format);
  }
}

}  // namespace meshard
