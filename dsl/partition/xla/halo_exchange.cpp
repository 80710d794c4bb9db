#include "dsl/partition/xla/halo_exchange.hpp"

#include <algorithm>
#include <deque>
#include <span>
#include <utility>

#include "dsl/partition/xla/reshard.hpp"

namespace meshard::xla {
namespace {

using ShardPairs = std::vector<std::pair<int, int>>;

// Indices from `start` up to `stop`.
struct Interval {
  std::int64_t start = 0, stop = 0;
};

// The shards that take part in an exchange, and what each wants of them, were they laid end to end.
struct HaloRequest {
  std::vector<int> shards;
  std::int64_t shard_size = 0;
  std::int64_t data_size = 0;
  std::vector<Interval> wanted;

  [[nodiscard]] int count() const { return static_cast<int>(shards.size()); }
  [[nodiscard]] std::int64_t extent() const {
    std::int64_t most = 0;
    for (const Interval& each : wanted) most = std::max(most, each.stop - each.start);
    return most;
  }
  // The widest halos of the shards from `first` up to `last`; negative where none reaches its own edge.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> halos(int first, int last) const {
    std::int64_t left = first * shard_size - wanted[first].start;
    std::int64_t right = wanted[first].stop - (first + 1) * shard_size;
    for (int i = first + 1; i < last; ++i) {
      left = std::max(left, i * shard_size - wanted[i].start);
      right = std::max(right, wanted[i].stop - (i + 1) * shard_size);
    }
    return {left, right};
  }
};

HaloRequest request_of(const TiledValue& x, int dim) {
  return {.shards = ir::all_dims(static_cast<int>(x.tiling.counts[dim])),
          .shard_size = x.local_shape()[dim],
          .data_size = x.shape[dim]};
}

HaloRequest request_of(const TiledValue& x, int dim, const ShardWindows& windows) {
  HaloRequest request = request_of(x, dim);
  for (int i = 0; i < request.count(); ++i)
    request.wanted.push_back(
        {windows.first + i * windows.step, windows.first + i * windows.step + windows.extent});
  return request;
}

// The collective-permutes along one dimension.
class HaloSender {
 public:
  HaloSender(Graph& graph, const TiledValue& x, int dim, const HaloRequest& request)
      : graph_(graph), x_(x), dim_(dim), request_(request), pieces_{x.node} {}

  void send(Interval part, const ShardPairs& pairs) {
    if (pairs.empty() || part.stop <= part.start) return;
    if (lines_.empty()) lines_ = groups_along(x_.tiling, dim_);
    DeviceGroups devices;
    for (const std::vector<int>& line : lines_) {
      for (const auto& [from, to] : pairs)
        devices.push_back({line[request_.shards[from]], line[request_.shards[to]]});
    }
    const TiledType type = x_.with_local_extent(dim_, part.stop - part.start);
    const TiledValue halo =
        part.stop - part.start == x_.local_shape()[dim_] ? x_ : graph_.move(Node::Kind::Slice, x_, type);
    pieces_.push_back(graph_.communicate({Collective::Permute, x_.in_all_groups(devices)}, halo, type).node);
  }

  TiledValue joined(std::int64_t extent) {
    TiledType type = x_.with_local_extent(dim_, extent);
    if (pieces_.size() == 1) return graph_.move(Node::Kind::Slice, x_, std::move(type));
    const NodeId node =
        graph_.add({.kind = Node::Kind::Concatenate, .operands = pieces_, .type = graph_.intern(type)});
    return {std::move(type), node};
  }

