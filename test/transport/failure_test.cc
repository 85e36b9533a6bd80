// How a failure reaches the application: completions, the handler, receive errors and async events.
#include <poll.h>
#include <algorithm>

#include <array>
#include <csignal>

#include "transport/harness/fixture.h"
#include "transport/harness/unpublished.h"

namespace belfry::test {
namespace {

using std::chrono::milliseconds;

void expect_carries_on(Endpoint& endpoint, Node& receiver) {
  settle();
  receiver.inbox.clear();
  endpoint.send(1500);
  EXPECT_EQ(endpoint.flush(), UCS_OK);
  await_messages(receiver, 1500);
  EXPECT_EQ(receiver.numbers().back(), endpoint.sent() - 1);
}

// Fails the endpoint's next operation, once it has worked.
class Delivery : public TransportTest {
 protected:
  static constexpr ucs_status_t kStatus = UCS_ERR_ENDPOINT_TIMEOUT;

  static void doom(Pair& pair) {
    pair.warm_up();
    simulator::fault("quiet,syndrome=0x15");
  }
};

TEST_P(Delivery, CompletesEverythingOnceAndThenCallsTheHandlerOnce) {
  Pair pair(transport());
  doom(pair);
  std::vector<const Completion*> completions;
  const auto kinds = transfers_of(pair.sender.attributes());
  for (size_t i = 0;; ++i) {
    Completion& completion = pair.sender.completion();
    const ucs_status_t status =
        i % 10 == 9 ? uct_ep_flush(pair.endpoint.get(), 0, &completion)
                    : pair.endpoint.try_post(
                          {.kind = kinds[i % kinds.size()], .length = 100, .completion = &completion});
    if (status == UCS_ERR_NO_RESOURCE) {
      break;
    }
    if (check(status, "posting") == UCS_INPROGRESS) {
      completions.push_back(&completion);
    }
  }
  ASSERT_GT(completions.size(), 3);
  pair.sender.on_failure = [&](Endpoint& /*failed*/) {
    EXPECT_TRUE(std::ranges::all_of(completions, std::mem_fn(&Completion::done)));
  };

  const Failure failure = await_failure(pair.sender);
  settle();
  EXPECT_EQ(pair.sender.failures.size(), 1);
  EXPECT_EQ(failure.endpoint, pair.endpoint.get());
  EXPECT_EQ(failure.status, kStatus);
  EXPECT_EQ(failure.thread, std::this_thread::get_id());
  for (const Completion* completion : completions) {
    EXPECT_EQ(completion->calls, 1);
    EXPECT_LT(completion->status, UCS_OK);
  }
}

TEST_P(Delivery, LeavesOtherEndpointsAlone) {
  Pair pair(transport());
  Node bystander(transport());
  Endpoint& healthy = pair.sender.connect(bystander);
  healthy.send();
  ASSERT_EQ(healthy.flush(), UCS_OK);
  doom(pair);
  const simulator::Growth fired("faults_fired");
  pair.endpoint.fill();
  // In chaos a WQE starts some steps late, and the fault would strike the healthy endpoint's.
  while (fired() == 0 && simulator::step()) {
  }
  healthy.fill();
  EXPECT_EQ(await_failure(pair.sender).endpoint, pair.endpoint.get());
  healthy.send(2000);
  await_messages(bystander, healthy.sent());
  EXPECT_TRUE(counted_to(bystander, healthy.sent()));
  EXPECT_EQ(pair.sender.failures.size(), 1);
}

TEST_P(Delivery, SurvivesAHandlerThatDestroysTheEndpointAndMakesAnother) {
  Log::set_level(UCS_LOG_LEVEL_DIAG);
  Pair pair(transport());
  doom(pair);
  pair.endpoint.fill();
  Pending& request = pair.sender.pending([] { return UCS_ERR_NO_RESOURCE; });
  ASSERT_EQ(uct_ep_pending_add(pair.endpoint.get(), &request, 0), UCS_OK);
  Endpoint* replacement = nullptr;
  pair.sender.on_failure = [&](Endpoint& failed) {
    EXPECT_EQ(failed.purge(), std::vector<uct_pending_req_t*>{&request});
    failed.destroy();
    replacement = &pair.sender.connect(pair.receiver);
  };
  await_failure(pair.sender);
  expect_carries_on(*replacement, pair.receiver);
  EXPECT_TRUE(says(log_.take(), R"(synd 0x15.*\n.* SEND_IMM .*\n +peer: .* pid \d+)"));
}

TEST_P(Delivery, SurvivesAFailedCompletionThatDestroysTheEndpoint) {
  Pair pair(transport());
  doom(pair);
  Completion& first = start_zero_copy(pair.sender, pair.endpoint);
  const Completion& second = start_zero_copy(pair.sender, pair.endpoint);
  first.then = [&] { pair.endpoint.destroy(); };
  EXPECT_EQ(await(first), kStatus);
  EXPECT_LT(await(second), UCS_OK);
  expect_carries_on(pair.sender.connect(pair.receiver), pair.receiver);
  EXPECT_EQ(second.calls, 1);
  EXPECT_TRUE(pair.sender.failures.empty()) << "the handler was given a destroyed endpoint";
}

TEST_P(Delivery, SurvivesAHandlerThatCallsProgress) {
  Pair pair(transport());
  doom(pair);
  pair.sender.on_failure = [](Endpoint& /*failed*/) { settle(); };
  pair.endpoint.fill();
  await_failure(pair.sender);
  settle();
  EXPECT_EQ(pair.sender.failures.size(), 1);
}

TEST_P(Delivery, LeavesAnEndpointThatRefusesWorkAndCanBeClosed) {
  Pair pair(transport());
  doom(pair);
  pair.endpoint.send();
  await_failure(pair.sender);

  const simulator::Growth posted("wqes");
  auto kinds = transfers_of(pair.sender.attributes());
  if (transport() != kUd) {
    kinds.insert(kinds.end(), {Kind::kAtomicPost, Kind::kAtomicFetch});
  }
  Completion& unused = pair.sender.completion();
  for (const Kind kind : kinds) {
    EXPECT_EQ(pair.endpoint.try_post({.kind = kind, .completion = &unused}), kStatus) << describe({kind});
  }
  EXPECT_EQ(uct_ep_check(pair.endpoint.get(), 0, nullptr), kStatus);
  const ucs_status_t added =
      uct_ep_pending_add(pair.endpoint.get(), &pair.sender.pending([] { return UCS_OK; }), 0);
  EXPECT_TRUE(added == UCS_OK || added == UCS_ERR_BUSY) << ucs_status_string(added);
  EXPECT_EQ(pair.endpoint.purge().size(), added == UCS_OK ? 1 : 0);
  pair.endpoint.flush();  // with whatever status, but it ends
  EXPECT_EQ(pair.endpoint.flush(UCT_FLUSH_FLAG_CANCEL), UCS_OK);
  await("the interface's flush", [&] { return uct_iface_flush(pair.sender.iface(), 0, nullptr) == UCS_OK; });
  settle();
  EXPECT_EQ(posted(), 0);
  EXPECT_FALSE(unused.done());
  EXPECT_EQ(pair.sender.failures.size(), 1);
}

TEST_P(Delivery, OfAnInvalidationIsCanceled) {
  for (const bool busy : {false, true}) {
    Pair pair(transport());
    pair.warm_up();
    Completion& completion = pair.sender.completion();
    if (busy) {
      simulator::fault("quiet,partition");
      pair.endpoint.post({.kind = Kind::kAmZcopy, .length = 100, .completion = &completion});
    }
    ASSERT_EQ(invalidate(pair.endpoint), UCS_OK);
    EXPECT_TRUE(pair.sender.failures.empty()) << "the handler belongs to progress";
    EXPECT_EQ(await_failure(pair.sender).status, UCS_ERR_CANCELED);
    EXPECT_EQ(completion.calls, busy ? 1 : 0);
    EXPECT_EQ(completion.status, busy ? UCS_ERR_CANCELED : UCS_OK);
    EXPECT_EQ(pair.endpoint.try_send(), UCS_ERR_CANCELED);
    simulator::fault("clear");
    expect_carries_on(pair.sender.connect(pair.receiver), pair.receiver);
    EXPECT_EQ(pair.sender.failures.size(), 1);
  }
}

template <ErrorHandler kHandler, unsigned kSyndrome>
void fail_with(const Channel& parent) {
  Pair pair(parent.transport(), {.error_handler = kHandler});
  pair.warm_up();
  simulator::fault("syndrome=" + hex(kSyndrome) + ",opcode=send");
  pair.endpoint.complete(kZeroCopy);
  progress_for(milliseconds(100));
}

TEST_P(Delivery, ThatNobodyAcceptsEndsTheProcessWithTheReport) {
  for (const Child::Body body :
       {fail_with<ErrorHandler::kNone, 0x15>, fail_with<ErrorHandler::kDeclines, 0x15>,
        fail_with<ErrorHandler::kNone, 0x05>, fail_with<ErrorHandler::kDeclines, 0x04>}) {
    Child child(transport(), {{"UCX_LOG_LEVEL", "fatal"}}, body);
    EXPECT_EQ(child.wait(), 128 + SIGABRT);
    EXPECT_TRUE(says(child.output(), R"(on mlx5_0:1/IB \(synd 0x.*\n.* QP 0x\w+ wqe\[\d+\]: SEND)"));
    EXPECT_TRUE(says(child.output(), "peer: .* pid " + std::to_string(child.pid())));
    EXPECT_TRUE(says(child.output(), "likely cause"));
  }
}

TEST_P(Delivery, EndsTheProcessWhenTheFailureSettingIsFatal) {
  Child child(transport(), {{setting(transport(), "FAILURE"), "fatal"}},
              fail_with<ErrorHandler::kAccepts, 0x15>);
  EXPECT_EQ(child.wait(), 128 + SIGABRT);
  EXPECT_TRUE(says(child.output(), "Transport retry count exceeded on mlx5_0:1"));
}

BELFRY_RUN_OVER(Sim, Delivery, kRc, kDc, kUd);

class ReceiveErrors : public TransportTest {
 protected:
  // Few buffers, so that losing one to each error would soon stop everything.
  const NodeOptions few_buffers_{.settings = {{"UCX_IB_RX_QUEUE_LEN", "128"}}};
};

TEST_P(ReceiveErrors, RoutineOnesAreOnlyCountedAndGiveTheirBufferBack) {
  constexpr int kErrors = 300;
  Log::set_level(UCS_LOG_LEVEL_INFO);
  const TemporaryFile counters;
  const Environment environment({{"UCX_BELFRY_COUNTERS", counters.path()}});
  {
    Pair pair(transport(), few_buffers_);
    pair.warm_up();
    log_.take();
    const simulator::Growth fired("faults_fired");
    for (int error = 0; error < kErrors; ++error) {
      simulator::fault("clear");
      simulator::fault("quiet,recv-syndrome=0x22,vendor=" + hex(error % 2 == 0 ? 0x93 : 0x99));
      pair.endpoint.send(3);
      await_messages(pair.receiver, pair.endpoint.sent());
    }
    EXPECT_EQ(fired(), kErrors);
    EXPECT_TRUE(counted_to(pair.receiver, pair.endpoint.sent()));
    EXPECT_TRUE(pair.sender.failures.empty() && pair.receiver.failures.empty());
    EXPECT_TRUE(silent(log_.take()));
  }
  const Text json(read_file(counters.path()));
  EXPECT_EQ(json.sum(R"("receive_flushes":(\d+))"), kErrors);
  EXPECT_EQ(json.sum(R"("receive_errors":(\d+))"), 0);
}

TEST_P(ReceiveErrors, OthersAreReportedWithTheReceiveWqeAndFailOnlyTheQpsOwner) {
  Pair pair(transport(), few_buffers_);
  pair.warm_up();
  const bool owned = transport() == kRc;
  for (int round = 0; round < (owned ? 300 : 3); ++round) {
    pair.receiver.failures.clear();
    Endpoint& endpoint = pair.sender.connect(pair.receiver);
    settle();
    simulator::fault("quiet,recv-syndrome=0x04");
    endpoint.complete(kZeroCopy);
    settle();
    ASSERT_EQ(pair.receiver.failures.size(), owned ? 1 : 0);
    if (owned) {
      EXPECT_EQ(pair.receiver.failures.front().endpoint, endpoint.other_end->get());
      EXPECT_EQ(pair.receiver.failures.front().status, UCS_ERR_IO_ERROR);
      endpoint.other_end->destroy();
    }
    endpoint.destroy();
  }
  expect_carries_on(pair.endpoint, pair.receiver);
  EXPECT_TRUE(says(log_.peek(UCS_LOG_LEVEL_ERROR),
                   R"(^Local protection error on mlx5_0:1/IB \(synd 0x4 .*\n.* RECV .*lkey 0x\w+ addr 0x)"));
  Log::set_level(UCS_LOG_LEVEL_FATAL);  // the count of the rest may follow at any time
  log_.take();
}

BELFRY_RUN_OVER(Sim, ReceiveErrors, kRc, kDc, kUd);

// An event strikes a whole device, so these put the two nodes on two devices.
struct SplitPair : Pair {
  explicit SplitPair(const std::string& transport, const Settings& settings = {})
      : Pair(transport, {.device = "mlx5_0:1", .settings = settings},
             {.device = "mlx5_1:1", .settings = settings}) {
    warm_up();
  }
};

const Settings kTwoDevices{{"BELFRY_SIM_HOST", "devices=2"}};

void strike(const std::string& event) { simulator::fault("quiet,device=mlx5_0,event=" + event); }

class AsyncEvents : public TransportTest {};

TEST_P(AsyncEvents, HarmlessOnesAreQuietAndFailNothing) {
  struct Harmless {
    const char* event;
    const char* text;
    ucs_log_level_t level;
  };
  Log::set_level(UCS_LOG_LEVEL_DEBUG);
  Pair pair(transport());
  pair.warm_up();
  for (const Harmless& harmless : std::to_array<Harmless>({
           {"comm_est", "communication established", UCS_LOG_LEVEL_DEBUG},
           {"sq_drained", "send queue drained", UCS_LOG_LEVEL_DEBUG},
           {"srq_limit_reached", "SRQ limit reached", UCS_LOG_LEVEL_DEBUG},
           {"qp_last_wqe_reached", "last WQE reached", UCS_LOG_LEVEL_DEBUG},
           {"gid_change", "GID table change", UCS_LOG_LEVEL_DIAG},
           {"pkey_change", "P_Key change", UCS_LOG_LEVEL_DIAG},
           {"sm_change", "SM change", UCS_LOG_LEVEL_DIAG},
           {"client_reregister", "client reregistration", UCS_LOG_LEVEL_DIAG},
           {"port_active", "port active", UCS_LOG_LEVEL_DIAG},
       })) {
    log_.take();
    strike(harmless.event);
    await(harmless.event, [&] { return log_.peek(harmless.level).has(harmless.text); });
    expect_carries_on(pair.endpoint, pair.receiver);
    EXPECT_TRUE(silent(log_.peek(static_cast<ucs_log_level_t>(harmless.level - 1))));
  }
  EXPECT_TRUE(pair.sender.failures.empty() && pair.receiver.failures.empty());
}

TEST_P(AsyncEvents, APortFlapThatTheRetriesOutlastLosesNothing) {
  in_child(kTwoDevices + Settings{{"UCX_LOG_LEVEL", "diag"}}, [](const Channel& parent) {
    Log log;
    SplitPair pair(parent.transport(), {{"UCX_RC_TIMEOUT", "130ms"}});
    simulator::fault("quiet,device=mlx5_0,port=down");
    pair.endpoint.fill();
    await("the event", [&] { return log.peek().has("port error on port 1"); });
    EXPECT_TRUE(pair.receiver.inbox.empty());
    simulator::fault("quiet,device=mlx5_0,port=up");
    await_messages(pair.receiver, pair.endpoint.sent());
    EXPECT_TRUE(counted_to(pair.receiver, pair.endpoint.sent()));
    EXPECT_TRUE(pair.sender.failures.empty());
    EXPECT_TRUE(silent(log.peek(UCS_LOG_LEVEL_WARN)));
  });
}

TEST_P(AsyncEvents, APortThatStaysDownTimesItsEndpointsOut) {
  in_child(kTwoDevices + Settings{{"UCX_LOG_LEVEL", "diag"}}, [](const Channel& parent) {
    Log log;
    SplitPair pair(parent.transport(), impatient());
    simulator::fault("quiet,device=mlx5_0,port=down");
    EXPECT_EQ(pair.endpoint.complete(kZeroCopy), UCS_ERR_ENDPOINT_TIMEOUT);
    EXPECT_EQ(await_failure(pair.sender).status, UCS_ERR_ENDPOINT_TIMEOUT);
    await("the event", [&] { return log.peek().has("port error on port 1"); });
    EXPECT_TRUE(says(log.take(), "likely cause: .*a link went down"));
  });
}

TEST_P(AsyncEvents, ThatKillWhatEndpointsShareFailThemAllFromProgress) {
  for (const std::string event : {"device_fatal", "cq_err", "srq_err"}) {
    SCOPED_TRACE(event);
    in_child(kTwoDevices + Settings{{"EVENT", event}}, [](const Channel& parent) {
      Log log;
      SplitPair pair(parent.transport());
      Endpoint& idle = pair.sender.connect(pair.receiver);
      simulator::fault("quiet,partition");
      const Completion& completion = start_zero_copy(pair.sender, pair.endpoint);
      settle();

      // A sleeper is woken, and the handler waits for progress.
      pollfd wake{-1, POLLIN, 0};
      check(uct_iface_event_fd_get(pair.sender.iface(), &wake.fd), "uct_iface_event_fd_get");
      await("arming", [&] { return uct_iface_event_arm(pair.sender.iface(), UCT_EVENT_RECV) == UCS_OK; });
      pair.sender.paused = true;
      strike(std::getenv("EVENT"));
      await("the event fd", [&] { return poll(&wake, 1, 0) == 1; });
      progress_for(milliseconds(10));
      EXPECT_TRUE(pair.sender.failures.empty());
      pair.sender.paused = false;

      await("both handler calls", [&] { return pair.sender.failures.size() >= 2; });
      settle();
      ASSERT_EQ(pair.sender.failures.size(), 2);
      EXPECT_NE(pair.sender.failures[0].endpoint, pair.sender.failures[1].endpoint);
      EXPECT_EQ(completion.calls, 1);
      EXPECT_LT(completion.status, UCS_OK);
      EXPECT_LT(idle.try_send(), UCS_ERR_NO_RESOURCE);
      EXPECT_TRUE(says(log.peek(UCS_LOG_LEVEL_ERROR), std::string("IBV_EVENT_") + std::getenv("EVENT")));
    });
  }
}

BELFRY_RUN_OVER(Sim, AsyncEvents, kRc, kDc, kUd);

class QpEvents : public TransportTest {};

TEST_P(QpEvents, AFatalOneFailsItsEndpointAloneAndIsNamed) {
  in_child(kTwoDevices, [](const Channel& parent) {
    Log log;
    SplitPair pair(parent.transport());
    Endpoint& other = pair.sender.connect(pair.receiver);
    strike("qp_fatal,qp=rc");
    const Failure failure = await_failure(pair.sender);
    EXPECT_EQ(failure.thread, std::this_thread::get_id());
    expect_carries_on(failure.endpoint == other.get() ? pair.endpoint : other, pair.receiver);
    EXPECT_EQ(pair.sender.failures.size(), 1);
    EXPECT_TRUE(says(log.peek(UCS_LOG_LEVEL_ERROR), "IBV_EVENT_QP_FATAL"));
  });
}

TEST_P(QpEvents, TheFlushAfterAFatalOneIsCanceledAndNamesIt) {
  in_child(kTwoDevices, [](const Channel& parent) {
    Log log;
    SplitPair pair(parent.transport());
    simulator::fault("quiet,partition");
    const Completion& completion = start_zero_copy(pair.sender, pair.endpoint);
    settle();
    strike("qp_fatal,qp=rc");
    EXPECT_EQ(await(completion), UCS_ERR_CANCELED);
    EXPECT_EQ(await_failure(pair.sender).status, UCS_ERR_CANCELED);
    EXPECT_TRUE(says(log.peek(UCS_LOG_LEVEL_ERROR), "(?s)synd 0x5 .*after async event: IBV_EVENT_QP_FATAL"));
  });
}

TEST_P(QpEvents, TheReportOfADeadDeviceOutlivesAnEndpointThatWasNeverConnected) {
  // The C library then overwrites what is freed.
  in_child({{"GLIBC_TUNABLES", "glibc.malloc.perturb=165:glibc.malloc.tcache_count=0"}},
           [](const Channel& parent) {
             Log log;
             Node node(parent.transport());
             node.endpoint();
             node.on_failure = [](Endpoint& failed) { failed.destroy(); };
             strike("device_fatal");
             EXPECT_EQ(await_failure(node).status, UCS_ERR_IO_ERROR);
             EXPECT_TRUE(says(log.peek(UCS_LOG_LEVEL_ERROR), "IBV_EVENT_DEVICE_FATAL"));
           });
}

BELFRY_RUN_OVER(Sim, QpEvents, kRc);

class SharedQpEvents : public TransportTest {};

TEST_P(SharedQpEvents, AFatalOneOnAnIdleQpLeavesNothingToFlush) {
  in_child(kTwoDevices, [](const Channel& parent) {
    Log log;
    SplitPair pair(parent.transport(),
                   {{setting(parent.transport(), "TX_CQ_MODERATION"), "1"}, {"UCX_UD_TIMER_TICK", "1000s"}});
    simulator::fault("quiet,partition");
    pair.endpoint.send();
    settle();
    strike("qp_fatal,qp=ud");
    await_failure(pair.sender);
    await("the interface's flush",
          [&] { return uct_iface_flush(pair.sender.iface(), 0, nullptr) == UCS_OK; });
  });
}

BELFRY_RUN_OVER(Sim, SharedQpEvents, kUd);

}  // namespace
}  // namespace belfry::test
