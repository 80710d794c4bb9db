#include "cli/render/search_report.hpp"

#include <algorithm>
#include <cctype>

#include <fmt/core.h>

#include "cli/render/fitted.hpp"
#include "cli/render/topology_report.hpp"
#include "dsl/report/summary.hpp"
#include "dsl/sharding/notation/literals.hpp"
#include "dsl/sharding/notation/notation.hpp"
#include "dsl/support/decode.hpp"
#include "dsl/support/text.hpp"
#include "dsl/support/wording.hpp"

namespace meshard {
namespace {

using search::PlanFigures;

// Shares and differences below this are not worth a word.
constexpr double kNegligibleShare = 0.005;
constexpr double kMuchLonger = 1.1;

std::string percent_text(double share) {
  return share < 0.0995 ? fmt::format("{:.1f}%", 100 * share) : fmt::format("{:.0f}%", 100 * share);
}

double exposed_seconds(const PlanFigures& figures) {
  return std::max(figures.seconds - figures.compute_seconds, 0.0);
}

// Without axes of one device, of which MaxText's meshes have many.
std::string short_mesh_text(const Mesh& mesh) {
  Mesh shown = mesh;
  if (mesh.size() > 1) std::erase_if(shown.axes, [](const MeshAxis& axis) { return axis.size == 1; });
  return mesh_text(shown);
}

// The items after `first`, on as many lines as they need, and then `last`.
std::string listed_lines(const std::string& first, const std::vector<std::string>& items,
                         const std::string& last, std::size_t indent) {
  constexpr std::size_t kColumns = kPageColumns - 4;
  std::string text = first;
  std::size_t column = first.size();
  for (std::size_t i = 0; i < items.size(); ++i) {
    const std::string item = items[i] + (i + 1 < items.size() ? "," : last);
    if (i > 0) {
      const bool breaks = column + 1 + item.size() > kColumns;
      text += breaks ? "\n" + std::string(indent, ' ') : " ";
      column = breaks ? indent : column + 1;
    }
    text += item;
    column += item.size();
  }
  return text + "\n";
}

// Indented, but for its empty lines.
std::string code_block(std::string_view code) {
  std::string text;
  for (const std::string_view line : lines_of(code))
    text += fmt::format("{}{}\n", line.empty() ? "" : "  ", line);
  return text;
}

std::string python_tuple(const std::vector<std::string>& items) {
  return "(" + join(items, ", ") + (items.size() == 1 ? ",)" : ")");
}

std::string search_python(const SearchReport& report) {
  std::vector<std::string> sizes;
  std::vector<std::string> names;
  const Mesh& mesh = *report.result.best.timed.figures.mesh;
  for (const MeshAxis& axis : mesh.axes) {
    sizes.push_back(std::to_string(axis.size));
    names.push_back(python_literal(axis.name));
  }
  std::string text =
      "import fnmatch, jax\nfrom jax.sharding import AxisType, NamedSharding, PartitionSpec as P\n\n";
  if (names.size() == 1) names.back() += ",";
  if (names.empty()) names.emplace_back();  // so that the tuple is closed
  text += listed_lines("mesh = jax.make_mesh(" + python_tuple(sizes) + ", (", names, "),", 22);
  text +=
      fmt::format("                     axis_types=(AxisType.Auto,) * {})\njax.set_mesh(mesh)\nrules = [\n",
                  sizes.size());
  for (const search::NamedSharding& rule : report.rules) {
    std::vector<std::string> globs(rule.globs.size());
    std::ranges::transform(rule.globs, globs.begin(), python_literal);
    text += listed_lines("    (" + rule.spec + ", [", globs, "]),", 8);
  }
  text += R"(]

def shardings(argument, tree):
    def of(path, _):
        name = jax.tree_util.keystr((argument, *path), simple=True, separator='.')
        spec = next(spec for spec, globs in rules if any(fnmatch.fnmatchcase(name, glob) for glob in globs))
        return NamedSharding(mesh, spec)
    return jax.tree.map_with_path(of, tree)
)";
  return text;
}

// The step's arguments, as its Python names them.
std::vector<std::string> argument_names(const ir::Module& module) {
  std::vector<std::string> names;
  for (const ir::Input& input : module.inputs) {
    const std::vector<std::string> path = search::path_keys(input.name);
    if (!path.empty() && std::ranges::count(names, path.front()) == 0) names.push_back(path.front());
  }
  return names;
}

bool is_python_name(const std::string& name) {
  constexpr std::string_view kKeywords =
      " False None True and as assert async await break class continue def del elif else except finally for "
      "from global if import in is lambda nonlocal not or pass raise return try while with yield ";
  const auto is_allowed = [](unsigned char c) { return c == '_' || std::isalnum(c) != 0; };
  return name.find_first_not_of("0123456789") == 0 && std::ranges::all_of(name, is_allowed) &&
         kKeywords.find(" " + name + " ") == std::string_view::npos;
}

std::string constraint_code(const ir::Module& module, const EditSite& site) {
  return fmt::format("{0} = {1}with_sharding_constraint({0}, {2})", site.name.empty() ? "x" : site.name,
                     module.imported ? "jax.lax." : "", spec_text(*site.layout.mesh, site.layout.sharding));
}

std::string axis_use_text(const search::AxisUse& use) {
  std::vector<std::string> parts;
  for (const auto& [share, what] :
       {std::pair(use.batch, "the batch"), std::pair(use.sequence, "the sequence"),
        std::pair(use.experts, "the experts"), std::pair(use.weight_dims, "a weight's dimension"),
        std::pair(use.other, "another dimension")}) {
    if (share >= kNegligibleShare) parts.push_back(fmt::format("{} in {}", what, percent_text(share)));
  }
  const std::string work =
      parts.empty() ? "repeats the work" : "splits " + join(parts, " and ") + " of the work";
  return use.weight_bytes < kNegligibleShare ? work
                                             : fmt::format("{}; shards {} of the weights and their state",
                                                           work, percent_text(use.weight_bytes));
}

std::string comparison_text(const PlanFigures& best, const PlanFigures& other) {
  const std::string subject = fmt::format("{} on {}", other.name, short_mesh_text(*other.mesh));
  if (other.seconds - best.seconds < kNegligibleShare * best.seconds)
    return fmt::format("Nothing found is more than {} quicker than {}.", percent_text(kNegligibleShare),
                       subject);
  const bool computes_more =
      other.compute_seconds - best.compute_seconds > exposed_seconds(other) - exposed_seconds(best);
  return fmt::format("The next best, {}, takes {} longer: it {} {}, against {}.", subject,
                     percent_text(other.seconds / best.seconds - 1),
                     computes_more ? "computes for" : "waits on transfers for",
                     seconds_text(computes_more ? other.compute_seconds : exposed_seconds(other)),
                     seconds_text(computes_more ? best.compute_seconds : exposed_seconds(best)));
}

// The devices that are left without the axes that split no work and no input.
int busy_devices(const search::Finalist& best) {
  const auto& [plan, figures] = best.timed;
  const Axes axes = search::search_axes(*figures.mesh);
  int devices = figures.mesh->size();
  for (std::size_t i = 0; i < best.axes.size(); ++i) {
    const search::AxisUse& use = best.axes[i];
    const auto is_split = [&](ArrayId input) {
      const Layout& layout = plan.arrays[input].layout;
      return !layout.is_spec() ||
             std::ranges::count(used_axes(layout.sharding), axes[i].index, &Axis::index) > 0;
    };
    if (use.batch + use.sequence + use.experts + use.weight_dims + use.other < kNegligibleShare &&
        std::ranges::none_of(plan.inputs, is_split))
      devices /= static_cast<int>(figures.mesh->axes[axes[i].index].size);
  }
  return devices;
}

std::string why_it_won(const SearchReport& report) {
  const search::SearchResult& result = report.result;
  const PlanFigures& best = result.best.timed.figures;
  if (result.is_own) return "Nothing found is quicker than the program's own shardings.";
  std::vector<std::string> sentences;
  if (const auto next = std::ranges::find(result.alternatives, true, &PlanFigures::fits);
      next != result.alternatives.end()) {
    sentences.push_back(comparison_text(best, *next));
  } else if (!result.alternatives.empty()) {
    sentences.emplace_back("None of the usual plans fits.");
  }
  for (const PlanFigures& other : result.alternatives) {
    if (!other.fits && other.seconds < best.seconds)
      sentences.push_back(
          fmt::format("With {} it would be quicker, but need {}.", other.name, bytes_text(other.peak_bytes)));
  }
  if (sentences.empty())
    sentences.emplace_back("None of the usual kinds of parallelism applies to this program.");
  if (const int busy = busy_devices(result.best); busy < best.mesh->size()) {
    sentences.insert(
        sentences.begin(),
        fmt::format(
            "The step is too small for {} devices, or does not divide among them: {} would do as well.",
            best.mesh->size(), counted(busy, "device")));
  }
  return join(sentences, " ");
}

std::string alternatives_table(const SearchReport& report) {
  Table table{.header = {"plan", "mesh", "time", "exposed", "memory", "bound by"}, .alignment = "llrrrl"};
  const auto add = [&](const std::string& name, const PlanFigures& figures) {
    table.rows.push_back({name, short_mesh_text(*figures.mesh), seconds_text(figures.seconds),
                          seconds_text(exposed_seconds(figures)), bytes_text(figures.peak_bytes),
                          figures.fits ? figures.bound : "does not fit"});
  };
  add(report.result.best.timed.figures.fits ? "this plan" : "the smallest found",
      report.result.best.timed.figures);
  for (const PlanFigures& other : report.result.alternatives) add(other.name, other);
  return fitted_table(std::move(table), "ee----", true);
}

std::string cluster_text(const search::SearchOptions& options) {
  return fmt::format("{} of {}", counted(options.devices, "device"), printable(options.topology.name));
}

std::string misfit_text(const SearchReport& report) {
  const PlanFigures& least = report.result.best.timed.figures;
  std::string text = wrapped("",
                             fmt::format("Nothing found fits in {} on {}.", bytes_text(report.options.memory),
                                         cluster_text(report.options)),
                             0);
  text += "\nWhat would fit\n";
  text += fitted_field("memory", fmt::format("{} a device (--memory {}B), on mesh {}, at {} a step",
                                             bytes_text(least.peak_bytes), least.peak_bytes,
                                             short_mesh_text(*least.mesh), seconds_text(least.seconds)));
  if (const std::optional<PlanFigures>& more = report.on_more_devices) {
    text += fitted_field("devices", fmt::format("{}, on mesh {}, in {} and at {} a step", more->mesh->size(),
                                                short_mesh_text(*more->mesh), bytes_text(more->peak_bytes),
                                                seconds_text(more->seconds)));
  }
  const std::int64_t arguments = report.result.best.timed.plan.argument_bytes_per_device;
  if (arguments < report.options.memory) {
    text += fitted_field(
        "program",
        fmt::format(
            "a smaller batch, or more rematerialization: the arguments take only {}, and the other {} is "
            "made during the step",
            bytes_text(arguments), bytes_text(least.peak_bytes - arguments)));
  }
  return text + alternatives_table(report);
}

std::string constraints_text(const SearchReport& report) {
  std::string code;
  for (const EditSite& site : report.result.best.constraints) {
    const bool replaces = site.kind == EditSite::Kind::Constraint;
    code +=
        fmt::format("# {} {}, for {}\n{}\n", replaces ? "In place of the one at" : "After",
                    elided(printable(source_name(report.module, site.location, Grouping::ByLine)), 50, true),
                    type_text(site.type), constraint_code(report.module, site));
  }
  if (report.ignores_constraints)
    code += fmt::format("# Take out the program's {} constraints.\n", code.empty() ? "own" : "other");
  return code.empty() ? "" : "\nConstraints\n\n" + code_block(code);
}

std::string usage_text(const SearchReport& report) {
  std::vector<std::string> calls;
  for (const std::string& name : argument_names(report.module))
    calls.push_back(
        fmt::format("shardings({}, {})", python_literal(name), is_python_name(name) ? name : "argument"));
  std::string text =
      calls.empty() ? ""
                    : fmt::format(
                          "Give jax.jit in_shardings such as {}, and the same as out_shardings for the state "
                          "that the step returns.",
                          some_of(calls));
  if (const std::optional<PlanFigures>& xla = report.result.under_xla) {
    text += fmt::format(" XLA's own partition of that is predicted to take {} in {}.",
                        seconds_text(xla->seconds), bytes_text(xla->peak_bytes));
    if (!xla->fits || xla->seconds > kMuchLonger * report.result.best.timed.figures.seconds)
      text += " Run this plan itself with --export, or seek the best that XLA can do with --partitioner xla.";
  }
  return text.empty() ? "" : "\n" + wrapped("", text, 0);
}

void emit_axis_sizes(Emitter& out, const Mesh& mesh) {
  out.begin_object(true);
  for (const MeshAxis& axis : mesh.axes) out.key(axis.name).integer(axis.size);
  out.end();
}

void emit_figures(Emitter& out, const PlanFigures& figures) {
  emit_axis_sizes(out.key("mesh"), *figures.mesh);
  out.key("estimated_seconds").real(figures.seconds).key("exposed_seconds").real(exposed_seconds(figures));
  out.key("peak_bytes_per_device").integer(figures.peak_bytes).key("fits_in_memory").boolean(figures.fits);
  out.key("bound_by").string(figures.bound);
}

void emit_optional_figures(Emitter& out, const std::optional<PlanFigures>& figures) {
  if (!figures) {
    out.null();
    return;
  }
  emit_figures(out.begin_object(true), *figures);
  out.end();
}

}  // namespace

