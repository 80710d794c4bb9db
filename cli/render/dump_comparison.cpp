#include "cli/render/dump_comparison.hpp"

#include <cstdlib>
#include <utility>

#include <fmt/core.h>

#include "cli/render/emitter.hpp"
#include "cli/render/fitted.hpp"
#include "dsl/explain/subtotals.hpp"
#include "dsl/sharding/notation/notation.hpp"
#include "dsl/support/decode.hpp"
#include "dsl/support/wording.hpp"

namespace meshard {
namespace {

struct DumpComparison {
  std::string name;
  std::int64_t bytes_before = 0, bytes_after = 0;
  bool is_timed = false;
  double seconds_before = 0, seconds_after = 0;
  std::vector<SubtotalChange> by_collective, by_source;
  std::vector<std::string> notes;
};

DumpComparison compare_pair(const ModulePair& pair) {
  const ModuleTables absent;
  const ModuleTables& before = pair.before != nullptr ? *pair.before : absent;
  const ModuleTables& after = pair.after != nullptr ? *pair.after : absent;
  DumpComparison comparison{.name = pair.after != nullptr ? after.name : before.name,
                            .bytes_before = before.bytes_moved,
                            .bytes_after = after.bytes_moved,
                            .is_timed = before.seconds || after.seconds,
                            .seconds_before = before.seconds.value_or(0),
                            .seconds_after = after.seconds.value_or(0),
                            .by_collective = subtotal_changes(before, after, TotalBy::KindAndAxes)};
  if (before.has_sources || after.has_sources)
    comparison.by_source = subtotal_changes(before, after, TotalBy::Source);
  std::vector<std::string>& notes = comparison.notes;
  for (const auto& [side, module] : {std::pair{"before", pair.before}, {"after", pair.after}}) {
    if (module == nullptr) {
      notes.push_back(fmt::format("{}: the dump has no such module", side));
      continue;
    }
    for (const std::string& line : module->notes) notes.push_back(fmt::format("{}: {}", side, line));
    if (module->unreadable > 0)
      notes.push_back(fmt::format("{}: {} of unknown size", side, counted(module->unreadable, "collective")));
  }
  if (before.mesh && after.mesh && mesh_text(*before.mesh) != mesh_text(*after.mesh)) {
    notes.push_back(fmt::format("the mesh was {} and is {}, so an axis of one name may differ",
                                mesh_text(*before.mesh), mesh_text(*after.mesh)));
  } else if (before.mesh_is_inferred || after.mesh_is_inferred) {
    notes.emplace_back("the axes are inferred; --mesh gives your names");
  }
  return comparison;
}

std::string signed_bytes_text(std::int64_t change) {
  if (change == 0) return "0 B";
  return (change > 0 ? "+" : "-") + bytes_text(std::abs(change));
}

std::string changes_table(const std::vector<SubtotalChange>& changes, bool by_source, bool all) {
  Table table{.header = {by_source ? "source" : "collective", "times", "before", "after", "change"},
              .alignment = "lrrrr"};
  for (const SubtotalChange& change : changes) {
    table.rows.push_back({change.label, fmt::format("{} -> {}", change.before.times, change.after.times),
                          bytes_text(change.before.bytes), bytes_text(change.after.bytes),
                          signed_bytes_text(change.after.bytes - change.before.bytes)});
  }
  return fitted_table(std::move(table), by_source ? "s----" : "e----", all);
}

std::string dump_comparison_text(const DumpComparison& comparison, bool all) {
  const std::string heading =
      comparison.name.empty() ? "Module without a header" : "Module " + printable(comparison.name);
  std::string text = elided(heading, kPageColumns) + "\n" +
                     changes_table(comparison.by_collective, false, all) +
                     changes_table(comparison.by_source, true, all) + "\n";
  text +=
      fitted_field("moved", fmt::format("{} before, {} after: {}", bytes_text(comparison.bytes_before),
                                        bytes_text(comparison.bytes_after),
                                        signed_bytes_text(comparison.bytes_after - comparison.bytes_before)));
  if (comparison.is_timed)
    text +=
        fitted_field("time", fmt::format("about {} before, {} after", seconds_text(comparison.seconds_before),
                                         seconds_text(comparison.seconds_after)));
  for (const std::string& line : comparison.notes) text += fitted_field("note", line);
  return text;
}

void emit_changes(Emitter& out, const char* label, const std::vector<SubtotalChange>& changes) {
  out.begin_array();
  for (const SubtotalChange& change : changes) {
    out.begin_object(true).key(label).string(change.label);
    out.key("times_before").integer(change.before.times).key("times_after").integer(change.after.times);
    out.key("bytes_before").integer(change.before.bytes).key("bytes_after").integer(change.after.bytes).end();
  }
  out.end();
}

void emit_dump_comparisons(const std::vector<DumpComparison>& comparisons, Format format) {
  Emitter out(format);
  out.begin_object().key("comparisons").begin_array();
  for (const DumpComparison& comparison : comparisons) {
    out.begin_object().key("name").string(comparison.name);
    out.key("bytes_before")
        .integer(comparison.bytes_before)
        .key("bytes_after")
        .integer(comparison.bytes_after);
    if (comparison.is_timed)
      out.key("seconds_before")
          .real(comparison.seconds_before)
          .key("seconds_after")
          .real(comparison.seconds_after);
    emit_changes(out.key("collectives"), "collective", comparison.by_collective);
    emit_changes(out.key("sources"), "source", comparison.by_source);
    out.key("notes").strings(comparison.notes, comparison.notes.empty()).end();
  }
  out.end().end();
}

void print_changes_tsv(const std::vector<DumpComparison>& comparisons) {
  Table table{
      .header = {"module", "by", "what", "times_before", "times_after", "bytes_before", "bytes_after"}};
  for (const DumpComparison& comparison : comparisons) {
    for (const auto& [by, changes] :
         {std::pair{"collective", &comparison.by_collective}, {"source", &comparison.by_source}}) {
      for (const SubtotalChange& change : *changes) {
        table.rows.push_back({comparison.name, by, change.label, std::to_string(change.before.times),
                              std::to_string(change.after.times), std::to_string(change.before.bytes),
                              std::to_string(change.after.bytes)});
      }
    }
    if (comparison.is_timed) {
      note(fmt::format("{} takes about {} before, {} after", comparison.name,
                       seconds_text(comparison.seconds_before), seconds_text(comparison.seconds_after)));
    }
    for (const std::string& line : comparison.notes) note(comparison.name + ", " + line);
  }
  print(table_text(table, Format::Tsv));
}

}  // namespace

void print_dump_comparison(std::span<const ModuleTables> before, std::span<const ModuleTables> after,
                           Format format, bool all) {
  std::vector<DumpComparison> comparisons;
  for (const ModulePair& pair : pair_modules(before, after)) comparisons.push_back(compare_pair(pair));
  if (format == Format::Tsv) {
    print_changes_tsv(comparisons);
  } else if (format != Format::Text) {
    emit_dump_comparisons(comparisons, format);
  } else {
    for (const DumpComparison& comparison : comparisons)
      print((&comparison == comparisons.data() ? "" : "\n") + dump_comparison_text(comparison, all));
  }
}

}  // namespace meshard
