#include "explain/diagnosis.h"

#include <gtest/gtest.h>

#include "diag/limiter.h"
#include "diag/samples.h"
#include "explain/scan.h"
#include "explain/typed.h"

namespace belfry::explain {
namespace {

using test::error_cqe;
using test::holds;
using test::joined;
using test::sample_report;
using test::scan;

std::string diagnose(const std::string& log) {
  Diagnosis diagnosis;
  for (const Record& record : scan(log)) {
    diagnosis.add(record);
  }
  std::string text;
  for (const Paragraph& paragraph : describe(diagnosis)) {
    text += paragraph.heading + "\n" + joined(paragraph.lines);
  }
  return text;
}

std::string timeout(int host, int lid) {
  const std::string prefix = "[n" + std::to_string(host) + ":1:0] ";
  return prefix + "Transport retry count exceeded on mlx5_0:1/IB (synd 0x15 vend 0x81 hw_synd 0/0)\n" +
         prefix + "DCI QP 0x1 wqe[0]: SEND s-e [rqpn 0x2 rlid " + std::to_string(lid) + "]\n";
}

const std::string kFlush = "Failed status 5: wr_id 0 syndrom 0xf9\n";

TEST(Diagnosis, NamesThePeerThatTheErrorsShare) {
  std::string log;
  for (int i = 0; i < 415; ++i) {
    log += timeout(i, i < 3 ? i + 1 : 19352);
  }
  const std::string text = diagnose(log);
  EXPECT_TRUE(holds(text, "412 of 415 timeouts are towards LID 19352: start there"));
  EXPECT_LT(std::count(text.begin(), text.end(), '\n'), 12);
}

TEST(Diagnosis, NamesTheHostThatReachesNobody) {
  EXPECT_TRUE(holds(diagnose(timeout(5, 1) + timeout(5, 2) + timeout(5, 3) + timeout(6, 4)),
                    "3 of 4 timeouts are reported by n5"));
  EXPECT_FALSE(holds(diagnose(timeout(1, 1) + timeout(2, 2) + timeout(3, 3)), "start there"));
}

TEST(Diagnosis, PutsACauseBeforeItsConsequences) {
  const std::string text =
      diagnose(kFlush + timeout(1, 2) + kFlush + "Failed status 4: wr_id 0 syndrom 0x47\n");
  EXPECT_TRUE(text.starts_with("1. Local protection error")) << text;
  EXPECT_TRUE(holds(text, "0x47: unknown"));
  EXPECT_TRUE(holds(text, "2. Transport retry count exceeded"));
  EXPECT_TRUE(holds(text, "2 operations flushed"));
  EXPECT_TRUE(holds(diagnose(kFlush), "is not in this log"));
}

TEST(Diagnosis, GivesNoMlx5MeaningToAnotherMakersCode) {
  const std::string text = diagnose(
      "Got completion from peer 192.0.2.1<1> with status=4 opcode=0 vendor err 81 (Send) hca bnxt_re0\n");
  EXPECT_TRUE(holds(text, "0x51: unknown; bnxt_re0 is not an mlx5 adapter"));
  EXPECT_FALSE(holds(text, "IOMMU"));
}

TEST(Diagnosis, StaysShortAndCountsAllWithManyKinds) {
  std::string log;
  for (int vendor = 0; vendor < 1000; ++vendor) {
    log += "bad completion with status: 10, vendor syndrome: " + std::to_string(vendor) + ", sorry\n";
  }
  const std::string text = diagnose(log);
  EXPECT_TRUE(holds(text, "and 983 more errors"));
  EXPECT_LT(std::count(text.begin(), text.end(), '\n'), 60);
}

TEST(Tally, KeepsAFrequentNameAmongEndlessRareOnes) {
  Tally tally;
  for (int i = 0; i < 10000; ++i) {
    tally.add(i % 2 == 0 ? "frequent" : std::to_string(i), 1, 16);
  }
  EXPECT_LE(tally.distinct(), 16U);
  EXPECT_FALSE(tally.exact());
  EXPECT_EQ(tally.top(1).at(0), std::pair(std::string("frequent"), uint64_t{5000}));
}

TEST(OwnReports, ReadBackAsOneRecordFromTextAndJson) {
  for (unsigned syndrome = 1; syndrome < 0x24; ++syndrome) {
    diag::Report report = sample_report(error_cqe(syndrome, 0x88));
    report.evidence = {"rkey 0x22: this key was deregistered"};
    report.cause.event = syndrome == 5 ? std::optional<uint8_t>(3) : std::nullopt;
    const auto lines = report_lines(report, true);
    for (const std::string& log : {joined(lines), joined(lines, "[1.5] [node2:99:0] report.cc:1 UCX  DIAG  "),
                                   report_json(report, 1.5), "node2: " + report_json(report, 1.5)}) {
      SCOPED_TRACE(log);
      const auto records = scan(joined({log, log}));
      ASSERT_EQ(records.size(), 2U);
      const Record& record = records[1];
      EXPECT_EQ(record.format, Format::kBelfry);
      EXPECT_EQ(std::tie(record.syndrome, record.vendor, record.qpn, record.remote_lid),
                std::tuple(syndrome, 0x88U, 0x1a3U, 4U));
      EXPECT_EQ(std::tie(record.host, record.peer_host, record.peer_pid, record.peer_rank),
                std::tuple("node2", "node7", 4242U, 3U));
      EXPECT_EQ(std::tie(record.ever_worked, record.evidence, record.event),
                std::tuple(true, report.evidence[0], report.cause.event));
    }
  }
}

TEST(OwnReports, AreTheOnlyErrorsInATrace) {
  const std::string prefix = "[1.5] [node2:99:0] tracer.cc:20 UCX  DEBUG ";
  const std::string trace = joined({"UD QP 0x102 wqe[1]: SEND_IMM --- [rqpn 0x102 rlid 7] [inl len 16] psn 1",
                                    "RC QP 0x1a3 wqe[16]: NOP s--", "CQE NOP QP 0x1a3 wqe[16] done"},
                                   prefix);
  const std::string report = joined(report_lines(sample_report(error_cqe(0x13, 0x88)), true), prefix);
  const auto records = scan(trace + report + trace);
  ASSERT_EQ(records.size(), 1U);
  EXPECT_EQ(std::tie(records[0].syndrome, records[0].wqe_index), std::tuple(0x13U, 17U));
}

TEST(OwnReports, WithoutACqe) {
  const auto diagnosis = [](diag::Cause cause) {
    return diagnose(joined(diag::report_lines(
        {.cause = cause, .device = "mlx5_0", .qpn = 7, .peer = diag::Process{"b", 2}}, false)));
  };
  EXPECT_TRUE(holds(diagnosis({.origin = diag::Origin::kPeerTimeout}),
                    "1. Peer timeout, 1 time\nwhere:       line 1, mlx5_0:1, RC QP 0x7, towards b pid 2"));
  EXPECT_TRUE(holds(diagnosis(diag::Cause::of_event(8)), "(IBV_EVENT_DEVICE_FATAL), 1 time"));
}

TEST(OwnReports, SummariesCountInFull) {
  diag::Limiter limiter;
  diag::Report report = sample_report(error_cqe(0x15, 0x81));
  std::string log;
  for (uint32_t i = 0; i < 1000; ++i) {
    const std::string host = i < 900 ? "node7" : "other" + std::to_string(i);
    report.peer = {host, 1};
    log += limiter.admit(report.cause, *report.peer, {}) ? joined(report_lines(report, false)) : "";
  }
  log += limiter.take_summary(diag::Limiter::Time::max()).at(0).line;
  EXPECT_TRUE(holds(diagnose(log), "900 of 1000 timeouts are towards node7"));
}

TEST(Typed, CodesInEitherBase) {
  EXPECT_EQ(parse_code("21", 255), 0x15U);
  EXPECT_EQ(parse_code(" 0X15\r\n", 255), 0x15U);
  EXPECT_EQ(parse_code("F9", 255), 0xf9U);
  EXPECT_EQ(parse_status("ibv_wc_retry_exc_err"), 12U);
  for (const char* bad : {"", "0x", "256", "-1", "1 2", "twelve"}) {
    EXPECT_THROW(parse_code(bad, 255), std::invalid_argument) << bad;
  }
}

TEST(Typed, HexInAnyGrouping) {
  for (const char* text : {"00000000 00008813 080001a3 001100d2", "0x0000000000008813080001A3001100D2",
                           "00000030: 00 00 00 00 00 00 88 13\r\n08,00,01,a3,00,11,00,d2"}) {
    EXPECT_EQ(parse_cqe(text).qpn(), 0x1a3U) << text;
  }
  for (const char* bad : {"", "123", "zz", "00008813", "00000000 00000000 00000000 00000000"}) {
    EXPECT_THROW(parse_cqe(bad), std::invalid_argument) << bad;
  }
}

}  // namespace
}  // namespace belfry::explain
