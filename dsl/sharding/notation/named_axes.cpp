#include "dsl/sharding/notation/named_axes.hpp"

#include <cctype>
#include <charconv>

#include <fmt/core.h>

#include "dsl/sharding/notation/paste.hpp"

namespace meshard {
namespace {

// Parts "x:(1)2" into its name and its piece; anything else is a name.
NamedAxis split_sub_axis(const std::string& name) {
  const std::size_t colon = name.rfind(":(");
  if (colon == std::string::npos) return {name};
  NamedAxis::Piece piece;
  const char* end = name.data() + name.size();
  const auto pre = std::from_chars(name.data() + colon + 2, end, piece.pre);
  if (pre.ec != std::errc() || *pre.ptr != ')') return {name};
  const auto size = std::from_chars(pre.ptr + 1, end, piece.size);
  if (size.ec != std::errc() || size.ptr != end) return {name};
  return {name.substr(0, colon), piece};
}

Axis resolve_axis(const NamedAxis& written, const Mesh& mesh) {
  const bool plain = written.piece || mesh.has_axis(written.name);
  const NamedAxis named = plain ? written : split_sub_axis(written.name);
  const Axis whole = axis_named(mesh, named.name);
  if (!named.piece) return whole;
  const auto [pre, size] = *named.piece;
  if (pre < 1 || size < 1 || whole.size % pre != 0 || whole.size / pre % size != 0) {
    bad_input(fmt::format("sub-axis {0}:({1}){2} does not divide axis '{0}' of size {3}", named.name, pre,
                          size, whole.size),
              "in name:(m)k, m times k divides the size of the axis");
  }
  return {whole.index, static_cast<int>(pre), static_cast<int>(size)};
}

}  // namespace

Axes resolve_axes(const NamedAxes& names, const Mesh& mesh) {
  Axes axes;
  for (const NamedAxis& name : names) axes.push_back(resolve_axis(name, mesh));
  return axes;
}

Sharding resolve_sharding(const NamedSharding& named, const Mesh& mesh) {
  Sharding sharding{.unreduced = resolve_axes(named.unreduced, mesh)};
  std::ranges::sort(sharding.unreduced);
  if (!sharding.unreduced.empty()) sharding.mode = named.mode;
  for (const NamedAxes& names : named.dims) sharding.dims.push_back(resolve_axes(names, mesh));

  // As further dimensions, the replicated and manual axes are checked against all the others.
  Sharding all = sharding;
  all.dims.push_back(resolve_axes(named.replicated, mesh));
  all.dims.push_back(resolve_axes(named.manual, mesh));
  check_sharding(mesh, all, Shape(all.dims.size()));
  return sharding;
}

Mode reduce_named(std::string_view name) {
  std::string word(name.substr(name.rfind('.') + 1));
  for (char& c : word) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  const std::optional<Mode> mode = word == "PRODUCT" ? Mode::Prod : mode_named(word);
  if (!mode) bad_input(excerpt(name) + " is not a mode", "the modes are REPLICA, SUM, PROD, MIN and MAX");
  return *mode;
}

}  // namespace meshard
