// When a receiver tells its senders how far they have got.
#include <sched.h>

#include "transport/ud/interface.h"

namespace belfry::transport::ud {

void UdInterface::owe_ack(Inbound& from, bool now) {
  if (now) {
    ack_now_.push_back(from);
    from.set_ack_due(true);
    agenda.add(Agenda::kWork);
  } else if (!from.is_linked()) {
    ack_soon_.push_back(from);
  }
}

void UdInterface::send_ack(Inbound& from) {
  const ReceiveBuffer* early = from.backlog ? from.backlog->early.front() : nullptr;
  const uint32_t gap =
      early != nullptr ? std::min<uint32_t>(from.distance_to(early->header), header::kMaxGap) : 0;
  const header::Kind kind = from.is_busy ? header::Kind::kBusy : header::Kind::kAck;
  post_control(*from.peer.get(), from.stream,
               with_psn(from.next_psn(), gap << header::kGapShift | header::of(kind)));
  from.is_busy = false;
  from.stamp(next_scan_);
}

void UdInterface::send_acks() {
  while (!ack_now_.empty() && has_room()) {
    Inbound& from = ack_now_.pop_front();
    from.set_ack_due(false);
    send_ack(from);
  }
}

// Nobody will be here to answer a retransmission, so recent acknowledgements go out again, several times.
void UdInterface::take_leave() noexcept {
  constexpr int kCopies = 4;
  constexpr std::chrono::seconds kRecent{2};
  constexpr std::chrono::milliseconds kLongestWait{50};
  const auto entered = enter();
  if (is_dead() || queue_.is_stopped) {
    return;
  }
  // Takes send completions until `is_done`. What else arrives is too late.
  const auto drain = [&](auto is_done) {
    for (auto deadline = Clock::now() + kLongestWait; !is_done(); sched_yield()) {
      tx.ring_deferred();
      while (cq.ring.has_entry()) {
        if (const mlx5::Cqe& cqe = cq.ring.take(); cqe.opcode() == mlx5::CqeOpcode::kRequest) {
          tx.complete(queue_, queue_.ring.index_after(cqe.wqe_counter.get()));
        } else if (cqe.opcode() != mlx5::CqeOpcode::kRequestError) {
          rx.repost(rx.wqe(cqe.wqe_counter), cqe.wqe_counter);
        }
        cq.ring.publish();
      }
      if (Clock::now() > deadline) {
        return is_done();
      }
    }
    return true;
  };
  bool is_stuck = false;
  for (int copy = 0; copy < kCopies; ++copy) {
    inbound_.for_each([&](Inbound& from) {
      const bool is_owed = !from.is_closed && (from.is_linked() || from.age(next_scan_) <= kRecent);
      is_stuck = is_stuck || (is_owed && !drain([&] { return has_room(); }));
      if (is_owed && !is_stuck) {
        send_ack(from);
      }
    });
  }
  if (!inbound_.empty() && !is_stuck) {
    tx.signal_tail(queue_);
    drain([&] { return queue_.is_idle(); });
  }
}

}  // namespace belfry::transport::ud
