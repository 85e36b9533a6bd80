#include "verbs/retry.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace belfry::verbs {
namespace {

constexpr double kTimeoutUnit = 4.096e-6;
constexpr unsigned kCodes = 32;

}  // namespace

uint8_t encode_timeout(double seconds) {
  const double exponent = std::round(std::log2(seconds / kTimeoutUnit));
  return exponent >= kCodes ? 0 : static_cast<uint8_t>(std::max(exponent, 1.0));
}

double timeout_seconds(uint8_t code) {
  return code == 0 ? std::numeric_limits<double>::infinity() : std::ldexp(kTimeoutUnit, code);
}

// The series runs 1, 2, 3, 4, 6, 8, 12... times 10 us, and code 0 comes after 31.
double rnr_timer_seconds(uint8_t code) {
  const int step = code == 0 ? kCodes : code;
  return step == 1 ? 10e-6 : std::ldexp(step % 2 == 0 ? 10e-6 : 15e-6, step / 2);
}

uint8_t encode_rnr_timer(double seconds) {
  uint8_t best = 0;
  for (uint8_t code = 1; code < kCodes; ++code) {
    if (std::abs(rnr_timer_seconds(code) - seconds) < std::abs(rnr_timer_seconds(best) - seconds)) {
      best = code;
    }
  }
  return best;
}

}  // namespace belfry::verbs
