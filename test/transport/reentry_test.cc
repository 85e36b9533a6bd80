// Callbacks that call back in.
#include <array>

#include "transport/harness/fixture.h"

namespace belfry::test {
namespace {

using std::chrono::milliseconds;

// Unlike await() it does not throw, so a callback may use it.
bool comes_true(const std::function<bool()>& condition) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  await("time to pass", [&] { return condition() || std::chrono::steady_clock::now() > end; });
  return condition();
}

class ReentryDc : public TransportTest {};

TEST_P(ReentryDc, ProgressInACompletionStrandsNoPendingRequest) {
  Pair pair(transport(), {.settings = {{"UCX_DC_BELFRY_NUM_DCI", "1"}}});
  Endpoint& other = pair.sender.connect(pair.receiver);
  pair.warm_up();
  Completion& put = pair.sender.completion();
  Completion& flushed = pair.sender.completion();
  put.then = [&] {
    if (other.try_send() == UCS_ERR_NO_RESOURCE) {
      EXPECT_EQ(uct_ep_pending_add(other.get(), &pair.sender.pending([&] { return other.try_send(); }), 0),
                UCS_OK);
    }
    uct_worker_progress(pair.sender.worker());
  };
  pair.endpoint.post({.kind = Kind::kPutZcopy, .completion = &put});
  ASSERT_EQ(uct_ep_flush(pair.endpoint.get(), 0, &flushed), UCS_INPROGRESS);
  await(flushed);
  EXPECT_TRUE(comes_true([&] { return pair.receiver.inbox.size() == 1; }));
}

TEST_P(ReentryDc, ACompletionCanWaitForTheInitiator) {
  Pair pair(transport(), {.settings = {{"UCX_DC_BELFRY_NUM_DCI", "1"}}});
  Endpoint& other = pair.sender.connect(pair.receiver);
  pair.warm_up();
  Completion& put = pair.sender.completion();
  put.then = [&] {
    EXPECT_TRUE(comes_true([&] { return other.sent() == 1 || other.try_send() == UCS_OK; }));
  };
  pair.endpoint.post({.kind = Kind::kPutBcopy});
  pair.endpoint.post({.kind = Kind::kPutZcopy, .completion = &put});
  await(put);
}

BELFRY_RUN_OVER(Sim, ReentryDc, kDc);

class Reentry : public TransportTest {};

TEST_P(Reentry, ProgressInACompletionFinishesTheFlushBehindIt) {
  Pair pair(transport());
  pair.warm_up();
  Completion& sent = pair.sender.completion();
  Completion& flushed = pair.sender.completion();
  sent.then = [&] { EXPECT_TRUE(comes_true([&] { return flushed.done(); })); };
  pair.endpoint.post({.kind = Kind::kAmZcopy, .length = 100, .completion = &sent});
  ASSERT_EQ(uct_ep_flush(pair.endpoint.get(), 0, &flushed), UCS_INPROGRESS);
  await(flushed);
}

TEST_P(Reentry, ProgressInAHandlerGivesBuffersBack) {
  Pair pair(transport(), {}, {.settings = {{"UCX_IB_RX_QUEUE_LEN", "8"}}});
  pair.warm_up();
  size_t count = 0;
  pair.receiver.on_message = [&](std::span<char> /*data*/, unsigned /*flags*/) {
    if (++count == 8) {
      pair.endpoint.send();
      EXPECT_TRUE(comes_true([&] { return count == 9; }));
    }
    return UCS_OK;
  };
  pair.endpoint.send(8);
  simulator::run();
  await("all messages", [&] { return count == 9; });
}

BELFRY_RUN_OVER(Sim, Reentry, kRc, kDc, kUd);

class ReentryUd : public TransportTest {};

TEST_P(ReentryUd, ProgressInACompletionDeliversLaterOnes) {
  Pair pair(transport());
  pair.warm_up();
  Completion& first = pair.sender.completion();
  Completion& second = pair.sender.completion();
  first.then = [&] { EXPECT_TRUE(comes_true([&] { return second.done(); })); };
  pair.endpoint.post({.kind = Kind::kAmZcopy, .length = 100, .completion = &first});
  pair.endpoint.post({.kind = Kind::kAmZcopy, .length = 100, .completion = &second});
  simulator::run();
  await(second);
}

TEST_P(ReentryUd, AFlushInALateCompletionSeesEveryEndpoint) {
  Pair pair(transport());
  Endpoint& unanswered = pair.sender.endpoint(Node(transport()).card());
  pair.warm_up();
  Completion& sent = pair.sender.completion();
  Completion& never = pair.sender.completion();
  sent.then = [&] { EXPECT_EQ(uct_iface_flush(pair.sender.iface(), 0, nullptr), UCS_INPROGRESS); };
  pair.endpoint.post({.kind = Kind::kAmZcopy, .length = 100, .completion = &sent});
  unanswered.post({.kind = Kind::kAmZcopy, .length = 100, .completion = &never});
  pair.sender.paused = true;  // the async thread takes the acknowledgement
  progress_for(milliseconds(400));
  pair.sender.paused = false;
  await(sent);
  EXPECT_FALSE(never.done());
}

BELFRY_RUN_OVER(Sim, ReentryUd, kUd);

class ReentryReliable : public TransportTest {
 protected:
  // The second get must not write once `end` has returned true.
  static void end_in_first(const std::function<bool(Endpoint&)>& end) {
    Pair pair(transport());
    pair.warm_up();
    Completion& first = pair.sender.completion();
    Completion& second = pair.sender.completion();
    bool is_ours = false;
    first.then = [&] {
      is_ours = end(pair.endpoint);
      std::fill_n(pair.sender.memory().at(100), 100, 'x');
    };
    pair.endpoint.post({.kind = Kind::kGetBcopy, .length = 100, .completion = &first});
    pair.endpoint.post({.kind = Kind::kGetBcopy, .length = 100, .local = 100, .completion = &second});
    simulator::run();
    await(second);
    EXPECT_TRUE(!is_ours || same_bytes(pair.sender.memory().view(100, 100), std::string(100, 'x')));
  }
};

TEST_P(ReentryReliable, ACancelInACompletionWaitsForLaterResults) {
  end_in_first([](Endpoint& ep) { return uct_ep_flush(ep.get(), UCT_FLUSH_FLAG_CANCEL, nullptr) == UCS_OK; });
}

TEST_P(ReentryReliable, DestroyingInACompletionEndsLaterResults) {
  end_in_first([](Endpoint& ep) {
    ep.destroy();
    return true;
  });
}

TEST_P(ReentryReliable, AFailedGrowthLeavesTheLastBuffersInUse) {
  const NodeOptions options{
      .settings = {{"UCX_IB_RX_MAX_BUFS", "129"}, {"UCX_RC_FC_WND_SIZE", "64"}, {"UCX_IB_RX_MAX_POLL", "1"}}};
  Pair pair(transport(), options);
  std::vector<char*> kept;
  size_t count = 0;
  pair.receiver.on_message = [&](std::span<char> data, unsigned /*flags*/) {
    if (++count > 126) {
      return UCS_OK;
    }
    kept.push_back(data.data());
    return UCS_INPROGRESS;
  };
  for (int i = 0; i < 126; ++i) {
    pair.endpoint.post({.kind = Kind::kAmBcopy, .length = 200});
  }
  await("the kept ones", [&] { return count == 126; });
  settle();
  const std::array<Endpoint*, 2> back{&pair.receiver.connect(pair.sender),
                                      &pair.receiver.connect(pair.sender)};
  Completion& done = pair.receiver.completion(100);
  for (int i = 0; i < 100; ++i) {
    ASSERT_EQ(back.at(i % 2)->try_post({.kind = Kind::kPutZcopy, .completion = &done}), UCS_INPROGRESS);
    simulator::run();
  }
  pair.endpoint.send(10);
  simulator::run();
  EXPECT_TRUE(comes_true([&] { return count == 136; })) << count;
  for (char* descriptor : kept) {
    uct_iface_release_desc(descriptor);
  }
  await("the rest", [&] { return count == 136; });
}

TEST_P(ReentryReliable, APendingPutIsNotTakenForAMessageBehindIt) {
  Pair pair(transport());
  pair.warm_up();
  pair.receiver.paused = true;
  pair.endpoint.use_up_credits();
  Pending& message = pair.sender.pending([&] { return pair.endpoint.try_send(); });
  Pending& first = pair.sender.pending([&] {
    const ucs_status_t status = pair.endpoint.try_post({.kind = Kind::kPutShort});
    if (status == UCS_OK) {
      EXPECT_EQ(uct_ep_pending_add(pair.endpoint.get(), &message, 0), UCS_OK);
    }
    return status;
  });
  bool posted = false;
  Pending& second = pair.sender.pending([&] {
    const ucs_status_t status = pair.endpoint.try_post({.kind = Kind::kPutShort});
    posted = status == UCS_OK;
    return status;
  });
  ASSERT_EQ(uct_ep_pending_add(pair.endpoint.get(), &first, 0), UCS_OK);
  ASSERT_EQ(uct_ep_pending_add(pair.endpoint.get(), &second, 0), UCS_OK);
  EXPECT_TRUE(comes_true([&] { return posted; }));
}

BELFRY_RUN_OVER(Sim, ReentryReliable, kRc, kDc);

}  // namespace
}  // namespace belfry::test
