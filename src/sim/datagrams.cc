#include "sim/datagrams.h"

#include <algorithm>

#include "sim/completions.h"

namespace belfry::sim {
namespace {

constexpr unsigned kChaosLossOneIn = 100;
constexpr uint64_t kReorderSteps = 16;
constexpr std::chrono::milliseconds kPatience{200};

// A slow peer holds its senders back. A stopped one must not, since their QPs serve other peers too.
bool overflows(Peer& peer) {
  const Time now = Clock::now();
  peer.full_since = peer.full_since.value_or(now);
  const bool lost = now - *peer.full_since > kPatience;
  counters.packets_lost += lost ? 1 : 0;
  return lost;
}

bool accepts(const Adapter& adapter, QueuePair& qp, const Packet& packet) {
  return qp.type == QpType::kUd && qp.can_receive() && qp.port == packet.port && adapter.is_up(qp.port) &&
         pkeys_match(qp.pkey, packet.pkey) && packet.key == qp.attributes->qkey &&
         qp.receives().available() != 0;
}

MaybeFailure place_datagram(const Adapter& adapter, const ReceiveQueue& queue, uint16_t counter,
                            const Packet& packet, std::span<const std::byte> payload) {
  const auto list = queue.scatter_list(counter);
  if (capacity_of(list) < packet.total) {
    return kTargetTooShort;
  }
  return adapter.keys.scatter(list, queue.domain(), packet.offset, payload);
}

}  // namespace

bool send_datagram(Adapter& adapter, QueuePair& qp, Packet packet, const GatherList& data) {
  const Route& route = qp.requester.route;
  const Address& address = qp.requester.address;
  if (route.peer == nullptr || !adapter.is_up(qp.port) || data.length() > mtu_bytes(route.mtu)) {
    ++counters.packets_lost;
    return true;
  }
  // Without a GRH its room in the receive buffer is left as it is.
  packet.offset = address.global ? 0 : mlx5::kGrhSize;
  packet.total = mlx5::kGrhSize + data.length();
  packet.size = packet.total - packet.offset;
  packet.key = (packet.key >> 32 & kControlledQkey) != 0 ? qp.attributes->qkey : packet.key >> 32;
  std::byte* payload = route.peer->lane.reserve(packet.size);
  if (payload == nullptr) {
    return overflows(*route.peer);
  }
  route.peer->full_since.reset();
  const Occasion occasion{.qp = &qp, .peer = route.peer, .opcode = packet.opcode};
  if (adapter.faults.strike(FaultKind::kLoss, occasion) != nullptr || adapter.chaos.one_in(kChaosLossOneIn)) {
    ++counters.packets_lost;
    return true;
  }
  if (address.global) {
    packet.flags |= Packet::kGlobal;
    const Grh grh = make_grh(adapter.host.ports[qp.port], address, data.length());
    std::memcpy(payload, grh.data(), grh.size());
  }
  data.copy(0, payload + packet.size - data.length(), data.length());

  const auto send_later = [&](uint64_t steps) {
    adapter.late_datagrams.push_back(
        {route.peer, packet, {payload, payload + packet.size}, adapter.steps + steps});
  };
  if (adapter.faults.strike(FaultKind::kDuplicate, occasion) != nullptr) {
    ++counters.packets_duplicated;
    send_later(0);
  }
  if (adapter.faults.strike(FaultKind::kReorder, occasion) != nullptr) {
    ++counters.packets_reordered;
    send_later(kReorderSteps);
  } else {
    route.peer->publish(packet);
  }
  return true;
}

bool release_late_datagrams(Adapter& adapter) {
  bool busy = false;
  adapter.late_datagrams.remove_if([&](const LateDatagram& late) {
    std::byte* payload = late.peer->lane.reserve(late.packet.size);
    busy |= payload != nullptr;
    if (payload == nullptr || late.due > adapter.steps) {
      return false;
    }
    std::ranges::copy(late.payload, payload);
    late.peer->publish(late.packet);
    late.peer->flush();
    return true;
  });
  return busy;
}

void receive_datagram(Adapter& adapter, const Peer& sender, const Packet& packet,
                      std::span<const std::byte> payload) {
  QueuePair* qp = adapter.network.find_qp(packet.destination_qpn);
  if (qp == nullptr || !accepts(adapter, *qp, packet)) {
    ++counters.datagrams_dropped;
    return;
  }
  Occasion occasion{.qp = qp, .peer = &sender, .opcode = packet.opcode, .incoming = true};
  if (adapter.faults.strike(FaultKind::kLoss, occasion) != nullptr) {
    ++counters.packets_lost;
    return;
  }
  occasion.incoming = false;
  const uint16_t counter = take_receive(*qp);
  const Fault* fault = adapter.faults.strike(FaultKind::kReceiveError, occasion);
  const MaybeFailure failure =
      fault != nullptr ? fault->failure() : place_datagram(adapter, qp->receives(), counter, packet, payload);
  if (!failure) {
    complete(adapter, *qp, *qp->receive_cq, make_receive_completion(*qp, counter, packet));
    return;
  }
  complete_receive_with(adapter, *qp, counter, *failure);
  if (failure->syndrome != mlx5::Syndrome::kRemoteAborted) {
    enter_error_state(adapter, *qp);
  }
}

}  // namespace belfry::sim
