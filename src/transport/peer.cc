#include "transport/peer.h"

#include <algorithm>

#include "verbs/queue_pair.h"

namespace belfry::transport {

mlx5::AddressVector PeerTable::vector_to(const PeerAddress& address) {
  // On RoCE this waits in a queue that the whole host shares.
  const auto resolve = [&] { return port_.address_vector(address.device.destination()); };
  mlx5::AddressVector vector = port_.is_roce() ? resolved_.get(address.device.gid, resolve) : resolve();
  const uint64_t key = address.queue.access_key.get();
  const bool is_ud = address.queue.kind == static_cast<uint8_t>(verbs::QpKind::kUd);
  vector.base.key = mlx5::Be64(is_ud ? key << 32 : key);
  vector.base.destination =
      address.queue.qpn | mlx5::Be32(port_.needs_long_vector() ? mlx5::kExtendedAddress : 0);
  if (port_.source.entry.type == verbs::GidType::kRoceV2) {
    // Switches spread flows by their UDP source port, so each peer gets its own. The key is random.
    constexpr uint16_t kFreePortBits = 0x3fff;
    vector.base.lid = mlx5::Be16(vector.base.lid.get() ^ (key & kFreePortBits));
  }
  return vector;
}

PeerRef PeerTable::find(const PeerAddress& address) {
  const auto found = peers_.find(address);
  return PeerRef(found != peers_.end() ? &found->second : nullptr);
}

PeerRef PeerTable::add(const PeerAddress& address) {
  if (peers_.size() >= purge_at_) {
    std::erase_if(peers_, [](const auto& entry) { return entry.second.references == 0; });
    purge_at_ = std::max(purge_at_, 2 * peers_.size());
  }
  const mlx5::AddressVector vector = needs_vectors_ ? vector_to(address) : mlx5::AddressVector{};
  Peer& peer = peers_[address];
  peer.vector = vector;
  peer.address = address;
  return PeerRef(&peer);
}

}  // namespace belfry::transport
