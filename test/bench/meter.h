// Measures what happens inside counted windows, and prints it per operation.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "bench/case.h"

namespace belfry::bench {

// Instructions and time are given for each side; barriers, doorbells and CQEs for both together.
// Each pass is a run of its own, because each way of measuring would disturb the others.
enum class Pass {
  kInstructions,  // under callgrind: instructions and barriers
  kTime,          // nanoseconds
  kDevice,        // on the strict simulator, which sees every doorbell: doorbells, CQEs, kernel commands
};

enum class Side { kSend, kReceive };

struct Plan {
  std::vector<Side> sides = {Side::kSend};  // those to report
  bool repeatable = true;                   // otherwise the round runs exactly once
  bool only_windows = false;                // a round has other traffic too, so its totals mean nothing
};

class Meter {
 public:
  // The arguments are PASS TRANSPORT DIRECTORY; callgrind must write to DIRECTORY/TRANSPORT.PID.
  explicit Meter(std::span<const std::string> arguments);

  const std::string& transport() const { return transport_; }

  template <typename Work>
  void window(Side side, const Work& work) {
    open(side);
    work();
    close(side);
  }

  // `round` opens windows and returns the number of operations that it made.
  void measure(const Case& measured, const Plan& plan, const std::function<size_t()>& round);

  // Prints one line of TRANSPORT, CASE, SIDE, METRIC and VALUE.
  void report(const Case& measured, Side side, const char* metric, double value) const;

 private:
  using Clock = std::chrono::steady_clock;
  using Batch = std::function<double()>;

  void open(Side side);
  void close(Side side);
  void count_instructions(const Case& measured, const Plan& plan, const Batch& batch);
  void count_time(const Case& measured, const Plan& plan, const Batch& batch);
  void count_device(const Case& measured, const Plan& plan, const Batch& batch);
  double empty_window_time();

  struct Total {
    double amount = 0;  // nanoseconds or doorbells
    double windows = 0;
  };
  Total& total(Side side) { return totals_.at(static_cast<size_t>(side)); }

  Pass pass_;
  std::string transport_;
  std::string directory_;
  std::array<Total, 2> totals_;
  std::array<bool, 2> collecting_ = {};
  Clock::time_point opened_;
  uint64_t doorbells_ = 0;
  unsigned dumps_ = 0;
};

// Calls `step` until `done`, and throws when that takes far too long.
template <typename Done, typename Step>
void repeat_until(const Done& done, const Step& step) {
  constexpr unsigned kUsualSteps = 64;  // the clock is left alone until then
  std::chrono::steady_clock::time_point deadline;
  for (unsigned steps = 0; !done(); ++steps) {
    step();
    if (steps == kUsualSteps) {
      deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    } else if (steps > kUsualSteps && std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error("no progress for a minute");
    }
  }
}

// The whole of a benchmark's main(): PROGRAM PASS TRANSPORT DIRECTORY CASE...
int run_cases(int argc, char** argv, const std::function<void(Meter&, const Case&)>& run);

}  // namespace belfry::bench
