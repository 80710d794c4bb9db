// Builds ops after propagation, giving each value its layout.
#pragma once

#include <map>
#include <memory>

#include "dsl/ir/builder.hpp"
#include "dsl/transforms/device_groups.hpp"

namespace meshard {

// The values of all devices in a manual computation, as one array: a leading dimension for each of `axes`, in
// the mesh's order and sharded over that axis, and then one device's dimensions.
struct Stacked {
  ir::ValueId value;
  AxisSet axes = 0;
};

class ShardedBuilder : public ir::Builder {
 public:
  ShardedBuilder(ir::Module& module, MeshPtr on) : Builder(module) { mesh = std::move(on); }

  // Replicated, for a value with no layout or with an index map.
  [[nodiscard]] Sharding sharding(ir::ValueId value) const;
  // `local`, after a dimension for each of `axes`.
  [[nodiscard]] Sharding stacked_sharding(AxisSet axes, Sharding local) const;
  [[nodiscard]] Shape stacked_shape(AxisSet axes, const Shape& local) const;
  [[nodiscard]] Shape local_shape(Stacked x) const;

  // Each sets the layout of a value that has none, and returns the value.
  ir::ValueId lay_out(ir::ValueId value, const Sharding& sharding);
  // As that of an operand carries over along the op's factors.
  ir::ValueId inherit(ir::ValueId value, std::size_t operand = 0);

  // The partitioner must bring the value into this sharding.
  ir::ValueId reshard(ir::ValueId x, const Sharding& sharding);
  ir::ValueId reshape(ir::ValueId x, const Shape& shape);
  ir::ValueId transpose(ir::ValueId x, ir::Dims order);
  // Makes the dimensions from `first` up to `last` into `extents`.
  ir::ValueId reshape_dims(ir::ValueId x, int first, int last, const Shape& extents);
  // Repeats the value along those of `axes` that it does not have.
  Stacked widen(Stacked x, AxisSet axes);
  // Also repeats a device's scalar along its dimensions, which are sharded as `local`.
  ir::ValueId spread(Stacked scalar, AxisSet axes, const Shape& shape, const Sharding& local);

 private:
  std::map<Sharding, std::shared_ptr<const Layout>> layouts_;
};

}  // namespace meshard
