// From an error CQE or a fatal event to completions, the handler and the report. Nothing here formats text.
#include "transport/base/interface.h"
#include "transport/memory/key_ledger.h"
#include "transport/report/verdict.h"
#include "ucx/boundary.h"

namespace belfry::transport {

// After a queue's first error the rest are flushes, which only free the ring.
[[gnu::noinline]] void Interface::fail_run() noexcept {
  SendQueue* queue = tx.find(cq.ring.peek().qpn());
  if (queue == nullptr || !queue->is_broken) {
    fail_send(queue, cq.ring.take());
    return;
  }
  counters.send_flushes += cq.ring.skip_run() + 1;
  tx.complete(*queue, queue->ring.index_after(cq.ring.take().wqe_counter.get()));
  cq.ring.publish();
  wake_waiters(queue->owner);
  retire(*queue);
}

void Interface::fail_send(SendQueue* queue, const mlx5::Cqe& entry) noexcept {
  Failure failure(diag::Cause::of(entry), entry);
  cq.ring.publish();
  const mlx5::Cqe& cqe = *failure.cqe;
  const bool is_flush = cqe.syndrome == mlx5::Syndrome::kFlushed;
  ++(is_flush ? counters.send_flushes : counters.send_errors);
  if (queue == nullptr) {
    return;  // the interface is dead, and did not wait for this
  }
  const uint16_t index = cqe.wqe_counter.get();
  if (queue->owner != nullptr && index != queue->completed) {
    queue->owner->has_worked = true;
  }
  tx.complete(*queue, queue->ring.index_after(index));
  // Until the report is out, a callback that makes progress must not restart the queue.
  ++reports_in_progress_;
  if (!queue->is_broken && !queue->is_stopped) {
    freeze_if_wanted(*this);
    queue->is_stopped = has_stopped_queue_ = wants_housekeeping_ = true;
    queue->close();
    if (is_flush) {
      // An event is behind it, which the async thread may not have got to yet.
      domain.collect_events();
      read_mail();
    }
  }
  if (!queue->is_broken) {
    failure.cause.event = is_flush ? queue->event : std::nullopt;
    failure.queue = queue;
    on_send_error(*queue, failure);
    agenda.add(Agenda::kWork);
  }
  --reports_in_progress_;
  wake_waiters(queue->owner);
  retire(*queue);
}

void Interface::fail_receive(mlx5::Cqe cqe) {
  cq.ring.publish();
  mlx5::ReceiveWqe& wqe = rx.wqe(cqe.wqe_counter);
  const mlx5::ReceiveWqe as_it_was = wqe;
  rx.repost(wqe, cqe.wqe_counter);
  if (!cqe.is_error()) {
    ++counters.dropped;  // a message without our header
    return;
  }
  if (diag::is_routine_receive_error(cqe.syndrome, cqe.vendor_syndrome)) {
    ++counters.receive_flushes;
    return;
  }
  ++counters.receive_errors;
  freeze_if_wanted(*this);
  Failure failure(diag::Cause::of(cqe), cqe);
  failure.receive_wqe = as_it_was;
  SendQueue* queue = tx.find(cqe.qpn());
  if (queue != nullptr) {
    queue->has_failed_receive = true;
  }
  if (queue != nullptr && queue->owner != nullptr && !queue->owner->has_failed()) {
    fail(*queue->owner, failure);
  } else {
    report(*this, failure, true);
  }
}

void Interface::stop(SendQueue& queue) {
  tx.ring_deferred();
  if (!std::exchange(queue.is_stopped, true)) {
    queue.qp->stop();
    tracer.qp(*queue.qp, "stopped");
  }
  tx.signal_tail(queue);
  has_stopped_queue_ = wants_housekeeping_ = true;
}

bool Interface::try_restart(SendQueue& queue) {
  if (!queue.is_idle() || reports_in_progress_ != 0 || is_dead_ || is_async_pass) {
    return false;
  }
  if (!queue.operations.empty()) {
    agenda.add(Agenda::kWork);  // they wait for counter values that a restart would take back
    return false;
  }
  if (ucx::guarded(name(), [&] { queue.qp->restart(); }) != UCS_OK) {
    die(diag::Cause::of_event(IBV_EVENT_DEVICE_FATAL));
    return false;
  }
  tx.restart(queue);
  ++counters.recoveries;
  tracer.qp(*queue.qp, "recovered");
  agenda.add(Agenda::kWork);
  return true;
}

void Interface::doom(Endpoint& ep) {
  if (!ep.has_failed()) {
    ep.is_doomed = true;
    schedule(ep);
  }
}

ucs_status_t Interface::invalidate(uct_ep_h ep) noexcept {
  const auto entered = enter();
  Endpoint& endpoint = Endpoint::of(ep);
  endpoint.is_invalidated = true;
  doom(endpoint);
  if (endpoint.is_doomed && endpoint.queue->owner == &endpoint) {
    stop(*endpoint.queue);
  }
  mailbox.wake();
  return UCS_OK;
}

void Interface::fail(Endpoint& ep, Failure& failure) {
  OperationList lost;
  if (ep.has_failed()) {
    // It was cancelled, and this is the end of that.
    halt(ep, lost);
    lost.finish_all(ep.status);
    return;
  }
  if (ep.is_invalidated && failure.cause.syndrome == mlx5::Syndrome::kFlushed) {
    failure = Failure({.origin = diag::Origin::kInvalidated});
  }
  const ucs_status_t status = status_of(diag::classify(failure.cause).status);
  failure.queue = ep.queue;
  failure.peer = ep.peer;
  failure.ever_worked = static_cast<bool>(ep.has_worked);
  failure.key_moment = KeyLedger::instance().now();
  ++counters.failed_endpoints;
  ++reports_in_progress_;

  Watch watch(*this, ep);
  mark_failed(ep, status);
  halt(ep, lost);
  lost.finish_all(status);
  bool accepted = true;  // by destroying the endpoint
  if (!watch.is_gone()) {
    ep.handler_knows = true;
    accepted = err_handler != nullptr && err_handler(err_handler_arg, &ep, status) == UCS_OK;
  }
  report(*this, failure, accepted);
  --reports_in_progress_;
  agenda.add(Agenda::kWork);
}

void Interface::fail_all(const diag::Cause& cause) {
  for_each_endpoint([&](Endpoint& ep) {
    Failure failure(cause);
    fail(ep, failure);
  });
}

void Interface::die(const diag::Cause& cause) {
  if (std::exchange(is_dead_, true)) {
    return;
  }
  fail_all(cause);
  OperationList lost;
  tx.for_each_busy([&](SendQueue& queue) {
    queue.is_broken = true;
    queue.surrender_operations(lost);
  });
  lost.finish_all(UCS_ERR_IO_ERROR);
}

}  // namespace belfry::transport
