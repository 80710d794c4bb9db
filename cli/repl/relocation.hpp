// Keeps a program's paths right when :load or :save moves it.
#pragma once

#include <string>

namespace meshard {

// The program with the relative paths in its load() calls rewritten, for a move from one folder to another.
std::string relocated(const std::string& program, const std::string& from, const std::string& to);

}  // namespace meshard
