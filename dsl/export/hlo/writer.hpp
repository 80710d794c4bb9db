// Writes HLO one instruction at a time: what the annotated and the partitioned module have in common.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "dsl/ir/module.hpp"
#include "dsl/ops/dot.hpp"
#include "dsl/sharding/notation/hlo_sharding.hpp"

namespace meshard::hlo {

// The result of an instruction.
struct Result {
  std::string name;  // with its %
  Type type;
  std::size_t line = 0;  // its place among the instructions
};
using Results = std::vector<Result>;

class Writer {
 public:
  Writer(const ir::Module& module, DeviceListForm form);

  // The next value to be completed is named after `label`, and points at this place in the program.
  void start(std::string_view label, const ir::Location& location);
  // For something in that value that has no HLO form here.
  [[noreturn]] void refuse(std::string_view what) const;
  // `attributes` is empty, or starts with ", ".
  Result add(const Type& type, std::string_view opcode, const Results& operands,
             std::string_view attributes = {});
  // The same, with text of any kind between the parentheses.
  Result add_text(const Type& type, std::string_view opcode, std::string_view inside,
                  std::string_view attributes = {});
  // Gives the last instruction a layout's sharding, and the name of the value that it completes.
  Result complete(const Result& last, const Layout& layout, const Shape& global_shape);
  [[nodiscard]] bool is_last(const Result& result) const { return lines_.back().name == result.name; }
  [[nodiscard]] bool last_is_complete() const { return lines_.back().source_line > 0; }

  Result constant(const Scalar& value, DType dtype);
  Result generate(const Initializer& source, const Type& type);
  Result broadcast(const Result& x, const Shape& shape, const std::vector<int>& dims);
  // Scalar operands are broadcast to `type`.
  Result elementwise(ScalarOp op, Results operands, const Type& type);
  Result reduce(const Result& x, Mode reduce_kind, const std::vector<int>& dims, const Type& type);
  Result dot(const Result& left, const Result& right, const ops::DotDimensions& dims, const Type& type);
  Result gather(const Result& table, const Result& indices, int dim, const Type& type);
  // The name of a computation that reduces two scalars.
  std::string reduce_computation(Mode reduce_kind, DType dtype);
  // The name of one that gives the second of them.
  std::string overwrite_computation(DType dtype);

  // The mesh whose positions the module's numbers are: the largest.
  [[nodiscard]] const Mesh& mesh() const { return *mesh_; }

  // One result is the root itself, and must be the last instruction.
  std::string finish(std::string_view module_name, const Results& results);

 private:
  struct Line {
    std::string name;
    std::string body;  // from the type to the attributes
    std::string sharding;
    int source_line = 0;
  };

  std::string fresh_name(std::string_view stem);
  std::optional<std::string> sharding_text(const Layout& layout, const Shape& shape) const;
  Result round_down(ScalarOp op, const Result& a, const Result& b);

  std::string opcode_for(ScalarOp op, DType dtype) const;

  const ir::Module& module_;
  DeviceListForm form_;
  MeshPtr mesh_;
  std::string label_;
  ir::Location location_;
  std::vector<Line> lines_;
  std::unordered_map<std::string, int> uses_;        // of each name
  std::map<std::string, std::string> computations_;  // by name
};

}  // namespace meshard::hlo
