#include "dsl/params/tree.hpp"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/core.h>

#include "dsl/sharding/notation/literals.hpp"
#include "dsl/sharding/notation/notation.hpp"
#include "dsl/support/quoting.hpp"
#include "dsl/support/wording.hpp"

namespace meshard {
namespace {

using Kind = YamlNode::Kind;

constexpr std::string_view kDigits = "0123456789";
constexpr const char* kTreeHint =
    R"(a tree has nested maps and lists with types at the ends, as in wq: "bf16[8192,8192]")";

bool is_number(const YamlNode& node) {
  return !node.value.empty() && node.value.find_first_not_of("-_0123456789") == std::string::npos;
}

bool is_shape(const YamlNode& node) {
  return node.kind == Kind::List && std::ranges::all_of(node.children, is_number);
}

Shape read_shape(const YamlNode& node) {
  Shape shape;
  for (const YamlNode& extent : node.list()) shape.push_back(extent.integer(0, limits::kExtent));
  return shape;
}

class TreeReader {
 public:
  void read(const YamlNode& node, const std::string& name) {
    const YamlNode* shape = node.kind == Kind::Map ? node.find("shape") : nullptr;
    if (shape != nullptr && is_shape(*shape)) {
      add(node, read_record(node, name));
    } else if (is_shape(node) && !node.children.empty()) {
      add(node, {name, {DType::F32, read_shape(node)}});
    } else if (node.kind == Kind::Map || node.kind == Kind::List) {
      for (std::size_t i = 0; i < node.children.size(); ++i) {
        const std::string part = node.kind == Kind::Map ? node.children[i].key : std::to_string(i);
        read(node.children[i], name.empty() ? part : fmt::format("{}.{}", name, part));
      }
    } else {
      add(node, read_leaf(node, name));
    }
  }

  ParameterTree take() { return std::move(tree_); }

 private:
  Parameter read_leaf(const YamlNode& node, const std::string& name) {
    if (node.kind == Kind::Null || is_number(node)) {
      node.refuse(
          fmt::format("{} is {}, not a type", in_quotes(name), is_number(node) ? "a number" : "empty"),
          kTreeHint);
    }
    auto known = types_.find(node.value);  // layers repeat a few types many times
    if (known == types_.end())
      known = types_.emplace(node.value, node.located([&] { return read_type(node.value); })).first;
    return {name, known->second.type, known->second.sharding};
  }

  // {shape: [...], dtype: ...}, and MaxText's {shape: [...], partition_spec: [...], mesh: {shape: {...}}}.
  Parameter read_record(const YamlNode& node, const std::string& name) {
    node.allow_keys({"shape", "dtype", "partition_spec", "mesh"});
    Parameter parameter{name, {DType::F32, read_shape(node.at("shape"))}};
    if (const YamlNode* dtype = node.find("dtype")) {
      const std::string text = dtype->text() + "[]";
      parameter.type.dtype = dtype->located([&] { return read_type(text); }).type.dtype;
    }
    if (const YamlNode* spec = node.find("partition_spec")) {
      parameter.sharding = "P(";
      for (std::vector<std::string>& axes : read_axis_lists(*spec)) {
        std::ranges::transform(axes, axes.begin(), python_literal);
        parameter.sharding += axes.empty() ? "None, " : "(" + join(axes, ", ") + "), ";
      }
      parameter.sharding += ")";
    }
    if (const YamlNode* record = node.find("mesh")) {
      const MeshPtr mesh = read_mesh_record(*record);
      if (!tree_.mesh) tree_.mesh = mesh;
      if (!same_mesh(*mesh, *tree_.mesh)) tree_.other_mesh = mesh;
    }
    return parameter;
  }

  static MeshPtr read_mesh_record(const YamlNode& node) {
    const YamlNode& sizes = node.at("shape");
    Mesh mesh;
    for (const std::string& name : read_axis_names(node.at("axis_names"))) {
      const bool by_position = sizes.kind == Kind::List && mesh.axes.size() < sizes.children.size();
      mesh.axes.push_back(
          {name,
           (by_position ? sizes.children[mesh.axes.size()] : sizes.at(name)).integer(1, limits::kDevices)});
    }
    return node.located([&] { return make_mesh(std::move(mesh)); });
  }

  void add(const YamlNode& node, Parameter parameter) {
    node.located([&] { check_type(parameter.type); });
    if (!names_.insert(parameter.name).second) {
      node.refuse(fmt::format("the name {} is given twice", in_quotes(parameter.name)), "rename one of them");
    }
    name_bytes_ += std::ssize(parameter.name);
    if (name_bytes_ > limits::kHeaderBytes) {
      node.refuse("together the names exceed the limit of " + bytes_text(limits::kHeaderBytes),
                  "use shorter keys");
    }
    tree_.parameters.push_back(std::move(parameter));
  }

  ParameterTree tree_;
  std::set<std::string> names_;
  std::int64_t name_bytes_ = 0;
  std::map<std::string, ReadType> types_;
};

// A run of digits without its leading zeros, or else one character.
std::string_view take_token(std::string_view& text) {
  const std::size_t digits = std::min(text.find_first_not_of(kDigits), text.size());
  std::string_view token = text.substr(0, std::max<std::size_t>(digits, 1));
  text.remove_prefix(token.size());
  token.remove_prefix(std::min(token.find_first_not_of('0'), token.size() - 1));
  return token;
}

}  // namespace

ParameterTree read_tree(const YamlNode& root) {
  if (root.children.empty()) root.refuse("this is neither a checkpoint nor a tree of types", kTreeHint);
  if (root.kind == Kind::Map && root.find("model_type") != nullptr) {
    root.refuse("this is a model's configuration, which lists no tensors",
                "give the folder that holds its .safetensors files");
  }
  TreeReader reader;
  reader.read(root, "");
  return reader.take();
}

std::vector<std::string> read_axis_names(const YamlNode& node) {
  if (node.kind == Kind::Scalar)
    return node.value == "None" ? std::vector<std::string>{} : std::vector{node.value};
  std::vector<std::string> names;
  for (const YamlNode& name : node.list()) names.push_back(name.text());
  return names;
}

std::vector<std::vector<std::string>> read_axis_lists(const YamlNode& node) {
  std::vector<std::vector<std::string>> lists;
  for (const YamlNode& dimension : node.list()) lists.push_back(read_axis_names(dimension));
  return lists;
}

bool natural_less(std::string_view a, std::string_view b) {
  const auto same = std::ranges::mismatch(a, b).in1 - a.begin();
  const std::size_t skipped = a.substr(0, same).find_last_not_of(kDigits) + 1;
  std::string_view rest_a = a.substr(skipped);
  std::string_view rest_b = b.substr(skipped);
  while (!rest_a.empty() && !rest_b.empty()) {
    const std::string_view x = take_token(rest_a);
    const std::string_view y = take_token(rest_b);
    const bool numbers =
        kDigits.find(x[0]) != std::string_view::npos && kDigits.find(y[0]) != std::string_view::npos;
    if (x != y) return numbers && x.size() != y.size() ? x.size() < y.size() : x < y;
  }
  return rest_a.empty() && rest_b.empty() ? a < b : rest_a.empty();
}

}  // namespace meshard
