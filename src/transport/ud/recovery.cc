// What a sender does with acknowledgements, and without them.
#include "transport/ud/interface.h"

namespace belfry::transport::ud {
namespace {

constexpr uint16_t kResendBurst = 16;
constexpr uint16_t kSmallestWindow = 16;
// A gap is reported for each batch that arrives after it, mostly before its retransmission can.
constexpr uint8_t kGapReportsPerResend = 4;
constexpr Seconds kLongestPatience{1};
constexpr std::chrono::seconds kClosedStreamLife{10};

void note_loss(UdEndpoint& ep) {
  if (!ep.is_recovering) {
    ep.window_size = std::max<uint16_t>(ep.window_size / 2, std::min(ep.window_size, kSmallestWindow));
    ep.recovery_end = ep.next_psn;
  }
  ep.is_recovering = ep.has_met_loss = true;
  ep.quota = 0;
}

}  // namespace

// Sends [first, end) from the window, now or as room comes.
void UdInterface::resend(UdEndpoint& ep, uint16_t first, uint16_t end) {
  const bool extends = ep.owes_control;
  ep.resend_next = extends && mlx5::has_reached(first, ep.resend_next) ? ep.resend_next : first;
  ep.resend_end = extends && mlx5::has_reached(ep.resend_end, end) ? ep.resend_end : end;
  send_owed(ep);
  if (ep.owes_control) {
    ep.quota = 0;
    schedule(ep);
  }
}

void UdInterface::on_ack(StreamId stream, uint32_t word) {
  const auto found = outbound_.find(stream);
  if (found == outbound_.end() || found->second->has_failed()) {
    return;
  }
  UdEndpoint& ep = *found->second;
  const uint16_t advance = psn_of(word) - ep.acked;
  if (advance > ep.in_flight()) {
    return;  // overtaken by a later one
  }
  ep.has_worked = true;
  if (advance != 0) {
    ep.acked += advance;
    ep.has_news = true;
    ep.gap_reports = 0;
    ep.window_size = std::min<unsigned>(ep.window_size + (ep.has_met_loss ? 1 : advance), config_.window);
    ep.is_recovering &= !mlx5::has_reached(ep.acked, ep.recovery_end);
    ep.requested = mlx5::has_reached(ep.acked, ep.requested) ? ep.acked : ep.requested;
  }

  const uint16_t gap = word >> header::kGapShift & header::kMaxGap;
  if (header::is(word, header::Kind::kBusy)) {
    ep.silent_since = Clock::now();
  } else if (gap != 0 && ep.in_flight() != 0) {
    if (ep.gap_reports++ % kGapReportsPerResend == 0) {
      note_loss(ep);
      resend(ep, ep.acked, ep.acked + std::min({gap, kResendBurst, ep.in_flight()}));
    }
  } else if (advance != 0 && ep.is_recovering) {
    // Nothing came after these, so the rest of that flight was lost too.
    resend(ep, ep.acked, ep.acked + std::min<uint16_t>(ep.recovery_end - ep.acked, kResendBurst));
  }
  if (advance != 0) {
    wake_waiters(&ep);
    retire_window(ep);
  }
}

void UdInterface::retire_window(UdEndpoint& ep) {
  if (is_async_pass) {
    // Buffers may be what an async request waits for, but completions belong to the application's thread.
    while (!ep.window.empty() && mlx5::has_reached(ep.acked, ep.window.front()->end)) {
      if (ep.window.front()->kind != Operation::Kind::kBuffer) {
        agenda.add(Agenda::kWork);
        has_unretired_ = true;
        return;
      }
      ep.window.pop().finish(UCS_OK);
    }
    return;
  }
  Watch watch(*this, ep);
  while (Operation* record = watch.is_gone() ? nullptr : ep.window.retire(ep.acked)) {
    record->finish(UCS_OK);
  }
}

void UdInterface::check_timers(UdEndpoint& ep, Clock::time_point now) {
  if (ep.window.empty()) {
    ep.Hook<Unacknowledged>::unlink();
    ep.quota = 0;  // the careful path puts it back
    ep.has_news = true;
    return;
  }
  if (ep.in_flight() == 0 || std::exchange(ep.has_news, false)) {
    ep.silent_since = now;
    ep.patience = Seconds(config_.tick);
  } else if (now < ep.resend_at || cq.ring.has_entry()) {
    return;  // after a pause of our own, the acknowledgement may be waiting there
  } else if (now - ep.silent_since > Seconds(config_.timeout)) {
    doom(ep);
    return;
  } else {
    // One packet is enough to find out. Its acknowledgement brings the rest.
    note_loss(ep);
    ep.recovery_end = ep.next_psn;
    resend(ep, ep.acked, ep.acked + 1);
    const Seconds longest =
        std::max(std::min(kLongestPatience, Seconds(config_.timeout / 8)), Seconds(config_.tick));
    ep.patience = std::min(ep.patience * config_.backoff, longest);
  }
  ep.resend_at = now + std::chrono::duration_cast<Clock::duration>(ep.patience);
}

void UdInterface::scan(Clock::time_point now) {
  // Several times in a tick, so that a delayed acknowledgement comes before a retransmission would.
  next_scan_ = now + std::chrono::duration_cast<Clock::duration>(Seconds(config_.tick / 4));
  ack_now_.append(ack_soon_);
  unacknowledged_.for_each([&](UdEndpoint& ep) { check_timers(ep, now); });
  while (tx.depth() == 1 && !closed_.empty() && now - closed_.front().last_acked > kClosedStreamLife &&
         closed_.front().accepted.empty()) {
    const StreamId stream = closed_.front().stream;
    recent_[stream % kRecentStreams] = &nobody_;
    inbound_.erase(stream);
  }
}

std::optional<diag::Cause> UdInterface::ripen(Endpoint& ep) {
  return diag::Cause{.origin = ep.is_invalidated ? diag::Origin::kInvalidated : diag::Origin::kPeerTimeout};
}

}  // namespace belfry::transport::ud
