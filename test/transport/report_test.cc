// Real faults, and what the report says of them.
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "transport/harness/fixture.h"

namespace belfry::test {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

// Addresses have room for only the start of a long name.
std::string this_host() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  const std::string whole = name.data();
  return whole.substr(0, std::min<size_t>(whole.find('.'), 8));
}

class Reports : public TransportTest {
 protected:
  Reports() { Log::set_level(UCS_LOG_LEVEL_DIAG); }

  // `operation` fails with `status`, and so does its endpoint.
  Text report_of(Pair& pair, const Operation& operation, ucs_status_t status) {
    pair.sender.failures.clear();
    const Endpoint& endpoint = pair.sender.connect(pair.receiver);
    EXPECT_EQ(endpoint.complete(operation), status) << describe(operation);
    EXPECT_EQ(await_failure(pair.sender).status, status);
    settle();
    return log_.take();
  }

  // A cached registration outlives its handle, and covers whole pages.
  const NodeOptions uncached_{.settings = {{"UCX_BELFRY_RCACHE", "n"}}};
};

class BadAccess : public Reports {};

TEST_P(BadAccess, PastThePeersRegionIsRefusedAndMeasured) {
  Pair pair(transport(), uncached_);
  const std::string before(pair.receiver.memory().view(0, kMemorySize));
  const uint64_t address = pair.receiver.card().memory.address + kMemorySize - 4056;
  const Text report = report_of(pair, {.kind = Kind::kPutZcopy, .length = 4096, .remote = kMemorySize - 4056},
                                UCS_ERR_CONNECTION_RESET);
  EXPECT_TRUE(says(report, R"(^Remote access error on mlx5_0:1/IB \(synd 0x13 vend 0x88 hw_synd 0/0\)\n)"
                           R"((?:RC|DCI) QP 0x\w+ wqe\[\d+\]: RDMA_WRITE s-- .*\[rva )" +
                               hex(address) + R"( rkey 0x\w+\] \[va )" +
                               hex(pair.sender.card().memory.address) + R"( len 4096 lkey 0x\w+\])"));
  EXPECT_TRUE(says(report, R"(\[rqpn 0x\w+ (?:dlid=|rlid )\d+)"));
  EXPECT_TRUE(says(report, "the buffer ends 40 bytes past its region"));
  EXPECT_TRUE(says(report, "(?s)likely cause: .*check: "));
  EXPECT_TRUE(same_bytes(pair.receiver.memory().view(0, kMemorySize), before));
}

TEST_P(BadAccess, WithAKeyThatThePeerDeregisteredIsRefused) {
  for (const Kind kind : {Kind::kPutZcopy, Kind::kGetBcopy, Kind::kGetZcopy, Kind::kAtomicFetch}) {
    Pair pair(transport(), uncached_);
    const Pages pages(4096);
    const Target stale(pair.sender.domain(), Region(pair.receiver.domain(), pages.bytes()).grant());
    const std::string before(pair.sender.memory().view(0, 8));
    EXPECT_TRUE(says(report_of(pair, {.kind = kind, .target = &stale}, UCS_ERR_CONNECTION_RESET),
                     "evidence: rkey .*deregistered"));
    EXPECT_EQ(number_in(pages.bytes()), 0);
    EXPECT_TRUE(same_bytes(pair.sender.memory().view(0, 8), before));
  }
}

TEST_P(BadAccess, ToReadOnlyMemoryIsRefused) {
  Pair pair(transport(), uncached_);
  const Pages pages(4096);
  mprotect(pages.bytes().data(), pages.bytes().size(), PROT_READ);
  const Region readable(pair.receiver.domain(), pages.bytes(),
                        UCT_MD_MEM_ACCESS_REMOTE_GET | UCT_MD_MEM_ACCESS_LOCAL_READ);
  const Target target(pair.sender.domain(), readable.grant());
  EXPECT_EQ(pair.endpoint.complete({.kind = Kind::kGetZcopy, .local = 64, .target = &target}), UCS_OK);
  EXPECT_TRUE(says(report_of(pair, {.kind = Kind::kPutZcopy, .target = &target}, UCS_ERR_CONNECTION_RESET),
                   "does not allow remote writes"));
  EXPECT_EQ(number_in(pages.bytes()), 0);
}

