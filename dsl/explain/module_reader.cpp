#include "dsl/explain/module_reader.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "dsl/explain/snippets.hpp"
#include "dsl/support/text.hpp"

namespace meshard {
namespace {

constexpr std::size_t kMostOpenOperations = 4;
constexpr std::size_t kMostValueShardings = 4096;
constexpr std::size_t kLongestRemembered = 1024;

constexpr std::array<std::string_view, 7> kCollectives = {
    "all-gather",         "all-reduce",           "all-to-all",       "reduce-scatter",
    "collective-permute", "collective-broadcast", "ragged-all-to-all"};

// HLO's name for an opcode of HLO or MLIR, if it is a collective.
std::string_view collective_of(std::string_view opcode) {
  const auto alike = [](char a, char b) { return a == b || (a == '_' && b == '-'); };
  for (const std::string_view name : kCollectives) {
    if (std::ranges::equal(opcode, name, alike)) return name;
  }
  return {};
}

// The members of a bracketed list that themselves start with one of `openings`.
std::vector<std::string_view> members_of(std::string_view list, std::string_view openings) {
  std::vector<std::string_view> members;
  for (std::size_t at = list.find_first_of(openings, 1); at != std::string_view::npos;) {
    const std::string_view member = bracketed(list.substr(at));
    if (member.empty()) break;
    members.push_back(member);
    at = list.find_first_of(openings, at + member.size());
  }
  return members;
}

// One sharding for each array of a tuple or of several results; or one for all.
std::vector<std::string_view> each_sharding(std::string_view shardings) {
  if (shardings.starts_with("{{")) return members_of(shardings, "{");
  if (shardings.starts_with("<[")) return members_of(shardings.substr(1), "<");
  if (shardings.starts_with('[')) return members_of(shardings, "<");
  return {shardings};
}

// The "<...>" of the first #sdy.sharding or #sdy.sharding_per_value.
std::string_view sdy_attribute(std::string_view text) {
  return bracketed(text.substr(std::min(text.find('<'), text.size())));
}

std::string_view mlir_sharding(std::string_view attributes) {
  std::string_view sdy = after(attributes, "sdy.sharding = ");
  if (sdy.empty()) sdy = after(attributes, "sdy.sharding=");
  return sdy.empty() ? quoted(after(attributes, "mhlo.sharding = ")) : sdy_attribute(sdy);
}

// The text of a device list, which ends at the first comma outside brackets that starts another attribute.
std::string_view hlo_groups(std::string_view attributes) {
  std::string_view groups = after(attributes, "replica_groups=");
  if (groups.empty()) groups = after(attributes, "source_target_pairs=");
  if (groups.starts_with('{') && !bracketed(groups).empty()) return bracketed(groups);
  if (groups.starts_with("mesh") && groups.find('}') != std::string_view::npos)
    return groups.substr(0, groups.find('}') + 1);
  return groups.substr(0, find_text(groups, ", "));
}

// "dense<...> : tensor<4x2xi64>"
std::string_view mlir_groups(std::string_view attributes) {
  std::string_view groups = after(attributes, "replica_groups = ");
  if (groups.empty()) groups = after(attributes, "source_target_pairs = ");
  const std::size_t end = find_text(groups, "xi64>");
  return groups.substr(0, end == std::string_view::npos ? groups.find('>') : end + 5);
}

// The axes that a collective of Shardy's names, whatever dimensions they belong to, as one list: [{"x",
// "y"}].
std::string sdy_axes(std::string_view text) {
  std::string axes;
  for (std::size_t at = text.find("{\""); at != std::string_view::npos; at = text.find("{\"", at)) {
    const std::string_view list = bracketed(text.substr(at));
    if (list.empty()) break;
    axes.append(axes.empty() ? "" : ", ").append(list.substr(1, list.size() - 2));
    at += list.size();
  }
  return "[{" + axes + "}]";
}

// What an asynchronous start gives is a tuple of its operands, its results and more.
std::string_view results_of_start(std::string_view type) {
  if (!type.starts_with('(')) return type;
  if (type.starts_with("(("))
    type.remove_prefix(1 + bracketed(type.substr(1)).size());
  else if (const std::size_t comma = find_text(type, ", "); comma != std::string_view::npos)
    type.remove_prefix(comma);
  if (!type.starts_with(", ")) return {};
  type.remove_prefix(2);
  return type.starts_with('(') ? bracketed(type) : type.substr(0, type.find(']') + 1);
}

std::string joined_types(std::string_view text) {
  std::string types;
  for (const std::string_view type : types_in(text)) types.append(types.empty() ? "" : ", ").append(type);
  return types;
}

// An all-reduce-start gives its results alone.
std::string collective_results(std::string_view op, bool starts, std::string_view type) {
  return joined_types(starts && op != "all-reduce" ? results_of_start(type) : type);
}

}  // namespace

void ModuleReader::add_values(std::string_view name, std::string_view types, std::string_view shardings) {
  if (shardings.empty()) return;
  if (name.starts_with('%') && !shardings.starts_with('{')) remember_sharding(name, shardings);
  const std::vector<std::string_view> arrays = types_in(types);
  const std::vector<std::string_view> each = each_sharding(shardings);
  if (each.size() != 1 && each.size() != arrays.size()) {
    tally_.add_value(name, types, shardings);
    return;
  }
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const std::string member = arrays.size() == 1 ? std::string() : "#" + std::to_string(i);
    tally_.add_value(std::string(name) + member, arrays[i], each[each.size() == 1 ? 0 : i]);
  }
}

