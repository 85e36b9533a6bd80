// What is particular to DC, whose endpoints share initiators.
#include <array>

#include "transport/harness/fixture.h"

namespace belfry::test {
namespace {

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
  endpoints.reserve(kEndpoints);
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
  progress_for(std::chrono::milliseconds(100));
  EXPECT_TRUE(counted_to(survivor, 2000));
  EXPECT_TRUE(receiver.failures.empty());
}

TEST_P(Initiators, GrantsToSendersThatAreGoneLeaveSomeForTheUser) {
  constexpr int kInitiators = 4;
  Node receiver(transport(), {.settings = {{"UCX_DC_BELFRY_NUM_DCI", std::to_string(kInitiators)},
                                           {"UCX_DC_BELFRY_TIMEOUT", "100s"}}});
  Node survivor(transport());
  receiver.paused = true;
  for (int i = 0; i < 2 * kInitiators; ++i) {
    Node sender(transport(), {.settings = {{"UCX_DC_BELFRY_FC_WND_SIZE", "4"}}});
    sender.connect(receiver).use_up_credits();
  }
  const simulator::Growth grants("send");
  receiver.paused = false;
  settle();
  EXPECT_EQ(grants(), kInitiators / 2);
  receiver.connect(survivor).send(2000);
  await_messages(survivor, 2000);
  EXPECT_TRUE(counted_to(survivor, 2000));
  EXPECT_TRUE(receiver.failures.empty());
}

TEST_P(Initiators, AGrantThatWaitsBehindThoseToTheDeadIsSentInTheEnd) {
  const NodeOptions small_window{.settings = {{"UCX_DC_BELFRY_FC_WND_SIZE", "4"}}};
  Pair pair(transport(), small_window, with_initiators(2));
  pair.receiver.paused = true;
  for (int i = 0; i < 3; ++i) {
    Node(transport(), small_window).connect(pair.receiver).use_up_credits();
  }
  pair.endpoint.use_up_credits();
  const simulator::Growth lost_grants("error_cqes");
  pair.receiver.paused = false;
  pair.endpoint.send();
  EXPECT_GE(lost_grants(), 3);
  EXPECT_EQ(pair.endpoint.flush(), UCS_OK);
  EXPECT_TRUE(pair.receiver.failures.empty());
}

TEST_P(Initiators, AStarvedSenderIsOwedOneGrantHoweverOftenItAsked) {
  Pair pair(transport(), {.settings = {{"UCX_DC_BELFRY_FC_WND_SIZE", "4"}}});
  pair.receiver.paused = true;
  pair.endpoint.use_up_credits();
  const simulator::Growth repeats("receives");
  await("two more requests", [&] { return repeats() >= 2; });
  settle();
  const simulator::Growth grants("send");
  pair.receiver.paused = false;
  settle();
  EXPECT_EQ(grants(), 1);
  pair.endpoint.send(100);
  await_messages(pair.receiver, pair.endpoint.sent());
  EXPECT_TRUE(counted_to(pair.receiver, pair.endpoint.sent()));
}

BELFRY_RUN_OVER(Sim, Initiators, kDc);

}  // namespace
}  // namespace belfry::test
