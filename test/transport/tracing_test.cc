// Tracing, counters, and the command's view of a running process.
#include <csignal>

#include "transport/harness/fixture.h"

namespace belfry::test {
namespace {

using std::chrono::milliseconds;

constexpr const char* kProbing = "mlx5_0";
constexpr const char* kQpDump = "QP 0x\\w+.* RTS";
constexpr const char* kDoorbell = "doorbell";
constexpr const char* kSendWqe = R"(wqe\[\d+\]: SEND_IMM )";
constexpr const char* kCqe = "CQE RECV_IMM ";
constexpr const char* kEmptyPoll = "empty poll";
constexpr const char* kAllocation = "bytes for belfry .* by huge";

class Tracing : public TransportTest {
 protected:
  Text trace_of_a_message(ucs_log_level_t level, const Settings& settings = {}) {
    Log::set_level(level);
    {
      Pair pair(transport(), {.settings = settings});
      pair.warm_up();
      progress();
      progress();
    }
    return log_.take();
  }
};

TEST_P(Tracing, EachTierAddsItsOwnLines) {
  const std::vector<std::pair<const char*, ucs_log_level_t>> tiers{
      {kProbing, UCS_LOG_LEVEL_DEBUG},  {kQpDump, UCS_LOG_LEVEL_TRACE},
      {kDoorbell, UCS_LOG_LEVEL_TRACE}, {kSendWqe, UCS_LOG_LEVEL_TRACE_DATA},
      {kCqe, UCS_LOG_LEVEL_TRACE_DATA}, {kEmptyPoll, UCS_LOG_LEVEL_TRACE_POLL}};
  for (const auto level : {UCS_LOG_LEVEL_DIAG, UCS_LOG_LEVEL_DEBUG, UCS_LOG_LEVEL_TRACE,
                           UCS_LOG_LEVEL_TRACE_DATA, UCS_LOG_LEVEL_TRACE_POLL}) {
    const Text trace = trace_of_a_message(level);
    for (const auto& [pattern, from] : tiers) {
      EXPECT_EQ(trace.has(pattern), level >= from) << pattern << " at " << ucs_log_level_names[level];
    }
  }
}

TEST_P(Tracing, TheMaskPicksAmongThem) {
  const std::vector<std::pair<std::string, const char*>> parts{
      {"qp", kQpDump}, {"send", kSendWqe}, {"cqe", kCqe}, {"alloc", kAllocation}};
  for (const auto& chosen : parts) {
    const Text trace = trace_of_a_message(UCS_LOG_LEVEL_TRACE_DATA, {{"UCX_BELFRY_LOG_MASK", chosen.first}});
    for (const auto& [name, pattern] : parts) {
      EXPECT_EQ(trace.has(pattern), name == chosen.first) << name << " with the mask " << chosen.first;
    }
  }
  const Text both = trace_of_a_message(UCS_LOG_LEVEL_TRACE_DATA, {{"UCX_BELFRY_LOG_MASK", "SEND, cqe"}});
  EXPECT_TRUE(says(both, kSendWqe));
  EXPECT_TRUE(says(both, kCqe));
}

TEST_P(Tracing, NoMaskHidesAReport) {
  Pair pair(transport(), {.settings = {{"UCX_BELFRY_LOG_MASK", "alloc"}}});
  pair.warm_up();
  simulator::fault("quiet,syndrome=0x04");
  EXPECT_EQ(pair.endpoint.complete(kZeroCopy), UCS_ERR_IO_ERROR);
  await_failure(pair.sender);
  EXPECT_TRUE(says(log_.take(), "Local protection error"));
}

TEST_P(Tracing, ShowsEveryWqeAndCqeAndChangesNoData) {
  Log::set_level(UCS_LOG_LEVEL_TRACE_DATA);
  const simulator::Growth wqes("wqes");
  const simulator::Growth cqes("cqes");
  Pair pair(transport(), {.memory = kRandomTrafficMemory});
  EXPECT_TRUE(carries_random_traffic(pair, 1000));
  progress_for(milliseconds(50));
  settle();
  const Text trace = log_.take();
  EXPECT_EQ(trace.count(R"(wqe\[\d+\]: [A-Z_]+ )"), wqes());
  EXPECT_EQ(trace.count("CQE [A-Z_]+ QP "), cqes());
}

// Only forms that libmlx5, the kernel or UCX also post.
TEST_P(Tracing, ShowsNoEmptySegmentAndOnlyKnownNops) {
  Log::set_level(UCS_LOG_LEVEL_TRACE_DATA);
  for (const char* is_global : {"n", "y"}) {
    Pair pair(transport(), {.settings = {{"UCX_IB_IS_GLOBAL", is_global}}});
    for (const Kind kind : transfers_of(pair.sender.attributes())) {
      const size_t length = limits_of(pair.sender.attributes(), kind).shortest;
      for (int i = 0; i < 3; ++i) {  // the first takes the careful path
        pair.endpoint.post({.kind = kind, .length = length});
      }
      await_messages(pair.receiver, is_message(kind) ? 3 : 0);
      pair.receiver.inbox.clear();
      ASSERT_TRUE(delivers(pair, {.kind = kind, .length = length})) << describe({kind});
      pair.receiver.inbox.clear();
    }
  }
  const Text trace = log_.take();
  EXPECT_FALSE(trace.has(R"(wqe\[\d+\]: .* len 0\b)"));
  EXPECT_EQ(trace.count(R"(: NOP \S+ \[rqpn 0x)"), transport() == kDc ? trace.count(": NOP ") : 0);
  EXPECT_TRUE(says(trace, transport() == kUd ? ": NOP s--" : ": NOP sf-"));
}

TEST_P(Tracing, AddsTheUsersOwnDecoding) {
  Log::set_level(UCS_LOG_LEVEL_TRACE_DATA);
  Pair pair(transport());
  const auto tracer = [](void* /*arg*/, uct_am_trace_type_t type, uint8_t id, const void* data, size_t length,
                         char* buffer, size_t size) {
    std::snprintf(buffer, size, "<%s %d %s>", type == UCT_AM_TRACE_TYPE_SEND ? "out" : "in", id,
                  hex(number_in({static_cast<const char*>(data), length})).c_str());
  };
  uct_iface_set_am_tracer(pair.sender.iface(), tracer, nullptr);
  uct_iface_set_am_tracer(pair.receiver.iface(), tracer, nullptr);
  for (const Kind kind : {Kind::kAmShort, Kind::kAmShortIov, Kind::kAmBcopy, Kind::kAmZcopy}) {
    const size_t local = 8 * static_cast<size_t>(kind);
    ASSERT_TRUE(delivers(pair, {.kind = kind, .length = 50, .local = local, .header = 16}));
    const std::string first_word = hex(pair.sender.memory().load<uint64_t>(local));
    const Text trace = log_.take();
    EXPECT_TRUE(says(trace, "<out 7 " + first_word + ">")) << describe({kind});
    EXPECT_TRUE(says(trace, "<in 7 " + first_word + ">")) << describe({kind});
  }
}

TEST_P(Tracing, GoesToTheLogFile) {
  const TemporaryFile file;
  Child child(transport(), {{"UCX_LOG_LEVEL", "data"}, {"UCX_LOG_FILE", file.path()}}, fail_a_send);
  EXPECT_TRUE(succeeds(child));
  const Text log(read_file(file.path()));
  for (const char* pattern : {kDoorbell, kSendWqe, kCqe, "Remote access error on", "likely cause"}) {
    EXPECT_TRUE(says(log, pattern));
  }
  EXPECT_TRUE(silent(child.output()));
}

TEST_P(Tracing, FreezesAtTheFirstErrorWhenAskedTo) {
  Child child(transport(), {{"UCX_BELFRY_FREEZE_ON_ERROR", "y"}}, fail_a_send);
  await("the notice", [&] { return child.output().has("frozen|freez") || !child.running(); });
  progress_for(milliseconds(200));
  EXPECT_TRUE(child.running());
  EXPECT_TRUE(says(child.output(), "(?:pid|-p) " + std::to_string(child.pid())));
}

uint64_t total(const Text& json, const std::string& counter) {
  return json.sum('"' + counter + R"(":(\d+))");
}

TEST_P(Tracing, CountersAgreeWithTheAdapters) {
  const TemporaryFile file;
  std::vector<std::pair<std::string, simulator::Growth>> adapters;
  for (const char* name : {"write", "read", "nop"}) {
    adapters.emplace_back(name, name);
  }
  adapters.emplace_back("(?:send|control|retransmits)", "send");
  {
    Pair pair(transport(),
              {.settings = {{"UCX_BELFRY_COUNTERS", file.path()}}, .memory = kRandomTrafficMemory});
    EXPECT_TRUE(carries_random_traffic(pair, 2000));
    progress_for(milliseconds(50));
  }
  const Text json(read_file(file.path()));
  EXPECT_EQ(json.count(R"(^\{"pid":\d+,"transport":")" + transport() + R"(","device":"mlx5_0:1")"), 2);
  for (const auto& [name, growth] : adapters) {
    // Each side's last words, such as UD's repeated acknowledgements, may be posted and never executed.
    EXPECT_NEAR(total(json, name), growth(), 12) << name;
  }
  EXPECT_GE(total(json, "receive"), total(json, "send"));
  EXPECT_GT(total(json, "doorbells"), 0);
  EXPECT_EQ(total(json, "send_errors"), 0);
}

TEST_P(Tracing, CountersArePrintedByAProcessThatClosesNothing) {
  Child child(transport(), {{"UCX_BELFRY_COUNTERS", "stderr"}}, [](const Channel& parent) {
    Node node(parent.transport());
    node.connect(node).send(100);
    await_messages(node, 100);
    std::exit(0);
  });
  EXPECT_TRUE(succeeds(child));
  EXPECT_EQ(child.output().count("\"counters\""), 1);
  EXPECT_GE(total(child.output(), "send"), 100);
}

Text run_belfry(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), "belfry");
  Process command(arguments);
  EXPECT_TRUE(succeeds(command));
  return command.output();
}

