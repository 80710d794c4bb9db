// Reads meshes and device lists. The many constructors differ in little but the order and names of the same
// four parts: axis names, sizes, device ids and strides. So a walk gathers the parts, whatever holds them.
#include "dsl/sharding/notation/read_mesh.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "dsl/sharding/notation/literals.hpp"
#include "dsl/sharding/notation/locate.hpp"
#include "dsl/sharding/notation/notation.hpp"
#include "dsl/sharding/notation/paste.hpp"
#include "dsl/sharding/notation/reading.hpp"
#include "dsl/sharding/notation/xla_grammar.hpp"
#include "dsl/support/limits.hpp"
#include "dsl/support/wording.hpp"

namespace meshard {
namespace {

using Kind = Term::Kind;

constexpr std::array<std::string_view, 6> kMeshHeads = {"Mesh(", "AbstractMesh(", "DeviceMesh(",
                                                        "DM(",   "make_mesh(",    "init_device_mesh("};
constexpr auto kMeshHint = "write the axes major to minor, as in x=4,y=2, or paste a mesh as it is printed";
constexpr auto kNoPythonHint =
    "Python is not evaluated: paste the printed mesh, or give the ids with --devices";

struct MeshParts {
  std::vector<std::string> names;
  Shape sizes;
  Shape ids;
  Shape id_shape;
  const Term* strides = nullptr;
};

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool holds_only(const Term& term, bool (*test)(const Term&)) {
  return term.is_sequence() && std::ranges::all_of(term.items, test);
}
bool is_integer(const Term& term) { return integer_in(term).has_value(); }
bool is_text(const Term& term) { return term.is_text(); }

Shape counting(const Term& call) {
  Shape bounds;
  for (const Term& item : call.items) {
    if (!item.is_field()) bounds.push_back(expect_integer(item, "a range"));
  }
  if (bounds.size() == 1) bounds.insert(bounds.begin(), 0);
  if (bounds.size() == 2) bounds.push_back(1);
  const bool by_keyword = find_field(call.items, {"start", "stop", "end", "step"}) != nullptr;
  if (by_keyword || bounds.size() != 3 || bounds[0] < 0 || bounds[1] > limits::kDevices || bounds[2] < 1)
    unexpected(call, fmt::format("a rising range of device ids below {}", limits::kDevices));
  const Range range{bounds[0], bounds[1], bounds[2]};
  Shape ids(range.size());
  for (std::int64_t i = 0; i < range.size(); ++i) ids[i] = range.at(i);
  return ids;
}

// Of a list whose ids are not known, only a leading part keeps them counting from 0: jax.devices()[:8].
void check_slice_of_devices(const Term& subscript) {
  const auto keeps_order = [](const Term& slice) {
    return slice.kind == Kind::Chain && slice.text == ":" &&
           (slice.items[0].is_none() || integer_in(slice.items[0]) == 0);
  };
  const bool unknown_ids = subscript.receiver.empty() ||
                           subscript.receiver[0].is_named({"devices", "local_devices"}) ||
                           subscript.receiver[0].source.find("devices()") != std::string_view::npos;
  if (unknown_ids && subscript.items.size() == 1 && keeps_order(subscript.items[0])) return;
  unexpected(subscript, "device ids", kNoPythonHint);
}

// An array of devices, or an expression for one. Variables and jax.devices() say nothing.
void gather_ids(const Term& term, MeshParts& parts) {
  if (term.is_sequence()) {
    std::vector<const Term*> leaves;
    parts.id_shape = flatten_array(term, leaves);
    parts.ids.clear();
    for (const Term* leaf : leaves) parts.ids.push_back(expect_device(*leaf));
  } else if (term.kind == Kind::Subscript) {
    check_slice_of_devices(term);
    MeshParts sliced;  // only to refuse a list that was reordered before it was cut
    if (!term.receiver.empty()) gather_ids(term.receiver[0], sliced);
  } else if (term.kind != Kind::Call || (term.items.empty() && term.receiver.empty())) {
    return;
  } else if (term.is_named({"range", "arange"})) {
    parts.ids = counting(term);
    parts.id_shape = {std::ssize(parts.ids)};
  } else if (term.items.empty()) {
    if (!term.is_named({"tolist", "flatten", "ravel"})) unexpected(term, "an array of device ids", kMeshHint);
    gather_ids(term.receiver[0], parts);
  } else if (term.is_named({"array", "asarray", "tensor", "list"})) {
    gather_ids(term.items[0], parts);
  } else if (term.is_named({"create_device_mesh"})) {
    if (const Term* devices = argument(term, 1, {"devices"})) gather_ids(*devices, parts);
    parts.id_shape = expect_integers(required(term, 0, {"mesh_shape"}), "the size of an axis");
  } else if (term.is_named({"reshape", "view"})) {
    if (!term.receiver.empty()) gather_ids(term.receiver[0], parts);
    parts.id_shape.clear();
    for (const Term& item : term.items) {
      if ((item.kind == Kind::Call && !is_integer(item)) || item.kind == Kind::Subscript) {
        gather_ids(item, parts);
        parts.id_shape.clear();
      } else if (item.kind != Kind::Word || &item != term.items.data()) {
        std::ranges::copy(expect_integers(item, "the size of an axis"), std::back_inserter(parts.id_shape));
      }
    }
  } else if (!term.is_named({"devices", "local_devices"})) {
    unexpected(term, "an array of device ids", kMeshHint);
  }
}

void gather_names(const Term& term, MeshParts& parts) {
  if (term.is_none()) return;
  for (const Term& name : term.is_sequence() ? Terms(term.items) : Terms(&term, 1)) {
    if (!name.is_text()) unexpected(name, "the name of an axis", kMeshHint);
    parts.names.push_back(name.text);
  }
}

void gather(Terms terms, MeshParts& parts);

// MaxText's ici_fsdp_parallelism and dcn_fsdp_parallelism multiply to the axis fsdp.
void add_axis(std::string name, std::int64_t size, MeshParts& parts) {
  constexpr std::string_view kSuffix = "_parallelism";
  if ((name.starts_with("ici_") || name.starts_with("dcn_")) && name.ends_with(kSuffix) &&
      name.size() > kSuffix.size() + 4) {
    name = name.substr(4, name.size() - kSuffix.size() - 4);
    const auto earlier = std::ranges::find(parts.names, name) - parts.names.begin();
    if (earlier < std::ssize(parts.names) && earlier < std::ssize(parts.sizes)) {
      std::int64_t& known = parts.sizes[earlier];
      known = known == -1 || size == -1 ? -1 : checked_mul(known, size);
      return;
    }
  }
  parts.names.push_back(std::move(name));
  parts.sizes.push_back(size);
}

// False if the key is none of those that describe a mesh.
bool gather_field(const Term& field, MeshParts& parts) {
  const std::string& key = field.key();
  const Term& value = field.value();
  if (const std::optional<std::int64_t> size = integer_in(value)) {
    add_axis(key, *size, parts);
  } else if (is_one_of(key, {"axis_names", "mesh_dim_names"})) {
    if (parts.names.empty()) gather_names(value, parts);
  } else if (is_one_of(key, {"axis_sizes", "axis_shapes", "mesh_shape", "shape"})) {
    if (!holds_only(value, is_integer)) parts.names.clear();
    gather(Terms(&value, 1), parts);
  } else if (key == "stride") {
    parts.strides = &value;
  } else if (key == "DeviceMesh" && value.items.size() == 1) {
    gather_ids(value.items[0], parts);
  } else if (makes_mesh(value) || value.is_named({"DeviceMetadataMesh"}) ||
             (value.kind == Kind::Braces && key.ends_with("mesh") && key != "stablehlo.mesh")) {
    gather(Terms(&value, 1), parts);
  } else if (is_one_of(key, {"device_ids", "devices", "ranks", "mesh", "Mesh"})) {
    gather_ids(value, parts);
  } else {
    return false;
  }
  return true;
}

// The arguments of a mesh that say nothing of its axes or of the order of its devices.
bool is_mesh_remark(const Term& field) {
  return field.items[0].kind == Kind::Word &&
         is_one_of(field.key(),
                   {"axis_types", "device_kind", "num_cores", "platform", "abstract_device", "type", "device",
                    "device_type", "dtype", "backend_override", "_init_backend", "allow_split_physical_axes",
                    "partition_spec", "spec", "memory_kind"}) &&
         (field.key() == "num_cores" || !is_integer(field.value()));
}

void gather_call(const Term& call, MeshParts& parts) {
  const bool torch = call.is_named({"DeviceMesh", "init_device_mesh", "placement"});
  bool takes_ids = call.is_named({"Mesh", "DeviceMesh", "placement"});
  bool in_other_field = false;  // whose value may be several words: device_kind=TPU v5 lite
  for (const Term& item : call.items) {
    if (item.is_field()) {
      in_other_field = is_mesh_remark(item);
      if (torch && item.key() == "stride") {  // a flattened mesh has a bare number here
        parts.strides = &item.value();
      } else if (!in_other_field && !gather_field(item, parts)) {
        unexpected(item, "an axis and its size, or a known argument of a mesh", kMeshHint);
      }
    } else if (in_other_field) {
      continue;
    } else if (item.source.find_first_of(".+*") == 0 && !item.is_named({"..."})) {
      // The ".T" or "+ 4" behind an array parses as an argument of its own.
      unexpected(item, "the end of the device ids", kNoPythonHint);
    } else if (item.is_text()) {
      // The kind of device, a variable that holds the devices, or the name of the only axis.
      if (!torch && &item != call.items.data()) gather_names(item, parts);
      takes_ids = takes_ids && torch;
    } else if (takes_ids && item.kind != Kind::Tuple && item.kind != Kind::Braces && !is_integer(item)) {
      gather_ids(item, parts);
      takes_ids = false;
    } else {
      gather(Terms(&item, 1), parts);
    }
  }
}

// "2x4"
bool gather_sizes(std::string_view word, MeshParts& parts) {
  if (word.find_first_not_of("0123456789x") != std::string_view::npos || word.starts_with('x') ||
      word.ends_with('x') || word.find("xx") != std::string_view::npos)
    return false;
  for (std::size_t at = 0; at < word.size(); at = std::min(word.find('x', at), word.size()) + 1)
    parts.sizes.push_back(to_integer(word.substr(at)));
  return true;
}

void gather_one(const Term& term, bool in_record, MeshParts& parts) {
  if (term.is_field()) {
    // A record's other fields hold strings and lists.
    const Term& value = term.value();
    const bool bare = value.kind == Kind::Missing || (value.kind == Kind::Word && !value.is_none());
    if (!gather_field(term, parts) && (bare || !in_record))
      unexpected(value, fmt::format("a size for mesh axis '{}'", term.key()), kMeshHint);
  } else if (const std::optional<std::int64_t> size = integer_in(term)) {
    parts.sizes.push_back(*size);
  } else if (term.is_sequence() && term.items.size() == 2 && term.items[0].is_text() &&
             is_integer(term.items[1])) {
    add_axis(term.items[0].text, *integer_in(term.items[1]), parts);
  } else if (holds_only(term, is_text)) {
    gather_names(term, parts);
  } else if (term.kind == Kind::Subscript && term.is_named({"devices"})) {
    for (const Term& item : term.items) parts.ids.push_back(expect_device(item));
  } else if (term.kind == Kind::Call) {
    gather_call(term, parts);
  } else if (term.is_sequence() || term.kind == Kind::Braces || term.kind == Kind::Angles) {
    gather(term.items, parts);
  } else if (term.kind != Kind::Word || (!term.is_named({"mesh"}) && !gather_sizes(term.text, parts))) {
    unexpected(term, "a mesh", kMeshHint);
  }
}

void gather(Terms terms, MeshParts& parts) {
  const bool in_record =
      find_field(terms, {"axis_names", "mesh_dim_names", "mesh_axes", "mesh", "device_mesh"}) != nullptr;
  for (const Term& term : terms) gather_one(term, in_record, parts);
}

// PyTorch prints where a mesh's ranks lie in the world as strides.
Shape strided_ids(const Mesh& mesh, const Term& written) {
  const auto is_nested = [](const Term& stride) { return stride.is_sequence(); };
  const bool nested = std::ranges::any_of(written.items, is_nested);
  const Shape strides = nested ? Shape() : expect_integers(written, "a stride");
  if (strides.size() != mesh.axes.size()) {
    bad_input(fmt::format("mesh {} has the strides {}", mesh_text(mesh), excerpt(written.source)),
              "give one stride for each axis; for a mesh flattened from axes that are not adjacent, paste "
              "mesh.mesh as well, as TORCH_DISTRIBUTED_DEBUG=DETAIL prints it");
  }
  Shape ids(make_mesh(mesh)->size());
  for (int index = 0; index < std::ssize(strides); ++index) {
    const std::vector<int> along = coordinates(mesh, Axes{whole_axis(mesh, index)});
    for (std::size_t p = 0; p < ids.size(); ++p)
      ids[p] = checked_add(ids[p], checked_mul(along[p], strides[index]));
  }
  return ids;
}

}  // namespace

void infer_size(Mesh& mesh, const std::function<int()>& device_count) {
  const auto open = std::ranges::find(mesh.axes, -1, &MeshAxis::size);
  if (open == mesh.axes.end()) return;
  if (std::ranges::count(mesh.axes, -1, &MeshAxis::size) > 1)
    bad_input(fmt::format("mesh {} has more than one size of -1", mesh_text(mesh)),
              "only one can be inferred");
  open->size = 1;
  const std::int64_t known = make_mesh({.axes = mesh.axes})->size();
  const std::int64_t devices = mesh.devices.empty() ? device_count() : std::ssize(mesh.devices);
  if (devices % known != 0) {
    bad_input(fmt::format("the size of mesh axis '{}' cannot be inferred: {} is not a multiple of {}",
                          open->name, counted(devices, "device"), known),
              mesh.devices.empty() ? "give the size, or the number of devices with --device-count"
                                   : "list one device id for each position");
  }
  open->size = devices / known;
}

Mesh unnamed_mesh(const Shape& sizes) {
  Mesh mesh;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    constexpr std::size_t kLetters = 26;
    mesh.axes.push_back({std::string(i / kLetters + 1, static_cast<char>('a' + i % kLetters)), sizes[i]});
    if (i > limits::kMeshAxes) break;  // make_mesh refuses it
  }
  return mesh;
}

