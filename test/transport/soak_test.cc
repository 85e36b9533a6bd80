// Peers are killed, stopped and restarted, and faults strike, under traffic.
// BELFRY_TEST_FAULTS=1000 makes it a long run, and BELFRY_TEST_SEED another one.
#include <algorithm>
#include <array>
#include <random>

#include "transport/harness/allocator.h"
#include "transport/harness/fixture.h"
#include "transport/harness/unpublished.h"

namespace belfry::test {
namespace {

using std::chrono::milliseconds;

// Retries outlast every disturbance below, even on a busy machine.
const Settings kTimers{{"UCX_RC_TIMEOUT", "16ms"}, {"UCX_UD_TIMEOUT", "3s"}};

// A message is the connection's number and its own, and then bytes that follow from those.
std::string message_for(uint64_t tag) {
  std::string message(8 + tag * 7919 % 900, '\0');
  scramble(message, tag);
  std::memcpy(message.data(), &tag, sizeof(tag));
  return message;
}

struct Connection {
  Connection(Node& node, const std::string& transport, uint64_t number)
      : peer(transport, kTimers, echo),
        endpoint(peer.connect(node)),
        next_out(number << 32),
        next_in(next_out) {}

  Child peer;
  Endpoint& endpoint;
  uint64_t next_out;
  uint64_t next_in;
  bool doomed = false;
  int failures = 0;
};

class Soak {
 public:
  Soak(const std::string& transport, uint64_t seed)
      : transport_(transport), node_(transport, {.settings = kTimers}), random_(seed) {
    node_.on_message = [this](std::span<char> data, unsigned /*flags*/) { return receive(data); };
    node_.on_failure = [this](Endpoint& endpoint) { note_failure(endpoint); };
  }

  void strike() {
    await("a healthy connection", [&] { return replace_the_failed() > 0; });
    Connection* victim = nullptr;
    while (victim == nullptr || victim->doomed) {
      victim = connections_.at(random_() % connections_.size()).get();
    }
    send_for(milliseconds(random_() % 4));
    if (random_() % 3 == 0) {
      end(*victim);
    } else {
      disturb(*victim);
    }
  }

  // Every doomed connection has failed, and every other has had all its messages back.
  void finish() {
    await("the doomed to fail", [&] { return replace_the_failed() == connections_.size(); });
    send_for(milliseconds(10));
    for (const auto& connection : connections_) {
      await("the last echoes", [&] { return connection->next_in == connection->next_out; });
      EXPECT_EQ(connection->endpoint.flush(), UCS_OK);
    }
  }

  uint64_t echoes() const { return echoes_; }

 private:
  static constexpr uint64_t kMostUnanswered = 300;

  void end(Connection& victim) {
    victim.doomed = true;
    const std::array syndromes{"0x04", "0x12", "0x13", "0x14", "0x15", "0x16", "0x22"};
    const std::string aim = ",quiet,peer-pid=" + std::to_string(victim.peer.pid());
    switch (random_() % 4) {
      case 0:
        victim.peer.kill();
        break;
      case 1:
        simulator::fault("partition" + aim);
        break;
      case 2:
        check(invalidate(victim.endpoint), "uct_ep_invalidate");
        break;
      default:
        simulator::fault(std::string("opcode=send,count=all,syndrome=") +
                         syndromes.at(random_() % syndromes.size()) + aim);
    }
  }

  void disturb(const Connection& victim) {
    const std::array disturbances{"loss=10%,for=10ms",
                                  "duplicate=20%,for=10ms",
                                  "reorder=20%,for=10ms",
                                  "partition=both,for=5ms",
                                  "event=gid_change",
                                  "recv-syndrome=0x22,vendor=0x99,count=5",
                                  "port=down; quiet,port=up,at=5ms"};
    if (random_() % 4 == 0) {
      victim.peer.stop();
      send_for(milliseconds(10));
      victim.peer.resume();
    } else {
      simulator::fault(std::string("quiet,") + disturbances.at(random_() % disturbances.size()));
      send_for(milliseconds(12));
      // Back to back they would add up to an outage.
      for (const auto& connection : connections_) {
        const uint64_t sent = connection->next_out;
        await("traffic to recover", [&] { return connection->doomed || connection->next_in >= sent; });
      }
    }
  }

