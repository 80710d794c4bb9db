// The names of built-in functions, constants and modules.
#include <algorithm>
#include <array>
#include <limits>
#include <numbers>
#include <unordered_map>

#include <fmt/core.h>

#include "dsl/frontend/shard/builtins/functions.hpp"
#include "dsl/frontend/shard/library/library.hpp"
#include "dsl/frontend/shard/operators.hpp"

namespace meshard::language {
namespace {

using Alias = std::pair<std::string_view, std::string_view>;

// Other names that JAX, NumPy and CuPy have for the same thing.
constexpr auto kAliases = std::to_array<Alias>({
    {"PartitionSpec", "P"},
    {"absolute", "abs"},
    {"amax", "max"},
    {"amin", "min"},
    {"acos", "arccos"},
    {"acosh", "arccosh"},
    {"asarray", "array"},
    {"asin", "arcsin"},
    {"asinh", "arcsinh"},
    {"atan", "arctan"},
    {"atan2", "arctan2"},
    {"atanh", "arctanh"},
    {"around", "np.round"},
    {"erf_inv", "erfinv"},
    {"expit", "sigmoid"},
    {"fabs", "abs"},
    {"gammaln", "lgamma"},
    {"bitwise_not", "invert"},
    {"ndarray", "Array"},
    {"remat", "checkpoint"},
    {"is_finite", "isfinite"},
    {"eq", "equal"},
    {"ne", "not_equal"},
    {"lt", "less"},
    {"le", "less_equal"},
    {"gt", "greater"},
    {"ge", "greater_equal"},
    {"integer_pow", "power"},
    {"shift_left", "left_shift"},
    {"tree_map", "tree.map"},
    {"tree_leaves", "tree.leaves"},
    {"frozenset", "set"},
    {"broadcasted_iota", "iota"},
    {"concat", "concatenate"},
    {"convert_element_type", "astype"},
    {"device_put", "reshard"},
    {"flatten", "ravel"},
    {"logistic", "sigmoid"},
    {"mod", "remainder"},
    {"mul", "multiply"},
    {"neg", "negative"},
    {"optimization_barrier", "barrier"},
    {"permute_dims", "transpose"},
    {"pow", "power"},
    {"sub", "subtract"},
    {"swish", "silu"},
    {"true_divide", "divide"},
});

// Where a module means another function by a name, or one that the language lacks.
constexpr auto kModuleAliases = std::to_array<Alias>({

    {"lax.max", "maximum"},
    {"lax.min", "minimum"},

    {"lax.rev", "flip"},
    {"lax.select", "where"},

    {"math.remainder", ""},
});

constexpr auto kModules =
    std::to_array<std::string_view>({"jnp", "jax", "nn", "cp", "cupy", "multihost_utils"});

constexpr auto kSubmodules = std::to_array<std::string_view>(
    {"numpy", "sharding", "experimental", "scipy", "Precision", "ops", "ad_checkpoint"});

constexpr auto kMethods = std::to_array<std::string_view>({
    "all",      "any",   "argmax",       "argmin",    "argsort",  "astype", "block_until_ready",
    "clip",     "copy",  "cumprod",      "cumsum",    "diagonal", "dot",    "flatten",
    "max",      "mean",  "min",          "prod",      "ptp",      "ravel",  "repeat",
    "reshape",  "round", "searchsorted", "sort",      "squeeze",  "std",    "sum",
    "swapaxes", "take",  "trace",        "transpose", "var",
});

constexpr auto kKeywords = std::to_array<std::string_view>({
    "and",  "as",     "assert",   "break", "const",   "continue", "def",     "del",  "devices",
    "elif", "else",   "for",      "from",  "global",  "if",       "import",  "in",   "input",
    "is",   "lambda", "nonlocal", "pass",  "raise",   "while",    "with",    "mesh", "not",
    "on",   "or",     "output",   "per",   "process", "return",   "sharded", "show", "spec",
});

std::vector<const Builtin*> all_functions() {
  std::vector<const Builtin*> functions;
  for (const auto table : {elementwise_functions(),
                           contraction_functions(),
                           movement_functions(),
                           padding_functions(),
                           indexing_functions(),
                           dynamic_slice_functions(),
                           reduction_functions(),
                           source_functions(),
                           placement_functions(),
                           query_functions(),
                           python_functions(),
                           more_python_functions(),
                           tree_functions(),
                           special_functions(),
                           lax_functions(),
                           derivative_functions(),
                           custom_derivative_functions(),
                           batching_functions(),
                           control_flow_functions(),
                           shard_map_functions(),
                           collective_functions()}) {
    for (const Builtin& function : table) functions.push_back(&function);
  }
  return functions;
}

using Names = std::unordered_map<std::string_view, Value>;

Names make_names() {
  Names names;
  const auto add = [&](std::string_view name, const Value& value) { names.emplace(name, value); };
  add("None", {});
  add("newaxis", {});
  add("True", true);
  add("False", false);
  add("inf", std::numeric_limits<double>::infinity());
  add("nan", std::numeric_limits<double>::quiet_NaN());
  add("pi", std::numbers::pi);
  add("UNCONSTRAINED", Marker::Unconstrained);
  add("s_", Marker::Indexer);
  add("lax", Marker::Lax);
  add("math", Marker::Math);
  add("special", Marker::Special);
  add("np", Marker::NumPy);
  add("numpy", Marker::NumPy);
  add("tree", Marker::Tree);
  add("tree_util", Marker::Tree);
  add("linalg", Marker::Linalg);
  add("checkpoint_policies", Marker::Policies);
  add("functools", Marker::Functools);
  add("Ellipsis", Marker::Ellipsis);
  for (const char* kind : {"floating", "inexact", "integer"}) add(kind, text_value(kind));
  add("naive", naive_spec());
  std::int64_t unit = 1;
  for (const char* name : {"KiB", "MiB", "GiB", "TiB", "PiB"}) add(name, unit *= 1024);
  for (const Mode mode : {Mode::Replica, Mode::Sum, Mode::Prod, Mode::Min, Mode::Max})
    add(mode_name(mode), mode);
  // JAX's enum, whose members are read as a dict's are.
  const auto member = [](const char* name, Mode mode) { return tuple_of(Values{text_value(name), mode}); };
  const Values kinds = {member("sum", Mode::Sum), member("max", Mode::Max), member("min", Mode::Min)};
  add("UnreducedKind", share(Sequence{Sequence::Kind::Dict, kinds, bulk_around(kinds)}));
  static const std::vector<std::string> kDTypeNames = dtype_names();
  for (const std::string& name : kDTypeNames) add(name, as_dtype(share(name), ""));
  add("bool_", DType::Pred);
  for (const std::string_view name : kModules) add(name, Marker::Module);
  for (const Builtin* function : all_functions()) add(function->name, function);
  for (const auto& [alias, name] : kAliases) add(alias, names.at(name));
  return names;
}

const Names& names() {
  static const Names kNames = make_names();
  return kNames;
}

std::optional<Value> find_exactly(Builder& builder, std::string_view name) {
  if (const Value* builtin = find_builtin(name)) return *builtin;
  return builder.interpreter->library_function(name);
}

std::string_view module_prefix(Marker module) {
  if (module == Marker::Lax) return "lax.";
  if (module == Marker::Math) return "math.";
  if (module == Marker::Tree) return "tree.";
  if (module == Marker::Linalg) return "linalg.";
  if (module == Marker::Policies) return "checkpoint_policies.";
  if (module == Marker::Functools) return "functools.";
  return module == Marker::Special ? "special." : "np.";
}

}  // namespace

const Value* find_builtin(std::string_view name) {
  const auto found = names().find(name);
  return found != names().end() ? &found->second : nullptr;
}

std::optional<Value> find_function(Builder& builder, std::string_view name) {
  if (std::optional<Value> found = find_exactly(builder, name)) return found;
  for (const char* module : {"lax.", "functools."}) {
    if (std::optional<Value> found = find_exactly(builder, module + std::string(name))) return found;
  }
  return std::nullopt;
}

std::optional<Value> find_method(Builder& builder, const Value& owner, std::string_view name) {
  // A dict's keys read as attributes too, and come first.
  const Values* pairs = items_if(owner, Sequence::Kind::Dict);
  if (const auto methods = methods_of(owner); !methods.empty()) {
    const auto found = std::ranges::find(methods, name, &Builtin::name);
    if (found == methods.end()) return std::nullopt;
    builder.spend(pairs != nullptr ? std::ssize(*pairs) : 0);
    if (pairs != nullptr && key_position(*pairs, text_value(name)) < pairs->size()) return std::nullopt;
    return &*found;
  }
  if (const auto* at = owner.get<IndexedArray>(); at != nullptr && at->index) {
    const std::span<const Builtin> methods = indexed_array_methods();
    const auto found = std::ranges::find(methods, name == "mul" ? "multiply" : name, &Builtin::name);
    return found != methods.end() ? std::optional<Value>(&*found) : std::nullopt;
  }
  if ((owner.is_number() && name == "is_integer") || (owner.is_integer() && name == "bit_length"))
    return find_exactly(builder, "_" + std::string(name));
  if (owner.get<Tensor>() == nullptr || std::ranges::find(kMethods, name) == kMethods.end())
    return std::nullopt;
  return find_exactly(builder, name);
}

std::span<const std::string_view> array_method_names() { return kMethods; }

std::vector<std::string> builtin_names() {
  std::vector<std::string> known;
  for (const auto& entry : names()) {
    if (entry.first.find('.') == std::string_view::npos && !entry.first.starts_with('_'))
      known.emplace_back(entry.first);
  }
  for (const LibraryFunction& function : library_functions()) {
    if (function.name.find('.') == std::string::npos && !function.is_private())
      known.push_back(function.name);
  }
  std::ranges::sort(known);
  std::ranges::stable_partition(known, [](const std::string& name) {
    return find_builtin(name) == nullptr || find_builtin(name)->get<const Builtin*>() != nullptr;
  });
  return known;
}

std::optional<Value> find_member(Builder& builder, Marker module, std::string_view name) {
  if (name.starts_with('_')) return std::nullopt;
  if (module == Marker::Tree && name.starts_with("tree_"))
    name.remove_prefix(std::string_view("tree_").size());
  const std::string qualified = std::string(module_prefix(module)).append(name);
  if (std::optional<Value> own = find_exactly(builder, qualified); own || module >= Marker::Tree) return own;
  if (std::ranges::find(kSubmodules, name) != kSubmodules.end()) return Marker::Module;
  if (name == "DEFAULT" || name == "HIGH" || name == "HIGHEST") return Value();  // a precision is ignored
  if (name == "e") return std::numbers::e;
  if (name == "tau") return 2 * std::numbers::pi;
  if (const auto* alias = std::ranges::find(kModuleAliases, qualified, &Alias::first);
      alias != kModuleAliases.end())
    return alias->second.empty() ? std::nullopt : std::optional(*find_builtin(alias->second));
  return find_exactly(builder, name);
}

Value module_member(Builder& builder, Marker module, std::string_view name) {
  if (std::optional<Value> member = find_member(builder, module, name)) return *member;
  const std::string qualified = std::string(module_prefix(module)).append(name);
  if (std::ranges::count(kModuleAliases, qualified, &Alias::first) > 0)
    bad_input(fmt::format("the language has no {}", qualified), missing_name_hint(qualified));
  const std::string hint = module < Marker::Tree || is_jax_name(name) ? missing_name_hint(name) : "";
  bad_input(module >= Marker::Tree ? "the language has no " + qualified
                                   : fmt::format("the language has no '{}'", name),
            hint.empty() ? "meshard(5) lists its functions" : hint);
}

Value call_value(Builder& builder, const Value& function, Values arguments) {
  return builder.interpreter->call(function, {.positional = std::move(arguments)});
}

Value call_named(Builder& builder, std::string_view name, Values arguments) {
  return call_value(builder, *find_exactly(builder, name), std::move(arguments));
}

Value as_function(const Value& value, std::string_view what) {
  if (!is_callable(value)) wrong_kind(value, what, "a function");
  return value;
}

}  // namespace meshard::language

namespace meshard {

std::vector<FunctionHelp> builtin_functions() {
  std::vector<FunctionHelp> functions;
  for (const language::Builtin* function : language::all_functions()) {
    if (!function->name.starts_with('_'))
      functions.push_back({function->name, function->parameters, function->summary});
  }
  for (const language::LibraryFunction& function : language::library_functions()) {
    if (!function.is_private()) functions.push_back({function.name, function.parameters, function.summary});
  }
  std::ranges::sort(functions, {}, &FunctionHelp::name);
  return functions;
}

std::vector<std::string> builtin_words() {
  std::vector<std::string> words(language::kKeywords.begin(), language::kKeywords.end());
  for (const auto& [name, value] : language::names()) {
    if (value.get<const language::Builtin*>() == nullptr) words.emplace_back(name);
  }
  std::ranges::sort(words);
  return words;
}

}  // namespace meshard
