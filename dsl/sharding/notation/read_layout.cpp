// Tells which notation a paste is in, and makes the layout.
#include <algorithm>
#include <array>
#include <cctype>

#include <fmt/core.h>

#include "dsl/sharding/notation/hlo_sharding.hpp"
#include "dsl/sharding/notation/literals.hpp"
#include "dsl/sharding/notation/locate.hpp"
#include "dsl/sharding/notation/mesh_choice.hpp"
#include "dsl/sharding/notation/notation.hpp"
#include "dsl/sharding/notation/paste.hpp"
#include "dsl/sharding/notation/read_mesh.hpp"
#include "dsl/sharding/notation/read_placements.hpp"
#include "dsl/sharding/notation/read_terms.hpp"
#include "dsl/sharding/notation/reading.hpp"
#include "dsl/sharding/notation/xla_grammar.hpp"
#include "dsl/sharding/recognise.hpp"
#include "dsl/support/limits.hpp"
#include "dsl/support/text.hpp"
#include "dsl/support/wording.hpp"

namespace meshard {
namespace {

using Kind = Term::Kind;

constexpr auto kShardingHint =
    "give a PartitionSpec, an HLO sharding, a Shardy attribute, DTensor placements or an index map";
constexpr auto kManualNote =
    "along manual axes the shape is local: each device has an array of its own, shown here as a copy";

[[noreturn]] void several_shardings(std::string_view first, std::string_view second) {
  bad_input(fmt::format("expected the end of the sharding {}, but the text also has {}",
                        excerpt(trimmed(first)), excerpt(trimmed(second))),
            "give one sharding; meshard reshard takes two, as separate arguments");
}

// Whether the terms are a sentence rather than Python: three bare words in a row, or a word and then a space
// and a bracket, which parse as a call.
bool is_prose(Terms terms) {
  const auto is_word = [](const Term& term, bool) { return term.kind == Kind::Word; };
  const auto is_spaced_call = [](const Term& term) {
    const Term& last = term.kind == Kind::Chain ? term.value() : term;
    return (last.kind == Kind::Call || last.kind == Kind::Subscript) && last.receiver.empty() &&
           last.source[last.text.size()] == ' ';
  };
  return !std::ranges::search_n(terms, 3, true, is_word).empty() ||
         std::ranges::any_of(terms, is_spaced_call);
}

// ".T" or ".reshape(2, 2)" makes another sharding of the one before it.
bool starts_with_method(std::string_view text) {
  return text.size() > 1 && text[0] == '.' && std::isalpha(static_cast<unsigned char>(text[1])) != 0;
}

// The mesh that the text declares under `name`: sdy.mesh @name = <...>, or in HLO name = #sdy.mesh<...>.
std::optional<Mesh> declared_mesh(std::string_view text, const std::string& name) {
  const std::array<std::string, 3> declarations = {"sdy.mesh @" + name + " ", "sdy.mesh @" + name + "=",
                                                   name + " = #sdy.mesh<"};
  for (const std::string& declaration : declarations) {
    const std::size_t at = find_word(text, declaration);
    if (at == std::string_view::npos || (at > 0 && text[at - 1] == '_')) continue;
    const std::size_t attribute = text.find("<[", at);
    return mesh_in(text.substr(attribute == std::string_view::npos ? at : attribute));
  }
  // XLA and JAX name the meshes without axes after what they hold.
  constexpr std::string_view kMaximal = "maximal_mesh_";
  const bool numbered = name.size() > kMaximal.size() &&
                        name.find_first_not_of("0123456789", kMaximal.size()) == std::string::npos;
  if (name.starts_with(kMaximal) && numbered)
    return Mesh{.devices = device_ids(Shape{to_integer(name.substr(kMaximal.size()))})};
  return name == "empty_mesh" ? std::optional(Mesh{}) : std::nullopt;
}

std::string only_member(std::string_view text) {
  std::vector<std::string> members = split_shardings(text);
  if (members.size() != 1) {
    bad_input(fmt::format("the text is a tuple of {}, one for each of several arrays",
                          counted(std::ssize(members), "sharding")),
              members.empty() ? kShardingHint : "give one of them, such as " + excerpt(members.back()));
  }
  return std::move(members.front());
}

bool is_spec_call(const Term& term) {
  return term.kind == Kind::Call && term.is_named({"P", "PS", "PartitionSpec", "PSpec", "Ps"});
}

// A field that belongs inside a spec or an index map, and would change its meaning.
bool is_clause(const Term& term) {
  return term.is_field() && (term.key() == "unreduced" || term.key() == "reduced" || term.key() == "mode");
}

class Reader {
 public:
  Reader(const Shape& shape, const MeshPtr& mesh, const std::vector<int>& devices)
      : shape_(shape), choice_(mesh, devices, reading_) {}

