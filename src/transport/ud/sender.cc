// The careful way to send on UD, and flushing.
#include "transport/ud/interface.h"
#include "transport/ud/messages.h"
#include "ucx/boundary.h"

namespace belfry::transport::ud {
namespace {

UdEndpoint& sender_of(Endpoint& ep) { return static_cast<UdEndpoint&>(ep); }

// Copies a zero-copy packet in: a retransmission may still be queued when the user gets the memory back.
void flatten(Operation& packet) {
  if (const size_t count = std::exchange(packet.pieces, 0); count != 0) {
    std::array<uct_iov_t, kMaxWqeSize / sizeof(uct_iov_t)> kept{};
    std::memcpy(kept.data(), packet.payload() + kPiecesOffset, count * sizeof(uct_iov_t));
    const Pieces pieces{kept.data(), count};
    pieces.copy_to(packet.payload() + packet.length - pieces.length());
  }
}

// The packet that brings this to 0 asks for an acknowledgement: twice in a window, and when that is full.
int until_request(const UdEndpoint& ep) {
  const int stride = std::max(ep.window_size / 2, 1);
  return std::min(stride - static_cast<uint16_t>(ep.next_psn - ep.flight->requested),
                  ep.window_size - ep.in_flight());
}

}  // namespace

void UdInterface::post(const Peer& peer, mlx5::Control control, StagedWqe& wqe, uint64_t& counter) {
  wqe.set_vector(peer.vector, body_offset);
  control.segments += body_offset / mlx5::kSegmentSize;
  if (!tx.post_if_open(queue_, control, wqe, counter)) {
    tx.post(queue_, control, wqe, counter);
    tx.open(queue_);
  }
}

[[gnu::flatten]] void UdInterface::post_control(const Peer& peer, StreamId stream, uint32_t word) {
  StagedWqe wqe;
  start_packet(wqe.bytes.data() + body_offset, stream, 0);
  post(peer, {.opcode = mlx5::Opcode::kSendImmediate, .segments = 1, .immediate = word}, wqe,
       counters.control);
}

// Sees to it that the endpoint has a flight. False if there is no memory for one.
bool UdInterface::take_off(UdEndpoint& ep) {
  if (ep.flight != nullptr) {
    return true;
  }
  const auto add = [&] { spare_flights_.push_back(flights_.emplace_back()); };
  if (spare_flights_.empty() && ucx::guarded(name(), add, UCS_LOG_LEVEL_DEBUG) != UCS_OK) {
    return false;
  }
  Flight& flight = spare_flights_.front();
  std::destroy_at(&flight);
  std::construct_at(&flight);
  flight.ep = &ep;
  flight.acked = flight.requested = ep.next_psn;
  unacknowledged_.push_back(flight);
  ep.flight = &flight;
  return true;
}

// Only when its window is empty.
void UdInterface::land(UdEndpoint& ep) {
  ep.flight->Hook<Unretired>::unlink();
  spare_flights_.push_front(*std::exchange(ep.flight, nullptr));
  ep.quota = 0;
  ep.owes_control = false;  // all that it was to send again has been acknowledged
}

// A packet that needs acknowledging but carries no message: the stream's first, or else a probe. It needs a
// flight and a free buffer.
void UdInterface::enqueue_control(UdEndpoint& ep) {
  auto& packet = buffers.take<Operation>();
  packet.kind = Operation::Kind::kBuffer;
  if (ep.is_open) {
    enqueue(ep, packet, header::of(header::Kind::kNothing), 0, 0);
  } else {
    ep.is_open = true;
    mlx5::store(packet.payload(), PeerAddress{own_address_, device_address, 0});
    enqueue(ep, packet, header::of(header::Kind::kOpen), sizeof(PeerAddress), 0);
  }
  resend(ep, ep.next_psn - 1, ep.next_psn);
}

void UdInterface::renew_quota(UdEndpoint& ep) const {
  ep.quota = ep.max_payload() >= limits.am_buffer ? std::max(until_request(ep) - 1, 0) : 0;
}

[[gnu::flatten]] bool UdInterface::reopen(Endpoint& ep) {
  UdEndpoint& sender = sender_of(ep);
  if (sender.flight != nullptr || !sender.is_open || !ep.pending.empty() || ep.has_failed() ||
      spare_flights_.empty()) {
    return false;
  }
  take_off(sender);
  renew_quota(sender);
  return true;
}

bool UdInterface::has_resources(Endpoint& ep, Traffic /*traffic*/) {
  UdEndpoint& sender = sender_of(ep);
  if (!take_off(sender)) [[unlikely]] {
    return false;
  }
  if (!sender.is_open) [[unlikely]] {
    enqueue_control(sender);
    if (!has_shared_resources()) {
      return false;
    }
  }
  return sender.in_flight() < sender.window_size && !sender.owes_control;
}

void UdInterface::wait(Endpoint& ep) {
  if (sender_of(ep).flight == nullptr) {
    memory_waiters_.push_back(ep);
  }
}

void UdInterface::send(Endpoint& ep, mlx5::Control control, StagedWqe& wqe) {
  UdEndpoint& sender = sender_of(ep);
  Flight& flight = *sender.flight;
  Operation& packet = flight.window.back();
  sender.quota = 0;
  if (packet.length > sender.max_payload()) [[unlikely]] {
    split(sender, packet);
    return;
  }
  if (until_request(sender) <= 0) {
    control.immediate |= header::kRequest;
    flight.requested = sender.next_psn;
    flight.mark = flight.mark != nullptr ? flight.mark : &packet;
  }
  post(*sender.peer.get(), control, wqe, counters.send);
  renew_quota(sender);
}

// For a peer with a smaller MTU. The last fragment takes over the completion.
void UdInterface::split(UdEndpoint& ep, Operation& packet) {
  OperationList& window = ep.flight->window;
  const size_t most = ep.max_payload();
  flatten(packet);
  const uint32_t word = packet.header & 0xffff;
  const uint16_t first = packet.end - 1;
  const Operation::Kind kind = std::exchange(packet.kind, Operation::Kind::kBuffer);
  const size_t length = std::exchange(packet.length, most);
  for (size_t offset = most; offset < length; offset += most) {
    window.back().header |= header::kFragment;
    auto& fragment = buffers.take<Operation>();
    const size_t size = std::min<size_t>(most, length - offset);
    std::memcpy(fragment.payload(), packet.payload() + offset, size);
    fragment.kind = Operation::Kind::kBuffer;
    enqueue(ep, fragment, word, size, 0);
  }
  window.back().kind = kind;
  window.back().completion = packet.completion;
  resend(ep, first, ep.next_psn);
}

void UdInterface::send_owed(Endpoint& ep) {
  UdEndpoint& sender = sender_of(ep);
  if (sender.flight == nullptr) {
    return;
  }
  Flight& flight = *sender.flight;
  const auto is_done = [&] { return mlx5::has_reached(flight.resend_next, flight.resend_end); };
  if (mlx5::has_reached(flight.acked, flight.resend_next)) {
    flight.resend_next = flight.acked;
  }
  for (Operation* packet = flight.window.front(); packet != nullptr && !is_done() && has_room();
       packet = OperationList::after(*packet)) {
    if (packet->home != &buffers || packet->end != static_cast<uint16_t>(flight.resend_next + 1)) {
      continue;
    }
    ++flight.resend_next;
    flatten(*packet);
    StagedWqe wqe;
    std::byte* body = wqe.bytes.data() + body_offset;
    start_packet(body, sender.stream, 0);
    const size_t segments = 1 + write_payload_segment(body + mlx5::kSegmentSize, *packet, packet->length);
    const bool is_control = (packet->header & header::kControl) != 0;
    const bool is_probe = header::is(packet->header, header::Kind::kNothing) && !flight.is_recovering;
    post(*sender.peer.get(),
         {.opcode = mlx5::Opcode::kSendImmediate,
          .segments = segments,
          .immediate = packet->header | (is_done() && !is_probe ? header::kRequest : 0)},
         wqe,
         flight.is_recovering ? counters.retransmits
         : is_control         ? counters.control
                              : counters.send);
    flight.retransmits += flight.is_recovering ? 1 : 0;
  }
  sender.owes_control = !is_done();
}

void UdInterface::ask_for_ack(UdEndpoint& ep) {
  if (ep.in_flight() != 0 && ep.flight->requested != ep.next_psn && has_room()) {
    ep.flight->requested = ep.next_psn;
    post_control(*ep.peer.get(), ep.stream, header::of(header::Kind::kPoll));
  }
}

ucs_status_t UdInterface::notify_when_acknowledged(UdEndpoint& ep, uct_completion_t* completion) {
  ask_for_ack(ep);
  ep.flight->has_waiters |= completion != nullptr;
  return notify_at(ep.flight->window, ep.next_psn, completion);
}

ucs_status_t UdInterface::check(Endpoint& ep, uct_completion_t* completion) noexcept {
  UdEndpoint& sender = sender_of(ep);
  if (sender.in_flight() != 0 && completion == nullptr) {
    return UCS_OK;  // what is in flight will tell
  }
  return probe(sender, completion);
}

[[gnu::noinline]] ucs_status_t UdInterface::probe(UdEndpoint& ep, uct_completion_t* completion) noexcept {
  if (ep.in_flight() == 0) {
    if (!buffers.reserve(1) || !take_off(ep)) {
      return UCS_ERR_NO_RESOURCE;
    }
    ep.quota = 0;
    enqueue_control(ep);
  }
  return completion != nullptr ? notify_when_acknowledged(ep, completion) : UCS_OK;
}

ucs_status_t UdInterface::cancel(Endpoint& ep, uct_completion_t* completion) {
  UdEndpoint& sender = sender_of(ep);
  if (!ep.is_cancelled) {
    const bool is_idle = sender.is_idle();
    for (Operation* record = is_idle ? nullptr : sender.flight->window.front(); record != nullptr;
         record = OperationList::after(*record)) {
      record->kind = record->kind == Operation::Kind::kBuffer ? record->kind : Operation::Kind::kCancelled;
    }
    abandon(sender);
    sender.cancelled_until = queue_.ring.producer();
    sender.is_draining = !is_idle;
  }
  // The send queue finishes its records in order, so this one comes after the endpoint's own.
  const Operation* oldest = queue_.operations.front();
  sender.is_draining &= oldest != nullptr && mlx5::has_reached(sender.cancelled_until, oldest->end);
  if (!sender.is_draining) {
    return UCS_OK;
  }
  const ucs_status_t status =
      notify_at(queue_.operations, queue_.operations.back().end, completion, Operation::Kind::kCancelled);
  if (status == UCS_INPROGRESS && completion != nullptr) {
    queue_.operations.back().target = &sender;
  }
  return status;
}

ucs_status_t UdInterface::flush(Endpoint& ep, bool /*remote*/, uct_completion_t* completion) noexcept {
  return sender_of(ep).is_idle() ? UCS_OK : notify_when_acknowledged(sender_of(ep), completion);
}

bool UdInterface::flush_all() {
  bool is_done = queue_.operations.empty();
  unacknowledged_.for_each([&](Flight& flight) {
    is_done &= flight.window.empty();
    ask_for_ack(*flight.ep);
  });
  return is_done;
}

// The adapter may not have read its packets yet, so the send queue takes them over.
void UdInterface::abandon(UdEndpoint& ep) {
  if (ep.is_open && has_room() && !is_dead()) {
    post_control(*ep.peer.get(), ep.stream, header::of(header::Kind::kClose));
  }
  ep.is_open = false;
  if (!ep.is_idle()) {
    if (!is_dead()) {
      tx.signal_tail(queue_);
    }
    agenda.add(Agenda::kWork);  // the queue may be idle, and no CQE to come
  }
  while (!ep.is_idle()) {
    Operation& record = ep.flight->window.pop();
    record.end = queue_.ring.producer();
    record.target = &ep;
    queue_.operations.push(record);
  }
  if (ep.flight != nullptr) {
    land(ep);
  }
}

// The completions are due now, and the buffers are not.
void UdInterface::take_completions(OperationList& window, OperationList& lost) {
  OperationList kept;
  while (!window.empty()) {
    Operation& record = window.pop();
    // With no memory for a record, the completion matters more than the buffer.
    if (record.home == &records ||
        (record.waiter() != nullptr && notify_at(lost, 0, record.completion) != UCS_INPROGRESS)) {
      lost.push(record);
    } else {
      record.kind = Operation::Kind::kBuffer;
      kept.push(record);
    }
  }
  window.append(kept);
}

void UdInterface::halt(Endpoint& ep, OperationList& lost) {
  UdEndpoint& sender = sender_of(ep);
  if (sender.flight != nullptr) {
    failed_retransmits_ = sender.flight->retransmits;
    take_completions(sender.flight->window, lost);
  }
  // UCP counts on destroying an endpoint to complete what a cancel has left to the send queue.
  for (Operation* record = ep.is_cancelled ? queue_.operations.front() : nullptr; record != nullptr;
       record = OperationList::after(*record)) {
    if (record->target == &sender && notify_at(lost, 0, record->waiter()) == UCS_INPROGRESS) {
      record->completion = nullptr;
    }
  }
  abandon(sender);
}

}  // namespace belfry::transport::ud
