// Arbitrary datagrams at a ud_belfry interface on the simulator.
#include <random>

#include "fuzz/raw_peer.h"
#include "fuzz/replay.h"
#include "transport/base/header.h"
#include "transport/harness/fixture.h"

namespace belfry::test {
namespace {

namespace header = transport::header;
using fuzz::bytes_of;

class RandomDatagrams : public TransportTest {};

TEST_P(RandomDatagrams, KeepTheFuzzTargetsPromises) { fuzz::replay(fuzz::datagram_target()); }

// The protocol has state, so these look like packets of a few streams.
TEST_P(RandomDatagrams, LeaveTheInterfaceWorking) {
  Pair pair(transport());
  pair.warm_up();
  size_t delivered = 0;
  pair.receiver.on_message = [&delivered](std::span<char>, unsigned) {
    ++delivered;
    return UCS_OK;
  };
  fuzz::RawPeer raw(pair.receiver);
  const std::string reply_address = bytes_of(fuzz::address_in(pair.sender.card()));
  std::mt19937 random(1);
  for (uint32_t i = 0; i < 20000; ++i) {
    std::string payload = bytes_of(uint64_t{i / 50 + random() % 3});
    uint32_t word = random() % 12 << header::kPsnShift | (random() & (header::kRequest | header::kFragment));
    if (const unsigned kind = random() % 16; kind < 2) {
      word = header::of(header::Kind::kOpen);
      payload += reply_address;
    } else if (kind < 4) {
      word |= header::kControl | random() % 8;
    } else if (kind == 4) {
      word = random();
    } else {
      word |= random() % UCT_AM_ID_MAX;
      payload.append(random() % 200, 'x');
    }
    if (random() % 10 == 0) {
      payload[random() % payload.size()] = static_cast<char>(random());
    } else if (random() % 20 == 0) {
      payload.resize(random() % payload.size());
    }
    raw.send(word, payload);
  }
  settle();
  EXPECT_GT(delivered, 10U) << "hardly a stream was opened";
  log_.take();

  pair.receiver.on_message = nullptr;
  EXPECT_TRUE(delivers(pair, kZeroCopy));
  EXPECT_TRUE(pair.sender.failures.empty());
}

BELFRY_RUN_OVER(Sim, RandomDatagrams, kUd);

}  // namespace
}  // namespace belfry::test