  Reading read(std::string_view text) {
    reading_.layout = from_text(unwrap_paste(text));
    reading_.notes.erase(std::ranges::unique(reading_.notes).begin(), reading_.notes.end());
    return std::move(reading_);
  }

 private:
  [[nodiscard]] const MeshPtr& mesh() const { return choice_.current(); }

  Layout from_text(std::string_view text) {
    if (text.find("from sharding") != std::string_view::npos &&
        text.find(" to {") != std::string_view::npos) {
      bad_input("the text is a warning about two shardings",
                "give one of them, or pass the whole warning to meshard explain");
    }
    const std::string nameless = without_axis_names(text);
    const std::size_t hlo = find_hlo(nameless);
    const std::size_t sdy = find_sdy(nameless);
    // An instruction may have both, and then Shardy's is the one in force.
    if (sdy != std::string_view::npos && (hlo == std::string_view::npos || mesh()))
      return from_sdy(text, sdy);
    if (hlo != std::string_view::npos) {
      const std::size_t close = closing_bracket(text, hlo);
      if (close != std::string_view::npos) read_around(text, text.substr(hlo, close + 1 - hlo));
      return from_hlo(read_hlo_sharding(only_member(text.substr(hlo))));
    }
    if (text.starts_with("devices=[")) return from_hlo(read_hlo_sharding("{" + std::string(text) + "}"));
    if (text == "replicated" ||
        (text.find("Sharding(REPLICATED") != std::string_view::npos && !mentions_sharding(text)))
      return from_hlo({});
    const std::string plain = unescape_quotes(text);
    const std::optional<TypeMention> type = find_type(plain);
    // A type that is the first argument of DTensor's Spec(...) is read with it.
    return type && !type->before.ends_with("Spec(") ? from_typed(plain, *type) : from_python(plain);
  }

  // What surrounds `sharding`, a part of `text`, may hold its mesh, but no other sharding.
  void read_around(std::string_view text, std::string_view sharding) {
    const std::size_t start = sharding.data() - text.data();
    const std::string_view after = text.substr(start + sharding.size());
    bool has_mesh = false;
    for (std::string_view side : {text.substr(0, start), after}) {
      // An instruction's attributes repeat its sharding in other notations, or give those of its operands.
      side = side.substr(0, std::min(side.find("metadata={"), side.find("frontend_attributes")));
      const std::string others = replaced(side, sharding, "");
      const bool both_dialects = text.find("mhlo.sharding") != std::string_view::npos &&
                                 text.find("sdy.sharding") != std::string_view::npos;
      if (mentions_sharding(others) && !both_dialects) several_shardings(sharding, side);
      has_mesh = choice_.adopt_from_prose(side) || has_mesh;
    }
    // Closing brackets and further fields belong to a record or an instruction around the sharding.
    const std::string_view rest = trimmed(after);
    if (starts_with_method(after)) several_shardings(sharding, after);
    if (!has_mesh && rest.find_first_of(")]}>\"'\\,:.") != 0 && !rest.empty()) note_passed_over(rest);
  }

  void note_passed_over(std::string_view text) {
    reading_.notes.push_back(fmt::format("the text after the sharding is passed over: {}", excerpt(text)));
  }

  // A type with mesh axes in it, or with a sharding beside it. If it has both, they must agree.
  Layout from_typed(std::string_view text, const TypeMention& type) {
    const auto of_type = [&] {
      NamedSharding named = typeof_in(type);
      if (!type.dtype) named.dims.resize(shape_.size());
      return from_names(named);
    };
    const std::string_view next = type.sharding_after();
    if (next.empty() && !mentions_sharding(type.before) && !mentions_sharding(type.after) &&
        text.find("Spec") == std::string_view::npos) {
      read_around(text, type.text);
      return of_type();
    }
    if (!next.empty()) read_around(text, next);
    Layout layout = from_python(next.empty() ? text : next);
    if (type.names_axes() && !same_placement(layout, of_type(), shape_))
      several_shardings(type.text, layout_text(layout));
    return layout;
  }

