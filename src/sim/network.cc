#include "sim/network.h"

#include <linux/futex.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>

#include "sim/settings.h"
#include "sim/text.h"

namespace belfry::sim {
namespace {

AttachedInbox attach(int segment) {
  void* address = shmat(segment, nullptr, 0);
  if (reinterpret_cast<intptr_t>(address) == -1) {
    return nullptr;
  }
  madvise(address, sizeof(Inbox), MADV_DONTFORK);
  madvise(address, sizeof(Inbox), MADV_DONTDUMP);
  return AttachedInbox(static_cast<Inbox*>(address));
}

}  // namespace

void Alarm::sleep(bool wanted, Duration longest) {
  const timespec timeout{.tv_sec = longest.count() / std::nano::den,
                         .tv_nsec = longest.count() % std::nano::den};
  syscall(SYS_futex, &wanted_, FUTEX_WAIT, wanted ? 1 : 0, &timeout, nullptr, 0);
}

void Alarm::wake() {
  set(false);
  syscall(SYS_futex, &wanted_, FUTEX_WAKE, INT32_MAX, nullptr, nullptr, 0);
}

void Detach::operator()(Inbox* inbox) const { shmdt(inbox); }

Network::Network(Fabric& fabric, const Host& host)
    : fabric_(fabric), identity_{.host = hash_text(host.name), .pid = getpid(), .rank = launcher_rank()} {
  const int segment =
      checked(shmget(IPC_PRIVATE, sizeof(Inbox), S_IRUSR | S_IWUSR | SHM_NORESERVE), "shmget");
  inbox_ = attach(segment);
  shmctl(segment, IPC_RMID, nullptr);
  checked(inbox_ ? 0 : -1, "shmat");
  inbox_->port_count = host.ports.size();
  std::ranges::copy(host.ports, inbox_->ports.begin());
  inbox_->owner = fabric.add_process(identity_, segment);
}

Peer& Network::peer(ProcessId id) {
  const auto [place, is_new] = peers_.try_emplace(id);
  Peer& peer = place->second;
  if (is_new) {
    peer.id = id;
    peer.identity = fabric_.directory().process(id).identity;
  }
  if (!peer.lane) {
    connect(peer);
  }
  return peer;
}

void Network::connect(Peer& peer) const {
  if (!fabric_.is_alive(peer.id)) {
    return;
  }
  peer.inbox = attach(fabric_.directory().process(peer.id).inbox);
  if (!peer.inbox || peer.inbox->owner != peer.id) {
    peer.inbox.reset();
    return;
  }
  for (unsigned index = 0; index < Inbox::kLanes; ++index) {
    if (ProcessId nobody = 0; peer.inbox->senders[index].compare_exchange_strong(nobody, inbox_->owner)) {
      ++peer.inbox->lanes_claimed;
      peer.lane = LaneWriter(&peer.inbox->lanes[index]);
      return;
    }
  }
}

void Network::accept_sources() {
  const uint32_t claimed = inbox_->lanes_claimed;
  for (unsigned index = 0; index < Inbox::kLanes; ++index) {
    const ProcessId sender = inbox_->senders[index];
    const auto has_index = [index](const Source& source) { return source.index == index; };
    if (sender != 0 && std::ranges::none_of(sources_, has_index)) {
      sources_.push_back({LaneReader(inbox_->lanes[index]), &peer(sender), index});
    }
  }
  lanes_seen_ = claimed;
}

Peer* Network::owner_of(uint32_t qpn) {
  const ProcessId id = fabric_.directory().block_owners[qpn / kQpnsPerBlock].load(std::memory_order_acquire);
  if (last_peer_ == nullptr || last_peer_->id != id) {
    last_peer_ = id == 0 ? nullptr : &peer(id);
  }
  return last_peer_ != nullptr && last_peer_->lane ? last_peer_ : nullptr;
}

// False while the peer's lane has packets.
bool Network::recycle_lane(const Peer& peer) {
  const auto source = std::ranges::find_if(sources_, [&](const Source& one) { return one.peer == &peer; });
  if (source == sources_.end()) {
    return true;
  }
  if (source->lane.peek() != nullptr) {
    return false;
  }
  Lane& lane = inbox_->lanes[source->index];
  std::memset(static_cast<void*>(&lane), 0, offsetof(Lane, bulk));
  madvise(&lane, sizeof(lane), MADV_REMOVE);
  inbox_->senders[source->index] = 0;
  sources_.erase(source);
  return true;
}

void Network::remove_dead_peers(const std::function<void(Peer&)>& farewell) {
  for (auto next = peers_.begin(); next != peers_.end();) {
    const auto entry = next++;
    if (Peer& peer = entry->second;
        peer.id != inbox_->owner && !fabric_.is_alive(peer.id) && recycle_lane(peer)) {
      farewell(peer);
      last_peer_ = nullptr;
      peers_.erase(entry);
    }
  }
}

std::unique_ptr<Network::Block>& Network::block_of(uint32_t qpn) {
  auto& group = blocks_[qpn / kQpnsPerBlock / kBlocksPerGroup];
  if (!group) {
    group = std::make_unique<BlockGroup>();
  }
  return (*group)[qpn / kQpnsPerBlock % kBlocksPerGroup];
}

// Blocks are handed out in a circle, so the number of a dead QP stays dead for long.
uint32_t Network::claim_block() {
  Directory& directory = fabric_.directory();
  for (unsigned tries = 0;; ++tries) {
    require(tries < kQpnBlocks, ENOMEM);
    // The first block has the special QPs, and the last one the multicast number.
    const uint32_t block = 1 + directory.next_block++ % (kQpnBlocks - 2);
    ProcessId owner = directory.block_owners[block];
    if (!fabric_.is_alive(owner) &&
        directory.block_owners[block].compare_exchange_strong(owner, inbox_->owner)) {
      return block;
    }
  }
}

uint32_t Network::add_qp(QueuePair& qp) {
  if (next_qpn_ % kQpnsPerBlock == 0) {
    const uint32_t first = claim_block() * kQpnsPerBlock;
    block_of(first) = std::make_unique<Block>();
    next_qpn_ = first;
  }
  block_of(next_qpn_)->qps[next_qpn_ % kQpnsPerBlock] = &qp;
  return next_qpn_++;
}

void Network::remove_qp(uint32_t qpn) {
  std::unique_ptr<Block>& block = block_of(qpn);
  block->qps[qpn % kQpnsPerBlock] = nullptr;
  if (++block->removed == kQpnsPerBlock) {
    block.reset();
    fabric_.directory().block_owners[qpn / kQpnsPerBlock] = 0;
  }
}

}  // namespace belfry::sim
