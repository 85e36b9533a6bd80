#include <gtest/gtest.h>

#include "diag/samples.h"

namespace belfry::diag {
namespace {

using test::error_cqe;
using test::holds;
using test::joined;
using test::sample_report;

constexpr uint8_t kDeviceFatal = 8;

TEST(Report, StartsAsUcxDoesAndThenNamesThePeer) {
  Report report = sample_report(error_cqe(0x13, 0x88));
  report.evidence = {"some evidence"};
  const auto lines = report_lines(report, false);
  ASSERT_EQ(lines.size(), 9U) << joined(lines);
  EXPECT_EQ(lines[0], "Remote access error on mlx5_0:1/IB (synd 0x13 vend 0x88 hw_synd 0/0)");
  EXPECT_EQ(lines[1],
            "RC QP 0x1a3 wqe[17]: " + report.wqe + " [rqpn 0x1a4 dlid=4 sl=0 port=1 src_path_bits=0]");
  EXPECT_EQ(lines[2], "  peer: node7 pid 4242 rank 3");
  EXPECT_EQ(lines[4], "  connection: worked before; over rc_belfry; MTU 4096; 5 other operations flushed");
  EXPECT_EQ(lines[6], "  evidence: some evidence");
}

TEST(Report, DumpsAndEarlierWqesFollowTheLevel) {
  const auto text = [](unsigned syndrome, bool debug) {
    return joined(report_lines(sample_report(error_cqe(syndrome, 1)), debug));
  };
  EXPECT_FALSE(holds(text(0x15, true), "raw CQE"));
  EXPECT_FALSE(holds(text(0x13, false), "raw CQE"));
  EXPECT_TRUE(holds(text(0x13, true), " 00000113 080001a3 001100d2\n"));
  EXPECT_TRUE(holds(text(0x02, false), "raw CQE"));
  EXPECT_FALSE(holds(text(0x02, false), "wqe[16]"));
  EXPECT_TRUE(holds(text(0x02, true), "  before: wqe[16]: SEND"));
}

TEST(Report, ATimeoutOnRoceNamesTheGidsAndTheSettings) {
  Report report = sample_report(error_cqe(0x15, 0x81));
  report.link = Link::kRoce;
  report.ever_worked = false;
  report.path = Path{.mtu = 4096,
                     .global = GlobalPath{.dgid = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 192, 0, 2, 7},
                                          .sgid = {0xfe, 0x80},
                                          .sgid_index = 1,
                                          .sgid_type = "RoCE v2"}};
  const std::string text = joined(report_lines(report, false));
  EXPECT_TRUE(holds(text, "dgid=::ffff:192.0.2.7 flow_label=0x0 sgid_index=1 traffic_class=0]"));
  EXPECT_TRUE(holds(text, "never worked; over rc_belfry; MTU 4096; from GID fe80:: (index 1, RoCE v2)"));
  EXPECT_TRUE(holds(
      text,
      "about 8.59 s: a timeout of 1.07 s (UCX_RC_TIMEOUT) and a retry count of 7 (UCX_RC_RETRY_COUNT)"));
}

TEST(Report, NeedsNoCqe) {
  Report report{.cause = Cause::of_event(kDeviceFatal), .device = "mlx5_1", .qpn = 0x77};
  EXPECT_TRUE(
      holds(joined(report_lines(report, true)),
            "Fatal event on mlx5_1:1/IB (IBV_EVENT_DEVICE_FATAL, local catastrophic error)\nRC QP 0x77:\n"));
  report.cause = {.origin = Origin::kPeerTimeout};
  report.peer_timeout = {std::chrono::seconds(30), "UCX_UD_TIMEOUT", 12};
  EXPECT_TRUE(
      holds(joined(report_lines(report, true)), "for 30 s (UCX_UD_TIMEOUT), despite 12 retransmissions"));
}

TEST(Report, NamesTheEventBehindAFlush) {
  Report report = sample_report(error_cqe(0x05, 0xf9));
  report.cause.event = kDeviceFatal;
  EXPECT_TRUE(holds(joined(report_lines(report, false)), "after async event: IBV_EVENT_DEVICE_FATAL"));
  EXPECT_TRUE(holds(report_json(report, 0), R"("async_event":"IBV_EVENT_DEVICE_FATAL")"));
}

TEST(Report, IsNeverLongerThanTheLimiterCountsOn) {
  Report report = sample_report(error_cqe(0x02, 0x68));
  report.cause.event = kDeviceFatal;
  report.evidence.assign(9, "fact");
  const auto lines = report_lines(report, true);
  EXPECT_EQ(lines.size(), kMaxReportLines);
  EXPECT_TRUE(holds(joined(lines), "fact; and 7 more"));
}

TEST(Report, APeersNameStaysText) {
  Report report = sample_report(error_cqe(0x13, 0x88));
  report.peer = Process{"a\"\n\033[2J\xff", 4242, 3};
  EXPECT_EQ(report_lines(report, false).at(2), R"(  peer: a\"\n\x1b[2J\xff pid 4242 rank 3)");
  EXPECT_TRUE(holds(report_json(report, 0), R"("peer_host":"a\"\n\u001b[2J\ufffd","peer_pid":4242)"));
}

}  // namespace
}  // namespace belfry::diag