  void send_for(milliseconds duration) {
    const auto end = std::chrono::steady_clock::now() + duration;
    await("traffic", [&] {
      for (const auto& connection : connections_) {
        send_one(*connection);
      }
      return std::chrono::steady_clock::now() >= end;
    });
  }

  void send_one(Connection& connection) {
    if (connection.failures > 0 ||
        (!connection.doomed && connection.next_out - connection.next_in > kMostUnanswered)) {
      return;
    }
    const std::string message = message_for(connection.next_out);
    std::ranges::copy(message, node_.memory().at(0));
    const Kind kind = message.size() < 100 ? Kind::kAmShort : Kind::kAmBcopy;
    if (connection.endpoint.try_post({.kind = kind, .length = message.size()}) == UCS_OK) {
      ++connection.next_out;
    }
    if (transport_ != kUd && random_() % 8 == 0) {
      const Kind access = random_() % 2 == 0 ? Kind::kPutZcopy : Kind::kGetZcopy;
      connection.endpoint.try_post({.kind = access, .length = 20'000, .local = 65'536, .remote = 65'536});
    }
  }

  // Returns how many connections are healthy.
  size_t replace_the_failed() {
    size_t healthy = 0;
    for (auto& connection : connections_) {
      if (connection && connection->failures > 0) {
        connection->endpoint.destroy();
        connection.reset();
      }
      if (!connection) {
        connection = std::make_unique<Connection>(node_, transport_, ++made_);
      }
      if (connection->doomed) {
        send_one(*connection);
        uct_ep_check(connection->endpoint.get(), 0, nullptr);
      }
      healthy += connection->doomed ? 0 : 1;
    }
    return healthy;
  }

  ucs_status_t receive(std::span<char> data) {
    const uint64_t tag = number_in(data);
    for (const auto& connection : connections_) {
      if (connection && connection->next_in >> 32 == tag >> 32) {
        EXPECT_EQ(tag, connection->next_in++) << "a message was lost, doubled or overtaken";
        EXPECT_TRUE(same_bytes({data.data(), data.size()}, message_for(tag)));
        ++echoes_;
      }
    }
    return UCS_OK;
  }

  void note_failure(const Endpoint& endpoint) {
    for (const auto& connection : connections_) {
      if (connection && &connection->endpoint == &endpoint) {
        EXPECT_TRUE(connection->doomed) << "a connection failed that no fault was to end";
        EXPECT_EQ(++connection->failures, 1);
        connection->doomed = true;
      }
    }
  }

  std::string transport_;
  Node node_;
  std::mt19937_64 random_;
  std::array<std::unique_ptr<Connection>, 4> connections_;
  uint64_t made_ = 0;
  uint64_t echoes_ = 0;
};

class Soaking : public TransportTest {};

TEST_P(Soaking, LosesNothingOnAConnectionThatSurvives) {
  const uint64_t faults = number_from_environment("BELFRY_TEST_FAULTS", 25);
  const uint64_t seed = number_from_environment("BELFRY_TEST_SEED", 1);
  Log::set_level(UCS_LOG_LEVEL_DIAG);
  Pair(transport()).warm_up();
  const size_t descriptors = open_descriptors();
  const int64_t blocks = allocator::live_blocks();
  const simulator::Growth fired("faults_fired");
  {
    Soak soak(transport(), seed);
    for (uint64_t fault = 0; fault < faults; ++fault) {
      soak.strike();
      ASSERT_FALSE(HasFailure()) << "at fault " << fault << " of seed " << seed << ", after:\n"
                                 << log_.take().str();
    }
    soak.finish();
    EXPECT_GT(soak.echoes(), faults);
    EXPECT_GT(fired(), faults / 4);
  }
  simulator::fault("clear");
  log_.take();
  EXPECT_EQ(open_descriptors(), descriptors);
  EXPECT_LE(allocator::live_blocks(), blocks + 50);  // tables that have grown, however long the run
}

BELFRY_RUN_OVER(Sim, Soaking, kRc, kDc, kUd);

}  // namespace
}  // namespace belfry::test
