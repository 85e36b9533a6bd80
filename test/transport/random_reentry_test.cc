// Seeded traffic between two nodes with small queues, whose callbacks post, flush, destroy and make progress,
// and which sleep on their event descriptors whenever they may.
#include <poll.h>

#include <algorithm>
#include <array>
#include <deque>
#include <random>

#include "transport/harness/allocator.h"
#include "transport/harness/fixture.h"

namespace belfry::test {
namespace {

class Tangle {
 public:
  Tangle(const std::string& transport, uint64_t seed)
      : transport_(transport),
        random_(seed),
        options_{.settings = small_settings()},
        nodes_{Node(transport, options_), Node(transport, options_)} {
    for (size_t side = 0; side < nodes_.size(); ++side) {
      nodes_.at(side).on_message = [this, side](std::span<char> data, unsigned /*flags*/) {
        Stream& stream = streams_.at(number_in(data) >> 32);
        EXPECT_EQ(number_in(data) & UINT32_MAX, stream.received++);
        reenter(side);
        return UCS_OK;
      };
    }
    for (size_t count = 1 + below(20); count > 0; --count) {
      connect(below(2));
    }
  }

  // Returns how many calls were made from callbacks.
  uint64_t run() {
    while (issued_ < kOperations) {
      for (size_t count = below(100); count > 0; --count) {
        act(below(2));
      }
      if (below(2) == 0) {
        finish_asleep();
      }
    }
    finish_asleep();
    EXPECT_TRUE(nodes_[0].failures.empty() && nodes_[1].failures.empty());
    depth_ = kDeepest;  // the nodes close next
    return reentries_;
  }

 private:
  static constexpr uint64_t kOperations = 1500;
  static constexpr unsigned kDeepest = 4;

  struct Stream {
    Endpoint* endpoint;
    size_t side;
    uint64_t messages = 0;
    uint64_t received = 0;
    int64_t unfinished = 0;
    bool is_usable = true;
    bool is_destroyed = false;
  };

  size_t below(size_t end) { return random_() % end; }
  std::string one_of(const std::vector<const char*>& values) { return values.at(below(values.size())); }

  Settings small_settings() {
    return {
        {"UCX_DC_BELFRY_NUM_DCI", one_of({"1", "1", "2", "8"})},
        {"UCX_RC_FC_WND_SIZE", one_of({"2", "4", "16", "512"})},
        {setting(transport_, "TX_CQ_LEN"), one_of({"1", "1", "4000"})},
        {setting(transport_, "TX_QUEUE_LEN"), one_of({"1", "64", "256"})},
        {"UCX_IB_RX_QUEUE_LEN", one_of({"4", "64", "127", "4095"})},
        {"UCX_IB_TX_MAX_BUFS", one_of({"32", "-1"})},
        {"UCX_IB_RX_MAX_BUFS", one_of({"32", "-1"})},
        {"UCX_IB_RX_MAX_POLL", one_of({"1", "3", "64"})},
        {"UCX_UD_MAX_WINDOW", one_of({"2", "16", "1024"})},
        {"UCX_UD_TIMER_TICK", "1ms"},
        {"UCX_UD_ASYNC_TIMER_TICK", "2ms"},
        // Under a sanitizer a step outlasts the shortest wait, and the adapter would do nothing but retry.
        {"UCX_RC_RNR_TIMEOUT", allocator::watched() ? "10us" : "5ms"}};
  }

  void connect(size_t side) {
    Endpoint& endpoint = nodes_.at(side).connect(nodes_.at(1 - side));
    streams_.push_back({.endpoint = &endpoint, .side = side});
    if (endpoint.other_end != nullptr) {
      streams_.push_back({.endpoint = endpoint.other_end, .side = 1 - side});
    }
  }

  void reenter(size_t side) {
    if (depth_ < kDeepest && below(3) == 0) {
      ++depth_;
      for (size_t count = 1 + below(2); count > 0; --count, ++reentries_) {
        act(side);
      }
      --depth_;
    }
  }

  void act(size_t side) {
    const size_t choice = below(20);
    const size_t index = below(streams_.size());
    Stream& stream = streams_[index];
    if (choice < 4) {
      uct_worker_progress(nodes_.at(side).worker());
    } else if (choice < 6) {
      simulator::step();
    } else if (choice == 6) {
      uct_iface_flush(nodes_.at(side).iface(), 0, nullptr);
    } else if (stream.side != side || !stream.is_usable || stream.is_destroyed) {
      return;
    } else if (choice == 7 && below(8) == 0 && transport_ != kRc) {  // on RC the other end would fail
      stream.is_destroyed = true;
      stream.endpoint->destroy();
      connect(side);
    } else {
      for (size_t count = below(10) == 0 ? 60 : 1; count > 0 && issued_ < kOperations; --count) {
        issue(index);
      }
    }
  }

