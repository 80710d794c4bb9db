// Binds a call's arguments to parameters.
#include <algorithm>
#include <array>
#include <unordered_map>

#include <fmt/core.h>

#include "dsl/frontend/shard/builtins/functions.hpp"
#include "dsl/frontend/shard/library/library.hpp"
#include "dsl/support/wording.hpp"

namespace meshard::language {
namespace {

// What JAX and NumPy call some parameters. Each counts where a function has the second name but not the
// first.
constexpr auto kParameterAliases = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"A", "x"},
    {"M", "m"},
    {"N", "n"},
    {"a", "x"},
    {"a_max", "max"},
    {"a_min", "min"},
    {"arr", "x"},
    {"array", "x"},
    {"ary", "x"},
    {"correction", "ddof"},
    {"device", "out_sharding"},
    {"device", "sharding"},
    {"dimension", "axis"},
    {"dimensions", "axis"},
    {"m", "x"},
    {"newshape", "shape"},
    {"operand", "x"},
    {"out_shardings", "sharding"},
    {"sharding", "out_sharding"},
    {"shardings", "sharding"},
    {"x1", "x"},
    {"check_rep", "check_vma"},
    {"fun", "f"},
    {"new_dtype", "dtype"},
    {"new_sizes", "shape"},
    {"operands", "arrays"},
    {"permutation", "axes"},
    {"tup", "arrays"},
    {"x2", "y"},
});

// A default is a number, a string or a built-in name.
Value default_value(std::string_view text) {
  if (text.starts_with('"')) return text_value(text.substr(1, text.size() - 2));
  if (const Value* named = find_builtin(text)) return *named;
  if (text.find_first_of("e.") != std::string_view::npos) return std::stod(std::string(text));
  return std::int64_t{std::stoll(std::string(text))};
}

struct Signature {
  std::string text;
  std::vector<Parameter> parameters;  // without out_sharding
  bool has_out_sharding = false;

  [[nodiscard]] bool has(std::string_view name) const {
    return (has_out_sharding && name == "out_sharding") ||
           std::ranges::count(parameters, name, &Parameter::name) > 0;
  }
};

Signature read_signature(const Builtin& function) {
  Signature signature{.text = fmt::format("{}({})", function.name, function.parameters)};
  for (std::string_view rest = function.parameters; !rest.empty();) {
    std::string_view text = rest.substr(0, rest.find(", "));
    rest.remove_prefix(std::min(rest.size(), text.size() + 2));
    signature.has_out_sharding = text == "out_sharding=None";
    if (signature.has_out_sharding) break;
    Parameter& parameter = signature.parameters.emplace_back();
    parameter.takes_keywords = text.starts_with("**");
    parameter.variadic = text.starts_with('*') && !parameter.takes_keywords;
    text.remove_prefix(text.find_first_not_of('*'));
    parameter.name = text.substr(0, text.find('='));
    if (parameter.name != text) parameter.fallback = default_value(text.substr(parameter.name.size() + 1));
  }
  // As in dict(), where any keyword is a key.
  if (function.parameters.find("**") != std::string_view::npos) {
    for (Parameter& parameter : signature.parameters) parameter.positional_only = true;
  }
  return signature;
}

bool has_keyword(std::span<const Parameter> parameters, std::string_view name) {
  return std::ranges::any_of(parameters, [&](const Parameter& parameter) {
    return parameter.name == name && !parameter.positional_only;
  });
}

[[noreturn]] void bad_call(std::string_view signature, const std::string& problem,
                           const std::string& hint = {}) {
  bad_input(fmt::format("{}() {}", signature.substr(0, signature.find('(')), problem),
            hint.empty() ? fmt::format("it is {}", signature) : hint);
}

void check_keywords(std::string_view signature, std::span<const Parameter> parameters, const Given& given) {
  if (!parameters.empty() && parameters.back().takes_keywords) return;
  for (const auto& [name, value] : given.keywords) {
    if (has_keyword(parameters, name)) continue;
    std::vector<std::string> known;
    for (const Parameter& parameter : parameters) {
      if (!parameter.positional_only) known.emplace_back(parameter.name);
    }
    bad_call(signature, fmt::format("has no parameter '{}'", name), did_you_mean(name, known));
  }
}

void resolve_parameter_aliases(const Signature& signature, Given& given) {
  for (auto& keyword : given.keywords) {
    for (const auto& [alias, name] : kParameterAliases) {
      if (keyword.first == alias && !signature.has(alias) && signature.has(name)) keyword.first = name;
    }
  }
}