TEST_P(BadAccess, PastTheLocalRegionIsAnErrorAndMeasured) {
  Pair pair(transport(), uncached_);
  const Pages pages(8192);
  const Region half(pair.sender.domain(), pages.bytes().first(4096));
  for (const Kind kind : {Kind::kAmZcopy, Kind::kPutZcopy, Kind::kGetZcopy}) {
    const Text report =
        report_of(pair, {.kind = kind, .length = 1040, .local = 3096, .region = &half}, UCS_ERR_IO_ERROR);
    EXPECT_TRUE(says(report, "^Local protection error on"));
    EXPECT_TRUE(says(report, "lkey .*the buffer ends 40 bytes past its region"));
  }
  EXPECT_TRUE(pair.receiver.inbox.empty());
}

TEST_P(BadAccess, OfABufferDeregisteredTooEarlySaysSo) {
  Pair pair(transport(), uncached_);
  pair.warm_up();
  const Pages pages(4096);
  Completion& completion = pair.sender.completion();
  {
    const Region region(pair.sender.domain(), pages.bytes());
    pair.endpoint.post(
        {.kind = Kind::kPutZcopy, .length = 4096, .completion = &completion, .region = &region});
  }
  EXPECT_EQ(await(completion), UCS_ERR_IO_ERROR);
  await_failure(pair.sender);
  EXPECT_TRUE(says(log_.take(), "lkey .*this key was deregistered"));
}

TEST_P(BadAccess, ByAMisalignedAtomicChangesNothing) {
  Pair pair(transport());
  const std::string before(pair.receiver.memory().view(0, 16));
  EXPECT_LT(pair.endpoint.complete({.kind = Kind::kAtomicFetch, .remote = 4}), UCS_OK);
  settle();
  EXPECT_TRUE(same_bytes(pair.receiver.memory().view(0, 16), before));
  EXPECT_TRUE(says(log_.take(), "not a multiple of 8|align"));
}

TEST_P(BadAccess, InAFullQueueIsOneReportThatCountsTheRest) {
  Pair pair(transport());
  pair.warm_up();
  Completion& earlier = pair.sender.completion();
  pair.endpoint.post({.kind = Kind::kPutZcopy, .completion = &earlier});
  pair.endpoint.post({.kind = Kind::kPutShort, .remote = 2 * kMemorySize});
  uint64_t behind = 0;
  while (pair.endpoint.try_post({.kind = Kind::kPutShort}) == UCS_OK) {
    ++behind;
  }
  EXPECT_EQ(await_failure(pair.sender).status, UCS_ERR_CONNECTION_RESET);
  settle();
  EXPECT_EQ(await(earlier), UCS_OK);
  const Text report = log_.take();
  EXPECT_EQ(report.count(R"(\(synd )"), 1) << report.str();
  EXPECT_EQ(report.number(R"((\d+) other operations flushed)"), behind);
  EXPECT_TRUE(says(report, R"(RDMA_WRITE .*\[inl len 8\])"));
}

BELFRY_RUN_OVER(Sim, BadAccess, kRc, kDc);

TEST_P(Reports, AKilledPeerIsNamedAndTheOtherCarriesOn) {
  Child victim(transport(), {{"OMPI_COMM_WORLD_RANK", "12"}, {"BELFRY_SIM_HOST", "far"}}, echo);
  Child survivor(transport(), {{"OMPI_COMM_WORLD_RANK", "13"}}, echo);
  Node node(transport(), {.settings = impatient("2s")});
  Endpoint& doomed = victim.connect(node);
  Endpoint& healthy = survivor.connect(node);
  doomed.send(100);
  await_messages(node, 100);
  ASSERT_EQ(doomed.flush(), UCS_OK);
  node.inbox.clear();

  doomed.send(5);
  const Completion& completion = start_zero_copy(node, doomed);
  victim.kill();
  healthy.send(500);
  EXPECT_EQ(await(completion), UCS_ERR_ENDPOINT_TIMEOUT);
  EXPECT_EQ(await_failure(node).endpoint, doomed.get());
  healthy.send(500);
  await_messages(node, 1000);
  EXPECT_TRUE(counted_to(node, 1000));
  EXPECT_EQ(node.failures.size(), 1);

  const Text report = log_.take();
  EXPECT_TRUE(
      says(report, "peer: " + this_host() + R"(\S* pid )" + std::to_string(victim.pid()) + " rank 12$"));
  EXPECT_TRUE(says(report, R"(rqpn 0x\w+ (?:dlid=|rlid )[1-9])"));
  EXPECT_TRUE(says(report, "worked before"));
  EXPECT_FALSE(says(report, "rank 13"));
}

