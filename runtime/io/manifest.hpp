// The manifest of a folder that `convert` wrote: which chunks of which tensors each device's file holds.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/io/checkpoint.hpp"

namespace meshard {

constexpr std::string_view kManifestName = "manifest.yaml";

std::string device_file_name(int device);
bool is_device_file_name(std::string_view name);

// Chunks that some devices all hold, and that a file keeps as one tensor.
struct ManifestPiece {
  // It is in the first one's file, and in a self-contained checkpoint in all of theirs.
  std::vector<int> devices;
  JoinedPtr holds;
  std::string suffix;  // follows the tensor's name there, where a device has several pieces
};

// Tensors of one shape and sharding share one, which keeps the manifest of a large model small.
struct ManifestLayout {
  Shape shape;
  std::vector<ManifestPiece> pieces;
  Layout layout;              // what the pieces add up to
  std::vector<Shape> padded;  // the stored shape of each of a piece's chunks; empty without padding
};

struct ManifestTensor {
  std::string name;
  Type type;
  std::size_t layout = 0;
  std::vector<std::uint64_t> checksums;  // for each piece
};

struct Manifest {
  MeshPtr mesh;
  bool self_contained = false;
  Metadata metadata;
  std::map<int, std::string> files;  // by device; relative to the folder
  std::vector<ManifestLayout> layouts;
  std::vector<ManifestTensor> tensors;
};

// Refuses a checkpoint of more files, or pieces in all, than the limits allow.
void check_manifest_size(std::int64_t devices, std::int64_t pieces);

// For each device and each of the layouts, the numbers of the pieces in the device's file.
std::map<int, std::vector<std::vector<int>>> pieces_by_file(const Manifest& manifest);

// Refuses a manifest too large to be read back.
std::string manifest_text(const Manifest& manifest);

// From decoded text. Refuses files outside the folder, and pieces that do not cover their tensor.
Manifest parse_manifest(std::string_view text, const std::string& path);

// Reads the manifest at `path`, and holds the headers of the files beside it to it.
Checkpoint open_manifest(const std::string& path);

}  // namespace meshard