void ModuleReader::add_collective(std::string_view name, const Tally::CollectiveText& collective,
                                  std::string_view attributes) {
  tally_.add_collective(name, collective, computations_.site(attributes));
}

bool ModuleReader::read_header(std::string_view line) {
  const std::size_t at = find_text(line, "odule ");
  const bool hlo = at != std::string_view::npos && line.substr(0, at).ends_with("HloM");
  const bool mlir = at != std::string_view::npos && at > 0 && line.substr(at - 1).starts_with("module @");
  if (!hlo && !mlir) return false;
  flush();
  tally_.start_module(up_to(line.substr(at + (hlo ? 6 : 7)), ", "));
  tally_.module().partitioned = tally_.module().name == "partitioned";  // as `meshard hlo` calls it
  tally_.module().scheduled = hlo && mentions(line, "is_scheduled=true");
  computations_.start_module(hlo);
  in_mlir_module_ = tally_.module().cut_short = line.starts_with("module @") && line.ends_with('{');
  const auto number = [&](std::string_view key) {
    return std::min<std::int64_t>(leading_number(after(line, key)), 1 << 30);
  };
  const std::int64_t partitions = number(hlo ? "num_partitions=" : "num_partitions = ");
  const std::int64_t replicas = number(hlo ? "replica_count=" : "num_replicas = ");
  tally_.module().devices = std::max(partitions, replicas) > 1
                                ? std::max<std::int64_t>(partitions, 1) * std::max<std::int64_t>(replicas, 1)
                                : 0;
  std::string_view meshes = after(line, "xla.sdy.meshes=");
  constexpr std::string_view kDefinition = " = #sdy.mesh";
  for (std::size_t equals = find_text(meshes, kDefinition); equals != std::string_view::npos;
       equals = find_text(meshes, kDefinition)) {
    const std::string_view before = meshes.substr(0, equals);
    meshes.remove_prefix(equals + kDefinition.size());
    const std::string_view mesh = bracketed(meshes);
    tally_.add_mesh(before.substr(before.find_last_of("{ ") + 1), mesh);
    meshes.remove_prefix(mesh.empty() ? meshes.size() : mesh.size());
  }
  return true;
}

void ModuleReader::read_hlo_instruction(std::string_view name, std::string_view text) {
  const std::string_view type = text.starts_with('(') ? bracketed(text) : text.substr(0, text.find(' '));
  if ((type != "()" && type.find('[') == std::string_view::npos) || type.size() == text.size()) return;
  const std::string_view rest = text.substr(type.size() + 1);
  std::string_view opcode = rest.substr(0, rest.find('('));
  if (opcode == "while") tally_.module().has_loop = true;
  computations_.read_instruction(type, opcode, rest);
  const auto label = [&] {
    const std::string_view op_name = quoted(after(rest, "op_name="));
    return op_name.empty() ? name : op_name;
  };
  const bool starts = opcode.ends_with("-start");
  if (starts) opcode.remove_suffix(6);
  if (const std::string_view op = collective_of(opcode); !op.empty()) {
    add_collective(label(), {op, collective_results(op, starts, type), hlo_groups(rest)}, rest);
  } else if (opcode == "exchange" || (opcode == "send" && mentions(rest, "source_target_pairs="))) {
    add_collective(label(), {opcode, joined_types(type)}, rest);
  }
  // Once a module is partitioned, only its parameters' annotations still mean anything.
  if (tally_.module().partitioned && opcode != "parameter") return;
  const std::string_view sharding = after(rest, "sharding=");
  // The metadata follows the sharding, and older JAX puts "sharding=" into op names.
  if (sharding.empty() || mentions(rest.substr(0, rest.size() - sharding.size()), "op_name=")) return;
  const std::string_view whole = sharding.starts_with('{') ? bracketed(sharding) : sdy_attribute(sharding);
  add_values(opcode == "parameter" ? label() : name, type, whole.empty() ? sharding : whole);
}