// srun gives one to every task.
TEST_P(Reports, AreNotFatalToAProgramThatHasARankButNoMpi) {
  Child child(transport(), {{"PMIX_RANK", "3"}}, fail_a_send);
  EXPECT_TRUE(succeeds(child));
}

TEST_P(Reports, TotalLossIsFoundInTheTimeThatTheSettingsGive) {
  // Four tries of 4.096 us * 2^14 each, which an adapter may stretch fourfold.
  const auto expected = milliseconds(268);
  Pair pair(
      transport(),
      {.settings = {{"UCX_RC_TIMEOUT", "67ms"}, {"UCX_RC_RETRY_COUNT", "3"}, {"UCX_UD_TIMEOUT", "268ms"}}});
  const simulator::Growth lost("packets_lost");
  simulator::fault("quiet,loss=100%");
  const auto start = Clock::now();
  pair.endpoint.try_post(kZeroCopy);
  EXPECT_EQ(await_failure(pair.sender).status, UCS_ERR_ENDPOINT_TIMEOUT);
  EXPECT_GE(Clock::now() - start, expected * 0.9);
  EXPECT_LE(Clock::now() - start, expected * 4 + milliseconds(3000));
  EXPECT_GT(lost(), 1);

  const Text report = log_.take();
  EXPECT_TRUE(says(report, "never worked"));
  EXPECT_TRUE(says(report, "peer: .* pid " + std::to_string(getpid())));
  EXPECT_TRUE(
      says(report, transport() == kUd
                       ? R"(268 ms \(UCX_UD_\w*TIMEOUT\))"
                       : R"(268 ms: .*\(UCX_\w+_TIMEOUT\) and a retry count of 3 \(UCX_\w+_RETRY_COUNT\))"));
}

TEST_P(Reports, AThousandFailuresTakeSixtyLinesAndNoneIsUncounted) {
  constexpr size_t kEndpoints = 1000;
  const TemporaryFile file;
  const Environment environment({{"UCX_BELFRY_REPORT_FILE", file.path()}});
  {
    Pair pair(transport(), {.settings = impatient("3s")});
    pair.warm_up();
    std::vector<Endpoint*> endpoints;
    for (size_t i = 0; i < kEndpoints; ++i) {
      endpoints.push_back(&pair.sender.connect(pair.receiver));
      endpoints.back()->send();
    }
    await("the flush", [&] { return uct_iface_flush(pair.sender.iface(), 0, nullptr) == UCS_OK; });
    settle();
    simulator::fault("quiet,partition; quiet,timescale=0.01");
    for (Endpoint* endpoint : endpoints) {
      endpoint->send();
    }
    await("every failure", [&] { return pair.sender.failures.size() == kEndpoints; });
    EXPECT_LE(log_.peek().lines().size(), 60);

    simulator::fault("clear");
    settle();
    simulator::fault("quiet,syndrome=0x14");
    EXPECT_EQ(pair.endpoint.complete(kZeroCopy), UCS_ERR_CONNECTION_RESET);
    await("the count, unprompted", [&] { return log_.peek().has("1000 in all"); });
  }
  const Text log = log_.take();
  const uint64_t in_full = log.count("^(?:Transport retry count exceeded|Peer timeout) on ");
  EXPECT_GE(in_full, 1);
  EXPECT_EQ(in_full + log.sum(R"((\d+) with .* pid )" + std::to_string(getpid())), kEndpoints) << log.str();
  EXPECT_TRUE(says(log, "^Remote operation error on ")) << "another cause still shows";
  EXPECT_EQ(Text(read_file(file.path())).lines().size(), kEndpoints + 1);
}

