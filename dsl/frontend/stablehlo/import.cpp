#include "dsl/frontend/stablehlo/import.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "dsl/frontend/stablehlo/call_graph.hpp"
#include "dsl/frontend/stablehlo/literals.hpp"
#include "dsl/frontend/stablehlo/region_reader.hpp"
#include "dsl/ir/verifier.hpp"
#include "dsl/ops/placement.hpp"

namespace meshard {
namespace stablehlo {
namespace {

// What the attributes of a function's argument or result say.
struct Parameter {
  ir::AnnotationPtr annotation;
  std::string name;
  bool donated = false;
  bool on_host = false;
};

// Takes the first of two names that no other has.
std::string unique_name(std::string own, std::string numbered, std::unordered_set<std::string>& taken) {
  if (!own.empty() && taken.insert(own).second) return own;
  while (!taken.insert(numbered).second) numbered += '_';
  return numbered;
}

class ModuleReader {
 public:
  explicit ModuleReader(std::string_view document)
      : document_(document),
        outline_(read_outline(document)),
        locations_(document, outline_.aliases, *module_.context),
        shardings_(module_.meshes),
        regions_(document, functions_by_name_, module_, locations_, shardings_) {}

  ir::Module read() {
    // About one of each to a line.
    const std::size_t lines = std::min(locations_.line_count(), document_.size() / 32);
    module_.values.reserve(lines);
    module_.operations.reserve(lines);
    module_.imported = module_.compiled = true;
    try {
      read_declarations();
      const FunctionText& main = find_main();
      for (const FunctionText& function : functions_)
        within("func.func @" + function.name, function, [&] { read_function(function, &function == &main); });
    } catch (const OperationSyntaxError& error) {
      Error unplaced = error;
      unplaced.span.reset();
      refuse_at(unplaced, error.name.empty() ? "an operation" : error.name,
                document_.substr(error.span->offset, error.span->length), error.location, module_,
                locations_);
    }
    check_call_graph(module_);
    ir::verify(module_);
    return std::move(module_);
  }

 private:
  template <class Text, class Read>
  void within(std::string_view name, const Text& text, const Read& read) {
    try {
      read();
      locations_.source(text.location);
    } catch (const Error& error) {
      if (error.span) throw;
      refuse_at(error, name, text.text, text.location, module_, locations_);
    }
  }

  void read_declarations() {
    for (const OperationText& operation : outline_.operations)
      within(operation.name, operation, [&] { declare(operation); });
    for (const FunctionText& function : functions_) {
      within("func.func", function, [&] {
        if (!functions_by_name_.emplace(function.name, &function).second)
          bad_input(fmt::format("@{} is defined twice", function.name));
      });
    }
    within("module", outline_.module, [&] {
      Attributes attributes("module", outline_.module.attributes);
      module_.name = attributes.word({"sym_name"});
      if (read_integer(attributes.take({"mhlo.num_replicas"}).value_or("1")) != 1)
        bad_input("it has several replicas, as pmap makes them",
                  "use jax.jit with shardings, or jax.shard_map");
      shardings_.choose_main_mesh(document_,
                                  read_integer(attributes.take({"mhlo.num_partitions"}).value_or("1")));
      // Dynamic shapes are refused where a type has one. The rest are hints to XLA's scheduler.
      attributes.ignore({"jax.uses_shape_polymorphism", "mhlo.frontend_attributes",
                         "mhlo.cross_program_prefetches", "mhlo.is_dynamic",
                         "mhlo.use_auto_spmd_partitioning"});
      attributes.refuse_unused();
    });
  }

  void declare(const OperationText& operation) {
    if (operation.name == "func.func") {
      functions_.push_back(read_function_text(document_, operation));
      return;
    }
    if (operation.name != "sdy.mesh") bad_input("only sdy.mesh and func.func may stand outside a function");
    Attributes attributes(operation.name, operation.attributes);
    shardings_.declare(read_word(attributes.require({"sym_name"})), attributes.require({"mesh"}));
    attributes.ignore({"stablehlo.mesh"});  // the same mesh again
    attributes.refuse_unused();
  }

