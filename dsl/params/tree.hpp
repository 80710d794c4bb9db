// A model's parameters by name and type, without their data.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dsl/sharding/layout.hpp"
#include "dsl/support/yaml.hpp"

namespace meshard {

struct Parameter {
  std::string name;
  Type type;
  // What the source says of its sharding, if anything: in any notation, or as a checkpoint stores it.
  std::string sharding;
  std::optional<Layout> layout;
  std::vector<Shape> padded;  // as in RuleLayout
};

struct ParameterTree {
  std::vector<Parameter> parameters;
  MeshPtr mesh;        // if the source has one
  MeshPtr other_mesh;  // if its records disagree
};

// Names are the nested keys and positions joined by dots, in written order.
ParameterTree read_tree(const YamlNode& root);

// A list with an axis name, a list of names or null for each dimension. None counts as null.
std::vector<std::vector<std::string>> read_axis_lists(const YamlNode& node);
std::vector<std::string> read_axis_names(const YamlNode& node);

// The order in which "layers.2" comes before "layers.10".
bool natural_less(std::string_view a, std::string_view b);

}  // namespace meshard
