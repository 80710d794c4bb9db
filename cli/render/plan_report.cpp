// The forms of a plan that programs read. plan_page.cpp has the one for people.
#include "cli/render/plan_report.hpp"

#include <map>
#include <tuple>

#include "dsl/propagation/boundary.hpp"
#include "dsl/report/summary.hpp"
#include "dsl/report/transfers.hpp"
#include "dsl/sharding/notation/notation.hpp"

namespace meshard {
namespace {

// Most values of a long program share a few types, layouts and sources, so each is written once.
class JsonCache {
 public:
  // Each in JSON's syntax.
  struct Texts {
    std::string type, spec, hlo, sdy;
    std::int64_t bytes_per_device = 0;
  };

  explicit JsonCache(const ir::Module& module) : module_(module), sources_(module.context->sources.size()) {}

  // Both must outlive the cache.
  const Texts& of(const Type& type, const Layout& layout) {
    const auto [known, is_new] = texts_.try_emplace({type, layout});
    if (is_new) {
      const auto in = [&](Notation notation) {
        return json_string(write_layout(layout, type.shape, notation));
      };
      known->second = {json_string(type_text(type)), in(Notation::Spec), in(Notation::Hlo), in(Notation::Sdy),
                       bytes_per_device(type, layout)};
    }
    return known->second;
  }

  std::string_view source(const ir::Location& location) {
    if (!location.source) return "null";
    std::string& text = sources_[location.source];
    if (text.empty()) text = json_string(ir::source_text(module_, location));
    return text;
  }

 private:
  struct Key {
    const Type& type;
    const Layout& layout;

    bool operator<(const Key& other) const {
      const auto fields = [](const Key& key) {
        return std::tie(key.type.dtype, key.type.shape, key.layout.mesh, key.layout.map, key.layout.sharding);
      };
      return (&type != &other.type || &layout != &other.layout) && fields(*this) < fields(other);
    }
  };

  const ir::Module& module_;
  std::map<Key, Texts> texts_;
  IdVector<ir::SourceId, std::string> sources_;
};

// Leaves the value's object open. `sdy` is Shardy's layout, where that is another.
Emitter& begin_value(Emitter& out, JsonCache& cache, const std::string& name, int line, const Type& type,
                     const Layout& layout, const std::optional<Layout>& sdy = std::nullopt) {
  const JsonCache::Texts& texts = cache.of(type, layout);
  out.key(name).begin_object(true).key("type").verbatim(texts.type);
  out.key("spec").verbatim(texts.spec).key("hlo").verbatim(texts.hlo);
  out.key("mesh").string(layout.mesh->name).key("bytes_per_device").integer(texts.bytes_per_device);
  out.key("line").integer(line).key("sdy");
  return out.verbatim(sdy ? json_string(write_layout(*sdy, type.shape, Notation::Sdy)) : texts.sdy);
}

void emit_named_values(Emitter& out, JsonCache& cache, const ir::Module& module, const Plan& plan) {
  for (const auto& [name, id] : module.bindings)
    begin_value(out, cache, name, module.values[id].location.line, module.type(id), *plan.layouts[id]).end();
}

// But for those of functions that nothing calls, which have no sharding.
void emit_op_results(Emitter& out, JsonCache& cache, const ir::Module& module, const Plan& plan) {
  for (const ir::ValueId id : plan.layouts.ids()) {
    const ir::Value& value = module.values[id];
    if (!value.op || value.name.empty() || !plan.layouts[id]) continue;
    begin_value(out, cache, value.name, value.location.line, *value.type, *plan.layouts[id]);
    out.key("result").integer(value.result_number);
    out.key("source").verbatim(cache.source(value.location)).end();
  }
}

void emit_signature(Emitter& out, JsonCache& cache, const ir::Module& module, const Plan& plan) {
  const auto emit = [&](const std::string& name, int line, ArrayId id, const ir::AnnotationPtr& declared) {
    const Array& array = plan.arrays[id];
    begin_value(out, cache, name, line, array.type, array.layout,
                module.imported ? cut_by_shardy(array.layout, array.type.shape, declared) : std::nullopt)
        .end();
  };
  out.key("inputs").begin_object();
  for (std::size_t i = 0; i < module.inputs.size(); ++i) {
    const ir::Value& argument = module.values[module.main.arguments[i]];
    emit(module.inputs[i].name, argument.location.line, plan.inputs[i], argument.annotation);
  }
  out.end().key("outputs").begin_object();
  for (std::size_t i = 0; i < module.outputs.size(); ++i) {
    const ir::Output& output = module.outputs[i];
    emit(output.name, output.location.line, plan.outputs[i], output.annotation);
  }
  out.end();
}

void emit_steps(Emitter& out, JsonCache& cache, const PlannedProgram& planned) {
  out.key("steps").begin_array();
  for (const Communication& transfer : communications(planned.plan)) {
    out.begin_object(true).key("op").string(collective_name(transfer.phase.collective));
    out.key("value").string(planned.labels[transfer.result.value]);
    out.key("line").integer(transfer.step.location.line);
    out.key("axes").axes(*transfer.source.layout.mesh, transfer.phase.axes);
    out.key("bytes_moved").integer(transfer.bytes()).key("reason").string(transfer.reason);
    out.key("times")
        .integer(transfer.step.times)
        .key("source")
        .verbatim(cache.source(transfer.step.location));
    if (planned.plan.partitioner == Partitioner::Xla)
      out.key("rematerializes").boolean(std::get<step::Transfer>(transfer.step.action).rematerializes);
    out.end();
  }
  out.end();
}

void emit_totals(Emitter& out, std::string_view key, const std::vector<Total>& totals) {
  out.key(key).begin_object();
  for (const Total& total : totals) {
    out.key(total.name).begin_object(true).key("steps").integer(total.steps);
    out.key("bytes_moved").integer(total.bytes).end();
  }
  out.end();
}

// A whole number where one can hold it.
void emit_flops(Emitter& out, double flops) {
  flops < 0x1p63 ? out.integer(static_cast<std::int64_t>(flops)) : out.real(flops);
}

}  // namespace

std::string without_indices(std::string_view text) {
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    plain += text[at];
    const std::size_t close = text[at] == '[' ? text.find_first_not_of("0123456789", at + 1) : at;
    if (close <= at + 1 || close == std::string_view::npos || text[close] != ']') continue;
    plain += '*';
    at = close - 1;
  }
  return plain;
}

