#include "transport/dc/interface.h"

#include "transport/reliable/install.h"

namespace belfry::transport::dc {
namespace {

const DcConfig& config_of(const ucx::Opening& opening) {
  return validated(reinterpret_cast<const DcConfig&>(opening.config));
}

}  // namespace

DcInterface::DcInterface(const ucx::Opening& opening)
    : ReliableInterface(opening, config_of(opening).reliable, verbs::QpKind::kDcTarget),
      max_initiators_(config_of(opening).initiators),
      target_(verbs::QpKind::kDcTarget, qp_setup_) {
  no_queue_.is_broken = true;
  own_address_ = address_of(target_);
  add_initiator();
  port.needs_long_vector() ? reliable::install_posts<sizeof(mlx5::AddressVector)>(*this, operations())
                           : reliable::install_posts<sizeof(mlx5::ShortAddressVector)>(*this, operations());
}

DcInterface::~DcInterface() { destroy_all_endpoints(); }

void DcInterface::describe(uct_iface_attr_t& attributes) const noexcept {
  ReliableInterface::describe(attributes);
  attributes.overhead = 20e-9;
  attributes.latency.c += 60e-9;  // the adapter connects for each message
}

Endpoint& DcInterface::create_endpoint(const uct_ep_params_t& params) {
  return add_endpoint(no_queue_, peer_of(params));
}

void DcInterface::halt(Endpoint& ep, OperationList& lost) {
  SendQueue& queue = *ep.queue;
  if (&queue == &no_queue_) {
    return;
  }
  // Restarting an initiator is slow, but only stopping it keeps the adapter out of the user's memory.
  if (queue.is_stopped || !queue.is_idle()) {
    ReliableInterface::halt(ep, lost);
  }
  queue.surrender_operations(lost);  // results that a completion has come in the middle of
  take_back(queue);
  wants_housekeeping_ = true;
  agenda.add(Agenda::kWork);
}

void DcInterface::dispose(Endpoint& ep) { ep.~Endpoint(); }

unsigned DcInterface::housekeep() {
  if (std::exchange(has_stopped_queue_, false)) {
    for (Initiator& initiator : initiators_) {
      // A doomed owner still needs it to tell why.
      if (initiator.is_stopped && (initiator.owner == nullptr || !initiator.owner->is_doomed) &&
          try_restart(initiator)) {
        take_back(initiator);
      }
      has_stopped_queue_ |= initiator.is_stopped;
    }
  }
  schedule_grants();
  serve_waiters();
  wants_housekeeping_ |= has_stopped_queue_ || !waiters_.empty();
  return 0;
}

}  // namespace belfry::transport::dc
