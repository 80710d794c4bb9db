#include "runtime/io/rank_files.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <iterator>
#include <map>
#include <numeric>
#include <optional>
#include <utility>

#include <fmt/core.h>

#include "dsl/params/padding.hpp"
#include "dsl/params/rule_layout.hpp"
#include "dsl/params/tree.hpp"
#include "dsl/support/checked.hpp"
#include "dsl/support/wording.hpp"
#include "runtime/io/dcp.hpp"
#include "runtime/io/safetensors.hpp"

namespace meshard {
namespace {

constexpr const char* kRankRulesHint = "--from-rules and --from-mesh must say how the files were cut";

// Relative to `folder`, with numbers in order. Only if it has none are its subfolders searched.
std::vector<std::string> rank_file_names(const std::string& folder, bool nested = true) {
  std::vector<std::string> files;
  std::vector<std::string> names = names_in(folder);
  std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
  std::ranges::copy_if(names, std::back_inserter(files),
                       [](const std::string& name) { return name.ends_with(".safetensors"); });
  nested = nested && files.empty();
  for (const std::string& name : names) {
    if (!nested || kind_of(path_in(folder, name)) != PathKind::Folder) continue;
    for (const std::string& file : rank_file_names(path_in(folder, name), false))
      files.push_back(path_in(name, file));
  }
  std::ranges::sort(files, natural_less);
  return files;
}

// The 3 of "model-rank-3-part-0.safetensors".
std::optional<int> rank_in_name(std::string_view name) {
  const std::size_t word = name.find("rank");
  if (word == std::string_view::npos) return std::nullopt;
  name.remove_prefix(std::min(name.find_first_not_of("-_.", word + 4), name.size()));
  int rank = 0;
  return std::from_chars(name.data(), name.data() + name.size(), rank).ec == std::errc{} ? std::optional(rank)
                                                                                         : std::nullopt;
}

// The files of each mesh position.
std::vector<std::vector<std::string>> files_by_position(const std::string& folder, const Mesh& mesh) {
  if (kind_of(folder) != PathKind::Folder)
    bad_input(in_quotes(folder) + " is not a folder",
              "with --from-rules, name the folder of the ranks' files");
  const std::vector<std::string> names = rank_file_names(folder);
  std::map<int, std::vector<std::string>> ranks;
  const bool numbered =
      std::ranges::all_of(names, [](const auto& name) { return rank_in_name(name).has_value(); });
  for (const std::string& name : names) {
    if (numbered) ranks[*rank_in_name(name)].push_back(name);
  }
  // A name such as tp_rank_0_pp_rank_1 repeats its first number, and then each file is a device's.
  if (!numbered || (std::ssize(ranks) != mesh.size() && std::ssize(names) == mesh.size() &&
                    names[0].find("rank") != names[0].rfind("rank"))) {
    ranks.clear();
    for (const std::string& name : names) ranks[static_cast<int>(ranks.size())] = {name};
  }
  if (std::ssize(ranks) != mesh.size()) {
    bad_input(
        fmt::format("{} has the safetensors files of {}, but the mesh {} has {}", in_quotes(folder),
                    counted(std::ssize(ranks), "rank"), mesh_text(mesh), counted(mesh.size(), "device")),
        "give each rank one file, or name its several as in model-rank-0-part-1.safetensors");
  }
  std::vector<std::vector<std::string>> files(mesh.size());
  auto rank = ranks.begin();
  for (const int position : positions_by_device(mesh)) {
    if (position >= 0) files[position] = (rank++)->second;
  }
  return files;
}

struct RankShard {
  int position = 0;
  StoredTensor tensor;

