// What a polling thread does when the adapter has had nothing to do for a while. With more processes than
// cores, whoever it waits for may need its core.
#pragma once

#include <sched.h>

#include "sim/network.h"

namespace belfry::sim {

class Idling {
 public:
  void end() { polls_ = 0; }

  // Counts an idle poll. `alarm` may be null.
  void go_on(Alarm* alarm) {
    if (++polls_ < kPollsBeforeGivingWay) {
      return;
    }
    const Time start = Clock::now();
    if (alarm == nullptr || start >= crowded_until_) {
      polls_ -= kPollsBetweenYields;
      sched_yield();
      // Yielding to a process that computes costs its whole time slice. A sleeper gets the core back when
      // woken.
      if (Clock::now() - start > kSlowYield) {
        crowded_until_ = start + kCrowdedSpell;
      }
    } else if (polls_ == kPollsBeforeGivingWay) {
      alarm->set(true);  // the next poll sees what came before this
    } else {
      alarm->sleep(true, kLongestSleep);
      polls_ = 0;
    }
  }

 private:
  static constexpr unsigned kPollsBeforeGivingWay = 128;
  static constexpr unsigned kPollsBetweenYields = 8;
  static constexpr std::chrono::microseconds kSlowYield{1000};
  static constexpr std::chrono::microseconds kLongestSleep{100};
  static constexpr std::chrono::milliseconds kCrowdedSpell{100};

  unsigned polls_ = 0;
  Time crowded_until_;
};

}  // namespace belfry::sim
