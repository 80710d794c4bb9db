#include "cli/driver/ports.hpp"

#include <map>
#include <optional>
#include <set>

#include <fmt/core.h>

#include "dsl/support/quoting.hpp"
#include "dsl/support/wording.hpp"
#include "runtime/io/checkpoint.hpp"
#include "runtime/io/chunk_folder.hpp"

namespace meshard {
namespace {

class PortNames {
 public:
  // With a `prefix`, port i also answers to it and i, unless that is another's own name.
  template <class Port>
  PortNames(const std::vector<Port>& ports, std::string kind, std::string prefix)
      : kind_(std::move(kind)), prefix_(std::move(prefix)) {
    for (const Port& port : ports) {
      numbers_.emplace(port.name, own_.size());
      own_.push_back(port.name);
    }
    for (std::size_t i = 0; i < own_.size() && !prefix_.empty(); ++i) numbers_.emplace(numbered(i), i);
  }

  [[nodiscard]] std::string numbered(std::size_t port) const { return prefix_ + std::to_string(port); }

  [[nodiscard]] std::optional<std::size_t> find(const std::string& name) const {
    const auto found = numbers_.find(name);
    return found == numbers_.end() ? std::nullopt : std::optional(found->second);
  }

  [[nodiscard]] std::size_t at(const std::string& name) const {
    if (const std::optional<std::size_t> port = find(name)) return *port;
    bad_input(fmt::format("--{0}: the program has no {0} called '{1}'", kind_, name),
              did_you_mean(name, own_, listed()));
  }

  [[nodiscard]] std::string listed() const {
    if (own_.empty()) return "it has none";
    const std::string also =
        prefix_.empty() ? "" : fmt::format(", or {} to {}", numbered(0), numbered(own_.size() - 1));
    return fmt::format("its {}s are {}{}", kind_, some_of(own_), also);
  }

 private:
  std::string kind_, prefix_;
  std::vector<std::string> own_;
  std::map<std::string, std::size_t> numbers_;
};

class InputMatcher {
 public:
  explicit InputMatcher(const ir::Module& module)
      : module_(module), names_(module.inputs, "input", module.imported ? "arg" : "") {}

  void add_named(const NamedPath& file) {
    const std::size_t input = names_.at(file.name);
    give(input, file.path, tensor_for(input, file));
    named_.insert(input);
  }

  // An input that was named has its own file.
  void add_all(const std::string& path) {
    bool serves_any = false;
    for (const std::string& tensor : tensors_in(path)) {
      const std::optional<std::size_t> input = names_.find(tensor);
      serves_any = serves_any || input;
      if (input && !named_.contains(*input)) {
        give(*input, path, tensor);
      } else {
        matched.unused_tensors.push_back(tensor);
      }
    }
    if (!serves_any) {
      bad_input(fmt::format("--input: no tensor of {} has the name of one of the program's inputs",
                            in_quotes(path)),
                names_.listed());
    }
  }

  MatchedInputs matched;

 private:
  const std::set<std::string>& tensors_in(const std::string& path) {
    const auto [entry, is_new] = tensors_.try_emplace(path);
    if (is_new) {
      const Checkpoint checkpoint = open_checkpoint(path);
      for (const StoredTensor& tensor : checkpoint.tensors) entry->second.insert(tensor.name);
    }
    return entry->second;
  }

  // None leaves it to the file: its only tensor, or the one with the input's own name.
  std::string tensor_for(std::size_t input, const NamedPath& file) {
    if (file.path.ends_with(".npy") || is_chunk_folder(file.path)) return {};
    // Another checkpoint is read under the name that the program's own load() gives.
    if (const std::optional<Initializer>& own = module_.inputs[input].source) return own->tensor;
    if (!module_.imported) return {};
    for (const std::string& name : {file.name, module_.inputs[input].name, names_.numbered(input)}) {
      if (tensors_in(file.path).contains(name)) return name;
    }
    return {};
  }

  void give(std::size_t input, const std::string& path, const std::string& tensor) {
    const std::string& name = module_.inputs[input].name;
    if (!matched.given
             .emplace(name, Initializer{.kind = Initializer::Kind::File, .path = path, .tensor = tensor})
             .second)
      bad_input(fmt::format("--input names '{}' twice", name), "give each input one file");
  }

  const ir::Module& module_;
  PortNames names_;
  std::set<std::size_t> named_;
  std::map<std::string, std::set<std::string>> tensors_;  // by path
};

}  // namespace

MatchedInputs match_inputs(const ir::Module& module, const std::vector<NamedPath>& paths) {
  InputMatcher matcher(module);
  for (const NamedPath& file : paths) {
    if (!file.name.empty()) matcher.add_named(file);
  }
  for (const NamedPath& file : paths) {
    if (file.name.empty()) matcher.add_all(file.path);
  }
  return std::move(matcher.matched);
}

std::vector<MatchedOutput> match_outputs(const ir::Module& module, const std::vector<NamedPath>& paths) {
  const PortNames names(module.outputs, "output", module.imported ? "result" : "");
  std::vector<MatchedOutput> matched;
  for (const NamedPath& file : paths) {
    if (!file.name.empty()) {
      matched.push_back({names.at(file.name), file});
      continue;
    }
    if (module.outputs.empty())
      bad_input("--output: the program has no output", "mark a value with `output`");
    for (std::size_t i = 0; i < module.outputs.size(); ++i)
      matched.push_back({i, {module.outputs[i].name, file.path}});
  }
  return matched;
}

}  // namespace meshard
