// This process's end of the fabric: its inbox, its peers and its QP numbers.
//
// An inbox is a System V segment that is marked as removed from the start, so it goes with its last user and
// takes no room in /dev/shm. Others can attach it while its owner is stopped, and need no ptrace right.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "sim/counters.h"
#include "sim/fabric.h"
#include "sim/host.h"
#include "sim/lane.h"

namespace belfry::sim {

struct QueuePair;

// Lets senders wake a thread of the receiver that sleeps until there are packets.
class Alarm {
 public:
  void set(bool wanted) { wanted_.store(wanted ? 1 : 0); }
  void sleep(bool wanted, Duration longest);
  void wake();

  // Without a fence this may miss a thread that is just falling asleep; every sleep is short.
  void wake_if_wanted() {
    if (wanted_.load(std::memory_order_relaxed) != 0) {
      wake();
    }
  }

 private:
  std::atomic<uint32_t> wanted_;
};

// Starts as zeros.
struct Inbox {
  static constexpr unsigned kLanes = kMaxProcesses;

  ProcessId owner;
  unsigned port_count;
  std::array<Port, kMaxPorts> ports;
  std::array<std::atomic<ProcessId>, kLanes> senders;
  alignas(64) std::atomic<uint32_t> lanes_claimed;
  Alarm alarm;  // for the adapter's own thread
  Alarm poller_alarm;
  std::array<Lane, kLanes> lanes;
};

struct Detach {
  void operator()(Inbox* inbox) const;
};
using AttachedInbox = std::unique_ptr<Inbox, Detach>;

// An answer that waits for room in the lane.
struct Answer {
  Packet packet;
  uint64_t old_value = 0;  // of an atomic
  uint64_t due = 0;        // in steps
};

struct Peer {
  ProcessId id;
  Identity identity;
  AttachedInbox inbox;
  LaneWriter lane;  // empty if the peer was dead before we first wrote to it
  std::deque<Answer> answers;
  std::optional<Time> full_since;  // as datagrams have found the lane

  void publish(const Packet& packet) {
    lane.publish(packet);
    ++counters.packets_sent;
    counters.bytes_sent += packet.size;
  }

  // After publishing.
  void flush() {
    lane.flush();
    if (inbox) {
      inbox->poller_alarm.wake_if_wanted();
      inbox->alarm.wake_if_wanted();
    }
  }
};

class Network {
 public:
  struct Source {
    LaneReader lane;
    Peer* peer;
    unsigned index;
  };

  Network(Fabric& fabric, const Host& host);

  const Identity& identity() const { return identity_; }
  ProcessEntry& entry() const { return fabric_.directory().process(inbox_->owner); }
  Alarm& alarm() const { return inbox_->alarm; }
  Alarm& poller_alarm() const { return inbox_->poller_alarm; }

  std::vector<Source>& sources() {
    if (inbox_->lanes_claimed.load(std::memory_order_acquire) != lanes_seen_) {
      accept_sources();
    }
    return sources_;
  }

  // The live process that has this QP number, if any.
  Peer* owner_of(uint32_t qpn);

  // `farewell` sees each dead peer once, after all its packets have been taken.
  void remove_dead_peers(const std::function<void(Peer&)>& farewell);

  uint32_t add_qp(QueuePair& qp);
  void remove_qp(uint32_t qpn);

  QueuePair* find_qp(uint32_t qpn) const {
    const auto& block = blocks_[qpn / kQpnsPerBlock / kBlocksPerGroup];
    const Block* numbers = block ? (*block)[qpn / kQpnsPerBlock % kBlocksPerGroup].get() : nullptr;
    return numbers == nullptr ? nullptr : numbers->qps[qpn % kQpnsPerBlock];
  }

 private:
  static constexpr unsigned kBlocksPerGroup = 256;

  struct Block {
    std::array<QueuePair*, kQpnsPerBlock> qps{};
    unsigned removed = 0;
  };
  using BlockGroup = std::array<std::unique_ptr<Block>, kBlocksPerGroup>;

  Peer& peer(ProcessId id);
  void connect(Peer& peer) const;
  void accept_sources();
  bool recycle_lane(const Peer& peer);
  std::unique_ptr<Block>& block_of(uint32_t qpn);
  uint32_t claim_block();

  Fabric& fabric_;
  Identity identity_;
  AttachedInbox inbox_;
  uint32_t lanes_seen_ = 0;
  std::vector<Source> sources_;
  std::unordered_map<ProcessId, Peer> peers_;
  Peer* last_peer_ = nullptr;
  std::array<std::unique_ptr<BlockGroup>, kQpnBlocks / kBlocksPerGroup> blocks_;
  uint32_t next_qpn_ = 0;
};

}  // namespace belfry::sim
