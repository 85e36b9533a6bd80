#include "sim/completions.h"

#include <algorithm>
#include <ranges>

namespace belfry::sim {
namespace {

using mlx5::CqeOpcode;

constexpr uint32_t kGrhInBuffer = 1U << 28;

void write_now(Adapter& adapter, QueuePair& qp, CompletionQueue& cq, const Completion& completion) {
  if (cq.broken || qp.context.dead) {
    return;
  }
  if (!cq.write(completion)) {
    break_cq(qp.context, cq);
    adapter.cq_overran = true;
    return;
  }
  const mlx5::Cqe& cqe = completion.cqe;
  ++counters.cqes;
  const bool of_send = cqe.opcode() == CqeOpcode::kRequest || cqe.opcode() == CqeOpcode::kRequestError;
  ++(of_send ? counters.send_cqes : counters.recv_cqes);
  counters.scattered_cqes += completion.payload.empty() ? 0 : 1;
  if (cqe.is_error()) {
    ++counters.error_cqes;
    counters.flush_cqes += cqe.syndrome == mlx5::Syndrome::kFlushed ? 1 : 0;
  }
}

// CQEs keep their order within a QP, and only there.
LateCompletion& hold_back(Adapter& adapter, QueuePair& qp, CompletionQueue* cq) {
  uint64_t due = adapter.steps + adapter.chaos.delay();
  auto& waiting = adapter.late_completions;
  const auto same_qp = [&](const LateCompletion& late) { return late.qp == &qp; };
  if (const auto last = std::ranges::find_if(std::views::reverse(waiting), same_qp); last != waiting.rend()) {
    due = std::max(due, last->due);
  }
  return waiting.emplace_back(LateCompletion{&qp, cq, {}, {}, due});
}

template <typename Predicate>
void release_if(Adapter& adapter, Predicate is_released) {
  adapter.late_completions.remove_if([&](const LateCompletion& late) {
    if (!is_released(late)) {
      return false;
    }
    if (late.cq != nullptr) {
      write_now(adapter, *late.qp, *late.cq, late.completion);
    } else {
      post_event(*late.qp, IBV_EVENT_QP_LAST_WQE_REACHED);
    }
    return true;
  });
}

void complete_with(Adapter& adapter, QueuePair& qp, CompletionQueue& cq, Completion completion,
                   Failure failure) {
  completion.cqe.syndrome = failure.syndrome;
  completion.cqe.vendor_syndrome = failure.vendor;
  complete(adapter, qp, cq, completion);
}

void complete_send_with(Adapter& adapter, QueuePair& qp, Failure failure) {
  SendQueue& sends = qp.sends;
  const mlx5::Opcode opcode = sends.control(sends.completed).opcode();
  const uint16_t index = std::exchange(sends.completed, sends.after(sends.completed, sends.rung));
  sends.next = sends.examined = sends.completed;
  complete_with(adapter, qp, *qp.send_cq, make_completion(qp, CqeOpcode::kRequestError, index, opcode),
                failure);
}

}  // namespace

void scatter_into(Adapter& adapter, const QueuePair& qp, Completion& completion, uint32_t limit,
                  std::span<const std::byte> payload) {
  // A DCT needs the fields that the smaller form overwrites.
  const bool small =
      limit == 32 || (payload.size() <= 32 && qp.type != QpType::kDct && adapter.chaos.one_in(2));
  completion.cqe.opcode_owner |= small ? mlx5::kScatter32 : mlx5::kScatter64;
  completion.payload = payload;
}

void complete(Adapter& adapter, QueuePair& qp, CompletionQueue& cq, const Completion& completion) {
  if (adapter.chaos) {
    LateCompletion& late = hold_back(adapter, qp, &cq);
    std::ranges::copy(completion.payload, late.payload.begin());
    late.completion = completion;
    late.completion.payload = std::span(late.payload).first(completion.payload.size());
  } else {
    write_now(adapter, qp, cq, completion);
  }
}

bool release_late_completions(Adapter& adapter) {
  const bool any = !adapter.late_completions.empty();
  release_if(adapter, [&](const LateCompletion& late) { return late.due <= adapter.steps; });
  return any;
}

void release_late_completions(Adapter& adapter, const QueuePair& qp) {
  release_if(adapter, [&](const LateCompletion& late) { return late.qp == &qp; });
}

uint16_t take_receive(QueuePair& qp) {
  const uint16_t counter = qp.receives().take();
  ++counters.receives;
  if (SharedReceiveQueue* srq = qp.srq.get();
      srq != nullptr && srq->limit != 0 && srq->queue.available() < srq->limit) {
    srq->limit = 0;
    qp.context.async_events.post(srq->events, IBV_EVENT_SRQ_LIMIT_REACHED);
  }
  return counter;
}

Completion make_receive_completion(const QueuePair& qp, uint16_t counter, const Packet& packet) {
  const CqeOpcode opcode = packet.opcode == mlx5::Opcode::kSend ? CqeOpcode::kReceive
                           : packet.opcode == mlx5::Opcode::kSendImmediate
                               ? CqeOpcode::kReceiveImmediate
                               : CqeOpcode::kReceiveWriteImmediate;
  Completion completion = make_completion(qp, opcode, counter);
  mlx5::Cqe& cqe = completion.cqe;
  cqe.source_lid = mlx5::Be16(packet.source_lid);
  cqe.flags_source_qpn = mlx5::Be32(((packet.flags & Packet::kGlobal) != 0 ? kGrhInBuffer : 0) |
                                    uint32_t{packet.service_level} << 24 | packet.source_qpn);
  cqe.immediate = opcode == CqeOpcode::kReceive ? mlx5::Be32(qp.attributes->pkey_index) : packet.immediate;
  cqe.byte_count = mlx5::Be32(packet.total);
  cqe.opcode_owner |= (packet.flags & Packet::kSolicited) != 0 ? mlx5::kSolicitedEvent : 0;
  return completion;
}

void complete_receive_with(Adapter& adapter, QueuePair& qp, uint16_t counter, Failure failure) {
  complete_with(adapter, qp, *qp.receive_cq, make_completion(qp, CqeOpcode::kReceiveError, counter), failure);
}

void abandon_receive(Adapter& adapter, QueuePair& qp, Connection& connection, Failure failure) {
  if (const auto counter = std::exchange(connection.receive, std::nullopt)) {
    complete_receive_with(adapter, qp, *counter, failure);
  }
}

void fail_send(Adapter& adapter, QueuePair& qp, Failure failure) {
  complete_send_with(adapter, qp, failure);
  if (qp.type == QpType::kUd) {
    qp.state = IBV_QPS_SQE;  // it goes on receiving
    qp.requester.stop.reset();
    flush_sends(adapter, qp);
  } else {
    enter_error_state(adapter, qp);
  }
}

void fail_responder(Adapter& adapter, QueuePair& qp, mlx5::Syndrome refusal) {
  if (qp.type == QpType::kRc) {
    post_event(qp, refusal == mlx5::Syndrome::kRemoteAccess ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
    enter_error_state(adapter, qp);
  }
}

void enter_error_state(Adapter& adapter, QueuePair& qp) {
  if (std::exchange(qp.state, IBV_QPS_ERR) == IBV_QPS_ERR) {
    return;
  }
  adapter.stop_timer(qp);
  if (qp.sends.blocks != 0) {
    qp.sends.rung = qp.send_record.load();
    flush_sends(adapter, qp);
  }
  abandon_receive(adapter, qp, qp.connection, kFlush);
  for (auto& [initiator, connection] : qp.dc_connections) {
    abandon_receive(adapter, qp, connection, kFlush);
  }
  if (qp.own_receives.shape().entries != 0) {
    flush_receives(adapter, qp);
    adapter.flushing_receives.insert(&qp);
  } else if (qp.srq.get() != nullptr && (qp.type == QpType::kRc || qp.type == QpType::kUd)) {
    if (adapter.chaos) {
      hold_back(adapter, qp, nullptr);
    } else {
      post_event(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
    }
  }
}

bool flush_sends(Adapter& adapter, QueuePair& qp) {
  const bool any = qp.sends.completed != qp.sends.rung;
  while (qp.sends.completed != qp.sends.rung) {
    complete_send_with(adapter, qp, kFlush);
  }
  return any;
}

bool flush_receives(Adapter& adapter, QueuePair& qp) {
  const uint16_t count = qp.own_receives.available();
  for (uint16_t flushed = 0; flushed < count; ++flushed) {
    complete_receive_with(adapter, qp, qp.own_receives.take(), kFlush);
  }
  return count != 0;
}

// The kernel passes on no event of a DCT.
void post_event(QueuePair& qp, ibv_event_type type) {
  if (!qp.context.dead && qp.type != QpType::kDct) {
    qp.context.async_events.post(qp.events, type);
  }
}

void break_cq(Context& context, CompletionQueue& cq) {
  cq.broken = true;
  context.async_events.post(cq.events, IBV_EVENT_CQ_ERR);
}

void fail_users_of_broken_queues(Adapter& adapter) {
  const auto is_broken = [](const auto& queue) { return queue.get() != nullptr && queue->broken; };
  adapter.for_each_qp([&](QueuePair& qp) {
    if (qp.state != IBV_QPS_RESET && qp.state != IBV_QPS_ERR &&
        ((qp.type != QpType::kDct && is_broken(qp.send_cq)) || is_broken(qp.receive_cq) ||
         is_broken(qp.srq))) {
      post_event(qp, IBV_EVENT_QP_FATAL);
      enter_error_state(adapter, qp);
    }
  });
}

}  // namespace belfry::sim
