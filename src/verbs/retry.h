// How long a reliable QP keeps trying, in the adapter's encodings.
#pragma once

#include <cstdint>

namespace belfry::verbs {

struct RetryPolicy {
  uint8_t timeout = 0;  // 0 waits for ever
  uint8_t retries = 0;
  uint8_t rnr_timer = 0;
  uint8_t rnr_retries = 0;  // 7 is without end
  uint8_t reads_in_flight = 0;
};

// The nearest code.
uint8_t encode_timeout(double seconds);
uint8_t encode_rnr_timer(double seconds);

}  // namespace belfry::verbs
