// What `belfry stat` and UCX_BELFRY_COUNTERS show of an interface.
#include "diag/text.h"
#include "transport/base/interface.h"

namespace belfry::transport {
namespace {

std::string state_of(const Endpoint& ep) {
  if (ep.has_failed()) {
    return ep.is_cancelled ? "cancelled" : std::string("failed: ") + ucs_status_string(ep.status);
  }
  if (!ep.peer) {
    return "not connected";
  }
  return ep.awaits_grant && ep.quota == 0 ? "waiting for the peer to receive" : "connected";
}

}  // namespace

control::InterfaceStatus Interface::status(bool with_peers) const {
  const uint64_t not_messages = counters.receive_errors + counters.receive_flushes;
  control::InterfaceStatus status{.transport = name(),
                                  .device = port.name,
                                  .endpoints = 0,
                                  .counters = {{"send", counters.send},
                                               {"write", counters.write},
                                               {"read", counters.read},
                                               {"atomic", counters.atomic},
                                               {"nop", counters.nop},
                                               {"control", counters.control},
                                               {"retransmits", counters.retransmits},
                                               {"receive", rx.received() - not_messages},
                                               {"dropped", counters.dropped},
                                               {"doorbells", counters.wqes() - tx.doorbells_saved()},
                                               {"send_cqes", counters.send_cqes},
                                               {"send_errors", counters.send_errors},
                                               {"send_flushes", counters.send_flushes},
                                               {"receive_errors", counters.receive_errors},
                                               {"receive_flushes", counters.receive_flushes},
                                               {"failed_endpoints", counters.failed_endpoints},
                                               {"recoveries", counters.recoveries},
                                               {"receive_buffers", rx.posted()}},
                                  .peers = {}};
  const std::scoped_lock registry(registry_mutex_);
  status.endpoints = endpoints_.count();
  for (uint32_t slot = 0; with_peers && slot < endpoints_.capacity(); ++slot) {
    if (const auto* ep = static_cast<const Endpoint*>(endpoints_.find(slot))) {
      const Peer* peer = ep->peer.get();
      control::PeerStatus& entry = status.peers.emplace_back();
      entry.peer = peer != nullptr ? diag::process_text(peer->address.queue.owner.process()) : "nobody yet";
      entry.qpn = ep->queue->ring.qpn();
      entry.state = state_of(*ep);
      entry.pending = ep->pending_count;
      if (!ep->has_failed()) {
        describe_work(*ep, entry);
      }
    }
  }
  return status;
}

}  // namespace belfry::transport
