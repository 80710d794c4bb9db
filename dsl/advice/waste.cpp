#include "dsl/advice/waste.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "dsl/explain/subtotals.hpp"
#include "dsl/report/summary.hpp"
#include "dsl/report/transfers.hpp"

namespace meshard {
namespace {

// XLA gives no line to what it does for the arguments and results.
constexpr const char* kNoLine = "(no line)";

using BytesByText = std::map<std::string, std::int64_t>;

struct LineTotals {
  std::int64_t dumped = 0, predicted = 0, planned = 0, fixed = 0;
  BytesByText dumped_collectives, predicted_collectives;
  std::map<std::string, BytesByText> reasons;  // by predicted collective
};

std::string dearest(const BytesByText& bytes) {
  return bytes.empty() ? "" : std::ranges::max_element(bytes, {}, &BytesByText::value_type::second)->first;
}

// A dump may have a collective that is not predicted.
std::string reason_for(const LineTotals& line, const std::string& collective) {
  if (line.reasons.contains(collective)) return dearest(line.reasons.at(collective));
  if (line.reasons.empty()) return "";
  const std::string other = dearest(line.predicted_collectives);
  return "predicted as " + other + ": " + dearest(line.reasons.at(other));
}

std::string line_name(const Plan& plan, const Step& step) {
  const bool has_frame = ir::source_text(*plan.module, step.location).has_value();
  const bool has_frames = !plan.module->context->sources.empty();
  return has_frame || !has_frames ? source_name(*plan.module, step.location, Grouping::ByLine) : kNoLine;
}

}  // namespace

std::int64_t LineWaste::waste() const { return xla_bytes - std::min(plan_bytes, fixed_bytes); }

std::vector<LineWaste> waste_by_line(const Plan& plan, const FixSearch& search, const ModuleTables* dump) {
  std::map<std::string, LineTotals> lines;
  for (const Communication& transfer : communications(plan))
    lines[line_name(plan, transfer.step)].planned += transfer.bytes();
  for (const Communication& transfer : communications(search.after))
    lines[line_name(search.after, transfer.step)].fixed += transfer.bytes();
  for (const Communication& transfer : communications(search.before)) {
    LineTotals& line = lines[line_name(search.before, transfer.step)];
    line.predicted += transfer.bytes();
    const std::string axes = axes_text(*transfer.source.layout.mesh, transfer.phase.axes);
    const std::string collective =
        std::string(collective_name(transfer.phase.collective)) + (axes.empty() ? "" : " over " + axes);
    line.predicted_collectives[collective] += transfer.bytes();
    line.reasons[collective][transfer.reason] += transfer.bytes();
  }
  for (const CollectiveRow& row : dump != nullptr ? dump->collectives : std::vector<CollectiveRow>()) {
    for (const CollectiveSite& site : row.sites) {
      const std::string path = site.source.text();
      LineTotals& line = lines[site.source.file.empty() ? kNoLine : path.substr(path.rfind('/') + 1)];
      line.dumped += site.bytes_moved.value_or(0);
      line.dumped_collectives[row.seen.op + " over " + axes_label(row)] += site.bytes_moved.value_or(0);
    }
  }

  std::vector<LineWaste> found;
  for (const auto& [source, line] : lines) {
    const std::int64_t xla = dump != nullptr ? line.dumped : line.predicted;
    const std::int64_t fixed = std::max<std::int64_t>(xla + line.fixed - line.predicted, 0);
    const std::string collective =
        dearest(dump != nullptr ? line.dumped_collectives : line.predicted_collectives);
    if (xla > 0 || line.planned > 0 || fixed > 0)
      found.push_back({source, xla, line.planned, fixed, collective, reason_for(line, collective)});
  }
  std::ranges::stable_sort(found, {},
                           [](const LineWaste& line) { return std::pair(-line.waste(), -line.xla_bytes); });
  return found;
}

}  // namespace meshard
