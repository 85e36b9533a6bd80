// The careful way to send on UD, and flushing.
#include "transport/ud/interface.h"
#include "transport/ud/messages.h"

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

}  // namespace

void UdInterface::post(const Peer& peer, mlx5::Control control, StagedWqe& wqe, uint64_t& counter) {
  wqe.set_vector(peer.vector, body_offset);
  control.segments += body_offset / mlx5::kSegmentSize;
  tx.post(queue_, control, wqe, counter);
  tx.open(queue_);
}

void UdInterface::post_control(const Peer& peer, StreamId stream, uint32_t word) {
  StagedWqe wqe;
  start_packet(wqe.bytes.data() + body_offset, stream, 0);
  post(peer, {.opcode = mlx5::Opcode::kSendImmediate, .segments = 1, .immediate = word}, wqe,
       counters.control);
}

// A packet that needs acknowledging but carries no message: the stream's first, or else a probe. It needs a
// free buffer.
void UdInterface::enqueue_control(UdEndpoint& ep) {
  auto& packet = buffers.take<Operation>();
  packet.kind = Operation::Kind::kBuffer;
  if (std::exchange(ep.is_open, true)) {
    enqueue(ep, packet, header::of(header::Kind::kNothing) | header::kRequest, 0, 0);
  } else {
    mlx5::store(packet.payload(), PeerAddress{own_address_, device_address, 0});
    enqueue(ep, packet, header::of(header::Kind::kOpen), sizeof(PeerAddress), 0);
  }
  unacknowledged_.push_back(ep);
  resend(ep, ep.next_psn - 1, ep.next_psn);
}

bool UdInterface::has_resources(Endpoint& ep, Traffic /*traffic*/) {
  UdEndpoint& sender = sender_of(ep);
  if (!sender.is_open) {
    enqueue_control(sender);
  }
  return sender.in_flight() < sender.window_size && !sender.owes_control && has_shared_resources();
}

void UdInterface::send(Endpoint& ep, mlx5::Control control, StagedWqe& wqe) {
  UdEndpoint& sender = sender_of(ep);
  if (!sender.Hook<Unacknowledged>::is_linked()) {
    unacknowledged_.push_back(sender);
  }
  sender.quota = 0;
  if (Operation& packet = sender.window.back(); packet.length > sender.max_payload) [[unlikely]] {
    split(sender, packet);
    return;
  }
  const int stride = std::max(sender.window_size / 2, 1);
  const int room = sender.window_size - sender.in_flight();
  int until_request = stride - static_cast<uint16_t>(sender.next_psn - sender.requested);
  if (until_request <= 0 || room <= 0) {
    control.immediate |= header::kRequest;
    sender.requested = sender.next_psn;
    until_request = stride;
  }
  post(*sender.peer.get(), control, wqe, counters.send);
  if (sender.max_payload >= limits.am_buffer) {
    sender.quota = std::max(std::min(room, until_request) - 1, 0);
  }
}

// For a peer with a smaller MTU. The last fragment takes over the completion.
void UdInterface::split(UdEndpoint& ep, Operation& packet) {
  flatten(packet);
  const uint32_t word = packet.header & 0xffff;
  const uint16_t first = packet.end - 1;
  const Operation::Kind kind = std::exchange(packet.kind, Operation::Kind::kBuffer);
  const size_t length = std::exchange(packet.length, ep.max_payload);
  for (size_t offset = ep.max_payload; offset < length; offset += ep.max_payload) {
    ep.window.back().header |= header::kFragment;
    auto& fragment = buffers.take<Operation>();
    const size_t size = std::min<size_t>(ep.max_payload, length - offset);
    std::memcpy(fragment.payload(), packet.payload() + offset, size);
    fragment.kind = Operation::Kind::kBuffer;
    enqueue(ep, fragment, word, size, 0);
  }
  ep.window.back().kind = kind;
  ep.window.back().completion = packet.completion;
  resend(ep, first, ep.next_psn);
}

