// The receiving side of active messages, flow control, and what is refused.
#include <array>

#include "transport/harness/fixture.h"

namespace belfry::test {
namespace {

using std::chrono::milliseconds;

class Messages : public TransportTest {};

TEST_P(Messages, EachIdReachesItsOwnHandler) {
  Pair pair(transport());
  std::array<std::vector<uint64_t>, UCT_AM_ID_MAX> received;
  const auto record = [](void* list, void* data, size_t length, unsigned /*flags*/) {
    static_cast<std::vector<uint64_t>*>(list)->push_back(number_in({static_cast<char*>(data), length}));
    return UCS_OK;
  };
  for (uint8_t id = 0; id < UCT_AM_ID_MAX; ++id) {
    ASSERT_EQ(uct_iface_set_am_handler(pair.receiver.iface(), id, record, &received.at(id), 0), UCS_OK);
  }
  // Enough of them that flow control marks some.
  constexpr uint64_t kRounds = 100;
  const std::array kinds{Kind::kAmShort, Kind::kAmShortIov, Kind::kAmBcopy, Kind::kAmZcopy};
  for (uint64_t round = 0; round < kRounds; ++round) {
    pair.sender.memory().store(8 * round, round);
    for (uint8_t id = 0; id < UCT_AM_ID_MAX; ++id) {
      pair.endpoint.post({.kind = kinds.at(round % 4), .local = 8 * round, .id = id});
    }
  }
  await("the last message", [&] { return received.back().size() == kRounds; });
  for (const auto& list : received) {
    EXPECT_EQ(list, numbers_below(kRounds));
  }
}

// Keeps every descriptor that it may, and scribbles over its headroom. uct_iface_release_desc loads a pointer
// from just before that, so the headroom is a multiple of eight.
class Hoarder {
 public:
  Hoarder(Node& node, size_t headroom) : headroom_(headroom) {
    node.on_message = [this, &node](std::span<char> data, unsigned flags) {
      node.inbox.emplace_back(data.data(), data.size());
      if ((flags & UCT_CB_PARAM_FLAG_DESC) == 0) {
        return UCS_OK;
      }
      std::fill_n(data.data() - headroom_, headroom_, kScribble);
      kept.emplace_back(data, node.inbox.back());
      return UCS_INPROGRESS;
    };
  }
  Hoarder(const Hoarder&) = delete;
  Hoarder& operator=(const Hoarder&) = delete;
  ~Hoarder() { release(); }

  void release() {
    for (const auto& [data, copy] : kept) {
      EXPECT_TRUE(same_bytes({data.data() - headroom_, headroom_ + data.size()},
                             std::string(headroom_, kScribble) + copy));
      uct_iface_release_desc(data.data() - headroom_);
    }
    kept.clear();
  }

  std::vector<std::pair<std::span<char>, std::string>> kept;

