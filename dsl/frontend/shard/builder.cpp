#include "dsl/frontend/shard/builder.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include <fmt/core.h>

#include "dsl/ops/constant.hpp"
#include "dsl/ops/dynamic_slice.hpp"
#include "dsl/ops/elementwise.hpp"
#include "dsl/ops/reduce.hpp"
#include "dsl/ops/shape.hpp"
#include "dsl/sharding/processes.hpp"
#include "dsl/support/wording.hpp"
#include "dsl/transforms/jax/primitives.hpp"

namespace meshard::language {
namespace {

constexpr std::int64_t kSteps = 50'000'000;
constexpr std::int64_t kValues = 1'000'000;

// Each device holds its process's slice. That of a process with no device in the mesh is lent to another.
Layout per_process_layout(const MeshPtr& mesh, const std::vector<int>& owners, const Shape& shape) {
  std::vector<Chunk> chunks;
  std::vector<bool> held(shape[0]);
  const auto give = [&](int device, int process) {
    chunks.push_back({device, whole_box(shape)});
    chunks.back().box[0] = {process, process + 1, 1};
    held[process] = true;
  };
  const int size = mesh->size();
  for (int position = 0; position < size; ++position) {
    give(mesh->device_at(position), owners[mesh->device_at(position)]);
  }
  for (int process = 0; process < shape[0]; ++process) {
    if (!held[process]) give(mesh->device_at(process % size), process);
  }
  return explicit_layout(mesh, make_index_map(static_cast<int>(shape.size()), std::move(chunks)));
}

}  // namespace

void Builder::spend(std::int64_t steps) {
  if (steps > kSteps - steps_) {
    bad_input(fmt::format("unrolling the program exceeds the limit of {}", counted(kSteps, "step")),
              "use shorter loops and lists");
  }
  steps_ += steps;
}

void Builder::declare(const MeshPtr& declared) {
  spend(std::ssize(module.meshes));
  if (!mesh) {
    for (ir::Value& value : module.values) value.mesh = value.mesh ? value.mesh : declared;
  }
  mesh = declared;
  module.meshes.push_back(declared);
}

void Builder::adopt(Layout& layout) {
  if (layout.mesh == mesh || std::ranges::find(module.meshes, layout.mesh) != module.meshes.end()) return;
  spend(std::ssize(module.meshes));
  const auto known = std::ranges::find_if(
      module.meshes, [&](const MeshPtr& other) { return same_mesh(*other, *layout.mesh); });
  if (known != module.meshes.end()) {
    layout.mesh = *known;
  } else if (mesh) {
    module.meshes.push_back(layout.mesh);
  } else {
    declare(layout.mesh);
  }
}

const MeshPtr& Builder::current_mesh() {
  if (!mesh) declare(make_mesh({.name = "mesh", .axes = {{"device", options.processes}}}));
  return mesh;
}

void Builder::check_size() const {
  if (std::ssize(module.values) < kValues) return;
  bad_input(fmt::format("the program exceeds the limit of {} after unrolling", counted(kValues, "array")),
            "use shorter loops");
}

Tensor Builder::add_value(const Type& type, ir::AnnotationPtr annotation, bool is_constant) {
  const Type* interned = module.context->type(type);
  check_size();
  is_closed_.add(false);
  is_constant_.add(is_constant);
  MeshPtr on = annotation && annotation->layout.mesh ? annotation->layout.mesh : mesh;
  const ir::ValueId id = module.values.add(
      {.type = interned, .mesh = std::move(on), .location = location, .annotation = std::move(annotation)});
  return {id, false, interned};
}

Tensor Builder::add(const ir::Op* op, std::span<const Tensor> operands, const Type& type,
                    ir::AnnotationPtr annotation) {
  const bool placed = annotation && annotation->layout.mesh;
  const auto variable = std::ranges::find_if(operands, [&](const Tensor& x) { return !is_constant_[x.id]; });
  ir::Values ids = operand_ids(operands);
  // What is differentiated starts with a Name, and has a gradient even if it is made of constants.
  const bool is_variable =
      placed || variable != operands.end() || dynamic_cast<const jax::Name*>(op) != nullptr;
  Tensor result = add_value(type, std::move(annotation), !is_variable);
  spend(std::ssize(operands));
  result.weak = !operands.empty() && std::ranges::all_of(operands, &Tensor::weak);

  ir::Value& value = module.values[result.id];
  for (const Tensor& x : operands) value.varying |= varying(x);
  value.op = module.operations.add({op, std::move(ids), {result.id}, {}, location});
  if (!placed && variable != operands.end() && module.values[variable->id].mesh)
    value.mesh = module.values[variable->id].mesh;
  module.main.ops.push_back(value.op);
  return result;
}

Tensor Builder::add(const ir::Op* op, const Tensor& operand, Shape shape) {
  return add(op, {&operand, 1}, {operand.dtype(), std::move(shape)});
}

Tensor Builder::add_input(ir::Input input, const Type& type, ir::AnnotationPtr annotation) {
  const Tensor x = add_value(type, std::move(annotation), false);
  module.main.arguments.push_back(x.id);
  module.inputs.push_back(std::move(input));
  return x;
}

void Builder::add_output(ir::Output output, const Tensor& x) {
  outputs->push_back({output.name, x.id});
  module.main.results.push_back(id_of(x));
  module.outputs.push_back(std::move(output));
}

void Builder::name(const Tensor& x, const std::string& name) {
  if (module.values[x.id].name.empty()) module.values[x.id].name = name;
}

Tensor Builder::first_operand(const Tensor& x) const {
  const ir::ValueId id = module.producer(x.id)->operands[0];
  return {id, x.weak, module.values[id].type};
}

Tensor Builder::before_reshapes(Tensor x) {
  for (; module.made_by<ops::Reshape>(x.id) != nullptr; x = first_operand(x)) spend(1);
  return x;
}

int Builder::probe(const Tensor& x) {
  if (enclosure != Enclosure::None) {
    bad_input("elements cannot be shown or checked inside a loop, a branch, vmap, checkpoint or shard_map",
              "return the array from there, and look at the result");
  }
  probes_.push_back(id_of(x));
  return static_cast<int>(probes_.size() - 1);
}

Tensor Builder::constant(Initializer source, const Type& type) {
  return add(ops::constant_op(*module.context, std::move(source)), {}, type);
}

Tensor Builder::iota(DType dtype, const Shape& shape, int dim) {
  return broadcast(constant({.kind = Initializer::Kind::Arange}, {dtype, {shape[dim]}}), shape, {dim});
}

Tensor Builder::convert(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return add(op<ops::Elementwise>(ScalarOp::Convert), {&x, 1}, {dtype, x.shape()});
}

Tensor Builder::reshape(const Tensor& x, Shape shape) {
  return shape == x.shape() ? x : add(op<ops::Reshape>(), x, std::move(shape));
}

Tensor Builder::expand_dims(const Tensor& x, const Dims& ascending) {
  Shape shape = x.shape();
  for (const int dim : ascending) shape.insert(shape.begin() + dim, 1);
  return reshape(x, std::move(shape));
}

Tensor Builder::squeeze(const Tensor& x, const Dims& ascending) {
  return ascending.empty() ? x : reshape(x, drop_dims(x.shape(), ascending));
}

Tensor Builder::broadcast(const Tensor& x, const Shape& shape, Dims dims) {
  check_type({x.dtype(), shape});
  if (element_count(shape) == element_count(x.shape())) return reshape(x, shape);
  return add(op<ops::Broadcast>(std::move(dims)), x, shape);
}

Tensor Builder::broadcast(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  Dims dims(x.rank());
  std::iota(dims.begin(), dims.end(), static_cast<int>(shape.size()) - x.rank());
  return broadcast(x, shape, std::move(dims));
}

Tensor Builder::transpose(const Tensor& x, Dims order) {
  if (std::ranges::is_sorted(order)) return x;
  Shape shape(order.size());
  std::ranges::transform(order, shape.begin(), [&](int dim) { return x.shape()[dim]; });
  return add(op<ops::Transpose>(std::move(order)), x, std::move(shape));
}

Tensor Builder::slice(const Tensor& x, Box box) {
  Shape shape = shape_of(box);
  return shape == x.shape() ? x : add(op<ops::Slice>(std::move(box)), x, std::move(shape));
}

Tensor Builder::slice(const Tensor& x, int dim, std::int64_t start, std::int64_t stop) {
  Box box = whole_box(x.shape());
  box[dim] = tight(Range{start, stop, 1});
  return slice(x, std::move(box));
}

Tensor Builder::reverse(const Tensor& x, Dims ascending) {
  return ascending.empty() ? x : add(op<ops::Reverse>(std::move(ascending)), x, x.shape());
}

Tensor Builder::update_slice(const Tensor& x, const Tensor& update, Shape starts) {
  if (element_count(update.shape()) == 0) return x;
  if (update.shape() == x.shape()) return update;
  return add(op<ops::UpdateSlice>(std::move(starts)), std::array{x, update}, x.type());
}

Tensor Builder::concatenate(std::span<const Tensor> parts, int dim) {
  if (parts.size() == 1) return parts[0];
  Type type = parts[0].type();
  for (const Tensor& part : parts.subspan(1))
    type.shape[dim] = checked_add(type.shape[dim], part.shape()[dim]);
  return add(op<ops::Concatenate>(dim), parts, type);
}

Tensor Builder::reduce(const Tensor& x, Mode reduce_kind, Dims ascending) {
  if (ascending.empty()) return x;
  Shape shape = drop_dims(x.shape(), ascending);
  return add(op<ops::Reduce>(reduce_kind, std::move(ascending)), x, std::move(shape));
}

Tensor Builder::dot_general(const Tensor& left, const Tensor& right, ops::DotDimensions dims) {
  const Type type{left.dtype(), ops::dot_shape(dims, left.shape(), right.shape())};
  return add(op<ops::DotGeneral>(std::move(dims)), std::array{left, right}, type);
}

void Builder::finish(const ir::Values& named) {
  current_mesh();
  std::vector<int> owners;
  for (std::size_t i = 0; i < module.inputs.size(); ++i) {
    ir::Input& input = module.inputs[i];
    const ir::ValueId id = module.main.arguments[i];
    ir::Value& value = module.values[id];
    if (input.name.empty()) input.name = value.name.empty() ? fmt::format("load.{}", id.index()) : value.name;
    if (!input.per_process) continue;
    if (owners.empty()) owners = deal_devices(module.meshes, options.processes);
    spend(value.mesh->size());
    value.annotation = annotate(per_process_layout(value.mesh, owners, value.type->shape));
  }
  module.main.results.insert(module.main.results.end(), probes_.begin(), probes_.end());
  if (module.compiled) lower(named);
}

}  // namespace meshard::language
