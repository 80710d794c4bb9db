#include "runtime/io/convert.hpp"

#include <algorithm>
#include <mutex>

#include "dsl/support/wording.hpp"
#include "runtime/io/checksum.hpp"
#include "runtime/io/convert_destination.hpp"
#include "runtime/io/convert_plan.hpp"
#include "runtime/io/model_files.hpp"
#include "runtime/io/runs.hpp"
#include "runtime/io/safetensors.hpp"
#include "runtime/io/staging.hpp"

namespace meshard {
namespace {

constexpr std::size_t kTensorsInFlight = 512;

// The safetensors files being written. Each is opened for each write, as there may be thousands.
class DeviceFiles {
 public:
  // Creates them at full size. Until seal(), the first bytes are zero and no reader accepts them.
  DeviceFiles(const Checkpoint& source, const ConvertPlan& planned, const std::string& folder,
              const std::string& shown)
      : slots_(planned.manifest.tensors.size()) {
    const Manifest& manifest = planned.manifest;
    for (const auto& [device, pieces] : pieces_by_file(manifest)) {
      stop_if_interrupted();
      std::vector<TensorEntry> entries;
      for (std::size_t t = 0; t < manifest.tensors.size(); ++t) {
        const ManifestTensor& tensor = manifest.tensors[t];
        for (const int p : pieces[tensor.layout]) {
          const ManifestPiece& piece = manifest.layouts[tensor.layout].pieces[p];
          entries.push_back({tensor.name + piece.suffix,
                             {tensor.type.dtype, piece.holds->shape},
                             source.tensors[t].packed});
        }
      }
      Metadata metadata = manifest.metadata;
      if (planned.more_metadata.contains(device)) add_metadata(metadata, planned.more_metadata.at(device));
      const SafetensorsPlan plan = plan_safetensors(entries, metadata);
      auto offset = plan.offsets.begin();
      for (std::size_t t = 0; t < manifest.tensors.size(); ++t) {
        for (const int p : pieces[manifest.tensors[t].layout])
          slots_[t].push_back({p, static_cast<int>(files_.size()), *offset++});
      }
      const std::string& name = manifest.files.at(device);
      files_.push_back({path_in(folder, name), is_one_piece(shown) ? shown : path_in(shown, name),
                        plan.header.substr(0, kLengthBytes)});
      FileWriter file(files_.back().path, files_.back().shown);
      file.reserve(plan.size);
      file.write(kLengthBytes, bytes_of(plan.header).subspan(kLengthBytes));
      file.close();
      data_bytes_ += plan.size - std::ssize(plan.header);
    }
    for (std::vector<Slot>& slots : slots_) std::ranges::sort(slots, {}, &Slot::piece);
  }

  [[nodiscard]] std::int64_t data_bytes() const { return data_bytes_; }

  // To every file that stores the piece, from `offset` within it.
  void write(std::size_t tensor, int piece, std::int64_t offset, std::span<const std::byte> bytes) const {
    for (const Slot& slot : std::ranges::equal_range(slots_[tensor], piece, {}, &Slot::piece)) {
      FileWriter file(files_[slot.file].path, files_[slot.file].shown);
      file.write(slot.offset + offset, bytes);
      file.close();
    }
  }

  void seal(bool sync) const {
    for (const File& sealed : files_) {
      FileWriter file(sealed.path, sealed.shown);
      file.write(0, bytes_of(sealed.start));
      if (sync) file.sync();
      file.close();
    }
  }

 private:
  struct File {
    std::string path, shown, start;
  };
  struct Slot {
    int piece = 0;
    int file = 0;
    std::int64_t offset = 0;
  };

