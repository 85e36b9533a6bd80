// The parts of a progress call that are not the receiving of messages.
#include "diag/event.h"
#include "transport/base/interface.h"

namespace belfry::transport {

// Takes note of a send CQE, and returns its queue.
[[gnu::always_inline]] inline SendQueue* Interface::note_completion(const mlx5::Cqe& cqe) {
  // No QP is destroyed before its last CQE has been taken, unless the interface is dead.
  SendQueue* queue = tx.find(cqe.qpn());
  if (queue != nullptr) [[likely]] {
    tx.complete(*queue, queue->ring.index_after(cqe.wqe_counter.get()));
    if (queue->owner != nullptr) {
      queue->owner->has_worked = true;
    }
  }
  cq.ring.publish();  // before its credits are spent again
  return queue;
}

[[gnu::noinline]] void Interface::complete_run() noexcept {
  counters.send_cqes += cq.ring.skip_run() + 1;
  SendQueue* queue = note_completion(cq.ring.take());
  if (queue == nullptr) [[unlikely]] {
    return;
  }
  if (queue->is_cramped || wants_housekeeping_ || (queue->owner != nullptr && !queue->owner->pending.empty()))
      [[unlikely]] {
    follow_up(*queue);
  } else {
    retire(*queue);
  }
}

void Interface::complete_one(const mlx5::Cqe& cqe) {
  if (cqe.opcode() == mlx5::CqeOpcode::kRequest) {
    ++counters.send_cqes;
    if (SendQueue* queue = note_completion(cqe)) {
      follow_up(*queue);
    }
  } else if (cqe.opcode() == mlx5::CqeOpcode::kRequestError) {
    fail_send(tx.find(cqe.qpn()), cqe);
  } else {
    fail_receive(cqe);
  }
}

[[gnu::noinline]] void Interface::follow_up(SendQueue& queue) noexcept {
  tx.extend(queue);
  wake_waiters(queue.owner);
  retire(queue);
}

void Interface::wake_waiters(Endpoint* ep) {
  if (ep != nullptr && !ep->pending.empty()) {
    schedule(*ep);
  }
  if (wants_housekeeping_) {
    agenda.add(Agenda::kWork);
  }
}

// Several operations may be due. A callback of one must find the rest as if their CQEs were still to come: a
// flush waits for them, and a progress call finishes them.
[[gnu::noinline]] void Interface::retire_some(SendQueue& queue) noexcept {
  if (is_async_pass) [[unlikely]] {
    agenda.add(Agenda::kWork);
    return;
  }
  retiring_ = &queue;
  queue.seal_spent();
  while (Operation* operation = queue.operations.take_due(queue.completed)) {
    operation->finish(UCS_OK);
  }
  retiring_ = nullptr;
}

// A callback that makes progress may be waiting for anything that the call around it has put off.
unsigned Interface::catch_up() {
  if (agenda.depth() == 0) {
    if (mailbox.has_mail()) {
      agenda.add(Agenda::kWork);
    }
    return 0;
  }
  tx.ring_deferred();
  publish_receives();
  agenda.add(Agenda::kWork);
  if (!has_results_to_deliver()) {
    return 0;
  }
  retire_some(*retiring_);
  return 1;
}

ucs_status_t Interface::notify_at(OperationList& list, uint16_t end, uct_completion_t* completion,
                                  Operation::Kind kind) {
  if (completion != nullptr) {
    if (!records.reserve(1)) {
      return UCS_ERR_NO_MEMORY;
    }
    auto& record = records.take<Operation>();
    record.end = end;
    record.kind = kind;
    record.completion = completion;
    list.push(record);
  }
  return UCS_INPROGRESS;
}

void Interface::read_mail() {
  const std::vector<AsyncEvent> events = mailbox.take();
  update_tracing();
  for (const AsyncEvent& event : events) {
    if (diag::event_info(event.type).subject == diag::Subject::kQp) {
      on_qp_event(event);
    } else {
      die(diag::Cause::of_event(event.type));
    }
  }
  on_mail();
  agenda.add(Agenda::kWork);
}

unsigned Interface::run_agenda() {
  unsigned count = 0;
  if (mailbox.has_mail() && !is_async_pass) {
    read_mail();
  }
  // Housekeeping may hand out what pending requests were waiting for, hence a second round.
  for (int round = 0; round < 2 && agenda.has(Agenda::kWork); ++round) {
    agenda.remove(Agenda::kWork);
    wants_housekeeping_ = false;  // each of these asks again if it leaves something undone
    if (!duties_.empty()) {
      count += do_duties();
    }
    if (!ready_.empty() && !is_dispatching_) {
      count += dispatch_pending();
    }
    count += housekeep();
  }
  tx.ring_deferred();
  return count;
}

// A backlog of half the buffers may have been all of them a moment ago.
void Interface::grow_if_behind() {
  if (rx.posted() < rx.max_posted() &&
      cq.ring.glance_ahead(rx.posted() / 2).is(mlx5::CqeOpcode::kReceiveImmediate)) {
    rx.grow();
    publish_receives();
  }
}

}  // namespace belfry::transport
