#include "runtime/cpu/scratch.hpp"

#include <algorithm>
#include <vector>

#include "runtime/launch.hpp"

namespace meshard::cpu {

std::byte* thread_scratch(std::int64_t bytes) {
  struct alignas(kBufferAlignment) Line {
    std::byte first;
  };
  static thread_local std::vector<Line> lines;
  lines.resize(std::max<std::size_t>(lines.size(), bytes / sizeof(Line) + 1));
  return reinterpret_cast<std::byte*>(lines.data());
}

}  // namespace meshard::cpu
