#include "bench/meter.h"

#include <fmt/core.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <stdexcept>

#include "bench/profile.h"
#include "bench/simulator.h"

namespace belfry::bench {
namespace {

constexpr size_t kMeterArguments = 3;
constexpr size_t kTimedBatches = 21;

Pass parse_pass(const std::string& name) {
  const std::map<std::string, Pass> passes = {
      {"instructions", Pass::kInstructions}, {"time", Pass::kTime}, {"device", Pass::kDevice}};
  if (!passes.contains(name)) {
    throw std::invalid_argument("the pass is instructions, time or device, not " + name);
  }
  return passes.at(name);
}

const char* name_of(Side side) { return side == Side::kSend ? "send" : "receive"; }

// Whatever else the machine does can only add time.
double best(const std::vector<double>& samples) { return *std::ranges::min_element(samples); }

double nanoseconds(std::chrono::duration<double, std::nano> duration) { return duration.count(); }

}  // namespace

Meter::Meter(std::span<const std::string> arguments)
    : pass_(parse_pass(arguments[0])), transport_(arguments[1]), directory_(arguments[2]) {}

void Meter::open(Side side) {
  if (pass_ == Pass::kTime) {
    opened_ = Clock::now();
  } else if (pass_ == Pass::kDevice) {
    doorbells_ = simulator::counter("doorbells");
  } else if (collecting_.at(static_cast<size_t>(side))) {
    CALLGRIND_TOGGLE_COLLECT;
  }
}

void Meter::close(Side side) {
  if (pass_ == Pass::kTime) {
    total(side).amount += nanoseconds(Clock::now() - opened_);
    ++total(side).windows;
  } else if (pass_ == Pass::kDevice) {
    total(side).amount += static_cast<double>(simulator::counter("doorbells") - doorbells_);
  } else if (collecting_.at(static_cast<size_t>(side))) {
    CALLGRIND_TOGGLE_COLLECT;
  }
}

void Meter::measure(const Case& measured, const Plan& plan, const std::function<size_t()>& round) {
  const Batch batch = [&] {
    totals_ = {};
    size_t operations = 0;
    for (size_t left = plan.repeatable ? measured.rounds() : 1; left > 0; --left) {
      operations += round();
    }
    return static_cast<double>(operations);
  };
  if (plan.repeatable) {
    batch();  // lets pools and windows grow
  }
  switch (pass_) {
    case Pass::kInstructions:
      return count_instructions(measured, plan, batch);
    case Pass::kTime:
      return count_time(measured, plan, batch);
    case Pass::kDevice:
      return count_device(measured, plan, batch);
  }
}

// Callgrind has one set of counts, so each side takes a batch of its own.
void Meter::count_instructions(const Case& measured, const Plan& plan, const Batch& batch) {
  CALLGRIND_START_INSTRUMENTATION;
  std::string file_name = measured.name;
  std::ranges::replace(file_name, '/', '-');
  double barriers = 0;
  for (const Side side : plan.sides) {
    collecting_.at(static_cast<size_t>(side)) = true;
    const double operations = batch();
    collecting_ = {};
    CALLGRIND_DUMP_STATS_AT(fmt::format("{} operations", operations).c_str());

    const std::string dump = fmt::format("{}/{}.{}.{}", directory_, transport_, getpid(), ++dumps_);
    const Profile profile = Profile::read(dump);
    std::rename(
        dump.c_str(),
        fmt::format("{}/{}.{}.{}.callgrind", directory_, transport_, file_name, name_of(side)).c_str());
    report(measured, side, "instructions", static_cast<double>(profile.instructions) / operations);
    barriers += static_cast<double>(profile.barriers) / operations;
    report(measured, side, "tracing", static_cast<double>(profile.tracing) / operations);
  }
  CALLGRIND_STOP_INSTRUMENTATION;
  report(measured, plan.sides.front(), "barriers", barriers);
}

double Meter::empty_window_time() {
  std::vector<double> samples(kTimedBatches);
  for (double& sample : samples) {
    totals_ = {};
    for (int i = 0; i < 256; ++i) {
      window(Side::kSend, [] {});
    }
    sample = total(Side::kSend).amount / total(Side::kSend).windows;
  }
  return best(samples);
}

void Meter::count_time(const Case& measured, const Plan& plan, const Batch& batch) {
  const double overhead = empty_window_time();
  std::map<Side, std::vector<double>> in_windows;
  std::vector<double> overall;
  for (size_t left = plan.repeatable ? kTimedBatches : 1; left > 0; --left) {
    const auto start = Clock::now();
    const double operations = batch();
    overall.push_back(nanoseconds(Clock::now() - start) / operations);
    for (const Side side : plan.sides) {
      in_windows[side].push_back((total(side).amount - total(side).windows * overhead) / operations);
    }
  }
  for (const Side side : plan.sides) {
    report(measured, side, "nanoseconds", best(in_windows[side]));
  }
  if (!plan.only_windows) {
    report(measured, plan.sides.front(), "overall", best(overall));
  }
}

void Meter::count_device(const Case& measured, const Plan& plan, const Batch& batch) {
  const uint64_t cqes = simulator::counter("cqes");
  const uint64_t commands = simulator::counter("commands");
  const double operations = batch();
  const auto report_each = [&](const char* metric, auto amount) {
    report(measured, plan.sides.front(), metric, static_cast<double>(amount) / operations);
  };
  double doorbells = 0;
  for (const Side side : plan.sides) {
    doorbells += total(side).amount;
  }
  report_each("doorbells", doorbells);
  report_each("commands", simulator::counter("commands") - commands);
  if (!plan.only_windows) {
    report_each("cqes", simulator::counter("cqes") - cqes);
  }
}

void Meter::report(const Case& measured, Side side, const char* metric, double value) const {
  fmt::print("{}\t{}\t{}\t{}\t{:.3f}\n", transport_, measured.name, name_of(side), metric, value);
  std::fflush(stdout);
}

int run_cases(int argc, char** argv, const std::function<void(Meter&, const Case&)>& run) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  std::string current = "usage";
  try {
    if (arguments.size() <= kMeterArguments) {
      throw std::invalid_argument("PASS TRANSPORT DIRECTORY CASE... (contrib/bench runs this program)");
    }
    Meter meter(arguments);
    for (const std::string& name : std::span(arguments).subspan(kMeterArguments)) {
      current = name;
      run(meter, Case::parse(name));
    }
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}: {}\n", current, error.what());
    return 1;
  }
}

}  // namespace belfry::bench
