// What is particular to UD, which makes its own reliability.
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

TEST_P(Datagrams, AreSentAgainAfterAPauseOfOurOwnLongerThanTheTimeout) {
  Child child(transport(), impatient("1s"), [](const Channel& parent) {
    Pair pair(parent.transport());
    pair.warm_up();
    const simulator::Growth lost("packets_lost");
    simulator::fault("quiet,partition");
    pair.endpoint.send();
    await("a retransmission", [&] { return lost() >= 2; });
    parent.say("stop me");
    parent.hear_blocking();
    progress_for(milliseconds(20));
    simulator::fault("clear");
    EXPECT_EQ(pair.endpoint.flush(), UCS_OK);
    await_messages(pair.receiver, 1);
    EXPECT_TRUE(pair.sender.failures.empty());
  });
  child.hear();
  child.stop();
  std::this_thread::sleep_for(milliseconds(1300));
  child.resume();
  child.say("go on");
  EXPECT_TRUE(succeeds(child));
}

TEST_P(Datagrams, AThreadThatStaysInAHandlerDoesNotHoldUpTheExit) {
  Child child(transport(), {}, [](const Channel& parent) {
    std::atomic<bool> is_inside = false;
    std::thread([&] {
      Pair pair(parent.transport());
      pair.receiver.on_message = [&](std::span<char> /*data*/, unsigned /*flags*/) {
        is_inside = true;
        std::this_thread::sleep_for(std::chrono::hours(1));
        return UCS_OK;
      };
      pair.endpoint.send();
      await_messages(pair.receiver, 1);
    }).detach();
    await("the handler", [&] { return is_inside.load(); });
  });
  EXPECT_TRUE(succeeds(child));
}

TEST_P(Datagrams, FlowAgainAfterASendErrorOnceTheQpHasDrained) {
  Pair pair(transport());
  pair.warm_up();
  Endpoint& other = pair.sender.connect(pair.receiver);
  const simulator::Growth last_wqe_events("async_events");
  simulator::fault("quiet,syndrome=0x04");
  pair.endpoint.send();
  await_failure(pair.sender);
  other.send(10);
  EXPECT_EQ(last_wqe_events(), 1);
  EXPECT_EQ(other.flush(), UCS_OK);
  EXPECT_TRUE(counted_to(pair.receiver, 10));
  EXPECT_TRUE(says(log_.take(), "Local protection error"));
}

TEST_P(Datagrams, ThatAReceiveErrorFlushesAreSentAgain) {
  Pair pair(transport());
  Endpoint& back = pair.back();
  back.send();
  ASSERT_EQ(back.flush(), UCS_OK);
  settle();
  simulator::fault("quiet,recv-syndrome=0x04");
  pair.endpoint.send();
  simulator::run();
  const simulator::Growth flushed("flush_cqes");
  ASSERT_EQ(back.try_send(), UCS_OK);
  simulator::run();
  EXPECT_GE(flushed(), 1);
  EXPECT_EQ(back.flush(), UCS_OK);
  await_messages(pair.sender, 2);
  EXPECT_TRUE(counted_to(pair.sender, 2));
  EXPECT_TRUE(pair.receiver.failures.empty());
  EXPECT_TRUE(says(log_.take(), "Local protection error"));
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

TEST_P(Datagrams, PastAGapLeaveABufferForTheMissingOne) {
  Pair pair(transport(), {}, {.settings = {{"UCX_IB_RX_MAX_BUFS", "32"}}});
  pair.warm_up();
  const simulator::Growth lost("packets_lost");
  simulator::fault("quiet,loss=100%,count=1");
  for (int i = 0; i < 100; ++i) {
    pair.endpoint.send();
    simulator::step();
    uct_worker_progress(pair.receiver.worker());
  }
  await_messages(pair.receiver, 100);
  EXPECT_TRUE(counted_to(pair.receiver, 100));
  EXPECT_GE(lost(), 1);  // chaos loses more
}

TEST_P(Datagrams, PastAGapAreGivenUpWhenTheSenderFallsSilent) {
  Pair pair(transport(), {.settings = {{"UCX_UD_TIMER_TICK", "3.6s"}}}, {});
  pair.warm_up();
  settle();
  simulator::fault("quiet,loss=100%,count=1");
  pair.endpoint.send(10);
  simulator::run();
  simulator::fault("quiet,partition");
  progress_for(milliseconds(3400));
  simulator::fault("clear");
  const simulator::Growth sends("send");
  await_messages(pair.receiver, 10);
  EXPECT_TRUE(counted_to(pair.receiver, 10));
  EXPECT_GE(sends(), 10);
}

TEST_P(Datagrams, ADeadPeerIsNoticedWhileOthersKeepTheReceiverBehind) {
  Node busy(transport(), {.settings = impatient() + Settings{{"UCX_IB_RX_MAX_POLL", "1"}}});
  Node source(transport());
  busy.on_message = [](std::span<char> /*data*/, unsigned /*flags*/) { return UCS_OK; };
  Endpoint& flood = source.connect(busy);
  Endpoint& doomed = busy.endpoint(Node(transport()).card());
  doomed.send();
  await("the timeout", [&] {
    flood.fill();
    return !busy.failures.empty();
  });
  EXPECT_EQ(busy.failures.front().endpoint, doomed.get());
  EXPECT_GT(flood.sent(), 1000);
}

TEST_P(Datagrams, FromMoreStreamsThanTheTableStartsWithStayApart) {
  constexpr uint64_t kStreams = 5000;
  Node sender(transport());
  Node receiver(transport());
  std::vector<Endpoint*> endpoints;
  while (endpoints.size() < kStreams) {
    endpoints.push_back(&sender.connect(receiver));
  }
  for (uint64_t round = 0; round < 3; ++round) {
    for (Endpoint* endpoint : endpoints) {
      endpoint->send();
    }
    await("the flush", [&] { return uct_iface_flush(sender.iface(), 0, nullptr) == UCS_OK; });
    await_messages(receiver, kStreams);
    ASSERT_EQ(receiver.numbers(), std::vector<uint64_t>(kStreams, round));
    receiver.inbox.clear();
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

}  // namespace
}  // namespace belfry::test
