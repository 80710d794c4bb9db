#include "cli/render/explain_report.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "cli/render/emitter.hpp"
#include "cli/render/fitted.hpp"
#include "cli/render/layout_report.hpp"
#include "dsl/explain/subtotals.hpp"
#include "dsl/sharding/notation/notation.hpp"
#include "dsl/support/decode.hpp"
#include "dsl/support/wording.hpp"

namespace meshard {
namespace {

using Bytes = std::optional<std::int64_t>;

void emit_text(Emitter& out, const char* key, const std::string& text) {
  text.empty() ? out.key(key).null() : out.key(key).string(text);
}

void emit_occurrences(Emitter& out, const Occurrences& seen) {
  out.key("count").integer(seen.count).key("line").integer(seen.first_line);
  out.key("names").strings(seen.names);
}

std::string spec_of(const std::optional<Layout>& layout) {
  return layout && layout->is_spec() ? spec_text(*layout->mesh, layout->sharding) : "";
}

std::vector<std::string> fix_of(const Finding& finding) {
  std::vector<std::string> specs;
  specs.reserve(finding.fix.size());
  for (const Sharding& stop : finding.fix) specs.push_back(spec_text(*finding.mesh, stop));
  return specs;
}

// Most notations need the shape.
void emit_side(Emitter& out, const Finding& finding, const std::optional<Layout>& layout,
               const std::string& hlo) {
  if (layout && finding.type) {
    emit_notations(out, *layout, finding.type->shape);
    return;
  }
  emit_text(out.begin_object(), "spec", spec_of(layout));
  emit_text(out, "hlo", hlo);
  out.end();
}

void emit_finding(Emitter& out, const Finding& finding) {
  emit_occurrences(out.begin_object().key("kind").string("full-rematerialization"), finding.seen);
  emit_text(out, "op_name", finding.seen.op_name);
  emit_text(out, "mesh", finding.mesh ? mesh_text(*finding.mesh) : "");
  emit_text(out, "type", finding.type ? finding.type->text() : "");
  finding.type ? out.key("shape").integers(finding.type->shape) : out.key("shape").null();
  emit_side(out.key("from"), finding, finding.from, finding.seen.from);
  emit_side(out.key("to"), finding, finding.to, finding.seen.to);
  out.key("xla_bytes").integer_or_null(finding.xla_bytes);
  out.key("lower_bound").integer_or_null(finding.lower_bound);
  out.key("fix").strings(fix_of(finding));
  out.key("fixed_bytes").integer_or_null(finding.fixed_bytes);
  out.key("notes").strings(finding.notes, finding.notes.empty());
  out.end();
}

std::string python_line_text(const CollectiveSite& site) {
  return site.source.file.empty() ? "" : site.source.text();
}

void emit_sites(Emitter& out, const CollectiveRow& row) {
  out.key("times").integer(row.times).key("sites").begin_array();
  for (const CollectiveSite& site : row.sites) {
    emit_text(out.begin_object(), "source", python_line_text(site));
    emit_text(out, "name", site.name);
    out.key("line").integer(site.first_line).key("times").integer(site.times);
    out.key("bytes_moved").integer_or_null(site.bytes_moved).end();
  }
  out.end();
}

void emit_subtotals(Emitter& out, const ModuleTables& module, TotalBy by) {
  out.begin_object(true);
  for (const Subtotal& total : subtotals(module, by)) out.key(total.label).integer(total.bytes);
  out.end();
}

void emit_module(Emitter& out, const ModuleTables& module) {
  emit_text(out.begin_object(), "name", module.name);
  if (!module.file.empty()) out.key("file").string(module.file);
  out.key("count").integer(module.count);
  emit_text(out, "mesh", module.mesh ? mesh_text(*module.mesh) : "");
  out.key("values").begin_array();
  for (const ValueRow& row : module.values) {
    emit_occurrences(out.begin_object(true), row.seen);
    emit_text(out.key("type").string(row.type), "spec", row.spec);
    out.key("sharding")
        .string(row.seen.sharding)
        .key("bytes_per_device")
        .integer_or_null(row.bytes_per_device);
    if (!row.problem.empty()) out.key("problem").string(row.problem);
    out.end();
  }
  out.end().key("collectives").begin_array();
  for (const CollectiveRow& row : module.collectives) {
    emit_occurrences(out.begin_object(true).key("op").string(row.seen.op), row.seen);
    emit_text(out, "type", row.results);
    if (row.axes) {
      out.key("axes").strings(*row.axes);
    } else {
      out.key("axes").null();
    }
    out.key("group_size").integer_or_null(row.group_size > 0 ? Bytes(row.group_size) : std::nullopt);
    out.key("bytes_moved").integer_or_null(row.bytes_moved);
    if (row.seconds) out.key("estimated_seconds").real(*row.seconds);
    emit_sites(out, row);
    if (!row.problem.empty()) out.key("problem").string(row.problem);
    out.end();
  }
  out.end()
      .key("bytes_moved")
      .integer(module.bytes_moved)
      .key("unreadable_collectives")
      .integer(module.unreadable);
  if (module.seconds) {
    out.key("hardware").string(module.hardware).key("estimated_seconds").real(*module.seconds);
    emit_text(out, "links", module.links);
  }
  emit_subtotals(out.key("by_collective"), module, TotalBy::Kind);
  emit_subtotals(out.key("by_axes"), module, TotalBy::Axes);
  out.key("cut_short")
      .boolean(module.cut_short)
      .key("awaits_partitioning")
      .boolean(module.awaits_partitioning);
  out.key("notes").strings(module.notes, module.notes.empty());
  out.end();
}

std::optional<Layout> layout_of(const Indivisible& error) {
  return error.reading ? std::optional(error.reading->layout) : std::nullopt;
}

void emit_indivisible(Emitter& out, const Indivisible& error) {
  out.begin_object(true).key("count").integer(error.seen.count).key("line").integer(error.seen.first_line);
  if (error.reading) {
    out.key("shape").integers(error.shape).key("mesh").string(mesh_text(*error.reading->layout.mesh));
    out.key("spec").string(spec_of(layout_of(error))).key("tiles").integers(error.reading->shard_counts);
  } else {
    out.key("problem").string(error.problem);
  }
  out.end();
}

void emit_explanation(const Explanation& explanation, Format format) {
  Emitter out(format);
  out.begin_object().key("findings").begin_array();
  for (const Finding& finding : explanation.findings) emit_finding(out, finding);
  if (!explanation.indivisible.empty()) out.end().key("indivisible").begin_array();
  for (const Indivisible& error : explanation.indivisible) emit_indivisible(out, error);
  out.end().key("modules").begin_array();
  for (const ModuleTables& module : explanation.modules) emit_module(out, module);
  out.end().key("lines").integer(explanation.lines).key("left_out").integer(explanation.left_out).end();
}

std::string cut_short(const std::string& text, std::size_t most) {
  return text.size() <= most ? text : text.substr(0, most - 3) + "...";
}

std::string names_text(const Occurrences& seen) {
  constexpr std::size_t kWidth = 48;
  std::string text;
  for (const std::string& name : seen.names) {
    if (!text.empty() && text.size() + name.size() > kWidth) return text + ", ...";
    text += (text.empty() ? "" : ", ") + name;
  }
  return text;
}

std::string finding_field(std::string_view label, const std::string& text) {
  return fmt::format("  {:<10}{}\n", label, printable(text));
}

std::string bytes_line(const Finding& finding) {
  std::string text = bytes_text(finding.xla_bytes.value_or(0));
  if (!finding.lower_bound) return text;
  if (*finding.lower_bound == 0) return text + ", though nothing need move";
  const double ratio =
      static_cast<double>(finding.xla_bytes.value_or(0)) / static_cast<double>(*finding.lower_bound);
  return fmt::format("{}, {:.1f} times the minimum of {}", text, ratio, bytes_text(*finding.lower_bound));
}

std::string seen_heading(std::string_view what, const Occurrences& seen) {
  return fmt::format("{}, {} line {}\n", what, seen.count == 1 ? "at" : counted(seen.count, "time") + " from",
                     seen.first_line);
}

std::string finding_text(const Finding& finding, bool mesh_was_given) {
  constexpr std::size_t kHloWidth = 100;
  const SeenWarning& seen = finding.seen;
  std::string text = seen_heading("Involuntary full rematerialization", seen);
  if (!seen.op_name.empty()) text += finding_field("op_name", seen.op_name);
  if (!seen.names.empty()) text += finding_field("value", names_text(seen));
  if (finding.type) {
    const std::string origin =
        finding.shape_is_exact ? "" : ", or less if uneven: the warning gives one shard, " + seen.shard_type;
    text += finding_field("type", finding.type->text() + origin);
  }
  if (finding.mesh && !mesh_was_given)
    text += finding_field("mesh", mesh_text(*finding.mesh) + " (inferred; --mesh gives your names)");
  const auto side = [&](const std::optional<Layout>& layout, const std::string& hlo) {
    const std::string spec = spec_of(layout);
    return spec.empty() ? cut_short(hlo, kHloWidth) : spec;
  };
  if (!seen.from.empty()) text += finding_field("from", side(finding.from, seen.from));
  if (!seen.to.empty()) text += finding_field("to", side(finding.to, seen.to));
  if (finding.xla_bytes) text += finding_field("XLA moves", bytes_line(finding));
  if (!finding.fix.empty()) {
    const std::string saving =
        finding.fixed_bytes ? ", and XLA moves about " + bytes_text(*finding.fixed_bytes) : "";
    text += finding_field("fix", "add this between the two" + saving + ":");
    for (const std::string& line : constraint_lines(finding.fix, *finding.mesh, "x"))
      text += finding_field("", line);
  }
  for (const std::string& line : finding.notes) text += finding_field("note", line);
  return text;
}

std::string indivisible_text(const Indivisible& error) {
  const std::string heading = seen_heading("An array that its sharding does not divide", error.seen);
  if (!error.reading) return heading + finding_field("unread", error.problem);
  return heading + finding_field("shape", "[" + join(error.shape, ",") + "]") +
         finding_field("mesh", mesh_text(*error.reading->layout.mesh)) +
         finding_field("spec", spec_of(layout_of(error))) +
         indented(uneven_text(*error.reading, error.shape));
}

std::string runs_time_text(const CollectiveRow& row, std::int64_t times) {
  return row.seconds ? seconds_text(*row.seconds * static_cast<double>(times)) : "?";
}

std::string sites_table(const ModuleTables& module, bool all) {
  if (!module.has_sources) return {};
  using RowAndSite = std::pair<const CollectiveRow*, const CollectiveSite*>;
  std::vector<RowAndSite> sites;
  for (const CollectiveRow& row : module.collectives) {
    for (const CollectiveSite& site : row.sites) sites.emplace_back(&row, &site);
  }
  std::ranges::stable_sort(sites, std::greater{},
                           [](const RowAndSite& each) { return each.second->bytes_moved; });
  Table table{.header = {"source", "collective", "axes", "result", "times", "moves"}, .alignment = "llllrr"};
  for (const auto& [row, site] : sites) {
    table.rows.push_back({site->source.file.empty() ? "?" : site->source.text(), row->seen.op,
                          axes_label(*row), row->results, std::to_string(site->times),
                          site->bytes_moved ? bytes_text(*site->bytes_moved) : "?"});
    if (module.seconds) table.rows.back().push_back(runs_time_text(*row, site->times));
  }
  if (module.seconds) {
    table.header.emplace_back("time");
    table.alignment += 'r';
  }
  return fitted_table(std::move(table), module.seconds ? "s-ee---" : "s-ee--", all);
}

std::string subtotals_text(const ModuleTables& module, TotalBy by) {
  std::vector<std::string> parts;
  for (const Subtotal& total : subtotals(module, by))
    parts.push_back(total.label + " " + bytes_text(total.bytes));
  return join(parts, "; ");
}

std::string module_text(const ModuleTables& module, bool all) {
  constexpr std::size_t kShardingWidth = 60;
  std::string text = module.name.empty() ? "Module without a header" : "Module " + printable(module.name);
  if (module.mesh) text += " on " + printable(mesh_text(*module.mesh));
  if (module.mesh_is_inferred) text += " (inferred; --mesh gives your names)";
  if (module.count > 1) text += ", printed " + counted(module.count, "time");
  text = elided(text, kPageColumns) + "\n" + fitted_field("file", module.file);
  std::string problems;
  const auto add_problem = [&](const Occurrences& seen, const std::string& what, const std::string& problem) {
    if (!problem.empty())
      problems += fitted_field("unread", fmt::format("{} at line {}: {}", what, seen.first_line, problem));
  };
  const bool each_runs_once = std::ranges::all_of(
      module.collectives, [](const CollectiveRow& row) { return row.times == row.seen.count; });
  Table collectives{
      .header = {"collective", "axes", "result", each_runs_once ? "count" : "times", "moves", "name"},
      .alignment = "lllrrl"};
  for (const CollectiveRow& row : module.collectives) {
    collectives.rows.push_back(
        {row.seen.op, axes_label(row), cut_short(row.results, kShardingWidth), std::to_string(row.times),
         row.bytes_moved ? bytes_text(*row.bytes_moved * row.times) : "?", names_text(row.seen)});
    if (module.seconds)
      collectives.rows.back().insert(collectives.rows.back().end() - 1, runs_time_text(row, row.times));
    add_problem(row.seen, row.seen.op, row.problem);
  }
  if (module.seconds) {
    collectives.header.insert(collectives.header.end() - 1, "time");
    collectives.alignment = "lllrrrl";
  }
  Table values{.header = {"type", "sharding", "count", "per device", "name"}, .alignment = "llrrl"};
  for (const ValueRow& row : module.values) {
    values.rows.push_back({cut_short(row.type, kShardingWidth),
                           row.spec.empty() ? cut_short(row.seen.sharding, kShardingWidth) : row.spec,
                           std::to_string(row.seen.count),
                           row.bytes_per_device ? bytes_text(*row.bytes_per_device) : "?",
                           names_text(row.seen)});
    add_problem(row.seen, "value", row.problem);
  }
  text += fitted_table(std::move(values), "ee--s", all) +
          fitted_table(std::move(collectives), module.seconds ? "-ee---s" : "-ee--s", all) +
          sites_table(module, all);
  std::string summary;
  if (!module.collectives.empty()) {
    const std::string unknown =
        module.unreadable == 0
            ? ""
            : fmt::format(", plus {} of unknown size", counted(module.unreadable, "collective"));
    summary = fitted_field("moved", bytes_text(module.bytes_moved) + unknown);
  }
  if (module.seconds && !module.collectives.empty()) {
    summary += fitted_field("time", fmt::format("about {} on {}, one collective after another",
                                                seconds_text(*module.seconds), printable(module.hardware)));
    summary += fitted_field("links", module.links);
  }
  if (module.collectives.size() > 1) {
    summary += fitted_field("by axes", subtotals_text(module, TotalBy::Axes));
    summary += fitted_field("by kind", subtotals_text(module, TotalBy::Kind));
  }
  summary += problems;
  for (const std::string& line : module.notes) summary += fitted_field("note", line);
  return summary.empty() ? text : text + "\n" + summary;
}

std::string tsv_text(const Explanation& explanation) {
  const auto number = [](const Bytes& bytes) { return bytes ? std::to_string(*bytes) : ""; };
  Table table{.header = {"kind", "module", "line", "count", "name", "type", "sharding", "to", "axes", "bytes",
                         "lower_bound", "fix", "times", "sources"}};
  const bool is_timed = !explanation.modules.empty() && explanation.modules.front().seconds;
  if (is_timed) table.header.emplace_back("estimated_seconds");
  const auto add = [&](const std::string& kind, const std::string& module, const Occurrences& seen,
                       std::vector<std::string> rest) {
    rest.insert(rest.begin(), {kind, module, std::to_string(seen.first_line), std::to_string(seen.count)});
    rest.resize(table.header.size());
    table.rows.push_back(std::move(rest));
  };
  for (const Finding& finding : explanation.findings) {
    add("full-rematerialization", "", finding.seen,
        {finding.seen.op_name, finding.type ? finding.type->text() : "", spec_of(finding.from),
         spec_of(finding.to), "", number(finding.xla_bytes), number(finding.lower_bound),
         join(fix_of(finding), "; ")});
  }
  for (const Indivisible& error : explanation.indivisible)
    add("indivisible", "", error.seen,
        {"", error.reading ? "[" + join(error.shape, ",") + "]" : "", spec_of(layout_of(error))});
  for (const ModuleTables& module : explanation.modules) {
    for (const ValueRow& row : module.values) {
      add("value", module.name, row.seen,
          {join(row.seen.names, ", "), row.type, row.spec.empty() ? row.seen.sharding : row.spec, "", "",
           number(row.bytes_per_device)});
    }
    for (const CollectiveRow& row : module.collectives) {
      std::vector<std::string> sources;
      for (const CollectiveSite& site : row.sites) {
        if (!site.source.file.empty()) sources.push_back(site.source.text());
      }
      add(row.seen.op, module.name, row.seen,
          {join(row.seen.names, ", "), row.results, "", "", axes_label(row), number(row.bytes_moved), "", "",
           std::to_string(row.times), join(sources, ", "),
           row.seconds ? fmt::format("{:.6g}", *row.seconds) : ""});
    }
  }
  return table_text(table, Format::Tsv);
}

}  // namespace

void print_explanation(const Explanation& explanation, Format format, bool all) {
  if (format == Format::Tsv) {
    print(tsv_text(explanation));
    for (const ModuleTables& module : explanation.modules) {
      for (const std::string& line : module.notes)
        note(module.name.empty() ? line : module.name + ": " + line);
    }
    return;
  }
  if (format != Format::Text) {
    emit_explanation(explanation, format);
    return;
  }
  std::vector<std::string> sections;
  sections.reserve(explanation.findings.size() + explanation.modules.size());
  for (const Finding& finding : explanation.findings)
    sections.push_back(finding_text(finding, explanation.mesh_was_given));
  for (const Indivisible& error : explanation.indivisible) sections.push_back(indivisible_text(error));
  for (const ModuleTables& module : explanation.modules) sections.push_back(module_text(module, all));
  if (sections.empty()) {
    sections.push_back(fmt::format("No rematerialization warning, sharded value or collective in {}.\n",
                                   counted(explanation.lines, "line")));
  }
  print(join(sections, "\n"));
}

}  // namespace meshard
