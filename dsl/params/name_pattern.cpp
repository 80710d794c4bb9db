#include "dsl/params/name_pattern.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include <fmt/core.h>
#include <fnmatch.h>
#define PCRE2_CODE_UNIT_WIDTH 8  // NOLINT(modernize-macro-to-enum): the library's switch
#include <pcre2.h>

#include "dsl/support/error.hpp"
#include "dsl/support/quoting.hpp"
#include "dsl/support/sorting.hpp"

namespace meshard {
namespace {

std::string regex_problem(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

bool is_among(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }

// Text from the first bracket to the last is passed over, so that sets need no parsing.
std::vector<std::string> substrings_of_glob(std::string_view glob) {
  std::vector<std::string> runs(1);
  for (std::size_t at = 0; at < glob.size(); ++at) {
    if (!is_among(glob[at], "*?[\\")) {
      runs.back() += glob[at];
      continue;
    }
    if (const std::size_t last = glob.rfind(']'); glob[at] == '[' && last != std::string_view::npos)
      at = std::max(at, last);
    runs.emplace_back();
  }
  return runs;
}

// The position of the bracket that closes the set at `at`.
std::size_t end_of_set(std::string_view regex, std::size_t at) {
  at += regex.substr(at).starts_with("[^") ? 2 : 1;
  for (const std::size_t first = at; at < regex.size() && (regex[at] != ']' || at == first); ++at) {
    if (regex[at] == '\\') ++at;
  }
  return at;
}

// The literal text outside all groups. Syntax that could change what a literal means yields nothing.
std::vector<std::string> substrings_of_regex(std::string_view regex) {
  if (regex.find("[:") != std::string_view::npos || regex.find("\\Q") != std::string_view::npos) return {};
  std::vector<std::string> runs(1);
  int depth = 0;
  for (std::size_t at = 0; at < regex.size(); ++at) {
    const bool escaped = regex[at] == '\\' && at + 1 < regex.size();
    const char c = regex[escaped ? ++at : at];
    const bool is_class = escaped && std::isalnum(static_cast<unsigned char>(c)) != 0;
    if (is_class && !is_among(c, "dDwWsSbBAZ")) return {};
    if (!is_class && (c & 0x80) == 0 && (escaped || !is_among(c, ".^$*+?{}[]()|"))) {
      if (depth == 0) runs.back() += c;
      continue;
    }
    const std::string_view rest = regex.substr(at);
    const bool sets_flags = rest.starts_with("(?") && rest.size() > 2 && !is_among(rest[2], ":=!<P");
    if (sets_flags || rest.starts_with("(*") || (c == '|' && depth == 0)) return {};
    if (is_among(c, "*?{") && !runs.back().empty()) runs.back().pop_back();
    if (c == '{') at = std::min(regex.find_first_not_of("0123456789, ", at + 1), regex.size()) - 1;
    if (c == '[') at = end_of_set(regex, at);
    depth += (c == '(' ? 1 : 0) - (c == ')' ? 1 : 0);
    runs.emplace_back();
  }
  return runs;
}

bool is_plain_name(const NamePattern& pattern) {
  return !pattern.regex && pattern.text.find_first_of("*?[\\") == std::string::npos;
}

}  // namespace

NamePattern regex_pattern(const std::string& text) {
  int problem = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MATCH_INVALID_UTF, &problem, &offset, nullptr);
  if (code == nullptr) {
    bad_input(fmt::format("{} is not a regular expression: {} at offset {}", in_quotes(text),
                          regex_problem(problem), offset),
              "for a pattern with * and ?, as in the shell, use 'match'");
  }
  return {text, std::shared_ptr<pcre2_code>(code, pcre2_code_free)};
}

bool matches(const NamePattern& pattern, const std::string& name) {
  if (!pattern.regex) return pattern.text == name || fnmatch(pattern.text.c_str(), name.c_str(), 0) == 0;
  thread_local const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> scratch(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const int result = pcre2_match(pattern.regex.get(), reinterpret_cast<PCRE2_SPTR>(name.data()), name.size(),
                                 0, 0, scratch.get(), nullptr);
  if (result < 0 && result != PCRE2_ERROR_NOMATCH) {
    bad_input(fmt::format("cannot search for {} in {}: {}", in_quotes(pattern.text), in_quotes(name),
                          regex_problem(result)),
              "avoid repeating a group that itself repeats");
  }
  return result >= 0;
}

PatternIndex::PatternIndex(std::span<const NamePattern* const> patterns) : substrings_(patterns.size()) {
  std::unordered_map<std::string_view, std::size_t> uses;
  for (std::size_t i = 0; i < patterns.size(); ++i) {
    const NamePattern& pattern = *patterns[i];
    if (is_plain_name(pattern)) continue;
    substrings_[i] = pattern.regex ? substrings_of_regex(pattern.text) : substrings_of_glob(pattern.text);
    std::erase(substrings_[i], "");
    for (const std::string& run : substrings_[i]) ++uses[run];
  }
  for (std::size_t i = 0; i < patterns.size(); ++i) {
    if (is_plain_name(*patterns[i])) {
      by_name_[patterns[i]->text].push_back(i);
    } else if (substrings_[i].empty()) {
      always_.push_back(i);
    } else {
      const std::string& rarest = *std::ranges::min_element(
          substrings_[i], {}, [&](const std::string& run) { return std::pair(uses[run], -std::ssize(run)); });
      by_substring_[rarest].push_back(i);
      substring_lengths_.insert(rarest.size());
    }
  }
}

std::vector<std::size_t> PatternIndex::candidates(std::string_view name) const {
  std::vector<std::size_t> found = always_;
  const auto add = [&](const Buckets& buckets, std::string_view key) {
    if (const auto bucket = buckets.find(key); bucket != buckets.end())
      found.insert(found.end(), bucket->second.begin(), bucket->second.end());
  };
  add(by_name_, name);
  for (const std::size_t length : substring_lengths_) {
    for (std::size_t at = 0; at + length <= name.size(); ++at) add(by_substring_, name.substr(at, length));
  }
  sort_distinct(found);
  return found;
}

}  // namespace meshard