  // Python's reprs and JSON, or a sentence with one of those in it.
  Layout from_python(std::string_view text) {
    const std::vector<std::string_view> calls = find_sharding_calls(text);
    std::vector<Term> terms;
    try {
      terms = parse_terms(text, "sharding");
    } catch (const Error&) {
      if (calls.empty()) throw;
    }
    // Orbax's ArrayMetadata is not Python, though it parses as such.
    const bool orbax = text.find("ArrayMetadata :") != std::string_view::npos;
    if (calls.empty() || (!terms.empty() && !is_prose(terms) && !orbax)) return from_terms(terms);
    if (calls.size() > 1) several_shardings(calls[0], calls[1]);
    // A message may repeat the spec of its NamedSharding.
    if (find_sharding_calls(text.substr(0, calls[0].data() - text.data())).empty())
      read_around(text, calls[0]);
    return from_terms(parse_terms(calls[0], "sharding"));
  }

  Layout from_hlo(HloSharding hlo) {
    if (hlo.has(HloSharding::Role::Manual)) reading_.notes.emplace_back(kManualNote);
    // On a given mesh of its size, the mesh form means positions, as the other forms do.
    if (hlo.mesh && (!mesh() || mesh()->size() != hlo.mesh->size())) {
      const std::vector<int> positions = positions_by_device(*hlo.mesh);
      for (int& position : hlo.positions) position = positions[position];
      choice_.adopt(*hlo.mesh);
    }
    if (hlo.kind != HloSharding::Kind::Tiled) choice_.infer_from_devices();
    if (!mesh() && hlo.kind != HloSharding::Kind::Whole) {
      choice_.adopt(*infer_mesh(std::span(&hlo, 1)));
      reading_.mesh_inferred = true;
    }
    reading_.shard_counts = hlo.tiles;
    return hlo_layout(hlo, shape_, choice_.need("a sharding that lists no devices"));
  }

  Layout from_sdy(std::string_view text, std::size_t start) {
    const std::string member = unescape_quotes(only_member(text.substr(start)));
    const XlaText parsed = parse_sdy_sharding(member);
    if (text[start] == '[') {  // bare dimensions and clauses, which no bracket ends
      const std::size_t stray = member.find_first_not_of(" )", parsed.length);
      if (stray != std::string::npos) syntax_error("Shardy sharding", member, stray, "its end");
    } else if (const std::size_t close = closing_bracket(text, text.find('<', start));
               close != std::string_view::npos) {
      // An HLO instruction has this among its attributes, and the same sharding in its own form beside them.
      if (find_hlo(text) == std::string_view::npos) read_around(text, text.substr(start, close + 1 - start));
    }
    if (!parsed.roles.empty())
      bad_input("a Shardy sharding names the axes that are replicated or unreduced",
                "write unreduced={\"x\"}");
    std::optional<Mesh> own = parsed.mesh ? written_mesh(parsed) : declared_mesh(text, parsed.mesh_name);
    if (!own && text.find("sdy.mesh") != std::string_view::npos && mesh())
      reading_.notes.push_back(
          fmt::format("the text declares no mesh @{}, so {} is used", parsed.mesh_name, mesh_text(*mesh())));
    if (!own && mesh() && mesh()->axes.empty() && !mesh()->devices.empty()) {
      own = *mesh();
      choice_.forget();
    }
    NamedSharding named = parsed.named;
    // Shardings on a mesh without axes fit any rank. With a device it is maximal; without, a placeholder.
    const bool fits_any_rank = std::ranges::all_of(named.dims, &NamedAxes::empty) && named.unreduced.empty();
    if (own && own->axes.empty() && !own->devices.empty() && fits_any_rank) {
      make_mesh(*own);  // refuses a second device
      return from_hlo({.kind = HloSharding::Kind::Maximal, .positions = own->devices});
    }
    if (own) choice_.adopt(*own);
    if (!parsed.mesh && !parsed.listed.empty()) choice_.reorder_devices(parsed.listed);
    if (named.dims.empty() && (own ? own->axes : choice_.need("a Shardy sharding")->axes).empty())
      named.dims.resize(shape_.size());
    return from_names(named);
  }