// Takes it out of the arguments.
Value extract_out_sharding(const Signature& signature, Given& given) {
  const auto is_out_sharding = [](const auto& keyword) { return keyword.first == "out_sharding"; };
  const auto found = std::ranges::find_if(given.keywords, is_out_sharding);
  if (!signature.has_out_sharding || found == given.keywords.end()) return {};
  Value sharding = found->second;
  if (std::erase_if(given.keywords, is_out_sharding) > 1)
    bad_call(signature.text, "is given 'out_sharding' twice");
  return sharding;
}

// The keywords that no parameter names, as a dict.
Value other_keywords(std::string_view signature, std::span<const Parameter> parameters, const Given& given) {
  Values pairs;
  for (const auto& [name, value] : given.keywords) {
    if (!has_keyword(parameters, name)) pairs.push_back(tuple_of(Values{share(name), value}));
  }
  Value dict = make_dict(std::move(pairs));
  if (const Values& repeated = dict.get<Sequence>()->overridden; !repeated.empty())
    bad_call(signature, fmt::format("is given {} twice", value_text(items_if(repeated.front())->front())));
  return dict;
}

}  // namespace

Tensor Call::tensor(std::size_t parameter) const { return as_tensor(builder, arguments[parameter]); }

const Value& Call::spread(std::size_t parameter) const {
  const Values& items = *items_if(arguments[parameter]);
  return items.size() == 1 ? items[0] : arguments[parameter];
}

Values bind_arguments(std::string_view signature, std::span<const Parameter> parameters, Given given) {
  check_keywords(signature, parameters, given);
  Values bound;
  bound.reserve(parameters.size());
  auto next = given.positional.begin();
  const auto end = given.positional.end();
  for (const Parameter& parameter : parameters) {
    if (parameter.takes_keywords) {
      bound.push_back(other_keywords(signature, parameters.first(parameters.size() - 1), given));
      continue;
    }
    const bool has_next = next != end && !parameter.keyword_only;
    const auto is_named = [&](const auto& keyword) {
      return !parameter.positional_only && keyword.first == parameter.name;
    };
    const auto keyword = std::ranges::find_if(given.keywords, is_named);
    if (std::ranges::count_if(given.keywords, is_named) + (has_next ? 1 : 0) > 1) {
      bad_call(signature, fmt::format("is given '{}' twice", parameter.name));
    }
    if (keyword != given.keywords.end()) {
      bound.push_back(parameter.variadic ? tuple_of(Values{keyword->second}) : keyword->second);
    } else if (parameter.variadic) {
      bound.push_back(tuple_of(Values(std::move_iterator(next), std::move_iterator(end))));
      next = end;
    } else if (has_next) {
      bound.push_back(std::move(*next++));
    } else if (parameter.fallback) {
      bound.push_back(*parameter.fallback);
    } else {
      bad_call(signature, fmt::format("is missing its argument '{}'", parameter.name));
    }
  }
  if (next != end) {
    bad_call(signature,
             fmt::format("takes at most {}, but is given {}",
                         counted(next - given.positional.begin(), "argument"), given.positional.size()));
  }
  return bound;
}

Value call_builtin(Builder& builder, const Builtin& function, Given given) {
  static thread_local std::unordered_map<const Builtin*, Signature> signatures;
  const auto [known, is_new] = signatures.try_emplace(&function);
  if (is_new) known->second = read_signature(function);
  const Signature& signature = known->second;
  resolve_parameter_aliases(signature, given);
  // The library has the forms with keywords that few calls use, such as sum(x, where=mask).
  if (!std::ranges::all_of(given.keywords,
                           [&](const auto& keyword) { return signature.has(keyword.first); })) {
    const std::string name = "_full_" + std::string(function.name.substr(function.name.find('.') + 1));
    const LibraryFunction* full = find_in_library(name);
    if (full != nullptr && std::ranges::all_of(given.keywords, [&](const auto& keyword) {
          return full->has_parameter(keyword.first);
        }))
      return builder.interpreter->call(*builder.interpreter->library_function(name), std::move(given));
  }
  const Value out_sharding = extract_out_sharding(signature, given);
  const std::string_view first_text = given.first_text;
  const Call call{builder, function, bind_arguments(signature.text, signature.parameters, std::move(given)),
                  first_text};
  // No function does more than a few passes over its arguments without paying for it.
  const bool pays_itself = function.name == "len" || function.parameters.starts_with("self");
  for (const Value& argument : std::span(call.arguments).subspan(pays_itself ? 1 : 0))
    builder.spend(bulk_of(argument).size);
  Value result = function.run(call);
  if (out_sharding.is_none()) return result;
  if (builder.reads_source) {
    bad_input("an input's source takes no out_sharding",
              "write input NAME: f32[8, 4] sharded P(\"x\") = SOURCE");
  }
  return with_sharding_constraint(builder, as_tensor(builder, result), out_sharding);
}

}  // namespace meshard::language
