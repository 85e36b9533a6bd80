// The two ends of a UD stream. A stream runs one way, and its sender names it by a random number, so it needs
// no handshake: packet 0 tells the receiver where to acknowledge.
#pragma once

#include <chrono>
#include <vector>

#include "transport/base/endpoint.h"
#include "transport/base/header.h"
#include "transport/base/operation.h"
#include "transport/base/receiver.h"

namespace belfry::transport::ud {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;
using StreamId = uint64_t;  // the first bytes of every packet

struct Unacknowledged;
struct Acknowledging;
struct Deliverable;

constexpr uint16_t psn_of(uint32_t word) { return word >> header::kPsnShift; }
constexpr uint32_t with_psn(uint16_t psn, uint32_t word) { return uint32_t{psn} << header::kPsnShift | word; }

// The sending end. Its sequence numbers: acked <= resend_next <= resend_end <= next_psn.
struct UdEndpoint : Endpoint, Hook<Unacknowledged> {
  using Endpoint::Endpoint;

  uint16_t in_flight() const { return next_psn - acked; }

  StreamId stream = 0;
  OperationList window;  // packets, and flushes, in the order of their sequence numbers
  uint16_t next_psn = 0;
  uint16_t acked = 0;
  uint16_t requested = 0;  // an acknowledgement up to here has been asked for
  uint16_t resend_next = 0;
  uint16_t resend_end = 0;
  uint16_t recovery_end = 0;  // what was in flight at the last loss
  uint16_t window_size = 0;
  uint16_t cancelled_until = 0;  // the send queue's counter, when it no longer reads our packets
  uint16_t max_payload = 0;      // of one packet to this peer
  uint8_t gap_reports = 0;       // for the packet at `acked`
  bool is_open = false;
  bool has_met_loss = false;
  bool is_recovering = false;
  bool is_draining = false;
  bool has_news = true;  // since the timer last looked
  uint32_t retransmits = 0;
  Clock::time_point silent_since;
  Clock::time_point resend_at;
  Seconds patience{};
};

// The receiving end.
struct Inbound : Hook<Acknowledging>, Hook<Deliverable> {
  void stop_flowing() { flowing = ~stream; }

  StreamId stream = 0;
  // Equals `stream` while its next packet needs nothing but delivering, and it is on a list to be
  // acknowledged.
  StreamId flowing = 0;
  PeerRef peer;
  uint32_t answered = 0;  // header::kRequest while an acknowledgement is due at once
  uint32_t expected = 0;  // in its place in the header
  bool is_busy = false;
  bool is_closed = false;
  Clock::time_point last_acked;
  ItemQueue<ReceiveBuffer> early;     // past a gap, in order
  ItemQueue<ReceiveBuffer> accepted;  // acknowledged, but not yet delivered
  std::vector<std::byte> fragments;
};

}  // namespace belfry::transport::ud
