// Seeded choices among the freedoms that hardware has.
#pragma once

#include <cstdint>
#include <optional>
#include <random>

namespace belfry::sim {

class Chaos {
 public:
  explicit Chaos(std::optional<uint64_t> seed) : enabled_(seed.has_value()), random_(seed.value_or(0)) {}

  explicit operator bool() const { return enabled_; }

  bool one_in(unsigned times) { return enabled_ && random_() % times == 0; }

  // In steps: often none, sometimes long.
  uint64_t delay() {
    if (!one_in(2)) {
      return 0;
    }
    const unsigned longest = one_in(8) ? 64 : 8;
    return 1 + random_() % longest;
  }

 private:
  bool enabled_;
  std::mt19937_64 random_;
};

}  // namespace belfry::sim
