#include "transport/rc/interface.h"

#include "transport/reliable/install.h"
#include "ucx/boundary.h"

namespace belfry::transport::rc {

RcInterface::RcInterface(const ucx::Opening& opening)
    : ReliableInterface(opening, reinterpret_cast<const ReliableConfig&>(opening.config),
                        verbs::QpKind::kRc) {
  // Only a QP tells where the doorbell register is, and the first endpoint may be made on another thread.
  SendQueue first(verbs::QpKind::kRc, qp_setup_);
  add_queue(first);
  remove_queue(first);
  domain.flush_key();  // made now, where a failure can be told

  reliable::install_posts<0>(*this, operations());
  operations().ep_get_address = [](uct_ep_h ep, uct_ep_addr_t* address) {
    mlx5::store(reinterpret_cast<std::byte*>(address),
                of<RcInterface>(ep->iface).address_of(*Endpoint::of(ep).queue->qp));
    return UCS_OK;
  };
}

RcInterface::~RcInterface() {
  destroy_all_endpoints();
  retired_.append(awaiting_last_wqe_);
  while (!retired_.empty()) {
    destroy_queue(retired_.front());
  }
}

void RcInterface::describe(uct_iface_attr_t& attributes) const noexcept {
  ReliableInterface::describe(attributes);
  attributes.overhead = 20e-9;
  attributes.latency.m = 1e-9;  // each connection takes room in the adapter's cache
}

Endpoint& RcInterface::create_endpoint(const uct_ep_params_t& /*params*/) {
  auto queue = std::make_unique<Queue>(verbs::QpKind::kRc, qp_setup_);
  add_queue(*queue);
  try {
    queue->owner = &add_endpoint(*queue, {});
  } catch (const std::exception&) {
    remove_queue(*queue);
    throw;
  }
  return *queue.release()->owner;
}

ucs_status_t RcInterface::connect(uct_ep_h ep, const ucx::RemoteAddresses& remote) noexcept {
  const auto entered = enter();
  Endpoint& endpoint = Endpoint::of(ep);
  return ucx::guarded(name(), [&] {
    if (endpoint.peer) {
      throw ucx::StatusError(UCS_ERR_ALREADY_EXISTS, "the endpoint is connected already");
    }
    const PeerRef peer = find_peer(remote);
    const DeviceAddress& device = peer->address.device;
    verbs::QueuePair& qp = *endpoint.queue->qp;
    qp.connect(device.destination(), peer->address.queue.qpn.get(),
               std::min(port.mtu, static_cast<ibv_mtu>(device.mtu)));
    tracer.qp(qp, "connected");
    endpoint.peer = peer;
  });
}

void RcInterface::halt(Endpoint& ep, OperationList& lost) {
  if (ep.peer) {
    ReliableInterface::halt(ep, lost);
  }
}

void RcInterface::dispose(Endpoint& ep) {
  SendQueue& queue = *ep.queue;
  const bool has_had_traffic = static_cast<bool>(ep.peer);
  ep.~Endpoint();
  queue.owner = nullptr;
  // One that was stopped, or died with the interface, may still be needed by a report.
  if (!has_had_traffic && !queue.is_stopped && !is_dead()) {
    destroy_queue(queue);
  } else if (has_had_traffic && !queue.last_wqe_reached && !is_dead()) {
    awaiting_last_wqe_.push_back(queue);
  } else {
    retired_.push_back(queue);
    wants_housekeeping_ = true;
    agenda.add(Agenda::kWork);
  }
}

void RcInterface::destroy_queue(SendQueue& queue) {
  tx.remove(queue);
  delete &static_cast<Queue&>(queue);
}

void RcInterface::on_last_wqe(SendQueue& queue) {
  queue.last_wqe_reached = true;
  if (queue.owner == nullptr) {
    retired_.push_back(queue);
  }
}

unsigned RcInterface::housekeep() {
  retired_.for_each([&](SendQueue& queue) {
    std::optional<uint32_t>& horizon = static_cast<Queue&>(queue).horizon;
    horizon = horizon.value_or(cq.ring.horizon());
    // An outer progress call may be looking at it, and the CQ may hold its receive flushes.
    if (agenda.depth() > 1 || !cq.ring.has_passed(*horizon)) {
      agenda.add(Agenda::kWork);
    } else if (queue.is_idle() || is_dead()) {
      destroy_queue(queue);
    }
  });
  wants_housekeeping_ |= !retired_.empty();
  return 0;
}

void RcInterface::request_grant(Endpoint& /*ep*/, mlx5::Control& message) {
  message.immediate |= header::kRequest;
}

void RcInterface::on_control(const mlx5::Cqe& cqe) {
  const SendQueue* queue = tx.find(cqe.qpn());
  Endpoint* ep = queue != nullptr ? queue->owner : nullptr;
  if (ep == nullptr || ep->has_failed()) {
    return;
  }
  if (header::is(cqe.immediate.get(), header::Kind::kGrant)) {
    on_grant(*ep);
  } else {
    ep->owes_control = true;
    schedule(*ep);
  }
}

// The peer may close right after its last message, and never take the grant. So no flush waits for one.
void RcInterface::send_owed(Endpoint& ep) {
  SendQueue& queue = *ep.queue;
  if (ep.owes_control && ep.peer && claim_queue(ep)) {
    ep.owes_control = false;
    const uint16_t earlier_control = queue.ring.producer() - queue.end_of_user_work();
    if (earlier_control == 0) {
      tx.signal_tail(queue);
    }
    queue.seal_spent();  // or its buffers, and any flush behind them, would wait for the grant
    StagedWqe wqe;
    post(ep, reliable::message(header::of(header::Kind::kGrant), 0), wqe, counters.control);
    queue.trailing_control = earlier_control + 1;
  }
  ReliableInterface::send_owed(ep);
}

// Nor is a grant that found nobody a failure, until the user sends something too.
void RcInterface::on_send_error(SendQueue& queue, Failure& failure) {
  std::optional<mlx5::Cqe>& lost_grant = static_cast<Queue&>(queue).lost_grant;
  const bool is_ours =
      static_cast<uint16_t>(queue.ring.producer() - failure.cqe->wqe_counter.get()) <= queue.trailing_control;
  const bool is_awaited = queue.owner != nullptr && (queue.owner->is_doomed || queue.owner->has_failed());
  if (is_ours && !is_awaited && (lost_grant || failure.cause.syndrome == mlx5::Syndrome::kRetriesExceeded)) {
    lost_grant = lost_grant.value_or(*failure.cqe);
    return;
  }
  if (lost_grant && !is_awaited) {
    failure.cqe = lost_grant;
    failure.cause = diag::Cause::of(*lost_grant);
  }
  ReliableInterface::on_send_error(queue, failure);
}

}  // namespace belfry::transport::rc
