// What the five-bit codes of a QP's timers stand for.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

namespace belfry::mlx5 {

inline constexpr int kTimerCodes = 32;
inline constexpr double kTimeoutUnit = 4.096e-6;

inline double timeout_seconds(uint8_t code) {
  code %= kTimerCodes;
  return code == 0 ? std::numeric_limits<double>::infinity() : std::ldexp(kTimeoutUnit, code);
}

// The series runs 1, 2, 3, 4, 6, 8, 12... times 10 us, and code 0 comes after 31.
inline double rnr_timer_seconds(uint8_t code) {
  code %= kTimerCodes;
  const int step = code == 0 ? kTimerCodes : code;
  return step == 1 ? 10e-6 : std::ldexp(step % 2 == 0 ? 10e-6 : 15e-6, step / 2);
}

}  // namespace belfry::mlx5
