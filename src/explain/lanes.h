// Sixteen bytes at a time, in the compiler's portable vectors: SSE2 on x86-64, NEON on aarch64.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace belfry::explain {

inline constexpr size_t kLanes = 16;

// Signed, so that bytes outside ASCII compare below the control characters. A comparison gives 0 or -1.
using Lanes = int8_t __attribute__((vector_size(kLanes)));

inline Lanes load_lanes(const char* bytes) {
  Lanes lanes;
  std::memcpy(&lanes, bytes, kLanes);
  return lanes;
}

inline bool any_lane(Lanes lanes) {
  const auto halves = std::bit_cast<std::array<uint64_t, 2>>(lanes);
  return (halves[0] | halves[1]) != 0;
}

// kLanes if none is set.
inline size_t first_lane(Lanes lanes) {
  const auto halves = std::bit_cast<std::array<uint64_t, 2>>(lanes);
  return (halves[0] != 0 ? std::countr_zero(halves[0]) : 64 + std::countr_zero(halves[1])) / 8;
}

}  // namespace belfry::explain
