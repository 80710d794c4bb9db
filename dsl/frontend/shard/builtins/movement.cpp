#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "dsl/frontend/shard/builtins/functions.hpp"
#include "dsl/frontend/shard/operators.hpp"
#include "dsl/ops/shape.hpp"
#include "dsl/support/limits.hpp"
#include "dsl/support/wording.hpp"

namespace meshard::language {
namespace {

// In the order given.
Dims listed_dims(const Value& axes, const Type& type, int extra = 0) {
  Dims dims;
  for (const std::int64_t axis : as_integers(axes, "an axis")) {
    const int dim = as_dim(axis, type, extra);
    if (std::ranges::count(dims, dim) > 0) {
      bad_input(fmt::format("{} names dimension {} twice", describe(axes), dim), "list each axis once");
    }
    dims.push_back(dim);
  }
  return dims;
}

// Without an axis, NumPy works on the flattened array.
std::pair<Tensor, int> along(const Call& call, const Value& axis) {
  const Tensor x = call.tensor(0);
  return axis.is_none() ? std::pair{call.builder.ravel(x), 0} : std::pair{x, as_dim(axis, x.type())};
}

Value reshape(const Call& call) {
  const Tensor x = call.tensor(0);
  const Shape given = as_integers(call.spread(1), "the shape");
  Shape shape = given;
  const auto unknown = std::ranges::find(shape, -1);
  if (unknown != shape.end()) *unknown = 1;
  if (std::ranges::any_of(shape, [](std::int64_t extent) { return extent < 0; })) {
    bad_input(fmt::format("cannot reshape {} to [{}]", type_text(x.type()), join(given, ",")),
              "sizes are 0 or more, and one may be -1");
  }
  const std::int64_t count = element_count(x.shape());
  const std::int64_t known = element_count(shape);
  if (unknown != shape.end() ? known == 0 || count % known != 0 : count != known) {
    bad_input(
        fmt::format("cannot reshape {} to [{}]: it has {}, {} {}", type_text(x.type()), join(given, ","),
                    counted(count, "element"), unknown != shape.end() ? "no multiple of" : "not", known),
        unknown != shape.end() ? "" : "one size may be -1, to be worked out");
  }
  if (unknown != shape.end()) *unknown = count / known;
  return call.builder.reshape(x, std::move(shape));
}

Value transpose(const Call& call) {
  const Tensor x = call.tensor(0);
  if (items_if(call[1])->empty() || call.spread(1).is_none()) return attribute(call.builder, x, "T");
  Dims order = listed_dims(call.spread(1), x.type());
  if (std::ssize(order) != x.rank()) {
    bad_input(
        fmt::format("transposing {} takes {} axes, not {}", type_text(x.type()), x.rank(), order.size()),
        "list every axis once, or exchange two with swapaxes()");
  }
  return call.builder.transpose(x, std::move(order));
}

Value swapaxes(const Call& call) {
  const Tensor x = call.tensor(0);
  Dims order = all_dims(x.rank());
  std::swap(order[as_dim(call[1], x.type())], order[as_dim(call[2], x.type())]);
  return call.builder.transpose(x, std::move(order));
}

Value moveaxis(const Call& call) {
  const Tensor x = call.tensor(0);
  const Dims from = listed_dims(call[1], x.type());
  const Dims to = listed_dims(call[2], x.type());
  if (from.size() != to.size()) {
    bad_input(fmt::format("moveaxis() is given {} and {}", counted(std::ssize(from), "source"),
                          counted(std::ssize(to), "destination")),
              "give a destination for each source");
  }
  Dims order(x.rank(), -1);
  for (std::size_t i = 0; i < from.size(); ++i) order[to[i]] = from[i];
  for (int d = 0; d < x.rank(); ++d) {
    if (std::ranges::count(from, d) == 0) *std::ranges::find(order, -1) = d;
  }
  return call.builder.transpose(x, std::move(order));
}

Value expand_dims(const Call& call) {
  const Tensor x = call.tensor(0);
  const auto added = std::min<std::int64_t>(std::ssize(as_integers(call[1], "an axis")), limits::kRank + 1);
  return call.builder.expand_dims(x, as_dims(call[1], x.type(), static_cast<int>(added)));
}

Value squeeze(const Call& call) {
  const Tensor x = call.tensor(0);
  Dims dims = as_dims(call[1], x.type());
  const auto is_long = [&](int dim) { return x.shape()[dim] != 1; };
  if (call[1].is_none()) std::erase_if(dims, is_long);
  if (const auto dim = std::ranges::find_if(dims, is_long); dim != dims.end()) {
    bad_input(fmt::format("cannot squeeze dimension {} of {}: its size is not 1", *dim, type_text(x.type())));
  }
  return call.builder.squeeze(x, dims);
}

void require_counts(const Shape& counts, std::string_view what) {
  if (std::ranges::all_of(counts, [](std::int64_t count) { return count >= 0; })) return;
  bad_input(fmt::format("{} must be 0 or more, not {}", what, std::ranges::min(counts)));
}

Value tile(const Call& call) {
  Shape repeats = as_integers(call[1], "reps");
  require_counts(repeats, "reps");
  Tensor x = call.tensor(0);
  if (const int added = static_cast<int>(repeats.size()) - x.rank(); added > 0) {
    x = call.builder.expand_dims(x, all_dims(added));
  }
  repeats.insert(repeats.begin(), x.rank() - repeats.size(), 1);
  Shape shape = x.shape();
  for (int d = 0; d < x.rank(); ++d) shape[d] = checked_mul(shape[d], repeats[d]);
  if (element_count(shape) == 0) return call.builder.constant({}, {x.dtype(), shape});
  return shape == x.shape()
             ? x
             : call.builder.add(call.builder.op<ops::Tile>(std::move(repeats)), x, std::move(shape));
}

Value repeat(const Call& call) {
  if (!call[1].is_number()) return call_named(call.builder, "_full_repeat", call.arguments);
  const auto [x, dim] = along(call, call[2]);
  const std::int64_t times = as_integer(call[1], "repeats");
  require_counts({times}, "repeats");
  if (times == 1) return x;
  Shape wide = x.shape();
  wide.insert(wide.begin() + dim + 1, times);
  Dims dims = all_dims(x.rank() + 1);
  dims.erase(dims.begin() + dim + 1);
  Shape shape = x.shape();
  shape[dim] = checked_mul(shape[dim], times);
  return call.builder.reshape(call.builder.broadcast(x, wide, std::move(dims)), std::move(shape));
}

// `dim` is the one in which they may differ, if any.
void require_alike(std::span<const Tensor> parts, const Dims& dim) {
  for (const Tensor& part : parts) {
    if (part.rank() == parts[0].rank() && drop_dims(part.shape(), dim) == drop_dims(parts[0].shape(), dim))
      continue;
    const std::string types = type_text(parts[0].type()) + " and " + type_text(part.type());
    if (dim.empty()) bad_input(fmt::format("cannot stack {}: their shapes differ", types));
    bad_input(fmt::format("cannot concatenate {} along axis {}", types, dim[0]),
              "all their other dimensions must be equal");
  }
}

std::vector<Tensor> parts_to_join(Builder& builder, std::span<const Value> parts) {
  if (parts.empty()) bad_input("there are no arrays to join", "give at least one");
  return promote(builder, parts);
}

Value concatenate(const Call& call) {
  std::vector<Tensor> parts = parts_to_join(call.builder, iterate(call.builder, call[0], "arrays"));
  for (Tensor& part : parts) part = call[1].is_none() ? call.builder.ravel(part) : part;
  const int dim = call[1].is_none() ? 0 : as_dim(call[1], parts[0].type());
  require_alike(parts, {dim});
  return call.builder.concatenate(parts, dim);
}

Value split(const Call& call) {
  const Tensor x = call.tensor(0);
  const int dim = as_dim(call[2], x.type());
  const std::int64_t extent = x.shape()[dim];
  Shape cuts = as_integers(call[1], "indices_or_sections");
  if (call[1].is_integer()) {
    const std::int64_t sections = cuts[0];
    if (sections < 1 || extent % sections != 0) {
      bad_input(fmt::format("dimension {} of {} does not split into {}", dim, type_text(x.type()),
                            counted(sections, "equal part")),
                "list the indices to cut at instead: split(x, [3, 5])");
    }
    call.builder.spend(sections);
    cuts.clear();
    for (std::int64_t i = 1; i < sections; ++i) cuts.push_back(i * (extent / sections));
  }
  cuts.push_back(extent);
  Values parts;
  std::int64_t start = 0;
  for (const std::int64_t stop : cuts) {
    const Picks picks = picks_of({start, stop, 1}, extent);
    parts.emplace_back(call.builder.slice(x, dim, picks.first, picks.first + picks.count));
    start = stop;
  }
  return list_of(std::move(parts));
}

Value roll(const Call& call) {
  if (bulk_of(call[1]).has_tensors) return call_named(call.builder, "_roll_by_array", call.arguments);
  const Tensor given = call.tensor(0);
  Tensor x = call[2].is_none() ? call.builder.ravel(given) : given;
  const Shape shifts = as_integers(call[1], "shift");
  const Shape axes = call[2].is_none() ? Shape{0} : as_integers(call[2], "an axis");
  if (shifts.size() != axes.size() && shifts.size() != 1 && axes.size() != 1) {
    bad_input(
        fmt::format("roll() is given {} for {} axes", counted(std::ssize(shifts), "shift"), axes.size()),
        "give one shift, or one for each axis");
  }
  for (std::size_t i = 0; i < (shifts.size() == 1 ? axes.size() : shifts.size()); ++i) {
    const int dim = as_dim(axes[i % axes.size()], x.type());
    const std::int64_t extent = std::max<std::int64_t>(1, x.shape()[dim]);
    const std::int64_t shift = (shifts[i % shifts.size()] % extent + extent) % extent;
    if (shift != 0) x = call.builder.add(call.builder.op<ops::Roll>(dim, shift), x, x.shape());
  }
  return call.builder.reshape(x, given.shape());
}

Value flip(const Call& call) {
  const Tensor x = call.tensor(0);
  return call.builder.reverse(x, as_dims(call[1], x.type()));
}

Value iota(const Call& call) {
  const Type type{as_dtype(call[0], "dtype"), as_integers(call[1], "the shape")};
  require_computable(type.dtype);
  check_type(type);
  return call.builder.iota(type.dtype, type.shape, as_dim(call[2], type));
}

constexpr auto kMovementFunctions = std::to_array<Builtin>({
    {"reshape", "x, *shape, out_sharding=None", "the same elements in another shape; one size may be -1",
     reshape},
    {"ravel", "x, out_sharding=None", "x in one dimension",
     [](const Call& call) -> Value { return call.builder.ravel(call.tensor(0)); }},
    {"transpose", "x, *axes", "x with its axes in another order; reversed by default", transpose},
    {"swapaxes", "x, axis1, axis2", "x with two axes exchanged", swapaxes},
    {"moveaxis", "x, source, destination", "x with some axes moved", moveaxis},
    {"expand_dims", "x, axis", "x with new dimensions of size 1", expand_dims},
    {"squeeze", "x, axis=None", "x without dimensions of size 1", squeeze},
    {"broadcast_to", "x, shape, out_sharding=None", "x stretched to a shape",
     [](const Call& call) -> Value {
       return broadcast_to(call.builder, call.tensor(0), as_integers(call[1], "the shape"));
     }},
    {"tile", "x, reps", "the whole of x, repeated along each dimension", tile},
    {"repeat", "x, repeats, axis=None, out_sharding=None", "each element of x, repeated along an axis",
     repeat},
    {"concatenate", "arrays, axis=0", "arrays joined along an axis", concatenate},
    {"stack", "arrays, axis=0", "arrays joined along a new axis",
     [](const Call& call) -> Value {
       return stack(call.builder, iterate(call.builder, call[0], "arrays"), call[1]);
     }},
    {"split", "x, indices_or_sections, axis=0", "a list of equal parts of x, or of the parts between indices",
     split},
    {"roll", "x, shift, axis=None", "x shifted, with what falls off one end coming in at the other", roll},
    {"flip", "x, axis=None", "x reversed along some axes", flip},
    {"iota", "dtype, shape, axis=0, out_sharding=None",
     "an array whose elements are their own index along an axis", iota},
});

}  // namespace

std::span<const Builtin> movement_functions() { return kMovementFunctions; }

int as_dim(const Value& axis, const Type& type, int extra) {
  const std::int64_t given = as_integer(axis, "an axis");
  const int rank = type.rank() + extra;
  if (given < -rank || given >= rank) {
    bad_input(
        fmt::format("axis {} is out of range for {}", given, type_text(type)),
        rank == 0 ? "a scalar has no axes" : fmt::format("axes run from {} to {} here", -rank, rank - 1));
  }
  return static_cast<int>(given < 0 ? given + rank : given);
}

Dims as_dims(const Value& axes, const Type& type, int extra) {
  if (axes.is_none()) return all_dims(type.rank());
  Dims dims = listed_dims(axes, type, extra);
  std::ranges::sort(dims);
  return dims;
}

Tensor stack(Builder& builder, std::span<const Value> parts, const Value& axis) {
  std::vector<Tensor> tensors = parts_to_join(builder, parts);
  require_alike(tensors, {});
  const int dim = as_dim(axis, tensors[0].type(), 1);
  for (Tensor& x : tensors) x = builder.expand_dims(x, {dim});
  return builder.concatenate(tensors, dim);
}

}  // namespace meshard::language
