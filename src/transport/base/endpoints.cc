// Addresses, and the making and destroying of endpoints.
#include <fmt/core.h>

#include "diag/text.h"
#include "transport/base/interface.h"
#include "ucx/boundary.h"

namespace belfry::transport {
namespace {

const void* queue_address_in(const ucx::RemoteAddresses& remote, verbs::QpKind kind) {
  return kind == verbs::QpKind::kRc ? static_cast<const void*>(remote.endpoint) : remote.interface;
}

}  // namespace

QueueAddress Interface::address_of(const verbs::QueuePair& qp) const {
  QueueAddress address{};
  address.kind = static_cast<uint8_t>(profile.kind);
  address.qpn = mlx5::Be32(qp.number());
  address.access_key = mlx5::Be32(qp_setup_.access_key);
  address.flush_key = mlx5::Be32(domain.flush_key());
  address.owner = identity;
  return sealed(address);
}

void Interface::require_reachable(const ucx::RemoteAddresses& remote, bool same_device) const {
  require_path(remote, same_device, Direction::kOutward);
}

void Interface::require_path(const ucx::RemoteAddresses& remote, bool same_device,
                             Direction direction) const {
  const DeviceAddress device = read_device_address(remote.device);
  std::optional<Identity> owner;
  if (const void* queue = queue_address_in(remote, profile.kind)) {
    owner = read_queue_address(queue, static_cast<uint8_t>(profile.kind)).owner;
  }
  std::optional<std::string> reason = obstacle(device_address, device);
  if (!reason && direction == Direction::kOutward && !routes.lead_to(device.gid)) {
    reason = fmt::format("{} has no {} {}; see UCX_IB_GID_INDEX and UCX_IB_ROCE_REACHABILITY_MODE",
                         verbs::to_string(device_address.gid),
                         port.wishes.reach == verbs::Reach::kSubnet ? "subnet in common with" : "route to",
                         verbs::to_string(device.gid));
  }
  if (!reason && profile.kind == verbs::QpKind::kDcTarget && device.mtu != port.mtu) {
    reason =
        fmt::format("DC needs one MTU, but it is {} here and {} there; set UCX_IB_PATH_MTU to the smaller",
                    verbs::mtu_bytes(port.mtu), verbs::mtu_bytes(static_cast<ibv_mtu>(device.mtu)));
  }
  if (!reason && same_device && device != device_address) {
    reason = "it is on another device";
  }
  if (reason) {
    throw ucx::StatusError(UCS_ERR_UNREACHABLE,
                           fmt::format("{} on {} cannot reach {}: {}", name(), port.name,
                                       owner ? diag::process_text(owner->process()) : "the peer", *reason));
  }
}

PeerRef Interface::find_peer(const ucx::RemoteAddresses& remote) {
  const void* queue = queue_address_in(remote, profile.kind);
  if (!has_our_protocol(remote.device) || !has_our_protocol(queue)) {
    read_device_address(remote.device);  // one of them throws
    read_queue_address(queue, static_cast<uint8_t>(profile.kind));
  }
  return find_peer({.queue = mlx5::load<QueueAddress>(queue),
                    .device = mlx5::load<DeviceAddress>(remote.device),
                    .padding = 0},
                   Direction::kOutward);
}

// An address is checked once, when it is first seen.
PeerRef Interface::find_peer(const PeerAddress& claimed, Direction direction) {
  const std::scoped_lock registry(registry_mutex_);
  if (PeerRef known = peers_.find(claimed)) {
    return known;
  }
  require_path({.device = reinterpret_cast<const uct_device_addr_t*>(&claimed.device),
                .interface = reinterpret_cast<const uct_iface_addr_t*>(&claimed.queue),
                .endpoint = reinterpret_cast<const uct_ep_addr_t*>(&claimed.queue)},
               false, direction);
  return peers_.add(claimed);
}

PeerRef Interface::peer_of(const uct_ep_params_t& params) {
  return find_peer(
      {.device = (params.field_mask & UCT_EP_PARAM_FIELD_DEV_ADDR) != 0 ? params.dev_addr : nullptr,
       .interface = (params.field_mask & UCT_EP_PARAM_FIELD_IFACE_ADDR) != 0 ? params.iface_addr : nullptr});
}

ucs_status_t Interface::connect(uct_ep_h /*ep*/, const ucx::RemoteAddresses& /*remote*/) noexcept {
  return UCS_ERR_UNSUPPORTED;
}

bool Interface::is_connected(uct_ep_h ep, const ucx::RemoteAddresses& remote) const noexcept {
  const Peer* peer = Endpoint::of(ep).peer.get();
  const auto matches = [](const void* given, const auto& known) {
    return has_our_protocol(given) && std::memcmp(given, &known, sizeof(known)) == 0;
  };
  return peer != nullptr && matches(remote.device, peer->address.device) &&
         matches(queue_address_in(remote, profile.kind), peer->address.queue);
}

void Interface::add_queue(SendQueue& queue) {
  const std::scoped_lock registry(registry_mutex_);
  tx.add(queue);
}

void Interface::remove_queue(SendQueue& queue) {
  const std::scoped_lock registry(registry_mutex_);
  tx.remove(queue);
}

uint32_t Interface::slot_of(const Endpoint& ep) const {
  const std::scoped_lock registry(registry_mutex_);
  return endpoints_.slot_of(&ep);
}

uint32_t Interface::endpoint_slots() const {
  const std::scoped_lock registry(registry_mutex_);
  return endpoints_.capacity();
}

Endpoint* Interface::find_endpoint(uint32_t slot) const {
  // Where every call holds the interface's lock, so does the making of an endpoint.
  const auto registry = needs_lock ? std::unique_lock<std::mutex>() : std::unique_lock(registry_mutex_);
  return static_cast<Endpoint*>(endpoints_.find(slot));
}

ucs_status_t Interface::create(const uct_ep_params_t& params, uct_ep_h& handle) noexcept {
  const auto entered = enter();
  return ucx::guarded(name(), [&] {
    if (is_dead_) {
      throw ucx::StatusError(UCS_ERR_IO_ERROR, port.name + " has had a fatal error");
    }
    handle = &create_endpoint(params);
  });
}

void Interface::destroy(Endpoint& ep) {
  tx.ring_deferred();
  if (!ep.pending.empty()) {
    ucx::log(UCS_LOG_LEVEL_WARN, "an endpoint was destroyed with pending requests that were not purged");
  }
  watches_.for_each([&](Watch& watch) { watch.ep = watch.ep == &ep ? nullptr : watch.ep; });
  if (serving_ == &ep) {
    serving_ = nullptr;
  }
  OperationList lost;
  mark_failed(ep, UCS_ERR_CANCELED);
  halt(ep, lost);
  {
    const std::scoped_lock registry(registry_mutex_);
    dispose(ep);
    endpoints_.release(&ep);
  }
  tx.ring_deferred();
  lost.finish_all(UCS_ERR_CANCELED);
}

void Interface::destroy_all_endpoints() {
  is_dead_ = true;
  for_each_endpoint([&](Endpoint& ep) { dispose(ep); });
}

}  // namespace belfry::transport
