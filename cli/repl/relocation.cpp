#include "cli/repl/relocation.hpp"

#include <filesystem>
#include <vector>

#include "dsl/frontend/shard/syntax/parser.hpp"

namespace meshard {
namespace {

// The string literals that load() takes as paths, in order.
void find_paths(const syntax::Node& node, std::vector<const syntax::Node*>& paths) {
  using syntax::Kind;
  if (node.kind == Kind::Postfix && node[0].text == "load" && node[1].kind == Kind::Call &&
      !node[1].children.empty() && node[1][0].kind == Kind::String) {
    paths.push_back(&node[1][0]);
  }
  for (const syntax::Node& child : node.children) find_paths(child, paths);
}

}  // namespace

std::string relocated(const std::string& program, const std::string& from, const std::string& to) {
  namespace fs = std::filesystem;
  const std::string way = fs::relative(fs::absolute(from), fs::absolute(to));
  std::string prefix;
  for (const char c : way + "/") prefix.append(c == '"' || c == '\'' || c == '\\' ? "\\" : "") += c;

  const syntax::Node tree = syntax::parse(program);
  std::vector<const syntax::Node*> paths;
  if (way != ".") find_paths(tree, paths);
  std::string text;
  std::size_t copied = 0;
  for (const syntax::Node* path : paths) {
    if (syntax::string_contents(*path).starts_with('/')) continue;
    const std::size_t inside = path->text.data() - program.data() + path->text.find_first_of("\"'") + 1;
    text.append(program, copied, inside - copied).append(prefix);
    copied = inside;
  }
  return text.append(program, copied);
}

}  // namespace meshard
