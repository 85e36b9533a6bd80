// Bringing work to an end: by flushing it, by cancelling it, or because it failed.
#include "diag/event.h"
#include "transport/reliable/interface.h"
#include "transport/reliable/remote_memory.h"

namespace belfry::transport::reliable {

[[gnu::always_inline]] inline bool ReliableInterface::await_user_work(SendQueue& queue) {
  if (queue.is_broken || !queue.awaits(queue.end_of_user_work())) {
    return false;
  }
  if (queue.trailing_control == 0) {
    tx.signal_for_flush(queue);
  }
  return true;
}

ucs_status_t ReliableInterface::flush(Endpoint& ep, bool remote, uct_completion_t* completion) noexcept {
  if (remote && ep.has_written) {
    return flush_remote(ep, completion);
  }
  SendQueue& queue = *ep.queue;
  if (await_user_work(queue)) {
    return notify_at(queue.operations, queue.end_of_user_work(), completion);
  }
  return &queue == retiring_ && has_results_to_deliver()
             ? notify_at(queue.operations, queue.completed, completion)
             : UCS_OK;
}

// An acknowledged write may still be on its way from the peer's adapter to its memory. A read cannot pass it.
ucs_status_t ReliableInterface::flush_remote(Endpoint& ep, uct_completion_t* completion) {
  if (const ucs_status_t status = admit(ep, Traffic::kMemory); status != UCS_OK) {
    return status;
  }
  StagedWqe wqe;
  std::byte* reply = mlx5::write_remote(wqe.bytes.data() + body_offset, 0, ep.peer->address.queue.flush_key);
  write_payload_segment(reply, scratch, sizeof(uint64_t));
  post(ep, remote_access(mlx5::Opcode::kRead, 1, mlx5::kSignalled), wqe, counters.control);
  ep.has_written = false;
  return notify_at(ep.queue->operations, ep.queue->ring.producer(), completion);
}

// The user's buffers are free only when a CQE says that the adapter has stopped.
ucs_status_t ReliableInterface::cancel(Endpoint& ep, uct_completion_t* completion) {
  SendQueue& queue = *ep.queue;
  if (queue.is_idle() || queue.is_broken) {
    return queue.operations.empty()
               ? UCS_OK
               : notify_at(queue.operations, queue.completed, completion, Operation::Kind::kCancelled);
  }
  stop(queue);
  return notify_at(queue.operations, queue.ring.producer(), completion, Operation::Kind::kCancelled);
}

bool ReliableInterface::flush_all() {
  bool is_done = true;
  tx.for_each_busy([&](SendQueue& queue) { is_done &= !await_user_work(queue); });
  return is_done;
}

// If anything is in flight, its flush CQE fails the endpoint instead.
std::optional<diag::Cause> ReliableInterface::ripen(Endpoint& ep) {
  SendQueue& queue = *ep.queue;
  if (!queue.is_idle()) {
    stop(queue);
    return std::nullopt;
  }
  return ep.is_invalidated ? diag::Cause{.origin = diag::Origin::kInvalidated}
                           : diag::Cause::of_event(queue.event.value_or(IBV_EVENT_QP_FATAL));
}

void ReliableInterface::halt(Endpoint& ep, OperationList& lost) {
  SendQueue& queue = *ep.queue;
  if (!std::exchange(queue.is_broken, true)) {
    stop(queue);
    queue.surrender_operations(lost);
  }
}

void ReliableInterface::on_send_error(SendQueue& queue, Failure& failure) {
  if (queue.owner != nullptr) {
    fail(*queue.owner, failure);
  } else {
    queue.is_broken = true;  // nobody is left to tell
    tx.signal_tail(queue);
  }
}

void ReliableInterface::on_qp_event(const AsyncEvent& event) {
  SendQueue* queue = tx.find(event.qpn);
  if (queue == nullptr) {
    return;
  }
  if (!diag::event_info(event.type).fatal) {
    on_last_wqe(*queue);
    return;
  }
  queue->event = event.type;
  if (queue->owner != nullptr) {
    doom(*queue->owner);
  }
  stop(*queue);
}

}  // namespace belfry::transport::reliable
