// Set-up, progress on both threads, and failures of the QP.
#include "transport/ud/interface.h"

#include <fmt/core.h>

#include "diag/event.h"
#include "diag/report.h"
#include "transport/base/poll.h"
#include "transport/ud/messages.h"

namespace belfry::transport::ud {
namespace {

constexpr unsigned kFirstReceives = 512;
constexpr unsigned kPollsPerClock = 64;

const UdConfig& config_of(const ucx::Opening& opening) {
  return validated(reinterpret_cast<const UdConfig&>(opening.config));
}

}  // namespace

UdInterface::UdInterface(const ucx::Opening& opening)
    : Interface(opening, config_of(opening).ib,
                {.kind = verbs::QpKind::kUd,
                 .endpoint_size = sizeof(UdEndpoint),
                 .wire_prefix = sizeof(StreamId),
                 .receive_prefix = kPrefix,
                 .first_receives = kFirstReceives,
                 .is_async = true}),
      config_(config_of(opening)),
      queue_(verbs::QpKind::kUd, qp_setup_) {
  shared_queue_ = &queue_;
  add_queue(queue_);
  tracer.qp(*queue_.qp, "created");
  own_address_ = address_of(*queue_.qp);

  uct_iface_ops_t& ops = operations();
  port.needs_long_vector()
      ? install_messages<sizeof(mlx5::AddressVector), AmInline, AmBcopy, AmZcopy>(*this, ops)
      : install_messages<sizeof(mlx5::ShortAddressVector), AmInline, AmBcopy, AmZcopy>(*this, ops);
  ops.iface_progress = progress;
  // Messages are delivered in order, and there is nothing else.
  ops.ep_fence = [](uct_ep_h, unsigned) { return UCS_OK; };
  ops.iface_fence = [](uct_iface_h, unsigned) { return UCS_OK; };
  timer_.emplace(Seconds(config_.async_tick), &lock, [this] { on_async_tick(); });
}

UdInterface::~UdInterface() {
  timer_.reset();
  destroy_all_endpoints();
}

void UdInterface::describe(uct_iface_attr_t& attributes) const noexcept {
  Interface::describe(attributes);
  attributes.cap.flags |= UCT_IFACE_FLAG_CB_ASYNC;
  attributes.overhead = 40e-9;
  attributes.latency.c += 30e-9;
}

void UdInterface::add_timer_settings(diag::Report& report) const {
  if (report.cause.origin == diag::Origin::kPeerTimeout) {
    report.peer_timeout = {
        .limit = Seconds(config_.timeout), .setting = "UCX_UD_TIMEOUT", .retransmits = failed_retransmits_};
  }
}

void UdInterface::describe_work(const Endpoint& ep, control::PeerStatus& status) const {
  const auto& sender = static_cast<const UdEndpoint&>(ep);
  const Flight* flight = sender.flight;
  const Operation* oldest = flight != nullptr ? flight->window.front() : nullptr;
  if (oldest != nullptr && sender.next_psn != flight->acked) {
    status.outstanding = static_cast<uint16_t>(sender.next_psn - flight->acked);
    status.oldest = fmt::format("SEND psn {} [len {}], after {} retransmissions", flight->acked,
                                oldest->length, flight->retransmits);
  }
}

Endpoint& UdInterface::create_endpoint(const uct_ep_params_t& params) {
  auto& ep = make_endpoint<UdEndpoint>(queue_, peer_of(params));
  ep.stream = names_.make(slot_of(ep));
  ep.window_size = std::max(config_.window / 2, 2U);
  const auto fragments = static_cast<unsigned>((limits.am_buffer + ep.max_payload() - 1) / ep.max_payload());
  buffers_per_post_ = std::max(buffers_per_post_, fragments);
  return ep;
}

void UdInterface::dispose(Endpoint& ep) { static_cast<UdEndpoint&>(ep).~UdEndpoint(); }

// Null if it is gone, or has failed.
UdEndpoint* UdInterface::find_sender(StreamId stream) const {
  auto* ep = static_cast<UdEndpoint*>(find_endpoint(names_.slot_of(stream)));
  return ep != nullptr && ep->stream == stream && !ep->has_failed() ? ep : nullptr;
}

// These two look without the lock. What the async thread changes meanwhile, the next call sees.
unsigned UdInterface::progress(uct_iface_h iface) noexcept {
  auto& self = of<UdInterface>(iface);
  if (++self.polls_ % kPollsPerClock == 0) [[unlikely]] {
    return look_at_clock(iface);
  }
  const bool is_due = ucx::peek(
      [&] { return !self.agenda.is_empty() || self.mailbox.has_mail() || self.cq.ring.has_entry(); });
  return is_due ? call_under_lock<transport::progress<UdInterface>, unsigned>(iface) : 0;
}

[[gnu::noinline]] unsigned UdInterface::look_at_clock(uct_iface_h iface) noexcept {
  auto& self = of<UdInterface>(iface);
  if (ucx::peek([&] {
        return (!self.unacknowledged_.empty() || !self.ack_soon_.empty()) && Clock::now() >= self.next_scan_;
      })) {
    const std::scoped_lock guard(self.lock);
    self.wants_clock_ = true;
    self.agenda.add(Agenda::kWork);
  }
  return progress(iface);
}

void UdInterface::on_async_tick() {
  const auto polls = ucx::peek([&] { return polls_; });
  const bool application_is_away = std::exchange(polls_at_async_tick_, polls) == polls;
  if (agenda.depth() != 0 || is_dead()) {
    return;
  }
  is_async_pass = true;
  wants_clock_ = true;
  agenda.add(Agenda::kWork);
  if (application_is_away) {
    // As many batches as the CQ could hold when we came.
    unsigned batches = cq.ring.entries() / max_poll + 1;
    while (run_pass<UdInterface, true>(handle(), cq.ring.glance()) >= max_poll && --batches != 0) {
    }
  } else {
    begin_pass();
    run_agenda();
    end_pass();
  }
  is_async_pass = false;
  mlx5::flush_register_writes();  // the next post may come from another core
  if (agenda.has(Agenda::kWork)) {
    mailbox.wake();
  }
}

// A reset loses any receive buffer that the QP still holds. But the kernel may drop the event that says it
// has none, and a buffer matters less than the QP.
void UdInterface::restart_when_drained() {
  constexpr std::chrono::seconds kLongestWait{1};
  const Clock::time_point stopped_at = stopped_at_.value_or(Clock::now());
  stopped_at_ = stopped_at;
  if (!queue_.last_wqe_reached && Clock::now() - stopped_at < kLongestWait) {
    return;
  }
  if (is_async_pass) {
    agenda.add(Agenda::kWork);
  } else if (try_restart(queue_)) {
    stopped_at_.reset();
  }
}

unsigned UdInterface::housekeep() {
  if (queue_.is_stopped && !is_dead()) {
    restart_when_drained();
  }
  if (std::exchange(wants_clock_, false)) {
    scan(Clock::now());
  }
  send_acks();
  wants_housekeeping_ |= queue_.is_stopped || !ack_now_.empty();
  retire(queue_);
  if (is_async_pass && !unretired_.empty()) {
    agenda.add(Agenda::kWork);
  }
  while (!is_async_pass && !unretired_.empty()) {
    retire_window(*unretired_.pop_front().ep);
  }
  return deliver_accepted();
}

// Only the endpoint whose packet it was fails. What else is flushed is sent again once the QP has restarted.
void UdInterface::on_send_error(SendQueue& queue, Failure& failure) {
  queue.is_broken = true;
  queue.qp->stop();  // a send error leaves it receiving
  tx.signal_tail(queue);
  const uint16_t index = failure.cqe->wqe_counter.get();
  const diag::SendRing ring = readable_ring(queue, port);
  const diag::SendWqe wqe = diag::decode_send_wqe(ring, index);
  StreamId stream = 0;
  if (!wqe.pieces.empty()) {
    diag::copy_inline(ring, wqe.pieces.front(), std::as_writable_bytes(std::span(&stream, 1)));
  }
  const uint32_t word = wqe.control.immediate.get();
  const bool is_ack = header::is(word, header::Kind::kAck) || header::is(word, header::Kind::kBusy);
  const bool is_innocent =
      is_ack || (queue.has_failed_receive && failure.cqe->syndrome == mlx5::Syndrome::kFlushed);
  if (UdEndpoint* sender = is_innocent ? nullptr : find_sender(stream)) {
    fail(*sender, failure);
  } else if (!queue.event) {
    report(*this, failure, true);
  }
}

void UdInterface::on_qp_event(const AsyncEvent& event) {
  if (diag::event_info(event.type).fatal) {
    queue_.event = event.type;
    stop(queue_);
    fail_all(diag::Cause::of_event(event.type));
    return;
  }
  if (!queue_.is_stopped) {
    if (const auto state = queue_.qp->query(); !state || state->qp_state != IBV_QPS_ERR) {
      return;  // it tells of an earlier stop
    }
    stop(queue_);  // after a receive error, which no send may come to notice
    queue_.is_broken = true;
  }
  queue_.last_wqe_reached = true;
}

}  // namespace belfry::transport::ud
