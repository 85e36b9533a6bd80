// Puts and gets beside completions that come together, and beside the flow control of messages.
#include "transport/harness/fixture.h"

namespace belfry::test {
namespace {

class RemoteWork : public TransportTest {
 protected:
  // Two gets, whose CQEs one progress call finds together. `in_first` runs in the first one's completion.
  static void get_twice(Pair& pair, const std::function<void(Completion& second)>& in_first) {
    pair.warm_up();
    Completion& first = pair.sender.completion();
    Completion& second = pair.sender.completion();
    first.then = [&] { in_first(second); };
    const simulator::Growth cqes("cqes");
    pair.endpoint.post({.kind = Kind::kGetBcopy, .length = 100, .completion = &first});
    pair.endpoint.post(
        {.kind = Kind::kGetBcopy, .length = 100, .local = 100, .remote = 100, .completion = &second});
    while (cqes() < 2) {
      simulator::step();
    }
    await(second);
    EXPECT_TRUE(same_bytes(pair.sender.memory().view(0, 200), pair.receiver.memory().view(0, 200)));
  }
};

TEST_P(RemoteWork, AFlushInACompletionWaitsForLaterResults) {
  Pair pair(transport());
  Completion& flushed = pair.sender.completion();
  get_twice(pair, [&](Completion& second) {
    flushed.then = [&second] { EXPECT_TRUE(second.done()); };
    EXPECT_EQ(uct_iface_flush(pair.sender.iface(), 0, nullptr), UCS_INPROGRESS);
    EXPECT_EQ(uct_ep_flush(pair.endpoint.get(), 0, &flushed), UCS_INPROGRESS);
  });
  EXPECT_EQ(await(flushed), UCS_OK);
}

TEST_P(RemoteWork, ProgressInACompletionDeliversLaterResults) {
  Pair pair(transport());
  get_twice(pair, [&](Completion& second) {
    uct_worker_progress(pair.sender.worker());
    EXPECT_TRUE(second.done());
  });
}

TEST_P(RemoteWork, APendingPutNeedsNoCreditFromItsTarget) {
  Pair pair(transport());
  pair.warm_up();
  pair.receiver.paused = true;
  pair.endpoint.use_up_credits();
  while (pair.endpoint.try_post({.kind = Kind::kPutShort}) == UCS_OK) {
  }
  bool posted = false;
  Pending& request = pair.sender.pending([&] {
    const ucs_status_t status = pair.endpoint.try_post({.kind = Kind::kPutShort, .local = 8, .remote = 8});
    posted = status == UCS_OK;
    return status;
  });
  ASSERT_EQ(uct_ep_pending_add(pair.endpoint.get(), &request, 0), UCS_OK);
  await("the put", [&] { return posted; });
  ASSERT_EQ(pair.endpoint.flush(), UCS_OK);
  EXPECT_TRUE(same_bytes(pair.receiver.memory().view(0, 16), pair.sender.memory().view(0, 16)));
  EXPECT_EQ(pair.endpoint.try_send(), UCS_ERR_NO_RESOURCE);
}

// After a flush for each message they are all signalled, and a grant that follows one is not.
TEST_P(RemoteWork, AFlushDoesNotWaitForAGrant) {
  Pair pair(transport(), {.settings = {{"UCX_RC_FC_WND_SIZE", "4"}}});
  Endpoint& back = pair.back();
  const simulator::Growth sends("send");
  constexpr int kRounds = 50;
  for (int round = 0; round < kRounds; ++round) {
    back.send();
    simulator::run();
    pair.endpoint.post({.kind = Kind::kPutBcopy, .length = 100});
    uct_worker_progress(pair.sender.worker());
    ASSERT_EQ(pair.endpoint.flush(), UCS_OK);
    for (int i = 0; i < 2; ++i) {
      pair.endpoint.post({.kind = Kind::kPutBcopy, .length = 100});
      ASSERT_EQ(pair.endpoint.flush(), UCS_OK);
    }
  }
  EXPECT_GT(sends(), kRounds + kRounds / 4);
}

TEST_P(RemoteWork, ABacklogOfSendCompletionsAddsNoReceiveBuffers) {
  Pair pair(transport());
  std::vector<const Endpoint*> endpoints;
  while (endpoints.size() < 20) {
    endpoints.push_back(&pair.sender.connect(pair.receiver));
  }
  Completion& done = pair.sender.completion(1000);
  for (size_t i = 0; i < 1000; ++i) {
    ASSERT_EQ(endpoints[i % 20]->try_post({.kind = Kind::kPutZcopy, .completion = &done}), UCS_INPROGRESS);
    simulator::run();
  }
  const simulator::Growth regions("live_mrs");
  EXPECT_EQ(await(done), UCS_OK);
  EXPECT_EQ(regions(), 0);
}

BELFRY_RUN_OVER(Sim, RemoteWork, kRc, kDc);

}  // namespace
}  // namespace belfry::test
