// What is particular to UD, which makes its own reliability, and to DC, which shares its initiators.
#include <array>

#include "transport/harness/fixture.h"

namespace belfry::test {
namespace {

using std::chrono::milliseconds;

class Datagrams : public TransportTest {};

constexpr const char* kBadNetwork =
    "quiet,loss=10%,seed=1; quiet,duplicate=10%,seed=2; quiet,reorder=10%,seed=3";

TEST_P(Datagrams, ArriveOnceAndInOrderOverABadNetwork) {
  const simulator::Growth lost("packets_lost");
  const simulator::Growth duplicated("packets_duplicated");
  const simulator::Growth reordered("packets_reordered");
  simulator::fault(kBadNetwork);
  Pair pair(transport(), {.memory = kRandomTrafficMemory});
  Endpoint& back = pair.back();
  await("both streams", [&] {
    pair.endpoint.fill();
    back.fill();
    return std::min(pair.endpoint.sent(), back.sent()) > 3000;
  });
  EXPECT_EQ(pair.endpoint.flush(), UCS_OK);
  EXPECT_EQ(back.flush(), UCS_OK);
  settle();
  EXPECT_TRUE(counted_to(pair.receiver, pair.endpoint.sent()));
  EXPECT_TRUE(counted_to(pair.sender, back.sent()));
  EXPECT_TRUE(carries_random_traffic(pair, 2000));
  EXPECT_GT(std::min({lost(), duplicated(), reordered()}), 300);
}

TEST_P(Datagrams, ConnectWhicheverPacketIsLost) {
  for (int survivors = 0; survivors < 6; ++survivors) {
    simulator::fault("quiet,loss=100%,count=1,after=" + std::to_string(survivors));
    Pair pair(transport());
    Endpoint& back = pair.back();
    pair.endpoint.send(3);
    back.send(3);
    EXPECT_EQ(pair.endpoint.flush(), UCS_OK);
    EXPECT_EQ(back.flush(), UCS_OK);
    settle();
    EXPECT_TRUE(counted_to(pair.receiver, 3));
    EXPECT_TRUE(counted_to(pair.sender, 3));
  }
}

TEST_P(Datagrams, AreRetransmittedEverMoreRarely) {
  Pair pair(transport());
  pair.warm_up();
  settle();
  simulator::fault("quiet,partition");
  const simulator::Growth sent("send");
  pair.endpoint.send();
  await("a retransmission", [&] { return sent() >= 2; });
  progress_for(milliseconds(700));
  EXPECT_LE(sent(), 12);
  simulator::fault("clear");
  EXPECT_EQ(pair.endpoint.flush(), UCS_OK);
  settle();
  EXPECT_TRUE(counted_to(pair.receiver, 1));
}

TEST_P(Datagrams, ARetransmissionCarriesTheBytesOfTheOriginal) {
  Pair pair(transport());
  pair.warm_up();
  settle();
  std::vector<std::string> expected;
  simulator::fault("quiet,partition");
  for (const Kind kind : {Kind::kAmShort, Kind::kAmShortIov, Kind::kAmBcopy, Kind::kAmZcopy}) {
    // Only a zero-copy payload must stay; a header need not.
    expected.emplace_back(pair.sender.memory().view(0, 64));
    pair.endpoint.post({.kind = kind, .length = 64, .header = 16});
    scramble({pair.sender.memory().at(0), 16}, expected.size());
  }
  settle();
  simulator::fault("clear");
  await_messages(pair.receiver, expected.size());
  EXPECT_EQ(pair.receiver.inbox, expected);
}

TEST_P(Datagrams, OfADestroyedEndpointDoNotDisturbItsSuccessor) {
  simulator::fault("quiet,duplicate=30%,seed=1; quiet,reorder=30%,seed=2");
  Node sender(transport());
  Node receiver(transport());
  for (int round = 0; round < 30; ++round) {
    receiver.inbox.clear();
    Endpoint& endpoint = sender.connect(receiver);
    endpoint.send(20);
    ASSERT_EQ(endpoint.flush(), UCS_OK);
    await_messages(receiver, 20);
    ASSERT_TRUE(counted_to(receiver, 20));
    endpoint.destroy();
  }
}

BELFRY_RUN_OVER(Sim, Datagrams, kUd);

class BusyPeer : public TransportTest {};

TEST_P(BusyPeer, AcknowledgesWhileItComputes) {
  Child peer(transport(), {}, [](const Channel& parent) {
    Node node(parent.transport());
    parent.send_card(node.card());
    const uint64_t sent = std::stoull(parent.hear_blocking());
    EXPECT_TRUE(node.inbox.empty()) << "a handler that did not ask for it ran outside progress";
    await_messages(node, sent);
    EXPECT_TRUE(counted_to(node, sent));
  });
  Node node(transport());
  Endpoint& endpoint = node.endpoint(peer.receive_card());
  for (int round = 0; round < 3; ++round) {
    endpoint.send(5);
    EXPECT_EQ(endpoint.flush(), UCS_OK);
  }
  peer.say(std::to_string(endpoint.sent()));
  EXPECT_TRUE(succeeds(peer));
}

TEST_P(BusyPeer, IsNotTakenForDeadByASenderWhoseWindowIsFull) {
  Child peer(transport(), {}, [](const Channel& parent) {
    Node node(parent.transport());
    parent.send_card(node.card());
    const uint64_t sent = std::stoull(parent.hear_blocking());
    await_messages(node, sent);
    EXPECT_TRUE(counted_to(node, sent));
  });
  Node node(transport(), {.settings = {{"UCX_UD_TIMEOUT", "1.5s"}}});
  Endpoint& endpoint = node.endpoint(peer.receive_card());
  for (int round = 0; round < 40; ++round) {
    endpoint.fill();
    progress_for(milliseconds(50));
  }
  EXPECT_LT(endpoint.sent(), 20'000) << "the receiver buffers without a bound";
  peer.say(std::to_string(endpoint.sent()));
  EXPECT_TRUE(succeeds(peer));
  EXPECT_TRUE(node.failures.empty());
}

TEST_P(BusyPeer, RetransmitsWhileItComputes) {
  Child peer(transport(), {}, [](const Channel& parent) {
    Node node(parent.transport());
    Endpoint& endpoint = parent.connect(node);
    endpoint.send();
    EXPECT_EQ(endpoint.flush(), UCS_OK);
    simulator::fault("quiet,loss=100%,count=1");
    endpoint.send();
    parent.hear_blocking();
    EXPECT_EQ(simulator::counter("packets_lost"), 1);
  });
  Node node(transport());
  peer.connect(node);
  await_messages(node, 2);
  peer.say("done");
  EXPECT_TRUE(succeeds(peer));
}

TEST_P(BusyPeer, RunsAnAsyncHandlerWithoutProgress) {
  Node receiver(transport(), {.callback_flags = UCT_CB_FLAG_ASYNC});
  std::atomic<uint64_t> received = 0;
  receiver.on_message = [&](std::span<char> data, unsigned /*flags*/) {
    EXPECT_EQ(number_in(data), received.load());
    ++received;
    return UCS_OK;
  };
  receiver.paused = true;
  Node sender(transport());
  sender.connect(receiver).send(10);
  await("the handler", [&] { return received == 10; });
}

template <bool kCloses>
void receive_ten_and_exit(const Channel& parent) {
  Node node(parent.transport());
  parent.send_card(node.card());
  await_messages(node, 10);
  if (!kCloses) {
    std::exit(0);
  }
}

TEST_P(BusyPeer, ThatExitsNormallyLeavesNobodyWaiting) {
  for (const Child::Body body : {receive_ten_and_exit<true>, receive_ten_and_exit<false>}) {
    Child peer(transport(), {}, body);
    Node node(transport(), {.settings = {{"UCX_UD_TIMEOUT", "10s"}}});
    Endpoint& endpoint = node.endpoint(peer.receive_card());
    endpoint.send(10);
    EXPECT_TRUE(succeeds(peer));
    EXPECT_EQ(endpoint.flush(), UCS_OK);
    EXPECT_TRUE(node.failures.empty());
  }
}

BELFRY_RUN_OVER(Sim, BusyPeer, kUd);

class Initiators : public TransportTest {
 protected:
  static NodeOptions with_initiators(int count) {
    return {.settings = impatient() + Settings{{"UCX_DC_BELFRY_NUM_DCI", std::to_string(count)}}};
  }
};

TEST_P(Initiators, AFewServeManyEndpointsInOrder) {
  constexpr uint64_t kEndpoints = 100;
  constexpr uint64_t kRounds = 50;
  Node receiver(transport(), with_initiators(2));
  const simulator::Growth qps("live_qps");
  Node sender(transport(), with_initiators(2));
  std::vector<const Endpoint*> endpoints;
  for (uint64_t i = 0; i < kEndpoints; ++i) {
    endpoints.push_back(&sender.connect(receiver));
  }
  for (uint64_t number = 0; number < kEndpoints * kRounds; ++number) {
    sender.memory().store(0, number);
    endpoints[number % kEndpoints]->post({.kind = Kind::kAmShort});
  }
  await_messages(receiver, kEndpoints * kRounds);
  std::array<uint64_t, kEndpoints> seen{};
  for (const uint64_t number : receiver.numbers()) {
    ASSERT_EQ(number / kEndpoints, seen.at(number % kEndpoints)++);
  }
  EXPECT_LE(qps(), 4);  // with the target, and perhaps one for control messages
}

TEST_P(Initiators, TheOnlyOneIsRecoveredAfterEachFailure) {
  Pair pair(transport(), with_initiators(1));
  const simulator::Growth qps("live_qps");
  for (size_t round = 1; round <= 50; ++round) {
    Endpoint& doomed = pair.sender.connect(pair.receiver);
    doomed.post({.kind = Kind::kPutShort, .remote = 2 * kMemorySize});
    while (doomed.try_post({.kind = Kind::kPutBcopy, .length = 100}) == UCS_OK) {
    }
    pair.endpoint.send(round * 10);
    ASSERT_EQ(pair.endpoint.flush(), UCS_OK);
    ASSERT_EQ(pair.sender.failures.size(), round);
    ASSERT_EQ(pair.sender.failures.back().endpoint, doomed.get());
  }
  await_messages(pair.receiver, pair.endpoint.sent());
  EXPECT_TRUE(counted_to(pair.receiver, pair.endpoint.sent()));
  EXPECT_LE(qps(), 2);
}

TEST_P(Initiators, APendingEndpointGetsTheOneThatADeadPeerHeld) {
  Pair pair(transport(), with_initiators(1));
  const Card gone = Node(transport()).card();
  Endpoint& doomed = pair.sender.endpoint(gone);
  doomed.fill();
  ASSERT_EQ(pair.endpoint.try_send(), UCS_ERR_NO_RESOURCE);
  ASSERT_EQ(uct_ep_pending_add(pair.endpoint.get(),
                               &pair.sender.pending([&] { return pair.endpoint.try_send(); }), 0),
            UCS_OK);
  await_messages(pair.receiver, 1);
  EXPECT_EQ(await_failure(pair.sender).endpoint, doomed.get());
  EXPECT_EQ(pair.sender.failures.size(), 1);
}

TEST_P(Initiators, ACreditForASenderThatIsGoneFailsNobody) {
  Node receiver(transport(), with_initiators(1));
  Node survivor(transport());
  receiver.paused = true;
  {
    Node sender(transport());
    Endpoint& endpoint = sender.connect(receiver);
    for (int round = 0; round < 10; ++round) {
      endpoint.fill();
      settle();
    }
  }
  receiver.paused = false;
  settle();
  receiver.connect(survivor).send(2000);
  await_messages(survivor, 2000);
  progress_for(milliseconds(100));
  EXPECT_TRUE(counted_to(survivor, 2000));
  EXPECT_TRUE(receiver.failures.empty());
}

BELFRY_RUN_OVER(Sim, Initiators, kDc);

}  // namespace
}  // namespace belfry::test
