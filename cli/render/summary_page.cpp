#include "cli/render/summary_page.hpp"

#include <algorithm>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "cli/render/fitted.hpp"
#include "cli/render/plan_report.hpp"
#include "cli/render/plan_verdict.hpp"
#include "cli/system/terminal.hpp"
#include "dsl/explain/plan_advice.hpp"
#include "dsl/report/names.hpp"
#include "dsl/report/summary.hpp"
#include "dsl/sharding/notation/notation.hpp"
#include "dsl/support/decode.hpp"
#include "dsl/support/text.hpp"
#include "dsl/support/wording.hpp"

namespace meshard {
namespace {

constexpr std::size_t kLabelColumns = 9;  // of "Compute: "
// With the verdict and the notes, these keep a page under 100 lines.
constexpr std::size_t kArgumentRows = 16;
constexpr std::size_t kTransferLines = 38;
constexpr std::size_t kLiveRows = 5;
constexpr std::size_t kAdviceItems = 2;

std::size_t column_width(const Table& table, std::size_t column) {
  std::size_t width = display_width(table.header[column]);
  for (const std::vector<std::string>& row : table.rows) width = std::max(width, display_width(row[column]));
  return width;
}

// The end of a name says the most about it.
void keep_end(std::string& cell, std::size_t width) {
  if (cell.size() <= width) return;
  std::size_t start = cell.size() - width + 3;
  while (start < cell.size() && (continues_character(cell[start]) || cell[start] == '.')) ++start;
  cell = "..." + cell.substr(start);
}

// Narrows the first column to what the others leave. Names lose their brackets, and then, if `cuts`, their
// start.
std::string fitted(Table table, bool cuts) {
  constexpr std::size_t kLeastColumns = 16;
  std::size_t others = 2;
  for (std::size_t column = 1; column < table.header.size(); ++column)
    others += 2 + column_width(table, column);
  const std::size_t room = std::max(kPageColumns - std::min(others, kPageColumns), kLeastColumns);
  if (column_width(table, 0) > room) {
    for (std::vector<std::string>& row : table.rows) {
      row[0] = dotted(row[0]);
      if (cuts) keep_end(row[0], room);
    }
  }
  return table_text(table, Format::Text, 2);
}

// "P('x')" for "P('x', None, None)", and without spaces.
std::string short_layout(const Layout& layout) {
  std::string text = layout_text(layout);
  while (text.ends_with(", None)")) text.replace(text.size() - 7, 7, ")");
  return layout.is_spec() ? replaced(text, ", ", ",") : text;
}

class SummaryPage {
 public:
  SummaryPage(const PlannedProgram& planned, const std::optional<PlanEstimate>& estimate, Detail detail)
      : planned_(planned),
        plan_(planned.plan),
        estimate_(estimate),
        detail_(detail),
        grouping_(detail == Detail::Brief ? Grouping::ByFile : Grouping::ByLine),
        mesh_(**std::ranges::max_element(plan_.module->meshes, {}, &Mesh::size)) {}

  [[nodiscard]] std::string text() const {
    std::string text = wrapped("", plan_title(plan_), 0) + "\n";
    for (const auto& [label, words] : plan_verdict(planned_, estimate_, detail_ == Detail::Brief))
      text += wrapped(label, words, kLabelColumns);
    text += arguments() + transfers();
    return detail_ == Detail::Brief ? text : text + peak() + advice();
  }

 private:
  [[nodiscard]] std::size_t shown(std::size_t count, std::size_t most) const {
    return detail_ == Detail::Largest && count > most + 1 ? most : count;
  }

  [[nodiscard]] std::string per_device(std::int64_t bytes) const {
    return bytes_text(ceil_div(bytes, mesh_.size()));
  }

  [[nodiscard]] std::string arguments() const {
    const std::vector<ArgumentGroup> groups = group_arguments(plan_);
    if (groups.empty()) return "";
    const bool trains = std::ranges::any_of(groups, &ArgumentGroup::optimizer_bytes_per_device);
    Table table{{"name", "type", "sharding", "per device"}, "lllrr"};
    if (trains) table.header.emplace_back("optimizer");
    std::int64_t other_count = 0;
    std::int64_t other_bytes = 0;
    for (const ArgumentGroup& group : groups) {
      if (table.rows.size() == shown(groups.size(), kArgumentRows)) {
        other_count += group.count;
        other_bytes += group.bytes_per_device + group.optimizer_bytes_per_device;
        continue;
      }
      table.rows.push_back({times_text(group.name, group.count), type_text(group.type),
                            short_layout(group.layout), bytes_text(group.bytes_per_device)});
      if (group.optimizer_bytes_per_device > 0)
        table.rows.back().push_back(bytes_text(group.optimizer_bytes_per_device));
      table.rows.back().resize(table.header.size());
    }
    const std::string rest = fmt::format("  and {}, {} per device; --all lists them\n",
                                         counted(other_count, "other"), bytes_text(other_bytes));
    return "\nArguments, the largest first\n" + fitted(std::move(table), detail_ == Detail::Largest) +
           (other_count > 0 ? rest : "");
  }