std::string search_rules_yaml(const SearchReport& report) {
  std::string text = report.rules.empty() ? "rules: []\n" : "rules:\n";
  for (const search::NamedSharding& rule : report.rules) {
    std::vector<std::string> globs(rule.globs.size());
    std::ranges::transform(rule.globs, globs.begin(), json_string);
    text += listed_lines("  - match: [", globs, "]", 12) + "    sharding: " + json_string(rule.spec) + "\n";
  }
  return text;
}

std::string search_text(const SearchReport& report) {
  const search::SearchResult& result = report.result;
  const PlanFigures& best = result.best.timed.figures;
  if (!best.fits) return misfit_text(report);
  std::string text =
      wrapped("",
              fmt::format("Best on {}: mesh {}, {} a step, in {} of {}.", cluster_text(report.options),
                          short_mesh_text(*best.mesh), seconds_text(best.seconds),
                          bytes_text(best.peak_bytes), bytes_text(report.options.memory)),
              0);
  text += "\n";
  if (const std::string links = links_text(report.options.topology, best.mesh); !links.empty())
    text += fitted_field("links", links);
  const Axes axes = search::search_axes(*best.mesh);
  for (std::size_t i = 0; i < result.best.axes.size(); ++i)
    text += fitted_field(i == 0 ? "axes" : "",
                         axis_text(*best.mesh, axes[i]) + " " + axis_use_text(result.best.axes[i]));
  text += fitted_field("why", why_it_won(report));
  if (result.lower_bound_seconds > 0) {
    text += fitted_field(
        "bound", fmt::format("{} above the {} that the work takes if it is split evenly and nothing is sent",
                             percent_text(std::max(best.seconds / result.lower_bound_seconds - 1, 0.0)),
                             seconds_text(result.lower_bound_seconds)));
  }
  text += fitted_field("meshes", fmt::format("{} of {} searched", result.meshes_searched, result.meshes));
  text += alternatives_table(report);

  text += "\nRules, for `params` and `convert`\n\n" + code_block(search_rules_yaml(report));
  text += constraints_text(report);
  return text + "\nPython\n\n" + code_block(search_python(report)) + usage_text(report);
}

