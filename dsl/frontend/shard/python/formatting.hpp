// What f-strings and str.format share.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "dsl/frontend/shard/value.hpp"

namespace meshard::language {

// The text with fill(field) in place of each {field}, and single braces for double ones.
std::string with_fields(std::string_view text, const std::function<std::string(std::string_view)>& fill);

struct Field {
  std::string_view expression, format;
  char conversion = 0;  // the letter of !r or !s
};
Field read_field(std::string_view field);
Value converted(const Value& value, char conversion);

// format(value, specification)
std::string formatted(const Value& value, std::string_view specification);

}  // namespace meshard::language