  std::vector<File> files_;
  std::vector<std::vector<Slot>> slots_;  // for each tensor
  std::int64_t data_bytes_ = 0;
};

struct PieceBytes {
  std::int64_t offset = 0;
  std::span<const std::byte> bytes;
};

// What a piece has of a flat run of its tensor, which is dense at `data`. Both are in row-major order, so
// this is the next stretch of the piece's bytes, with any padding that lies within it.
PieceBytes share_of(const Joined& piece, const Box& run, const std::byte* data, int width,
                    std::vector<std::byte>& buffer) {
  std::vector<std::pair<Box, Strides>> parts;  // in the tensor, and in the piece
  std::int64_t first = INT64_MAX;
  std::int64_t last = 0;
  std::int64_t elements = 0;
  for (std::size_t i = 0; i < piece.chunks.size(); ++i) {
    const std::optional<Box> common = intersect(piece.chunks[i], run);
    if (!common) continue;
    Strides place = strides_in(whole_box(piece.shape), place_of(piece, i, *common));
    std::int64_t end = place.first;
    for (std::size_t d = 0; d < common->size(); ++d) end += ((*common)[d].size() - 1) * place.steps[d];
    first = std::min(first, place.first);
    last = std::max(last, end);
    elements += volume(*common);
    parts.emplace_back(*common, std::move(place));
  }
  if (parts.empty()) return {};
  const std::size_t size = (last + 1 - first) * width;
  const bool is_dense = elements == last + 1 - first;
  if (is_dense && parts.size() == 1 && parts[0].first == run) return {first * width, {data, size}};
  if (buffer.size() < size) buffer.resize(size);
  if (!is_dense) std::fill_n(buffer.begin(), size, std::byte{0});
  for (auto& [part, place] : parts) {
    place.first -= first;
    copy_runs(shape_of(part), width, data, strides_in(run, part), buffer.data(), place);
  }
  return {first * width, std::span(buffer).first(size)};
}

// Splits the blocks of one tensor, which come in order, among its pieces.
class PieceWriter {
 public:
  PieceWriter(Manifest& manifest, std::size_t tensor, const DeviceFiles& files, bool with_checksums)
      : tensor_(manifest.tensors[tensor]),
        pieces_(manifest.layouts[tensor_.layout].pieces),
        number_(tensor),
        files_(files),
        with_checksums_(with_checksums) {}

  void write(std::int64_t offset, std::span<const std::byte> block) {
    if (offset == 0) {
      written_.resize(pieces_.size());
      sums_.resize(with_checksums_ ? pieces_.size() : 0);
    }
    thread_local std::vector<std::byte> buffer;  // kept, so that it stays in the cache
    const int width = byte_width(tensor_.type.dtype);
    const std::int64_t end = offset + std::ssize(block);
    for (const Box& run : flat_run(whole_box(tensor_.type.shape), offset / width, end / width)) {
      for (int p = 0; p < std::ssize(pieces_); ++p) {
        const PieceBytes share = share_of(*pieces_[p].holds, run, block.data(), width, buffer);
        if (share.bytes.empty()) continue;
        pad_to(p, share.offset);
        append(p, share.bytes);
      }
      block = block.subspan(volume(run) * width);
    }
    if (end < byte_size(tensor_.type)) return;
    for (int p = 0; p < std::ssize(pieces_); ++p)
      pad_to(p, byte_size({tensor_.type.dtype, pieces_[p].holds->shape}));
    std::ranges::transform(sums_, tensor_.checksums.begin(), &Checksum::value);
  }

 private:
  void append(int piece, std::span<const std::byte> bytes) {
    if (with_checksums_) sums_[piece].add(bytes);
    files_.write(number_, piece, written_[piece], bytes);
    written_[piece] += std::ssize(bytes);
  }

  void pad_to(int piece, std::int64_t offset) {
    constexpr std::int64_t kZeros = 1 << 20;
    while (written_[piece] < offset)
      append(piece, std::vector<std::byte>(std::min(kZeros, offset - written_[piece])));
  }

