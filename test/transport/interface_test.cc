// What an interface says of itself and of peers, sleeping on its event fd, and threads.
#include <poll.h>

#include <array>
#include <mutex>
#include <random>

#include "transport/harness/fixture.h"
#include "transport/harness/unpublished.h"

namespace belfry::test {
namespace {

using std::chrono::milliseconds;

class Attributes : public TransportTest {};

TEST_P(Attributes, OfferWhatUcpNeedsInAddressesThatFit) {
  const Node node(transport());
  EXPECT_TRUE(node.has(UCT_IFACE_FLAG_AM_SHORT | UCT_IFACE_FLAG_AM_BCOPY | UCT_IFACE_FLAG_AM_ZCOPY |
                       UCT_IFACE_FLAG_PENDING | UCT_IFACE_FLAG_CB_SYNC | UCT_IFACE_FLAG_EP_CHECK |
                       UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE));
  EXPECT_EQ(node.has(UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_PUT_BCOPY | UCT_IFACE_FLAG_PUT_ZCOPY |
                     UCT_IFACE_FLAG_GET_BCOPY | UCT_IFACE_FLAG_GET_ZCOPY),
            transport() != kUd);
  EXPECT_EQ(node.has(UCT_IFACE_FLAG_CONNECT_TO_IFACE), transport() != kRc);
  EXPECT_TRUE(transport() != kUd || node.has(UCT_IFACE_FLAG_CB_ASYNC));
  EXPECT_LE(node.attributes().device_addr_len, 31);
  EXPECT_LE(node.attributes().iface_addr_len, 63);
  EXPECT_LE(node.attributes().ep_addr_len, 255);
}

TEST_P(Attributes, EstimatesAreThoseOfAnAdapter) {
  const Node node(transport());
  const uct_iface_attr_t& attributes = node.attributes();
  for (const Kind kind : transfers_of(attributes)) {
    const Estimate guess = estimate(node, kind);
    EXPECT_TRUE(guess.send_overhead > 1e-9 && guess.send_overhead < 1e-6) << guess.send_overhead;
    EXPECT_TRUE(guess.receive_overhead >= 0 && guess.receive_overhead < 1e-6) << guess.receive_overhead;
    EXPECT_TRUE(guess.latency > 1e-7 && guess.latency < 1e-5) << guess.latency;
    EXPECT_TRUE(guess.bandwidth > 1e8 && guess.bandwidth < 2e11) << guess.bandwidth;
    EXPECT_DOUBLE_EQ(guess.bandwidth, attributes.bandwidth.shared + attributes.bandwidth.dedicated);
  }
}

TEST_P(Attributes, AnEndpointIsConnectedToItsPeerAlone) {
  Pair pair(transport());
  Node third(transport());
  pair.warm_up();
  const Card peer =
      pair.endpoint.other_end != nullptr ? pair.endpoint.other_end->card() : pair.receiver.card();
  const Card stranger = transport() == kRc ? third.endpoint().card() : third.card();
  EXPECT_TRUE(
      uct_iface_is_reachable(pair.sender.iface(), stranger.device_address(), stranger.iface_address()));
  EXPECT_NE(is_connected(pair.endpoint, peer), false);
  EXPECT_NE(is_connected(pair.endpoint, stranger), true);
}

TEST_P(Attributes, NothingIsDeliveredWhileProgressIsDisabled) {
  Pair pair(transport());
  pair.warm_up();
  uct_iface_progress_disable(pair.receiver.iface(), UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
  pair.endpoint.send(5);
  progress_for(milliseconds(20));
  EXPECT_TRUE(pair.receiver.inbox.empty());
  await("the interface's own progress", [&] {
    uct_iface_progress(pair.receiver.iface());
    return pair.receiver.inbox.size() == 5;
  });
  uct_iface_progress_enable(pair.receiver.iface(), UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
  pair.endpoint.send(5);
  await_messages(pair.receiver, 10);
  EXPECT_TRUE(counted_to(pair.receiver, 10));
}

BELFRY_RUN_OVER(Any, Attributes, kRc, kDc, kUd);

// A node that makes no progress unless its event fd wakes it.
class Sleeper {
 public:
  Sleeper(Node& node, unsigned events) : node_(node), events_(events) {
    check(uct_iface_event_fd_get(node.iface(), &fd_.fd), "uct_iface_event_fd_get");
    node.paused = true;
    fall_asleep();
  }

  bool woken() { return poll(&fd_, 1, 0) == 1; }

  void sleep_until(std::string_view what, const std::function<bool()>& condition) {
    await(what, [&] {
      if (woken()) {
        fall_asleep();
      }
      return condition();
    });
  }

  void fall_asleep() {
    ucs_status_t status = UCS_ERR_BUSY;
    while (status == UCS_ERR_BUSY) {
      while (uct_worker_progress(node_.worker()) != 0) {
      }
      status = uct_iface_event_arm(node_.iface(), events_);
      if (status == UCS_ERR_BUSY) {
        simulator::step();
      }
    }
    check(status, "uct_iface_event_arm");
  }

 private:
  Node& node_;
  unsigned events_;
  pollfd fd_{-1, POLLIN, 0};
};

class Events : public TransportTest {};

TEST_P(Events, EveryMessageWakesASleeper) {
  Pair pair(transport());
  pair.warm_up();
  Sleeper sleeper(pair.receiver, UCT_EVENT_RECV);
  // Far more CQEs than a queue holds, so that a stale consumer index would show.
  for (size_t round = 0; round < 600; ++round) {
    for (size_t i = 0; i <= round % 30; ++i) {
      sleeper.sleep_until("room", [&] { return pair.endpoint.try_send() == UCS_OK; });
    }
    sleeper.sleep_until("a message", [&] { return pair.receiver.inbox.size() == pair.endpoint.sent(); });
  }
  EXPECT_TRUE(counted_to(pair.receiver, pair.endpoint.sent()));
}

TEST_P(Events, AMessageThatCameBeforeArmingIsNotSleptThrough) {
  Pair pair(transport());
  pair.warm_up();
  pollfd wake{-1, POLLIN, 0};
  ASSERT_EQ(uct_iface_event_fd_get(pair.receiver.iface(), &wake.fd), UCS_OK);
  for (uint64_t round = 1; round <= 20; ++round) {
    pair.receiver.paused = true;
    pair.endpoint.send();
    settle();
    const ucs_status_t status = uct_iface_event_arm(pair.receiver.iface(), UCT_EVENT_RECV);
    if (status != UCS_ERR_BUSY) {
      ASSERT_EQ(status, UCS_OK);
      await("the event fd", [&] { return poll(&wake, 1, 0) == 1; });
    }
    pair.receiver.paused = false;
    await_messages(pair.receiver, round);
  }
  EXPECT_TRUE(counted_to(pair.receiver, 20));
}

TEST_P(Events, AnIdleSleeperStaysAsleep) {
  Pair pair(transport());
  pair.endpoint.send(300);
  await_messages(pair.receiver, 300);
  ASSERT_EQ(pair.endpoint.flush(), UCS_OK);
  Sleeper sleeper(pair.receiver, UCT_EVENT_RECV | UCT_EVENT_SEND_COMP);
  int wake_ups = 0;
  for (int round = 0; round < 30; ++round) {
    progress_for(milliseconds(2));
    wake_ups += sleeper.woken() ? 1 : 0;
    sleeper.fall_asleep();
  }
  EXPECT_LE(wake_ups, 3);
}

TEST_P(Events, CompletionsAndCreditsWakeASleepingSender) {
  Pair pair(transport());
  pair.warm_up();
  Sleeper sleeper(pair.sender, UCT_EVENT_SEND_COMP);
  for (int round = 0; round < 5; ++round) {
    const Completion& completion = start_zero_copy(pair.sender, pair.endpoint);
    sleeper.fall_asleep();
    sleeper.sleep_until("the completion", [&] { return completion.done(); });
  }

  constexpr uint64_t kMessages = 5000;
  pair.endpoint.fill();
  Pending& request = pair.sender.pending([&] {
    const ucs_status_t status = pair.endpoint.try_send();
    return status == UCS_OK && pair.endpoint.sent() < kMessages ? UCS_INPROGRESS : status;
  });
  ASSERT_EQ(uct_ep_pending_add(pair.endpoint.get(), &request, 0), UCS_OK);
  sleeper.fall_asleep();
  sleeper.sleep_until("the pending request", [&] { return pair.endpoint.sent() == kMessages; });
}

BELFRY_RUN_OVER(Any, Events, kRc, kDc, kUd);

class Liveness : public TransportTest {};

TEST_P(Liveness, AFailureWakesASleeperThatOnlyWaitsToReceive) {
  Pair pair(transport(), {.settings = impatient()});
  pair.warm_up();
  simulator::fault("quiet,partition");
  pair.endpoint.send();
  Sleeper sleeper(pair.sender, UCT_EVENT_RECV);
  sleeper.sleep_until("the failure", [&] { return !pair.sender.failures.empty(); });
  EXPECT_EQ(pair.sender.failures.front().status, UCS_ERR_ENDPOINT_TIMEOUT);
}

TEST_P(Liveness, ACheckPassesALivePeerUnseenAndFindsADeadOne) {
  Child peer(transport(), {}, echo);
  Node node(transport(), {.settings = impatient("2s")});
  Endpoint& endpoint = peer.connect(node);
  endpoint.send();
  await_messages(node, 1);
  ASSERT_EQ(endpoint.flush(), UCS_OK);

  const simulator::Growth probes("wqes");
  for (int i = 0; i < 2000; ++i) {
    ASSERT_GE(uct_ep_check(endpoint.get(), 0, nullptr), UCS_OK);
    if (i % 1000 == 0) {
      progress_for(milliseconds(10));
    }
  }
  ASSERT_EQ(endpoint.flush(), UCS_OK);
  EXPECT_GT(probes(), 0);
  EXPECT_TRUE(node.failures.empty());
  EXPECT_EQ(node.inbox.size(), 1);

  peer.kill();
  ASSERT_GE(uct_ep_check(endpoint.get(), 0, nullptr), UCS_OK);
  EXPECT_EQ(await_failure(node).status, UCS_ERR_ENDPOINT_TIMEOUT);
}

TEST_P(Liveness, KeepaliveWorksIfItIsOffered) {
  Node node(transport(), {.settings = impatient(), .keepalive_seconds = 0.02});
  Node peer(transport());
  Endpoint& endpoint = node.connect(peer);
  endpoint.send();
  ASSERT_EQ(endpoint.flush(), UCS_OK);
  simulator::fault("quiet,partition");
  // Without the flag UCP does the checking.
  await("the failure", [&] {
    if (node.failures.empty() && !node.has(UCT_IFACE_FLAG_EP_KEEPALIVE)) {
      uct_ep_check(endpoint.get(), 0, nullptr);
    }
    return !node.failures.empty();
  });
  EXPECT_EQ(node.failures.front().status, UCS_ERR_ENDPOINT_TIMEOUT);
}

BELFRY_RUN_OVER(Sim, Liveness, kRc, kDc, kUd);

void in_threads(size_t count, const std::function<void(size_t)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (size_t index = 0; index < count; ++index) {
    threads.emplace_back([&body, index] { EXPECT_NO_THROW(body(index)); });
  }
}

class Threads : public TransportTest {};

TEST_P(Threads, EachWithItsOwnWorkerRunSideBySide) {
  const std::string& name = transport();
  in_threads(3, [&](size_t /*index*/) {
    for (int round = 0; round < 3; ++round) {
      Pair pair(name, {.memory = kRandomTrafficMemory});
      EXPECT_TRUE(carries_random_traffic(pair, 1000));
    }
  });
}

TEST_P(Threads, TakeTurnsOnOneWorker) {
  // UCP asks for "multi" and holds a lock of its own.
  for (const auto mode : {UCS_THREAD_MODE_SERIALIZED, UCS_THREAD_MODE_MULTI}) {
    constexpr uint64_t kMessages = 5000;
    Pair pair(transport(), {.thread_mode = mode});
    std::mutex turn;
    in_threads(3, [&](size_t /*index*/) {
      await("every message", [&] {
        const std::scoped_lock lock(turn);
        if (pair.endpoint.sent() < kMessages) {
          pair.endpoint.try_send();
        }
        uct_worker_progress(pair.sender.worker());
        uct_worker_progress(pair.receiver.worker());
        return pair.receiver.inbox.size() >= kMessages;
      });
    });
    EXPECT_TRUE(counted_to(pair.receiver, kMessages));
  }
}

TEST_P(Threads, RegisterInOneDomainWhileAnotherSends) {
  Pair pair(transport(), {.memory = kRandomTrafficMemory});
  const Pages pages(64 * 4096);
  const std::jthread others([&] {
    in_threads(3, [&](size_t index) {
      std::mt19937 random(index);
      for (int i = 0; i < 500; ++i) {
        const Region region(pair.sender.domain(),
                            pages.bytes().subspan(random() % 200'000, 1 + random() % 50'000));
        region.grant();
      }
    });
  });
  EXPECT_TRUE(carries_random_traffic(pair, 3000));
}

BELFRY_RUN_OVER(Any, Threads, kRc, kDc, kUd);

}  // namespace
}  // namespace belfry::test
