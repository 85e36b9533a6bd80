// Pending queues, flushes, and endpoints that end with work in flight.
#include <algorithm>
#include <array>

#include "transport/harness/fixture.h"

namespace belfry::test {
namespace {

void add_pending(const Endpoint& endpoint, Pending& request) {
  check(uct_ep_pending_add(endpoint.get(), &request, 0), "uct_ep_pending_add");
}

class PendingQueue : public TransportTest {};

TEST_P(PendingQueue, RefusesARequestWhileThereAreResources) {
  Pair pair(transport());
  pair.warm_up();
  EXPECT_EQ(uct_ep_pending_add(pair.endpoint.get(), &pair.sender.pending(nullptr), 0), UCS_ERR_BUSY);
  EXPECT_EQ(pair.endpoint.try_send(), UCS_OK);
}

TEST_P(PendingQueue, TakesARequestAfterAnyOperationFoundNoResources) {
  Pair pair(transport());
  pair.warm_up();
  for (const Kind kind : transfers_of(pair.sender.attributes())) {
    const Operation operation{.kind = kind, .length = 100};
    ucs_status_t status = UCS_OK;
    while (status >= UCS_OK) {
      status = pair.endpoint.try_post(operation);
    }
    ASSERT_EQ(status, UCS_ERR_NO_RESOURCE) << describe(operation);
    bool posted = false;
    add_pending(pair.endpoint, pair.sender.pending([&] {
      posted = pair.endpoint.try_post(operation) >= UCS_OK;
      return posted ? UCS_OK : UCS_ERR_NO_RESOURCE;
    }));
    await(describe(operation), [&] { return posted; });
    ASSERT_EQ(pair.endpoint.flush(), UCS_OK);
  }
}

TEST_P(PendingQueue, KeepsItsOrderAndLetsNoSendPass) {
  constexpr uint64_t kRequests = 3000;
  Pair pair(transport());
  pair.warm_up();
  pair.endpoint.fill();
  const uint64_t first = pair.endpoint.sent();
  for (uint64_t number = first; number < first + kRequests; ++number) {
    add_pending(pair.endpoint, pair.sender.pending([&, number] {
      EXPECT_EQ(pair.endpoint.sent(), number);
      return pair.endpoint.try_send();
    }));
  }
  await("the queue to empty", [&] {
    const bool empty = pair.endpoint.sent() == first + kRequests;
    return empty || pair.endpoint.try_send() != UCS_ERR_NO_RESOURCE;
  });
  await_messages(pair.receiver, first + kRequests);
  EXPECT_TRUE(counted_to(pair.receiver, first + kRequests));
}

TEST_P(PendingQueue, LetsNoSendFromACompletionPass) {
  Pair pair(transport());
  pair.warm_up();
  Completion& completion = start_zero_copy(pair.sender, pair.endpoint);
  ucs_status_t from_completion = UCS_OK;
  completion.then = [&] { from_completion = pair.endpoint.try_send(); };
  pair.endpoint.fill();
  add_pending(pair.endpoint,
              pair.sender.pending([&] { return completion.done() ? UCS_OK : UCS_ERR_NO_RESOURCE; }));
  await(completion);
  EXPECT_EQ(from_completion, UCS_ERR_NO_RESOURCE);
}

TEST_P(PendingQueue, CallsAnUnfinishedRequestAgainBeforeTheNext) {
  Pair pair(transport());
  pair.warm_up();
  pair.endpoint.fill();
  const uint64_t end = pair.endpoint.sent() + 2000;
  add_pending(pair.endpoint, pair.sender.pending([&] {
    const ucs_status_t status = pair.endpoint.try_send();
    return status == UCS_OK && pair.endpoint.sent() < end ? UCS_INPROGRESS : status;
  }));
  uint64_t sent_before_second = 0;
  add_pending(pair.endpoint, pair.sender.pending([&] {
    sent_before_second = pair.endpoint.sent();
    return UCS_OK;
  }));
  await("the second request", [&] { return sent_before_second != 0; });
  EXPECT_EQ(sent_before_second, end);
}

TEST_P(PendingQueue, StarvesNoEndpoint) {
  constexpr size_t kEndpoints = 20;  // more than there are DC initiators
  constexpr uint64_t kShare = 600;
  // The endpoints compete for few buffers, and each request is insatiable.
  Node sender(transport(), {.settings = {{"UCX_IB_TX_MAX_BUFS", "64"}}});
  Node receiver(transport());
  receiver.on_message = [](std::span<char> /*data*/, unsigned /*flags*/) { return UCS_OK; };
  std::array<uint64_t, kEndpoints> served{};
  for (uint64_t& count : served) {
    const Endpoint& endpoint = sender.connect(receiver);
    const Operation operation{.kind = Kind::kAmBcopy, .length = 1000};
    while (endpoint.try_post(operation) == UCS_OK) {
    }
    add_pending(endpoint, sender.pending([&endpoint, &count, operation] {
      const ucs_status_t status = endpoint.try_post(operation);
      count += status == UCS_OK ? 1 : 0;
      return status == UCS_OK ? UCS_INPROGRESS : status;
    }));
  }
  await("every endpoint's share", [&] { return *std::ranges::min_element(served) >= kShare; });
  EXPECT_LE(*std::ranges::max_element(served), 5 * kShare);
}

TEST_P(PendingQueue, PurgeReturnsOneEndpointsRequestsInOrder) {
  Pair pair(transport());
  Endpoint& other = pair.sender.connect(pair.receiver);
  pair.endpoint.fill();
  other.fill();
  std::vector<uct_pending_req_t*> requests;
  for (int i = 0; i < 10; ++i) {
    Pending& request = pair.sender.pending([] {
      ADD_FAILURE() << "a purged request was called";
      return UCS_OK;
    });
    add_pending(pair.endpoint, request);
    requests.push_back(&request);
  }
  const uint64_t sent = other.sent();
  add_pending(other, pair.sender.pending([&] { return other.try_send(); }));

  EXPECT_EQ(pair.endpoint.purge(), requests);
  EXPECT_TRUE(pair.endpoint.purge().empty());
  await("the other endpoint's request", [&] { return other.sent() > sent; });
  pair.endpoint.send();
  EXPECT_EQ(pair.endpoint.flush(), UCS_OK);
}

TEST_P(PendingQueue, ARequestMayBeAFlush) {
  Pair pair(transport());
  pair.warm_up();
  pair.endpoint.fill();
  add_pending(pair.endpoint, pair.sender.pending([&] { return pair.endpoint.try_send(); }));
  Completion& flushed = pair.sender.completion();
  EXPECT_EQ(uct_ep_flush(pair.endpoint.get(), 0, &flushed), UCS_ERR_NO_RESOURCE);
  add_pending(pair.endpoint, pair.sender.pending([&] {
    const ucs_status_t status = uct_ep_flush(pair.endpoint.get(), 0, &flushed);
    flushed.calls += status == UCS_OK ? 1 : 0;
    return status == UCS_INPROGRESS ? UCS_OK : status;
  }));
  EXPECT_EQ(await(flushed), UCS_OK);
  pair.sender.paused = true;
  await_messages(pair.receiver, pair.endpoint.sent());
}

BELFRY_RUN_OVER(Any, PendingQueue, kRc, kDc, kUd);

class Flush : public TransportTest {};

TEST_P(Flush, OfAnIdleEndpointIsOverAtOnce) {
  Pair pair(transport());
  pair.warm_up();
  Completion& completion = pair.sender.completion();
  EXPECT_EQ(uct_ep_flush(pair.endpoint.get(), 0, &completion), UCS_OK);
  await("the interface", [&] { return uct_iface_flush(pair.sender.iface(), 0, nullptr) == UCS_OK; });
  EXPECT_FALSE(completion.done());
}

TEST_P(Flush, EndsOnlyWhenTheSenderIsNoLongerNeeded) {
  Pair pair(transport());
  const std::array<std::function<ucs_status_t()>, 3> ways{
      [&] { return pair.endpoint.flush(); }, [&] { return uct_ep_flush(pair.endpoint.get(), 0, nullptr); },
      [&] { return uct_iface_flush(pair.sender.iface(), 0, nullptr); }};
  for (size_t burst = 1; burst < 100; ++burst) {
    pair.endpoint.send(burst);
    await("the flush", [&] { return ways.at(burst % 3)() == UCS_OK; });
    pair.sender.paused = true;
    await_messages(pair.receiver, pair.endpoint.sent());
    pair.sender.paused = false;
  }
  EXPECT_TRUE(counted_to(pair.receiver, pair.endpoint.sent()));
}

TEST_P(Flush, ManyAtOnceCompleteInOrderAfterTheirOperations) {
  Pair pair(transport());
  pair.warm_up();
  std::vector<uint64_t> order;
  const auto numbered = [&](uint64_t number) {
    Completion& completion = pair.sender.completion();
    completion.then = [&order, number] { order.push_back(number); };
    return &completion;
  };
  for (uint64_t number = 0; number < 24; number += 3) {
    pair.endpoint.post({.kind = Kind::kAmZcopy, .length = 100, .completion = numbered(number)});
    ASSERT_EQ(uct_ep_flush(pair.endpoint.get(), 0, numbered(number + 1)), UCS_INPROGRESS);
    ASSERT_EQ(uct_ep_flush(pair.endpoint.get(), 0, numbered(number + 2)), UCS_INPROGRESS);
  }
  await("every completion", [&] { return order.size() >= 24; });
  EXPECT_EQ(order, numbers_below(24));
}

TEST_P(Flush, DoesNotWaitForLaterOperations) {
  Pair pair(transport());
  pair.warm_up();
  pair.endpoint.send();
  Completion& completion = pair.sender.completion();
  ASSERT_EQ(uct_ep_flush(pair.endpoint.get(), 0, &completion), UCS_INPROGRESS);
  await("the flush", [&] {
    pair.endpoint.fill();
    return completion.done();
  });
  EXPECT_EQ(completion.status, UCS_OK);
}

TEST_P(Flush, OfAnInterfaceCoversEveryEndpoint) {
  Pair pair(transport());
  Completion& completion = pair.sender.completion(30);
  for (int i = 0; i < 30; ++i) {
    pair.sender.connect(pair.receiver)
        .post({.kind = Kind::kAmZcopy, .length = 99, .completion = &completion});
  }
  await("the flush", [&] { return uct_iface_flush(pair.sender.iface(), 0, nullptr) == UCS_OK; });
  EXPECT_TRUE(completion.done());
}

BELFRY_RUN_OVER(Any, Flush, kRc, kDc, kUd);

// The simulator stands still between steps, so what a test has just posted is certainly in flight.
class InFlight : public TransportTest {
 protected:
  static std::vector<const Completion*> post_some(Pair& pair) {
    std::vector<const Completion*> completions;
    for (const Kind kind : transfers_of(pair.sender.attributes())) {
      Completion& completion = pair.sender.completion();
      if (pair.endpoint.post({.kind = kind, .length = 100, .completion = &completion}) == UCS_INPROGRESS) {
        completions.push_back(&completion);
      }
    }
    return completions;
  }

