#include "dsl/sharding/notation/read_terms.hpp"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "dsl/sharding/notation/read_mesh.hpp"
#include "dsl/support/wording.hpp"

namespace meshard {
namespace {

using Kind = Term::Kind;

// SUM, 'max', or an enum's <Kind.max: 1>.
Mode mode_in(const Term& term) {
  if ((term.kind == Kind::Angles || term.kind == Kind::Chain) && !term.items.empty())
    return mode_in(term.items[0]);
  if (!term.is_text()) unexpected(term, "a mode");
  return reduce_named(term.text);
}

// Specs

// Without its quotes, the sub-axis x:(1)2 reads as x:(1) and then 2.
bool starts_sub_axis(Terms terms, std::size_t i) {
  return terms[i].is_field() && terms[i].text == ":" && terms[i].value().kind == Kind::Tuple &&
         i + 1 < terms.size() && terms[i + 1].kind == Kind::Integer;
}

// Reads the axes of terms[i], and returns the place of the next term.
std::size_t add_axes(Terms terms, std::size_t i, const Mesh& mesh, NamedAxes& axes) {
  const Term& term = terms[i];
  if (starts_sub_axis(terms, i)) {
    axes.push_back({term.key() + ":" + std::string(term.value().source) + terms[i + 1].text});
    return i + 2;
  }
  if (term.is_sequence() || term.kind == Kind::Braces ||
      (term.kind == Kind::Call && term.is_named({"frozenset", "set"}))) {
    for (std::size_t k = 0; k < term.items.size();) k = add_axes(term.items, k, mesh, axes);
  } else if (term.kind == Kind::Integer && term.number >= 0 && term.number < std::ssize(mesh.axes)) {
    axes.push_back({mesh.axes[term.number].name});
  } else if (!term.is_none()) {
    if (!term.is_text()) unexpected(term, "the name of a mesh axis, a tuple of them, or None");
    axes.push_back({term.text});
  }
  return i + 1;
}

NamedAxes axes_in(const Term& term, const Mesh& mesh) {
  NamedAxes axes;
  add_axes(Terms(&term, 1), 0, mesh, axes);
  return axes;
}

void read_spec_keywords(Terms arguments, const Mesh& mesh, NamedSharding& spec) {
  if (const Term* axes = find_field(arguments, {"unreduced"})) spec.unreduced = axes_in(*axes, mesh);
  if (const Term* axes = find_field(arguments, {"reduced"})) spec.replicated = axes_in(*axes, mesh);
  if (const Term* kind = find_field(arguments, {"unreduced_kind"}); kind != nullptr && !kind->is_none())
    spec.mode = reduction_in(*kind);
}

// {U:y}, {R:y} and {V:y}. Older versions of JAX list the varying axes bare: {x,y}.
void read_type_remark(const Term& remark, NamedSharding& spec) {
  const std::string key = remark.is_field() ? remark.key() : "V";
  const NamedAxes axes = axes_in(remark.is_field() ? remark.value() : remark, {});
  NamedAxes* list = &spec.unreduced;
  if (key == "R" || key == "V") {
    list = key == "R" ? &spec.replicated : &spec.manual;
  } else if (key != "U") {
    unexpected(remark, "U:, R: or V: in the braces of a type");
  }
  list->insert(list->end(), axes.begin(), axes.end());
}

// Index maps

WrittenSlice slice_of(const Term& term) {
  const Terms bounds = term.items;
  if (bounds.empty() || bounds.size() > 3) unexpected(term, "a slice of start, stop and step");
  const auto bound = [&](std::size_t i) -> std::optional<std::int64_t> {
    if (i >= bounds.size() || bounds[i].is_none()) return std::nullopt;
    return expect_integer(bounds[i], "a bound of a slice");
  };
  return bounds.size() == 1 ? WrittenSlice{.stop = bound(0)} : WrittenSlice{bound(0), bound(1), bound(2)};
}

void add_index(const Term& term, WrittenIndex& index) {
  if (const std::optional<std::int64_t> integer = integer_in(term)) {
    index.emplace_back(*integer);
  } else if (term.is_named({"...", "Ellipsis"})) {
    index.emplace_back(WrittenEllipsis{});
  } else if (term.kind == Kind::Tuple ||
             (term.kind == Kind::Subscript && term.is_named({"s_", "index_exp"}))) {
    for (const Term& item : term.items) add_index(item, index);
  } else if ((term.kind == Kind::Call && term.is_named({"slice"})) ||
             (term.kind == Kind::Chain && term.text.find_first_not_of(':') == std::string::npos)) {
    index.emplace_back(slice_of(term));
  } else {
    unexpected(term, "a slice or an integer",
               "a chunk is s_[0:4, :], slice(0, 4), an integer, or a tuple of those");
  }
}

WrittenDevice device_chunks(const Term& entry) {
  if (entry.kind != Kind::Chain || entry.text != ":") {
    unexpected(entry, "an entry such as 0: s_[0:4]",
               "an index map gives each device id a chunk, or a list of them");
  }
  WrittenDevice written{expect_device(entry.items[0])};
  const Term& value = entry.value();
  for (const Term& chunk : value.kind == Kind::List ? Terms(value.items) : Terms(&value, 1)) {
    try {
      WrittenIndex& index = written.chunks.emplace_back();
      if (value.kind == Kind::List && chunk.is_named({"..."})) unexpected(chunk, "more chunks");
      add_index(chunk, index);
    } catch (const Error& error) {
      bad_input(
          fmt::format("device {}, chunk {}: {}", written.device, written.chunks.size() - 1, error.what()),
          error.hint);
    }
  }
  return written;
}

WrittenMap block_map(const Term& call) {
  expect_arguments(call, 4, {"i_partitions", "j_partitions", "devices", "mode"});
  std::vector<std::vector<Shape>> holders;
  for (const Term& row : required(call, 2, {"devices"}).items) {
    holders.emplace_back();
    for (const Term& block : row.items) holders.back().push_back(expect_integers(block, "a device id"));
  }
  WrittenMap written =
      make_2d_index_map(expect_integers(required(call, 0, {"i_partitions"}), "a boundary"),
                        expect_integers(required(call, 1, {"j_partitions"}), "a boundary"), holders);
  if (const Term* mode = argument(call, 3, {"mode"})) written.mode = mode_in(*mode);
  return written;
}

// ShardMetadata names its device. A checkpoint's ChunkStorageMetadata does not, and gets its place in the
// list.
WrittenMap metadata_map(Terms shards, const Shape& shape) {
  std::map<std::int64_t, std::vector<WrittenIndex>> by_device;
  for (const Term& shard : shards) {
    const bool placed = shards[0].is_named({"ShardMetadata"});
    if (shard.name() != shards[0].name()) unexpected(shard, fmt::format("another {}", shards[0].name()));
    expect_arguments(shard, placed ? 3 : 2,
                     {"shard_offsets", "offsets", "shard_sizes", "sizes", "placement"});
    const Shape offsets = expect_integers(required(shard, 0, {"shard_offsets", "offsets"}), "an offset");
    const Shape sizes = expect_integers(required(shard, 1, {"shard_sizes", "sizes"}), "a size");
    bool fits = offsets.size() == shape.size() && sizes.size() == shape.size();
    for (std::size_t d = 0; fits && d < shape.size(); ++d)
      fits = offsets[d] >= 0 && sizes[d] >= 0 && (sizes[d] == 0 || sizes[d] <= shape[d] - offsets[d]);
    if (!fits) unexpected(shard, fmt::format("a shard within the array [{}]", join(shape, ",")));
    const std::int64_t device =
        placed ? expect_device(required(shard, 2, {"placement"})) : &shard - shards.data();
    WrittenIndex& index = by_device[device].emplace_back();
    for (std::size_t d = 0; d < sizes.size(); ++d)
      index.emplace_back(WrittenSlice{offsets[d], offsets[d] + sizes[d]});
  }
  WrittenMap written;
  for (auto& [device, chunks] : by_device) written.devices.push_back({device, std::move(chunks)});
  return written;
}

// ChunkShardingSpec(dim=0, placements=['rank:0/cuda:0', ...]): torch.chunk's pieces, in that order.
WrittenMap chunk_spec_map(const Term& call, const Shape& shape) {
  expect_arguments(call, 2, {"dim", "placements"});
  const std::int64_t rank = std::ssize(shape);
  const std::int64_t written_dim = expect_integer(required(call, 0, {"dim"}), "a dimension");
  if (written_dim < -rank || written_dim >= rank)
    unexpected(call, fmt::format("a dimension of the array [{}]", join(shape, ",")));
  const std::int64_t dim = (written_dim + rank) % rank;
  const Terms holders = required(call, 1, {"placements"}).items;
  std::map<std::int64_t, std::vector<WrittenIndex>> by_device;
  for (std::int64_t k = 0; k < std::ssize(holders); ++k) {
    const Range range = tile_range(shape[dim], std::ssize(holders), k);
    by_device[expect_device(holders[k])].emplace_back(rank, WrittenSlice{})[dim] =
        WrittenSlice{range.start, range.stop};
  }
  WrittenMap written;
  for (auto& [device, chunks] : by_device) written.devices.push_back({device, std::move(chunks)});
  return written;
}

// JAX's addressable_shards: Shard(device=CpuDevice(id=0), index=(slice(0, 2, None),), replica_id=0,
// data=...).
WrittenMap addressable_map(Terms shards) {
  WrittenMap written;
  for (const Term& shard : shards) {
    written.devices.push_back({expect_device(required(shard, 0, {"device"})), {WrittenIndex{}}});
    add_index(required(shard, 1, {"index"}), written.devices.back().chunks[0]);
  }
  return written;
}

// An array with a dimension for each of the data's, and in each place the tile's holders: {TPU 0, 1}.
WrittenMap positional_map(const Term& call, const Shape& shape) {
  std::vector<const Term*> leaves;
  const Shape tiles = flatten_array(required(call, 0, {"devices"}), leaves);
  if (tiles.size() != shape.size()) {
    bad_input(fmt::format("the sharding tiles {} as [{}], but the array [{}] has rank {}",
                          counted(std::ssize(tiles), "dimension"), join(tiles, ","), join(shape, ","),
                          shape.size()),
              "give the type of the array that the sharding belongs to");
  }
  WrittenMap written;
  for (std::int64_t number = 0; number < std::ssize(leaves); ++number) {
    WrittenIndex index(shape.size());
    std::int64_t rest = number;
    for (std::size_t d = shape.size(); d-- > 0; rest /= tiles[d]) {
      const Range range = tile_range(shape[d], tiles[d], rest % tiles[d]);
      index[d] = WrittenSlice{range.start, range.stop};
    }
    const Term& leaf = *leaves[number];
    for (const Term& holder : leaf.kind == Kind::Braces ? Terms(leaf.items) : Terms(&leaf, 1)) {
      const bool platform =
          holder.kind == Kind::Word && &holder == leaf.items.data() && leaf.items.size() > 1;
      if (!platform) written.devices.push_back({expect_device(holder), {index}});
    }
  }
  return written;
}

bool is_dict_of_devices(const Term& term) {
  if (term.kind != Kind::Braces) return false;
  if (term.items.empty()) return true;
  const Term& first = term.items[0];
  if (first.kind != Kind::Chain) return false;
  // Other dicts are JSON records, whose keys are words.
  const std::string& key = first.items[0].text;
  return !first.items[0].is_text() || key.find_first_not_of("0123456789") == std::string::npos ||
         first.value().source.find("slice(") != std::string_view::npos;
}

}  // namespace

NamedSharding spec_in(Terms arguments, const Mesh& mesh) {
  NamedSharding spec;
  for (std::size_t i = 0; i < arguments.size();) {
    const Term& term = arguments[i];
    if (term.is_field() && term.text == "=") {
      if (term.key() != "unreduced" && term.key() != "reduced" && term.key() != "unreduced_kind")
        unexpected(term, "unreduced=, unreduced_kind= or reduced=");
      ++i;
    } else if (term.is_named({"UNCONSTRAINED"}) || term.text == "UNCONSTRAINED") {
      spec.dims.emplace_back();
      spec.open = true;
      ++i;
    } else {
      i = add_axes(arguments, i, mesh, spec.dims.emplace_back());
    }
  }
  read_spec_keywords(arguments, mesh, spec);
  return spec;
}

Mode reduction_in(const Term& term) {
  const Mode mode = mode_in(term);
  if (mode == Mode::Replica)
    unexpected(term, "a way to reduce partial values", "they are sum, product, min and max");
  return mode;
}

NamedSharding typeof_in(const TypeMention& type) {
  NamedSharding spec;
  if (!type.dtype) return spec;
  const Term extents = parse_first_term(type.extents, "type");
  for (const Term& size : extents.items)
    spec.dims.push_back(size.kind == Kind::Chain ? axes_in(size.value(), {}) : NamedAxes{});
  if (!type.names_axes()) return spec;
  for (const Term& braces : parse_terms(type.braces, "type")) {
    const bool is_memory_layout = braces.source.find_first_of("0123456789:") == 1;
    for (const Term& remark : is_memory_layout ? Terms() : Terms(braces.items))
      read_type_remark(remark, spec);
  }
  return spec;
}

std::optional<WrittenMap> index_map_in(Terms terms, const Shape& shape, std::vector<std::string>& notes) {
  const Terms shards = terms.size() == 1 && terms[0].is_sequence() ? Terms(terms[0].items) : terms;
  if (shards.empty()) return std::nullopt;
  if (shards[0].is_named({"ChunkStorageMetadata"}))
    notes.emplace_back(
        "a checkpoint's chunks do not name their ranks; each is shown on a device of its own, in order");
  if (shards[0].is_named({"ShardMetadata", "ChunkStorageMetadata"})) return metadata_map(shards, shape);
  if (shards[0].is_named({"Shard"}) && find_field(shards[0].items, {"index"}) != nullptr)
    return addressable_map(shards);
  if (terms.size() != 1) return std::nullopt;
  const Term& term = terms[0];
  if (is_dict_of_devices(term)) {
    WrittenMap written;
    for (const Term& entry : term.items) written.devices.push_back(device_chunks(entry));
    return written;
  }
  if (term.kind != Kind::Call) return std::nullopt;
  if (term.is_named({"make_2d_index_map"})) return block_map(term);
  if (term.is_named({"ChunkShardingSpec"})) return chunk_spec_map(term, shape);
  if (term.is_named({"PositionalSharding"})) return positional_map(term, shape);
  if (term.is_named({"SingleDeviceSharding"}))
    return WrittenMap{{{expect_device(required(term, 0, {"device"})), {WrittenIndex{}}}}};
  if (!term.is_named({"index_map"})) return std::nullopt;
  const Term& chunks = required(term, 0, {"index_map"});
  std::optional<WrittenMap> written = index_map_in(Terms(&chunks, 1), shape, notes);
  if (!written) unexpected(chunks, "a dict from device ids to chunks");
  const Term* mode = argument(term, 1, {"mode"});
  if (term.items.size() > (mode != nullptr ? 2 : 1)) unexpected(term.items.back(), "mode=");
  if (mode != nullptr) written->mode = mode_in(*mode);
  return written;
}

}  // namespace meshard