std::vector<int> device_ids(std::span<const std::int64_t> numbers) {
  std::vector<int> ids;
  for (const std::int64_t number : numbers) {
    if (number < 0 || number >= limits::kDevices) {
      bad_input(fmt::format("device {} is out of range", number),
                fmt::format("ids run from 0 to {}", limits::kDevices - 1));
    }
    ids.push_back(static_cast<int>(number));
  }
  return ids;
}

Shape flatten_array(const Term& term, std::vector<const Term*>& leaves) {
  if (term.is_named({"..."})) unexpected(term, "more devices");
  if (!term.is_sequence()) {
    leaves.push_back(&term);
    return {};
  }
  Shape shape;
  for (const Term& item : term.items) {
    const Shape inner = flatten_array(item, leaves);
    if (&item != term.items.data() && inner != shape)
      unexpected(term, "rows of devices that are equally long");
    shape = inner;
  }
  shape.insert(shape.begin(), std::ssize(term.items));
  return shape;
}

bool makes_mesh(const Term& term) {
  if (term.is_field()) return term.key() == "DeviceMesh";
  return term.kind == Kind::Call && term.is_named({"Mesh", "AbstractMesh", "DeviceMesh", "DM", "make_mesh",
                                                   "init_device_mesh", "placement", "OrderedDict"});
}