  static void expect_new_endpoint_works(Pair& pair) {
    settle();
    pair.receiver.inbox.clear();
    pair.sender.connect(pair.receiver).send(2000);
    await_messages(pair.receiver, 2000);
    EXPECT_TRUE(counted_to(pair.receiver, 2000));
    EXPECT_TRUE(pair.sender.failures.empty());
  }
};

TEST_P(InFlight, FlushWithCancelEndsEverythingAndCallsNoHandler) {
  Pair pair(transport());
  pair.warm_up();
  simulator::fault("partition,quiet");
  const auto completions = post_some(pair);
  pair.endpoint.fill();
  Completion& flushed = pair.sender.completion();
  const ucs_status_t status =
      with_resources([&] { return uct_ep_flush(pair.endpoint.get(), UCT_FLUSH_FLAG_CANCEL, &flushed); });
  ASSERT_GE(status, UCS_OK);
  if (status == UCS_INPROGRESS) {
    await(flushed);
  }
  for (const Completion* completion : completions) {
    EXPECT_EQ(completion->calls, 1);
    EXPECT_EQ(completion->status, UCS_ERR_CANCELED);
  }
  pair.endpoint.destroy();
  simulator::fault("clear");
  expect_new_endpoint_works(pair);
}

TEST_P(InFlight, DestroyingACancelledEndpointCompletesEverythingAtOnce) {
  Pair pair(transport());
  pair.warm_up();
  auto completions = post_some(pair);
  Completion& flushed = pair.sender.completion();
  ASSERT_EQ(uct_ep_flush(pair.endpoint.get(), UCT_FLUSH_FLAG_CANCEL, &flushed), UCS_INPROGRESS);
  completions.push_back(&flushed);
  pair.endpoint.destroy();
  EXPECT_TRUE(std::ranges::all_of(completions, std::mem_fn(&Completion::done)));
  expect_new_endpoint_works(pair);
  for (const Completion* completion : completions) {
    EXPECT_EQ(completion->calls, 1);
  }
}

TEST_P(InFlight, AnEndpointMayBeDestroyed) {
  Pair pair(transport());
  pair.warm_up();
  const auto completions = post_some(pair);
  pair.endpoint.fill();
  pair.endpoint.destroy();
  expect_new_endpoint_works(pair);
  for (const Completion* completion : completions) {
    EXPECT_EQ(completion->calls, 1);
  }
}

TEST_P(InFlight, ACompletionMayDestroyItsEndpoint) {
  Pair pair(transport());
  pair.warm_up();
  Completion& completion = start_zero_copy(pair.sender, pair.endpoint);
  completion.then = [&] { pair.endpoint.destroy(); };
  pair.endpoint.send(10);
  EXPECT_EQ(await(completion), UCS_OK);
  expect_new_endpoint_works(pair);
}

TEST_P(InFlight, DestroyedEndpointsGiveBackWhatTheyHeld) {
  Pair pair(transport(), {.settings = {{"UCX_IB_TX_MAX_BUFS", "256"}}});
  for (int round = 0; round < 100; ++round) {
    Endpoint& endpoint = pair.sender.connect(pair.receiver);
    endpoint.post({.kind = Kind::kAmBcopy, .length = 1000});
    while (endpoint.try_post({.kind = Kind::kAmBcopy, .length = 1000}) == UCS_OK) {
    }
    for (int step = 0; step < round % 3; ++step) {
      simulator::step();
    }
    if (endpoint.other_end != nullptr) {
      endpoint.other_end->destroy();
    }
    endpoint.destroy();
  }
  expect_new_endpoint_works(pair);
}

TEST_P(InFlight, AnInterfaceMayBeClosed) {
  const simulator::Growth sent("wqes");
  Pair pair(transport());
  pair.warm_up();
  pair.endpoint.fill();
  simulator::step();
  pair.endpoint.fill();
  EXPECT_GT(sent(), 1);
}

BELFRY_RUN_OVER(Sim, InFlight, kRc, kDc, kUd);

}  // namespace
}  // namespace belfry::test
