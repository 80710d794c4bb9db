// What it takes to go from one sharding to another on a mesh of a cluster, for an array of any size.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "dsl/cost/placement.hpp"
#include "dsl/search/packed_strategy.hpp"

namespace meshard::search {

struct ReshardPrice {
  double latency = 0;
  double per_byte = 0;  // of the whole array

  [[nodiscard]] bool moves() const { return per_byte > 0; }
};

// For one thread.
class ReshardPrices {
 public:
  ReshardPrices(const Topology& topology, const MeshPtr& mesh);

  [[nodiscard]] int axis_count() const { return static_cast<int>(axes_.size()); }
  // Of an array with that sharding, the share that one device holds.
  [[nodiscard]] double share(AxisCodes sharding) const {
    double share = 1;
    for (int axis = 0; sharding != 0; sharding >>= 4U, ++axis) {
      const int code = code_at(sharding, 0);
      if (code != kReplicated && code != kUnreduced) share *= inverse_sizes_[axis];
    }
    return share;
  }
  // A bit for each axis that has the code.
  [[nodiscard]] unsigned axes_with(AxisCodes codes, int code) const;
  [[nodiscard]] double group_size(unsigned axes) const;

  // `to` has nothing unreduced.
  ReshardPrice reshard(AxisCodes from, AxisCodes to) {
    if (from == to || from == 0) return {};
    const std::uint64_t key = std::uint64_t{from} << 32U | to;
    Remembered& slot = remembered_[key * 0x9E3779B97F4A7C15U >> (64 - kCacheBits)];
    if (slot.key != key) slot = {key, work_out(from, to)};
    return slot.price;
  }
  // Per byte that the busiest device sends.
  ReshardPrice collective(Collective kind, unsigned axes);

 private:
  static constexpr int kCacheBits = 14;

  struct Remembered {
    std::uint64_t key = 0;
    ReshardPrice price;
  };

  ReshardPrice work_out(AxisCodes from, AxisCodes to);
  [[nodiscard]] ReshardPrice collective_between_hosts(Collective kind, const Axes& axes) const;

  const Topology& topology_;
  MeshPtr mesh_;
  Axes axes_;
  std::array<double, kMostSearchAxes> inverse_sizes_{};
  std::optional<MeshPlacement> placement_;  // on a topology of version 2
  std::vector<Remembered> remembered_;
  std::vector<std::optional<ReshardPrice>> collectives_;
};

}  // namespace meshard::search