TEST_P(Reports, GoToTheirFileAsJsonLinesThatOnlyTheOwnerReads) {
  const TemporaryFile file;
  Log::set_level(UCS_LOG_LEVEL_WARN);  // the file does not depend on it
  for (int run = 0; run < 2; ++run) {
    Pair pair(transport(), {.settings = {{"UCX_BELFRY_REPORT_FILE", file.path()}}});
    pair.warm_up();
    simulator::fault("quiet,syndrome=0x13");
    EXPECT_EQ(pair.endpoint.complete(kZeroCopy), UCS_ERR_CONNECTION_RESET);
    await_failure(pair.sender);
    EXPECT_EQ(Text(read_file(file.path())).count(R"(^\{.*\}$)"), run + 1);
  }
  const Text json(read_file(file.path()));
  for (const std::string& field : std::vector<std::string>{
           R"("syndrome":19,)", R"("vendor_syndrome":136,)", R"("status":"CONNECTION_RESET")",
           R"("opcode":11,)", R"("device":"mlx5_0")", R"("ever_worked":true)",
           R"("transport":")" + transport(), R"("peer_pid":)" + std::to_string(getpid())}) {
    EXPECT_TRUE(says(json, field));
  }
  struct stat status{};
  ASSERT_EQ(stat(file.path().c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & 0777, 0600);
}

TEST_P(Reports, AFileThatCannotBeWrittenIsNamed) {
  const TemporaryFile missing;
  Child child(transport(), {{"UCX_BELFRY_REPORT_FILE", missing.path() + "/below"}}, fail_a_send);
  EXPECT_TRUE(succeeds(child));
  EXPECT_TRUE(says(child.output(), "WARN .*" + missing.path() + "/below.*No such file"));
}

TEST_P(Reports, BlameATimerOnlyWhenOneRanOut) {
  Pair pair(transport());
  pair.warm_up();
  simulator::fault("quiet,syndrome=0x02");
  EXPECT_EQ(pair.endpoint.complete(kZeroCopy), UCS_ERR_IO_ERROR);
  EXPECT_FALSE(says(log_.take(), "_TIMEOUT"));
}

TEST_P(Reports, ShowNoPayload) {
  Log::set_level(UCS_LOG_LEVEL_TRACE_DATA);
  Pair pair(transport());
  std::fill_n(pair.sender.memory().at(0), 64, 'Z');
  ASSERT_TRUE(delivers(pair, {.kind = Kind::kAmShort, .length = 16}));
  pair.warm_up();  // or the fault could strike a late acknowledgement
  simulator::fault("quiet,syndrome=0x02,opcode=send");
  pair.endpoint.post({.kind = Kind::kAmShort, .length = 64});
  await_failure(pair.sender);
  const Text log = log_.take();
  EXPECT_TRUE(says(log, "raw CQE"));
  EXPECT_FALSE(says(log, "ZZZZ|(?:5a[ :]?){4}"));
}

BELFRY_RUN_OVER(Sim, Reports, kRc, kDc, kUd);

class AdapterAnswers : public Reports {};

TEST_P(AdapterAnswers, ForAStoppedPeer) {
  Child peer(transport(), {}, echo);
  Node node(transport(), {.settings = impatient()});
  Endpoint& endpoint = peer.connect(node);
  endpoint.send();
  await_messages(node, 1);
  peer.stop();
  endpoint.fill();
  progress_for(milliseconds(300));
  peer.resume();
  await_messages(node, endpoint.sent());
  EXPECT_TRUE(counted_to(node, endpoint.sent()));
  EXPECT_TRUE(node.failures.empty());
}

TEST_P(AdapterAnswers, ThatThePeerHasNoBuffer) {
  const Settings settings{
      {"UCX_RC_RNR_RETRY_COUNT", "2"}, {"UCX_RC_RNR_TIMEOUT", "100us"}, {"UCX_IB_RX_QUEUE_LEN", "128"}};
  Pair pair(transport(), {.settings = settings});
  pair.receiver.paused = true;
  const simulator::Growth refusals("rnr_naks");
  await("a sender to give up", [&] {
    if (pair.sender.failures.empty()) {
      pair.sender.connect(pair.receiver).fill();
    }
    return refusals() > 0;
  });
  EXPECT_EQ(await_failure(pair.sender).status, UCS_ERR_ENDPOINT_TIMEOUT);
  EXPECT_TRUE(says(log_.take(), R"((?s)synd 0x16 .*retry count of 2 \(UCX_\w+_RNR_RETRY_COUNT\))"));
}

BELFRY_RUN_OVER(Sim, AdapterAnswers, kRc, kDc);

}  // namespace
}  // namespace belfry::test
