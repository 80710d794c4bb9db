#include "dsl/sharding/notation/xla_grammar.hpp"

#include <tao/pegtl/ascii.hpp>
#include <tao/pegtl/memory_input.hpp>
#include <tao/pegtl/parse.hpp>
#include <tao/pegtl/rules.hpp>

#include "dsl/sharding/notation/literals.hpp"
#include "dsl/sharding/notation/paste.hpp"

namespace meshard {
namespace {

using namespace tao::pegtl;
using Kind = HloSharding::Kind;
using Role = HloSharding::Role;

// A string as a template argument.
template <std::size_t Size>
struct Literal {
  char characters[Size] = {};  // NOLINT(modernize-avoid-c-arrays): a template argument's type is structural

  // NOLINTNEXTLINE(modernize-avoid-c-arrays, google-explicit-constructor)
  constexpr Literal(const char (&text)[Size]) { std::copy_n(text, Size, characters); }
  [[nodiscard]] constexpr std::string_view view() const { return {characters, Size - 1}; }
};

template <Literal Text>
struct Exactly {
  using rule_t = Exactly;
  using subs_t = empty_list;

  static bool match(auto& in) {
    if (!std::string_view(in.current(), in.size()).starts_with(Text.view())) return false;
    in.bump_in_this_line(Text.view().size());
    return true;
  }
};

// The first token of each rule decides, so no action ever needs undoing. Stuck reports the error.
template <Literal Expected>
struct Stuck : success {};
struct Blank : star<space> {};
template <Literal Text>
struct Token : seq<Exactly<Text>, Blank> {};
template <Literal Text>
struct Need : sor<Token<Text>, Stuck<Text>> {};
template <typename Item>
struct Several : opt<Item, star<Token<",">, Item>, opt<Token<",">>> {};

template <Shape XlaText::* Field>
struct Number : plus<digit> {};
template <Shape XlaText::* Field>
struct Numbers : Several<seq<Number<Field>, Blank>> {};
struct Ellipsis : sor<Token<"...">, Token<"…">> {};

// 0,2,1,3   and   [2,2]T(1,0)
struct Listed : Several<sor<seq<Number<&XlaText::listed>, Blank, opt<Ellipsis>>, Ellipsis>> {};
struct Iota : seq<Token<"[">, sor<Ellipsis, Numbers<&XlaText::reshape>>, Need<"]">,
                  opt<Token<"T">, Need<"(">, Numbers<&XlaText::transpose>, Need<")">>> {};
struct DeviceArray : seq<Token<"[">, Numbers<&XlaText::dims>, Need<"]">,
                         sor<seq<Token<"<=">, sor<Iota, Ellipsis, Stuck<"[">>>, Listed>> {};

// 'x', "x" or x
template <char Quote>
struct Quoted : seq<one<Quote>, until<one<Quote>, sor<seq<one<'\\'>, any>, any>>> {};
struct Name
    : sor<Quoted<'\''>, Quoted<'"'>, plus<sor<identifier_other, one<'.', '-', '$'>, not_range<0, 127>>>> {};

// ['x'=4,'y'=2], device_ids=(0,2,1,3)
struct MeshAxisName : Name {};
struct MeshAxisSize : plus<digit> {};
struct MeshStart : Token<"["> {};
struct MeshAxes
    : seq<MeshStart, Several<seq<MeshAxisName, Blank, Need<"=">, sor<MeshAxisSize, Stuck<"a size">>, Blank>>,
          Need<"]">> {};
template <typename Ids>
struct DeviceIds : opt<Token<",">, Token<"device_ids">, Need<"=">, Ids> {};
struct HloMesh
    : seq<Token<"mesh">, sor<MeshAxes, Stuck<"[">>, DeviceIds<seq<Need<"(">, sor<Iota, Listed>, Need<")">>>> {
};
struct SdyMesh : seq<Token<"mesh">, Need<"<">, sor<MeshAxes, Stuck<"[">>,
                     DeviceIds<seq<Need<"[">, Listed, Need<"]">>>, Need<">">> {};

// [{"x", "y":(1)2, ?}p1, {}], unreduced=max{"z"}
struct AxisName : Name {};
struct PiecePre : plus<digit> {};
struct PieceSize : plus<digit> {};
struct Piece : seq<Token<":">, Need<"(">, sor<PiecePre, Stuck<"a size">>, Blank, Need<")">,
                   sor<PieceSize, Stuck<"a size">>, Blank> {};
struct OpenEnd : Token<"?"> {};
struct AxisList : Several<sor<OpenEnd, seq<AxisName, Blank, opt<Piece>>>> {};
struct DimensionStart : Token<"{"> {};
struct Dimension : seq<DimensionStart, AxisList, Need<"}">, opt<one<'p'>, plus<digit>, Blank>> {};
struct Dimensions : seq<Token<"[">, Several<Dimension>, Need<"]">> {};

template <Role Named, Literal Text>
struct RoleName : Token<Text> {};
struct AnyRole : sor<RoleName<Role::Replicated, "replicated">, RoleName<Role::Manual, "manual">,
                     RoleName<Role::Unreduced, "unreduced">> {};
struct Reduction : identifier {};
// "unreduced=max" alone says how a whole sharding or a subgroup reduces.
struct ReductionOnly : seq<Token<"=">, at<identifier, Blank, one<'}', ',', 'm'>>, Reduction, Blank> {};
struct RoleEquals : seq<opt<Token<"_axes">>, Token<"=">> {};
struct RoleAxes : seq<RoleEquals, opt<Reduction, Blank>,
                      sor<seq<Token<"(">, AxisList, Need<")">>, seq<Need<"{">, AxisList, Need<"}">>>> {};
struct WholeRole : seq<AnyRole, opt<ReductionOnly>> {};
struct Clauses : star<Token<",">, sor<Dimensions, seq<WholeRole, opt<RoleAxes>>>> {};

template <Kind Named, Literal Text>
struct KindName : Token<Text> {};
struct OneDevice : seq<Need<"=">, sor<Number<&XlaText::listed>, Stuck<"a device">>, Blank> {};
struct LastTileDims : sor<RoleName<Role::Replicated, "last_tile_dim_replicate">,
                          seq<Token<"last_tile_dims">, Need<"=">, Need<"{">, Several<WholeRole>, Need<"}">>> {
};
struct HloBody
    : sor<seq<KindName<Kind::Tiled, "devices">, Need<"=">, sor<DeviceArray, Stuck<"[">>, opt<LastTileDims>>,
          seq<sor<KindName<Kind::Maximal, "maximal_mesh">, KindName<Kind::Maximal, "single_device">>,
              Need<"[">, Need<"device_id">, OneDevice, Need<"]">>,
          seq<KindName<Kind::Maximal, "maximal">, Need<"device">, OneDevice>,
          KindName<Kind::Unknown, "unknown">, seq<HloMesh, Clauses>, WholeRole,
          Stuck<"devices=, replicated, maximal, manual or mesh[">> {};
// Groups for propagation, and metadata, say nothing about placement; they come last.
struct HloRemarks : seq<opt<Token<",">>, sor<Token<"shard_as">, Token<"shard_like">, Token<"metadata">>> {};
struct HloShardingRule : seq<Blank, Need<"{">, HloBody, sor<HloRemarks, Need<"}">>> {};

struct MeshName : Name {};
struct SdyShardingRule
    : sor<seq<Token<"<">, sor<seq<Token<"@">, MeshName, Blank>, SdyMesh, Stuck<"@mesh">>, Clauses, Need<">">>,
          seq<sor<Dimensions, Stuck<"<@mesh">>,
              DeviceIds<
                  sor<Token<"None">, seq<sor<Token<"(">, Need<"[">>, Listed, sor<Token<")">, Need<"]">>>>>,
              Clauses>> {};

struct Group : seq<Token<"{">, Listed, Need<"}">> {};
struct DeviceGroupsRule : seq<Blank, sor<seq<Token<"{">, Several<Group>, Need<"}">>, DeviceArray,
                                         seq<HloMesh, sor<Dimension, Stuck<"{">>>, Stuck<"{, [ or mesh[">>> {
};

struct Builder {
  std::string_view text;
  std::string_view what;
  XlaText result;
  NamedAxes* axes = nullptr;  // the list being read
};

std::string name_in(std::string_view text) {
  return text.starts_with('"') || text.starts_with('\'') ? unquote(text) : std::string(text);
}

template <typename Rule>
struct Action : nothing<Rule> {};

template <Literal Expected>
struct Action<Stuck<Expected>> {
  static void apply(const auto& in, Builder& builder) {
    syntax_error(builder.what, builder.text, in.begin() - builder.text.data(), Expected.view());
  }
};
template <Shape XlaText::* Field>
struct Action<Number<Field>> {
  static void apply(const auto& in, Builder& builder) {
    (builder.result.*Field).push_back(to_integer(in.string_view()));
  }
};
template <>
struct Action<Ellipsis> {
  static void apply0(Builder& builder) { builder.result.cut_short = true; }
};
template <>
struct Action<Group> {
  static void apply0(Builder& builder) { builder.result.group_ends.push_back(builder.result.listed.size()); }
};
template <>
struct Action<MeshStart> {
  static void apply0(Builder& builder) { builder.result.mesh.emplace(); }
};
template <>
struct Action<MeshAxisName> {
  static void apply(const auto& in, Builder& builder) {
    builder.result.mesh->axes.push_back({name_in(in.string_view())});
  }
};
template <>
struct Action<MeshAxisSize> {
  static void apply(const auto& in, Builder& builder) {
    builder.result.mesh->axes.back().size = to_integer(in.string_view());
  }
};
template <>
struct Action<MeshName> {
  static void apply(const auto& in, Builder& builder) {
    builder.result.mesh_name = name_in(in.string_view());
  }
};
template <>
struct Action<DimensionStart> {
  static void apply0(Builder& builder) { builder.axes = &builder.result.named.dims.emplace_back(); }
};
template <>
struct Action<Dimensions> {
  static void apply0(Builder& builder) { builder.result.has_dims = true; }
};
template <>
struct Action<AxisName> {
  static void apply(const auto& in, Builder& builder) {
    builder.axes->push_back({name_in(in.string_view())});
  }
};
template <>
struct Action<PiecePre> {
  static void apply(const auto& in, Builder& builder) {
    builder.axes->back().piece = {.pre = to_integer(in.string_view())};
  }
};
template <>
struct Action<PieceSize> {
  static void apply(const auto& in, Builder& builder) {
    builder.axes->back().piece->size = to_integer(in.string_view());
  }
};
template <>
struct Action<OpenEnd> {
  static void apply0(Builder& builder) { builder.result.named.open = true; }
};
template <Role Named, Literal Text>
struct Action<RoleName<Named, Text>> {
  static void apply0(Builder& builder) { builder.result.roles.push_back(Named); }
};
// A role that names its axes is no longer one of the whole sharding.
template <>
struct Action<RoleEquals> {
  static void apply0(Builder& builder) {
    NamedSharding& named = builder.result.named;
    const Role role = builder.result.roles.back();
    builder.result.roles.pop_back();
    builder.axes = role == Role::Manual ? &named.manual : &named.replicated;
    if (role == Role::Unreduced) builder.axes = &named.unreduced;
  }
};
template <>
struct Action<Reduction> {
  static void apply(const auto& in, Builder& builder) {
    builder.result.named.mode = reduce_named(in.string_view());
    if (builder.result.named.mode == Mode::Replica)
      syntax_error(builder.what, builder.text, in.begin() - builder.text.data(),
                   "a way to reduce partial values");
  }
};
template <Kind Named, Literal Text>
struct Action<KindName<Named, Text>> {
  static void apply0(Builder& builder) { builder.result.kind = Named; }
};

template <typename Rule>
XlaText build(std::string_view text, std::string_view what) {
  Builder builder{text, what};
  memory_input<tracking_mode::lazy, eol::lf_crlf, const char*> input(text.data(), text.size(), "");
  parse<sor<Rule, Stuck<"another form">>, Action>(input, builder);
  builder.result.length = text.size() - input.size();
  return std::move(builder.result);
}

}  // namespace

XlaText parse_hlo_sharding(std::string_view text) { return build<HloShardingRule>(text, "HLO sharding"); }
XlaText parse_sdy_sharding(std::string_view text) { return build<SdyShardingRule>(text, "Shardy sharding"); }
XlaText parse_device_groups(std::string_view text) { return build<DeviceGroupsRule>(text, "device groups"); }
XlaText parse_hlo_mesh(std::string_view text) { return build<HloMesh>(text, "mesh"); }

}  // namespace meshard