  const FunctionText& find_main() {
    if (const auto main = functions_by_name_.find("main"); main != functions_by_name_.end())
      return *main->second;
    if (std::ranges::count(functions_, true, &FunctionText::is_public) == 1)
      return *std::ranges::find(functions_, true, &FunctionText::is_public);
    Error error(Status::BadInput, "the module has no function @main", "name its entry point @main");
    error.span = span_of(document_, outline_.module.text);
    throw Error(error);
  }

  Parameter read_parameter(const ArgumentText& text) {
    try {
      const Type* const type = regions_.types().type(text.type);
      Attributes attributes(text.attributes);
      const std::vector<ir::AnnotationPtr> annotations = shardings_.take(attributes, {&type, 1});
      Parameter parameter{.annotation = annotations.empty() ? nullptr : annotations[0],
                          .name = attributes.word({"jax.result_info", "jax.arg_info"})};
      if (parameter.name.empty()) parameter.name = locations_.argument_name(text.location);
      parameter.donated = attributes.word({"jax.buffer_donor"}) == "true";
      if (attributes.take({"tf.aliasing_output"})) parameter.donated = true;
      parameter.on_host = ops::is_host_memory(attributes.word({"mhlo.memory_kind"}));
      // These say how a device stores its shard, or where the caller finds the value.
      attributes.ignore({"mhlo.layout_mode", "mhlo.is_same_data_across_replicas", "mhlo.frontend_attributes",
                         "jax.token", "jax.const", "jax.global_constant"});
      attributes.refuse_unused();
      return parameter;
    } catch (const Error& error) {
      refuse_at(error, text.name.empty() ? "a result" : fmt::format("argument {}", text.name), text.type,
                text.location, module_, locations_);
    }
  }

  void read_function(const FunctionText& text, bool is_main) {
    std::unordered_set<std::string> names;
    std::vector<ir::AnnotationPtr> annotations;
    std::vector<bool> on_host;
    for (const ArgumentText& argument : text.arguments) {
      Parameter parameter = read_parameter(argument);
      annotations.push_back(parameter.annotation);
      on_host.push_back(parameter.on_host);
      if (!is_main) continue;
      module_.inputs.push_back(
          {.name = unique_name(std::move(parameter.name), fmt::format("arg{}", module_.inputs.size()), names),
           .donated = parameter.donated});
    }

    names.clear();
    ir::Function function{.name = text.name};
    for (const ArgumentText& result : text.results) {
      Parameter parameter = read_parameter(result);
      function.result_annotations.push_back(parameter.annotation);
      if (!is_main) continue;
      module_.outputs.push_back({.name = unique_name(std::move(parameter.name),
                                                     fmt::format("result{}", module_.outputs.size()), names),
                                 .annotation = parameter.annotation,
                                 .location = locations_.place(result.type),
                                 .on_host = parameter.on_host});
    }
    if (std::ranges::count(function.result_annotations, nullptr) == std::ssize(text.results))
      function.result_annotations.clear();

    function.body = regions_.read_function(text, annotations);
    if (is_main) {
      module_.main = std::move(function.body);
      for (std::size_t i = 0; i < on_host.size(); ++i)
        module_.values[module_.main.arguments[i]].on_host = on_host[i];
    } else {
      module_.functions.push_back(std::move(function));
    }
  }

  std::string_view document_;
  ir::Module module_;
  Outline outline_;
  Locations locations_;
  Shardings shardings_;
  std::vector<FunctionText> functions_;
  RegionReader::Functions functions_by_name_;
  RegionReader regions_;
};

}  // namespace
}  // namespace stablehlo

bool is_stablehlo(std::string_view text) { return stablehlo::starts_as_module(text); }

ir::Module import_stablehlo(std::string_view text) { return stablehlo::ModuleReader(text).read(); }

}  // namespace meshard