// On TPUs, "Shape: bf16[8,4]{1,0}" comes before "XLA label: all-gather.7 = all-gather(copy.3), ...". On GPUs,
// "XLA Label: all-gather" has only the opcode, and comes before the shape.
bool ModuleReader::read_allocation(std::string_view line) {
  if (const std::string_view type = after(line, "Shape: "); !type.empty() && !mentions(line, " = ")) {
    allocation_type_ = type.substr(0, kLongestRemembered);
    if (!allocation_op_.empty()) flush();
    return true;
  }
  const std::string_view tpu_label = after(line, "XLA label: ");
  const std::string_view label = tpu_label.empty() ? after(line, "XLA Label: ") : tpu_label;
  if (label.empty()) return false;
  const std::string_view instruction = after(label, " = ");
  // Of a label that was cut short only the name is left, which starts with the opcode.
  std::string_view opcode =
      up_to(instruction.empty() ? label.substr(label.starts_with('%') ? 1 : 0) : instruction, "( .");
  const std::string type = std::exchange(allocation_type_, {});
  if (instruction.starts_with('(') || opcode.find('[') != std::string_view::npos)
    return false;  // has its type
  const bool starts = opcode.ends_with("-start");
  if (starts) opcode.remove_suffix(6);
  const std::string_view op = collective_of(opcode);
  if (tpu_label.empty()) {
    flush();
    allocation_op_ = op;
  } else if (!op.empty()) {
    add_collective(up_to(label, " "), {op, collective_results(op, starts, type), hlo_groups(instruction)});
  }
  return true;
}

void ModuleReader::remember_sharding(std::string_view value, std::string_view sharding) {
  const std::vector<std::string_view> each = each_sharding(sharding);
  if (value_shardings_.size() >= kMostValueShardings) value_shardings_.clear();
  for (std::size_t i = 0; i < each.size(); ++i) {
    if (!each[i].starts_with('<') || value.size() + each[i].size() > kLongestRemembered) continue;
    value_shardings_.insert_or_assign(std::string(value) + (each.size() == 1 ? "" : "#" + std::to_string(i)),
                                      each[i]);
  }
}

// sdy.all_gather [{}, {"x"}] %0 out_sharding=<@mesh, [{"y"}, {}]>, or the same in MLIR's generic form. An
// all_slice or a change to unreduced has no `op`, as it moves nothing.
void ModuleReader::read_sdy_collective(std::string_view name, std::string_view op, std::string_view text,
                                       std::string_view type) {
  const std::string_view out = sdy_attribute(after(text, "out_sharding"));
  if (!op.empty()) {
    const std::string_view operand = up_to(text.substr(std::min(text.find('%'), text.size())), " )");
    const auto known = op == "collective-permute" ? value_shardings_.find(operand) : value_shardings_.end();
    add_collective(name, {op, joined_types(type), out.empty() ? "" : sdy_axes(replaced(text, out, "")), out,
                          known == value_shardings_.end() ? std::string_view{} : known->second});
  }
  add_values(name, type, out);
}

void ModuleReader::read_mlir_function(std::string_view line) {
  if (mentions(line, "func.func ")) value_shardings_.clear();
  for (const std::string_view type : types_in(line)) {
    const std::size_t at = type.data() - line.data();
    const std::string_view rest = line.substr(at + type.size());
    if (!rest.starts_with(" {")) continue;
    const std::string_view attributes = bracketed(rest.substr(1));
    if (attributes.empty()) return;
    const std::string_view location = rest.substr(1 + attributes.size());
    std::string_view name = location.starts_with(" loc(") ? quoted(location.substr(5))
                                                          : quoted(after(attributes, "jax.result_info = "));
    const bool is_argument = line.substr(0, at).ends_with(": ");
    const std::string_view argument =
        is_argument ? last_word(line.substr(0, line.substr(0, at).ends_with(" : ") ? at - 3 : at - 2))
                    : "result";
    if (name.empty()) name = argument;
    if (name != argument) remember_sharding(argument, mlir_sharding(attributes));
    add_values(name, type, mlir_sharding(attributes));
  }
}

