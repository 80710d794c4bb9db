// The page that `meshard plan` prints. Rows that differ only in the turn of a loop, or in the member of a
// family, are printed once with their number.
#include <algorithm>
#include <array>
#include <map>

#include <fmt/core.h>

#include "cli/render/plan_report.hpp"
#include "dsl/report/summary.hpp"
#include "dsl/report/transfers.hpp"
#include "dsl/sharding/notation/notation.hpp"
#include "dsl/support/decode.hpp"
#include "dsl/support/text.hpp"
#include "dsl/support/wording.hpp"

namespace meshard {
namespace {

using Cells = std::vector<std::string>;

struct Row {
  std::string name;
  Cells cells;
  std::string remark;
  std::int64_t bytes = 0;  // of all that it stands for
  std::int64_t times = 1;
};

// Keeps rows in order of first appearance.
class Rows {
 public:
  void add(Row row) {
    Cells key = row.cells;
    key.push_back(without_indices(row.name));
    key.push_back(without_indices(row.remark));
    const auto [known, is_new] = positions_.try_emplace(std::move(key), rows_.size());
    if (is_new) {
      rows_.push_back(std::move(row));
      return;
    }
    Row& first = rows_[known->second];
    if (first.name != row.name) first.name = without_indices(row.name);
    if (first.remark != row.remark) first.remark = without_indices(row.remark);
    first.bytes = checked_add(first.bytes, row.bytes);
    ++first.times;
  }

  std::vector<Row>& list() { return rows_; }

 private:
  std::vector<Row> rows_;
  std::map<Cells, std::size_t> positions_;
};

class PlanPage {
 public:
  explicit PlanPage(const PlannedProgram& planned)
      : module_(planned.module()),
        namings_(planned.program.namings),
        plan_(planned.plan),
        labels_(planned.labels) {}

  [[nodiscard]] std::string text() const {
    return meshes() + shardings() + transfers() + totals() + memory() + summary() + notes();
  }

 private:
  [[nodiscard]] std::string placement(const Layout& layout) const {
    return layout_text(layout) + (module_.meshes.size() > 1 ? " on " + layout.mesh->name : "");
  }

  // A pasted mesh has no name, which leaves a gap. It stays, since users' golden files record this text.
  [[nodiscard]] std::string meshes() const {
    std::string text;
    for (const MeshPtr& mesh : module_.meshes) {
      text += printable(fmt::format("Mesh {}: {} ({})", mesh->name, mesh_text(*mesh),
                                    counted(mesh->size(), "device"))) +
              "\n";
    }
    return text;
  }

  [[nodiscard]] std::string shardings() const {
    Rows rows;
    const auto add = [&](std::string name, int line, const Type& type, const Layout& layout) {
      rows.add({std::move(name),
                {std::to_string(line), type_text(type), placement(layout),
                 bytes_text(bytes_per_device(type, layout))}});
    };
    for (const auto& [name, value, line] : namings_) {
      const bool is_input =
          name == module_.values[value].name && std::ranges::binary_search(module_.main.arguments, value);
      add((is_input ? "input " : "") + name, line, module_.type(value), *plan_.layouts[value]);
    }
    for (std::size_t i = 0; i < module_.outputs.size(); ++i) {
      const Array& array = plan_.arrays[plan_.outputs[i]];
      add("output " + module_.outputs[i].name, module_.outputs[i].location.line, array.type, array.layout);
    }
    Table table{{"line", "value", "type", "sharding", "per device"}, "rlllr"};
    for (const Row& row : rows.list())
      table.rows.push_back(
          {row.cells[0], times_text(row.name, row.times), row.cells[1], row.cells[2], row.cells[3]});
    return table.rows.empty()
               ? ""
               : "\nShardings, as JAX would propagate them\n" + table_text(table, Format::Text, 2);
  }

  [[nodiscard]] std::string transfers() const {
    Rows rows;
    for (const Communication& step : communications(plan_)) {
      if (step.bytes() == 0) continue;
      const Mesh& mesh = *step.source.layout.mesh;
      const std::int64_t each = ceil_div(step.phase.bytes_moved, step.result.layout.mesh->size());
      rows.add({labels_[step.result.value],
                {std::to_string(step.step.location.line), std::string(collective_name(step.phase.collective)),
                 step.phase.axes.empty() ? "-" : axes_text(mesh, step.phase.axes), bytes_text(each)},
                step.reason,
                step.bytes()});
    }
    if (rows.list().empty()) return "\nNo transfers: every device has all that it needs\n";
    Table table{{"line", "value", "collective", "axes", "per device", "in all", "share"}, "rlllrrr"};
    for (const Row& row : rows.list()) {
      table.rows.push_back({row.cells[0], times_text(row.name, row.times), row.cells[1], row.cells[2],
                            row.cells[3], bytes_text(row.bytes), share_text(row.bytes, plan_.bytes_moved)});
    }
    // Each reason goes on a line of its own, under the name of the value.
    const std::string aligned = table_text(table, Format::Text, 2);
    const std::vector<std::string_view> lines = lines_of(aligned);
    const std::string indent(lines[0].find("value") + 2, ' ');
    std::string text =
        fmt::format("\nTransfers, as {}\n{}\n",
                    plan_.partitioner == Partitioner::Xla ? "XLA would make them"
                                                          : "meshard would make them (XLA's may differ)",
                    lines[0]);
    for (std::size_t i = 0; i < table.rows.size(); ++i) {
      text += fmt::format("{}\n{}{}\n", lines[lines.size() - table.rows.size() + i], indent,
                          printable(rows.list()[i].remark));
    }
    return text;
  }

