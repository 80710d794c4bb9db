// String literals as Python, JSON, HLO and MLIR write them, and the brackets around them.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace meshard {

// Both spell out control characters.
std::string python_literal(std::string_view text);  // in single quotes
std::string mlir_literal(std::string_view text);    // in double quotes

// Undoes one level of escapes, in any of the four dialects.
std::string without_escapes(std::string_view text);

// Undoes escapes for as long as the first quote is an escaped one: \" or \22.
std::string unescape_quotes(std::string_view text);

// The contents of a string literal that still has its quotes.
std::string unquote(std::string_view literal);

// The quote that closes the one at `open`, or npos. Both may be escaped, as they are within another literal.
std::size_t closing_quote(std::string_view text, std::size_t open);

// The bracket that closes the one at `open`, or npos. Those within literals do not count.
std::size_t closing_bracket(std::string_view text, std::size_t open);
// Just past that bracket, or the end of the text.
std::size_t past_brackets(std::string_view text, std::size_t open);

}  // namespace meshard
