// Where `convert` may write without costing its user any data.
#pragma once

#include <string>

#include "runtime/io/convert.hpp"

namespace meshard {

// `target` is the destination, resolved.
void check_destination(const Checkpoint& source, const std::string& target, const ConvertOptions& options);

}  // namespace meshard