  ManifestTensor& tensor_;
  const std::vector<ManifestPiece>& pieces_;
  std::size_t number_;
  const DeviceFiles& files_;
  bool with_checksums_;
  std::vector<std::int64_t> written_;
  std::vector<Checksum> sums_;
};

bool has_manifest(const ConvertOptions& options) {
  return options.consumer == Consumer::Meshard && !is_one_piece(options.destination);
}

// Loads each tensor as the one chunk of a lone device, whose blocks go to a PieceWriter instead of to memory.
void copy_tensors(const Checkpoint& source, Manifest& manifest, const DeviceFiles& files,
                  const ConvertOptions& options) {
  std::int64_t total = 0;
  for (const StoredTensor& tensor : source.tensors) total = checked_add(total, byte_size(tensor.type));
  std::int64_t done = 0;
  std::mutex mutex;
  const MeshPtr lone = make_mesh({});
  // Larger blocks for more devices keep each write large.
  constexpr std::int64_t kWriteBytes = 128 << 10;
  Loader loader({.block_bytes = kWriteBytes * std::clamp<std::int64_t>(std::ssize(manifest.files), 8, 32)});
  for (std::size_t t = 0; t < source.tensors.size(); ++t) {
    const StoredTensor& tensor = source.tensors[t];
    const auto writer = std::make_shared<PieceWriter>(manifest, t, files, has_manifest(options));
    const auto deliver = [&, writer](int /*chunk*/, std::int64_t offset, std::span<const std::byte> block) {
      stop_if_interrupted();
      writer->write(offset, block);
      const std::scoped_lock lock(mutex);
      done += std::ssize(block);
      if (options.progress) options.progress(done, total);
    };
    loader.add({tensor.type,
                replicated(lone, tensor.type.rank()),
                tensor_source(std::make_shared<const StoredTensor>(tensor)),
                {Destination{}},
                deliver});
    if ((t + 1) % kTensorsInFlight == 0) loader.wait();
  }
  loader.wait();
}

// All of a folder but its safetensors files.
void write_other_files(const ConvertPlan& plan, const ConvertOptions& options, const std::string& folder,
                       bool sync) {
  const auto write = [&](std::string_view name, const std::string& text) {
    FileWriter file(path_in(folder, name), path_in(options.destination, name));
    file.write(0, bytes_of(text));
    if (sync) file.sync();
    file.close();
  };
  if (has_manifest(options)) write(kManifestName, manifest_text(plan.manifest));
  if (!plan.index.empty()) write(kIndexName, plan.index);
  for (const std::string& path : options.model_files) {
    const std::string name = path.substr(path.rfind('/') + 1);
    copy_model_file(path, path_in(folder, name), path_in(options.destination, name), sync);
  }
  if (!has_manifest(options) || !options.model_files.empty())
    write(kFileListName, join(names_in(folder), "\n") + "\n");
}

}  // namespace

bool is_one_piece(const std::string& destination) { return destination.ends_with(".safetensors"); }

Converted convert_checkpoint(const Checkpoint& source, const MeshPtr& mesh, std::span<const Layout> layouts,
                             const ConvertOptions& options) {
  const std::string& shown = options.destination;
  if (shown.empty()) bad_input("the destination is empty", "name a folder or a .safetensors file");
  const bool one_piece = is_one_piece(shown);
  const std::string target = resolved_path(shown);
  check_destination(source, target, options);
  ConvertPlan plan = plan_conversion(source, mesh, layouts, options);
  if (has_manifest(options)) manifest_text(plan.manifest);  // refuses one that is too large, before any work
  const bool replaces = options.force || kind_of(target) == PathKind::Folder;
  // Where the result takes the source's place, it must survive a power cut too.
  const bool sync = resolved_path(options.source) == target;

  const Staging staging(folder_of(target), new_staging_token(), shown);
  const std::string folder = path_in(staging.path(), "unfinished");
  make_folder(folder, shown);
  const DeviceFiles files(source, plan, folder, shown);
  copy_tensors(source, plan.manifest, files, options);
  files.seal(sync);
  if (!one_piece) write_other_files(plan, options, folder, sync);
  stop_if_interrupted();
  if (!one_piece && kind_of(target) == PathKind::Folder)
    check_destination(source, target, options);  // it may have filled
  publish(one_piece ? path_in(folder, device_file_name(0)) : folder, target, replaces);
  return {files.data_bytes(), std::ssize(plan.manifest.files)};
}

}  // namespace meshard
