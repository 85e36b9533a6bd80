#include "transport/peer.h"

#include <algorithm>

#include "verbs/queue_pair.h"

namespace belfry::transport {
namespace {

mlx5::AddressVector vector_to(const verbs::Port& port, const PeerAddress& address) {
  mlx5::AddressVector vector = port.address_vector(address.device.destination());
  const uint64_t key = address.queue.access_key.get();
  const bool is_ud = address.queue.kind == static_cast<uint8_t>(verbs::QpKind::kUd);
  vector.base.key = mlx5::Be64(is_ud ? key << 32 : key);
  vector.base.destination = address.queue.qpn | mlx5::Be32(port.is_global() ? mlx5::kExtendedAddress : 0);
  return vector;
}

}  // namespace

PeerRef PeerTable::find(const PeerAddress& address) {
  const auto found = peers_.find(address);
  return PeerRef(found != peers_.end() ? &found->second : nullptr);
}

PeerRef PeerTable::add(const PeerAddress& address) {
  if (peers_.size() >= purge_at_) {
    std::erase_if(peers_, [](const auto& entry) { return entry.second.references == 0; });
    purge_at_ = std::max(purge_at_, 2 * peers_.size());
  }
  const mlx5::AddressVector vector = needs_vectors_ ? vector_to(port_, address) : mlx5::AddressVector{};
  Peer& peer = peers_[address];
  peer.vector = vector;
  peer.address = address;
  return PeerRef(&peer);
}

}  // namespace belfry::transport
