#include "runtime/cpu/isa.hpp"

#include <algorithm>
#include <cstdlib>

namespace meshard::cpu {
namespace {

Isa widest_isa() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::Baseline;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return avx512 ? Isa::Avx512 : Isa::Avx2;
#else
  return Isa::Baseline;
#endif
}

}  // namespace

Isa host_isa() {
  static const Isa isa = [] {
    const char* const set = std::getenv("MESHARD_ISA");
    const std::string_view asked = set != nullptr ? set : "";
    if (asked == "baseline") return Isa::Baseline;
    return std::min(widest_isa(), asked == "avx2" ? Isa::Avx2 : Isa::Avx512);
  }();
  return isa;
}

std::string_view isa_name(Isa isa) {
  if (isa != Isa::Baseline) return isa == Isa::Avx2 ? "AVX2" : "AVX-512";
#if defined(__x86_64__)
  return "SSE2";
#elif defined(__aarch64__)
  return "NEON";
#else
  return "scalar";
#endif
}

}  // namespace meshard::cpu
