// The processor's vector instructions.
#pragma once

#include <cstdint>
#include <string_view>

namespace meshard::cpu {

// Baseline is SSE2 or NEON.
enum class Isa : std::uint8_t { Baseline, Avx2, Avx512 };

// The widest that the processor has, or a narrower one named by MESHARD_ISA.
Isa host_isa();
std::string_view isa_name(Isa isa);

}  // namespace meshard::cpu