  Layout from_names(const NamedSharding& named) {
    Sharding sharding = resolve_sharding(named, *choice_.need("a sharding that names axes"));
    check_sharding(*mesh(), sharding, shape_);
    if (named.open) {
      reading_.notes.emplace_back(
          "propagation may add axes to unconstrained dimensions; they are shown as written");
    }
    if (!named.manual.empty()) reading_.notes.emplace_back(kManualNote);
    reading_.shard_counts.clear();
    for (const Axes& axes : sharding.dims) reading_.shard_counts.push_back(tile_count(axes));
    return {mesh(), std::move(sharding)};
  }

  Layout from_spec(Terms arguments) {
    NamedSharding named = spec_in(arguments, *choice_.need("a PartitionSpec"));
    if (named.dims.size() < shape_.size() || std::ranges::all_of(named.dims, &NamedAxes::empty))
      named.dims.resize(shape_.size());
    return from_names(named);
  }

  Layout from_placements(const Placements& placements) {
    if (placements.size() == 1) choice_.infer_from_devices();
    Layout layout = placements_layout(placements, shape_, choice_.need("a list of placements"));
    reading_.rule = Reading::Rule::Torch;
    reading_.shard_counts.assign(shape_.size(), 1);
    for (std::size_t i = 0; i < placements.size(); ++i) {
      if (placements[i].kind != Placement::Kind::Shard) continue;
      reading_.shard_counts[(placements[i].dim + shape_.size()) % shape_.size()] *= mesh()->axes[i].size;
    }
    return layout;
  }

  // Without a mesh, a map that is a tiling gets the smallest mesh on which it is a spec.
  Layout from_map(const WrittenMap& written) {
    choice_.infer_from_devices();
    Layout layout = resolve_index_map(written, shape_, mesh());
    if (mesh()) return layout;
    reading_.mesh_inferred = true;
    if (std::optional<Tiling> tiling = find_tiling(layout, shape_)) {
      const std::int64_t copies = layout.mesh->size() / element_count(tiling->tiles);
      const HloSharding hlo{.kind = HloSharding::Kind::Tiled,
                            .tiles = tiling->tiles,
                            .subgroups = {{.size = copies}},
                            .positions = std::move(tiling->positions)};
      if (MeshPtr finer = infer_mesh(std::span(&hlo, 1)); finer->axes.size() > 1)
        layout.mesh = std::move(finer);
    }
    return layout;
  }

  // Takes the mesh from among the fields of a record; a variable's name is none.
  void find_mesh(Terms terms) {
    const Term* field = find_field(terms, {"mesh"});
    if (field == nullptr && find_field(terms, {"axis_names"}) != nullptr) {
      choice_.adopt(mesh_in(terms));
      return;
    }
    if (field == nullptr) field = find_field(terms, {"device_mesh"});
    if (field == nullptr) {
      const auto found = std::ranges::find_if(terms, [](const Term& term) {
        return makes_mesh(term) || (term.is_field() && makes_mesh(term.value()));
      });
      if (found != terms.end()) field = makes_mesh(*found) ? &*found : &found->value();
    }
    if (field == nullptr || field->kind == Kind::Word) return;
    choice_.adopt(mesh_in(Terms(field, 1)));
    const Term* types = find_field(field->items, {"axis_types"});
    if (types != nullptr && types->source.find("Manual") != std::string_view::npos)
      reading_.notes.emplace_back(kManualNote);
  }

  // NamedSharding(...), DTensor(...), a JSON object and the like: fields, of which one is the sharding.
  std::optional<Layout> from_record(Terms terms) {
    if (const Term* device = find_field(terms, {"device_str"}))
      return from_map({{{expect_device(*device), {WrittenIndex{}}}}});
    find_mesh(terms);
    if (const Term* order = find_field(terms, {"logical_device_ids", "_logical_device_ids"});
        order != nullptr && !order->is_none())
      choice_.reorder_devices(expect_integers(*order, "a device id"));
    if (const Term* manual = find_field(terms, {"manual_axes", "_manual_axes"});
        manual != nullptr && !manual->items.empty())
      reading_.notes.emplace_back(kManualNote);
    const Term* spec = find_field(terms, {"spec", "partition_spec", "PartitionSpec", "pspec", "names",
                                          "sharding_names", "out_sharding"});
    const Term* inner =
        spec != nullptr ? spec
                        : find_field(terms, {"placements", "sbp", "sharding", "shards_metadata", "shards",
                                             "chunks", "index_map", "log", "message", "msg", "textPayload"});
    if (inner == nullptr) return std::nullopt;
    for (const Term& term : terms) {
      const Term& value = term.is_field() ? term.value() : term;
      const bool is_other =
          is_spec_call(value) || (value.kind == Kind::Call && value.name().ends_with("Sharding"));
      if ((is_other && value.source != inner->source) || is_clause(term))
        several_shardings(inner->source, term.source);
    }
    if (spec != nullptr && (spec->is_sequence() || spec->is_none())) return from_spec(spec->items);
    const Term* order = find_field(terms, {"shard_order"});
    if (order == nullptr || order->is_none()) return from_terms(Terms(inner, 1));
    std::optional<Placements> placements = placements_in(Terms(inner, 1), mesh().get(), reading_.notes);
    if (!placements) unexpected(*inner, "placements, to go with shard_order");
    apply_shard_order(*order, *placements);
    return from_placements(*placements);
  }

