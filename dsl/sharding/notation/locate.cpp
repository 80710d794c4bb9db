#include "dsl/sharding/notation/locate.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "dsl/sharding/notation/literals.hpp"
#include "dsl/sharding/notation/paste.hpp"
#include "dsl/support/text.hpp"

namespace meshard {
namespace {

constexpr std::size_t kNowhere = std::string_view::npos;

constexpr auto kShardingCalls = std::to_array<std::string_view>({"NamedSharding(",
                                                                 "MeshPspecSharding(",
                                                                 "PositionalSharding(",
                                                                 "SingleDeviceSharding(",
                                                                 "PartitionSpec(",
                                                                 "P(",
                                                                 "PS(",
                                                                 "NamedShardingMetadata(",
                                                                 "SingleDeviceShardingMetadata(",
                                                                 "Partitioned(",
                                                                 "DTensor(",
                                                                 "DTensorSpec(",
                                                                 "Spec(",
                                                                 "TensorStorageMetadata(",
                                                                 "ShardedTensorMetadata(",
                                                                 "ChunkShardingSpec(",
                                                                 "index_map(",
                                                                 "make_2d_index_map(",
                                                                 "(Shard(",
                                                                 "[Shard(",
                                                                 "(Replicate(",
                                                                 "[Replicate(",
                                                                 "(Partial(",
                                                                 "[Partial(",
                                                                 "(_StridedShard(",
                                                                 "[_StridedShard("});
constexpr auto kMeshCalls = std::to_array<std::string_view>(
    {"Mesh(", "AbstractMesh(", "DeviceMesh(", "make_mesh(", "init_device_mesh("});

bool is_name_character(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

std::vector<std::string_view> find_calls(std::string_view text, std::span<const std::string_view> heads) {
  constexpr std::size_t kMostCalls = 16;  // two different ones are already too many for any reader
  constexpr std::string_view kOrbaxDevices = " device_mesh=DeviceMetadataMesh(";
  std::vector<std::string_view> calls;
  for (std::size_t at = 0; at < text.size() && calls.size() < kMostCalls; ++at) {
    if (at > 0 && std::isalnum(static_cast<unsigned char>(text[at - 1])) != 0) continue;
    const auto starts = [&](std::string_view head) { return text.substr(at).starts_with(head); };
    if (std::ranges::none_of(heads, starts)) continue;
    std::size_t end = past_brackets(text, text.find_first_of("([", at));
    // Orbax prints a sharding's devices behind its closing bracket.
    if (text.substr(end).starts_with(kOrbaxDevices))
      end = past_brackets(text, end + kOrbaxDevices.size() - 1);
    const std::string_view call = text.substr(at, end - at);
    if (std::ranges::none_of(calls, [&](std::string_view other) { return other.find(call) != kNowhere; })) {
      std::erase_if(calls, [&](std::string_view other) { return call.find(other) != kNowhere; });
      calls.push_back(call);
    }
    at = end - 1;
  }
  return calls;
}

std::optional<TypeMention> find_tensor(std::string_view text) {
  constexpr std::string_view kTensor = "tensor<";
  // An operation ends with its signature, in which the results come last.
  std::size_t from = 0;
  const std::size_t signature = text.rfind(" : ");
  if (signature != kNowhere && text.find(" = ") < text.find(kTensor) && text.find("func ") == kNowhere) {
    const std::size_t arrow = text.find("->", signature);
    from = arrow != kNowhere ? arrow : text.rfind(kTensor);
  }
  const std::size_t offset = from == kNowhere ? kNowhere : find_word(text.substr(from), kTensor);
  if (offset == kNowhere) return std::nullopt;
  const std::size_t start = from + offset;
  const std::size_t open = start + kTensor.size() - 1;
  const std::size_t end = past_brackets(text, open);
  return TypeMention{.before = text.substr(0, start),
                     .text = text.substr(start, end - start),
                     .after = text.substr(end),
                     .extents = text.substr(open, end - open)};
}

// Where the dtype that ends at `end` starts. JAX writes key<fry> and float32<host>.
std::size_t dtype_start(std::string_view text, std::size_t end) {
  std::size_t start = end;
  while (start > 0 && text[end - 1] == '>' && (start == end || is_name_character(text[start - 1]))) --start;
  if (start != end) {
    if (start == 0 || text[start - 1] != '<') return end;
    --start;
  }
  while (start > 0 && is_name_character(text[start - 1])) --start;
  return start;
}

// The length of the strides and device that start `text`, as in an FX graph's "bf16[8, 4][4, 1]cuda:0"; or 0.
std::size_t strides_length(std::string_view text, std::string_view extents) {
  const std::size_t close = text.find_first_not_of("0123456789, ", 1);
  if (!text.starts_with('[') || close == kNowhere || text[close] != ']') return 0;
  if (std::ranges::count(text.substr(0, close), ',') != std::ranges::count(extents, ',')) return 0;
  return std::min(text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789:", close + 1), text.size());
}

}  // namespace

std::string without_axis_names(std::string_view text) {
  constexpr std::array<std::string_view, 4> kCalls = {"P(", "PartitionSpec(", "NamedSharding(", "Mesh("};
  std::string blanked(text);
  const std::size_t call = find_word(text, kCalls);
  const std::size_t end = call == kNowhere ? kNowhere : closing_bracket(text, text.find('(', call));
  if (end == kNowhere) return blanked;
  for (std::size_t open = text.find_first_of("\"'", call); open < end;
       open = text.find_first_of("\"'", open + 1)) {
    const std::size_t close = std::min(closing_quote(text, open), end);
    blanked.replace(open, close - open, close - open, ' ');
    open = close;
  }
  return blanked;
}

std::size_t find_hlo(std::string_view text) {
  constexpr auto kWords =
      std::to_array<std::string_view>({"devices=", "devices =", "replicated", "maximal", "single_device[",
                                       "manual", "unknown", "unreduced", "mesh["});
  for (std::size_t open = text.find('{'); open != kNowhere; open = text.find('{', open + 1)) {
    const std::string_view rest = text.substr(std::min(text.find_first_not_of(' ', open + 1), text.size()));
    if (std::ranges::any_of(kWords, [&](std::string_view word) { return rest.starts_with(word); }))
      return text.find('{', text.find_last_not_of("{ ", open) + 1);
  }
  return kNowhere;
}

std::size_t find_sdy(std::string_view text) {
  if (const std::size_t list = text.find("sharding_per_value<"); list != kNowhere) return list;
  if (const std::size_t open = std::min(text.find("<@"), text.find("<mesh<")); open != kNowhere) return open;
  if (const std::size_t call = text.find("SdyArray"); call != kNowhere) return text.find('[', call);
  const std::size_t second = text.find_first_not_of(' ', 1);
  return text.starts_with('[') && second != kNowhere && text[second] == '{' ? 0 : kNowhere;
}

std::vector<std::string_view> find_sharding_calls(std::string_view text) {
  return find_calls(text, kShardingCalls);
}

std::vector<std::string_view> find_mesh_calls(std::string_view text) { return find_calls(text, kMeshCalls); }

bool mentions_sharding(std::string_view text) {
  constexpr auto kClauses = std::to_array<std::string_view>(
      {"last_tile_dim", "unreduced=", "shard_order", "Shard(", "StridedShard(", "Replicate(", "Partial(",
       "ShardMetadata(", "ChunkStorageMetadata(", "s_["});
  return find_word(text, kShardingCalls) != kNowhere || find_word(text, kClauses) != kNowhere ||
         find_hlo(text) != kNowhere || find_sdy(text) != kNowhere;
}

bool TypeMention::names_axes() const {
  // A memory layout starts with a digit, a colon or its end, and PyTorch's attributes have an equals sign.
  const auto holds_axes = [&](std::size_t open) {
    return open + 1 < braces.size() && std::isalpha(static_cast<unsigned char>(braces[open + 1])) != 0;
  };
  if (dtype && extents.find('@') != kNowhere) return true;
  return braces.find('=') == kNowhere &&
         (holds_axes(0) || holds_axes(std::min(braces.rfind('{'), braces.size())));
}

std::string_view TypeMention::sharding_after() const {
  std::string_view rest = after.substr(std::min(after.find_first_not_of(" |,;"), after.size()));
  if (rest.starts_with("sharded ")) rest = trimmed(rest.substr(rest.find(' ')));
  // The brackets of a call around the type are not the sharding's.
  for (auto unopened = std::ranges::count(rest, ')') - std::ranges::count(rest, '(');
       unopened > 0 && rest.ends_with(')'); --unopened)
    rest.remove_suffix(1);
  const std::string_view word(
      rest.begin(), std::ranges::find_if_not(rest, [](char c) { return is_name_character(c) || c == '.'; }));
  if (word.empty()) {
    const bool is_map = rest.starts_with('{') && dtype;  // behind a tensor<...>, braces hold attributes
    return rest.starts_with('(') || rest.starts_with('[') || is_map ? rest : std::string_view{};
  }
  if (word.find_first_not_of("RP") == kNowhere || rest == "replicated" || rest == "naive") return rest;
  // HLO's opcodes and MLIR's loc(...) are in lower case.
  const bool is_opcode = word.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789") == kNowhere;
  return rest.substr(word.size()).starts_with('(') && !is_opcode ? rest : std::string_view{};
}

std::optional<TypeMention> find_type(std::string_view text) {
  if (std::optional<TypeMention> tensor = find_tensor(text)) return tensor;
  for (std::size_t open = text.find('['); open != kNowhere; open = text.find('[', open + 1)) {
    const std::size_t start = dtype_start(text, open);
    const std::optional<PastedDType> dtype = pasted_dtype(text.substr(start, open - start));
    if (!dtype) continue;
    const std::string_view extents = text.substr(open, past_brackets(text, open) - open);
    const std::size_t braces =
        open + extents.size() + strides_length(text.substr(open + extents.size()), extents);
    std::size_t end = braces;
    for (const std::string_view remark : {" {U:", " {R:", " {V:"})  // parted from the type by a wrapped line
      end += text.substr(end).starts_with(remark) ? 1 : 0;
    while (end < text.size() && text[end] == '{' && find_hlo(text.substr(end, 20)) != 0)
      end = past_brackets(text, end);
    return TypeMention{.before = text.substr(0, start),
                       .text = text.substr(start, end - start),
                       .after = text.substr(end),
                       .dtype = dtype,
                       .extents = extents,
                       .braces = text.substr(braces, end - braces)};
  }
  return std::nullopt;
}

}  // namespace meshard
