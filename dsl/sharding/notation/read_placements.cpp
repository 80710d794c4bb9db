#include "dsl/sharding/notation/read_placements.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "dsl/sharding/notation/read_terms.hpp"
#include "dsl/support/wording.hpp"

namespace meshard {
namespace {

using Kind = Term::Kind;

bool names_axis(const Term& term, const Mesh* mesh) { return mesh != nullptr && mesh->has_axis(term.text); }

// The short form of a Partial, as opposed to a PartitionSpec.
bool is_short_partial(const Term& term, const Mesh* mesh) {
  if (term.kind == Kind::Word) return true;
  return term.items.size() == 1 && term.items[0].kind == Kind::Word && !names_axis(term.items[0], mesh) &&
         term.items[0].is_named({"sum", "avg", "max", "min", "product"});
}

Placement partial_in(const Term& term, std::vector<std::string>& notes) {
  Placement placement{.kind = Placement::Kind::Partial};
  const Term* reduction = argument(term, 0, {"reduce_op"});
  if (reduction != nullptr && reduction->text == "avg") {
    notes.emplace_back("Partial(avg) is shown as a sum: the array is that sum over the number of parts");
  } else if (reduction != nullptr) {
    placement.mode = reduction_in(*reduction);
  }
  return placement;
}

// _NormPartial(reduce_op=sum, norm_type=2), _NormP(sum, 2) or _NormP(2). Each part is the norm of a shard.
Placement norm_partial_in(const Term& term, std::vector<std::string>& notes) {
  expect_arguments(term, 2, {"reduce_op", "norm_type"});
  const std::string& order = required(term, term.items.size() - 1, {"norm_type"}).text;
  Placement placement{.kind = Placement::Kind::Partial};
  if (order == "inf" || order == "-inf") {
    placement.mode = order == "inf" ? Mode::Max : Mode::Min;
  } else if (order != "0" && order != "0.0" && order != "1" && order != "1.0") {
    notes.push_back(
        fmt::format("the parts of a norm of order {0} are shown as a sum, but they do not add: the "
                    "array is (the sum of part^{0})^(1/{0})",
                    order == "fro" ? "2" : order));
  }
  return placement;
}

// The placement that a call or a word stands for, if `name` is the end of its name.
std::optional<Placement> placement_named(std::string_view name, const Term& term, const Mesh* mesh,
                                         std::vector<std::string>& notes) {
  const auto is = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, name) != names.end();
  };
  const auto dimension = [&] { return expect_integer(required(term, 0, {"dim", "axis"}), "a dimension"); };
  if (is({"Replicate", "broadcast", "B", "R"})) {
    expect_arguments(term, 0, {});
    return Placement{};
  }
  if (is({"Partial", "_Partial", "partial_sum"}) || (name == "P" && is_short_partial(term, mesh))) {
    expect_arguments(term, 1, {"reduce_op"});
    return partial_in(term, notes);
  }
  if (term.kind != Kind::Call) return std::nullopt;
  if (is({"Shard", "S", "split"})) {
    expect_arguments(term, 1, {"dim", "axis"});
    return Placement{Placement::Kind::Shard, dimension()};
  }
  if (is({"_StridedShard", "_S"})) {
    expect_arguments(term, 2, {"dim", "split_factor", "sf"});
    return Placement{Placement::Kind::Shard, dimension(),
                     expect_integer(required(term, 1, {"split_factor", "sf"}), "a split factor")};
  }
  if (is({"_NormPartial", "NormPartial", "_NormP", "NormP"})) return norm_partial_in(term, notes);
  if (!is({"_MaskPartial", "MaskPartial", "MaskP"})) return std::nullopt;
  notes.emplace_back(
      "a MaskPartial is shown as a sum: each part counts only the rows that its device looked "
      "up, and the others are masked to zero first");
  // Older versions print MaskP(offset_shape, offset_dim), without the reduction.
  const bool reduces = term.items.size() == 3 || find_field(term.items, {"reduce_op"}) != nullptr;
  return reduces ? partial_in(term, notes) : Placement{.kind = Placement::Kind::Partial};
}

