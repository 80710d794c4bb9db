// Hints for names that the language lacks. A rewrite that one gives has the values of the function that it
// stands for, infinities included.
#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "dsl/frontend/shard/builtins/functions.hpp"
#include "dsl/frontend/shard/library/library.hpp"
#include "dsl/support/wording.hpp"

namespace meshard::language {
namespace {

struct Lacking {
  std::string_view names;  // with spaces between them
  std::string_view hint;
};

constexpr auto kLacking = std::to_array<Lacking>({
    {"AbstractMesh Mesh make_mesh", "declare one: mesh m(x=2, y=4)"},
    {"pmap", "use shard_map"},
    {"math.remainder", "write x - y * round(x / y)"},
});

// Names in NumPy, PyTorch and Python that are spelt nearly like one of the language's. They are no typing
// mistakes, and that one would compute something else.
constexpr std::string_view kLookalikes =
    "aiter bin bytes bytes_ cat clone complex256 device dist flat flatiter float128 fsum info input isnat "
    "long ma mm ndenumerate randn recarray short super tobytes tolist type ubyte uintc uintp ulong unsqueeze "
    "vars";

bool is_among(std::string_view word, std::string_view words) {
  return fmt::format(" {} ", words).find(fmt::format(" {} ", word)) != std::string::npos;
}

std::string_view lacking_hint(std::string_view name) {
  const auto* found =
      std::ranges::find_if(kLacking, [&](const Lacking& row) { return is_among(name, row.names); });
  return found != kLacking.end() ? found->hint : "";
}

}  // namespace

std::string missing_name_hint(std::string_view name, std::vector<std::string> own_names) {
  if (const std::string_view hint = lacking_hint(name); !hint.empty()) return std::string(hint);
  if (is_jax_name(name))
    return did_you_mean(name, own_names, fmt::format("JAX has it, but meshard does not: {}", kLowerWithJax));
  if (!is_among(name, kLookalikes)) {
    for (std::string& builtin : builtin_names()) own_names.push_back(std::move(builtin));
  }
  return did_you_mean(name, own_names);
}

std::string missing_attribute_hint(std::string_view name) {
  const std::span<const std::string_view> methods = array_method_names();
  if (std::ranges::count(methods, name) > 0) return fmt::format("call it: .{}()", name);
  if (const Value* builtin = find_builtin(name);
      builtin != nullptr && builtin->get<const Builtin*>() != nullptr)
    return fmt::format("it is a function: {}", value_text(*builtin));
  if (const LibraryFunction* function = find_in_library(name))
    return fmt::format("it is a function: {}({})", name, function->parameters);
  if (is_jax_name(name)) return missing_name_hint(name);
  if (!lacking_hint(name).empty() || is_among(name, kLookalikes)) return std::string(lacking_hint(name));
  std::vector<std::string> known = {"shape", "ndim", "size", "nbytes", "dtype", "T", "mT", "at", "sharding"};
  known.insert(known.end(), methods.begin(), methods.end());
  return did_you_mean(name, known);
}

}  // namespace meshard::language
