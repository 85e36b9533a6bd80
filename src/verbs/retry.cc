#include "verbs/retry.h"

#include <algorithm>
#include <cmath>

#include "mlx5/timers.h"

namespace belfry::verbs {

uint8_t encode_timeout(double seconds) {
  const double exponent = std::round(std::log2(seconds / mlx5::kTimeoutUnit));
  return exponent >= mlx5::kTimerCodes ? 0 : static_cast<uint8_t>(std::max(exponent, 1.0));
}

uint8_t encode_rnr_timer(double seconds) {
  const auto error = [=](uint8_t code) { return std::abs(mlx5::rnr_timer_seconds(code) - seconds); };
  uint8_t best = 0;
  for (uint8_t code = 1; code < mlx5::kTimerCodes; ++code) {
    if (error(code) < error(best)) {
      best = code;
    }
  }
  return best;
}

}  // namespace belfry::verbs