Mesh mesh_in(Terms terms) {
  MeshParts parts;
  gather(terms, parts);
  Mesh mesh = unnamed_mesh(parts.sizes.empty() ? parts.id_shape : parts.sizes);
  if (!parts.names.empty() && parts.names.size() != mesh.axes.size()) {
    bad_input(fmt::format("the mesh has {} but {}", counted(std::ssize(parts.names), "axis name"),
                          counted(std::ssize(mesh.axes), "size")),
              kMeshHint);
  }
  for (std::size_t i = 0; i < parts.names.size(); ++i) mesh.axes[i].name = parts.names[i];
  // Listed ranks say more than strides, which leave out where the mesh starts.
  const bool by_strides = parts.strides != nullptr && parts.ids.empty();
  mesh.devices = device_ids(by_strides ? strided_ids(mesh, *parts.strides) : parts.ids);
  return mesh;
}

Mesh mesh_in(std::string_view text) {
  if (const std::size_t hlo = find_word(text, "mesh["); hlo != std::string_view::npos)
    return written_mesh(parse_hlo_mesh(unescape_quotes(text.substr(hlo))));
  // Shardy's sdy.mesh @name = <[...]> {attributes}, and #sdy.mesh<[...]>.
  const std::size_t sdy =
      text.find("<[", std::min(text.find("mesh"), text.starts_with('<') ? 0 : text.size()));
  const std::string plain = unescape_quotes(text.substr(sdy == std::string_view::npos ? 0 : sdy));
  if (sdy != std::string_view::npos) {
    const Term attribute = parse_first_term(plain, "mesh");
    Mesh mesh = mesh_in(Terms(&attribute, 1));
    if (attribute.items[0].items.empty()) mesh.axes.clear();  // a maximal mesh: no axes, and one device
    return mesh;
  }
  if (const std::vector<std::string_view> calls = find_mesh_calls(plain); calls.size() > 1) {
    bad_input(
        fmt::format("the text has several meshes, such as {} and {}", excerpt(calls[0]), excerpt(calls[1])),
        "give one of them");
  }
  const std::vector<Term> terms = parse_terms(plain, "mesh", kMeshHeads);
  if (terms.empty()) bad_input("the mesh is empty", kMeshHint);
  if (terms.size() == 1 && terms[0].kind == Kind::String) return mesh_in(terms[0].text);
  // Words around a printed mesh are a log's.
  const auto printed = std::ranges::find_if(terms, [](const Term& term) {
    return makes_mesh(term) || (term.kind == Kind::Chain && makes_mesh(term.value()));
  });
  if (printed != terms.end()) return mesh_in(Terms(makes_mesh(*printed) ? &*printed : &printed->value(), 1));
  Mesh mesh = mesh_in(terms);
  if (mesh.axes.empty()) unexpected(terms[0], "a mesh", kMeshHint);
  return mesh;
}

MeshPtr read_mesh(std::string_view text, const std::vector<int>& devices, int device_count) {
  Mesh mesh = mesh_in(unwrap_paste(text));
  if (!devices.empty()) mesh.devices = devices;
  infer_size(mesh, [&] { return device_count; });
  return make_mesh(std::move(mesh));
}

std::vector<int> read_devices(std::string_view text) {
  const std::string plain = unwrap_paste(text);
  const Term list{.kind = Kind::List, .items = parse_terms(plain, "device list"), .source = plain};
  MeshParts parts;
  gather_ids(list.items.size() == 1 && list.items[0].is_named({"array", "range", "arange", "tensor"})
                 ? list.items[0]
                 : list,
             parts);
  if (parts.ids.empty()) bad_input("the device list is empty", "give the id at each mesh position: 3,1,0,2");
  return device_ids(parts.ids);
}

}  // namespace meshard