 private:
  Graph& graph_;
  const TiledValue& x_;
  int dim_;
  const HaloRequest& request_;
  DeviceGroups lines_;
  std::vector<NodeId> pieces_;
};

// A permute for each distance, on each side.
std::optional<TiledValue> exchange_with_neighbours(Graph& graph, const TiledValue& x, int dim,
                                                   const HaloRequest& request) {
  const int count = request.count();
  const std::int64_t size = request.shard_size;
  const std::int64_t left = request.halos(1, count).first;
  const std::int64_t right = request.halos(0, count - 1).second;
  if (left + right + size >= size * count && std::max(left, right) > size) return std::nullopt;
  // All that any device wants, from the start of its own shard.
  const auto [any_left, any_right] = request.halos(0, count);
  const Interval reach{-any_left, size + any_right};
  if (reach.start >= reach.stop) return std::nullopt;

  HaloSender sender(graph, x, dim, request);
  for (int distance = 1 - count; distance < count; ++distance) {
    const std::int64_t at = distance * size;
    const Interval part =
        distance < 0 ? Interval{-left - at, reach.stop - at} : Interval{reach.start - at, size + right - at};
    if (distance == 0 || part.start >= size || part.stop <= 0) continue;
    ShardPairs pairs;
    for (int to = std::max(0, -distance); to < std::min(count, count - distance); ++to)
      pairs.emplace_back(to + distance, to);
    sender.send({std::max<std::int64_t>(part.start, 0), std::min(part.stop, size)}, pairs);
  }
  return sender.joined(request.extent());
}

// For halos that differ much from device to device: in each round a shard sends one piece to whoever wants
// it.
TiledValue exchange_in_rounds(Graph& graph, const TiledValue& x, int dim, const HaloRequest& request) {
  struct Piece {
    std::int64_t offset = 0;  // in the receiver's window
    int to = 0;
    Interval part;
  };
  const std::int64_t size = request.shard_size;
  std::vector<std::deque<Piece>> queues(request.count());
  for (int to = 0; to < request.count(); ++to) {
    const auto [start, stop] = request.wanted[to];
    for (std::int64_t at = std::max<std::int64_t>(start, 0); at < std::min(stop, request.data_size);
         at += size - at % size) {
      if (at / size != to)
        queues[at / size].push_back({at - start, to, {at % size, std::min(size, at % size + stop - at)}});
    }
  }
  for (std::deque<Piece>& queue : queues) std::ranges::stable_sort(queue, {}, &Piece::offset);

  HaloSender sender(graph, x, dim, request);
  while (true) {
    ShardPairs pairs;
    std::vector<bool> served(request.count());
    Interval hull{size, 0};
    for (int from = 0; from < request.count(); ++from) {
      if (queues[from].empty()) continue;
      const auto& [offset, to, part] = queues[from].front();
      const bool at_other_end = (hull.stop == size && part.start == 0 && part.stop < hull.start) ||
                                (hull.start == 0 && part.stop == size && hull.stop < part.start);
      if (served[to] || at_other_end) continue;
      served[to] = true;
      pairs.emplace_back(from, to);
      hull = {std::min(hull.start, part.start), std::max(hull.stop, part.stop)};
      queues[from].pop_front();
    }
    if (pairs.empty()) return sender.joined(request.extent());
    sender.send(hull, pairs);
  }
}

std::optional<TiledValue> exchange(Graph& graph, const TiledValue& x, int dim, const HaloRequest& request) {
  if (request.count() == 1 || request.shard_size == 0)
    return HaloSender(graph, x, dim, request).joined(request.extent());
  const auto [left, right] = request.halos(0, request.count());
  if (std::max(left, right) <= 2 * request.extent()) return exchange_with_neighbours(graph, x, dim, request);
  if (2 * request.extent() >= request.count() * request.shard_size) return std::nullopt;
  return exchange_in_rounds(graph, x, dim, request);
}

// With fewer windows than shards, those that hold nothing of interest stay out, and the rest are cut down.
// Returns the low padding of what remains.
std::int64_t leave_out_idle_shards(HaloRequest& request, const ops::WindowDimension& window,
                                   std::int64_t windows) {
  const std::int64_t read_until = request.data_size + window.high;
  const std::int64_t padded_size = read_until + window.low;
  const std::int64_t useful =
      std::max(ceil_div(std::max<std::int64_t>(read_until, 0), request.shard_size), windows);
  std::int64_t low = window.low;
  bool trimmed = useful < request.count();
  if (trimmed) {
    request.shards.resize(useful);
    if (window.high < 0) request.shard_size = std::clamp<std::int64_t>(read_until, 1, request.shard_size);
  }
  if (const std::int64_t between = -low / request.shard_size - windows; between > 0) {
    trimmed = true;
    request.shards.erase(request.shards.begin() + windows, request.shards.begin() + windows + between);
    low += between * request.shard_size;
    if (const std::int64_t last_start = request.shard_size * (request.count() - 1); -low > last_start) {
      request.shard_size = std::clamp<std::int64_t>(padded_size, 1, request.shard_size + low + last_start);
      low = -request.shard_size * (request.count() - 1);
    }
  }
  if (trimmed) request.data_size = request.shard_size * request.count();
  return low;
}

// For `x` in its target tiling.
HaloRequest request_for_windows(const TiledValue& x, int dim, const ops::WindowDimension& window) {
  HaloRequest request = request_of(x, dim);
  const std::int64_t windows = window.window_count(x.shape[dim]);
  const std::int64_t each = ceil_div(windows, x.tiling.counts[dim]);
  const std::int64_t dilation = window.base_dilation;
  const bool few = windows < request.count() && window.window_dilation == 1 && dilation == 1;
  const std::int64_t low = few ? leave_out_idle_shards(request, window, windows) : window.low;
  const std::int64_t span = window.stride * (each - 1) + (window.size - 1) * window.window_dilation + 1;
  // The first index at or after a position of the dilated, padded array.
  const auto index_at = [&](std::int64_t position) {
    return (position - low % dilation + dilation - 1) / dilation - low / dilation;
  };
  for (int i = 0; i < request.count(); ++i)
    request.wanted.push_back({index_at(i * each * window.stride), index_at(i * each * window.stride + span)});
  return request;
}

}  // namespace

