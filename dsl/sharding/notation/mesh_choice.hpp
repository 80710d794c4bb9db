// Which mesh a pasted sharding is on: the caller's, one that the text brings, or one made from its devices.
#pragma once

#include <string_view>
#include <vector>

#include "dsl/sharding/notation/reading.hpp"
#include "dsl/support/error.hpp"

namespace meshard {

struct MeshNeeded : Error {
  using Error::Error;
};

class MeshChoice {
 public:
  // `given` may be null. `reading` is told where another mesh takes its place, or one is inferred.
  MeshChoice(const MeshPtr& given, const std::vector<int>& devices, Reading& reading)
      : given_(given), mesh_(given), devices_(devices), reading_(reading) {}

  // Null while there is none.
  [[nodiscard]] const MeshPtr& current() const { return mesh_; }
  // Throws MeshNeeded, naming `what`, while there is none.
  [[nodiscard]] const MeshPtr& need(std::string_view what) const;

  // The text's own mesh wins. It gives positions only, unless it lists ids, so the caller's ids carry over.
  void adopt(Mesh own);
  // A printed mesh, PyTorch's "@ mesh: (2, 4)", or the mesh in an error of shard_map. False if there is none.
  bool adopt_from_prose(std::string_view text);
  // With neither a mesh nor names to look up in one, a list of devices is enough.
  void infer_from_devices();
  // JAX's logical_device_ids: for each position of the mesh, the position whose device stands there instead.
  void reorder_devices(const Shape& order);
  // Goes on as if the caller had given no mesh.
  void forget() { given_ = mesh_ = nullptr; }

 private:
  MeshPtr given_;
  MeshPtr mesh_;
  const std::vector<int>& devices_;
  Reading& reading_;
};

}  // namespace meshard