  [[nodiscard]] const std::string& path() const { return tensor.pieces[0].file->path; }
};

// One reading of a dimension: its whole size, each tile's ranges in it, and what a tile stores of each range.
struct DimensionReading {
  std::int64_t extent = 0;
  std::vector<std::vector<Range>> ranges;
  std::vector<Shape> stored;
};

// Tiles of any sizes follow one another, which covers both torch.chunk and numpy.array_split.
DimensionReading concatenation(const Shape& local, std::int64_t extent) {
  DimensionReading reading{extent};
  std::int64_t start = 0;
  for (const std::int64_t size : local) {
    reading.ranges.push_back({{std::min(start, extent), std::min(start + size, extent)}});
    reading.stored.push_back({size});
    start += size;
  }
  return reading;
}

// Nothing unless the rule cuts `extent` into the sizes that the ranks have.
std::optional<DimensionReading> reading_by_rule(const Rule& rule, const Sharding& sharding, int dim,
                                                const Shape& local, std::int64_t extent) {
  DimensionSplit split;
  try {
    split = split_of(rule, sharding, dim, extent);
  } catch (const Error&) {  // the sections do not fit this size
    return std::nullopt;
  }
  DimensionReading reading{extent};
  for (std::int64_t tile = 0; tile < std::ssize(local); ++tile) {
    const std::vector<Range>& ranges = reading.ranges.emplace_back(ranges_of_tile(split, tile));
    Shape& stored = reading.stored.emplace_back();
    for (std::size_t k = 0; k < ranges.size(); ++k)
      stored.push_back(split.pad ? padded_tile_size(split, split.sections[k]) : ranges[k].size());
    if (std::reduce(stored.begin(), stored.end()) != local[tile]) return std::nullopt;
  }
  return reading;
}

// By ascending size. There are several where neighbours may hold copies of a unit, or units of their own.
std::vector<DimensionReading> readings_of(const Rule& rule, const Sharding& sharding, int dim,
                                          const Shape& local) {
  const std::int64_t sum = std::accumulate(local.begin(), local.end(), std::int64_t{0}, checked_add);
  const std::optional<std::int64_t> size = rule_dimension(rule, sharding) == dim ? rule.size : std::nullopt;
  const DimensionSplit split = split_of(rule, sharding, dim, 0);
  const bool is_fused = split.sections.size() > 1;
  Shape extents = {size.value_or(sum)};
  if (!size && split.unit && !split.pad) {
    const std::int64_t step =
        checked_mul(*split.unit, is_fused ? std::reduce(rule.sections.begin(), rule.sections.end()) : 1);
    for (std::int64_t units = std::min(std::ssize(local) - 1, (sum - 1) / step); units > 0; --units)
      extents.insert(extents.begin(), units * step);
  }
  std::vector<DimensionReading> readings;
  for (const std::int64_t extent : extents) {
    if (!is_fused && (extent == sum || (rule.pad && extent < sum))) {
      readings.push_back(concatenation(local, extent));
    } else if (auto reading = reading_by_rule(rule, sharding, dim, local, extent)) {
      readings.push_back(std::move(*reading));
    }
  }
  if (readings.empty()) {
    bad_input(
        fmt::format("the rule cuts no tensor into the sizes {} in dimension {}", join(local, ", "), dim),
        "check its 'sections', 'unit', 'pad' and 'size'");
  }
  return readings;
}

bool hold_equal_bytes(const Type& type, const StoredPiece& a, const StoredPiece& b, const Box& box) {
  constexpr std::int64_t kElements = 1 << 18;
  const ArraySource first =
      tensor_source(std::make_shared<const StoredTensor>(StoredTensor{.type = type, .pieces = {a}}));
  const ArraySource second =
      tensor_source(std::make_shared<const StoredTensor>(StoredTensor{.type = type, .pieces = {b}}));
  std::vector<std::byte> x;
  std::vector<std::byte> y;
  for (std::int64_t at = 0; at < volume(box); at += kElements) {
    for (const Box& run : flat_run(box, at, std::min(at + kElements, volume(box)))) {
      x.resize(volume(run) * byte_width(type.dtype));
      y.resize(x.size());
      first.read(0, run, x.data());
      second.read(0, run, y.data());
      if (std::memcmp(x.data(), y.data(), x.size()) != 0) return false;
    }
  }
  return true;
}

struct Assembly {
  StoredTensor tensor;
  std::string conflict;  // which copies differ, if any do
};

// `tile_at` gives each mesh position's tile in each dimension.
Assembly assemble_shards(const std::vector<RankShard>& shards, const std::vector<DimensionReading>& dims,
                         const std::vector<std::vector<int>>& tile_at) {
  const StoredTensor& first = shards[0].tensor;
  StoredTensor whole{first.name, {first.type.dtype, {}}, first.packed};
  std::size_t count = 1;
  for (const DimensionReading& dim : dims) {
    whole.type.shape.push_back(dim.extent);
    count = std::max(count, dim.ranges[0].size());
  }
  check_type(whole.type);
  if (byte_size(whole.type) == 0) return {whole};
  std::map<Box, StoredPiece> holders;
  std::vector<Box> missing = {whole_box(whole.type.shape)};
  for (const RankShard& shard : shards) {
    std::vector<Box> boxes(count);
    std::vector<Shape> stored(count);
    for (std::size_t d = 0; d < dims.size(); ++d) {
      const int tile = tile_at[d][shard.position];
      for (std::size_t k = 0; k < count; ++k) {
        boxes[k].push_back(dims[d].ranges[tile][k % dims[d].ranges[tile].size()]);
        stored[k].push_back(dims[d].stored[tile][k % dims[d].stored[tile].size()]);
      }
    }
    StoredPiece piece = shard.tensor.pieces[0];
    piece.holds = pad_chunks(join_chunks(boxes), stored);
    if (!piece.holds) internal_error("a rank's sections do not lie side by side");
    bool adds = false;
    for (const Box& box : boxes) {
      const auto [holder, is_new] = holders.emplace(box, piece);
      adds = adds || is_new;
      if (is_new) carve(missing, box);
      if (is_new || hold_equal_bytes(whole.type, holder->second, piece, box)) continue;
      return {whole,
              fmt::format("{} and {} should hold copies of {}, but they differ",
                          in_quotes(holder->second.file->path), in_quotes(shard.path()), box_text(box))};
    }
    if (adds) whole.pieces.push_back(std::move(piece));
  }
  if (!missing.empty()) bad_input("no rank's file holds " + box_text(missing[0]), kRankRulesHint);
  return {whole};
}

// Each tile's size in one dimension.
Shape local_extents(const std::vector<RankShard>& shards, int dim, const std::vector<int>& tile_at,
                    std::int64_t tiles) {
  Shape local(tiles, -1);
  for (const RankShard& shard : shards) {
    const std::int64_t extent = shard.tensor.type.shape[dim];
    const std::int64_t earlier = std::exchange(local[tile_at[shard.position]], extent);
    if (earlier < 0 || earlier == extent) continue;
    bad_input(
        fmt::format("dimension {} has size {} in {}, and {} on a rank that should have the same part of it",
                    dim, extent, in_quotes(shard.path()), earlier),
        kRankRulesHint);
  }
  if (const auto absent = std::ranges::find(local, -1); absent != local.end()) {
    bad_input(fmt::format("no rank's file holds shard {} of dimension {}", absent - local.begin(), dim),
              kRankRulesHint);
  }
  return local;
}

StoredTensor join_shards(const std::vector<RankShard>& shards, const Rules& rules, const Rule& rule,
                         const MeshPtr& mesh, std::map<std::string, std::vector<std::string>>& doubts) {
  const StoredTensor& first = shards[0].tensor;
  for (const RankShard& shard : shards) {
    const StoredTensor& other = shard.tensor;
    if (other.type.dtype == first.type.dtype && other.packed == first.packed &&
        other.type.rank() == first.type.rank())
      continue;
    bad_input(fmt::format("it is {} in {}, but {} in {}", type_text(first.type), in_quotes(shards[0].path()),
                          type_text(other.type), in_quotes(shard.path())),
              "the files may come from different saves");
  }
  // The whole shape is what is sought, and any that divides gives the same sharding.
  const Shape divisible(first.type.shape.size(), mesh->size());
  const Layout layout = plain_layout(sharding_of_rule(rules, rule, divisible, mesh), divisible).layout;
  // Axes are found by their places, so the rule's own mesh may have other names for them.
  Mesh renamed = *mesh;
  for (std::size_t i = 0; i < std::min(renamed.axes.size(), layout.mesh->axes.size()); ++i)
    renamed.axes[i].name = layout.mesh->axes[i].name;
  check_on_mesh(layout, renamed, "--from-mesh");
  if (!layout.is_spec())
    bad_input("rank files need a sharding that has a PartitionSpec", "write it as P(...)");

  std::vector<std::vector<int>> tile_at;
  std::vector<std::vector<DimensionReading>> readings;
  std::vector<DimensionReading> chosen;
  for (int d = 0; d < first.type.rank(); ++d) {
    const Axes& axes = layout.sharding.dims[d];
    tile_at.push_back(coordinates(*mesh, axes));
    readings.push_back(
        readings_of(rule, layout.sharding, d, local_extents(shards, d, tile_at[d], tile_count(axes))));
    chosen.push_back(readings[d].back());
  }
  for (std::size_t d = 0; d < readings.size(); ++d) {
    for (const DimensionReading& smaller : std::span(readings[d]).first(readings[d].size() - 1)) {
      std::vector<DimensionReading> trial = chosen;
      trial[d] = smaller;
      if (!assemble_shards(shards, trial, tile_at).conflict.empty()) continue;
      chosen = std::move(trial);
      doubts[rule.place + ": neighbouring ranks hold equal units, which are taken for copies"].push_back(
          first.name);
      break;
    }
  }
  for (int d = 0; d < first.type.rank() && rule.pad; ++d) {
    if (tile_count(layout.sharding.dims[d]) > 1 && !(rule.size && rule_dimension(rule, layout.sharding) == d))
      doubts[fmt::format("{}: any padding of dimension {} stays", rule.place, d)].push_back(first.name);
  }
  Assembly assembly = assemble_shards(shards, chosen, tile_at);
  if (!assembly.conflict.empty()) bad_input(assembly.conflict, kRankRulesHint);
  return std::move(assembly.tensor);
}

}  // namespace

Checkpoint open_rank_files(const std::string& folder, const Rules& rules, const MeshPtr& mesh) {
  Checkpoint whole;
  std::vector<std::vector<RankShard>> tensors;
  std::map<std::string, std::size_t> numbers;
  const auto files = files_by_position(folder, *mesh);
  for (int position = 0; position < mesh->size(); ++position) {
    for (const std::string& name : files[position]) {
      Checkpoint file = open_safetensors(path_in(folder, name));
      add_metadata(whole.metadata, without_dcp_keys(file.metadata));
      for (StoredTensor& tensor : file.tensors) {
        const auto [number, is_new] = numbers.emplace(tensor.name, tensors.size());
        if (is_new) tensors.emplace_back();
        tensors[number->second].push_back({position, std::move(tensor)});
      }
    }
  }
  const RuleFinder finder(rules);
  const Rule replicate{.place = "no rule matches"};
  std::map<std::string, std::vector<std::string>> doubts;
  for (const std::vector<RankShard>& shards : tensors) {
    const std::string& name = shards[0].tensor.name;
    const Rule* found = finder.first(name);
    const Rule& rule = found != nullptr ? *found : replicate;
    try {
      whole.tensors.push_back(join_shards(shards, rules, rule, mesh, doubts));
    } catch (const Error& error) {
      throw Error(
          error.status,
          fmt::format("{}{} {}: {}", rule.place, found != nullptr ? ":" : "", in_quotes(name), error.what()),
          error.hint);
    }
  }
  for (const auto& [doubt, names] : doubts)
    whole.notes.push_back(
        fmt::format("{} in {}; 'size' in the rule gives the whole size", doubt, some_of(names)));
  return whole;
}

}  // namespace meshard
