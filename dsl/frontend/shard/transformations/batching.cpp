// vmap. The function is traced for one example, and the pass then replaces its ops by those for all.
#include <array>

#include <fmt/core.h>

#include "dsl/frontend/shard/transformations/tracing.hpp"
#include "dsl/transforms/jax/vmap.hpp"

namespace meshard::language {
namespace {

Tensor with_dim_moved(Builder& builder, const Tensor& x, int from, int to) {
  Dims order = all_dims(x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return builder.transpose(x, std::move(order));
}

Axes spmd_axes(Builder& builder, const Value& names) {
  Axes axes;
  if (names.is_none()) return axes;
  for (const Value& name : items_if(names) != nullptr ? *items_if(names) : Values{names})
    axes.push_back(axis_named(*builder.current_mesh(), as_string(name, "spmd_axis_name")));
  return axes;
}

class Vectorizer {
 public:
  Vectorizer(Builder& builder, const Value& axis_size) : builder_(builder) {
    if (!axis_size.is_none()) size_ = as_integer(axis_size, "axis_size");
  }

  // A tree like `tree`, with one example of each leaf that has an axis.
  Value one_example(const Value& tree, const Value& in_axes) {
    const Values axes = broadcast_prefix(in_axes, tree, "in_axes");
    auto axis = axes.begin();
    return map_leaves(tree, [&](const Value& leaf) -> Value {
      if (axis++->is_none()) return leaf;
      const Tensor x = as_tensor(builder_, leaf);
      const Tensor all = with_dim_moved(builder_, x, as_dim(axis[-1], x.type()), 0);
      if (size_.value_or(all.shape()[0]) != all.shape()[0]) {
        bad_input(fmt::format("vmap goes over {} examples, but axis {} of {} has {}", *size_,
                              value_text(axis[-1]), type_text(x.type()), all.shape()[0]),
                  "an argument that all examples share has None in in_axes");
      }
      size_ = all.shape()[0];
      const Tensor example = builder_.argument(all, {all.dtype(), drop_dims(all.shape(), Dims{0})});
      batched_[example.id] = builder_.id_of(all);
      return example;
    });
  }

  Value run(const Value& function, Given given, const Value& out_axes, Axes spmd) {
    if (!size_)
      bad_input("vmap has no array to go over", "give an argument an axis in in_axes, or give axis_size");
    Value output;
    const jax::Ops ops = builder_.record(
        Enclosure::Hidden, [&] { output = builder_.interpreter->call(function, std::move(given)); });
    builder_.emit([&](ir::Builder& inner) {
      jax::vmap(inner, ops, {*size_, std::move(spmd), builder_.differentiating > 0}, batched_);
      return true;
    });
    const Values axes = broadcast_prefix(out_axes, output, "out_axes");
    auto axis = axes.begin();
    output = map_leaves(output, [&](const Value& leaf) { return all_examples(leaf, *axis++); });
    for (const auto& [example, all] : batched_) builder_.replace(example, all);
    return output;
  }

 private:
  Value all_examples(const Value& leaf, const Value& axis) {
    const auto* given = leaf.get<Tensor>();
    const auto found = given != nullptr ? batched_.find(given->id) : batched_.end();
    if (axis.is_none()) {
      if (found == batched_.end()) return leaf;
      bad_input(fmt::format("out_axes has None for {}, which differs between the examples", describe(leaf)),
                "give it an axis");
    }
    const Tensor x = as_tensor(builder_, leaf);
    const Tensor all = found != batched_.end()
                           ? builder_.tensor(found->second, x.weak)
                           : builder_.broadcast(x, jax::with_leading(*size_, x.type()).shape);
    return with_dim_moved(builder_, all, 0, as_dim(axis, x.type(), 1));
  }

  Builder& builder_;
  std::optional<std::int64_t> size_;
  jax::ValueMap batched_;
};

// As in JAX, an argument that is given by name has its examples along its first axis.
Value vectorized(Builder& builder, const Values& options, Given given) {
  if (!options[3].is_none())
    bad_input("collectives run over the axes of shard_map only, so vmap takes no axis_name",
              "reduce the result of vmap along its axis instead");
  Vectorizer vectorizer(builder, options[4]);
  given.positional = *items_if(vectorizer.one_example(tuple_of(given.positional), options[1]));
  for (auto& [name, value] : given.keywords) value = vectorizer.one_example(value, 0);
  return vectorizer.run(options[0], std::move(given), options[2], spmd_axes(builder, options[5]));
}

constexpr auto kBatchingFunctions = std::to_array<Builtin>({
    {"vmap", "f, in_axes=0, out_axes=0, axis_name=None, axis_size=None, spmd_axis_name=None",
     "f, applied to each slice of its arguments along an axis",
     [](const Call& call) { return transformed(call, vectorized); }},
});

}  // namespace

std::span<const Builtin> batching_functions() { return kBatchingFunctions; }

}  // namespace meshard::language
