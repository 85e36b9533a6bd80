// Keeps a storm of failures with one cause within 60 lines: the first few in full, then counts by peer.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "diag/cause.h"
#include "diag/report.h"
#include "diag/types.h"

namespace belfry::diag {

struct Summary {
  Cause cause;  // classify(cause) gives the line's level
  std::string line;
};

// Not thread-safe. The caller tells the time, from any steady clock.
class Limiter {
 public:
  using Time = std::chrono::nanoseconds;

  static constexpr size_t kFullReports = 3;
  // A storm is over after this long without a failure, and the next one is reported in full again.
  static constexpr Time kQuiet = std::chrono::minutes(1);

  // Whether to print this failure in full. If not, it is counted towards a summary.
  bool admit(const Cause& cause, const Process& peer, Time now);

  // One line for each cause whose counts are due. They come ever more rarely while a storm lasts.
  // Time::max() takes all that are owed, for when the process is about to end.
  std::vector<Summary> take_summary(Time now);

 private:
  struct Tally {
    uint64_t count = 0;
    std::optional<uint32_t> rank{};
  };

  struct Storm {
    Cause cause;
    uint64_t total = 0;
    Time last{};
    Time due{};
    Time delay{};
    std::map<std::string, std::map<uint32_t, Tally>, std::less<>> unreported{};  // by host and pid

    Time deadline() const { return std::min(due, last + kQuiet); }
  };

  static Summary summarise(const Storm& storm);

  std::vector<Storm> storms_;
};

}  // namespace belfry::diag