  // Words, numbers, a mesh and other fields may follow a sharding, but nothing that looks like more of it.
  void check_terms_after(const Term& sharding, Terms later) {
    const auto is_number = [](const Term& term) { return term.kind == Kind::Integer; };
    const char* passed_over = nullptr;
    for (const Term& term : later) {
      const Term& value = term.is_field() ? term.value() : term;
      if (makes_mesh(term) || makes_mesh(value) || term.is_named({"on"})) continue;
      const bool is_axis = mesh() && mesh()->has_axis(term.text);
      const bool is_remark = term.kind == Kind::Word || term.kind == Kind::Chain || is_number(term) ||
                             (term.is_sequence() && std::ranges::all_of(term.items, is_number));
      if (!is_remark || term.is_none() || is_axis || starts_with_method(term.source) || is_clause(term))
        several_shardings(sharding.source, term.source);
      if (passed_over == nullptr) passed_over = term.source.data();
    }
    if (passed_over != nullptr && depth_ == 1) note_passed_over({passed_over, later.back().source.end()});
  }

  Layout from_terms(Terms terms) {
    if (++depth_ > limits::kNesting) bad_input("the sharding is nested too deeply", kShardingHint);
    if (terms.empty()) bad_input("the sharding is empty", kShardingHint);
    if (const std::optional<WrittenMap> written = index_map_in(terms, shape_, reading_.notes))
      return from_map(*written);
    if (const std::optional<Placements> placements = placements_in(terms, mesh().get(), reading_.notes))
      return from_placements(*placements);
    if (terms[0].is_named({"NamedShardingMetadata"})) {  // whose device_mesh= follows it
      std::vector<Term> fields = terms[0].items;
      fields.insert(fields.end(), terms.begin() + 1, terms.end());
      return from_terms(fields);
    }
    if (std::optional<Layout> layout = from_record(terms)) return std::move(*layout);
    if (terms.size() == 1) return from_term(terms[0]);
    const auto is_sharding = [](const Term& term) {
      const Term& value = term.kind == Kind::Chain ? term.value() : term;
      return value.kind == Kind::Call && !makes_mesh(value);
    };
    if (const auto found = std::ranges::find_if(terms, is_sharding); found != terms.end()) {
      const auto second = std::find_if(found + 1, terms.end(), is_sharding);
      if (second != terms.end()) several_shardings(found->source, second->source);
      check_terms_after(*found, {found + 1, terms.end()});
      return from_terms(Terms(found, 1));
    }
    if (std::ranges::any_of(terms, makes_mesh) || terms[0].is_named({"mesh"})) {
      const auto is_sequence = [](const Term& term) { return term.is_sequence(); };
      const auto first = std::ranges::find_if(terms, is_sequence);
      if (first == terms.end()) return from_terms(terms.last(1));
      check_terms_after(*first, {first + 1, terms.end()});
      return from_terms(Terms(first, 1));
    }
    if (terms[0].is_field() && terms[0].value().source.find('{') != std::string_view::npos &&
        terms[0].text == ":") {
      bad_input(fmt::format("the text has entries for {}", counted(std::ssize(terms), "array")),
                "give one entry, such as that of " + excerpt(terms[0].key()));
    }
    return from_spec(terms);
  }