  [[nodiscard]] std::string totals() const {
    std::string text;
    const auto add = [&](const char* heading, const std::vector<Total>& totals) {
      Table table{{heading, "steps", "in all", "share"}, "lrrr"};
      for (const Total& total : totals) {
        table.rows.push_back({total.name, std::to_string(total.steps), bytes_text(total.bytes),
                              share_text(total.bytes, plan_.bytes_moved)});
      }
      text += "\n" + table_text(table, Format::Text, 2);
    };
    if (plan_.bytes_moved == 0) return text;
    add("by collective", totals_by_collective(plan_));
    add("by axes", totals_by_axes(plan_));
    return text;
  }

  [[nodiscard]] std::string memory() const {
    constexpr std::size_t kListed = 10;
    if (plan_.steps.empty()) return "";
    Rows live;
    for (const ArrayId id : live_at_peak(plan_)) {
      const Array& array = plan_.arrays[id];
      const std::string& label = labels_[array.value];
      live.add(
          {plan_.module->values[own_value(plan_, array.value)].name.empty() ? "temporary of " + label : label,
           {type_text(array.type), placement(array.layout)},
           "",
           bytes_per_device(array.type, array.layout)});
    }
    std::vector<Row>& rows = live.list();
    std::ranges::stable_sort(rows, std::greater{}, &Row::bytes);
    if (rows.size() > kListed + 1) {
      Row rest{.cells = {"", ""}};
      std::int64_t arrays = 0;
      for (; rows.size() > kListed; rows.pop_back()) {
        rest.bytes = checked_add(rest.bytes, rows.back().bytes);
        arrays += rows.back().times;
      }
      rest.name = counted(arrays, "other");
      rows.push_back(std::move(rest));
    }
    Table table{{"value", "type", "held as", "together"}, "lllr"};
    for (const Row& row : rows)
      table.rows.push_back(
          {times_text(row.name, row.times), row.cells[0], row.cells[1], bytes_text(row.bytes)});
    const Step& peak = plan_.steps[plan_.peak_step];
    const std::string label = peak.results.empty() ? "line " : labels_[plan_.arrays[peak.result()].value];
    return fmt::format("\nLive on a device at the peak, on line {}{}\n{}", peak.location.line,
                       label.starts_with("line ") ? "" : " (" + printable(label) + ")",
                       table_text(table, Format::Text, 2));
  }

  [[nodiscard]] std::string summary() const {
    std::int64_t steps = 0;
    for (const Total& total : totals_by_collective(plan_)) steps += total.steps;
    return fmt::format(
        "\nPlan:    {}\nMoved:   {} in {}, summed over devices\nMemory:  {} per device at the peak\nCompute: "
        "{} per "
        "device\n",
        whose_plan(plan_.partitioner), bytes_text(plan_.bytes_moved), counted(steps, "step"),
        bytes_text(plan_.peak_bytes_per_device), flops_text(plan_.flops_per_device));
  }

  [[nodiscard]] std::string notes() const {
    std::string text;
    for (const std::string& caveat : plan_caveats(plan_, Grouping::ByLine))
      text += "Note:    " + caveat + "\n";
    return text;
  }

  const ir::Module& module_;
  const std::vector<Naming>& namings_;
  const Plan& plan_;
  const IdVector<ir::ValueId, std::string>& labels_;
};

}  // namespace

std::string_view whose_plan(Partitioner partitioner) {
  return partitioner == Partitioner::Xla
             ? "XLA's, as predicted; --partitioner meshard gives meshard's own, and --against compares them"
             : "meshard's own; --partitioner xla predicts XLA's, and --against compares them";
}

std::string flops_text(double flops) {
  constexpr std::array kUnits = {"", "k", "M", "G", "T", "P", "E"};
  std::size_t unit = 0;
  for (; flops >= 999.5 && unit + 1 < kUnits.size(); ++unit) flops /= 1000;
  return fmt::format("{:.3g} {}flop", flops, kUnits[unit]);
}

std::string share_text(std::int64_t part, std::int64_t whole) {
  const double percent =
      100 * static_cast<double>(part) / static_cast<double>(std::max<std::int64_t>(whole, 1));
  return part > 0 && percent < 1 ? "<1%" : fmt::format("{:.0f}%", percent);
}

std::string times_text(const std::string& name, std::int64_t count) {
  return count == 1 ? name : fmt::format("{} x{}", name, count);
}

std::string plan_text(const PlannedProgram& planned) { return PlanPage(planned).text(); }

}  // namespace meshard
