#include "sim/requester.h"

#include "sim/completions.h"

namespace belfry::sim {
namespace {

using mlx5::Opcode;
using mlx5::Syndrome;
using Timer = Requester::Timer;

constexpr unsigned kRetryForever = 7;
constexpr Duration kTimeoutUnit{4096};

// InfiniBand's table: 10 us, 20, 30, 40, 60, 80, 120 and so on, with 0 the longest.
constexpr Duration rnr_delay(unsigned code) {
  const unsigned step = code == 0 ? 32 : code;
  return std::chrono::microseconds(step == 1 ? 10 : (step % 2 == 0 ? 20 : 30) << (step / 2 - 1));
}
static_assert(rnr_delay(12) == std::chrono::microseconds(640) &&
              rnr_delay(0) == std::chrono::microseconds(655360));

bool is_signalled(const mlx5::ControlSegment& control) { return (control.flags & mlx5::kSignalled) != 0; }

Completion completion_of_oldest(const QueuePair& qp) {
  const uint16_t index = qp.sends.completed;
  return make_completion(qp, mlx5::CqeOpcode::kRequest, index, qp.sends.control(index).opcode());
}

// The slot may be reused as soon as the CQE is written, so this comes first.
void pass_oldest(QueuePair& qp) {
  Requester& requester = qp.requester;
  if (qp.sends.control(qp.sends.completed).opcode() != Opcode::kNop) {
    ++requester.completed_psn;
    requester.retries = 0;
    requester.rnr_retries = 0;
  }
  qp.sends.completed = qp.sends.after(qp.sends.completed, qp.sends.next);
}

void go_back(Adapter& adapter, QueuePair& qp) {
  Requester& requester = qp.requester;
  adapter.stop_timer(qp);
  qp.sends.next = qp.sends.completed;
  requester.next_psn = requester.completed_psn;
  requester.sent_bytes = 0;
  requester.fetched_bytes = 0;
  requester.reads_in_flight = 0;
  ++requester.attempt;
  adapter.schedule(qp);
}

void retry(Adapter& adapter, QueuePair& qp) {
  ++counters.retries;
  if (qp.requester.retries++ == qp.attributes->retry_cnt) {
    fail_send(adapter, qp, usual_failure(Syndrome::kRetriesExceeded));
  } else {
    go_back(adapter, qp);
  }
}

void wait_for_receiver(Adapter& adapter, QueuePair& qp, uint8_t timer_code) {
  ++counters.rnr_naks;
  const unsigned limit = qp.attributes->rnr_retry;
  if (limit != kRetryForever && qp.requester.rnr_retries++ == limit) {
    fail_send(adapter, qp, usual_failure(Syndrome::kRnrRetriesExceeded));
    return;
  }
  qp.requester.retries = 0;
  go_back(adapter, qp);
  adapter.start_timer(qp, Timer::kNotReady, rnr_delay(timer_code));
}

// An old value arrives big-endian. Only a 64-bit one that goes to memory is put into host order.
void receive_data(Adapter& adapter, QueuePair& qp, const Packet& answer, std::span<const std::byte> payload) {
  Requester& requester = qp.requester;
  if (qp.sends.completed == qp.sends.next || answer.offset != requester.fetched_bytes) {
    return;
  }
  const SendWqe wqe(qp.sends, qp.sends.completed, qp.type);
  if (!wqe.is_well_formed() || wqe.control().opcode() != answer.opcode) {
    fail_send(adapter, qp, usual_failure(Syndrome::kBadResponse));
    return;
  }
  Completion completion = completion_of_oldest(qp);
  completion.cqe.byte_count = mlx5::Be32(answer.total);
  uint64_t old_value = 0;
  if (is_signalled(wqe.control()) && answer.total != 0 && answer.total <= qp.send_scatter) {
    scatter_into(adapter, qp, completion, qp.send_scatter, payload);
  } else {
    if (is_atomic(answer.opcode) && payload.size() == sizeof(old_value)) {
      old_value = reinterpret_cast<const mlx5::Be64*>(payload.data())->get();
      payload = std::as_bytes(std::span(&old_value, 1));
    }
    if (const MaybeFailure failure = adapter.keys.scatter(wqe.data(), *qp.domain, answer.offset, payload)) {
      fail_send(adapter, qp, *failure);
      return;
    }
  }
  requester.fetched_bytes = answer.is_last() ? 0 : answer.offset + answer.size;
  if (answer.is_last()) {
    --requester.reads_in_flight;
    pass_oldest(qp);
    if (is_signalled(wqe.control())) {
      complete(adapter, qp, *qp.send_cq, completion);
    }
    retire(adapter, qp, requester.completed_psn);
  }
}

bool is_lost_on_arrival(Adapter& adapter, const QueuePair& qp, const Packet& answer) {
  const Occasion occasion{
      .qp = &qp, .peer = qp.requester.route.peer, .opcode = answer.opcode, .incoming = true};
  const bool lost = !adapter.is_up(qp.port) ||
                    (answer.offset == 0 && adapter.faults.strike(FaultKind::kLoss, occasion) != nullptr);
  counters.packets_lost += lost ? 1 : 0;
  return lost;
}

}  // namespace

void retire(Adapter& adapter, QueuePair& qp, uint32_t psn) {
  SendQueue& sends = qp.sends;
  Requester& requester = qp.requester;
  while (sends.completed != sends.next) {
    const mlx5::ControlSegment& control = sends.control(sends.completed);
    if (control.opcode() != Opcode::kNop &&
        (fetches(control.opcode()) || !precedes(requester.completed_psn, psn))) {
      break;
    }
    if (is_signalled(control)) {
      const Completion completion = completion_of_oldest(qp);
      pass_oldest(qp);
      complete(adapter, qp, *qp.send_cq, completion);
    } else {
      pass_oldest(qp);
    }
  }
  if (requester.timer == Timer::kRetry && precedes(requester.lost_psn, requester.completed_psn)) {
    adapter.stop_timer(qp);
  }
  if (requester.stop && requester.stop->index == sends.completed) {
    fail_send(adapter, qp, requester.stop->failure);
  }
}

void receive_answer(Adapter& adapter, const Packet& answer, std::span<const std::byte> payload) {
  QueuePair* found = adapter.network.find_qp(answer.destination_qpn);
  if (found == nullptr || !found->is_sending() || found->requester.attempt != answer.attempt) {
    return;
  }
  QueuePair& qp = *found;
  if (answer.kind == PacketKind::kSilence || is_lost_on_arrival(adapter, qp, answer)) {
    expect_silence(adapter, qp, answer.psn);
    return;
  }
  retire(adapter, qp, answer.kind == PacketKind::kAck ? answer.psn + 1 : answer.psn);
  if (!qp.is_sending()) {
    return;
  }
  const bool is_oldest = answer.psn == qp.requester.completed_psn;
  if (answer.kind == PacketKind::kOutOfSequence) {
    retry(adapter, qp);
  } else if (answer.kind == PacketKind::kData && is_oldest) {
    receive_data(adapter, qp, answer, payload);
  } else if (answer.kind == PacketKind::kNotReady && is_oldest) {
    wait_for_receiver(adapter, qp, answer.detail);
  } else if (answer.kind == PacketKind::kRefusal && is_oldest) {
    fail_send(adapter, qp, usual_failure(static_cast<Syndrome>(answer.detail)));
  }
  if (qp.sends.next != qp.sends.rung) {
    adapter.schedule(qp);
  }
}

void expect_silence(Adapter& adapter, QueuePair& qp, uint32_t psn) {
  Requester& requester = qp.requester;
  if (precedes(psn, requester.completed_psn) || qp.attributes->timeout == 0) {
    return;
  }
  if (requester.timer == Timer::kNone) {
    requester.lost_psn = psn;
    adapter.start_timer(qp, Timer::kRetry, kTimeoutUnit * (int64_t{1} << qp.attributes->timeout));
  } else if (precedes(requester.lost_psn, psn)) {
    requester.lost_psn = psn;
  }
}

void lose_route(Adapter& adapter, QueuePair& qp) {
  qp.requester.route = {};
  if (qp.is_sending() && qp.sends.completed != qp.sends.next) {
    expect_silence(adapter, qp, qp.requester.next_psn - 1);
  }
}

void handle_timer(Adapter& adapter, QueuePair& qp) {
  const Timer timer = qp.requester.timer;
  adapter.stop_timer(qp);
  if (timer == Timer::kRetry) {
    retry(adapter, qp);
  } else {
    adapter.schedule(qp);
  }
}

}  // namespace belfry::sim