std::string plan_tsv(const PlannedProgram& planned) {
  const ir::Module& module = planned.module();
  Table table{.header = {"line", "value", "op", "axes", "bytes_moved", "reason"}};
  if (module.imported) table.header.insert(table.header.end(), {"times", "source"});
  for (const Communication& transfer : communications(planned.plan)) {
    const ir::Location& location = transfer.step.location;
    table.rows.push_back({std::to_string(location.line), planned.labels[transfer.result.value],
                          std::string(collective_name(transfer.phase.collective)),
                          axes_text(*transfer.source.layout.mesh, transfer.phase.axes),
                          std::to_string(transfer.bytes()), transfer.reason});
    if (!module.imported) continue;
    table.rows.back().push_back(std::to_string(transfer.step.times));
    table.rows.back().push_back(ir::source_text(module, location).value_or(""));
  }
  return table_text(table, Format::Tsv);
}

void emit_plan_keys(Emitter& out, const PlannedProgram& planned) {
  const ir::Module& module = planned.module();
  const Plan& plan = planned.plan;
  JsonCache cache(module);
  out.key("partitioner").string(plan.partitioner == Partitioner::Xla ? "xla" : "meshard");
  out.key("values").begin_object();
  (module.imported ? emit_op_results : emit_named_values)(out, cache, module, plan);
  emit_signature(out.end(), cache, module, plan);
  emit_steps(out, cache, planned);
  out.key("bytes_moved").integer(plan.bytes_moved);
  emit_totals(out, "by_collective", totals_by_collective(plan));
  emit_totals(out, "by_axes", totals_by_axes(plan));
  out.key("argument_bytes_per_device").integer(plan.argument_bytes_per_device);
  if (module.imported) out.key("peak_host_bytes_per_device").integer(plan.peak_host_bytes_per_device);
  out.key("peak_bytes_per_device").integer(plan.peak_bytes_per_device).key("live_at_peak").begin_array();
  for (const ArrayId live : live_at_peak(plan)) {
    const Array& array = plan.arrays[live];
    out.begin_object(true).key("value").string(planned.labels[array.value]);
    out.key("bytes_per_device").integer(cache.of(array.type, array.layout).bytes_per_device).end();
  }
  emit_flops(out.end().key("flops_per_device"), plan.flops_per_device);
  emit_flops(out.key("matmul_flops_per_device"), plan.matmul_flops_per_device);
  if (module.imported) out.key("free_calls").strings(free_calls(plan), false);
}

}  // namespace meshard