void UdInterface::send_owed(Endpoint& ep) {
  UdEndpoint& sender = sender_of(ep);
  const auto is_done = [&] { return mlx5::has_reached(sender.resend_next, sender.resend_end); };
  if (mlx5::has_reached(sender.acked, sender.resend_next)) {
    sender.resend_next = sender.acked;
  }
  for (Operation* packet = sender.window.front(); packet != nullptr && !is_done() && has_room();
       packet = OperationList::after(*packet)) {
    if (packet->home != &buffers || packet->end != static_cast<uint16_t>(sender.resend_next + 1)) {
      continue;
    }
    ++sender.resend_next;
    flatten(*packet);
    StagedWqe wqe;
    std::byte* body = wqe.bytes.data() + body_offset;
    start_packet(body, sender.stream, 0);
    const size_t segments = 1 + write_payload_segment(body + mlx5::kSegmentSize, *packet, packet->length);
    const bool is_control = (packet->header & header::kControl) != 0;
    post(*sender.peer.get(),
         {.opcode = mlx5::Opcode::kSendImmediate,
          .segments = segments,
          .immediate = packet->header | (is_done() ? header::kRequest : 0)},
         wqe,
         sender.is_recovering ? counters.retransmits
         : is_control         ? counters.control
                              : counters.send);
    sender.retransmits += sender.is_recovering ? 1 : 0;
  }
  sender.owes_control = !is_done();
}

void UdInterface::ask_for_ack(UdEndpoint& ep) {
  if (ep.requested != ep.next_psn && ep.in_flight() != 0 && has_room()) {
    ep.requested = ep.next_psn;
    post_control(*ep.peer.get(), ep.stream, header::of(header::Kind::kPoll));
  }
}

ucs_status_t UdInterface::check(Endpoint& ep, uct_completion_t* completion) {
  UdEndpoint& sender = sender_of(ep);
  if (sender.in_flight() == 0) {
    if (!buffers.reserve(1)) {
      return UCS_ERR_NO_RESOURCE;
    }
    sender.quota = 0;
    enqueue_control(sender);
  }
  return completion != nullptr ? notify_at(sender.window, sender.next_psn, completion) : UCS_OK;
}

ucs_status_t UdInterface::cancel(Endpoint& ep, uct_completion_t* completion) {
  UdEndpoint& sender = sender_of(ep);
  if (!ep.is_cancelled) {
    const bool is_idle = sender.window.empty();
    for (Operation* record = sender.window.front(); record != nullptr;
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

ucs_status_t UdInterface::flush(Endpoint& ep, bool /*remote*/, uct_completion_t* completion) {
  UdEndpoint& sender = sender_of(ep);
  if (sender.window.empty()) {
    return UCS_OK;
  }
  ask_for_ack(sender);
  return notify_at(sender.window, sender.next_psn, completion);
}

bool UdInterface::flush_all() {
  bool is_done = queue_.operations.empty();
  unacknowledged_.for_each([&](UdEndpoint& ep) {
    is_done &= ep.window.empty();
    ask_for_ack(ep);
  });
  return is_done;
}

// The adapter may not have read its packets yet, so the send queue takes them over.
void UdInterface::abandon(UdEndpoint& ep) {
  ep.Hook<Unacknowledged>::unlink();
  if (std::exchange(ep.is_open, false) && has_room() && !is_dead()) {
    post_control(*ep.peer.get(), ep.stream, header::of(header::Kind::kClose));
  }
  if (ep.window.empty()) {
    return;
  }
  if (!is_dead()) {
    tx.signal_tail(queue_);
  }
  while (!ep.window.empty()) {
    Operation& record = ep.window.pop();
    record.end = queue_.ring.producer();
    record.target = &ep;
    queue_.operations.push(record);
  }
  agenda.add(Agenda::kWork);  // the queue may be idle, and no CQE to come
}

void UdInterface::halt(Endpoint& ep, OperationList& lost) {
  UdEndpoint& sender = sender_of(ep);
  failed_retransmits_ = sender.retransmits;
  // The completions are due now, and the buffers are not.
  OperationList kept;
  while (!sender.window.empty()) {
    Operation& record = sender.window.pop();
    if (record.home == &records) {
      lost.push(record);
      continue;
    }
    if (record.waiter() != nullptr && notify_at(lost, 0, record.completion) != UCS_INPROGRESS) {
      lost.push(record);  // with no memory for a record, the completion matters more
      continue;
    }
    record.kind = Operation::Kind::kBuffer;
    kept.push(record);
  }
  sender.window.append(kept);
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