void emit_search_keys(Emitter& out, const SearchReport& report) {
  const search::SearchResult& result = report.result;
  emit_axis_sizes(out.key("mesh"), *result.best.timed.figures.mesh);
  out.key("lower_bound_seconds").real(result.lower_bound_seconds);
  out.key("meshes").integer(result.meshes).key("meshes_searched").integer(result.meshes_searched);
  out.key("ran_out_of_time").boolean(result.ran_out_of_time).key("alternatives").begin_array();
  for (const PlanFigures& other : result.alternatives) {
    emit_figures(out.begin_object(true).key("name").string(other.name), other);
    out.end();
  }
  out.end()
      .key("why")
      .string(result.best.timed.figures.fits ? why_it_won(report) : "Nothing found fits.")
      .key("rules")
      .begin_array();
  for (const search::NamedSharding& rule : report.rules)
    out.begin_object(true).key("match").strings(rule.globs).key("sharding").string(rule.spec).end();
  out.end().key("constraints").begin_array();
  for (const EditSite& site : report.result.best.constraints) {
    out.begin_object(true).key("line").integer(site.location.line);
    out.key("source")
        .string_or_null(ir::source_text(report.module, site.location))
        .key("type")
        .string(type_text(site.type));
    out.key("replaces").boolean(site.kind == EditSite::Kind::Constraint);
    out.key("spec").string(spec_text(*site.layout.mesh, site.layout.sharding));
    out.key("code").string(constraint_code(report.module, site)).end();
  }
  out.end().key("python").string(search_python(report));
  emit_optional_figures(out.key("under_xla"), report.result.under_xla);
  emit_optional_figures(out.key("on_more_devices"), report.on_more_devices);
}

}  // namespace meshard
