#include "runtime/io/chunk_folder.hpp"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "runtime/io/npy.hpp"

namespace meshard {
namespace {

constexpr const char* kLayoutHint =
    "declare the type and sharding that the chunks were written in; 'meshard layout' lists a sharding's "
    "chunks";

// A file that the layout has no place for shows that the folder was written in another.
void check_no_strays(const std::string& folder, const IndexMap& map) {
  std::vector<std::string> wanted(map.size());
  for (int chunk = 0; chunk < map.size(); ++chunk) wanted[chunk] = chunk_file_name(map, chunk);
  std::ranges::sort(wanted);
  for (const std::string& name : names_in(folder)) {
    if (name == kReplacingMark) {
      bad_input(in_quotes(folder) + " is incomplete: a run was killed while replacing its files",
                "write it again");
    }
    if (is_chunk_file_name(name) && !std::ranges::binary_search(wanted, name)) {
      bad_input(in_quotes(path_in(folder, name)) + " is no chunk of the input's sharding", kLayoutHint);
    }
  }
}

}  // namespace

std::string chunk_file_name(const IndexMap& map, int chunk) {
  return fmt::format("device-{}.chunk-{}.npy", map.devices[chunk], number_on_device(map, chunk));
}

bool is_chunk_file_name(std::string_view name) {
  for (const std::string_view word : {"device-", ".chunk-"}) {
    const std::size_t end = name.find_first_not_of("0123456789", word.size());
    if (!name.starts_with(word) || end == word.size() || end == std::string_view::npos) return false;
    name.remove_prefix(end);
  }
  return name == ".npy";
}

bool is_chunk_folder(const std::string& path) {
  if (kind_of(path) != PathKind::Folder) return false;
  const std::vector<std::string> names = names_in(path);
  return std::ranges::any_of(names, is_chunk_file_name) ||
         std::ranges::none_of(names, [](const std::string& name) { return name.ends_with(".safetensors"); });
}

ArraySource chunk_folder_source(const std::string& folder, const Type& type, const Layout& layout) {
  const std::shared_ptr<const IndexMap> map = index_map_of(layout, type.shape);
  check_no_strays(folder, *map);
  const auto files = std::make_shared<std::map<int, ArraySource>>();
  ArraySource source{.holds_partials = true};
  source.check = [=](int chunk) {
    const std::string path = path_in(folder, chunk_file_name(*map, chunk));
    const BoxView box = map->box(chunk);
    if (kind_of(path) == PathKind::Missing) {
      if (is_empty(box)) return;
      bad_input(fmt::format("{} is missing: it should hold {} of {}", in_quotes(path), box_text(box),
                            type_text(type)),
                kLayoutHint);
    }
    StoredTensor tensor = open_npy(path, type.dtype);
    if (const Type wanted{type.dtype, shape_of(box)}; tensor.type != wanted) {
      bad_input(fmt::format("{} holds {}, but its chunk, {} of {}, is {}", in_quotes(path),
                            type_text(tensor.type), box_text(box), type_text(type), type_text(wanted)),
                kLayoutHint);
    }
    tensor.pieces.front().holds = lone_chunk(Box(box.begin(), box.end()));
    files->emplace(chunk, tensor_source(std::make_shared<const StoredTensor>(std::move(tensor))));
  };
  source.read = [files](int chunk, BoxView box, std::byte* out) { files->at(chunk).read(chunk, box, out); };
  return source;
}

}  // namespace meshard
