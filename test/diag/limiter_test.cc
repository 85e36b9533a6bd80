#include "diag/limiter.h"

#include <gtest/gtest.h>

#include "diag/samples.h"

namespace belfry::diag {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;
using std::chrono::seconds;
using test::holds;

const Cause kTimeout = Cause::of(test::error_cqe(0x15, 0x81));

// The sum of every N in "N with PEER".
uint64_t counted_by_peer(const std::string& line) {
  uint64_t sum = 0;
  for (size_t with = 0; (with = line.find(" with ", with + 1)) != std::string::npos;) {
    sum += std::stoul(line.substr(line.rfind(' ', with - 1)));
  }
  return sum;
}

void expect_quiet_and_complete(Limiter::Time gap, uint32_t peers) {
  Limiter limiter;
  size_t lines = 0;
  uint64_t told = 0;
  const auto print = [&](const std::vector<Summary>& summaries) {
    for (const Summary& summary : summaries) {
      ++lines;
      told += counted_by_peer(summary.line);
      EXPECT_LT(summary.line.size(), 900U);
    }
  };
  for (uint32_t i = 0; i < 1000; ++i) {
    if (limiter.admit(kTimeout, {"node", 1 + i % peers}, gap * i)) {
      lines += kMaxReportLines;
      ++told;
    }
    print(limiter.take_summary(gap * i));
  }
  print(limiter.take_summary(Limiter::Time::max()));
  EXPECT_LE(lines, 60U);
  EXPECT_EQ(told, 1000U);
  EXPECT_TRUE(limiter.take_summary(Limiter::Time::max()).empty());
}

TEST(Limiter, AThousandFailuresTakeSixtyLinesAtAnyPace) {
  for (const Limiter::Time gap :
       std::vector<Limiter::Time>{microseconds(1), milliseconds(7), seconds(1), seconds(59)}) {
    for (const uint32_t peers : {1, 10, 1000}) {
      SCOPED_TRACE(testing::Message() << gap.count() << " ns apart, " << peers << " peers");
      expect_quiet_and_complete(gap, peers);
    }
  }
}

TEST(Limiter, CountsComeSoonAndTheWorstPeerFirst) {
  Limiter limiter;
  for (int i = 0; i < 10; ++i) {
    EXPECT_EQ(limiter.admit(kTimeout, i == 5 ? Process{"a", 1} : Process{"b", 2, 7}, seconds(5)), i < 3);
  }
  EXPECT_TRUE(limiter.take_summary(seconds(5)).empty());
  EXPECT_EQ(limiter.take_summary(seconds(6)).at(0).line,
            "Transport retry count exceeded (syndrome 0x15/0x81): 7 more failures, 10 in all; by peer: "
            "6 with b pid 2 rank 7, 1 with a pid 1");
}

TEST(Limiter, AnotherCauseOrALaterStormShowsInFull) {
  Limiter limiter;
  for (int i = 0; i < 10; ++i) {
    limiter.admit(kTimeout, {}, seconds(0));
  }
  EXPECT_TRUE(limiter.admit(Cause::of(test::error_cqe(0x13, 0x88)), {}, seconds(0)));
  EXPECT_TRUE(limiter.admit(kTimeout, {}, seconds(61)));
  EXPECT_TRUE(holds(limiter.take_summary(seconds(61)).at(0).line, "7 with unknown host"));
}

}  // namespace
}  // namespace belfry::diag