class LiveProcess : public TransportTest {};

TEST_P(LiveProcess, IsListedAndItsTracingGoesOnAndOff) {
  Child child(transport(), {{"PMIX_RANK", "3"}}, echo);
  Node node(transport());
  Endpoint& endpoint = child.connect(node);
  const auto traced_round_trip = [&] {
    const size_t before = child.output().count(kSendWqe);
    endpoint.send();
    await_messages(node, endpoint.sent());
    progress_for(milliseconds(5));
    return child.output().count(kSendWqe) > before;
  };
  const std::string pid = std::to_string(child.pid());
  EXPECT_FALSE(traced_round_trip());
  EXPECT_TRUE(says(run_belfry({"ps"}), "^" + pid + R"( +\S+ +3 +warn +\d+ +)" + transport() + "/mlx5_0:1"));

  run_belfry({"log", pid, "Data"});
  await("tracing to start", traced_round_trip);
  run_belfry({"log", pid, "warn"});
  await("tracing to stop", [&] { return !traced_round_trip(); });
  EXPECT_TRUE(counted_to(node, endpoint.sent()));

  Process refused({"belfry", "log", pid, "loud"});
  EXPECT_NE(refused.wait(), 0);
  EXPECT_TRUE(says(refused.output(), "loud not in .*,data,"));
}

TEST_P(LiveProcess, ThatIsStuckShowsWhomItWaitsFor) {
  Child child(transport(), {{"UCX_RC_TIMEOUT", "60s"}, {"UCX_UD_TIMEOUT", "60s"}}, [](const Channel& parent) {
    Node node(parent.transport());
    Endpoint& endpoint = parent.connect(node);
    endpoint.send(20);
    EXPECT_EQ(endpoint.flush(), UCS_OK);
    simulator::fault("quiet,partition");
    endpoint.post({.kind = Kind::kAmZcopy, .length = 777});
    endpoint.send(2);
    parent.say("stuck");
    parent.hear_blocking();  // it does not even call progress
  });
  Node node(transport());
  child.connect(node);
  child.hear();
  const Text status = run_belfry({"stat", std::to_string(child.pid())});
  EXPECT_GE(status.number(R"(\bsend (\d+))"), 23);
  EXPECT_TRUE(says(status, " pid " + std::to_string(getpid()) + R"( .* 3 +0 .*SEND.*len 777)"));
}

BELFRY_RUN_OVER(Sim, Tracing, kRc, kDc, kUd);
BELFRY_RUN_OVER(Sim, LiveProcess, kRc, kDc, kUd);

}  // namespace
}  // namespace belfry::test
