// Lending initiators. One changes hands only when it is idle, which keeps each endpoint's work in order.
#include "transport/dc/interface.h"
#include "ucx/boundary.h"

namespace belfry::transport::dc {
namespace {

// How often an endpoint may ask to post on one loan while others wait.
constexpr unsigned kTurns = 32;
// After an initiator has changed hands, every WQE is signalled for this many careful posts, so that the next
// is idle soon.
constexpr unsigned kContention = 8;

}  // namespace

DcInterface::Initiator& DcInterface::add_initiator() {
  Initiator& initiator = initiators_.emplace_back(verbs::QpKind::kDcInitiator, qp_setup_);
  try {
    add_queue(initiator);
  } catch (const std::exception&) {
    initiators_.pop_back();
    throw;
  }
  Initiator* before = next_initiator_ != nullptr ? next_initiator_ : &initiator;
  initiator.next = std::exchange(before->next, &initiator);
  next_initiator_ = before;
  can_grow_ = initiators_.size() < max_initiators_;
  tracer.qp(*initiator.qp, "created");
  return initiator;
}

// An idle one that nobody has, or else a new one, or else an idle one from an owner with nothing to send.
DcInterface::Initiator* DcInterface::find_initiator() {
  const Initiator* const first = next_initiator_;
  do {
    Initiator& initiator = *std::exchange(next_initiator_, next_initiator_->next);
    const Endpoint* owner = initiator.owner;
    const bool is_spare =
        owner == nullptr || (!can_grow_ && (!owner->is_linked() || initiator.turns >= kTurns));
    if (initiator.is_idle() && !initiator.is_stopped && is_spare && initiator.operations.empty()) {
      return &initiator;
    }
  } while (next_initiator_ != first);
  return add_or_squeeze();
}

// None is idle.
[[gnu::noinline]] DcInterface::Initiator* DcInterface::add_or_squeeze() {
  if (can_grow_) {
    if (ucx::guarded(name(), [&] { add_initiator(); }, UCS_LOG_LEVEL_DIAG) == UCS_OK) {
      return &initiators_.back();
    }
    can_grow_ = false;
    return find_initiator();
  }
  if (!signals_all_) {
    for (Initiator& initiator : initiators_) {
      initiator.close();
      tx.signal_tail(initiator);
    }
  }
  contention_ = kContention;
  signals_all_ = true;
  return nullptr;
}

void DcInterface::take_back(SendQueue& initiator) {
  if (Endpoint* owner = std::exchange(initiator.owner, nullptr)) {
    owner->queue = &no_queue_;
    if (!owner->pending.empty() && !owner->is_linked()) {
      schedule(*owner);
    }
  }
}

void DcInterface::lend(Initiator& initiator, Endpoint& ep) {
  if (initiator.owner != nullptr && signals_all_) {
    contention_ = kContention;
  }
  take_back(initiator);
  initiator.owner = &ep;
  initiator.turns = 0;
  initiator.carries_grant = false;
  initiator.next_flags = 0;
  initiator.flushes_singly = false;
  ep.queue = &initiator;
}

// The initiator comes with its fast path as the last owner left it.
[[gnu::flatten]] bool DcInterface::reopen(Endpoint& ep) {
  if (ep.queue != &no_queue_ || ep.has_failed() || !ep.pending.empty() || !waiters_.empty()) {
    return false;
  }
  Initiator* initiator = find_initiator();
  if (initiator != nullptr) {
    lend(*initiator, ep);
  }
  return initiator != nullptr;
}

bool DcInterface::claim_queue(Endpoint& ep) {
  if (ep.queue == &no_queue_) {
    Initiator* initiator = waiters_.empty() ? find_initiator() : nullptr;
    if (initiator == nullptr) {
      return false;
    }
    lend(*initiator, ep);
    initiator->close();
  }
  auto& initiator = static_cast<Initiator&>(*ep.queue);
  if (waiters_.empty()) {
    contention_ -= contention_ != 0 ? 1 : 0;
    signals_all_ = contention_ != 0;
  } else if (initiator.turns >= kTurns) {
    return false;
  }
  ++initiator.turns;
  return tx.has_room(initiator);
}

void DcInterface::wait(Endpoint& ep) {
  const bool needs_grant = ep.next_is_message && !ep.has_duties();
  // An owner whose turn is over waits for its last CQE first.
  if (ep.queue->is_idle() && !needs_grant && (ep.queue == &no_queue_ || !waiters_.empty())) {
    waiters_.push_back(ep);
    take_back(*ep.queue);
    // Only the careful path counts turns.
    if (!std::exchange(keeps_queues_closed_, true)) {
      for (Initiator& initiator : initiators_) {
        initiator.close();
      }
    }
    wants_housekeeping_ = true;
  }
}

void DcInterface::serve_waiters() {
  while (!waiters_.empty()) {
    Endpoint& ep = waiters_.front();
    Initiator* initiator = ep.pending.empty() && !ep.has_duties() ? nullptr : find_initiator();
    if (initiator == nullptr && (!ep.pending.empty() || ep.has_duties())) {
      return;
    }
    ep.unlink();
    if (initiator != nullptr) {
      lend(*initiator, ep);
      initiator->close();
      schedule(ep);
    }
  }
  keeps_queues_closed_ = false;
}

}  // namespace belfry::transport::dc