  // One attempt at a random operation, flush or check. A message is numbered.
  std::function<ucs_status_t()> attempt_on(size_t index, Completion& completion) {
    constexpr std::array kKinds{Kind::kAmShort,  Kind::kAmBcopy,  Kind::kAmZcopy, Kind::kPutShort,
                                Kind::kPutBcopy, Kind::kPutZcopy, Kind::kGetBcopy};
    Stream& stream = streams_[index];
    const Endpoint* endpoint = stream.endpoint;
    if (below(4) == 0) {
      const auto call = below(2) == 0 ? uct_ep_flush : uct_ep_check;
      return [=, &completion] { return call(endpoint->get(), 0, &completion); };
    }
    Operation operation{.kind = kKinds.at(below(transport_ == kUd ? 3 : kKinds.size())),
                        .length = 8 + below(150),
                        .local = kMemorySize / 2,
                        .remote = kMemorySize / 2,
                        .completion = &completion};
    if (is_message(operation.kind)) {
      operation.local = issued_ * sizeof(uint64_t);
      nodes_.at(stream.side).memory().store<uint64_t>(operation.local, index << 32 | stream.messages++);
    }
    return [=] { return endpoint->try_post(operation); };
  }

  void issue(size_t index) {
    Stream& stream = streams_[index];
    Node& node = nodes_.at(stream.side);
    ++issued_;
    ++stream.unfinished;
    Completion& completion = node.completion();
    completion.then = [this, &stream] {
      --stream.unfinished;
      reenter(stream.side);
    };
    const auto succeeds = [&stream, attempt = attempt_on(index, completion)] {
      const ucs_status_t status = attempt();
      EXPECT_TRUE(status >= UCS_OK || status == UCS_ERR_NO_RESOURCE) << ucs_status_string(status);
      stream.unfinished -= status == UCS_OK ? 1 : 0;
      return status != UCS_ERR_NO_RESOURCE;
    };
    Pending& request = node.pending([this, &stream, succeeds] {
      if (!succeeds()) {
        return UCS_ERR_NO_RESOURCE;
      }
      stream.is_usable = false;  // UCT lets a running request's sends pass those that wait behind it
      reenter(stream.side);
      stream.is_usable = true;
      return UCS_OK;
    });
    while (!succeeds() && uct_ep_pending_add(stream.endpoint->get(), &request, 0) == UCS_ERR_BUSY) {
    }
  }

  // A node makes progress only until it may sleep, and then only when its descriptor says so.
  void finish_asleep() {
    std::array<bool, 2> is_asleep{};
    const auto is_finished = [](const Stream& stream) {
      return stream.is_destroyed || (stream.unfinished == 0 && stream.received == stream.messages);
    };
    nodes_[0].paused = nodes_[1].paused = true;
    await("every operation", [&] {
      for (size_t side = 0; side < nodes_.size(); ++side) {
        const Node& node = nodes_.at(side);
        pollfd event{.fd = -1, .events = POLLIN, .revents = 0};
        check(uct_iface_event_fd_get(node.iface(), &event.fd), "uct_iface_event_fd_get");
        if (!is_asleep.at(side) || poll(&event, 1, 0) == 1) {
          is_asleep.at(side) =
              uct_worker_progress(node.worker()) == 0 &&
              uct_iface_event_arm(node.iface(), UCT_EVENT_RECV | UCT_EVENT_SEND_COMP) == UCS_OK;
        }
      }
      return std::ranges::all_of(streams_, is_finished);
    });
  }

  std::string transport_;
  std::mt19937_64 random_;
  NodeOptions options_;
  std::deque<Stream> streams_;
  uint64_t issued_ = 0;
  uint64_t reentries_ = 0;
  unsigned depth_ = 0;
  std::array<Node, 2> nodes_;
};

class RandomReentry : public TransportTest {};

TEST_P(RandomReentry, LosesNoMessageCompletionOrWakeUp) {
  constexpr uint64_t kRuns = 10;
  const uint64_t first = number_from_environment("BELFRY_TEST_SEED", 1) * kRuns;
  uint64_t reentries = 0;
  for (uint64_t seed = first; seed < first + kRuns; ++seed) {
    SCOPED_TRACE(seed);
    const bool is_lossy = transport() == kUd && seed % 2 == 0;
    simulator::fault(is_lossy ? "quiet,loss=2%,seed=1; quiet,duplicate=3%,seed=2; quiet,reorder=3%,seed=3"
                              : "clear");
    reentries += Tangle(transport(), seed).run();
  }
  EXPECT_GT(reentries, 1000);
}

BELFRY_RUN_OVER(Sim, RandomReentry, kRc, kDc, kUd);

}  // namespace
}  // namespace belfry::test
