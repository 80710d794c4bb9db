#include "dsl/sharding/notation/mesh_choice.hpp"

#include <fmt/core.h>

#include "dsl/sharding/notation/locate.hpp"
#include "dsl/sharding/notation/read_mesh.hpp"

namespace meshard {
namespace {

Shape sizes_of(const Mesh& mesh) {
  Shape sizes;
  for (const MeshAxis& axis : mesh.axes) sizes.push_back(axis.size);
  return sizes;
}

}  // namespace

void MeshChoice::adopt(Mesh own) {
  if (given_ && own.axes.empty() && own.devices.empty()) return;
  if (!given_ && !devices_.empty()) own.devices = devices_;
  const bool lists_ids = !own.devices.empty();
  mesh_ = make_mesh(own);
  if (!given_) return;
  if (!lists_ids && mesh_->size() == given_->size()) own.devices = given_->devices;
  if (const Shape sizes = sizes_of(*given_); own.axes == unnamed_mesh(sizes).axes) own.axes = given_->axes;
  if (own.axes != given_->axes) {
    reading_.notes.push_back(fmt::format("the sharding brings its own mesh, {}, which is used in place of {}",
                                         mesh_text(own), mesh_text(*given_)));
  }
  mesh_ = make_mesh(std::move(own));
  if (same_mesh(*mesh_, *given_)) mesh_ = given_;
}

bool MeshChoice::adopt_from_prose(std::string_view text) {
  constexpr std::string_view kTorch = "@ mesh: ";
  constexpr std::string_view kSizes = "The mesh given has shape ";
  constexpr std::string_view kNames = "with corresponding axis names ";
  const auto term_after = [&](std::string_view label) {
    return parse_first_term(text.substr(text.find(label) + label.size()), "mesh");
  };
  const auto has = [&](std::string_view label) { return text.find(label) != std::string_view::npos; };
  if (const std::vector<std::string_view> calls = find_mesh_calls(text); !calls.empty()) {
    adopt(mesh_in(calls.size() == 1 ? calls[0] : text));
  } else if (has(kTorch)) {
    adopt(mesh_in(std::vector{term_after(kTorch)}));
  } else if (has(kSizes) && has(kNames)) {
    adopt(mesh_in(std::vector{term_after(kSizes), term_after(kNames)}));
  } else {
    return false;
  }
  return true;
}

void MeshChoice::infer_from_devices() {
  if (mesh_ || devices_.empty()) return;
  adopt(unnamed_mesh({std::ssize(devices_)}));
  reading_.mesh_inferred = true;
}

void MeshChoice::reorder_devices(const Shape& order) {
  Mesh mesh = *need("a sharding with device ids");
  const Mesh positions = *make_mesh({.axes = mesh.axes, .devices = device_ids(order)});
  if (positions_by_device(positions).size() != order.size())
    bad_input("the sharding's device ids are no permutation of its mesh", "they count from 0, without gaps");
  mesh.devices.clear();
  for (const std::int64_t position : order)
    mesh.devices.push_back(mesh_->device_at(static_cast<int>(position)));
  mesh_ = make_mesh(std::move(mesh));
}

const MeshPtr& MeshChoice::need(std::string_view what) const {
  if (!mesh_)
    throw MeshNeeded(Status::BadInput, fmt::format("{} needs a mesh", what),
                     "give one, as in --mesh x=4,y=2");
  return mesh_;
}

}  // namespace meshard
