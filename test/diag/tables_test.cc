#include <gtest/gtest.h>
#include <infiniband/verbs.h>

#include "diag/advice.h"
#include "diag/samples.h"
#include "diag/text.h"
#include "diag/vendor.h"

namespace belfry::diag {
namespace {

using test::error_cqe;
using test::holds;

TEST(Syndromes, FollowTheDocumentedTable) {
  struct Row {
    unsigned syndrome;
    ibv_wc_status wc_status;
    Status status = Status::kIoError;
    Level level = Level::kError;
    Dump dump = Dump::kAlways;
  };
  const std::vector<Row> rows{
      {0x05, IBV_WC_WR_FLUSH_ERR, Status::kCanceled, Level::kTrace, Dump::kNever},
      {0x13, IBV_WC_REM_ACCESS_ERR, Status::kConnectionReset, Level::kFailureSetting, Dump::kAtDebug},
      {0x14, IBV_WC_REM_OP_ERR, Status::kConnectionReset, Level::kFailureSetting, Dump::kAtDebug},
      {0x15, IBV_WC_RETRY_EXC_ERR, Status::kEndpointTimeout, Level::kFailureSetting, Dump::kNever},
      {0x16, IBV_WC_RNR_RETRY_EXC_ERR, Status::kEndpointTimeout, Level::kFailureSetting, Dump::kNever},
      {0x22, IBV_WC_REM_ABORT_ERR, Status::kEndpointTimeout, Level::kFailureSetting},
      {0x04, IBV_WC_LOC_PROT_ERR, Status::kIoError, Level::kError, Dump::kAtDebug},
      {0x01, IBV_WC_LOC_LEN_ERR},
      {0x02, IBV_WC_LOC_QP_OP_ERR},
      {0x06, IBV_WC_MW_BIND_ERR},
      {0x10, IBV_WC_BAD_RESP_ERR},
      {0x11, IBV_WC_LOC_ACCESS_ERR},
      {0x12, IBV_WC_REM_INV_REQ_ERR},
  };
  for (unsigned syndrome = 0; syndrome <= UINT8_MAX; ++syndrome) {
    SCOPED_TRACE(syndrome);
    Row expected{syndrome, IBV_WC_GENERAL_ERR};
    for (const Row& row : rows) {
      expected = row.syndrome == syndrome ? row : expected;
    }
    const Cause cause = Cause::of(error_cqe(syndrome, 0));
    const Verdict verdict = classify(cause);
    EXPECT_EQ(std::tie(verdict.status, verdict.level, verdict.dump),
              std::tie(expected.status, expected.level, expected.dump));
    EXPECT_EQ(syndrome_info(cause.syndrome).wc_status, expected.wc_status);
    EXPECT_EQ(syndrome_of_wc_status(expected.wc_status) == cause.syndrome,
              expected.wc_status != IBV_WC_GENERAL_ERR);
    EXPECT_FALSE(advise({cause}).check.empty());
  }
}

TEST(Syndromes, OnlyFlushesAndTwoAbortsAreRoutineReceiveErrors) {
  EXPECT_TRUE(is_routine_receive_error(Syndrome::kFlushed, 0xf9));
  EXPECT_TRUE(is_routine_receive_error(Syndrome::kRemoteAborted, 0x93));
  EXPECT_TRUE(is_routine_receive_error(Syndrome::kRemoteAborted, 0x99));
  EXPECT_FALSE(is_routine_receive_error(Syndrome::kRemoteAborted, 0x98));
  EXPECT_FALSE(is_routine_receive_error(Syndrome::kLocalProtection, 0x93));
}

TEST(VendorCodes, AreKnownOnlyBesideTheirSyndrome) {
  EXPECT_TRUE(holds(vendor_text(Syndrome::kRetriesExceeded, 0x81), "(stated"));
  EXPECT_TRUE(holds(vendor_text(Syndrome::kLocalLength, 0x68), "(observed)"));
  EXPECT_TRUE(holds(vendor_text(Syndrome::kBadResponse, 0x93), "(documented)"));
  EXPECT_EQ(vendor_text(Syndrome::kRemoteAccess, 0x81), "0x81: unknown");
}

TEST(Events, HaveTheirLevelsAndVictims) {
  const auto check = [](ibv_event_type type, std::string_view name, Level level, Subject subject,
                        bool fatal) {
    const EventInfo& event = event_info(type);
    EXPECT_EQ(std::tie(event.name, event.level, event.subject, event.fatal),
              std::tie(name, level, subject, fatal));
  };
  check(IBV_EVENT_COMM_EST, "IBV_EVENT_COMM_EST", Level::kDebug, Subject::kQp, false);
  check(IBV_EVENT_SQ_DRAINED, "IBV_EVENT_SQ_DRAINED", Level::kDebug, Subject::kQp, false);
  check(IBV_EVENT_SRQ_LIMIT_REACHED, "IBV_EVENT_SRQ_LIMIT_REACHED", Level::kDebug, Subject::kSrq, false);
  check(IBV_EVENT_QP_LAST_WQE_REACHED, "IBV_EVENT_QP_LAST_WQE_REACHED", Level::kDebug, Subject::kQp, false);
  check(IBV_EVENT_PORT_ERR, "IBV_EVENT_PORT_ERR", Level::kDiag, Subject::kPort, false);
  check(IBV_EVENT_GID_CHANGE, "IBV_EVENT_GID_CHANGE", Level::kDiag, Subject::kPort, false);
  check(IBV_EVENT_QP_FATAL, "IBV_EVENT_QP_FATAL", Level::kError, Subject::kQp, true);
  check(IBV_EVENT_CQ_ERR, "IBV_EVENT_CQ_ERR", Level::kError, Subject::kCq, true);
  check(IBV_EVENT_SRQ_ERR, "IBV_EVENT_SRQ_ERR", Level::kError, Subject::kSrq, true);
  check(IBV_EVENT_DEVICE_FATAL, "IBV_EVENT_DEVICE_FATAL", Level::kError, Subject::kDevice, true);
  EXPECT_FALSE(event_info(1000).fatal);
  EXPECT_TRUE(
      holds(event_line("mlx5_0", IBV_EVENT_PORT_ERR, 2), "IB Async event on mlx5_0: port error on port 2 ("));
}

TEST(Events, MakeTheFlushBehindThemLoud) {
  const Verdict verdict = classify(Cause::of(error_cqe(0x05, 0xf9), IBV_EVENT_QP_FATAL));
  EXPECT_EQ(verdict.status, Status::kCanceled);
  EXPECT_EQ(verdict.level, Level::kError);
}

TEST(Advice, ForATimeoutDependsOnHistoryAndLink) {
  const Cause timeout = Cause::of(error_cqe(0x15, 0x81));
  EXPECT_TRUE(holds(advise({timeout, false, Link::kRoce}).check, "UCX_IB_GID_INDEX"));
  EXPECT_FALSE(holds(advise({timeout, false, Link::kInfiniBand}).check, "GID"));
  EXPECT_TRUE(holds(advise({timeout, true, Link::kRoce}).cause, "stopped answering"));
  EXPECT_FALSE(holds(advise({timeout, true, Link::kRoce}).check, "GID"));
}

TEST(Evidence, SaysWhatIsWrongWithABuffer) {
  const KeyFacts region{KeyState::kLive, 0x1000, 100, kLocalWrite};
  const auto says = [](const BufferUse& use, const KeyFacts& key) {
    return buffer_evidence(use, key).value_or("");
  };
  EXPECT_EQ(says({0x1000, 100, 7, kLocalWrite}, region), "");
  EXPECT_EQ(says({0x1000, 140, 7}, region),
            "lkey 0x7: the buffer ends 40 bytes past its region (va 0x1000 len 100)");
  EXPECT_TRUE(holds(says({0xfff, 4, 7}, region), "starts 1 byte before"));
  EXPECT_TRUE(holds(says({UINT64_MAX, 8, 7}, region), "past its region"));
  EXPECT_TRUE(holds(says({0x1000, 8, 7, kRemoteRead}, region),
                    "rkey 0x7: the region (va 0x1000 len 100) does not allow remote reads"));
  EXPECT_TRUE(holds(says({0x1000, 8, 7}, {KeyState::kDeregistered}), "this key was deregistered"));
  EXPECT_TRUE(holds(says({0x1000, 8, 7}, {KeyState::kNeverRegistered}), "never registered"));
  const KeyFacts packed{KeyState::kPackedByPeer, 0x1000, 100};
  EXPECT_TRUE(holds(says({0x1004, 8, 7, kRemoteAtomic}, packed), "not a multiple of 8"));
  EXPECT_TRUE(holds(says({0x1000, 8, 7, kRemoteWrite}, packed), "may have deregistered it"));
}

TEST(Evidence, GivesTheDetectionTime) {
  EXPECT_TRUE(holds(retry_evidence({.timeout = 18, .retry_count = 7}), "about 8.59 s"));
  EXPECT_TRUE(holds(retry_evidence({.timeout = 0, .retry_count = 7}), "timeout is off"));
  EXPECT_TRUE(holds(rnr_evidence({.rnr_timer = 0, .rnr_retry_count = 1}), "655 ms"));
  EXPECT_TRUE(holds(rnr_evidence({.rnr_timer = 13, .rnr_retry_count = 7}),
                    "never to give up: an RNR delay of 960 us"));
}

TEST(Printable, LeavesNothingForATerminalToObey) {
  EXPECT_EQ(printable("node-7.example"), "node-7.example");
  EXPECT_EQ(printable("a\033[2Jb\r\n"), "a\\x1b[2Jb\\r\\n");
  EXPECT_EQ(printable("\xc2\x9b"), "\\x9b");
  EXPECT_EQ(printable("\xff"), "\\xff");
  EXPECT_EQ(printable("abcdef", 3), "abc...");
  EXPECT_EQ(printable(""), "");
}

}  // namespace
}  // namespace belfry::diag