  [[nodiscard]] std::string transfers() const {
    std::vector<TransferGroup> groups = group_transfers(plan_, grouping_);
    if (groups.empty()) return "";
    const Schedule* schedule = estimate_ && estimate_->time.schedule ? &*estimate_->time.schedule : nullptr;
    const auto exposed = [&](const TransferGroup& group) {
      return time_of(plan_, *schedule, group).exposed_seconds;
    };
    if (schedule != nullptr) std::ranges::stable_sort(groups, std::greater(), exposed);
    Table table{{"source", "pass", "collective", "axes", "array", "times", "per device",
                 schedule != nullptr ? "exposed" : "share"},
                "lllllrrr"};
    std::vector<std::string> reasons;
    std::size_t lines = 0;
    std::int64_t other_bytes = plan_.bytes_moved;
    for (const TransferGroup& group : groups) {
      constexpr std::size_t kIndent = 6;
      const bool is_long = kIndent + group.reason.size() > kPageColumns;
      std::string reason =
          group.reason.empty() ? "" : wrapped("", is_long ? dotted(group.reason) : group.reason, kIndent);
      lines += 1 + std::ranges::count(reason, '\n');
      if (detail_ == Detail::Largest && lines > kTransferLines) break;
      reasons.push_back(std::move(reason));
      table.rows.push_back(
          {group.source.empty() ? "-" : group.source, group.backward ? "backward" : "forward",
           group.collective, group.axes.empty() ? "-" : replaced(group.axes, ", ", "+"),
           type_text(group.type), std::to_string(group.times), per_device(group.bytes),
           schedule != nullptr ? seconds_text(exposed(group)) : share_text(group.bytes, plan_.bytes_moved)});
      other_bytes -= group.bytes;
    }
    if (std::ranges::none_of(groups, &TransferGroup::backward)) {
      table.header.erase(table.header.begin() + 1);
      table.alignment.erase(1, 1);
      for (std::vector<std::string>& row : table.rows) row.erase(row.begin() + 1);
    }
    const std::string aligned = fitted(std::move(table), detail_ == Detail::Largest);
    const std::vector<std::string_view> rows = lines_of(aligned);
    std::string text = fmt::format("\nTransfers, the dearest first\n{}\n", rows[0]);
    for (std::size_t i = 0; i < reasons.size(); ++i) text += fmt::format("{}\n{}", rows[i + 1], reasons[i]);
    if (reasons.size() == groups.size()) return text;
    return text + fmt::format("  and {}, {} per device ({}); --all lists them\n",
                              counted(std::ssize(groups) - std::ssize(reasons), "other"),
                              per_device(other_bytes), share_text(other_bytes, plan_.bytes_moved));
  }

  [[nodiscard]] std::string peak() const {
    const std::vector<LiveGroup> groups = group_live_arrays(plan_);
    if (groups.empty()) return "";
    Table table{{"made at", "type", "held as", "per device"}, "lllr"};
    std::int64_t other_count = 0;
    std::int64_t other_bytes = 0;
    for (const LiveGroup& group : groups) {
      if (table.rows.size() == shown(groups.size(), kLiveRows)) {
        other_count += group.count;
        other_bytes += group.bytes_per_device;
      } else {
        table.rows.push_back({times_text(group.source, group.count), type_text(group.type),
                              short_layout(group.layout), bytes_text(group.bytes_per_device)});
      }
    }
    const std::string rest =
        fmt::format("  and {}, {} per device\n", counted(other_count, "other"), bytes_text(other_bytes));
    return fmt::format(
        "\nLive beside the arguments at the peak, at {}\n{}{}",
        printable(source_name(*plan_.module, plan_.steps[plan_.peak_step].location, grouping_)),
        fitted(std::move(table), detail_ == Detail::Largest), other_count > 0 ? rest : "");
  }

  [[nodiscard]] std::string advice() const {
    if (plan_.partitioner == Partitioner::Xla) return "";
    std::vector<PlanAdvice> found = advise_on_plan(planned_.module(), plan_);
    if (found.empty()) return "";
    std::ranges::stable_sort(found, std::greater{},
                             [](const PlanAdvice& item) { return item.advice.xla_bytes; });
    std::string text = "\nReshards that XLA would make by involuntary full rematerialization\n";
    const std::size_t count = shown(found.size(), kAdviceItems);
    for (const PlanAdvice& item : std::span(found).first(count)) {
      std::vector<std::string> stops;
      stops.reserve(item.advice.fix.size());
      for (const Sharding& stop : item.advice.fix) stops.push_back(spec_text(*item.from.mesh, stop));
      const std::string fix =
          stops.empty() ? "no constraint would save bytes"
                        : fmt::format("constraining it to {} first brings that down to about {}",
                                      join(stops, " and then "), bytes_text(item.advice.fixed_bytes));
      text += wrapped(
          "",
          fmt::format("{}: {} from {} to {} moves {}; {}",
                      times_text(source_name(planned_.module(), item.location, grouping_), item.count),
                      type_text(planned_.module().type(item.value)), short_layout(item.from),
                      short_layout(item.to), bytes_text(item.advice.xla_bytes), fix),
          2);
    }
    if (count == found.size()) return text;
    return text + fmt::format("  and {}; --all lists them\n",
                              counted(std::ssize(found) - static_cast<std::int64_t>(count), "other"));
  }

  const PlannedProgram& planned_;
  const Plan& plan_;
  const std::optional<PlanEstimate>& estimate_;
  Detail detail_;
  Grouping grouping_;
  const Mesh& mesh_;  // the largest
};

}  // namespace

std::string summary_text(const PlannedProgram& planned, const std::optional<PlanEstimate>& estimate,
                         Detail detail) {
  return SummaryPage(planned, estimate, detail).text();
}

}  // namespace meshard
