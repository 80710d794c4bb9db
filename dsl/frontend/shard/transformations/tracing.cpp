#include "dsl/frontend/shard/transformations/tracing.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "dsl/support/wording.hpp"
#include "dsl/transforms/jax/regions.hpp"

namespace meshard::language {
namespace {

Value transformed_with(Builder& builder, std::string_view name, const Values& options, Transformation run) {
  constexpr std::size_t kLongest = 40;
  const std::string inner = value_text(as_function(options[0], fmt::format("what {}() transforms", name)));
  const std::size_t start = inner.starts_with("def ") ? 4 : 0;
  return make_closure(
      fmt::format("{}({})", name, inner.substr(start, std::min(inner.find('(') - start, kLongest))), options,
      [&builder, options, run](Given given) { return run(builder, options, std::move(given)); });
}

}  // namespace

ir::Values ids_of(const Builder& builder, std::span<const Tensor> tensors) {
  ir::Values ids;
  for (const Tensor& x : tensors) ids.push_back(builder.id_of(x));
  return ids;
}

std::vector<Tensor> tensors_at(const Builder& builder, const ir::Values& ids) {
  std::vector<Tensor> tensors;
  for (const ir::ValueId id : ids) tensors.push_back(builder.tensor(id));
  return tensors;
}

Tensor zeros_like(Builder& builder, const Tensor& x) { return builder.constant({}, x.type()); }

std::vector<Tensor> add_with_regions(Builder& builder, const ir::Op* op, ir::Values operands,
                                     std::span<const Tensor> like, std::vector<ir::Region> regions) {
  std::vector<Tensor> results;
  if (like.empty()) return results;
  for (const Tensor& model : like) results.push_back(builder.argument(model, model.type()));
  return builder.emit([&](ir::Builder& inner) {
    jax::add_existing(inner, {op, std::move(operands), ids_of(builder, results), std::move(regions)});
    return results;
  });
}

Tensor as_tangent(Builder& builder, const Value& given, const Tensor& primal, std::string_view what) {
  Tensor x = as_tensor(builder, given);
  if (x.weak) x = cast(builder, given, primal.dtype());
  if (x.type() != primal.type()) {
    bad_input(fmt::format("{} of {} is {}", what, type_text(primal.type()), type_text(x.type())),
              "it must have the same shape and dtype");
  }
  if ((builder.varying(x) & ~builder.varying(primal)) != 0) {
    bad_input(fmt::format("{} of {} differs between devices along a manual axis, but the array does not",
                          what, type_text(primal.type())),
              "psum the one, or pvary the other");
  }
  return builder.pvary(x, builder.varying(primal));
}

std::vector<std::size_t> argument_numbers(const Value& given, std::size_t count, std::string_view what) {
  std::vector<std::size_t> numbers;
  const auto size = static_cast<std::int64_t>(count);
  for (const std::int64_t number : given.is_none() ? Shape{} : as_integers(given, what)) {
    if (number < -size || number >= size) {
      bad_input(fmt::format("{} has {}, but the function is given {} by position", what, number,
                            counted(size, "argument")),
                "the first is number 0");
    }
    const auto position = static_cast<std::size_t>((number + size) % size);
    if (std::ranges::count(numbers, position) > 0)
      bad_input(fmt::format("{} names argument {} twice", what, position));
    numbers.push_back(position);
  }
  return numbers;
}

void refuse_keywords(const Given& given, std::string_view function) {
  if (given.keywords.empty()) return;
  bad_input(fmt::format("a function under {} takes no argument by name, but is given '{}'", function,
                        given.keywords[0].first),
            "give it by position, or bind it first with partial()");
}

Value transformed(const Call& call, Transformation run) {
  Builder& builder = call.builder;
  const std::string_view name = call.function.name;
  if (!call[0].is_none()) return transformed_with(builder, name, call.arguments, run);
  return make_closure(
      std::string(name), call.arguments, [&builder, name, options = call.arguments, run](Given given) {
        Values all = options;
        all[0] = bind_arguments(fmt::format("{}(f)", name), std::array{Parameter{"f"}}, std::move(given))[0];
        return transformed_with(builder, name, all, run);
      });
}

}  // namespace meshard::language