std::optional<TiledValue> windowed_input(Graph& graph, const TiledValue& x, const ops::Window& window,
                                         const Tiling& target) {
  Dims dims;
  for (int d = 0; d < x.rank(); ++d) {
    if (target.counts[d] == 1 || window[d].is_trivial()) continue;
    const std::int64_t each = ceil_div(window[d].window_count(x.shape[d]), target.counts[d]);
    const bool in_phase = window[d].stride == 1 || window[d].stride * each % window[d].base_dilation == 0;
    if (each == 0 || x.shape[d] == 0 || !in_phase) return std::nullopt;
    dims.push_back(d);
  }
  if (dims.empty()) return reshard(graph, x, target);
  const Tiling whole_windows = replicated_on(target, dims);
  const auto slice_locally = [&](const TiledValue& whole) {
    TiledType type = x.with(target);
    for (const int d : dims)
      type = type.with_local_extent(d, request_for_windows({x.with(target), x.node}, d, window[d]).extent());
    return graph.move(Node::Kind::Slice, whole, std::move(type));
  };
  if (x.tiling.is_replicated() || x.tiling == whole_windows || graph.is_remade(x.node))
    return slice_locally(x);
  const TiledValue tiled = reshard(graph, x, target);
  Shape key;
  for (const ops::WindowDimension& each : window)
    key.insert(key.end(),
               {each.size, each.stride, each.low, each.high, each.base_dilation, each.window_dilation});
  std::optional<TiledValue> with_halos = graph.recall(tiled, target, key);
  if (with_halos) return with_halos;
  with_halos = tiled;
  for (const int d : dims) {
    with_halos = exchange(graph, *with_halos, d, request_for_windows(*with_halos, d, window[d]));
    if (!with_halos) return slice_locally(reshard(graph, tiled, whole_windows));
  }
  graph.remember(tiled, *with_halos, key);
  return with_halos;
}

std::optional<TiledValue> exchange_halos(Graph& graph, const TiledValue& x, int dim,
                                         const ShardWindows& wanted) {
  return exchange(graph, x, dim, request_of(x, dim, wanted));
}

TiledValue resize_shards(Graph& graph, const TiledValue& x, int dim, std::int64_t extent) {
  if (extent == x.local_shape()[dim]) return x;
  if (std::optional<TiledValue> resized = exchange_halos(graph, x, dim, {0, extent, extent})) return *resized;
  return graph.move(Node::Kind::Slice, reshard(graph, x, replicated_on(x.tiling, {dim})),
                    x.with_local_extent(dim, extent));
}

TiledValue widen_shards(Graph& graph, const TiledValue& x, int dim, std::int64_t extent) {
  if (extent <= x.local_shape()[dim]) return x;
  return exchange_in_rounds(graph, x, dim, request_of(x, dim, {0, extent, extent}));
}

NodeId align_shards(Graph& graph, const TiledValue& x, int dim, std::int64_t together, std::int64_t extent) {
  HaloRequest request = request_of(x, dim);
  if (request.shard_size * together <= extent || together == request.count()) return x.node;
  for (int i = 0; i < request.count(); ++i) {
    const std::int64_t start = i / together * extent + i % together * request.shard_size;
    request.wanted.push_back({start, start + request.shard_size});
  }
  return exchange_in_rounds(graph, x, dim, request).node;
}

TiledValue rotate_right(Graph& graph, const TiledValue& x, int dim, std::int64_t amount) {
  if (x.shape[dim] == 0) return x;
  amount %= x.shape[dim];
  if (amount == 0) return x;
  HaloRequest request = request_of(x, dim);
  const std::int64_t size = request.shard_size;
  const auto count = static_cast<int>(ceil_div(x.shape[dim], size));
  HaloSender sender(graph, x, dim, request);
  const auto shift = [&](Interval part, std::int64_t distance) {
    ShardPairs pairs;
    for (int from = 0; from < count && distance % count != 0; ++from)
      pairs.emplace_back(from, static_cast<int>((from + distance) % count));
    sender.send(part, pairs);
  };
  // Padding at the end takes a second rotation, for the indices that wrap around.
  Shape amounts = {amount};
  if (const std::int64_t padding = count * size - x.shape[dim]; padding > 0)
    amounts.push_back(amount + padding);
  for (const std::int64_t by : amounts) {
    shift({size - by % size, size}, by / size + 1);
    shift({0, size - by % size}, by / size);
  }
  return {x, sender.joined(size).node};
}

}  // namespace meshard::xla
