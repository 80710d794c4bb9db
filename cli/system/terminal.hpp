// What output needs to know of the terminal: widths, colours, the status line, and signals.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace meshard {

// The columns that printable UTF-8 text takes.
std::size_t display_width(std::string_view text);

// Whether the descriptor is a terminal that takes colour, and NO_COLOR is unset.
bool takes_colour(int descriptor);

enum class Tint : std::uint8_t { Red = 31, Green = 32, Yellow = 33, Cyan = 36 };
std::string tinted(std::string_view text, Tint tint, bool colour);
// "error: ", coloured if standard error takes colour.
std::string message_label(std::string_view word, Tint tint);

// Returns 0 or the errno of the failure.
int write_all(int descriptor, std::string_view text);
// To standard error, after erasing the status line.
void write_message(std::string_view text);

// A last line on standard error that the next output, or Ctrl-C, erases.
void draw_status_line(std::string_view text);
void erase_status_line();

// Makes a closed pipe and a file-size limit into failed writes, and has Ctrl-C erase the status line.
void handle_signals();

}  // namespace meshard