  // DTensor's Spec(placements on (16, 2048)) and Spec(i64[16, 2048](placements)).
  Layout from_dtensor_spec(Terms terms) {
    const bool typed = !terms.empty() && terms.back().kind == Kind::Call && !terms.back().receiver.empty();
    if ((typed && terms.size() == 1) ||
        (terms.size() == 3 && terms[2].is_named({"shape"})))  // "unknown shape"
      return from_terms(terms.back().items);
    const auto on = std::ranges::find_if(terms, [](const Term& term) { return term.is_named({"on"}); });
    return from_terms({terms.begin(), on});
  }

  Layout from_term(const Term& term) {
    if (is_spec_call(term) || term.is_sequence() || term.is_none()) return from_spec(term.items);
    if (term.is_named({"naive"})) return {choice_.need("naive"), naive_sharding(*mesh(), shape_)};
    if (term.kind == Kind::String && term.text.find_first_of("([{") != std::string_view::npos)
      return from_text(term.text);
    if (term.kind == Kind::String || (term.kind == Kind::Word && mesh() && mesh()->has_axis(term.text)))
      return from_spec(Terms(&term, 1));
    if (term.kind == Kind::Chain && term.text == "@:") {  // Spec(...) @ mesh: (2, 4)
      choice_.adopt(mesh_in(Terms(&term.value(), 1)));
      return from_terms(Terms(term.items).first(1));
    }
    if (term.is_field() && term.text == "=" && (term.key() == "unreduced" || term.key() == "reduced"))
      return from_spec(Terms(&term, 1));
    if (term.kind == Kind::Chain) return from_terms(Terms(&term.value(), 1));
    if (term.is_named({"Spec"})) return from_dtensor_spec(term.items);
    if (term.is_named({"NamedSharding"})) {
      expect_arguments(term, term.items.size(),
                       {"mesh", "spec", "partition_spec", "memory_kind", "manual_axes", "_manual_axes",
                        "logical_device_ids", "_logical_device_ids"});
    } else if (term.is_named({"DTensorSpec"})) {
      expect_arguments(
          term, term.items.size(),
          {"mesh", "placements", "tensor_meta", "shard_order", "use_strided_shard_as_shard_order"});
    }
    const bool wraps = term.name().ends_with("Sharding") || term.name().ends_with("Spec") ||
                       term.is_named({"ShapeDtypeStruct", "Format", "Partitioned", "LogicallyPartitioned",
                                      "Param", "DTensor", "tensor", "ShardedTensorMetadata",
                                      "TensorStorageMetadata", "SingleDeviceShardingMetadata"});
    if (!term.items.empty() && (wraps || (term.kind == Kind::Braces && term.items[0].is_field())))
      return from_terms(term.items);
    const std::array<std::string, 6> known = {"PartitionSpec", "NamedSharding", "Shard",
                                              "Replicate",     "Partial",       "index_map"};
    unexpected(term, "a sharding", did_you_mean(term.name(), known, kShardingHint));
  }

  const Shape& shape_;
  Reading reading_;
  MeshChoice choice_;
  int depth_ = 0;
};

}  // namespace

Reading read_paste(std::string_view text, const Shape& shape, const MeshPtr& mesh,
                   const std::vector<int>& devices) {
  return Reader(shape, mesh, devices).read(text);
}

std::array<Reading, 2> read_pair(std::string_view first, std::string_view second, const Shape& shape,
                                 const MeshPtr& mesh, const std::vector<int>& devices) {
  const auto read = [&](std::string_view text, const MeshPtr& on) {
    return read_paste(text, shape, on, devices);
  };
  const auto alone = [&](std::string_view text) -> std::optional<Reading> {
    try {
      return read(text, mesh);
    } catch (const MeshNeeded&) {
      return std::nullopt;
    }
  };
  std::optional<Reading> one = alone(first);
  std::optional<Reading> other = alone(second);
  // HLO's numbers are positions, so a mesh that the other text names is better than an inferred one.
  const auto yields = [](const std::optional<Reading>& a, const std::optional<Reading>& b) {
    return b && (!a ||
                 (a->mesh_inferred && !b->mesh_inferred && a->layout.mesh->size() == b->layout.mesh->size()));
  };
  if (yields(one, other)) one = read(first, other->layout.mesh);
  if (yields(other, one)) other = read(second, one->layout.mesh);
  return {one ? std::move(*one) : read(first, mesh), other ? std::move(*other) : read(second, mesh)};
}

Layout read_layout(std::string_view text, const Shape& shape, const MeshPtr& mesh,
                   const std::vector<int>& devices) {
  return read_paste(text, shape, mesh, devices).layout;
}

}  // namespace meshard
