// The parts of a progress call that are not the receiving of messages.
#include "diag/event.h"
#include "transport/base/interface.h"

namespace belfry::transport {

[[gnu::flatten]] void Interface::complete(const mlx5::Cqe& cqe, bool may_merge) {
  if (cqe.opcode() != mlx5::CqeOpcode::kRequest) [[unlikely]] {
    complete_in_error(cqe);
    return;
  }
  const uint32_t before = cq.ring.taken() - 1;
  const mlx5::Cqe& last = may_merge && cq.ring.has_entry() ? cq.ring.take_run(cqe) : cqe;
  counters.send_cqes += cq.ring.taken() - before;
  // No QP is destroyed before its last CQE has been taken, unless the interface is dead.
  SendQueue* queue = tx.find(last.qpn());
  if (queue == nullptr) [[unlikely]] {
    return;
  }
  const uint16_t end = queue->ring.index_after(last.wqe_counter.get());
  cq.ring.publish();  // before its credits are spent again
  tx.complete(*queue, end);
  tx.extend(*queue);
  if (queue->owner != nullptr) {
    queue->owner->has_worked = true;
  }
  wake_waiters(queue->owner);
  retire(*queue);
}

void Interface::wake_waiters(Endpoint* ep) {
  if (ep != nullptr && !ep->pending.empty()) {
    schedule(*ep);
  }
  if (wants_housekeeping_ || !ready_.empty() || !duties_.empty()) {
    agenda.add(Agenda::kWork);
  }
}

void Interface::retire(SendQueue& queue) {
  queue.seal_spent();
  if (queue.operations.empty()) {
    return;
  }
  if (is_async_pass) [[unlikely]] {
    agenda.add(Agenda::kWork);
    return;
  }
  while (Operation* operation = queue.operations.retire(queue.completed)) {
    operation->finish(UCS_OK);
  }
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

unsigned Interface::end_busy_pass(unsigned taken) {
  // A backlog of half the buffers may have been all of them a moment ago.
  if (taken == max_poll && rx.posted() < rx.max_posted() && cq.ring.has_more_than(rx.posted() / 2)) {
    rx.grow();
    rx.publish();
  }
  return run_agenda();
}

}  // namespace belfry::transport