 private:
  static constexpr char kScribble = 'h';
  size_t headroom_;
};

TEST_P(Messages, KeptDescriptorsStayIntactAndStarveNobody) {
  constexpr size_t kMessages = 1500;
  for (const size_t headroom : {0, 8, 64, 200}) {
    Pair pair(transport(), {.settings = {{"UCX_IB_RX_QUEUE_LEN", "256"}}, .headroom = headroom});
    Hoarder hoarder(pair.receiver, headroom);
    for (int round = 0; round < 2; ++round) {
      pair.receiver.inbox.clear();
      for (size_t i = 0; i < kMessages; ++i) {
        pair.endpoint.post({.kind = Kind::kAmBcopy, .length = i, .local = i});
      }
      await_messages(pair.receiver, kMessages);
      for (size_t i = 0; i < kMessages; ++i) {
        ASSERT_TRUE(same_bytes(pair.receiver.inbox[i], pair.sender.memory().view(i, i)));
      }
      EXPECT_GT(hoarder.kept.size(), 1024);
      hoarder.release();
    }
  }
}

TEST_P(Messages, DescriptorsHaveTheAlignmentAskedFor) {
  for (const auto& [alignment, offset] : {std::pair<size_t, size_t>{8, 0}, {64, 0}, {128, 8}, {1024, 24}}) {
    Pair pair(transport(), {.headroom = 24, .alignment = alignment, .alignment_offset = offset});
    Hoarder hoarder(pair.receiver, 24);
    for (int i = 0; i < 100; ++i) {
      ASSERT_TRUE(
          delivers(pair, {.kind = Kind::kAmBcopy, .length = pair.sender.attributes().cap.am.max_bcopy}));
    }
    ASSERT_EQ(hoarder.kept.size(), 100);
    for (const auto& kept : hoarder.kept) {
      ASSERT_EQ((reinterpret_cast<uintptr_t>(kept.first.data()) + offset) % alignment, 0) << alignment;
    }
  }
}

TEST_P(Messages, AHandlerMayReply) {
  Pair pair(transport());
  Endpoint& back = pair.back();
  back.send();  // connecting is over after this
  ASSERT_EQ(back.flush(), UCS_OK);
  pair.receiver.on_message = [&](std::span<char> /*data*/, unsigned /*flags*/) {
    EXPECT_EQ(back.try_send(), UCS_OK);
    return UCS_OK;
  };
  for (size_t burst = 1; burst <= 16; ++burst) {
    pair.endpoint.send(burst);
    await("the replies to be posted", [&] { return back.sent() == pair.endpoint.sent() + 1; });
    // A doorbell that was put off must have rung by the time that progress returned.
    pair.receiver.paused = true;
    await_messages(pair.sender, back.sent());
    pair.receiver.paused = false;
    ASSERT_EQ(back.flush(), UCS_OK);
  }
  EXPECT_TRUE(counted_to(pair.sender, back.sent()));
}

TEST_P(Messages, AHandlerMayCallProgress) {
  Pair pair(transport());
  int depth = 0;
  pair.receiver.on_message = [&](std::span<char> data, unsigned /*flags*/) {
    const std::string message(data.data(), data.size());
    pair.receiver.inbox.push_back(message);
    if (++depth < 5) {
      progress();
    }
    --depth;
    EXPECT_TRUE(same_bytes({data.data(), data.size()}, message)) << "the buffer was reused under its handler";
    return UCS_OK;
  };
  for (uint64_t number = 0; number < 5000; ++number) {
    pair.sender.memory().store(0, number);
    pair.endpoint.post({.kind = Kind::kAmBcopy, .length = 8 + number % 200});
  }
  await_messages(pair.receiver, 5000);
  settle();
  EXPECT_TRUE(counted_to(pair.receiver, 5000));
}

TEST_P(Messages, AReceiverThatPausesHoldsBackItsSendersAndFailsNone) {
  constexpr size_t kSenders = 8;
  // Any failure for want of a receive buffer would come well within the pause.
  const Settings settings{{"UCX_IB_RX_QUEUE_LEN", "128"}, {"UCX_RC_RNR_TIMEOUT", "100us"}};
  Node receiver(transport(), {.settings = settings});
  Node sender(transport(), {.settings = settings});
  std::vector<Endpoint*> endpoints;
  for (size_t i = 0; i < kSenders; ++i) {
    endpoints.push_back(&sender.connect(receiver));
    endpoints.back()->send();
  }
  await_messages(receiver, kSenders);

  receiver.paused = true;
  for (int round = 0; round < 30; ++round) {
    for (Endpoint* endpoint : endpoints) {
      endpoint->fill();
    }
    progress_for(milliseconds(3));
  }
  receiver.paused = false;
  size_t total = 0;
  for (Endpoint* endpoint : endpoints) {
    endpoint->send(1000);
    total += endpoint->sent();
  }
  await_messages(receiver, total);
  settle();
  EXPECT_EQ(receiver.inbox.size(), total);
  EXPECT_TRUE(sender.failures.empty());
}

TEST_P(Messages, BothSidesMayFillTheirWindowsAtOnce) {
  Pair pair(transport());
  Endpoint& back = pair.back();
  await("both streams", [&] {
    pair.endpoint.fill();
    back.fill();
    return std::min(pair.sender.inbox.size(), pair.receiver.inbox.size()) > 10'000;
  });
  await_messages(pair.receiver, pair.endpoint.sent());
  await_messages(pair.sender, back.sent());
  EXPECT_TRUE(counted_to(pair.receiver, pair.endpoint.sent()));
  EXPECT_TRUE(counted_to(pair.sender, back.sent()));
}

BELFRY_RUN_OVER(Any, Messages, kRc, kDc, kUd);

class Refusals : public TransportTest {
 protected:
  // The refused operation leaves no trace: the next message is the first to arrive.
  void expect_refused(Pair& pair, const Operation& operation) {
    const std::string far(pair.receiver.memory().view(0, kMemorySize));
    EXPECT_EQ(with_resources([&] { return pair.endpoint.try_post(operation); }), UCS_ERR_INVALID_PARAM)
        << describe(operation);
    EXPECT_TRUE(delivers(pair, {.kind = Kind::kAmBcopy, .length = 33, .local = 77}));
    EXPECT_EQ(pair.endpoint.flush(), UCS_OK);
    EXPECT_TRUE(same_bytes(pair.receiver.memory().view(0, kMemorySize), far));
    EXPECT_FALSE(silent(log_.take())) << describe(operation);
  }
};

TEST_P(Refusals, ATooLongOperation) {
  Pair pair(transport());
  for (const Kind kind : transfers_of(pair.sender.attributes())) {
    // A pack callback tells its length only after it has written that much.
    if (kind != Kind::kAmBcopy && kind != Kind::kPutBcopy) {
      const size_t longest = limits_of(pair.sender.attributes(), kind).longest;
      expect_refused(pair, {.kind = kind, .length = longest + 1});
      expect_refused(pair, {.kind = kind, .length = std::max<size_t>(longest + 1, UINT32_MAX)});
    }
  }
}

TEST_P(Refusals, APackCallbackThatClaimsTooMuch) {
  Pair pair(transport());
  size_t claimed = pair.sender.attributes().cap.am.max_bcopy + 1;
  const auto pack = [](void* /*destination*/, void* length) { return *static_cast<size_t*>(length); };
  pair.warm_up();
  EXPECT_EQ(uct_ep_am_bcopy(pair.endpoint.get(), kMessageId, pack, &claimed, 0), UCS_ERR_INVALID_PARAM);
  EXPECT_TRUE(delivers(pair, {.kind = Kind::kAmBcopy}));
  EXPECT_FALSE(silent(log_.take()));
}

TEST_P(Refusals, ATooLongHeaderOrGatherList) {
  Pair pair(transport());
  const size_t header = pair.sender.attributes().cap.am.max_hdr + 1;
  expect_refused(pair, {.kind = Kind::kAmZcopy, .length = header, .header = header});
  for (const Kind kind : transfers_of(pair.sender.attributes())) {
    if (kind == Kind::kAmZcopy || kind == Kind::kPutZcopy || kind == Kind::kGetZcopy) {
      expect_refused(
          pair,
          {.kind = kind, .length = 1000, .pieces = limits_of(pair.sender.attributes(), kind).pieces + 1});
    }
  }
}

TEST_P(Refusals, ABadMessageId) {
  Pair pair(transport());
  for (const Kind kind : {Kind::kAmShort, Kind::kAmShortIov, Kind::kAmBcopy, Kind::kAmZcopy}) {
    expect_refused(pair, {.kind = kind, .id = UCT_AM_ID_MAX});
    expect_refused(pair, {.kind = kind, .id = UINT8_MAX});
  }
}

TEST_P(Refusals, AMessageWithoutAHandlerIsDroppedAloud) {
  Pair pair(transport());
  pair.endpoint.post({.kind = Kind::kAmShort, .id = kMessageId + 1});
  EXPECT_TRUE(delivers(pair, {.kind = Kind::kAmBcopy, .length = 33}));
  EXPECT_TRUE(says(log_.take(), "id 8"));
}

BELFRY_RUN_OVER(Any, Refusals, kRc, kDc, kUd);

}  // namespace
}  // namespace belfry::test