void ModuleReader::read_mlir_operation(std::string_view name, std::string_view text) {
  const std::string_view opcode = text.starts_with('"') ? quoted(text) : up_to(text, " (");
  if (opcode.ends_with(".while")) tally_.module().has_loop = true;
  const std::string_view op = collective_of(opcode.substr(opcode.find('.') + 1));
  if (op.empty() && !mentions(text, "shard")) return;
  const std::size_t colon = text.rfind(" : ");
  const std::string_view signature =
      colon == std::string_view::npos ? std::string_view{} : text.substr(colon + 3);
  const std::string_view results = signature.starts_with('(') ? after(signature, ") -> ") : signature;
  if (opcode.starts_with("sdy.") &&
      (!op.empty() || opcode == "sdy.all_slice" || opcode.ends_with("_to_unreduced"))) {
    read_sdy_collective(name, op, text, results);
  } else if (!op.empty()) {
    // In a line that was cut short, the last type is that of an attribute.
    add_collective(name, {op, signature.starts_with('(') ? joined_types(results) : "", mlir_groups(text)});
  } else if (opcode == "sdy.sharding_constraint" || opcode == "sdy.reshard") {
    add_values(name, results, sdy_attribute(text));
  } else if (opcode == "sdy.manual_computation") {
    if (signature.starts_with('(')) add_values(name, results, bracketed(after(text, "out_shardings=")));
  } else {
    add_values(name, results, mlir_sharding(text));
  }
}

void ModuleReader::read(std::string_view line) {
  if (!open_.empty() && line.size() > open_.back().column && line[open_.back().column] == '}') {
    const OpenOperation operation = std::move(open_.back());
    open_.pop_back();
    read_mlir_operation(operation.name, operation.head + std::string(line.substr(operation.column)));
    return;
  }
  if (in_mlir_module_ && line.starts_with('}')) in_mlir_module_ = tally_.module().cut_short = false;
  if (read_header(line) || ((mentions(line, "Shape: ") || mentions(line, "abel: ")) && read_allocation(line)))
    return;
  if (trimmed(line).starts_with("// ")) return;  // MLIR's comments
  const std::size_t equals = find_text(line, " = ");
  if (equals == std::string_view::npos) {
    if (!in_mlir_module_) computations_.read_structure(line);
    if (line.ends_with('{') && mentions(up_to(after(line, "ENTRY "), " "), "_spmd")) {
      tally_.module().partitioned = true;
      tally_.forget_values();
    } else if (mentions(line, "func.func ")) {  // written by hand, with no spaces around its equals signs
      read_mlir_function(line);
    }
    return;
  }
  const std::string_view before = line.substr(0, equals);
  const std::string_view text = line.substr(equals + 3);
  const std::string_view name = last_word(before);
  if (name.starts_with('@') && mentions(before, "sdy.mesh ")) {
    tally_.add_mesh(name.substr(1), bracketed(text));
  } else if (before.find('<') != std::string_view::npos &&
             (mentions(before, "func.func ") || mentions(before, ": tensor<"))) {
    read_mlir_function(line);
  } else if (!name.starts_with('%') || up_to(text, " ([").find('.') == std::string_view::npos) {
    read_hlo_instruction(name, text);
  } else if (text.ends_with("({") || (text.ends_with('{') && text.starts_with("sdy.manual"))) {
    if (open_.size() == kMostOpenOperations) flush();
    open_.push_back({equals - name.size(), std::string(up_to(name, ":")), std::string(text)});
  } else {
    read_mlir_operation(up_to(name, ":"), text);
  }
}

void ModuleReader::flush() {
  for (const OpenOperation& operation : open_) read_mlir_operation(operation.name, operation.head);
  open_.clear();
  if (const std::string_view op = std::exchange(allocation_op_, {}); !op.empty())
    add_collective({}, {op, joined_types(std::exchange(allocation_type_, {}))});
}

}  // namespace meshard