// False if the term is no placement.
bool add_placements(const Term& term, const Mesh* mesh, Placements& placements,
                    std::vector<std::string>& notes) {
  if (term.kind == Kind::Subscript && !term.receiver.empty() && term.items.size() == 1) {
    if (!add_placements(term.receiver[0], mesh, placements, notes)) return false;
    placements.back().order = expect_integer(term.items[0], "the order of a split");
    return true;
  }
  if (term.kind != Kind::Word && (term.kind != Kind::Call || !term.receiver.empty())) return false;
  // PS('x') is a PartitionSpec, and PS(0) a Partial and a Shard. An axis may be called PP.
  if (term.is_named({"PS"}) && (term.items.size() != 1 || !integer_in(term.items[0]))) return false;
  if (term.kind == Kind::Word && term.text.size() > 1 && names_axis(term, mesh)) return false;
  // The short forms run together: RPS(0).
  Placements run;
  for (std::string_view name = term.name(); !name.empty(); name.remove_prefix(1)) {
    if (const std::optional<Placement> last = placement_named(name, term, mesh, notes)) {
      placements.insert(placements.end(), run.begin(), run.end());
      placements.push_back(*last);
      return true;
    }
    if (name[0] != 'R' && name[0] != 'P') break;
    run.push_back({.kind = name[0] == 'R' ? Placement::Kind::Replicate : Placement::Kind::Partial});
  }
  return false;
}

}  // namespace

std::optional<Placements> placements_in(Terms terms, const Mesh* mesh, std::vector<std::string>& notes) {
  if (terms.size() == 1 && terms[0].is_sequence()) terms = terms[0].items;
  Placements placements;
  for (const Term& term : terms) {
    if (add_placements(term, mesh, placements, notes)) continue;
    if (&term == terms.data() || terms[0].kind == Kind::Word) return std::nullopt;
    unexpected(term, "a placement",
               "placements are Shard(d), Replicate(), Partial() and _StridedShard(d, sf=f)");
  }
  return placements.empty() ? std::nullopt : std::optional(placements);
}

void apply_shard_order(const Term& shard_order, Placements& placements) {
  constexpr auto kHint =
      "it lists, for each sharded dimension, the mesh axes that shard it, the major one first";
  if (!shard_order.is_sequence() && shard_order.kind != Kind::Braces)
    unexpected(shard_order, "a tuple of ShardOrderEntry for shard_order", kHint);
  std::vector<bool> listed(placements.size());
  for (const Term& entry : shard_order.items) {
    expect_arguments(entry, 2, {"tensor_dim", "mesh_dims"});
    const std::int64_t dim = expect_integer(required(entry, 0, {"tensor_dim"}), "a dimension");
    const Shape axes = expect_integers(required(entry, 1, {"mesh_dims"}), "a mesh axis");
    for (std::int64_t k = 0; k < std::ssize(axes); ++k) {
      const std::int64_t axis = axes[k];
      if (axis < 0 || axis >= std::ssize(placements) || listed[axis] ||
          placements[axis].kind != Placement::Kind::Shard || placements[axis].dim != dim) {
        bad_input(fmt::format("shard_order has mesh axes ({}) for dimension {}, unlike the placements {}",
                              join(axes, ", "), dim, placements_text(placements)),
                  kHint);
      }
      listed[axis] = true;
      if (!std::ranges::is_sorted(axes)) placements[axis].order = k;
    }
  }
  for (std::size_t axis = 0; axis < placements.size(); ++axis) {
    if (!listed[axis] && placements[axis].kind == Placement::Kind::Shard &&
        placements[axis].split_factor == 1)
      bad_input(fmt::format("shard_order leaves out mesh axis {}, whose placement is a Shard", axis), kHint);
  }
}

}  // namespace meshard
