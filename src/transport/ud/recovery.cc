// What a sender does with acknowledgements, and without them.
#include "transport/ud/interface.h"

namespace belfry::transport::ud {
namespace {

constexpr uint16_t kResendBurst = 16;
constexpr uint16_t kSmallestWindow = 16;
// A gap is reported for each batch that arrives after it, mostly before its retransmission can.
constexpr uint8_t kGapReportsPerResend = 4;
constexpr Seconds kLongestPatience{1};

void note_loss(UdEndpoint& ep) {
  Flight& flight = *ep.flight;
  if (!flight.is_recovering) {
    ep.window_size = std::max<uint16_t>(ep.window_size / 2, std::min(ep.window_size, kSmallestWindow));
    flight.recovery_end = ep.next_psn;
  }
  flight.is_recovering = ep.has_met_loss = true;
  ep.quota = 0;
}

}  // namespace

// Sends [first, end) from the window, now or as room comes.
void UdInterface::resend(UdEndpoint& ep, uint16_t first, uint16_t end) {
  Flight& flight = *ep.flight;
  const bool extends = ep.owes_control;
  flight.resend_next = extends && mlx5::has_reached(first, flight.resend_next) ? flight.resend_next : first;
  flight.resend_end = extends && mlx5::has_reached(flight.resend_end, end) ? flight.resend_end : end;
  send_owed(ep);
  if (ep.owes_control) {
    ep.quota = 0;
    schedule(ep);
  }
}

void UdInterface::on_ack(StreamId stream, uint32_t word) {
  UdEndpoint* sender = find_sender(stream);
  if (sender == nullptr || sender->flight == nullptr) {
    return;
  }
  UdEndpoint& ep = *sender;
  Flight& flight = *ep.flight;
  const uint16_t advance = psn_of(word) - flight.acked;
  if (advance > ep.in_flight()) {
    return;  // overtaken by a later one
  }
  ep.has_worked = true;
  if (advance != 0) {
    flight.acked += advance;
    flight.has_news = true;
    flight.gap_reports = 0;
    ep.window_size = std::min<unsigned>(ep.window_size + (ep.has_met_loss ? 1 : advance), config_.window);
    flight.is_recovering &= !mlx5::has_reached(flight.acked, flight.recovery_end);
    flight.requested = mlx5::has_reached(flight.acked, flight.requested) ? flight.acked : flight.requested;
  }

  const uint16_t gap = word >> header::kGapShift & header::kMaxGap;
  if (header::is(word, header::Kind::kBusy)) {
    flight.silent_since = Clock::now();
  } else if (gap != 0 && ep.in_flight() != 0) {
    if (flight.gap_reports++ % kGapReportsPerResend == 0) {
      note_loss(ep);
      resend(ep, flight.acked, flight.acked + std::min({gap, kResendBurst, ep.in_flight()}));
    }
  } else if (advance != 0 && flight.is_recovering) {
    // Nothing came after these, so the rest of that flight was lost too.
    resend(ep, flight.acked,
           flight.acked + std::min<uint16_t>(flight.recovery_end - flight.acked, kResendBurst));
  }
  if (advance != 0) {
    wake_waiters(&ep);
    retire_window(ep);
  }
}

void UdInterface::retire_window(UdEndpoint& ep) {
  Flight& flight = *ep.flight;
  Operation* last = flight.window.front();
  if (flight.mark != nullptr && mlx5::has_reached(flight.acked, flight.mark->end)) {
    last = std::exchange(flight.mark, nullptr);
  }
  if (flight.has_waiters) {
    finish_acknowledged(ep);
  } else if (flight.window.has_due(flight.acked)) {
    for (Operation* next = OperationList::after(*last);
         next != nullptr && mlx5::has_reached(flight.acked, next->end); next = OperationList::after(*next)) {
      last = next;
    }
    buffers.put_chain(flight.window.pop_through(*last), last->next);
  }
}

// A completion may destroy the endpoint, or make progress and so end its flight.
void UdInterface::finish_acknowledged(UdEndpoint& ep) {
  Watch watch(*this, ep);
  unretired_.push_back(*ep.flight);
  while (!watch.is_gone() && ep.flight != nullptr) {
    Flight& flight = *ep.flight;
    if (!flight.window.has_due(flight.acked)) {
      flight.has_waiters = !flight.window.empty();
      flight.Hook<Unretired>::unlink();
      return;
    }
    // Buffers may be what an async request waits for, but completions belong to the application's thread.
    if (is_async_pass && flight.window.front()->kind != Operation::Kind::kBuffer) [[unlikely]] {
      agenda.add(Agenda::kWork);
      return;
    }
    flight.window.pop().finish(UCS_OK);
  }
}

void UdInterface::check_timers(UdEndpoint& ep, Clock::time_point now) {
  Flight& flight = *ep.flight;
  if (flight.window.empty()) {
    land(ep);
    return;
  }
  if (ep.in_flight() == 0 || std::exchange(flight.has_news, false)) {
    flight.silent_since = now;
    flight.patience = Seconds(config_.tick);
  } else if (now < flight.resend_at) {  // NOLINT(bugprone-branch-clone): the next test has an effect
    return;
  } else if (flight.horizon = flight.horizon.value_or(cq.ring.horizon());
             !cq.ring.has_passed(*flight.horizon)) {
    return;  // after a pause of our own, the acknowledgement may be waiting in the CQ
  } else if (now - flight.silent_since > Seconds(config_.timeout)) {
    doom(ep);
    return;
  } else {
    // One packet is enough to find out. Its acknowledgement brings the rest.
    note_loss(ep);
    flight.recovery_end = ep.next_psn;
    resend(ep, flight.acked, flight.acked + 1);
    const Seconds longest =
        std::max(std::min(kLongestPatience, Seconds(config_.timeout / 8)), Seconds(config_.tick));
    flight.patience = std::min(flight.patience * config_.backoff, longest);
  }
  flight.horizon.reset();
  flight.resend_at = now + std::chrono::duration_cast<Clock::duration>(flight.patience);
}

void UdInterface::scan(Clock::time_point now) {
  // While this process was stopped it sent nothing again, so that time is not held against its peers.
  const auto stopped = std::chrono::duration_cast<Clock::duration>(
      std::max<Seconds>(now - next_scan_ - 2 * Seconds(config_.async_tick), {}));
  // Several times in a tick, so that a delayed acknowledgement comes before a retransmission would.
  next_scan_ = now + std::chrono::duration_cast<Clock::duration>(Seconds(config_.tick / 4));
  ack_now_.append(ack_soon_);
  unacknowledged_.for_each([&](Flight& flight) {
    flight.silent_since = std::min(flight.silent_since + stopped, now);
    check_timers(*flight.ep, now);
  });
  while (!memory_waiters_.empty()) {
    schedule(memory_waiters_.pop_front());
  }
  if (agenda.depth() == 1) {
    forget_old(now);
  }
}

std::optional<diag::Cause> UdInterface::ripen(Endpoint& ep) {
  return diag::Cause{.origin = ep.is_invalidated ? diag::Origin::kInvalidated : diag::Origin::kPeerTimeout};
}

}  // namespace belfry::transport::ud
